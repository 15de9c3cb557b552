"""Puts the verdict and the things to do ahead of the five sections."""

from collections.abc import Iterator

import msgspec

from cachegate.advice.replay import Bill
from cachegate.advice.strategy import fields, metrics, roi, structure, triggers
from cachegate.advice.strategy.changes import DESTINATIONS
from cachegate.advice.strategy.document import (
    Block,
    Document,
    Grid,
    Items,
    Section,
    Tile,
    code,
    duration,
    first_byte_note,
    money,
    percent,
)
from cachegate.advice.strategy.evaluation import MIN_MOVE_SAVING, MIN_OPTION_SAVING, Strategy
from cachegate.jsontext import Json

_SECTIONS = {
    "Structure": structure,
    "ROI": roi,
    "Dynamic fields": fields,
    "Metrics": metrics,
    "Review triggers": triggers,
}
_FIXABLE = {
    "tools-changed": "The tools differ between calls",
    "tools-reordered": "The tools come in different orders",
    "system-changed": "The system prompt differs between calls",
    "history-changed": "Conversations rewrite their history",
    "settings-changed": "Settings change within conversations",
    "caching-off": "Automatic placement is switched off",
}
_CURED_BY_AN_OPTION = {
    "shared-inside-block": "Calls share the start of a block",
    "concurrent-write": "Calls write the same prefix at once",
}
"""These are listed only when the options were tried on a sample, which may have left such calls out."""
_EFFECTS = {
    "cachegate-split": "a long text is cut where it stops being shared",
    "cachegate-hold": "a call waits for another that is writing its prefix",
}
_MAX_OTHERS = 10


def write(strategy: Strategy) -> Document:
    actions, workload = list(_actions(strategy)), strategy.given.workload
    opening: list[Block] = [Items(actions, numbered=True)] if actions else []
    sections = [Section(title, list(module.write(strategy))) for title, module in _SECTIONS.items()]
    method = [
        f"Traffic: {strategy.given.basis}",
        *strategy.given.notes,
        f"Model: {code(strategy.model.id)}. A month is 30 days.",
        "The forecast is simulated: Cachegate's planner is replayed from a cold start, with estimated token counts, "
        "against Bedrock's documented cache rules. No model was called, and Bedrock can miss where a replay hits.",
        first_byte_note(strategy.given.first_byte, workload.assumed_first_bytes, len(workload.calls)),
    ]
    if strategy.has_cheap_writes:
        method.append(
            "Cache writes are counted at the input rate. The catalogue has them cheaper for this model, which is "
            "disputed, so `cachegate usage` and `cachegate replay` show lower costs."
        )
    if strategy.is_sampled:
        method.append(
            "Today and the forecast are replays of every call. The choices were compared on the "
            f"{len(strategy.sample):,} consecutive calls that cost the most, and their figures are scaled from those."
        )
    opening += [*strategy.given.warnings, *_outlook(strategy, bool(actions))]
    opening += [*strategy.unchanged.billed.in_words(), *_others(strategy)]
    return Document(
        f"Cache Strategy: {code(strategy.given.title)}",
        _verdict(strategy, actions),
        _tiles(strategy),
        opening,
        sections,
        method,
    )


def figures(strategy: Strategy) -> Json:
    """The document's main figures, for a program to read."""

    def cost(bill: Bill) -> Json:
        return {
            "costUsd": strategy.usd(bill),
            "costUsdADay": strategy.daily(bill),
            "shareOfUncached": bill.units / strategy.uncached.units,
            "hitRate": bill.hit_rate,
        }

    alarms = metrics.alarms(strategy)
    return {
        "simulated": True,
        "workload": strategy.given.title,
        "model": strategy.model.id,
        "calls": len(strategy.given.workload.calls),
        "callsADay": strategy.given.calls_a_day,
        "actions": list(_actions(strategy)),
        "uncached": cost(strategy.uncached),
        "today": cost(strategy.today),
        "billed": strategy.unchanged.billed.figures(),
        "forecast": cost(strategy.forecast),
        "savedUsdADay": {
            "total": strategy.daily(strategy.today.units - strategy.forecast.units),
            "moves": strategy.daily(sum(move.saves for move in strategy.moves if move.advised)),
            **{name: strategy.daily(units) for name, units in strategy.savings._asdict().items()},
        },
        "hitRateCeiling": metrics.ceiling(strategy),
        "ttl": strategy.changes.ttl or "auto",
        "options": strategy.changes.options,
        "optionCosts": [
            {
                "options": each.options,
                "costUsdADay": strategy.daily(units),
                "shareOfUncached": units / strategy.uncached.units,
            }
            for each, units in roi.option_costs(strategy).items()
        ],
        "firstByteSeconds": strategy.given.first_byte,
        "assumedFirstBytes": strategy.given.workload.assumed_first_bytes,
        "fields": [
            {
                "name": move.field.name,
                "place": move.field.place,
                "line": move.field.line,
                "text": move.field.text,
                "moveTo": move.to if move.advised or move.split_instead else None,
                "splitInstead": move.split_instead,
                "savedUsdADay": strategy.daily(move.saves),
            }
            for move in strategy.moves
        ],
        "findings": msgspec.to_builtins(strategy.findings),
        "alarms": alarms and alarms._asdict(),
    }


def _actions(strategy: Strategy) -> Iterator[str]:
    if options := strategy.changes.options:
        settings = " and ".join(f"`{name}` to `{value}`" for name, value in options.items())
        effects = ", and ".join(_EFFECTS[name] for name in options)
        saving = fields.saves(strategy, strategy.savings.options)
        yield f"Set {settings}, with no change to your code: {effects}. {saving}"
    for move in sorted(strategy.moves, key=lambda move: -move.saves):
        if move.advised:
            what = f"the {move.field.name} ({fields.where(move)}: {code(move.field.text)})"
            yield f"Move {what} to {DESTINATIONS[move.to]}. {fields.saves(strategy, move.saves)}"
    if strategy.changes.sort_tools:
        yield f"Send the tools in one order, or {fields.NORMALIZE}. {fields.saves(strategy, strategy.savings.sorting)}"
    if ttl := strategy.changes.ttl:
        yield f"Set `cachegate-ttl` to `{ttl}`. {fields.saves(strategy, strategy.savings.ttl)}"
    fixable = _FIXABLE | (_CURED_BY_AN_OPTION if strategy.is_sampled and not options else {})
    for cause, loss in strategy.losses.items():
        if cause in fixable and loss.units >= MIN_OPTION_SAVING * strategy.forecast.units:
            place = f", as at {code(loss.worst.place)}" if loss.worst.place else ""
            cost = f"That costs about {fields.amount(strategy, loss.units)}, which the forecast still pays."
            yield f"{fixable[cause]}{place}. {cost} {loss.worst.fix}"
    for finding in strategy.findings:
        if finding.severity == "error" and structure.about_points(finding):
            yield f"Fix your own points. {structure.in_words(finding)}"


def _verdict(strategy: Strategy, actions: list[str]) -> str:
    if strategy.model.spec.caching == "unknown":
        return "There is no forecast: this model is not in the catalogue."
    if actions:
        return f"Make {'one change' if len(actions) == 1 else f'{len(actions)} changes'}."
    return "Nothing needs changing." if strategy.forecast.read else "Caching cannot help this traffic as it stands."


def _outlook(strategy: Strategy, has_actions: bool) -> Iterator[str]:
    today, forecast = strategy.today, strategy.forecast
    if not forecast.read:
        loss = max(strategy.changed.losses.values(), key=lambda loss: loss.calls)
        fix = loss.worst.fix or ""
        yield (
            loss.worst.explanation
            if has_actions or fix.startswith("None")
            else f"{loss.worst.explanation} {fix}".strip()
        )
    elif strategy.given.recorded and not has_actions:
        yield f"Caching saves {fields.amount(strategy, strategy.uncached.units - today.units)}, as Bedrock recorded it."
    elif forecast.units < today.units * (1 - MIN_MOVE_SAVING):
        how = "Changed, and sent through Cachegate,"
        if strategy.changed is strategy.unchanged:
            how = "Sent through Cachegate as they are,"
        elif strategy.given.recorded:
            how = "Changed,"
        caches = "" if today.read or today.write else " Today nothing is cached."
        yield f"{how} these calls cost {1 - forecast.units / today.units:.0%} less in a simulation.{caches}"
        if strategy.changed is not strategy.unchanged and strategy.savings.gateway:
            gateway = fields.amount(strategy, strategy.savings.gateway)
            yield f"Cachegate's points save {gateway} with no change, and the changes save the rest."
    elif today.units < forecast.units * (1 - MIN_MOVE_SAVING) and today.read:
        yield "Today's points cost less than a planner that starts cold. `cachegate-cache` `manual` keeps to them."
    elif today.read:
        yield "Today's points already do as well as Cachegate's."


def _tiles(strategy: Strategy) -> list[Tile]:
    today, forecast, whole = strategy.today, strategy.forecast, strategy.uncached.units
    hit_rate = Tile(
        "Hit rate", percent(forecast.hit_rate), f"today {percent(today.hit_rate)}, target {metrics.TARGET:.0%}"
    )
    before, after = strategy.daily(today), strategy.daily(forecast)
    if before is None or after is None:
        shares = {"Today": today, "Forecast": forecast}
        return [*(Tile(name, percent(bill.units / whole), "of uncached") for name, bill in shares.items()), hit_rate]
    costs = {"Today": before, "Forecast": after, "Saving": before - after}
    # A stated rate is the user's own, and recorded usage has its volume from whole days.
    seconds = max(strategy.given.workload.seconds, 1)
    basis = f", from {duration(seconds)} of log" if strategy.given.kind == "log" else ""
    return [
        *(Tile(f"{name}, a day", money(usd), f"{roi.monthly(usd)} a month{basis}") for name, usd in costs.items()),
        hit_rate,
    ]


def _others(strategy: Strategy) -> Iterator[Block]:
    if others := strategy.given.others:
        every = [strategy.given.workload, *others]
        total = sum(each.tokens for each in every)
        yield f"The log holds {len(every):,} workloads. This is about one, and `--workload NAME` picks another."
        rows = [
            [code(each.name), code(each.model.id), f"{len(each.calls):,}", percent(each.tokens / total)]
            for each in every[:_MAX_OTHERS]
        ]
        yield Grid(["Workload", "Model", "Calls", "Share of tokens"], rows, chosen=0)
