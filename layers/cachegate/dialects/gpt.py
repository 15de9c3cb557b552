"""Bodies for Bedrock's own Responses route, which serves GPT.

By default GPT caches to the end of every prompt, and charges for the write. A breakpoint adds a place to read from, and
the explicit mode writes at breakpoints only. So a plan stays in the default mode, unless it leaves a tail uncached on
purpose and each of its points can be a breakpoint. Bedrock documents those only on the caller's text.

A body is read as Messages, in which each message keeps the items that it stands for, and is written back from those.
"""

from collections.abc import Iterable, Iterator
from itertools import chain, groupby
from typing import Any

from msgspec.structs import replace

from cachegate.dialects.dialect import CacheSettings
from cachegate.dialects.messages import Messages
from cachegate.dialects.request import ParsedRequest, dig, expect, listed, without
from cachegate.errors import Invalid
from cachegate.jsontext import Json, dumps
from cachegate.planning import tokens
from cachegate.planning.outline import Block, Kind
from cachegate.planning.planner import CachePlan
from cachegate.planning.points import Point

OPTIONS = "prompt_cache_options"
_BREAKPOINT, _MARK = "prompt_cache_breakpoint", "cache_control"
_SYSTEM_ROLES = ("system", "developer")
_MEDIA: dict[Any, Kind] = {"input_image": "image", "input_file": "pdf"}


class Gpt(Messages):
    def read(self, body: Json) -> ParsedRequest:
        items = [expect(item, dict, f"input.{index}") for index, item in enumerate(listed(body, "input"))]
        head_end = next((index for index, item in enumerate(items) if not _is_head(item)), len(items))
        head = items[:head_end]
        messages: list[Json] = []
        for role, run in groupby(items[head_end:], _unmarkable_role):
            if role:
                kept = list(run)
                messages.append({"role": role, "items": kept, "content": _blocks(kept)})
            else:
                messages += [{"role": "user", "item": item, "content": _blocks([item])} for item in run]
        view = {"tools": body.get("tools"), "system": _blocks(head), "messages": messages}
        return super().read(view | {"given": body, "head": head})

    def write(self, request: ParsedRequest, points: Iterable[Point]) -> Json:
        view = super().write(request, _markable(request, points))
        items = _head_items(view["head"], view.get("system", []))
        items += chain.from_iterable(map(_items, view["messages"]))
        body: Json = view["given"] | {"input": items}
        return body | {"tools": view["tools"]} if view["tools"] else body

    def write_plan(self, request: ParsedRequest, plan: CachePlan) -> Json:
        if not plan.automatic:  # Its other points only say where GPT caches unasked.
            asked = {mark.position for mark in request.marks()}
            return self.write(request, [point for point in plan.points if point.position in asked])
        end = sum(map(len, request.lists()))  # In the default mode, the end is one of the four places that are written.
        explicit = plan.declined and plan.end < end and _markable(request, plan.points) == plan.points
        body = self.write(request, [point for point in plan.points if point.position < end])
        if explicit or OPTIONS in body:
            body[OPTIONS] = body.get(OPTIONS, {}) | {"mode": "explicit" if explicit else "implicit"}
        return body

    def _blocks(self, request: ParsedRequest) -> Iterator[Block]:
        for block in super()._blocks(request):
            yield replace(block, kind="uncacheable") if block.role == "assistant" else block

    def _measure(self, block: Any) -> tuple[Kind, int | None]:
        kind = dig(block, "type")
        return (_MEDIA[kind], tokens.MEDIA) if isinstance(kind, str) and kind in _MEDIA else super()._measure(block)

    def _measure_tool(self, tool: Json) -> tuple[Kind, int | None]:
        return super()._measure_tool(tool | {"input_schema": tool.get("parameters") or tool.get("tools")})

    def _settings(self, body: Json) -> CacheSettings:
        given = body["given"]
        others = [given.get("parallel_tool_calls"), given.get("prompt_cache_key")]
        return CacheSettings(others, dig(given, "reasoning", "effort"), given.get("text"), forces_tool=False)

    def _from_converse(self, block: Json) -> Json:
        match converted := super()._from_converse(block):
            case {"input_schema": schema}:
                return (
                    {"type": "function", "strict": False} | without(converted, "input_schema") | {"parameters": schema}
                )
            case {"type": "image", "source": {"media_type": kind, "data": data}}:
                return {"type": "input_image", "image_url": f"data:{kind};base64,{data}"}
            case {"type": "document", "source": {"type": "base64", "media_type": kind, "data": data}}:
                return {"type": "input_file", "filename": "document.pdf", "file_data": f"data:{kind};base64,{data}"}
            case {"type": "text" | "tool_use"}:
                return converted
            case {"type": "tool_result"}:
                parts = [_part(self._from_converse(part)) for part in block["toolResult"]["content"]]
                return converted | {"content": parts}
        raise Invalid(f"The stored prompt has a {next(iter(block))!a} block, which GPT's Responses API cannot carry.")


GPT = Gpt()


def _is_head(item: Json) -> bool:
    return item.get("role") in _SYSTEM_ROLES or item.get("type") == "additional_tools"


def _unmarkable_role(item: Json) -> str | None:
    """The turn to which an item belongs, unless it is a message that can take a breakpoint."""
    if item.get("role") in ("user", *_SYSTEM_ROLES) and item.get("type", "message") == "message":
        return None
    return "user" if str(item.get("type")).endswith("_output") or _is_head(item) else "assistant"


def _blocks(items: list[Json]) -> list[Json]:
    """Items as blocks. Ids and statuses are left out, since the model does not read them."""
    blocks: list[Json] = []
    for item in items:
        kind, call = str(item.get("type", "message")), item.get("call_id")
        if kind == "message":
            blocks += _parts(item.get("content"))
        elif kind.endswith("_output") and "output" in item:
            output = item["output"]
            parts = [without(part, _MARK) for part in _parts([output] if isinstance(output, dict) else output)]
            blocks.append({"type": "tool_result", "tool_use_id": call, "content": parts})
        elif kind in ("function_call", "custom_tool_call"):
            arguments = item.get("arguments", item.get("input"))
            blocks.append({"type": "tool_use", "id": call, "name": item.get("name"), "input": arguments})
        else:
            blocks.append({"type": "thinking"} if kind == "reasoning" else without(item, "id", "status"))
    return blocks


def _parts(content: Any) -> list[Json]:
    if isinstance(content, str):
        return [{"type": "text", "text": content}]
    parts = []
    for part in expect(content, list, "input: each content or output"):
        if expect(part, dict, "input: each part").get("type") == "output_text":
            part = {"type": "text", "text": part.get("text")}
        elif part.get("type") == "input_text":
            part = part | {"type": "text"}
        if _BREAKPOINT in part:
            part = without(part, _BREAKPOINT) | {_MARK: part[_BREAKPOINT] and {"type": "ephemeral"}}
        parts.append(part)
    return parts


def _markable(request: ParsedRequest, points: Iterable[Point]) -> list[Point]:
    """The points that follow text, or a part that the caller marked."""
    marked_blocks = list(chain.from_iterable(request.lists()))
    return [
        point
        for point in points
        if (marked := marked_blocks[point.position - 1]).block.get("type") == "text" or marked.marks
    ]


def _head_items(head: list[Json], blocks: list[Json]) -> list[Json]:
    """Gives each item its blocks back, by their length, since a text may be cut. Any others are a stored prompt's."""
    items, blocks = [], list(blocks)
    for item in reversed(head):
        start, left = len(blocks), sum(map(_length, _blocks([item])))
        while start and left > 0:
            start -= 1
            left -= _length(blocks[start])
        if own := blocks[start:]:
            items.append(_with_content(item, own) if item.get("type", "message") == "message" else item)
        del blocks[start:]
    return [*([_with_content({"role": "developer"}, blocks)] if blocks else []), *reversed(items)]


def _length(block: Json) -> int:
    return len(block.get("text", "")) or 1


def _items(message: Json) -> list[Json]:
    if "items" in message:
        return list(message["items"])
    if "item" in message:
        return [_with_content(message["item"], message["content"])]
    return [_example_item(block, message["role"]) for block in message["content"]]


def _example_item(block: Json, role: str) -> Json:
    """A block of a stored prompt's example turns."""
    if block["type"] == "tool_use":
        arguments = dumps(block["input"]).decode()
        return {"type": "function_call", "call_id": block["id"], "name": block["name"], "arguments": arguments}
    if block["type"] == "tool_result":
        return {"type": "function_call_output", "call_id": block["tool_use_id"], "output": block["content"]}
    return _with_content({"role": role, "content": block.get("text")}, [block])


def _with_content(item: Json, blocks: list[Json]) -> Json:
    if blocks == [{"type": "text", "text": item.get("content")}]:
        return item
    return item | {"content": [_part(block) for block in blocks]}


def _part(block: Json) -> Json:
    part = block | {"type": "input_text"} if block.get("type") == "text" else block
    return without(part, _MARK) | {_BREAKPOINT: {"mode": "explicit"}} if _MARK in part else part
