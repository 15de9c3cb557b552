"""Each page, on the demo's week: what it shows is what the API answers."""

import re
from datetime import date, timedelta

import pytest

from tests.admin.console.browser import PHONE, Shown
from tests.support.terminal import Terminal

COLUMNS = {
    "Calls": "requests",
    "Spent": "costUsd",
    "Saved": "savedUsd",
    "By Cachegate (est.)": "savedVsAsSentUsd",
    "Wasted (est.)": "wastedUsd",
    "Lost to misses": "lostUsd",
    "Hit rate": "hitRate",
}
TILES = {
    "Spent": "costUsd",
    "Saved by caching": "savedUsd",
    "Saved by Cachegate": "savedVsAsSentUsd",
    "Wasted on writes": "wastedUsd",
    "Hit rate": "hitRate",
}


def shown(row, fields):
    return {title: Shown(row[field]) for title, field in fields.items()}


def only(rows, titles):
    return [{title: row[title] for title in titles} for row in rows]


@pytest.fixture(scope="module")
def days_ago(week):
    today = date.fromisoformat(week.get("/v1/caller")["time"][:10])
    return lambda days: str(today - timedelta(days))


def test_the_overview_of_all_teams_and_of_one(tab, week, days_ago):
    tab.sign_in(week.url, week.key)
    teams = week.get("/v1/usage", by="team")
    assert tab.tiles() == shown(teams["total"], TILES)
    assert f"Cachegate saved an estimated ${teams['total']['savedVsAsSentUsd']:.2f}" in tab.text(".summary")
    assert only(tab.rows("Where the money went"), COLUMNS) == [shown(row, COLUMNS) for row in teams["items"]]

    tab.follow("bookings")
    days = week.get("/v1/usage", by="day", team="bookings")["items"]
    assert only(tab.rows("By day (UTC)"), COLUMNS) == [shown(row, COLUMNS) for row in days]
    heights = [bar.bounding_box()["height"] for bar in tab.page.locator(".charts .columns .spent").all()]
    costs = [row["costUsd"] for row in days]
    assert heights == pytest.approx([cost * max(heights) / max(costs) for cost in costs], abs=1)
    assert "Claims desk · global.anthropic.claude-sonnet-4-6" in tab.text()

    for group in ("Model", "Key", "Workload"):
        tab.follow(group)
        rows = week.get("/v1/usage", by=group.lower(), team="bookings")["items"]
        named = [{group: row.get("keyNote") or row["key"], **shown(row, COLUMNS)} for row in rows]
        assert tab.rows("Where the money went") == named

    budget, holdout = week.get("/v1/budget"), week.get("/v1/holdout")
    assert f"${budget['spentUsd']:.2f} has been charged" in tab.text()
    assert f"${budget['budgetUsd'] - budget['spentUsd']:.2f} is left" in tab.text()
    assert f"{holdout['planned']['hitRate']:.1%} without the holdout" in tab.text(".tiles")
    assert "Hit rate, without the holdout" in tab.text(".charts")
    fields = {"Conversations": "conversations", "Calls": "requests", "Spent": "costUsd", "Hit rate": "hitRate"}
    assert only(tab.rows("Holdout"), fields) == [shown(holdout[arm], fields) for arm in ("planned", "holdout")]
    assert "cost {estimate:.1%} less than those served as sent".format(**holdout["saving"]) in tab.text()
    assert "{low:.1%} to {high:.1%}".format(**holdout["saving"]) in tab.text()

    tab.open(f"#/overview?since={days_ago(200)}")
    months = week.get("/v1/usage", by="month")["items"]
    assert only(tab.rows("By month (UTC)"), COLUMNS) == [shown(row, COLUMNS) for row in months]


def test_a_holdout_that_may_be_chance_says_so(tab, week):
    interval = {"estimate": -0.021, "low": -0.104, "high": 0.063}
    report = week.get("/v1/holdout") | {"saving": interval, "savedUsd": {"estimate": -2, "low": -9.5, "high": 7}}
    tab.page.route("**/v1/holdout?*", lambda route: route.fulfill(json=report))
    tab.sign_in(week.url, week.key, "#/overview?team=bookings")
    assert "cost 2.1% more than those served as sent" in tab.text()
    assert "-10.4% to 6.3%, or -$9.50 to $7.00, so the difference may be chance" in tab.text()


def test_from_yesterdays_cost_to_the_call_that_explains_it(tab, week, days_ago):
    def workloads(day):
        return week.get("/v1/usage", by="workload", team="bookings", workload="fleet-agent", since=day, until=day)

    yesterday = {"since": days_ago(1), "until": days_ago(1)}
    tab.sign_in(week.url, week.key, "#/overview?team=bookings")
    tab.follow("Yesterday")
    hours = week.get("/v1/usage", by="hour", team="bookings", **yesterday)["items"]
    assert tab.rows("By hour (UTC)") == [{"When": f"{row['hour'][-2:]}:00", **shown(row, COLUMNS)} for row in hours]
    assert "too few conversations" in tab.text()
    before, now = (workloads(days_ago(days))["total"]["costUsd"] for days in (2, 1))
    change = {"Before": Shown(before), "Now": Shown(now), "Change": Shown(now - before)}
    assert tab.rows("What changed")[0] == {"Workload": "fleet-agent", "Main reason": "Caching saved less", **change}

    tab.follow("Caching saved less")
    worst = week.get("/v1/usage", by="workload,cause", workload="fleet-agent", **yesterday)["items"]
    worst = max(worst, key=lambda row: row["lostUsd"])
    card = tab.text(".fixes li:first-child")
    assert Shown(worst["lostUsd"]) == card.split()[0]
    for text in ("fleet-agent", "system-changed", "system.0", worst["example"]["fix"], f"{worst['lostTokens']:,}"):
        assert text in card

    tab.follow("See the calls")
    calls = week.get("/v1/requests", workload="fleet-agent", cause="system-changed", **yesterday)["items"]
    fields = {"Cost": "costUsd", "Saved": "savedUsd"}
    assert only(tab.rows(), fields) == [shown(call, fields) for call in calls]
    assert len(calls) == min(50, worst["requests"])

    tab.follow(calls[0]["time"][:19].replace("T", " "))
    assert calls[0]["explanation"] in tab.text(".summary")
    assert "Missed at system.0" in tab.text("figure")


def test_misses_are_ranked_by_dollars_and_a_holdout_is_nothing_to_fix(tab, week):
    tab.sign_in(week.url, week.key, "#/fixes")
    rows = [row for row in week.get("/v1/usage", by="workload,cause")["items"] if row["cause"]]
    losses = sorted((row["fixableUsd"] for row in rows if row["fixableUsd"]), reverse=True)
    assert f"would have saved at most ${sum(losses):.2f}" in tab.text()
    assert tab.page.locator(".loss b").all_inner_texts() == [Shown(amount) for amount in losses[:10]]
    assert "holdout" in {row["Cause"] for row in tab.rows("Other misses")}


def test_a_call_is_drawn_to_scale_and_leads_to_its_conversation(tab, week):
    call = week.get("/v1/requests", workload="fleet-agent", outcome="hit")["items"][0]
    tab.sign_in(week.url, week.key, f"#/call?id={call['id']}")
    fields = {"Cost": "costUsd", "Saved by caching": "savedUsd", "Saved by Cachegate": "savedVsAsSentUsd"}
    assert tab.tiles() == shown(call, fields | {"Lost to a miss": "lostUsd"})

    tokens = [call["usage"][name] for name in ("cacheReadInputTokens", "cacheWriteInputTokens", "inputTokens")]
    offsets = [call["offsets"][point.partition("=")[0]] for point in call["points"].split(",")]
    assert [row["Tokens before it (est.)"] for row in tab.rows()] == [Shown(offset) for offset in offsets]
    bar = tab.page.locator(".bar").bounding_box()
    pixels = bar["width"] / sum(tokens)
    widths = [part.bounding_box()["width"] for part in tab.page.locator(".bar i").all()]
    assert widths == pytest.approx([pixels * count for count in tokens], abs=1)
    for marks in (".bar .point", ".pins b"):
        places = [mark.bounding_box()["x"] - bar["x"] for mark in tab.page.locator(marks).all()]
        assert places == pytest.approx([pixels * offset for offset in offsets], abs=2)

    tab.follow(call["conversation"])
    totals = week.get(f"/v1/conversations/{call['conversation']}")
    assert (tab.tiles(), len(tab.rows("All turns, newest first"))) == (shown(totals, TILES), totals["requests"])


def test_calls_are_paged_and_filtered(tab, week):
    calls = week.get("/v1/requests", limit=100)["items"]
    tab.sign_in(week.url, week.key, "#/calls")
    tab.page.get_by_role("button", name="Show more").click()
    tab.page.locator("tbody tr").nth(99).wait_for()
    assert [row["Cost"] for row in tab.rows()] == [Shown(call["costUsd"]) for call in calls]
    tab.follow("Misses")
    assert {row["Outcome"].split()[0] for row in tab.rows()} == {"miss"}


def test_each_customers_cost_leads_to_its_calls(tab, week):
    tab.sign_in(week.url, week.key, "#/overview?team=bookings")
    tab.follow("Tag customer")
    rows = week.get("/v1/usage", by="tag:customer", team="bookings")["items"]
    named = [{"Tag customer": row["key"] or "(untagged)", **shown(row, COLUMNS)} for row in rows]
    assert (tab.rows("Where the money went"), len(rows)) == (named, 5)
    for row in (rows[0], next(row for row in rows if row["key"] is None)):
        tab.follow(f"{row['requests']:,}")
        calls = week.get("/v1/requests", tag=f"customer={row['key'] or ''}")["items"]
        assert [line["Cost"] for line in tab.rows()] == [Shown(call["costUsd"]) for call in calls]
        tab.moving(tab.page.go_back)
    tab.follow(rows[0]["key"])
    assert tab.tiles() == shown(rows[0], TILES)
    tab.follow("Yesterday")
    assert (len(tab.rows("By day (UTC)")), tab.texts(".state")) == (1, [])


def test_the_canary_is_cheaper_but_worse_as_the_command_says(tab, week):
    report = week.get("/v1/prompts/passenger-help/comparison")
    tab.sign_in(week.url, week.key, "#/prompt?name=passenger-help")
    rows = {row["Measure"]: row for row in tab.rows("Canary of prod")}
    for measure in report["measures"]:
        row = rows[measure["title"].replace("helpful", "Score helpful")]
        assert [row["Version 2 (prod)"], row["Version 3 (canary)"]] == [
            Shown(measure["current"]),
            Shown(measure["canary"]),
        ]
        assert row["Verdict"] == measure["verdict"].replace("-", " ")
    assert rows["Cost a call"]["Difference"].startswith("-")
    assert re.match("The canary is worse on .*Score helpful", tab.text(".summary"))
    Terminal(week.url, week.key)("prompts compare passenger-help", exit_code=1)


def test_a_prompts_versions_labels_history_and_difference(tab, week):
    tab.sign_in(week.url, week.key, "#/prompts")
    assert tab.page.locator(".badge").all_inner_texts() == ["prod: version 2", "50% of prod: version 3"]
    tab.follow("passenger-help")
    totals = week.get("/v1/usage", prompt="passenger-help")["items"][::-1]
    fields = {title: COLUMNS[title] for title in ("Calls", "Spent", "Saved", "Hit rate")}
    names = ["Version 3 canary: 50% of prod", "Version 2 prod", "Version 1"]
    assert only(tab.rows("Versions"), ["Version", *fields]) == [
        {"Version": name, **shown(row, fields)} for name, row in zip(names, totals, strict=True)
    ]
    assert [row["Change"] for row in tab.rows("History")][:3] == [
        "Kept prod on version 2, with 50% to version 3",
        "Published version 3",
        "Moved prod from version 1 to version 2",
    ]
    tab.choose("From", "version 1")
    tab.choose("To", "version 2, prod")
    opening = "You answer passengers of Tern Ferries, in {}, from handbook winter."
    assert [line.strip() for line in tab.texts("del")] == [opening.format("one sentence")]
    assert [line.strip() for line in tab.texts("ins")] == [
        opening.format("two sentences"),
        "Refund any cancelled sailing.",
    ]


def test_no_page_is_wider_than_a_phone(tab, week):
    call = week.get("/v1/requests", workload="fleet-agent")["items"][0]
    tab.page.set_viewport_size(PHONE)
    tab.sign_in(week.url, week.key)
    pages = ["overview?team=bookings", "fixes", "calls", f"call?id={call['id']}", "prompt?name=passenger-help"]
    for page in [*pages, f"conversation?id={call['conversation']}", "prompts", "tool-set?name=timetable"]:
        tab.open(f"#/{page}")
        assert tab.page.get_by_role("alert").count() == 0, page
        assert tab.page.evaluate("document.documentElement.scrollWidth") == PHONE["width"], page


def test_the_keyboard_is_enough_and_keeps_its_place(tab, week, days_ago):
    def tab_to(text):
        for _ in range(30):
            tab.page.keyboard.press("Tab")
            if tab.focused().startswith(text):
                return
        pytest.fail(f"{text} cannot be reached")

    tab.sign_in(week.url, week.key)
    assert tab.focused() == "Overview of all teams"
    tab_to("30 days")
    tab.press("Enter")
    assert (tab.focused(), f"since={days_ago(29)}" in tab.page.url) == ("30 days", True)
    tab_to("Show the figures")
    tab.page.keyboard.press("Enter")
    tab.page.keyboard.press("Tab")
    tab.press("Enter")
    assert tab.page.url.endswith(f"since={days_ago(6)}&until={days_ago(6)}")
    assert "hourly totals are kept only for recent days" in tab.text()
