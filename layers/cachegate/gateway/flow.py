"""A model call through the gateway, on any route: read, plan, admit, claim, send, relay and record.

engine/call.py has the steps that concern the cache.
"""

from collections.abc import Callable
from dataclasses import replace
from functools import partial

from cachegate.bedrock.call_errors import CallError, call_error_of
from cachegate.bedrock.client import BedrockResponse
from cachegate.bedrock.models import ModelResolver
from cachegate.deployment import Services
from cachegate.engine.records import outcome_headers
from cachegate.engine.stored_prompts import UnfitVersion
from cachegate.errors import Unauthenticated
from cachegate.gateway import failover, media, relay
from cachegate.gateway.headers import plan_headers, raise_for_status, relayed_headers
from cachegate.gateway.http import HttpRequest, HttpResponse
from cachegate.gateway.model_call import ModelCall
from cachegate.gateway.readers import UpstreamRequest
from cachegate.gateway.recording import record_call, record_unreadable
from cachegate.memory.rejected_points import rejects_points
from cachegate.planning.points import Repair
from cachegate.storage.background_table import TimeBudget
from cachegate.teams import revocations
from cachegate.teams.authenticator import Caller
from cachegate.teams.quota import check_model

RouteReader = Callable[[HttpRequest, Caller, ModelResolver], UpstreamRequest]


def call_model(read: RouteReader, services: Services, http: HttpRequest, caller: Caller) -> HttpResponse:
    """Serves an authenticated caller. The call is recorded once, unless its key or team turns out to have ended."""
    try:
        request = read(http, caller, services.models.for_team(caller.team, caller.role))
    except Exception as exception:
        revocations.refuse_if_revoked(caller, TimeBudget(services.activity))
        error = call_error_of(exception, http.id)
        record_unreadable(services, http, caller, error)
        raise error from None

    call = ModelCall.of(services, http, caller, request)
    try:
        plan(services, call)
        call.admission = services.quota.admit(caller, call.estimate_usd)
        call.claim()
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
    record = partial(record_call, services, call)
    headers = relayed_headers(response) | plan_headers(call) | dict(request.reply_headers)
    if request.streams:
        headers |= {"content-type": request.response_format.stream_type, "cache-control": "no-cache"}
        return HttpResponse(200, headers, relay.stream(call, response, record), request.response_format.heartbeat)
    body, recorded = relay.whole(call, response, record)
    return HttpResponse(200, headers | outcome_headers(recorded), body)


def plan(services: Services, call: ModelCall) -> None:
    """Gives the call its upstreams and the body to send, or refuses it. It counts against no limit.

    The same read shows whether the caller's key has just been revoked. If so, the caller is told that and nothing else.
    """
    if call.request.options.hold and call.request.options.split:  # Its texts' cuts are stored before that read.
        revocations.refuse_if_revoked(call.caller, TimeBudget(services.activity))
    try:
        check_model(call.caller, [call.model.id, call.model.name])
        also_read = [revocations.notice_key(call.caller.namespace), *failover.choose(call)]
        if call.plan_input:
            call.plan(also_read, partial(failover.reorder, call))
        if services.team_media:
            media.check_owner(call, services.team_media)
    finally:
        revocations.refuse_if_revoked(call.caller, call.table, call.found)


def _send(call: ModelCall) -> BedrockResponse | CallError:
    """Tries the call's present upstream. If that rejects the cache points, it is sent again without them."""
    reply = _invoke(call)
    while isinstance(reply, CallError) and _amend(call, reply):
        reply = _invoke(call, after=reply)
    if isinstance(reply, CallError) and call.has_points and rejects_points(reply.status, reply.message):
        blame_points = call.remove_points(reply.message)
        if not isinstance(reply := _invoke(call, after=reply), CallError):
            blame_points()
    return reply


def _amend(call: ModelCall, refusal: CallError) -> bool:
    """Whether the call now has another body to try. A model may refuse reasoning whose prompt has been edited since."""
    request = call.request
    if refusal.status != 400 or not request.amend or not (body := request.amend(call.body, refusal.message)):
        return False
    repairs = list(dict.fromkeys([*request.repairs, Repair("reasoning-removed", "messages")]))
    call.body, call.request = body, replace(request, repairs=repairs)
    return True


def _invoke(call: ModelCall, after: CallError | None = None) -> BedrockResponse | CallError:
    """Returns once Bedrock has sent the headers of a successful reply, or the whole of an error."""
    call.lost_attempts += after.unknown_attempts if after else 0
    http, request, bedrock, call.was_sent = call.http, call.request, call.upstream.client, True
    # Until a buffered reply is whole, API Gateway hears nothing, however much Bedrock has sent.
    deadline = http.deadline if request.streams else min(http.deadline, http.started + bedrock.silence)
    try:
        if request.send:
            return raise_for_status(request.send(bedrock, call.body, request.headers, deadline))
        return raise_for_status(bedrock.invoke(call.model.id, request.operation, call.body, request.headers, deadline))
    except CallError as error:
        return replace(error)  # A copy has no traceback, whose frames would keep the request in memory.
