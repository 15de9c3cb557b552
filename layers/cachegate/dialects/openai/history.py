"""Builds Converse's system prompt and messages from OpenAI's history, in a form that the model accepts.

OpenAI takes messages in almost any order. Converse wants the user and the model to take turns, with each tool call
answered at the start of the next turn, and each family of models adds rules of its own. A cache entry is found only
while earlier turns translate to the same blocks, so no turn depends on anything after it.
"""

import re
from collections import deque
from dataclasses import dataclass, field
from hashlib import sha256
from typing import Any

from cachegate.dialects.request import expect
from cachegate.errors import Invalid, TooLarge
from cachegate.jsontext import MAX_VALUES, Json, dumps, loads
from cachegate.planning.model import ModelSpec
from cachegate.planning.points import Repair

_ROLES = {"system": "system", "developer": "system", "user": "user", "assistant": "assistant"}
_TOOL_USE_ID = re.compile(r"[a-zA-Z0-9_.:-]{1,64}")
_BLANK_KEY = re.compile(r'"\s*"\s*:')
_EMPTY = "(empty)"
_FILLER = "."
"""The text of a turn that is there only so that the roles alternate."""


@dataclass(slots=True)
class _Turn:
    role: str
    first: list[Json] = field(default_factory=list)
    """What must come first: a user's tool results, or what the model said before its calls."""
    rest: list[Json] = field(default_factory=list)
    system: list[Json] = field(default_factory=list)
    """A system message after a user's turn, for a model that takes one there."""


class HistoryBuilder:
    """For one request. It is given each message, call and result in order, and adds its changes to `repairs`."""

    def __init__(self, spec: ModelSpec, repairs: list[Repair]) -> None:
        self._spec, self._repairs = spec, repairs
        self.system: list[Json] = []
        self.called: dict[str, None] = {}
        """The names of the tools that have been called, in order."""
        self._turns: list[_Turn] = []
        self._latest = self.system
        """The list that has the latest block."""
        self._reasoning: list[Json] = []
        """Waits for the text or call that it led to. Claude refuses a turn that ends in reasoning."""
        self._unanswered: dict[str, deque[str]] = {}
        """Converse's ids for the latest turn's calls, by the caller's."""
        self._id_counts: dict[str, int] = {}
        self._argument_values = 0

    def message(self, role: Any, blocks: list[Json], path: str) -> None:
        if expect(role, str, f"{path}.role") not in _ROLES:
            raise Invalid(f"{path}.role must be one of: {', '.join(_ROLES)}.")
        kept = [block for block in blocks if not block.get("text", "").isspace()]
        if len(kept) < len(blocks):
            self._repair("blank-removed", path)
        kinds = _kinds(kept)
        if role != "user" and kinds - {"text"}:
            raise Invalid(f"{path}.content: only a user's message or a tool's result can hold an image or a file.")
        if "document" in kinds and "text" not in kinds:  # Converse refuses a document that has no text beside it.
            kept.append({"text": next(block["document"]["name"] for block in kept if "document" in block)})
            self._repair("text-added", path)
        if role == "user":
            self._user_turn()  # Even if it is empty, or two of the model's turns would be joined.
        if not kinds:
            self.mark(kept)
        elif role == "user":
            self._add(self._turns[-1].rest, kept)
        elif role == "assistant":
            turn = self._model_turn()
            if turn.rest:
                self._repair("text-moved", path)
            self._add(turn.first, self._take_reasoning(turn) + kept)
        else:
            self._system_message(kept)

    def reasoning(self, blocks: list[Json]) -> None:
        self._reasoning += blocks

    def call(self, call_id: str, name: str, arguments: Json, path: str) -> None:
        turn, use_id = self._model_turn(), call_id
        self._id_counts[call_id] = count = self._id_counts.get(call_id, 0) + 1
        if count > 1 or not _TOOL_USE_ID.fullmatch(call_id):
            use_id = f"call_{sha256(f'{call_id} {count}'.encode()).hexdigest()[:32]}"
            self._repair("id-changed", path)
        self._unanswered.setdefault(call_id, deque()).append(use_id)
        self.called[name] = None
        if self._reasoning:
            self._add(turn.rest or turn.first, self._take_reasoning(turn))
        self._add(turn.rest, [{"toolUse": {"toolUseId": use_id, "name": name, "input": arguments}}])

    def arguments(self, text: Any, path: str) -> Json:
        """A call's input. The model may have been cut off, or have written what Converse will not take back."""
        text = expect(text or "{}", str, path)
        # The limit on a body's values misses JSON inside a string. Count the comma or bracket that precedes each.
        self._argument_values += sum(map(text.count, ",[{"))
        if self._argument_values > MAX_VALUES:
            raise TooLarge(f"{path}: the tool calls' arguments hold more than {MAX_VALUES:,} values.")
        try:
            given = loads(text)
        except Invalid:
            given = None
        fitted: Json = given if isinstance(given, dict) else {"invalid_arguments": text}
        if _BLANK_KEY.search(text):
            fitted = _without_blank_keys(fitted)
        if fitted is not given and fitted != given:
            self._repair("arguments-changed", path)
        return fitted

    def result(self, call_id: str, blocks: list[Json], path: str) -> None:
        turn = self._user_turn()
        if not (use_ids := self._unanswered.get(call_id)):
            self._repair("result-as-text", path)
            return self._add(turn.rest, [_result_label(call_id), *_not_blank(blocks)])
        if turn.rest:
            self._repair("text-moved", path)
        use_id = use_ids.popleft()
        content: list[Json] = []
        points: list[Json] = []  # Converse takes none inside a result.
        moved: list[Json] = []
        for block in blocks:
            [kind] = block
            fits = kind == "text" or kind in self._spec.in_results
            (content if fits else points if kind == "cachePoint" else moved).append(block)
        if not self._spec.empty_results and not _not_blank(content):
            content = [{"text": "(attached below)" if moved else _EMPTY}]
            self._repair("text-added", path)
        self._add(turn.first, [_result(use_id, content), *points])
        if moved:
            self._repair("media-moved", path)
            self._add(turn.rest, [_result_label(use_id), *moved])
        return None

    def mark(self, points: list[Json]) -> None:
        self._latest += points

    def finish(self, *, may_be_empty: bool, may_prefill: bool, tools_as_text: bool) -> Json:
        """Converse's `system` and `messages`. With `tools_as_text`, they have no block that needs a tool defined."""
        self._answer_the_rest()
        messages = [message for turn in self._turns for message in self._messages(turn, tools_as_text)]
        if self._needs_opening(messages[0]) if messages else not may_be_empty:
            messages.insert(0, self._added_turn("user", _FILLER, "first"))
        if messages and messages[-1]["role"] == "assistant":
            last_text = _not_blank(messages[-1]["content"])[-1].get("text", "")
            if not (may_prefill and self._spec.assistant_last) or last_text[-1:].isspace():
                messages.append(self._added_turn("user", "Continue.", "last"))
        if self.system and messages and not self._spec.system_prompt:
            self._repair("system-as-user", "messages")
            messages[0]["content"][:0], self.system = self.system, []
        return ({"system": self.system} if self.system else {}) | {"messages": messages}

    def _needs_opening(self, first: Json) -> bool:
        """A first turn with reasoning is no greeting. It answered the turn that is added, and is bound to it."""
        is_greeting = "reasoningContent" not in first["content"][0]
        return first["role"] == "assistant" and not (self._spec.assistant_first and is_greeting)

    def _messages(self, turn: _Turn, tools_as_text: bool) -> list[Json]:
        first, rest = turn.first, turn.rest
        if tools_as_text:
            first, rest = [], [text for block in first + rest for text in _as_text(block)]
        if not (first or rest):
            self._repair("text-added", "messages")
            rest = [{"text": _EMPTY}]
        messages = [{"role": turn.role, "content": first + rest}]
        if turn.role == "user" and first and rest and not _kinds(rest) <= self._spec.beside_results:
            between = self._added_turn("assistant", _FILLER, "after-results")
            messages = [{"role": "user", "content": first}, between, {"role": "user", "content": rest}]
        return [*messages, {"role": "system", "content": turn.system}] if turn.system else messages

    def _system_message(self, blocks: list[Json]) -> None:
        if not self._turns:
            self._add(self.system, blocks)
        elif self._spec.system_messages and self._turns[-1].role == "user":
            self._add(self._turns[-1].system, blocks)
        else:
            self._repair("system-as-user", "messages")
            self._add(self._user_turn().rest, blocks)

    def _turn(self, role: str) -> _Turn:
        """Neighbours with one role share a turn."""
        if not self._turns or self._turns[-1].role != role:
            self._turns.append(_Turn(role))
        return self._turns[-1]

    def _user_turn(self) -> _Turn:
        turn = self._turn("user")
        self._reasoning = []
        if turn.system:  # A model takes a system message only just before its own turn.
            self._repair("system-as-user", "messages")
            self._add(turn.rest, turn.system)
            turn.system = []
        return turn

    def _model_turn(self) -> _Turn:
        if self._turns and self._turns[-1].role == "user":
            self._answer_the_rest()
        return self._turn("assistant")

    def _take_reasoning(self, turn: _Turn) -> list[Json]:
        """Claude takes reasoning only in a turn that begins with some."""
        blocks, self._reasoning = self._reasoning, []
        if blocks and (said := turn.first or turn.rest) and "reasoningContent" not in said[0]:
            self._repair("reasoning-removed", "messages")
            return []
        return blocks

    def _answer_the_rest(self) -> None:
        for use_ids in self._unanswered.values():
            for use_id in use_ids:
                self._repair("result-added", "messages")
                self._turn("user").first.append(_result(use_id, [{"text": "(no result)"}]))
        self._unanswered.clear()

    def _added_turn(self, role: str, text: str, place: str) -> Json:
        self._repair("turn-added", place)
        return {"role": role, "content": [{"text": text}]}

    def _add(self, place: list[Json], blocks: list[Json]) -> None:
        place += blocks
        self._latest = place

    def _repair(self, code: str, path: str) -> None:
        self._repairs.append(Repair(code, path))


def _kinds(blocks: list[Json]) -> set[str]:
    return {kind for block in blocks for kind in block if kind != "cachePoint"}


def _not_blank(blocks: list[Json]) -> list[Json]:
    return [block for block in blocks if not block.get("text", "").isspace() and "cachePoint" not in block]


def _result(use_id: str, content: list[Json]) -> Json:
    return {"toolResult": {"toolUseId": use_id, "content": content}}


def _result_label(call_id: str) -> Json:
    return {"text": f"The result of the tool call {call_id}:"}


def _as_text(block: Json) -> list[Json]:
    match block:
        case {"toolUse": {"toolUseId": use_id, "name": name, "input": arguments}}:
            return [{"text": f"The tool call {use_id}: {name}({dumps(arguments).decode()})"}]
        case {"toolResult": {"toolUseId": use_id, "content": content}}:
            return [_result_label(use_id), *_not_blank(content)]
    return [block]


def _without_blank_keys(value: Any) -> Any:
    if isinstance(value, dict):
        return {key if key.strip() else _EMPTY: _without_blank_keys(inner) for key, inner in value.items()}
    return list(map(_without_blank_keys, value)) if isinstance(value, list) else value
