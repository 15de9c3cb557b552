"""Anthropic's Messages bodies, as InvokeModel takes them."""

from collections.abc import Sequence
from typing import Any

from cachegate.dialects.dialect import CacheSettings, Dialect, measure_text, measure_tool_call, measure_tool_result
from cachegate.dialects.request import RequestBuilder, dig, listed, ttl_of, without
from cachegate.dialects.translation import to_messages
from cachegate.jsontext import Json
from cachegate.planning import tokens
from cachegate.planning.options import Ttl
from cachegate.planning.outline import Kind

_MARK = "cache_control"
_NESTING_FIELDS = ("content", "source", "tool_references", "tool_changes", "tool", "definition")
_MAY_HAVE_MARKS = frozenset({_MARK, *_NESTING_FIELDS})
# The remaining block types of Anthropic's SDK 2.25.0, by whether they take `cache_control`.
_CACHEABLE_TYPES = (
    *("search_result", "compaction", "container_upload", "tool_addition", "tool_removal"),
    *("server_tool_use", "mcp_tool_use", "mcp_tool_result", "advisor_tool_result", "tool_search_tool_result"),
    *("web_search_tool_result", "web_fetch_tool_result", "code_execution_tool_result"),
    *("bash_code_execution_tool_result", "text_editor_code_execution_tool_result"),
)
_UNCACHEABLE_TYPES = ("fallback", "mcp_tool_listing")
_CONTROLS: dict[Ttl, Json] = {"5m": {"type": "ephemeral"}, "1h": {"type": "ephemeral", "ttl": "1h"}}


class Messages(Dialect):
    _text_fields = 2

    def tool_name(self, tool: Json) -> str:
        return str(tool.get("name", ""))

    def tool_use_id(self, block: Json) -> str | None:
        return str(block.get("id")) if block.get("type") == "tool_use" else None

    def _tools(self, body: Json) -> tuple[list[Any], str]:
        return listed(body, "tools"), "tools"

    def _content(self, builder: RequestBuilder, parent: Json, name: str, path: str) -> list[Any]:
        given = parent.get(name)
        if isinstance(given, str):
            return [{"type": "text", "text": given}] if given else []
        return listed(parent, name, path)

    def _take_marks(self, builder: RequestBuilder, block: Json, path: str) -> tuple[Json, Sequence[Ttl | None]]:
        ttls: list[Ttl | None] = []
        unmarked = _without_marks(builder, block, path, ttls)
        # A nested mark counts towards the limit of four points, so it moves to the end of its block.
        if len(ttls) > (block.get(_MARK) is not None):
            builder.repair("point-hoisted", path)
        return unmarked, ttls

    def _is_plain(self, block: Any) -> bool:
        if type(block) is not dict or type(block.get("text", "")) is not str:
            return False
        if _MAY_HAVE_MARKS.isdisjoint(block):
            return True
        inner = block.get("content") if len(_MAY_HAVE_MARKS.intersection(block)) == 1 else None
        return type(inner) is str or (type(inner) is list and all(map(self._is_plain, inner)))

    def _request_marks(self, body: Json) -> list[tuple[str, Any]]:
        return [] if body.get(_MARK) is None else [(_MARK, body[_MARK])]

    def _measure(self, block: Any) -> tuple[Kind, int | None]:
        # A long history is made of the first two, and a mapping pattern takes several times as long as a look-up.
        kind = block.get("type") if isinstance(block, dict) else None
        if kind == "tool_use":
            return "toolUse", measure_tool_call(block.get("name"), block.get("input"))
        if kind == "tool_result":
            items = content if isinstance(content := block.get("content"), list) else [{"text": content or ""}]
            return "toolResult", measure_tool_result(items, self._measure)
        match block:
            case {"type": "text", "text": str(text)}:
                return measure_text(text)
            case {"type": "thinking" | "redacted_thinking"}:
                return "reasoning", measure_text(str(block.get("thinking")))[1]
            case {"type": "image"}:
                return "image", tokens.MEDIA
            # Only Converse turns documents into text, so here any of them takes a point as a PDF does.
            case {"type": "document", "source": {"type": "text", "data": str(text)}}:
                return "pdf", measure_text(text)[1]
            case {"type": "document", "source": {"type": "content", "content": list(items)}}:
                return "pdf", self._measure_all(items)
            case {"type": "document"}:
                return "pdf", tokens.MEDIA
            case {"type": "search_result", "content": list(items)}:
                return "cacheable", self._measure_all(items)
            case {"type": name} if name in _CACHEABLE_TYPES:
                return "cacheable", None
            case {"type": name} if name in _UNCACHEABLE_TYPES:
                return "uncacheable", None
        return "other", None

    def _measure_all(self, blocks: list[Any]) -> int:
        return sum(self._measure(block)[1] or 0 for block in blocks)

    def _measure_tool(self, tool: Json) -> tuple[Kind, int | None]:
        if tool.get("defer_loading"):  # It stays out of the prompt until it is searched for, and may not be marked.
            return "empty", 1
        described = tokens.of_tool_text(str(tool.get("description", "")))
        return "tool", described + measure_tool_call(tool.get("name"), tool.get("input_schema"))

    def _settings(self, body: Json) -> CacheSettings:
        return CacheSettings(
            thinking=body.get("thinking"),
            effort=dig(body, "output_config", "effort"),
            output_format=dig(body, "output_config", "format") or body.get("output_format"),
            forces_tool=dig(body, "tool_choice", "type") in ("any", "tool"),
        )

    def _with_point(self, block: Json, ttl: Ttl) -> Sequence[Json]:
        return ({**block, _MARK: _CONTROLS[ttl]},)

    def _with_tools(self, body: Json, tools: list[Json]) -> Json:
        return without(body, _MARK) | ({"tools": tools} if tools else {})

    def _as_content(self, blocks: list[Json], given: Any) -> list[Json] | str:
        unchanged = isinstance(given, str) and blocks == ([{"type": "text", "text": given}] if given else [])
        return given if unchanged else blocks

    def _from_converse(self, block: Json) -> Json:
        return to_messages(block)


MESSAGES = Messages()


def _without_marks(builder: RequestBuilder, value: Any, path: str, ttls: list[Ttl | None]) -> Any:
    """Adds each mark's TTL to `ttls`. Only fields that hold blocks are entered: a tool's input is the caller's data."""
    if isinstance(value, list):
        return [_without_marks(builder, item, f"{path}.{index}", ttls) for index, item in enumerate(value)]
    if not isinstance(value, dict):
        return value
    for name in _NESTING_FIELDS:
        if name in value:
            value = value | {name: _without_marks(builder, value[name], f"{path}.{name}", ttls)}
    if (mark := value.get(_MARK)) is not None:
        ttls.append(ttl_of(mark, "ephemeral", f"{path}.{_MARK}"))
        if "scope" in mark:
            builder.repair("field-removed", f"{path}.{_MARK}.scope")
    return without(value, _MARK) if _MARK in value else value
