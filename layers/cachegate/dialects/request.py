"""A request taken apart into the lists that make up its prompt, with the caller's cache marks set aside."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from itertools import chain
from typing import Any, TypeVar

from msgspec import Struct

from cachegate.errors import Invalid, TooLarge
from cachegate.jsontext import Json
from cachegate.planning.options import Ttl
from cachegate.planning.points import Mark, Repair

MAX_BLOCKS = 20_000

_T = TypeVar("_T")
_NOUNS = {dict: "an object", list: "a list", str: "a string", bool: "true or false"}


class MarkedBlock(Struct, frozen=True, gc=False):
    """A tool, a system block or a content block, and the marks that follow it."""

    block: Json
    marks: tuple[Mark, ...] = ()


class ParsedMessage(Struct, frozen=True, gc=False):
    role: str
    marked_blocks: list[MarkedBlock]
    fields: Json
    """The message as it came, for the fields that we do not know."""
    intact: bool = False
    """Its content is exactly these blocks, so it can be sent as it came unless it gets a point."""


@dataclass(slots=True)
class ParsedRequest:
    body: Json
    """The caller's body. Its tools, system prompt and messages are rebuilt from the lists below."""
    tools: list[MarkedBlock] = field(default_factory=list)
    system: list[MarkedBlock] = field(default_factory=list)
    messages: list[ParsedMessage] = field(default_factory=list)
    repairs: list[Repair] = field(default_factory=list)

    def lists(self) -> list[list[MarkedBlock]]:
        return [self.tools, self.system, *[message.marked_blocks for message in self.messages]]

    def marks(self) -> list[Mark]:
        """The caller's marks, each with the position of its block."""
        marked_blocks = chain.from_iterable(self.lists())
        return [
            mark._replace(position=at)
            for at, marked in enumerate(marked_blocks, 1)
            if marked.marks
            for mark in marked.marks
        ]

    def with_tools(self, blocks: Sequence[Json], marks: Sequence[Mark]) -> "ParsedRequest":
        """Replaces the tools. Their order may have changed, so all their marks move to the last one."""
        tools = [MarkedBlock(block) for block in blocks]
        tools[-1:] = [MarkedBlock(block, tuple(dict.fromkeys(marks))) for block in blocks[-1:]]
        return replace(self, tools=tools)


class RequestBuilder:
    """Builds a ParsedRequest in the order tools, system, messages, so that each mark attaches to the latest block."""

    def __init__(self, body: Json) -> None:
        self.request = ParsedRequest(body)
        self._latest: list[MarkedBlock] = []
        self._count = 0

    def add(self, marked_blocks: list[MarkedBlock], block: Json) -> None:
        self._count_block()
        marked_blocks.append(MarkedBlock(block))
        self._latest = marked_blocks

    def add_message(self, message: Json) -> None:
        """For one that has no marks, and can be sent as it came."""
        self._count_block(len(message["content"]))
        self._latest = list(map(MarkedBlock, message["content"]))
        self.request.messages.append(ParsedMessage(message["role"], self._latest, message, True))

    def mark(self, marked_blocks: list[MarkedBlock] | None, ttl: Ttl | None, path: str) -> None:
        """`marked_blocks` is the list in which the mark stood, or None for a mark on the whole request."""
        self._count_block()
        if not self._latest:
            return self.repair("point-dropped", path)
        block, marks = self._latest[-1].block, self._latest[-1].marks
        mark = Mark(0, ttl, stray=marked_blocks is not None and marked_blocks is not self._latest)
        # Keep at most two copies of a mark: the second is reported as dropped, and more would only repeat the report.
        self._latest[-1] = MarkedBlock(block, (*marks, mark) if marks.count(mark) < 2 else marks)
        return None

    def repair(self, code: str, path: str) -> None:
        self.request.repairs.append(Repair(code, path))

    def _count_block(self, count: int = 1) -> None:
        self._count += count
        if self._count > MAX_BLOCKS:
            raise TooLarge(f"The request has more than {MAX_BLOCKS:,} blocks.")


def expect(value: Any, kind: type[_T], path: str) -> _T:
    if not isinstance(value, kind):
        raise Invalid(f"{path} must be {_NOUNS[kind]}.")
    return value


def listed(parent: Json, name: str, path: str = "") -> list[Any]:
    """A list that may be left out or null. Errors call it `path`, or by its name if it is at the top of the body."""
    path = path or name
    items = [] if parent.get(name) is None else expect(parent[name], list, path)
    if len(items) > MAX_BLOCKS:
        raise TooLarge(f"{path} has more than {MAX_BLOCKS:,} entries.")
    return items


def ttl_of(mark: Any, kind: str, path: str) -> Ttl | None:
    """Checks a `cachePoint` or `cache_control` value."""
    if expect(mark, dict, path).get("type", kind) != kind:
        raise Invalid(f'{path}.type must be "{kind}".')
    ttl: Ttl | None = mark.get("ttl")
    if ttl not in (None, "5m", "1h"):
        raise Invalid(f'{path}.ttl must be "5m" or "1h".')
    return ttl


def without(fields: Json, *names: str) -> Json:
    return {name: value for name, value in fields.items() if name not in names}


def dig(value: Any, *names: str) -> Any:
    """A nested field, or None if the path to it is missing or malformed. Validating such blocks is left to Bedrock."""
    for name in names:
        value = value.get(name) if isinstance(value, dict) else None
    return value
