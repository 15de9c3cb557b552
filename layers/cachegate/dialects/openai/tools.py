"""Declares a request's tools to Converse, which has only functions, each with one short name."""

import re
from collections.abc import Collection, Iterable
from dataclasses import replace
from hashlib import sha256
from typing import Any, Literal, NamedTuple

from cachegate.dialects.converse import MODEL_FIELDS
from cachegate.dialects.openai import schemas
from cachegate.dialects.request import ParsedRequest, dig, expect
from cachegate.errors import Invalid
from cachegate.jsontext import Json
from cachegate.planning.model import Model, ModelSpec
from cachegate.planning.points import Repair

ONLY_CLAUDE = "tool_choice: with a stored prompt, only Claude can be kept from calling tools. Send them, and use auto."
CUSTOM_SCHEMA = {"type": "object", "properties": {"input": {"type": "string"}}, "required": ["input"]}
"""A custom tool takes free text, so it becomes a function with that one argument."""
_NOT_IN_NAME = {True: re.compile(r"[^a-zA-Z0-9_-]"), False: re.compile(r"[^a-zA-Z0-9_]")}
"""By whether the model takes hyphens."""
_LONGEST_NAME = 64
_NOT_AT_THE_TOP = ("anyOf", "oneOf", "allOf")


class CallerTool(NamedTuple):
    """A tool as the caller knows it."""

    name: str
    namespace: str | None = None
    kind: Literal["function", "custom", "tool_search", "answer"] = "function"
    """The gateway's own `answer` tool takes the reply as its input, so that the reply is JSON."""


class Tools:
    """For one request. It adds what it had to change to `repairs`."""

    def __init__(self, spec: ModelSpec, enforcer: schemas.Enforcer, repairs: list[Repair]) -> None:
        self._spec, self._enforcer, self._repairs = spec, enforcer, repairs
        self.declared: dict[str, CallerTool] = {}
        """By Converse's name."""
        self._blocks: dict[str, list[Json]] = {}

    def name(self, name: str, namespace: str | None = None) -> str:
        """Converse's name for a tool. It depends on no other tool, so it is the same in every turn."""
        if (full := f"{namespace}__{name}" if namespace else name) in self.declared:
            return full
        fitted = _NOT_IN_NAME[self._spec.tool_name_hyphens].sub("_", full)
        if fitted == full and 0 < len(full) <= _LONGEST_NAME:
            return full
        return f"{fitted[: _LONGEST_NAME - 9]}_{sha256(full.encode()).hexdigest()[:8]}"

    def declare(self, tool: CallerTool, definition: Json, path: str, points: Iterable[Json] = ()) -> None:
        """`definition` has a function's `description`, `parameters` and `strict`. A later one replaces an earlier."""
        name = self.name(tool.name, tool.namespace)
        if self.declared.setdefault(name, tool) != tool:
            raise Invalid(f"{path}.name: another tool has the same name.")
        if name != tool.name and not tool.namespace:
            self._repairs.append(Repair("tool-renamed", path))
        given = expect(definition.get("parameters") or {"properties": {}}, dict, f"{path}.parameters")
        # Converse refuses a schema that does not say that it is of an object.
        given = given if "type" in given else {"type": "object"} | given
        schema = schemas.in_words(given, [keyword for keyword in _NOT_AT_THE_TOP if keyword in given])
        if not self._spec.schema_refs:
            schema = schemas.inlined(schema) or schema
        if not self._spec.schema_lookaround:
            schema = schemas.without_lookaround(schema)
        enforced = definition.get("strict") and self._spec.strict_tools and self._enforcer.enforceable(schema)
        if definition.get("strict") and not enforced:
            self._repairs.append(Repair("field-removed", "tools.strict"))
        if (schema := enforced or schema) != given:
            self._repairs.append(Repair("schema-changed", "tools"))
        description = expect(definition.get("description") or "", str, f"{path}.description")
        fields = ({"description": description} if description.strip() else {}) | ({"strict": True} if enforced else {})
        self._blocks[name] = [_tool_spec(name, schema, **fields), *points]

    def keep_only(self, names: Collection[str]) -> None:
        self.declared = {name: tool for name, tool in self.declared.items() if name in names}

    def blocks(self) -> list[Json]:
        return [block for name in self.declared for block in self._blocks[name]]


def bare_tools(names: Iterable[str]) -> list[Json]:
    """Converse refuses a history with tool calls unless tools are defined."""
    return [_tool_spec(name, {"type": "object", "properties": {}}) for name in names]


def with_called_tools(request: ParsedRequest, model: Model) -> ParsedRequest:
    """Declares the tools that the history calls, once the stored prompt is known to have none.

    The translation marks such a request with an empty list of tools. Any other is returned as it is.
    """
    if dig(request.body, "toolConfig", "tools") != []:
        return request
    names = (dig(marked.block, "toolUse", "name") for each in request.messages for marked in each.marked_blocks)
    if not (called := bare_tools(dict.fromkeys(name for name in names if isinstance(name, str)))):
        return request
    if not is_claude(model):
        raise Invalid(ONLY_CLAUDE)
    fields = expect(request.body.get(MODEL_FIELDS) or {}, dict, MODEL_FIELDS) | {"tool_choice": {"type": "none"}}
    repairs = [*request.repairs, Repair("tools-declared", "tools")]
    return replace(request.with_tools(called, []), body=request.body | {MODEL_FIELDS: fields}, repairs=repairs)


def is_claude(model: Model) -> bool:
    """Claude has a `tool_choice` of its own, with the two settings that Converse's lacks: none, and one call."""
    return model.name.startswith("anthropic.")


def _tool_spec(name: str, schema: Json, **fields: Any) -> Json:
    return {"toolSpec": {"name": name, **fields, "inputSchema": {"json": schema}}}
