"""Tables that each release wrote, opened by the current code. write_fixture.py shows what is in them."""

import tomllib

import pytest

from tests.support.gateway import serving
from tests.upgrade.write_fixture import DAY, TIMETABLE, conversation, long_page, one_off_document, support_chat

TOKENS = ("inputTokens", "cacheReadInputTokens", "cacheWriteInputTokens", "outputTokens")
# Loading moto is slow, and the second release's items are all read from it by the other tests.
second_release_on_sqlite = pytest.mark.parametrize(
    ("upgraded", "release"), [("sqlite", "d54f780"), ("dynamodb", "d54f780"), ("sqlite", "4b798a4")], indirect=True
)


def old_fields(new, old):
    """`new` without the fields that `old` did not have, at any depth."""
    if isinstance(new, dict) and isinstance(old, dict):
        return {name: old_fields(value, old[name]) for name, value in new.items() if name in old}
    if isinstance(new, list) and isinstance(old, list) and len(new) == len(old):
        return [old_fields(*pair) for pair in zip(new, old, strict=True)]
    return new


def test_every_field_that_the_release_answered_is_whole(upgraded, released):
    for line, old in released["commands"].items():
        assert old_fields(upgraded.command(line), old) == old, line
    for key, answers in released["routes"].items():
        client = upgraded.client(key)
        for path, old in answers.items():
            assert old_fields(client.http.get(path).json(), old) == old, path


@second_release_on_sqlite
def test_keys_and_limits_hold_as_before(upgraded):
    def call(key, **options):
        return upgraded.client(key).converse(conversation(TIMETABLE), **options)

    statuses = {"expiring": 200, "revoked": 403, "rotated": 403, "observer": 403}
    assert {key: call(key).status_code for key in statuses} == statuses
    assert call("over budget").headers["x-amzn-errortype"].startswith("ServiceQuotaExceededException")
    assert call("active", model="global.anthropic.claude-opus-5").status_code == 403
    record = upgraded.client().record(call("with defaults"))
    assert (record["workload"], record["points"]) == ("batch", "")
    upgraded.clock.shift(15 * DAY)
    assert call("expiring").status_code == 403


def test_a_new_call_adds_to_the_old_totals_and_spending(upgraded, released):
    shop, old = upgraded.client(), released["routes"]["active"]
    body = support_chat(TIMETABLE, released["replies"]["named"], "And at night?")
    record = shop.record(shop.converse(body, prompt="support@2", conversation="c-1"))
    added = {name: record["usage"][name] for name in TOKENS}
    added |= {"requests": 1, "costUsd": record["costUsd"], "savedUsd": record["savedUsd"]}

    def row(answer, key):
        return next(row for row in answer["items"] if row["key"] == key)

    for before, after in [
        (old["/v1/conversations/c-1"], shop.get("/v1/conversations/c-1")),
        (row(old["/v1/usage?by=team"], "shop"), row(shop.get("/v1/usage", by="team"), "shop")),
        (row(old["/v1/usage?by=prompt-version"], "support@2"), row(shop.get("/v1/usage"), "support@2")),
    ]:
        assert {name: after[name] - before[name] for name in added} == pytest.approx(added, abs=1e-8)
    before, after = (
        next(team["spentUsd"] for team in teams if team["name"] == "shop")
        for teams in (released["commands"]["teams list"], upgraded.command("teams list"))
    )
    assert after - before == pytest.approx(record["costUsd"], abs=1e-8)


@second_release_on_sqlite
def test_conversations_keep_their_version_and_prompts_their_numbering(upgraded, released):
    shop, replies = upgraded.client(), released["replies"]

    def served(*texts, prompt="support", **options):
        return shop.converse(support_chat(*texts), prompt=prompt, **options).headers.get("x-cachegate-prompt")

    assert served("A summary.", "Noted.", "And then?", conversation="c-1") == "support@2"
    assert served("Book me a cabin.", replies["unnamed"], "On deck two.") == "support@2"
    assert served("A new question.") == "support@3"
    assert served("Another.", prompt="support@canary") == "support@4"
    assert served("One for the retired version.", prompt="support@1") is None

    assert shop.publish("support", system=[{"text": "Be plain."}]) == 5
    before, after = released["routes"]["active"]["/v1/prompts/support"], shop.get("/v1/prompts/support")
    assert (after["labels"], after["retired"]) == ({"prod": 5, "canary": 4}, [1])
    assert old_fields(after["history"][2:], before["history"]) == before["history"]


@second_release_on_sqlite
def test_the_planner_still_knows_what_it_saw_and_learned(upgraded):
    shop = upgraded.client()
    upgraded.clock.shift(600)

    def diagnosis(body, **options):
        record = shop.record(shop.converse(body, **options))
        return record["cause"], record["place"]

    # With nothing remembered, both would be `first-seen`.
    assert diagnosis(conversation("Is there a bar?", system=[TIMETABLE, "It is ten."])) == ("expired", "system.1")
    assert diagnosis(one_off_document(99), workload="summaries") == ("not-worth-caching", None)


@pytest.mark.parametrize("release", ["4b798a4"])
def test_identities_canaries_purges_and_learned_cuts_carry_on(upgraded, released):
    assert old_fields(tomllib.loads(upgraded.output("teams export")), released["teams file"]) == released["teams file"]
    news, old_calls = upgraded.client("news"), released["routes"]["news"]["/v1/requests"]["items"]
    assert news.http.get("/v1/prompts/digest/versions/1").status_code == 404
    assert news.get("/v1/prompts/digest/comparison")["verdict"] == "too-few"
    for old in old_calls[-4:]:
        reply = news.converse(conversation("What is new?"), prompt="digest", conversation=old["conversation"])
        assert [news.record(reply)[name] for name in ("version", "arm")] == [old["version"], old["arm"]]
    planned = next(call for call in old_calls if call["arm"] == "planned")
    news.converse(long_page("Is noon late?"), split="auto", conversation=planned["conversation"]).raise_for_status()
    assert [block for block in upgraded.sent()["messages"][0]["content"] if "text" in block][1:] == [
        {"text": "Is noon late?"}
    ]


@pytest.mark.parametrize("release", ["d54f780"])  # The second release stores it in the same way.
def test_a_local_server_keeps_the_key_that_it_made(old_folder, released):
    with serving(old_folder, keys=()) as server:
        assert f"CACHEGATE_KEY={released['keys']['local']}\n" in server.output.read_text()
