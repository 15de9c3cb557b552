"""Where to cut a long text, so that a cache point can stand between its shared part and its changing part.

A cut is a byte offset just after a line end. Cuts are assumed to be part of Bedrock's cache key, so two texts share an
entry only if they are cut alike up to it. There are two ways to get that:

- `learned_cuts` compares the text with a sketch of an earlier one, keeps that text's cuts, and adds one where the two
  differ. `guessed_cut` adds one more where the workload's texts usually differ, so that a new document is written on
  its first use and not its second. This makes few cuts, and needs memory.
- `fixed_cuts` depends on the text alone. It makes more cuts, but they can never move.
"""

from collections.abc import Iterator, Sequence
from functools import cached_property
from hashlib import blake2b

from msgspec import Struct

from cachegate.planning.outline import SHORT_HASH_BYTES

_LEAST_BYTES, _LEAST_SHARE = 200, 0.01
"""A piece is worth a cut from this size, and this share of the text before it, whose read it must outweigh."""
_SAMPLE_SHARE, _LAST_LINES = 1 / 128, 32
"""A sketch has a line end each time that the offset has grown by this share, and all of the last few."""
_INSERT_SHARE = 1 / 4
"""A cut ahead of earlier ones loses their entries once, so it must win this share of them."""
_MOST_WRONG_GUESSES = 8
_FIXED_BYTES, _FIXED_SHARE = 1024, 1 / 32
"""A fixed piece has at least this size, and this share of the text before it. A megabyte then has under 150."""
_QUESTION_BYTES, _STEP_BYTES = 512, 1024


class TextSketch(Struct, frozen=True, array_like=True):
    """What is remembered of a text: keyed hashes of its beginning up to some of its line ends, and its cuts."""

    time: float
    size: int
    ends: list[int]
    hashes: bytes
    cuts: list[int]
    guessed: bool = False
    """Its last cut was a guess, which no other text has yet shared."""

    def lines_after(self, offset: int) -> int | None:
        """None if the offset is too far from the end for every line to have been sampled."""
        count = len([end for end in self.ends if end > offset])
        return count if count < _LAST_LINES else None


class UsualTail(Struct, frozen=True, array_like=True):
    """The part at the end of a workload's texts that tends to change."""

    lines: int
    follows: bytes = b""
    """The hash of the line before it, such as a blank line or `</document>`."""
    wrong_guesses: int = 0
    """Guesses made since one was last shared."""


class LongText:
    def __init__(self, text: str, hasher: blake2b) -> None:
        """`hasher` is keyed for the team."""
        self.data = text.encode()
        self._hasher = hasher

    def digest(self, start: int = 0, end: int | None = None) -> bytes:
        hasher = self._hasher.copy()
        hasher.update(memoryview(self.data)[start:end])
        return hasher.digest()

    def sketch(self, now: float, cuts: Sequence[int] = (), *, guessed: bool = False) -> TextSketch:
        ends = sorted({*_line_ends(self.data, 1, _SAMPLE_SHARE), *self.last_line_ends, *cuts, len(self.data)})
        return TextSketch(now, len(self.data), ends, b"".join(self._hashes(ends)), list(cuts), guessed)

    def shared_bytes(self, sketch: TextSketch) -> int:
        """The last of the sketch's line ends up to which this text is the same, or its size if it is that text."""
        shared = 0
        for index, ours in enumerate(self._hashes(sketch.ends)):
            if not sketch.hashes.startswith(ours, index * SHORT_HASH_BYTES):
                break
            if (end := sketch.ends[index]) == len(self.data) or self.data.endswith(b"\n", 0, end):
                shared = end
        return shared

    def branch(self, shared: int) -> bytes:
        """A hash that texts have in common if they go on alike for a useful length after `shared` bytes."""
        past_sample = self.data.find(b"\n", int(shared * (1 + _SAMPLE_SHARE))) + 1 if shared else 0
        return self.digest(0, max(past_sample, shared + _LEAST_BYTES))

    def line_before(self, offset: int) -> bytes:
        return self.digest(self.data.rfind(b"\n", 0, offset - 1) + 1, offset)[:SHORT_HASH_BYTES]

    @cached_property
    def last_line_ends(self) -> list[int]:
        """From the end backwards."""
        ends: list[int] = []
        end = len(self.data) + 1
        while len(ends) < _LAST_LINES and (end := self.data.rfind(b"\n", 0, end - 1) + 1):
            ends.append(end)
        return ends

    def _hashes(self, ends: Sequence[int]) -> Iterator[bytes]:
        hasher, start = self._hasher.copy(), 0
        for end in ends:
            hasher.update(self.data[start:end])
            start = end
            yield hasher.digest()[:SHORT_HASH_BYTES]


def is_worth_a_cut(start: int, end: int) -> bool:
    return end - start >= max(_LEAST_BYTES, start * _LEAST_SHARE)


def learned_cuts(earlier: TextSketch, shared: int, earliest: int) -> list[int]:
    """The cuts of a text that shares so many bytes with an earlier one. A cut before `earliest` could cache nothing."""
    kept = [cut for cut in earlier.cuts if cut <= shared]
    return [*kept, shared] if shared >= earliest and is_worth_a_cut(max(kept, default=0), shared) else kept


def with_cut(earlier: TextSketch, cut: int) -> list[int]:
    """The earlier text's cuts, with a new one where another text left it, unless that would cost it too much."""
    before = max((other for other in earlier.cuts if other <= cut), default=0)
    last = max(earlier.cuts, default=0)
    return sorted([*earlier.cuts, cut]) if cut > last or cut - before >= last * _INSERT_SHARE else earlier.cuts


def guessed_cut(text: LongText, cuts: Sequence[int], tail: UsualTail, earliest: int) -> int | None:
    """Where the next text is likely to differ from this one, if a cut there is worth making."""
    if tail.wrong_guesses >= _MOST_WRONG_GUESSES or not tail.lines:
        return None
    ends = [end for end in text.last_line_ends if end < len(text.data)]
    last_cut = max(cuts, default=0)
    after_marker = next((end for end in ends if end > last_cut and text.line_before(end) == tail.follows), None)
    cut = after_marker or (ends[tail.lines - 1] if tail.lines <= len(ends) else 0)
    return cut if cut >= earliest and is_worth_a_cut(last_cut, cut) else None


def fixed_cuts(data: bytes) -> list[int]:
    """Cuts at growing intervals, which depend only on what precedes them, and before the last paragraph and line."""
    cuts, body = list(_line_ends(data, _FIXED_BYTES, _FIXED_SHARE)), data.rstrip()
    paragraph = max(found + len(gap) if (found := body.rfind(gap)) >= 0 else 0 for gap in (b"\n\n", b"\n\r\n"))
    last = {paragraph} if len(data) - paragraph < _FIXED_BYTES else set()
    return sorted({*cuts, *last, body.rfind(b"\n") + 1} - {0})


def before_any_question(data: bytes) -> int:
    """A line end that comes before a short question, and is the same one for most questions on one document.

    It is found without memory, so calls that come together can compare their texts up to it. 0 if there is none.
    """
    return data.rfind(b"\n", 0, max(len(data) - _QUESTION_BYTES, 0) // _STEP_BYTES * _STEP_BYTES) + 1


def pieces(data: bytes, cuts: Sequence[int]) -> list[str]:
    """The text's pieces. Bedrock rejects a blank block, so a cut that would make one is left out."""
    found, start = [], 0
    last_visible = len(data.decode().rstrip().encode())
    for cut in cuts:
        if start < cut < last_visible and data[cut - 1 : cut] == b"\n" and (piece := data[start:cut].decode()).strip():
            found.append(piece)
            start = cut
    return [*found, data[start:].decode()]


def _line_ends(data: bytes, least_bytes: int, least_share: float) -> Iterator[int]:
    """Line ends that are at least so far apart."""
    end = 0
    while end := data.find(b"\n", end + max(least_bytes, int(end * least_share)) - 1) + 1:
        yield end
