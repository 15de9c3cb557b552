"""Reads each route's request into one form, so that there is a single flow from there on."""

import re
import time
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace
from json import dumps as ascii_json

from cachegate.bedrock.client import BedrockClient, BedrockResponse
from cachegate.bedrock.models import ModelResolver
from cachegate.dialects.converse import CONVERSE
from cachegate.dialects.messages import MESSAGES
from cachegate.dialects.openai.chat_reply import ChatReply
from cachegate.dialects.openai.chat_request import ChatRequest
from cachegate.dialects.openai.reply import ReplyTranslator
from cachegate.dialects.openai.request import RequestTranslator, options_in
from cachegate.dialects.openai.responses_reply import ResponsesReply
from cachegate.dialects.openai.responses_request import ResponsesRequest
from cachegate.dialects.openai.settings import dropping_unbound_reasoning
from cachegate.dialects.openai.stateless import stateless
from cachegate.dialects.replies import ConverseMeter, InvokeMeter, MessagesMeter, Meter
from cachegate.dialects.request import dig, expect, without
from cachegate.engine.plan_input import PlanInput, header_metadata, plan_input_of, read_options, with_team
from cachegate.errors import Invalid
from cachegate.gateway import anthropic
from cachegate.gateway.formats import ANTHROPIC, BEDROCK, OpenAiFormat, ResponseFormat
from cachegate.gateway.http import HttpRequest
from cachegate.jsontext import Json, dumps, loads
from cachegate.planning.model import Model
from cachegate.planning.options import Options
from cachegate.planning.points import Repair
from cachegate.teams.authenticator import Caller

BEDROCK_HEADERS = "x-amzn-bedrock-"
METADATA_HEADER = "x-amzn-bedrock-request-metadata"
_FIELDS_BY_HEADER = {
    "x-amzn-bedrock-guardrailidentifier": ("guardrailConfig", "guardrailIdentifier"),
    "x-amzn-bedrock-guardrailversion": ("guardrailConfig", "guardrailVersion"),
    "x-amzn-bedrock-trace": ("guardrailConfig", "trace"),
    "x-amzn-bedrock-service-tier": ("serviceTier", "type"),
    "x-amzn-bedrock-performanceconfig-latency": ("performanceConfig", "latency"),
}
_PROVIDER_PREFIX = re.compile(r"arn:|(us-gov|[a-z][a-z0-9]+)\.")


@dataclass(frozen=True, slots=True)
class UpstreamRequest:
    model: Model
    operation: str
    """The last segment of Bedrock's path."""
    headers: dict[str, str]
    options: Options
    meter: Meter
    plan_input: PlanInput | None = None
    """None for a body that the gateway does not plan."""
    raw_body: bytes = b""
    """What is sent instead, as it is."""
    repairs: list[Repair] = field(default_factory=list)
    response_format: ResponseFormat = BEDROCK
    reply_headers: Mapping[str, str] = field(default_factory=dict)
    """They replace Bedrock's."""
    user: str | None = None
    """The caller's own name for the person behind the call."""
    send: Callable[[BedrockClient, bytes, Mapping[str, str], float], BedrockResponse] | None = None
    """Takes the client, the body, the headers and the deadline, for a call that is not one request to `operation`."""
    amend: Callable[[bytes, str], bytes | None] | None = None
    """Takes a body that Bedrock refused, and its message. Gives the body to send instead, if there is one."""

    @property
    def streams(self) -> bool:
        return self.operation.endswith("stream")


@dataclass(frozen=True, slots=True)
class OpenAiRequest:
    """What a request says on any of OpenAI's routes, before it is known how it will be served."""

    body: Json
    model: Model
    options: Options
    metadata: Json
    """For Bedrock's `requestMetadata`."""
    user: str | None
    repairs: list[Repair] = field(default_factory=list)


def converse(operation: str, http: HttpRequest, caller: Caller, models: ModelResolver) -> UpstreamRequest:
    model, body = models.find(http.model_id), json_body(http)
    options = read_options(caller.defaults, http.headers, body.get("requestMetadata"))
    return _converse_request(operation, model, body, options, http, caller)


def chat_completions(http: HttpRequest, caller: Caller, models: ModelResolver) -> UpstreamRequest:
    return _translated(read_openai(http, caller, models), ChatRequest, ChatReply, http, caller)


def responses_through_converse(given: OpenAiRequest, http: HttpRequest, caller: Caller) -> UpstreamRequest:
    return _translated(given, ResponsesRequest, ResponsesReply, http, caller)


def read_responses(http: HttpRequest, caller: Caller, models: ModelResolver) -> OpenAiRequest:
    given = read_openai(http, caller, models)
    body, repairs = stateless(given.body)
    return replace(given, body=body, repairs=repairs)


def read_openai(http: HttpRequest, caller: Caller, models: ModelResolver) -> OpenAiRequest:
    body = json_body(http)
    model = any_model(expect(body.get("model"), str, "model"), models)
    metadata = options_in(body) | header_metadata(http.headers)
    metadata |= expect(body.get("requestMetadata") or {}, dict, "requestMetadata")
    options = read_options(caller.defaults, http.headers, metadata)
    return OpenAiRequest(body, model, options, metadata, _text(body.get("user") or body.get("safety_identifier")))


def _translated(
    given: OpenAiRequest,
    request_translator: type[RequestTranslator],
    reply_translator: type[ReplyTranslator],
    http: HttpRequest,
    caller: Caller,
) -> UpstreamRequest:
    translator = request_translator(given.body, given.model, has_stored_prompt=bool(given.options.prompt))
    translation = translator.translate()
    body = _with_header_fields(translation.body | {"requestMetadata": given.metadata}, http.headers)
    can_stream = given.model.spec.streams_tools or "toolConfig" not in body
    operation = "converse-stream" if translation.streams and can_stream else "converse"
    return replace(
        _converse_request(operation, given.model, body, given.options, http, caller),
        headers={},
        repairs=given.repairs + translation.repairs,
        response_format=OpenAiFormat(reply_translator(given.body, translation, http.id, int(time.time()))),
        reply_headers={"content-type": OpenAiFormat.stream_type} if translation.streams else {},
        user=given.user,
        amend=dropping_unbound_reasoning,
    )


def _text(value: object) -> str | None:
    return value if isinstance(value, str) else None


def any_model(name: str, models: ModelResolver) -> Model:
    """By one of Anthropic's names, or by the Bedrock id of any provider's model."""
    return models.find(name) if _PROVIDER_PREFIX.match(name) and "claude" not in name else models.named(name)


def _with_header_fields(body: Json, headers: Mapping[str, str]) -> Json:
    """Bedrock's own Chat Completions takes these in headers, which Converse would ignore. The body's own values win."""
    for name, value in headers.items():
        if name in _FIELDS_BY_HEADER:
            parent, child = _FIELDS_BY_HEADER[name]
            from_header = {child: value.lower() if child == "trace" else value}
            body = body | {parent: from_header | expect(body.get(parent, {}), dict, parent)}
        elif name.startswith(BEDROCK_HEADERS) and name != METADATA_HEADER:
            raise Invalid(f"{name[:80]!a}: this route does not take that header. Put Converse's field in the body.")
    return body


def _converse_request(
    operation: str, model: Model, body: Json, options: Options, http: HttpRequest, caller: Caller
) -> UpstreamRequest:
    body["requestMetadata"] = with_team(body.get("requestMetadata"), caller.team)
    request = UpstreamRequest(model, operation, forwarded(http.headers), options, ConverseMeter())
    if ":prompt/" in model.id:  # A prompt of Bedrock's own forbids the fields that planning would touch.
        if options.prompt:
            raise Invalid("cachegate-prompt: a stored prompt cannot be added to one from Bedrock's Prompt Management.")
        return replace(request, raw_body=dumps(body))
    return replace(request, plan_input=plan_input_of(caller.namespace, model, CONVERSE, body, options, http.headers))


def invoke(operation: str, http: HttpRequest, caller: Caller, models: ModelResolver) -> UpstreamRequest:
    model, raw = models.find(http.model_id), http.decoded_body()
    if body := anthropic.claude_body(model, raw):
        return _claude_request(operation, model, body, http, caller)
    options, headers = _invoke_options(http, caller, {})
    if options.prompt:
        raise Invalid("cachegate-prompt: through InvokeModel, a stored prompt needs a Claude model. Use Converse.")
    headers |= _require_ascii({name: http.headers[name] for name in ("content-type", "accept") if name in http.headers})
    return UpstreamRequest(model, operation, headers, options, InvokeMeter(), raw_body=raw)


def messages(http: HttpRequest, caller: Caller, models: ModelResolver) -> UpstreamRequest:
    body = json_body(http)
    model = models.named(expect(body.get("model"), str, "model"))
    expect(body.get("messages"), list, "messages")
    streams = body.get("stream") is not None and expect(body["stream"], bool, "stream")
    body, repairs = anthropic.from_anthropic_api(body, http.headers, model.spec)
    request = _claude_request("invoke-with-response-stream" if streams else "invoke", model, body, http, caller)
    return replace(request, repairs=repairs + request.repairs, response_format=ANTHROPIC)


def _claude_request(operation: str, model: Model, body: Json, http: HttpRequest, caller: Caller) -> UpstreamRequest:
    metadata = expect(body.get("requestMetadata") or {}, dict, "requestMetadata")
    options, headers = _invoke_options(http, caller, metadata)
    body, repairs = anthropic.without_refused(without(body, "requestMetadata"), model.spec)
    plan_input = plan_input_of(caller.namespace, model, MESSAGES, body, options, http.headers)
    user = _text(dig(body, "metadata", "user_id"))
    return UpstreamRequest(model, operation, headers, options, MessagesMeter(), plan_input, repairs=repairs, user=user)


def _invoke_options(http: HttpRequest, caller: Caller, in_body: Json) -> tuple[Options, dict[str, str]]:
    """InvokeModel takes `requestMetadata` only in a header, so one that came in the body is moved there."""
    metadata = header_metadata(http.headers) | in_body
    return read_options(caller.defaults, http.headers, metadata), bedrock_headers(http, metadata, caller)


def bedrock_headers(http: HttpRequest, metadata: Json, caller: Caller) -> dict[str, str]:
    """Bedrock's own headers, with `requestMetadata` as the header in which routes other than Converse take it."""
    for value in metadata.values():
        expect(value, str, "Each value of requestMetadata")
    return forwarded({**http.headers, METADATA_HEADER: ascii_json(with_team(metadata, caller.team))})


def forwarded(headers: Mapping[str, str]) -> dict[str, str]:
    """All of Bedrock's own headers, known to us or not: a guardrail whose header was dropped would not be applied."""
    return _require_ascii({name: value for name, value in headers.items() if name.startswith(BEDROCK_HEADERS)})


def _require_ascii(headers: dict[str, str]) -> dict[str, str]:
    """Anything else would be signed in one encoding and sent in another."""
    for name, value in headers.items():
        if not value.isascii():
            raise Invalid(f"{name} must be ASCII.")
    return headers


def json_body(http: HttpRequest) -> Json:
    return expect(loads(http.decoded_body()), dict, "The request body")
