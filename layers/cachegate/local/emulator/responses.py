"""Bedrock's own Responses route for GPT, from AWS's and OpenAI's guides: the request as blocks, and the reply."""

import re
from collections.abc import Iterator
from itertools import groupby
from typing import Any

from msgspec import Raw

from cachegate.jsontext import Json, dumps
from cachegate.local.emulator.answers import Answer
from cachegate.local.emulator.errors import BedrockError
from cachegate.local.emulator.models import Target
from cachegate.local.emulator.prompt import Block, Prompt
from cachegate.local.emulator.replies import Counts, Reply, pieces

_MARKER = "prompt_cache_breakpoint"
_TOOLS = ("function", "custom", "namespace", "tool_search", "computer", "apply_patch")
_REFUSED_ITEMS = ("agent_message", "context_compaction", "local_shell_call", "configuration_update")
# Converse's fields, and those that need something stored.
_REFUSED_FIELDS = ("requestMetadata", "promptVariables", "guardrailConfig", "background", "previous_response_id")
_ENCRYPTED = "rsn_emulated_"


def read(body: Json, target: Target, issuer: str) -> Prompt:
    """`issuer` stands for the model, Region and account, outside which encrypted reasoning cannot be read."""
    by_profile = target.profile and "application-inference-profile" not in target.profile
    if not (by_profile and re.match("openai.gpt-(?!oss)|amazon.ergo", target.name)):
        raise BedrockError("The model is not supported on this API. Use a GPT model's system-defined profile.")
    for name in filter(body.get, _REFUSED_FIELDS):
        raise BedrockError(f"The {name} parameter is not supported.")
    options = body.get("prompt_cache_options") or {}
    if options.get("ttl", "30m") != "30m":
        raise BedrockError("prompt_cache_options.ttl must be '30m'.")

    blocks = [Block("tools", "tools", "toolSpec", _tool_spec(tool)) for tool in _tools(body)]
    items = [{"role": "user", "content": body["input"]}] if isinstance(body["input"], str) else body["input"]
    opening = [{"role": "developer", "content": body["instructions"]}] if body.get("instructions") else []
    turns = groupby([item for item in opening + items if item.get("type") != "additional_tools"], _role)
    for index, (role, run) in enumerate(turns):
        for kind, value, marked in (block for item in run for block in _item_blocks(item, issuer)):
            if (index, role) == (0, "system"):
                blocks.append(Block("system", "input", kind, value, points=[None] * marked))
            else:
                blocks.append(Block("messages", "input", kind, value, index, role, [None] * marked))
    ids = [{item.get("call_id") for item in items if item.get("type", "").endswith(end)} for end in ("call", "output")]
    for call_id in filter(None, ids[0] ^ ids[1]):
        raise BedrockError(f"No tool call with its output found for call_id {call_id}.")

    choice, text = body.get("tool_choice", "auto"), body.get("text") or {}
    prompt = Prompt(
        blocks,
        max_tokens=body.get("max_output_tokens"),
        tool_choice="tool"
        if isinstance(choice, dict) and "name" in choice
        else "any"
        if choice == "required"
        else str(choice),
        forced_tool=choice.get("name") if isinstance(choice, dict) else None,
        effort=(body.get("reasoning") or {}).get("effort"),
        output_schema=(text.get("format") or {}).get("schema"),
        explicit=options.get("mode") == "explicit",
        prefix_settings=[body.get("parallel_tool_calls"), text.get("verbosity"), body.get("prompt_cache_key")],
    )
    if (options or prompt.marked) and target.model.caching != "breakpoints":
        raise BedrockError(f"{_MARKER} and prompt_cache_options are not supported on this model.")
    return prompt


def _tools(body: Json) -> Iterator[Json]:
    """Each tool that the model can call, with the namespace that it is in."""
    added = [item for item in body["input"] if isinstance(item, dict) and item.get("type") == "additional_tools"]
    for tool in (tool for parent in (body, *added) for tool in parent.get("tools") or []):
        if tool["type"] not in _TOOLS or _MARKER in tool:
            raise BedrockError(f"The tool of type '{tool['type']}' is not supported as it is given.")
        inner = [each | {"namespace": tool["name"]} for each in tool.get("tools", [])]
        yield from inner or [{"name": tool["type"]} | tool]


def _tool_spec(tool: Json) -> Json:
    named = {name: tool[name] for name in ("name", "description") if tool.get(name)}
    return named | {"inputSchema": {"json": tool.get("parameters") or {"type": "object"}}}


def _role(item: Json) -> str:
    role: str = item.get("role") or ("user" if item["type"].endswith("_output") else "assistant")
    return "system" if role == "developer" else role


def _item_blocks(item: Json, issuer: str) -> Iterator[tuple[str, Any, bool]]:
    """The kind and value of each of an item's blocks, and whether it is marked."""
    kind, encrypted = item.get("type", "message"), item.get("encrypted_content") or ""
    if kind in _REFUSED_ITEMS or kind == "item_reference" or _MARKER in item:
        raise BedrockError(f"The input item of type '{kind}' is not supported as it is given.")
    if encrypted.startswith(_ENCRYPTED) and encrypted != _ENCRYPTED + issuer:
        raise BedrockError("Encrypted content cannot be used in a different region from the one that created it.")
    if kind == "message":
        yield from _parts(item["content"], item["role"])
    elif kind in ("function_call", "custom_tool_call"):
        arguments = Raw(item["arguments"]) if "arguments" in item else item["input"]
        yield "toolUse", {"toolUseId": item["call_id"], "name": item["name"], "input": arguments}, False
    elif kind in ("function_call_output", "custom_tool_call_output"):
        parts = list(_parts(item["output"], "tool"))
        result = {"toolUseId": item["call_id"], "content": [{name: value} for name, value, _ in parts]}
        yield "toolResult", result, any(marked for *_, marked in parts)
    else:
        yield ("reasoningContent", {}, False) if kind == "reasoning" else (kind, item, False)


def _parts(content: str | list[Json], role: str) -> Iterator[tuple[str, Any, bool]]:
    written, other = ("output_text", "input_text") if role == "assistant" else ("input_text", "output_text")
    for part in [{"type": written, "text": content}] if isinstance(content, str) else content:
        if part["type"] in (other, "text") or (_MARKER in part and role == "assistant"):
            raise BedrockError(f"Invalid '{part['type']}' part, or {_MARKER} on it, in a message of role {role}.")
        if not (part.get("image_url") or "data:").startswith(("data:", "s3://")):
            raise BedrockError("Only data: and s3:// image URLs are supported.")
        kind = {"input_image": "image", "input_file": "document"}.get(part["type"], "text")
        value = {name: each for name, each in part.items() if name != _MARKER}
        yield kind, part.get("text", part.get("refusal")) if kind == "text" else value, _MARKER in part


def reply(body: Json, issuer: str, answer: Answer, counts: Counts, target: Target, stream: bool) -> Reply:
    tools = {tool["name"]: tool for tool in _tools(body)}
    output = [_item(block, f"{answer.id}{index}", tools) for index, block in enumerate(answer.content)]
    if (body.get("reasoning") or {}).get("effort") not in (None, "none"):
        included = "reasoning.encrypted_content" in body.get("include", [])
        encrypted = {"encrypted_content": _ENCRYPTED + issuer} if included else {}
        output.insert(0, {"type": "reasoning", "id": f"rs_{answer.id}", "summary": []} | encrypted)
    defaults = {"tools": [], "tool_choice": "auto", "parallel_tool_calls": True, "store": True, "instructions": None}
    opening = {name: body.get(name, default) for name, default in (defaults | {"metadata": {}, "model": ""}).items()}
    opening |= {"id": f"resp_{answer.id}", "object": "response", "created_at": 0, "status": "in_progress", "output": []}
    cut = answer.stop_reason == "max_tokens"
    whole = opening | {"status": "incomplete" if cut else "completed", "output": output, "service_tier": "default"}
    whole |= {
        "incomplete_details": {"reason": "max_output_tokens"} if cut else None,
        "usage": counts and _usage(counts),
    }
    if not stream:
        return Reply(whole)
    events: list[tuple[str, Json]] = [(name, {"response": opening}) for name in ("created", "in_progress")]
    events += [event for index, item in enumerate(output) for event in _item_events(index, item)]
    events.append((str(whole["status"]), {"response": whole}))
    *first, last = (
        _event(f"response.{name}", data | {"sequence_number": at}) for at, (name, data) in enumerate(events)
    )
    return Reply({}, {}, first, [last], stream_type="text/event-stream", exception=_error)


def _usage(counts: Json) -> Json:
    """Unlike Converse's, the input count includes the cached tokens."""
    given = counts["input"]
    return {
        "input_tokens": counts["total"] - counts["output"] if isinstance(given, int) and given >= 0 else given,
        "input_tokens_details": {"cached_tokens": counts["read"], "cache_write_tokens": counts["write"]},
        "output_tokens": counts["output"],
        "output_tokens_details": {"reasoning_tokens": 0},
        "total_tokens": counts["total"],
    }


def _item(block: Json, name: str, tools: dict[str, Json]) -> Json:
    if not (call := block.get("toolUse")):
        part = {"type": "output_text", "text": block["text"], "annotations": []}
        return {"type": "message", "id": f"msg_{name}", "role": "assistant", "status": "completed", "content": [part]}
    tool = tools.get(call["name"], {})
    item = {"id": f"fc_{name}", "call_id": call["toolUseId"], "name": call["name"], "status": "completed"}
    item |= {"namespace": tool["namespace"]} if "namespace" in tool else {}
    if tool.get("type") == "custom":
        return item | {"type": "custom_tool_call", "input": "emulated"}
    return item | {"type": "function_call", "arguments": dumps(call["input"]).decode()}


def _item_events(index: int, item: Json) -> Iterator[tuple[str, Json]]:
    at = {"output_index": index}
    inside = at | {"item_id": item["id"]}
    empty = {name: type(item[name])() for name in ("content", "arguments", "input") if name in item}
    yield "output_item.added", at | {"item": item | empty}
    for part in item.get("content", []):
        in_part = inside | {"content_index": 0, "logprobs": []}
        yield "content_part.added", in_part | {"part": part | {"text": ""}}
        yield from (("output_text.delta", in_part | {"delta": piece}) for piece in pieces(part["text"]))
        yield "output_text.done", in_part | {"text": part["text"]}
        yield "content_part.done", in_part | {"part": part}
    for name in empty.keys() - {"content"}:
        yield from ((f"{item['type']}_{name}.delta", inside | {"delta": piece}) for piece in pieces(item[name]))
        yield f"{item['type']}_{name}.done", inside | {name: item[name], "name": item["name"]}
    yield "output_item.done", at | {"item": item}


def _error(name: str, message: str) -> bytes:
    return _event(
        "error", {"code": "rate_limit_exceeded" if "Throttling" in name else "server_error", "message": message}
    )


def _event(name: str, data: Json) -> bytes:
    return b"event: %s\ndata: %s\n\n" % (name.encode(), dumps({"type": name} | data))
