"""POST /v1/embeddings. A batch is one call in limits and usage, however many requests to Bedrock it takes."""

import random
import threading
import time
from collections.abc import Mapping
from concurrent.futures import ThreadPoolExecutor

from msgspec import Raw

from cachegate.bedrock.client import BedrockClient, BedrockResponse
from cachegate.bedrock.models import ModelResolver
from cachegate.dialects.embeddings import EmbeddingRequest
from cachegate.dialects.replies import InvokeMeter
from cachegate.errors import Invalid
from cachegate.gateway.formats import BedrockFormat
from cachegate.gateway.headers import raise_for_status
from cachegate.gateway.http import HttpRequest
from cachegate.gateway.readers import UpstreamRequest, bedrock_headers, read_openai
from cachegate.teams.authenticator import Caller

_TOKENS_HEADER = "x-amzn-bedrock-input-token-count"
_BYTES_A_NUMBER = 8
"""A number of the reply takes as much memory as this many bytes of a request."""
_REQUESTS_AT_ONCE = 8
_THROTTLE_WAITS = (0.2, 1, 3)
"""The most seconds before each further try. The caller's own retry would pay for the finished parts again."""


def embeddings(http: HttpRequest, caller: Caller, models: ModelResolver) -> UpstreamRequest:
    given = read_openai(http, caller, models)
    if given.options.prompt:
        raise Invalid("cachegate-prompt: an embedding model takes no stored prompt.")
    request, body = EmbeddingRequest(given.body, given.model), http.decoded_body()
    http.make_room(len(body) + _BYTES_A_NUMBER * request.numbers)
    batch = _Batch(request, given.model.id)
    return UpstreamRequest(
        given.model,
        "invoke",
        bedrock_headers(http, given.metadata, caller),
        given.options,
        batch.meter,
        raw_body=body,
        response_format=batch,
        user=given.user,
        send=batch.send,
    )


class _Batch(BedrockFormat):
    """Keeps what each part gave, so that a failed call is still booked, and the next upstream gets only the rest."""

    def __init__(self, request: EmbeddingRequest, model_id: str) -> None:
        self.meter = InvokeMeter()
        self._request, self._model_id = request, model_id
        self._last = len(request.parts) - 1
        self._vectors: dict[int, list[Raw]] = {}
        self._counts: list[str] = []

    def send(self, bedrock: BedrockClient, _: bytes, headers: Mapping[str, str], deadline: float) -> BedrockResponse:
        """Finishes every part but the last. That one's response is returned unread, with the tokens of them all."""
        failed = threading.Event()

        def invoke(part: int) -> BedrockResponse:
            waits = list(_THROTTLE_WAITS) if self._last else []
            while True:
                response = bedrock.invoke(self._model_id, "invoke", self._request.body(part), headers, deadline)
                if response.status != 429 or not waits or failed.is_set():
                    self._counts.append(raise_for_status(response).headers.get(_TOKENS_HEADER, ""))
                    return response
                response.read()
                time.sleep(waits.pop(0) * random.uniform(0.5, 1))

        def finish(part: int) -> None:
            try:
                if not failed.is_set():
                    self._vectors[part] = self._request.vectors(part, invoke(part).read())
            except Exception:
                failed.set()
                raise

        try:
            with ThreadPoolExecutor(_REQUESTS_AT_ONCE, "embed") as threads:
                list(threads.map(finish, [part for part in range(self._last) if part not in self._vectors]))
            response = invoke(self._last)
        finally:
            known = self._counts and all(map(str.isdecimal, self._counts))
            total = {_TOKENS_HEADER: str(sum(map(int, self._counts))) if known else ""}
            self.meter.read_headers(total)
        response.headers |= total
        return response

    def body(self, raw: bytes) -> bytes:
        self._vectors[self._last] = self._request.vectors(self._last, raw)
        vectors = [vector for _, part in sorted(self._vectors.items()) for vector in part]
        return self._request.reply(vectors, self.meter.usage.input if self.meter.usage else None)
