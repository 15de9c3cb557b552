"""Settle: from a decision and Bedrock's counts to the call's outcome, and what later calls learn. It does no I/O."""

from collections.abc import Mapping
from typing import NamedTuple

from msgspec.structs import replace

from cachegate.engine.decide import Decision
from cachegate.memory.claims import INSIDE_LAST_BLOCK, Race
from cachegate.memory.debts import DebtCounter, Stake
from cachegate.memory.past_calls import fingerprint
from cachegate.planning import allowance
from cachegate.planning.as_sent import as_sent
from cachegate.planning.diagnosis import Diagnosis, FinishedCall, diagnose
from cachegate.planning.points import hour_end_of
from cachegate.planning.prices import Usage
from cachegate.planning.recall import CacheEntry, PastCall, after_race
from cachegate.planning.reconcile import reconcile
from cachegate.planning.reuse_stats import Observation

_STAKE_ERROR, _SLIGHT_SHARE = 1 / 3, 0.02
"""An error is not worth a write up to this share of the stake, or of the call's cost."""


class Settlement(NamedTuple):
    usage: Usage
    diagnosis: Diagnosis
    as_sent: Usage | None
    """An estimate of the counts with only the caller's own points. None if memory could not be read."""
    offsets: dict[str, int]
    """The tokens up to each point's place, and under `change` up to the block that the diagnosis names."""
    past_call: PastCall
    """This call, as later ones will recall it."""
    observation: Observation
    unread: Usage | None
    """How the writes that have not been read changed, in a prompt of this size. None if that is not known."""
    raced_to: int


def settle(decision: Decision, race: Race, usage: Usage, *, reads_first: bool = True) -> Settlement:
    """`reads_first` is false if another call has claimed the first read of the entry that this one read."""
    snapshot, built, recall = decision.snapshot, decision.built, decision.recall
    outline, model, now, text = built.outline, built.plan_input.model, snapshot.time, snapshot.text
    raced_to = max(race.taken, default=0)
    raced_text = text.document if text and INSIDE_LAST_BLOCK in race.taken else None
    # A model's own caching looks back without limit. Where it does all the caching, our point says nothing of it.
    spec = (
        replace(model.spec, lookback=len(outline)) if model.spec.implicit and not decision.plan.declined else model.spec
    )
    reconciled = reconcile(
        outline, spec, [] if spec.caching == "implicit" else decision.plan.points, recall, usage, now
    )
    fingerprints = fingerprint(outline, model.id, built.version, snapshot.matches.values())
    finished = FinishedCall(
        outline=outline,
        fingerprints=fingerprints,
        spec=model.spec,
        recall=recall,
        plan=decision.plan,
        result=reconciled,
        usage=usage,
        is_first_turn=built.is_first_turn,
        raced_to=raced_to,
        answered_to=race.answered_to,
        over_allowance=decision.is_limited,
        points_rejected=decision.points_rejected,
        shared_text=text.shared if text else None,
        raced_text=raced_text,
        in_holdout=built.given.arm == "holdout",
        seams=built.seams,
    )
    diagnosis = diagnose(finished)
    would_have_waited = built.plan_input.options.hold and race.writing_to is None and decision.plan.end < raced_to
    sent, returned = after_race(outline, recall, raced_to, raced_to if would_have_waited else race.answered_to, now)
    as_sent_usage, as_sent_entries = _as_sent(decision, usage, provider_missed=reconciled.missed)
    ratios = model.ratios()
    as_sent_cost = allowance.cost(as_sent_usage or usage, ratios)
    saved = as_sent_cost - allowance.cost(usage, ratios) if decision.plan.automatic else 0
    positions = {outline.place(position): position for position, _ in decision.plan.points}
    positions |= {} if diagnosis.index is None else {"change": diagnosis.index}
    return Settlement(
        usage=usage,
        diagnosis=diagnosis,
        as_sent=as_sent_usage,
        offsets={name: round(outline.sizes[position] * reconciled.scale) for name, position in positions.items()},
        past_call=PastCall(now, recall.shape, reconciled.entries, fingerprints, as_sent=as_sent_entries),
        observation=Observation(
            now, sent, returned, reconciled.missed if reconciled.due else None, as_sent_cost, saved
        ),
        unread=_unread(decision, race, usage, reconciled.first_read, reads_first),
        raced_to=raced_to,
    )


def corrections(decision: Decision, settled: Settlement | None, placed: Mapping[DebtCounter, int]) -> list[Stake]:
    """What to add to each debt, now that the call's cost is known. Most cost what was expected, and add nothing."""
    if settled and settled.as_sent is None:
        return []
    saved, as_sent_cost = (settled.observation.saved, settled.observation.cost) if settled else (0, 0)
    stakes = []
    for counter in decision.snapshot.debts:
        stake = placed.get(counter, 0)
        error = round(-saved - stake)
        is_slight = abs(error) <= max(abs(stake) * _STAKE_ERROR, as_sent_cost * _SLIGHT_SHARE)
        if not is_slight and (error > 0 or stake > 0):
            stakes.append(Stake(counter, error))
    return stakes


def _as_sent(decision: Decision, usage: Usage, *, provider_missed: bool) -> tuple[Usage | None, list[CacheEntry]]:
    snapshot, built, spec = decision.snapshot, decision.built, decision.built.plan_input.model.spec
    if spec.caching != "points":
        return usage, []
    if not (points := decision.own_points):
        return Usage(input=usage.prompt, output=usage.output), []
    matches, sizes = snapshot.matches.values(), built.outline.sizes
    estimate = as_sent(
        sizes, spec, points, matches, usage, snapshot.time, provider_missed=provider_missed, seams=built.seams
    )
    if points == decision.plan.points and not (decision.plan.automatic or built.seams):
        return usage, estimate.entries
    return estimate.usage if decision.recall.remembered else None, estimate.entries


def _unread(decision: Decision, race: Race, usage: Usage, first_read: Usage, reads_first: bool) -> Usage | None:
    """The call's own writes, less the earlier ones that it was the first to read."""
    recall = decision.recall
    if usage.read and not (recall.remembered and decision.built.plan_input.model.spec.caching == "points"):
        return None
    known = recall.live[-1] if recall.live else None
    if race.answered_to > (known.position if known else 0):  # Its writer has not been remembered yet.
        tokens = max(usage.read - (known.tokens if known else 0), 0)
        is_hour = hour_end_of(decision.plan.points) >= race.answered_to
        first_read += Usage(write_1h=tokens) if is_hour else Usage(write_5m=tokens)
    short = usage.write_5m - first_read.write_5m * reads_first
    hour = usage.write_1h - first_read.write_1h * reads_first
    return Usage(input=usage.prompt - short - hour, write_5m=short, write_1h=hour)
