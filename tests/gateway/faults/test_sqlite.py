"""SQLite goes wrong under a running gateway."""

import sqlite3
from contextlib import closing

import pytest

from cachegate.local import sqlite
from cachegate.storage import background_table, counter_retries
from cachegate.teams.quota import spent_usd
from tests.support.bodies import request, user
from tests.support.gateway import Clock, running
from tests.support.teams import eventually

CALLS = 20


@pytest.fixture
def gateway(tmp_path, monkeypatch):
    monkeypatch.setattr(background_table, "_CATCH_UP_SECONDS", 0.02)
    monkeypatch.setattr(counter_retries, "_EVERY_SECONDS", 0)
    clock = Clock()
    with running(tables=sqlite.open_tables(tmp_path, clock), clock=clock) as gateway:
        yield gateway


def call_and_charge(gateway):
    """What the table has of the calls' cost, as soon as the last has been answered."""
    for number in range(CALLS):
        assert gateway.converse(request(user(f"Question {number}")), workload=f"w{number}").status_code == 200
    return charged(gateway)


def charged(gateway):
    return spent_usd(gateway.services.tables.activity, "acme", gateway.clock())


def assert_the_books_catch_up(gateway):
    """The charges come first, because a local server sends what is waiting before it answers a query."""
    eventually(lambda: charged(gateway) == pytest.approx(gateway.bedrock.billed.usd))
    eventually(lambda: gateway.get("/v1/usage")["total"]["requests"] == CALLS)
    assert gateway.get("/v1/usage")["total"]["costUsd"] == pytest.approx(gateway.bedrock.billed.usd)


def test_counts_outlast_a_full_disk_and_need_no_later_call(gateway):
    db = gateway.services.tables.activity._db
    db.execute("PRAGMA max_page_count = 1")
    assert call_and_charge(gateway) < gateway.bedrock.billed.usd - 1e-6
    with gateway.services.tables.activity._lock:
        db.execute("PRAGMA max_page_count = 1000000")
    assert_the_books_catch_up(gateway)


@pytest.mark.parametrize("busy_seconds", [600, 0], ids=["within the wait", "past the wait"])
def test_calls_do_not_wait_for_a_lock_and_their_counts_outlast_it(gateway, tmp_path, monkeypatch, busy_seconds):
    monkeypatch.setattr(sqlite, "BUSY_SECONDS", busy_seconds)
    monkeypatch.setattr(background_table, "CALL_SECONDS", 0)
    monkeypatch.setattr(background_table, "COUNTER_SECONDS", 0)
    with closing(sqlite3.connect(tmp_path / "activity.sqlite", isolation_level=None)) as other:
        other.execute("BEGIN EXCLUSIVE")
        assert call_and_charge(gateway) == 0
    assert_the_books_catch_up(gateway)
