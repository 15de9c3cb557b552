"""Authenticates a request, and hands it to the function that serves its route."""

from collections.abc import Callable
from functools import partial

from cachegate.bedrock.call_errors import call_error_of
from cachegate.deployment import Services
from cachegate.gateway import embeddings, gpt, lookups, model_list, readers
from cachegate.gateway.flow import RouteReader, call_model
from cachegate.gateway.formats import ERROR_FORMATS
from cachegate.gateway.http import HttpRequest, HttpResponse
from cachegate.routes import ROUTES
from cachegate.storage.background_table import TimeBudget
from cachegate.teams.authenticator import Caller
from cachegate.teams.revocations import refuse_if_revoked

_READERS: dict[str, RouteReader] = {
    "converse": partial(readers.converse, "converse"),
    "converse-stream": partial(readers.converse, "converse-stream"),
    "invoke": partial(readers.invoke, "invoke"),
    "invoke-stream": partial(readers.invoke, "invoke-with-response-stream"),
    "messages": readers.messages,
    "chat-completions": readers.chat_completions,
    "responses": gpt.responses,
    "embeddings": embeddings.embeddings,
}
_LOOKUPS: dict[str, Callable[[Services, HttpRequest, Caller], HttpResponse]] = {
    "apply-guardrail": lookups.apply_guardrail,
    "list-models": model_list.list_models,
    "get-model": model_list.get_model,
    "count-tokens": lookups.count_tokens,
    "count-message-tokens": lookups.count_message_tokens,
    "inference-profile": lookups.inference_profile,
}
_ERROR_FORMATS = {route.name: ERROR_FORMATS[route.protocol] for route in ROUTES}


def handle(
    services: Services,
    route_name: str,
    http: HttpRequest,
    admit: Callable[[HttpRequest, str], HttpRequest] | None = None,
) -> HttpResponse:
    """Never raises: any error becomes a response in the route's format.

    With `admit`, `http` has no body yet: given the team, it takes a place in the server and reads the body.
    """
    error_format = _ERROR_FORMATS[route_name]
    try:
        caller = services.authenticator.authenticate(http.headers, "invoke")
        if admit:
            http = admit(http, caller.team)
        if route_name in _READERS:
            response = call_model(_READERS[route_name], services, http, caller)
        else:
            refuse_if_revoked(caller, TimeBudget(services.activity))
            response = _LOOKUPS[route_name](services, http, caller)
    except Exception as error:
        response = error_format.error(call_error_of(error, http.id))
    response.headers |= {"x-cachegate-request-id": http.id, error_format.id_header: http.id}
    return response
