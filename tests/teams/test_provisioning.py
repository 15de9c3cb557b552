"""`teams apply`, `export`, `delete` and `history`, the settings for keys, and `cachegate token`."""

import getpass
import json
import uuid
from pathlib import Path

import boto3
import pytest
from botocore.stub import Stubber

from cachegate.cli import operator
from cachegate.errors import Conflict, Unauthenticated
from cachegate.local import sqlite
from cachegate.prompts.repository import PromptRepository
from cachegate.prompts.team_erasure import erase_team
from cachegate.storage import dynamodb
from cachegate.teams import directory, history, keys, provisioning, teams_file
from cachegate.teams.authenticator import Authenticator
from cachegate.teams.directory import Team
from tests.support.gateway import Client, running
from tests.support.issuer import ROLE
from tests.teams.test_commands import _in_an_empty_folder, run, view  # noqa: F401

HELLO = {"messages": [{"role": "user", "content": [{"text": "Hello"}]}]}
IDENTITY = """
[[teams.search.identities]]
issuer = "https://issuer.example.com"
audience = "cachegate"
subject = "role/search-*"
"""
FILE = f"""
[teams.search]
budget = 500
rate = 600
concurrency = 40
models = ["nova-pro"]
holdout = 10
role = "arn:aws:iam::444455556666:role/bedrock"
{IDENTITY}scopes = ["read", "invoke"]
defaults = {{ cachegate-ttl = "1h" }}

[teams."ads.eu"]
budget = 12.5
"""
SHOWN = "role/search-* from https://issuer.example.com for cachegate (invoke, read, cachegate-ttl=1h)"


def apply_file(text, *options, ok=True):
    Path("teams.toml").write_bytes(text if isinstance(text, bytes) else text.encode())
    return run("teams", "apply", "teams.toml", *options, ok=ok)


def names():
    return [team["name"] for team in view("teams", "list")]


def test_apply_shows_its_steps_and_can_be_run_twice():
    shown = apply_file(FILE, "--dry-run")
    assert shown.splitlines() == [
        "create search",
        "  budget: none -> 500",
        "  rate: none -> 600",
        "  concurrency: none -> 40",
        "  models: any -> amazon.nova-pro-v1:0",
        "  holdout: none -> 10",
        "  role: none -> arn:aws:iam::444455556666:role/bedrock",
        f"  add identity {SHOWN}",
        "create ads.eu",
        "  budget: none -> 12.5",
    ]
    assert names() == view("teams", "history") == []
    assert apply_file(FILE) == shown
    assert apply_file(b"\xef\xbb\xbf" + FILE.replace("\n", "\r\n").encode()) == ""
    assert apply_file(run("teams", "export"), "--prune") == ""
    assert (names(), len(view("teams", "history"))) == (["ads.eu", "search"], 2)


def test_the_file_undoes_changes_by_hand_but_not_the_planning_switch():
    apply_file(FILE)
    run("teams", "set", "ads.eu", "--rate", "5", "--budget", "20", "--planning", "off")
    assert json.loads(apply_file(FILE, "--json")) == [
        {"action": "change", "team": "ads.eu", "details": ["budget: 20 -> 12.5", "rate: 5 -> none"]}
    ]
    assert "planning: off -> on" in apply_file(FILE + "planning = true")


def test_a_team_is_removed_only_when_asked():
    apply_file(FILE)
    for options in ([], ["--prune", "--dry-run"]):
        apply_file("[teams.new]", *options)
        assert names() == ["ads.eu", "new", "search"]
    assert "role/search-*" in run("teams", "export")
    assert "delete them all" in apply_file("[teams]", "--prune", ok=False)
    assert f"delete search\n  remove identity {SHOWN}" in apply_file("[teams.new]", "--prune")
    assert run("teams", "export") == "[teams.new]\n"


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("", "It needs `teams`"),
        ("[team.a]", "no setting `team`"),
        ("[teams.a]\nbudget = 1,500", "line 3"),
        ("[teams.a]\nbuget = 5", "teams.a: There is no setting `buget`"),
        ("[teams.a]\nbudget = '5'", "Expected a number, got text in quotes, at `budget`."),
        ("[teams.a]\nbudget = nan", "teams.a: A budget must be"),
        ("[teams.a]\nrate = true", "Expected a whole number, got true or false, at `rate`."),
        ("[teams.a]\nmodels = 'nova-pro'", "Expected a list in square brackets, got text in quotes, at `models`."),
        (IDENTITY.replace("[[", "[").replace("]]", "]"), "[[double brackets]], at `identities`."),
        (IDENTITY.replace(".com", ".com/.well-known/openid-configuration"), "leave out /.well-known/"),
        (
            IDENTITY.replace("issuer.example.com", "a1.tokens.sts.global.api.aws").replace("role/", "*:assumed-role/"),
            "STS's tokens name the role",
        ),
        ("[teams.a]\nmodels = []", "ambiguous"),
        ("[teams.a]\nmodels = ['nova-por']", "amazon.nova-pro-v1:0"),
        ("[teams.'a#b']", "cannot be a team's name"),
        pytest.param("#" * 2**20, "at most 1,048,576 bytes", id="huge"),
        (IDENTITY.replace("https", "http"), "teams.search: identity 1: 'http://issuer.example.com' must be an https"),
        (IDENTITY.replace("https://", ""), "must be an https URL"),
        (IDENTITY.replace('audience = "cachegate"', ""), "It needs `audience`"),
        (IDENTITY.replace("cachegate", "*"), "Only the subject"),
        (IDENTITY.replace("role/search-*", ""), "The subject must be"),
        (IDENTITY + "scopes = ['admin']", "one or more of the scopes"),
        (IDENTITY + "defaults.cachegate-ttl = '2h'", "must be auto, 5m or 1h"),
        (IDENTITY + IDENTITY + "jwks_uri = 'https://keys.example.com'", "same jwks_uri"),
        (
            IDENTITY.replace("teams.search", "teams.a").replace("role/search-*", "*-api").replace("cachegate", "other"),
            "both 'role/search-*' of the team search and '*-api' of the team a",
        ),
        (
            IDENTITY.replace("issuer.example", "token.actions.githubusercontent").replace("role/search-", "repo:acme"),
            "name your organization in full",
        ),
    ],
)
def test_a_bad_file_names_its_cause_and_changes_nothing(text, message):
    apply_file(IDENTITY)
    assert message in apply_file(f"[teams.sound]\n{text}" if text else "", ok=False)
    assert len(view("teams", "history")) == 1


def test_a_default_that_is_a_number_needs_no_quotes():
    assert "(invoke, cachegate-hold=5)" in apply_file(IDENTITY + "defaults.cachegate-hold = 5")
    assert apply_file(run("teams", "export")) == ""


def test_a_file_in_another_encoding_is_told_so():
    assert "Save it as UTF-8" in apply_file(FILE.encode("utf-16"), ok=False)


def test_two_operators_cannot_give_one_subject_to_two_teams(tables, apply):
    Path("a.toml").write_text(IDENTITY.replace("teams.search", "teams.ads"))
    overtaken = provisioning.plan(tables.registry, teams_file.read(Path("a.toml"), loopback=False))
    apply(tables.registry, IDENTITY)
    with pytest.raises(Conflict):
        provisioning.carry_out(tables.registry, overtaken, "a test")
    assert list(directory.team_items(tables.registry)) == [change.team for change in history.changes(tables.registry)]


def test_more_teams_than_one_transaction_holds(table, apply, monkeypatch):
    monkeypatch.setattr(history, "_PAGE", 7)
    apply(table, "".join(IDENTITY.replace("search", f"t{number}") for number in range(120)))
    assert len(directory.list_teams(table)) == len(list(history.changes(table))) == 120


def test_a_deleted_team_keeps_its_usage_and_leaves_nothing_to_the_next(issuer):
    apply_file("[teams.finance]\n" + issuer.identity())
    key = run("keys", "create", "search", "--scope", "invoke", "--scope", "manage").strip()
    observer = run("keys", "create", "finance", "--scope", "observe").strip()
    with running(tables=sqlite.open_tables(Path(".cachegate"))) as gateway:
        old, by_token = Client(gateway.url, key), Client(gateway.url, issuer.token())
        old.publish("greeter", system=[{"text": "The old team's words."}])
        assert [each.converse(HELLO, prompt="greeter").status_code for each in (old, by_token)] == [200, 200]

        run("teams", "delete", "search")
        assert [each.converse(HELLO).status_code for each in (old, by_token)] == [403, 403]
        assert (names(), [each["status"] for each in view("keys", "list")]) == (["finance"], ["active", "revoked"])
        [totals] = Client(gateway.url, observer).get("/v1/usage", by="team")["items"]
        assert (totals["key"], totals["requests"]) == ("search", 2)
        assert gateway.services.tables.registry.query("prompts#search") == []
        assert "no team search" in run("keys", "create", "search", ok=False)
        run("teams", "delete", "search")

        run("teams", "create", "search")
        assert view("keys", "list", "search") == []
        new = Client(gateway.url, run("keys", "create", "search", "--scope", "invoke", "--scope", "manage").strip())
        gateway.clock.advance(60)
        assert [each.converse(HELLO).status_code for each in (old, by_token, new)] == [403, 403, 200]
        assert (new.get("/v1/prompts")["items"], new.converse(HELLO, prompt="greeter").status_code) == ([], 404)
        assert new.publish("greeter", system=[{"text": "The new team's words."}]) == 1
        new.converse(HELLO, prompt="greeter")
        assert gateway.sent["system"][0] == {"text": "The new team's words."}
        messages = {"model": "claude-sonnet-4-6", "max_tokens": 9, "messages": [{"role": "user", "content": "Hi"}]}
        for path, body in [
            ("/v1/messages", messages),
            ("/v1/messages/count_tokens", messages),
            ("/v1/chat/completions", messages),
            ("/model/anthropic.claude-sonnet-4-6/count-tokens", {"input": {"converse": HELLO}}),
        ]:
            new.http.post(path, json=body, headers={"x-cachegate-prompt": "greeter"}).raise_for_status()
            assert "old team" not in json.dumps(gateway.sent)


def test_a_new_team_reads_nothing_of_the_deleted_one_whose_name_it_took():
    apply_file("[teams.finance]\n[teams.search]\ntags = ['customer']")
    observer = run("keys", "create", "finance", "--scope", "observe").strip()
    folder = Path(".cachegate")
    with running(tables=sqlite.open_tables(folder), fixed_keys={"old": "search", "new": "search"}) as gateway:
        old = Client(gateway.url, "old")
        calls = [old.converse(HELLO, conversation="ours", **tags) for tags in ({}, {"tags": "customer=initech"})]
        run("teams", "delete", "search")
        assert Client(gateway.url, observer).get("/v1/caller")["deletedTeams"] == ["search"]
        assert view("teams", "create", "search", "--tag", "customer")["spentUsd"] == 0
        gateway.clock.advance(3600)

        new = Client(gateway.url, "new")
        assert (new.get("/v1/requests")["items"], new.get("/v1/usage")["items"]) == ([], [])
        for path in (f"requests/{calls[0].headers['x-cachegate-request-id']}", "conversations/ours"):
            assert new.http.get(f"/v1/{path}").status_code == 404
        assert new.record(new.converse(HELLO))["team"] == "search"
        assert old.http.get("/v1/prompts").status_code == 401
        rows = Client(gateway.url, observer).get("/v1/usage", by="team")["items"]
        assert {row["key"]: row["requests"] for row in rows} == {"search~0": 2, "search": 1}
        assert "initech" not in str(Client(gateway.url, observer).get("/v1/usage", by="tag:customer"))
    with running(tables=sqlite.open_tables(folder), fixed_keys={"old": "search"}, clock=gateway.clock) as restarted:
        assert Client(restarted.url, "old").http.get("/v1/prompts").status_code == 401


def test_erasing_a_team_leaves_none_of_its_text_and_all_of_another_s(table, clock):
    for team in ("search", "ads"):
        PromptRepository(table, team, "key", clock, note=team).publish("prompt", "p", {"system": [{"text": team}]})
    written = {put.key for method, *more in table.calls if method in ("write", "transact") for put in more[0]}
    assert erase_team(table, "search", clock()) == 1
    left = repr([item for item in table.get(list(written)).values() if item])
    assert ("search" in left, '{"text":"ads"}' in left) == (False, True)


def test_a_key_that_escaped_revocation_is_refused_all_the_same(table, clock):
    directory.create_team(table, Team("search"))
    _, secret = keys.create_key(table, "search", clock())
    provisioning.carry_out(table, provisioning.plan(table, {}, delete=["search"]), "a test")
    for headers in ({"x-api-key": secret}, {"x-api-key": "fixed"}):
        with pytest.raises(Unauthenticated, match="was deleted"):
            Authenticator(table, clock, {"fixed": "search"}).authenticate(headers, None)
    directory.create_team(table, Team("search"))
    with pytest.raises(Unauthenticated, match="was deleted"):
        Authenticator(table, clock).authenticate({"x-api-key": secret}, None)


def test_every_change_is_in_the_history_and_no_secret_is():
    run("teams", "create", "search", "--rate", "60")
    run("teams", "set", "search", "--rate", "90")
    run("teams", "set", "search", "--rate", "90")
    run("teams", "set", "--all", "--planning", "off")
    old = view("keys", "create", "search", "--note", "CI")
    new = view("keys", "rotate", old["secret"])
    run("keys", "expire", old["id"], "--at", "2099-01-31")
    run("keys", "revoke", old["secret"])
    run("teams", "delete", "search")
    changes = view("teams", "history")[::-1]
    assert [(change["action"], change["key"]) for change in changes] == [
        *[(f"{verb} team", None) for verb in ("create", "change")],
        ("change all teams", None),
        *[(f"{verb} key", old["id"]) for verb in ("create", "rotate", "expire", "revoke")],
        ("delete team", None),
        ("revoke key", new["id"]),
    ]
    assert (changes[1]["detail"], changes[5]["detail"]) == ("rate: 60 -> 90", "ends: 2099-01-31T00:00:00Z")
    assert {change["by"] for change in changes} == {f"local:{getpass.getuser()}"}
    assert old["secret"][-48:] not in run("teams", "history")
    assert view("teams", "history", "search", "--limit", "2") == changes[:-3:-1]
    assert "no team serach" in run("teams", "delete", "serach", ok=False)


@pytest.fixture
def environment(moto_url, monkeypatch):
    monkeypatch.setenv("AWS_ENDPOINT_URL", moto_url)
    name = uuid.uuid4().hex
    dynamodb.open_tables(f"cachegate-{name}-registry", f"cachegate-{name}-activity", create=True)
    return name


def test_in_an_environment(environment, issuer, monkeypatch):
    where = "--env", environment
    assert "must be an https URL" in apply_file(issuer.identity(), *where, ok=False)
    apply_file(FILE, *where)
    assert apply_file(FILE, *where) == ""
    assert view("teams", "history", *where)[0]["by"] == boto3.client("sts").get_caller_identity()["Arn"]

    clients = {service: Stubber(boto3.client(service)) for service in ("sts", "lambda")}
    monkeypatch.setattr(operator, "_aws_client", lambda service: clients[service].client)
    clients["sts"].add_client_error("get_caller_identity")
    clients["lambda"].add_response(
        "get_function_configuration",
        {"Environment": {"Variables": {"CACHEGATE_MAX_KEY_DAYS": "30"}}},
        {"FunctionName": f"cachegate-{environment}-admin"},
    )
    with clients["sts"], clients["lambda"]:
        assert view("keys", "create", "search", *where)["expires"]
    assert view("teams", "history", *where)[0]["by"] == "access key testing"


def test_the_gateway_ends_keys_as_its_settings_say(table, clock, issuer, apply):
    def call(secret, days):
        auth = Authenticator(table, clock, max_key_days=days, loopback_issuers=True)
        return auth.authenticate({"x-api-key": secret}, None)

    apply(table, issuer.identity())
    _, secret = keys.create_key(table, "search", clock())
    with pytest.raises(Unauthenticated, match=r"no API keys.*cachegate token"):
        call(secret, 0)
    assert call(issuer.token(), 0).subject == ROLE
    clock.advance(30 * 86400 - 1)
    assert call(secret, 30).team == "search"
    clock.advance(1)
    with pytest.raises(Unauthenticated, match="expired"):
        call(secret, 30)


def test_the_commands_keep_to_the_settings(monkeypatch, clock):
    monkeypatch.setattr("time.time", clock)
    run("teams", "create", "search")
    lasting = view("keys", "create", "search")["id"]
    monkeypatch.setenv("CACHEGATE_MAX_KEY_DAYS", "7")
    shown = [*view("keys", "list"), view("keys", "create", "search"), view("keys", "rotate", lasting)]
    assert {key["expires"] for key in shown} == {"2027-01-01T12:00:00Z"}
    for line in ("create search --expires never", f"rotate {lasting} --expires 8d", f"expire {lasting} --at 8d"):
        assert "7 days at most" in run("keys", *line.split(), ok=False)
    monkeypatch.setenv("CACHEGATE_MAX_KEY_DAYS", "0")
    for line in ("create search", f"rotate {lasting}"):
        assert "forbid keys" in run("keys", *line.split(), ok=False)
    assert view("keys", "revoke", lasting)["status"] == "revoked"


def test_token_prints_one_that_the_gateway_takes(issuer, apply, monkeypatch):
    monkeypatch.setenv("AWS_ENDPOINT_URL_STS", issuer.url)
    apply(registry := sqlite.open_tables(None).registry, issuer.identity())
    auth = Authenticator(registry, loopback_issuers=True)
    assert auth.authenticate({"x-api-key": run("token")}, "invoke").subject == ROLE

    issuer.session_seconds = 300
    shown = view("token", "--audience", "other")
    assert (shown["issuer"], shown["subject"], shown["audience"]) == (issuer.url, ROLE, "other")
    assert [request["DurationSeconds"] for request in issuer.sts_requests] == ["900", "900", "450", "225"]
    issuer.session_seconds = 59
    assert "Sign in again" in run("token", ok=False)
    issuer.sts_error = "OutboundWebIdentityFederationDisabledException"
    assert "enable-outbound-web-identity-federation" in run("token", ok=False)
    monkeypatch.delenv("AWS_DEFAULT_REGION")
    assert "Give --region" in run("token", ok=False)
