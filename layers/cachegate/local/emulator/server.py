"""The emulator: takes each request through signing, validation, faults and the cache, and totals the usage."""

import json
import re
import threading
import time
from collections import deque
from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, Self
from urllib.parse import unquote

from cachegate.jsontext import Json, dumps
from cachegate.local.emulator import billing, operations, replies, signatures
from cachegate.local.emulator.cache import Cache
from cachegate.local.emulator.errors import BedrockError
from cachegate.local.emulator.faults import Fault, Faults, counts_to_report
from cachegate.local.emulator.models import Target, resolve
from cachegate.local.emulator.replies import Reply
from cachegate.local.emulator.rules import Rules
from cachegate.local.emulator.transport import LAST_CHUNK, Connection, RawHttpServer, chunked, head
from cachegate.local.emulator.usage import Usage

_MODEL_ROUTE = re.compile(r"POST /model/([^/]+)/(converse(?:-stream)?|invoke(?:-with-response-stream)?|count-tokens)")
_GUARDRAIL_ROUTE = re.compile(r"POST /guardrail/([^/]+)/version/([^/]+)/apply")
_PROFILE_ROUTE = re.compile(r"GET /inference-profiles/([^/]+)")
_RESPONSES_ROUTE, _RETENTION_ROUTE = "POST /openai/v1/responses", "GET /data-retention"
_POLL_SECONDS = 0.05
_EVENTS_BEFORE_A_BREAK = 2
_COMPACTION = Usage(input=150_000, output=3000)


@dataclass
class Received:
    """A request, listed as soon as it arrives. `status` is None until the reply starts, `usage` if no model ran."""

    path: str
    headers: dict[str, str]
    body: bytes
    status: int | None = None
    usage: Usage | None = None

    @property
    def json(self) -> Any:
        return json.loads(self.body)


class Emulator:
    """A context manager that serves on a free port of 127.0.0.1.

    `profiles` maps application profile ARNs to model ids. With `credentials`, an access key and its secret, signatures
    are verified. `event_delay` is the pause in seconds between the events of a stream. `first_byte_delay` is how long a
    model call takes to begin its answer; what it writes to the cache can be read only from then on.
    `retention` is the account's data retention mode, or None if the caller may not ask for it.
    """

    def __init__(
        self,
        *,
        clock: Callable[[], float] = time.time,
        rules: Rules | None = None,
        profiles: Mapping[str, str] | None = None,
        keep: int = 0,
        credentials: tuple[str, str] | None = None,
        event_delay: float = 0,
        first_byte_delay: float = 0,
        retention: str | None = "inherit",
    ) -> None:
        self.retention = retention
        self._clock = clock
        self._rules = rules or Rules()
        self._profiles = profiles or {}
        self._credentials = credentials
        self._event_delay = event_delay
        self._first_byte_delay = first_byte_delay
        self._cache = Cache(self._rules)
        self._unread = billing.UnreadWrites()
        self._faults = Faults()
        self._received: deque[Received] = deque(maxlen=keep)
        self._lock = threading.Lock()
        self._stopped = threading.Event()
        self.totals = Usage()
        """The usage that replies have reported."""
        self.billed = Usage()
        """The usage of every call that a model ran, including what a broken reply never reported."""

    def __enter__(self) -> Self:
        self._server = RawHttpServer(self._respond)
        self.url = f"http://127.0.0.1:{self._server.server_address[1]}"
        threading.Thread(target=self._server.serve_forever, args=[_POLL_SECONDS], daemon=True).start()
        return self

    def __exit__(self, *_: object) -> None:
        self._server.shutdown()
        self._server.server_close()
        self._server.hang_up(idle_only=False)
        self._stopped.set()

    @property
    def received(self) -> list[Received]:
        with self._lock:
            return list(self._received)

    @property
    def entries(self) -> int:
        """How many cache entries there are."""
        return len(self._cache)

    @property
    def unread_premium(self) -> float:
        """The dollars paid above the input price for cache writes that no later call has read."""
        return self._unread.usd

    def inject(self, *faults: Fault) -> None:
        """Queues faults: each applies to one model call, in turn."""
        self._faults.queue(faults)

    def inject_at_random(self, rates: Mapping[Fault, float], seed: int = 0) -> None:
        """From now on each fault applies to the given share of model calls. An empty mapping ends that."""
        self._faults.set_rates(rates, seed)

    def close_idle_connections(self) -> None:
        self._server.hang_up(idle_only=True)

    def _respond(self, connection: Connection, body: bytes) -> None:
        request = Received(connection.path, {name.lower(): value for name, value in connection.headers.items()}, body)
        route = f"{connection.command} {request.path.partition('?')[0]}"
        if route != _RETENTION_ROUTE:
            with self._lock:
                self._received.append(request)
        try:
            signatures.check(connection.command, request.path, request.headers, body, self._credentials)
            if route == _RESPONSES_ROUTE:
                self._call_model(connection, request, *operations.read_responses_call(body, self._profiles))
                return
            if route == _RETENTION_ROUTE:
                if self.retention is None:
                    raise BedrockError("User is not authorized to perform: bedrock:GetAccountDataRetention", 403)
                result = {"mode": self.retention}
            elif found := _PROFILE_ROUTE.fullmatch(route):
                result = operations.get_inference_profile(unquote(found[1]), self._profiles)
            elif found := _GUARDRAIL_ROUTE.fullmatch(route):
                result = operations.apply_guardrail(unquote(found[1]), found[2], body)
            elif not (found := _MODEL_ROUTE.fullmatch(route)):
                raise BedrockError("Unknown operation", 404, "UnknownOperationException")
            elif found[2] == "count-tokens":
                result = operations.count_tokens(resolve(unquote(found[1]), self._profiles), body, self._rules)
            else:
                self._call_model(connection, request, found[2], resolve(unquote(found[1]), self._profiles))
                return
            request.status, reply = 200, _buffered(200, result, {})
        except BedrockError as error:
            error_type = f"{error.name}:http://internal.amazon.com/coral/com.amazon.bedrock/"
            request.status = error.status
            if route == _RESPONSES_ROUTE:
                reply = _buffered(error.status, {"error": {"message": str(error), "code": error.name}}, {})
            else:
                reply = _buffered(error.status, {"message": str(error)}, {"x-amzn-ErrorType": error_type})
        connection.send(reply, last=True)

    def _call_model(self, connection: Connection, request: Received, operation: str, target: Target) -> None:
        stream = operation.endswith("stream")
        fault = self._faults.draw()
        kind = fault.kind if fault else None
        if fault and (kind in ("throttle", "internal-error", "unavailable") or (kind == "stream-error" and not stream)):
            raise fault.error()
        call = operations.read_call(
            operation, target, request.body, request.headers, self._rules, fault.content if fault else None
        )
        if fault and kind == "refuse-points" and call.prompt.marked:
            raise fault.error()
        if kind == "forget":
            self._cache.clear()

        target = billing.with_tier(target, operation, request.headers, request.body, full=kind == "tier-full")
        price = partial(billing.priced, target=target, region=billing.signed_region(request.headers))
        lookup = self._cache.look_up(call.prompt, call.prefixes, target.model, self._clock())
        request.usage = price(replace(lookup.usage, output=call.answer.tokens))
        counts, reported = counts_to_report(request.usage, kind)
        opening = reported and price(replace(lookup.usage, output=replies.OPENING_OUTPUT))
        if counts and kind == "compaction" and call.render is replies.messages:
            counts["compaction"] = compaction = price(_COMPACTION)
            request.usage = reported = request.usage.plus(compaction)
        reply = call.render(call.answer, counts, target, stream)
        with self._lock:
            self.billed = self.billed.plus(request.usage)
        if fault and kind == "hang" and (fault.after is None or not stream):
            self._hang(fault)
        self._stopped.wait(self._first_byte_delay)
        self._cache.store(lookup)
        self._unread.add(lookup, price)
        if kind == "drop":
            connection.close_connection = True
            return
        request.status = 200

        if stream:
            self._stream(connection, reply, opening if reply.opens_with_usage else None, reported, fault)
        elif kind == "cut":
            cut = _buffered(200, reply.body, reply.headers)[: -len(dumps(reply.body)) // 2]
            self._send(connection, cut, None if call.render is replies.converse else reported, last=False)
        else:
            self._send(connection, _buffered(200, reply.body, reply.headers), reported)
        if kind == "cut":
            connection.close_connection = True
        if kind == "close-idle":
            self.close_idle_connections()

    def _stream(
        self, connection: Connection, reply: Reply, opening: Usage | None, final: Usage | None, fault: Fault | None
    ) -> None:
        """`opening` is the usage that the first event reports, and `final` what the first closing one does."""
        events, fault_at = reply.events + reply.closing, None
        if fault and fault.kind == "no-stop-reason":
            events = [event for event in events if event is not reply.stop]
        elif fault and fault.after is not None:
            fault_at = min(fault.after, len(events) - 1)
        elif fault and fault.kind != "hang":
            fault_at = len(reply.events) if fault.kind == "end-early" else _EVENTS_BEFORE_A_BREAK
        reports = {0: opening, events.index(next(e for e in reply.closing if e in events)): final}

        unsent = head(200, reply.stream_type, {"Transfer-Encoding": "chunked", **reply.headers})
        so_far = counted = Usage()

        def flush(more: bytes = b"", *, last: bool = False) -> None:
            nonlocal unsent, counted
            self._send(connection, unsent + more, so_far.plus(counted, -1), last=last)
            unsent, counted = b"", so_far

        for index, event in enumerate(events):
            if index and self._event_delay:
                flush()
                self._stopped.wait(self._event_delay)
            match fault if index == fault_at else None:
                case Fault("hang") as hang:
                    flush()
                    self._hang(hang)
                case Fault("cut"):
                    return flush(chunked(event[: len(event) // 2]))
                case Fault("end-early"):
                    return flush(LAST_CHUNK, last=True)
                case Fault("stream-error") as failure:
                    error = failure.error()
                    name = "ModelStreamErrorException" if error.status == 424 else error.name
                    return flush(chunked(reply.exception(name, str(error))) + LAST_CHUNK, last=True)
            unsent, so_far = unsent + chunked(event), reports.get(index) or so_far
        return flush(LAST_CHUNK, last=True)

    def _send(self, connection: Connection, data: bytes, reported: Usage | None, *, last: bool = True) -> None:
        """Totals the usage in `data` before sending it, so that a client that has its reply finds it in the totals."""
        if connection.abandoned():
            raise ConnectionAbortedError
        self._add_to_totals(reported, 1)
        try:
            connection.send(data, last=last)
        except OSError:
            self._add_to_totals(reported, -1)
            raise

    def _add_to_totals(self, usage: Usage | None, times: int) -> None:
        if usage:
            with self._lock:
                self.totals = self.totals.plus(usage, times)

    def _hang(self, fault: Fault) -> None:
        deadline = time.monotonic() + (float("inf") if fault.seconds is None else fault.seconds)
        while not self._stopped.is_set() and (left := deadline - time.monotonic()) > 0:
            if (fault.until or self._stopped).wait(min(left, _POLL_SECONDS)):
                return


def _buffered(status: int, body: Json, headers: Mapping[str, str]) -> bytes:
    data = dumps(body)
    return head(status, "application/json", {"Content-Length": len(data), **headers}) + data
