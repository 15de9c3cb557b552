"""Counter updates that a table did not apply, kept so that totals and budgets catch up after an outage."""

import threading
import time
from collections.abc import Iterable, Mapping
from dataclasses import replace
from itertools import islice

from cachegate import logs
from cachegate.storage.table import Add, Key

MAX_ITEMS = 10_000
_BATCH_SIZE, _EVERY_SECONDS = 16, 1


class CounterRetryQueue:
    """Adds to one item are merged, so a long outage takes no more memory than a short one."""

    def __init__(self) -> None:
        self._pending: dict[Key, Add] = {}
        self._due = 0.0
        self._lock = threading.Lock()

    def __len__(self) -> int:
        return len(self._pending)

    def put(self, adds: Iterable[Add]) -> None:
        with self._lock:
            for add in (each for each in adds if not each.within):  # A conditional add is for now or never.
                if earlier := self._pending.get(add.key):
                    counts, doubts = _sum(earlier.counts, add.counts), _sum(earlier.if_in_doubt, add.if_in_doubt)
                    self._pending[add.key] = replace(add, counts=counts, if_in_doubt=doubts)
                elif len(self._pending) < MAX_ITEMS:
                    self._pending[add.key] = add
                else:
                    logs.warning("A count was dropped, because too many are waiting for the activity table")

    def take_batch(self) -> list[Add]:
        """A few at a time, so as to add little to the call that carries them, or to a throttling table's load."""
        with self._lock:
            if not self._pending or time.monotonic() < self._due:
                return []
            self._due = time.monotonic() + _EVERY_SECONDS
            return [self._pending.pop(key) for key in list(islice(self._pending, _BATCH_SIZE))]

    def take_all(self) -> list[Add]:
        with self._lock:
            pending, self._pending = self._pending, {}
        return list(pending.values())


def _sum(first: Mapping[str, int], second: Mapping[str, int]) -> dict[str, int]:
    return {name: first.get(name, 0) + second.get(name, 0) for name in {**first, **second}}
