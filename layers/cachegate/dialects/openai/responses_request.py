"""Reads a Responses request, once `stateless` has passed it."""

from typing import Any, ClassVar

from cachegate.dialects.openai import reasoning
from cachegate.dialects.openai.content import cache_points
from cachegate.dialects.openai.request import REMOVED_FIELDS, SHARED_FIELDS, RequestTranslator
from cachegate.dialects.openai.settings import Setting
from cachegate.dialects.openai.tools import CUSTOM_SCHEMA, CallerTool
from cachegate.dialects.request import dig, expect, listed
from cachegate.errors import Invalid
from cachegate.jsontext import Json
from cachegate.planning.points import Repair

_SEARCH = CallerTool("tool_search", kind="tool_search")
_READ_FIELDS = {"reasoning": ("effort", "summary", "generate_summary"), "text": ("format",)}
"""The rest of each object, such as `text.verbosity`, is removed."""


class ResponsesRequest(RequestTranslator):
    translated_fields = frozenset(
        {*SHARED_FIELDS, "input", "instructions", "max_output_tokens", "reasoning", "text", "include"}
    )
    removed_fields = frozenset(
        {*REMOVED_FIELDS, "client_metadata", "context_management", "truncation", "max_tool_calls"}
    )
    neutral_values: ClassVar[Json] = {"top_logprobs": 0}

    def read_settings(self) -> tuple[Setting, Setting, Setting]:
        if "message.output_text.logprobs" in listed(self.request, "include"):
            raise Invalid("include: Converse gives no logprobs. Leave message.output_text.logprobs out.")
        for parent, read in _READ_FIELDS.items():
            for name, value in expect(self.request.get(parent, {}), dict, parent).items():
                if name not in read and value is not None:
                    self.repairs.append(Repair("field-removed", f"{parent}.{name}"))
        limit, effort, output = (
            Setting(path, dig(self.request, *path.split(".")))
            for path in ("max_output_tokens", "reasoning.effort", "text.format")
        )
        return limit, effort, output

    def carries_reasoning(self, effort: str | None, thinks: bool) -> bool:
        """Also where no effort is set, because many models reason unasked."""
        return thinks or effort is None

    def read_prompt(self, with_reasoning: bool) -> None:
        request = self.request
        if not (request.get("input") or request.get("instructions") or self.has_stored_prompt):
            raise Invalid("input must not be empty.")
        self._declare(request, "")
        instructions = expect(request.get("instructions", ""), str, "instructions")
        self.history.message("system", self.content.blocks(instructions, "instructions"), "instructions")
        items = request.get("input") or []
        for index, item in enumerate([{"role": "user", "content": items}] if isinstance(items, str) else items):
            self._item(item, f"input.{index}", with_reasoning)

    def _item(self, item: Json, path: str, with_reasoning: bool) -> None:
        match item.get("type") or "message":
            case "message":
                self.history.message(
                    item.get("role"), self.content.blocks(item.get("content"), f"{path}.content"), path
                )
            case "reasoning":
                packed = str(item.get("encrypted_content"))
                is_wanted = with_reasoning and packed.startswith(reasoning.PREFIX)
                blocks = reasoning.unpack(packed.removeprefix(reasoning.PREFIX), self.model.name) if is_wanted else []
                self.history.reasoning(blocks)
                self.repairs += [] if blocks else [Repair("reasoning-removed", path)]
            case "function_call":
                self._call(item, self.history.arguments(item.get("arguments"), f"{path}.arguments"), path)
            case "custom_tool_call":
                self._call(item, {"input": expect(item.get("input"), str, f"{path}.input")}, path)
            case "function_call_output" | "custom_tool_call_output":
                self.history.result(
                    _call_id(item, path), self.content.blocks(item.get("output"), f"{path}.output"), path
                )
            case "tool_search_call" if item.get("execution") == "client":
                arguments = expect(item.get("arguments") or {}, dict, f"{path}.arguments")
                self.history.call(_call_id(item, path), _SEARCH.name, arguments, path)
            case "tool_search_output" if item.get("execution") == "client":
                found = ", ".join(self._declare(item, f"{path}.")) or "none"
                self.history.result(_call_id(item, path), [{"text": f"Tools found: {found}."}], path)
            case "additional_tools" | "tool_search_call" | "tool_search_output":
                self._declare(item, f"{path}.")  # Of a hosted search, only the tools that it found are of use.
            case kind:
                raise Invalid(
                    f"{path}.type: Converse has nothing like {str(kind)[:40]!a}. Send only messages, reasoning, and "
                    "the calls and outputs of function and custom tools."
                )
        self.history.mark(cache_points(item, path))

    def _call(self, item: Json, arguments: Json, path: str) -> None:
        given = expect(item.get("name"), str, f"{path}.name")
        name = self.tools.name(given, expect(item.get("namespace") or "", str, f"{path}.namespace"))
        # OpenAI gives a deferred tool a namespace that it was not declared in.
        if name not in self.tools.declared and self.tools.name(given) in self.tools.declared:
            name = self.tools.name(given)
        self.history.call(_call_id(item, path), name, arguments, path)

    def _declare(self, parent: Json, prefix: str, namespace: Json | None = None) -> list[str]:
        """Declares the `tools` of the request, an item or a namespace, and gives Converse's names for them."""
        names = []
        for index, given in enumerate(listed(parent, "tools", f"{prefix}tools")):
            path = f"{prefix}tools.{index}"
            if expect(given, dict, path).get("type") == "namespace" and not namespace:
                expect(given.get("name"), str, f"{path}.name")
                names += self._declare(given, f"{path}.", given)
                continue
            tool, definition = _function(given, dig(namespace, "name"), path)
            if about := dig(namespace, "description") if index == 0 else None:  # Once is enough.
                about = f"About the {tool.namespace} tools: {about}"
                definition = definition | {"description": _paragraphs(definition.get("description"), about)}
            self.tools.declare(tool, definition, path, cache_points(given, path))
            names.append(self.tools.name(tool.name, tool.namespace))
        return names


def _function(tool: Json, namespace: str | None, path: str) -> tuple[CallerTool, Json]:
    """Any tool that the client runs, as a function."""
    match tool:
        case {"type": "tool_search"}:
            return _SEARCH, tool
        case {"type": "function"}:
            return CallerTool(expect(tool.get("name"), str, f"{path}.name"), namespace), tool
        case {"type": "custom"}:
            syntax, grammar = dig(tool, "format", "syntax"), dig(tool, "format", "definition")
            rule = grammar and f"The input must follow this {syntax} grammar:\n{grammar}"
            definition = {"description": _paragraphs(tool.get("description"), rule), "parameters": CUSTOM_SCHEMA}
            return CallerTool(expect(tool.get("name"), str, f"{path}.name"), namespace, "custom"), definition
    raise Invalid(f"{path}.type: only OpenAI's models know this tool. Offer it as a function or a custom tool.")


def _paragraphs(*texts: Any) -> str:
    return "\n\n".join(str(text) for text in texts if text)


def _call_id(item: Json, path: str) -> str:
    return expect(item.get("call_id"), str, f"{path}.call_id")
