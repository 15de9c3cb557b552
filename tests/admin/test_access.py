"""Every route, with no key, with too small a scope and with another team's key."""

import pytest

from cachegate.admin.app import ROUTES
from cachegate.prompts.repository import PromptRepository
from cachegate.teams.keys import SCOPES, create_key

TOOLS = {"tools": [{"toolSpec": {"name": "look", "inputSchema": {"json": {"type": "object"}}}}]}
PROMPT = {"system": [{"text": "Hello"}], "toolSet": "private@1"}

# Written out rather than read from the routes, so that widening one takes a change here too.
WALK = [
    ("GET /v1/caller", None, {"invoke", "read", "manage", "observe"}),
    ("GET /v1/prompts", None, {"read", "manage"}),
    ("GET /v1/prompts/{name}", None, {"read", "manage"}),
    ("GET /v1/prompts/{name}/versions/{version}", None, {"read", "manage"}),
    ("GET /v1/prompts/{name}/versions/{version}/text", None, {"read", "manage"}),
    ("GET /v1/prompts/{name}/comparison", None, {"read", "manage"}),
    ("PUT /v1/prompts/{name}/labels/{label}", {"version": 1}, {"manage"}),
    ("DELETE /v1/prompts/{name}/labels/{label}", None, {"manage"}),
    ("POST /v1/prompts/{name}/versions/{version}/retire", None, {"manage"}),
    ("POST /v1/prompts/{name}/versions", PROMPT, {"manage"}),
    ("GET /v1/tool-sets", None, {"read", "manage"}),
    ("GET /v1/tool-sets/{name}", None, {"read", "manage"}),
    ("GET /v1/tool-sets/{name}/versions/{version}", None, {"read", "manage"}),
    ("GET /v1/tool-sets/{name}/versions/{version}/text", None, {"read", "manage"}),
    ("POST /v1/tool-sets/{name}/versions", TOOLS, {"manage"}),
    ("DELETE /v1/prompts/{name}/versions/{version}", None, {"manage"}),
    ("DELETE /v1/tool-sets/{name}/versions/{version}", None, {"manage"}),
    ("POST /v1/plan", {"modelId": "claude", "request": {}}, {"invoke", "manage"}),
    ("GET /v1/requests", None, {"invoke", "read", "manage"}),
    ("GET /v1/requests?conversation=private", None, {"invoke", "read", "manage"}),
    ("GET /v1/requests/{id}", None, {"invoke", "read", "manage"}),
    ("POST /v1/requests/{id}/scores", {"name": "thumbs", "value": 1}, {"invoke"}),
    ("GET /v1/conversations/{id}", None, {"invoke", "read", "manage"}),
    ("GET /v1/usage", None, {"read", "manage", "observe"}),
    ("GET /v1/usage?by=team&team=shop", None, {"read", "manage", "observe"}),
    ("GET /v1/budget", None, {"read", "manage", "observe"}),
    ("GET /v1/budgets", None, {"read", "manage", "observe"}),
    ("GET /v1/holdout", None, {"read", "manage", "observe"}),
]


def walk(api, **credentials):
    for request, body, _ in WALK:
        name = "unused" if request.startswith("DELETE /v1/tool-sets") else "private"
        yield api(request.format(name=name, id="private", version=1, label="prod"), body, **credentials)


def furnish(api):
    api("POST /v1/tool-sets/unused/versions", TOOLS)
    api("POST /v1/tool-sets/private/versions", TOOLS)
    api("POST /v1/prompts/private/versions", PROMPT)
    api.record("private", conversation="private", prompt="private", version=1)


def test_the_walk_covers_every_route():
    assert {request.partition("?")[0] for request, *_ in WALK} == {f"{each.method} {each.path}" for each in ROUTES}


@pytest.mark.parametrize("headers", [{}, {"Authorization": "Bearer nonsense"}, {"x-api-key": f"cg_shop_{'0' * 48}"}])
def test_without_a_key_every_route_gives_one_answer(api, headers):
    furnish(api)
    replies = [*walk(api, headers=headers), api("POST /v1/prompts/a%20b/versions", "{", headers=headers)]
    assert {(reply.status, reply.headers["www-authenticate"]) for reply in replies} == {(401, "Bearer")}
    assert len({reply.text for reply in replies}) == 1


@pytest.mark.parametrize("scope", SCOPES)
def test_a_scope_opens_its_own_routes_and_no_others(api, scope):
    furnish(api)
    statuses = [reply.status for reply in walk(api, headers={"X-Api-Key": api.new_key("shop", scope)})]
    assert [200 if status == 201 else status for status in statuses] == [
        403 if scope not in scopes else 404 if request.endswith("comparison") else 200  # There is no canary.
        for request, _, scopes in WALK
    ]


def test_another_team_gets_the_answers_that_it_would_if_nothing_were_there(api, tables):
    api.clock.advance(1)  # As `furnish` does.
    before = list(walk(api, key=api.new_key("rival", "invoke", "manage")))
    api.clock.advance(-1)
    furnish(api)
    own = api("GET /v1/prompts/private")

    expected = [each._replace(text=each.text.replace('"rival"', '"other"')) for each in before]
    assert list(walk(api, key=api.new_key("other", "invoke", "manage"))) == expected
    assert api("GET /v1/prompts/private") == own
    assert [caller.team for caller, *_ in api.dry_runs] == ["rival", "other"]


def test_an_observer_sees_other_teams_totals_and_nothing_else_of_theirs(api):
    furnish(api)
    key = api.new_key("finance", *SCOPES)
    assert [(row["team"], row["key"]) for row in api("GET /v1/usage", key=key).json["items"]] == [("shop", "private@1")]
    for path in ("prompts", "tool-sets", "requests", "conversations"):
        assert api(f"GET /v1/{path}/private", key=key).status == 404


@pytest.mark.parametrize(("scope", "teams"), [("read", ["finance"]), ("observe", ["finance", "shop"])])
def test_a_key_is_told_its_scopes_and_the_teams_that_it_may_see(api, scope, teams):
    caller = api("GET /v1/caller", key=api.new_key("finance", scope)).json
    assert (caller["team"], caller["scopes"], caller["teams"]) == ("finance", [scope], teams)


def test_a_change_never_shows_the_note_of_another_teams_key(api):
    api.new_key("rival", "read")
    key, _ = create_key(api.tables.registry, "rival", api.clock(), note="Private")
    PromptRepository(api.tables.registry, "shop", key.id, api.clock).publish("prompt", "support", {"system": []})
    assert [change["keyNote"] for change in api("GET /v1/prompts/support").json["history"]] == [None]
