"""The holdout's interval, by simulation; and both savings, from real calls."""

import csv
import random

import pytest

from cachegate.local.sqlite import open_tables
from cachegate.teams import directory, keys
from cachegate.usage import holdout, items, metrics
from cachegate.usage.holdout import GroupCost
from tests.admin.events import Api, record
from tests.support.bodies import POINT, request, text, user
from tests.support.gateway import KEY, Client
from tests.support.tables import clock  # noqa: F401
from tests.support.terminal import Terminal

PLANNED_SHARE, HOLDOUT_SHARE = 0.4, 0.8


def arm(rng, conversations, mean_share, sigma):
    """Conversations of log-normal size. All the turns of one share its luck with the cache."""
    groups = [[0.0, 0.0] for _ in range(items.GROUPS)]
    for _ in range(conversations):
        uncached, group = rng.lognormvariate(0, sigma), rng.choice(groups)
        group[0] += uncached * mean_share * rng.uniform(0.4, 1.6)
        group[1] += uncached
    return [GroupCost(*group) for group in groups if group[0]]


def coverage(planned, held_out, sigma, trials):
    rng = random.Random(1)
    found = [
        holdout.saving(arm(rng, planned, PLANNED_SHARE, sigma), arm(rng, held_out, HOLDOUT_SHARE, sigma))
        for _ in range(trials)
    ]
    truth, intervals = 1 - PLANNED_SHARE / HOLDOUT_SHARE, list(filter(None, found))
    return sum(interval["low"] <= truth <= interval["high"] for interval in intervals) / len(intervals)


@pytest.mark.parametrize(("planned", "held_out"), [(300, 50), (150, 150)])
def test_the_interval_holds_the_true_saving_about_19_times_in_20(planned, held_out):
    assert 0.92 <= coverage(planned, held_out, sigma=1, trials=600) <= 0.975


def test_the_arms_are_compared_once_each_has_enough_conversations(clock):  # noqa: F811
    api = Api(open_tables(None, clock), clock)
    for number in range(holdout.MIN_GROUPS):
        assert api("GET /v1/holdout").json["saving"] is None
        for name, cost, size in (("planned", 0.25, 1), ("holdout", 0.5, 3)):
            call = {
                "arm": name,
                "conversation_hash": f"{number:x}",
                "cost_usd": cost * size,
                "saved_usd": (1 - cost) * size,
            }
            api.record(f"{name}-{number}", first_turn=True, **call)
            api.record(f"{name}-{number}-again", **call)

    report = api("GET /v1/holdout").json
    assert (report["holdout"]["conversations"], report["holdout"]["requests"]) == (25, 50)
    assert report["saving"] == pytest.approx({"estimate": 0.5, "low": 0.5, "high": 0.5})
    assert report["savedUsd"]["estimate"] == pytest.approx(report["planned"]["costUsd"]) == pytest.approx(12.5)


def test_a_holdout_measures_what_the_calls_own_estimates_say(gateway, monkeypatch):
    monkeypatch.setattr(holdout, "MIN_GROUPS", 5)
    registry = gateway.services.tables.registry
    directory.create_team(registry, directory.Team("shop", holdout=50))
    team = Client(gateway.url, keys.create_key(registry, "shop", gateway.clock(), scopes=("invoke", "read"))[1])
    with team.http:
        for number in range(24):
            team.converse(request(user(text(20, f"question {number}"))), conversation=str(number))
        report, usage = team.get("/v1/holdout"), team.get("/v1/usage", by="arm")
        spent = team.get("/v1/budget")["spentUsd"]

    assert {row["arm"]: row["costUsd"] for row in usage["items"]} == {
        name: report[name]["costUsd"] for name in ("planned", "holdout")
    }
    assert spent == pytest.approx(gateway.bedrock.billed.usd)
    assert (report["holdout"]["savedVsAsSentUsd"], report["holdout"]["hitRate"]) == (0, 0)
    assert report["savedUsd"]["estimate"] == pytest.approx(report["planned"]["savedVsAsSentUsd"])
    assert (report["holdout"]["misses"], report["holdout"]["lostUsd"], report["holdout"]["lostTokens"]) == (
        report["holdout"]["requests"],
        0,
        0,
    )
    assert usage["total"]["hitRate"] < usage["hitRateWithoutHoldout"] == report["planned"]["hitRate"]
    assert f"the overall hit rate is {report['planned']['hitRate']:.1%}" in Terminal(gateway.url, team.key)("usage")
    assert f"Planning saved {report['saving']['estimate']:.1%} of the bill" in Terminal(gateway.url, team.key)(
        "usage --holdout"
    )


@pytest.mark.parametrize(("cause", "counts"), [("system-changed", True), ("holdout", False)])
def test_a_miss_that_the_holdout_caused_is_not_held_against_a_prompt_version(cause, counts):
    call = record("1", 0, prompt="support", version=2, arm="holdout", outcome="miss", cause=cause)
    assert ("NetMisses" in metrics.line(call, "dev")) is counts


def test_the_saving_against_as_sent_is_all_of_it_without_points_and_none_of_it_with_good_ones(gateway):
    bare, marked = request(), request(system=[text(3000, "marked"), POINT])
    unmarked_records = [gateway.record(gateway.converse(bare)) for _ in range(2)]
    gateway.converse(marked, cache="manual")
    marked_record = gateway.record(gateway.converse(marked, cache="manual"))

    assert all(record["savedVsAsSentUsd"] == pytest.approx(record["savedUsd"]) for record in unmarked_records)
    assert unmarked_records[0]["savedVsAsSentUsd"] < 0 < marked_record["savedUsd"]
    assert marked_record["savedVsAsSentUsd"] == 0
    assert marked_record["offsets"]["system.0"] == pytest.approx(
        marked_record["usage"]["cacheReadInputTokens"], rel=0.02
    )
    run, total = Terminal(gateway.url, KEY), sum(record["savedUsd"] for record in unmarked_records)
    [row] = csv.DictReader(run("usage --by month,model --csv").splitlines())
    assert float(row["savedVsAsSentUsd"]) == pytest.approx(total)
    assert sum(line["SavedVsAsSentUSD"] for line in gateway.metrics) == pytest.approx(total)
    assert int(row["cacheWrite5mInputTokens"]) + int(row["cacheWrite1hInputTokens"]) == gateway.bedrock.totals.write
    assert row["since"] < row["until"] == marked_record["time"][:10]
    assert "with only the caller's own points" in run("explain --last --workload", marked_record["workload"])
    assert "Only the last 4 days have them" in run("usage --by hour --until 2026-01-01")
    assert "has no holdout" in run("usage --holdout")
