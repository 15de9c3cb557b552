"""Bedrock's Converse bodies."""

from collections.abc import Sequence
from typing import Any

from cachegate.dialects.dialect import CacheSettings, Dialect, measure_text, measure_tool_call, measure_tool_result
from cachegate.dialects.request import RequestBuilder, dig, expect, listed, ttl_of, without
from cachegate.jsontext import Json
from cachegate.planning import tokens
from cachegate.planning.options import Ttl
from cachegate.planning.outline import Kind

MODEL_FIELDS = "additionalModelRequestFields"
_POINTS: dict[Ttl, Json] = {
    "5m": {"cachePoint": {"type": "default"}},
    "1h": {"cachePoint": {"type": "default", "ttl": "1h"}},
}


class Converse(Dialect):
    _text_fields = 1

    def tool_name(self, tool: Json) -> str:
        return str(dig(tool, "toolSpec", "name") or dig(tool, "systemTool", "name") or "")

    def tool_use_id(self, block: Json) -> str | None:
        return str(dig(block, "toolUse", "toolUseId")) if "toolUse" in block else None

    def _tools(self, body: Json) -> tuple[list[Any], str]:
        config = {} if body.get("toolConfig") is None else expect(body["toolConfig"], dict, "toolConfig")
        return listed(config, "tools", "toolConfig.tools"), "toolConfig.tools"

    def _content(self, builder: RequestBuilder, parent: Json, name: str, path: str) -> list[Any]:
        if isinstance(parent.get(name), str):
            builder.repair("string-to-block", path)
            return [{"text": parent[name]}]
        return listed(parent, name, path)

    def _take_marks(self, builder: RequestBuilder, block: Json, path: str) -> tuple[Json | None, Sequence[Ttl | None]]:
        if None in block.values():  # Some serializers write every member of a union. To Bedrock, null is absent.
            block = {name: value for name, value in block.items() if value is not None} or block
        ttls = []
        inner = dig(block, "toolResult", "content") if "toolResult" in block else None
        if isinstance(inner, list) and (marked := [item for item in inner if dig(item, "cachePoint") is not None]):
            ttls += [ttl_of(item["cachePoint"], "default", f"{path}.toolResult.content.cachePoint") for item in marked]
            kept = [without(item, "cachePoint") if isinstance(item, dict) else item for item in inner]
            block = {**block, "toolResult": {**block["toolResult"], "content": [item for item in kept if item != {}]}}
            builder.repair("point-hoisted", path)
        if "cachePoint" not in block:
            return block, ttls
        ttls.append(ttl_of(block["cachePoint"], "default", f"{path}.cachePoint"))
        if len(block) > 1:
            builder.repair("point-split", path)
        return without(block, "cachePoint") or None, ttls

    def _is_plain(self, block: Any) -> bool:
        if type(block) is not dict or len(block) != 1:
            return False
        if type(result := block.get("toolResult")) is dict:
            return type(inner := result.get("content")) is list and all(map(self._is_plain, inner))
        return type(block.get("text")) is str or type(block.get("toolUse")) is dict

    def _request_marks(self, body: Json) -> list[tuple[str, Any]]:
        marks = [
            ("cache_control", body.get("cache_control")),
            (f"{MODEL_FIELDS}.cache_control", dig(body, MODEL_FIELDS, "cache_control")),
        ]
        return [(path, mark) for path, mark in marks if mark is not None]

    def _measure(self, block: Any) -> tuple[Kind, int | None]:
        # A long history is made of these three, and a mapping pattern takes several times as long as a look-up.
        if not isinstance(block, dict):
            return "other", None
        if isinstance(text := block.get("text"), str):
            return measure_text(text)
        if isinstance(use := block.get("toolUse"), dict):
            return "toolUse", measure_tool_call(use.get("name"), use.get("input"))
        if isinstance(result := block.get("toolResult"), dict) and isinstance(items := result.get("content"), list):
            return "toolResult", measure_tool_result(items, self._measure)
        return self._measure_rare(block)

    def _measure_rare(self, block: Json) -> tuple[Kind, int | None]:
        match block:
            case {"toolUse": _}:
                return "toolUse", measure_tool_call(None, None)
            case {"toolResult": _}:
                return "toolResult", None
            case {"reasoningContent": reasoning}:
                return "reasoning", measure_text(str(dig(reasoning, "reasoningText", "text")))[1]
            case {"image": _}:
                return "image", tokens.MEDIA
            case {"video": _}:
                return "video", tokens.MEDIA
            case {"document": {"format": "pdf"}}:
                return "pdf", tokens.MEDIA
            case {"document": document}:
                # With citations on, Bedrock hands it to the model whole, as it does a PDF.
                size = tokens.of_base64_text(len(str(dig(document, "source"))))
                return "pdf" if dig(document, "citations", "enabled") else "document", size
            case {"guardContent": {"text": {"text": str(text)}}}:
                return "guard", measure_text(text)[1]
            case {"guardContent": _}:
                return "guard", tokens.MEDIA
        return "other", None

    def _measure_tool(self, tool: Json) -> tuple[Kind, int | None]:
        spec = tool.get("toolSpec")
        if not isinstance(spec, dict):
            return "tool", None
        described = tokens.of_tool_text(str(spec.get("description", "")))
        return "tool", described + measure_tool_call(spec.get("name"), dig(spec, "inputSchema", "json"))

    def _settings(self, body: Json) -> CacheSettings:
        extra, output, choice = body.get(MODEL_FIELDS), body.get("outputConfig"), dig(body, "toolConfig", "toolChoice")
        return CacheSettings(
            thinking=dig(extra, "thinking") or dig(extra, "reasoning_config") or dig(extra, "reasoningConfig"),
            effort=dig(output, "effort") or dig(extra, "output_config", "effort"),
            output_format=dig(output, "textFormat"),
            forces_tool=(isinstance(choice, dict) and ("any" in choice or "tool" in choice))
            or dig(extra, "tool_choice", "type") in ("any", "tool"),
        )

    def _with_point(self, block: Json, ttl: Ttl) -> Sequence[Json]:
        return block, _POINTS[ttl]

    def _with_tools(self, body: Json, tools: list[Json]) -> Json:
        body = without(body, "cache_control")
        if dig(body, MODEL_FIELDS, "cache_control") is not None:
            body[MODEL_FIELDS] = without(body[MODEL_FIELDS], "cache_control")
            if not body[MODEL_FIELDS]:
                del body[MODEL_FIELDS]
        if tools:
            body["toolConfig"] = {**(body.get("toolConfig") or {}), "tools": tools}
        elif dig(body, "toolConfig", "tools"):
            del body["toolConfig"]
        return body

    def _as_content(self, blocks: list[Json], given: Any) -> list[Json]:
        return blocks

    def _from_converse(self, block: Json) -> Json:
        return block


CONVERSE = Converse()
