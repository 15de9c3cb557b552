"""Corrects what was believed about the cache with the usage that Bedrock reported."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from itertools import chain

from msgspec.structs import replace

from cachegate.planning.model import ModelSpec
from cachegate.planning.options import Ttl
from cachegate.planning.outline import Outline
from cachegate.planning.points import Point, lifetime
from cachegate.planning.prices import Usage
from cachegate.planning.recall import CacheEntry, Recall

_ENTRIES_KEPT = 6
"""Of the newest entries, and again of those that other conversations may share."""
_COUNT_ERROR, _ESTIMATE_ERROR = 0.02, 0.15
"""How far a prefix's size may be off: when Bedrock counted it on an earlier call, and when it is our estimate."""
_LEAST_OF_ESTIMATE = 0.5
"""A read of less than this share of an entry's estimated size is a miss."""
_MINIMUM_MARGIN = 1.1


@dataclass(frozen=True, slots=True)
class Reconciliation:
    due: CacheEntry | None
    """The longest live entry that the points could reach."""
    missed: bool
    """Less was read than was due."""
    read_end: int
    """The position up to which Bedrock read."""
    scale: float
    """Bedrock's tokens for each estimated one."""
    entries: list[CacheEntry]
    """What is now believed to be cached."""
    first_read: Usage = field(default_factory=Usage)
    """The earlier writes that no call had read before this one."""


def reconcile(
    outline: Outline, spec: ModelSpec, points: Sequence[Point], recall: Recall, usage: Usage, now: float
) -> Reconciliation:
    """Bedrock reports only token counts, so the position that it read up to is found from the sizes."""
    scale = usage.prompt / max(outline.sizes[-1], 1)
    due = due_entry(points, recall, spec)
    missed = due is not None and usage.read < due.tokens * (1 - _COUNT_ERROR if due.exact else _LEAST_OF_ESTIMATE)

    sizes = {point.position: round(outline.sizes[point.position] * scale) for point in points}
    # Bedrock's count is that of the last point, unless that lies past the most that the model caches.
    measured = points[-1] if points and sizes[points[-1].position] <= (spec.maximum or usage.prompt) else None
    if measured and spec.implicit and usage.input < (usage.prompt - sizes[measured.position]) / 2:
        measured = None  # The model has cached past it.
    if measured:
        sizes[measured.position] = usage.read + usage.write
    # Bedrock may hold an entry that memory has lost, anywhere that a point looks back to.
    reached = (range(max(point.position - spec.lookback, 1), point.position) for point in points)
    behind = {position: round(outline.sizes[position] * scale) for position in chain.from_iterable(reached)}
    known = {entry.position: entry.tokens for entry in recall.live}
    ruled_out = {entry.position for entry in recall.live if entry.exact and not _agree(entry.tokens, usage.read)}
    floor = due.position if due else 0
    candidates = [position for position in (behind | sizes).keys() - ruled_out if (position < floor) == missed]
    read_end = _read_end(candidates, behind, sizes | known, usage.read)

    # What lies past the read was written again or is gone.
    cached = {
        (entry.position, entry.ttl): replace(entry, unread=0) if entry.position <= read_end else entry
        for entry in recall.live
        if entry.position <= read_end or entry.position > max(sizes, default=0)
    }

    def believe(position: int, ttl: Ttl, tokens: int, exact: bool, unread: int = 0) -> None:
        expires = now + lifetime(spec, ttl)
        cached[position, ttl] = CacheEntry(position, ttl, expires, tokens, exact, recall.upstream, unread)

    read_ttl: Ttl | None = None
    if read_end:
        read_ttl = "1h" if (read_end, "1h") in cached else "5m"
        believe(read_end, read_ttl, usage.read, True)
    written_to = usage.read
    for point in points:
        last = point is measured
        if (
            usage.read + usage.write
            and point.position != read_end
            and (last or _is_cached(sizes[point.position], spec))
        ):
            lasts = point.ttl == "1h" and (read_ttl != "5m" or (point.position, "1h") in cached)
            ttl: Ttl = "1h" if lasts else "5m"
            before = cached.get((point.position, ttl))
            tokens, exact = (before.tokens, before.exact) if before else (sizes[point.position], last)
            unread = max(min(tokens, usage.read + usage.write) - written_to, 0) if point.position > read_end else 0
            written_to += unread
            believe(point.position, ttl, tokens, exact, unread)
    # This call's items replace the earlier ones, so they must go on saying what the other upstreams hold.
    entries = _worth_keeping(outline, list(cached.values())) + _worth_keeping(outline, list(recall.elsewhere))
    read = [entry for entry in recall.live if entry.position <= read_end]
    short, hour = (sum(entry.unread for entry in read if entry.ttl == ttl) for ttl in ("5m", "1h"))
    return Reconciliation(due, missed, read_end, scale, entries, Usage(write_5m=short, write_1h=hour))


def due_entry(points: Sequence[Point], recall: Recall, spec: ModelSpec) -> CacheEntry | None:
    return next((entry for entry in reversed(recall.live) if _reaches(points, entry, spec)), None)


def _reaches(points: Sequence[Point], entry: CacheEntry, spec: ModelSpec) -> bool:
    return any(
        0 <= position - entry.position <= spec.lookback and (ttl == "5m" or entry.ttl == "1h")
        for position, ttl in points
    )


def _agree(tokens: int, read: int) -> bool:
    return abs(tokens - read) <= _COUNT_ERROR * read


def _read_end(candidates: list[int], possible: dict[int, int], likely: dict[int, int], read: int) -> int:
    """The position whose size is nearest to what was read. A point or a known entry wins a close call."""

    def distance(position: int) -> float:
        if position in likely:
            return abs(likely[position] - read)
        return abs(possible[position] - read) + _ESTIMATE_ERROR * read

    return min(sorted(candidates), key=distance, default=0) if read else 0


def _is_cached(estimate: int, spec: ModelSpec) -> bool:
    """An entry that is wrongly believed in would be blamed on the provider, so one near a limit is not believed in."""
    return spec.minimum * _MINIMUM_MARGIN <= estimate <= (spec.maximum or estimate)


def _worth_keeping(outline: Outline, entries: list[CacheEntry]) -> list[CacheEntry]:
    entries.sort(key=lambda entry: entry.position)
    older = entries[:-_ENTRIES_KEPT]
    shared = [entry for entry in older if entry.position <= outline.opening_end][-_ENTRIES_KEPT:]
    return shared + entries[-_ENTRIES_KEPT:]
