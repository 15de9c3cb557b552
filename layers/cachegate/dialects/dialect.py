"""What Converse and Messages have in common: reading a body into an outline, and writing it back with points."""

from abc import ABC, abstractmethod
from bisect import bisect_left
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import replace
from itertools import accumulate
from typing import Any, NamedTuple

from xxhash import xxh3_128_digest

from cachegate.dialects.request import (
    MarkedBlock,
    ParsedMessage,
    ParsedRequest,
    RequestBuilder,
    dig,
    expect,
    listed,
    ttl_of,
    without,
)
from cachegate.errors import Invalid
from cachegate.jsontext import Json, dumps
from cachegate.planning import tokens
from cachegate.planning.model import Model
from cachegate.planning.options import Ttl
from cachegate.planning.outline import Block, Kind, Outline, Section, SectionKeys
from cachegate.planning.planner import CachePlan
from cachegate.planning.points import Point, Repair

_BILLING_HEADER = "x-anthropic-billing-header:"
_TOOL_CHANGES = ("toolAddition", "toolRemoval", "tool_addition", "tool_removal")
_TEXT_SEED = 1
"""Text is hashed with its own seed, so that a text which equals another block's JSON gets a different checksum."""


class CacheSettings(NamedTuple):
    """The parts of a request, beside its blocks, whose change loses the cache."""

    thinking: Any
    effort: Any
    output_format: Any
    forces_tool: bool


class Dialect(ABC):
    """One of Bedrock's two request formats. Subclasses supply the shapes, and the steps are the same for both."""

    _text_fields: int
    """How many fields a text block has, if it has nothing but its text."""

    def read(self, body: Json) -> ParsedRequest:
        """Splits a body into blocks and cache marks. Its shape is checked only as far as planning depends on it."""
        builder = RequestBuilder(body)
        request = builder.request
        self._read_list(builder, request.tools, *self._tools(body))
        self._read_list(builder, request.system, self._content(builder, body, "system", "system"), "system")
        for index, message in enumerate(listed(body, "messages")):
            if self._is_plain_message(message):
                builder.add_message(message)
            else:
                self._read_message(builder, message, f"messages.{index}")
        for path, mark in self._request_marks(body):
            builder.mark(None, ttl_of(mark, "ephemeral", path), path)
        return request

    def _is_plain_message(self, message: Any) -> bool:
        """It has no mark, and nothing to repair or refuse. A long history is made of these, so they skip the checks."""
        if type(message) is not dict or len(message) != 2 or message.get("role") not in ("user", "assistant"):
            return False
        return type(blocks := message.get("content")) is list and bool(blocks) and all(map(self._is_plain, blocks))

    def _is_plain(self, block: Any) -> bool:
        """Whether `_take_marks` is sure to leave the block as it is. False is always safe."""
        return False

    def _read_message(self, builder: RequestBuilder, message: Any, path: str) -> None:
        request = builder.request
        role = expect(message, dict, path).get("role")
        if role not in ("user", "assistant", "system"):
            raise Invalid(f'{path}.role must be "user", "assistant" or "system".')
        # A system message may have no content, and only set the effort.
        if message.get("content") is None and role != "system":
            raise Invalid(f"{path}.content must be a list.")
        content = self._content(builder, message, "content", f"{path}.content")
        is_leading_system = role == "system" and not request.messages and _fits_system_prompt(message, content)
        marked_blocks = request.system if is_leading_system else []
        self._read_list(builder, marked_blocks, content, f"{path}.content")
        if "cache_write" in message:
            if expect(message["cache_write"], bool, f"{path}.cache_write"):
                builder.mark(marked_blocks, None, path)
            message = without(message, "cache_write")
        if is_leading_system:
            builder.repair("moved-to-system", path)
        elif content and not marked_blocks:
            builder.repair("message-dropped", path)
        else:
            intact = not content or [marked.block for marked in marked_blocks] == message["content"]
            request.messages.append(ParsedMessage(role, marked_blocks, message, intact))

    def _read_list(
        self, builder: RequestBuilder, marked_blocks: list[MarkedBlock], blocks: list[Any], path: str
    ) -> None:
        for index, given in enumerate(blocks):
            where = f"{path}.{index}"
            block, ttls = self._take_marks(builder, expect(given, dict, where), where)
            text = expect(block.get("text", ""), str, f"{where}.text") if block else ""
            if marked_blocks is builder.request.system and _is_billing_header(text):
                # Bedrock refuses the line, and it changes from call to call.
                builder.repair("billing-header-removed", where)
            elif block is not None:
                builder.add(marked_blocks, block)
            for ttl in ttls:
                builder.mark(marked_blocks, ttl, where)

    def outline(self, request: ParsedRequest, model: Model, key: bytes) -> Outline:
        """The request as the planner sees it. `key` is the team's key for hashing."""
        blocks = list(self._blocks(request))
        settings = self._settings(request.body)
        thinking = None if dig(settings.thinking, "type") == "disabled" else settings.thinking
        section_keys = SectionKeys(
            tools=dumps([model.id, settings.forces_tool and model.spec.tool_choice_voids == "tools"]),
            system=dumps([thinking, settings.effort, settings.output_format]),
            messages=dumps([settings.forces_tool, self._has_image(blocks)]),
        )
        return Outline(blocks, section_keys, key)

    def _has_image(self, blocks: Sequence[Block]) -> bool:
        """Includes images inside tool results. Only a result that is larger than an image can hold one."""
        large = (block.fields for block in blocks if block.tokens > tokens.MEDIA and block.kind == "toolResult")
        contents = (fields.get("toolResult", fields) for fields in large)
        inner = (item for result in contents if isinstance(items := dig(result, "content"), list) for item in items)
        return "image" in [block.kind for block in blocks] or any(self._measure(item)[0] == "image" for item in inner)

    def _blocks(self, request: ParsedRequest) -> Iterator[Block]:
        lists: list[tuple[Section, int, str, list[MarkedBlock]]] = [
            ("tools", -1, "tools", request.tools),
            ("system", -1, "head", request.system),
            *[("messages", index, each.role, each.marked_blocks) for index, each in enumerate(request.messages)],
        ]
        text_fields, effort = self._text_fields, None
        for section, message, role, marked_blocks in lists:
            is_temporary = message >= 0 and "clear_at" in request.messages[message].fields
            if role == "system":
                effort = dig(request.messages[message].fields, "output_config", "effort") or effort
            for index, marked in enumerate(marked_blocks):
                block = marked.block
                # Plain text is most of a long request, and is hashed as it is, without being escaped as JSON first.
                text = len(block) == text_fields and block.get("type", "text") == "text" and block.get("text")
                if text and isinstance(text, str):
                    content = text.encode()
                    kind: Kind = "blank" if text.isspace() else "text"
                    checksum, size = xxh3_128_digest(content, _TEXT_SEED), tokens.of_utf8(content) or 1
                else:
                    content = dumps(block)
                    kind, measured = self._measure_tool(block) if section == "tools" else self._measure(block)
                    checksum, size = xxh3_128_digest(content), measured or tokens.of_json(content)
                if is_temporary:
                    kind = "uncacheable"
                if effort:  # A message that sets it may have no block of its own, so it is hashed with the next one.
                    checksum, effort = xxh3_128_digest(checksum + dumps(effort)), None
                yield Block(section, message, index, role, kind, block, checksum, size)

    def write(self, request: ParsedRequest, points: Iterable[Point]) -> Json:
        """The body to send: the caller's, with these points and no others."""
        ttls = dict(points)
        starts = list(accumulate(map(len, request.lists()), initial=0))
        # Indexes into `request.lists()`: 0 is the tools, 1 the system prompt, and the rest are messages.
        lists_with_points = {bisect_left(starts, position) - 1 for position in ttls}

        def blocks(marked_blocks: list[MarkedBlock], place: int) -> list[Json]:
            written: list[Json] = []
            for position, marked in enumerate(marked_blocks, starts[place] + 1):
                written += self._with_point(marked.block, ttls[position]) if position in ttls else (marked.block,)
            return written

        def rebuilt(message: ParsedMessage, place: int) -> Json:
            content = self._as_content(blocks(message.marked_blocks, place), message.fields.get("content"))
            return message.fields | {"content": content}

        body = self._with_tools(request.body, blocks(request.tools, 0))
        if system := blocks(request.system, 1):
            body["system"] = self._as_content(system, body.get("system"))
        elif body.get("system"):
            del body["system"]
        if request.messages or body.get("messages"):
            body["messages"] = [
                message.fields if message.intact and place not in lists_with_points else rebuilt(message, place)
                for place, message in enumerate(request.messages, 2)
            ]
        return body

    def write_plan(self, request: ParsedRequest, plan: CachePlan) -> Json:
        """The body for a plan. Only GPT's needs more of it than its points."""
        return self.write(request, plan.points)

    def sort_tools(self, request: ParsedRequest) -> ParsedRequest:
        blocks = sorted((marked.block for marked in request.tools), key=self.tool_name)
        return request.with_tools(blocks, [mark for marked in request.tools for mark in marked.marks])

    def merge(self, stored: ParsedRequest, request: ParsedRequest) -> ParsedRequest:
        """Puts a stored prompt, read as Converse, ahead of the caller's own parts."""

        def translated(marked_blocks: Sequence[MarkedBlock]) -> list[MarkedBlock]:
            return [MarkedBlock(self._from_converse(marked.block), marked.marks) for marked in marked_blocks]

        examples = [
            ParsedMessage(message.role, translated(message.marked_blocks), message.fields)
            for message in stored.messages
        ]
        merged = replace(
            request,
            system=translated(stored.system) + request.system,
            messages=examples + request.messages,
            repairs=list(request.repairs),
        )
        if not stored.tools:
            return merged
        tools = [marked.block for marked in translated(stored.tools)]
        places = {self.tool_name(tool): index for index, tool in enumerate(tools)}
        for tool in (marked.block for marked in request.tools):
            index = places.pop(self.tool_name(tool), None)
            if index is None:
                tools.append(tool)
            elif tools[index] != tool:
                tools[index] = tool
                merged.repairs.append(Repair("tool-drift", f"tools.{index}"))
        return merged.with_tools(tools, [mark for marked in stored.tools + request.tools for mark in marked.marks])

    @abstractmethod
    def tool_name(self, tool: Json) -> str: ...

    @abstractmethod
    def tool_use_id(self, block: Json) -> str | None: ...

    @abstractmethod
    def _tools(self, body: Json) -> tuple[list[Any], str]:
        """The body's tools, and the path to them."""

    @abstractmethod
    def _content(self, builder: RequestBuilder, parent: Json, name: str, path: str) -> list[Any]:
        """A list of blocks, which may have been written as one string."""

    @abstractmethod
    def _take_marks(self, builder: RequestBuilder, block: Json, path: str) -> tuple[Json | None, Sequence[Ttl | None]]:
        """The block without its marks, if anything is left, and the TTL of each mark."""

    @abstractmethod
    def _request_marks(self, body: Json) -> list[tuple[str, Any]]:
        """Each request-level `cache_control`, with its path."""

    @abstractmethod
    def _measure(self, block: Json) -> tuple[Kind, int | None]:
        """A block's kind and its tokens; None to count it as JSON."""

    @abstractmethod
    def _measure_tool(self, tool: Json) -> tuple[Kind, int | None]: ...

    @abstractmethod
    def _settings(self, body: Json) -> CacheSettings: ...

    @abstractmethod
    def _with_point(self, block: Json, ttl: Ttl) -> Sequence[Json]:
        """The block with a cache point after it. Omits `ttl` for 5m: Nova refuses the field, even with that value."""

    @abstractmethod
    def _with_tools(self, body: Json, tools: list[Json]) -> Json:
        """A copy of the body with these tools and without request-level marks."""

    @abstractmethod
    def _as_content(self, blocks: list[Json], given: Any) -> list[Json] | str:
        """The blocks as a list, or as a string if the caller gave one and it is unchanged."""

    @abstractmethod
    def _from_converse(self, block: Json) -> Json: ...


def _fits_system_prompt(message: Json, content: list[Any]) -> bool:
    """Whether a system message can move to `system` with nothing lost: that has no settings and no tool changes."""
    kinds = (dig(block, "type") or next(iter(block), "") for block in content if isinstance(block, dict))
    return message.keys() <= {"role", "content", "cache_write"} and all(kind not in _TOOL_CHANGES for kind in kinds)


def _is_billing_header(text: str) -> bool:
    return text.startswith(_BILLING_HEADER) and "\n" not in text.strip()


def measure_text(text: str) -> tuple[Kind, int]:
    return "empty" if not text else "blank" if text.isspace() else "text", tokens.of_text(text) or 1


def measure_tool_call(name: Any, arguments: Any) -> int:
    """The tokens of a tool's definition or use, counted alike in both dialects."""
    return tokens.TOOL_FRAME + tokens.of_json(dumps([name, arguments]))


def measure_tool_result(items: list[Any], measure: Callable[[Any], tuple[Kind, int | None]]) -> int:
    size = tokens.TOOL_FRAME
    for item in items:
        text = dig(item, "text")
        size += tokens.of_tool_text(text) if isinstance(text, str) else measure(item)[1] or tokens.of_json(dumps(item))
    return size
