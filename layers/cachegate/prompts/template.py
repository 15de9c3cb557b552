"""Turning one version of a prompt into the start of a Converse request. There is no I/O here."""

import re
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from cachegate.errors import Invalid, TooLarge
from cachegate.jsontext import Json

CACHE_POINT: Json = {"cachePoint": {"type": "default"}}

MIN_SPLIT_BYTES = 512
"""About 128 tokens. A shorter static prefix saves too little to change the author's blocks for."""

MAX_FILLED_CHARACTERS = 20_000_000
"""A value can be used many times, so a small request could otherwise grow without limit."""


class Rendered(NamedTuple):
    """The lists and the messages are new, and may be changed. The blocks in them are shared, and must not be."""

    tools: list[Json]
    system: list[Json]
    messages: list[Json]

    def body(self) -> Json:
        """As a Converse request."""
        tools = {"toolConfig": {"tools": self.tools}} if self.tools else {}
        return tools | {"system": self.system, "messages": self.messages}


@dataclass(frozen=True, slots=True)
class _BlockTemplate:
    """A block that has variables."""

    block: Json
    pieces: Sequence[str]
    """Text at the even indexes, and a variable's name at each odd one."""
    prefix: str
    """Static text ahead of the pieces, long enough to be cached as a block of its own."""

    def fill(self, values: Mapping[str, str]) -> str:
        return "".join(values[piece] if index % 2 else piece for index, piece in enumerate(self.pieces))

    def with_text(self, text: str) -> Json:
        if "text" in self.block:
            return {"text": text}
        guarded = self.block["guardContent"]
        return {"guardContent": {**guarded, "text": {**guarded["text"], "text": text}}}


class Prompt:
    """`content` is a prompt as published, with its tool set's `tools` beside it."""

    def __init__(self, name: str, version: int, content: Json) -> None:
        self.name = name
        self.version = version
        self.content = content
        self.variables: tuple[str, ...] = tuple(content.get("variables", ()))
        self._defaults: Json = content.get("defaults", {})

        messages = content.get("messages", ())
        self._roles = [message["role"] for message in messages]
        placeholder = re.compile(r"\{\{ *(" + "|".join(map(re.escape, self.variables)) + r") *\}\}")
        # The lists of blocks in the order that the cache reads them.
        self._lists = [
            [_compile(block, placeholder) if self.variables else block for block in blocks]
            for blocks in (content.get("tools", ()), content["system"], *(message["content"] for message in messages))
        ]
        templates = [block for blocks in self._lists for block in blocks if isinstance(block, _BlockTemplate)]
        self._first = templates[0] if templates else None
        self._uses = Counter(name for block in templates for name in block.pieces[1::2])
        """How many times each variable appears."""

    def render(self, values: Mapping[str, str]) -> Rendered:
        """Fills each variable once, and leaves a cache point where the static part ends."""
        values = {**self._defaults, **values}
        self._check(values)
        lists: list[list[Json]] = []
        for stored in self._lists:
            blocks: list[Json] = []
            lists.append(blocks)
            for block in stored:
                if not isinstance(block, _BlockTemplate):
                    blocks.append(block)
                    continue
                text = block.prefix + (rest := block.fill(values))
                if block is self._first:
                    if block.prefix:
                        # Bedrock refuses a blank block, so a rest that is only white space stays with the prefix.
                        prefix, text = (block.prefix, rest) if rest.strip() else (text, "")
                        blocks.append(block.with_text(prefix))
                    _append_point(lists)
                if text.strip():
                    blocks.append(block.with_text(text))
        if self._first is None:
            _append_point(lists)

        tools, system, *contents = lists
        for index, content in enumerate(contents):
            if all("cachePoint" in block for block in content):
                raise Invalid(f"The values given leave example message {index} of {self.name}@{self.version} blank.")
        messages = [{"role": role, "content": content} for role, content in zip(self._roles, contents, strict=True)]
        return Rendered(tools, system, messages)

    def _check(self, values: Mapping[str, str]) -> None:
        if missing := [name for name in self.variables if not isinstance(values.get(name), str)]:
            raise Invalid(f"The prompt {self.name}@{self.version} needs a text value for: {', '.join(missing)}.")
        if sum(len(values[name]) * count for name, count in self._uses.items()) > MAX_FILLED_CHARACTERS:
            raise TooLarge(f"The values would add more than {MAX_FILLED_CHARACTERS:,} characters to the prompt.")


def required_variables(content: Json) -> list[str]:
    """The variables that have no default, so that every call must give them a value."""
    return [name for name in content.get("variables", ()) if name not in content.get("defaults", ())]


def _text_of(block: Json) -> str | None:
    """The text of a `text` or `guardContent` block, the only kinds in which variables are filled."""
    match block:
        case {"text": str(text)} | {"guardContent": {"text": {"text": str(text)}}}:
            return text
    return None


def _compile(block: Json, placeholder: re.Pattern[str]) -> Json | _BlockTemplate:
    first, *rest = placeholder.split(_text_of(block) or "")
    if not rest:
        return block
    # Cut between lines, so that the sentence around the variable stays whole, unless much would go uncached.
    cut = first.rfind("\n") + 1
    if _is_long(first[cut:]):
        cut = len(first)
    # A guardrail judges each block alone, so guarded text is never cut.
    if "text" not in block or not _is_long(first[:cut]):
        cut = 0
    return _BlockTemplate(block, [first[cut:], *rest], prefix=first[:cut])


def _is_long(text: str) -> bool:
    return len(text.strip().encode()) >= MIN_SPLIT_BYTES


def _append_point(lists: Sequence[list[Json]]) -> None:
    """A point cannot come first in its list, so it goes at the end of the last list that has anything in it."""
    blocks = next((blocks for blocks in reversed(lists) if blocks), None)
    if blocks and "cachePoint" not in blocks[-1]:
        blocks.append(CACHE_POINT)
