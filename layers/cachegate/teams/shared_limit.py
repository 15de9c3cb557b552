"""A limit that all instances keep together, on one item. Budgets, rates and concurrency all work this way.

The item has a counter for what is spent, and one for each time at which some reservations expire. So what a dead or
frozen instance had reserved stops counting by itself. A call adds its amount and gets the item back in one atomic step.
It may go if what was there before it is under the limit, and otherwise takes its amount off again.

Far from the limit, an instance also reserves a share, from which its next calls take with no request. Shares can only
come out of the first half of what is unspent, so near the end every call asks the table.

While the table fails, an instance goes by the item as it last saw it, with its own calls added, and stores those later.
While it is only slow, as a burst can make it, an instance admits a little far from the limit, and has the rest retry.
"""

import math
import threading
import time
from collections import Counter
from collections.abc import Callable, Iterable, Mapping
from concurrent.futures import Future
from dataclasses import dataclass
from functools import partial
from typing import NamedTuple

from cachegate import background, logs
from cachegate.errors import Unavailable
from cachegate.storage.table import Add, Clock, Item, Key, Table
from cachegate.teams.directory import FORMAT, read_all

SPENT = "n"
WAIT_SECONDS = 3.0

_SHARE_OF_SPARE = 32
"""One share is at most a 32nd of what is left for shares. While the table is slow, it is a 32nd of the limit."""
_MOST_REMOVED = 100
"""Expired counters in one add. DynamoDB refuses an expression of more than 4 KB."""
_PROBE_SECONDS = 1
_ITEM_SECONDS = 62 * 86400


class Lifetime(NamedTuple):
    """Of a reservation, in seconds. It is rounded up to a `step`, which keeps the item's counters few."""

    seconds: int
    step: int
    least: int
    """With less than this left, a share is no longer used, and a call's reservation is renewed."""

    def end(self, now: float) -> int:
        return math.ceil((now + self.seconds) / self.step) * self.step


@dataclass(eq=False, slots=True)
class Reservation:
    of: "SharedLimit"
    amount: int
    ends: int


class LimitTable:
    """Waits only so long for the table. Once that was in vain, calls do not wait until it answers in the background."""

    def __init__(self, table: Table, clock: Clock) -> None:
        self._table, self._clock = table, clock
        self._late: Future[Item] | None = None
        """The last request that a call gave up on."""
        self._probe: Future[Item] | None = None
        self._probed_at = -math.inf

    @property
    def is_slow(self) -> bool:
        """It has not answered in time, but has not failed either."""
        return self._late is not None and not self._late.done()

    def get(self, key: Key) -> Item | None:
        return self._ask(key, partial(self._read, key))

    def add(self, add: Add, remove: Iterable[str] = (), undo: Add | None = None) -> Item | None:
        """`undo` follows an add that succeeds too late to be of use."""
        return self._ask(add.key, partial(self._table.add, add, list(remove)), undo)

    def _ask(self, key: Key, request: Callable[[], Item], undo: Add | None = None) -> Item | None:
        """None if there was no answer."""
        probe, since = self._probe, abs(self._clock() - self._probed_at)
        if probe and since < background.ABANDON_AFTER_SECONDS and (not probe.done() or probe.exception()):
            if probe.done() and since >= _PROBE_SECONDS:
                self._probe, self._probed_at = background.start(partial(self._read, key)), self._clock()
            return None
        answer = background.start(request)
        try:
            return answer.result(WAIT_SECONDS)
        except Exception as error:
            logs.failure("A limit could not be shared with the other instances", error)
            self._late, self._probe, self._probed_at = answer, answer, self._clock()
            if undo:
                background.start(lambda: answer.exception() or self._table.add(undo))
            return None

    def _read(self, key: Key) -> Item:
        return read_all(self._table, [key])[0] or {}


class SharedLimit:
    """This instance's part in one limit. Safe to share between threads."""

    def __init__(self, table: LimitTable, key: Key, lifetime: Lifetime, clock: Clock) -> None:
        self._table, self._key, self._lifetime, self._clock = table, key, lifetime, clock
        self._lock = threading.Lock()
        self._turn = threading.Lock()
        """Calls ask the table in turn, so that one answer can refuse a whole burst."""
        self.spent = 0
        self._reserved: Counter[int] = Counter()
        """By when it expires: as the table last said, with this instance's changes since."""
        self._missed: Counter[int] = Counter()
        """The part of that which the table lacks, because it did not answer. It goes with the next add."""
        self._asked_at = -math.inf
        self._limit = 0
        self._share = Reservation(self, 0, 0)
        self._demand = 0
        """What this instance's calls have reserved since it last added to the item. It sizes the next share."""

    def reserve(self, limit: int, amount: int) -> Reservation | None:
        """None if the limit is reached. The amount need not fit, so a budget can be passed by one call's cost."""
        if self.spent >= limit:
            return None
        if reservation := self._take_from_share(limit, amount):
            return reservation
        arrived, has_turn = time.monotonic(), self._turn.acquire(timeout=WAIT_SECONDS)
        try:
            if self._is_full(limit) and self._asked_at < arrived:
                self._read()
            if self._is_full(limit):
                return None
            return self._take_from_share(limit, amount) or self._take_from_table(limit, amount)
        finally:
            if has_turn:
                self._turn.release()

    def catch_up(self) -> None:
        """Reads what is spent, unless a share shows that the limit is far off."""
        if not self._lasts(self._share, self._clock()):
            self._read()

    def settle(self, reservation: Reservation, cost: int = 0) -> list[Add]:
        """Ends a reservation, and returns the write that says so. What it did not spend may stay as a share."""
        with self._lock:
            now, share, ends = self._clock(), self._share, reservation.ends
            freed, reservation.amount = reservation.amount, 0
            if ends == share.ends and not self._missed[ends]:
                kept = max(0, min(share.amount + freed - cost, self._largest_share(now)))
                freed, share.amount = share.amount + freed - kept, kept
            self.spent += cost
            self._reserved[ends] -= freed
            stored = max(0, freed - self._missed[ends])
            self._missed -= Counter({ends: freed})
            change = {ends: -stored} if stored and ends > now else {}
        return [self._add(change, cost)] if change or cost else []

    def cancel(self, reservation: Reservation) -> None:
        """For a call that does not go after all."""
        for add in self.settle(reservation):
            self._table.add(add)

    def renew(self, reservations: Iterable[Reservation]) -> None:
        """Extends those that would soon expire, and stores those that the table has missed."""
        change: Counter[int] = Counter()
        with self._lock:
            end = self._lifetime.end(now := self._clock())
            for each in reservations:
                if each.amount and not self._lasts(each, now):
                    change[each.ends] -= each.amount
                    change[end] += each.amount
                    each.ends = end
            self._reserved.update(change)
        if change or self._missed:
            self._store(change)

    def seconds_until_next_expiry(self) -> int:
        with self._lock:
            now = self._clock()
            return math.ceil(min((ends - now for ends in +self._reserved if ends > now), default=1))

    def _take_from_share(self, limit: int, amount: int) -> Reservation | None:
        with self._lock:
            share = self._share
            if limit != self._limit or amount > share.amount or not self._lasts(share, self._clock()):
                return None
            share.amount -= amount
            self._demand += amount
            return Reservation(self, amount, share.ends)

    def _take_from_table(self, limit: int, amount: int) -> Reservation | None:
        with self._lock:
            now, old = self._clock(), self._share
            self._limit, self._share, end = limit, Reservation(self, 0, 0), self._lifetime.end(now)
            # A share grows with use, so an instance that is called now and then takes none.
            is_busy = self._lasts(old, now - self._lifetime.step)
            share = max(0, min(2 * self._demand, self._largest_share(now))) if is_busy else 0
            self._demand = amount
            change = Counter({end: amount + share})
            change.subtract({old.ends: old.amount} if old.ends > now else {})
            self._reserved.update(change)
            expired = [str(ends) for ends in self._reserved if ends <= now][:_MOST_REMOVED]
        began, item = time.monotonic(), self._store(change, expired)
        with self._lock:
            self._learn(item, began)
            is_far = self._largest_share(now) >= 0
            if item is not None and is_far:
                self._share = Reservation(self, share, end)
                return Reservation(self, amount, end)
            fits = self._used(now) - amount - share < limit
            is_little = is_far and self._missed.total() - share <= limit // _SHARE_OF_SPARE
        if fits and (item is not None or is_little or not self._table.is_slow):
            self.cancel(Reservation(self, share, end))
            return Reservation(self, amount, end)
        self.cancel(Reservation(self, amount + share, end))
        if fits:
            raise Unavailable("The team's limits cannot be checked just now, because the table is slow. Try again.")
        return None

    def _store(self, change: Counter[int], remove: Iterable[str] = ()) -> Item | None:
        """Without an answer, what was to be added is kept for later. What was to be taken off is left to expire."""
        with self._lock:
            change.update(self._missed)
            now, self._missed = self._clock(), Counter()
        live = Counter({ends: amount for ends, amount in change.items() if ends > now})
        undo = self._add({ends: -amount for ends, amount in (+live).items()})
        if (item := self._table.add(self._add(live), remove, undo)) is None:
            with self._lock:
                self._missed += +live
        return item

    def _read(self) -> None:
        began, item = time.monotonic(), self._table.get(self._key)
        with self._lock:
            self._learn(item, began)

    def _learn(self, item: Item | None, began: float) -> None:
        if item is not None:
            self._asked_at, self.spent = began, max(self.spent, item.get(SPENT, 0))
            self._reserved = Counter({int(name): amount for name, amount in item.items() if name.isdecimal()})
            self._reserved.update(self._missed)

    def _is_full(self, limit: int) -> bool:
        with self._lock:
            return not self._share.amount and self._used(self._clock()) >= limit

    def _used(self, now: float) -> int:
        return self.spent + sum(amount for ends, amount in self._reserved.items() if ends > now and amount > 0)

    def _largest_share(self, now: float) -> int:
        return ((self._limit + self.spent) // 2 - self._used(now)) // _SHARE_OF_SPARE

    def _lasts(self, reservation: Reservation, now: float) -> bool:
        return reservation.ends - now >= self._lifetime.least

    def _add(self, change: Mapping[int, int], cost: int = 0) -> Add:
        return spending(self._key, cost, self._clock(), {str(ends): amount for ends, amount in change.items()})


def spending(key: Key, cost: int, now: float, reserved: Mapping[str, int] = {}) -> Add:
    return Add(key, {SPENT: cost, **reserved}, {"v": FORMAT}, int(now) + _ITEM_SECONDS)
