"""A model call through the gateway, on any route: read, admit, plan, claim, send, relay and record.

engine/call.py has the steps that concern the cache.
"""

import time
from collections.abc import Callable
from dataclasses import replace
from functools import partial

from cachegate.bedrock.call_errors import CallError, call_error_of
from cachegate.bedrock.client import BedrockResponse
from cachegate.bedrock.models import ModelResolver
from cachegate.deployment import Services
from cachegate.engine.decide import Snapshot
from cachegate.engine.stored_prompts import UnfitVersion
from cachegate.errors import Unauthenticated
from cachegate.gateway import failover, relay
from cachegate.gateway.headers import plan_headers, raise_for_status, relayed_headers
from cachegate.gateway.http import HttpRequest, HttpResponse
from cachegate.gateway.model_call import ModelCall
from cachegate.gateway.readers import UpstreamRequest
from cachegate.gateway.recording import record_call, record_unreadable
from cachegate.memory.rejected_points import rejects_points
from cachegate.teams import revocations
from cachegate.teams.authenticator import Caller
from cachegate.usage.headers import outcome_headers

RouteReader = Callable[[HttpRequest, Caller, ModelResolver], UpstreamRequest]


def call_model(read: RouteReader, services: Services, http: HttpRequest, caller: Caller) -> HttpResponse:
    """Serves an authenticated caller. The call is recorded once, unless its key or team turns out to have ended."""
    try:
        request = read(http, caller, services.models.for_team(caller.team, caller.role))
    except Exception as exception:
        error = call_error_of(exception, http.id)
        record_unreadable(services, http, caller, error)
        raise error from None

    call = ModelCall.of(services, http, caller, request)
    try:
        _admit(services, call)
        plan(services, call)
        call.claim()
        services.quota.confirm(caller)
        if isinstance(response := failover.first_reply(call, _send, services.clock), CallError):
            raise replace(response)
    except Unauthenticated:
        raise
    except Exception as exception:
        if isinstance(exception, UnfitVersion):
            call.version = exception.version
        error = call_error_of(exception, http.id)
        record_call(services, call, error)
        raise replace(error, headers=error.headers | plan_headers(call)) from None

    request.meter.read_headers(response.headers)
    record, headers = partial(record_call, services, call), relayed_headers(response) | plan_headers(call)
    if request.streams:
        headers |= {"content-type": request.response_format.stream_type, "cache-control": "no-cache"}
        return HttpResponse(200, headers, relay.stream(call, response, record), request.response_format.heartbeat)
    body, recorded = relay.whole(call, response, record)
    return HttpResponse(200, headers | outcome_headers(recorded), body)


def _admit(services: Services, call: ModelCall) -> None:
    """Counts the call against its team's limits, or refuses it."""
    began = time.monotonic()
    call.budget_warning = services.quota.admit(call.caller, [call.model.id, call.model.name])
    call.table.spend(time.monotonic() - began)


def plan(services: Services, call: ModelCall) -> None:
    """Gives the call its upstreams and the body to send. The same read shows whether its key has just been revoked."""
    call.eligible = failover.eligible(services.upstreams, call.caller, call.request)
    call.upstreams = failover.in_order(call.eligible, None, services.clock)

    def upstream_for(snapshot: Snapshot) -> str:
        call.upstreams = failover.in_order(call.eligible, snapshot, services.clock)
        return call.upstream.cache

    if call.plan_input:
        call.plan([revocations.notice_key(call.caller.namespace)], upstream_for)
    revocations.refuse_if_revoked(call.caller, call.table, call.found)


def _send(call: ModelCall) -> BedrockResponse | CallError:
    """Tries the call's present upstream. If that rejects the cache points, it is sent again without them."""
    reply = _invoke(call)
    has_points = call.decision and call.decision.plan.points
    if isinstance(reply, CallError) and has_points and rejects_points(reply.status, reply.message):
        blame_points = call.remove_points(reply.message)
        if not isinstance(reply := _invoke(call), CallError):
            blame_points()
    return reply


def _invoke(call: ModelCall) -> BedrockResponse | CallError:
    """Returns once Bedrock has sent the headers of a successful reply, or the whole of an error."""
    http, request, bedrock, call.was_sent = call.http, call.request, call.upstream.client, True
    # Until a buffered reply is whole, API Gateway hears nothing, however much Bedrock has sent.
    deadline = http.deadline if request.streams else min(http.deadline, http.started + bedrock.silence)
    try:
        return raise_for_status(bedrock.invoke(call.model.id, request.operation, call.body, request.headers, deadline))
    except CallError as error:
        return replace(error)  # A copy has no traceback, whose frames would keep the request in memory.
