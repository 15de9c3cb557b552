"""Records a finished call: its record and totals, its charge, what the planner learns from it, and its metrics.

Nothing here raises, and no step's failure undoes another: the caller is due an answer, and the team a charge.
"""

import re
import time
from collections.abc import Iterator
from contextlib import contextmanager

from msgspec.structs import replace

from cachegate import logs
from cachegate.bedrock.call_errors import CallError
from cachegate.deployment import Services
from cachegate.engine import records
from cachegate.gateway.http import HttpRequest
from cachegate.gateway.model_call import ModelCall
from cachegate.memory.pins import ReplySummary
from cachegate.planning.reuse_stats import NO_ESTIMATES, ReuseEstimates
from cachegate.storage.background_table import TimeBudget
from cachegate.storage.table import Write
from cachegate.teams.authenticator import Caller
from cachegate.usage import items, metrics, tags
from cachegate.usage.record import Record

# From this rate, a workload's totals are spread over the shards. One item can take a hundred times as many writes.
_BUSY_CALLS_A_MINUTE = 600
# Only the id is taken from each header, since the rest is the caller's text.
_TRACE_IDS = {
    "traceparent": re.compile(r"^[0-9a-f]{2}-([0-9a-f]{32})-"),
    "x-amzn-trace-id": re.compile(r"\bRoot=(1-[0-9a-f]{8}-[0-9a-f]{24})\b"),
}
_BEDROCK_ID_HEADER = "x-cachegate-bedrock-request-id"
_DENIED = (401, 403, 404)
_OVER_A_LIMIT = ("RateLimited", "ServiceQuotaExceededException")
_REPAIRS_THAT_QUOTE = re.compile(r"^(beta-removed|tag-dropped).*")
"""A beta's or a tag's name is the caller's text. Any other repair names a place, or a word of ours."""
# An ARN that ends in an id of AWS's making, such as an application inference profile's.
_GENERATED_ARN = re.compile(r"arn:aws[a-z-]*:bedrock:[a-z]+(-[a-z]+)+-\d:\d{12}:[a-z-]+/[A-Za-z0-9]{10,12}(:\d+)?")


def record_unreadable(services: Services, http: HttpRequest, caller: Caller, error: CallError) -> None:
    """Records a request that was refused before its model and options were known."""
    record = _with_error(_bare_record(http, caller, services.clock()), error)
    _trace(services, http, record)
    with _logging_failure("A call could not be accounted for", record):
        TimeBudget(services.activity).write(_usage_writes(services, record, NO_ESTIMATES))
    _emit(services, caller, record)


def record_call(
    services: Services, call: ModelCall, error: CallError | None, first_byte_ms: float | None = None
) -> Record:
    request, settled, writes = call.request, None, list[Write]()
    record = _with_error(records.with_plan(_record(call, error, first_byte_ms), call), error)
    if call.was_sent:
        with _logging_failure("A call could not be priced", record):
            record, settled = records.with_outcome(record, call, request.meter, call.upstream.region, request.headers)
            record = replace(record, charged_usd=call.charged_usd(record.charged_usd))
    elif record.error in _OVER_A_LIMIT:  # That says nothing of its arm or its version.
        record = replace(record, conversation_hash=None, canary_hash=None)
    _trace(services, call.http, record)  # First, so that on Lambda the span leaves while the writes are awaited.
    with _logging_failure("A call could not be charged", record):
        writes += services.quota.charge(call.caller, record.charged_usd, record.time, call.admission)
    with _logging_failure("A call could not be accounted for", record):
        writes += _usage_writes(services, record, call.decision.recall.estimates if call.decision else NO_ESTIMATES)
    with _logging_failure("A call could not be stored", record):
        call.remember(settled, None if error else ReplySummary(request.meter.texts, request.meter.tool_use_ids), writes)
    _emit(services, call.caller, record)
    return record


def _usage_writes(services: Services, record: Record, workload: ReuseEstimates) -> list[Write]:
    if record.tags:
        record = replace(record, tags_over_limit=services.tag_values.over_limit(record, TimeBudget(services.activity)))
    frequent = services.frequent_workloads.count(record, workload.total_calls)
    # A workload whose statistics are not known may be busy.
    busy = not workload.total_calls or workload.calls_a_minute >= _BUSY_CALLS_A_MINUTE
    return items.writes(record, frequent, busy=busy)


def _trace(services: Services, http: HttpRequest, record: Record) -> None:
    if services.tracer:
        with _logging_failure("A call could not be traced", record):
            services.tracer.trace(record, http.headers.get("traceparent", ""), time.monotonic() - http.started)


def _emit(services: Services, caller: Caller, record: Record) -> None:
    with _logging_failure("A call's metrics could not be sent", record):
        services.emit(metrics.line(record, services.environment, services.quota.budget_used_percent(caller)))


@contextmanager
def _logging_failure(what: str, record: Record) -> Iterator[None]:
    try:
        yield
    except Exception as error:
        logs.failure(what, error, request_id=record.id)


def _bare_record(http: HttpRequest, caller: Caller, began: float) -> Record:
    traces = (pattern.search(http.headers.get(name, "")) for name, pattern in _TRACE_IDS.items())
    return Record(
        id=http.id,
        time=began,
        team=caller.usage_name,
        key_id=caller.name or None,
        trace_id=next((found[1] for found in traces if found), None),
        model="none",
        workload="none",
    )


def _record(call: ModelCall, error: CallError | None, first_byte_ms: float | None) -> Record:
    request = call.request
    bedrock_request_id = request.meter.request_id or (error.headers.get(_BEDROCK_ID_HEADER) if error else None)
    return replace(
        _bare_record(call.http, call.caller, call.time),
        bedrock_request_id=bedrock_request_id or None,
        model=_model_id(call, served=first_byte_ms is not None or not error),
        workload=request.options.workload or "none",
        prompt=request.options.prompt if call.version else None,
        conversation=request.options.conversation,
        canary_hash=call.prompt_choice.canary_hash if call.prompt_choice else None,
        tags=tags.kept(request.options, request.user, call.caller.tags) if call.caller.tags else {},
        streamed=request.streams,
        upstream=call.upstream.name if call.was_sent else None,
        failovers=call.failovers,
        unknown_attempts=call.unknown_attempts,
        repairs=tuple(_REPAIRS_THAT_QUOTE.sub(r"\1", text) for text in call.shown_repairs()),
        first_byte_ms=first_byte_ms,
        denied=bool(error and error.status in _DENIED and call.was_sent),
    )


def _with_error(record: Record, error: CallError | None) -> Record:
    if error is None:
        return record
    # Its frames refer back to it, and the cycle would keep the whole request in memory.
    error.__traceback__ = error.__cause__ = error.__context__ = None
    return replace(record, status=error.status, error=error.recorded_as or error.type)


def _model_id(call: ModelCall, served: bool) -> str:
    """An id that neither the catalogue nor Bedrock has accepted may be any text, pasted in the wrong place."""
    model = call.request.model
    known = model.spec.caching != "unknown" or model.spec.price or _GENERATED_ARN.fullmatch(model.id)
    return model.id if served or known else "unknown"
