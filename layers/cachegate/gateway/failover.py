"""Chooses the upstreams that may serve a call, and tries them in turn until one begins to answer.

A throttle, a 5xx or a failed connection moves a call on, as the caller's SDK would send it again anyway. After a
timeout, or once any of its reply could have reached the caller, it is never sent again. It never leaves its model's
geography, the resources that it names or the place of its reasoning, and never goes where more of it is retained.
"""

import re
import time
from collections.abc import Callable, Iterable, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from itertools import dropwhile

from cachegate.bedrock.call_errors import CallError, NotSent
from cachegate.bedrock.client import BedrockClient, BedrockResponse
from cachegate.bedrock.frames import BrokenStream, Frame
from cachegate.bedrock.upstreams import Upstream, is_retained, names
from cachegate.dialects import resources
from cachegate.dialects.replies import chunk_bytes
from cachegate.dialects.request import dig
from cachegate.engine.decide import Snapshot
from cachegate.errors import Invalid
from cachegate.gateway.headers import bedrock_id_header, raise_for_status
from cachegate.gateway.model_call import ModelCall
from cachegate.gateway.readers import UpstreamRequest
from cachegate.jsontext import loads
from cachegate.memory import reasoning
from cachegate.storage.table import Clock, Key

_SLOW_SECONDS, _AVOIDED_SECONDS = 2, 30
"""An upstream that takes this long to be found unreachable is tried last for a while, to spare calls the wait."""
_GATEWAY_TIMEOUT = 504
_NOT_OFFERED = re.compile(
    "model identifier is invalid|on-demand throughput|data retention mode|operation not allowed|unsupported countries"
    "|not (allowed|available|enabled|supported) (in|for) (this|the|your) (current )?(region|account)",
    re.IGNORECASE,
)
"""The 400s that are about an account or a Region, and not about the call."""
_ANTHROPIC_ERRORS = {"overloaded_error": 503, "api_error": 500, "rate_limit_error": 429}


def choose(call: ModelCall) -> list[Key]:
    """Gives the call the upstreams that may serve it, and returns what `reorder` needs to have been read."""
    every, request = call.every_upstream, call.request
    teams = every.of_team(call.caller.team, call.caller.role)
    allowed = every.for_model(teams, call.model)
    if len(allowed) > 1 and (resource := _resource(request)) is not None:
        allowed = [every.owner(allowed, resource)]
    call.eligible = call.upstreams = [_named(call, allowed)] if request.options.upstream else allowed
    call.tracks_reasoning = len(set(map(call.reasoning_place, teams))) > 1
    if len(call.eligible) == 1:
        return []
    if is_retained(call.model):
        allowed[0].retention_mode(0)  # It may be out of reach by the time that it is needed.
    if call.tracks_reasoning and call.plan_input:
        call.reasoning_key = call.key_of(resources.last_signature(call.plan_input.body))
    reorder(call, None)
    return [call.reasoning_key] if call.reasoning_key else []


def reorder(call: ModelCall, snapshot: Snapshot | None) -> str:
    """Puts first the upstream that has most of the call's conversation cached, and returns its cache's name."""
    if len(call.eligible) > 1:
        ordered = sorted(call.eligible, key=lambda one: -snapshot.cached_end(one.cache) if snapshot else 0)
        if call.reasoning_key:
            place = reasoning.place(call.found or {}, call.reasoning_key, default=call.reasoning_place(ordered[0]))
            ordered = [one for one in ordered if call.reasoning_place(one) == place]
        ordered.sort(key=lambda one: one.avoided_until > call.time)
        call.upstreams = _from_first_allowed(call, ordered) or call.eligible[:1]
    return call.upstream.cache


def first_reply(
    call: ModelCall, send: Callable[[ModelCall], BedrockResponse | CallError], clock: Clock
) -> BedrockResponse | CallError:
    """Sends the call to each of its upstreams in turn, until one answers or fails in a way that another would too."""
    errors: dict[Upstream, CallError] = {}
    while True:
        began, reply = time.monotonic(), send(call)
        call.lost_attempts += reply.unknown_attempts
        if isinstance(reply, BedrockResponse) and call.request.streams and len(call.eligible) > 1:
            reply = _unless_it_opens_with_a_failure(reply)
            call.lost_attempts += isinstance(reply, CallError)
        call.was_answered = not isinstance(reply, CallError)
        is_preferred = call.upstream is call.eligible[0] and not errors
        if not isinstance(reply, CallError) or not _moves_on(reply, is_preferred=is_preferred):
            return reply
        if isinstance(reply, NotSent) and time.monotonic() - began >= _SLOW_SECONDS:
            call.upstream.avoided_until = clock() + _AVOIDED_SECONDS
        errors[call.upstream], others = reply, _from_first_allowed(call, call.upstreams[1:])
        call.upstreams = others or [_to_report(errors)]
        call.failovers = tuple(f"{one.name}:{error.type}" for one, error in errors.items() if one is not call.upstream)
        if not others:
            return errors[call.upstream]
        call.move_to(call.upstream.cache)


def look_up(upstreams: Iterable[Upstream], send: Callable[[BedrockClient], BedrockResponse]) -> BedrockResponse:
    """Likewise for a request that runs no model. It has no cache to stay with, so it goes in order of preference."""
    errors: dict[Upstream, CallError] = {}
    for upstream in upstreams:
        try:
            return raise_for_status(send(upstream.client))
        except CallError as error:
            if not _moves_on(error, is_preferred=not errors):
                raise
            errors[upstream] = error
    raise errors[_to_report(errors)]


def _named(call: ModelCall, allowed: Sequence[Upstream]) -> Upstream:
    """The one in the option `cachegate-upstream`."""
    first, named = allowed[0], next((one for one in allowed if one.name == call.request.options.upstream), None)
    if named is None:
        raise Invalid(f"cachegate-upstream: this call can be served only by {names(allowed)}.")
    mode = named.retention_mode() or "unknown"
    if not call.every_upstream.may_take_over(first, named, call.model):
        raise Invalid(
            f"cachegate-upstream: {named.name} gets no call for this model, because its data retention mode is {mode}, "
            f"and that of the first upstream, {first.name}, is {first.retention_mode(0) or 'unknown'}."
        )
    return named


def _from_first_allowed(call: ModelCall, upstreams: Sequence[Upstream]) -> list[Upstream]:
    """A data retention mode is read only when a call is about to go there."""
    first, every = call.eligible[0], call.every_upstream
    return list(dropwhile(lambda one: not every.may_take_over(first, one, call.model), upstreams))


def _unless_it_opens_with_a_failure(stream: BedrockResponse) -> BedrockResponse | CallError:
    """Until a stream's first event, nothing has reached the caller, so the call can still move."""
    try:
        error = _error_in(stream.first_frame())
        if error is None or not _is_retryable(error):
            return stream
    except BrokenStream:
        error = CallError.of_broken_stream()
    except CallError as failure:
        error = failure
    stream.close()
    return replace(error, headers=bedrock_id_header(stream))


def _error_in(frame: Frame) -> CallError | None:
    """Bedrock's own, or one that Claude sends as an ordinary event."""
    if frame.error:
        return CallError.of_frame(frame.error, frame.payload)
    with suppress(Invalid, ValueError):
        error = dig(loads(chunk_bytes(loads(frame.payload))), "error") if frame.event == "chunk" else None
        if status := _ANTHROPIC_ERRORS.get(str(dig(error, "type"))):
            return CallError.of_status(status, str(dig(error, "message")))
    return None


def _to_report(errors: Mapping[Upstream, CallError]) -> Upstream:
    """Whose error the caller gets when all have failed: the first that its SDK would retry, or else the last."""
    return next((one for one, error in errors.items() if _is_retryable(error)), list(errors)[-1])


def _is_retryable(error: CallError) -> bool:
    is_throttle = error.status == 429 or error.type == "ServiceQuotaExceededException"
    return is_throttle or (error.status >= 500 and error.status != _GATEWAY_TIMEOUT)


def _moves_on(error: CallError, *, is_preferred: bool) -> bool:
    """Whether the fault is the upstream's and not the call's.

    A 403 or 404 from the preferred upstream goes to the caller, so that a missing permission is noticed. From any
    other, or once the call has moved, it may mean only that the model is not offered or enabled there.
    """
    lacks_model = error.status in (403, 404) or (error.status == 400 and bool(_NOT_OFFERED.search(error.message)))
    return _is_retryable(error) or isinstance(error, NotSent) or (lacks_model and not is_preferred)


def _resource(request: UpstreamRequest) -> str | None:
    """The id or ARN of a guardrail or project that the request names, or an empty text for media in S3."""
    body = request.plan_input and request.plan_input.body
    if body is None:
        with suppress(Invalid):  # InvokeModel takes other formats than JSON.
            body = loads(request.raw_body)
    return resources.guardrail_or_project(body, request.headers) or next(("" for _ in resources.s3_uris(body)), None)
