"""Deleting a team and revoking a key reach warm instances at once. No time passes, unless a test says so."""

import re
from contextlib import redirect_stderr
from io import StringIO
from itertools import product
from pathlib import Path
from types import SimpleNamespace

import pytest

from cachegate import routes
from cachegate.admin.app import ROUTES as ADMIN_ROUTES
from cachegate.cli import operator
from cachegate.local import sqlite
from cachegate.storage.table import Tables
from cachegate.teams import keys
from tests.support.bodies import request, user
from tests.support.gateway import SONNET, Client, running
from tests.support.tables import Watched
from tests.teams.test_commands import _in_an_empty_folder, run  # noqa: F401
from tests.teams.test_provisioning import apply_file

HELLO = {"messages": [{"role": "user", "content": [{"text": "Hello"}]}]}
MESSAGES = {"model": "claude-sonnet-4-6", "max_tokens": 9, "messages": [{"role": "user", "content": "Hello"}]}
UNPLANNED = "/model/amazon.titan-embed-text-v2:0/invoke"
REQUESTS = [
    *(
        (route.method, re.sub(r"\{.*?\}", "1", route.path.replace("{model:path}", SONNET)))
        for route in (*routes.ROUTES, *ADMIN_ROUTES)
    ),
    ("POST", UNPLANNED),
]


def new_key(team):
    return run("keys", "create", team, *(f"--scope={scope}" for scope in keys.SCOPES)).strip()


@pytest.fixture
def warm(issuer):
    """Two instances that have each served every secret."""
    apply_file("[teams.ads]\n" + issuer.identity(scopes=keys.SCOPES))
    secrets = SimpleNamespace(
        key=new_key("search"), sibling=new_key("search"), token=issuer.token(), ads=new_key("ads")
    )
    tables = Tables(*map(Watched, sqlite.open_tables(Path(".cachegate"))))
    with running(tables=tables) as first, running(tables=tables, bedrock=first.bedrock, clock=first.clock) as second:
        assert statuses([first, second], *vars(secrets).values()) == {200}
        yield SimpleNamespace(instances=[first, second], bedrock=first.bedrock, tables=tables, **vars(secrets))


def send(instance, secret, method="POST", path=f"/model/{SONNET}/converse"):
    body = None if method == "GET" else HELLO if "/converse" in path else MESSAGES
    return instance.http.request(method, path, json=body, headers={"authorization": f"Bearer {secret}"})


def statuses(instances, *secrets):
    return {send(instance, secret).status_code for instance, secret in product(instances, secrets)}


def assert_refused_on_every_route(warm, reason, *secrets):
    def traces():
        return len(warm.bedrock.received), [len(instance.metrics) for instance in warm.instances]

    before = traces()
    for instance, secret, route in product(warm.instances, secrets, REQUESTS):
        reply = send(instance, secret, *route)
        assert (reply.status_code in (401, 403), reason in reply.text) == (True, True), (route, reply.text)
    assert traces() == before


def test_a_deleted_team_is_refused_at_once(warm):
    run("teams", "delete", "search")
    assert_refused_on_every_route(warm, "The team search was deleted", warm.key, warm.token)
    assert statuses(warm.instances, warm.ads) == {200}

    run("teams", "create", "search")
    assert statuses(warm.instances, new_key("search")) == {200}
    assert statuses(warm.instances, warm.key, warm.token) == {403}


def test_a_pruned_team_is_refused_at_once(warm):
    apply_file("[teams.ads]", "--prune")
    assert statuses(warm.instances, warm.key, warm.token) == {403}


def test_a_revoked_key_is_refused_at_once(warm):
    run("keys", "revoke", warm.key)
    assert_refused_on_every_route(warm, "is revoked", warm.key)
    assert statuses(warm.instances, warm.sibling, warm.token) == {200}

    run("keys", "revoke", warm.sibling)
    assert statuses(warm.instances, warm.key, warm.sibling) == {403}


def test_a_revoked_key_uses_none_of_its_teams_limits_and_learns_nothing(warm):
    instance = warm.instances[0]
    Client(instance.url, warm.sibling).publish("greeter", system=[{"text": "{{plan}}"}], variables=["plan"])
    run("teams", "set", "search", "--rate", "3", "--model", "claude-sonnet-*")
    instance.clock.advance(60)
    revoked = Client(instance.url, warm.key)
    revoked.get("/v1/caller")
    run("keys", "revoke", warm.key)
    recorded = len(instance.metrics)
    for reply in [
        *(revoked.converse(HELLO) for _ in range(4)),
        *(revoked.converse(HELLO, prompt=name) for name in ("greeter", "absent")),
        revoked.converse(HELLO, model="amazon.nova-pro-v1:0"),
        revoked.converse(HELLO, upstream="eu-north-1"),
        revoked.converse(HELLO, ttl="2h"),
        revoked.converse([]),
    ]:
        assert (reply.status_code, "is revoked" in reply.text) == (403, True)
        assert [name for name in reply.headers if name.startswith("x-cachegate")] == ["x-cachegate-request-id"]
    assert len(instance.metrics) == recorded
    assert [send(instance, warm.sibling).status_code for _ in range(4)] == [200, 200, 200, 429]


def test_a_revoked_key_stores_no_cuts(warm):
    run("keys", "revoke", warm.key)
    warm.tables.activity.calls.clear()
    body = request(user("High tide is at noon.\n" * 2000), system=())
    assert Client(warm.instances[0].url, warm.key).converse(body, split="auto", hold="5").status_code == 403
    assert {call[0] for call in warm.tables.activity.calls} == {"get"}


def test_a_warm_call_reads_once_whether_or_not_it_is_planned(warm):
    for path in (f"/model/{SONNET}/converse", UNPLANNED):
        for table in warm.tables:
            table.calls.clear()
        send(warm.instances[0], warm.key, path=path)
        assert [[call[0] for call in table.calls].count("get") for table in warm.tables] == [0, 1]


def test_without_the_activity_table_it_takes_a_minute_and_the_operator_is_told(warm):
    warm.tables.activity.down = True
    store = operator.Store(*warm.tables, "the test")
    with redirect_stderr(said := StringIO()):
        store.end_access("the key", "search", keys.revoke_key(store.registry, warm.key).id)
    assert "follows within 60 seconds" in said.getvalue()
    assert statuses(warm.instances, warm.key) == {200}
    assert Client(warm.instances[0].url, warm.sibling).get("/v1/prompts")["items"] == []
    warm.instances[0].clock.advance(60)
    assert statuses(warm.instances, warm.key) == {403}
