"""Counts what each workload has at risk, so that its allowance holds over all instances.

Each count is one item, which a call raises only if it is still under its limit. planning/allowance.py has the rule.

    kind    counts                                                 for
    debt    what calls have cost beyond their cost as sent         a workload
    debt    the same, for unnamed workloads with no saving yet     a team, since each call may look like a new workload
    risk    the callers' writes that were left out                 a workload, and five minutes or an hour

An instance keeps its own copy of each. When the table does not answer, the limit holds for that copy.
"""

import threading
from collections.abc import Collection, Iterable
from typing import NamedTuple

from cachetools import TLRUCache

from cachegate.memory import items
from cachegate.planning.model import TTL_SECONDS
from cachegate.planning.options import Ttl
from cachegate.planning.outline import Outline
from cachegate.storage.background_table import TimeBudget, refused
from cachegate.storage.table import Add, Clock, Key

_WORKLOAD_SECONDS, _TEAM_SECONDS = 30 * 86400, 3600
"""How long a debt is kept after it last grew. A team's is brief, since it stops workloads that are not at fault."""
_MOST_COPIES = 2000
_ANY = 2**62


class DebtCounter(NamedTuple):
    key: Key
    seconds: int


class Stake(NamedTuple):
    """An amount to add to a counter, if that is under `limit`. A saving is negative, and has none."""

    counter: DebtCounter
    amount: int
    limit: int | None = None


def debt_counters(outline: Outline, workload: str, *, with_team: bool) -> list[DebtCounter]:
    team = [DebtCounter(items.key("debt", outline.digest()), _TEAM_SECONDS)] if with_team else []
    return [*team, DebtCounter(items.key("debt", outline.digest(workload.encode())), _WORKLOAD_SECONDS)]


def risk_counter(outline: Outline, workload: str, ttl: Ttl, now: float) -> DebtCounter:
    period = f"\0{ttl} {int(now // TTL_SECONDS[ttl])}"
    return DebtCounter(items.key("risk", outline.digest(workload.encode(), period.encode())), TTL_SECONDS[ttl])


class Debts:
    def __init__(self, clock: Clock) -> None:
        self._clock, self._lock = clock, threading.Lock()
        self._copies: TLRUCache[DebtCounter, int] = TLRUCache(
            _MOST_COPIES, lambda one, _, now: now + one.seconds, clock
        )

    def load(self, counters: Collection[DebtCounter], found: items.Found) -> dict[DebtCounter, int]:
        with self._lock:
            for counter in counters:
                if counter.key in found and (count := (found[counter.key] or {}).get("tokens", 0)) != self._count(
                    counter
                ):
                    self._copies[counter] = count
            return {counter: self._count(counter) for counter in counters}

    def add(self, counter: DebtCounter, amount: int, limit: int | None) -> Add | None:
        """Adds to this instance's copy, and returns the write for the table. None if the copy has reached the limit.

        A debt that has been paid off takes no further saving.
        """
        with self._lock:
            if limit is not None and self._count(counter) >= limit:
                return None
            if amount > 0 or self._count(counter) > 0:
                self._copies[counter] = self._count(counter) + amount
        if amount < 0:
            return Add(counter.key, {"tokens": amount}, within={"tokens": (1, _ANY)})
        fixed, expires = {"format": items.FORMAT}, int(self._clock()) + counter.seconds
        return Add(
            counter.key,
            {"tokens": amount},
            fixed,
            expires,
            within={"tokens": (-_ANY, _ANY if limit is None else limit - 1)},
        )

    def _count(self, counter: DebtCounter) -> int:
        return self._copies.get(counter, 0)


class Stakes:
    """What one call has added to each counter."""

    def __init__(self, debts: Debts, table: TimeBudget) -> None:
        self._debts, self._table = debts, table
        self.placed: dict[DebtCounter, int] = {}

    def place(self, stakes: Iterable[Stake], *, wait: bool) -> dict[DebtCounter, int]:
        """Stops at a counter that has reached its limit, and returns it with that limit.

        Without `wait`, the call goes by the counts that it has just read, and the table only follows.
        """
        for counter, amount, given in stakes:
            limit = given if wait else None
            add = self._debts.add(counter, amount, limit)
            was_refused = add is None or refused(self._table.write_now([add], wait_for_it=limit is not None))
            if was_refused and limit is not None:
                return {counter: limit}
            self.placed[counter] = self.placed.get(counter, 0) + amount
        return {}
