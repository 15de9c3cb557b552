"""Tags on real calls, in every dialect."""

import csv

import pytest

from cachegate.teams import directory
from cachegate.usage import tags
from tests.support.bodies import request
from tests.support.gateway import SONNET
from tests.support.terminal import Terminal

HELLO = [{"role": "user", "content": "Hello"}]
TAGS = {"cachegate-tags": "customer=Café"}
CLAUDE = {"messages": HELLO, "max_tokens": 9, "metadata": {"user_id": "mina"}}
CALLS = {
    f"/model/{SONNET}/converse": request(requestMetadata={"cachegate-tags": "customer=Café,user=mina"}),
    f"/model/{SONNET}/invoke": CLAUDE | {"anthropic_version": "bedrock-2023-05-31", "requestMetadata": TAGS},
    "/v1/messages": CLAUDE | {"model": "claude-sonnet-4-6", "stream": True},
    "/v1/chat/completions": {"model": SONNET, "messages": HELLO, "user": "mina", "metadata": TAGS},
    "/v1/responses": {"model": SONNET, "input": "Hello", "user": "mina", "metadata": TAGS},
    "/v1/embeddings": {"model": "amazon.titan-embed-text-v2:0", "input": "Hello", "user": "mina"},
}


@pytest.fixture
def tagging(team):
    directory.update_team(team.registry, team.name, tags=("customer", "user"))
    return team


@pytest.mark.parametrize("path", CALLS)
def test_each_route_takes_tags_and_its_own_field_for_the_user(tagging, path):
    headers = {"x-cachegate-tags": "customer=Café".encode()} if "Café" not in str(CALLS[path]) else {}
    reply = tagging.http.post(path, json=CALLS[path], headers=headers).raise_for_status()
    assert tagging.record(reply)["tags"] == {"customer": "Café", "user": "mina"}
    assert [row["key"] for row in tagging.get("/v1/usage", by="tag:customer,tag:user")["items"]] == ["Café / mina"]
    assert "Caf" not in str([*tagging.gateway.metrics, tagging.sent[-1].json, tagging.sent[-1].headers])


def test_a_tag_that_is_not_listed_is_dropped_and_named_only_to_the_caller(team):
    reply = team.converse(request(), tags="colour=red")
    assert reply.headers["x-cachegate-repairs"] == "tag-dropped:colour"
    assert [team.record(reply)[name] for name in ("tags", "repairs")] == [{}, ["tag-dropped"]]
    assert "--tag colour` lists it" in Terminal(team.url, team.key)("usage --by tag:colour")


def test_the_rows_add_up_with_values_past_the_limit_and_untagged_calls(tagging, monkeypatch):
    monkeypatch.setattr(tags, "MAX_VALUES", 2)
    for customer in ("=1+1", "acme", "late", "later", "acme", ""):
        tagging.converse(request(), tags=f"customer={customer}").raise_for_status()
    run = Terminal(tagging.url, tagging.key)
    rows = list(csv.DictReader(run("usage --by tag:customer --csv").splitlines()))
    calls = {row["tag:customer"]: int(row["requests"]) for row in rows}
    assert calls == {"'=1+1": 1, "acme": 2, "(other values)": 2, "": 1}
    assert sum(float(row["costUsd"]) for row in rows) == pytest.approx(tagging.totals()["costUsd"])
    assert any(row.startswith("(untagged) 1 ") for row in run.rows("usage --by tag:customer"))
    assert "Tags customer=later" in run.rows("explain --last --tag customer=later")
