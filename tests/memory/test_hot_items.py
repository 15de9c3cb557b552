"""The items that a whole workload shares, when its calls overlap as they do on Lambda."""

import random
from collections import Counter

import pytest

from cachegate.dialects.converse import CONVERSE
from cachegate.engine.call import Call, Engine
from cachegate.engine.plan_input import PlanInput
from cachegate.local import sqlite
from cachegate.planning.catalogue import Catalogue
from cachegate.planning.prices import Usage
from cachegate.prompts.cache import PromptCache
from cachegate.storage.background_table import BackgroundTable
from tests.support.bodies import request, user
from tests.support.tables import FakeClock, Watched

MODEL = Catalogue.load().model("global.anthropic.claude-sonnet-4-6")


def writes_of_the_head(calls, every, lasting):
    """How often the last half of the calls wrote the most written prefix."""
    clock, rng = FakeClock(), random.Random(0)
    random.seed(0)
    tables = sqlite.open_tables(None, clock)
    activity = Watched(tables.activity)
    table = BackgroundTable(activity, remote=False)
    engine = Engine(table, PromptCache(tables.registry, clock), b"test", clock)
    under_way = []
    for number in range(calls):
        if number == calls // 2:
            activity.calls.clear()
        plan_input = PlanInput("acme", MODEL, CONVERSE, request(user(f"Question {number}")))
        call = Call(engine=engine, model=MODEL, plan_input=plan_input)
        call.plan()
        under_way.append((clock.now + lasting * rng.uniform(0.5, 1.5), call))
        under_way.sort(key=lambda pair: pair[0])
        following = clock.now + every
        while under_way and under_way[0][0] < following:
            clock.now, call = under_way.pop(0)
            call.remember(call.settle(Usage(3, 3000, 5, 0, 10)), None)
        clock.now = following
    keys = [write.key for method, given in activity.calls if method == "write" for write in given]
    return max(Counter(key for key in keys if key.pk.startswith("prefix#")).values())


def test_slow_calls_do_not_all_write_the_shared_prefix():
    assert 5 <= writes_of_the_head(1200, every=0.1, lasting=15) <= 600 / 4


@pytest.mark.parametrize("lasting", [0, 5])
def test_a_quiet_workload_notes_every_call(lasting):
    assert writes_of_the_head(20, every=20, lasting=lasting) == 10
