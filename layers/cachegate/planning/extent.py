"""Chooses a request's extent: where 1h caching ends and where all caching ends, for the least expected cost.

Costs are per token, in multiples of the input rate. A block's cost is what this call pays for it, plus what later
calls will pay until it has gone unsent for an hour; past that, nothing chosen now makes any difference. Each block is
priced uncached, at 5m and at 1h. An extent is 1h blocks, then 5m blocks, then uncached ones, so its cost is three sums.

The cache is assumed to be at its least generous: a 1h point cannot read a 5m entry, and what is written on top of a
5m entry lives five minutes.
"""

from collections.abc import Iterator
from itertools import accumulate, pairwise
from math import log
from typing import NamedTuple

from cachegate.planning.groups import BlockRun, block_runs
from cachegate.planning.options import Ttl
from cachegate.planning.points import CLEARLY_SHORT, AllowedPositions
from cachegate.planning.prices import Rates
from cachegate.planning.recall import Recall
from cachegate.planning.reuse_stats import LATER, SOON, ReuseEstimates

_MOST_LIKELY = 0.99
"""The highest chance of returning that a block is given, which keeps the sums over its future finite."""
_COST_DIGITS = 6
"""Costs that agree to this many decimals are equal."""


class Extent(NamedTuple):
    hour_end: int
    """Blocks up to this position are cached for an hour,"""
    end: int
    """and from there to this one for five minutes."""


class _Costs(NamedTuple):
    """A block's cost if it is left uncached, cached for 5m, or cached for 1h."""

    uncached: float
    short: float
    hour: float


def choose(
    allowed: AllowedPositions, recall: Recall, ratios: Rates, ttls: tuple[Ttl, ...], write_end: int | None = None
) -> Extent:
    """`ttls` are those that may be used. Of equally cheap extents, the longest with the least at 1h is chosen.

    Nothing past `write_end` is written.
    """
    outline = allowed.outline
    live = [entry for entry in recall.live if entry.position <= allowed.limit]
    read_end = live[-1].position if live else 0
    hour_read_end = max((entry.position for entry in live if entry.ttl == "1h"), default=0)
    expired_head_end = min(recall.expired.position, outline.head_end) if recall.expired else 0

    runs = block_runs(outline, recall.shape)
    stops = sorted({0, read_end, hour_read_end, *(allowed.safe(run.end) for run in runs)})
    if write_end is not None:
        if write_end <= read_end:
            return Extent(hour_read_end if "1h" in ttls else 0, read_end)
        stops = sorted({stop for stop in stops if stop <= write_end} | {allowed.safe(write_end)})
    # A point that is too short to cache makes no entry.
    entry_ends = [stop for stop in stops if outline.sizes[stop] >= allowed.spec.minimum * CLEARLY_SHORT]
    edges = sorted({*stops, *(run.end for run in runs)})
    spans = []
    for start, end in pairwise(edges):
        # A block can be read only as part of an entry, so it has the odds of that entry's last block.
        entry_end = next((stop for stop in entry_ends if stop >= end), end)
        run = next(run for run in runs if run.end >= entry_end)
        estimates = recall.estimates
        if read_end < end <= expired_head_end:
            estimates = estimates.after_pause(run.group)
        costs = _costs(allowed, run, estimates, ratios, ttls, live=end <= read_end)
        spans.append([cost * (outline.sizes[end] - outline.sizes[start]) for cost in costs])
    uncached, short, hour = (
        dict(zip(edges, accumulate((span[column] for span in spans), initial=0.0), strict=True)) for column in range(3)
    )

    def cost(extent: Extent) -> float:
        """Less the cost of caching nothing, which is the same for every extent."""
        return hour[extent.hour_end] + short[extent.end] - short[extent.hour_end] - uncached[extent.end]

    ends = sorted({0, read_end, *entry_ends}) if entry_ends else stops

    def feasible() -> Iterator[Extent]:
        for end in reversed([stop for stop in ends if stop >= read_end]):
            if "5m" in ttls:
                yield Extent(hour_read_end if "1h" in ttls else 0, end)
            if "1h" in ttls:
                # Any 5m point would read a live 5m entry, and cut the life of all that is written after it.
                splits = entry_ends if "5m" in ttls and read_end == hour_read_end else [end]
                yield from (Extent(stop, end) for stop in splits if hour_read_end <= stop <= end)

    best = min(feasible(), key=lambda extent: round(cost(extent), _COST_DIGITS))
    too_short = max(stop for stop in stops if stop not in entry_ends or not stop)
    # Sizes are estimates, so a prefix that looks too short may still get a point.
    return choose(allowed, recall, ratios, ttls, too_short) if entry_ends and too_short and not best.end else best


def _costs(
    allowed: AllowedPositions,
    run: BlockRun,
    estimates: ReuseEstimates,
    ratios: Rates,
    ttls: tuple[Ttl, ...],
    *,
    live: bool,
) -> _Costs:
    """Blocks in a live 1h entry cost the same in every extent, so they need no price of their own."""
    future = _future(run, estimates, ratios, ttls, allowed.spec.life)
    short = (ratios.read if live else ratios.write_5m) + future.short
    hour = ratios.write_1h + future.hour
    if run.end <= allowed.outline.head_end and run.group == run.later and hour > short:
        # A busy head needs no hour for itself, but conversations built on it cannot have one otherwise.
        # It is bought once and serves every call until the head goes quiet, so this call bears only its share.
        hour = short + (hour - short) * max(1 - estimates.odds(run.group).soon, 1 - _MOST_LIKELY)
    return _Costs(1 + future.uncached, short, hour)


def _future(run: BlockRun, estimates: ReuseEstimates, ratios: Rates, ttls: tuple[Ttl, ...], life: int) -> _Costs:
    """What later calls will pay for a block that this call leaves uncached, cached for 5m, or cached for 1h.

    Each time that a block is sent, it is next sent within five minutes (chance s), later in the hour (l), or not within
    the hour (g = 1 - s - l). Let R be the price of a read, counting provider misses, and W that of a write.

    - Kept for 1h, every return is a read: H1 = (s + l)(R + H1), so H1 = (s + l) R / g.
    - Kept for 5m, a soon return is a read and a later one finds nothing: H5 = s (R + H5) + l A.
    - A is the cost from a call that finds nothing, which takes the cheapest of three policies. Never caching pays 1 for
      each of the 1 / g expected calls. 5m pays W5 + H5, which solves to ((1 - s) W5 + s R) / g. 1h pays W1 + H1.
    """
    missed = estimates.miss_rate
    read_short = (1 - missed) * ratios.read + missed * ratios.write_5m
    read_hour = (1 - missed) * ratios.read + missed * ratios.write_1h

    # A short entry that lives longer catches some late returns, which are taken to be spread evenly on a log scale.
    caught = max(log(life / SOON) / log(LATER / SOON), 0)

    def odds(group: str) -> tuple[float, float]:
        soon, later = estimates.odds(group)
        return soon + later * caught, later * (1 - caught)

    soon, later = odds(run.later)
    scale = min(1, _MOST_LIKELY / (soon + later or 1))
    soon, later = soon * scale, later * scale
    gone = 1 - soon - later
    kept_hour = (soon + later) * read_hour / gone
    cached = {"5m": ((1 - soon) * ratios.write_5m + soon * read_short) / gone, "1h": ratios.write_1h + kept_hour}
    from_cold = min(1 / gone, *(cached[ttl] for ttl in ttls))
    kept_short = (soon * read_short + later * from_cold) / (1 - soon)

    if run.group != run.later:  # A new block has odds of its own for its first return.
        soon, later = odds(run.group)
    return _Costs(
        uncached=(soon + later) * from_cold,
        short=soon * (read_short + kept_short) + later * from_cold,
        hour=(soon + later) * (read_hour + kept_hour),
    )
