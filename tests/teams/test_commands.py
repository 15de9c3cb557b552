import json
import time
import uuid

import pytest
from click.testing import CliRunner

from cachegate.cli import main
from cachegate.errors import Unauthenticated
from cachegate.local import sqlite
from cachegate.storage import dynamodb
from cachegate.storage.table import Put
from cachegate.teams import directory, keys
from cachegate.teams.authenticator import Authenticator, Caller
from cachegate.teams.directory import Limits


@pytest.fixture(autouse=True)
def _in_an_empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def run(*arguments, ok=True):
    result = CliRunner().invoke(main, arguments, catch_exceptions=False)
    assert (result.exit_code == 0) == ok, result.output
    return result.stdout if ok else result.stderr


def view(*arguments):
    return json.loads(run(*arguments, "--json"))


@pytest.mark.parametrize("option", [None, "--data", "--dynamodb", "--env"])
def test_a_key_from_the_command_line_opens_the_gateway(option, tmp_path, moto_url, monkeypatch):
    team, where = f"team-{uuid.uuid4().hex}", ()
    if option is None:
        registry = sqlite.open_tables(tmp_path / ".cachegate").registry
    elif option == "--data":
        where, registry = (option, "elsewhere"), sqlite.open_tables(tmp_path / "elsewhere").registry
    elif option == "--dynamodb":
        where = option, moto_url
        registry = dynamodb.open_tables("cachegate-registry", "cachegate-activity", endpoint=moto_url).registry
    else:
        monkeypatch.setenv("AWS_ENDPOINT_URL", moto_url)
        where = option, "dev"
        registry = dynamodb.open_tables("cachegate-dev-registry", "cachegate-dev-activity", create=True).registry

    run("teams", "create", team, "--rate", "1,200", "--budget", "$1,500.25", "--model", "amazon.*, meta.b:0", *where)
    secret = run("keys", "create", team, "--scope", "Observe", "--default", "Cachegate-TTL = 1h", *where).strip()
    caller = Authenticator(registry).authenticate({"x-api-key": secret}, "observe")
    assert (caller.limits, caller.defaults) == (
        Limits(("amazon.*", "meta.b:0"), 1200, 1500.25),
        {"cachegate-ttl": "1h"},
    )

    assert "revoked" in run("keys", "revoke", caller.key_id.upper(), *where)
    with pytest.raises(Unauthenticated, match="revoked"):
        Authenticator(registry).authenticate({"x-api-key": secret}, None)


def test_set_changes_only_what_is_named():
    run("teams", "create", "search", "--rate", "60", "--budget", "5", "--model", "meta.a")
    assert view("teams", "set", "search", "--rate", "None", "--planning", "OFF") == {
        "name": "search",
        "planning": False,
        "planningForAll": True,
        "models": ["meta.a"],
        "requestsPerMinute": None,
        "concurrency": None,
        "monthlyBudgetUsd": 5,
        "holdoutPercent": 0,
        "role": None,
        "tags": [],
        "spentUsd": 0,
    }
    run("teams", "set", "search", "--model", "any", "--planning", "on")
    run("teams", "set", "--all", "--planning", "off")
    assert " ".join(run("teams", "list").splitlines()[1].split()) == "search off for all - $5.0000 $0.0000 any"


def test_a_holdout_and_a_role_reach_the_call(tmp_path):
    role = "arn:aws:iam::111122223333:role/search/bedrock"
    run("teams", "create", "search", "--holdout", "10%", "--role", role)
    headers = {"x-api-key": run("keys", "create", "search", "--scope", "read").strip()}
    registry = sqlite.open_tables(tmp_path / ".cachegate").registry
    caller = Authenticator(registry).authenticate(headers, "read")
    assert (caller.holdout, caller.role) == (10, role)
    assert {"10%", role} <= set(run("teams", "list").split())

    run("teams", "set", "search", "--holdout", "none", "--role", "None")
    caller = Authenticator(registry).authenticate(headers, "read")
    assert (caller.holdout, caller.role) == (0, None)


def test_tags_reach_the_call_and_the_teams_file(tmp_path):
    run("teams", "create", "search", "--tag", "Feature", "--tag", "customer, feature")
    headers = {"x-api-key": run("keys", "create", "search").strip()}
    registry = sqlite.open_tables(tmp_path / ".cachegate").registry
    assert Authenticator(registry).authenticate(headers, None).tags == ("customer", "feature")
    (tmp_path / "teams.toml").write_text(run("teams", "export"))
    assert view("teams", "set", "search", "--tag", "none")["tags"] == []
    assert "tags: none -> customer, feature" in run("teams", "apply", "teams.toml")


@pytest.mark.parametrize("name", ["nova-pro", "Nova-Pro", "us.nova-pro", "nova-*", "amazon.nova-pro-v1:0"])
def test_a_short_name_allows_its_model(name):
    caller = Caller("search", limits=Limits(tuple(view("teams", "create", "search", "--model", name)["models"])))
    assert caller.may_call(["us.amazon.nova-pro-v1:0", "amazon.nova-pro-v1:0"])
    assert not caller.may_call(["anthropic.claude-sonnet-4-6"])


def test_rotating_keeps_what_a_key_may_do():
    run("teams", "create", "search")
    old = view("keys", "create", "search", "--scope", "manage", "--default", "cachegate-cache=off", "--note", "검색")
    new = view("keys", "rotate", old["secret"], "--overlap", "0")
    assert (new["scopes"], new["defaults"], new["note"]) == (["manage"], {"cachegate-cache": "off"}, "검색")
    assert {key["id"]: key["status"] for key in view("keys", "list")} == {old["id"]: "expired", new["id"]: "active"}
    assert new["secret"] not in run("keys", "list", "search") + run("keys", "list", "--json")
    assert view("keys", "expire", old["id"], "--at", "never")["status"] == "active"
    run("keys", "revoke", old["id"])
    assert "revoked for good" in run("keys", "expire", old["id"], "--at", "1d", ok=False)


def test_rotating_keeps_the_lifetime(monkeypatch, clock):
    monkeypatch.setattr(time, "time", clock)
    run("teams", "create", "search")
    ending, lasting = (view("keys", "create", "search", "--expires", when)["id"] for when in ("90d", "never"))
    clock.advance(80 * 86400)
    for _ in ("the first rotation", "has moved the old keys' ends"):
        assert view("keys", "rotate", ending)["expires"] == "2027-06-13T12:00:00Z"
        assert view("keys", "rotate", lasting)["expires"] is None
    assert view("keys", "rotate", ending, "--expires", "never")["expires"] is None
    run("keys", "expire", ending)
    assert view("keys", "rotate", ending)["expires"] == "2027-06-13T12:00:00Z"
    run("keys", "expire", lasting, "--at", "10d")
    assert view("keys", "rotate", lasting)["expires"] == "2027-06-13T12:00:00Z"


def test_a_key_that_was_stored_without_its_lifetime_keeps_it_too(tables, clock):
    directory.create_team(tables.registry, directory.Team("search"))
    keys.create_key(tables.registry, "search", clock(), ends=int(clock()) + 500)
    [(key, item)] = tables.registry.query("keys")
    del item["lifetime"]
    tables.registry.write([Put(key, item)])
    assert keys.rotate_key(tables.registry, key.sk, clock() + 100, overlap=0)[1].ends == clock() + 600


@pytest.mark.parametrize(
    "when", ["2099-01-31", " 2099-01-31t00:00z", "2099-01-31T09:00:00+09:00", "2099-01-31 00:00:00 UTC", "20990131"]
)
def test_spellings_of_a_time(when):
    run("teams", "create", "search")
    assert view("keys", "create", "search", "--expires", when)["expires"] == "2099-01-31T00:00:00Z"


def test_a_span_counts_from_now(monkeypatch):
    monkeypatch.setattr(time, "time", lambda: 1_798_200_000.0)
    run("teams", "create", "search")
    assert view("keys", "create", "search", "--expires", "7D")["expires"] == "2027-01-01T12:00:00Z"


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("teams create search", "already exists"),
        ("teams create a#b", "cannot be a team's name"),
        ("teams create new --rate 0", "from 1 to"),
        ("teams create new --budget 12,50", "write it like 1500 or 12.50"),
        ("teams create new --budget nan", "write it like"),
        ("teams create new --model amazon.[a]", "not a model id"),
        ("teams create new --model nova-por", "amazon.nova-pro-v1:0"),
        ("teams set search --holdout 101", "from 0 to 100"),
        ("teams set search --holdout 0.1", "write it like 10"),
        ("teams set search --role bedrock", "not a role's ARN"),
        ("teams set search --tag customer=acme", "Give the name alone"),
        ("teams set search --tag a,b,c,d,e,f,g,h,i,j,k", "at most 10 tags"),
        ("teams set search --concurrency 0", "from 1 to"),
        ("keys create search --budget -5", "write it like 1500"),
        ("teams set serach --rate 5", "no team serach"),
        ("teams set search", "give a setting"),
        ("teams set --all --rate 5 --planning on", "--planning alone"),
        ("teams list --env dev --data x", "only one of"),
        ("teams list --dynamodb=", "must start with http"),
        ("teams list --env=", "letters, digits and dashes"),
        ("keys create serach", "no team serach"),
        ("keys create search --default cachegate-ttl=2h", "must be auto, 5m or 1h"),
        ("keys create search --default ttl", "cachegate-ttl=1h"),
        ("keys create search --expires 01/02/2099", "write it like"),
        ("keys create search --expires 3M", "write it like"),
        ("keys create search --expires 2020-01-01", "in the future"),
        ("keys create search --note \x1b[2J", "printable"),
        ("keys revoke 0123456789ab", "no such key"),
    ],
)
def test_bad_input_names_its_cause_and_stores_nothing(arguments, message):
    run("teams", "create", "search")
    before = view("teams", "list")
    assert message in run(*arguments.split(" "), ok=False)
    assert (view("teams", "list"), view("keys", "list")) == (before, [])
