import threading
from types import SimpleNamespace

import pytest

from cachegate.local.server import Server
from cachegate.storage import background_table
from cachegate.storage.background_table import BackgroundTable, TimeBudget
from cachegate.storage.table import Add, Key, Put, TableError
from tests.support.gateway import gateway  # noqa: F401

CHARGE, MEMORY = Add(Key("spend"), {"n": 1}), Put(Key("turn"), {})


@pytest.fixture
def slow(monkeypatch):
    """A table on which each kind of write waits for its own event. A call has no time left for its memory."""
    monkeypatch.setattr(background_table, "CALL_SECONDS", 0)
    gates, landed = {Add: threading.Event(), Put: threading.Event()}, []

    def write(writes):
        for each in writes:
            gates[type(each)].wait(20)
            landed.append(each)
        return []

    yield SimpleNamespace(table=BackgroundTable(SimpleNamespace(write=write), remote=True), gates=gates, landed=landed)
    for gate in gates.values():
        gate.set()


def test_a_call_waits_for_its_charge_after_it_has_given_up_on_its_memory(slow, monkeypatch):
    monkeypatch.setattr(background_table, "COUNTER_SECONDS", 20)
    threading.Timer(0.05, slow.gates[Add].set).start()
    assert not TimeBudget(slow.table).write([MEMORY, CHARGE]).done()
    assert slow.landed == [CHARGE]


def test_only_one_call_waits_so_long_for_a_table_that_hangs(slow, monkeypatch):
    monkeypatch.setattr(background_table, "COUNTER_SECONDS", 0.01)
    TimeBudget(slow.table).write([CHARGE])
    monkeypatch.setattr(background_table, "COUNTER_SECONDS", 60)
    TimeBudget(slow.table).write([CHARGE])
    assert slow.landed == []


def test_counts_that_find_too_many_writes_under_way_are_kept(slow, monkeypatch):
    monkeypatch.setattr(background_table, "_MAX_WRITES", 2)
    for _ in range(5):
        slow.table.write([CHARGE])
    monkeypatch.setattr(background_table, "_MAX_WRITES", 10)
    slow.gates[Add].set()
    slow.table.drain(20)
    assert sum(add.counts["n"] for add in slow.landed) == 5


def test_a_backlog_of_writes_loses_none_and_holds_up_no_read(slow):
    slow.table.table.get = dict.fromkeys
    written = [slow.table.write([MEMORY]) for _ in range(1500)]
    assert slow.table.read([MEMORY.key]).result(10) == {MEMORY.key: None}
    assert slow.landed == []
    slow.gates[Put].set()
    assert [each.result(20) for each in written] == [[]] * 1500


def test_counts_that_await_a_retry_are_sent_when_lambda_ends_the_instance(gateway, monkeypatch):  # noqa: F811
    activity = gateway.services.activity
    monkeypatch.setattr(background_table, "_CATCH_UP_SECONDS", 600)

    def throttle(writes, wait):
        raise TableError.before("Throttled.", writes)

    with monkeypatch.context() as patch:
        patch.setattr(activity.table, "write", throttle)
        activity.write([CHARGE])
    with Server(gateway.services).in_background():
        assert activity.table.get([CHARGE.key]) == {CHARGE.key: None}
    assert activity.table.get([CHARGE.key]) == {CHARGE.key: {"n": 1}}
