"""What a call asks of the tables."""

import pytest

from cachegate.local import sqlite
from cachegate.storage.table import Add, Put, Tables
from tests.support.bodies import MANUAL, chat, request, text, tool, user
from tests.support.gateway import Clock, running
from tests.support.tables import Watched

TOOLS = [tool("moor"), tool("cast_off")]


@pytest.fixture
def gateway():
    clock = Clock()
    with running(tables=Tables(*map(Watched, sqlite.open_tables(None, clock))), clock=clock) as gateway:
        yield gateway


def traffic(gateway, body, **options):
    """The calls that one model call makes to the registry and to the activity table."""
    for table in gateway.services.tables:
        table.calls.clear()
    gateway.converse(body, **options).raise_for_status()
    return [list(table.calls) for table in gateway.services.tables]


@pytest.mark.parametrize("blocks", [10, 1000])
def test_a_warm_call_makes_one_read_and_one_round_of_writes(gateway, blocks):
    turns = (blocks - 2) // 2
    for earlier in (turns - 2, turns - 1):  # The second pays off the first's premium.
        gateway.converse(request(*chat(earlier, tokens=20), tools=TOOLS))
        gateway.clock.advance(5)
    registry, [(read, keys), (write, writes)] = traffic(gateway, request(*chat(turns, tokens=20), tools=TOOLS))
    assert (registry, read, write) == ([], "get", "write")
    assert len(keys) <= 17
    assert sum(isinstance(write, Put) for write in writes) <= 14
    added = sorted(add.key.pk.partition("#")[0] for add in writes if isinstance(add, Add))
    assert added == ["hours", "spend", "usage", "workloads"]
    sizes = {put.key.pk.partition("#")[0]: len(put.item.get("value", "")) for put in writes if isinstance(put, Put)}
    assert max(sizes.pop("ledger"), sizes.pop("nursery")) <= 1500  # They grow with the kinds of turn, not the length.
    assert max(sizes.values()) <= 4 * blocks + 1000


def test_no_item_of_memory_is_written_by_every_call_of_a_busy_workload(gateway):
    written = []
    for number in range(80):
        gateway.clock.advance(0.2)
        _, activity = traffic(gateway, request(user(text(50, f"question {number}")), tools=TOOLS))
        puts = [write for method, writes in activity if method == "write" for write in writes]
        written.append({put.key for put in puts if isinstance(put, Put)})
    assert max(sum(key in keys for keys in written[40:]) for key in set.union(*written)) <= 4


def test_a_warm_call_does_not_read_its_prompt_again(gateway):
    gateway.publish("pilot", system=[MANUAL])
    cold, _ = traffic(gateway, request(system=()), prompt="pilot")
    assert cold
    assert traffic(gateway, request(system=()), prompt="pilot")[0] == []

    # The label and the team's settings are looked at again, in small items. The content is not.
    gateway.clock.advance(3600)
    registry = gateway.services.tables.registry
    later, _ = traffic(gateway, request(system=()), prompt="pilot")
    items = [item for method, keys in later if method == "get" for item in registry.table.get(keys).values()]
    assert {method for method, *_ in later} == {"get"}
    assert len(str(items)) < 1000
