"""The gateway as an ASGI application. The core blocks, so each call has a thread; the event loop moves bytes.

A call keeps its one thread from authentication to its last event, so no call that has begun waits for a thread. A large
body is read only once the caller is known and the process has room for it.
"""

import asyncio
import gc
import json
import re
import sys
import time
import uuid
from collections.abc import Awaitable, Callable, Generator, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from dataclasses import replace
from io import BytesIO
from typing import Any

from cachegate import logs
from cachegate.bedrock.call_errors import CallError, call_error_of
from cachegate.deployment import Services
from cachegate.errors import Invalid
from cachegate.gateway.capacity import MAX_CALLS, Capacity
from cachegate.gateway.formats import ERROR_FORMATS
from cachegate.gateway.handlers import handle
from cachegate.gateway.http import HttpRequest, HttpResponse
from cachegate.hosts import Host
from cachegate.routes import (
    HEALTH_PATH,
    ROUTES,
    UNSERVED_ROUTES,
    ClientProtocol,
    GatewayRoute,
    is_admin_path,
    protocol_of,
)

Scope = dict[str, Any]
Message = dict[str, Any]
Receive = Callable[[], Awaitable[Message]]
Send = Callable[[Message], Awaitable[None]]

HEARTBEAT_SECONDS = 5.0
"""A stream is never silent for more than twice this."""
_UPLOAD_SECONDS, _DISCARD_SECONDS = 300, 10
_SMALL_BODY_BYTES = 64 * 1024
"""uvicorn buffers this much in any case, so it is read before the call has a thread."""
_MARGIN_SECONDS = 10
"""Kept back from the host's deadline, to record the call and tell the caller."""
_NO_ROUTE = (
    "The gateway has no such route. Check the method and the client's base URL: it ends in /v1 for OpenAI's clients, "
    "and has no path for Anthropic's and Bedrock's."
)
_NO_MANAGEMENT = "The container serves only the model routes. Use the API's URL for this one."


def _pattern(path: str) -> re.Pattern[str]:
    return re.compile(re.sub(r"{(\w+)(:path)?}", lambda name: f"(?P<{name[1]}>{'.*' if name[2] else '[^/]+'})", path))


_ROUTES = [(_pattern(route.path), route) for route in ROUTES]
_UNSERVED_ROUTES = [(_pattern(route.path), route) for route in UNSERVED_ROUTES]


class Gateway:
    def __init__(self, services: Services) -> None:
        self.services, self.capacity = services, Capacity(services.host.memory_mb)
        self.threads = ThreadPoolExecutor(MAX_CALLS, "call")
        self.calls = 0
        """Under way. Only the event loop changes it."""
        self.stopping = False
        self.out_of_time = False
        """The process is about to be killed, so each stream ends at its next event."""

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        method, path, headers = scope["method"], scope["path"], headers_of(scope)
        for pattern, route in _ROUTES:
            if route.method == ("GET" if method == "HEAD" else method) and (found := pattern.fullmatch(path)):
                http = _request(self.services.host, headers, found.groupdict())
                return await _Call(self, route, receive, send).serve(http)
        # Sent without reading the request, whose body may be a stream that never ends.
        return await send_whole(send, self._health() if path == HEALTH_PATH else _not_found(method, path, headers))

    def _health(self) -> HttpResponse:
        """A full process is healthy. Were it replaced, its calls would fall on the others."""
        status, body = (503, b'{"status":"stopping"}') if self.stopping else (200, b'{"status":"ok"}')
        headers = {"content-type": "application/json", "x-cachegate-host": self.services.host.name}
        return HttpResponse(status, headers, body)


class _Call:
    """One request. `_work` and `_admit` run on its thread, and hand the reply to the event loop through a queue."""

    def __init__(self, gateway: Gateway, route: GatewayRoute, receive: Receive, send: Send) -> None:
        self._gateway, self._route, self._receive, self._send = gateway, route, receive, send
        self._loop = asyncio.get_running_loop()
        self._queue: asyncio.Queue[Any] = asyncio.Queue()
        """The response, and for a stream its events and then None."""
        self._team, self._weight = "", 0
        self._length: int | None = None
        self._is_quiet = False

    async def serve(self, http: HttpRequest) -> None:
        gateway, length = self._gateway, http.headers.get("content-length", "")
        self._length = int(length) if length.isdecimal() else None
        try:
            if self._length is not None and self._length <= _SMALL_BODY_BYTES:
                http = replace(http, body=await read_body(self._receive, _SMALL_BODY_BYTES))
            if gateway.stopping or gateway.calls >= MAX_CALLS:
                raise gateway.capacity.refusal("is shutting down" if gateway.stopping else "is full")
            gateway.threads.submit(self._work, http)
        except Exception as error:
            return await self._refuse(http, ERROR_FORMATS[self._route.protocol].error(call_error_of(error)))
        gateway.calls += 1
        try:
            response: HttpResponse = await self._queue.get()
            if not isinstance(response.body, bytes):
                return await self._stream(response)
            if self._weight:
                return await send_whole(self._send, response)
        finally:
            gateway.calls -= 1
            if self._weight:
                gateway.capacity.give_back(self._team, self._weight)
        return await self._refuse(http, response)

    def _work(self, http: HttpRequest) -> None:
        response = handle(self._gateway.services, self._route.name, http, self._admit)
        self._loop.call_soon_threadsafe(self._queue.put_nowait, response)
        if not isinstance(response.body, bytes):
            self._pump(response.body)

    def _admit(self, http: HttpRequest, team: str) -> HttpRequest:
        """Gives the request its place in the process, and its body."""
        self._team, limit = team, http.host.max_body_bytes
        if (self._length or 0) > limit:
            return http
        self._make_room(self._length or 0)
        if (body := http.body) is None:
            reading = read_body(self._receive, limit, self._make_room)
            body = asyncio.run_coroutine_threadsafe(reading, self._loop).result()
        return replace(http, body=body, make_room=self._make_room)

    def _make_room(self, body_bytes: int) -> None:
        capacity = self._gateway.capacity
        if (more := capacity.weight(body_bytes) - self._weight) > 0:
            capacity.take(self._team, more)
            self._weight += more

    def _pump(self, events: Iterator[bytes]) -> None:
        """Reads to the end even if the client has left, because the call's usage comes last."""
        put, queue = self._loop.call_soon_threadsafe, self._queue
        try:
            for event in events:
                put(queue.put_nowait, event)
                if self._gateway.out_of_time and isinstance(events, Generator):
                    put(queue.put_nowait, events.throw(CallError.of_status(503, "The gateway is shutting down.")))
                    break
        except Exception as error:
            logs.failure("A stream failed unexpectedly", error)
        finally:
            put(queue.put_nowait, None)

    async def _stream(self, response: HttpResponse) -> None:
        await self._send(_start(response.status, response.headers))
        queue, more, heartbeats = self._queue, True, self._loop.create_task(self._fill_pauses(response.heartbeat))
        try:
            while more:
                events = [await queue.get()]
                events += [queue.get_nowait() for _ in range(queue.qsize())]  # All that have come go in one write.
                self._is_quiet, more, body = False, None not in events, b"".join(filter(None, events))
                await self._send({"type": "http.response.body", "body": body, "more_body": more})
        finally:
            heartbeats.cancel()

    async def _fill_pauses(self, heartbeat: bytes) -> None:
        while True:
            self._is_quiet = True
            await asyncio.sleep(HEARTBEAT_SECONDS)
            if self._is_quiet:
                self._queue.put_nowait(heartbeat)

    async def _refuse(self, http: HttpRequest, response: HttpResponse) -> None:
        """For a request that got no place. It no longer counts as a call, so no stranger can fill the process."""
        # Closing a connection that has unread data resets it, and the client would never read the refusal.
        unread = http.body is None and http.headers.get("connection", "").lower() == "close"
        await send_whole(self._send, response, more=unread)
        if unread:
            with suppress(TimeoutError):
                async with asyncio.timeout(_DISCARD_SECONDS):
                    while (await self._receive()).get("more_body"):
                        pass
            await self._send({"type": "http.response.body"})


def headers_of(scope: Scope) -> dict[str, str]:
    headers = {name.decode("latin-1"): value.decode("latin-1") for name, value in scope["headers"]}
    if "anthropic-beta" in headers:  # A list may come as one header line for each entry.
        betas = b",".join(value for name, value in scope["headers"] if name == b"anthropic-beta")
        headers["anthropic-beta"] = betas.decode("latin-1")
    return headers


def _request(host: Host, headers: dict[str, str], params: dict[str, str]) -> HttpRequest:
    """Without its body."""
    started, request_id, seconds = time.monotonic(), None, host.call_seconds
    if host.name == "lambda":  # Lambda Web Adapter overwrites these two headers. Elsewhere they are the caller's word.
        request_id = json.loads(headers.get("x-amzn-request-context", "{}")).get("requestId")
        if deadline_ms := json.loads(headers.get("x-amzn-lambda-context", "{}")).get("deadline"):
            seconds = deadline_ms / 1000 - time.time()
    request_id, deadline = request_id or str(uuid.uuid4()), started + seconds - _MARGIN_SECONDS
    return HttpRequest(request_id, params.get("model", ""), headers, None, started, deadline, params, host)


async def read_body(receive: Receive, limit: int, make_room: Callable[[int], None] | None = None) -> bytes | None:
    """None once it is past the limit. `make_room` is told the size so far, and may raise."""
    body = BytesIO()
    with suppress(TimeoutError):
        async with asyncio.timeout(_UPLOAD_SECONDS):
            while (message := await receive())["type"] == "http.request":
                body.write(message["body"])
                if body.tell() > limit:
                    return None
                if make_room:
                    make_room(body.tell())
                if not message.get("more_body"):
                    return body.getvalue()
    raise Invalid(f"The request was not sent whole within {_UPLOAD_SECONDS} seconds.")


async def send_whole(send: Send, response: HttpResponse, *, more: bool = False) -> None:
    assert isinstance(response.body, bytes)
    await send(_start(response.status, response.headers | {"content-length": str(len(response.body))}))
    await send({"type": "http.response.body", "body": response.body, "more_body": more})


def _start(status: int, headers: dict[str, str]) -> Message:
    lines = [(name.lower().encode("latin-1"), value.encode("latin-1")) for name, value in headers.items()]
    return {"type": "http.response.start", "status": status, "headers": lines}


def _not_found(method: str, path: str, headers: dict[str, str]) -> HttpResponse:
    """In the format of the path's protocol, or else of the client's."""
    protocol: ClientProtocol = protocol_of(path)
    message = _NO_MANAGEMENT if is_admin_path(path) else _NO_ROUTE
    if known := next((route for pattern, route in _UNSERVED_ROUTES if pattern.fullmatch(path)), None):
        protocol, message = known.protocol, known.message
    elif "anthropic-version" in headers:
        protocol = "anthropic"
    elif "x-stainless-lang" in headers or "openai" in headers.get("user-agent", "").lower():
        protocol = "openai"
    message = f"{method} {ascii(path[:200])[1:-1]}: {message}"
    return ERROR_FORMATS[protocol].error(CallError(404, "UnknownOperationException", message))


def tune_heap() -> None:
    """For a process that only serves, once it has started."""
    # Each thread that waits for the interpreter wakes this often. At the default 5 ms, hundreds use a core to do so.
    sys.setswitchinterval(0.05)
    gc.freeze()  # Otherwise a call now and then waits while the collector walks every module.
    gc.set_threshold(10_000)  # A long request is thousands of objects, and none of them is in a cycle.
    # glibc gives memory back to the system after each long request, and faults it in again for the next, until it has
    # seen one block this large freed.
    bytes(4 * 1024 * 1024)
