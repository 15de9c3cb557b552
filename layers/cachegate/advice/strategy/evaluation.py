"""Decides what to advise, by replaying the traffic with each change and without it."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from math import ceil, inf
from typing import NamedTuple

from cachegate.advice.dynamic_fields import DynamicField, FieldAnalysis
from cachegate.advice.log_lint import lint_workload
from cachegate.advice.replay import Bill
from cachegate.advice.strategy.changes import Changes, Destination, destination
from cachegate.advice.strategy.inputs import StrategyInput
from cachegate.advice.strategy.replays import MissCost, ReplayResult, Replays
from cachegate.advice.workloads import Workload
from cachegate.planning.catalogue import Catalogue
from cachegate.planning.lint import LintFinding
from cachegate.planning.model import Model
from cachegate.planning.options import Ttl
from cachegate.planning.prices import Rates, Usage

MIN_MOVE_SAVING = 0.02
"""The share of the bill that moving a field must save."""
MIN_OPTION_SAVING = 0.05
"""The same for an option. It is higher because a replay starts cold, which favours a fixed TTL over the planner."""
_CALLS_TO_LEARN_A_CUT = 2
"""Splitting misses on about so many calls while it learns. A move must save more than that, which is paid only once."""
MAX_FIELDS = 8
_MIN_HOLD, _MAX_HOLD = 10, 30
"""Seconds. A call waits only until its writer answers, so a generous limit costs nothing."""


class FieldMove(NamedTuple):
    field: DynamicField
    to: Destination
    saves: float
    """In uncached tokens: its part of the whole saving if it is advised, and what it would add if it is not."""
    advised: bool
    split_instead: bool = False
    """The move would be advised, but `cachegate-split` makes it needless."""


class Savings(NamedTuple):
    """In uncached tokens. With the advised moves' parts, these add up to today's cost less the forecast."""

    gateway: float = 0
    """From Cachegate's points, with nothing changed."""
    options: float = 0
    """From splitting and holding."""
    sorting: float = 0
    ttl: float = 0


@dataclass(frozen=True)
class Strategy:
    """The advised changes, and the replays that price them."""

    given: StrategyInput
    analysis: FieldAnalysis
    findings: list[LintFinding]
    changes: Changes
    unchanged: ReplayResult
    changed: ReplayResult
    ttl_costs: dict[Ttl | None, float]
    """With the other advised changes. None is the planner's own choice."""
    option_costs: dict[Changes, float]
    """With no other change: neither splitting nor holding, each, and both."""
    sample: range
    """The calls on which the candidates were compared."""
    moves: Sequence[FieldMove] = ()
    savings: Savings = field(default_factory=Savings)

    @property
    def model(self) -> Model:
        return self.given.workload.model

    @property
    def rates(self) -> Rates | None:
        rates = self.model.rates(region=self.given.workload.region)
        return rates and rates.for_planning()

    @property
    def has_cheap_writes(self) -> bool:
        return self.rates != self.model.rates(region=self.given.workload.region)

    @property
    def is_sampled(self) -> bool:
        return len(self.sample) < len(self.given.workload.calls)

    @property
    def uncached(self) -> Bill:
        return self._bill(Usage(input=usage.prompt)) if (usage := self.given.recorded) else self.unchanged.uncached

    @property
    def today(self) -> Bill:
        if self.given.recorded:
            return self._bill(self.given.recorded)
        return self.unchanged.as_sent if self.given.marked else self.uncached

    @property
    def forecast(self) -> Bill:
        return self._bill(self.usage) if self.given.recorded else self.changed.bill

    @property
    def usage(self) -> Usage:
        """The forecast's tokens. Where there is a record, the replays only say how it would shift."""
        if not (recorded := self.given.recorded):
            return self.changed.usage
        plus, minus, left, cached = recorded + self.changed.usage, self.unchanged.usage, recorded.prompt, []
        for count in (plus.read - minus.read, plus.write_5m - minus.write_5m, plus.write_1h - minus.write_1h):
            cached.append(min(max(count, 0), left))
            left -= cached[-1]
        return Usage(left, cached[0], cached[1], cached[2])

    @property
    def days(self) -> float:
        """How many days of traffic the replayed calls stand for."""
        return len(self.given.workload.calls) / self.given.calls_a_day

    @property
    def losses(self) -> dict[str, MissCost]:
        """The forecast's misses, costliest first, without those that a dynamic field already explains."""
        explained = {"system-changed"} if any(move.field.key.where.section == "system" for move in self.moves) else ()
        losses = sorted(self.changed.losses.items(), key=lambda item: -item[1].units)
        return {cause: loss for cause, loss in losses if cause not in explained}

    def usd(self, cost: Bill | float) -> float | None:
        """The dollars of a bill, or of so many uncached tokens. None where the price is unknown."""
        if self.rates is None:
            return None
        if isinstance(cost, Bill):
            return self.usd(cost.units) if self.has_cheap_writes else cost.usd
        return cost * self.unchanged.uncached.usd / self.unchanged.uncached.units

    def daily(self, cost: Bill | float) -> float | None:
        return None if (usd := self.usd(cost)) is None else usd / self.days

    def _bill(self, usage: Usage) -> Bill:
        units = self.model.ratios().cost(usage) * 1e6
        return Bill(usd=self.usd(units) or 0, units=units, input=usage.input, read=usage.read, write=usage.write)


def evaluate(given: StrategyInput, catalogue: Catalogue, on_replay: Callable[[int], None]) -> Strategy:
    """Replays the calls with each candidate change. `on_replay` is told how many calls each replay has."""
    analysis = FieldAnalysis(given.workload)
    replays, nothing = Replays(analysis, catalogue, on_replay), Changes()
    # Options come first, because they need no change to the caller's code. A move can pay only together with holding,
    # as when a clock hides a fan-out's shared document, so moves are tried with it on, and it is then judged again.
    options = _with_best_options(nothing, replays, given.workload)
    holding = replace(options, hold=_option_sets(nothing, given.workload)[-1].hold)
    code = _choose_code_changes(analysis, replays, holding)
    changes = _with_best_options(replace(code.changes, hold=options.hold), replays, given.workload)
    changes = _with_best_ttl(changes, replays, given.workload.model)

    # Against today too: the caller's own points may already cost less than the planner's would after the changes.
    unchanged = replays.whole(nothing)
    own_points = unchanged.as_sent.units if given.marked and not given.recorded else inf
    if replays.whole(changes).bill.units > min(unchanged.bill.units, own_points) * (1 - MIN_MOVE_SAVING):
        changes = nothing

    ttls, option_sets = _ttls(given.workload.model), _option_sets(nothing, given.workload)
    strategy = Strategy(
        given=given,
        analysis=analysis,
        findings=lint_workload(analysis, replays.reuse) if given.findings is None else list(given.findings),
        changes=changes,
        unchanged=unchanged,
        changed=replays.whole(changes),
        ttl_costs={ttl: replays.estimate(replace(changes, ttl=ttl), changes) for ttl in ttls},
        option_costs={each: replays.estimate(each, nothing) for each in option_sets},
        sample=replays.sample,
    )
    if changes.split:
        needed = _choose_code_changes(analysis, replays, replace(holding, split=False)).changes.moves
        moves = [
            move._replace(split_instead=move.field.key in needed.keys() - changes.moves.keys()) for move in code.moves
        ]
        code = code._replace(moves=moves)
    return _with_savings(strategy, options, code, replays)


def _option_sets(base: Changes, workload: Workload) -> list[Changes]:
    """`base` with neither option added, with each, and with both."""
    if workload.model.spec.caching != "points":
        return [base]
    slowest = max(call.first_byte or 0 for call in workload.calls)
    seconds = min(max(ceil(slowest) + 1, _MIN_HOLD), _MAX_HOLD)
    return [
        replace(base, split=split or base.split, hold=hold or base.hold)
        for hold in (0, seconds)
        for split in (False, True)
    ]


def _with_best_options(base: Changes, replays: Replays, workload: Workload) -> Changes:
    """An option is taken only if it saves enough: splitting changes the blocks, and holding adds a wait."""
    candidates = _option_sets(base, workload)
    return min(candidates, key=lambda each: replays.cost(each) / (1 - MIN_OPTION_SAVING) ** len(each.options))


class _CodeChanges(NamedTuple):
    changes: Changes
    """Those that are worth making."""
    moves: list[FieldMove]
    sorting_saves: float
    """As for each move, this is what leaving out that one change would cost on the sample."""


def _choose_code_changes(analysis: FieldAnalysis, replays: Replays, base: Changes) -> _CodeChanges:
    fields, cost = analysis.fields[:MAX_FIELDS], replays.cost
    every = replace(base, moves={each.key: destination(each) for each in fields}, sort_tools=analysis.tool_orders > 1)
    # Examples, or a document that first messages share, are cached only if nothing ahead of them changes.
    later = replace(every, moves={key: "first" if to == "system" else to for key, to in every.moves.items()})
    if cost(later) < cost(every) * (1 - MIN_MOVE_SAVING):
        every = later

    # One field can hide what moving another saves, so each is priced by moving all the others and not it.
    learning = _CALLS_TO_LEARN_A_CUT * analysis.workload.tokens / len(analysis.workload.calls) if base.split else 0
    enough, moves = cost(every) * MIN_MOVE_SAVING + learning, []
    for each in fields:
        others = {key: to for key, to in every.moves.items() if key != each.key}
        saves = cost(replace(every, moves=others)) - cost(every)
        moves.append(FieldMove(each, every.moves[each.key], saves, saves > enough))
    sorting_saves = cost(replace(every, sort_tools=False)) - cost(every)
    advised = {move.field.key: move.to for move in moves if move.advised}
    changes = replace(base, moves=advised, sort_tools=sorting_saves > enough)
    if cost(changes) > cost(base) * (1 - MIN_MOVE_SAVING):
        changes = base
    return _CodeChanges(changes, moves, sorting_saves)


def _ttls(model: Model) -> list[Ttl | None]:
    return [None, "5m", "1h"] if "1h" in model.spec.ttls else [None]


def _with_best_ttl(changes: Changes, replays: Replays, model: Model) -> Changes:
    best = min((replace(changes, ttl=ttl) for ttl in _ttls(model)), key=replays.cost)
    if replays.cost(best) >= replays.cost(changes) * (1 - MIN_OPTION_SAVING):
        return changes
    # The gaps in one stretch of a log may not be typical, so the whole log has to agree.
    pays = replays.whole(best).bill.units < replays.whole(changes).bill.units * (1 - MIN_OPTION_SAVING)
    return best if pays else changes


def _with_savings(strategy: Strategy, first_options: Changes, code: _CodeChanges, replays: Replays) -> Strategy:
    """Divides the saving against today among the changes, in proportion to what each saves in the replays."""
    changes, today = strategy.changes, strategy.today.units
    gateway = 0 if strategy.given.recorded else max(today - strategy.unchanged.bill.units, 0)
    cost, with_both = replays.cost, replace(changes, ttl=None)
    only_options = replace(with_both, moves={}, sort_tools=False)
    only_code = replace(with_both, split=first_options.split, hold=first_options.hold)
    # An option and a move that need each other share what they save: this is the mean of making either one first.
    by_code = (cost(first_options) - cost(only_code) + cost(only_options) - cost(with_both)) / 2
    steps = [cost(Changes()) - cost(with_both) - by_code, by_code, cost(with_both) - cost(changes)]
    total = today - gateway - strategy.forecast.units if changes != Changes() else 0
    options, in_code, ttl = _divided(total, steps)

    advised = [move.field.key in changes.moves for move in code.moves]
    weights = [move.saves * taken for move, taken in zip(code.moves, advised, strict=True)]
    *parts, sorting = _divided(in_code, [*weights, code.sorting_saves * changes.sort_tools])
    scale = strategy.changed.bill.units / replays.cost(changes)
    moves = [
        move._replace(saves=part if taken else move.saves * scale, advised=taken)
        for move, taken, part in zip(code.moves, advised, parts, strict=True)
    ]
    return replace(strategy, moves=moves, savings=Savings(gateway, options, sorting, ttl))


def _divided(total: float, weights: list[float]) -> list[float]:
    positive = [max(weight, 0) for weight in weights]
    return [total * weight / (sum(positive) or 1) for weight in positive]
