"""`cachegate.attach`: the engine in the caller's own process, on botocore's event hooks.

botocore still validates, signs, sends and retries each call. The hooks change its body after it is serialized, and read
the counts in its reply. Whatever fails in a hook is logged, and the call goes on without us.
"""

import inspect
import secrets
import threading
import time
from collections import Counter
from collections.abc import Callable, Mapping
from functools import cache
from io import BytesIO
from queue import SimpleQueue
from typing import Any, cast

from botocore.response import StreamingBody

from cachegate.dialects.replies import MessagesMeter
from cachegate.dialects.request import dig
from cachegate.engine.call import Engine
from cachegate.engine.records import outcome_headers
from cachegate.jsontext import Json
from cachegate.planning.catalogue import Catalogue
from cachegate.plugin.call import CALLER_HUNG_UP, REPLY_BROKE_OFF, BotoCall, despite_failure
from cachegate.plugin.options import default_options, take_options
from cachegate.plugin.stream import MeteredStream
from cachegate.plugin.table import MemoryTable
from cachegate.prompts.cache import PromptCache
from cachegate.storage.background_table import BackgroundTable
from cachegate.storage.table import Table
from cachegate.usage import counters
from cachegate.usage.views import Totals

_OPERATIONS = ("Converse", "ConverseStream", "InvokeModel", "InvokeModelWithResponseStream")
_CALL = "cachegate"
"""The key of our call in botocore's context for one request."""


@cache
def process_engine() -> Engine:
    """Attachments share it, so a program that makes a client for each request learns, and has one allowance."""
    table = cast(Table, MemoryTable(time.time))
    return Engine(BackgroundTable(table, remote=False), PromptCache(table), secrets.token_bytes(32), time.time)


class _ReadBody(StreamingBody):
    def set_socket_timeout(self, timeout: float) -> None:
        """The whole reply has arrived, so no read can wait."""


class Attachment:
    """What `cachegate.attach` returns. It is safe to share between threads, as its clients are."""

    def __init__(self, client: Any, keywords: Mapping[str, str | int | None]) -> None:
        self._defaults, self._events = default_options(keywords), _events_of(client)
        self._engine = process_engine()
        self._catalogue, self._attached = Catalogue.load(), True
        self._sums, self._lock = Counter[str](), threading.Lock()
        self._abandoned: SimpleQueue[BotoCall] = SimpleQueue()
        hooks: dict[str, Callable[..., object]] = {
            "before-parameter-build": self._begin,
            "before-call": self._prepare,
            "needs-retry": self._retry_without_points,
            "after-call": self._read_reply,
            "after-call-error": self._note_failure,
        }
        self._hooks = {f"{event}.bedrock-runtime.{name}": hooks[event] for event in hooks for name in _OPERATIONS}
        for event, hook in self._hooks.items():
            self._events.unregister(event, unique_id=_CALL + event)  # An earlier attachment gives way to this one.
            self._events.register(event, hook, unique_id=_CALL + event)

    def usage(self) -> Totals:
        """The totals of every call so far, with the names of `total` in the gateway's `GET /v1/usage`."""
        self._finish_abandoned()
        with self._lock:
            return counters.totals(self._sums.copy())

    def detach(self) -> None:
        """Later calls go as they are written. `usage` keeps its totals."""
        self._attached = False  # A client that a session has made has its own copy of the hooks.
        for event, hook in self._hooks.items():
            self._events.unregister(event, hook)

    def _begin(self, params: Json, model: Any, context: Json, **_: Any) -> None:
        if not self._attached:
            return
        options = take_options(params, self._defaults)
        with despite_failure():
            self._finish_abandoned()
            if isinstance(model_id := params.get("modelId"), str):
                context[_CALL] = BotoCall(
                    engine=self._engine,
                    model=self._catalogue.model(model_id),
                    operation=model.name,
                    streams=model.name.endswith("Stream"),
                    options=options,
                    region=context["client_region"],
                )

    def _prepare(self, params: Json, context: Json, **_: Any) -> None:
        if call := context.get(_CALL):
            with despite_failure():
                call.prepare(params)

    def _retry_without_points(self, request_dict: Json, response: Any, **_: Any) -> int | None:
        """Answers with the seconds to wait before another attempt, if there is to be one."""
        call = request_dict["context"].get(_CALL)
        if call and response and response[0].status_code != 200:
            with despite_failure():
                message = str(dig(response[1], "Error", "Message"))
                return 0 if call.retries_without_points(request_dict, response[0].status_code, message) else None
        return None

    def _read_reply(self, http_response: Any, parsed: Json, context: Json, **_: Any) -> None:
        if not (call := context.get(_CALL)):
            return
        status, headers = http_response.status_code, dig(parsed, "ResponseMetadata", "HTTPHeaders") or {}
        with despite_failure():
            headers |= call.plan_headers()
            if status == 200:
                call.meter.read_headers(headers)
                if call.blame_points:
                    call.blame_points()
        if status != 200:
            self._finish(call, status, dig(parsed, "Error", "Code"))
        elif call.streams:
            name = "stream" if "stream" in parsed else "body"
            parsed[name] = MeteredStream(parsed[name], call, self._finish, self._abandoned.put)
        else:
            call.note_first_byte()
            body = http_response.content if call.operation == "Converse" else self._claudes_reply(call, parsed)
            with despite_failure():
                if body:
                    call.read_whole(body)
            headers |= self._finish(call, status, None)

    def _claudes_reply(self, call: BotoCall, parsed: Json) -> bytes | None:
        """Its body has counts that its headers lack, so it is read here. The caller gets a copy to read."""
        if not isinstance(call.meter, MessagesMeter):
            return None
        try:
            body: bytes = parsed["body"].read()
        except Exception as error:  # The caller's own read would have raised the same.
            self._finish(call, REPLY_BROKE_OFF, type(error).__name__)
            raise
        parsed["body"] = _ReadBody(cast(Any, BytesIO(body)), len(body))
        return body

    def _note_failure(self, exception: Exception, context: Json, **_: Any) -> None:
        if call := context.get(_CALL):
            self._finish(call, REPLY_BROKE_OFF, type(exception).__name__)

    def _finish(self, call: BotoCall, status: int, error: str | None) -> dict[str, str]:
        """Returns the headers that give the call's outcome."""
        with despite_failure():
            record = call.finish(status, error)
            with self._lock:
                self._sums.update(counters.counts(record))
            return outcome_headers(record)
        return {}

    def _finish_abandoned(self) -> None:
        """The garbage collector only queues a stream that was dropped, since it may run while a lock is taken."""
        with self._lock:
            calls = [self._abandoned.get() for _ in range(self._abandoned.qsize())]
        for call in calls:
            self._finish(call, CALLER_HUNG_UP, "StreamAbandoned")


def _events_of(client: Any) -> Any:
    if hasattr(client, "client") and hasattr(client, "events"):
        return client.events
    service = getattr(getattr(getattr(client, "meta", None), "service_model", None), "service_name", None)
    if service != "bedrock-runtime" or inspect.iscoroutinefunction(client.close):
        raise TypeError('attach() takes a boto3.Session, or a client from boto3.client("bedrock-runtime").')
    return client.meta.events
