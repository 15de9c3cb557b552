"""Stands in for API Gateway: model routes go to the gateway application, and the rest to the admin handler."""

import asyncio
import threading
import uuid
from base64 import b64decode, b64encode
from collections.abc import Callable
from functools import cached_property, partial
from typing import Any
from urllib.parse import parse_qs

from cachegate.errors import Invalid
from cachegate.gateway.app import Gateway, Receive, Scope, Send, headers_of, read_body, send_whole
from cachegate.gateway.http import HttpResponse
from cachegate.hosts import LAMBDA
from cachegate.jsontext import Json, dumps
from cachegate.routes import is_admin_path

_CATCH_UP_SECONDS = 20


class Router:
    def __init__(self, gateway: Gateway) -> None:
        self._gateway, self._services = gateway, gateway.services
        # A Lambda instance has one event at a time, and Powertools' resolver relies on that.
        self._one_at_a_time = threading.Lock()

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if not is_admin_path(scope["path"]):
            return await self._gateway(scope, receive, send)
        try:
            body = await read_body(receive, LAMBDA.max_body_bytes)
        except Invalid as error:
            return await send_whole(send, _problem(400, "Bad Request", str(error)))
        if body is None:
            return await send_whole(send, _problem(413, "Content Too Large", "The limit is Lambda's, 6 MiB."))
        return await send_whole(send, await asyncio.to_thread(self._invoke, _event(scope, body)))

    @cached_property
    def _admin(self) -> Callable[[Json, Any], Json]:
        from cachegate.admin import app  # Its imports would double the time to start.
        from cachegate.gateway.dry_run import dry_run

        services = self._services
        return app.build(services.tables, services.authenticator, partial(dry_run, services), services.clock)

    def _invoke(self, event: Json) -> HttpResponse:
        if event["path"].startswith(("/v1/usage", "/v1/requests", "/v1/conversations")):
            self._services.activity.drain(_CATCH_UP_SECONDS)
        with self._one_at_a_time:
            result = self._admin(event, None)
        body = result.get("body") or ""
        headers = {name.lower(): ", ".join(values) for name, values in result["multiValueHeaders"].items()}
        body = b64decode(body) if result.get("isBase64Encoded") else body.encode()
        return HttpResponse(result["statusCode"], headers, body)


def _event(scope: Scope, body: bytes) -> Json:
    """A REST proxy event, which keeps the path's percent-encoding."""
    path, headers = scope["raw_path"].decode("latin-1"), headers_of(scope)
    query = parse_qs(scope["query_string"].decode("latin-1"), keep_blank_values=True)
    return {
        "resource": "/{proxy+}",
        "path": path,
        "httpMethod": scope["method"],
        "headers": headers,
        "multiValueHeaders": {name: [value] for name, value in headers.items()},
        "queryStringParameters": {name: values[-1] for name, values in query.items()} or None,
        "multiValueQueryStringParameters": query or None,
        "requestContext": {"requestId": str(uuid.uuid4()), "stage": "local", "path": path},
        "body": b64encode(body).decode() if body else None,
        "isBase64Encoded": bool(body),
    }


def _problem(status: int, title: str, detail: str) -> HttpResponse:
    problem = {"type": "about:blank", "title": title, "status": status, "detail": detail}
    return HttpResponse(status, {"content-type": "application/problem+json"}, dumps(problem))
