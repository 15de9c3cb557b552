"""Chooses the upstreams that may serve a call, and tries them in turn until one begins to answer.

A throttle, a 5xx or a failed connection moves a call on, as the caller's SDK would send it again anyway. After a
timeout, or once a reply has begun, it is probably being billed, so it is never sent again.
"""

import re
import time
from collections.abc import Callable, Mapping, Sequence

from cachegate.bedrock.call_errors import CallError, NotSent
from cachegate.bedrock.client import BedrockClient, BedrockResponse
from cachegate.bedrock.upstreams import Upstream, Upstreams, names
from cachegate.engine.decide import Snapshot
from cachegate.errors import Invalid
from cachegate.gateway.headers import raise_for_status
from cachegate.gateway.model_call import ModelCall
from cachegate.gateway.readers import UpstreamRequest
from cachegate.jsontext import dumps
from cachegate.storage.table import Clock
from cachegate.teams.authenticator import Caller

_SLOW_SECONDS, _AVOIDED_SECONDS = 2, 30
"""An upstream that takes this long to be found unreachable is tried last for a while, to spare calls the wait."""
_GATEWAY_TIMEOUT = 504
_NOT_OFFERED = re.compile("model identifier is invalid|on-demand throughput")
# Fields that name something which exists in only one Region of one account. Searching the JSON's bytes is safe,
# because inside a caller's text these quotes would be escaped.
_RESOURCE_FIELD = re.compile(rb'"(?:guardrailIdentifier|projectIdentifier|s3Location)"\s*:\s*(?:"([ -!#-~]*))?')
_RESOURCE_HEADER = re.compile("guardrailidentifier|project")


def eligible(upstreams: Upstreams, caller: Caller, request: UpstreamRequest) -> list[Upstream]:
    """The upstreams that may serve a request, in order of preference."""
    allowed = upstreams.for_model(upstreams.of_team(caller.team, caller.role), request.model)
    if len(allowed) > 1 and (resource := _resource(request)) is not None:
        allowed = [upstreams.owner(allowed, resource)]
    if chosen := [one for one in allowed if request.options.upstream in (None, one.name)]:
        return chosen
    raise Invalid(f"cachegate-upstream: this call can be served only by {names(allowed)}.")


def in_order(upstreams: Sequence[Upstream], snapshot: Snapshot | None, clock: Clock) -> Sequence[Upstream]:
    """First the one that has most of the call's conversation cached, and otherwise in order of preference."""
    if len(upstreams) == 1:
        return upstreams
    now = clock()
    return sorted(
        upstreams, key=lambda one: (one.avoided_until > now, -snapshot.cached_end(one.cache) if snapshot else 0)
    )


def first_reply(
    call: ModelCall, send: Callable[[ModelCall], BedrockResponse | CallError], clock: Clock
) -> BedrockResponse | CallError:
    """Sends the call to each of its upstreams in turn, until one answers or fails in a way that another would too."""
    errors: dict[Upstream, CallError] = {}
    while True:
        began, reply = time.monotonic(), send(call)
        if not isinstance(reply, CallError) or not _moves_on(reply, is_preferred=call.upstream is call.eligible[0]):
            return reply
        if isinstance(reply, NotSent) and time.monotonic() - began >= _SLOW_SECONDS:
            call.upstream.avoided_until = clock() + _AVOIDED_SECONDS
        errors[call.upstream], others = reply, call.upstreams[1:]
        call.upstreams = others or [_to_report(errors)]
        call.failovers = tuple(f"{one.name}:{error.type}" for one, error in errors.items() if one is not call.upstream)
        if not others:
            return errors[call.upstream]
        call.move_to(call.upstream.cache)


def look_up(upstreams: Sequence[Upstream], send: Callable[[BedrockClient], BedrockResponse]) -> BedrockResponse:
    """Likewise for a request that runs no model. It has no cache to stay with, so it goes in order of preference."""
    errors: dict[Upstream, CallError] = {}
    for upstream in upstreams:
        try:
            return raise_for_status(send(upstream.client))
        except CallError as error:
            if not _moves_on(error, is_preferred=upstream is upstreams[0]):
                raise
            errors[upstream] = error
    raise errors[_to_report(errors)]


def _to_report(errors: Mapping[Upstream, CallError]) -> Upstream:
    """Whose error the caller gets when all have failed: the first that its SDK would retry, or else the last."""
    return next((one for one, error in errors.items() if _is_retryable(error)), list(errors)[-1])


def _is_retryable(error: CallError) -> bool:
    is_throttle = error.status == 429 or error.type == "ServiceQuotaExceededException"
    return is_throttle or (error.status >= 500 and error.status != _GATEWAY_TIMEOUT)


def _moves_on(error: CallError, *, is_preferred: bool) -> bool:
    """Whether the fault is the upstream's and not the call's.

    A 403 or 404 from the preferred upstream goes to the caller, so that a missing permission is noticed. From any
    other it may mean only that the model is not offered or enabled there.
    """
    lacks_model = error.status in (403, 404) or (error.status == 400 and bool(_NOT_OFFERED.search(error.message)))
    return _is_retryable(error) or isinstance(error, NotSent) or (lacks_model and not is_preferred)


def _resource(request: UpstreamRequest) -> str | None:
    """The id or ARN of a guardrail or project that the request names, or an empty text for media in S3."""
    for name, value in request.headers.items():
        if _RESOURCE_HEADER.search(name):
            return value
    found = _RESOURCE_FIELD.findall(dumps(request.plan_input.body) if request.plan_input else request.raw_body)
    return str(max(found, key=len).decode()) if found else None
