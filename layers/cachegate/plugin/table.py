"""The planner's memory, in the caller's own process."""

import threading
from collections.abc import Sequence
from typing import NamedTuple

from cachetools import LRUCache

from cachegate.storage.table import Clock, Item, Key, Put, Write

MAX_BYTES = 32 * 2**20
_OVERHEAD_BYTES = 700
"""What Python needs for an item, beside its value."""


class _Stored(NamedTuple):
    item: Item
    expires: float


class MemoryTable:
    """The part of a table that the engine uses. When it is full, it forgets what was used longest ago."""

    def __init__(self, clock: Clock) -> None:
        self._clock, self._lock = clock, threading.Lock()
        self._items: LRUCache[Key, _Stored] = LRUCache(
            MAX_BYTES, lambda stored: len(stored.item.get("value", b"")) + _OVERHEAD_BYTES
        )

    def get(self, keys: Sequence[Key]) -> dict[Key, Item | None]:
        with self._lock:
            return {key: self._live(key).item or None for key in keys}

    def write(self, writes: Sequence[Write], *, wait: bool = True) -> list[Write]:
        with self._lock:
            return [write for write in writes if not self._apply(write)]

    def _apply(self, write: Write) -> bool:
        item, expires = self._live(write.key)
        if isinstance(write, Put):
            allowed, item = all(item.get(name) == value for name, value in write.expect.items()), write.item
        else:
            sums = {name: item.get(name, 0) + count for name, count in write.counts.items()}
            allowed, item = write.allows(item), item | write.fixed | sums
        if allowed:
            self._items[write.key] = _Stored(item, write.expires or expires)
        return allowed

    def _live(self, key: Key) -> _Stored:
        stored = self._items.get(key)
        return stored if stored and stored.expires > self._clock() else _Stored({}, float("inf"))
