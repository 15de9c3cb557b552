"""What a release did not store is shown as unknown, never as zero."""

import pytest


@pytest.mark.parametrize("upgraded", ["sqlite"], indirect=True)
def test_old_calls_are_untagged_and_unscored_and_their_waste_is_unknown(upgraded, released):
    shop, old = upgraded.client(), released["routes"]["active"]["/v1/usage?by=team"]["items"][0]
    [row] = shop.get("/v1/usage", by="tag:customer")["items"]
    assert (row["tags"], row["requests"], row["costUsd"]) == ({"customer": None}, old["requests"], old["costUsd"])
    assert (row["wastedUsd"], row["unknownWastedRequests"]) == (None, row["costRequests"])
    assert [row["scores"] for row in shop.get("/v1/usage")["items"]] == [{}, {}]

    call = shop.get("/v1/requests", conversation="c-1")["items"][0]
    assert (call["tags"], call["wastedUsd"]) == ({}, None)
    shop.http.post(f"/v1/requests/{call['id']}/scores", json={"name": "stars", "value": 4}).raise_for_status()
    assert shop.get("/v1/usage")["items"][0]["scores"] == {"stars": {"count": 1, "mean": 4}}


@pytest.mark.parametrize("release", ["d54f780"])
def test_old_totals_and_records_show_what_they_lack_as_unknown(upgraded, released):
    shop, [old] = upgraded.client(), released["routes"]["active"]["/v1/usage?by=team"]["items"][:1]
    [row] = shop.get("/v1/usage", by="key,arm,upstream", team="shop")["items"]
    assert (row["requests"], row["costUsd"]) == (old["requests"], old["costUsd"])
    lacking = "keyId", "arm", "upstream", "savedVsAsSentUsd", "cacheWrite5mInputTokens", "cacheWrite1hInputTokens"
    assert [row[name] for name in lacking] == [None] * len(lacking)
    assert row["unknownAsSentRequests"] == row["costRequests"] > 0

    calls = shop.get("/v1/requests")["items"]
    assert {call[name] for call in calls for name in ("keyId", "arm", "offsets", "savedVsAsSentUsd")} == {None}
    assert {row["example"] for row in shop.get("/v1/usage", by="cause")["items"]} == {None}
