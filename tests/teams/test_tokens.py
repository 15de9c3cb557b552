"""Tokens from an issuer on loopback."""

import re
import ssl
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from itertools import product

import boto3
import jwt
import pytest
import trustme
from botocore.exceptions import ClientError

from cachegate import routes
from cachegate.admin.app import ROUTES as ADMIN_ROUTES
from cachegate.errors import Forbidden, Unauthenticated, Unavailable
from cachegate.teams import directory, identities, issuers, keys, tokens
from cachegate.teams.authenticator import Authenticator, Caller
from cachegate.teams.directory import Limits
from tests.support.gateway import SONNET, Client, running
from tests.support.issuer import DISCOVERY, ROLE, issuing

HELLO = {"messages": [{"role": "user", "content": [{"text": "Hello"}]}]}


@pytest.fixture
def call(table, clock, issuer, apply, monkeypatch):
    monkeypatch.setattr(issuers, "WAIT_SECONDS", 30)  # So that a busy machine cannot fail a test.
    apply(table, f"[teams.search]\nrate = 600\nholdout = 5\n{issuer.identity()}")
    auth = Authenticator(table, clock, loopback_issuers=True)
    return lambda token, scope="invoke": auth.authenticate({"authorization": f"Bearer {token}"}, scope)


@pytest.fixture(scope="module")
def unlisted():
    with issuing() as other:
        yield other


def bad_tokens(issuer, unlisted):
    """Each with what its refusal says."""
    now, good = issuer.clock(), issuer.token()
    claims = jwt.decode(good, options={"verify_signature": False})
    header, _, signature = good.split(".")
    elsewhere = {"jku": f"{unlisted.url}/keys", "x5u": f"{unlisted.url}/keys"}
    return [
        (issuer.token("other", header={"kid": "first"}), "signature is not valid"),
        (issuer.token("other", "ES256", header={"kid": "first"}), "signature is not valid"),
        (f"{header}.{issuer.token(sub=f'{ROLE}2').split('.')[1]}.{signature}", "signature is not valid"),
        (good.rpartition(".")[0] + ".", "signature is not valid"),
        (issuer.token("other", header=elsewhere), "not signed with a key that"),
        (jwt.encode(claims, None, "none"), "must be signed with"),
        (jwt.encode(claims, "k" * 32, "HS256", {"kid": "first"}), "must be signed with"),
        (issuer.token(exp=int(now)), "has expired"),
        (issuer.token(exp=float("nan")), "has expired"),
        (issuer.token(exp=now + 2 * 86400), "more than 24 hours"),
        (issuer.token(nbf=now + 120), "not valid yet"),
        (issuer.token(aud=["billing", "cachegate2"]), "another audience"),
        (unlisted.token(exp=now + 60), "issuer is not one"),
        (issuer.token(iss=f"{issuer.url}/"), "issuer is not one"),
        (issuer.token(sub="arn:aws:iam::111122223333:role/billing"), "No team has"),
        (issuer.token(sub=ROLE.upper()), "No team has"),
        (issuer.token(sub=f"{ROLE}\n"), "printable"),
        *((issuer.token(**{claim: None}), "well-formed") for claim in ("iss", "sub", "aud", "exp")),
        *((issuer.token(**{claim: {}}), "well-formed") for claim in ("iss", "sub", "aud", "exp", "nbf")),
        (issuer.token(exp=10**400), "well-formed|more than 24 hours"),
        ("eyJ.x.y", "well-formed"),
    ]


@pytest.mark.parametrize("algorithm", issuers.ALGORITHMS)
def test_a_token_brings_its_team_and_its_subject(call, issuer, algorithm):
    issuer.publish("other", algorithm)
    assert call(issuer.token("other", algorithm, aud=["billing", "cachegate"])) == Caller(
        "search", "", frozenset({"invoke"}), limits=Limits(requests_per_minute=600), holdout=5, subject=ROLE
    )


def test_each_bad_token_is_told_why(call, issuer, unlisted):
    for token, reason in bad_tokens(issuer, unlisted):
        with pytest.raises(Unauthenticated, match=reason) as refusal:
            call(token)
        assert token not in str(refusal.value)
    assert unlisted.fetched == []


def test_every_route_takes_a_good_token_and_no_bad_one(issuer, unlisted, apply):
    paths = [(route.method, route.path) for route in (*routes.ROUTES, *ADMIN_ROUTES)]
    paths = [(method, re.sub(r"\{.*?\}", "1", path.replace("{model:path}", SONNET))) for method, path in paths]
    with running() as gateway:
        issuer.clock, registry = gateway.clock, gateway.services.tables.registry
        apply(registry, issuer.identity(scopes=keys.SCOPES))
        _, key = keys.create_key(registry, "search", gateway.clock(), scopes=keys.SCOPES)

        def status(method, path, secret, header="authorization"):
            headers = {"authorization": "", header: f"Bearer {secret}" if header == "authorization" else secret}
            body = HELLO if method in ("POST", "PUT") else None
            return gateway.http.request(method, path, json=body, headers=headers).status_code

        bad = [token for token, _ in bad_tokens(issuer, unlisted)]
        for number, path in enumerate(paths):
            assert {status(*path, token) for token in bad[number % 7 :: 7]} <= {401, 403}, path
        assert (gateway.bedrock.received, unlisted.fetched) == ([], [])

        good = issuer.token()
        for path in paths:
            assert status(*path, good) == status(*path, good, "x-api-key") == status(*path, key) not in (401, 403), path
        client = Client(gateway.url, good)
        client.publish("greeter", system=[{"text": "Be brief."}])
        assert client.record(client.converse(HELLO, prompt="greeter"))["keyId"] == ROLE
        assert {change["by"] for change in client.get("/v1/prompts/greeter")["history"]} == {ROLE}
        assert not any(good in repr(request.headers) for request in gateway.bedrock.received)


def test_a_warm_check_reads_fetches_and_verifies_nothing(call, issuer, table, monkeypatch):
    token = issuer.token()
    with ThreadPoolExecutor(8) as pool:
        assert {caller.team for caller in pool.map(call, [token] * 32)} == {"search"}
    table.calls.clear()
    monkeypatch.setattr(tokens, "jwt", None)
    assert call(token).subject == ROLE
    assert (issuer.fetched, table.calls) == ([DISCOVERY, "/keys"], [])


def test_a_cached_token_ends_on_the_second(call, issuer, clock):
    token = issuer.token(exp=clock() + 10)
    clock.advance(9)
    call(token)
    clock.advance(1)
    with pytest.raises(Unauthenticated, match="expired"):
        call(token)


def test_a_cached_token_follows_its_identities(call, issuer, table, clock, apply):
    token = issuer.token()
    with pytest.raises(Forbidden, match=f"{ROLE}.*`manage`"):
        call(token, "manage")
    apply(table, issuer.identity() + issuer.identity(subject=ROLE, scopes=["Manage"]) + 'defaults.cachegate-ttl = "1h"')
    clock.advance(60)
    assert (call(token).scopes, call(token).defaults) == ({"invoke", "manage"}, {"cachegate-ttl": "1h"})
    apply(table, "[teams.search]\n" + issuer.identity("ads"))
    directory.switch_planning(table, False)
    clock.advance(60)
    assert (call(token).team, call(token).planning) == ("ads", False)
    apply(table, "[teams.ads]")
    clock.advance(60)
    with pytest.raises(Unauthenticated, match="issuer is not one"):
        call(token)


def test_a_new_key_works_at_once_and_a_withdrawn_one_stops(call, issuer, clock, settle):
    old = issuer.token()
    call(old)
    issuer.publish("other")
    new = issuer.token("other")
    assert call(new).team == "search"
    del issuer.documents["/keys"]["keys"][0]
    clock.advance(issuers.FRESHNESS.refresh_after)
    call(new)
    settle()
    with pytest.raises(Unauthenticated, match="not signed with a key"):
        call(old)


def test_a_flood_of_unknown_key_ids_makes_one_fetch_in_ten_seconds(call, issuer, clock):
    call(issuer.token())
    for number in range(100):
        with pytest.raises(Unauthenticated):
            call(issuer.token("other", "ES256", header={"kid": f"made-up-{number}"}))
        clock.advance(0.25)
    assert issuer.fetched.count("/keys") == 1 + 3


def test_an_issuer_that_is_down_lets_nobody_in_and_is_not_flooded(call, issuer, clock, logged):
    issuer.status, token = 500, issuer.token()
    for _ in range(40):
        with pytest.raises(Unavailable, match="Try again"):
            call(token)
        clock.advance(0.125)
    assert len(issuer.fetched) == 3
    assert "answered 500" in logged[0]["detail"]
    issuer.status = 200
    clock.advance(issuers.FRESHNESS.retry_after)
    assert call(token).team == "search"


def test_known_keys_outlast_their_issuer_by_a_quarter_of_an_hour(call, issuer, clock, settle):
    call(token := issuer.token())
    issuer.status = 503
    clock.advance(899)
    assert call(token).team == "search"
    settle()
    with pytest.raises(Unavailable):  # It may be a key that is new.
        call(issuer.token("other"))
    clock.advance(1)
    with pytest.raises(Unavailable):
        call(token)


def test_a_registry_that_is_down_lets_nobody_in(call, issuer, table, clock):
    call(token := issuer.token())
    table.down = True
    clock.advance(60)
    with pytest.raises(Unavailable, match="registry"):
        call(token)


@pytest.mark.parametrize("fault", ["keys elsewhere", "redirect", "another issuer", "no document", "huge"])
def test_an_issuer_cannot_lead_the_gateway_astray(call, issuer, unlisted, fault):
    match fault:
        case "keys elsewhere":
            issuer.documents[DISCOVERY]["jwks_uri"] = f"{unlisted.url}/keys"
        case "redirect":
            issuer.status, issuer.headers = 302, {"location": unlisted.url + DISCOVERY}
        case "another issuer":
            issuer.documents[DISCOVERY]["issuer"] = unlisted.url
        case "no document":
            del issuer.documents[DISCOVERY]
        case "huge":
            issuer.documents["/keys"]["padding"] = " " * issuers.MAX_DOCUMENT_BYTES
    with pytest.raises(Unavailable):
        call(issuer.token())
    assert unlisted.fetched == []


def test_an_operator_may_say_where_the_keys_are(call, issuer, table, apply):
    with issuing() as host:
        apply(table, issuer.identity(jwks_uri=f"{host.url}/keys"))
        assert call(issuer.token(header={"kid": None})).team == "search"
        assert (issuer.fetched, host.fetched) == ([], ["/keys"])


@pytest.mark.filterwarnings("ignore:The RSA key is")
def test_unfit_keys_are_passed_over(call, issuer):
    issuer.publish("weak")
    issuer.publish("other", use="enc")
    issuer.documents["/keys"]["keys"] += [{}, {"kty": "RSA", "kid": "broken"}, {"kty": "oct", "k": "AA", "kid": "oct"}]
    for token in (issuer.token("weak"), issuer.token("other"), issuer.token(header={"kid": "oct"})):
        with pytest.raises(Unauthenticated, match="not signed with a key"):
            call(token)
    assert call(issuer.token()).team == "search"


def test_a_deployment_needs_https_and_a_certificate_that_it_trusts(table, issuer, apply, monkeypatch):
    def call(source):
        return Authenticator(table).authenticate({"x-api-key": source.token()}, "invoke")

    authority, served, trusted = (
        trustme.CA(),
        ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER),
        ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT),
    )
    authority.issue_cert("127.0.0.1").configure_cert(served)
    authority.configure_trust(trusted)
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    issuer.clock = time.time
    with issuing(served) as secure:
        apply(table, issuer.identity() + secure.identity())
        with pytest.raises(Unauthenticated, match="HTTPS"):
            call(issuer)
        with pytest.raises(Unavailable):
            call(secure)
        assert issuer.fetched == secure.fetched == []
        monkeypatch.setattr(issuers, "_tls_context", lambda: trusted)
        assert call(secure).team == "search"


def test_overlap_agrees_with_a_search_of_all_short_subjects():
    patterns = ["".join(each) for size in range(1, 5) for each in product("ab*", repeat=size)]
    subjects = ["".join(each) for size in range(7) for each in product("ab", repeat=size)]
    matched = {pattern: {each for each in subjects if identities.matches(pattern, each)} for pattern in patterns}
    for one, other in product(patterns, repeat=2):
        assert identities.overlap(one, other) == bool(matched[one] & matched[other]), (one, other)


def test_only_a_star_is_special_in_a_subject():
    assert identities.matches("a?[b]*", "a?[b]/c:d")
    assert not identities.matches("a?", "ab")
    assert not identities.matches("[ab]", "a")


def test_a_call_signed_with_sigv4_is_told_what_to_do(gateway):
    client = boto3.client("bedrock-runtime", endpoint_url=gateway.url)
    with pytest.raises(ClientError, match=r"AccessDenied.*SigV4.*AWS_BEARER_TOKEN_BEDROCK.*cachegate token"):
        client.converse(modelId=SONNET, **HELLO)
    assert gateway.bedrock.received == []


def test_calls_with_keys_do_not_load_the_jwt_library():
    code = """if True:
        import sys, cachegate.admin.app, cachegate.gateway.app, cachegate.deployment as deployment
        from cachegate.local.sqlite import open_tables
        auth = deployment.Authenticator(open_tables(None).registry, fixed={"secret": "acme"})
        auth.authenticate({"x-api-key": "secret"}, "invoke")
        sys.exit("jwt" in sys.modules or "cryptography" in sys.modules)
    """
    subprocess.run([sys.executable, "-c", code], check=True)
