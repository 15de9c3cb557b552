"""A claim is an item which says that a call is writing a prefix to Bedrock's cache.

An entry is readable only once its writer has begun to answer, so calls that come together all pay to write it. The call
that wins the claim goes ahead. With `cachegate-hold` the others wait for its answer, and without it they at least learn
why they missed.
"""

import time
from collections.abc import Mapping, Sequence
from concurrent.futures import Future, wait
from dataclasses import dataclass, field
from functools import partial
from typing import NamedTuple

from cachegate.memory import items
from cachegate.storage.background_table import READ_SECONDS, BackgroundTable, TimeBudget
from cachegate.storage.table import Key, Put, Write

_KEPT_SECONDS = 60
_POLL_SECONDS = 0.1
_MOST_WRITERS = 2
"""If a writer fails, one of those waiting takes its place. If that one fails too, they all go."""
_WRITING, _ANSWERED = items.pack(None), items.pack(True)

INSIDE_LAST_BLOCK = 0
"""Stands in for the position of a prefix that ends inside the last block, which only a cut could cache."""


class Race(NamedTuple):
    """What a call learned of others that were writing its prefixes."""

    taken: Sequence[int]
    """The positions of those that another call had claimed."""
    waited_to: int
    """The position of the longest whose writer was waited for and began to answer, or 0."""


@dataclass
class Claims:
    """One call's claims, by the position of each prefix."""

    table: BackgroundTable
    now: float
    held_ms: float | None = None
    """None if the call did not wait."""
    _waited_to: int = 0
    _made: dict[int, tuple[Put, Future[list[Write]]]] = field(default_factory=dict)

    def claim(self, to_write: Mapping[int, bytes], to_watch: Mapping[int, bytes], hold_seconds: float) -> None:
        if hold_seconds:
            self.hold(to_write, hold_seconds)
        if prefixes := to_watch if hold_seconds else {**to_write, **to_watch}:
            self.make(prefixes)

    def make(self, prefixes: Mapping[int, bytes]) -> None:
        """Does not wait for the table's answer."""
        expires = int(self.now) + _KEPT_SECONDS
        puts = [Put(items.key("claim", prefix), _WRITING, expires, {"format": None}) for prefix in prefixes.values()]
        answer = self.table.write(puts)
        self._made |= {position: (put, answer) for position, put in zip(prefixes, puts, strict=True)}

    def hold(self, prefixes: Mapping[int, bytes], seconds: float) -> None:
        """Claims each prefix, and waits for the writer of any that is taken. Gives up as soon as the table is slow.

        The shortest prefix goes first, so a call never waits for one that is waiting for it.
        """
        began = time.monotonic() - (self.held_ms or 0) / 1000  # A wait on another upstream counts too.
        for position, prefix in sorted(prefixes.items()):
            for _ in range(_MOST_WRITERS):
                self.make({position: prefix})
                put, answer = self._made[position]
                wait([answer], max(min(READ_SECONDS, began + seconds - time.monotonic()), 0))
                if (won := self._won(position)) is None:
                    return
                if won:
                    break
                answered = self._wait_for_writer(put.key, began + seconds)
                self.held_ms = round((time.monotonic() - began) * 1000, 2)
                if answered is None:
                    return
                if answered:
                    self._waited_to = position
                    break

    @property
    def race(self) -> Race:
        return Race([position for position in self._made if self._won(position) is False], self._waited_to)

    def announce_answer(self) -> None:
        """Lets the waiting calls go while this one's stream runs on."""
        if puts := self.ending(wrote=True):
            self.table.write(puts)

    def withdrawn(self) -> "Claims":
        """Ends the claims of a call that moves to another upstream, and gives it a fresh set."""
        if puts := self.ending(wrote=False):
            self.table.write(puts)
        return Claims(self.table, self.now, self.held_ms)

    def ending(self, *, wrote: bool) -> Sequence[Put]:
        """The writes that end this call's claims. One that wrote nothing withdraws them, by expiring them.

        A claim that the table has yet to answer is ended when it does, or calls would wait for a writer that has gone.
        """
        expires, puts = int(self.now) + (_KEPT_SECONDS if wrote else -_KEPT_SECONDS), []
        for position, (claim, answer) in self._made.items():
            end = Put(claim.key, _ANSWERED, expires)
            if not answer.done():
                answer.add_done_callback(partial(self._end_if_won, position, end))
            elif self._won(position):
                puts.append(end)
        return puts

    def _end_if_won(self, position: int, end: Put, _: Future[list[Write]]) -> None:
        if self._won(position):
            self.table.write([end])

    def _won(self, position: int) -> bool | None:
        """None until the table has answered."""
        put, answer = self._made[position]
        return put not in answer.result() if answer.done() and not answer.exception() else None

    def _wait_for_writer(self, key: Key, deadline: float) -> bool | None:
        """True once it has begun to answer, False if it failed, and None if time ran out or the table was slow."""
        while deadline - time.monotonic() > READ_SECONDS:
            if key not in (found := TimeBudget(self.table).get([key])):
                return None
            if found[key] is None or items.unpack(found[key], bool):
                return found[key] is not None
            time.sleep(min(_POLL_SECONDS, max(deadline - time.monotonic(), 0)))
        return None
