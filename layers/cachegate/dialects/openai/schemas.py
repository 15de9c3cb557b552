"""Fits JSON Schemas to the subset that Bedrock can enforce, and to what a model understands.

The subset is the one that pydantic-ai 2.82.0 measured, since it differs from AWS's page on structured output.
"""

import re
from collections import Counter
from collections.abc import Callable, Collection
from typing import Any

from cachegate.dialects.request import dig, without
from cachegate.jsontext import Json, dumps

_MAPS_OF_SCHEMAS = ("properties", "$defs", "definitions")
_SCHEMAS = ("items", "prefixItems", "additionalProperties", "anyOf", "allOf", "oneOf")
_TYPED = {"type", "enum", "const", "anyOf", "allOf", "$ref"}
_UNENFORCEABLE = {"oneOf", "not", "if", "prefixItems", "patternProperties", "propertyNames", "dependentSchemas"}
_BOUNDS = {
    *("minimum", "maximum", "exclusiveMinimum", "exclusiveMaximum", "multipleOf"),
    *("maxItems", "contains", "uniqueItems", "minProperties", "maxProperties"),
}
_FORMATS = (None, "date-time", "time", "date", "duration", "email", "hostname", "uri", "ipv4", "ipv6", "uuid")
_LOOKAROUND = re.compile(r"\(\?(<?[=!]|P=)|\\\d")
_MOST = Counter(schemas=20, optional=24, unions=16)
"""Claude's limits on the schemas that it enforces in one request, and on their properties."""
_MOST_GROWTH = 20


class _Unfit(Exception):
    """The schema cannot be rewritten without changing what it allows."""


class Enforcer:
    """Admits the schemas of one request for Bedrock to enforce, until their limits are reached."""

    def __init__(self) -> None:
        self._used: Counter[str] = Counter()

    def enforceable(self, schema: Json) -> Json | None:
        """The schema with its objects closed and its bounds in words. None if it cannot be enforced."""
        used = self._used + Counter(schemas=1)
        try:
            closed: Json = _rewritten(schema, lambda node: _closed(node, used))
        except _Unfit:
            return None
        if not used <= _MOST or inlined(schema) is None:
            return None
        self._used = used
        return closed


def inlined(schema: Json) -> Json | None:
    """The schema with each `$ref` replaced by its target. None if it is recursive, or would grow too large."""
    if b'"$ref"' not in (text := dumps(schema)):
        return schema
    room = _MOST_GROWTH * len(text)

    def resolved(node: Json, within: tuple[str, ...]) -> Json:
        nonlocal room
        if not isinstance(reference := node.get("$ref"), str):
            return node
        target = dig(schema, *reference.split("/")[1:]) if reference.startswith("#/") else None
        if not isinstance(target, dict) or reference in within or (room := room - len(dumps(target))) < 0:
            raise _Unfit
        inner: Json = _rewritten(target, lambda each: resolved(each, (*within, reference)))
        return inner | without(node, "$ref")

    try:
        whole: Json = _rewritten(without(schema, "$defs", "definitions"), lambda node: resolved(node, ()))
    except (_Unfit, RecursionError):
        return None
    return whole


def without_lookaround(schema: Json) -> Json:
    fitted: Json = _rewritten(schema, lambda node: in_words(node, _refused_patterns(node)))
    return fitted


def _rewritten(schema: Any, change: Callable[[Json], Json]) -> Any:
    """Applies `change` to every schema inside this one, and then to this one."""
    if not isinstance(schema, dict):
        return [_rewritten(each, change) for each in schema] if isinstance(schema, list) else schema
    node = dict(schema)
    for keyword, value in schema.items():
        if keyword in _SCHEMAS:
            node[keyword] = _rewritten(value, change)
        elif keyword in _MAPS_OF_SCHEMAS and isinstance(value, dict):
            node[keyword] = {name: _rewritten(each, change) for name, each in value.items()}
    return change(node)


def _closed(node: Json, used: Counter[str]) -> Json:
    kinds = node["type"] if isinstance(node.get("type"), list) else [node.get("type")]
    if node.keys() & _UNENFORCEABLE or not node.keys() & _TYPED or _length(node.get("allOf")) > 1:
        raise _Unfit
    if "object" in kinds:
        # An object that names no properties is a map, and closing it would allow only {}.
        if node.get("additionalProperties", "properties" not in node) is not False:
            raise _Unfit
        node["additionalProperties"] = False
        used["optional"] += _length(node.get("properties")) - _length(node.get("required"))
    used["unions"] += "anyOf" in node or len(kinds) > 1
    refused = [keyword for keyword in node if keyword in _BOUNDS] + _refused_patterns(node)
    refused += ["minItems"] * (node.get("minItems", 0) not in (0, 1)) + ["format"] * (
        node.get("format") not in _FORMATS
    )
    return in_words(node, refused)


def _length(value: Any) -> int:
    return len(value) if isinstance(value, list | dict) else 0


def _refused_patterns(node: Json) -> list[str]:
    return ["pattern"] if _LOOKAROUND.search(str(node.get("pattern"))) else []


def in_words(node: Json, keywords: Collection[str]) -> Json:
    """Moves these keywords to the description, where the model still reads them."""
    if not keywords:
        return node
    words = ", ".join(f"{keyword}: {dumps(node[keyword]).decode()}" for keyword in keywords)
    return without(node, *keywords) | {"description": f"{node.get('description') or ''} ({words})".lstrip()}
