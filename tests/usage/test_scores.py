from concurrent.futures import ThreadPoolExecutor

import pytest

from cachegate.usage import scores
from tests.admin.events import record

DAY = 86_400


def post(api, id, value, name="stars", **options):
    return api(f"POST /v1/requests/{id}/scores", {"name": name, "value": value}, **options)


def by_version(api, query=""):
    return {row["key"]: row["scores"] for row in api(f"GET /v1/usage?{query}").json["items"]}


def test_a_score_is_totalled_with_its_call_and_can_be_replaced(api, tables):
    for id, version, key in [("a", 1, "k1"), ("b", 1, "k2"), ("c", 2, "k1")]:
        api.record(id, prompt="faq", version=version, key_id=key)
    api.clock.advance(DAY)
    assert post(api, "chatcmpl-a", 5).json == {"id": "a", "name": "stars", "value": 5}
    for id, value, name in [("b", 1, "stars"), ("b", 2.5, "stars"), ("b", 2.5, "stars"), ("resp_b", -0.1, "tone")]:
        assert post(api, id, value, name).status == 200

    tone = {"tone": {"count": 1, "mean": -0.1}}
    assert by_version(api, "until=2026-12-25") == {"faq@1": {"stars": {"count": 2, "mean": 3.75}, **tone}, "faq@2": {}}
    assert by_version(api, "key=k2") == {"faq@1": {"stars": {"count": 1, "mean": 2.5}, **tone}}
    assert api("GET /v1/requests/b").json["scores"] == {"stars": 2.5, "tone": -0.1}
    api.clock.advance(14 * DAY)
    assert (post(api, "b", 1).status, by_version(api)["faq@1"]["stars"]["count"]) == (404, 2)


def test_scores_that_race_are_each_counted_once(api):
    calls = [record(str(number), api.clock(), prompt="faq", version=1) for number in range(8)]
    api.record("first", prompt="faq", version=1)
    with ThreadPoolExecutor(4) as pool:
        list(pool.map(lambda n: scores.set_score(api.tables.activity, calls[n % 8], "stars", n), range(64)))
    last = [scores.of_call(api.tables.activity, "shop", call.id)["stars"] for call in calls]
    assert by_version(api)["faq@1"] == {"stars": {"count": 8, "mean": sum(last) / 8}}


@pytest.mark.parametrize(
    ("body", "cause"),
    [
        ('{"name": "stars"}', "value"),
        ('{"name": "stars", "value": "5"}', "value"),
        ('{"name": "stars", "value": true}', "value"),
        ('{"name": "stars", "value": 1e999}', "value"),
        ('{"name": "stars", "value": -1000001}', "value"),
        ('{"name": "a,b", "value": 1}', "name"),
        ('{"name": "stars", "value": 1, "comment": "Rude."}', "comment"),
    ],
)
def test_a_bad_score_is_refused(api, body, cause):
    api.record("a")
    reply = api("POST /v1/requests/a/scores", body)
    assert (reply.status, cause in reply.json["detail"]) == (400, True)


def test_only_the_team_that_called_can_score_and_only_so_often(api):
    api.record("a")
    assert post(api, "a", 1, key=api.new_key("ads", "invoke")).status == 404
    assert post(api, "a", 1, key=api.new_key("shop", "read")).status == 403
    statuses = [post(api, "a", 1, f"s{number}").status for number in (*range(scores.MAX_NAMES + 1), 0)]
    assert statuses == [200] * scores.MAX_NAMES + [400, 200]
