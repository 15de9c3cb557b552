"""A process takes only the calls that it has room for, and no team can fill it."""

import gzip
import http.client
import json
import threading
from contextlib import ExitStack, closing, suppress

import pytest

from cachegate.bedrock.call_errors import CallError
from cachegate.gateway.capacity import Capacity
from cachegate.hosts import LOCAL, MIB
from cachegate.local.emulator import Fault
from tests.support.bodies import filler, request, user
from tests.support.gateway import KEY, OTHER_KEY, SONNET, Client, running
from tests.support.sdks import ROUTES, Sdks, pick
from tests.support.teams import eventually

HELLO = request(system=())
PADDED = json.dumps(HELLO).encode().ljust(MIB // 2)


def fill(capacity, team, body_bytes=0):
    """How many more calls the team gets."""
    taken = 0
    with suppress(CallError):
        while True:
            capacity.take(team, capacity.weight(body_bytes))
            taken += 1
    return taken


def test_each_team_that_presses_gets_four_fifths_of_what_is_left():
    capacity = Capacity(2048)
    assert [fill(capacity, team) for team in "abc"] == [1600, 320, 64]
    capacity.give_back("a", 1600 * capacity.weight(0))
    assert round(capacity.used_percent, 1) == 100 * (320 + 64) / 2000


def test_large_bodies_leave_room_for_small_ones():
    capacity = Capacity(2048)
    assert fill(capacity, "a", 20 * MIB) == 7  # Each weighs 161 MiB, and four fifths of 1,536 are 1,229.
    assert fill(capacity, "b", 20 * MIB) == 2
    assert fill(capacity, "c") > 80
    assert fill(Capacity(1024), "a", LOCAL.max_body_bytes) == 2  # The smallest task takes the largest body.


@pytest.fixture
def begin():
    """Sends a call and gives its connection, without waiting. Hundreds take no thread of the test's."""
    with ExitStack() as stack:

        def send(gateway, body, operation="converse", **headers):
            connection = http.client.HTTPConnection(gateway.url.removeprefix("http://"), timeout=120)
            stack.enter_context(closing(connection))
            body = json.dumps(body) if isinstance(body, dict) else body
            connection.request("POST", f"/model/{SONNET}/{operation}", body, {"x-api-key": KEY} | headers)
            return connection

        yield send


def test_a_team_is_served_while_another_has_520_slow_calls(begin):
    over = threading.Event()
    with running() as gateway:
        gateway.bedrock.inject(*[Fault("hang", until=over)] * 520)
        slow = [begin(gateway, HELLO) for _ in range(520)]
        eventually(lambda: len(gateway.bedrock.received) == 520)
        assert Client(gateway.url, OTHER_KEY).converse(HELLO).status_code == 200
        assert [line["Team"] for line in gateway.metrics] == ["globex"]
        over.set()
        assert {call.getresponse().status for call in slow} == {200}


def test_560_held_streams_go_at_their_writers_first_event(begin):
    body, answer, hold = request(user(filler(1200), "Why?"), system=()), threading.Event(), {"x-cachegate-hold": "30"}
    with running() as gateway:
        gateway.bedrock.inject(Fault("hang", until=answer))
        writer = begin(gateway, body, "converse-stream", **hold)
        eventually(lambda: gateway.bedrock.received)
        held = [begin(gateway, body, "converse-stream", **hold) for _ in range(560)]
        eventually(lambda: gateway.app.calls == 561)
        answer.set()
        replies = [call.getresponse() for call in (writer, *held)]
        assert all(b"metadata" in reply.read() for reply in replies)
        assert [bool(line["CacheWriteTokens"]) for line in gateway.metrics].count(True) == 1
        assert 0 < gateway.record(replies[1])["heldMs"] < 29_000  # It waited, and not until its limit.


@pytest.fixture(scope="module")
def small():
    """A team has room for 4.8 MiB here, and half a MiB of body weighs 4."""
    with running(host=LOCAL._replace(memory_mb=8, max_body_bytes=2 * MIB)) as gateway:
        yield gateway


def test_a_team_with_no_room_left_is_told_to_retry_and_others_are_served(small, begin):
    over, before = threading.Event(), len(small.bedrock.received)
    small.bedrock.inject(Fault("hang", until=over))
    slow = begin(small, PADDED)
    eventually(lambda: len(small.bedrock.received) > before)
    with closing(Sdks(small.url, KEY)) as sdks:
        for route in ROUTES:
            refused = sdks.call(route, "a" * (MIB // 8), ["Why?"])
            assert refused.error == pick(route, "ServiceUnavailableException", "overloaded_error")
            assert refused.headers["retry-after"] == "1"
    assert len(small.bedrock.received) == before + 1
    assert Client(small.url, OTHER_KEY).converse(request(user("a" * (MIB // 8)))).status_code == 200
    assert small.http.get("/health").status_code == 200
    over.set()
    assert slow.getresponse().status == begin(small, PADDED).getresponse().status == 200


@pytest.mark.parametrize("form", ["whole", "in chunks", "compressed"])
def test_a_body_counts_at_its_full_size_however_it_comes(small, begin, form):
    for body, status in [(PADDED, 200), (PADDED.ljust(MIB), 503)]:
        headers = {"content-encoding": "gzip"} if form == "compressed" else {}
        sent = {"whole": body, "in chunks": iter([body]), "compressed": gzip.compress(body)}[form]
        assert begin(small, sent, **headers).getresponse().status == status
    eventually(lambda: small.app.capacity.used_percent == 0)


def test_an_upload_that_breaks_off_gives_its_room_back(small, begin):
    call = begin(small, b"{", **{"content-length": str(len(PADDED))})
    eventually(lambda: small.app.capacity.used_percent > 60)
    call.close()
    eventually(lambda: small.app.capacity.used_percent == small.app.calls == 0)


@pytest.mark.parametrize(("key", "length", "status"), [(KEY, 2 * MIB + 1, 413), ("wrong", MIB // 2, 403)])
def test_a_refusal_does_not_wait_for_the_body(small, begin, key, length, status):
    assert begin(small, b"", **{"x-api-key": key, "content-length": str(length)}).getresponse().status == status


def test_a_client_that_asks_to_close_can_finish_sending_and_read_the_refusal(small, begin):
    assert begin(small, bytes(20 * MIB), connection="close").getresponse().status == 413


def test_a_refused_client_that_goes_on_sending_has_no_place(small, begin):
    call = begin(small, b"{", connection="close", **{"x-api-key": "wrong", "content-length": str(MIB)})
    reply = call.getresponse()  # While it is kept, so is the connection.
    assert (reply.status, small.app.calls) == (403, 0)


def test_with_every_thread_taken_a_call_is_refused_and_not_queued(begin, monkeypatch):
    over = threading.Event()
    with running() as gateway:
        monkeypatch.setattr("cachegate.gateway.app.MAX_CALLS", 1)
        gateway.bedrock.inject(Fault("hang", until=over))
        slow = begin(gateway, HELLO)
        eventually(lambda: gateway.bedrock.received)
        refused = gateway.converse(HELLO)
        over.set()
        assert (refused.status_code, refused.headers["retry-after"], slow.getresponse().status) == (503, "1", 200)
