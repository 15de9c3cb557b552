"""A request as the cache sees it: one row of blocks, in the order tools, system, messages.

Everywhere in planning, a *position* is a number of blocks. Position 3 is the prefix made of the first three blocks,
and a point at position 3 follows the third. A *place* is a block's name for people, such as `messages.2.0`. The *head*
is the tools and the system prompt.
"""

from bisect import bisect_left
from collections.abc import Iterable, Iterator, Sequence
from functools import cached_property
from hashlib import blake2b
from itertools import accumulate, dropwhile, islice
from operator import attrgetter
from typing import Literal, NamedTuple

from msgspec import Struct

from cachegate.jsontext import Json, dumps
from cachegate.planning.tokens import TEXT_BYTES

Section = Literal["tools", "system", "messages"]
Kind = Literal[
    "tool", "text", "blank", "empty", "image", "video", "pdf", "document",
    "toolUse", "toolResult", "reasoning", "guard", "cacheable", "uncacheable", "other",
]  # fmt: skip
"""`cacheable` and `uncacheable` are any other block that Anthropic's API says does, or does not, take a point."""

SHORT_HASH_BYTES = 4
_DIGEST_BYTES = 16
LONG_TEXT_BYTES = 1000
"""A shorter text is never cut."""
_GUARD_TAG = "<amazon-bedrock-guardrails-"


class Block(Struct, frozen=True, gc=False):
    section: Section
    message: int
    """The message's index, or -1 in the head."""
    index: int
    role: str
    kind: Kind
    fields: Json
    """The block itself, without any cache point."""
    checksum: bytes
    """Stands for the text in the keyed hashes, which are slow. A forged collision misplans only the forger's calls."""
    tokens: int
    """An estimate."""

    @property
    def content(self) -> bytes:
        return dumps(self.fields)

    @property
    def place(self) -> str:
        return f"messages.{self.message}.{self.index}" if self.section == "messages" else f"{self.section}.{self.index}"


class SectionKeys(NamedTuple):
    """What, beside the blocks, is part of the cache key, from the start of each section on."""

    tools: bytes
    system: bytes
    messages: bytes


class Outline:
    """Hashes are keyed, so that what is stored says nothing about the text to anyone without the key."""

    def __init__(self, blocks: Sequence[Block], section_keys: SectionKeys, key: bytes) -> None:
        self.blocks = blocks
        self.hasher = blake2b(
            key, digest_size=_DIGEST_BYTES
        )  # BLAKE2 may be keyed by a prefix, which saves it a round.
        self.section_keys = SectionKeys(*(self.digest(scope)[:SHORT_HASH_BYTES] for scope in section_keys))
        self.sizes = [0, *accumulate(map(attrgetter("tokens"), blocks))]
        """Estimated tokens at each position."""
        self.tools_end = bisect_left(blocks, True, key=lambda block: block.section != "tools")
        self.head_end = bisect_left(blocks, True, key=lambda block: block.section == "messages")
        starts = [position for position in range(self.head_end, len(blocks)) if not blocks[position].index]
        self.message_ends = [*starts[1:], len(blocks)] if starts else []
        self.opening_end = self.message_ends[0] if self.message_ends else self.head_end
        """Where the first message ends."""

    def __len__(self) -> int:
        return len(self.blocks)

    def digest(self, *parts: bytes) -> bytes:
        hasher = self.hasher.copy()
        for part in parts:
            hasher.update(part)
        return hasher.digest()

    def place(self, position: int) -> str:
        """The name of the block that ends at a position."""
        return self.blocks[position - 1].place

    @cached_property
    def digests(self) -> list[bytes]:
        """A hash of each block that stays the same wherever in the history its message stands."""
        digests = []
        for block in self.blocks:
            hasher = self.hasher.copy()
            hasher.update((b"+" if block.index and block.message >= 0 else b"^") + block.role.encode() + block.checksum)
            digests.append(hasher.digest())
        return digests

    @cached_property
    def short_hashes(self) -> list[bytes]:
        """Digests cut short enough to store one for each block."""
        return [digest[:SHORT_HASH_BYTES] for digest in self.digests]

    def prefix(self, position: int) -> bytes:
        """A hash of all that decides whether the cache holds this prefix."""
        return self.digest(*self.keys_at(position), self._joined[: position * _DIGEST_BYTES])

    @cached_property
    def _joined(self) -> bytes:
        return b"".join(self.digests)

    def keys_at(self, position: int) -> tuple[bytes, ...]:
        """The keys of the sections that a prefix reaches into."""
        return self.section_keys[: 1 + (position > self.tools_end) + (position > self.head_end)]

    def turn_ends(self, role: str, last: int) -> list[int]:
        """Where one role's last few messages end, in order."""
        ends = (end for end in reversed(self.message_ends) if self.blocks[end - 1].role == role)
        return sorted(islice(ends, last))

    @cached_property
    def previous_end(self) -> int:
        """Where the conversation's previous request must have ended: before the latest reply. 0 on a first turn."""
        earlier = reversed(self.message_ends[:-1])
        from_reply = dropwhile(lambda end: self.blocks[end - 1].role != "assistant", earlier)
        return next((end for end in from_reply if self.blocks[end - 1].role == "user"), 0)

    @cached_property
    def last_documents(self) -> dict[int, int]:
        """For each message that has a text document, the index of its last."""
        return {block.message: index for index, block in enumerate(self.blocks) if block.kind == "document"}

    @cached_property
    def messages_with_text(self) -> set[int]:
        return {block.message for block in self.blocks if block.kind == "text"}

    def long_texts(self, indexes: Iterable[int]) -> Iterator[int]:
        """The blocks that may be cut: plain system and user text. Any other field, such as citations, rules one out."""
        for index in indexes:
            block = self.blocks[index]
            if (
                block.kind == "text"
                and block.tokens * TEXT_BYTES >= LONG_TEXT_BYTES
                and block.role in ("head", "user")
                and block.fields.keys() <= {"type", "text"}
                and _GUARD_TAG not in block.fields["text"]
            ):
                yield index

    def message_start(self, end: int) -> int:
        """The index of the first block of the message that ends here."""
        return end - 1 - self.blocks[end - 1].index
