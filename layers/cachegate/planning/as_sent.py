"""Estimates what a call would have cost with only the caller's own cache points.

Memory keeps a second list of entries: those that the callers' points would have made. The cache is taken at its most
generous, so that the saving against it is understated if anything: a 1h point reads a 5m entry, and what is written
lives for its own TTL.
"""

from collections.abc import Iterable, Sequence
from dataclasses import replace
from typing import NamedTuple

from cachegate.planning.model import ModelSpec
from cachegate.planning.options import Ttl
from cachegate.planning.points import Point, billed, lifetime
from cachegate.planning.prices import Usage
from cachegate.planning.recall import CacheEntry, PrefixMatch

_LOOKBACK = 21
"""How many blocks before a point Bedrock finds an entry, as users have measured it. The planner assumes fewer."""
_ENTRIES_KEPT = 8


class AsSent(NamedTuple):
    usage: Usage
    entries: list[CacheEntry]


def as_sent(
    sizes: Sequence[int],
    spec: ModelSpec,
    points: Sequence[Point],
    matches: Iterable[PrefixMatch],
    actual: Usage,
    now: float,
    *,
    provider_missed: bool = False,
    seams: Sequence[int] = (),
) -> AsSent:
    """`sizes` are the estimates at each position, which are scaled to the prompt that Bedrock counted."""
    tokens = [round(size * actual.prompt / max(sizes[-1], 1)) for size in sizes]
    points = [point for point in points if spec.minimum <= tokens[point.position] <= (spec.maximum or actual.prompt)]
    known = (entry for shared, call in matches for entry in call.as_sent if entry.position <= shared)
    live = {entry.position: entry for entry in sorted(known, key=lambda entry: entry.expires) if entry.expires > now}
    reach = len(sizes) if spec.implicit else _LOOKBACK if spec.lookback else 0

    def is_reached(at: int, end: int) -> bool:
        return at <= end and end - at - sum(at < seam < end for seam in seams) <= reach  # As sent, no text is cut.

    reached = (at for at in live if not provider_missed and any(is_reached(at, end) for end, _ in points))
    read_end = max(reached, default=0)

    ttls: dict[int, Ttl] = dict(points)
    if read_end:  # Nothing is paid for a point inside the read, so it cannot outlive the entry that was read.
        ttls |= {end: "5m" for end in ttls if end < read_end and live[read_end].ttl == "5m"}
        ttls[read_end] = live[read_end].ttl
    live |= {at: CacheEntry(at, ttl, now + lifetime(spec, ttl), tokens[at], False) for at, ttl in ttls.items()}
    entries = sorted(live.values(), key=lambda entry: entry.position)
    del entries[_ENTRIES_KEPT // 2 : -_ENTRIES_KEPT // 2]  # Later calls read the shortest or the longest.

    usage = billed(tokens, points, read_end)
    return AsSent(replace(usage, output=actual.output), entries)
