"""Canaries, deleted labels, moves that a pipeline must not make, and who did what."""

import pytest

from cachegate.teams import keys

PROD = "/v1/prompts/support/labels/prod"


@pytest.fixture(autouse=True)
def three_versions(api):
    for text in ("One", "Two", "Three"):
        api.publish(text)
    api(f"PUT {PROD}", {"version": 1})


def canary(version, percent=10):
    return {"canary": {"version": version, "percent": percent}}


def state(api):
    return api("GET /v1/prompts/support").json


def test_a_canary_is_started_raised_and_ended_by_a_plain_move(api):
    running = {"version": 2, "percent": 10, "since": "2026-12-25T12:00:00Z"}
    started = api(f"PUT {PROD}", {"version": 1, **canary(2)}).json
    assert started == {"label": "prod", "version": 1, "previous": 1, "canary": running}
    api.clock.advance(60)
    for _ in range(2):
        api(f"PUT {PROD}", canary(2, 50.0))
    (listed,) = api("GET /v1/prompts").json["items"]
    assert (listed["labels"], listed["canaries"]) == ({"prod": 1}, {"prod": running | {"percent": 50}})

    assert api(f"PUT {PROD}", {"version": 1}).json == {"label": "prod", "version": 1, "previous": 1, "endedCanary": 2}
    assert state(api)["canaries"] == {}
    assert [(change["canary"], change["endedCanary"]) for change in state(api)["history"][:4]] == [
        (None, 2),
        ({"version": 2, "percent": 50}, None),
        ({"version": 2, "percent": 10}, None),
        (None, None),
    ]


def test_a_client_that_knows_no_canaries_gets_the_answers_that_it_always_did(api):
    assert api(f"PUT {PROD}", {"version": 2}).text == '{"label":"prod","version":2,"previous":1}'
    assert api(f"PUT {PROD}", {"version": 1}).text == '{"label":"prod","version":1,"previous":2}'
    assert api(f"PUT {PROD}", {"version": 2}).text == '{"label":"prod","version":2,"previous":1}'
    api(f"PUT {PROD}", canary(3))
    assert state(api)["labels"] == {"prod": 2}


@pytest.mark.parametrize(
    ("body", "status", "cause"),
    [
        (canary(2, 0), 400, "canary.percent is not valid: input should be greater than or equal to 1"),
        (canary(2, 100), 400, "less than or equal to 99"),
        (canary(2, 0.5), 400, "canary.percent is not valid"),
        (canary(2, "10"), 400, "canary.percent is not valid"),
        ({"canary": {"version": 2}}, 400, "canary.percent is missing"),
        (canary(1), 400, "both the main version of prod and its canary"),
        ({"version": 2, **canary(2)}, 400, "both the main version of prod and its canary"),
        ({"version": 2, **canary(3)}, 409, "support@3 is retired"),
        (canary(4), 404, "no version 4"),
        ({"unattended": True, **canary(2)}, 400, "cannot set a canary"),
        ({}, 400, "version is missing"),
    ],
)
def test_a_bad_canary_is_named_and_changes_nothing(api, body, status, cause):
    api("POST /v1/prompts/support/versions/3/retire")
    before = state(api)
    reply = api(f"PUT {PROD}", body)
    assert (reply.status, cause in reply.json["detail"], state(api)) == (status, True, before)


def test_retiring_a_canary_ends_it(api):
    api(f"PUT {PROD}", canary(2))
    assert api("POST /v1/prompts/support/versions/2/retire").json["endedCanaries"] == ["prod"]
    assert (state(api)["labels"], state(api)["canaries"]) == ({"prod": 1}, {})


def test_a_label_is_deleted_with_its_canary(api):
    api(f"PUT {PROD}", canary(2))
    assert api(f"DELETE {PROD}").json == {"label": "prod", "previous": 1}
    assert (state(api)["labels"], state(api)["canaries"], state(api)["history"][0]["action"]) == ({}, {}, "unlabel")
    assert "has no label prod" in api(f"DELETE {PROD}").json["detail"]


@pytest.mark.parametrize(
    ("steps", "held", "version"),
    [
        ([], None, 3),
        ([3, 1], "rolled-back", 1),
        ([3, 2, 1], "rolled-back", 1),
        ([3, 1, 2], "rolled-back", 2),
        ([2, 1], None, 3),
        ([3, 1, 3], None, 3),
        ([canary(3)], "canary", 1),
        ([canary(3), 1], "rolled-back", 1),
        ([canary(2)], None, 3),
        ([3, 1, "delete", 1], None, 3),
    ],
)
def test_a_pipeline_gives_way_to_what_people_decided(api, steps, held, version):
    for step in steps:
        if step == "delete":
            api(f"DELETE {PROD}")
        else:
            api(f"PUT {PROD}", step if isinstance(step, dict) else {"version": step})
    moved = api(f"PUT {PROD}", {"version": 3, "unattended": True}).json
    assert (moved.get("held"), moved["version"], state(api)["labels"]) == (held, version, {"prod": version})


def publish_with_tool(api, text, tool):
    spec = {"toolSpec": {"name": tool, "inputSchema": {"json": {"type": "object"}}}}
    number = api("POST /v1/tool-sets/orders/versions", {"tools": [spec]}).json["version"]
    return api.publish(text, toolSet=f"orders@{number}").json["version"]


@pytest.mark.parametrize(
    ("steps", "held"), [([{"version": 3}, {"version": 1}], "rolled-back"), ([canary(3)], "canary")]
)
def test_a_changed_tool_set_does_not_put_rolled_back_text_live(api, steps, held):
    for step in steps:
        api(f"PUT {PROD}", step)
    moved = api(f"PUT {PROD}", {"version": publish_with_tool(api, "Three", "look"), "unattended": True}).json
    assert (moved.get("held"), moved["version"]) == (held, 1)


def test_a_rollback_of_only_the_tools_does_not_stop_their_fix(api):
    for version in (publish_with_tool(api, "One", "broken"), 1):
        api(f"PUT {PROD}", {"version": version})
    moved = api(f"PUT {PROD}", {"version": publish_with_tool(api, "One", "fixed"), "unattended": True}).json
    assert (moved.get("held"), moved["version"]) == (None, 5)


def test_a_pipeline_that_changes_nothing_leaves_the_canary_running(api):
    api(f"PUT {PROD}", {"version": 3, **canary(2)})
    assert api(f"PUT {PROD}", {"version": 3, "unattended": True}).json["canary"]["version"] == 2


@pytest.mark.parametrize(
    "request_", ["POST /v1/prompts/support/versions/3/retire", "DELETE /v1/prompts/support/versions/3"]
)
def test_a_rollback_counts_for_the_content_under_a_new_number_and_for_that_label_alone(api, request_):
    for version in (3, 1):
        api(f"PUT {PROD}", {"version": version})
    api("PUT /v1/prompts/support/labels/dev", {"version": 1})
    api(request_)
    again = {"version": api.publish("Three").json["version"], "unattended": True}
    assert api(f"PUT {PROD}", again).json["held"] == "rolled-back"
    assert api("PUT /v1/prompts/support/labels/dev", again).json["version"] == 4


def test_history_says_who_why_and_from_where(api):
    key, secret = keys.create_key(api.tables.registry, "shop", api.clock(), scopes=["manage"], note="Release pipeline")
    api("POST /v1/prompts/support/versions", {"system": [{"text": "Four"}], "source": "abc123"}, key=secret)
    api(f"PUT {PROD}", {"version": 4, "note": "Shorter"}, key=secret)
    keys.revoke_key(api.tables.registry, key.id)
    assert [(each["keyNote"], each["source"], each["note"]) for each in state(api)["history"][:3]] == [
        ("Release pipeline", None, "Shorter"),
        ("Release pipeline", "abc123", None),
        (None, None, None),
    ]
    version = api("GET /v1/prompts/support/versions/4").json
    assert (version["by"], version["keyNote"], version["source"]) == (key.id, "Release pipeline", "abc123")
