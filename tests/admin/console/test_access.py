"""Signing in, what each key sees, and users' text."""

import pytest

from cachegate.teams import directory, keys
from tests.admin.console.browser import PHONE
from tests.support.gateway import KEY, OTHER_KEY, Client, running

HTML = '<img src=x onerror="document.title=1"><u>&amp;' + "w" * 70
TAG = "<u>a&b=c#d</u>"


@pytest.fixture(scope="module")
def gateway():
    with running() as gateway:
        registry = gateway.services.tables.registry
        for team in ("acme", "finance"):
            directory.create_team(registry, directory.Team(team, tags=("customer",)))
        gateway.new_key = lambda team, *scopes, note="": keys.create_key(
            registry, team, gateway.clock(), scopes=scopes, note=note
        )[1]
        acme = Client(gateway.url, gateway.new_key("acme", "invoke", "manage", note=HTML))
        acme.publish("private", system=[{"text": HTML}], note=HTML, source=HTML)
        for minute in range(2):
            body = {
                "system": [{"text": f"It is minute {minute}."}, {"text": "A rule. " * 5000}],
                "messages": [{"role": "user", "content": [{"text": "Hello"}]}],
            }
            gateway.call = acme.record(
                acme.converse(body, workload=HTML, conversation=f"a/b?{HTML}#c", tags=f"customer={TAG}")
            )
        yield gateway


def test_users_text_stays_text_and_fits_a_phone(tab, gateway):
    def check():
        assert HTML in tab.text()
        assert tab.page.locator("main img, u").count() == 0
        assert tab.page.evaluate("document.documentElement.scrollWidth") == PHONE["width"]

    tab.page.set_viewport_size(PHONE)
    tab.sign_in(gateway.url, gateway.new_key("acme", "read", note=HTML))
    assert HTML in tab.text("header")
    check()
    for name in (
        HTML,
        "See what to fix",
        "See the calls",
        gateway.call["time"][:19].replace("T", " "),
        f"a/b?{HTML}#c",
    ):
        tab.follow(name)
        check()
    assert len(tab.rows("All turns, newest first")) == 2
    tab.open("#/overview?group=tag:customer")
    tab.follow(TAG)
    assert TAG in tab.text("h1")
    check()
    tab.open("#/prompt?name=private")
    check()
    assert HTML in tab.text(".diff")


def test_one_team_never_sees_anothers(tab, gateway):
    tab.sign_in(gateway.url, KEY)
    tab.page.get_by_role("button", name="Sign out").click()
    assert (HTML in tab.text("body"), tab.page.evaluate("sessionStorage.length + localStorage.length")) == (False, 0)
    tab.enter(OTHER_KEY)
    assert "No calls from" in tab.text()
    for page, words in {
        "fixes": "No calls from",
        "calls": "No such calls",
        "prompts": "No stored prompts",
        "overview?team=acme": "This address is for the team acme",
        f"call?id={gateway.call['id']}": "This team has no request with that id.",
        "prompt?name=private": "There is no prompt private.",
    }.items():
        tab.open(f"#/{page}")
        assert (words in tab.text(), HTML in tab.text()) == (True, False), page


def test_an_observer_sees_every_teams_totals_and_no_calls(tab, gateway):
    tab.sign_in(gateway.url, gateway.new_key("finance", "observe"), "#/fixes")
    assert tab.page.locator("nav a").all_inner_texts() == ["Overview", "What to fix"]
    assert f"acme / {HTML}" in tab.text()
    assert (tab.page.locator(".fixes a").count(), gateway.call["fix"] in tab.text()) == (0, False)


def test_a_key_that_cannot_be_used_is_told_why_and_a_shared_link_outlasts_it(tab, gateway):
    tab.sign_in(gateway.url, "“quoted”", f"#/call?id={gateway.call['id']}")
    assert "That is not a key" in tab.text("[role=alert]")
    tab.enter("wrong")
    assert tab.text("[role=alert]") == Client(gateway.url, "wrong").http.get("/v1/caller").json()["detail"]
    tab.enter(gateway.new_key("acme", "invoke"))
    assert "can only call models" in tab.text("[role=alert]")
    tab.enter(f" {gateway.new_key('acme', 'read')} ")
    tab.reload()
    assert gateway.call["id"] in tab.text()


def test_a_revoked_key_is_signed_out(tab, gateway):
    tab.sign_in(gateway.url, key := gateway.new_key("acme", "read"))
    keys.revoke_key(gateway.services.tables.registry, key)
    gateway.clock.advance(61)
    tab.follow("Calls")
    assert (tab.text("h1"), tab.page.evaluate("sessionStorage.length")) == ("Sign in", 0)
