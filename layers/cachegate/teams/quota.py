"""What a team and its keys may use: models, a monthly budget, a rate, and a number of calls at once.

Before it goes, a call reserves its estimated cost, one request of the rate, and one place among the calls under way.
When it ends, its real cost takes the estimate's place. `shared_limit` explains how instances agree.
"""

import random
import threading
import time
from collections import defaultdict
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from datetime import UTC, datetime
from functools import partial
from weakref import WeakSet

from cachegate import logs
from cachegate.background import CachedRead, Freshness
from cachegate.errors import Forbidden, OverBudget, RateLimited
from cachegate.storage.table import Add, Clock, Key, Table
from cachegate.teams import shared_limit
from cachegate.teams.authenticator import Caller
from cachegate.teams.directory import read_all
from cachegate.teams.keys import KeyBudget
from cachegate.teams.shared_limit import SPENT, Lifetime, LimitTable, Reservation, SharedLimit

SHARDS = 8
"""Of a team's spending. Under a budget it goes to the first, with the reservations, and otherwise to the others."""
WARN_AT = 0.8
NANO = 10**9
UNDER_WAY = Lifetime(seconds=75, step=15, least=30)
RENEW_SECONDS = 10

_A_MINUTE = Lifetime(seconds=60, step=1, least=60)
_OTHER_SHARDS = Freshness(refresh_after=30, stale_after=60, retry_after=5)
_KEYS = "(keys)"
"""Stands in a team's place in the items of keys' spending."""
_BUDGET_RETRY_SECONDS = 5
_OR_RAISE = "or ask the gateway's operator to raise it."


@dataclass(eq=False)
class Admission:
    """What a call has reserved. It is renewed for as long as the call keeps this object and is not charged."""

    budgets: list[Reservation] = field(default_factory=list)
    places: list[Reservation] = field(default_factory=list)
    warning: str | None = None
    """For a header, once most of a budget is spent."""


class Quota:
    def __init__(self, activity: Table, clock: Clock = time.time) -> None:
        self._activity, self._clock = activity, clock
        self._shard = random.randrange(1, SHARDS)
        self._lock = threading.Lock()
        self._tables: defaultdict[str, LimitTable] = defaultdict(partial(LimitTable, activity, clock))
        """One for each team, so that a team whose item is throttled does not loosen the others' limits."""
        self._limits: dict[Key, SharedLimit] = {}
        self._other_shards: dict[Key, CachedRead[int]] = {}
        self._warned: set[tuple[Key, float]] = set()
        self._under_way: WeakSet[Admission] = WeakSet()
        self._is_renewing = False

    def admit(self, caller: Caller, estimate_usd: Callable[[], float] | None = None) -> Admission | None:
        """Admits a call or refuses it. For a caller without limits, it does nothing.

        A call with an estimate must be charged when it ends. One without runs no model, and counts only in the rate.
        """
        limits = caller.limits
        has_budget = limits.monthly_budget_usd is not None or caller.key_budget is not None
        if not (has_budget or limits.requests_per_minute or limits.concurrency):
            return None
        admission, requests = Admission(), []
        try:
            if has_budget:
                self._reserve_budgets(admission, caller, max(1, round(estimate_usd() * NANO)) if estimate_usd else 0)
            if limits.requests_per_minute:
                requests.append(self._reserve_request(caller, limits.requests_per_minute))
            if limits.concurrency and estimate_usd:
                admission.places.append(self._reserve_place(caller, limits.concurrency))
        except Exception:
            for reservation in (*admission.budgets, *requests):
                reservation.of.cancel(reservation)
            raise
        with self._lock:
            self._under_way.add(admission)
            if not self._is_renewing:
                self._is_renewing = True
                threading.Thread(target=self._keep_renewing, name="renew", daemon=True).start()
        return admission

    def refuse_if_spent(self, caller: Caller) -> None:
        """Counts nothing."""
        self._reserve_budgets(Admission(), caller, 0)

    def charge(
        self, caller: Caller, cost_usd: float | None, began: float, admission: Admission | None = None
    ) -> list[Add]:
        """The writes that end a call's reservations, and add its cost to the month in which it `began`.

        A team's spending is counted with or without a budget, so that one set in mid-month starts from the true figure.
        """
        cost, writes = max(0, round((cost_usd or 0) * NANO)), []
        if admission:
            writes += [add for each in admission.budgets for add in each.of.settle(each, cost)]
            writes += [add for each in admission.places for add in each.of.settle(each)]
        if cost and (admission is None or caller.limits.monthly_budget_usd is None):
            writes.append(shared_limit.spending(_spend_key(caller.usage_name, began, self._shard), cost, began))
        return writes

    def renew(self) -> None:
        """Keeps the reservations of the calls under way from expiring, and stores what the table has missed."""
        by_limit = defaultdict(list)
        with self._lock:
            for admission in self._under_way:
                for reservation in (*admission.budgets, *admission.places):
                    by_limit[reservation.of].append(reservation)
        for limit in list(self._limits.values()):
            limit.renew(by_limit[limit])

    def budget_used_percent(self, caller: Caller) -> float | None:
        """As far as this instance knows, or None for a team with no budget. Calls are refused from 100."""
        if (budget := caller.limits.monthly_budget_usd) is None:
            return None
        key = _spend_key(caller.usage_name, self._clock(), 0)
        others, limit = self._other_shards.get(key), round(budget * NANO)
        spent = self._limit(caller, key).spent + (others.value if others else 0)
        # Rounded down, so that an alarm does not fire before its threshold is reached.
        return 10_000 * spent // limit / 100 if limit else 100.0

    def _reserve_budgets(self, admission: Admission, caller: Caller, estimate: int) -> None:
        now, name = self._clock(), caller.usage_name
        if (budget := caller.key_budget) is not None:
            limit = self._limit(caller, _spend_key(_KEYS, now, budget.id))
            self._reserve_budget(admission, f"key {caller.key_id}", limit, budget.usd, 0, estimate)
        if (usd := caller.limits.monthly_budget_usd) is not None:
            if (key := _spend_key(name, now, 0)) not in self._other_shards:
                read = partial(_spent, self._activity, name, now, range(1, SHARDS))
                failure = "A team's spending could not be read"
                self._other_shards.setdefault(key, CachedRead(read, self._clock, _OTHER_SHARDS, failure, default=0))
            limit, elsewhere = self._limit(caller, key), self._other_shards[key].get(shared_limit.WAIT_SECONDS)
            warning = self._reserve_budget(admission, f"team {caller.team}", limit, usd, elsewhere, estimate)
            if warning and (key, usd) not in self._warned:
                self._warned.add((key, usd))  # Few callers look at a reply's headers, so the operator is told too.
                logs.warning("A team has spent most of its budget", team=caller.team, detail=warning)

    def _reserve_budget(
        self, admission: Admission, whose: str, limit: SharedLimit, usd: float, elsewhere: int, estimate: int
    ) -> str | None:
        """`elsewhere` is what was spent on other items than the limit's. Returns any warning."""
        budget, is_all_reserved = round(usd * NANO), False
        if not estimate:
            limit.catch_up()
        elif reservation := limit.reserve(budget - elsewhere, estimate):
            admission.budgets.append(reservation)
        else:
            is_all_reserved = True
        spent = limit.spent + elsewhere
        if spent < round(WARN_AT * budget) and not is_all_reserved:
            return None
        state = f"The {whose} has spent {_dollars(spent / NANO)} of its monthly budget of {_dollars(usd)}."
        if spent >= budget:
            today = datetime.fromtimestamp(self._clock(), UTC)
            renewal = f"{today.year + today.month // 12}-{today.month % 12 + 1:02}-01"
            raise OverBudget(f"{state} Ask the gateway's operator to raise it, or wait until {renewal} (UTC).")
        if is_all_reserved:
            raise RateLimited(
                f"{state} The rest is reserved for calls under way, each at the most that it may cost. "
                f"Try again in {_BUDGET_RETRY_SECONDS} s, {_OR_RAISE}",
                _BUDGET_RETRY_SECONDS,
            )
        admission.warning = f"{state} Calls will be refused once it is all spent."
        return admission.warning

    def _reserve_request(self, caller: Caller, rate: int) -> Reservation:
        limit = self._limit(caller, Key(f"rate#{caller.namespace}"), _A_MINUTE)
        if reservation := limit.reserve(rate, 1):
            return reservation
        raise _reached(caller, f"{rate:,} requests a minute", limit.seconds_until_next_expiry())

    def _reserve_place(self, caller: Caller, concurrency: int) -> Reservation:
        if reservation := self._limit(caller, Key(f"concurrency#{caller.namespace}")).reserve(concurrency, 1):
            return reservation
        raise _reached(caller, f"{concurrency:,} calls at once", 1)

    def _limit(self, caller: Caller, key: Key, lifetime: Lifetime = UNDER_WAY) -> SharedLimit:
        if key not in self._limits:
            self._limits.setdefault(key, SharedLimit(self._tables[caller.team], key, lifetime, self._clock))
        return self._limits[key]

    def _keep_renewing(self) -> None:
        """Lambda does not freeze an instance while a call is under way."""
        while True:
            time.sleep(RENEW_SECONDS)
            self.renew()
            with self._lock:
                if not self._under_way:
                    self._is_renewing = False
                    return


def spent_usd(activity: Table, usage_name: str, now: float) -> float:
    """What counts against the team's budget this month."""
    return _spent(activity, usage_name, now, range(SHARDS)) / NANO


def key_spent_usd(activity: Table, budget: KeyBudget, now: float) -> float:
    return _spent(activity, _KEYS, now, [budget.id]) / NANO


def _spent(activity: Table, usage_name: str, now: float, parts: Sequence[int | str]) -> int:
    items = read_all(activity, [_spend_key(usage_name, now, part) for part in parts])
    return sum(int(item[SPENT]) for item in items if item)


def _spend_key(usage_name: str, now: float, part: int | str) -> Key:
    return Key(f"spend#{usage_name}#{time.strftime('%Y-%m', time.gmtime(now))}#{part}")


def check_model(caller: Caller, model_ids: Sequence[str]) -> None:
    """`model_ids` is the id as it was called, and then what that resolves to."""
    if not caller.may_call(model_ids):
        allowed = caller.limits.models
        raise Forbidden(
            f"The team {caller.team} may not call {model_ids[0][:200]!a}. Use one of {', '.join(allowed)}, "
            "or ask the gateway's operator to allow it."
        )


def _reached(caller: Caller, limit: str, wait: int) -> RateLimited:
    return RateLimited(
        f"The team {caller.team} has reached its limit of {limit}. Try again in {wait} s, {_OR_RAISE}", wait
    )


def _dollars(amount: float) -> str:
    return f"${amount:,.{2 if amount >= 1 else 4}f}"
