"""Each call's log line, in CloudWatch's embedded metric format (EMF).

CloudWatch bills each metric name under each combination of dimension values, so every value is one that we or an
operator chose, and a count of something rare is sent only when it happens.
"""

import time
from collections.abc import Iterator, Mapping
from functools import cache
from http import HTTPStatus
from typing import Any

import msgspec

from cachegate.usage.record import UNCACHEABLE, Record

NAMESPACE = "Cachegate"

MetricValues = Mapping[str, float | None]
Dimensions = Mapping[str, str]

_UNITS = {"USD": "None", "Ms": "Milliseconds", "Percent": "Percent"}
"""By how a metric's name ends."""

# Such calls would have missed with any version of a prompt, so they do not show that one has got worse.
_NOT_THE_PROMPTS_FAULT = frozenset({"below-minimum", "unsupported-model", "caching-off", "holdout"})


def line(record: Record, environment: str, budget_used_percent: float | None = None) -> str:
    """The call's metrics, as JSON without a line ending."""
    document: dict[str, Any] = {"RequestId": record.id, "Status": record.status, "Model": record.model}
    ids = {"TraceId": record.trace_id, "BedrockRequestId": record.bedrock_request_id, "Upstream": record.upstream}
    document |= {name: value for name, value in {"Error": record.error, **ids}.items() if value}
    directives = []
    for dimensions, values in _groups(record, environment, budget_used_percent):
        if known := {name: value for name, value in values.items() if value is not None}:
            document.update(dimensions, **known)
            directives.append(_directive(tuple(dimensions), tuple(known)))
    document["_aws"] = {"Timestamp": int(time.time() * 1000), "CloudWatchMetrics": directives}
    return msgspec.json.encode(document).decode()


@cache
def _directive(dimensions: tuple[str, ...], names: tuple[str, ...]) -> msgspec.Raw:
    """Tells CloudWatch which of a line's fields are metrics. Powertools would give them all the same dimensions."""
    metrics = [{"Name": name, "Unit": _unit(name)} for name in names]
    return msgspec.Raw(msgspec.json.encode({"Namespace": NAMESPACE, "Dimensions": [dimensions], "Metrics": metrics}))


def _unit(name: str) -> str:
    return next((unit for ending, unit in _UNITS.items() if name.endswith(ending)), "Count")


def _groups(
    record: Record, environment: str, budget_used_percent: float | None
) -> Iterator[tuple[Dimensions, MetricValues]]:
    overall = {"Environment": environment}
    version = overall | {
        "Team": record.team_name,
        "Prompt": record.prompt or "none",
        "Version": "none" if record.version is None else str(record.version),
    }
    traffic = _traffic(record)
    rare = {
        "WastedUSD": record.wasted_usd or None,
        "UnpricedChargeUSD": record.unpriced_charge_usd,
        "UnknownAttempts": record.unknown_attempts or None,
        "Failovers": len(record.failovers) or None,
    }
    yield overall, {**traffic, **_failure_counts(record), **rare}
    yield version, {**traffic, "NetMisses": _net_miss(record)}
    # A prompt under the minimum is listed, since its author can act on that. A model with no cache is not.
    has_no_cache = record.outcome == UNCACHEABLE and record.cause == "unsupported-model"
    if record.cause and record.outcome != "hit" and not has_no_cache:
        yield overall | {"Cause": record.cause}, {"Misses": 1, "LostUSD": record.lost_usd or None}
    yield overall | {"Team": record.team_name}, {"Requests": 1, "BudgetUsedPercent": budget_used_percent}


def _traffic(record: Record) -> MetricValues:
    usage = record.usage
    return {
        "Requests": 1,
        "InputTokens": usage.input if usage else None,
        "CacheReadTokens": usage.read if usage else None,
        "CacheWriteTokens": usage.write if usage else None,
        "OutputTokens": usage.output if usage else None,
        "CostUSD": record.cost_usd,
        "SavedUSD": record.saved_usd,
        "SavedVsAsSentUSD": record.saved_vs_as_sent_usd,
        "FirstByteMs": record.first_byte_ms,
    }


def _failure_counts(record: Record) -> MetricValues:
    happened = {
        "Errors": record.status >= 500 or record.status == HTTPStatus.FAILED_DEPENDENCY,
        "BedrockDenials": record.denied,
        "BedrockTimeouts": record.status == HTTPStatus.REQUEST_TIMEOUT,
        "BedrockThrottles": record.error in ("ThrottlingException", "ModelNotReadyException"),
        "UnpricedRequests": record.cost_usd is None and (record.usage is not None or record.error is None),
        "RateLimited": record.error == "RateLimited",
        "Degraded": record.degraded,
    }
    return {name: 1 for name, occurred in happened.items() if occurred}


def _net_miss(record: Record) -> int | None:
    """1 for a call to a stored prompt that missed most of what it could have read, and -1 for one that did not.

    An alarm may run only one query over prompt versions, so it cannot divide hits by calls. A sum of N or more says
    both that most calls miss and that there were at least N of them.
    """
    if not (record.prompt and record.outcome and record.usage) or record.cause in _NOT_THE_PROMPTS_FAULT:
        return None
    return 1 if record.outcome == "miss" or record.lost_tokens > record.usage.read else -1
