import pytest


def test_a_call_is_found_by_its_id_its_conversation_and_its_outcome(api, tables):
    conversation = "flow/7 a+b%2F"
    api.record("r1", outcome="miss", cause="system-changed", place="system.1", fix="Move it", conversation=conversation)
    api.record("r2", conversation=conversation)
    api.record("r3")

    def ids(query):
        return [call["id"] for call in api(f"GET /v1/requests?{query}").json["items"]]

    call = api("GET /v1/requests/r1").json
    assert [call[name] for name in ("points", "outcome", "cause", "place", "fix", "savedUsd")] == [
        *("system.0=5m", "miss", "system-changed", "system.1", "Move it", 0.25)
    ]
    assert ids("conversation=&outcome=") == ["r3", "r2", "r1"]
    assert ids("outcome=miss") == ["r1"]
    assert ids("conversation=flow%2F7+a%2Bb%252F") == ["r2", "r1"]
    assert ids(f"cursor={api('GET /v1/requests?limit=2').json['next']}") == ["r1"]
    totals = api("GET /v1/conversations/flow%2F7%20a+b%252F").json
    assert (totals["id"], totals["requests"], totals["cacheReadInputTokens"]) == (conversation, 2, 1600)


def test_totals_are_grouped_filtered_and_paged(api, tables):
    api.record("r1", prompt="support", version=1)
    api.clock.advance(30 * 86400)
    for id, prompt in [("r2", "support"), ("r3", "support"), ("r4", "triage")]:
        api.record(id, prompt=prompt, version=2)

    def rows(query):
        report = api(f"GET /v1/usage?{query}").json
        return [(row["key"], row["requests"], row["savedUsd"]) for row in report["items"]], report["next"]

    assert rows("") == ([("support@2", 2, 0.5), ("triage@2", 1, 0.25)], None)
    first, cursor = rows("limit=1")
    assert first == [("support@2", 2, 0.5)]
    assert rows(f"limit=1&cursor={cursor}") == ([("triage@2", 1, 0.25)], None)
    assert rows("by=day&since=2026-12-25&prompt=support")[0] == [("2026-12-25", 1, 0.25), ("2027-01-24", 2, 0.5)]
    assert rows("by=model&until=2026-12-25")[0] == [("claude", 1, 0.25)]
    assert rows("until=0001-01-01")[0] == []


@pytest.mark.parametrize(
    ("target", "cause"),
    [
        ("usage?by=colour", "'prompt-version', 'workload'"),
        ("usage?since=01/02/2026", "since is not valid"),
        ("usage?since=86400", "since is not valid"),
        ("usage?since=2026-12-25&until=2026-12-24", "before it starts"),
        ("requests?outcome=lost", "'hit', 'partial', 'miss'"),
        ("requests?cursor=7", "page token"),
    ],
)
def test_a_bad_query_is_named(api, target, cause):
    reply = api(f"GET /v1/{target}")
    assert reply.status == 400
    assert cause in reply.json["detail"]
