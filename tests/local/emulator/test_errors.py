import json

import pytest
from botocore.exceptions import ClientError

from tests.local.emulator.bodies import (
    CACHED,
    HELLO,
    IMAGE,
    NEWEST,
    NOVA,
    POINT,
    POINT_1H,
    POINT_5M,
    REASONING,
    SONNET,
    TOOLS,
    assistant,
    document,
    text,
    tool,
    tool_result,
    tool_use,
    user,
)

A = text(10)
SONNET_4 = "us.anthropic.claude-sonnet-4-20250514-v1:0"
AUTOMATIC = {"additionalModelRequestFields": {"cache_control": {"type": "ephemeral"}}}
SYSTEM_TURN = {"role": "system", "content": [A]}
CONVERSE = f"/model/{SONNET}/converse"
SUMMARIZED = {"type": "adaptive", "display": "summarized"}


def saying(*content, **fields):
    return HELLO | {"messages": [user(*content)]} | fields


@pytest.mark.parametrize(
    ("request_", "words"),
    [
        (saying(*[A, POINT] * 5), "A maximum of 4 blocks with cache_control may be provided. Found 5."),
        (saying(*[A, POINT] * 4, A, **AUTOMATIC), "Found 5."),
        (saying(POINT, A, system=[A]), "There is nothing available to cache."),
        (saying(A, system=[POINT, A]), "There is nothing available to cache."),
        (saying(A, toolConfig={"tools": [POINT, tool()]}), "There is nothing available to cache."),
        (HELLO | {"messages": [user(A), assistant(REASONING, POINT)]}, "cannot be inserted after reasoning block"),
        (saying(A, document("md"), POINT), "messages.0.content.2.type: Field required"),
        (saying(A, POINT_1H, system=[A, POINT]), "messages.0.content.0.cache_control.ttl: a ttl='1h' cache_control"),
        (saying(A, {"cachePoint": {"type": "default", "ttl": "2h"}}), "enum value set: [5m, 1h]"),
        (saying(A, {"cachePoint": {"type": "ephemeral"}}), "enum value set: [default]"),
        (saying(A, POINT_5M, modelId=SONNET_4), "cache_control.ttl: Extra inputs are not permitted"),
        (saying(A, modelId=SONNET_4, **AUTOMATIC), "cache_control: Extra inputs are not permitted"),
        (saying(A, modelId=NOVA, **AUTOMATIC), "extraneous key [cache_control]"),
        (saying(A, modelId=NOVA, toolConfig={"tools": [tool(), POINT]}), "#/toolConfig/tools/0: extraneous key"),
        (saying(A, IMAGE, POINT, modelId=NOVA), "#/messages/0/content/1: extraneous key [cachePoint]"),
        (saying(A, document("pdf"), POINT, modelId=NOVA), "#/messages/0/content/1: extraneous key [cachePoint]"),
        (saying(tool_result(), POINT, modelId=NOVA, toolConfig=TOOLS), "#/messages/0/content/0: extraneous key"),
        (saying(A, POINT_5M, modelId=NOVA), "Extended TTL prompt caching is only supported for Anthropic models"),
        (saying(A, POINT, modelId="us.moonshotai.kimi-k3"), "doesn't support the cachePoint field"),
        (saying({"text": ""}), "object at messages.0.content.0 is blank"),
        (saying(), "object at messages.0 is empty"),
        (saying(tool_result()), "The toolConfig field must be defined"),
        (saying(A, modelId="anthropic.claude-sonnet-4-6"), "with on-demand throughput isn’t supported"),
        (saying(A, modelId="does-not-exist"), "The provided model identifier is invalid."),
        (saying(A, modelId="us.anthropic.claude-opus-4-6"), "The provided model identifier is invalid."),
        (saying(A, system=[{"text": "x-anthropic-billing-header: cch=1;"}]), "is a reserved keyword"),
        (saying(A, additionalModelRequestFields={"made_up": 1}), "made_up: Extra inputs are not permitted"),
        (saying(A, requestMetadata={"team": "a|b"}), "requestMetadata"),
        (saying(A, requestMetadata={f"key{n}": "" for n in range(17)}), "requestMetadata"),
        (HELLO | {"messages": [SYSTEM_TURN, user(A)], "modelId": NEWEST}, "must start with a user message"),
        (HELLO | {"messages": [user(A), SYSTEM_TURN, user(A)], "modelId": NEWEST}, "precede an assistant turn"),
        (HELLO | {"messages": [user(A), SYSTEM_TURN]}, "not supported on this model"),
        (CACHED | {"modelId": "arn:aws:bedrock:us-east-1:123456789012:prompt/ABCDEFGHIJ"}, "The system field"),
    ],
    ids=lambda value: value[:40] if isinstance(value, str) else "",
)
def test_refused_in_bedrocks_words(bedrock, request_, words):
    with pytest.raises(bedrock.client.exceptions.ValidationException) as refusal:
        bedrock.client.converse(**request_)
    assert words in refusal.value.response["Error"]["Message"]
    assert (bedrock.received[-1].status, bedrock.totals.calls, bedrock.entries) == (400, 0, 0)


@pytest.mark.parametrize(
    "request_",
    [
        saying(A, POINT_1H, IMAGE, POINT_1H, document("pdf"), POINT, {"text": "\n"}, POINT),
        saying(A, document("txt", citations={"enabled": True}), POINT),
        saying(A, system=[A, POINT, POINT]),
        saying(A, document("csv"), POINT, modelId=NOVA),
        HELLO | {"messages": [user(A), SYSTEM_TURN], "modelId": NEWEST},
        {"modelId": "arn:aws:bedrock:us-east-1:123456789012:prompt/ABCDEFGHIJ", "promptVariables": {"a": A}},
    ],
)
def test_accepted(bedrock, request_):
    assert bedrock.client.converse(**request_)["stopReason"] == "end_turn"


@pytest.mark.parametrize("model", ["nvidia.nemotron-super-3-120b", "anthropic.claude-3-sonnet-20240229-v1:0"])
def test_a_model_without_caching_denies_a_point(bedrock, model):
    with pytest.raises(bedrock.client.exceptions.AccessDeniedException, match="did not allow prompt caching"):
        bedrock.call(user(A, POINT), model=model)
    assert "cacheReadInputTokens" not in bedrock.client.converse(**HELLO | {"modelId": model})["usage"]


def test_points_in_unproven_places_can_be_refused(start):
    result = {"searchResult": {"source": "s", "title": "t", "content": [A]}}
    assert start().call(user(result, POINT)) == (0, 0)
    with pytest.raises(ClientError, match="invalid cache point"):
        start(unproven_places_accepted=False).call(user(result, POINT))


@pytest.mark.parametrize("counts", [False, True])
def test_a_point_inside_a_tool_result(start, counts):
    result = {"toolResult": {"toolUseId": "call_0", "content": [text(2000), POINT]}}
    body = json.dumps({"messages": [user(A), assistant(tool_use()), user(result)], "toolConfig": TOOLS}).encode()
    usage = start(nested_points_count=counts).post(CONVERSE, body).json()["usage"]
    assert (usage["cacheWriteInputTokens"] > 0) == counts


@pytest.mark.parametrize(
    ("body", "words"),
    [
        ({"messages": [user(A | POINT)]}, "at messages.0.content.0 can only set one of the following keys"),
        ({"messages": [{"role": "user", "content": "plain"}]}, "messages[0].content"),
        ({"messages": [user({"text": 7})]}, "Malformed input request"),
        ({"messages": [user({"toolResult": []})]}, "Malformed input request"),
        ({"messages": [user(A)], "inferenceConfig": {"maxTokens": 0}}, "maxTokens"),
        ([], "Malformed input request"),
        (b"{", "Malformed input request"),
    ],
)
def test_a_wrong_shape_is_a_validation_error(bedrock, body, words):
    reply = bedrock.post(CONVERSE, body if isinstance(body, bytes) else json.dumps(body).encode())
    assert (reply.status, reply.headers["x-amzn-ErrorType"].partition(":")[0]) == (400, "ValidationException")
    assert words in reply.json()["message"]


def test_thinking_is_bound_to_its_prefix_but_not_to_points(bedrock):
    request = HELLO | {"modelId": NEWEST, "system": [A], "additionalModelRequestFields": {"thinking": SUMMARIZED}}
    reply = bedrock.client.converse(**request)["output"]["message"]
    request["messages"] = [user(A, POINT), reply, user(A)]
    whole = bedrock.client.converse(**request)["usage"]["inputTokens"]

    request["system"] = [text(10, "b")]
    with pytest.raises(ClientError, match="The block is bound to a different conversation"):
        bedrock.client.converse(**request)
    assert bedrock.client.converse(**request | {"modelId": SONNET})["usage"]["inputTokens"] == whole

    request["additionalModelRequestFields"] = {
        "thinking": {"type": "adaptive", "block_binding": {"prefix_mismatch_behavior": "drop_block"}},
        "anthropic_beta": ["thinking-binding-controls-2026-08-01"],
    }
    assert bedrock.client.converse(**request)["usage"]["inputTokens"] < whole


def test_a_signature_issued_elsewhere_is_trusted(bedrock):
    assert bedrock.call(user(A), assistant(REASONING, A), user(A), model=NEWEST) == (0, 0)
