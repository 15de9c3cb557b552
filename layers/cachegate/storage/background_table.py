"""Bounds how long a model call waits for the activity table."""

import threading
import time
from collections.abc import Callable, Sequence
from concurrent.futures import Future, ThreadPoolExecutor, wait
from functools import partial
from typing import TypeVar

from cachegate import background, logs
from cachegate.storage.counter_retries import CounterRetryQueue
from cachegate.storage.table import Add, Item, Key, Table, TableBusy, TableError, Write

READ_SECONDS = 0.15
CALL_SECONDS = 0.2
"""For a call's read and its writes together."""
COUNTER_SECONDS = 1.0
"""For a call's totals and its charge. A write that Lambda freezes is lost if the instance never thaws."""
STALLED_SECONDS = 30
"""Once that longer wait has been in vain, calls are spared it for so long, or until a write succeeds in time."""

_CATCH_UP_SECONDS = 3
_MIN_READ_SECONDS = 0.1
_MAX_WRITES = 10_000
"""Under way or queued. A call makes two or three."""

_MAX_SENDING = 16
"""The other writes wait their turn. Sent all at once to a slow table they would time out, and counts would be lost."""

_T = TypeVar("_T")


class BackgroundTable:
    """Does a remote table's work in the background, and a locked local one's, so that a call can go on without it.

    A write that is no longer waited for still lands. On Lambda it does so when the instance next thaws.
    Counter updates that the table did not apply go with a later call's, or by themselves if no call comes.
    """

    def __init__(self, table: Table, *, remote: bool) -> None:
        self.table = table
        self.remote = remote
        self._stalled_until = 0.0
        self._writing: set[Future[list[Write]]] = set()
        self._retries = CounterRetryQueue()
        self._catching_up = threading.Lock()
        self._writers = ThreadPoolExecutor(_MAX_SENDING, "write")

    def read(self, keys: Sequence[Key]) -> Future[dict[Key, Item | None]]:
        work = partial(self.table.get, keys)
        return background.start(work) if self.remote else _run_now(work)

    def write(self, writes: Sequence[Write]) -> Future[list[Write]]:
        """The future has the writes whose condition failed."""
        if any(map(_is_count, writes)):
            writes = [*writes, *self._retries.take_batch()]
        future = self._start(writes)
        future.add_done_callback(_log_failure)
        return future

    def wait_for_counters(self, written: Future[list[Write]]) -> None:
        may_wait = time.time() >= self._stalled_until  # The wall clock goes on during a freeze.
        wait([written], COUNTER_SECONDS if may_wait else 0)
        if written.done() and not written.exception():
            self._stalled_until = 0
        elif may_wait:
            self._stalled_until = time.time() + STALLED_SECONDS

    def drain(self, seconds: float) -> None:
        """Waits for the writes under way, and then tries once more whatever the table did not apply."""
        deadline = time.monotonic() + seconds
        wait(self._writing.copy(), seconds)
        if pending := self._retries.take_all():
            wait([self.write(pending)], max(deadline - time.monotonic(), 0))

    def _start(self, writes: Sequence[Write]) -> Future[list[Write]]:
        if not self.remote:
            future = _run_now(partial(self._write, partial(self.table.write, writes, wait=False)))
            if not isinstance(future.exception(), TableBusy):
                return future
        if len(self._writing) >= _MAX_WRITES:
            return _run_now(partial(self._write, partial(_shed, writes)))
        future = background.start(partial(self._write, partial(self.table.write, writes)), self._writers)
        self._writing.add(future)
        future.add_done_callback(self._writing.discard)
        return future

    def _write(self, write: Callable[[], list[Write]]) -> list[Write]:
        try:
            return write()
        except TableError as error:
            self._retries.put(error.unapplied)
            if self._retries and self._catching_up.acquire(blocking=False):
                threading.Thread(target=self._catch_up, daemon=True).start()
            raise

    def _catch_up(self) -> None:
        """For a server that has gone quiet. On Lambda nothing runs between calls, so there a call carries them."""
        time.sleep(_CATCH_UP_SECONDS)
        while self._retries:
            if not (batch := self._retries.take_batch()) or self._start(batch).exception():
                time.sleep(_CATCH_UP_SECONDS if batch else 1)
        self._catching_up.release()


class TimeBudget:
    """How long one call may still wait for the activity table."""

    def __init__(self, table: BackgroundTable) -> None:
        self._table = table
        self._began = time.monotonic()
        self._left = CALL_SECONDS
        self._has_read = False

    def spend(self, seconds: float) -> None:
        """Counts a wait for the table that was made elsewhere."""
        self._left -= seconds

    def get(self, keys: Sequence[Key]) -> dict[Key, Item | None]:
        """A key is left out of the result if the table failed, was late or left it unprocessed."""
        started = time.monotonic()
        future = self._table.read(keys)
        # The call may have waited for the registry already, which is likely to be slow when this table is.
        before = started - self._began
        # Only the first read is sure of some time, so that several cannot add up past the call's limit.
        seconds = self._left if self._has_read else max(CALL_SECONDS - before, _MIN_READ_SECONDS)
        self._has_read = True
        try:
            return future.result(max(min(READ_SECONDS, seconds), 0))
        except Exception as error:
            future.cancel()
            self.spend(before)
            logs.failure("A read from the activity table failed", error)
            return {}
        finally:
            self.spend(time.monotonic() - started)

    def write_now(self, writes: Sequence[Write], *, wait_for_it: bool = True) -> Future[list[Write]]:
        """For writes that come before the model's answer. The future is not done if the table was late."""
        started, future = time.monotonic(), self._table.write(writes)
        if wait_for_it:
            wait([future], max(min(READ_SECONDS, self._left), 0))
            self.spend(time.monotonic() - started)
        return future

    def write(self, writes: Sequence[Write]) -> Future[list[Write]]:
        """The future has the writes whose condition failed. Counter updates are waited for longer than puts."""
        if self._table.remote:
            counted = self._table.write([write for write in writes if _is_count(write)])
            stored = self._table.write([write for write in writes if not _is_count(write)])
        else:
            counted = stored = self._table.write(writes)
            if stored.done():
                return stored
        wait([counted, stored], max(self._left, 0))
        self._table.wait_for_counters(counted)
        return stored


def refused(written: Future[list[Write]]) -> list[Write]:
    """The writes whose condition is known to have failed."""
    return written.result() if written.done() and not written.exception() else []


def _is_count(write: Write) -> bool:
    return isinstance(write, Add) and not write.within


def _log_failure(written: Future[list[Write]]) -> None:
    if error := written.exception():
        logs.failure("A write to the activity table failed", error)


def _shed(writes: Sequence[Write]) -> list[Write]:
    raise TableError.before("Too many writes are waiting.", writes)


def _run_now(work: Callable[[], _T]) -> Future[_T]:
    future: Future[_T] = Future()
    try:
        future.set_result(work())
    except Exception as error:
        future.set_exception(error)
    return future
