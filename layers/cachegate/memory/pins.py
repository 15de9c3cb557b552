"""Holds a conversation to the version of a stored prompt that it began with.

A pin is an item that holds a version's number. A first turn reads none: it follows the label, and writes pins for the
next turn to find. Clients trim and edit their histories, so each pin is stored under several keys. A question is a
user's message, and an exchange is a question with its reply.

    conversation    the key is a hash of              why
    with an id      the id and the first exchange     tells apart conversations that share an id
                    the id alone                      for a history that is trimmed or edited
    without one     all questions, the latest reply   tells apart conversations that end alike
                    the latest exchange               for a history that is trimmed
                    all questions                     for replies that are edited
                    the first exchange                for when the previous turn's pins were not written
"""

import hmac
import threading
from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

from cachetools import TTLCache
from xxhash import xxh3_128_digest

from cachegate import logs
from cachegate.memory import items
from cachegate.memory.items import Found
from cachegate.storage.background_table import BackgroundTable
from cachegate.storage.table import Clock, Item, Key, Put

KEPT_SECONDS = 7 * 86400
LATE_READ_SECONDS = 2
_RECENT_PINS = 10_000


class ReplySummary(NamedTuple):
    """The parts of a model's reply that clients send back unchanged in the next turn's history."""

    texts: Sequence[str]
    tool_use_ids: Sequence[str]

    def key_part(self) -> bytes:
        """What stands for it in a pin's key: its tool calls' ids, or else its text with white space collapsed."""
        return " ".join(self.tool_use_ids or "".join(self.texts).split()).encode(errors="surrogatepass")


class Exchange(NamedTuple):
    questions: int
    """How many of the conversation's questions came before the reply."""
    reply: ReplySummary


@dataclass(frozen=True)
class Conversation:
    """What one call shows of its conversation, and the keys of its pins. It does no I/O."""

    secret: bytes
    reference: str
    """The prompt's name and label."""
    id: str | None
    variables: bytes
    opening: bytes
    """The whole of the first user message."""
    questions: Sequence[bytes]
    """Each user message's first block. Some clients add further blocks for one turn, and then remove them."""
    exchanges: Sequence[Exchange]
    """The first and the latest, or none on a first turn."""

    def percentile(self, canary_version: int) -> int:
        """From 0 to 99, and the same on every instance and turn. Each canary draws a new sample of conversations."""
        return int.from_bytes(self._digest(b"canary %d" % canary_version, *self._identity())) % 100

    def group_hash(self) -> str:
        """In hexadecimal, the same on every instance and turn, and unrelated to the percentile."""
        return self._digest(b"group", *self._identity())[:4].hex()

    def keys_to_read(self) -> list[Key]:
        """The key that is least likely to match another conversation comes first."""
        if not self.exchanges:
            return []
        if self.id:
            return self._id_keys(self.id, self.exchanges[0])
        return list(dict.fromkeys([*self._history_keys(self.exchanges[-1]), self._history_keys(self.exchanges[0])[0]]))

    def keys_to_write(self, reply: ReplySummary | None) -> list[Key]:
        if reply is None:  # A first turn that fails must still replace the pin of the id's earlier conversation.
            return [self._key(b"id", self.id.encode())] if self.id and not self.exchanges else []
        latest = Exchange(len(self.questions), reply)
        return self._id_keys(self.id, [*self.exchanges, latest][0]) if self.id else self._history_keys(latest)

    def _identity(self) -> list[bytes]:
        return [self.id.encode()] if self.id else [self.variables, xxh3_128_digest(self.opening)]

    def _id_keys(self, id: str, first: Exchange) -> list[Key]:
        asked = xxh3_128_digest(b"\0".join(self.questions[: first.questions]))
        return [self._key(b"first", asked, id.encode(), first.reply.key_part()), self._key(b"id", id.encode())]

    def _history_keys(self, exchange: Exchange) -> list[Key]:
        asked, said = self.questions[: exchange.questions], exchange.reply.key_part()
        whole = xxh3_128_digest(b"\0".join((self.variables, *asked)))
        return [self._key(b"whole", whole, said), self._key(b"exchange", *asked[-1:], said), self._key(b"asked", whole)]

    def _key(self, *parts: bytes) -> Key:
        return items.key("pin", self._digest(*parts))

    def _digest(self, *parts: bytes) -> bytes:
        return hmac.digest(self.secret, b"\0".join((self.reference.encode(), *parts)), "sha256")[:16]


class Pin(NamedTuple):
    version: int
    provisional: bool = False
    """The version came from a label that the registry had not confirmed lately, so it may have been out of date."""


class PinStore:
    """The pins in the activity table, with a copy of those that this instance wrote, for when the table is slow."""

    def __init__(self, activity: BackgroundTable, clock: Clock) -> None:
        self._activity = activity
        self._clock = clock
        self._recent: TTLCache[Key, Item] = TTLCache(_RECENT_PINS, KEPT_SECONDS, clock)
        self._lock = threading.Lock()

    def find(self, keys: Sequence[Key], found: Found, label_changed: float | None) -> list[Pin] | None:
        """The pins under `keys`, or None if it is not known whether there are any.

        `found` is what the call's batched read returned in time. If it was late, and the label has changed within
        `KEPT_SECONDS`, the keys are read again: on the wrong version, the call would miss the cache or be refused.
        """
        with self._lock:
            recent = {key: self._recent.get(key) for key in keys}
        may_differ = label_changed is not None and self._clock() - label_changed < KEPT_SECONDS
        if may_differ and not (found.get(keys[0]) or recent[keys[0]] or found.keys() >= set(keys)):
            found = {**found, **self._read_late(keys)}
        stored = filter(None, (found.get(key) or recent[key] for key in keys))
        pins = [Pin(version, "provisional" in item) for item in stored if (version := items.unpack(item, int))]
        return pins if pins or found.keys() >= set(keys) else None

    def remember(self, keys: Sequence[Key], pin: Pin, now: float) -> list[Put]:
        """Keeps the pin on this instance, and returns the writes that share it with the others."""
        item = items.pack(pin.version) | ({"provisional": 1} if pin.provisional else {})
        with self._lock:
            self._recent.update(dict.fromkeys(keys, item))
        return [Put(key, item, expires=int(now) + KEPT_SECONDS) for key in keys]

    def _read_late(self, keys: Sequence[Key]) -> Found:
        try:
            return self._activity.read(keys).result(LATE_READ_SECONDS)
        except Exception as error:
            logs.failure("A conversation's prompt version could not be read", error)
            return {}
