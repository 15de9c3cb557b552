"""An address means the same to everyone, a page keeps its place, and there is always a way on."""

import pytest

from cachegate.teams import provisioning

DAY = 86_400
PAGES = ["overview", "fixes", "calls", "prompts", "prompt?name=support", "call?id=one", "conversation?id=talk"]


@pytest.fixture
def observer(stage):
    """Two teams with a call each, and a key of `shop` that sees both."""
    stage.bank_key = stage.new_key("bank", "read")
    stage.publish("One")
    stage.record("one", cost_usd=1, conversation="talk", prompt="support", version=1)
    stage.record("one", cost_usd=2, conversation="talk", team="bank", workload="loans")
    return stage.new_key("shop", "read", "observe")


def test_a_copied_address_has_the_team_and_the_dates(tab, stage, observer):
    tab.sign_in(stage.url, stage.key)
    assert "for shop from 10 Mar to 16 Mar" in tab.text(".summary")
    stage.clock.advance(30 * DAY)
    tab.reload()
    assert tab.tiles()["Spent"] == "$1.00"

    stage.clock.advance(-30 * DAY)
    copied = []
    for page in PAGES:
        tab.open(f"#/{page}")
        copied.append("#" + tab.page.url.partition("#")[2])
    tab.page.get_by_role("button", name="Sign out").click()
    tab.enter(stage.bank_key)
    for address in copied:
        tab.open(address)
        assert ("This address is for the team shop" in tab.text(), "$" in tab.text()) == (True, False), address
    tab.open("#/overview?team=*")
    assert "This address is for all teams" in tab.text()
    tab.follow("Show bank")
    assert (tab.text("h1"), tab.tiles()["Spent"]) == ("Overview of bank", "$2.00")


def test_another_teams_details_are_never_replaced_by_ones_own(tab, stage, observer):
    tab.sign_in(stage.url, observer)
    assert (tab.text("h1"), "team=*" in tab.page.url) == ("Overview of all teams", True)
    tab.choose("Team", "bank")
    for page in ("Prompts", "Calls"):
        tab.follow(page)
        assert ("sees only the calls and prompts of shop" in tab.text(), tab.rows()) == (True, [])


def test_another_team_drops_the_workload_and_back_restores_it(tab, stage, observer):
    tab.sign_in(stage.url, observer, "#/overview?team=bank&workload=loans")
    tab.choose("Team", "shop")
    assert (tab.tiles()["Spent"], tab.texts(".chip")) == ("$1.00", [])
    tab.moving(tab.page.go_back)
    assert (tab.chosen("Team"), tab.text("h1")) == ("bank", "Overview of bank / loans")


def test_a_page_that_was_left_while_loading_does_not_change_the_address(tab, stage, observer):
    waiting = []
    tab.sign_in(stage.url, observer)
    address = tab.page.url
    tab.page.route("**/v1/caller", lambda route: waiting.append(route))
    with tab.page.expect_request("**/v1/caller"):
        tab.page.get_by_role("link", name="Calls", exact=True).click()
    tab.page.go_back()
    tab.settle()
    with tab.page.expect_request_finished():
        waiting[0].continue_()
    tab.page.evaluate("fetch('v1/openapi.json').then(reply => reply.text())")  # By now the page has had its answer.
    assert (tab.page.url, tab.text("h1")) == (address, "Overview of all teams")


def test_a_control_far_down_the_page_stays_under_the_pointer(tab, stage, observer):
    tab.sign_in(stage.url, stage.key)
    tab.page.set_viewport_size({"width": 390, "height": 600})
    tab.page.locator("#Group-Model").scroll_into_view_if_needed()
    place = tab.top_of("#Group-Model")
    tab.follow("Model")
    assert (tab.top_of("#Group-Model"), tab.focused()) == (pytest.approx(place, abs=1), "Model")
    assert tab.page.evaluate("scrollY") > 0


@pytest.mark.parametrize("text_size", ["100%", "200%"])
def test_on_a_phone_no_figure_is_broken_and_nothing_scrolls_sideways(tab, stage, text_size):
    dollars = dict.fromkeys(("cost_usd", "saved_usd", "saved_vs_as_sent_usd", "lost_usd"), 125_264.12)
    miss = {"outcome": "miss", "cause": "shared-inside-block", "lost_tokens": 1}
    stage.publish("One")
    stage.record("one", conversation="talk", prompt="support", version=1, **miss, **dollars)
    tab.page.set_viewport_size({"width": 390, "height": 800})
    tab.sign_in(stage.url, stage.key, "#/prompts?team=shop")
    tab.page.evaluate("size => document.documentElement.style.fontSize = size", text_size)
    broken_amounts = """() => {
        const [texts, broken] = [document.createTreeWalker(document.body, NodeFilter.SHOW_TEXT), []];
        for (let node; (node = texts.nextNode()); ) {
            for (const { index, 0: amount } of node.data.matchAll(/\\$[\\d,]+\\.\\d+/g)) {
                const range = new Range();
                range.setStart(node, index);
                range.setEnd(node, index + amount.length);
                if (range.getClientRects().length > 1) broken.push(node.data);
            }
        }
        return broken;
    }"""
    for page in PAGES:
        tab.open(f"#/{page}")
        assert "$125,264.12" in tab.text() or page == "prompts"
        assert (tab.page.evaluate("document.documentElement.scrollWidth"), tab.page.evaluate(broken_amounts)) == (
            390,
            [],
        ), page


def test_a_bad_address_is_named_plainly_and_the_controls_are_kept(tab, stage, observer):
    tab.sign_in(stage.url, observer)
    for page, words in {
        "overview?since=2026-02-30": "2026-02-30 is not a day",
        "calls?until=yesterday": "yesterday is not a day",
        "fixes?since=2026-02-02&until=2026-02-01": "ends before it starts",
        "overview?since=2000-01-01": "Totals are kept for 400 days",
        "prompt?name=support&since=2000-01-01": "Totals are kept for 400 days",
    }.items():
        tab.open(f"#/{page}")
        assert (words in tab.text(".state"), tab.texts(".failed")) == (True, []), page
        tab.follow("Today")
        assert "$" in tab.text() or "Nothing to fix" in tab.text(), page
    for page, words in {"../main": "no such page", "call": "names no call", "overview?team=bark": "no team"}.items():
        tab.open(f"#/{page}")
        assert (words in tab.text(".state"), tab.texts(".failed"), len(tab.texts("nav a"))) == (True, [], 4), page


def test_a_deleted_team_keeps_its_totals_and_its_key_is_told(tab, stage, observer):
    registry = stage.tables.registry
    provisioning.carry_out(registry, provisioning.plan(registry, {}, delete=["bank"]), "operator")
    tab.sign_in(stage.url, stage.bank_key, "#/overview?team=bank")
    assert (tab.text("h1"), bool(tab.text("[role=alert]"))) == ("Sign in", True)
    tab.enter(observer)
    assert (tab.tiles()["Spent"], "was deleted" in tab.text(".notice"), tab.texts(".failed")) == ("$2.00", True, [])
    tab.choose("Team", "shop")


def test_purged_versions_are_passed_over_or_named(tab, stage):
    for content in ("One", "Two", "Three"):
        stage.publish(content)
    stage("DELETE /v1/prompts/support/versions/3")
    tab.sign_in(stage.url, stage.key, "#/prompt?name=support")
    assert tab.texts("mark") == ["One", "Two"]
    tab.choose("To", "version 3, purged")
    assert ("was purged" in tab.text(".state"), tab.texts(".failed")) == (True, [])
    for version in (1, 2):
        stage(f"DELETE /v1/prompts/support/versions/{version}")
    tab.open("#/prompt?name=support")
    assert ("was purged" in tab.text(".state"), tab.texts(".failed"), len(tab.rows("History"))) == (True, [], 6)


@pytest.mark.parametrize(("status", "route"), [(200, "caller"), (401, "caller"), (200, "usage"), (502, "usage")])
def test_a_proxys_page_is_named_and_the_controls_are_kept(tab, stage, status, route):
    stage.record("one")
    tab.sign_in(stage.url, stage.key)
    tab.page.route(f"**/v1/{route}*", lambda route: route.fulfill(status=status, body="<!doctype html><p>Log in"))
    tab.follow("30 days")
    assert "A proxy or a sign-in page may be in the way" in tab.text()
    tab.page.unroute_all()
    tab.follow("Today")
    assert tab.tiles()["Spent"] == "$0.50"
