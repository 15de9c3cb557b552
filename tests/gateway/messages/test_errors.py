"""Errors, as Anthropic's SDK raises them."""

import json

import anthropic
import pytest

from cachegate.local.emulator import Fault
from tests.gateway.messages.calls import QUESTION, bedrock_sdk, create, events, options, request, sdk, user
from tests.support.gateway import MAX_BODY_BYTES, running


def described(error):
    assert error.body["type"] == "error"
    return error.body["error"]["type"], error.body["error"]["message"]


def test_a_wrong_key(gateway):
    with pytest.raises(anthropic.AuthenticationError) as raised:
        sdk(gateway, api_key="not-a-key").messages.create(**request())

    assert described(raised.value)[0] == "authentication_error"
    assert "not-a-key" not in str(raised.value)


def test_the_key_may_come_in_either_header(gateway):
    assert sdk(gateway, api_key=None, auth_token=gateway.key).messages.create(**request()).content
    older = {"x-api-key": gateway.key, "authorization": anthropic.omit}
    assert sdk(gateway).messages.create(**request(), extra_headers=older).content


@pytest.mark.parametrize("name", ["claude-sonet-4-6", "gpt-6", "amazon.nova-pro-v1:0", ""])
def test_an_unknown_model_name_lists_the_known_ones(gateway, name):
    with pytest.raises(anthropic.NotFoundError) as raised:
        create(gateway, request(model=name))

    kind, message = described(raised.value)
    assert kind == "not_found_error"
    assert all(known in message for known in (repr(name), "claude-sonnet-4-6", "claude-haiku-4-5", "claude-opus-5-6"))


def marked(control):
    return request(user(QUESTION | {"cache_control": control}))


BAD_BODIES = [
    ("", "Malformed JSON"),
    ('{"model": "claude-sonnet-4-6", ', "Malformed JSON"),
    ([], "The request body must be an object"),
    ({"messages": []}, "model must be a string"),
    ({"model": "claude-sonnet-4-6"}, "messages must be a list"),
    (request(stream="yes"), "stream must be true or false"),
    (request(system=7), "system must be a list"),
    (request(tools={"name": "a"}), "tools must be a list"),
    (request(tools=["a"]), "tools.0 must be an object"),
    (request("Hello"), "messages.0 must be an object"),
    (request({"role": "tool", "content": "Noon."}), "messages.0.role must be"),
    (request(user({"type": "text", "text": 7})), "messages.0.content.0.text must be a string"),
    (request(anthropic_beta=[7]), "anthropic_beta.0 must be a string"),
    (request(requestMetadata={"n": 7}), "requestMetadata must be a string"),
    (request(cache_control=True), "cache_control must be an object"),
    (marked({"type": "default"}), 'messages.0.content.0.cache_control.type must be "ephemeral"'),
    (marked({"type": "ephemeral", "ttl": "2h"}), 'messages.0.content.0.cache_control.ttl must be "5m" or "1h"'),
]


@pytest.mark.parametrize("path", ["/v1/messages", "/v1/messages/count_tokens"])
def test_a_bad_body_is_refused_with_the_place_and_never_reaches_bedrock(gateway, path):
    before = len(gateway.bedrock.received)
    for body, words in BAD_BODIES:
        response = gateway.http.post(path, content=body if isinstance(body, str) else json.dumps(body))

        assert response.status_code == 400, words
        assert response.json()["error"]["type"] == "invalid_request_error"
        assert words in response.json()["error"]["message"]
    assert len(gateway.bedrock.received) == before


@pytest.mark.parametrize(
    ("headers", "error", "words"),
    [
        (options(cache="sometimes"), anthropic.BadRequestError, "auto, manual or off"),
        (options(prompt="nowhere"), anthropic.NotFoundError, "nowhere"),
        ({"x-amzn-bedrock-request-metadata": "{"}, anthropic.BadRequestError, "request-metadata: Malformed JSON"),
    ],
)
def test_a_bad_header(gateway, headers, error, words):
    with pytest.raises(error, match=words):
        create(gateway, request(), headers)


def test_a_thread_is_refused_with_the_code_on_which_the_sdk_does_without(gateway):
    before = len(gateway.bedrock.received)
    with pytest.raises(anthropic.BadRequestError, match="Send the whole history"):
        create(gateway, request(thread={"type": "continue", "previous_message_id": "msg_1"}))
    assert len(gateway.bedrock.received) == before

    assert sdk(gateway).beta.messages.tool_runner(**request(), tools=[]).until_done().stop_reason == "end_turn"


def test_a_request_past_the_limit(gateway):
    with pytest.raises(anthropic.ContentTooLargeError) as raised:
        create(gateway, request(system="x" * MAX_BODY_BYTES))

    assert described(raised.value)[0] == "request_too_large"


def test_a_route_that_is_not_served(gateway):
    with pytest.raises(anthropic.NotFoundError) as raised:
        sdk(gateway).messages.batches.list()

    assert described(raised.value)[0] == "not_found_error"


@pytest.mark.parametrize("stream", [False, True])
@pytest.mark.parametrize(
    ("status", "error", "kind"),
    [
        (400, anthropic.BadRequestError, "invalid_request_error"),
        (403, anthropic.PermissionDeniedError, "permission_error"),
        (404, anthropic.NotFoundError, "not_found_error"),
        (408, anthropic.RequestTimeoutError, "timeout_error"),
        (424, anthropic.InternalServerError, "api_error"),
        (429, anthropic.RateLimitError, "rate_limit_error"),
        (500, anthropic.InternalServerError, "api_error"),
        (503, anthropic.OverloadedError, "overloaded_error"),
    ],
)
def test_bedrock_s_errors_keep_their_words(gateway, stream, status, error, kind):
    gateway.bedrock.inject(Fault("throttle", status=status, message="In Bedrock’s words."))
    with pytest.raises(error) as raised:
        sdk(gateway).messages.create(**request(), stream=stream)

    assert described(raised.value) == (kind, "In Bedrock’s words.")
    assert gateway.get(f"/v1/requests/{raised.value.request_id}")["status"] == status


def test_a_call_that_timed_out_is_not_tried_again():
    with running(silence=0.05) as gateway:
        gateway.bedrock.inject(Fault("hang"), Fault("hang", after=2))
        with pytest.raises(anthropic.RequestTimeoutError):
            sdk(gateway, max_retries=2).messages.create(**request())

        assert len(gateway.metrics) == 1


def test_a_stream_that_falls_silent_ends_with_an_error():
    with running(silence=0.5) as gateway:
        gateway.bedrock.inject(Fault("hang", after=2))
        name, data = events(gateway.http.post("/v1/messages", json=request(stream=True)).text)[-1]

    assert (name, data["error"]["type"]) == ("error", "timeout_error")


def test_a_reply_that_is_cut_is_an_error_that_the_sdk_would_retry(gateway):
    gateway.bedrock.inject(Fault("cut"))
    with pytest.raises(anthropic.OverloadedError):
        create(gateway, request())


@pytest.mark.parametrize("kind", ["cut", "end-early", "stream-error"])
def test_a_stream_ends_with_one_error_event_wherever_it_breaks(gateway, kind):
    whole = [name for name, _ in events(gateway.http.post("/v1/messages", json=request(stream=True)).text)]
    for after in range(len(whole)):
        gateway.bedrock.inject(Fault(kind, after=after))
        response = gateway.http.post("/v1/messages", json=request(stream=True))

        assert [name for name, _ in events(response.text)] == [*whole[:after], "error"]
        assert gateway.metrics[-1]["Errors"] == 1


@pytest.mark.parametrize(("client", "model"), [(sdk, "claude-opus-5"), (bedrock_sdk, "us.anthropic.claude-opus-5")])
@pytest.mark.parametrize(
    ("fault", "words"),
    [
        (Fault("cut"), "connection to Bedrock failed"),
        (Fault("end-early"), "broke off"),
        (Fault("stream-error", status=429, message="Too many tokens."), "Too many tokens."),
    ],
    ids=["cut", "end-early", "throttled"],
)
def test_both_clients_raise_on_a_broken_stream(gateway, client, model, fault, words):
    gateway.bedrock.inject(fault)
    with pytest.raises(anthropic.APIStatusError, match=words):
        list(client(gateway).messages.create(**request(model=model), stream=True))
