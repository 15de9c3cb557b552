"""What the emulated model says: the same for the same conversation, and enough to drive a tool loop."""

import re
from dataclasses import dataclass
from typing import Any

from cachegate.jsontext import Json, dumps
from cachegate.local.emulator.claude import SIGNATURE_PREFIX
from cachegate.local.emulator.models import Model
from cachegate.local.emulator.prompt import Prompt, count_tokens, fingerprint

_STRING_FORMATS = {"date": "2026-01-01", "date-time": "2026-01-01T00:00:00Z", "uri": "https://example.com/"}
_MAX_SCHEMA_DEPTH = 8
_MAX_ITEMS = 3


@dataclass(frozen=True)
class Answer:
    """`content` is in Converse's shapes."""

    id: str
    content: list[Json]
    stop_reason: str

    @property
    def tokens(self) -> int:
        return max(
            bool(self.content), round(sum(count_tokens(*member) for block in self.content for member in block.items()))
        )


def answer(prompt: Prompt, model: Model, script: list[Json] | None = None) -> Answer:
    """`script` is what to say in place of a made-up answer."""
    name = fingerprint(prompt.blocks)
    content = _made_up(prompt, model, name) if script is None else script
    most = prompt.max_tokens or model.default_max_tokens
    if most and content and (text := content[-1].get("text")) and (share := most / count_tokens("text", text)) < 1:
        return Answer(name, [{"text": text[: int(len(text) * share)]}], "max_tokens")
    return Answer(name, content, "tool_use" if any("toolUse" in block for block in content) else "end_turn")


def _made_up(prompt: Prompt, model: Model, name: str) -> list[Json]:
    content: list[Json] = []
    if prompt.thinking:
        shown = prompt.thinking.get("display", "omitted" if model.omits_thinking else "summarized") != "omitted"
        thought = {"text": "This is emulated thinking." if shown else "", "signature": SIGNATURE_PREFIX + name}
        content.append({"reasoningContent": {"reasoningText": thought}})
    if tool := _tool_to_call(prompt):
        schema = tool.get("inputSchema", {}).get("json", {})
        call = {"toolUseId": f"tooluse_emulated_{name}", "name": tool["name"], "input": _example(schema, schema) or {}}
        return [*content, {"toolUse": call}]
    if prompt.output_schema:
        return [*content, {"text": dumps(_example(prompt.output_schema, prompt.output_schema)).decode()}]
    return [*content, {"text": f"This is an emulated reply ({name[:12]}): no model read the prompt."}]


def _tool_to_call(prompt: Prompt) -> Json | None:
    tools: dict[str, Json] = {block.value["name"]: block.value for block in prompt.blocks if block.kind == "toolSpec"}
    if not tools or prompt.tool_choice == "none":
        return None
    if prompt.forced_tool:
        return tools.get(prompt.forced_tool)
    latest = max((block.message for block in prompt.blocks if block.role == "user"), default=None)
    turn = [block for block in prompt.blocks if block.message == latest]
    texts = [block.value for block in turn if block.kind == "text"]
    if texts and not any(block.kind == "toolResult" for block in turn):
        for word in re.findall(r"[\w-]+", texts[-1]):
            if word in tools:
                return tools[word]
    # Frameworks that force a call list the tool that ends the loop last.
    return [*tools.values()][-1] if prompt.forces_tool else None


def _example(schema: Any, root: Json, depth: int = 0) -> Any:
    """A small value that fits the common keywords of a JSON Schema."""
    if not isinstance(schema, dict) or depth > _MAX_SCHEMA_DEPTH:
        return None
    match schema:
        case {"const": value} | {"enum": [value, *_]}:
            return value
        case {"$ref": str(reference)}:
            definitions = root.get("$defs") or root.get("definitions") or {}
            return _example(definitions.get(reference.rpartition("/")[2]), root, depth + 1)
        case {"anyOf": [first, *_]} | {"oneOf": [first, *_]} | {"allOf": [first, *_]} if "properties" not in schema:
            return _example(first, root, depth + 1)
        case {"type": [first, *_]}:
            return _example(schema | {"type": first}, root, depth + 1)
        case {"type": "object"} | {"properties": _}:
            properties = schema.get("properties") or {}
            return {name: _example(properties.get(name, {}), root, depth + 1) for name in schema.get("required") or []}
        case {"type": "array"}:
            return [_example(schema.get("items", {}), root, depth + 1)] * min(schema.get("minItems", 1), _MAX_ITEMS)
        case {"type": "integer" | "number"}:
            return schema.get("minimum", schema.get("maximum", 1))
        case {"type": "boolean"}:
            return True
        case {"type": "null"}:
            return None
    return _STRING_FORMATS.get(schema.get("format", ""), "emulated")
