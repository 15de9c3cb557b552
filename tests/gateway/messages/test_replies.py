"""What comes back from /v1/messages, and what is counted of it."""

import threading

import pytest

from cachegate.gateway import app
from cachegate.local.emulator import Fault
from tests.gateway.messages.calls import (
    HOUR,
    MANUAL,
    MARK,
    QUESTION,
    assistant,
    create,
    events,
    options,
    request,
    sdk,
    text,
    tool,
    user,
)


def buffered(gateway, body, headers=None):
    response = create(gateway, body, headers)
    return response.parse(), response


def streamed(gateway, body, headers=None):
    with sdk(gateway).messages.stream(**body, extra_headers=headers) as stream:
        return stream.get_final_message(), stream.response


both_ways = pytest.mark.parametrize("call", [buffered, streamed])


@both_ways
def test_a_tool_loop_with_thinking_reads_all_that_the_turn_before_sent(fresh, call):
    body = request(
        user({"type": "text", "text": "Ask tide_table."}),
        model="claude-opus-5-5",
        tools=[tool("tide_table")],
        thinking={"type": "adaptive"},
    )
    first, _ = call(fresh, body)
    assert [block.type for block in first.content] == ["thinking", "tool_use"]

    result = {"type": "tool_result", "tool_use_id": first.content[1].id, "content": "Noon."}
    body["messages"] += [assistant(*(block.to_dict() for block in first.content)), user(result)]
    second, response = call(fresh, body)

    assert second.stop_reason == "end_turn"
    assert second.usage.cache_read_input_tokens == first.usage.cache_creation_input_tokens > 3000
    record = fresh.record(response)
    assert (record["outcome"], record["streamed"]) == ("hit", call is streamed)
    assert record["savedUsd"] > 0


@both_ways
def test_writes_are_counted_and_priced_by_ttl(gateway, call):
    body = request(user(text(1000, call.__name__) | MARK), system=[text(2000, call.__name__) | HOUR])
    message, response = call(gateway, body, options(cache="manual"))

    usage, split = message.usage, message.usage.cache_creation
    assert split.ephemeral_1h_input_tokens > split.ephemeral_5m_input_tokens > 0
    dollars_a_million = (
        3 * usage.input_tokens
        + 6 * split.ephemeral_1h_input_tokens
        + 3.75 * split.ephemeral_5m_input_tokens
        + 15 * usage.output_tokens
    )
    assert gateway.record(response)["costUsd"] == pytest.approx(dollars_a_million / 1e6)
    line = gateway.metrics[-1]
    assert line["RequestId"] == response.headers["request-id"]
    assert [line[name] for name in ("InputTokens", "CacheWriteTokens", "CacheReadTokens", "OutputTokens")] == [
        *(usage.input_tokens, usage.cache_creation_input_tokens, 0, usage.output_tokens)
    ]


@both_ways
@pytest.mark.parametrize("kind", ["usage-missing", "usage-negative", "usage-text"])
def test_usage_that_makes_no_sense_is_unknown_and_the_answer_still_comes(gateway, call, kind):
    gateway.bedrock.inject(Fault(kind))
    response = gateway.http.post("/v1/messages", json=request(stream=call is streamed))

    assert "This is an emulated" in response.text
    record = gateway.record(response)
    assert (record["status"], record["usage"], record["costUsd"]) == (200, None, None)


@both_ways
def test_a_compaction_that_the_top_level_counts_leave_out_is_paid_for(gateway, call):
    gateway.bedrock.inject(Fault("compaction"))
    record = gateway.record(call(gateway, request())[1])

    billed = gateway.bedrock.received[-1].usage
    assert record["usage"]["inputTokens"] == billed.input > 150_000
    assert (record["costUsd"], record["usage"]["uncertain"]) == (pytest.approx(billed.usd), False)


def test_a_miss_is_diagnosed_as_on_converse(fresh):
    history = [user(text(500, "one")), assistant(text(50, "two")), user(QUESTION)]
    create(fresh, request(history[0], system=[MANUAL, text(20, "It is 9:00.")]))
    response = create(fresh, request(*history, system=[MANUAL, text(20, "It is 9:01.")]))

    named = [response.headers[f"x-cachegate-{name}"] for name in ("outcome", "cause", "place")]
    assert named == ["partial", "system-changed", "system.1"]


def test_the_sdk_s_request_id_finds_the_record(gateway):
    message = sdk(gateway).messages.create(**request())

    assert gateway.get(f"/v1/requests/{message._request_id}")["model"] == "global.anthropic.claude-sonnet-4-6"


def test_each_event_is_named_after_its_type(gateway):
    response = gateway.http.post("/v1/messages", json=request(stream=True))

    assert response.headers["content-type"] == "text/event-stream"
    found = events(response.text)
    assert all(name == data["type"] for name, data in found)
    assert list(dict.fromkeys(name for name, _ in found)) == [
        *("message_start", "content_block_start", "content_block_delta", "content_block_stop"),
        *("message_delta", "message_stop"),
    ]


def test_pings_fill_a_pause_and_events_before_it_are_not_held_back(gateway, monkeypatch):
    monkeypatch.setattr(app, "HEARTBEAT_SECONDS", 0.02)
    resume = threading.Event()
    gateway.bedrock.inject(Fault("hang", after=2, until=resume, seconds=20))

    names = []
    with gateway.http.stream("POST", "/v1/messages", json=request(stream=True)) as response:
        for line in response.iter_lines():
            names += [line.removeprefix("event: ")] if line.startswith("event: ") else []
            if names[-3:] == ["content_block_start", "ping", "ping"]:
                resume.set()

    assert resume.is_set()
    assert "message_stop" in names


def test_the_sdk_takes_pings_in_its_stride(gateway, monkeypatch):
    expected, _ = buffered(gateway, request())
    monkeypatch.setattr(app, "HEARTBEAT_SECONDS", 0.01)
    gateway.bedrock.inject(Fault("hang", after=3, seconds=0.05))

    assert streamed(gateway, request())[0].content[0].text == expected.content[0].text
