"""Keys, limits and the planning switch as a team meets them: through real SDKs, set from the command line."""

import sqlite3
import threading
import time

import anthropic
import pytest

from cachegate.local import sqlite
from cachegate.local.emulator import Fault
from cachegate.teams import shared_limit
from cachegate.teams.authenticator import FRESHNESS
from tests.support.bodies import POINT, points, request, text
from tests.support.gateway import SONNET, Client, Clock, running
from tests.support.sdks import ROUTES, Sdks, pick
from tests.support.teams import WHOLE, Team
from tests.support.terminal import Terminal

HAIKU = "anthropic.claude-haiku-4-5-20251001-v1:0"
PROFILE = "arn:aws:bedrock:us-east-1:111122223333:application-inference-profile/"


@pytest.fixture(scope="module")
def shared_gateway(tmp_path_factory):
    folder, clock = tmp_path_factory.mktemp("data"), Clock()
    clock.now = (time.time() // 86400 + 1) * 86400  # Clear of a minute's end, and of a month's.
    profiles = {f"{PROFILE}small": f"us.{HAIKU}", f"{PROFILE}large": SONNET}
    with running(tables=sqlite.open_tables(folder, clock), clock=clock, profiles=profiles) as gateway:
        gateway.folder = folder
        yield gateway


@pytest.fixture
def operator(shared_gateway, monkeypatch):
    """Runs a command, and lets the time pass within which every instance follows."""
    monkeypatch.setattr(shared_limit, "WAIT_SECONDS", 30)

    def run(line):
        output = Terminal("", "")(line, "--data", shared_gateway.folder)
        shared_gateway.clock.advance(FRESHNESS.stale_after)
        return output

    return run


@pytest.fixture
def another_instance(shared_gateway):
    tables = sqlite.open_tables(shared_gateway.folder, shared_gateway.clock)
    with running(tables=tables, clock=shared_gateway.clock, bedrock=shared_gateway.bedrock) as gateway:
        yield gateway


@pytest.mark.parametrize("route", ROUTES)
def test_a_model_off_the_list_is_refused_with_the_list(team, operator, route):
    operator(f"teams set {team.name} --model anthropic.claude-haiku-*")
    result = team.ask(route)
    assert isinstance(
        result.raised, pick(route, team.sdks.boto3.exceptions.AccessDeniedException, anthropic.PermissionDeniedError)
    )
    assert "Use one of anthropic.claude-haiku-*, or ask the gateway's operator" in result.message
    assert team.sent == []
    assert team.ask(route, model=f"eu.{HAIKU}").text.endswith(WHOLE)
    team.check_totals(requests=2, errors=1)


@pytest.mark.parametrize("allowed", [HAIKU, "claude-haiku-4-5", "claude-haiku-*"])
def test_the_list_holds_however_a_model_is_named(team, operator, allowed):
    operator(f"teams set {team.name} --model {allowed}")
    system_profile = "arn:aws:bedrock:us-east-1:111122223333:inference-profile/"
    for small, large in [
        (f"{PROFILE}small", f"{PROFILE}large"),
        (f"{system_profile}us.{HAIKU}", system_profile + SONNET),
    ]:
        assert [team.ask("converse", model=model).status for model in (small, large)] == [200, 403]
    assert [team.ask("messages", model=name).status for name in ("claude-haiku-4-5", "claude-sonnet-4-6")] == [200, 403]
    assert team.converse({"input": {"converse": request()}}, operation="count-tokens").status_code == 403
    assert team.http.get(f"/inference-profiles/{SONNET}").status_code == 403


@pytest.mark.parametrize("route", ["converse", "invoke-stream", "messages"])
def test_past_the_rate_a_call_is_throttled_for_a_minute(team, operator, route):
    operator(f"teams set {team.name} --rate 2")
    *served, refused = (team.ask(route) for _ in range(3))
    assert [result.error for result in served] == [None, None]
    assert isinstance(
        refused.raised, pick(route, team.sdks.boto3.exceptions.ThrottlingException, anthropic.RateLimitError)
    )
    assert "2 requests a minute. Try again in 60 s" in refused.message
    metrics = team.gateway.metrics[-1]
    assert (metrics["RateLimited"], "BedrockThrottles" in metrics) == (1, False)
    team.gateway.clock.advance(int(refused.headers["retry-after"]))
    assert team.ask(route).error is None
    team.check_totals(requests=4, errors=1)
    with Team(team.gateway) as neighbour:
        assert [neighbour.ask(route).error for _ in range(3)] == [None] * 3


@pytest.mark.parametrize("route", ["converse", "converse-stream", "messages-stream"])
def test_a_budget_warns_then_refuses_in_a_way_that_no_sdk_retries(team, operator, logged, route):
    assert "x-cachegate-budget" not in team.ask(route).headers
    operator(f"teams set {team.name} --budget {team.totals()['costUsd'] * 1.15:.6f}")
    results = [team.ask(route, sdks=Sdks(team.url, team.key, retries=2)) for _ in range(3)]
    assert all(
        "Calls will be refused once it is all spent." in result.headers["x-cachegate-budget"] for result in results[:2]
    )
    assert [line["team"] for line in logged] == [team.name]
    assert isinstance(
        results[2].raised,
        pick(route, team.sdks.boto3.exceptions.ServiceQuotaExceededException, anthropic.BadRequestError),
    )
    assert "Ask the gateway's operator to raise it, or wait until" in results[2].message
    operator(f"teams set {team.name} --budget none")
    assert team.ask(route).error is None
    team.check_totals(requests=5, errors=1)


def test_another_service_tier_is_no_way_round_the_budget(team, operator):
    operator(f"teams set {team.name} --budget 0.001")
    body = request(serviceTier={"type": "priority"})
    assert team.record(team.converse(body))["chargedUsd"] > 0.001
    assert team.converse(body).json()["__type"] == "ServiceQuotaExceededException"


@pytest.mark.parametrize(("limit", "status"), [("--rate 1", 429), ("--budget 0.001", 400)])
def test_a_new_instance_knows_a_limit_from_its_first_call(team, operator, another_instance, settle, limit, status):
    operator(f"teams set {team.name} {limit}")
    assert team.ask("converse").error is None
    settle()
    assert Client(another_instance.url, team.key).converse(request()).status_code == status


@pytest.mark.parametrize(("limit", "status"), [("--rate 2", 429), ("--budget 0.001", 400)])
def test_an_idle_instance_knows_a_limit_from_its_next_call(team, operator, another_instance, limit, status):
    operator(f"teams set {team.name} {limit}")
    elsewhere = Client(another_instance.url, team.key)
    assert elsewhere.converse(request(system=())).is_success
    team.gateway.clock.advance(60)
    team.ask("converse"), team.ask("converse")
    calls = len(team.sent)
    assert (elsewhere.converse(request()).status_code, len(team.sent)) == (status, calls)


def test_a_first_call_counts_against_the_rate_before_it_ends(team, operator, another_instance, settle):
    operator(f"teams set {team.name} --rate 1")
    team.bedrock.inject(Fault("hang", after=1, until=(over := threading.Event())))
    stream = team.boto3().converse_stream(modelId=SONNET, **request())["stream"]
    settle()
    status = Client(another_instance.url, team.key).converse(request()).status_code
    over.set()
    assert (status, "metadata" in list(stream)[-1]) == (429, True)


@pytest.mark.parametrize("route", ["converse", "messages-stream"])
def test_past_its_concurrency_a_team_is_told_to_retry_until_a_call_ends(team, operator, route):
    operator(f"teams set {team.name} --concurrency 1")
    team.bedrock.inject(Fault("hang", after=1, until=(over := threading.Event())))
    stream = team.boto3().converse_stream(modelId=SONNET, **request())["stream"]
    refused = team.ask(route)
    over.set()
    assert isinstance(
        refused.raised, pick(route, team.sdks.boto3.exceptions.ThrottlingException, anthropic.RateLimitError)
    )
    assert ("1 calls at once" in refused.message, refused.headers["retry-after"]) == (True, "1")
    assert "metadata" in list(stream)[-1]
    assert team.ask(route).error is None


@pytest.mark.parametrize("operation", ["converse", "converse-stream"])
def test_a_call_that_fails_gives_its_reservations_back(team, operator, operation):
    operator(f"teams set {team.name} --concurrency 1 --budget 1000")
    for fault in ("throttle", "internal-error", "drop", "cut", "stream-error", "usage-missing"):
        team.bedrock.inject_at_random({Fault(fault): 1})
        team.converse(request(), operation=operation)
        team.bedrock.inject_at_random({})
        assert team.converse(request()).is_success, fault


def test_streams_that_break_before_their_counts_still_spend_a_budget(team, operator):
    operator(f"teams set {team.name} --budget 0.01")
    team.bedrock.inject(Fault("cut", after=2))
    assert [team.ask("converse-stream").status for _ in range(2)][1:] == [400]
    totals = team.totals()
    assert (totals["unknownUsageRequests"], totals["costUsd"], totals["chargedUsd"] > 0.01) == (1, None, True)


def test_a_keys_budget_outlasts_a_rotation_and_can_be_raised(team, operator):
    first = Client(team.url, operator(f"keys create {team.name} --budget $0.001").split()[-1])
    cost = first.record(first.converse(request()))["costUsd"]
    second = Client(team.url, operator(f"keys rotate {first.key} --overlap 30d").split()[-1])
    assert [each.converse(request()).status_code for each in (first, second, team)] == [400, 400, 200]
    plan = second.http.post("/v1/plan", json={"modelId": SONNET, "request": request()})
    assert "of its monthly budget of $0.0010" in plan.json()["detail"]
    caller = second.get("/v1/caller")
    assert (caller["keyBudgetUsd"], caller["keySpentUsd"]) == (0.001, pytest.approx(cost))
    assert " of $50.0" in operator(f"keys set {second.key} --budget 50")
    assert second.converse(request()).is_success
    assert "budget: 0.001 -> 50" in operator(f"teams history {team.name}")


@pytest.mark.parametrize("whom", ["one", "all"])
def test_the_switch_leaves_a_call_its_own_points_and_its_stored_prompt(team, operator, whom):
    def sent(caller, body, **options):
        caller.converse(body, **options).raise_for_status()
        return points(team.gateway.sent)

    def memory():
        with sqlite3.connect(team.gateway.folder / "activity.sqlite") as db:
            return db.execute("SELECT count(*) FROM items WHERE pk GLOB 'prefix#*' OR pk GLOB 'turn#*'").fetchone()

    target = team.name if whom == "one" else "--all"
    team.publish("tides", system=[{"text": "Know the tides."}])
    with Team(team.gateway) as neighbour:
        operator(f"teams set {target} --planning off")
        before = memory()
        assert sent(team, request()) == {}
        assert sent(team, request(), prompt="tides") == {"system.0": "5m"}
        assert team.gateway.sent["system"][0] == {"text": "Know the tides."}
        assert sent(team, request(system=[text(2000), POINT])) == {"system.0": "5m"}
        assert team.ask("messages").headers["x-cachegate-cause"] == "caching-off"
        assert memory() == before
        team.check_totals(requests=4)
        assert bool(sent(neighbour, request())) == (whom == "one")
    operator(f"teams set {target} --planning on")
    assert sent(team, request())


@pytest.mark.parametrize("route", ["converse", "messages"])
def test_a_keys_life_from_making_to_revoking(team, operator, route):
    def made(line):
        return Sdks(team.url, operator(line).split()[-1])

    old = made(f"keys create {team.name} --default cachegate-ttl=1h")
    assert "=1h" in team.ask(route, sdks=old).headers["x-cachegate-points"]
    new = made(f"keys rotate {old.anthropic.api_key} --overlap 30d")
    assert team.ask(route, sdks=old).error is team.ask(route, sdks=new).error is None
    operator(f"keys revoke {old.anthropic.api_key}")
    refused = team.ask(route, sdks=old)
    assert (refused.status, refused.error) == pick(route, (403, "AccessDeniedException"), (401, "authentication_error"))
    assert "is revoked. Ask the gateway's operator for a new one." in refused.message
    assert "lacks the scope `invoke`" in team.ask(route, sdks=made(f"keys create {team.name} --scope observe")).message
    team.check_totals(requests=3)


def test_teams_see_nothing_of_each_other(team):
    response = team.converse(request(), conversation="ours")
    team.publish("tides", system=[{"text": "Know the tides."}])
    with Team(team.gateway) as neighbour:
        assert neighbour.converse(request(), prompt="tides").status_code == 404
        for path in (f"requests/{response.headers['x-cachegate-request-id']}", "conversations/ours", "prompts/tides"):
            assert (team.http.get(f"/v1/{path}").status_code, neighbour.http.get(f"/v1/{path}").status_code) == (
                200,
                404,
            )
        assert neighbour.totals()["inputTokens"] == 0


def test_a_refused_call_still_reports_the_budget_under_its_team(team, operator):
    operator(f"teams set {team.name} --budget 0")
    assert team.ask("converse").raised
    line = team.gateway.metrics[-1]
    [sent] = [each for each in line["_aws"]["CloudWatchMetrics"] if "BudgetUsedPercent" in str(each["Metrics"])]
    assert (line["Team"], line["BudgetUsedPercent"], sent["Dimensions"]) == (team.name, 100, [["Environment", "Team"]])
