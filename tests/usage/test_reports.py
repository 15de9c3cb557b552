"""Paging, waste, and what a report makes of items that it does not fully know."""

from dataclasses import replace

import pytest

from cachegate.planning.prices import Usage
from cachegate.storage.table import Add
from cachegate.usage import items, pages
from tests.admin.events import record
from tests.support.tables import Watched

DAY = 86_400


def store(api, records):
    api.tables.activity.write([add for each in records for add in items.writes(each) if add.key.pk.startswith("usage")])


def report(api, query, **options):
    return api(f"GET /v1/usage?{query}", checked=False, **options).json


def test_each_row_comes_once_while_traffic_reorders_them(api):
    names = [f"w{number}" for number in range(1500)]
    store(api, (record(name, api.clock(), workload=name, cost_usd=1 + n / 1e4) for n, name in enumerate(names)))
    found = [report(api, "by=workload&limit=430")]
    while cursor := found[-1]["next"]:
        store(api, (record(name, api.clock(), workload=name, cost_usd=len(found)) for name in [*names[:9], "new"]))
        found.append(report(api, f"by=workload&limit=430&cursor={cursor}"))
    assert [row["key"] for page in found for row in page["items"]] == names[::-1]
    assert {page["total"]["requests"] for page in found} == {1500}


def test_only_the_first_page_reads_the_totals(api, tables):
    store(api, (record("a", api.clock() - day * DAY) for day in range(3)))
    api.use_activity(watched := Watched(api.tables.activity))
    cursor = report(api, "by=workload,day&limit=2")["next"]
    watched.calls.clear()
    last = api(f"GET /v1/usage?cursor={cursor}").json
    assert ([row["day"] for row in last["items"]], last["next"], last["by"]) == (["2026-12-25"], None, "workload,day")
    assert {method for method, *_ in watched.calls} == {"get"}


def test_later_pages_are_for_the_same_reader_and_only_for_a_while(api):
    store(api, (record("a", api.clock(), workload=name) for name in "ab"))
    observer = api.new_key("shop", "observe")
    path = f"GET /v1/usage?cursor={report(api, 'by=workload&limit=1', key=observer)['next']}"
    assert [api(path, key=key).status for key in (observer, api.key, api.new_key("ads", "observe"))] == [200, 400, 400]
    api.clock.advance(pages.KEPT_SECONDS)
    assert "first page again" in api(path, key=observer).json["detail"]


def test_attributes_that_a_later_release_adds_are_not_summed(api, tables):
    adds = [write for write in items.writes(record("a", api.clock())) if isinstance(write, Add)]
    api.tables.activity.write([replace(add, fixed=add.fixed | {"colour": "red", "sketch": b"\0"}) for add in adds])
    assert [report(api, f"by={by}")["total"]["requests"] for by in ("workload", "hour")] == [1, 1]


def test_waste_is_what_has_not_been_read_and_is_never_below_zero(api):
    api.record("old")
    assert report(api, "by=team")["total"]["wastedUsd"] is None
    for id in ("read", "unread"):
        api.record(id, wasted_usd=0.25)
    api.clock.advance(DAY)
    api.record("reader", wasted_usd=-0.25)
    found = report(api, "by=day")
    assert [row["wastedUsd"] for row in (*found["items"], found["total"])] == [0.5, 0, 0.25]
    assert found["total"]["unknownWastedRequests"] == 1


@pytest.mark.parametrize(
    ("cause", "lost_usd", "named", "option"),
    [
        ("concurrent-write", 1, "concurrent-write", "cachegate-hold"),
        ("shared-inside-block", 1, "shared-inside-block", "cachegate-split"),
        ("first-seen", 0, "unread-writes", "cachegate-cache to manual"),
        ("concurrent-write", 0.01, "unread-writes", "cachegate-cache to manual"),
    ],
)
def test_a_workload_that_cost_more_than_as_sent_says_what_would_cure_it(api, cause, lost_usd, named, option):
    api.record("a", workload="dear", cause=cause, lost_usd=lost_usd, saved_vs_as_sent_usd=-0.25)
    api.record("b", workload="cheap", cause=cause, lost_usd=lost_usd, saved_vs_as_sent_usd=0.25)
    cheap, dear = (row["dearerThanAsSent"] for row in api("GET /v1/usage?by=workload").json["items"])
    assert (cheap, dear["usd"], dear["cause"], option in dear["fix"]) == (None, 0.25, named, True)


def test_attempts_without_counts_and_fees_left_out_show_in_the_totals(api):
    api.record("served", unknown_attempts=2, charged_usd=2, fees_left_out=("guardrail",))
    api.record("throttled", unknown_attempts=1, status=429, usage=None, cost_usd=None, charged_usd=1)
    api.record("unpriced", usage=Usage(input=1), cost_usd=None)
    total = report(api, "by=team")["total"]
    names = "unknownUsageRequests", "unknownCostRequests", "feeLeftOutRequests", "costUsd", "chargedUsd"
    assert [total[name] for name in names] == [3, 4, 1, 0.5, 3]


def test_causes_are_ranked_by_what_a_fix_would_save(api):
    api.record("a", cause="provider-miss", lost_usd=5)
    api.record("b", cause="expired", lost_usd=1)
    assert [(row["key"], row["fixableUsd"]) for row in report(api, "by=cause")["items"]] == [
        ("expired", 1),
        ("provider-miss", 0),
    ]


def test_a_row_has_its_figures_without_the_holdout(api):
    api.record("a", arm="planned")
    api.record("b", arm="holdout", usage=Usage(input=1000), cost_usd=3, saved_usd=0)
    api.record("c", model="nova")
    expected = [{"hitRate": 0.8, "costUsd": 0.5, "savedUsd": 0.25}, None]
    assert [row["withoutHoldout"] for row in api("GET /v1/usage?by=model").json["items"]] == expected
