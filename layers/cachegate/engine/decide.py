"""Decide: from a request and a snapshot of memory to its cache points, and what they risk. It does no I/O.

The planner proposes the points of least expected cost. They are cut back if another call is writing the same prefix,
or if they would risk more than the workload's allowance.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import partial

from cachegate.engine.build import BuiltRequest
from cachegate.jsontext import Json
from cachegate.memory.claims import Race
from cachegate.memory.debts import DebtCounter, Stake
from cachegate.memory.uncut_texts import NewText
from cachegate.planning.allowance import FORGIVEN_SHARE, Allowance, cost, expected, forgone
from cachegate.planning.as_sent import as_sent
from cachegate.planning.groups import block_runs
from cachegate.planning.options import Options, Ttl
from cachegate.planning.planner import CachePlan, plan
from cachegate.planning.points import Point, Repair, describe, hour_end_of
from cachegate.planning.prices import Usage
from cachegate.planning.recall import PrefixMatch, Recall
from cachegate.planning.reconcile import due_entry
from cachegate.planning.reuse_stats import SOON
from cachegate.storage.table import Key

_NO_RACE = Race()


@dataclass(frozen=True, slots=True)
class Snapshot:
    """A request, and what memory said of it at one time."""

    built: BuiltRequest
    time: float
    recall: Recall
    limit: int | None
    """The last position that may have a point, if Bedrock has lately rejected this workload's points."""
    debts: Sequence[DebtCounter] = ()
    risks: Mapping[Ttl, DebtCounter] = field(default_factory=dict)
    counts: Mapping[DebtCounter, int] = field(default_factory=dict)
    """Of those debts and risks."""
    matches: Mapping[Key, PrefixMatch] = field(default_factory=dict)
    text: NewText | None = None

    def cached_end(self, upstream: str) -> int:
        return self.recall.cached_end(upstream, self.built.outline.head_end)

    def allows(self, stakes: Sequence[Stake]) -> bool:
        return all(limit is None or self.counts[counter] < limit for counter, _, limit in stakes)

    def repayments(self, saving: float) -> list[Stake]:
        """A workload that owes nothing writes nothing."""
        return [Stake(one, -round(saving)) for one in self.debts if saving >= 1 and self.counts[one] > 0]


@dataclass(frozen=True, slots=True)
class Decision:
    snapshot: Snapshot
    recall: Recall
    """The snapshot's, for the cache of the upstream that was chosen."""
    plan: CachePlan
    own_points: Sequence[Point]
    """Those that Bedrock would have got without the gateway."""
    points_rejected: bool = False
    """Bedrock has rejected cache points on this call, or lately on its workload."""
    stakes: Sequence[Stake] = ()
    """What the plan adds to its workload's debt and risk, or pays off. They are counted before it is sent."""
    is_limited: bool = False
    """The allowance did not cover all that the planner proposed."""
    is_warm: bool = False
    """It carries on a conversation and reads more than it writes, so it waits for no claim and no count."""

    @property
    def built(self) -> BuiltRequest:
        return self.snapshot.built

    @property
    def points(self) -> str:
        return describe(self.built.outline, self.plan.points, self.built.plan_input.model.spec.life)

    @property
    def repairs(self) -> list[Repair]:
        return self.built.request.repairs + self.plan.repairs

    def body(self) -> Json:
        return self.built.plan_input.dialect.write_plan(self.built.request, self.plan)


def decide(snapshot: Snapshot, upstream: str, race: Race = _NO_RACE) -> Decision:
    """`race` is what the claims of an earlier decision found."""
    built, recall, limit = snapshot.built, snapshot.recall.on(upstream), snapshot.limit
    outline, plan_input, in_holdout = built.outline, built.plan_input, built.given.arm == "holdout"
    model, options = plan_input.model, plan_input.options
    if (in_holdout or not plan_input.planning) and options.mode != "off":
        options = replace(options, mode="manual")
    is_marked = built.own_marks or model.spec.implicit
    own_points = plan(outline, model, built.own_marks, Options(mode="manual"), recall).points if is_marked else []
    marks = built.own_marks if in_holdout else built.marks
    in_debt = not options.hold and any(snapshot.counts[counter] > 0 for counter in snapshot.debts)
    propose = partial(
        plan, outline, model, marks, options=options, recall=recall, limit=limit, seams=built.seams, in_debt=in_debt
    )
    decision = Decision(snapshot, recall, propose(), own_points, points_rejected=limit == 0)
    return _within_allowance(decision, propose, race) if decision.plan.automatic else decision


def without_points(decision: Decision) -> Decision:
    planned = CachePlan([], [*decision.plan.repairs, Repair("points-refused", "all")])
    return replace(decision, plan=planned, points_rejected=True, stakes=())


def _within_allowance(proposed: Decision, propose: partial[CachePlan], race: Race) -> Decision:
    """The first plan that is allowed: the proposal, then one that writes only what has come back, then only reads."""
    snapshot, recall, built = proposed.snapshot, proposed.recall, proposed.built
    sizes, model, options = built.outline.sizes, built.plan_input.model, built.plan_input.options
    ratios, own = model.ratios(), Usage(input=sizes[-1])
    if proposed.own_points:
        matches = snapshot.matches.values()
        own = as_sent(sizes, model.spec, proposed.own_points, matches, own, snapshot.time, seams=built.seams).usage
    allowed = Allowance.of(recall.estimates, cost(own, ratios), options.ttl, model.spec.life)

    # A conversation's next turn has come back. So has a fan-out's prefix, by the word of a caller who will wait for it.
    returned_end = len(sizes) if recall.shape.turn in ("reply", "tool") or options.hold else recall.shape.seen_end
    refused = 0
    for write_end in (None, returned_end, 0) if race.writing_to is None else (race.answered_to,):
        planned = proposed.plan if write_end is None else propose(write_end=write_end)
        ours = _expected(proposed, planned, race)
        if allowed.is_outsized(ours, ratios) and not (options.ttl or hour_end_of(proposed.own_points)):
            shorter = partial(propose, options=replace(options, ttl="5m"))
            return _within_allowance(replace(proposed, plan=shorter()), shorter, race)
        losses = forgone(_with_others_write(ours, sizes, race), own, ratios) if snapshot.risks else {}
        if losses and _may_return_late(proposed):
            losses = {"5m": 0, "1h": losses["5m"]}
        stakes = [Stake(one, losses[ttl], allowed.forgone) for ttl, one in snapshot.risks.items() if losses[ttl] > 0]
        if not snapshot.allows(stakes):
            planned, stakes = propose(write_end=write_end, keeps_marks=True), []
            ours = _expected(proposed, planned, race)
        missed = recall.estimates.missed_share * max(ours.read - own.read, 0) * (ratios.write_5m - ratios.read)
        extra = round(cost(ours, ratios) + missed - cost(own, ratios))
        for counter in snapshot.debts if extra > 0 else ():
            limit = allowed.new if write_end is None else allowed.for_returned(snapshot.counts[counter], extra)
            stakes.append(Stake(counter, extra, limit))
        if snapshot.allows(stakes):
            refused *= planned.points != proposed.plan.points
            stakes += snapshot.repayments(max(-extra, 0) + refused * FORGIVEN_SHARE)
            is_warm = recall.shape.turn != "first" and ours.read > ours.write
            return replace(proposed, plan=planned, stakes=stakes, is_limited=refused > 0, is_warm=is_warm)
        refused = refused or extra

    # Even its reads are expected to cost more than they save, because Bedrock keeps missing them.
    options = replace(options, mode="manual")
    manual = plan(built.outline, model, built.own_marks, options, recall, snapshot.limit, built.seams)
    planned, stakes = replace(manual, automatic=True, declined=True), snapshot.repayments(refused * FORGIVEN_SHARE)
    return replace(proposed, plan=planned, stakes=stakes, is_limited=True)


def _may_return_late(proposed: Decision) -> bool:
    """Whether a short entry outlives five minutes, and nothing is known yet of what comes back after them."""
    outline, recall = proposed.built.outline, proposed.recall
    return proposed.built.plan_input.model.spec.life > SOON and any(
        run.group not in recall.estimates.well_observed for run in block_runs(outline, recall.shape)[-1:]
    )


def _expected(proposed: Decision, planned: CachePlan, race: Race) -> Usage:
    spec = proposed.built.plan_input.model.spec
    due, answered_to = due_entry(planned.points, proposed.recall, spec), race.answered_to
    read_end = max(due.position if due else 0, answered_to if answered_to <= planned.end else 0)
    return expected(proposed.built.outline.sizes, spec, planned.points, read_end)


def _with_others_write(ours: Usage, sizes: Sequence[int], race: Race) -> Usage:
    """What another call is surely writing will be there for later calls, as if this one had read it."""
    written = max(sizes[race.writing_to or 0] - ours.read - ours.write, 0) if race.is_sure else 0
    return replace(ours, read=ours.read + written, input=ours.input - written)
