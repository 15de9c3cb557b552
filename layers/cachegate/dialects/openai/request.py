"""Translates a request in either of OpenAI's protocols to a Converse request.

Each field is translated, or removed with a repair, or refused by name: a caller must never believe that a field was
obeyed when it was not. The fields are those of OpenAI's SDK 3.76.1.
"""

from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence, Set
from dataclasses import dataclass
from typing import Any, ClassVar

from cachegate.dialects.converse import MODEL_FIELDS
from cachegate.dialects.openai import settings
from cachegate.dialects.openai.content import ContentReader
from cachegate.dialects.openai.history import HistoryBuilder
from cachegate.dialects.openai.schemas import Enforcer
from cachegate.dialects.openai.settings import Setting, comparable
from cachegate.dialects.openai.tools import ONLY_CLAUDE, CallerTool, Tools, bare_tools, is_claude
from cachegate.dialects.request import dig, expect
from cachegate.errors import Invalid
from cachegate.jsontext import Json, dumps
from cachegate.planning.model import Model
from cachegate.planning.options import PREFIX
from cachegate.planning.points import Repair

SHARED_FIELDS = {
    *("model", "stream", "stream_options", "metadata", "temperature", "top_p", "service_tier"),
    *("tools", "tool_choice", "parallel_tool_calls"),
}
REMOVED_FIELDS = {
    *("user", "safety_identifier", "store"),
    *("prompt_cache_key", "prompt_cache_options", "prompt_cache_retention"),
}
_CONVERSE_FIELDS = {
    *("cache_control", "requestMetadata", "promptVariables", "guardrailConfig", "performanceConfig"),
    *("projectIdentifier", MODEL_FIELDS),
}
"""Passed on as they are, for a caller who adds them to the body."""
_MOST_STOP_CHARACTERS = 1000
_ANSWER = CallerTool("json_answer", kind="answer")
_AUTO, _ANY, _NONE = {"type": "auto"}, {"type": "any"}, {"type": "none"}
"""A tool choice is kept in Claude's own format, because Converse's has no `none`."""


@dataclass(frozen=True, slots=True)
class Translation:
    body: Json
    """For Converse."""
    repairs: list[Repair]
    streams: bool
    tools: Mapping[str, CallerTool]
    """By Converse's name."""
    stop: Sequence[str]
    """The stop sequences that the model does not take, at which the gateway ends the reply instead."""
    reasoning_model: str | None
    """The foundation model's id, if its reasoning is to be given to the client to send back."""


def options_in(request: Json) -> Json:
    """The gateway's options in OpenAI's `metadata`. The rest of it may hold text that Bedrock's would refuse."""
    metadata = expect(request.get("metadata") or {}, dict, "metadata")
    return {key: value for key, value in metadata.items() if key.startswith(PREFIX)}


class RequestTranslator(ABC):
    """Translates one request. A subclass reads its protocol's fields, and the steps are the same for both."""

    translated_fields: ClassVar[Set[str]]
    removed_fields: ClassVar[Set[str]]
    neutral_values: ClassVar[Json]
    """Converse has nothing like these fields, so each is accepted only with its default value."""

    def __init__(self, request: Json, model: Model, *, has_stored_prompt: bool = False) -> None:
        """`has_stored_prompt` means that tools and messages may be added later, so the request need not have them."""
        self.request = {name: value for name, value in request.items() if value is not None}
        self.model, self.has_stored_prompt = model, has_stored_prompt
        self.repairs: list[Repair] = []
        self._enforcer = Enforcer()
        self.tools = Tools(model.spec, self._enforcer, self.repairs)
        self.history = HistoryBuilder(model.spec, self.repairs)
        self.content = ContentReader(self.repairs)

    @abstractmethod
    def read_prompt(self, with_reasoning: bool) -> None:
        """Gives the request's tools to `tools`, and its messages to `history`."""

    @abstractmethod
    def read_settings(self) -> tuple[Setting, Setting, Setting]:
        """The limit on output, the reasoning effort, and the format of the output as Responses spells it."""

    @abstractmethod
    def carries_reasoning(self, effort: str | None, thinks: bool) -> bool:
        """Whether the model's reasoning goes to the client and comes back."""

    def translate(self) -> Translation:
        request, spec = self.request, self.model.spec
        self._check_fields()
        limit, asked, output = self.read_settings()
        if limit.value is not None and (type(limit.value) is not int or limit.value < 1):
            raise Invalid(f"{limit.path} must be a whole number, 1 or more.")
        effort = settings.nearest_effort(asked, limit, spec, self.repairs)
        own_thinking = dig(request, MODEL_FIELDS, "thinking", "type") in ("enabled", "adaptive")
        thinks = own_thinking or effort not in (None, "none")
        with_reasoning = self.carries_reasoning(effort, thinks)

        output_config = self._enforced_format(output)  # Before the tools, which share its limits.
        self.read_prompt(with_reasoning)
        choice = self._tool_choice(request.get("tool_choice", "auto"))
        if not output_config:
            choice = self._format_by_other_means(output, choice, thinks)
        tool_fields = self._tool_fields(choice)
        forces_tool = choice["type"] in spec.tool_choices
        body = self.history.finish(
            may_be_empty=self.has_stored_prompt,
            may_prefill=not (thinks or output_config or forces_tool),
            tools_as_text=bool(self.history.called) and not tool_fields,
        )
        # Claude does not reason before a forced call, and with a budget it refuses a loop whose reasoning is lost.
        is_lost = spec.reasoning == "budget" and settings.lacks_reasoning(body["messages"])
        if effort not in (None, "none") and is_claude(self.model) and (forces_tool or is_lost):
            self.repairs.append(Repair("field-removed", asked.path))
            effort, thinks = None, own_thinking

        stop, own_stop = self._stop_sequences()
        for fields in (
            {"inferenceConfig": self._inference_config(limit, stop, thinks)},
            tool_fields,
            {"outputConfig": output_config},
            settings.reasoning(effort, limit, spec),
            settings.service_tier(request),
            {name: value for name, value in request.items() if name in _CONVERSE_FIELDS},
        ):
            _merge(body, fields)
        return Translation(
            body,
            list(dict.fromkeys(self.repairs)),
            streams=expect(request.get("stream", False), bool, "stream"),
            tools=self.tools.declared,
            stop=own_stop,
            reasoning_model=self.model.name if with_reasoning else None,
        )

    def _check_fields(self) -> None:
        for name, value in self.request.items():
            if name in self.neutral_values:
                if comparable(value) != (neutral := self.neutral_values[name]):
                    raise Invalid(f"{name}: only {dumps(neutral).decode()} is supported. Leave it out.")
            elif name in self.removed_fields:
                self.repairs += [] if value is False else [Repair("field-removed", name)]
            elif name not in self.translated_fields and name not in _CONVERSE_FIELDS:
                advice = f"Leave it out, or put it in {MODEL_FIELDS} if it is one of the model's own fields"
                raise Invalid(f"{ascii(name[:64])[1:-1]}: this field is not supported. {advice}.")

    def _stop_sequences(self) -> tuple[list[str], list[str]]:
        """Those for the model, and those that it does not take. None takes a blank one, such as a line break."""
        stop = self.request.get("stop") or []
        stop = [stop] if isinstance(stop, str) else [expect(each, str, "stop") for each in expect(stop, list, "stop")]
        taken = [each for each in stop if self.model.spec.stop_sequences and each.strip()]
        left = [each for each in stop if each and not (self.model.spec.stop_sequences and each.strip())]
        if sum(map(len, left)) > _MOST_STOP_CHARACTERS:
            raise Invalid(f"stop must have at most {_MOST_STOP_CHARACTERS:,} characters in all, for this model.")
        self.repairs += [Repair("stop-applied", "stop")] if left else []
        return taken, left

    def _inference_config(self, limit: Setting, stop: list[str], thinks: bool) -> Json:
        spec = self.model.spec
        # Claude and Nova take no sampling settings while they reason.
        allowed = spec.sampling and not (thinks and spec.reasoning in ("adaptive", "budget", "reasoningConfig"))
        config = settings.sampling(self.request, self.repairs, allowed=allowed, only_one=is_claude(self.model))
        if max_tokens := limit.value or spec.default_max_tokens:
            config = {"maxTokens": max_tokens} | config
        return config | ({"stopSequences": stop} if stop else {})

    def _enforced_format(self, output: Setting) -> Json:
        """Converse's `outputConfig`, if the output has a schema that Bedrock can enforce on this model."""
        match output.value:
            case None | {"type": "text" | "json_object"}:
                return {}
            case {"type": "json_schema", "schema": dict(given)}:
                if not (schema := self.model.spec.structured_output and self._enforcer.enforceable(given)):
                    return {}
                self.repairs += [Repair("schema-changed", output.path)] if schema != given else []
                labels = {name: output.value[name] for name in ("name", "description") if output.value.get(name)}
                structure = {"jsonSchema": {"schema": dumps(schema).decode()} | labels}
                return {"textFormat": {"type": "json_schema", "structure": structure}}
        raise Invalid(f'{output.path} must have the type "text", "json_object", or "json_schema" with a schema.')

    def _format_by_other_means(self, output: Setting, choice: Json, thinks: bool) -> Json:
        """Has the model give its JSON as a tool's input if it can be made to, and otherwise only asks for JSON."""
        if dig(output.value, "type") in (None, "text") or choice not in (_AUTO, _NONE):
            return choice
        schema = output.value["schema"] if output.value["type"] == "json_schema" else {"type": "object"}
        has_others = choice == _AUTO and bool(self.tools.declared or self.has_stored_prompt)
        forced = _ANY if has_others else {"type": "tool", "name": _ANSWER.name}
        # A forced call would come with no reasoning.
        if forced["type"] in self.model.spec.tool_choices and not thinks and schema.get("type") == "object":
            purpose = f"Gives your final answer to the user. {output.value.get('description') or ''}".strip()
            self.tools.declare(_ANSWER, {"description": purpose, "parameters": schema}, output.path)
            self.repairs.append(Repair("format-as-tool", output.path))
            return forced
        rule = "Give your final answer as JSON alone, with no code fence and no other text. It must fit this schema:"
        self._instruct(output.path, f"{rule} {dumps(schema).decode()}")
        return choice

    def _tool_choice(self, given: Any) -> Json:
        match given:
            case "auto" | "none" | "required":
                choice = _ANY if given == "required" else {"type": given}
            case {"type": "allowed_tools"} if not self.has_stored_prompt:
                allowed = expect(given.get("allowed_tools", given), dict, "tool_choice.allowed_tools")
                self.tools.keep_only({*map(self._chosen, expect(allowed.get("tools"), list, "tool_choice.tools"))})
                self.repairs.append(Repair("tool-removed", "tool_choice"))
                choice = _ANY if allowed.get("mode") == "required" else _AUTO
            case _:
                choice = {"type": "tool", "name": self._chosen(given)}
        if choice not in (_AUTO, _NONE) and not (self.tools.declared or self.has_stored_prompt):
            raise Invalid("tool_choice: the request has no tools.")
        return choice

    def _chosen(self, tool: Any) -> str:
        name = dig(tool, "function", "name") or dig(tool, "name")
        if dig(tool, "type") not in ("function", "custom") or not isinstance(name, str):
            raise Invalid("tool_choice must be auto, none, required, one tool, or allowed_tools with no stored prompt.")
        return self.tools.name(name, expect(tool.get("namespace") or "", str, "tool_choice.namespace"))

    def _tool_fields(self, choice: Json) -> Json:
        """Empty if the model is to get no tools at all."""
        tools, called, claude = self.tools.blocks(), self.history.called, is_claude(self.model)
        if not tools and not self.has_stored_prompt:
            if not called:
                return {}
            tools, choice = bare_tools(called), _NONE
            self.repairs += [Repair("tools-declared", "tools")] if claude else []
        if choice == _NONE and not claude:
            if self.has_stored_prompt:
                raise Invalid(ONLY_CLAUDE)
            self.repairs += [Repair("calls-as-text", "tools")] if called else []
            return {}
        # The stored prompt's tools are not known yet. An empty list has `with_called_tools` make its repair if it must.
        config: Json = {"tools": tools} if tools or (called and choice in (_AUTO, _NONE)) else {}
        if choice not in (_AUTO, _NONE) and choice["type"] not in self.model.spec.tool_choices:
            self._instruct("tool_choice", f"You must answer by calling {choice.get('name', 'one of your tools')}.")
            choice = _ANY if "any" in self.model.spec.tool_choices else _AUTO

        one_call = self.request.get("parallel_tool_calls") is False and choice != _NONE
        if claude and (one_call or choice == _NONE):
            # Converse's `toolChoice` has neither setting. If it is left out, Claude's own `tool_choice` is passed on.
            own_choice = choice | ({"disable_parallel_tool_use": True} if one_call else {})
            return {"toolConfig": config, MODEL_FIELDS: {"tool_choice": own_choice}}
        if one_call and choice["type"] != "tool":
            self._instruct("parallel_tool_calls", "Call at most one tool in each turn.")
        if choice != _AUTO:
            config["toolChoice"] = {"tool": {"name": choice["name"]}} if "name" in choice else {"any": {}}
        return {"toolConfig": config}

    def _instruct(self, path: str, text: str) -> None:
        """Asks in the system prompt for what the model has no setting for."""
        self.history.system.append({"text": text})
        self.repairs.append(Repair("instruction-added", path))


def _merge(body: Json, fields: Json) -> None:
    """Several of OpenAI's fields go into the same object of Converse's."""
    for name, value in fields.items():
        if name in body:
            body[name] = body[name] | expect(value, dict, name)
        elif value != {}:
            body[name] = value
