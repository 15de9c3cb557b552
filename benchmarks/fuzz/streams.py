"""Whatever Bedrock streams, the caller gets whole events, which end in an error just when the call is booked as one.

An input is a byte for the route, one for how the stream is made and split, and then either the stream itself or a JSON
list of events, which is framed with sound checksums. botocore's decoder reads what the gateway sends on.
"""

import json
import random
import re
import struct
from base64 import b64encode
from contextlib import suppress
from typing import Any
from zlib import crc32

from botocore.eventstream import EventStreamBuffer

from benchmarks.fuzz.rig import Rig, flip, fuzz
from benchmarks.fuzz.trees import Grafter
from cachegate.bedrock import frames

SONNET = "global.anthropic.claude-sonnet-4-6"
BODY = {"model": SONNET, "stream": True, "messages": [{"role": "user", "content": "Hello"}]}
ROUTES = [
    ("/converse-stream", SONNET),
    ("/invoke-with-response-stream", SONNET),
    ("/invoke-with-response-stream", "meta.llama3-70b"),
    ("/v1/messages", ""),
    ("/v1/chat/completions", ""),
    ("/v1/responses", ""),
]
_TOOLS = [{"type": "custom", "name": "patch"}, {"type": "tool_search", "execution": "client"}]
BODIES = {
    "/v1/chat/completions": BODY | {"model": "qwen.qwen3-32b-v1:0", "stop": "on", "reasoning_effort": "high"},
    "/v1/responses": {"model": SONNET, "stream": True, "input": "Hello", "tools": _TOOLS},
}
EVENTS, HEADERS, BYTES = range(3)

_COUNTS = {"inputTokens": 9, "outputTokens": 1, "totalTokens": 2010, "cacheWriteInputTokens": 2000}
_USAGE = {"input_tokens": 9, "cache_read_input_tokens": 5, "cache_creation": {"ephemeral_1h_input_tokens": 0}}
_METRICS = {"amazon-bedrock-invocationMetrics": {"inputTokenCount": 9, "outputTokenCount": 1}}
CONVERSE = [
    {"event": "contentBlockDelta", "payload": {"delta": {"reasoningContent": {"text": "Hm.", "signature": "a"}}}},
    {"event": "contentBlockStart", "payload": {"start": {"toolUse": {"toolUseId": "1"}}}},
    {"event": "contentBlockDelta", "payload": {"delta": {"toolUse": {"input": "{}"}}}},
    {"event": "contentBlockStop", "payload": {"contentBlockIndex": 0}},
    {"event": "contentBlockStart", "payload": {"start": {"toolUse": {"toolUseId": "2", "name": "patch"}}}},
    {"event": "contentBlockStart", "payload": {"start": {"toolUse": {"toolUseId": "3", "name": "tool_search"}}}},
    {"event": "contentBlockDelta", "payload": {"delta": {"citation": {"title": "Tides"}}}},
    {"event": "contentBlockDelta", "payload": {"delta": {"text": "Noon"}}},
    {"event": "messageStop", "payload": {"stopReason": "tool_use"}},
    {"event": "metadata", "payload": {"usage": _COUNTS | {"cacheDetails": [{"ttl": "1h", "inputTokens": 2000}]}}},
]
MESSAGES = [
    {"chunk": {"type": "message_start", "message": {"usage": _USAGE}}},
    {"chunk": {"type": "content_block_start", "content_block": {"type": "tool_use", "id": "1"}}},
    {"chunk": {"type": "content_block_delta", "delta": {"text": "Noon"}}},
    {"chunk": {"type": "message_delta", "usage": {"output_tokens": 3}}},
    {"chunk": {"type": "message_stop", **_METRICS}},
]
ERRORS = [
    {"exception": "throttlingException", "payload": {"message": "Slow down."}},
    {"chunk": {"type": "error", "error": {"type": "overloaded_error", "message": "Overloaded"}}},
]

rig, grafter = Rig(), Grafter([CONVERSE, MESSAGES, ERRORS])


def test(data: bytes) -> None:
    if len(data) < 2:
        return
    route, model = ROUTES[data[0] % len(ROUTES)]
    try:
        stream = [_of_events, _of_headers, bytes][data[1] % 3](data[2:])
    except (ValueError, TypeError, AttributeError, RecursionError, struct.error):
        return
    size = 1 + data[1]
    rig.bedrock.parts = [stream[start : start + size] for start in range(0, len(stream), size)]
    status, answer = rig.call(
        route,
        model,
        json.dumps(BODIES.get(route, BODY)).encode(),
        {"x-cachegate-prompt": "tides"} if "conv" in route else {},
    )
    assert status == 200
    if route == "/v1/messages":
        assert re.fullmatch(rb"(event: [^\r\n]*\ndata: [^\r\n]*\n\n)+", answer)
        errors = [name == b"error" for name in re.findall(rb"^event: (.*)", answer, re.MULTILINE)]
    elif route == "/v1/chat/completions":
        assert re.fullmatch(rb"(data: [^\r\n]*\n\n)+", answer)
        assert answer.endswith(b"data: [DONE]\n\n") != rig.failed
        errors = [event.startswith(b'data: {"error"') for event in answer.split(b"\n\n")[:-1]]
    elif route == "/v1/responses":
        assert re.fullmatch(rb"(event: [^\r\n]*\ndata: [^\r\n]*\n\n)+", answer)
        events = list(map(json.loads, re.findall(rb"^data: (.*)", answer, re.MULTILINE)))
        assert events[0]["type"] == "response.created"
        assert [event["sequence_number"] for event in events] == list(range(len(events)))
        errors = [event["type"] in ("error", "response.failed") for event in events]
    else:
        decoder = EventStreamBuffer()
        decoder.add_data(answer)
        messages: list[Any] = list(decoder)
        assert sum(message.prelude.total_length for message in messages) == len(answer)
        errors = [message.headers.get(":message-type") in ("exception", "error") for message in messages]
    if rig.failed:
        assert errors[-1]
    else:
        # A model's own `error` event is relayed like any other.
        assert not any(errors) or b"event: message_stop" in answer


def mutate(data: bytes, most: int, seed: int) -> bytes:
    if (luck := random.Random(seed)).random() < 0.8:
        with suppress(ValueError, RecursionError):
            return (data[:2] + json.dumps(grafter.changed(json.loads(data[2:]), luck)).encode())[:most]
    return flip(data, most)


def _of_events(text: bytes) -> bytes:
    return b"".join(map(_frame, json.loads(text)))


def _frame(event: Any) -> bytes:
    kind = "exception" if "exception" in event else "event"
    payload = event.get("payload") or {"bytes": b64encode(json.dumps(event.get("chunk")).encode()).decode()}
    return frames.encode(
        {":message-type": kind, f":{kind}-type": event.get(kind, "chunk")}, json.dumps(payload).encode()
    )


def _of_headers(packed: bytes) -> bytes:
    lengths = struct.pack(">II", len(packed) + 18, len(packed))
    frame = lengths + struct.pack(">I", crc32(lengths)) + packed + b"{}"
    return frame + struct.pack(">I", crc32(frame))


if __name__ == "__main__":
    seeds = []
    for route, events in enumerate([CONVERSE, MESSAGES, MESSAGES, MESSAGES, CONVERSE, CONVERSE]):
        text = json.dumps(events).encode()
        seeds += [bytes([route, 99 + EVENTS]) + text, bytes([route, 99 + BYTES]) + _of_events(text)]
        seeds.append(bytes([route, 99 + HEADERS]) + b"\x0d:message-type\x07\x00\x05event\x01a\x04\0\0\0\0")
    fuzz(test, seeds, custom_mutator=mutate)
