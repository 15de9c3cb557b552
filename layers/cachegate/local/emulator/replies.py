"""An answer and its usage, as the body or the stream of each dialect."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from typing import Any

from cachegate.jsontext import Json, dumps
from cachegate.local.emulator import frames
from cachegate.local.emulator.answers import Answer
from cachegate.local.emulator.models import Target

# The fields of a Usage, which a fault may have corrupted, or None to report no usage at all.
Counts = dict[str, Any] | None

_DELTA_CHARACTERS = 24
_LATENCY_MS = 1
OPENING_OUTPUT = 1


@dataclass(frozen=True)
class Reply:
    body: Json = field(default_factory=dict)
    headers: dict[str, str] = field(default_factory=dict)
    # A stream is its events, then the closing ones that carry the final usage.
    events: list[bytes] = field(default_factory=list)
    closing: list[bytes] = field(default_factory=list)
    # The event that gives the stop reason, if the dialect has one.
    stop: bytes | None = None
    opens_with_usage: bool = False
    stream_type: str = "application/vnd.amazon.eventstream"
    # Writes an error, from its name and message, as an event.
    exception: Callable[[str, str], bytes] = frames.exception


def converse(answer: Answer, counts: Counts, target: Target, stream: bool) -> Reply:
    metadata: Json = {"metrics": {"latencyMs": _LATENCY_MS}}
    if counts:
        metadata["usage"] = _converse_usage(counts, target)
    if target.tier:
        metadata["serviceTier"] = {"type": target.tier}
    if target.latency:
        metadata["performanceConfig"] = {"latency": target.latency}
    if stream:
        events = [frames.event(*event) for event in _converse_events(answer)]
        return Reply(events=events, closing=[frames.event("metadata", metadata)], stop=events[-1])
    message = {"role": "assistant", "content": answer.content}
    return Reply({"output": {"message": message}, "stopReason": answer.stop_reason} | metadata)


def _converse_usage(counts: Json, target: Target) -> Json:
    usage = {"inputTokens": counts["input"], "outputTokens": counts["output"], "totalTokens": counts["total"]}
    if target.model.caching != "none":
        for name, count in (("cacheRead", counts["read"]), ("cacheWrite", counts["write"])):
            usage |= {f"{name}InputTokens": count, f"{name}InputTokenCount": count}
    details = [{"ttl": ttl, "inputTokens": counts[f"write_{ttl}"]} for ttl in ("1h", "5m") if counts[f"write_{ttl}"]]
    if details and target.model.family == "claude":
        usage["cacheDetails"] = details
    return usage | {"serverToolUsage": {}}


def _converse_events(answer: Answer) -> Iterator[tuple[str, Json]]:
    yield "messageStart", {"role": "assistant"}
    for index, block in enumerate(answer.content):
        at = {"contentBlockIndex": index}
        deltas: list[Json]
        if call := block.get("toolUse"):
            start = {"toolUseId": call["toolUseId"], "name": call["name"]}
            yield "contentBlockStart", at | {"start": {"toolUse": start}}
            deltas = [{"toolUse": {"input": piece}} for piece in pieces(dumps(call["input"]).decode())]
        elif reasoning := block.get("reasoningContent"):
            parts = reasoning.get("reasoningText", reasoning)
            deltas = [{"reasoningContent": {name: text}} for name, text in parts.items() if text]
        elif cited := block.get("citationsContent"):
            deltas = [*cited["content"], *({"citation": citation} for citation in cited["citations"])]
        elif image := block.get("image"):
            yield "contentBlockStart", at | {"start": {"image": {"format": image["format"]}}}
            deltas = [{"image": {"source": image["source"]}}]
        else:
            deltas = [{"text": piece} for piece in pieces(block["text"])]
        yield from (("contentBlockDelta", at | {"delta": delta}) for delta in deltas)
        yield "contentBlockStop", at
    yield "messageStop", {"stopReason": answer.stop_reason}


def messages(answer: Answer, counts: Counts, target: Target, stream: bool) -> Reply:
    content = [_anthropic_block(block) for block in answer.content]
    stop: Json = {"stop_reason": answer.stop_reason, "stop_sequence": None}
    model = target.name.removeprefix("anthropic.").partition("-v1")[0]
    message: Json = {"id": f"msg_bdrk_emulated_{answer.id}", "type": "message", "role": "assistant", "model": model}
    if not stream:
        usage = {"usage": _anthropic_usage(counts) | _iterations(counts)} if counts else {}
        return Reply(message | {"content": content} | stop | usage, _count_headers(counts) | _tier_headers(target))

    opening = {"usage": _anthropic_usage(counts) | {"output_tokens": OPENING_OUTPUT}} if counts else {}
    events: list[Json] = [
        {"type": "message_start", "message": message | {"content": []} | dict.fromkeys(stop) | opening}
    ]
    for index, block in enumerate(content):
        start, deltas = _anthropic_deltas(block)
        events.append({"type": "content_block_start", "index": index, "content_block": start})
        events += [{"type": "content_block_delta", "index": index, "delta": delta} for delta in deltas]
        events.append({"type": "content_block_stop", "index": index})
    final = {"usage": {"output_tokens": counts["output"]} | _iterations(counts)} if counts else {}
    closing = [{"type": "message_delta", "delta": stop} | final, {"type": "message_stop"} | _invocation_metrics(counts)]
    last = [*map(frames.chunk, closing)]
    return Reply({}, _tier_headers(target), [*map(frames.chunk, events)], last, stop=last[0], opens_with_usage=True)


def _anthropic_block(block: Json) -> Json:
    if call := block.get("toolUse"):
        identifier = call["toolUseId"].replace("tooluse", "toolu_bdrk")
        return {"type": "tool_use", "id": identifier, "name": call["name"], "input": call["input"]}
    if reasoning := block.get("reasoningContent"):
        thought = reasoning["reasoningText"]
        return {"type": "thinking", "thinking": thought["text"], "signature": thought["signature"]}
    return {"type": "text", "text": block["text"]}


def _anthropic_deltas(block: Json) -> tuple[Json, list[Json]]:
    """The empty block that opens, and the deltas that fill it."""
    if block["type"] == "tool_use":
        parts = pieces(dumps(block["input"]).decode())
        return block | {"input": {}}, [{"type": "input_json_delta", "partial_json": piece} for piece in parts]
    names = [name for name in block if name != "type"]
    deltas = [
        {"type": f"{name}_delta", name: piece}
        for name in names
        for piece in ([block[name]] if name == "signature" else pieces(block[name]))
    ]
    return block | dict.fromkeys(names, ""), deltas


def _anthropic_usage(counts: Json) -> Json:
    by_ttl = {f"ephemeral_{ttl}_input_tokens": counts[f"write_{ttl}"] for ttl in ("5m", "1h")}
    return {
        "input_tokens": counts["input"],
        "cache_creation_input_tokens": counts["write"],
        "cache_read_input_tokens": counts["read"],
        **({} if counts["write_5m"] is None else {"cache_creation": by_ttl}),
        "output_tokens": counts["output"],
    }


def _iterations(counts: Json) -> Json:
    """A compaction is billed, but the reply's other counts leave it out."""
    if not (compaction := counts.get("compaction")):
        return {}
    first = {"type": "compaction", "input_tokens": compaction.input, "output_tokens": compaction.output}
    return {"iterations": [first, {"type": "message"} | _anthropic_usage(counts)]}


def given(body: Json, answer: Answer, counts: Counts, target: Target, stream: bool) -> Reply:
    """InvokeModel on a model that generates no text."""
    return Reply(body, _count_headers(counts) | _tier_headers(target))


def native(answer: Answer, counts: Counts, target: Target, stream: bool) -> Reply:
    """InvokeModel on any other model. Only Bedrock's own headers and metrics are faithful; the body is approximate."""
    text = answer.content[-1]["text"]
    if stream:
        events = [frames.chunk(_native_body(target.name, piece, stream)) for piece in pieces(text)]
        last = _native_body(target.name, "", stream) | _invocation_metrics(counts)
        return Reply({}, _tier_headers(target), events, [frames.chunk(last)])
    return Reply(_native_body(target.name, text, stream), _count_headers(counts) | _tier_headers(target))


def _native_body(model: str, text: str, stream: bool) -> Json:
    if model.startswith("amazon.nova") and stream:
        return {"contentBlockDelta": {"delta": {"text": text}, "contentBlockIndex": 0}}
    if model.startswith("amazon.nova"):
        return {"output": {"message": {"role": "assistant", "content": [{"text": text}]}}, "stopReason": "end_turn"}
    if model.startswith("meta."):
        return {"generation": text}
    return {"choices": [{"index": 0, "delta" if stream else "message": {"role": "assistant", "content": text}}]}


def _count_headers(counts: Counts) -> dict[str, str]:
    names = {"input": "Input", "output": "Output", "read": "Cache-Read-Input", "write": "Cache-Write-Input"}
    headers = {f"X-Amzn-Bedrock-{name}-Token-Count": str(counts[key]) for key, name in names.items() if counts}
    return headers | {"X-Amzn-Bedrock-Invocation-Latency": str(_LATENCY_MS)}


def _tier_headers(target: Target) -> dict[str, str]:
    served = {"X-Amzn-Bedrock-Service-Tier": target.tier, "X-Amzn-Bedrock-PerformanceConfig-Latency": target.latency}
    return {name: value for name, value in served.items() if value}


def _invocation_metrics(counts: Counts) -> Json:
    names = {"input": "input", "output": "output", "read": "cacheReadInput", "write": "cacheWriteInput"}
    metrics = {f"{name}TokenCount": counts[key] for key, name in names.items() if counts}
    latencies = {"invocationLatency": _LATENCY_MS, "firstByteLatency": _LATENCY_MS}
    return {"amazon-bedrock-invocationMetrics": metrics | latencies}


def pieces(text: str) -> list[str]:
    return [text[start : start + _DELTA_CHARACTERS] for start in range(0, len(text), _DELTA_CHARACTERS)]
