"""Reads the token counts, the service tier and the model's output from a reply, while it is relayed."""

import json
from binascii import a2b_base64
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from typing import Any

import msgspec

from cachegate.dialects.request import dig
from cachegate.dialects.resources import signature_in
from cachegate.jsontext import Json
from cachegate.planning.prices import Usage

TIER_HEADER = "x-amzn-bedrock-service-tier"
LATENCY_HEADER = "x-amzn-bedrock-performanceconfig-latency"

_MAX_TOKENS = 10**9
_INVOCATION_METRICS = "amazon-bedrock-invocationMetrics"
_MESSAGES_COUNTS = ("input_tokens", "output_tokens", "cache_read_input_tokens", "cache_creation_input_tokens")
# The kinds of iteration that a reply's top-level counts cover. Any other kind is billed on top of them.
_TOP_LEVEL_ITERATIONS = ("message", "fallback_message")
_OTHER_MODELS_ITERATIONS = ("advisor_message", "fallback_message")


@dataclass
class Meter:
    """Reads one reply: its headers, then either `whole` or each `event`. The output is kept only until it is hashed."""

    iterations: list[Usage] = field(default_factory=list)
    """The counts of each time that the model ran: once, unless it compacted its context or used a server tool."""
    ttls_reported: bool = False
    """Bedrock said which TTL its writes had. Otherwise they are all counted as `write_5m`."""
    other_models: bool = False
    """A model other than the one that was called did some of the work."""
    tier: Any = None
    latency: Any = None
    """The service tier and the latency mode that served the call, where Bedrock said."""
    request_id: str | None = None
    """Bedrock's."""
    finished: bool = False
    """A stream has given both its stop reason and its last event, so it is whole."""
    texts: list[str] = field(default_factory=list)
    tool_use_ids: list[str] = field(default_factory=list)
    signature: str | None = None
    """What stands for the reply's last reasoning, which the caller will send back."""
    used_server_tool: bool = False
    _stopped: bool = False

    @property
    def usage(self) -> Usage | None:
        return sum(self.iterations, Usage()) if self.iterations else None

    def read_headers(self, headers: Mapping[str, str]) -> None:
        """InvokeModel has its counts in the headers too, so they are known even if the body breaks off."""
        self.request_id = headers.get("x-amzn-requestid")
        self._set_tier(headers.get(TIER_HEADER), headers.get(LATENCY_HEADER))
        kinds = ("input", "output", "cache-read-input", "cache-write-input")
        counts = [headers.get(f"x-amzn-bedrock-{kind}-token-count") for kind in kinds]
        uncached, output, read, write = (int(count) if count and count.isdecimal() else None for count in counts)
        self._set_usage(usage_of(uncached, output or 0, read, write))

    def whole(self, reply: Any) -> None:
        raise NotImplementedError

    def event(self, name: str, payload: Any) -> None:
        raise NotImplementedError

    def _set_tier(self, tier: Any, latency: Any = None) -> None:
        self.tier, self.latency = tier or self.tier, latency or self.latency

    def _set_usage(self, usage: Usage | None, iterations: Any = None) -> None:
        """Replaces the counts so far, unless there are none. `iterations` is Anthropic's `usage.iterations`."""
        if usage is None:
            return
        steps = [(dig(step, "type"), _messages_usage(step)) for step in _as_list(iterations)]
        covered = [counts for kind, counts in steps if counts and kind in _TOP_LEVEL_ITERATIONS]
        extra = [counts for kind, counts in steps if counts and kind not in _TOP_LEVEL_ITERATIONS]
        itemized = covered and sum(counts.prompt for counts in covered) >= usage.prompt
        self.iterations = extra + (covered if itemized else [usage])
        self.other_models = any(kind in _OTHER_MODELS_ITERATIONS for kind, _ in steps)
        if len(covered) + len(extra) < len(steps):
            self.iterations[0] = replace(self.iterations[0], uncertain=True)

    def _add_output(self, text: Any, tool_use_id: Any) -> None:
        if isinstance(text, str):
            self.texts.append(text)
        if isinstance(tool_use_id, str):
            self.tool_use_ids.append(tool_use_id)


@dataclass
class ConverseMeter(Meter):
    _has_metadata: bool = False
    _model_iterations: Any = None

    def whole(self, reply: Any) -> None:
        self._stop(reply)
        self._metadata(reply)
        for block in _as_list(dig(reply, "output", "message", "content")):
            self._block(block)

    def event(self, name: str, payload: Any) -> None:
        self._block(dig(payload, "delta") or dig(payload, "start"))
        if name == "messageStop":
            self._stop(payload)
        if name == "metadata":
            self._metadata(payload)
        self.finished = self._stopped and self._has_metadata

    def _block(self, block: Any) -> None:
        if isinstance(text := dig(block, "text"), str):
            self.texts.append(text)
        elif block:
            self._add_output(None, dig(block, "toolUse", "toolUseId"))
            self.signature = signature_in(block) or self.signature
            self.used_server_tool |= dig(block, "toolUse", "type") == "server_tool_use"

    def _stop(self, fields: Any) -> None:
        self._stopped = True
        self._model_iterations = dig(fields, "additionalModelResponseFields", "usage", "iterations")

    def _metadata(self, fields: Any) -> None:
        usage, self._has_metadata = dig(fields, "usage"), True
        self._set_usage(_converse_usage(usage), dig(usage, "iterations") or self._model_iterations)
        self._set_tier(dig(fields, "serviceTier", "type"), dig(fields, "performanceConfig", "latency"))
        self.ttls_reported = bool(dig(usage, "cacheDetails"))


@dataclass
class MessagesMeter(Meter):
    _counts: Json = field(default_factory=dict)

    def whole(self, reply: Any) -> None:
        in_headers = self.usage
        self._add_counts(dig(reply, "usage"), final=True)
        self._fill_in(in_headers)
        for block in _as_list(dig(reply, "content")):
            self._block(block)

    def event(self, name: str, payload: Any) -> None:
        event = parse_event(chunk_bytes(payload)) if name == "chunk" else None
        self._block(dig(event, "content_block") or dig(event, "delta"))
        # The prompt's counts come in the first event, and the output's with the stop reason.
        match dig(event, "type"):
            case "message_start":
                self._add_counts(dig(event, "message", "usage"), final=False)
            case "message_delta":
                self._stopped = self._stopped or bool(dig(event, "delta", "stop_reason"))
                self._add_counts(dig(event, "usage"), final=self._stopped)
            case "message_stop":
                self.finished = self._stopped
                self._add_counts(dig(event, "usage"), final=True)
                self._fill_in(_invocation_usage(event))

    def _add_counts(self, counts: Any, *, final: bool) -> None:
        """A stream's counts are cumulative. A later event may give zero or null for one that it does not repeat."""
        if not isinstance(counts, dict):
            return
        self._counts = counts | self._counts | {kind: count for kind, count in counts.items() if count}
        usage = _messages_usage(self._counts)
        self._set_usage(usage and replace(usage, incomplete=not final), self._counts.get("iterations"))
        self.ttls_reported = all(
            dig(part, "cache_creation") or not dig(part, "cache_creation_input_tokens")
            for part in (self._counts, *_as_list(self._counts.get("iterations")))
        )
        self.used_server_tool |= isinstance(used := counts.get("server_tool_use"), dict) and any(used.values())
        # Bedrock's header comes first: Anthropic's field has no word for some of Bedrock's tiers.
        self.tier = self.tier or counts.get("service_tier")
        self._set_tier(None, counts.get("speed") == "fast" and "fast")

    def _fill_in(self, totals: Usage | None) -> None:
        """Bedrock's own totals have no TTLs, so they give only the counts that the model's own left out."""
        if totals is None:
            return
        if not self.iterations or self.iterations[-1].incomplete:
            self._counts["output_tokens"] = totals.output
        elif self._counts.get("iterations"):  # The totals may then cover more than the top-level counts do.
            return
        counts = zip(_MESSAGES_COUNTS, (totals.input, totals.output, totals.read, totals.write), strict=True)
        self._add_counts({name: count for name, count in counts if not self._counts.get(name)}, final=True)

    def _block(self, block: Any) -> None:
        if isinstance(text := dig(block, "text"), str):
            self.texts.append(text)
        elif block and dig(block, "type") not in ("input_json_delta", "thinking_delta"):
            self._add_output(None, dig(block, "id") if dig(block, "type") == "tool_use" else None)
            self.signature = signature_in(block) or self.signature


class InvokeMeter(Meter):
    """Any other model's InvokeModel reply, from the counts that Bedrock adds to all of them."""

    def whole(self, reply: Any) -> None:
        """The headers had the counts."""

    def event(self, name: str, payload: Any) -> None:
        chunk = chunk_bytes(payload) if name == "chunk" else b""
        if b'"messageStop"' in chunk or _INVOCATION_METRICS.encode() in chunk:
            event = parse_event(chunk)
            self._stopped = self._stopped or dig(event, "messageStop") is not None
            # Nova has counts of its own, and either place may be the only one to have the cache's.
            found = filter(None, (_invocation_usage(event), _converse_usage(dig(event, "metadata", "usage"))))
            self._set_usage(max(found, key=lambda usage: usage.read + usage.write, default=None))
            # Nova's own events are those of Converse. Other models' have no common way to give a stop reason.
            self.finished = bool(dig(event, _INVOCATION_METRICS)) and (self._stopped or not dig(event, "metadata"))


def parse_event(payload: bytes) -> Any:
    """Raises ValueError or RecursionError. A reply needs none of the limits that a request has."""
    try:
        return msgspec.json.decode(payload)
    except msgspec.DecodeError:  # A delta may end in half a surrogate pair, which only Python's slower parser takes.
        return json.loads(payload)


def chunk_bytes(payload: Any) -> bytes:
    return a2b_base64(str(dig(payload, "bytes") or ""))


def _as_list(value: Any) -> list[Any]:
    return value if isinstance(value, list) else []


def _converse_usage(usage: Any) -> Usage | None:
    read, write = (
        dig(usage, f"cache{kind}InputTokens") or dig(usage, f"cache{kind}InputTokenCount") for kind in ("Read", "Write")
    )
    details = _as_list(dig(usage, "cacheDetails"))
    by_ttl = [(dig(detail, "ttl"), dig(detail, "inputTokens")) for detail in details]
    return usage_of(
        dig(usage, "inputTokens"), dig(usage, "outputTokens"), read, write, by_ttl, dig(usage, "totalTokens")
    )


def _messages_usage(usage: Any) -> Usage | None:
    uncached, output, read, write = (dig(usage, name) for name in _MESSAGES_COUNTS)
    by_ttl = [(ttl, dig(usage, "cache_creation", f"ephemeral_{ttl}_input_tokens")) for ttl in ("5m", "1h")]
    return usage_of(uncached, output, read, write, by_ttl)


def _invocation_usage(event: Any) -> Usage | None:
    kinds = ("input", "output", "cacheReadInput", "cacheWriteInput")
    return usage_of(*(dig(event, _INVOCATION_METRICS, f"{kind}TokenCount") for kind in kinds))


def usage_of(
    uncached: Any, output: Any, read: Any, write: Any, writes_by_ttl: Any = (), total: Any = None
) -> Usage | None:
    """None unless every count is a plausible number. The cache's counts are absent when there is nothing to report."""
    cached = [count for count in (read, write, *(count for _, count in writes_by_ttl)) if count is not None]
    if not all(type(count) is int and 0 <= count < _MAX_TOKENS for count in (uncached, output, *cached)):
        return None
    itemized = sum(count or 0 for _, count in writes_by_ttl)
    read, write = read or 0, itemized if write is None else write
    write_1h = min(write, sum(count or 0 for ttl, count in writes_by_ttl if ttl == "1h"))
    contradicts = itemized not in (0, write) or total not in (None, uncached + read + write + output)
    inclusive = total == uncached + output and 0 < read + write <= uncached
    return Usage(uncached, read, write - write_1h, write_1h, output, uncertain=contradicts, inclusive=inclusive)
