"""The one way in which the gateway does work off a call's own thread.

Work is always started by a call, never by a timer, because Lambda freezes every thread between calls. For the same
reason, work that a call did not wait for may end long after it began, or never.
"""

import math
import threading
import time
from collections.abc import Callable, Sequence
from concurrent.futures import Executor, Future, ThreadPoolExecutor, wait
from typing import Any, Generic, NamedTuple, TypeVar, cast

from cachegate import logs
from cachegate.errors import Unavailable

T = TypeVar("T")

ABANDON_AFTER_SECONDS = 10

# A thread is made only when none is idle. Lambda allows a process 1,024.
_at_once = ThreadPoolExecutor(1000, "background")
_running: set[Future[Any]] = set()


def start(work: Callable[[], T], threads: Executor = _at_once) -> Future[T]:
    """Work that can pile up, as writes to a slow table do, brings its own `threads`, so that it delays no other."""
    future = threads.submit(work)
    _running.add(future)
    future.add_done_callback(_running.discard)
    return future


def settle(seconds: float | None = None) -> None:
    """Waits for all the work that is under way. It is for tests and simulations, which move the clock by hand."""
    wait(_running.copy(), seconds)


def run_all(jobs: Sequence[Callable[[], T]]) -> list[T]:
    """Runs the jobs at the same time, and lets all of them end before any failure is raised."""
    others = [start(job) for job in jobs[1:]]
    try:
        first = [job() for job in jobs[:1]]
    finally:
        wait(others)
    return first + [other.result() for other in others]


class ReadFailed(Exception):
    """Its message holds no caller's text, and so is logged."""


class Freshness(NamedTuple):
    """In seconds. A value's age counts from when its read began."""

    refresh_after: float
    stale_after: float
    retry_after: float = 1


class CachedRead(Generic[T]):
    """A value that calls share, and have read again in the background as it ages. Safe to share between threads.

    `failure` is the line to log when a read raises. Once the value is stale, a call waits for the read. If that fails,
    the call is refused with the message `unavailable` or, without one, gets the latest value however old.
    """

    def __init__(
        self,
        read: Callable[[], T],
        clock: Callable[[], float],
        freshness: Freshness,
        failure: str,
        *,
        unavailable: str | None = None,
        default: T | None = None,
    ) -> None:
        self._read, self._clock, self._freshness = read, clock, freshness
        self._failure, self._unavailable, self.value = failure, unavailable, cast(T, default)
        self._lock = threading.RLock()
        self._as_of = self._tried = self._launched = -math.inf
        self._reads_begun = self._read_kept = 0
        self._latest: Future[bool] | None = None
        self._was_idle = False

    @property
    def is_stale(self) -> bool:
        return abs(self._clock() - self._as_of) >= self._freshness.stale_after

    def get(self, stale_wait: float, fresh_wait: float = 0) -> T:
        """Waits so many seconds for a read that is under way, by whether the value is stale."""
        if abs(self._clock() - self._as_of) < self._freshness.refresh_after:
            return self.value
        with self._lock:
            if abs(self._clock() - self._tried) >= self._freshness.retry_after:
                self.refresh()
        # A call that can do without the read is spared the long wait while reads keep failing.
        self.wait(stale_wait if self.is_stale and (self._unavailable or self._was_idle) else fresh_wait)
        if self._unavailable and self.is_stale:
            raise Unavailable(self._unavailable)
        return self.value

    def refresh(self) -> None:
        """Starts a read. One that is under way is shared, unless it may be stuck in a frozen Lambda instance."""
        with self._lock:
            since = abs((now := self._clock()) - self._tried)
            if not self._latest or self._latest.done() or self.is_stale or since >= ABANDON_AFTER_SECONDS:
                self._was_idle = since >= self._freshness.stale_after
                self._tried, self._launched, self._latest = now, time.monotonic(), start(self._try_load)

    def wait(self, seconds: float) -> bool:
        """Whether the latest read succeeds within `seconds` of its start, so that calls do not each wait in turn."""
        left = max(self._launched + seconds - time.monotonic(), 0)
        return (latest := self._latest) is not None and bool(wait([latest], left).done) and latest.result()

    def load(self) -> T:
        """Reads on this thread, and raises what the read raises."""
        with self._lock:
            began, number = self._clock(), self._reads_begun + 1
            self._reads_begun = number
        value = self._read()
        with self._lock:
            if number > self._read_kept:  # A read that began later may have answered first.
                self.value, self._as_of, self._read_kept = value, began, number
        return value

    def _try_load(self) -> bool:
        try:
            self.load()
        except Exception as error:
            logs.failure(self._failure, error, **({"detail": str(error)} if isinstance(error, ReadFailed) else {}))
            return False
        return True
