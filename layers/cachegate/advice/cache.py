"""A simulated prompt cache, under the least generous reading of Bedrock's documentation.

A point finds an entry at most 19 blocks back. A 1h point cannot read a 5m entry, and what is written on top of a 5m
entry lives five minutes. An entry is readable only once its writer has begun to answer.
"""

from collections.abc import Sequence
from typing import NamedTuple

from cachegate.planning.model import TTL_SECONDS, ModelSpec
from cachegate.planning.options import Ttl
from cachegate.planning.outline import Outline
from cachegate.planning.points import Point, billed
from cachegate.planning.prices import Usage

_LOOKBACK = 19


def prefix_ids(outline: Outline) -> list[int]:
    """An id for the prefix at each position. Teams' hashes differ, so no team reads another's entries."""
    ids = [0]
    for index, digest in enumerate(outline.digests):
        ids.append(hash((ids[-1], digest, outline.keys_at(index + 1))))
    return ids


class _Life(NamedTuple):
    readable: float
    expires: float


class Cache:
    def __init__(self) -> None:
        self._entries: dict[Ttl, dict[int, _Life]] = {"5m": {}, "1h": {}}
        self._next_purge = 0.0

    def call(
        self,
        ids: Sequence[int],
        sizes: Sequence[int],
        spec: ModelSpec,
        points: Sequence[Point],
        now: float,
        *,
        lost: bool,
        first_byte: float = 0,
    ) -> Usage:
        """`lost` is a provider miss: the call lands on a server that holds nothing."""
        self._purge(now)
        points = [point for point in points if spec.minimum <= sizes[point.position] <= (spec.maximum or sizes[-1])]
        hit = None if lost else max(filter(None, (self._find(ids, spec, point, now) for point in points)), default=None)
        if hit:
            self._store(ids[hit.position], hit.ttl, now, first_byte)
        for position, ttl in points:
            inherits = hit and hit.ttl == "5m" and not self._has(ids[position], "1h", now)
            lasts: Ttl = "5m" if inherits else ttl
            self._store(ids[position], lasts, now, first_byte)

        return billed(sizes, points, hit.position if hit else 0)

    def _find(self, ids: Sequence[int], spec: ModelSpec, point: Point, now: float) -> Point | None:
        reach = _LOOKBACK if spec.lookback else 0
        for position in range(point.position, max(point.position - reach, 1) - 1, -1):
            if self._has(ids[position], "1h", now):
                return Point(position, "1h")
            if point.ttl == "5m" and self._has(ids[position], "5m", now):
                return Point(position, "5m")
        return None

    def _store(self, prefix: int, ttl: Ttl, now: float, first_byte: float) -> None:
        new, old = _Life(now + first_byte, now + TTL_SECONDS[ttl]), self._entries[ttl].get(prefix)
        if old and old.expires > now:
            new = _Life(min(old.readable, new.readable), max(old.expires, new.expires))
        self._entries[ttl][prefix] = new

    def _has(self, prefix: int, ttl: Ttl, now: float) -> bool:
        life = self._entries[ttl].get(prefix)
        return life is not None and life.readable <= now < life.expires

    def _purge(self, now: float) -> None:
        if now >= self._next_purge:
            self._next_purge = now + TTL_SECONDS["1h"]
            for ttl, entries in self._entries.items():
                self._entries[ttl] = {prefix: life for prefix, life in entries.items() if life.expires > now}
