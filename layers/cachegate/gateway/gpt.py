"""POST /v1/responses: to Bedrock's own Responses route for GPT, and otherwise through Converse."""

from dataclasses import replace
from typing import Any

from msgspec import structs

from cachegate.bedrock import events
from cachegate.bedrock.call_errors import CallError
from cachegate.bedrock.frames import Frame
from cachegate.bedrock.models import ModelResolver
from cachegate.dialects.gpt import GPT, OPTIONS
from cachegate.dialects.openai import reasoning
from cachegate.dialects.openai.settings import Setting, comparable, nearest_effort
from cachegate.dialects.replies import Meter, usage_of
from cachegate.dialects.request import dig, expect, listed, without
from cachegate.dialects.resources import signature_in
from cachegate.engine.plan_input import plan_input_of
from cachegate.gateway import readers
from cachegate.gateway.formats import BedrockFormat, OpenAiFormat, openai_envelope
from cachegate.gateway.http import HttpRequest
from cachegate.gateway.readers import OpenAiRequest, UpstreamRequest
from cachegate.jsontext import Json, dumps, loads
from cachegate.planning.options import PREFIX
from cachegate.planning.points import Repair
from cachegate.teams.authenticator import Caller

_CONVERSE_FIELDS = ("guardrailConfig", "additionalModelRequestFields", "performanceConfig", "serviceTier")
# The first is Codex's, and Bedrock is not known to take it. The second chooses a store.
_REMOVED_FIELDS = ("client_metadata", "storage_routing")
_ENCRYPTED_REASONING = "reasoning.encrypted_content"


def responses(http: HttpRequest, caller: Caller, models: ModelResolver) -> UpstreamRequest:
    given = readers.read_responses(http, caller, models)
    if _needs_converse(given, http):
        return readers.responses_through_converse(given, http, caller)
    model, repairs = given.model, list(given.repairs)
    if model.spec.own_responses == "points":
        implicit = dig(given.body, OPTIONS, "mode") != "explicit"
        model = replace(model, spec=structs.replace(model.spec, caching="points", implicit=implicit))
    body = _settings(given, repairs) | {"model": model.id, "input": _input(given.body, repairs), "store": False}
    return UpstreamRequest(
        model,
        "responses-stream" if expect(body.get("stream", False), bool, "stream") else "responses",
        readers.bedrock_headers(http, given.metadata, caller),
        given.options,
        _ResponsesMeter(),
        plan_input_of(caller.namespace, model, GPT, body, given.options, http.headers),
        repairs=repairs,
        response_format=_FORMAT,
        user=given.user,
        amend=_without_foreign_reasoning,
        send=lambda bedrock, *request: bedrock.responses(*request),
    )


def _needs_converse(given: OpenAiRequest, http: HttpRequest) -> bool:
    """The route takes only a system profile's id. It may ignore a guardrail, as it may any of Converse's settings."""
    model = given.model
    return (
        model.spec.own_responses == "no"
        or model.id != f"{model.profile}.{model.name}"
        or any(name in given.body for name in _CONVERSE_FIELDS)
        or bool(readers.forwarded(http.headers).keys() - {readers.METADATA_HEADER})
    )


def _settings(given: OpenAiRequest, repairs: list[Repair]) -> Json:
    """The request's other fields, fitted to the model and without the gateway's options."""
    body, spec = without(given.body, "instructions", "requestMetadata"), given.model.spec
    effort = Setting("reasoning.effort", expect(body.get("reasoning", {}), dict, "reasoning").get("effort"))
    if nearest := nearest_effort(effort, Setting("max_output_tokens", None), spec, repairs):
        body["reasoning"] = body["reasoning"] | {"effort": nearest}
    sampling = () if spec.sampling else ("temperature", "top_p")
    for name in (*_REMOVED_FIELDS, *sampling, *([OPTIONS] if spec.own_responses != "points" else [])):
        if comparable(body.pop(name, 1)) != 1:  # Which is the default of both settings for sampling.
            repairs.append(Repair("field-removed", name))
    if expect(body.get(OPTIONS, {}), dict, OPTIONS).get("ttl") not in (None, "30m"):
        body[OPTIONS] = without(body[OPTIONS], "ttl")
        repairs.append(Repair("ttl-removed", OPTIONS))
    if metadata := expect(body.pop("metadata", {}), dict, "metadata"):
        body["metadata"] = {name: value for name, value in metadata.items() if not name.startswith(PREFIX)}
    include = listed(body, "include")
    return body | {"include": include if _ENCRYPTED_REASONING in include else [*include, _ENCRYPTED_REASONING]}


def _input(body: Json, repairs: list[Repair]) -> list[Json]:
    given, items = body.get("input", []), []
    if instructions := expect(body.get("instructions", ""), str, "instructions"):  # They cannot take a breakpoint.
        items.append({"role": "developer", "content": instructions})
        repairs.append(Repair("moved-to-system", "instructions"))
    for index, item in enumerate([{"role": "user", "content": given}] if isinstance(given, str) else given):
        if str(item.get("encrypted_content")).startswith(reasoning.PREFIX):  # It came from a call through Converse.
            repairs.append(Repair("reasoning-removed", f"input.{index}"))
        else:
            items.append(item)
    return items


def _without_foreign_reasoning(sent: bytes, refusal: str) -> bytes | None:
    """Bedrock refuses reasoning from another model, Region or account, and would do so on every later turn.

    That of earlier turns goes first, and that of the present tool loop only if the call is refused again.
    """
    if "encrypted" not in refusal.lower():
        return None
    items = (body := loads(sent))["input"]
    asked = max((index for index, item in enumerate(items) if item.get("role") == "user"), default=0)
    for end in (asked, len(items)):
        if len(kept := [item for item in items[:end] if item.get("type") != "reasoning"]) < end:
            return dumps(body | {"input": kept + items[end:]})
    return None


class _ResponsesMeter(Meter):
    def whole(self, reply: Any) -> None:
        match dig(reply, "usage"):
            case {"input_tokens": int(prompt), "output_tokens": output} as usage:
                # Unlike Converse's, the input count includes what was read and written.
                read, write = (
                    dig(usage, "input_tokens_details", f"{kind}_tokens") for kind in ("cached", "cache_write")
                )
                cached = sum(count for count in (read, write) if isinstance(count, int))
                self._set_usage(usage_of(prompt - cached, output, read, write, total=usage.get("total_tokens")))
        self._set_tier(tier if (tier := dig(reply, "service_tier")) != "auto" else None)
        for item in _objects(dig(reply, "output")):
            self._add_output(None, item.get("call_id"))
            for part in _objects(item.get("content")) if item.get("type") == "message" else ():
                self._add_output(part.get("text"), None)
            self.signature = signature_in(item) or self.signature

    def event(self, name: str, payload: Any) -> None:
        if name in ("response.completed", "response.incomplete"):
            self.whole(dig(payload, "response"))
            self.finished = True


def _objects(value: Any) -> list[Json]:
    return [each for each in value if isinstance(each, dict)] if isinstance(value, list) else []


class _ResponsesFormat(BedrockFormat):
    """Bedrock's reply passes unchanged."""

    stream_type, heartbeat = events.CONTENT_TYPE, OpenAiFormat.heartbeat

    def stream_error(self, error: CallError, frame: Frame | None) -> bytes:
        if frame and frame.event == "response.failed":
            return frame.raw
        # The API documents the flat fields, and its SDKs raise only for the nested ones.
        envelope = openai_envelope(error)
        return b"event: error\ndata: %s\n\n" % dumps(envelope["error"] | {"type": "error"} | envelope)


_FORMAT = _ResponsesFormat()
