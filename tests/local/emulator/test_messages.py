import json

import anthropic
import pytest
from botocore.exceptions import ClientError

from tests.local.emulator.bodies import (
    IMAGE,
    NEWEST,
    NOVA,
    POINT,
    SONNET,
    THINKING,
    assistant,
    text,
    tool,
    tool_result,
    tool_use,
    user,
)

MARK = {"cache_control": {"type": "ephemeral"}}
LONG_MARK = {"cache_control": {"type": "ephemeral", "ttl": "1h"}}
BODY = {"anthropic_version": "bedrock-2023-05-31", "max_tokens": 100, "messages": [{"role": "user", "content": "Hi"}]}
SCHEMA = {"type": "object", "properties": {"id": {"type": "string"}}, "required": ["id"]}
TOOL = {"name": "find_part", "description": "d" * 30, "input_schema": SCHEMA}
THOUGHT = {"type": "thinking", "thinking": "t", "signature": "s"}


def typed(tokens, letter="a"):
    return {"type": "text"} | text(tokens, letter)


def invoke(bedrock, model=SONNET, /, **fields):
    return json.load(bedrock.client.invoke_model(modelId=model, body=json.dumps(BODY | fields))["body"])


def chunks(reply):
    return [json.loads(event["chunk"]["bytes"]) for event in reply["body"]]


@pytest.mark.parametrize("stream", [False, True])
def test_the_anthropic_sdk_runs_a_tool_loop_with_thinking(bedrock, stream):
    client = anthropic.AnthropicBedrock(base_url=bedrock.url, aws_region="us-east-1", max_retries=0)
    messages = [{"role": "user", "content": "Use find_part."}]
    request = {"model": NEWEST, "max_tokens": 100, "system": [typed(2000) | MARK], "tools": [TOOL]} | THINKING

    def turn():
        if not stream:
            return client.messages.create(messages=messages, **request)
        with client.messages.stream(messages=messages, **request) as events:
            return events.get_final_message()

    first = turn()
    thinking, call = first.content
    assert (first.stop_reason, call.name, call.input) == ("tool_use", "find_part", {"id": "emulated"})
    assert thinking.signature
    messages += [assistant(*first.content), user({"type": "tool_result", "tool_use_id": call.id, "content": "found"})]
    second = turn()
    assert "emulated" in second.content[-1].text
    assert second.usage.cache_read_input_tokens == first.usage.cache_creation_input_tokens > 2000
    assert second.usage.output_tokens == bedrock.received[-1].usage.output


def test_both_dialects_share_one_cache(bedrock):
    turns = [user(text(10), IMAGE), assistant(tool_use(id="p1")), user(tool_result(), POINT)]
    written = bedrock.call(*turns, system=[text(2000)], toolConfig={"tools": [tool(schema=SCHEMA)]})[1]
    turns = [
        user(typed(10), {"type": "image", "source": {"type": "base64", "media_type": "image/png", "data": "cGl4ZWxz"}}),
        assistant({"type": "tool_use", "id": "call_0", "name": "find_part", "input": {"id": "p1"}}),
        user({"type": "tool_result", "tool_use_id": "call_0", "content": "found"} | MARK),
    ]
    usage = invoke(bedrock, messages=turns, system=text(2000)["text"], tools=[TOOL])["usage"]
    assert usage["cache_read_input_tokens"] == written > 3000


def test_usage_is_split_by_ttl_and_repeated_in_headers_and_metrics(bedrock):
    body = json.dumps(BODY | {"system": [typed(2000) | LONG_MARK], "messages": [user(typed(500) | MARK, typed(10))]})
    reply = bedrock.client.invoke_model(modelId=SONNET, body=body)
    usage = json.load(reply["body"])["usage"]
    assert usage["cache_creation"] == {"ephemeral_5m_input_tokens": 500, "ephemeral_1h_input_tokens": 2000}
    headers = reply["ResponseMetadata"]["HTTPHeaders"]
    names = ("input", "cache-read-input", "cache-write-input", "output")
    counts = [int(headers[f"x-amzn-bedrock-{name}-token-count"]) for name in names]
    assert counts == [10, 0, 2500, usage["output_tokens"]]

    events = chunks(bedrock.client.invoke_model_with_response_stream(modelId=SONNET, body=body))
    assert list(dict.fromkeys(event["type"] for event in events)) == [
        *("message_start", "content_block_start", "content_block_delta", "content_block_stop"),
        *("message_delta", "message_stop"),
    ]
    assert events[0]["message"]["usage"]["cache_read_input_tokens"] == 2500
    assert events[-1]["amazon-bedrock-invocationMetrics"]["cacheReadInputTokenCount"] == 2500


def test_request_level_cache_control_on_a_new_model(bedrock):
    assert invoke(bedrock, NEWEST, messages=[user(typed(2000))], **MARK)["usage"]["cache_creation_input_tokens"] == 2000


@pytest.mark.parametrize(
    ("model", "fields", "words"),
    [
        (SONNET, {"anthropic_version": "2026-10-21"}, "Invalid API version"),
        (NEWEST, {"anthropic_version": "2023-06-01"}, "Invalid API version"),
        (NEWEST, {"anthropic_version": "2026-10-21", "temperature": 0.5}, "temperature: Extra inputs"),
        (SONNET, {"model": SONNET}, "model: Extra inputs"),
        (SONNET, {"stream": True}, "stream: Extra inputs"),
        (SONNET, MARK, "cache_control: Extra inputs"),
        (SONNET, {"messages": [user(typed(5)) | {"cache_write": True}]}, "messages.0.cache_write: Extra inputs"),
        (SONNET, {"anthropic_beta": ["oauth-2025-04-20"]}, "invalid beta flag"),
        (SONNET, {"anthropic_beta": ["made-up"]}, "invalid beta flag"),
        (SONNET, {"tools": [TOOL | {"defer_loading": True}]}, "defer_loading: Extra inputs"),
        (SONNET, {"system": [typed(5) | {"cache_control": {"type": "ephemeral", "scope": "global"}}]}, "scope: Extra"),
        (SONNET, {"system": "x-anthropic-billing-header: cch=1;"}, "reserved keyword"),
        (SONNET, {"system": [typed(5) | MARK] * 5}, "Found 5"),
        (SONNET, {"tools": [TOOL | MARK], "system": [typed(5) | LONG_MARK]}, "must not come after a ttl='5m'"),
        (SONNET, {"messages": [user(typed(0) | MARK)]}, "cache_control cannot be set for empty text blocks"),
        (SONNET, {"messages": [user(typed(5)), assistant(THOUGHT | MARK)]}, "thinking.cache_control: Extra inputs"),
        (SONNET, {"thinking": {"type": "enabled", "budget_tokens": 1024}}, "must be greater than"),
    ],
)
def test_refused(bedrock, model, fields, words):
    with pytest.raises(bedrock.client.exceptions.ValidationException, match=words):
        invoke(bedrock, model, **fields)


@pytest.mark.parametrize("name", list(BODY))
def test_required_fields(bedrock, name):
    with pytest.raises(ClientError, match=f"{name}: Field required"):
        bedrock.client.invoke_model(modelId=SONNET, body=json.dumps({key: BODY[key] for key in BODY.keys() - {name}}))


def test_betas_can_be_limited_to_a_list(start):
    betas = ["interleaved-thinking-2025-05-14", "claude-code-20250219"]
    assert invoke(start(), anthropic_beta=betas)["stop_reason"] == "end_turn"
    with pytest.raises(ClientError, match="invalid beta flag"):
        invoke(start(betas=frozenset(betas[:1])), anthropic_beta=betas)


@pytest.mark.parametrize("model", [NOVA, "meta.llama3-8b-instruct-v1:0", "openai.gpt-oss-120b-1:0"])
def test_other_models_answer_any_body(bedrock, model):
    request = {"modelId": model, "body": json.dumps({"prompt": "Hello"})}
    reply = bedrock.client.invoke_model(**request)
    assert b"emulated" in reply["body"].read()
    metrics = chunks(bedrock.client.invoke_model_with_response_stream(**request))[-1][
        "amazon-bedrock-invocationMetrics"
    ]
    counted = int(reply["ResponseMetadata"]["HTTPHeaders"]["x-amzn-bedrock-input-token-count"])
    assert metrics["inputTokenCount"] == counted > 0
