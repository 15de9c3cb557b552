"""DynamoDB goes wrong under a running gateway. The table code is the real one, on moto."""

import itertools
import threading
import time
import uuid
from types import SimpleNamespace

import pytest

from cachegate.aws import ConnectFailed
from cachegate.storage import background_table, counter_retries, dynamodb
from cachegate.storage.table import Tables
from cachegate.teams import authenticator, shared_limit
from cachegate.teams.quota import spent_usd
from tests.support.gateway import Clock, running
from tests.support.sdks import pick
from tests.support.tables import dynamodb_reply as reply
from tests.support.tables import moto_client
from tests.support.teams import WHOLE, Team, eventually

SOME_ROUTES = ["converse", "messages-stream"]


def down(operation, body):
    raise ConnectFailed


def throttled(operation, body):
    return reply(400, {"__type": "com.amazonaws.dynamodb.v20120810#ProvisionedThroughputExceededException"})


def failing(operation, body):
    return reply(500, {"__type": "com.amazonaws.dynamodb.v20120810#InternalServerError"})


def babbling(operation, body):
    return reply(200, {}) if operation == "BatchGetItem" else None


def in_part(operation, body):
    if operation == "BatchGetItem":
        [(name, wanted)] = body["RequestItems"].items()
        return reply(200, {"Responses": {name: []}, "UnprocessedKeys": {name: {"Keys": wanted["Keys"][-1:]}}})
    return None


@pytest.fixture(scope="module")
def shared_gateway():
    """`faults` holds, by table, a function that sees each request first and may raise or answer in moto's place."""
    clock, faults = Clock(), {}

    def table(name):
        def intercept(operation, request):
            return faults[name](operation, request) if name in faults else None

        made = dynamodb.DynamoTable(moto_client(intercept), f"{name}-{uuid.uuid4().hex}", clock)
        made.create()
        return made

    with running(tables=Tables(*map(table, Tables._fields)), clock=clock, remote_tables=True) as gateway:
        gateway.faults = faults
        yield gateway


@pytest.fixture
def faults(shared_gateway, monkeypatch):
    """moto on a busy machine is slower than the gateway's patience, so only the tests of slowness keep that."""
    for name in ("READ_SECONDS", "CALL_SECONDS"):
        monkeypatch.setattr(background_table, name, 30)
    monkeypatch.setattr(authenticator, "WAIT_SECONDS", 30)
    yield shared_gateway.faults
    shared_gateway.faults.clear()


@pytest.fixture
def hang(faults, monkeypatch):
    """Makes tables hang until the event that it returns is set. A call that waited for them would never end."""
    over = threading.Event()

    def hang(*tables):
        monkeypatch.undo()
        faults.update(dict.fromkeys(tables, lambda *_: over.wait() and None))
        return over

    yield hang
    over.set()


def check_spending(team):
    activity = team.gateway.services.tables.activity
    assert spent_usd(activity, team.name, team.gateway.clock()) == pytest.approx(team.totals()["costUsd"])


def assert_planned_without_memory(team, result):
    assert result.text.endswith(WHOLE)
    assert result.error is None
    assert result.headers["x-cachegate-points"] == "system.0=5m,messages.0.0=5m"
    assert team.gateway.metrics[-1]["Degraded"] == 1


@pytest.mark.parametrize("fault", [down, throttled])
@pytest.mark.parametrize("route", SOME_ROUTES)
def test_calls_outlast_an_outage_and_the_totals_catch_up(team, faults, logged, route, fault):
    team.ask(route)
    faults["activity"] = fault
    for question in ("First?", "Second?"):
        assert_planned_without_memory(team, team.ask(route, question))
    faults.clear()
    team.check_totals(requests=3)
    assert team.totals()["cacheReadInputTokens"] >= 2 * 3000
    check_spending(team)
    assert {line["cause"] for line in logged} == {
        "ConnectFailed" if fault is down else "ProvisionedThroughputExceededException"
    }


def test_counts_that_were_turned_away_go_with_a_later_call(team, faults, monkeypatch):
    """On Lambda nothing runs between calls, and nothing drains the gateway's writes."""
    monkeypatch.setattr(
        counter_retries, "time", SimpleNamespace(monotonic=itertools.count(time.monotonic() + 1).__next__)
    )
    monkeypatch.setattr(team.gateway.services.activity, "drain", lambda seconds: None)
    faults["activity"] = down
    team.ask("converse", headers={"x-cachegate-cache": "off"})
    faults.clear()
    team.ask("converse", headers={"x-cachegate-cache": "off"})
    team.check_totals(requests=2)


@pytest.mark.parametrize("route", SOME_ROUTES)
def test_a_count_that_may_have_landed_is_never_sent_again_and_shows_as_unknown(team, faults, route):
    team.ask(route)
    sent = []

    def lose_the_reply(operation, body):
        if operation == "UpdateItem" and {"requests", shared_limit.SPENT} & set(
            body["ExpressionAttributeNames"].values()
        ):
            sent.append(body["Key"]["pk"]["S"].partition("#")[0])
            raise TimeoutError

    faults["activity"] = lose_the_reply
    assert team.ask(route).text.endswith(WHOLE)
    team.gateway.services.activity.drain(30)
    assert (team.totals()["requests"], team.totals()["unknownUsageRequests"]) == (1, 1)
    assert sorted(sent) == ["hours", "spend", "usage", "workloads"], "the spending and a new workload's totals, once"
    faults["activity"] = failing
    assert_planned_without_memory(team, team.ask(route))
    faults.clear()
    assert team.totals()["requests"] == 1
    assert sum(line["Team"] == team.name for line in team.gateway.metrics) == 3


@pytest.mark.parametrize("fault", [in_part, babbling])
@pytest.mark.parametrize("route", SOME_ROUTES)
def test_a_read_that_is_not_whole_is_not_taken_for_first_sight(team, faults, route, fault):
    faults["activity"] = fault
    assert_planned_without_memory(team, result := team.ask(route))
    faults.clear()
    assert (team.record(result)["degraded"], team.record(result)["cause"]) == (True, None)
    team.check_totals(requests=1)


@pytest.mark.parametrize("route", SOME_ROUTES)
def test_calls_do_not_wait_for_tables_that_hang(shared_gateway, hang, route, monkeypatch):
    with Team(shared_gateway, requests_per_minute=100, monthly_budget_usd=100) as team:
        team.publish("tides", system=[{"text": "Know the tides."}])
        team.ask(route, headers={"x-cachegate-prompt": "tides"})
        over = hang("registry", "activity")
        monkeypatch.setattr(shared_limit, "WAIT_SECONDS", 0.05)
        shared_gateway.clock.advance(authenticator.FRESHNESS.refresh_after + 1)
        assert_planned_without_memory(team, team.ask(route))
        assert team.ask(route, headers={"x-cachegate-prompt": "tides"}).headers["x-cachegate-prompt"] == "tides@1"
        over.set()
        team.check_totals(requests=3)
        check_spending(team)


@pytest.mark.parametrize("fault", [down, in_part])
@pytest.mark.parametrize("route", SOME_ROUTES)
def test_without_the_registry_a_key_lasts_a_minute_and_then_fails_closed(team, faults, logged, route, fault):
    team.ask(route)
    faults["registry"] = fault
    team.gateway.clock.advance(authenticator.FRESHNESS.stale_after - 1)
    assert team.ask(route).error is None
    team.gateway.clock.advance(2)
    result = team.ask(route)
    assert (result.status, len(team.sent)) == (pick(route, 503, 529), 2)
    assert "registry is not answering" in result.message
    eventually(lambda: logged)
    faults.clear()
    team.gateway.clock.advance(2)
    assert team.ask(route).error is None
    team.check_totals(requests=3)


def test_a_stored_prompt_that_cannot_be_read_fails_the_call_and_is_never_left_out(team, faults):
    team.publish("tides", system=[{"text": "Know the tides."}])
    faults["registry"] = down
    result = team.ask("converse", headers={"x-cachegate-prompt": "tides"})
    assert (result.status, result.error, team.sent) == (503, "ServiceUnavailableException", [])
