"""Reads a Converse reply, whole or streamed, as a sequence of parts: texts, reasoning and tool calls."""

import json
from abc import ABC, abstractmethod
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any, Literal, NamedTuple

from msgspec import Raw

from cachegate.dialects.openai.request import Translation
from cachegate.dialects.openai.settings import comparable
from cachegate.dialects.openai.tools import CallerTool
from cachegate.dialects.request import dig
from cachegate.errors import Unavailable
from cachegate.jsontext import Json, dumps

Ending = Literal["stop", "length", "content_filter"]
Events = Iterator[Json]

_ENDINGS: dict[str, Ending] = {
    "max_tokens": "length",
    "model_context_window_exceeded": "length",
    "guardrail_intervened": "content_filter",
    "content_filtered": "content_filter",
    "refusal": "content_filter",
}
_MALFORMED = ("malformed_model_output", "malformed_tool_use")
_TEXT = "text"
"""The key of the open text. Neighbouring text blocks, such as those between citations, make one part."""


@dataclass(slots=True)
class Part:
    kind: Literal["text", "reasoning", "call"]
    number: int
    """Its place in the reply."""
    tool: CallerTool
    call_id: str
    pieces: list[str] = field(default_factory=list)
    signature: str = ""
    redacted: str = ""
    is_whole: bool = False

    @property
    def text(self) -> str:
        """For a call, its arguments."""
        return "".join(self.pieces)

    def signed_reasoning(self) -> list[Json]:
        """Its `reasoningContent`, unless it is unsigned, which no model needs back."""
        if self.redacted:
            return [{"redactedContent": self.redacted}]
        return [{"reasoningText": {"text": self.text, "signature": self.signature}}] if self.signature else []


class TokenCounts(NamedTuple):
    prompt: int
    """With the cached tokens, as OpenAI counts."""
    output: int
    read: int
    written: int


@dataclass
class ReplyTranslator(ABC):
    """Translates one reply. A subclass says what each step means in its protocol.

    Raises Unavailable if the reply is malformed or has a block with no translation: the caller must not take what is
    left for the whole.
    """

    request: Json
    """The caller's."""
    translation: Translation
    request_id: str
    created: int
    parts: list[Part] = field(default_factory=list)
    ending: Ending = "stop"
    counts: TokenCounts | None = None
    tier: Json = field(default_factory=dict)
    """The field `service_tier`, if Bedrock named one that OpenAI has."""
    _open: dict[Any, Part] = field(default_factory=dict)
    """By the index of their blocks. Each is closed when the next begins, or once the stop reason is known."""
    _stop_reason: Any = None
    _withheld: str = ""
    """The end of the text so far, which may turn out to begin a stop sequence."""
    _has_started: bool = False
    _has_stopped: bool = False
    """The text has reached a stop sequence."""

    @abstractmethod
    def started(self) -> Events: ...

    @abstractmethod
    def opened(self, part: Part) -> Events: ...

    @abstractmethod
    def added(self, part: Part, text: str) -> Events: ...

    @abstractmethod
    def closed(self, part: Part) -> Events: ...

    @abstractmethod
    def finished(self) -> Events: ...

    @abstractmethod
    def failed(self, error: Json) -> Events:
        """`error` is what OpenAI's envelope has under that name."""

    @abstractmethod
    def result(self) -> Json:
        """The reply as it is given when it is not streamed."""

    @abstractmethod
    def framed(self, events: list[Json], *, is_last: bool = False) -> bytes:
        """As server-sent events. `is_last` means that they end a whole reply."""

    def whole(self, raw: bytes) -> bytes:
        """Converse's reply. A caller who asked for a stream, of a model that cannot give one, gets all its events."""
        # Python's own JSON, because a reply may have a lone surrogate. A fraction keeps its digits.
        reply = json.loads(raw, parse_float=lambda digits: Raw(digits.encode()))
        if not isinstance(blocks := dig(reply, "output", "message", "content"), list):
            raise Unavailable("Bedrock's reply held no message.")
        steps = [*_as_events(blocks), ("messageStop", reply), ("metadata", reply)]
        events = [event for name, payload in steps for event in self.events(name, payload)]
        return self.framed(events, is_last=True) if self.translation.streams else ascii_json(self.result())

    def start(self) -> Events:
        if not self._has_started:
            self._has_started = True
            yield from self.started()

    def events(self, event: str, payload: Any) -> Events:
        """The client's events for one of ConverseStream's."""
        yield from self.start()
        index = dig(payload, "contentBlockIndex")
        index = index if isinstance(index, int) else None
        match event, payload:
            case "messageStop", _:
                # Kept until the last event, so that a stream which breaks before it does not look whole.
                self._stop_reason = dig(payload, "stopReason")
            case "metadata", _:
                yield from self._finish(payload)
            case _ if self._has_stopped:
                pass
            case "contentBlockDelta", {"delta": {"text": str(text)}}:
                yield from self._text(text)
            case "contentBlockDelta", {"delta": {"reasoningContent": dict(delta)}}:
                yield from self._reasoning(index, delta)
            case "contentBlockStart", {"start": {"toolUse": dict(use)}} if use.get("type") != "server_tool_use":
                tool = self.translation.tools.get(name := str(use.get("name"))) or CallerTool(name)
                yield from self._begin(index, "text" if tool.kind == "answer" else "call", tool, use.get("toolUseId"))
            case "contentBlockDelta", {"delta": {"toolUse": {"input": str(text)}}}:
                if not (index in self._open and self._open[index].call_id):
                    raise Unavailable("Bedrock sent arguments for a tool call that it had not begun.")
                yield from self._add(self._open[index], text)
            case "contentBlockStop", _ if index in self._open:
                self._open[index].is_whole = True
            case ("contentBlockStart", {"start": dict(block)}) | ("contentBlockDelta", {"delta": dict(block)}):
                if kinds := [kind for kind in block if kind != "citation"]:
                    raise Unavailable(f"The model's reply has a block that cannot be translated: {kinds[0][:40]!a}.")

    def _text(self, text: str) -> Events:
        if text and _TEXT not in self._open:
            yield from self._begin(_TEXT, "text")
        if stop := self.translation.stop:
            text = self._withheld + text
            starts = [start for each in stop if (start := text.find(each)) >= 0]
            end = min(starts, default=max(0, len(text) + 1 - max(map(len, stop))))
            text, self._withheld, self._has_stopped = text[:end], "" if starts else text[end:], bool(starts)
        if text:
            yield from self._add(self._open[_TEXT], text)

    def _reasoning(self, index: int | None, delta: Json) -> Events:
        if index not in self._open or self._open[index].kind != "reasoning":
            yield from self._begin(index, "reasoning")
        part = self._open[index]
        text, signature, redacted = (str(delta.get(name) or "") for name in ("text", "signature", "redactedContent"))
        part.signature += signature
        part.redacted += redacted
        yield from self._add(part, text)

    def _begin(
        self, key: Any, kind: Literal["text", "reasoning", "call"], tool: CallerTool | None = None, call_id: Any = ""
    ) -> Events:
        for done in [each for each, part in self._open.items() if part.is_whole or each in (key, _TEXT)]:
            yield from self._close(done)
        self._open[key] = part = Part(kind, len(self.parts), tool or CallerTool(""), str(call_id))
        self.parts.append(part)
        yield from self.opened(part)

    def _add(self, part: Part, text: str) -> Events:
        if text:
            part.pieces.append(text)
            yield from self.added(part, text)

    def _close(self, key: Any) -> Events:
        part = self._open.pop(key)
        if key == _TEXT:
            withheld, self._withheld = self._withheld, ""
            yield from self._add(part, withheld)
        elif part.call_id and not part.pieces:  # Clients parse the arguments, even if there are none.
            yield from self._add(part, "{}")
        yield from self.closed(part)

    def _finish(self, metadata: Any) -> Events:
        if not isinstance(self._stop_reason, str):
            raise Unavailable("Bedrock's reply did not say why it stopped.")
        if self._stop_reason in _MALFORMED:
            raise Unavailable(f"The model's reply is unusable: Bedrock stopped it with {self._stop_reason}.")
        self.ending = "stop" if self._has_stopped else _ENDINGS.get(self._stop_reason, "stop")
        self.counts, tier = _counts(dig(metadata, "usage")), dig(metadata, "serviceTier", "type")
        self.tier = {"service_tier": tier} if tier in ("default", "flex", "priority") else {}
        for key in list(self._open):
            yield from self._close(key)
        yield from self.finished()


def ascii_json(value: Json) -> bytes:
    return json.dumps(value, separators=(",", ":"), default=comparable).encode()


def _as_events(blocks: list[Any]) -> Iterator[tuple[str, Json]]:
    """A whole reply's blocks, as ConverseStream would have sent them."""
    for index, block in enumerate(blocks):
        at = {"contentBlockIndex": index}
        match block:
            case {"toolUse": dict(use)}:
                yield "contentBlockStart", at | {"start": block}
                deltas: list[Any] = [{"toolUse": {"input": _arguments(use.get("input", {}))}}]
            case {"reasoningContent": {"reasoningText": signed}}:
                deltas = [{"reasoningContent": signed}]
            case {"citationsContent": {"content": list(deltas)}}:
                pass
            case _:
                deltas = [block]
        yield from (("contentBlockDelta", at | {"delta": delta}) for delta in deltas)
        yield "contentBlockStop", at


def _arguments(value: Any) -> str:
    try:
        return dumps(value).decode()
    except UnicodeEncodeError:  # A lone surrogate can only be written as an escape.
        return ascii_json(value).decode()


def _counts(usage: Any) -> TokenCounts | None:
    """None if a count is missing or is not valid."""
    uncached, output = dig(usage, "inputTokens"), dig(usage, "outputTokens")
    read, written = (dig(usage, f"cache{kind}InputTokens") or 0 for kind in ("Read", "Write"))
    if not all(type(count) is int and count >= 0 for count in (uncached, output, read, written)):
        return None
    # Some GPT models count cached tokens inside `inputTokens` already, which shows in the total.
    inclusive = dig(usage, "totalTokens") == uncached + output and uncached >= read + written
    return TokenCounts(uncached if inclusive else uncached + read + written, output, read, written)
