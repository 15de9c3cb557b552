import hashlib
import threading
from concurrent.futures import ThreadPoolExecutor, wait
from types import SimpleNamespace

import pytest

from cachegate.errors import Conflict, Forbidden, Invalid, Unauthenticated, Unavailable
from cachegate.teams import authenticator, directory, keys
from cachegate.teams.authenticator import Authenticator, Caller
from cachegate.teams.directory import Limits, Team

MADE_UP = "cg_search_" + "0" * 48


def call(auth, secret, scope="invoke"):
    return auth.authenticate({"authorization": f"Bearer {secret}"}, scope)


@pytest.fixture
def secret(table, clock):
    directory.create_team(table, Team("search"))
    _, secret = keys.create_key(table, "search", clock())
    table.calls.clear()
    return secret


@pytest.fixture
def auth(table, clock, monkeypatch):
    # Patient, so that a busy machine cannot fail a test, and a call that waits when it must not is caught.
    monkeypatch.setattr(authenticator, "WAIT_SECONDS", 30)
    return Authenticator(table, clock, {"local-secret": "local"})


def test_a_key_brings_its_team_and_only_its_hash_is_stored(tables, clock):
    limits = Limits(("anthropic.*", "amazon.nova-lite-v1:0"), 600, 12.5)
    directory.create_team(tables.registry, Team("a_b.c", limits))
    key, secret = keys.create_key(tables.registry, "a_b.c", clock(), defaults={"cachegate-ttl": "1h"})
    assert call(Authenticator(tables.registry, clock), secret) == Caller(
        "a_b.c", key.id, frozenset({"invoke"}), {"cachegate-ttl": "1h"}, limits, planning=True
    )
    [stored] = tables.registry.query("keys")
    assert stored[0].sk == hashlib.sha256(secret.encode()).hexdigest()
    assert secret[-48:] not in repr(stored)


@pytest.mark.parametrize(
    "headers",
    [
        {"authorization": "bearer  KEY "},
        {"x-api-key": "KEY"},
        {"authorization": "Bearer KEY", "x-api-key": "sk-placeholder"},
        {"authorization": f"Bearer {MADE_UP}", "x-api-key": "KEY"},
        {"authorization": "AWS4-HMAC-SHA256 Credential=x", "x-api-key": "KEY"},
    ],
)
def test_either_header_may_hold_the_key(auth, secret, headers):
    sent = {name: value.replace("KEY", secret) for name, value in headers.items()}
    assert auth.authenticate(sent, "invoke").team == "search"


def test_refusals_name_the_cause_and_never_the_secret(auth, secret, table):
    with pytest.raises(Unauthenticated, match="Bearer KEY"):
        auth.authenticate({"authorization": "Bearer "}, None)
    for malformed in (secret[:-1], secret.upper(), "ключ\ud800", "x" * 100_000):
        with pytest.raises(Unauthenticated, match="not known"):
            call(auth, malformed)
    assert table.calls == []
    with pytest.raises(Unauthenticated, match="not known"):
        call(auth, secret.replace("search", "local"))
    with pytest.raises(Forbidden, match="scope `manage`") as refusal:
        auth.authenticate({"authorization": f"Bearer {MADE_UP}", "x-api-key": secret}, "manage")
    assert secret[-48:] not in str(refusal.value)
    assert call(auth, secret, None).team == "search"


def test_calls_share_one_read(auth, secret, table, clock):
    with ThreadPoolExecutor(16) as pool:
        assert {caller.team for caller in pool.map(lambda _: call(auth, secret), range(64))} == {"search"}
    clock.advance(19)
    call(auth, secret)
    assert len(table.calls) == 1


@pytest.mark.parametrize("busy", [True, False])
def test_revoking_takes_effect_within_a_minute(auth, secret, table, clock, settle, busy):
    call(auth, secret)
    keys.revoke_key(table, secret)
    clock.advance(20 if busy else 60)
    if busy:
        table.open.clear()
        call(auth, secret)
        table.open.set()
        settle()
    with pytest.raises(Unauthenticated, match="revoked"):
        call(auth, secret)


@pytest.mark.parametrize("fault", ["down", "hanging"])
def test_a_known_key_outlasts_the_registry_by_a_minute(auth, secret, table, clock, monkeypatch, settle, fault):
    call(auth, secret)
    table.down = True
    if fault == "hanging":
        table.open.clear()
    for _ in range(59):
        clock.advance(1)
        assert call(auth, secret).team == "search"
    clock.advance(1)
    with monkeypatch.context() as patch:
        patch.setattr(authenticator, "WAIT_SECONDS", 0.05)
        with pytest.raises(Unavailable):
            call(auth, secret)
    table.open.set()
    settle()
    table.down = False
    clock.advance(authenticator.FRESHNESS.retry_after)
    assert call(auth, secret).team == "search"


def test_a_read_that_was_frozen_is_as_old_as_its_start(secret, table, clock, settle):
    has_read, thaw = threading.Event(), threading.Event()

    def get(wanted):
        found = table.get(wanted)
        if len(table.calls) == 2:
            has_read.set()
            thaw.wait(20)
        return found

    auth = Authenticator(SimpleNamespace(get=get), clock)
    call(auth, secret)
    clock.advance(58)
    call(auth, secret)
    assert has_read.wait(20)
    keys.revoke_key(table, secret)
    clock.advance(3)
    for _ in ("while frozen", "once it has ended"):
        with pytest.raises(Unauthenticated, match="revoked"):
            call(auth, secret)
        thaw.set()
        settle()


def test_a_partial_answer_does_not_lift_a_limit(secret, table, clock):
    partial = SimpleNamespace(get=lambda wanted: table.get(wanted[:1]))
    with pytest.raises(Unavailable):
        call(Authenticator(partial, clock), secret)


def test_made_up_keys_do_not_push_out_real_ones(secret, table, clock, monkeypatch):
    monkeypatch.setattr(authenticator, "MAX_KEYS", 5)
    auth = Authenticator(table, clock)
    call(auth, secret)
    for n in range(20):
        with pytest.raises(Unauthenticated):
            call(auth, f"cg_search_{n:048}")
    table.down = True
    assert call(auth, secret).team == "search"
    with pytest.raises(Unavailable):  # The oldest has been forgotten.
        call(auth, MADE_UP)


def test_rotation_overlaps_and_ends_on_the_second(auth, secret, table, clock):
    _, _, new = keys.rotate_key(table, secret, clock(), overlap=10)
    clock.advance(9)
    assert call(auth, secret).team == call(auth, new).team == "search"
    clock.advance(1)
    with pytest.raises(Unauthenticated, match="expired"):
        call(auth, secret)
    assert keys.rotate_key(table, secret, clock(), overlap=1000)[0].status(clock()) == "expired"


def test_a_change_cannot_undo_a_revocation_that_overtook_it(secret, table, clock):
    def transact(puts):
        keys.revoke_key(table, secret)
        return table.transact(puts)

    with pytest.raises(Conflict):
        keys.rotate_key(SimpleNamespace(query=table.query, transact=transact), secret, clock(), overlap=10)
    assert [key.revoked for key in keys.list_keys(table)] == [True]


def test_the_switch_works_for_one_team_or_for_all(auth, secret, table, clock):
    def planning():
        clock.advance(60)
        return call(auth, secret).planning, call(auth, "local-secret").planning

    directory.update_team(table, "search", planning=False)
    assert planning() == (False, True)
    directory.switch_planning(table, False)
    assert planning() == (False, False)
    directory.switch_planning(table, True)
    assert planning() == (False, True)


def test_a_fixed_key_enters_its_team_and_keeps_to_its_limits(auth, table, clock, settle):
    assert call(auth, "local-secret", "manage") == Caller("local", "fixed")
    settle()
    assert list(directory.team_items(table)) == ["local"]
    with pytest.raises(Forbidden):
        call(auth, "local-secret", "observe")
    directory.update_team(table, "local", requests_per_minute=5)
    for table.down in (False, True):
        clock.advance(600)
        assert call(auth, "local-secret").limits.requests_per_minute == 5


def test_a_fixed_key_waits_once_for_a_dead_registry(auth, table, clock, settle):
    table.down = True
    call(auth, "local-secret")
    table.open.clear()
    with ThreadPoolExecutor(1) as pool:
        for _ in range(25):
            clock.advance(3)
            assert pool.submit(call, auth, "local-secret").result(10).team == "local"


def test_a_fixed_key_has_its_limits_from_its_first_calls_though_the_registry_is_slow(auth, table, clock):
    directory.create_team(table, Team("local", Limits(monthly_budget_usd=5)))
    table.open.clear()
    with ThreadPoolExecutor(2) as pool:
        first = pool.submit(call, auth, "local-secret")
        assert not wait([first], 0.3).done
        clock.advance(2)
        second = pool.submit(call, auth, "local-secret")
        assert not wait([second], 0.05).done
        table.open.set()
    assert first.result().limits == second.result().limits == Limits(monthly_budget_usd=5)


def test_a_fixed_key_needs_a_sound_team_name(table):
    with pytest.raises(Invalid, match="team's name"):
        Authenticator(table, fixed={"secret": "a#b"})


def test_two_operators_both_get_their_change(tables):
    directory.create_team(tables.registry, Team("search"))
    changes = [{"requests_per_minute": 5}, {"monthly_budget_usd": 7.0}, {"models": ("m",)}, {"planning": False}]
    with ThreadPoolExecutor(4) as pool:
        list(pool.map(lambda change: directory.update_team(tables.registry, "search", **change), changes))
    assert directory.find_team(tables.registry, "search") == Team("search", Limits(("m",), 5, 7.0), False)
