"""Keeps each workload's reuse statistics in step between instances.

An instance holds the statistics as it last read them, and the observations that it has not yet stored. It stores them
with a conditional write. A quiet workload does so on every call, since the instance may not live to see another. A busy
one does so every few seconds, and less often after each conflict with another instance, so the item never runs hot.
"""

import threading
from collections import deque
from concurrent.futures import Future

from cachetools import LRUCache

from cachegate.memory import items
from cachegate.planning.outline import Outline
from cachegate.planning.reuse_stats import NO_ESTIMATES, Observation, ReuseEstimates, ReuseStats
from cachegate.storage.background_table import refused
from cachegate.storage.table import Item, Key, Put, Write

_KEPT_SECONDS = 30 * 86400
_QUIET_CALLS_A_MINUTE = 20
_SYNC_SECONDS, _LONGEST_SYNC_SECONDS, _BACK_OFF_FACTOR = 5, 160, 4
_MOST_PENDING = 2000
_MOST_WORKLOADS = 500
_WARM_UP_CALLS = 50
# The two kinds of item, by the names that stored keys have.
_WORKLOAD_KIND, _TEAM_PRIOR_KIND = "ledger", "nursery"


class SharedStats:
    """One item of statistics, as this instance knows it."""

    def __init__(self, key: Key) -> None:
        self.key = key
        self.estimates = NO_ESTIMATES
        self.pending: deque[Observation] = deque(maxlen=_MOST_PENDING)
        self._stored: Item | None = None
        self._stats = ReuseStats()
        """The stored item with the pending observations added, each as it comes, so that no call has to add many."""
        self._next_sync = 0.0
        self._period = _SYNC_SECONDS
        self._saving: list[Observation] = []
        self._lock = threading.Lock()

    def start_sync(self, now: float) -> bool:
        """Whether this call is to read the item, and store it when it ends."""
        with self._lock:
            if now < self._next_sync:
                return False
            if self.estimates.calls_a_minute >= _QUIET_CALLS_A_MINUTE or self._period > _SYNC_SECONDS:
                self._next_sync = now + self._period
            return True

    def load(self, item: Item | None, now: float, prior: ReuseEstimates = NO_ESTIMATES) -> None:
        with self._lock:
            if item != self._stored:
                self._start_from(item, now)
            self._stats.add([], now)  # Closes the slots whose time is up.
            self.estimates = self._stats.estimates(prior)

    def observe(self, observation: Observation, now: float) -> None:
        with self._lock:
            self.pending.append(observation)
            self._stats.add([observation], now)

    def start_save(self, now: float) -> Put | None:
        """The write that stores the pending observations, unless there are none or one is under way."""
        with self._lock:
            if self._saving or not self.pending:
                return None
            self._saving, revision = list(self.pending), self._stored["revision"] if self._stored else None
            self.pending.clear()
            item = items.pack(self._stats) | {"revision": (revision or 0) + 1}
            return Put(self.key, item, expires=int(now) + _KEPT_SECONDS, expect={"revision": revision})

    def finish_save(self, put: Put, *, conflict: bool) -> None:
        with self._lock:
            self._period = min(_BACK_OFF_FACTOR * self._period, _LONGEST_SYNC_SECONDS) if conflict else _SYNC_SECONDS
            if conflict:
                self.pending = deque([*self._saving, *self.pending], maxlen=_MOST_PENDING)
            self._saving = []
            self._start_from(self._stored if conflict else put.item, self._stats.updated)

    def _start_from(self, stored: Item | None, now: float) -> None:
        self._stored, self._stats = stored, items.unpack(stored, ReuseStats) or ReuseStats()
        self._stats.add(self.pending, now)


class WorkloadStats:
    """One call's use of its workload's statistics, and of its team's prior.

    Where each tenant or document has a system prompt of its own, each looks like a new workload, and none would last
    long enough to be learned. So the first calls of all unnamed workloads, their warm-up, also go into one item for the
    team, which is the prior that the next new workload starts from.
    """

    def __init__(self, own: SharedStats, team_prior: SharedStats | None) -> None:
        self._own, self._team_prior = own, team_prior
        self._syncing: list[SharedStats] = []
        self._saves: list[tuple[SharedStats, Put]] = []

    @property
    def in_warm_up(self) -> bool:
        return self._team_prior is not None and self._own.estimates.total_calls < _WARM_UP_CALLS

    @property
    def is_unproven(self) -> bool:
        """It has no name, and has yet to show a saving, so it may be one of very many that differ only in looks."""
        return self.in_warm_up or (self._team_prior is not None and self._own.estimates.saved <= 0)

    def keys(self, now: float) -> list[Key]:
        """The items that this call is to read, and to store when it ends."""
        if self._own.start_sync(now):
            self._syncing, prior = [self._own], self._team_prior
            if prior and (self.in_warm_up or prior.pending) and prior.start_sync(now):
                self._syncing.append(prior)
        return [stats.key for stats in self._syncing]

    def load(self, found: items.Found, now: float) -> ReuseEstimates:
        own, prior = self._own, self._team_prior
        if prior and prior in self._syncing:
            prior.load(found[prior.key], now)
        if own in self._syncing:
            own.load(found[own.key], now, prior.estimates if prior and self.in_warm_up else NO_ESTIMATES)
        if prior and self.in_warm_up:
            return own.estimates._replace(mean_cost=prior.estimates.mean_cost, saved=prior.estimates.saved)
        return own.estimates

    def save(self, observation: Observation, now: float, *, in_warm_up: bool) -> list[Put]:
        """The writes to make. Pass their future to `finish_saves`."""
        self._own.observe(observation, now)
        returned = [back for back in observation.returned if back.from_warm_up]
        if self._team_prior and (in_warm_up or returned):
            own = observation if in_warm_up else Observation(observation.time, [], [], None)
            self._team_prior.observe(own._replace(returned=returned, provider_missed=None), now)
        self._saves = [(stats, put) for stats in self._syncing if (put := stats.start_save(now))]
        return [put for _, put in self._saves]

    def finish_saves(self, written: Future[list[Write]]) -> None:
        # After an error a put may have landed. Losing a few observations is better than counting them twice.
        for stats, put in self._saves:
            stats.finish_save(put, conflict=put in refused(written))


class StatsCache:
    """The statistics of the workloads that this instance has served lately."""

    def __init__(self) -> None:
        self._stats: LRUCache[Key, SharedStats] = LRUCache(_MOST_WORKLOADS)
        self._lock = threading.Lock()

    def of_workload(self, outline: Outline, workload: str, *, named: bool) -> WorkloadStats:
        own = self._get(items.key(_WORKLOAD_KIND, outline.digest(workload.encode())))
        return WorkloadStats(own, None if named else self._get(items.key(_TEAM_PRIOR_KIND, outline.digest())))

    def _get(self, key: Key) -> SharedStats:
        with self._lock:
            return self._stats.get(key) or self._stats.setdefault(key, SharedStats(key))
