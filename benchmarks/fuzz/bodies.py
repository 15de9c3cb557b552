"""Any body is refused with a 4xx, or reaches Bedrock as JSON, and nothing in between goes wrong.

An input is a byte for the route, one for the model, one for the options, and then the body.
"""

import json
import random
from contextlib import suppress
from typing import Any

from benchmarks.fuzz.rig import Rig, flip, fuzz
from benchmarks.fuzz.trees import Grafter
from cachegate.dialects.openai import reasoning

OPENAI_ROUTES = ["/v1/chat/completions", "/v1/responses"]
ROUTES = [
    "/converse",
    "/invoke",
    "/v1/messages",
    "/count-tokens",
    "/v1/messages/count_tokens",
    *OPENAI_ROUTES,
    "/v1/embeddings",
]
MODELS = ["global.anthropic.claude-sonnet-4-6", "us.amazon.nova-pro-v1:0", "openai.gpt-5.6-sol", "acme.unheard-of"]
OPTIONS = [
    {},
    {"x-cachegate-cache": "manual"},
    {"x-cachegate-ttl": "1h", "x-cachegate-normalize": "tools"},
    {"x-cachegate-prompt": "tides"},
]
USAGE = {"inputTokens": 9, "outputTokens": 1, "cacheReadInputTokens": 1100, "cacheWriteInputTokens": 1100}
REPLY = {
    "output": {"message": {"content": [{"text": "Noon"}]}},
    "stopReason": "end_turn",
    "inputTokens": 9,
    "embedding": [0.1],
    "usage": USAGE | {"input_tokens": 9, "output_tokens": 1, "cache_creation_input_tokens": 2000},
}

_POINT, _MARK = {"cachePoint": {"type": "default", "ttl": "1h"}}, {"cache_control": {"type": "ephemeral"}}
_SCHEMA = {"type": "object", "properties": {"port": {"type": "string"}}}
_RESULT = {"toolUseId": "1", "content": [{"text": "Noon"}, {"json": {"metres": 4.1}}, _POINT]}
CONVERSE = {
    "system": [{"text": "Know the tides."}, _POINT, {"guardContent": {"text": {"text": "Be kind."}}}],
    "toolConfig": {
        "tools": [{"toolSpec": {"name": "look_up", "description": "Finds", "inputSchema": {"json": _SCHEMA}}}, _POINT],
        "toolChoice": {"any": {}},
    },
    "messages": [
        {"role": "system", "content": "x-anthropic-billing-header: a"},
        {"role": "user", "content": [{"image": {"format": "png"}}, {"document": {"format": "txt", "source": {}}}]},
        {
            "role": "assistant",
            "content": [
                {"reasoningContent": {"reasoningText": {"text": "Hm."}}},
                {"toolUse": {"toolUseId": "1", "name": "look_up", "input": {}}},
            ],
        },
        {"role": "user", "content": [{"toolResult": _RESULT}, {"text": "And?"}], "cache_write": True},
    ],
    "additionalModelRequestFields": {"thinking": {"type": "enabled", "budget_tokens": 1024}, **_MARK},
    "requestMetadata": {"cachegate-workload": "tides", "cachegate-conversation": "1"},
    "promptVariables": {"port": {"text": "Dover"}},
    "serviceTier": {"type": "default"},
}
MESSAGES = {
    "model": "claude-sonnet-4-6",
    "stream": False,
    "anthropic_version": "bedrock-2023-05-31",
    "anthropic_beta": ["oauth-2025-04-20"],
    "system": [{"type": "text", "text": "Know the tides.", **_MARK}],
    "tools": [{"name": "look_up", "input_schema": _SCHEMA, "defer_loading": True}],
    "tool_choice": {"type": "any"},
    "thinking": {"type": "enabled", "budget_tokens": 1024},
    "messages": [
        {"role": "user", "content": [{"type": "document", "source": {"type": "text", "data": "Notes"}}]},
        {"role": "assistant", "content": [{"type": "thinking", "thinking": "Hm."}, {"type": "tool_use", "id": "1"}]},
        {"role": "user", "content": [{"type": "tool_result", "content": [{"type": "text", "text": "Noon", **_MARK}]}]},
        {"role": "user", "content": "And?"},
    ],
    **_MARK,
}
_PACKED = reasoning.pack("anthropic.claude-sonnet-4-6", [{"reasoningText": {"text": "Hm.", "signature": "a"}}])
_CALL_ID = f"1{reasoning.SEPARATOR}{_PACKED}"
CHAT = {
    "model": "claude-sonnet-4-6",
    "messages": [
        {"role": "developer", "content": [{"type": "text", "text": "Know the tides.", **_MARK}]},
        {
            "role": "user",
            "name": "ann",
            "content": [
                {"type": "image_url", "image_url": {"url": "data:image/png;base64,AAAA"}},
                {"type": "file", "file": {"filename": "a.pdf", "file_data": "data:application/pdf;base64,AAAA"}},
            ],
        },
        {"role": "assistant", "tool_calls": [{"id": _CALL_ID, "function": {"name": "look_up", "arguments": "{}"}}]},
        {"role": "tool", "tool_call_id": _CALL_ID, "content": "Noon"},
        {"role": "system", "content": "Be brief."},
    ],
    "tools": [{"type": "function", "function": {"name": "look_up", "parameters": _SCHEMA, "strict": True}}],
    "tool_choice": {"type": "function", "function": {"name": "look_up"}},
    "parallel_tool_calls": True,
    "response_format": {"type": "json_schema", "json_schema": {"name": "port", "schema": _SCHEMA}},
    "reasoning_effort": "low",
    "max_completion_tokens": 4000,
    "temperature": 0.5,
    "stop": ["END"],
    "n": 1,
    "service_tier": "flex",
    "metadata": {"cachegate-workload": "tides"},
    "additionalModelRequestFields": {"top_k": 5},
}
_NESTED = {
    "type": "object",
    "properties": {"at": {"$ref": "#/$defs/at"}, "n": {"anyOf": [{"type": "array", "minItems": 2, "items": _SCHEMA}]}},
    "$defs": {"at": {"type": ["string", "null"], "pattern": "(?!a)", "format": "path"}},
}
_FUNCTION = {"type": "function", "name": "look-up", "parameters": _NESTED, "strict": True, "defer_loading": True}
_CUSTOM = {"type": "custom", "name": "patch", "format": {"type": "grammar", "syntax": "lark", "definition": "a"}}
_PARTS = [
    {"type": "input_text", "text": " ", "prompt_cache_breakpoint": {"mode": "explicit"}},
    {"type": "input_image", "image_url": "data:image/png;base64,AAAA"},
    {"type": "input_file", "filename": "潮.csv", "file_data": "AAAA"},
]
RESPONSES = {
    "model": "claude-sonnet-4-6",
    "instructions": "Know the tides.",
    "input": [
        {"type": "additional_tools", "tools": [_CUSTOM]},
        {"role": "user", "content": _PARTS},
        {"type": "reasoning", "summary": [], "encrypted_content": reasoning.PREFIX + _PACKED},
        {"type": "function_call", "call_id": "1", "namespace": "port", "name": "look-up", "arguments": '{"": 1}'},
        {"type": "custom_tool_call", "call_id": "1", "name": "patch", "input": "a"},
        {"type": "tool_search_call", "call_id": "2", "execution": "client", "arguments": {}},
        {"type": "function_call_output", "call_id": "1", "output": _PARTS},
        {"type": "tool_search_output", "call_id": "2", "execution": "client", "tools": [_FUNCTION]},
        {"type": "message", "role": "assistant", "content": [{"type": "output_text", "text": "Noon"}]},
    ],
    "tools": [{"type": "namespace", "name": "port", "description": "A", "tools": [_FUNCTION]}, {"type": "tool_search"}],
    "tool_choice": {"type": "allowed_tools", "mode": "auto", "tools": [{"type": "custom", "name": "patch"}]},
    "text": {"format": {"type": "json_schema", "name": "port", "schema": _NESTED}, "verbosity": "low"},
    "reasoning": {"effort": "low", "summary": "auto"},
    "include": ["reasoning.encrypted_content"],
    "max_output_tokens": 4000,
    "store": True,
    "client_metadata": {},
}
_OPENAI_MODELS = [
    *("claude-haiku-4-5", "claude-opus-5-5", "us.amazon.nova-2-lite-v1:0", "us.xai.grok-4.6"),
    *("mistral.mistral-7b-instruct-v0:2", "us.meta.llama4-scout-17b-instruct-v1:0", "us.openai.gpt-5.6-sol"),
]
COUNTED = {"input": {"converse": CONVERSE, "invokeModel": {"body": "e30="}}}
LEAST = {"model": "claude-sonnet-4-6", "messages": [{"role": "user", "content": [{"text": "Hi"}]}]}
EMBEDDINGS = {
    "model": "amazon.titan-embed-text-v2:0",
    "input": ["a", "b"],
    "dimensions": 256,
    "encoding_format": "base64",
}
SAMPLES: list[dict[str, Any]] = [CONVERSE, MESSAGES, MESSAGES, COUNTED, MESSAGES, CHAT, RESPONSES, EMBEDDINGS]

rig, grafter = Rig(), Grafter(SAMPLES)
rig.bedrock.parts = [json.dumps(REPLY).encode()]


def test(data: bytes) -> None:
    route, model, options = (_pick(values, data, at) for at, values in enumerate((ROUTES, MODELS, OPTIONS)))
    status, _ = rig.call(route, model, data[3:], options)
    if rig.bedrock.sent is None:
        assert 400 <= status < 500
        return
    assert status == 200 or (status, b"cohere" in data) == (503, True)  # The reply has Titan's form.
    if route in ("/converse", *OPENAI_ROUTES):
        sent = json.loads(rig.bedrock.sent)
        assert "input" not in sent or route == "/converse" or sent["store"] is False
        lists = [sent.get("system"), (sent.get("toolConfig") or {}).get("tools")]
        lists += [message.get("content") for message in sent.get("messages") or ()]
        assert sum("cachePoint" in block for blocks in lists for block in blocks or ()) <= 4


def mutate(data: bytes, most: int, seed: int) -> bytes:
    if (luck := random.Random(seed)).random() < 0.8:
        with suppress(ValueError, RecursionError):
            changed = json.dumps(grafter.changed(json.loads(data[3:]), luck)).encode()
            return (data[:1] + (data[1:3] if luck.random() < 0.8 else luck.randbytes(2)) + changed)[:most]
    return flip(data, most)


def _pick(values: Any, data: bytes, at: int) -> Any:
    return values[data[at] % len(values) if len(data) > at else 0]


if __name__ == "__main__":
    seeds = [
        bytes([route, 0, options]) + json.dumps(sample).encode()
        for route, full in enumerate(SAMPLES)
        for sample in (full, LEAST)
        for options in range(len(OPTIONS))
    ]
    seeds += [
        bytes([route, 0, 0]) + json.dumps(SAMPLES[route] | {"model": name}).encode()
        for route in map(ROUTES.index, OPENAI_ROUTES)
        for name in _OPENAI_MODELS
    ]
    fuzz(test, seeds, custom_mutator=mutate)
