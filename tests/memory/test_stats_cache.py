"""Instances that share one item of statistics count each call once."""

from cachegate.memory import items
from cachegate.memory.stats_cache import SharedStats
from cachegate.planning.reuse_stats import Observation, ReuseStats
from cachegate.storage.table import Key

NOW = 1_800_000_000


def instance(stored, calls):
    stats = SharedStats(Key("ledger#test"))
    stats.load(stored, NOW)
    observe(stats, calls)
    return stats


def observe(stats, calls):
    for _ in range(calls):
        stats.observe(Observation(NOW, [], [], None), NOW)


def saved(stats, *, conflict=False):
    save = stats.start_save(NOW)
    stats.finish_save(save, conflict=conflict)
    return save.item


def calls_in(item):
    return items.unpack(item, ReuseStats).total_calls


def test_calls_that_are_not_yet_stored_count_in_the_estimates():
    stats = instance(None, 3)
    stats.load(None, NOW)
    assert stats.estimates.total_calls == 3


def test_the_loser_of_a_conflict_adds_its_calls_to_the_winners():
    winner, loser = instance(None, 3), instance(None, 2)
    stored = saved(winner)
    saved(loser, conflict=True)
    loser.load(stored, NOW)
    assert calls_in(saved(loser)) == 3 + 2


def test_a_call_that_ends_during_a_save_goes_with_the_next():
    stats = instance(None, 3)
    save = stats.start_save(NOW)
    observe(stats, 1)
    stats.finish_save(save, conflict=False)
    stats.load(save.item, NOW)
    assert (calls_in(save.item), calls_in(saved(stats))) == (3, 3 + 1)


def test_a_late_read_of_an_older_item_loses_no_call():
    older = saved(instance(None, 3))
    stats = instance(saved(instance(older, 2)), 1)
    save = stats.start_save(NOW)
    stats.load(older, NOW)
    stats.finish_save(save, conflict=False)
    stats.load(save.item, NOW)
    observe(stats, 1)
    assert calls_in(saved(stats)) == 3 + 2 + 1 + 1
