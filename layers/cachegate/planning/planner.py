"""Decides a request's cache points. docs/explanation/planner.md explains the method, with a worked example.

`extent.choose` settles what to pay for: how far to cache, and how much of that for an hour. That takes at most two
points. Points inside the extent cost nothing, so the other slots go wherever a later request is likely to need one.
"""

from bisect import bisect_right
from collections.abc import Sequence
from dataclasses import dataclass, replace

from cachegate.planning.extent import Extent, choose
from cachegate.planning.groups import block_runs
from cachegate.planning.model import Model
from cachegate.planning.options import Options, Ttl
from cachegate.planning.outline import Outline
from cachegate.planning.points import (
    AllowedPositions,
    Mark,
    Point,
    Repair,
    first_four,
    hour_end_of,
    most_useful_first,
    repair_marks,
    with_ttls,
)
from cachegate.planning.recall import Recall

_LAST_SEAMS = 3
_SPREAD = (1 / 2, 3 / 4, 1 / 4)
"""Where spare points go in a text that was cut, as shares of the tokens up to its last cached seam."""


@dataclass(frozen=True, slots=True)
class CachePlan:
    points: list[Point]
    repairs: list[Repair]
    automatic: bool = False
    """The planner chose the points, and not the caller alone."""
    declined: bool = False
    """Part of the request was left uncached because this workload does not send such content again."""

    @property
    def end(self) -> int:
        """The position of the last point, or 0."""
        return self.points[-1].position if self.points else 0


def plan(
    outline: Outline,
    model: Model,
    marks: Sequence[Mark],
    options: Options,
    recall: Recall,
    limit: int | None = None,
    seams: Sequence[int] = (),
    *,
    write_end: int | None = None,
    keeps_marks: bool = False,
    in_debt: bool = False,
) -> CachePlan:
    """`limit` keeps points at or before a position, where Bedrock has rejected later ones.

    `seams` are the positions at which a text was cut. The planner writes nothing past `write_end`. With `keeps_marks`,
    it writes at least what the caller asked for. A workload that is `in_debt` has little allowance to spare, so there a
    5m write must be expected to earn its premium twice.
    """
    spec = model.spec
    if spec.system_point_only and options.mode != "off" and limit != 0:
        return _after_system_prompt(outline, marks, unasked=options.mode == "auto")
    if options.mode == "off" or spec.caching in ("implicit", "none"):
        limit = 0
    allowed = AllowedPositions(outline, spec, len(outline) if limit is None else limit)
    asked, repairs = repair_marks(allowed, marks)
    marked = _with_models_own(allowed, asked) if spec.implicit else asked
    ttls: tuple[Ttl, ...] = ("5m", "1h") if "1h" in spec.ttls else ("5m",)
    if options.ttl in ttls:
        ttls = (options.ttl,)

    automatic = options.mode == "auto" and spec.caching == "points"
    if automatic:
        allowed = replace(allowed, chosen=frozenset(point.position for point in marked))
        ratios = model.ratios()
        if in_debt:
            ratios = replace(ratios, write_5m=2 * ratios.write_5m - 1)
        extent = choose(allowed, recall, ratios, ttls, write_end)
        if keeps_marks:
            extent = _with_marks(marked, extent, recall, ttls)
        extent = _with_callers_hour(marked, extent, outline, recall, ttls)
        points = with_ttls(first_four(_ranked(allowed, extent, marked, recall, seams)), extent.hour_end)
        declined = extent.end < allowed.safe(len(outline))
    else:
        hour_end = hour_end_of(marked) if ttls != (options.ttl,) else len(outline) * (options.ttl == "1h")
        positions = most_useful_first(outline, marked)
        if positions and any(outline.previous_end < seam < positions[0] for seam in seams):
            positions.append(allowed.safe(outline.previous_end))  # Our cuts may have put it out of the lookback.
        points, declined = with_ttls(first_four(positions), hour_end), False

    placed = dict(points)
    for position, ttl in asked:
        if placed.get(position) != ttl:
            repairs.append(Repair("ttl-changed" if position in placed else "point-dropped", outline.place(position)))
    return CachePlan(points, repairs, automatic, declined)


def _after_system_prompt(outline: Outline, marks: Sequence[Mark], *, unasked: bool) -> CachePlan:
    """For a model that caches by itself, and is known to take only this one point."""
    wanted = [*(mark.position for mark in marks), outline.head_end * unasked]
    points = with_ttls(sorted(at for at in wanted if outline.tools_end < at <= outline.head_end)[-1:], 0)
    codes = ["point-dropped" if mark.position not in dict(points) else mark.ttl and "ttl-removed" for mark in marks]
    repairs = [Repair(code, outline.place(mark.position)) for mark, code in zip(marks, codes, strict=True) if code]
    return CachePlan(points, repairs)


def _with_models_own(allowed: AllowedPositions, asked: Sequence[Point]) -> list[Point]:
    """Where the model caches unasked counts as marked, so that leaving it out is a risk, and no saving is claimed."""
    outline = allowed.outline
    positions = {allowed.safe(len(outline)), *(dict(asked) or [allowed.safe(outline.head_end)])}
    return with_ttls(positions - {0}, 0)


def _with_marks(marked: Sequence[Point], extent: Extent, recall: Recall, ttls: tuple[Ttl, ...]) -> Extent:
    """A 1h point cannot read a 5m entry, so a conversation that is on 5m stays there."""
    end = max(extent.end, marked[-1].position if marked else 0)
    if "5m" not in ttls:
        return Extent(end, end)
    is_on_5m = bool(recall.live) and recall.live[-1].ttl == "5m" and recall.live[-1].position <= hour_end_of(marked)
    return Extent(extent.hour_end if is_on_5m or "1h" not in ttls else max(extent.hour_end, hour_end_of(marked)), end)


def _with_callers_hour(
    marked: Sequence[Point], extent: Extent, outline: Outline, recall: Recall, ttls: tuple[Ttl, ...]
) -> Extent:
    """Grants a caller's 1h point until the statistics can judge it: the caller may know of pauses to come."""
    asked = hour_end_of([point for point in marked if point.position <= extent.end])
    if asked <= extent.hour_end or "1h" not in ttls:
        return extent
    known = block_runs(outline, recall.shape, asked - 1, asked)[0].later in recall.estimates.well_observed
    return extent if known else Extent(asked, extent.end)


def _ranked(
    allowed: AllowedPositions, extent: Extent, marked: Sequence[Point], recall: Recall, seams: Sequence[int]
) -> list[int]:
    """Every position worth a point, most useful first. Points within the extent cost nothing."""
    outline = allowed.outline
    needed = [extent.end, extent.hour_end, *_beyond_lookback(allowed, extent, recall)]
    callers = most_useful_first(outline, [point for point in marked if point.position <= extent.end])
    if seams := seams[: bisect_right(seams, extent.end)]:
        seams = _ranked_seams(outline, seams, recall.shape.seen_end)
    spare = [allowed.safe(position) for position in _likely_branches(allowed, recall, seams) if position <= extent.end]
    # Sizes are estimates and minimums move, so a point that looks too short goes last but is not withheld.
    spare.sort(key=lambda position: outline.sizes[position] < allowed.spec.minimum / 2)
    # The caller's points come first until this workload is known to repeat more than its head.
    repeats_messages = recall.shape.seen_end > outline.head_end
    return [*needed, *callers, *spare] if repeats_messages else [*callers, *needed, *spare]


def _beyond_lookback(allowed: AllowedPositions, extent: Extent, recall: Recall) -> list[int]:
    """Entries that need a point of their own, being too far behind the extent for Bedrock's lookback."""
    outline = allowed.outline
    targets = [entry.position for entry in recall.live[-1:]]
    if recall.shape.seen_end < outline.previous_end and not recall.parted:
        targets.insert(0, allowed.safe(outline.previous_end))
    return [
        target
        for target in targets
        if target <= extent.end
        and target == allowed.legal(target)
        and not any(0 <= point - target <= allowed.spec.lookback for point in extent)
    ]


def _ranked_seams(outline: Outline, seams: Sequence[int], seen_end: int) -> list[int]:
    """The seams that are most worth a point come first.

    New text most often changes near its end, where a question or a clock stands. Text that has come back whole is
    better served by points that are spread out, so that a later edit or expiry loses only a part of it.
    """
    last_first, size = seams[::-1], outline.sizes[seams[-1]]
    spread = [min(seams, key=lambda seam: abs(outline.sizes[seam] - share * size)) for share in _SPREAD]
    return [*(seam for seam in last_first[:_LAST_SEAMS] if seam > seen_end), *spread, *last_first]


def _likely_branches(allowed: AllowedPositions, recall: Recall, seams: Sequence[int]) -> list[int]:
    """Positions at which a later request is likely to differ from this one."""
    outline, shape = allowed.outline, recall.shape
    positions = [outline.head_end]
    if shape.turn not in ("reply", "tool"):
        positions.append(shape.seen_end)
    if maximum := allowed.spec.maximum:
        positions.append(sum(size <= maximum for size in outline.sizes) - 1)
    positions += seams
    # A long document or fixed examples come before the last block; a clock or a user's name is the last system block.
    positions += [len(outline) - 1, outline.head_end - 1, outline.tools_end, outline.opening_end]
    # A block that is most of the request is a document, whatever follows it.
    half = bisect_right(outline.sizes, outline.sizes[-1] / 2)
    if half <= len(outline) and outline.blocks[half - 1].tokens > outline.sizes[-1] / 2:
        positions.append(half)
    return [position for position in positions if position > 0]
