"""Loading, failures, bad links, unknown figures, a stage prefix, and what the first release stored."""

from itertools import pairwise

import pytest
from playwright.sync_api import expect

from cachegate.local import sqlite
from tests.admin.console.browser import PHONE, Shown
from tests.support.gateway import Clock, running
from tests.upgrade.conftest import old_folder, released  # noqa: F401


def test_it_works_under_a_stage_prefix_even_with_a_trailing_slash(tab, stage):
    stage.record("one")
    tab.sign_in(stage.url, stage.key, "/#/calls")
    assert tab.page.url.startswith(f"{stage.url}/console#/calls?")
    assert [row["Cost"] for row in tab.rows()] == ["$0.5000"]


def test_what_is_unknown_is_never_zero(tab, stage):
    stage.record("one", usage=None, cost_usd=None, saved_usd=None, outcome=None, status=500, error="Broken")
    tab.sign_in(stage.url, stage.key)
    assert set(tab.tiles().values()) == {"unknown"}
    assert "Dollars leave out 1 call of unknown cost." in tab.text()
    assert tab.page.locator(".columns .unknown").count() == 2
    tab.open("#/call?id=one")
    assert set(tab.tiles().values()) == {"unknown"}
    assert ("failed with Broken (500)" in tab.text(), "The tokens are unknown" in tab.text()) == (True, True)


@pytest.mark.parametrize(
    ("estimated", "headline"), [(19, "Cachegate saved an estimated $19.00"), (9, "Caching saved $20.00")]
)
def test_the_headline_is_cachegates_own_saving_unless_many_calls_have_no_estimate(tab, stage, estimated, headline):
    for number in range(estimated):
        stage.record(f"estimated{number}", saved_usd=2, saved_vs_as_sent_usd=1)
    stage.record("degraded", saved_usd=2, saved_vs_as_sent_usd=None)
    tab.sign_in(stage.url, stage.key)
    assert headline in tab.text(".summary")
    assert "Cachegate's own saving leaves out 1 call" in tab.text()


def test_a_loss_is_called_a_loss(tab, stage):
    stage.record("one", saved_usd=-0.125, saved_vs_as_sent_usd=-0.25)
    tab.sign_in(stage.url, stage.key)
    assert "Cachegate added an estimated $0.25 to the bill" in tab.text(".summary.neutral")
    assert tab.tiles()["Saved by Cachegate"] == "-$0.25"


def test_a_workload_that_cost_more_than_as_sent_has_its_cause_and_cure(tab, stage):
    burst = {"outcome": "miss", "cause": "concurrent-write", "lost_tokens": 1, "lost_usd": 3, "wasted_usd": 0.75}
    stage.record("one", workload="burst", saved_vs_as_sent_usd=-0.75, **burst)
    stage.record("two", saved_vs_as_sent_usd=2, wasted_usd=0)
    tab.sign_in(stage.url, stage.key)
    assert (tab.tiles()["Wasted on writes"], tab.texts("tbody .badge")) == ("$0.75", ["cost more than as sent"])
    tab.follow("cost more than as sent")
    for words in ("burst cost an estimated $0.75 more than as sent", "concurrent-write", "cachegate-hold"):
        assert words in tab.text(".notice")


def test_a_cost_says_what_it_leaves_out(tab, stage):
    stage.record("one", unknown_attempts=2, fees_left_out=("guardrail",))
    tab.sign_in(stage.url, stage.key)
    for words in ("Dollars leave out 2 calls of unknown cost", "The cost of 1 call leaves out a fee"):
        assert words in tab.text()
    tab.open("#/call?id=one")
    for words in ("2 attempts may also have been billed", "guardrail", "without the fees"):
        assert words in tab.text()


def test_each_reason_for_a_change(tab, stage):
    usual = {"cost_usd": 1, "saved_usd": 3}
    stage.clock.advance(-stage.clock() % 86_400)  # To midnight, so that no day ends between two calls.
    for name in ("busier", "longer", "colder", "same", "ended"):
        stage.record(name, workload=name, **usual)
    stage.clock.advance(86_400)
    today = {
        "busier": [usual] * 6,
        "longer": [{"cost_usd": 5, "saved_usd": 15}],
        "colder": [{"cost_usd": 4, "saved_usd": 0}],
        "new": [usual] * 2,
        "same": [usual],
    }
    for name, calls in today.items():
        for number, figures in enumerate(calls):
            stage.record(f"{name}{number}", workload=name, **figures)
    tab.sign_in(stage.url, stage.key)
    tab.follow("Today")
    assert [(row["Workload"], row["Main reason"], row["Change"]) for row in tab.rows("What changed")] == [
        ("busier", "More calls", "+$5.00"),
        ("longer", "Longer calls or costlier models", "+$4.00"),
        ("colder", "Caching saved less", "+$3.00"),
        ("new", "New in this period", "+$2.00"),
        ("ended", "No billed calls in this period", "-$1.00"),
    ]
    assert "Spending was $13.00 (260.0%) more than" in tab.text()


def test_a_slow_or_failed_part_says_so_and_leaves_the_rest(tab, stage):
    stage.record("one")
    waiting = []
    tab.sign_in(stage.url, stage.key, "#/calls")
    tab.page.route("**/v1/budget?*", lambda route: waiting.append(route))
    tab.page.route("**/v1/holdout?*", lambda route: route.abort())
    tab.page.get_by_role("link", name="Overview").click()
    expect(tab.page.get_by_role("region", name="Holdout")).to_contain_text("The gateway did not answer.")
    expect(budget := tab.page.get_by_role("region", name="Budget")).to_contain_text("Loading")
    waiting[0].fulfill(status=429, json={"message": "Too Many Requests"})
    expect(budget).to_contain_text("Too Many Requests")
    assert tab.tiles()["Spent"] == "$0.50"
    tab.page.unroute_all()
    budget.get_by_role("button", name="Try again").click()
    expect(budget).to_contain_text("The team has no budget.")


def test_no_part_of_the_overview_waits_for_the_timeline(tab, stage):
    tab.sign_in(stage.url, stage.key, "#/calls")
    waiting = []
    tab.page.route("**/v1/usage?by=day*", lambda route: waiting.append(route))
    with tab.page.expect_response("**/v1/usage?by=workload*"), tab.page.expect_response("**/v1/holdout?*"):
        tab.page.get_by_role("link", name="Overview").click()
    expect(tab.page.get_by_role("status")).to_have_text("Loading…")


def test_a_long_report_is_asked_for_once_and_what_it_leaves_out_is_not_called_new(tab, stage):
    stage.clock.advance(-stage.clock() % 86_400)
    for day, costs in enumerate([{"a": 3, "b": 2, "c": 1}, {"a": 4, "b": 1, "c": 5}]):
        stage.clock.advance(86_400)
        for name, cost in costs.items():
            stage.record(f"{name}{day}", workload=name, cost_usd=cost, cause="expired", lost_tokens=1, lost_usd=cost)
    tab.page.route("**/v1/usage?by=workload*", lambda route: route.continue_(url=f"{route.request.url}&limit=2"))
    tab.sign_in(stage.url, stage.key)
    tab.follow("Today")
    assert [(row["Workload"], row["Change"]) for row in tab.rows("What changed")] == [("a", "+$1.00")]
    assert "Only the top 2 are listed" in tab.text()
    tab.follow("What to fix")
    assert tab.page.locator(".loss b").all_inner_texts() == ["$5.00", "$4.00"]
    assert "Only the top 2 are listed" in tab.text()
    assert not any("cursor" in request.url for request in tab.requests)


def test_a_period_over_two_years_names_them(tab, stage):
    tab.sign_in(stage.url, stage.key, "#/overview?since=2024-12-01&until=2025-12-20")
    assert "No calls from 1 Dec 2024 to 20 Dec 2025" in tab.text()


def test_a_call_shows_its_failovers_and_the_numbers_of_points_that_are_close(tab, stage):
    points = {"points": "tools.0=5m,system.0=5m", "offsets": {"tools.0": 500, "system.0": 501}}
    stage.record("one", failovers=("us-east-1:ThrottlingException",), **points)
    tab.sign_in(stage.url, stage.key, "#/call?id=one")
    assert "us-east-1:ThrottlingException" in tab.text(".properties")
    on_top = """numbers => numbers.map(number => {
        const {x, y, width, height} = number.getBoundingClientRect();
        return document.elementFromPoint(x + width / 2 + 1, y + height / 2) === number;
    })"""
    assert tab.page.locator(".pins span").evaluate_all(on_top) == [True, True]


def test_on_a_phone_dates_are_whole_and_a_charts_labels_do_not_touch(tab, stage):
    stage.record("one")
    tab.sign_in(stage.url, stage.key)
    date = tab.page.get_by_label("First day")
    full_width = date.bounding_box()["width"]
    tab.page.set_viewport_size(PHONE)
    assert date.bounding_box()["width"] == full_width
    labels = [label.bounding_box() for label in tab.page.locator(".chart").first.locator(".columns span").all()]
    assert min(right["x"] - left["x"] - left["width"] for left, right in pairwise(labels)) > 2


@pytest.mark.parametrize("release", ["d54f780"])
def test_what_the_first_release_stored_shows_with_what_it_lacks_as_unknown(tab, released, old_folder):  # noqa: F811
    clock, answers = Clock(), released["routes"]["active"]
    clock.now = released["time"]
    [old] = answers["/v1/usage?by=team"]["items"]
    with running(tables=sqlite.open_tables(old_folder, clock), clock=clock, fixed_keys={}) as gateway:
        tab.sign_in(gateway.url, released["keys"]["active"])
        tab.follow("30 days")
        figures = {"Spent": old["costUsd"], "Saved by caching": old["savedUsd"], "Hit rate": old["hitRate"]}
        assert tab.tiles() == {name: Shown(value) for name, value in figures.items()} | {
            "Saved by Cachegate": "unknown",
            "Wasted on writes": "unknown",
        }
        assert tab.text(".summary").startswith(f"Caching added ${-old['savedUsd']:.3g} to the bill")
        tab.follow("Key")
        assert [row["Key"] for row in tab.rows("Where the money went")] == ["unknown"]
        for page in ("fixes", "prompt?name=support", "conversation?id=c-1"):
            tab.open(f"#/{page}")
            assert tab.page.get_by_role("alert").count() == 0, page
        tab.follow(tab.rows()[0]["Time (UTC)"])
        assert tab.tiles()["Saved by Cachegate"] == "unknown"
        assert {row["Tokens before it (est.)"] for row in tab.rows()} == {"unknown"}
        assert (tab.page.locator(".bar i").count(), tab.page.locator(".bar .point").count()) == (3, 0)
