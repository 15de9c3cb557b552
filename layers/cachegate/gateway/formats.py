"""How each family of clients expects errors and streams to look."""

import re
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Protocol

from cachegate.bedrock import frames
from cachegate.bedrock.call_errors import CallError
from cachegate.bedrock.frames import Frame
from cachegate.dialects.openai.reply import ReplyTranslator
from cachegate.dialects.replies import chunk_bytes, parse_event
from cachegate.dialects.request import dig
from cachegate.errors import Unavailable
from cachegate.gateway.http import HttpResponse
from cachegate.jsontext import Json, dumps
from cachegate.routes import ClientProtocol


@dataclass(frozen=True, slots=True)
class ErrorFormat:
    """How one protocol reports errors. The route decides it, so it is known even if the body cannot be read."""

    id_header: str
    """Where its SDKs look for a request's id."""
    envelope: Callable[[CallError], Json]
    statuses: Mapping[int, int]
    """The statuses that its SDKs know by another number."""
    type_header: str | None = None

    def error(self, error: CallError) -> HttpResponse:
        headers = {"content-type": "application/json", **error.headers}
        if self.type_header:
            headers[self.type_header] = error.type
        if error.status == 408:  # The call is still running and being billed, and another try would time out too.
            headers["x-should-retry"] = "false"
        return HttpResponse(self.statuses.get(error.status, error.status), headers, dumps(self.envelope(error)))


class ResponseFormat(Protocol):
    """Writes the reply to a call that Bedrock has begun to answer."""

    stream_type: str
    heartbeat: bytes

    def body(self, raw: bytes) -> bytes:
        """A whole reply of Bedrock's, as the client expects it."""

    def event(self, frame: Frame) -> bytes: ...

    def stream_error(self, error: CallError, frame: Frame | None) -> bytes:
        """`frame` is Bedrock's exception frame, or None if the gateway found the error."""


class BedrockFormat:
    stream_type = frames.CONTENT_TYPE
    heartbeat = b""

    def body(self, raw: bytes) -> bytes:
        return raw

    def event(self, frame: Frame) -> bytes:
        return frame.raw

    def stream_error(self, error: CallError, frame: Frame | None) -> bytes:
        kind = "internalServerException" if error.status == 500 else "modelStreamErrorException"
        headers = {":exception-type": kind, ":content-type": "application/json", ":message-type": "exception"}
        return frame.raw if frame else frames.encode(headers, dumps({"message": error.message}))


class AnthropicFormat:
    stream_type = "text/event-stream"
    heartbeat = b'event: ping\ndata: {"type":"ping"}\n\n'

    def body(self, raw: bytes) -> bytes:
        return raw

    def event(self, frame: Frame) -> bytes:
        if frame.event != "chunk":
            return b""
        data = chunk_bytes(parse_event(frame.payload))
        if not isinstance(name := dig(parse_event(data), "type"), str) or not name.isprintable():
            return b""
        # Outside a string, where JSON forbids it, a line break is only white space; in an event it would end the field.
        return b"event: %s\ndata: %s\n\n" % (name.encode(), data.translate(None, b"\r\n"))

    def stream_error(self, error: CallError, frame: Frame | None) -> bytes:
        return b"event: error\ndata: %s\n\n" % dumps(_anthropic_envelope(error))


class OpenAiFormat:
    """One call's reply, translated from Converse's."""

    stream_type = "text/event-stream"
    heartbeat = b": ping\n\n"

    def __init__(self, translator: ReplyTranslator) -> None:
        self._translator, self._done = translator, False
        self._events: list[Json] = []
        """Those made from the present frame. If it then fails, they still go ahead of the error."""

    def body(self, raw: bytes) -> bytes:
        return self._translator.whole(raw)

    def event(self, frame: Frame) -> bytes:
        if self._done:
            return b""
        self._done = frame.event == "metadata"
        try:
            self._events.extend(self._translator.events(frame.event, parse_event(frame.payload)))
        except Unavailable as error:
            raise CallError.of_status(error.status, str(error)) from None
        events, self._events = self._events, []
        return self._translator.framed(events, is_last=self._done)

    def stream_error(self, error: CallError, frame: Frame | None) -> bytes:
        return self._translator.framed([*self._events, *self._translator.failed(openai_envelope(error)["error"])])


BEDROCK, ANTHROPIC = BedrockFormat(), AnthropicFormat()

_ANTHROPIC_TYPES = {
    401: "authentication_error",
    403: "permission_error",
    404: "not_found_error",
    408: "timeout_error",
    413: "request_too_large",
    424: "api_error",
    429: "rate_limit_error",
    503: "overloaded_error",
}
_OPENAI_TYPES = {
    401: ("authentication_error", "invalid_api_key"),
    403: ("permission_error", None),
    424: ("server_error", None),
    429: ("rate_limit_error", "rate_limit_exceeded"),
}
_LEADING_FIELD = re.compile(r"([a-z][\w.]*)(: | must )")
"""Finds `param`: the gateway's own error messages begin with the field that they are about."""
_TOO_LONG = re.compile("(input|prompt) is too long", re.IGNORECASE)


def _bedrock_envelope(error: CallError) -> Json:
    """The type goes in the body too, in case something on the way renames its header."""
    return {**error.fields, "message": error.message, "__type": error.type}


def _anthropic_envelope(error: CallError) -> Json:
    kind = _ANTHROPIC_TYPES.get(error.status, "invalid_request_error" if error.status < 500 else "api_error")
    details = {"details": error.fields["details"]} if "details" in error.fields else {}
    return {"type": "error", "error": {"type": kind, "message": error.message, **details}}


def openai_envelope(error: CallError) -> Json:
    kind, code = _OPENAI_TYPES.get(
        error.status, ("invalid_request_error" if error.status < 500 else "server_error", None)
    )
    field = found[1] if (found := _LEADING_FIELD.match(error.message)) else None
    if error.type == "ServiceQuotaExceededException":
        kind = code = "insufficient_quota"
    elif field == "model" and error.status == 404:
        code = "model_not_found"
    elif error.status == 400 and _TOO_LONG.search(error.message):
        code = "context_length_exceeded"  # Frameworks shorten the history when they see this code.
    return {"error": {"message": error.message, "type": kind, "param": field, "code": code}}


ERROR_FORMATS: dict[ClientProtocol, ErrorFormat] = {
    "bedrock": ErrorFormat("x-amzn-requestid", _bedrock_envelope, {401: 403}, type_header="x-amzn-errortype"),
    # These SDKs do not retry Bedrock's 424, and Anthropic's know an overloaded model as 529.
    "anthropic": ErrorFormat("request-id", _anthropic_envelope, {424: 502, 503: 529}),
    "openai": ErrorFormat("x-request-id", openai_envelope, {424: 502}),
}
