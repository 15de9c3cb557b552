"""Counts are read wherever a reply or a stream puts them."""

import json
from base64 import b64encode

import pytest

from cachegate.dialects.replies import ConverseMeter, InvokeMeter, MessagesMeter
from cachegate.planning.prices import Usage

START = {"type": "message_start", "message": {"usage": {"input_tokens": 150_000, "output_tokens": 1}}}
STOP = {"type": "message_stop"}
METRICS = {"amazon-bedrock-invocationMetrics": {"inputTokenCount": 9, "outputTokenCount": 4}}


def counts(uncached, output, **more):
    return {"input_tokens": uncached, "output_tokens": output, **more}


def last_delta(**usage):
    return {"type": "message_delta", "delta": {"stop_reason": "end_turn"}, "usage": usage}


def whole(meter, **reply):
    meter.whole(reply)
    return meter


def streamed(meter, *events):
    for event in events:
        meter.event("chunk", {"bytes": b64encode(json.dumps(event).encode()).decode()})
    return meter


COMPACTION = counts(150_000, 3000, type="compaction")
MESSAGE = counts(20_000, 1000, type="message")


@pytest.mark.parametrize(
    ("top", "iterations", "expected"),
    [
        (counts(20_000, 1000), [COMPACTION, MESSAGE], [Usage(150_000, output=3000), Usage(20_000, output=1000)]),
        (counts(20_000, 1000), [COMPACTION], [Usage(150_000, output=3000), Usage(20_000, output=1000)]),
        (counts(40_000, 2000), [MESSAGE, MESSAGE], [Usage(20_000, output=1000)] * 2),
        (counts(20_000, 1000, cache_read_input_tokens=7), [MESSAGE], [Usage(20_000, 7, output=1000)]),
        (counts(5, 1), [counts("many", 1, type="compaction")], [Usage(5, output=1, uncertain=True)]),
    ],
)
def test_each_iteration_is_counted_once(top, iterations, expected):
    usage = top | {"iterations": iterations}
    assert whole(MessagesMeter(), usage=usage).iterations == expected
    assert streamed(MessagesMeter(), START, last_delta(**usage), STOP).iterations == expected


def test_converse_has_the_iterations_where_the_caller_asked_for_the_models_own_usage():
    own = {"usage": {"iterations": [COMPACTION, MESSAGE]}}
    usage = {"inputTokens": 20_000, "outputTokens": 1000}
    assert whole(ConverseMeter(), usage=usage, additionalModelResponseFields=own).usage == Usage(170_000, output=4000)


def test_another_models_iteration_is_noted():
    assert whole(MessagesMeter(), usage=counts(1, 1, iterations=[counts(9, 9, type="advisor_message")])).other_models


@pytest.mark.parametrize(
    ("events", "usage", "finished"),
    [
        ([START], Usage(150_000, output=1, incomplete=True), False),
        ([START, STOP], Usage(150_000, output=1, incomplete=True), False),
        ([START, last_delta(output_tokens=8)], Usage(150_000, output=8), False),
        ([START, last_delta(output_tokens=8), STOP], Usage(150_000, output=8), True),
        ([START, last_delta(**counts(0, 8, cache_read_input_tokens=None)), STOP], Usage(150_000, output=8), True),
        ([last_delta(), STOP | METRICS], Usage(9, output=4), True),
    ],
)
def test_a_messages_stream_counts_as_far_as_it_got_and_is_whole_only_with_a_stop_reason(events, usage, finished):
    meter = streamed(MessagesMeter(), *events)
    assert (meter.usage, meter.finished) == (usage, finished)


def test_novas_own_stream_is_whole_only_with_a_stop_reason():
    last = {"metadata": {"usage": {}}} | METRICS
    assert not streamed(InvokeMeter(), last).finished
    assert streamed(InvokeMeter(), {"messageStop": {"stopReason": "end_turn"}}, last).finished


@pytest.mark.parametrize(
    ("usage", "expected"),
    [
        ({"cacheReadInputTokenCount": 7, "cacheWriteInputTokenCount": 2}, Usage(20, 7, 2, 0, 1)),
        ({"cacheDetails": [{"ttl": "1h", "inputTokens": 3}] * 2}, Usage(20, 0, 0, 6, 1)),
        ({"cacheReadInputTokens": 15, "totalTokens": 21}, Usage(20, 15, 0, 0, 1, uncertain=True, inclusive=True)),
    ],
)
def test_converse_counts_in_their_less_usual_places(usage, expected):
    assert whole(ConverseMeter(), usage={"inputTokens": 20, "outputTokens": 1} | usage).usage == expected


CACHED = {"inputTokenCount": 9, "outputTokenCount": 4, "cacheReadInputTokenCount": 70, "cacheWriteInputTokenCount": 20}


@pytest.mark.parametrize("own", [{}, {"cache_read_input_tokens": 0}, {"cache_read_input_tokens": 70}])
def test_cache_counts_that_only_bedrocks_own_totals_have_are_booked(own):
    usage, expected = counts(9, 4, **own), Usage(9, 70, 20, 0, 4)
    stop = STOP | {"amazon-bedrock-invocationMetrics": CACHED}
    assert streamed(MessagesMeter(), last_delta(**usage), stop).usage == expected
    meter, kinds = MessagesMeter(), ("input", "output", "cache-read-input", "cache-write-input")
    meter.read_headers(
        {f"x-amzn-bedrock-{kind}-token-count": str(n) for kind, n in zip(kinds, CACHED.values(), strict=True)}
    )
    assert whole(meter, usage=usage).usage == expected


def test_cache_counts_that_only_nova_gives_are_booked():
    own = {"inputTokens": 9, "outputTokens": 4, "cacheReadInputTokenCount": 70}
    assert streamed(InvokeMeter(), {"metadata": {"usage": own}} | METRICS).usage == Usage(9, 70, output=4)
