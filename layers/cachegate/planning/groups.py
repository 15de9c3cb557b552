"""Sorts a request's blocks into the groups whose reuse is counted together.

A block that was sent before is grouped by its part of the request: the tools, each system block, the first message
(`opening`) or the history. A new block is grouped by what brought it, such as `new system.1` or `tool last`: the last
block of a turn with a tool's result. The names are stored.
"""

from itertools import pairwise
from typing import Literal, NamedTuple

from msgspec import Struct

from cachegate.planning.outline import Outline

Turn = Literal["first", "reply", "tool", "rewritten", "churning"]
"""How a request relates to the one before it in its conversation.

`reply` and `tool` extend it, with a person's words or a tool's result. `rewritten` changed something in it, and
`churning` did so for the second time running, as a sliding window does and a one-off compaction does not.
"""

_SYSTEM_GROUPS = 6
"""System blocks from the sixth on share a group."""


class RequestShape(Struct, frozen=True, array_like=True):
    """Enough about a request to group its blocks again later."""

    length: int
    seen_end: int
    """The longest prefix that had been sent before."""
    turn: Turn
    in_warm_up: bool = False
    """It was among the first calls of an unnamed workload."""


class BlockRun(NamedTuple):
    """Neighbouring blocks in one group."""

    group: str
    later: str
    """The group that these blocks will be in each time that they are sent again."""
    start: int
    end: int


def block_runs(outline: Outline, shape: RequestShape, start: int = 0, end: int | None = None) -> list[BlockRun]:
    """The runs between two positions. `shape` may be an earlier request's, if it shared this outline up to `end`."""
    end = shape.length if end is None else end
    system = range(outline.tools_end, min(outline.tools_end + _SYSTEM_GROUPS, outline.head_end))
    edges = {*system, outline.tools_end, outline.head_end, outline.opening_end, shape.seen_end, shape.length - 1}
    cuts = [start, *sorted(edge for edge in edges if start < edge < end), end]
    return [BlockRun(*_groups(outline, shape, low), low, high) for low, high in pairwise(cuts) if low < high]


def is_in_head(group: str) -> bool:
    return group.removeprefix("new ").startswith(("tools", "system"))


def is_opening(group: str) -> bool:
    """Whether its blocks are sent for the first time, and not by a conversation that has already gone on."""
    return group.startswith(("first", "new"))


def _groups(outline: Outline, shape: RequestShape, index: int) -> tuple[str, str]:
    block = outline.blocks[index]
    if block.section == "tools":
        part = "tools"
    elif block.section == "system":
        part = f"system.{min(block.index, _SYSTEM_GROUPS - 1)}"
    else:
        part = "opening" if index < outline.opening_end else "history"
    if index < shape.seen_end:
        return part, part
    if block.section != "messages":
        return f"new {part}", part
    return f"{shape.turn} {'last' if index == shape.length - 1 else 'lead'}", part
