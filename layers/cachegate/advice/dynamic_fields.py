"""Finds the dynamic fields of a workload by comparing its calls, and not by how the text looks.

The texts at the start of each call are cut into sentences. A sentence that nearly every call has is steady. The others
are grouped into fields by their first words, so that `User: Mina` and `User: Oleg` are two values of one field.
"""

import random
import re
from collections import Counter, defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, field
from functools import cached_property, lru_cache
from itertools import groupby
from typing import NamedTuple

from cachegate.advice.logs import Logged
from cachegate.advice.workloads import Workload, read, turns_of
from cachegate.dialects.dialect import Dialect
from cachegate.dialects.request import MarkedBlock, ParsedRequest
from cachegate.jsontext import dumps
from cachegate.planning import tokens
from cachegate.planning.lint import values
from cachegate.planning.lint.findings import MIN_TOKENS, excerpt
from cachegate.planning.lint.target import block_text

MIN_CALLS = 3
"""Fewer calls cannot show that anything stays the same."""

_NEARLY_ALL = 0.9
_CACHED_TEXTS = 1024
_MAX_COMPARED = 2000
_FIRST_WORDS = 4
_MIN_STEADY_CHARS = 100
"""Shorter steady text between two texts that vary is taken to be their markup, and so part of one field."""


class BlockId(NamedTuple):
    """Identifies a block across calls. A tool is known by its name, as its place may vary."""

    section: str
    message: int
    block: int | str

    @property
    def area(self) -> "BlockId":
        """This id without its index, for a system block: those shift when their number varies."""
        return self._replace(block="") if self.section == "system" else self


class FieldKey(NamedTuple):
    where: BlockId
    first_words: str
    """The words that the field opens with. Empty for whatever else varies in the block."""


@dataclass(slots=True)
class DynamicField:
    key: FieldKey
    position: int
    place: str
    line: int
    example: str
    block: list[tuple[FieldKey | None, str]]
    """The pieces of its block, in the first call that had it."""
    first_call: Logged
    tokens: int = 0
    """Over all calls."""
    values: set[int] = field(default_factory=set)
    changes: int = 0
    continued: int = 0
    """Calls that were a later turn of a conversation."""
    changed_midway: int = 0

    @property
    def within_conversations(self) -> bool:
        return self.changed_midway > self.continued / 10

    @property
    def name(self) -> str:
        """A name for the field, from what its value looks like."""
        if variables := [value.name for value in values.placeholders(self.example, expected=True) if value.sure]:
            return f"variable{'s' * (len(set(variables)) > 1)} {', '.join(dict.fromkeys(variables))}"
        kinds = [value.kind for value in values.literals(self.example)] if self.key.first_words else []
        if not kinds and self.key.first_words and re.search(r"\d:\d\d", self.example):
            kinds = ["time"]
        return " and ".join(dict.fromkeys("clock" if kind == "time" else kind for kind in kinds)) or "changing text"

    @property
    def text(self) -> str:
        return excerpt(self.example)


class FieldAnalysis:
    def __init__(self, workload: Workload) -> None:
        self.workload = workload
        calls = workload.calls
        self.opening = min(len(turns_of(call)) for call in calls)
        """How many messages a conversation begins with: one, and any examples ahead of it."""
        firsts = [call for call in calls if len(turns_of(call)) == self.opening]
        if len(firsts) < MIN_CALLS:
            self.opening = min(self.opening, 1)
        self.first_turns = firsts

        # Most blocks are the same in every call, so each text is taken apart once.
        self._sentences = lru_cache(maxsize=_CACHED_TEXTS)(values.sentences)
        self._keys_in = lru_cache(maxsize=_CACHED_TEXTS)(self._candidate_keys)
        compared = [self._texts(call) for call in _sample(calls)]
        self._blocks = Counter(where for texts in compared for where in texts)
        counts: Counter[tuple[str, str]] = Counter()
        for texts, repeats in Counter(tuple(texts.items()) for texts in compared).items():
            for each in {(where.section, part.strip()) for where, text in texts for part in self._sentences(text)}:
                counts[each] += repeats
        self._least = _NEARLY_ALL * len(compared)
        self._steady = {each for each, count in counts.items() if count >= self._least}
        self._always = "\n".join(sentence for (_, sentence), count in counts.items() if count == len(compared))
        self._keys = self._find_keys(compared)
        self.cut = lru_cache(maxsize=_CACHED_TEXTS)(self._cut)

    def is_steady(self, sentence: str) -> bool:
        """Whether every call holds this sentence, and the calls belong to more than one conversation."""
        return len(self.first_turns) > 1 and len(self.workload.calls) >= MIN_CALLS and sentence in self._always

    def shareable(self, dialect: Dialect, request: ParsedRequest) -> Iterator[tuple[BlockId, list[MarkedBlock], int]]:
        """Each block that calls could share, with its list and its index there."""
        for index, marked in enumerate(request.tools):
            yield BlockId("tools", -1, dialect.tool_name(marked.block)), request.tools, index
        for index in range(len(request.system)):
            yield BlockId("system", -1, index), request.system, index
        for number, message in enumerate(request.messages[: self.opening]):
            yield from (
                (BlockId("messages", number, index), message.marked_blocks, index)
                for index in range(len(message.marked_blocks))
            )

    @cached_property
    def fields(self) -> list[DynamicField]:
        """In the order of the prompt. Text that was edited once or twice is a release, and not a field."""
        found: dict[FieldKey, DynamicField] = {}
        latest: dict[FieldKey, str] = {}
        # Conversations with the same history cannot be told apart, so each history keeps a set of values.
        by_history: defaultdict[tuple[int, ...], set[tuple[FieldKey, int]]] = defaultdict(set)
        for number, call in enumerate(self.workload.calls):
            values, history = self._values(call, found), _last_messages(call)
            before = by_history.get(history[:-2]) if len(history) > 2 else None
            for key in values.keys() | latest.keys():
                entry, value = found[key], values.get(key, "")
                entry.tokens += tokens.of_text(value)
                entry.values.add(hash(value))
                entry.changes += number > 0 and value != latest.get(key, "")
                if before is not None and value:
                    entry.continued += 1
                    entry.changed_midway += (key, hash(value)) not in before
            by_history[history[-3:]].update((key, hash(value)) for key, value in values.items())
            latest = values
        changing = [entry for entry in found.values() if entry.changes >= MIN_CALLS]
        return sorted(changing, key=lambda entry: (entry.position, entry.line))

    def static_tokens_beside(self, field: DynamicField) -> int:
        """The tokens in a field's block that belong to no field, and miss along with it."""
        keys = {each.key for each in self.fields}
        return sum(tokens.of_text(text) for key, text in field.block if key not in keys)

    @cached_property
    def typical(self) -> Logged:
        """The call of median size in the second half of the log, when the planner is no longer cold."""
        calls = self.workload.calls[len(self.workload.calls) // 2 :]
        by_size = sorted(_sample(calls), key=lambda call: len(dumps(call.body)))
        return by_size[len(by_size) // 2]

    @cached_property
    def tool_orders(self) -> int:
        """The most orders in which any one set of tools was sent."""
        requests = (read(call, slice(0)) for call in self.workload.calls)
        orders = {tuple(dialect.tool_name(marked.block) for marked in request.tools) for dialect, request in requests}
        return max(Counter(map(frozenset, orders)).values())

    def _texts(self, call: Logged) -> dict[BlockId, str]:
        return {
            where: block_text(blocks[index].block)
            for where, blocks, index in self.shareable(*read(call, slice(self.opening)))
        }

    def _values(self, call: Logged, found: dict[FieldKey, DynamicField]) -> dict[FieldKey, str]:
        values: defaultdict[FieldKey, str] = defaultdict(str)
        shareable = list(self.shareable(*read(call, slice(self.opening))))
        cuts = [self.cut(where, block_text(blocks[index].block)) for where, blocks, index in shareable]
        # What a user says is no field, unless it stands in the way of text that all calls share.
        shared = [number for number, cut in enumerate(cuts) if _steady_tokens(cut) >= MIN_TOKENS]
        for number, ((where, _, index), cut) in enumerate(zip(shareable, cuts, strict=True)):
            if where.section == "messages" and where.message == self.opening - 1 and number > max(shared, default=-1):
                break
            line = 1
            for key, text in cut:
                if key:
                    values[key] += text
                    place = f"messages.{where.message}.{index}" if where.message >= 0 else f"{where.section}.{index}"
                    found.setdefault(key, DynamicField(key, number + 1, place, line, text, cut, call))
                line += text.count("\n")
        return {key: value.strip() for key, value in values.items()}

    def _varies(self, where: BlockId, sentence: str) -> bool:
        # A tool that only some calls have is a change of tools, which no move can fix.
        if where.section == "tools" and self._blocks[where] < self._least:
            return False
        return bool(sentence.strip()) and (where.section, sentence.strip()) not in self._steady

    def _find_keys(self, compared: list[dict[BlockId, str]]) -> set[FieldKey]:
        """The first words that nearly every call has exactly once, each of which starts a field."""
        once: Counter[FieldKey] = Counter()
        for texts, repeats in Counter(tuple(texts.items()) for texts in compared).items():
            keys = Counter(key for where, text in texts for key in self._keys_in(where, text))
            once.update({key: repeats for key, count in keys.items() if count == 1})
        return {key for key, count in once.items() if count >= self._least}

    def _candidate_keys(self, where: BlockId, text: str) -> list[FieldKey]:
        varying = (sentence for sentence in self._sentences(text) if self._varies(where, sentence))
        return [FieldKey(where.area, words) for sentence in varying for words in _first_words(sentence)]

    def _cut(self, where: BlockId, text: str) -> list[tuple[FieldKey | None, str]]:
        """The text in pieces, each with the field that it belongs to, or None."""

        def key_of(sentence: str) -> FieldKey | None:
            if not self._varies(where, sentence):
                return None
            return next(
                (key for words in _first_words(sentence) if (key := FieldKey(where.area, words)) in self._keys), rest
            )

        sentences = values.sentences(text)
        # Blocks with next to nothing steady in them, such as search results, are one field between them.
        steady = sum(len(sentence) for sentence in sentences if not self._varies(where, sentence))
        rest = FieldKey(where if steady >= _MIN_STEADY_CHARS else where.area, "")
        cut = _joined([(key_of(sentence), sentence) for sentence in sentences])
        if steady < _MIN_STEADY_CHARS and where.section == "system" and any(key == rest for key, _ in cut):
            return _joined([(key or rest, part) for key, part in cut])
        for index in range(1, len(cut) - 1):
            if cut[index - 1][0] == rest == cut[index + 1][0] and len(cut[index][1]) < _MIN_STEADY_CHARS:
                cut[index] = rest, cut[index][1]
        return _joined(cut)


def _sample(calls: list[Logged]) -> list[Logged]:
    """Drawn at random, because every nth call could be the same turn of each conversation."""
    return calls if len(calls) <= _MAX_COMPARED else random.Random(0).sample(calls, _MAX_COMPARED)


def _last_messages(call: Logged) -> tuple[int, ...]:
    """The last five messages, without their marks, which move from turn to turn."""
    return tuple(
        hash(dumps([marked.block for marked in message.marked_blocks]))
        for message in read(call, slice(-5, None))[1].messages
    )


def _joined(cut: list[tuple[FieldKey | None, str]]) -> list[tuple[FieldKey | None, str]]:
    return [(key, "".join(text for _, text in run)) for key, run in groupby(cut, key=lambda part: part[0])]


def _steady_tokens(cut: list[tuple[FieldKey | None, str]]) -> int:
    return sum(tokens.of_text(text) for key, text in cut if key is None)


def _first_words(sentence: str) -> list[str]:
    """Its first word, its first two, and so on, with all words that hold a digit made alike."""
    words = ["0" if re.search(r"\d", word) else word for word in re.findall(r"\w+", sentence[:200])[:_FIRST_WORDS]]
    return [" ".join(words[:count]) for count in range(1, len(words) + 1)]
