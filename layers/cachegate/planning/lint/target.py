"""What the rules look at: a request or a prompt, and whatever is known of its traffic."""

from collections.abc import Callable, Container, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

from cachegate.jsontext import loads
from cachegate.planning import tokens
from cachegate.planning.lint.findings import MIN_TOKENS, excerpt
from cachegate.planning.lint.reuse import Span
from cachegate.planning.model import Model, ModelSpec
from cachegate.planning.outline import LONG_TEXT_BYTES, Outline
from cachegate.planning.points import Mark

ANY_MODEL = Model("", "", None, ModelSpec())
"""For a prompt that names no model. The rules that depend on one find nothing."""


@dataclass(frozen=True)
class LintTarget:
    outline: Outline
    marks: Sequence[Mark]
    """The author's own points. With none, the planner places them."""
    model: Model
    stored: Container[int] = ()
    """The indexes of the blocks that come from a stored prompt, whose text changes only through its variables."""
    variables: Sequence[str] = ()
    """The variables that the stored prompt declares."""
    template: bool = False
    """It is a text that some program will fill in, so whatever looks like a variable is one."""
    steady: Callable[[str], bool] = lambda sentence: False
    """Whether traffic shows that a sentence never changes."""
    spans: Sequence[Span] = ()
    """What traffic shows of the author's points."""

    @cached_property
    def positions(self) -> list[int]:
        return sorted({mark.position for mark in self.marks})

    @property
    def first_turn(self) -> bool:
        """Whether the caller's part is one message, with no history before it."""
        blocks = self.outline.blocks
        own = {blocks[end - 1].message for end in self.outline.message_ends if end - 1 not in self.stored}
        return len(own) == 1

    def text(self, index: int) -> str:
        return block_text(loads(self.outline.blocks[index].content))

    def fix_with_split(self, index: int, before: str, fix: str, *, is_enough: bool) -> str:
        """Adds `cachegate-split` to the fix for a value, if a cut would let the lines `before` it in its block be read.

        `is_enough` says that nothing worth caching follows the value, so that the cut is a whole cure.
        """
        block, spec = self.outline.blocks[index], self.model.spec
        ahead = tokens.of_text(before[: before.rfind("\n") + 1])
        can_cut = block.kind == "text" and block.role in ("head", "user") and len(block.content) >= LONG_TEXT_BYTES
        is_cached = spec.caching == "points" or self.model is ANY_MODEL
        if not (can_cut and is_cached) or ahead < MIN_TOKENS or self.outline.sizes[index] + ahead < spec.minimum:
            return fix
        if is_enough:
            return f"Set cachegate-split to auto, which cuts the block ahead of this line. Or {fix[0].lower()}{fix[1:]}"
        return f"{fix} Until then, setting cachegate-split to auto lets the {ahead:,} tokens ahead of it be read."

    def ending(self, position: int) -> str | None:
        """The last words ahead of a point, by which its author can find it."""
        text = self.text(position - 1).rstrip()
        return excerpt(text, len(text)) or None


def block_text(block: Any) -> str:
    """A text block's text or a tool's description, in either dialect."""
    match block:
        case {"text": str(text)} | {"guardContent": {"text": {"text": str(text)}}}:
            return text
        case {"toolSpec": {"description": str(text)}} | {"description": str(text)}:
            return text
    return ""
