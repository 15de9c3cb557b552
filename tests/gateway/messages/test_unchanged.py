"""What Bedrock would accept reaches it unchanged."""

import gzip
import json
import zlib

import pytest

from tests.gateway.messages.calls import create, invoke_body, marks, options, repairs, request, text, tool, user
from tests.support import bodies
from tests.support.gateway import MAX_BODY_BYTES, SONNET

OPUS = "claude-opus-5-5"
EFFORT = {"role": "system", "output_config": {"effort": "low"}}
HELLO, REPLY = {"role": "user", "content": "Hello"}, {"role": "assistant", "content": "Hello."}
GZIPPED = {
    "/v1/messages": request(),
    f"/model/{SONNET}/invoke": invoke_body(),
    f"/model/{SONNET}/converse": bodies.request(),
    f"/model/{SONNET}/count-tokens": {"input": {"converse": bodies.request()}},
    f"/model/{SONNET}/count-tokens?invoke": {"input": {"invokeModel": {"body": "eyJtZXNzYWdlcyI6W119"}}},
    "/model/meta.llama3-70b-instruct-v1:0/invoke": {"prompt": "Hello"},
}


@pytest.mark.parametrize(
    "messages",
    [
        [EFFORT | {"content": []}, HELLO],
        [HELLO, REPLY, EFFORT, HELLO],
        [HELLO, {"role": "system", "content": "Be brief.", "clear_at": "next_user_message"}],
    ],
    ids=["first", "no-content", "clear-at"],
)
def test_a_system_message_keeps_its_place_and_its_settings(gateway, messages):
    response = create(gateway, request(*messages, model=OPUS))

    sent = gateway.sent["messages"]
    assert [m if m["role"] == "system" else m["role"] for m in sent] == [
        m if m["role"] == "system" else m["role"] for m in messages
    ]
    assert repairs(response) == []
    assert any(place.startswith("messages") for place in marks({"messages": [{"content": ""} | m for m in sent]}))


def test_an_added_effort_message_keeps_the_cache_and_an_edited_one_is_named_as_the_cause(fresh):
    def verdict(*messages):
        headers = create(fresh, request(HELLO, REPLY, *messages, model=OPUS), options(conversation="c")).headers
        return [headers.get(f"x-cachegate-{name}") for name in ("outcome", "cause", "place")]

    first, second = user(text(2000, "first")), user(text(2000, "second"))
    verdict(first)
    assert verdict(first, REPLY, EFFORT, second) == ["hit", None, None]
    edited = EFFORT | {"output_config": {"effort": "max"}}
    assert verdict(first, REPLY, edited, second, REPLY, HELLO) == ["partial", "history-changed", "messages.5.0"]


@pytest.mark.parametrize(
    ("beta", "sent_beta"),
    [("mid-conversation-tool-changes-2026-07-01",) * 2, ("", "tool-search-tool-2025-10-19")],
)
def test_a_deferred_tool_stays_hidden_from_the_model(gateway, beta, sent_beta):
    withheld = tool("refund") | {"defer_loading": True}
    create(gateway, request(model=OPUS, tools=[tool("find"), withheld]), {"anthropic-beta": beta})

    assert (gateway.sent["tools"][1], gateway.sent["anthropic_beta"]) == (withheld, [sent_beta])


def test_keeping_all_thinking_is_passed_to_a_model_that_would_otherwise_drop_it(gateway):
    edits = {"edits": [{"type": "clear_thinking_20251015", "keep": "all"}]}
    create(gateway, request(model="claude-haiku-4-5", context_management=edits))

    assert gateway.sent["context_management"] == edits


def test_a_shared_search_result_gets_a_point_and_is_read(fresh):
    found = {"type": "search_result", "source": "kb/stock", "title": "Stock", "content": [text(3000, "stock")]}
    for number in range(4):
        response = create(fresh, request(user(found, text(20, f"question {number}")), system=[]))

    assert "messages.0.0" in marks(fresh.sent)
    assert fresh.record(response)["usage"]["cacheReadInputTokens"] > 3000


@pytest.mark.parametrize(("path", "body"), GZIPPED.items(), ids=GZIPPED)
def test_a_gzipped_body_is_sent_on_as_the_plain_one_is(gateway, path, body):
    """The header beside a plain body is what API Gateway passes on once it has decompressed a request."""
    plain, sent = json.dumps(body).encode(), []
    for content, encoding in ((plain, "identity"), (gzip.compress(plain), "GZIP"), (plain, "gzip")):
        before = len(gateway.bedrock.received)
        gateway.http.post(path, content=content, headers={"content-encoding": encoding} | options(cache="off"))
        sent += [received.body for received in list(gateway.bedrock.received)[before:]]

    assert sent == [sent[0]] * 3


@pytest.mark.parametrize(
    ("encoding", "content", "status", "words"),
    [
        ("deflate", zlib.compress(b"{}"), 400, "Content-Encoding: 'deflate' is not supported"),
        ("gzip", gzip.compress(b"{}")[:-4], 400, "not valid gzip"),
        ("gzip", gzip.compress(b" " * (MAX_BODY_BYTES + 1)), 413, "larger than the limit"),
    ],
    ids=["other-encoding", "cut", "too-large"],
)
def test_a_body_that_cannot_be_decoded_is_refused_by_name(gateway, encoding, content, status, words):
    response = gateway.http.post("/v1/messages", content=content, headers={"content-encoding": encoding})

    assert response.status_code == status
    assert words in response.json()["error"]["message"]


@pytest.mark.parametrize("operation", ["converse", "converse-stream", "invoke"])
def test_a_stored_prompt_is_refused_beside_one_of_bedrock_s_own(gateway, operation):
    arn = "arn:aws:bedrock:us-east-1:123456789012:prompt/PROMPT1234:1"
    response = gateway.converse({"promptVariables": {}}, arn, operation, prompt="tides")

    assert response.status_code == 400
    assert response.json()["message"].startswith("cachegate-prompt: ")
