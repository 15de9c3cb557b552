import pytest

from benchmarks.canary_trials import Traffic, verdicts
from cachegate.usage import items, scores
from tests.admin.events import record

DAY = 86_400


@pytest.mark.parametrize("traffic", [Traffic(calls=(200, 200)), Traffic(calls=(800, 800), turns=8)])
def test_equal_versions_are_seldom_called_worse(traffic):
    assert verdicts(traffic, 40)["no-worse"] >= 38


def test_a_drop_of_a_tenth_is_found_with_500_calls_and_not_claimed_with_ten():
    assert verdicts(Traffic(good=(0.8, 0.7)), 20)["worse"] >= 17
    assert verdicts(Traffic(calls=(10, 10), good=(0.8, 0.7)), 5) == {"too-few": 5}


@pytest.fixture
def serve(api):
    """With version 2 as the canary of version 1."""
    for text in ("Be kind.", "Be brief."):
        api.publish(text)
    api("PUT /v1/prompts/support/labels/prod", {"version": 1, "canary": {"version": 2, "percent": 10}})

    def serve(version, calls, conversations=items.GROUPS, score=None, **fields):
        for number in range(calls):
            usual = {"prompt": "support", "version": version, "canary_hash": f"{number % conversations:x}"}
            call = record(f"{api.clock()}-{version}-{number}", api.clock(), **usual | fields)
            api.tables.activity.write(items.writes(call))
            if score is not None:
                scores.set_score(api.tables.activity, call, "stars", score)

    return serve


def compared(api, query=""):
    report = api(f"GET /v1/prompts/support/comparison?{query}").json
    return report, {measure["name"]: measure for measure in report["measures"]}


def test_only_the_days_that_both_ran_count_and_a_rising_share_misleads_nobody(api, serve):
    serve(1, 40, cost_usd=0.1)
    for cost, label_calls, canary_calls in [(1, 120, 40), (2, 40, 120)]:
        api.clock.advance(DAY)
        serve(1, 5, cost_usd=0.1, canary_hash=None)
        serve(1, label_calls, cost_usd=cost)
        serve(2, canary_calls, cost_usd=0.76 * cost)
    report, measures = compared(api)
    assert (report["days"], report["verdict"]) == (["2026-12-26", "2026-12-27"], "no-worse")
    assert (report["current"], report["canary"]) == ({"version": 1, "requests": 160}, {"version": 2, "requests": 160})
    assert measures["cost"]["canary"] / measures["cost"]["current"] == pytest.approx(0.76)
    assert [measure["verdict"] for measure in measures.values()] == ["better", "no-worse", "no-worse", "too-few"]
    assert measures["errors"]["difference"]["high"] > 0.01


@pytest.mark.parametrize(("cost", "verdict"), [(1.05, "no-worse"), (1.2, "worse")])
def test_a_canary_may_cost_up_to_a_tenth_more(api, serve, cost, verdict):
    serve(1, 40, cost_usd=1)
    serve(2, 40, cost_usd=cost)
    assert compared(api)[0]["verdict"] == verdict


def test_many_calls_in_a_few_conversations_are_too_few(api, serve):
    serve(1, 40, cost_usd=1)
    serve(2, 100, conversations=5, cost_usd=9)
    assert compared(api)[0]["verdict"] == "too-few"


def test_a_score_that_is_named_is_the_only_one_and_must_have_enough_calls(api, serve):
    serve(1, 30, score=5)
    serve(2, 30, score=4)
    verdict = {query: compared(api, query)[0]["verdict"] for query in ("", "score=stars", "score=tone")}
    assert verdict == {"": "worse", "score=stars": "worse", "score=tone": "too-few"}


def test_the_label_must_have_a_canary_and_be_plain(api, serve):
    assert api("GET /v1/prompts/support/comparison?label=beta").status == 404
    api("PUT /v1/prompts/support/labels/beta", {"version": 2, "canary": {"version": 1, "percent": 10}})
    assert "one of " in api("GET /v1/prompts/support/comparison").json["detail"]
    assert compared(api, "label=beta")[0]["canary"]["version"] == 1
