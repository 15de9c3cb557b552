import json
import threading
import time
from concurrent.futures import ThreadPoolExecutor

import jsonschema
import pytest
import urllib3
from botocore.exceptions import ClientError

from cachegate.local.emulator import Emulator, Fault
from tests.local.emulator.bodies import (
    CACHED,
    HELLO,
    NOVA,
    POINT,
    POINT_1H,
    PROFILE,
    SONNET,
    assistant,
    text,
    tool,
    user,
)

BODY = json.dumps({"messages": HELLO["messages"]}).encode()
SCHEMA = {
    "type": "object",
    "$defs": {"Size": {"type": "object", "properties": {"mm": {"type": "integer", "minimum": 5}}, "required": ["mm"]}},
    "properties": {
        "size": {"$ref": "#/$defs/Size"},
        "unit": {"enum": ["bar", "psi"]},
        "tags": {"type": "array", "items": {"type": "string"}},
        "urgent": {"anyOf": [{"type": "boolean"}, {"type": "null"}]},
        "note": {"type": "string"},
    },
    "required": ["size", "unit", "tags", "urgent"],
}
OFFER = {"tools": [tool("order_part"), tool("find_part", schema=SCHEMA)]}


def content(bedrock, *messages, **fields):
    return bedrock.client.converse(modelId=SONNET, messages=list(messages), **fields)["output"]["message"]["content"]


def test_replies_say_they_are_emulated_and_follow_from_the_conversation(bedrock):
    [reply] = content(bedrock, user(text(10)))
    assert "emulated" in reply["text"]
    assert [reply] == content(bedrock, user(text(10), POINT)) != content(bedrock, user(text(10, "b")))


def test_a_stream_says_what_the_buffered_reply_says(bedrock):
    buffered = bedrock.client.converse(**HELLO)
    first, *deltas, stop, end, metadata = bedrock.client.converse_stream(**HELLO)["stream"]
    assert [*first, *stop, *end] == ["messageStart", "contentBlockStop", "messageStop"]
    said = "".join(event["contentBlockDelta"]["delta"]["text"] for event in deltas)
    assert [{"text": said}] == buffered["output"]["message"]["content"]
    assert metadata["metadata"]["usage"] == buffered["usage"]


def test_a_named_tool_is_called_with_valid_input_and_its_result_is_answered_in_text(bedrock):
    question = user({"text": "Please use find_part."})
    [call] = content(bedrock, question, toolConfig=OFFER)
    assert list(call["toolUse"]["input"]) == SCHEMA["required"]
    jsonschema.validate(call["toolUse"]["input"], SCHEMA)
    result = {"toolResult": {"toolUseId": call["toolUse"]["toolUseId"], "content": [{"text": "found"}]}}
    assert "text" in content(bedrock, question, assistant(call), user(result), toolConfig=OFFER)[0]
    assert "text" in content(bedrock, user({"text": "Please find_parts."}), toolConfig=OFFER)[0]

    _, start, *deltas, _, end, _ = bedrock.client.converse_stream(
        modelId=SONNET, messages=[question], toolConfig=OFFER
    )["stream"]
    arguments = json.loads("".join(event["contentBlockDelta"]["delta"]["toolUse"]["input"] for event in deltas))
    assert start["contentBlockStart"]["start"]["toolUse"] | {"input": arguments} == call["toolUse"]
    assert end["messageStop"]["stopReason"] == "tool_use"


@pytest.mark.parametrize(
    ("choice", "name"), [({"tool": {"name": "order_part"}}, "order_part"), ({"any": {}}, "find_part")]
)
def test_a_forced_tool_is_called(bedrock, choice, name):
    assert content(bedrock, user(text(10)), toolConfig=OFFER | {"toolChoice": choice})[0]["toolUse"]["name"] == name


def test_structured_output_fits_its_schema(start):
    bedrock = start(family_rules=False)
    wanted = {"type": "json_schema", "structure": {"jsonSchema": {"schema": json.dumps(SCHEMA)}}}
    [reply] = content(bedrock, user(text(10)), outputConfig={"textFormat": wanted})
    jsonschema.validate(json.loads(reply["text"]), SCHEMA)


def test_max_tokens_cuts_the_text(bedrock):
    reply = bedrock.client.converse(**HELLO, inferenceConfig={"maxTokens": 3})
    assert (reply["stopReason"], reply["usage"]["outputTokens"]) == ("max_tokens", 3)


def test_count_tokens_takes_both_dialects_and_only_bare_ids_of_some_models(bedrock):
    body = {"anthropic_version": "bedrock-2023-05-31", "max_tokens": 1, "messages": [user({"type": "text"} | text(10))]}
    for given in ({"converse": {"messages": HELLO["messages"]}}, {"invokeModel": {"body": json.dumps(body)}}):
        assert bedrock.client.count_tokens(modelId="anthropic.claude-sonnet-4-6", input=given)["inputTokens"] == 10
        for model in (SONNET, "anthropic.claude-opus-4-7", "amazon.nova-pro-v1:0"):
            with pytest.raises(ClientError, match="doesn't support counting tokens"):
                bedrock.client.count_tokens(modelId=model, input=given)
    assert bedrock.totals.calls == 0


def test_an_application_profile_is_described_and_behaves_as_its_model(start):
    bedrock = start(profiles={PROFILE: NOVA})
    control = bedrock.connect("bedrock")
    for identifier, kind in ((PROFILE, "APPLICATION"), ("abcd1234", "APPLICATION"), (NOVA, "SYSTEM_DEFINED")):
        profile = control.get_inference_profile(inferenceProfileIdentifier=identifier)
        assert profile["type"] == kind
        assert profile["models"][0]["modelArn"].endswith("foundation-model/amazon.nova-pro-v1:0")
    with pytest.raises(ClientError, match="only supported for Anthropic models"):
        bedrock.call(user(text(10), POINT_1H), model=PROFILE)


def test_an_undeclared_profile_can_be_invoked_but_not_described(bedrock):
    assert bedrock.call(user(text(2000), POINT), model=PROFILE) == (0, 2000)
    with pytest.raises(ClientError, match="AccessDeniedException"):
        bedrock.connect("bedrock").get_inference_profile(inferenceProfileIdentifier=PROFILE)


@pytest.mark.parametrize("path", [f"/model/{PROFILE}/converse", f"/model/{SONNET}/chat", "/"])
def test_an_unknown_route(bedrock, path):
    reply = bedrock.post(path, BODY)
    assert (reply.status, reply.headers["x-amzn-ErrorType"].partition(":")[0]) == (404, "UnknownOperationException")


@pytest.mark.parametrize("headers", [{}, {"Authorization": "Bearer key"}])
def test_a_signature_is_required_even_without_credentials(headers):
    with Emulator() as bedrock:
        assert (
            urllib3.request("POST", f"{bedrock.url}/model/{SONNET}/converse", body=BODY, headers=headers).status == 403
        )
        assert bedrock.received == []


@pytest.mark.parametrize(
    ("key", "secret", "error"), [("other", "testing", "UnrecognizedClient"), ("testing", "other", "InvalidSignature")]
)
def test_wrong_credentials(bedrock, key, secret, error):
    with pytest.raises(ClientError, match=error):
        bedrock.connect(aws_access_key_id=key, aws_secret_access_key=secret).converse(**HELLO)


def test_bedrock_headers_must_be_signed(bedrock):
    bedrock.client.invoke_model(modelId=NOVA, body=BODY, guardrailIdentifier="abc", guardrailVersion="1")
    assert bedrock.received[-1].headers["x-amzn-bedrock-guardrailidentifier"] == "abc"
    reply = bedrock.post(f"/model/{SONNET}/converse", BODY, {"X-Amzn-Bedrock-GuardrailIdentifier": "abc"})
    assert (reply.status, "must be a 'SignedHeader'" in reply.json()["message"]) == (403, True)


def test_the_last_requests_are_kept_as_they_came(bedrock):
    for _ in range(11):
        bedrock.call(user(text(10)), model=NOVA)
    *earlier, last = bedrock.received
    assert len(earlier) == 9
    assert (last.path, last.status, last.usage.input) == ("/model/us.amazon.nova-pro-v1%3A0/converse", 200, 10)
    assert last.json == {"messages": HELLO["messages"]}


def test_two_hundred_streams_are_open_at_once(bedrock):
    release = threading.Event()
    bedrock.inject(*[Fault("hang", after=1, until=release)] * 200)
    with ThreadPoolExecutor(200) as pool:
        replies = list(pool.map(lambda _: bedrock.client.converse_stream(**CACHED), range(200)))
    assert bedrock.totals.calls == 0
    release.set()
    usages = [list(reply["stream"])[-1]["metadata"]["usage"] for reply in replies]
    totals = bedrock.totals
    assert (totals.calls, totals.input, totals.read + totals.write) == (200, 2000, 400_000)
    assert totals.read == sum(usage["cacheReadInputTokens"] for usage in usages)


def test_events_can_be_spaced_out(start):
    bedrock, began = start(event_delay=0.01), time.monotonic()
    events = list(bedrock.client.converse_stream(**HELLO)["stream"])
    assert time.monotonic() - began >= 0.01 * (len(events) - 1)


def test_claude_stops_at_4096_tokens_unless_it_is_given_a_limit(bedrock):
    bedrock.inject(*[Fault("answer", content=[text(6000)])] * 2)
    replies = [bedrock.client.converse(**HELLO, inferenceConfig=limit) for limit in ({}, {"maxTokens": 8000})]
    assert [(reply["stopReason"], reply["usage"]["outputTokens"]) for reply in replies] == [
        ("max_tokens", 4096),
        ("end_turn", 6000),
    ]
