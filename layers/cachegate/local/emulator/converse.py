"""Reads a Converse request, and refuses what Bedrock refuses."""

import re
from typing import Annotated, Any, Literal

import msgspec

from cachegate.jsontext import Json, loads
from cachegate.local.emulator import claude, refusals
from cachegate.local.emulator.errors import (
    NO_CACHING,
    NOTHING_TO_CACHE,
    BedrockError,
    constraint_error,
    extraneous_key_error,
    model_error,
)
from cachegate.local.emulator.models import Model, Target
from cachegate.local.emulator.prompt import Block, Prompt, Section
from cachegate.local.emulator.rules import Rules

_MEMBERS = (
    "text, image, toolUse, toolResult, document, video, cachePoint, reasoningContent, citationsContent, searchResult"
)
_UNVERIFIED_KINDS = {"searchResult", "citationsContent", "audio", "toolAddition", "toolRemoval"}
_NOT_WITH_STORED_PROMPT = ("system", "toolConfig", "inferenceConfig", "additionalModelRequestFields")
_METADATA_TEXT = r"[a-zA-Z0-9\s:_@$#=/+,-.]"


class _Message(msgspec.Struct):
    role: Literal["user", "assistant", "system"]
    content: list[Json]


class _ToolConfig(msgspec.Struct, rename="camel"):
    tools: Annotated[list[Json], msgspec.Meta(min_length=1)]
    tool_choice: dict[str, Json] | None = None


class _Inference(msgspec.Struct, rename="camel"):
    max_tokens: Annotated[int, msgspec.Meta(ge=1)] | None = None


class _Request(msgspec.Struct, rename="camel"):
    messages: list[_Message] = []
    system: list[Json] | None = None
    tool_config: _ToolConfig | None = None
    inference_config: _Inference | None = None
    additional_model_request_fields: Json | None = None
    request_metadata: dict[str, str] | None = None
    output_config: Json = {}
    performance_config: Json = {}
    guardrail_config: Json = {}


def read(body: Json, target: Target, rules: Rules, *, streams: bool = False) -> Prompt:
    request, model = msgspec.convert(body, _Request), target.model
    _check_request(request, body, target)
    tools = request.tool_config
    blocks = _blocks(tools.tools if tools else [], "tools", "tools", model, rules)
    blocks += _blocks(request.system or [], "system", "system", model, rules)
    for index, message in enumerate(request.messages):
        if not message.content:
            raise BedrockError(
                f"The content field in the Message object at messages.{index} is empty. "
                "Add a ContentBlock object to the content field and try again."
            )
        blocks += _blocks(message.content, "messages", f"messages.{index}.content", model, rules, index, message.role)
    if not tools and any(block.kind in ("toolUse", "toolResult") for block in blocks):
        raise BedrockError("The toolConfig field must be defined when using toolUse and toolResult content blocks.")

    fields = request.additional_model_request_fields or {}
    [(choice, chosen)] = ((tools and tools.tool_choice) or {"auto": {}}).items()
    if model.family == "claude" and "tool_choice" in fields:
        if tools and tools.tool_choice:
            raise BedrockError(
                "The additional field tool_choice/type conflicts with the existing field "
                f"toolConfig.toolChoice.{choice}."
            )
        choice, chosen = fields["tool_choice"]["type"], fields["tool_choice"]
    schema = request.output_config.get("textFormat", {}).get("structure", {}).get("jsonSchema", {}).get("schema")
    prompt = Prompt(
        blocks,
        max_tokens=request.inference_config.max_tokens if request.inference_config else None,
        tool_choice=choice,
        forced_tool=chosen.get("name"),
        fields=fields if model.family == "claude" else {},
        effort=request.output_config.get("effort") or fields.get("output_config", {}).get("effort"),
        output_schema=loads(schema) if schema else None,
        fast=request.performance_config.get("latency") == "optimized" or fields.get("speed") == "fast",
        guardrail=request.guardrail_config.get("guardrailIdentifier"),
    )
    if model.family == "claude":
        claude.validate(prompt, model, rules, automatic=model.automatic)
    elif "cache_control" in fields:
        raise extraneous_key_error("#", "cache_control")
    if rules.family_rules:
        refusals.check(body, target.name, streams=streams)
    return prompt


def _check_request(request: _Request, body: Json, target: Target) -> None:
    if target.stored_prompt:
        for name in body.keys() & _NOT_WITH_STORED_PROMPT:
            raise BedrockError(f"The {name} field can't be included when modelId is a prompt from Prompt management.")
    elif not request.messages or request.messages[0].role == "system":
        raise BedrockError("A conversation must start with a user message. Try again with a conversation that does.")
    if (metadata := request.request_metadata) is not None:
        if not 1 <= len(metadata) <= 16:
            raise constraint_error("requestMetadata", "have length between 1 and 16")
        if not all(
            key and re.fullmatch(f"{_METADATA_TEXT}{{0,256}}", text)
            for key in metadata
            for text in (key, metadata[key])
        ):
            raise constraint_error("requestMetadata", f"satisfy regular expression pattern: {_METADATA_TEXT}{{0,256}}")


def _blocks(
    items: list[Json], section: Section, path: str, model: Model, rules: Rules, message: int = -1, role: str = ""
) -> list[Block]:
    blocks: list[Block] = []
    for index, item in enumerate(items):
        place = f"{path}.{index}"
        if len(item) != 1:
            raise BedrockError(f"ContentBlock object at {place} can only set one of the following keys: {_MEMBERS}.")
        [(kind, value)] = item.items()
        if kind == "cachePoint":
            _check_point(value, place, model)
            if not blocks:
                raise BedrockError(NOTHING_TO_CACHE)
            _check_place(blocks[-1], place, model, rules)
            blocks[-1].points.append(value.get("ttl"))
            continue
        if kind == "text" and value == "":
            raise BedrockError(
                f"The text field in the ContentBlock object at {place} is blank. "
                "Add text to the text field, and try again."
            )
        nested: list[Any] = []
        if kind == "toolResult":
            nested = [part["cachePoint"].get("ttl") for part in value["content"] if "cachePoint" in part]
            value = value | {"content": [part for part in value["content"] if "cachePoint" not in part]}
        blocks.append(Block(section, place, kind, value, message, role, nested if rules.nested_points_count else []))
    if model.family == "claude" and rules.documents_move_to_front:
        unmarked = next((index for index, block in enumerate(blocks) if block.points), len(blocks))
        blocks[:unmarked] = sorted(blocks[:unmarked], key=lambda block: not _becomes_text(block))
    return blocks


def _becomes_text(block: Block) -> bool:
    """Claude takes only PDFs and cited documents as documents. Bedrock pastes any other into the message."""
    return (
        block.kind == "document"
        and block.value.get("format") != "pdf"
        and not block.value.get("citations", {}).get("enabled")
    )


def _check_point(point: Json, place: str, model: Model) -> None:
    if point.get("type") != "default":
        raise constraint_error(f"{place}.cachePoint.type", "satisfy enum value set: [default]")
    if point.get("ttl") not in (None, "5m", "1h"):
        raise constraint_error(f"{place}.cachePoint.ttl", "satisfy enum value set: [5m, 1h]")
    if model.names_refused_field or (model.family == "ergo" and not place.startswith("system")):
        raise BedrockError("This model doesn't support the cachePoint field. Remove cachePoint and try again.")
    if model.caching != "points" and model.family != "ergo":
        raise BedrockError(NO_CACHING, 403)
    if model.family != "claude" and point.get("ttl"):
        raise BedrockError("Extended TTL prompt caching is only supported for Anthropic models")


def _check_place(before: Block, place: str, model: Model, rules: Rules) -> None:
    if before.kind == "reasoningContent":
        raise BedrockError(
            "Cache point cannot be inserted after reasoning block. Please remove the invalid cache point and try again."
        )
    if before.kind in _UNVERIFIED_KINDS and not rules.unproven_places_accepted:
        raise BedrockError(NOTHING_TO_CACHE)
    if model.family == "claude" and _becomes_text(before):
        raise model_error(f"{place}.type: Field required")
    if model.family == "nova":
        pointer = before.place.replace(".", "/")
        if before.section == "tools":
            raise extraneous_key_error(f"#/toolConfig/{pointer}", "cachePoint")
        pdf = before.kind == "document" and before.value.get("format") == "pdf"
        if pdf or before.kind in ("toolResult", "toolUse", "image", "video"):
            raise extraneous_key_error(f"#/{pointer}", "cachePoint")
