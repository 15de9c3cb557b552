"""Questions that people bring to the console, each on traffic that could give a wrong answer."""

import re

import pytest

from cachegate.planning.prices import Usage
from cachegate.teams import directory, keys
from cachegate.usage import items
from tests.admin.console.browser import Shown
from tests.admin.events import record
from tests.support.bodies import POINT, request, text, user
from tests.support.gateway import SONNET, Client

DAY = 86_400
NOVA_MICRO = "us.amazon.nova-micro-v1:0"


def ask(client, question="Hello", system=(), model=SONNET, **options):
    return client.record(client.converse(request(user(question), system=system), model, **options).raise_for_status())


def test_a_canary_is_compared_over_the_days_that_both_ran_with_digits_enough_to_differ(tab, site):
    """Questions are longer today, so against the whole week of prod the canary would look dearer."""
    shop = Client(site.url, site.new_key("shop", "invoke", "manage"))
    shop.publish("support", system=[text(300, "long")])
    for day in range(5):
        for number in range(4):
            ask(shop, f"Question {day}.{number}", model=NOVA_MICRO, prompt="support")
        site.clock.advance(DAY)
    shop.publish("support", label=None, system=[text(50, "short")])
    shop.http.put("/v1/prompts/support/labels/prod", json={"canary": {"version": 2, "percent": 50}})
    site.clock.advance(60)
    calls = [ask(shop, text(500, f"{number:02}"), model=NOVA_MICRO, prompt="support") for number in range(12)]
    prod, canary = ([call["costUsd"] for call in calls if call["version"] == version] for version in (1, 2))
    prod, canary = sum(prod) / len(prod), sum(canary) / len(canary)

    tab.sign_in(site.url, shop.key, "#/prompt?name=support")
    cost = tab.rows("Canary of prod")[0]
    assert (cost["Version 1 (prod)"], cost["Version 2 (canary)"]) == (Shown(prod), Shown(canary))
    assert re.fullmatch(r"\$0\.0000[1-9]\d\d", cost["Version 2 (canary)"])
    assert (cost["Difference"], canary < 0.8 * prod) == (Shown(canary / prod - 1), True)
    assert "too few calls to judge" in tab.text(".summary")
    assert "on the 1 day that both ran (21 Mar)" in tab.text(".summary")


def test_the_difference_is_between_the_label_and_its_canary_and_both_are_marked(tab, stage):
    for number in range(1, 14):
        stage.publish(f"Rule {number}")
    for target in ({"version": 2}, {"version": 3}, {"version": 2}):
        stage("PUT /v1/prompts/support/labels/prod", target)
    tab.sign_in(stage.url, stage.key, "#/prompt?name=support")
    assert tab.rows("Versions")[0]["Version"] == "Version 2 prod"
    assert (tab.chosen("From"), tab.chosen("To")) == ("version 2, prod", "version 13")

    stage("PUT /v1/prompts/support/labels/prod", {"canary": {"version": 4, "percent": 10}})
    tab.reload()
    assert (tab.chosen("From"), tab.chosen("To")) == ("version 2, prod", "version 4, canary: 10% of prod")
    assert tab.texts("mark") == ["2", "4"]


def test_a_difference_marks_the_change_itself(tab, stage):
    def tool(schema):
        return (
            f'{{"tools": [{{"toolSpec": {{"name": "a", "inputSchema": {{"json": {{"type": "object", {schema}}}}}}}}}]}}'
        )

    long_line, lines = "A rule. " * 200 + "A car is ${}. " + "A rule. " * 200, [f"Rule {n % 7}" for n in range(2500)]
    changes = [
        ("prompts", long_line.format(59), long_line.format(95), 1, ["59", "95"]),
        ("prompts", "\n".join(["a", *lines, "b"]), "\n".join(["x", *lines, "y"]), 2, ["a", "x", "b", "y"]),
        ("prompts", "料金は五十九円です", "料金は九十九円です", 1, ["五", "九"]),
        ("prompts", "Yes\nNo", "Yes \nNo", 1, [" "]),
        ("tool-sets", '"const": 9007199254740993001', '"const": 9007199254740993002', 1, None),
        ("tool-sets", '"const": 0.5', '"const": 0.50', 1, ["5", "50"]),
        ("tool-sets", '"const": {"2": 0, "1": 0}', '"const": {"1": 0, "2": 0}', 2, None),
    ]
    tab.sign_in(stage.url, stage.key, "#/prompts")
    for number, (kind, before, after, changed, marks) in enumerate(changes):
        for content in (before, after):
            body = {"system": [{"text": content}]} if kind == "prompts" else tool(content)
            assert stage(f"POST /v1/{kind}/case{number}/versions", body).status == 201
        tab.open(f"#/{kind.removesuffix('s')}?name=case{number}")
        assert (len(tab.texts("del")), len(tab.texts("ins"))) == (changed, changed), number
        assert tab.texts("mark") == marks if marks else tab.texts("mark"), number
        assert len(tab.texts(".diff > *")) < 16


def test_a_difference_that_takes_too_long_is_given_up(tab, stage):
    stage.publish("One\nTwo")
    stage.publish("Two\nOne")
    tab.sign_in(stage.url, stage.key, "#/prompts")
    tab.page.evaluate("() => { let now = Date.now(); Date.now = () => (now += 4000); }")
    tab.page.evaluate("location.hash = '#/prompt?name=support'")
    tab.page.get_by_text("Too different to line up").wait_for()
    assert tab.texts(".diff") == []


def test_of_a_very_long_conversation_only_the_newest_turns_are_looked_at(tab, stage):
    turns = [record(str(turn), stage.clock() - turn, conversation="long") for turn in range(5001)]
    stage.tables.activity.write([write for turn in turns for write in items.writes(turn)])
    tab.sign_in(stage.url, stage.key, "#/conversation?id=long")
    assert "With over 5,000 turns, only the newest 200 are looked at" in tab.text()
    assert "0 of 200 turns missed" in tab.text()
    assert sum("/v1/requests?" in request.url for request in tab.requests) == 1


@pytest.mark.parametrize("before_the_point", [50, 1500])
def test_a_point_ahead_of_static_text_is_something_to_fix(tab, site, before_the_point):
    shop, system = Client(site.url, site.new_key("shop", "invoke", "read")), [text(before_the_point), POINT, text(2600)]
    early = [ask(shop, f"Early {n}", system, cache="manual", workload="early") for n in range(4)]
    fixed = [ask(shop, f"Fixed {n}", [*system, POINT], cache="manual", workload="fixed") for n in range(2)]
    tab.sign_in(site.url, shop.key, "#/fixes?workload=early")
    [saving] = tab.texts(".loss b")
    assert float(saving.strip("$")) == pytest.approx(3 * (early[-1]["costUsd"] - fixed[-1]["costUsd"]), rel=0.2)
    assert early[-1]["fix"] in tab.text(".fixes")


def test_only_misses_that_a_fix_would_save_are_ranked(tab, stage):
    losses = {"provider-miss": 9, "upstream-changed": 8, "prompt-version-changed": 7, "expired": 1, "tools-changed": 2}
    for cause, lost in losses.items():
        stage.record(cause, outcome="miss", cause=cause, lost_tokens=1000, lost_usd=lost)
    tab.sign_in(stage.url, stage.key, "#/fixes")
    assert (tab.texts(".fixes .badge"), tab.texts(".loss b")) == (["tools-changed", "expired"], ["$2.00", "$1.00"])
    assert "would have saved at most $3.00" in tab.text()
    assert [row["Lost"] for row in tab.rows("Other misses")] == ["$9.00", "$8.00", "$7.00"]


def test_a_budget_says_when_it_runs_out_at_the_top_and_in_the_list_of_teams(tab, site):
    """Each team makes one call a day. `late` began three days ago, so its month so far understates its rate."""
    calls_afforded = {"steady": 23.5, "late": 7.5, "spent": 10, "roomy": 100}
    clients = {team: Client(site.url, site.new_key(team, "invoke")) for team in calls_afforded}
    site.clock.advance(-15 * DAY)
    for day in range(1, 16):
        for team in clients.keys() - ({"late"} if day <= 12 else set()):
            cost = ask(clients[team])["costUsd"]
        site.clock.advance(DAY)
    site.clock.advance(-DAY / 2)
    for team, calls in calls_afforded.items():
        directory.update_team(site.services.tables.registry, team, monthly_budget_usd=calls * cost)

    tab.sign_in(site.url, site.new_key("roomy", "observe"))
    assert {row["Team"] for row in tab.rows("Where the money went")} == {
        "steady budget runs out 24 Mar",
        "late budget runs out 20 Mar",
        "spent budget used up",
        "roomy",
    }
    assert len(tab.texts(".notice")) == 3
    for team, words in {"steady": "it will run out on 24 Mar", "spent": "It is used up"}.items():
        tab.choose("Team", team)
        assert words in tab.text(".notice")
        assert tab.top_of(".notice") < tab.top_of(".summary")
    tab.choose("Team", "roomy")
    assert Shown(31 * cost) == re.search(r"the month will end at about (\S+)\.", tab.text())[1]
    assert tab.texts(".notice") == []


def test_a_teams_other_limits_are_shown_and_a_key_that_is_refused_is_at_the_top(tab, site):
    reader, registry = site.new_key("shop", "read"), site.services.tables.registry
    directory.update_team(registry, "shop", requests_per_minute=600, concurrency=20)
    _, batch = keys.create_key(registry, "shop", site.clock(), note="Batch", budget=0.001)
    unnamed, _ = keys.create_key(registry, "shop", site.clock(), budget=5)
    cost = ask(Client(site.url, batch), text(500))["costUsd"]
    tab.sign_in(site.url, reader)
    assert tab.text(".notice").endswith("their calls are refused: Batch")
    assert ("600 calls a minute" in tab.text(), "20 calls under way" in tab.text()) == (True, True)
    rows = {row["Key with its own budget"]: (row["Charged"], row["Left"]) for row in tab.rows("Budget and limits")}
    assert rows == {"Batch": (Shown(cost), "$0.00"), unnamed.id: ("$0.00", "$5.00")}


def test_a_holdout_is_neither_under_the_target_nor_blamed_on_caching(tab, stage):
    planned = {"arm": "planned", "usage": Usage(input=100, read=900), "cost_usd": 1, "saved_usd": 3}
    as_sent = {"arm": "holdout", "usage": Usage(input=1000), "cost_usd": 4, "saved_usd": 0}
    for day, calls in enumerate([[planned] * 10, [planned] * 7 + [as_sent] * 3]):
        stage.clock.advance(DAY)
        for number, figures in enumerate(calls):
            stage.record(f"{day}.{number}", **figures)
    tab.sign_in(stage.url, stage.key)
    assert (len(tab.texts(".columns .read")), tab.texts(".columns .below")) == (2, [])
    tab.follow("Today")
    assert (len(tab.texts(".columns .read")), tab.texts(".columns .below")) == (1, [])
    assert [row["Main reason"] for row in tab.rows("What changed")] == ["The holdout cost more"]
    assert "from 0.0% to 30.0% of the traffic" in tab.text()


def test_this_month_and_last_month(tab, stage):
    for days, cost in [(-44, 1), (1, 2), (27, 4), (1, 8), (15, 16)]:  # 31 January, 1 and 28 February, 1 and 16 March.
        stage.clock.advance(days * DAY)
        stage.record(str(cost), cost_usd=cost)
    tab.sign_in(stage.url, stage.key)
    for period, spent in {"This month": "$24.00", "Last month": "$6.00"}.items():
        tab.follow(period)
        assert tab.tiles()["Spent"] == spent


def test_a_call_is_found_by_any_id_or_the_box_says_which_is_wanted(tab, site):
    shop = Client(site.url, site.new_key("shop", "invoke", "read"))
    body = {"model": SONNET, "messages": [{"role": "user", "content": "Hello"}]}
    reply = shop.http.post("/v1/chat/completions", json=body, headers={"x-cachegate-conversation": "chat 7/a"})
    call = shop.record(reply)
    ask(shop)
    tab.sign_in(site.url, shop.key, "#/calls")
    for id in (f" {call['id'].upper()} ", reply.json()["id"], call["bedrockRequestId"], "chat 7/a"):
        tab.page.get_by_label("Id", exact=True).fill(id)
        tab.press("Enter")
        assert call["id"] in tab.page.url or tab.text("h1") == "Conversation chat 7/a" == f"Conversation {id}"
        tab.follow("Calls")
    for id in (".", "..", " ", "chatcmpl-nothing", "%"):
        tab.page.get_by_label("Id", exact=True).fill(id)
        tab.page.keyboard.press("Enter")
        tab.page.get_by_text("Give a reply's id, its header x-cachegate-request-id").wait_for()
        assert tab.page.get_by_label("Id", exact=True).input_value() == id
    for page in ("call?id=.", "conversation?id=..", "prompt?name=."):
        tab.open(f"#/{page}")
        assert "only one or two dots" in tab.text()


def test_a_long_conversation_shows_its_misses_at_once_and_back_keeps_the_place(tab, stage):
    for turn in range(1, 121):
        miss = {"outcome": "miss", "cause": "history-changed", "lost_usd": 1} if turn == 30 else {}
        stage.record(f"turn{turn}", conversation="long", **miss)
    tab.sign_in(stage.url, stage.key, "#/conversation?id=long")
    assert [(row["Turn"], row["Outcome"]) for row in tab.rows("Misses, costliest first")] == [
        ("Turn 30", "miss history-changed")
    ]
    assert tab.top_of("tbody tr") < tab.page.viewport_size["height"]

    tab.page.get_by_role("button", name="Show more").click()
    row = 'tr:has(td:text-is("Turn 40"))'
    tab.page.locator(row).scroll_into_view_if_needed()
    place = tab.top_of(row)
    tab.moving(tab.page.locator(f"{row} a").click)
    assert "id=turn40" in tab.page.url
    tab.moving(tab.page.go_back)
    assert tab.top_of(row) == place


def test_a_key_with_no_note_is_named_by_its_id(tab, stage):
    stage.record("one", key_id="k7f3a", outcome="miss", cause="expired", lost_tokens=1, lost_usd=1)
    tab.sign_in(stage.url, stage.key)
    assert "key k7f3a · claude" in tab.text("tbody small")
    tab.follow("What to fix")
    assert "key k7f3a · claude" in tab.text(".fixes")


def test_failed_calls_have_a_filter_and_a_reason(tab, site):
    shop = Client(site.url, site.new_key("shop", "invoke", "manage"))
    shop.publish("support", system=[{"text": "Greet {{name}}."}], variables=["name"])
    ask(shop)
    assert shop.converse(request(), prompt="support").status_code == 400
    tab.sign_in(site.url, shop.key, "#/calls")
    tab.follow("Failed")
    [row] = tab.rows()
    assert (row["Outcome"], "variable" in tab.text("tbody small")) == ("failed: 400", True)
    tab.follow(row["Time (UTC)"])
    assert "variable" in tab.text(".summary")


def test_an_old_calls_links_lead_to_its_own_day(tab, stage):
    stage.publish("One")
    stage.record("old", prompt="support", version=1, key_id="k7f3a")
    stage.clock.advance(10 * DAY)
    tab.sign_in(stage.url, stage.key, "#/call?id=old")
    tab.follow("support@1")
    assert tab.rows("Versions")[0]["Calls"] == "1"
    for name in ("chat", "k7f3a"):
        tab.moving(tab.page.go_back)
        tab.follow(name)
        assert len(tab.rows()) == 1
