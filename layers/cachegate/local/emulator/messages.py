"""Reads an InvokeModel body for Claude, in Anthropic's Messages format, into the blocks that Converse would give."""

from dataclasses import replace
from typing import Annotated, Any, Literal

import msgspec

from cachegate.jsontext import Json
from cachegate.local.emulator import claude
from cachegate.local.emulator.errors import NO_CACHING, BedrockError, extra_input_error, model_error
from cachegate.local.emulator.models import Model
from cachegate.local.emulator.prompt import Block, Prompt, Section
from cachegate.local.emulator.rules import Rules

_VERSION = "bedrock-2023-05-31"
_NEW_VERSION = "2026-10-21"


class _Message(msgspec.Struct):
    role: Literal["user", "assistant", "system"]
    content: str | list[Json] = []
    output_config: Json | None = None


class _Request(msgspec.Struct):
    messages: Annotated[list[_Message], msgspec.Meta(min_length=1)]
    max_tokens: Annotated[int, msgspec.Meta(ge=1)]
    system: str | list[Json] | None = None
    tools: list[Json] = []
    tool_choice: Json = {}
    output_config: Json = {}
    anthropic_beta: list[str] = []


def read(body: Json, model: Model, rules: Rules, guardrail: str | None) -> Prompt:
    _check_version(body, model)
    request = msgspec.convert(body, _Request)
    defers_tools = any(
        beta.startswith(("tool-search", "mid-conversation-tool-changes")) for beta in request.anthropic_beta
    )
    for index, tool in enumerate(request.tools):
        if "defer_loading" in tool and not defers_tools:
            raise extra_input_error(f"tools.{index}.custom.defer_loading")
        if "eager_input_streaming" in tool:
            raise extra_input_error(f"tools.{index}.custom.eager_input_streaming")
        if tool.get("defer_loading") and tool.get("cache_control"):
            raise model_error(f"tools.{index}: a tool cannot have both defer_loading=true and cache_control set")
    # A deferred tool is no part of the prefix, so adding one leaves the cache whole.
    blocks = [block for block in _blocks(request.tools, "tools", "tools") if not block.value.get("defer_loading")]
    blocks += _blocks(request.system or [], "system", "system")
    efforts = {}
    for index, message in enumerate(request.messages):
        for name in body["messages"][index].keys() - {"role", "content", "output_config", "clear_at"}:
            raise extra_input_error(f"messages.{index}.{name}")
        if message.content == [] and not (message.role == "system" and message.output_config):
            raise model_error(f"messages.{index}: all messages must have non-empty content")
        if effort := (message.output_config or {}).get("effort"):
            efforts[len(blocks)] = effort
        content = _blocks(message.content, "messages", f"messages.{index}.content", index, message.role)
        if "clear_at" in body["messages"][index] and any(block.points for block in content):
            raise model_error(f"messages.{index}: a message with clear_at cannot have cache_control")
        blocks += content
    # A message's effort is part of the prefix from where it stands.
    blocks = [replace(block, effort=efforts[at]) if at in efforts else block for at, block in enumerate(blocks)]
    prompt = Prompt(
        blocks,
        max_tokens=request.max_tokens,
        tool_choice=request.tool_choice.get("type", "auto"),
        forced_tool=request.tool_choice.get("name"),
        fields=body,
        effort=request.output_config.get("effort"),
        output_schema=(request.output_config.get("format") or {}).get("schema"),
        fast=body.get("speed") == "fast",
        guardrail=guardrail,
    )
    if prompt.marked and model.caching != "points":
        raise BedrockError(NO_CACHING, 403)
    claude.validate(prompt, model, rules, automatic=model.automatic and model.new_api)
    return prompt


def _check_version(body: Json, model: Model) -> None:
    for name in ("anthropic_version", "messages", "max_tokens"):
        if name not in body:
            raise model_error(f"{name}: Field required")
    version = body["anthropic_version"]
    if version == _NEW_VERSION and model.new_api:
        for name in body.keys() & {"temperature", "top_p", "top_k"}:
            raise extra_input_error(name)
    elif version != _VERSION:
        raise BedrockError(f"Invalid API version: {version}")


def _blocks(items: str | list[Json], section: Section, path: str, message: int = -1, role: str = "") -> list[Block]:
    blocks = []
    for index, item in enumerate(_listed(items)):
        place = f"{path}.{index}"
        kind, value = _tool(item) if section == "tools" else _content(item, place)
        parts = _listed(item.get("content") or []) if kind == "toolResult" else []
        controls = [part["cache_control"] for part in (*parts, item) if part.get("cache_control") is not None]
        if controls and kind in ("reasoningContent", "fallback", "mcp_tool_listing"):
            raise extra_input_error(f"{place}.{item['type']}.cache_control")
        if kind == "text" and not value:
            reason = (
                "cache_control cannot be set for empty text blocks"
                if controls
                else "text content blocks must be non-empty"
            )
            raise model_error(f"{place}.text: {reason}")
        points = [claude.ttl_of(control, f"{place}.cache_control") for control in controls]
        blocks.append(Block(section, place, kind, value, message, role, points))
    return blocks


def _listed(content: str | list[Json]) -> list[Json]:
    return [{"type": "text", "text": content}] if isinstance(content, str) else content


def _without(item: Json, *names: str) -> Json:
    return {name: value for name, value in item.items() if name not in (*names, "cache_control")}


def _tool(tool: Json) -> tuple[str, Json]:
    if "input_schema" not in tool:
        return "systemTool", _without(tool)
    return "toolSpec", _without(tool, "type", "input_schema") | {"inputSchema": {"json": tool["input_schema"]}}


def _content(block: Json, place: str) -> tuple[str, Any]:
    match block:
        case {"type": "text"}:
            return "text", block["text"]
        case {"type": "tool_use"}:
            return "toolUse", {"toolUseId": block["id"], "name": block["name"], "input": block["input"]}
        case {"type": "tool_result"}:
            parts = [dict([_content(part, f"{place}.content")]) for part in _listed(block.get("content") or [])]
            status = {"status": "error"} if block.get("is_error") else {}
            return "toolResult", {"toolUseId": block["tool_use_id"], "content": parts} | status
        case {"type": "thinking"}:
            return "reasoningContent", {"reasoningText": {"text": block["thinking"], "signature": block["signature"]}}
        case {"type": "redacted_thinking"}:
            return "reasoningContent", {"redactedContent": block["data"]}
        case {"type": "image", "source": {"media_type": media_type, "data": data}}:
            return "image", {"format": media_type.removeprefix("image/"), "source": {"bytes": data}}
        case {"type": "document", "source": {"type": "text", "data": text}}:
            return "document", _without(block, "type") | {"format": "txt", "source": {"text": text}}
        case {"type": "search_result"}:
            parts = [{"text": part["text"]} for part in block["content"]]
            return "searchResult", _without(block, "type") | {"content": parts}
        case {"type": str(kind)}:
            return kind, _without(block, "type")
    raise model_error(f"{place}.type: Field required")
