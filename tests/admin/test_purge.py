from base64 import b64decode

import pytest

from cachegate.local import sqlite
from cachegate.prompts.cache import PromptCache, Retired
from cachegate.prompts.repository import PromptRepository
from cachegate.storage.table import Put, TableError
from tests.admin.events import Api
from tests.support.tables import open_store

SECRET = "hunter2"
TOOLS = {"tools": [{"toolSpec": {"name": "look", "description": SECRET, "inputSchema": {"json": {"type": "object"}}}}]}


def has_secret(registry):
    """Searches every row, expired or not."""
    if isinstance(registry, sqlite.SqliteTable):
        return SECRET in repr(registry._db.execute("SELECT * FROM items").fetchall())
    scan = registry._send("Scan", TableName=registry._name)
    assert "LastEvaluatedKey" not in scan
    values = [value for item in scan["Items"] for value in item.values()]
    return SECRET in repr([b64decode(value["B"]) if "B" in value else value for value in values])


def purge(api, reference, collection="prompts"):
    return api(f"DELETE /v1/{collection}/{reference.replace('@', '/versions/')}")


def retire(api, reference):
    api(f"POST /v1/prompts/{reference.replace('@', '/versions/')}/retire")


@pytest.fixture(params=["sqlite", "moto"])
def on_each_store(request, tmp_path, clock):
    return Api(open_store(request.param, tmp_path, clock), clock)


def test_the_text_is_in_no_item_and_the_number_history_and_usage_stay(on_each_store):
    api = on_each_store
    api.publish(f"{SECRET} {'x' * 360_000} {SECRET}", note="Oops")
    api.record("call", prompt="support", version=1)
    assert has_secret(api.tables.registry)

    assert [purge(api, "support@1").json for _ in range(2)] == [{"version": 1, "keptFor": []}] * 2

    assert not has_secret(api.tables.registry)
    prompt = api("GET /v1/prompts/support").json
    assert (prompt["latest"], prompt["retired"], prompt["purged"]) == (1, [1], [1])
    assert [(each["action"], each["note"]) for each in prompt["history"]] == [("purge", None), ("publish", "Oops")]
    assert [(row["key"], row["requests"]) for row in api("GET /v1/usage").json["items"]] == [("support@1", 1)]
    assert "support@1 was purged" in api("GET /v1/prompts/support/versions/1").json["detail"]
    assert api("PUT /v1/prompts/support/labels/prod", {"version": 1}).status == 409


def test_sqlite_leaves_no_trace_in_its_files(tmp_path, clock):
    def on_disk():
        return any(SECRET.encode() in path.read_bytes() for path in tmp_path.iterdir())

    api = Api(sqlite.open_tables(tmp_path, clock), clock)
    api.publish(f"{SECRET} " * 10_000)
    assert on_disk()
    purge(api, "support@1")
    assert not on_disk()


def test_a_tool_set_goes_with_the_copies_that_retired_prompts_have(on_each_store):
    api = on_each_store
    api("POST /v1/tool-sets/orders/versions", TOOLS)
    for name in ("sales", "support"):
        api.publish("Equal text", name, toolSet="orders@1")
    retire(api, "sales@1")
    refused = purge(api, "orders@1", "tool-sets")
    assert (refused.status, "used by support@1." in refused.json["detail"]) == (409, True)

    retire(api, "support@1")
    assert purge(api, "orders@1", "tool-sets").json["keptFor"] == []

    assert not has_secret(api.tables.registry)
    for name in ("sales", "support"):
        assert api(f"GET /v1/prompts/{name}/versions/1").json["system"] == [{"text": "Equal text"}]
    assert "was purged" in api.publish("Other", toolSet="orders@1").json["detail"]
    assert api("POST /v1/tool-sets/orders/versions", TOOLS).json["version"] == 2


def test_a_version_whose_item_does_not_name_its_tool_set_is_found_too(api):
    api("POST /v1/tool-sets/orders/versions", TOOLS)
    api.publish("One", toolSet="orders@1")
    ((key, item),) = api.tables.registry.query("prompt#shop#support", "version#")
    del item["toolSet"]
    api.tables.registry.write([Put(key, item)])
    assert purge(api, "orders@1", "tool-sets").status == 409


@pytest.mark.parametrize(("reference", "cause"), [("support@1", "has the label prod"), ("support@2", "canary of prod")])
def test_a_version_in_use_is_refused(api, reference, cause):
    for text in ("One", "Two"):
        api.publish(text)
    api("PUT /v1/prompts/support/labels/prod", {"version": 1, "canary": {"version": 2, "percent": 5}})
    reply = purge(api, reference)
    assert (reply.status, cause in reply.json["detail"]) == (409, True)
    assert api("GET /v1/prompts/support").json["retired"] == []


def test_shared_text_is_kept_until_its_last_version_goes(api):
    for text, name in [(SECRET, "support"), ("Two", "support"), (SECRET, "support"), (SECRET, "sales")]:
        api.publish(text, name)
    assert purge(api, "support@1").json["keptFor"] == ["sales@1", "support@3"]
    assert purge(api, "support@3").json["keptFor"] == ["sales@1"]
    assert api("GET /v1/prompts/sales/versions/1").json["system"] == [{"text": SECRET}]
    assert purge(api, "sales@1").json["keptFor"] == []
    assert not has_secret(api.tables.registry)


def test_an_instance_forgets_a_purged_version_at_its_next_call(api):
    api.publish(SECRET)
    cache = PromptCache(api.tables.registry, api.clock)
    cache.load("shop", "support", 1)
    purge(api, "support@1")
    api.clock.advance(60)
    with pytest.raises(Retired):
        cache.load("shop", "support", 1)
    assert not cache._prompts


class Interrupted:
    """A table on which something else happens just ahead of one transaction."""

    def __init__(self, table, number, interruption):
        self.get, self.query, self.write = table.get, table.query, table.write
        self.table, self.left, self.interruption = table, number, interruption

    def transact(self, puts):
        self.left -= 1
        if self.left == 0:
            self.interruption()
        return self.table.transact(puts)


def repository(api, number, interruption):
    return PromptRepository(Interrupted(api.tables.registry, number, interruption), "shop", "key-1", api.clock)


def test_text_that_is_published_again_just_before_its_erasure_is_kept(api):
    api.publish(SECRET)
    assert repository(api, 2, lambda: api.publish(SECRET, "sales")).purge("prompt", "support", 1) == ["sales@1"]
    assert api("GET /v1/prompts/sales/versions/1").json["system"] == [{"text": SECRET}]


def test_text_that_is_erased_in_the_middle_of_a_publish_is_written_again(api):
    api.publish(SECRET)
    content = {"system": [{"text": SECRET}], "variables": [], "messages": []}
    repository(api, 1, lambda: purge(api, "support@1")).publish("prompt", "sales", content)
    assert api("GET /v1/prompts/sales/versions/1").json["system"] == [{"text": SECRET}]


@pytest.mark.parametrize("transaction", [2, 3, 4])
def test_a_purge_that_is_cut_short_is_finished_by_repeating_it(api, transaction):
    def fail():
        raise TableError("The table is down.")

    api("POST /v1/tool-sets/orders/versions", TOOLS)
    for name in ("sales", "support"):
        api.publish("Equal text", name, toolSet="orders@1")
        retire(api, f"{name}@1")
    with pytest.raises(TableError):
        repository(api, transaction, fail).purge("tool-set", "orders", 1)
    assert purge(api, "orders@1", "tool-sets").status == 200
    assert not has_secret(api.tables.registry)
