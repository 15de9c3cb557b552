import json
import threading
import time
from http.client import HTTPConnection

import pytest
from botocore.exceptions import BotoCoreError, ClientError, EventStreamError
from urllib3.exceptions import ProtocolError

from cachegate.local.emulator import Fault
from tests.local.emulator.bodies import CACHED, HELLO, POINT, SONNET, text, user


def names(stream):
    return [name for event in stream for name in event]


@pytest.mark.parametrize(
    ("fault", "status", "code"),
    [
        (Fault("throttle"), 429, "ThrottlingException"),
        (Fault("internal-error"), 500, "InternalServerException"),
        (Fault("unavailable"), 503, "ServiceUnavailableException"),
        (Fault("stream-error"), 500, "InternalServerException"),
        (Fault("refuse-points"), 400, "ValidationException"),
        (Fault("refuse-points", status=403, message="No points here."), 403, "AccessDeniedException"),
    ],
)
def test_an_error_strikes_one_call_and_leaves_no_trace(bedrock, fault, status, code):
    bedrock.inject(fault)
    with pytest.raises(ClientError, match=f"{code}.*{fault.message or ''}") as error:
        bedrock.client.converse(**CACHED)
    assert error.value.response["ResponseMetadata"]["HTTPStatusCode"] == status
    assert bedrock.client.converse(**CACHED)["usage"]["cacheWriteInputTokens"] == 2000
    assert bedrock.totals.calls == 1


def test_refusing_points_spares_a_call_without_any(bedrock):
    bedrock.inject(Fault("refuse-points"))
    assert bedrock.call(user(text(10))) == (0, 0)


def test_a_hang_for_some_seconds(bedrock):
    bedrock.inject(Fault("hang", seconds=0.1))
    began = time.monotonic()
    bedrock.client.converse(**HELLO)
    assert time.monotonic() - began >= 0.1


def test_a_hang_in_mid_stream(bedrock):
    release = threading.Event()
    bedrock.inject(Fault("hang", after=2, until=release))
    stream = iter(bedrock.client.converse_stream(**HELLO)["stream"])
    assert names([next(stream), next(stream)]) == ["messageStart", "contentBlockDelta"]
    assert bedrock.totals.calls == 0
    release.set()
    assert names(stream)[-1] == "metadata"
    assert bedrock.totals.calls == 1


def test_usage_that_the_client_did_not_wait_for_is_not_counted(bedrock):
    release, others = threading.Event(), set(threading.enumerate())
    bedrock.inject(Fault("hang", after=1, until=release))
    stream = bedrock.client.converse_stream(**HELLO)["stream"]
    [handler] = set(threading.enumerate()) - others
    stream.close()
    release.set()
    handler.join(10)
    assert (handler.is_alive(), bedrock.totals.calls) == (False, 0)


def test_a_cut_breaks_a_body_or_a_frame(bedrock):
    bedrock.inject(Fault("cut"), Fault("cut", after=1))
    with pytest.raises(BotoCoreError):
        bedrock.client.converse(**HELLO)
    stream = iter(bedrock.client.converse_stream(**HELLO)["stream"])
    assert "messageStart" in next(stream)
    with pytest.raises((ProtocolError, BotoCoreError)):
        next(stream)
    assert bedrock.totals.calls == 0


def test_a_stream_that_ends_cleanly_before_its_usage(bedrock):
    bedrock.inject(Fault("end-early"), Fault("end-early", after=1))
    assert names(bedrock.client.converse_stream(**HELLO)["stream"])[-1] == "messageStop"
    assert names(bedrock.client.converse_stream(**HELLO)["stream"]) == ["messageStart"]
    assert bedrock.totals.calls == 0


@pytest.mark.parametrize(
    ("status", "code"), [(None, "internalServerException"), (429, "throttlingException"), (424, "modelStreamError")]
)
def test_an_exception_frame(bedrock, status, code):
    bedrock.inject(Fault("stream-error", status=status))
    stream = bedrock.client.converse_stream(**HELLO)["stream"]
    with pytest.raises(EventStreamError, match=code):
        list(stream)
    assert bedrock.totals.calls == 0


@pytest.mark.parametrize(
    ("kind", "input_tokens", "counted"),
    [
        ("usage-missing", None, 0),
        ("usage-negative", -11, 0),
        ("usage-text", "many", 0),
        ("usage-inclusive", 2010, 2010),
    ],
)
def test_odd_usage_is_counted_only_if_it_makes_sense(bedrock, kind, input_tokens, counted):
    bedrock.inject(Fault(kind))
    body = json.dumps({"system": CACHED["system"], "messages": CACHED["messages"]}).encode()
    assert bedrock.post(f"/model/{SONNET}/converse", body).json().get("usage", {}).get("inputTokens") == input_tokens
    assert (bedrock.totals.input, bedrock.received[-1].usage.input) == (counted, 10)


def test_forgetting_the_cache(bedrock):
    bedrock.call(user(text(2000), POINT))
    bedrock.inject(Fault("forget"))
    assert [bedrock.call(user(text(2000), POINT)) for _ in range(2)] == [(0, 2000), (2000, 0)]


@pytest.mark.parametrize("by_fault", [False, True])
def test_connections_are_kept_alive_until_told_otherwise(bedrock, by_fault):
    connection = HTTPConnection(bedrock.url.removeprefix("http://"), timeout=10)
    sockets = set()
    for _ in range(2):
        connection.request("GET", "/")
        connection.getresponse().read()
        sockets.add(connection.sock)
    assert len(sockets) == 1
    if by_fault:
        bedrock.inject(Fault("close-idle"))
        bedrock.client.converse(**HELLO)
    else:
        bedrock.close_idle_connections()
    assert connection.sock.recv(1) == b""
    connection.close()


def test_random_faults_are_seeded_and_the_totals_hold_what_arrived_whole(start):
    def soak():
        bedrock, outputs = start(), []
        bedrock.inject_at_random(
            dict.fromkeys(map(Fault, ("throttle", "cut", "end-early", "stream-error")), 0.1), seed=3
        )
        for _ in range(60):
            try:
                last = list(bedrock.client.converse_stream(**HELLO)["stream"])[-1]
                outputs.append(last["metadata"]["usage"]["outputTokens"])
            except (ClientError, BotoCoreError, ProtocolError, KeyError):
                outputs.append(0)
        assert bedrock.totals.output == sum(outputs)
        return outputs

    first = soak()
    assert first == soak()
    assert 12 < first.count(0) < 36


def test_an_unknown_kind_lists_the_known_ones():
    with pytest.raises(ValueError, match="throttle"):
        Fault("slow")
