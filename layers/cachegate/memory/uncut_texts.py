"""With `cachegate-split` off, notices that it would have helped.

A long text that is new is compared with the sketch of the last one that began the same way. A text that this instance
has served lately, such as a fixed system prompt, is not new, and costs no read.
"""

import threading
from collections.abc import Mapping, Sequence
from itertools import islice
from typing import NamedTuple

from cachetools import TTLCache
from xxhash import xxh3_128_digest

from cachegate.memory import items
from cachegate.planning import tokens
from cachegate.planning.cuts import LongText, TextSketch, before_any_question, is_worth_a_cut
from cachegate.planning.diagnosis import SharedText
from cachegate.planning.model import ModelSpec
from cachegate.planning.outline import Outline
from cachegate.planning.recall import Recall
from cachegate.planning.reuse_stats import LATER, SOON
from cachegate.storage.table import Clock, Key, Put

_MOST_SERVED, _MOST_WATCHED = 10_000, 4
_HOT_SECONDS = 10


class Uncut(NamedTuple):
    """The blocks of a request that a cut might have helped."""

    outline: Outline
    indexes: Sequence[int]

    @classmethod
    def of(cls, outline: Outline, *, watched: bool) -> "Uncut":
        """The first few long texts of the system prompt and the new messages."""
        new_messages = range(max(outline.previous_end, outline.head_end), len(outline))
        current = [*range(outline.tools_end, outline.head_end), *new_messages] if watched else []
        return cls(outline, list(islice(outline.long_texts(current), _MOST_WATCHED)))

    def text(self, index: int) -> LongText:
        return LongText(self.outline.blocks[index].fields["text"], self.outline.hasher)


class NewText(NamedTuple):
    """What is known of a request's first long text that is new."""

    shared: SharedText | None
    """What a cut would have let the call read."""
    document: SharedText | None
    """The part of the last block that simultaneous questions on one document would share."""
    document_checksum: bytes
    to_sketch: Mapping[int, Key]


class UncutTexts:
    def __init__(self, clock: Clock) -> None:
        self._clock, self._lock = clock, threading.Lock()
        self._served: TTLCache[bytes, bool] = TTLCache(_MOST_SERVED, LATER, clock)

    def new(self, uncut: Uncut) -> dict[int, Key]:
        """By index, the key to read for each text that may be new."""
        with self._lock:
            new = [index for index in uncut.indexes if uncut.outline.digests[index] not in self._served]
        return {at: items.key("unsplit", uncut.outline.prefix(at) + uncut.text(at).branch(0)) for at in new}

    def compare(
        self, uncut: Uncut, keys: Mapping[int, Key], found: items.Found, recall: Recall, spec: ModelSpec
    ) -> NewText | None:
        index = next((index for index in uncut.indexes if index >= recall.shape.seen_end), None)
        if index is None or recall.shape.turn in ("reply", "tool"):
            return None
        text, earlier = uncut.text(index), items.unpack(found.get(keys[index]), TextSketch) if index in keys else None
        age = self._clock() - earlier.time if earlier else float("inf")
        size = text.shared_bytes(earlier) if earlier and age <= (LATER if "1h" in spec.ttls else SOON) else 0
        helps = is_worth_a_cut(0, size) and size < len(text.data)
        shared = SharedText(index, round(size / tokens.TEXT_BYTES)) if helps else None
        to_sketch = {index: keys[index]} if index in keys and age >= _HOT_SECONDS and b"\n" in text.data else {}

        last = len(uncut.outline) - 1
        data = (text if last == index else uncut.text(last)).data if last in uncut.indexes else b""
        end = before_any_question(data)
        document = SharedText(last, round(end / tokens.TEXT_BYTES))
        if not end or (shared and shared >= document):
            return NewText(shared, None, b"", to_sketch)
        return NewText(shared, document, xxh3_128_digest(memoryview(data)[:end]), to_sketch)

    def remember(self, uncut: Uncut, text: NewText | None, now: float) -> list[Put]:
        with self._lock:
            self._served.update((uncut.outline.digests[index], True) for index in uncut.indexes)
        sketches = text.to_sketch.items() if text else ()
        return [Put(key, items.pack(uncut.text(index).sketch(now)), int(now) + LATER) for index, key in sketches]
