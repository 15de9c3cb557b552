"""`cachegate-hold`, over HTTP, with two instances on one table. The test decides when a writer answers."""

import threading
import time
import uuid
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager

import pytest

from cachegate.local import sqlite
from cachegate.local.emulator import Fault
from cachegate.memory.claims import Claims
from cachegate.storage.background_table import BackgroundTable
from tests.support.bodies import filler, request, user
from tests.support.tables import Watched
from tests.support.teams import eventually


class FanOut:
    """Questions on one new document."""

    def __init__(self, instances, activity, pool):
        self.instances, self.activity, self._pool = instances, activity, pool
        self.gateway, self.bedrock, self.workload = instances[0], instances[0].bedrock, uuid.uuid4().hex
        self.document, self.one_string = filler(4000, self.workload), False

    def ask(self, number, operation="converse", **options):
        blocks = [self.document, f"Question {number}?"]
        body = request(user("".join(blocks)) if self.one_string else user(*blocks), system=())
        options = {"hold": "30", "workload": self.workload} | options
        return self._pool.submit(self.instances[number % 2].converse, body, operation=operation, **options)

    @contextmanager
    def writing(self, operation="converse", after=None, **options):
        """The first call hangs in Bedrock until the block ends."""
        last, release = self.bedrock.received and self.bedrock.received[-1], threading.Event()
        self.bedrock.inject(Fault("hang", after=after, until=release))
        writer = self.ask(0, operation, **options)
        eventually(
            lambda: self.bedrock.received and self.bedrock.received[-1] is not last and self.bedrock.received[-1].usage
        )
        try:
            yield
        finally:
            release.set()
        writer.result()

    def waiting(self, count, **options):
        """Starts so many calls, and returns once they are polling for a claim."""
        self.activity.calls.clear()
        calls = [self.ask(number, **options) for number in range(1, count + 1)]
        eventually(
            lambda: sum(put.key.pk.startswith("claim") for put in self.writes()) >= count and self.polls() >= count
        )
        return calls

    def writes(self):
        return [write for method, given in list(self.activity.calls) if method == "write" for write in given]

    def polls(self):
        return sum(method == "get" and keys[0].pk.startswith("claim") for method, keys in list(self.activity.calls))

    def record(self, call):
        return self.gateway.record(call.result().raise_for_status())


@pytest.fixture
def fan_out(two_instances):
    with ThreadPoolExecutor(8) as pool:
        yield FanOut(*two_instances, pool)
    two_instances[1].down = False


@pytest.mark.parametrize("operation", ["converse", "converse-stream"])
def test_calls_wait_for_the_writer_and_then_read(fan_out, operation):
    with fan_out.writing(operation):
        calls = fan_out.waiting(5, operation=operation)
        assert not any(call.done() for call in calls)
    for record in map(fan_out.record, calls):
        assert (record["outcome"], record["usage"]["cacheReadInputTokens"]) == ("hit", pytest.approx(4000, rel=0.05))
        assert record["heldMs"] > 0


def test_they_go_when_its_stream_begins_and_not_when_it_ends(fan_out):
    with fan_out.writing("converse-stream", after=2):
        record = fan_out.record(fan_out.ask(1))
    assert (record["outcome"], record["heldMs"] < 29_000) == ("hit", True)


def test_a_writer_that_did_not_ask_to_hold_is_waited_for_too(fan_out):
    with fan_out.writing(hold="0"):
        [call] = fan_out.waiting(1)
    assert fan_out.record(call)["outcome"] == "hit"


def test_a_call_alone_is_not_held(fan_out):
    assert [fan_out.record(fan_out.ask(number))["heldMs"] for number in range(2)] == [None, None]


def test_at_its_limit_a_call_goes_without_the_writer(fan_out):
    with fan_out.writing():
        record = fan_out.record(fan_out.ask(1, hold="1"))
    assert (record["cause"], record["heldMs"] > 0) == ("concurrent-write", True)


def test_when_the_writer_fails_one_of_the_others_takes_its_place(fan_out):
    with fan_out.writing():
        calls = fan_out.waiting(3)
        [claim] = {put.key: put for put in fan_out.writes() if put.key.pk.startswith("claim")}.values()
        # What a writer does when Bedrock fails it.
        fan_out.activity.table.write([type(claim)(claim.key, claim.item, expires=1)])
        assert sorted(fan_out.record(call)["outcome"] for call in calls) == ["hit", "hit", "miss"]


@pytest.mark.parametrize("operation", ["converse", "converse-stream"])
def test_a_writer_that_failed_leaves_no_claim(fan_out, operation):
    fan_out.bedrock.inject(Fault("throttle"))
    assert fan_out.ask(0, operation).result().status_code == 429
    record = fan_out.record(fan_out.ask(1))
    assert (record["cause"], record["heldMs"]) == ("first-seen", None)


def test_a_claim_that_lands_after_its_call_has_failed_is_withdrawn():
    table = Watched(sqlite.open_tables(None).activity)
    activity = BackgroundTable(table, remote=True)
    claims = Claims(activity, time.time())
    table.open.clear()
    claims.watch({1: b"prefix"})
    assert claims.ending(cached_to=0) == []
    table.open.set()
    eventually(lambda: len(table.calls) == 2)
    [claim] = table.calls[0][1]
    eventually(lambda: table.table.get([claim.key]) == {claim.key: None})


def test_when_the_table_fails_nobody_waits(fan_out):
    with fan_out.writing():
        [call] = fan_out.waiting(1)
        fan_out.activity.down = True
        assert call.result(timeout=20).is_success


def test_when_it_is_off_the_miss_names_it_with_the_loss(fan_out):
    with fan_out.writing(hold="0"):
        record = fan_out.record(fan_out.ask(1, hold="0"))
    assert (record["cause"], record["heldMs"]) == ("concurrent-write", None)
    assert (record["points"], record["usage"]["cacheWriteInputTokens"]) == ("", 0)
    assert record["lostTokens"] == pytest.approx(4000, rel=0.05)
    assert record["lostUsd"] == pytest.approx(4000 * (3 - 0.3) / 1e6, rel=0.05)
    assert "cachegate-hold" in record["fix"]


def test_without_it_a_call_still_reads_what_a_stream_that_has_begun_wrote(fan_out):
    fan_out.activity.calls.clear()
    with fan_out.writing("converse-stream", after=2, hold="0"):
        eventually(lambda: sum(put.key.pk.startswith("claim") for put in fan_out.writes()) >= 2)
        assert fan_out.record(fan_out.ask(1, hold="0"))["outcome"] == "hit"


def test_a_buffered_writer_is_taken_to_have_begun_its_answer_after_three_seconds(fan_out):
    with fan_out.writing(hold="0"):
        fan_out.gateway.clock.advance(3.01)
        assert fan_out.record(fan_out.ask(1, hold="0"))["points"].startswith("messages.0.0=5m")


def test_with_both_options_off_a_fan_out_of_one_string_names_both(fan_out):
    fan_out.document, fan_out.one_string = f"{filler(20, fan_out.workload)}\n" * 500, True
    with fan_out.writing(hold="0"):
        records = [fan_out.record(call) for call in [fan_out.ask(number, hold="0") for number in range(1, 4)]]
    for record in records:
        assert "cachegate-split" in record["fix"]
        assert record["lostTokens"] == pytest.approx(10_000, rel=0.05)
        assert record["lostUsd"] == pytest.approx(10_000 * (3 - 0.3) / 1e6, rel=0.05)
    # Once one of them has been remembered, the others know that a cut would have been enough.
    assert any("cachegate-hold" in record["fix"] for record in records)


@pytest.mark.parametrize("value", ["31", "-1", "1.5", "auto", "007"])
def test_the_limit_is_whole_seconds_up_to_thirty(fan_out, value):
    reply = fan_out.ask(0, hold=value).result()
    assert (reply.status_code, "from 0 to 30" in reply.text) == (400, True)
