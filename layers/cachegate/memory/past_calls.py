"""Where a call looks for earlier calls, and what it leaves for later ones.

Four kinds of item each hold one PastCall, and the keys that a call reads do not grow in number with its length:

- `prefix`, under the hash of a prefix at which requests often end or branch. It is exact.
- `turn`, under the hash of one recent block, so that it is found after the history or the head has changed.
- `head`, under the tool names or the system prompt's opening, so that a first turn has something to be compared with.
- `seam`, under the hash of a prefix at which a text was cut, so that the last call to share that much is found.

The last three can be some other request's, so they carry fingerprints, and are believed only as far as those match.
So does the `prefix` item at the end of a conversation's first message, by which an edit far from the end is found.
"""

import random
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass

from msgspec.structs import replace

from cachegate.jsontext import dumps_sorted
from cachegate.memory import items
from cachegate.planning.outline import SHORT_HASH_BYTES, Outline
from cachegate.planning.recall import CacheEntry, Fingerprints, PastCall, PrefixMatch, shared_length
from cachegate.storage.table import Item, Key, Put

KEPT_SECONDS = 25 * 3600
"""Long enough to tell `expired` from `first-seen` after a night."""

_KEPT_SEAMS = (1, 2, 3, 5, 8, 13, 21, 34, 55)
"""Which of a request's seams get an item, counted from its start, so that requests which begin alike choose alike."""
_MOST_COMPARED_BLOCKS = 150
"""With more, the first message's item would take a second write unit."""
_HOT_SECONDS = 10
"""An item that many calls share is written again only when it is this old."""
_STALEST_SECONDS = 60
"""At this age, it is written again by every call."""


def fingerprint(
    outline: Outline, model_id: str, version: int | None, earlier: Iterable[PrefixMatch] = ()
) -> Fingerprints:
    return Fingerprints(
        short_hashes=b"".join(outline.short_hashes),
        section_keys=outline.section_keys,
        model=outline.digest(model_id.encode())[:SHORT_HASH_BYTES],
        tools_end=outline.tools_end,
        head_end=outline.head_end,
        last_message=outline.message_start(len(outline)) if outline.message_ends else len(outline),
        sorted_key_tools=_unordered_tools(outline, earlier),
        version=version,
    )


def _unordered_tools(outline: Outline, earlier: Iterable[PrefixMatch]) -> bytes:
    """Slow to work out, so they are taken from an earlier call that had the same tools, if there is one."""
    for shared, past_call in earlier:
        if past_call.fingerprints and shared >= past_call.fingerprints.tools_end == outline.tools_end:
            return past_call.fingerprints.sorted_key_tools
    tools = (dumps_sorted(block.fields) for block in outline.blocks[: outline.tools_end])
    return b"".join(outline.digest(tool)[:SHORT_HASH_BYTES] for tool in tools)


@dataclass(frozen=True)
class PastCallKeys:
    """The items that one request reads and writes. A prefix's key maps to its position."""

    outline: Outline
    branches: dict[Key, int]
    """Prefixes that are both read and written."""
    earlier: dict[Key, int]
    """Prefixes at which an earlier request may have ended."""
    turns: list[Key]
    """With the seams, which hold the same."""
    previous_turns: list[Key]
    heads: list[Key]

    @classmethod
    def of(cls, outline: Outline, head_names: Sequence[bytes], seams: Sequence[int] = ()) -> "PastCallKeys":
        length, head, opening = len(outline), outline.head_end, outline.opening_end
        branches = {outline.tools_end, head, min(head + 1, opening), max(opening - 1, head), opening, length}
        branches.add(max(head - 1, outline.tools_end))  # The last system block is the likeliest to change.
        # Some clients add to their last message, where most add a reply and a new message.
        within = range(max(length - 3, outline.message_start(length) + 1), length) if length > head else ()
        asked, replied = outline.turn_ends("user", 3), outline.turn_ends("assistant", 2)
        earlier = {outline.previous_end, *asked[-3:-1], *within} - branches

        def prefixes(positions: set[int]) -> dict[Key, int]:
            return {_prefix_key(outline, position): position for position in sorted(positions - {0})}

        def turn(back: int) -> list[Key]:
            # A client may rewrite either the reply or the question, but seldom both.
            blocks = [end - 1 for end in replied[-back:][:1] if len(replied) >= back]
            blocks += [outline.message_start(end) for end in asked[-back:][:1] if len(asked) >= back]
            return [items.key("turn", outline.digests[index]) for index in blocks]

        heads = [items.key("head", outline.digest(name)) for name in head_names] if head else []
        at_seams = [items.key("seam", outline.prefix(seams[nth - 1])) for nth in _KEPT_SEAMS if nth <= len(seams)]
        return cls(outline, prefixes(branches), prefixes(earlier), turn(1) + at_seams, turn(2), heads)

    def keys(self) -> list[Key]:
        return list(dict.fromkeys([*self.branches, *self.earlier, *self.turns, *self.previous_turns, *self.heads]))

    def matches(self, found: Mapping[Key, Item | None]) -> dict[Key, PrefixMatch]:
        positions = self.branches | self.earlier
        matches = {}
        for key in self.keys():
            if past_call := items.unpack(found.get(key), PastCall):
                shared = (
                    shared_length(self.outline, past_call.fingerprints) if past_call.fingerprints else positions[key]
                )
                matches[key] = PrefixMatch(shared, past_call)
        return matches

    def puts(
        self, past_call: PastCall, found: Mapping[Key, PrefixMatch], now: float, *, busy: bool, lost_race: bool = False
    ) -> list[Put]:
        """`past_call` is this call. `busy` says that its workload is too busy to store every change.

        A call that has `lost_race` leaves the prefixes' items to the writer, whose entries it would overwrite.
        """
        past_call, prefixes = replace(past_call, ended=now), dict(self.branches)
        if seen_end := past_call.shape.seen_end:
            prefixes[_prefix_key(self.outline, seen_end)] = seen_end
        wanted = {key: _up_to(past_call, position, fingerprinted=False) for key, position in prefixes.items()}
        if self.outline.previous_end and len(self.outline) <= _MOST_COMPARED_BLOCKS:
            del prefixes[opening := _prefix_key(self.outline, self.outline.opening_end)]
            wanted[opening] = past_call
        wanted |= dict.fromkeys(self.turns, past_call)
        wanted |= dict.fromkeys(self.heads, _up_to(past_call, self.outline.head_end, fingerprinted=True))
        lengths = prefixes | dict.fromkeys(self.heads, self.outline.head_end)
        return [
            Put(key, items.pack(new), expires=int(past_call.time) + KEPT_SECONDS)
            for key, new in wanted.items()
            if not (lost_race and key.pk.startswith("prefix"))
            and (key not in found or not _is_up_to_date(found[key], new, lengths.get(key, len(self.outline)), busy))
        ]


def _prefix_key(outline: Outline, position: int) -> Key:
    return items.key("prefix", outline.prefix(position))


def _up_to(past_call: PastCall, position: int, *, fingerprinted: bool) -> PastCall:
    """What the call says about its prefix up to a position."""
    whole = past_call.fingerprints if fingerprinted else None
    return replace(
        past_call,
        entries=[entry for entry in past_call.entries if entry.position <= position],
        as_sent=[entry for entry in past_call.as_sent if entry.position <= position],
        fingerprints=whole and replace(whole, short_hashes=whole.short_hashes[: position * SHORT_HASH_BYTES]),
    )


def _is_due(stored: PastCall, now: float) -> bool:
    """Whether an item is old enough to be written again.

    A slow call's item is already old when it is stored, so all the calls under way would write it again. The more
    recently it was stored, the fewer do, and its writes grow only with the square root of the traffic.
    """
    age = now - stored.time
    return age >= _STALEST_SECONDS or (age >= _HOT_SECONDS and now - stored.ended >= random.uniform(0, _HOT_SECONDS))


def _identity(entry: CacheEntry) -> tuple[object, ...]:
    return entry.position, entry.ttl, entry.upstream, bool(entry.unread)


def _is_up_to_date(stored: PrefixMatch, new: PastCall, length: int, busy: bool) -> bool:
    """Whether a stored item is recent enough, and says enough, to be left as it is."""
    shared, old = stored
    if _is_due(old, new.time):
        return False
    if shared < length:
        return busy and shared < old.shape.length

    def has_all(stored: list[CacheEntry], entries: list[CacheEntry]) -> bool:
        return {*map(_identity, entries)} <= {_identity(one) for one in stored if one.expires > new.time + _HOT_SECONDS}

    return old.shape.seen_end >= length and has_all(old.entries, new.entries) and has_all(old.as_sent, new.as_sent)
