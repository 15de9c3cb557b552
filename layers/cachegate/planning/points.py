"""Where a model allows cache points, and how a caller's are repaired to fit."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

from cachegate.planning.model import MAX_POINTS, TTL_SECONDS, ModelSpec
from cachegate.planning.options import Ttl
from cachegate.planning.outline import Outline
from cachegate.planning.prices import Usage

CLEARLY_SHORT = 0.75
"""Sizes are estimates, so only a prefix under this share of the model's minimum is taken to be too short."""
_MOST_REPAIRS, _LONGEST_REPAIR = 20, 80


class Mark(NamedTuple):
    """A cache point as the caller wrote it, before any repair."""

    position: int
    ttl: Ttl | None = None
    stray: bool = False
    """It stood first in its list, so it cannot stay where it is."""


class Point(NamedTuple):
    position: int
    ttl: Ttl


class Repair(NamedTuple):
    """A change to the caller's request, without which Bedrock would reject it or cache less."""

    code: str
    place: str

    def __str__(self) -> str:
        return f"{self.code}:{self.place}"


def shown(repairs: Sequence[Repair]) -> list[str]:
    """Cut down to fit a header."""
    first = [ascii(str(repair))[1:-1][:_LONGEST_REPAIR] for repair in repairs[:_MOST_REPAIRS]]
    return [*first, f"more:{len(repairs) - len(first)}"] if len(repairs) > len(first) else first


def describe(outline: Outline, points: Iterable[Point], life: int = TTL_SECONDS["5m"]) -> str:
    names = {"5m": f"{life // 60}m", "1h": "1h"}
    return ",".join(f"{outline.place(point.position)}={names[point.ttl]}" for point in points)


def lifetime(spec: ModelSpec, ttl: Ttl) -> int:
    """In seconds. `5m` stands for the model's short life, whatever that is."""
    return spec.life if ttl == "5m" else TTL_SECONDS[ttl]


@dataclass
class AllowedPositions:
    """The positions at which one model takes a point in one request. 0 stands for none."""

    outline: Outline
    spec: ModelSpec
    limit: int
    """No point may go past this position."""
    chosen: frozenset[int] = field(default_factory=frozenset)
    """Positions that the caller has marked, which are as good as any."""

    def legal(self, position: int) -> int:
        """The nearest position at or before this one that the model is not known to refuse."""
        blocks = self.outline.blocks
        position = min(position, self.limit)
        while position and blocks[position - 1].kind in self.spec.never_after:
            position -= 1
        return position

    def safe(self, position: int) -> int:
        """The nearest position at or before this one at which a point of ours is known to work."""
        position = min(position, self.limit)
        while position and position not in self.chosen and not self._is_safe(position):
            position -= 1
        return position

    def _is_safe(self, position: int) -> bool:
        blocks = self.outline.blocks
        block = blocks[position - 1]
        if block.kind not in self.spec.points_after or (block.message >= 0 and block.role == "system"):
            return False
        # Bedrock wants text beside a document, and has refused a point in a message that had none.
        if block.kind == "pdf" and block.message not in self.outline.messages_with_text:
            return False
        # It moves a text document to the front of its message unless a point precedes it there.
        # A point ahead of one would therefore change what the model reads, and miss once it moved on.
        return position > self.outline.last_documents.get(block.message, 0)


def repair_marks(allowed: AllowedPositions, marks: Sequence[Mark]) -> tuple[list[Point], list[Repair]]:
    """The caller's marks, at legal places, with TTLs that the model accepts and that never increase."""
    outline, spec = allowed.outline, allowed.spec
    ttls: dict[int, Ttl] = {}
    repairs = []
    for mark in marks:
        where = outline.place(mark.position) if mark.position else "start"
        position = allowed.legal(mark.position)
        ttl = mark.ttl
        if ttl and ttl not in spec.ttls and spec.caching != "unknown" and position:
            repairs.append(Repair("ttl-removed", where))
            ttl = None
        if not position or position in ttls:
            repairs.append(Repair("point-dropped", where))
        elif position != mark.position or mark.stray:
            repairs.append(Repair("point-moved", outline.place(position)))
        if position and ttls.get(position) != "1h":
            ttls[position] = ttl or "5m"

    # An hour's entry holds all that precedes it, so raising the earlier points costs nothing that was not asked for.
    hour_end = hour_end_of(Point(*point) for point in ttls.items())
    raised = [position for position, ttl in sorted(ttls.items()) if ttl == "5m" and position < hour_end]
    repairs += [Repair("ttl-raised", outline.place(position)) for position in raised]
    return with_ttls(ttls, hour_end), repairs


def hour_end_of(points: Iterable[Point]) -> int:
    """The position of the last 1h point, or 0."""
    return max((point.position for point in points if point.ttl == "1h"), default=0)


def billed(sizes: Sequence[int], points: Sequence[Point], read_end: int) -> Usage:
    """Bedrock's counts for a call that reads up to a position, and writes from there to its last point."""
    read = sizes[read_end]
    hour = max(read, sizes[hour_end_of(points)])
    cached = max([hour, *(sizes[point.position] for point in points)])
    return Usage(input=sizes[-1] - cached, read=read, write_5m=cached - hour, write_1h=hour - read)


def with_ttls(positions: Iterable[int], hour_end: int) -> list[Point]:
    return [Point(position, "1h" if position <= hour_end else "5m") for position in sorted(positions)]


def most_useful_first(outline: Outline, points: Sequence[Point]) -> list[int]:
    """The positions of a caller's points, most useful first.

    Keeping the first four, as a plain cap would, stops a conversation's cache growing after its early turns.
    """
    newest = [point.position for point in reversed(points)]
    head = [position for position in newest if position <= outline.head_end]
    hour = [point.position for point in reversed(points) if point.ttl == "1h"]
    return list(dict.fromkeys([*newest[:1], *head[:1], *hour[:1], *newest]))


def first_four(positions: Iterable[int]) -> list[int]:
    return [position for position in dict.fromkeys(positions) if position][:MAX_POINTS]
