"""Names everything in a Converse request that some model refuses. `refusals` says which model refuses what."""

import re
from collections.abc import Iterator
from itertools import groupby
from typing import Any

from cachegate.jsontext import Json, dumps, loads

_TOOL_NAME = re.compile(r"[\w-]{1,64}", re.ASCII)
_TOOL_USE_ID = re.compile(r"[\w.:-]{1,64}", re.ASCII)
_DOCUMENT_NAME = re.compile(r"(?!.*\s\s)[\w\s()\[\]-]{1,200}", re.ASCII)
_PAIRED = ("toolUse", "toolResult")
_CALLERS = (None, "tool_use")
_MOST = {"image": 20, "document": 5, "strict": 20}
_BOUNDS = ("minimum", "maximum", "exclusiveMinimum", "exclusiveMaximum", "multipleOf", "maxItems", "contains")
_LOOKAROUND = re.compile(r"\(\?<?[=!]|\\\d")


def of(body: Json, *, streams: bool) -> list[str]:
    return sorted({*_settings(body), *_tools(body.get("toolConfig") or {}, streams), *_conversation(body)})


def _settings(body: Json) -> Iterator[str]:
    inference, fields = body.get("inferenceConfig") or {}, body.get("additionalModelRequestFields") or {}
    output = body.get("outputConfig") or {}
    yield from _flattened(inference | fields | {"outputConfig": {"effort": output.get("effort")}})
    sampling = {name: float(dumps(inference[name])) for name in ("temperature", "topP") if name in inference}
    yield from (f"invalid:inferenceConfig.{name}" for name, value in sampling.items() if not 0 <= value <= 1)
    thinking = fields.get("thinking") or {}
    thinks = thinking.get("type") in ("enabled", "adaptive")
    choice = (body.get("toolConfig") or {}).get("toolChoice") or {}
    yield from _true(
        {
            "stopSequences": inference.get("stopSequences"),
            "invalid:inferenceConfig.stopSequences": "" in (inference.get("stopSequences") or []),
            "temperature with topP": len(sampling) == 2,
            "thinking with a temperature": thinks and sampling.get("temperature", 1) != 1,
            "thinking with a budget under 1024": thinking.get("budget_tokens", 1024) < 1024,
            "thinking with a forced tool": thinks and choice.keys() & {"any", "tool"},
            "system-prompt": body.get("system"),
            "blank-text": any(block.get("text", "").isspace() for block in body.get("system") or []),
        }
    )
    if text_format := output.get("textFormat"):
        yield "outputConfig.textFormat"
        yield from _strict_schema(loads(text_format["structure"]["jsonSchema"]["schema"]))


def _flattened(fields: Json, path: str = "") -> Iterator[str]:
    for name, value in fields.items():
        if isinstance(value, dict):
            yield from _flattened(value, f"{path}{name}.")
        elif value is not None:
            yield f"{path}{name}={value if isinstance(value, str) else dumps(value).decode()}"


def _tools(config: Json, streams: bool) -> Iterator[str]:
    specs = [tool["toolSpec"] for tool in config.get("tools", []) if "toolSpec" in tool]
    names, choice = [spec["name"] for spec in specs], config.get("toolChoice") or {}
    schemas = [spec["inputSchema"]["json"] for spec in specs]
    strict = [spec["inputSchema"]["json"] for spec in specs if spec.get("strict")]
    yield from (f"toolChoice.{kind}" for kind in choice)
    yield from _strict_schema(strict)
    yield from _true(
        {
            "tools": specs,
            "streamed-tools": specs and streams,
            "strict": strict,
            "too-many:strict": len(strict) > _MOST["strict"],
            "repeated:tool": len(set(names)) < len(names),
            "choice-of-unknown-tool": "tool" in choice and choice["tool"]["name"] not in names,
            "invalid:toolSpec.name": not all(map(_TOOL_NAME.fullmatch, names)),
            "invalid:toolSpec.description": any(spec.get("description") == "" for spec in specs),
            "malformed:toolSpec.inputSchema.json": any(schema.get("type") != "object" for schema in schemas),
            "top-level-alternatives": any(schema.keys() & {"oneOf", "anyOf", "allOf"} for schema in schemas),
        }
    )


def _strict_schema(schema: Any) -> Iterator[str]:
    """The keywords that Bedrock cannot compile, in a schema or a list of them."""
    if isinstance(schema, list):
        yield from (name for each in schema for name in _strict_schema(each))
    if not isinstance(schema, dict):
        return
    yield from (f"schema:{keyword}" for keyword in _BOUNDS if keyword in schema)
    yield from _true(
        {
            "schema:open objects": schema.get("type") == "object" and schema.get("additionalProperties") is not False,
            "schema:minItems over 1": schema.get("minItems", 0) > 1,
            "schema:lookaround or backreferences": _LOOKAROUND.search(schema.get("pattern", "")),
        }
    )
    yield from _strict_schema([schema.get(name) for name in ("items", "prefixItems", "anyOf", "allOf", "oneOf")])
    yield from _strict_schema([[*schema.get(name, {}).values()] for name in ("properties", "$defs", "definitions")])


def _conversation(body: Json) -> Iterator[str]:
    """Bedrock joins consecutive messages of one role into a turn."""
    turns = [
        (role, [member for message in run for block in message["content"] for member in block.items()])
        for role, run in groupby(body.get("messages") or [], lambda message: message["role"])
    ]
    calls: list[str] = []
    documents: list[str] = []
    for role, members in turns:
        # This leaves out cache points, and the calls and results of Bedrock's own tools.
        members = [(kind, value) for kind, value in members if kind == "text" or value.get("type") in _CALLERS]
        yield from _turn(role, members)
        ids = {name: [value["toolUseId"] for kind, value in members if kind == name] for name in _PAIRED}
        yield from (f"repeated:{name}" for name, listed in ids.items() if len(set(listed)) < len(listed))
        answered = set(ids["toolResult"])
        yield from _true({"unanswered-call": set(calls) - answered, "result-without-call": answered - set(calls)})
        calls = ids["toolUse"]
        documents += [value["name"] for kind, value in members if kind == "document"]
    yield from _true({"repeated:document": len(set(documents)) < len(documents)})
    if turns:
        (first, _), (last, members) = turns[0], turns[-1]
        text = "".join(value for kind, value in members if kind == "text")
        yield from (f"first:{first}", f"last:{last}")
        yield from _true({"last:whitespace": last == "assistant" and text[-1:].isspace()})


def _turn(role: str, members: list[tuple[str, Any]]) -> Iterator[str]:
    kinds = [kind for kind, _ in members]
    texts = [value for kind, value in members if kind == "text"]
    documents = [value for kind, value in members if kind == "document"]
    others = [kind for kind in kinds if kind != "toolResult"] if "toolResult" in kinds else []
    yield from (f"{role}:{kind}" for kind in kinds)
    yield from (f"beside-result:{kind}" for kind in others)
    yield from (f"too-many:{kind}" for kind, most in _MOST.items() if kinds.count(kind) > most)
    yield from _true(
        {
            # A recorded call shows that a line break is taken beside other text.
            "blank-text": texts and "".join(texts).isspace(),
            "beside-result:text-document": others and any(value["format"] != "pdf" for value in documents),
            "document-without-text": "document" in kinds and not texts and "guardContent" not in kinds,
            "text-after-call": "toolUse" in kinds and "text" in kinds[kinds.index("toolUse") :],
            "content-before-result": others and kinds[-len(others) :] != others,
        }
    )
    for kind, value in members:
        yield from _block(kind, value)


def _block(kind: str, value: Any) -> Iterator[str]:
    if kind in _PAIRED and not _TOOL_USE_ID.fullmatch(value["toolUseId"]):
        yield f"invalid:{kind}.toolUseId"
    if kind == "toolUse":
        yield from _true({"invalid:toolUse.name": not _TOOL_NAME.fullmatch(value["name"])})
        yield from _json_object("toolUse.input", value["input"])
    elif kind == "toolResult":
        yield from _true(
            {"result-status": "status" in value, f"empty-result:{value.get('status')}": not value["content"]}
        )
        for name, part in (member for block in value["content"] for member in block.items()):
            yield from (f"in-result:{name}", f"in-result:{part['format']}" if name == "document" else "")
            yield from _json_object("toolResult.content.json", part) if name == "json" and part else ()
    elif kind == "document":
        yield from _true({"invalid:document.name": not _DOCUMENT_NAME.fullmatch(value["name"])})
        yield from _true({"citations": value.get("citations", {}).get("enabled")})
    elif kind == "reasoningContent":
        text = value.get("reasoningText")
        yield "reasoning:redacted" if text is None else f"reasoning:{'signed' if text.get('signature') else 'unsigned'}"


def _json_object(path: str, value: Any) -> Iterator[str]:
    if not isinstance(value, dict) or _has_blank_key(value):
        yield f"malformed:{path}"


def _has_blank_key(value: Any) -> bool:
    if isinstance(value, dict):
        return not all(map(str.strip, value)) or _has_blank_key([*value.values()])
    return isinstance(value, list) and any(map(_has_blank_key, value))


def _true(conditions: Json) -> list[str]:
    return [name for name, condition in conditions.items() if condition]
