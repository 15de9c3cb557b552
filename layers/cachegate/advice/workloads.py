"""A log's calls, held in memory by workload so that they can be replayed again with something changed.

Each turn of a conversation repeats the ones before it, so equal parts are kept once.
"""

import re
from collections import Counter
from dataclasses import dataclass, field, replace
from itertools import chain, count, dropwhile
from typing import Any

from xxhash import xxh3_128_digest

from cachegate.advice.logs import Logged, log_seconds
from cachegate.dialects.detection import dialect_of
from cachegate.dialects.dialect import Dialect
from cachegate.dialects.request import ParsedRequest
from cachegate.engine.plan_input import read_options
from cachegate.errors import TooLarge
from cachegate.jsontext import Json, dumps
from cachegate.memory.workloads import opening
from cachegate.planning.catalogue import Catalogue
from cachegate.planning.lint.target import block_text
from cachegate.planning.lint.values import sentences
from cachegate.planning.model import Model

MAX_CALLS = 500_000
MAX_DISTINCT_BYTES = 2**30

_SAME_WORKLOAD_SHARE = 0.5
"""Two heads that share this much of their text belong to one workload, however they open."""


@dataclass
class Workload:
    """One workload's calls, in the order of time."""

    name: str
    model: Model
    region: str | None = None
    calls: list[Logged] = field(default_factory=list)
    tokens: int = 0
    assumed_first_bytes: int = 0
    """The calls whose time to the first byte is not the log's."""

    @property
    def seconds(self) -> float:
        return log_seconds(self.calls[0].time, self.calls[-1].time, len(self.calls))


class WorkloadCollector:
    def __init__(self, catalogue: Catalogue, model_id: str | None, first_byte: float) -> None:
        self._catalogue, self._model_id, self._first_byte = catalogue, model_id, first_byte
        self._parts: dict[bytes, Any] = {}
        self._bytes = self._calls = 0
        self._by_signature: dict[tuple[object, ...], Workload] = {}
        self._by_sentence: dict[tuple[object, int], int] = {}
        self._workloads: list[Workload] = []

    def add(self, logged: Logged) -> None:
        """Takes the calls in the order of time. Raises a RequestError for a request that the gateway would refuse."""
        model = self._catalogue.any_model(self._model_id or logged.model_id)
        options = read_options({}, {}, logged.body.get("requestMetadata"))
        dialect = dialect_of(logged.body)
        request = dialect.read(logged.body)
        tokens = dialect.outline(request, model, b"").sizes[-1]
        if not tokens:
            return
        workload = self._workload(logged, model, options.workload or options.prompt, dialect, request)
        body = {name: self._deduplicated(name, value) for name, value in logged.body.items()}
        first_byte = self._first_byte if logged.first_byte is None else logged.first_byte
        workload.calls.append(replace(logged, model_id=model.id, body=body, rewritten=dumps, first_byte=first_byte))
        workload.assumed_first_bytes += logged.first_byte is None
        workload.tokens += tokens
        self._calls += 1

    def check_size(self) -> None:
        if self._calls > MAX_CALLS or self._bytes > MAX_DISTINCT_BYTES:
            raise TooLarge(
                f"The log holds more than {MAX_CALLS:,} calls or {MAX_DISTINCT_BYTES // 2**30} GB of distinct text. "
                "Take a shorter stretch of it."
            )

    def workloads(self) -> list[Workload]:
        """The one with the most tokens first. Each gets a name of its own, for --workload."""
        taken: set[str] = set()
        found = sorted(self._workloads, key=lambda workload: -workload.tokens)
        for workload in found:
            names = chain([workload.name], (f"{workload.name}-{number}" for number in count(2)))
            workload.name = next(name for name in names if name not in taken)
            taken.add(workload.name)
        return found

    def _deduplicated(self, name: str, value: Any) -> Any:
        by_item = name in ("system", "messages") and isinstance(value, list)
        return [self._intern(item) for item in value] if by_item else self._intern(value)

    def _intern(self, value: Any) -> Any:
        encoded = dumps(value)
        key = xxh3_128_digest(encoded)
        self._bytes += len(encoded) * (key not in self._parts)
        return self._parts.setdefault(key, value)

    def _workload(
        self, call: Logged, model: Model, named: str | None, dialect: Dialect, request: ParsedRequest
    ) -> Workload:
        """Groups calls as the gateway does, and then joins groups whose tools and system prompt are mostly the same."""
        texts = [block_text(marked.block) for marked in request.system]
        tools = frozenset(dialect.tool_name(marked.block) for marked in request.tools)
        scope = call.team, call.region, model.id
        signature = (scope, named) if named else (scope, tools, opening(texts))
        if signature not in self._by_signature:
            parts = [] if named else [*(dumps(marked.block) for marked in request.tools), *_sentences(texts)]
            sizes = {(scope, hash(part)): len(part) for part in parts}
            votes: Counter[int] = Counter()
            for key in sizes.keys() & self._by_sentence.keys():
                votes[self._by_sentence[key]] += sizes[key]
            index, shared = (votes.most_common(1) or [(0, 0)])[0]
            if shared <= _SAME_WORKLOAD_SHARE * sum(sizes.values()):
                index = len(self._workloads)
                self._workloads.append(Workload(_name(call.team, named), model, call.region))
                self._by_sentence |= dict.fromkeys(sizes, index)
            self._by_signature[signature] = self._workloads[index]
        return self._by_signature[signature]


def _sentences(texts: list[str]) -> list[bytes]:
    return [sentence.strip().encode() for text in texts for sentence in sentences(text)]


def _name(team: str, named: str | None) -> str:
    """A name that can be typed after --workload."""
    return re.sub(r"\s+", "-", named or team) or "default"


def read(call: Logged, *parts: slice) -> tuple[Dialect, ParsedRequest]:
    """Parses a call's body. With `parts`, only those of its turns, which is quicker for a long conversation."""
    dialect, body = dialect_of(call.body), call.body
    if parts:
        every, turns = body.get("messages") or [], turns_of(call)
        body = body | {"messages": every[: len(every) - len(turns)] + [turn for part in parts for turn in turns[part]]}
    return dialect, dialect.read(body)


def turns_of(call: Logged) -> list[Json]:
    """The messages, without leading system ones: those belong to the system prompt."""
    return list(dropwhile(lambda message: message["role"] == "system", call.body.get("messages") or ()))
