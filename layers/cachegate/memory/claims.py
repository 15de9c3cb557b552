"""A claim is an item which says that a call is writing a prefix to Bedrock's cache.

An entry is readable only once its writer has begun to answer, so calls that come together would all pay to write it.
The call that wins the claim writes. With `cachegate-hold` the others wait for its answer, and without it they go at
once and leave the prefix unwritten.
"""

import time
from collections.abc import Mapping, Sequence
from concurrent.futures import Future
from dataclasses import dataclass, field
from functools import partial
from typing import NamedTuple

from cachegate.memory import items
from cachegate.planning.reuse_stats import SOON
from cachegate.storage.background_table import READ_SECONDS, BackgroundTable, TimeBudget, refused
from cachegate.storage.table import Item, Key, Put, Write

_KEPT_SECONDS = 60
_POLL_SECONDS = 0.1
_MOST_WRITERS = 2
"""If a writer fails, one of those waiting takes its place. If that one fails too, they all go."""
_SURELY_SECONDS, _PROBABLY_SECONDS = 0.25, 3
"""A buffered call cannot tell when its answer begins. For this long, it surely or probably has not."""
ANSWERED = items.pack(True)

INSIDE_LAST_BLOCK = 0
"""Stands in for the position of a prefix that ends inside the last block, which only a cut could cache."""


class Race(NamedTuple):
    """What a call learned of others that were sending its prefixes."""

    taken: Sequence[int] = ()
    """The positions of those that another call had claimed."""
    answered_to: int = 0
    """The longest whose writer has begun to answer, so that it can be read."""
    writing_to: int | None = None
    """The longest that is probably still being written."""
    is_sure: bool = False


@dataclass
class Claims:
    """One call's claims, by the position of each prefix."""

    activity: BackgroundTable
    now: float
    streams: bool = False
    """The call will say when its answer begins."""
    held_ms: float | None = None
    """None if the call did not wait for a writer."""
    _made: dict[int, tuple[Put, Future[list[Write]]]] = field(default_factory=dict)
    _race: Race = field(default_factory=Race)
    _first_read: Future[list[Write]] | None = None

    def watch(self, prefixes: Mapping[int, bytes]) -> None:
        """Claims prefixes that the call will not write, to learn by its end whether others were sending them."""
        if prefixes:
            self._note(puts := self._puts(prefixes), self.activity.write(list(puts.values())))

    def claim(self, prefixes: Mapping[int, bytes], table: TimeBudget) -> None:
        """Claims prefixes, and looks at any claim that another call has. A table that is late leaves them ours."""
        self._note(puts := self._puts(prefixes), table.write_now(list(puts.values())))
        if lost := {position: puts[position].key for position in prefixes if self._won(position) is False}:
            found = table.get(list(lost.values()))
            for position, key in sorted(lost.items()):
                self._note_writer(position, found.get(key, puts[position].item))

    def hold(self, prefixes: Mapping[int, bytes], seconds: float) -> None:
        """Claims each prefix, and waits for the writer of any that is taken. Gives up as soon as the table is slow.

        The shortest prefix goes first, so a call never waits for one that is waiting for it.
        """
        for position, prefix in sorted(prefixes.items()):
            for _ in range(_MOST_WRITERS):
                puts = self._puts({position: prefix})
                self._note(puts, TimeBudget(self.activity).write_now([puts[position]]))
                if (won := self._won(position)) is None:
                    return
                if won:
                    break
                # A wait on another upstream counts too.
                claim, waited = self.wait_for_writer(puts[position].key, seconds - (self.held_ms or 0) / 1000)
                self.held_ms = round((self.held_ms or 0) + waited * 1000, 2)
                self._note_writer(position, claim)
                if claim is not None:
                    if self._race.answered_to < position:
                        return
                    break

    def wait_for_writer(self, key: Key, seconds: float) -> tuple[Item | None, float]:
        """The claim as it was last read, and the seconds waited. It is None if the writer failed."""
        began, claim = time.monotonic(), self.writing()
        while (left := began + seconds - time.monotonic()) > READ_SECONDS:
            if key not in (found := TimeBudget(self.activity).get([key])):
                break
            if (latest := found[key]) is None or items.unpack(latest, bool):
                return latest, time.monotonic() - began
            claim = latest
            time.sleep(min(_POLL_SECONDS, left))
        return claim, time.monotonic() - began

    def claim_first_read(self, prefix: bytes) -> None:
        """Of calls that read a new entry together, only one may count its premium as paid off."""
        put = Put(items.key("read", prefix), ANSWERED, int(self.now) + SOON, {"format": None})
        self._first_read = self.activity.write([put])

    @property
    def reads_first(self) -> bool:
        return not (self._first_read and refused(self._first_read))

    @property
    def race(self) -> Race:
        return self._race._replace(taken=[position for position in self._made if self._won(position) is False])

    def won(self) -> list[Key]:
        return [put.key for position, (put, _) in self._made.items() if self._won(position)]

    def end(self, cached_to: int) -> None:
        """Ends the claims at once: when a stream begins, so that waiting calls go, or when the call moves."""
        if puts := self.ending(cached_to):
            self.activity.write(puts)

    def ending(self, cached_to: int) -> list[Put]:
        """The writes that end this call's claims. Those past `cached_to` are withdrawn, by expiring them.

        A claim that the table has yet to answer is ended when it does, or calls would wait for a writer that has gone.
        """
        puts = []
        for position, (claim, answer) in self._made.items():
            lasts = _KEPT_SECONDS if INSIDE_LAST_BLOCK < position <= cached_to else -_KEPT_SECONDS
            end = Put(claim.key, ANSWERED, int(self.now) + lasts)
            if not answer.done():
                answer.add_done_callback(partial(self._end_if_won, position, end))
            elif self._won(position):
                puts.append(end)
        return puts

    def writing(self) -> Item:
        """The item of a claim that this call makes."""
        return items.pack(None) | {
            "since_ms": round(self.now * 1000 + (self.held_ms or 0)),
            "streams": int(self.streams),
        }

    def _puts(self, prefixes: Mapping[int, bytes]) -> dict[int, Put]:
        item, expires = self.writing(), int(self.now) + _KEPT_SECONDS
        return {at: Put(items.key("claim", prefix), item, expires, {"format": None}) for at, prefix in prefixes.items()}

    def _note(self, puts: Mapping[int, Put], answer: Future[list[Write]]) -> None:
        self._made |= {position: (put, answer) for position, put in puts.items()}

    def _note_writer(self, position: int, claim: Item | None) -> None:
        if items.unpack(claim, bool):
            self._race = Race(answered_to=position)
        elif claim:
            age = 0 if claim.get("streams") else self.now + ((self.held_ms or 0) - claim.get("since_ms", 0)) / 1000
            if age < _PROBABLY_SECONDS:
                self._race = self._race._replace(writing_to=position, is_sure=age < _SURELY_SECONDS)

    def _end_if_won(self, position: int, end: Put, _: Future[list[Write]]) -> None:
        if self._won(position):
            self.activity.write([end])

    def _won(self, position: int) -> bool | None:
        """None until the table has answered."""
        put, answer = self._made[position]
        return put not in answer.result() if answer.done() and not answer.exception() else None
