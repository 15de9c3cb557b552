"""Turns a record into integer counters, which add up exactly in any order, and summed counters into totals."""

from collections import Counter
from collections.abc import Mapping

from cachegate.usage.record import OUTCOMES, Record
from cachegate.usage.views import Totals

NANO = 10**9
_NO_OUTCOME = "unknown"
NAMES = frozenset({
    "requests", "errors", *OUTCOMES, "conversations", "scored", "score_micro",
    *(f"{outcome}_{unit}" for outcome in (*OUTCOMES, _NO_OUTCOME) for unit in ("timed", "us")),
    "metered", "unmetered", "uncertain", "incomplete", "input", "read", "write", "write_5m", "write_1h", "output",
    "lost", "priced", "unpriced", "fee_left_out", "cost_nano", "saved_nano", "lost_nano", "unpriced_nano",
    "as_sent", "as_sent_nano", "waste_known", "wasted_nano",
})  # fmt: skip
"""The attributes of a stored item that are summed. Any other may be a later release's, and may be text."""

# A timeout, a model's failure or a client that disconnected: Bedrock may have done the work, and billed it.
_MAYBE_BILLED = {408, 424, 499}


def counts(record: Record) -> dict[str, int]:
    """The record's non-zero counters. Their names are part of the stored format."""
    usage, failed = record.usage, record.failed
    values: dict[str, float | None] = {"requests": 1, "errors": failed, "lost": record.lost_tokens}
    if record.outcome:
        values[record.outcome] = 1
    if record.first_byte_ms is not None and not failed:
        outcome = record.outcome or _NO_OUTCOME
        values |= {f"{outcome}_timed": 1, f"{outcome}_us": record.first_byte_ms * 1000}
    if usage:
        values |= {"metered": 1, "uncertain": usage.uncertain, "incomplete": usage.incomplete}
        values |= {"input": usage.input, "read": usage.read, "write": usage.write, "output": usage.output}
        values |= {"write_5m": usage.write_5m, "write_1h": usage.write_1h}
    if record.cost_usd is not None:
        dollars = {"cost_nano": record.cost_usd, "saved_nano": record.saved_usd, "lost_nano": record.lost_usd}
        values |= {"priced": 1} | {name: amount and amount * NANO for name, amount in dollars.items()}
        if record.wasted_usd is not None:
            values |= {"waste_known": 1, "wasted_nano": record.wasted_usd * NANO}
    if record.saved_vs_as_sent_usd is not None:
        values |= {"as_sent": 1, "as_sent_nano": record.saved_vs_as_sent_usd * NANO}
    values["unpriced_nano"] = (record.unpriced_charge_usd or 0) * NANO
    unmetered = max(record.unknown_attempts, usage is None and not _rejected(record))
    unpriced = unmetered + (usage is not None and record.cost_usd is None)
    values |= {"unmetered": unmetered, "unpriced": unpriced, "fee_left_out": bool(record.fees_left_out)}
    return {name: round(value) for name, value in values.items() if value}


def totals(sums: Counter[str]) -> Totals:
    def tokens(name: str) -> int | None:
        return None if sums["unmetered"] and not sums["metered"] else sums[name]

    def dollars(name: str) -> float | None:
        return None if sums["unpriced"] and not sums["priced"] else sums[name] / NANO

    def estimate(name: str, calls: str) -> float | None:
        return None if sums["priced"] and not sums[calls] else dollars(name)

    def writes(ttl: str) -> int | None:
        """Unknown if some of the writes were stored by the first release, which did not count them by TTL."""
        return tokens(f"write_{ttl}") if sums["write_5m"] + sums["write_1h"] == sums["write"] else None

    microseconds, timed = first_byte_us_and_calls(sums)
    # Calls that read what was written before the period, or by another row's calls, can bring the sum below zero.
    wasted = estimate("wasted_nano", "waste_known")
    return {
        "requests": sums["requests"],
        "errors": sums["errors"],
        "hits": sums["hit"],
        "partials": sums["partial"],
        "misses": sums["miss"],
        "inputTokens": tokens("input"),
        "cacheReadInputTokens": tokens("read"),
        "cacheWriteInputTokens": tokens("write"),
        "outputTokens": tokens("output"),
        "lostTokens": tokens("lost"),
        "costUsd": dollars("cost_nano"),
        "savedUsd": dollars("saved_nano"),
        "lostUsd": dollars("lost_nano"),
        "hitRate": _ratio(sums["read"], prompt_tokens(sums)),
        "hitRateIgnoringWrites": _ratio(sums["read"], sums["read"] + sums["input"]),
        "hitFirstByteMs": _ratio(sums["hit_us"], 1000 * sums["hit_timed"]),
        "missFirstByteMs": _ratio(sums["miss_us"], 1000 * sums["miss_timed"]),
        "unknownUsageRequests": sums["unmetered"],
        "unknownCostRequests": sums["unpriced"],
        "uncertainRequests": sums["uncertain"],
        "incompleteRequests": sums["incomplete"],
        "uncacheableRequests": sums["uncacheable"],
        "usageRequests": sums["metered"],
        "costRequests": sums["priced"],
        "timedRequests": timed,
        "firstByteMs": _ratio(microseconds, 1000 * timed),
        "chargedUsd": (sums["cost_nano"] + sums["unpriced_nano"]) / NANO,
        "cacheWrite5mInputTokens": writes("5m"),
        "cacheWrite1hInputTokens": writes("1h"),
        "savedVsAsSentUsd": estimate("as_sent_nano", "as_sent"),
        "unknownAsSentRequests": sums["priced"] - sums["as_sent"],
        "wastedUsd": wasted and max(wasted, 0),
        "unknownWastedRequests": sums["priced"] - sums["waste_known"],
        "feeLeftOutRequests": sums["fee_left_out"],
    }


def prompt_tokens(sums: Mapping[str, int]) -> int:
    return sums["read"] + sums["write"] + sums["input"]


def first_byte_us_and_calls(sums: Counter[str]) -> tuple[int, int]:
    """The total wait of the calls that succeeded, and their number."""
    microseconds, calls = (sum(sums[f"{name}_{unit}"] for name in (*OUTCOMES, _NO_OUTCOME)) for unit in ("us", "timed"))
    return microseconds, calls


def _rejected(record: Record) -> bool:
    """Whether the call was rejected before the model ran. Its usage is then known to be zero."""
    began = record.usage is not None or (record.streamed and record.first_byte_ms is not None)
    return 400 <= record.status < 500 and record.status not in _MAYBE_BILLED and not began


def _ratio(part: int, whole: int) -> float | None:
    return part / whole if whole else None
