"""An error on its way to the caller, whether Bedrock or the gateway raised it."""

import re
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Self

from cachegate import errors, logs
from cachegate.jsontext import Json, loads

_STATUSES = {
    "ValidationException": 400,
    "AccessDeniedException": 403,
    "ResourceNotFoundException": 404,
    "ModelTimeoutException": 408,
    "ModelStreamErrorException": 424,
    "ThrottlingException": 429,
    "InternalServerException": 500,
    "ServiceUnavailableException": 503,
}
_TYPES = {status: name for name, status in _STATUSES.items()} | {401: "AccessDeniedException"}
_MODEL_MAY_HAVE_RUN = (408, 424, 504)
_ABOUT_OUR_CREDENTIALS = re.compile(
    "Signature|ExpiredToken|UnrecognizedClient|InvalidClientToken|MissingAuthentication"
)


@dataclass(eq=False)
class CallError(Exception):
    status: int
    type: str
    """As Bedrock names it."""
    message: str
    headers: dict[str, str] = field(default_factory=dict)
    fields: Json = field(default_factory=dict)
    """Whatever else Bedrock's error body had."""
    recorded_as: str | None = None
    """Its name in the call's record, where `type` would pass it off as Bedrock's."""
    unknown_attempts: int = 0
    """How many of the attempts that ended in it may have been billed."""

    @classmethod
    def of_status(cls, status: int, message: str) -> Self:
        fallback = "InternalServerException" if status >= 500 else "ValidationException"
        return cls(status, _TYPES.get(status, fallback), message)

    @classmethod
    def of_request_error(cls, error: errors.RequestError) -> Self:
        failure = cls.of_status(error.status, str(error))
        if isinstance(error, errors.RateLimited):
            failure.headers["retry-after"], failure.recorded_as = str(error.retry_after), "RateLimited"
        if isinstance(error, errors.OverBudget):
            failure.type = "ServiceQuotaExceededException"
        return failure

    @classmethod
    def of_reply(cls, status: int, headers: Mapping[str, str], body: bytes) -> Self:
        # A redirect, say, is some proxy's doing. An SDK would follow it, or take it for an empty success.
        failure = cls.of_status(status if 400 <= status < 600 else 503, f"Bedrock answered with status {status}.")
        failure._read(body)
        named = headers.get("x-amzn-errortype") or str(failure.fields.get("__type", "")).rpartition("#")[2]
        failure.type = _type(named.partition(":")[0], failure.type)
        if _ABOUT_OUR_CREDENTIALS.search(failure.type):
            # Relayed, it would seem to be about the caller's key, and AWS's words can quote our session token.
            logs.warning("Bedrock refused the gateway's own AWS credentials", error=failure.type)
            return cls.of_status(500, f"Bedrock refused the gateway's own AWS credentials ({failure.type}).")
        # A 5xx that Bedrock did not name is a proxy's, behind which the model may have run.
        failure.unknown_attempts = int(status in _MODEL_MAY_HAVE_RUN or (status >= 500 and not named))
        failure.headers = {name: value for name, value in headers.items() if name == "retry-after"}
        return failure

    @classmethod
    def of_frame(cls, name: str, payload: bytes) -> Self:
        kind = _type(name[:1].upper() + name[1:], "InternalServerException")
        failure = cls(_STATUSES.get(kind, 500), kind, "Bedrock ended the stream with an error.")
        failure._read(payload)
        return failure

    @classmethod
    def of_broken_stream(cls) -> Self:
        return cls.of_status(503, "Bedrock's stream broke off before its end.")

    def _read(self, body: bytes) -> None:
        with suppress(errors.Invalid):
            if isinstance(fields := loads(body), dict):
                self.fields = fields
                inner = fields["error"] if isinstance(fields.get("error"), dict) else fields  # As OpenAI's routes do.
                self.message = str(inner.get("message") or inner.get("Message") or self.message)


class NotSent(CallError):
    """No connection could be made, or a role could not be assumed, so Bedrock has not had the request."""


def call_error_of(error: Exception, request_id: str | None = None) -> CallError:
    if isinstance(error, CallError):
        return error
    if isinstance(error, errors.RequestError):
        return CallError.of_request_error(error)
    logs.failure("A call failed unexpectedly", error, request_id=request_id)
    return CallError.of_status(500, "The gateway failed. Its log has the details.")


def _type(name: str, fallback: str) -> str:
    """It goes into a header and a record."""
    return name if re.fullmatch(r"[\w.]{1,80}", name, re.ASCII) else fallback
