"""The headers that tell a caller how its call fared."""

from cachegate.usage.record import Record


def outcome_headers(record: Record) -> dict[str, str]:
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
