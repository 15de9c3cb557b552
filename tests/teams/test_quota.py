"""Limits over several instances that share a table. The clock moves only when a test says so."""

import gc
import random
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from itertools import cycle, islice
from types import SimpleNamespace

import pytest

from cachegate.errors import Forbidden, OverBudget, RateLimited, Unavailable
from cachegate.storage.table import Add, Key, TableError
from cachegate.teams import quota, shared_limit
from cachegate.teams.authenticator import Caller
from cachegate.teams.directory import Limits
from cachegate.teams.keys import KeyBudget
from cachegate.teams.quota import Quota, check_model, key_spent_usd, spent_usd

LONGEST_RESERVATION = 90


def caller(team="search", key_budget=None, **limits):
    return Caller(team, "k1", limits=Limits(**limits), key_budget=key_budget and KeyBudget(key_budget, "k1"))


class Instance(Quota):
    """Makes calls as the gateway does."""

    def __init__(self, table, clock):
        super().__init__(table, clock)
        self.table, self.clock = table, clock

    def begin(self, who, estimate=1.0):
        """A function that ends the call at a cost, or None if it was refused."""
        began = self.clock()
        try:
            admission = self.admit(who, lambda: estimate)
        except (RateLimited, OverBudget):
            return None
        return lambda cost=0.0: self.table.write(self.charge(who, cost, began, admission))

    def serve(self, who, cost=0.0, estimate=None):
        if end := self.begin(who, estimate or cost or 1e-6):
            end(cost)
        return bool(end)


@pytest.fixture(autouse=True)
def _patient(monkeypatch):
    monkeypatch.setattr(shared_limit, "WAIT_SECONDS", 30)


@pytest.fixture
def instance(table, clock):
    return Instance(table, clock)


@pytest.fixture
def fleet(table, clock):
    return lambda size: [Instance(table, clock) for _ in range(size)]


def burst(instances, who, calls=100, estimate=1.0):
    """The calls that were admitted, all still under way."""
    with ThreadPoolExecutor(16) as pool:
        return list(filter(None, pool.map(lambda one: one.begin(who, estimate), islice(cycle(instances), calls))))


def waits(table):
    return sum(call[0] in ("add", "get") for call in table.calls)


def test_a_model_is_allowed_as_called_or_as_resolved():
    who = caller(models=("anthropic.claude-haiku-*", "amazon.nova-lite-v1:0"))
    check_model(who, ["us.anthropic.claude-haiku-4-5", "anthropic.claude-haiku-4-5"])
    check_model(who, ["amazon.nova-lite-v1:0"])
    for model in ("amazon.nova-lite-v1:0:24k", "amazonxnova-lite-v1:0", "*", "모델\r\n"):
        with pytest.raises(Forbidden, match=r"Use one of anthropic\.claude-haiku-\*") as refusal:
            check_model(who, [model])
        assert str(refusal.value).isascii()


@pytest.mark.parametrize("size", [1, 3, 100])
@pytest.mark.parametrize(
    "who", [caller(monthly_budget_usd=5), caller(key_budget=5), caller(requests_per_minute=5), caller(concurrency=5)]
)
def test_a_burst_gets_the_limit_and_no_more(fleet, who, size):
    assert len(burst(fleet(size), who)) == 5


def test_a_burst_is_held_to_its_limits_on_each_store(tables, clock):
    who = caller(monthly_budget_usd=5, key_budget=4, requests_per_minute=9, concurrency=9)
    for end in burst([Instance(tables.activity, clock) for _ in range(3)], who, 9):
        end(1)
    assert spent_usd(tables.activity, "search", clock()) == key_spent_usd(tables.activity, who.key_budget, clock()) == 4


@pytest.mark.parametrize("seed", range(3))
def test_no_order_of_calls_freezes_and_pauses_passes_a_limit(fleet, table, clock, seed):
    """Near the end a team still gets all of its budget, however much was leased to instances that never thawed."""
    chance, instances, under_way, admitted = random.Random(seed), fleet(6), [], []
    who = caller(monthly_budget_usd=15, requests_per_minute=150, concurrency=30)
    while spent_usd(table, "search", clock()) < 15:
        for _ in range(chance.choice([1, 10, 40])):
            if end := chance.choice(instances).begin(who, 0.1):
                under_way.append(end)
                admitted.append(clock())
        assert len(under_way) <= 30
        assert sum(clock() - time < 60 for time in admitted) <= 150
        chance.shuffle(under_way)
        for _ in range(chance.randint(0, len(under_way))):
            under_way.pop()(chance.uniform(0.02, 0.1))
        clock.advance(chance.choice([0.1, 1, quota.RENEW_SECONDS]))
        for each in instances:
            each.renew()
        assert len(admitted) < 2000
    for end in under_way:
        end(0.1)
    assert 15 <= spent_usd(table, "search", clock()) <= 15.1


def test_an_estimate_is_given_back_and_the_refusal_says_which_it_was(fleet, table, clock):
    (one, other), who = fleet(2), caller(monthly_budget_usd=5)
    end = one.begin(who, 50)
    with pytest.raises(RateLimited, match=r"spent \$0.0000 .* reserved for calls under way.* Try again in 5 s"):
        other.admit(who, lambda: 1)
    assert other.admit(who).warning is None  # Counting tokens costs nothing.
    end(0.01)
    assert other.serve(who, 4.99)
    with pytest.raises(OverBudget, match="raise it, or wait until 2027-01-01"):
        one.admit(who, lambda: 1)


def test_a_keys_budget_is_inside_its_teams(instance, table, clock):
    key, sibling = caller(key_budget=2, monthly_budget_usd=5), caller(monthly_budget_usd=5)
    assert [instance.serve(key, 1) for _ in range(3)] == [True, True, False]
    with pytest.raises(OverBudget, match=r"The key k1 has spent \$2.00 of its monthly budget of \$2.00"):
        instance.admit(key)
    assert [instance.serve(sibling, 1) for _ in range(4)] == [True, True, True, False]
    with pytest.raises(OverBudget, match="The team search"):
        instance.admit(caller(key_budget=9, monthly_budget_usd=5))


def test_a_call_that_one_limit_refuses_takes_nothing_from_the_others(fleet):
    (one, other), who = fleet(2), caller(monthly_budget_usd=2, requests_per_minute=2, concurrency=1)
    end = one.begin(who)
    assert burst([other], who, 10) == []
    end(1)
    assert other.serve(who, 1)


@pytest.mark.parametrize("who", [caller(monthly_budget_usd=1), caller(key_budget=1), caller(concurrency=1)])
def test_a_reservation_lasts_as_long_as_its_call_and_not_long_after_its_instance(fleet, clock, who):
    one, other = fleet(2)
    end = one.begin(who)
    for _ in range(60):
        clock.advance(quota.RENEW_SECONDS)
        assert not other.serve(who)
        one.renew()
    end()
    dead = one.begin(who)
    assert dead
    assert not other.serve(who)
    clock.advance(LONGEST_RESERVATION)
    assert other.serve(who)


def test_a_call_that_is_dropped_without_a_charge_is_not_renewed(instance, clock):
    who = caller(concurrency=1)
    instance.begin(who)
    gc.collect()
    clock.advance(LONGEST_RESERVATION)
    instance.renew()
    assert instance.serve(who)


@pytest.mark.parametrize(("rate", "size", "a_second"), [(60, 1, 5), (60, 3, 5), (60, 30, 10), (300, 3, 10)])
def test_a_rate_holds_in_any_minute(fleet, clock, rate, size, a_second):
    clock.advance(45)
    admitted = 0
    for instance in islice(cycle(fleet(size)), 59 * a_second):
        admitted += instance.serve(caller(requests_per_minute=rate))
        clock.advance(1 / a_second)
    assert 0.95 * rate <= admitted <= rate


def test_a_refusal_says_when_the_rate_has_room(instance, clock):
    who = caller(requests_per_minute=2)
    for _ in range(2):
        instance.serve(who)
        clock.advance(10)
    with pytest.raises(RateLimited, match=r"2 requests a minute\. Try again in 40 s") as refusal:
        instance.admit(who)
    assert instance.serve(caller("other", requests_per_minute=1))
    clock.advance(refusal.value.retry_after)
    assert [instance.serve(who), instance.serve(who)] == [True, False]


def test_the_item_does_not_grow(instance, table, clock):
    for _ in range(150):
        instance.serve(caller(requests_per_minute=1000))
        clock.advance(1)
    assert len(table.get([key := Key("rate#search")])[key]) < 65


def test_counters_that_many_short_lived_instances_left_are_removed_a_few_at_a_time(instance, table):
    """DynamoDB refuses an expression of more than 4 KB."""
    table.write([Add(key := Key("rate#search"), {str(ends): 1 for ends in range(720)})])
    for _ in range(10):
        instance.serve(caller(requests_per_minute=10))
    assert max(len(call[2]) for call in table.calls if call[0] == "add") <= 100
    assert len(table.get([key])[key]) < 5


def test_far_from_its_limits_a_team_seldom_waits_and_makes_one_write(fleet, table, clock):
    instances, who = fleet(3), caller(monthly_budget_usd=1000, requests_per_minute=100_000, concurrency=1000)
    instances[0].serve(who, 500)
    for instance in islice(cycle(instances), 900):
        assert instance.serve(who, 0.01, estimate=0.5)
        clock.advance(0.002)
    assert waits(table) < 90
    assert {len(call[1]) for call in table.calls[-100:] if call[0] == "write"} == {1}


def test_a_lowered_budget_ends_a_share(instance):
    for _ in range(5):
        instance.serve(caller(monthly_budget_usd=1000), 0.25)
    assert len(burst([instance], caller(monthly_budget_usd=2), 10, 0.25)) == 3


def test_a_budget_counts_earlier_spending_warns_and_starts_again_next_month(tables, clock):
    instance, who = Instance(tables.activity, clock), caller(monthly_budget_usd=10)
    released = [Add(Key(f"spend#search#2026-12#{shard}"), {"n": 10**9}, {"v": 1}) for shard in (0, 7)]
    tables.activity.write(released)
    instance.serve(caller(), 5.99)  # Before the team had a budget.
    assert instance.admit(who).warning is None
    instance.serve(who, 0.01)
    assert instance.admit(who).warning.startswith("The team search has spent $8.00 of its monthly budget of $10")
    instance.serve(who, 2)
    assert not instance.serve(who)
    assert not Instance(tables.activity, clock).serve(who)
    assert spent_usd(tables.activity, "search", clock()) == 10
    assert instance.serve(caller(monthly_budget_usd=100))
    clock.advance(6.5 * 86400)
    assert instance.serve(who)


def test_a_team_without_limits_makes_one_write_and_none_for_an_unknown_cost(instance, table, clock):
    assert instance.admit(caller(), lambda: 1 / 0) is None
    assert [len(instance.charge(caller(), cost, clock())) for cost in (0.001, None)] == [1, 0]
    assert table.calls == []


@pytest.mark.parametrize("who", [caller(monthly_budget_usd=5), caller(requests_per_minute=5), caller(concurrency=5)])
def test_without_the_table_an_instance_allows_what_was_left(fleet, table, who):
    one, other = fleet(2)
    before = [one.begin(who), other.begin(who)]
    table.down = True
    table.calls.clear()
    assert len([*before, *filter(None, [other.begin(who) for _ in range(10)])]) == 5
    assert waits(table) == 1


def test_a_slow_table_delays_one_call_and_passes_no_limit(instance, table, monkeypatch, settle):
    near, far = caller(concurrency=1), caller("large", concurrency=100)
    with monkeypatch.context() as patch:
        patch.setattr(shared_limit, "WAIT_SECONDS", 0.01)
        table.open.clear()
        for _ in range(3):
            with pytest.raises(Unavailable, match="Try again"):
                instance.begin(near)
            assert instance.begin(far)
    table.open.set()
    settle()
    assert len(table.calls) == 4  # For each team, the late add and its undoing.
    assert len(burst([instance], near, 3)) == 1


def test_a_rate_holds_through_a_slow_spell(fleet, table, monkeypatch, settle):
    instances, who, admitted = fleet(3), caller(requests_per_minute=60), 0
    with monkeypatch.context() as patch:
        patch.setattr(shared_limit, "WAIT_SECONDS", 0.01)
        table.open.clear()
        for instance in instances * 40:
            with suppress(Unavailable):
                admitted += bool(instance.begin(who))
    table.open.set()
    settle()
    assert admitted + sum(instance.serve(who) for instance in instances * 40) == 60


def test_a_team_whose_item_fails_leaves_the_others_limits_exact(fleet, table):
    (one, other), who = fleet(2), caller(concurrency=1)
    under_way = one.begin(who)
    table.down = True
    other.begin(caller("flood", requests_per_minute=9))
    table.down = False
    assert under_way
    assert not other.serve(who)


@pytest.mark.parametrize("who", [caller(monthly_budget_usd=5), caller(requests_per_minute=5), caller(concurrency=5)])
def test_an_instance_does_not_forget_what_it_admitted_in_an_outage(fleet, table, clock, who):
    one, other = fleet(2)
    table.down = True
    under_way = burst([one], who, 4)
    table.down = False
    clock.advance(quota.RENEW_SECONDS)
    under_way += burst([one], who, 4)
    assert (len(under_way), other.begin(who)) == (5, None)


def test_requests_that_came_in_an_outage_count_in_the_rate_once_it_is_over(fleet, table, clock):
    (one, other), who = fleet(2), caller(requests_per_minute=1)
    table.down = True
    assert one.begin(who)
    table.down = False
    clock.advance(quota.RENEW_SECONDS)
    one.renew()
    assert not other.serve(who)


def test_calls_that_began_in_an_outage_count_once_it_is_over(fleet, table, clock):
    (one, other), who = fleet(2), caller(concurrency=1)
    table.down = True
    end = one.begin(who)
    table.down = False
    clock.advance(quota.RENEW_SECONDS)
    one.renew()
    assert not other.serve(who)
    end()
    assert other.serve(who)


def test_a_limit_is_shared_again_a_second_after_the_table_is_back(fleet, table, clock, settle):
    (one, other), who = fleet(2), caller(requests_per_minute=9)
    table.down = True
    other.begin(who)
    table.down = False
    assert len(burst([one], who, 9)) == 9
    clock.advance(1)
    other.begin(who)
    settle()
    assert not other.begin(who)


@pytest.mark.parametrize("who", [caller(), caller(monthly_budget_usd=9)])
def test_a_call_over_a_months_end_is_charged_to_the_month_of_its_totals(instance, table, clock, who):
    began, end = clock(), instance.begin(who)
    clock.advance(10 * 86400)
    end(2)
    instance.serve(who, 0.5)
    assert (spent_usd(table, "search", began), spent_usd(table, "search", clock())) == (2.0, 0.5)


def test_spending_is_not_reported_from_a_partial_read(table, clock):
    with pytest.raises(TableError, match="only in part"):
        spent_usd(SimpleNamespace(get=lambda keys: table.get(keys[1:])), "search", clock())


def test_a_budget_s_use_reaches_100_just_when_calls_are_refused(instance):
    who = caller(monthly_budget_usd=3)
    for cost, percent in [(2.399999, 79.99), (0.000001, 80), (0.599999, 99.99), (0.000001, 100)]:
        assert instance.serve(who, cost)
        assert instance.budget_used_percent(who) == percent
    assert not instance.serve(who)
    assert instance.budget_used_percent(caller(monthly_budget_usd=0)) == 100
    assert instance.budget_used_percent(caller()) is None
