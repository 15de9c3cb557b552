"""The model calls that `doctor` makes. They go through boto3, so what passes here will work for a team."""

import os
import time
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import boto3
from botocore import UNSIGNED
from botocore.config import Config

from cachegate.planning.prices import Usage

SHORT_REPLY_TOKENS, LONG_REPLY_TOKENS = 8, 400

# Set here so that neither the key's defaults nor the team's reuse statistics decide whether the cache is written.
_OPTIONS = {"cachegate-cache": "manual", "cachegate-ttl": "5m", "cachegate-workload": "cachegate-doctor"}
# Unsigned, with the key added by hand, because botocore will not send a bearer token to a local server without TLS.
_CONFIG = Config(signature_version=UNSIGNED, retries={"total_max_attempts": 1}, connect_timeout=10, read_timeout=60)


class ConverseResult(NamedTuple):
    usage: Usage
    headers: Mapping[str, str]


class StreamResult(NamedTuple):
    headers: Mapping[str, str]
    events: int
    duration_ms: float
    """From the first event's arrival to the last's."""
    model_ms: float | None
    """Bedrock's own `latencyMs`. None if the stream ended before its metadata."""


class DoctorClient:
    """Calls one model through the gateway, and keeps each call's usage. Failures are botocore's exceptions."""

    def __init__(self, url: str, key: str, model_id: str) -> None:
        self.url, self._key, self._model_id = url.rstrip("/"), key, model_id
        self.usages: list[tuple[Usage, str | None]] = []
        """With the Region that served each call, if the gateway named it."""
        self.upstreams: list[str] = []
        """Those that may serve the model, once a reply has named them. None is named if there is only the default."""
        self._region: str | None = None

    def converse(self, system: str, question: str) -> ConverseResult:
        reply = self._client(self._key).converse(**self._request(system, question, SHORT_REPLY_TOKENS))
        return ConverseResult(self._record_usage(reply.get("usage", {})), reply["ResponseMetadata"]["HTTPHeaders"])

    def converse_stream(self, system: str, question: str) -> StreamResult:
        reply = self._client(self._key).converse_stream(**self._request(system, question, LONG_REPLY_TOKENS))
        arrivals, model_ms = [], None
        for event in reply["stream"]:
            arrivals.append(time.monotonic() * 1000)
            if metadata := event.get("metadata"):
                self._record_usage(metadata.get("usage", {}))
                model_ms = metadata.get("metrics", {}).get("latencyMs", 0)
        duration_ms = arrivals[-1] - arrivals[0] if arrivals else 0
        return StreamResult(reply["ResponseMetadata"]["HTTPHeaders"], len(arrivals), duration_ms, model_ms)

    def count_input_tokens(self, system_texts: Sequence[str], user_texts: Sequence[str]) -> int:
        """Send each text as a block of its own, with no cache point. Newer models do not answer CountTokens."""
        reply = self._client(self._key).converse(
            modelId=self._model_id,
            system=[{"text": text} for text in system_texts],
            messages=[{"role": "user", "content": [{"text": text} for text in user_texts]}],
            inferenceConfig={"maxTokens": SHORT_REPLY_TOKENS},
            requestMetadata=_OPTIONS,
        )
        return self._record_usage(reply.get("usage", {})).prompt

    def send(self, body: Mapping[str, Any]) -> str:
        """Sends a Converse body, and returns the reply's stop reason."""
        reply = self._client(self._key).converse(modelId=self._model_id, requestMetadata=_OPTIONS, **body)
        self._record_usage(reply.get("usage", {}))
        return str(reply.get("stopReason"))

    def call_upstream(self, name: str) -> str:
        """Returns its data retention mode, which only the gateway has the role to read."""
        reply = self._client(self._key).converse(
            modelId=self._model_id,
            messages=[{"role": "user", "content": [{"text": "Hello"}]}],
            inferenceConfig={"maxTokens": SHORT_REPLY_TOKENS},
            requestMetadata=_OPTIONS | {"cachegate-upstream": name},
        )
        self._record_usage(reply.get("usage", {}))
        return str(reply["ResponseMetadata"]["HTTPHeaders"].get("x-cachegate-retention", "unknown"))

    def call_with_wrong_key(self) -> None:
        self._client("not-a-key").converse(**self._request("Be brief.", "Hello", 1))

    def call_with_wrong_option(self) -> None:
        wrong = {"requestMetadata": _OPTIONS | {"cachegate-ttl": "never"}}
        self._client(self._key).converse(**self._request("Be brief.", "Hello", 1) | wrong)

    def call_wrong_route(self) -> None:
        self._client(self._key).list_async_invokes()

    def _client(self, key: str) -> Any:
        verify = os.environ.get("CACHEGATE_CA_BUNDLE") or None
        client = boto3.client("bedrock-runtime", "us-east-1", endpoint_url=self.url, verify=verify, config=_CONFIG)
        bearer = {"Authorization": f"Bearer {key}"}
        client.meta.events.register("before-send", lambda request, **_: request.headers.update(bearer))
        client.meta.events.register(
            "after-call", lambda http_response, **_: self._note_upstreams(http_response.headers)
        )
        return client

    def _note_upstreams(self, headers: Mapping[str, str]) -> None:
        self._region = headers.get("x-cachegate-upstream", "").partition("/")[0] or None
        self.upstreams = self.upstreams or headers.get("x-cachegate-upstreams", "").replace(",", " ").split()

    def _request(self, system: str, question: str, tokens: int) -> dict[str, Any]:
        return {
            "modelId": self._model_id,
            "system": [{"text": system}, {"cachePoint": {"type": "default"}}],
            "messages": [{"role": "user", "content": [{"text": question}]}],
            "inferenceConfig": {"maxTokens": tokens},
            "requestMetadata": _OPTIONS,
        }

    def _record_usage(self, counts: Mapping[str, int]) -> Usage:
        usage = Usage(
            input=counts.get("inputTokens", 0),
            read=counts.get("cacheReadInputTokens", 0),
            write_5m=counts.get("cacheWriteInputTokens", 0),
            output=counts.get("outputTokens", 0),
        )
        self.usages.append((usage, self._region))
        return usage
