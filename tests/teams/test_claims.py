"""Tokens in the shapes that their issuers document, and identities that would admit the public."""

import json

import msgspec
import pytest

from cachegate.errors import Forbidden, Invalid, Unauthenticated
from cachegate.storage.table import Put
from cachegate.teams import directory, identities, issuers, teams_file
from cachegate.teams.authenticator import Authenticator
from cachegate.teams.identities import Identity

GITHUB, GOOGLE = "https://token.actions.githubusercontent.com", "https://accounts.google.com"
GROUP = "0c3d5f7e-1111-4222-8333-444455556666"
ENTRA = {"sub": "Zk3u-pairwise", "tid": "9f1b", "ver": "2.0", "scp": "Calls.Make Usage.Read", "azp": "a1"}
OKTA = {"sub": "kim@example.com", "cid": "0oa1", "uid": "00u1", "ver": 1, "scp": ["openid", "calls"]}
COGNITO = {"sub": "7d8c", "aud": None, "client_id": "cachegate", "token_use": "access", "scope": "openid gw/call"}


def identity(issuer, team="search", audience="cachegate", **fields):
    lines = [f"[[teams.{team}.identities]]", f'issuer = "{issuer}"', f'audience = "{audience}"']
    return "\n".join([*lines, *(f"{name} = {value}" for name, value in fields.items()), ""])


@pytest.fixture
def team_of(table, clock, monkeypatch):
    monkeypatch.setattr(issuers, "WAIT_SECONDS", 30)
    auth = Authenticator(table, clock, loopback_issuers=True)
    return lambda token: auth.authenticate({"x-api-key": token}, "invoke").team


def test_cognitos_access_token_is_matched_on_its_client(team_of, table, issuer, apply, shared):
    claims = json.loads((shared / "cases/reports/cognito-access-token/claims.json").read_text())
    apply(table, issuer.identity(audience=claims["client_id"], subject="*"))
    assert team_of(issuer.token(aud=None, **claims)) == "search"
    for other in ({"aud": None, "client_id": "another"}, {"aud": "another"}):
        with pytest.raises(Unauthenticated, match="another audience"):
            team_of(issuer.token(**claims | other))


@pytest.mark.parametrize(
    ("wanted", "token", "name", "fits", "unfit"),
    [
        (f'groups = "{GROUP}"', ENTRA, "groups", ["other", GROUP], [GROUP[:-1]]),
        ('roles = "Search.User", tid = "9f1b"', ENTRA, "roles", ["Search.User"], None),
        ('scp = "Calls.Make"', ENTRA, "scp", "Usage.Read Calls.Make", "Calls.MakeAll"),
        ('groups = "Search team"', OKTA, "groups", ["Everyone", "Search team"], ["Search", "team"]),
        ('groups = "search"', OKTA, "groups", "search", "not search"),
        ('scp = "calls"', OKTA, "scp", ["openid", "calls"], ["openid"]),
        ('"cognito:groups" = "search"', COGNITO, "cognito:groups", ["search"], [["search"]]),
        ('scope = "gw/call"', COGNITO, "scope", "openid gw/call", {"gw/call": 1}),
        ("email_verified = true", OKTA, "email_verified", True, 1),
        ("repository_owner_id = 123", {"sub": "repo:acme@123/a@4:pull_request"}, "repository_owner_id", "123", "1234"),
    ],
)
def test_a_claim_chooses_the_team(team_of, table, issuer, apply, wanted, token, name, fits, unfit):
    apply(table, identity(issuer.url, claims=f"{{ {wanted} }}") + identity(issuer.url, "ads", claims="{ a = 'b' }"))
    listed = identities.read_identities(table.get([identities.ITEM])[identities.ITEM])
    apply(table, teams_file.write(directory.list_teams(table), listed))
    assert team_of(issuer.token(**token | {name: fits})) == "search"
    with pytest.raises(Unauthenticated, match=f"No team has the token's value of .*'{name}'"):
        team_of(issuer.token(**token | {name: unfit}))


def test_a_person_in_two_teams_chooses_by_audience(team_of, table, issuer, apply):
    apply(table, "".join(identity(issuer.url, team, team, claims=f"{{ groups = '{team}' }}") for team in "ab"))
    assert [team_of(issuer.token(aud=team, groups=["a", "b"])) for team in "ab"] == ["a", "b"]
    with pytest.raises(Forbidden, match="fits the teams a and b"):
        team_of(issuer.token(aud=["a", "b"], groups=["a", "b"]))


def test_entras_longest_list_of_groups_fits_and_a_longer_one_is_explained(team_of, table, issuer, apply):
    apply(table, identity(issuer.url, claims=f"{{ groups = '{GROUP}' }}"))
    assert team_of(issuer.token(**ENTRA, groups=[GROUP] * 200)) == "search"
    with pytest.raises(Unauthenticated, match="Entra left the groups out"):
        team_of(issuer.token(**ENTRA, _claim_names={"groups": "src1"}))


def test_entras_first_version_keeps_its_keys_on_another_host():
    assert issuers.may_keep_keys_at("https://sts.windows.net/9f1b/", "https://login.windows.net/common/discovery/keys")
    assert not issuers.may_keep_keys_at("https://sts.windows.net/9f1b/", "http://login.windows.net/keys")
    assert not issuers.may_keep_keys_at("https://example.com", "https://login.windows.net/common/discovery/keys")


def test_an_identity_that_covers_another_teams_is_refused(table, apply):
    url = "https://example.com"
    people = identity(url, claims="{ groups = 'search' }")
    apply(table, people + identity(url, "ads", subject="'service-*'"))
    for covering in ({"subject": "'*'"}, {"subject": "'kim'", "claims": "{ groups = 'search' }"}):
        with pytest.raises(Invalid, match="could match both"):
            apply(table, people + identity(url, "ads", **covering))


def test_an_earlier_release_sees_no_identity_that_has_claims(table, apply):
    apply(table, identity("https://example.com", claims="{ groups = 'search' }"))
    assert table.get([identities.ITEM])[identities.ITEM]["identities"] == "[]"


@pytest.mark.parametrize(
    ("issuer", "subject", "claims"),
    [
        (GOOGLE, "*", {}),
        (GOOGLE, "1*", {"email_verified": "true"}),
        ("https://Accounts.Google.com:443/", "*", {}),
        ("https://login.microsoftonline.com/9188040d-6c67-4c5b-b112-36a304b66dad/v2.0", "*", {"tid": "9188040d"}),
        ("https://appleid.apple.com", "*", {}),
        ("https://www.facebook.com", "*", {}),
        ("https://cognito-identity.amazonaws.com", "us-east-1:*", {}),
        ("https://agent.buildkite.com", "organization:*", {}),
        ("https://gitlab.com", "project_path:acme*", {"ref": "main"}),
        (GITHUB, "repo:*:ref:refs/heads/main", {}),
        (GITHUB, "*:repo:acme/search:*", {}),
        (GITHUB, "environment:prod", {}),
        (GITHUB, "repository_visibility:private:*", {"environment": "prod"}),
    ],
)
def test_an_identity_that_would_admit_the_public_is_refused(issuer, subject, claims):
    with pytest.raises(Invalid, match="Anyone can get a token from"):
        identities.check(Identity("search", issuer, "cachegate", subject, claims=claims), loopback=False)


@pytest.mark.parametrize(
    ("issuer", "subject", "claims"),
    [
        (GOOGLE, "*", {"hd": "example.com"}),
        (GOOGLE, "104729", {}),
        ("https://login.microsoftonline.com/9f1b/v2.0", "*", {}),
        ("https://app.terraform.io", "organization:acme:*", {}),
        ("https://gitlab.com", "project_path:acme/*", {}),
        (GITHUB, "*", {"repository_owner_id": "123"}),
        (GITHUB, "repository_owner:acme", {}),
        (f"{GITHUB}/acme-enterprise", "*", {}),
    ],
)
def test_one_that_is_narrowed_is_taken(issuer, subject, claims):
    identities.check(Identity("search", issuer, "cachegate", subject, claims=claims), loopback=False)


@pytest.mark.parametrize("subject", ["repo:acme/search:pull_request", "repo:acme@123/search@456:pull_request"])
def test_the_advice_for_github_fits_both_forms_of_subject(subject):
    advised = Identity("search", GITHUB, "cachegate", "*").why_public().split("`")[1::2]
    assert not any(Identity("search", GITHUB, "cachegate", pattern).why_public() for pattern in advised)
    assert any(identities.matches(pattern, subject) for pattern in advised)


def test_a_public_identity_that_an_earlier_release_stored_admits_nobody(team_of, table, issuer):
    stored = msgspec.json.encode([Identity("search", GOOGLE, "cachegate", "*", jwks_uri=f"{issuer.url}/keys")]).decode()
    table.write([Put(identities.ITEM, {"v": 1, "revision": 1, "identities": stored})])
    with pytest.raises(Unauthenticated, match="issuer is not one"):
        team_of(issuer.token(iss=GOOGLE))
