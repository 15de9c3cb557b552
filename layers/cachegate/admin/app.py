"""The admin function: the management routes and the console, as a handler of API Gateway's REST proxy events."""

import base64
import codecs
import re
import time
from collections.abc import Callable, Mapping
from functools import cache
from typing import Any
from urllib.parse import unquote

from aws_lambda_powertools.event_handler import APIGatewayRestResolver, Response
from aws_lambda_powertools.utilities.data_classes import APIGatewayProxyEvent

from cachegate import jsontext, logs
from cachegate.admin import calls, console, identity, openapi, planning, prompts, usage
from cachegate.admin.routing import AdminRequest, DryRun, Route
from cachegate.errors import Forbidden, Invalid, RateLimited, RequestError, TooLarge, Unauthenticated
from cachegate.jsontext import Json
from cachegate.prompts.content import validate
from cachegate.routes import CONSOLE_PATH
from cachegate.storage.background_table import BackgroundTable, TimeBudget
from cachegate.storage.table import Clock, TableError, Tables
from cachegate.teams.authenticator import Authenticator
from cachegate.teams.revocations import refuse_if_revoked

ROUTES = [*identity.routes, *prompts.routes, *planning.routes, *calls.routes, *usage.routes]
MAX_BODY_BYTES = 6 * 2**20
"""Lambda's own limit on an event, so that the local server takes no more than a deployment would."""

_DOCUMENT_PATH = "/v1/openapi.json"
_METHODS = ("GET", "HEAD", "POST", "PUT", "PATCH", "DELETE", "OPTIONS", "TRACE", "QUERY")


def build(
    tables: Tables, authenticator: Authenticator, dry_run: DryRun, clock: Clock = time.time
) -> Callable[[Json, Any], Json]:
    """The handler takes one event at a time. The event's `path` must still be percent-encoded."""
    app = APIGatewayRestResolver(debug=False)
    activity = BackgroundTable(tables.activity, remote=False)  # Unlike a model call, these wait for the table.

    def serve(route: Route) -> Callable[..., Response[str]]:
        def answer(**path: str) -> Response[str]:
            event = app.current_event
            headers = {name.lower(): value for name, value in (event.get("headers") or {}).items()}
            # The key comes first, so that an unauthenticated caller learns nothing from what else is wrong.
            caller = authenticator.authenticate(headers, None)
            refuse_if_revoked(caller, TimeBudget(activity))
            if caller.scopes.isdisjoint(route.scopes):
                wanted = " or ".join(f"`{scope}`" for scope in route.scopes)
                raise Forbidden(f"This needs a key or token with the scope {wanted}. Ask the gateway's operator.")
            request = AdminRequest(caller, headers, tables, dry_run, clock)
            body = route.function(request, **_arguments(route, event, path))
            return _response(request.status, body)

        return answer

    def serve_console(**_: str) -> Response[str]:
        event = app.current_event
        return console.serve(event.path, event.request_context.path)

    allowed = {_DOCUMENT_PATH: ["GET"]}
    for rule in (CONSOLE_PATH, f"{CONSOLE_PATH}/.*"):
        app.get(rule)(serve_console)
        allowed[rule] = ["GET"]
    app.get(_DOCUMENT_PATH)(_describe)
    for route in ROUTES:
        rule = re.sub(r"\{(\w+)\}", r"<\1>", route.path)
        app.route(rule, route.method)(serve(route))
        allowed.setdefault(rule, []).append(route.method)
    for rule, methods in allowed.items():
        app.route(rule, [method for method in _METHODS if method not in methods])(
            _method_not_allowed(", ".join(methods))
        )
    app.not_found(lambda _: _problem(404, f"There is no such route. {_DOCUMENT_PATH} lists them."))
    app.exception_handler(Exception)(_failure)

    def handle(event: Json, context: Any) -> Json:
        if event.get("task") == "check-caches":  # From the schedule. No HTTP request can add such a field.
            from cachegate.admin.cache_alarm import check_caches  # The local server does without boto3.

            return check_caches(tables, event, clock())
        return app.resolve(event, context)

    return handle


def _arguments(route: Route, event: APIGatewayProxyEvent, path: Mapping[str, str]) -> Json:
    given = (event.get("queryStringParameters") or {}) | {name: unquote(value) for name, value in path.items()}
    arguments = dict(validate(route.parameters, given))
    if route.body:
        arguments["body"] = _body(event)
        validate(route.body, arguments["body"])
    return arguments


def _body(event: APIGatewayProxyEvent) -> Any:
    """Read as JSON whatever its content type, because `curl -d` says that it is a form."""
    text = event.body or ""
    data = base64.b64decode(text) if event.is_base64_encoded else text.encode(errors="surrogatepass")
    if len(data) > MAX_BODY_BYTES:
        raise TooLarge(f"The body is {len(data):,} bytes. The limit is {MAX_BODY_BYTES:,}.")
    if not data:
        raise Invalid("The body is empty. It must be a JSON object.")
    return jsontext.loads(data.removeprefix(codecs.BOM_UTF8))


@cache
def _document() -> Json:
    return openapi.document(ROUTES)


def _describe() -> Response[str]:
    return _response(200, _document())


def _method_not_allowed(methods: str) -> Callable[..., Response[str]]:
    return lambda **_: _problem(405, f"This route takes {methods}.", {"Allow": methods})


def _failure(error: Exception) -> Response[str]:
    match error:
        case Unauthenticated():
            return _problem(error.status, str(error), {"WWW-Authenticate": "Bearer"})
        case RateLimited():
            return _problem(error.status, str(error), {"Retry-After": str(error.retry_after)})
        case RequestError():
            return _problem(error.status, str(error))
        case TableError():
            logs.failure("The table failed", error)
            return _problem(503, "The table could not be reached. Try again.")
    logs.failure("A management request failed", error)
    return _problem(500, "Something went wrong in Cachegate. The admin function's log says where.")


def _problem(status: int, detail: str, headers: Mapping[str, str] = {}) -> Response[str]:
    return _response(status, openapi.problem(status, detail), openapi.PROBLEM_JSON, headers)


def _response(
    status: int, body: object, content_type: str = openapi.JSON, headers: Mapping[str, str] = {}
) -> Response[str]:
    always = {"Cache-Control": "no-store", "X-Content-Type-Options": "nosniff"}
    return Response(status, content_type, jsontext.dumps(body).decode(), {**always, **headers})
