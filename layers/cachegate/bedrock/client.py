"""Signed HTTP to Bedrock. Bodies go as they are, so fields that botocore has never heard of pass through.

Only a reused connection that turns out dead is retried: the caller's SDK retries already, and a call that is sent twice
may be billed twice.
"""

import time
from collections.abc import Generator, Iterator, Mapping
from dataclasses import dataclass
from itertools import chain
from typing import NamedTuple
from urllib.parse import quote

from botocore.credentials import Credentials

from cachegate.aws import AwsEndpoint, AwsReply, ConnectFailed
from cachegate.bedrock import events, frames
from cachegate.bedrock.call_errors import CallError, NotSent
from cachegate.bedrock.frames import Frame
from cachegate.hosts import LAMBDA

CONNECT_SECONDS = 5
IDLE_SECONDS = 240
"""NAT gateways and VPC endpoints forget a connection after 350 idle seconds, and tell neither end."""
STALE_SECONDS = 1
"""A reused connection that closes this soon, with no reply, had probably been closed before it was used."""


@dataclass(frozen=True)
class Endpoints:
    region: str
    runtime: str
    control: str
    ca_bundle: str | None = None


class _TimeLimit(NamedTuple):
    deadline: float
    silence: float
    message: str

    def next_wait(self) -> float:
        """The seconds that the next step may take."""
        if (left := self.deadline - time.monotonic()) <= 0:
            raise TimeoutError
        return min(self.silence, left)

    def error_for(self, error: OSError, unknown_attempts: int = 0) -> CallError:
        failure = CallError.of_status(408, self.message)
        if not isinstance(error, TimeoutError) and time.monotonic() < self.deadline:
            kind = NotSent if isinstance(error, ConnectFailed) else CallError
            failure = kind.of_status(503, "The gateway's connection to Bedrock failed before the reply was complete.")
        failure.unknown_attempts = unknown_attempts
        return failure


class BedrockResponse:
    def __init__(self, reply: AwsReply, limit: _TimeLimit, unknown_attempts: int) -> None:
        self._reply, self._limit = reply, limit
        self.status, self.headers = reply.status, reply.headers
        self._peeked: Iterator[Frame] | None = None
        self.unknown_attempts = unknown_attempts
        """How many times the request was sent before, with no reply."""

    def chunks(self) -> Generator[bytes, None, None]:
        """The body, as soon as each part of it arrives. Raises CallError if it is cut or late."""
        try:
            while True:
                if chunk := self._reply.take_body():
                    yield chunk
                if self._reply.complete:
                    return
                self._reply.receive(self._limit.next_wait())
        except OSError as error:
            raise self._limit.error_for(error) from error
        finally:
            self._reply.close()

    def frames(self) -> Iterator[Frame]:
        """A stream's events, in either framing. Raises CallError or BrokenStream if it breaks off."""
        is_text = self.headers.get("content-type", "").startswith(events.CONTENT_TYPE)
        return self._peeked or (events if is_text else frames).decode(self.chunks())

    def first_frame(self) -> Frame:
        """Waits for a stream's first event, which `frames` still gives."""
        if (first := next(rest := self.frames(), None)) is None:
            raise frames.BrokenStream("The stream had no event.")
        self._peeked = chain([first], rest)
        return first

    def close(self) -> None:
        """Hangs up, unless the whole reply has come. Bedrock would otherwise go on generating, and billing."""
        self._reply.close()

    def read(self) -> bytes:
        return b"".join(self.chunks())


class BedrockClient:
    def __init__(self, endpoints: Endpoints, credentials: Credentials, silence: float = LAMBDA.silence_seconds) -> None:
        self.region, self.silence, self._endpoints = endpoints.region, silence, endpoints
        self._runtime, self._control = (
            AwsEndpoint("bedrock", url, endpoints.region, credentials, endpoints.ca_bundle, IDLE_SECONDS)
            for url in (endpoints.runtime, endpoints.control)
        )

    def signing_with(self, credentials: Credentials) -> "BedrockClient":
        return BedrockClient(self._endpoints, credentials, self.silence)

    def invoke(
        self, model_id: str, operation: str, body: bytes, headers: Mapping[str, str], deadline: float
    ) -> BedrockResponse:
        """`deadline` is on the monotonic clock."""
        path = f"/model/{quote(model_id, safe='')}/{operation}"
        return self._send(self._runtime, "POST", path, body, {"content-type": "application/json", **headers}, deadline)

    def responses(self, body: bytes, headers: Mapping[str, str], deadline: float) -> BedrockResponse:
        headers = {"content-type": "application/json", **headers}
        return self._send(self._runtime, "POST", "/openai/v1/responses", body, headers, deadline)

    def apply_guardrail(self, identifier: str, version: str, body: bytes, deadline: float) -> BedrockResponse:
        path = f"/guardrail/{quote(identifier, safe='')}/version/{quote(version, safe='')}/apply"
        return self._send(self._runtime, "POST", path, body, {"content-type": "application/json"}, deadline)

    def inference_profile(self, profile_id: str, deadline: float) -> BedrockResponse:
        return self._send(self._control, "GET", f"/inference-profiles/{quote(profile_id, safe='')}", b"", {}, deadline)

    def data_retention(self, deadline: float) -> BedrockResponse:
        return self._send(self._control, "GET", "/data-retention", b"", {}, deadline)

    def _send(
        self, endpoint: AwsEndpoint, method: str, path: str, body: bytes, headers: Mapping[str, str], deadline: float
    ) -> BedrockResponse:
        limit = _TimeLimit(deadline, self.silence, _timeout_message(path.rpartition("/")[2]))
        began, sent = time.monotonic(), 0
        while True:
            reply = None
            try:
                seconds = limit.next_wait()
                sent += 1
                reply = endpoint.send(method, path, body, headers, min(CONNECT_SECONDS, seconds), seconds)
                while not reply.status:
                    reply.receive(limit.next_wait())
                return BedrockResponse(reply, limit, sent - 1)
            except OSError as error:
                if reply:
                    reply.close()
                stale = reply and reply.reused and not reply.began and time.monotonic() - began < STALE_SECONDS
                if not stale or sent > 1 or isinstance(error, TimeoutError):
                    raise limit.error_for(error, sent - isinstance(error, ConnectFailed)) from error
                endpoint.drop_connections()  # The other idle ones have probably been closed too.


def _timeout_message(operation: str) -> str:
    if operation.endswith("-stream"):
        return "Bedrock's stream stalled, or did not end in the time that the gateway has. Try again, or ask for less."
    advice = "Stream the call, or ask for less." if operation in ("converse", "invoke", "responses") else "Try again."
    return f"Bedrock did not answer in the time that the gateway has. {advice}"
