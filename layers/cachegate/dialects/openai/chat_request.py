"""Reads a Chat Completions request."""

from typing import Any, ClassVar

from cachegate.dialects.openai import reasoning
from cachegate.dialects.openai.content import cache_points
from cachegate.dialects.openai.request import REMOVED_FIELDS, SHARED_FIELDS, RequestTranslator
from cachegate.dialects.openai.settings import Setting
from cachegate.dialects.openai.tools import CallerTool
from cachegate.dialects.request import dig, expect, listed
from cachegate.errors import Invalid
from cachegate.jsontext import Json
from cachegate.planning.points import Repair


class ChatRequest(RequestTranslator):
    translated_fields = frozenset(
        {
            *SHARED_FIELDS,
            "messages",
            "max_tokens",
            "max_completion_tokens",
            "stop",
            "response_format",
            "reasoning_effort",
        }
    )
    removed_fields = frozenset({*REMOVED_FIELDS, "seed", "prediction", "verbosity"})
    neutral_values: ClassVar[Json] = {
        "n": 1,
        "frequency_penalty": 0,
        "presence_penalty": 0,
        "logprobs": False,
        "top_logprobs": 0,
        "logit_bias": {},
        "modalities": ["text"],
    }

    def read_settings(self) -> tuple[Setting, Setting, Setting]:
        limit = "max_completion_tokens" if "max_completion_tokens" in self.request else "max_tokens"
        output = self.request.get("response_format")
        if isinstance(inner := dig(output, "json_schema"), dict):
            output = inner | {"type": dig(output, "type")}
        return (
            Setting(limit, self.request.get(limit)),
            Setting("reasoning_effort", self.request.get("reasoning_effort")),
            Setting("response_format", output),
        )

    def carries_reasoning(self, effort: str | None, thinks: bool) -> bool:
        """Only for a caller who asked for reasoning, since it makes the ids of tool calls long."""
        return thinks

    def read_prompt(self, with_reasoning: bool) -> None:
        if not (self.request.get("messages") or self.has_stored_prompt):
            raise Invalid("messages must not be empty.")
        for index, tool in enumerate(listed(self.request, "tools")):
            self._tool(tool, f"tools.{index}")
        for index, message in enumerate(listed(self.request, "messages")):
            path = f"messages.{index}"
            self._message(expect(message, dict, path), path, with_reasoning)

    def _tool(self, tool: Any, path: str) -> None:
        if expect(tool, dict, path).get("type", "function") != "function":
            raise Invalid(f'{path}.type must be "function".')
        where = f"{path}.function"
        function = expect(tool.get("function"), dict, where)
        points = cache_points(tool, path) or cache_points(function, where)
        self.tools.declare(CallerTool(expect(function.get("name"), str, f"{where}.name")), function, where, points)

    def _message(self, message: Json, path: str, with_reasoning: bool) -> None:
        for name in ("audio", "function_call"):
            if message.get(name) is not None:
                raise Invalid(f"{path}.{name}: this field is not supported.")
        role = message.get("role")
        blocks = self.content.blocks(message.get("content") or message.get("refusal"), f"{path}.content")
        if role == "tool":
            call_id = expect(message.get("tool_call_id"), str, f"{path}.tool_call_id")
            self.history.result(call_id.partition(reasoning.SEPARATOR)[0], blocks + cache_points(message, path), path)
            return
        calls = listed(message, "tool_calls", f"{path}.tool_calls") if role == "assistant" else []
        if calls and with_reasoning:  # The first call's reasoning came before the message's text as well.
            self._reasoning(calls[0])
        self.history.message(role, self._with_speaker(message, blocks, path), path)
        for index, call in enumerate(calls):
            if index and with_reasoning:
                self._reasoning(call)
            self._call(call, f"{path}.tool_calls.{index}")
        self.history.mark(cache_points(message, path))

    def _with_speaker(self, message: Json, blocks: list[Json], path: str) -> list[Json]:
        """Converse's messages have no `name`, so it goes ahead of the text."""
        if not (name := expect(message.get("name") or "", str, f"{path}.name")) or not blocks:
            return blocks
        self.repairs.append(Repair("name-as-text", "messages"))
        if "text" in blocks[0]:
            return [{"text": f"{name}: {blocks[0]['text']}"}, *blocks[1:]]
        return [{"text": f"{name}:"}, *blocks]

    def _reasoning(self, call: Any) -> None:
        if packed := str(dig(call, "id")).partition(reasoning.SEPARATOR)[2]:
            self.history.reasoning(reasoning.unpack(packed, self.model.name))

    def _call(self, call: Any, path: str) -> None:
        function = expect(dig(call, "function"), dict, f"{path}.function")
        call_id = expect(call.get("id"), str, f"{path}.id").partition(reasoning.SEPARATOR)[0]
        name = self.tools.name(expect(function.get("name"), str, f"{path}.function.name"))
        arguments = self.history.arguments(function.get("arguments"), f"{path}.function.arguments")
        self.history.call(call_id, name, arguments, path)
        self.history.mark(cache_points(call, path))
