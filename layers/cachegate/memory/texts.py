"""What is remembered of long texts, so that every instance cuts them alike.

- A `cuts` item, under the hash of a whole text, has the cuts that it was first given. It keeps them while it is in use.
- A `text` item, under the hash of how a text begins, has the sketch of one such text. A text that differs from it part
  of the way goes on to the item for its own branch, so the items form a tree: a persona, its tenants, their users.
- A `tail` item has the part at the end of a workload's texts that usually changes.
"""

from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import cached_property

from msgspec.structs import replace

from cachegate.memory import items
from cachegate.memory.items import Found
from cachegate.memory.past_calls import KEPT_SECONDS
from cachegate.planning.cuts import LongText, TextSketch, UsualTail, guessed_cut, is_worth_a_cut, learned_cuts, with_cut
from cachegate.planning.reuse_stats import LATER, SOON
from cachegate.storage.background_table import TimeBudget, refused
from cachegate.storage.table import Key, Put

_MOST_READS = 4
"""The depth of the tree. Each level is a round trip."""
_REFRESH_SECONDS = 3600
"""An item in use is written again at this age, so that it does not expire."""
_UNCUT_REFRESH_SECONDS, _UNCUT_KEPT_SECONDS = SOON, SOON + LATER
"""A text that went whole stays whole only while Bedrock may hold it. After that it gains from what has been learned."""


@dataclass
class CutSearch:
    """Finds one text's cuts, in one or more reads of the table, and gathers what is to be written back."""

    text: LongText
    now: float
    context: bytes | None
    """The hash of all that precedes the text. None for a text in the history, which may only keep its cuts."""
    earliest: int
    """The offset from which a prefix is long enough to cache."""
    tail_key: Key
    tail: UsualTail
    """What to assume if the workload has none stored."""
    cuts: list[int] = field(default_factory=list)
    guess: int | None = None
    _writes: dict[Key, object] = field(default_factory=dict)
    _branch: Key | None = None
    _depth: int = 0
    first_of_its_branch: Put | None = None
    """The conditional write of its sketch, if no earlier text began as it does."""

    @cached_property
    def _cuts_key(self) -> Key:
        return items.key("cuts", self.text.digest())

    def first_keys(self) -> list[Key]:
        self.cuts, self.guess, self._writes, self._depth = [], None, {}, 0
        if self.context is None:
            return [self._cuts_key]
        self._branch = self._branch_key(0)
        return [self._cuts_key, self._branch, self.tail_key]

    def advance(self, found: Found) -> list[Key]:
        """Takes what the last keys held, and returns the next to read, if any."""
        if not self._depth:
            if known := items.unpack(found[self._cuts_key], tuple[float, list[int]]):
                stored_at, self.cuts = known
                if self.now - stored_at > (_REFRESH_SECONDS if self.cuts else _UNCUT_REFRESH_SECONDS):
                    self._writes[self._cuts_key] = self.now, self.cuts
                return []
            self.tail = items.unpack(found.get(self.tail_key), UsualTail) or self.tail
        if self._branch is None:
            return []
        self._depth += 1
        earlier = items.unpack(found[self._branch], TextSketch)
        if earlier and (branch := self._compare(self._branch, earlier)):
            self._branch = branch
            return [branch]
        self._finish(self._branch)
        if self._branch and not earlier:
            self.first_of_its_branch = self._put(self._branch, self._writes[self._branch], format=None)
        return []

    def puts(self, *, raced: bool) -> list[Put]:
        """Calls that come together do not see each other's sketches, so a race at a seam confirms the guess."""
        guess_was_shared = raced and self.guess is not None
        writes = self._writes | ({self.tail_key: replace(self.tail, wrong_guesses=0)} if guess_was_shared else {})
        return [self._put(key, value) for key, value in writes.items()]

    def _put(self, key: Key, value: object, **expect: None) -> Put:
        kept = _UNCUT_KEPT_SECONDS if key == self._cuts_key and not self.cuts else KEPT_SECONDS
        return Put(key, items.pack(value), int(self.now) + kept, expect)

    def _compare(self, key: Key, earlier: TextSketch) -> Key | None:
        """Takes the cuts that an earlier text suggests. Returns this text's own branch, if it has to be read."""
        shared, size = self.text.shared_bytes(earlier), len(self.text.data)
        self.cuts = [cut for cut in learned_cuts(earlier, shared, self.earliest) if cut < size]
        is_new = shared in self.cuts and shared not in earlier.cuts
        confirms = earlier.guessed and earlier.cuts[-1] == shared
        if (is_new or confirms) and (lines := earlier.lines_after(shared)) is not None:
            self.tail = self._writes[self.tail_key] = UsualTail(lines, self.text.line_before(shared))

        goes_on = is_worth_a_cut(shared, size)
        if goes_on and (not is_worth_a_cut(shared, earlier.size) or self._depth == _MOST_READS):
            return None  # It takes the earlier text's place, as a transcript does each time that it grows.
        if is_new or confirms or self.now - earlier.time > _REFRESH_SECONDS:
            cuts = with_cut(earlier, shared) if is_new else earlier.cuts
            guessed = earlier.guessed and earlier.cuts[-1] > shared
            self._writes[key] = replace(earlier, time=self.now, cuts=cuts, guessed=guessed)
        if not goes_on:
            self._branch = None
            return None
        return branch if (branch := self._branch_key(shared)) != key else None

    def _finish(self, sketch_key: Key | None) -> None:
        if guess := guessed_cut(self.text, self.cuts, self.tail, self.earliest):
            self.guess, self.cuts = guess, [*self.cuts, guess]
            self._writes[self.tail_key] = replace(self.tail, wrong_guesses=self.tail.wrong_guesses + 1)
        if sketch_key:
            self._writes[sketch_key] = self.text.sketch(self.now, self.cuts, guessed=guess is not None)
        self._writes[self._cuts_key] = self.now, self.cuts

    def _branch_key(self, shared: int) -> Key:
        return items.key("text", (self.context or b"") + self.text.branch(shared))


def search(searches: Sequence[CutSearch], table: TimeBudget, *, at_once: bool) -> bool:
    """Finds each text's cuts. False if the table did not answer.

    Calls that come together cannot see each other's sketches, which are stored after the reply. With `at_once`, a new
    one is stored straight away, and a call that finds another there first looks again.
    """
    if not _read_levels(searches, table):
        return False
    if not (at_once and (puts := [one.first_of_its_branch for one in searches if one.first_of_its_branch])):
        return True
    taken = refused(table.write_now(puts))
    return _read_levels([one for one in searches if one.first_of_its_branch in taken], table)


def _read_levels(searches: Sequence[CutSearch], table: TimeBudget) -> bool:
    """Runs the searches side by side, with one read for each level of the tree."""
    waiting = [(one, one.first_keys()) for one in searches]
    while waiting:
        keys = list(dict.fromkeys(key for _, wanted in waiting for key in wanted))
        if len(found := table.get(keys)) < len(keys):
            return False
        waiting = [(one, wanted) for one, _ in waiting if (wanted := one.advance(found))]
    return True
