"""The usual questions, asked of the management API."""

from cachegate.storage.table import Add, Key
from cachegate.teams import directory, identities, keys
from cachegate.usage import items, queries, totals
from tests.admin.events import record
from tests.support.tables import clock  # noqa: F401

HOUR, DAY = 3600, 86400


def rows(api, query, *names, key=None):
    return [tuple(row[name] for name in names) for row in api(f"GET /v1/usage?{query}", key=key).json["items"]]


def test_several_groups_at_once_and_the_total_over_all_pages(api):
    observer = api.new_key("ads", "observe")
    for id, team, model in [
        ("1", "shop", "nova"),
        ("2", "shop", "claude"),
        ("3", "shop", "claude"),
        ("4", "ads", "nova"),
    ]:
        api.record(id, team=team, model=model)
    assert rows(api, "by=team,model", "key", "team", "model", "requests", key=observer) == [
        ("shop / claude", "shop", "claude", 2),
        ("ads / nova", "ads", "nova", 1),
        ("shop / nova", "shop", "nova", 1),
    ]
    assert api("GET /v1/usage?by=team,model&limit=1", key=observer).json["total"]["costUsd"] == 2
    assert rows(api, "by=team,model", "key") == [("shop / claude",), ("shop / nova",)]


def test_hours_are_kept_for_a_few_days_and_months_for_long(api):
    for id, wait, workload in [
        ("1", 0, "chat"),
        ("2", 7 * DAY, "chat"),
        ("3", 0, "auto-1"),
        ("4", 2 * DAY + HOUR, "chat"),
    ]:
        api.clock.advance(wait)
        api.record(id, workload=workload)
    assert rows(api, "by=month", "month", "requests") == [("2026-12", 1), ("2027-01", 3)]
    assert rows(api, "by=hour", "hour", "requests") == [("2027-01-01T12", 2), ("2027-01-03T13", 1)]
    assert rows(api, "by=hour&workload=auto-1", "hour", "requests") == [("2027-01-01T12", 1)]
    assert rows(api, "by=hour&until=2027-01-01", "requests") == [(2,)]
    assert api("GET /v1/usage?by=hour").json["since"] == "2026-12-31"


def test_a_derived_workload_shows_its_model_and_the_notes_of_its_keys(api):
    key, _ = keys.create_key(api.tables.registry, "shop", api.clock(), note="Returns desk")
    api.record("1", workload="auto-b4a94d63a5", key_id=key.id)
    api.record("2", key_id="arn:aws:iam::111122223333:role/search", cost_usd=0.1)
    assert rows(api, "by=workload", "key", "models", "keyNotes") == [
        ("auto-b4a94d63a5", ["claude"], ["Returns desk"]),
        ("chat", ["claude"], []),
    ]
    assert rows(api, "by=key", "keyId", "keyNote") == [
        (key.id, "Returns desk"),
        ("arn:aws:iam::111122223333:role/search", None),
    ]
    assert rows(api, f"by=workload&key={key.id}", "key") == [("auto-b4a94d63a5",)]
    assert rows(api, "by=key&workload=auto-b4a94d63a5", "key") == [(key.id,)]


def test_the_longest_subject_of_a_token_can_be_filtered_by(api):
    subject = "s" * identities.MAX_CLAIM
    api.record("1", key_id=subject)
    api.record("2", key_id=subject[1:])
    assert rows(api, f"by=key&key={subject}", "keyId") == [(subject,)]
    assert [call["id"] for call in api(f"GET /v1/requests?key={subject}").json["items"]] == ["1"]


def test_calls_are_filtered_by_workload_cause_key_and_day(api):
    api.record("1", workload="a", cause="expired", key_id="k")
    api.clock.advance(DAY)
    api.record("2", workload="a", key_id="k")
    api.record("3", cause="expired")
    for query, ids in [
        ("workload=a", "21"),
        ("cause=expired", "31"),
        ("key=k&cause=expired", "1"),
        ("until=2026-12-25", "1"),
        ("until=9999-01-01", "321"),
        ("until=0001-01-01", ""),
    ]:
        assert "".join(call["id"] for call in api(f"GET /v1/requests?{query}").json["items"]) == ids


def test_a_call_is_found_by_any_id_and_a_failed_one_says_why(api):
    api.record("1", bedrock_request_id="b-1", trace_id="t-1", model="nova")
    api.clock.advance(DAY)
    api.record("2", trace_id="t-1", status=400, error="ServiceQuotaExceededException", key_id="k")
    api.record("3", status=429, error="ThrottlingException", upstream="us-east-1")
    queries = {"id=chatcmpl-1": "1", "id=b-1": "1", "id=t-1": "21", "id=.": "", "model=nova": "1", "failed=false": "1"}
    for query, ids in (queries | {"failed=true": "32", "since=2026-12-26": "32", "since=9999-01-01": ""}).items():
        assert "".join(call["id"] for call in api(f"GET /v1/requests?{query}").json["items"]) == ids
    throttled, refused, served = (call["failure"] for call in api("GET /v1/requests").json["items"])
    assert ("Bedrock throttled" in throttled, "budget was spent" in refused, served) == (True, True, None)


def test_a_cause_has_an_example_only_for_a_key_that_may_see_the_call(api):
    api.record("old", cause="expired", place="system.0")
    api.clock.advance(DAY)
    api.record("new", cause="expired", place="system.1", fix="Call sooner.")
    [(example,)] = rows(api, "by=workload,cause", "example", key=api.new_key("shop", "read"))
    assert (example["id"], example["place"], example["fix"]) == ("new", "system.1", "Call sooner.")
    for key in (api.new_key("shop", "observe"), api.new_key("ads", "read", "observe")):
        assert rows(api, "by=cause", "example", key=key) == [(None,)]
    api.clock.advance(15 * DAY)
    assert rows(api, "by=cause", "example", "requests") == [(None, 2)]


def test_other_teams_rows_do_not_use_up_the_examples(api, monkeypatch):
    monkeypatch.setattr(queries, "MAX_EXAMPLES", 1)
    observer = api.new_key("web", "read", "observe")
    api.record("theirs", cause="expired", lost_usd=2)
    api.record("ours", team="web", cause="expired", lost_usd=1)
    examples = rows(api, "by=workload,cause", "example", key=observer)
    assert [example and example["id"] for (example,) in examples] == [None, "ours"]


def test_one_team_with_too_many_workloads_does_not_hide_anothers(api, monkeypatch):
    monkeypatch.setattr(totals, "MAX_INFREQUENT_ITEMS", 3)
    observer = api.new_key("web", "observe")
    for number in range(5):
        api.record(str(number), workload=f"auto-{number}")
    api.record("web", team="web", workload="auto-web")
    assert rows(api, "by=workload", "key", "requests", key=observer) == [(items.INFREQUENT, 5), ("auto-web", 1)]
    assert [api(f"GET /v1/usage?by={by}").json["partial"] for by in ("workload", "day")] == [True, False]


def test_only_a_busy_workload_is_spread_over_the_shards():
    for busy, expected in ((False, 1), (True, items.SHARDS)):
        calls = [items.writes(record(str(number), 0), busy=busy) for number in range(50)]
        assert len({write.key for call in calls for write in call if write.key.pk.startswith("usage#")}) == expected


def test_what_the_first_release_did_not_store_is_unknown(api):
    old = {"requests": 2, "metered": 2, "priced": 2, "write": 70, "cost_nano": 10**9}
    api.tables.activity.write([Add(Key("usage#shop#1", "2026-12-25#0"), old, {"v": 1, "workload": "w", "model": "m"})])
    names = "savedVsAsSentUsd", "unknownAsSentRequests", "cacheWrite5mInputTokens", "cacheWriteInputTokens"
    assert rows(api, "by=key,arm", "keyId", "arm", *names) == [(None, None, None, 2, None, 70)]
    api.record("new", saved_vs_as_sent_usd=-0.125)
    assert rows(api, "by=team", *names) == [(-0.125, 2, None, 170)]
    assert rows(api, "by=team&workload=chat", *names) == [(-0.125, 0, 100, 100)]


def test_a_budget_is_seen_by_its_team_and_by_observers_only(api):
    directory.create_team(api.tables.registry, directory.Team("ads", directory.Limits(monthly_budget_usd=50)))
    expected = {"team": "ads", "month": "2026-12", "budgetUsd": 50, "spentUsd": 0}
    expected |= {"requestsPerMinute": None, "concurrency": None, "keys": []}
    assert api("GET /v1/budget", key=api.new_key("ads", "read")).json == expected
    assert api("GET /v1/budget?team=ads", key=api.new_key("shop", "observe")).json == expected
    assert api("GET /v1/budgets").json == {"items": []}
    assert api("GET /v1/budgets", key=api.new_key("shop", "observe")).json == {"items": [expected]}
    for route in ("budget", "holdout"):
        assert api(f"GET /v1/{route}?team=ads").json == api(f"GET /v1/{route}?team=nobody").json
        assert api(f"GET /v1/{route}?team=ads").status == 404
