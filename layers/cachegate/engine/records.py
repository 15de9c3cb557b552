"""Fills in what the engine knows of a call's record: its points, counts, price and outcome."""

from collections.abc import Mapping

from msgspec.structs import replace

from cachegate.dialects.replies import Meter
from cachegate.engine.billing import bill_of
from cachegate.engine.call import Call
from cachegate.engine.settle import Settlement
from cachegate.planning.diagnosis import Diagnosis, unplanned
from cachegate.usage.record import UNCACHEABLE, Record


def with_plan(record: Record, call: Call) -> Record:
    if call.decision is None:
        return replace(record, version=call.version, degraded=call.degraded)
    built = call.decision.built
    return replace(
        record,
        workload=built.workload,
        version=call.version,
        arm=built.given.arm,
        conversation_hash=built.given.conversation_hash,
        first_turn=built.is_first_turn,
        points=call.decision.points,
        degraded=call.degraded,
        held_ms=call.claims.held_ms,
    )


def with_outcome(
    record: Record, call: Call, meter: Meter, region: str, headers: Mapping[str, str]
) -> tuple[Record, Settlement | None]:
    """Settles the call with the counts in `meter`, if there are any. `headers` are those that Bedrock was sent."""
    if (bill := bill_of(call, meter, region, headers)) is None:
        return record, None
    first = bill.iterations[0]  # Any later one read a prompt that the model had changed.
    settled = call.settle(first)
    diagnosis = settled.diagnosis if settled else None if call.plan_input else unplanned(first)
    record = _explained(replace(record, usage=bill.total, tier=bill.tier), call, diagnosis)
    price = bill.price(record.lost_tokens)
    # A call that was not planned went as it was sent.
    as_sent = settled.as_sent if settled else None if call.decision else first
    would_have = bill.with_first(as_sent).price().cost_usd if as_sent else None
    unread = settled.unread if settled else None if first.read + first.write else first
    record = replace(
        record,
        offsets=settled.offsets if settled else None,
        fees_left_out=bill.fees_left_out,
        cost_usd=price.cost_usd,
        wasted_usd=bill.premium(unread) if unread else None,
        saved_usd=price.saved_usd,
        lost_usd=price.lost_usd,
        charged_usd=price.charged_usd,
        saved_vs_as_sent_usd=None if would_have is None or price.cost_usd is None else would_have - price.cost_usd,
    )
    return record, settled


def _explained(record: Record, call: Call, diagnosis: Diagnosis | None) -> Record:
    if diagnosis is None:
        return replace(record, degraded=True)
    no_cache = diagnosis.cause == "unsupported-model" and call.model.spec.caching in ("none", "unknown")
    too_short = diagnosis.cause == "below-minimum" and diagnosis.place is None
    cached = record.usage and record.usage.read + record.usage.write
    return replace(
        record,
        outcome=UNCACHEABLE if (no_cache or too_short) and not cached else diagnosis.outcome,
        cause=diagnosis.cause,
        place=diagnosis.place,
        explanation=diagnosis.explanation,
        fix=diagnosis.fix,
        # A loss is something to fix. What a holdout costs is measured by comparing its arms.
        lost_tokens=0 if diagnosis.cause == "holdout" else diagnosis.lost_tokens,
    )


def outcome_headers(record: Record) -> dict[str, str]:
    """The headers that tell a caller how its call fared."""
    return our_headers(
        outcome=record.outcome or "unknown",
        cause=record.cause,
        place=record.place,
        fix=record.fix,
        saved_usd="unknown" if record.saved_usd is None else f"{record.saved_usd:z.8f}",
        usage="uncertain" if record.usage and record.usage.uncertain else None,
        fees_left_out=",".join(record.fees_left_out),
    )


def our_headers(**values: str | None) -> dict[str, str]:
    return {f"x-cachegate-{name.replace('_', '-')}": value for name, value in values.items() if value}
