"""InvokeModel: Claude's bodies are planned, and any other model's pass through and are counted."""

import json

import pytest
from botocore.exceptions import EventStreamError

from cachegate.local.emulator import Fault
from tests.gateway.messages.calls import MANUAL, MARK, invoke_body, marks, options, repairs, text
from tests.support.gateway import SONNET, running

LLAMA, NOVA = "us.meta.llama3-3-70b-instruct-v1:0", "us.amazon.nova-pro-v1:0"
PROFILE = "arn:aws:bedrock:us-east-1:123456789012:application-inference-profile/a1b2c3"


def buffered(gateway, model, body):
    response = gateway.boto3().invoke_model(modelId=model, body=body)
    return [json.load(response["body"])], response["ResponseMetadata"]["RequestId"]


def streamed(gateway, model, body):
    response = gateway.boto3().invoke_model_with_response_stream(modelId=model, body=body)
    chunks = [json.loads(event["chunk"]["bytes"]) for event in response["body"]]
    return chunks, response["ResponseMetadata"]["RequestId"]


both_ways = pytest.mark.parametrize("call", [buffered, streamed])


@both_ways
def test_a_claude_body_is_planned(gateway, call):
    body = json.dumps(invoke_body(system=[text(3000, f"invoke {call.__name__}")]))
    call(gateway, SONNET, body)
    (first, *_), request_id = call(gateway, SONNET, body)

    assert marks(gateway.sent) == {"system.0": "5m", "messages.0.0": "5m"}
    record = gateway.get(f"/v1/requests/{request_id}")
    assert record["outcome"] == "hit"
    assert record["usage"]["cacheReadInputTokens"] == first.get("message", first)["usage"]["cache_read_input_tokens"]


def test_the_body_s_own_version_and_betas_are_left_alone(gateway):
    body = invoke_body(anthropic_version="2026-10-21", anthropic_beta=["thinking-token-count-2026-05-13"])
    headers = {"anthropic-version": "2023-06-01", "anthropic-beta": "effort-2025-11-24"} | options(cache="off")
    gateway.http.post("/model/us.anthropic.claude-opus-5/invoke", json=body, headers=headers).raise_for_status()

    assert list(gateway.sent.items()) == list(body.items())


def test_what_bedrock_refuses_is_repaired_here_too(gateway):
    body = invoke_body(anthropic_beta=["oauth-2025-04-20"], **MARK)
    response = gateway.http.post(f"/model/{SONNET}/invoke", json=body, headers=options(cache="manual"))

    assert (response.status_code, repairs(response)) == (200, ["beta-removed:oauth-2025-04-20"])
    assert marks(gateway.sent) == {"messages.0.0": "5m"}


def test_an_application_profile_is_planned_as_the_model_behind_it():
    with running(profiles={PROFILE: SONNET}) as gateway:
        buffered(gateway, PROFILE, json.dumps(invoke_body()))

        assert marks(gateway.sent) == {"system.0": "5m", "messages.0.0": "5m"}


def test_a_profile_that_cannot_be_described_keeps_the_caller_s_marks_and_is_counted(gateway):
    _, request_id = buffered(gateway, PROFILE, json.dumps(invoke_body(system=[MANUAL | MARK])))

    assert marks(gateway.sent) == {"system.0": "5m"}
    record = gateway.get(f"/v1/requests/{request_id}")
    assert (record["usage"]["outputTokens"] > 0, record["costUsd"]) == (True, None)


@both_ways
@pytest.mark.parametrize(
    ("model", "body", "priced"),
    [
        (LLAMA, b'{ "prompt" : "Caf\\u00e9?",\n  "temperature": 0.50 }', True),
        (NOVA, b'{"messages": [{"role": "user", "content": [{"text": "Hello"}]}]}', True),
    ],
    ids=["llama", "nova"],
)
def test_another_model_s_body_passes_byte_for_byte_and_is_counted(gateway, call, model, body, priced):
    chunks, request_id = call(gateway, model, body)

    received = gateway.bedrock.received[-1]
    assert received.body == body
    assert "This is an emulated" in json.dumps(chunks)
    record = gateway.get(f"/v1/requests/{request_id}")
    counted = record["usage"]["inputTokens"], record["usage"]["outputTokens"]
    assert counted == (received.usage.input, received.usage.output)
    assert (record["cause"], record["costUsd"] is not None) == ("unsupported-model", priced)
    assert gateway.metrics[-1]["InputTokens"] == received.usage.input


def test_media_types_go_to_bedrock_and_its_headers_come_back(gateway):
    types = {"content-type": "application/json; charset=utf-8", "accept": "*/*"}
    response = gateway.http.post("/model/amazon.titan-embed-text-v2:0/invoke", json={"inputText": "a"}, headers=types)

    received = gateway.bedrock.received[-1]
    assert types.items() <= received.headers.items()
    assert response.headers["x-amzn-bedrock-input-token-count"] == str(received.usage.input)
    assert response.json()["embedding"]


@pytest.mark.parametrize(
    ("headers", "words"),
    [
        (options(prompt="support"), "a stored prompt needs a Claude model"),
        ({"accept": "téxt".encode()}, "accept must be ASCII"),
        ({"x-amzn-bedrock-guardrailidentifier": "gärd".encode()}, "guardrailidentifier must be ASCII"),
    ],
)
def test_refusals_are_in_bedrock_s_own_form(gateway, headers, words):
    response = gateway.http.post(f"/model/{LLAMA}/invoke", json={"prompt": "Hello"}, headers=headers)

    assert (response.status_code, response.headers["x-amzn-errortype"]) == (400, "ValidationException")
    assert words in response.json()["message"]


@pytest.mark.parametrize("kind", ["cut", "end-early", "stream-error"])
@pytest.mark.parametrize("model", [SONNET, LLAMA])
def test_boto3_raises_on_a_broken_stream(gateway, model, kind):
    gateway.bedrock.inject(Fault(kind))
    with pytest.raises(EventStreamError):
        streamed(gateway, model, json.dumps(invoke_body()))
