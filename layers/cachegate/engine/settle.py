"""Settle: from a decision and Bedrock's counts to the call's outcome, and what later calls learn. It does no I/O."""

from typing import NamedTuple

from cachegate.engine.decide import Decision
from cachegate.memory.claims import INSIDE_LAST_BLOCK, Race
from cachegate.memory.past_calls import fingerprint
from cachegate.planning.as_sent import as_sent
from cachegate.planning.diagnosis import Diagnosis, FinishedCall, diagnose
from cachegate.planning.options import Options
from cachegate.planning.planner import plan
from cachegate.planning.prices import Usage
from cachegate.planning.recall import CacheEntry, PastCall, after_race
from cachegate.planning.reconcile import reconcile
from cachegate.planning.reuse_stats import Observation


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
    raced_to: int


def settle(decision: Decision, race: Race, usage: Usage) -> Settlement:
    snapshot, built, recall = decision.snapshot, decision.built, decision.recall
    outline, model, now, text = built.outline, built.plan_input.model, snapshot.time, snapshot.text
    raced_to = max(race.taken, default=0)
    raced_text = text.document if text and INSIDE_LAST_BLOCK in race.taken else None
    reconciled = reconcile(outline, model.spec, decision.plan.points, recall, usage, now)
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
        waited_to=race.waited_to,
        points_rejected=decision.points_rejected,
        shared_text=text.shared if text else None,
        raced_text=raced_text,
        in_holdout=built.given.arm == "holdout",
        seams=built.seams,
    )
    diagnosis = diagnose(finished)
    sent, returned = after_race(outline, recall, raced_to, now, inside_last=bool(raced_text))
    as_sent_usage, as_sent_entries = _as_sent(decision, usage, provider_missed=reconciled.missed)
    positions = {outline.place(position): position for position, _ in decision.plan.points}
    positions |= {} if diagnosis.index is None else {"change": diagnosis.index}
    return Settlement(
        usage=usage,
        diagnosis=diagnosis,
        as_sent=as_sent_usage,
        offsets={name: round(outline.sizes[position] * reconciled.scale) for name, position in positions.items()},
        past_call=PastCall(now, recall.shape, reconciled.entries, fingerprints, as_sent=as_sent_entries),
        observation=Observation(now, sent, returned, reconciled.missed if reconciled.due else None),
        raced_to=raced_to,
    )


def _as_sent(decision: Decision, usage: Usage, *, provider_missed: bool) -> tuple[Usage | None, list[CacheEntry]]:
    snapshot, built, model = decision.snapshot, decision.built, decision.built.plan_input.model
    if model.spec.caching != "points":
        return usage, []
    if not decision.own_marks:
        return Usage(input=usage.prompt, output=usage.output), []
    points = plan(built.outline, model, decision.own_marks, Options(mode="manual"), decision.recall).points
    estimate = as_sent(
        built.outline.sizes,
        model.spec,
        points,
        snapshot.matches.values(),
        usage,
        snapshot.time,
        provider_missed=provider_missed,
        seams=built.seams,
    )
    if points == decision.plan.points and not (decision.plan.automatic or built.seams):
        return usage, estimate.entries
    return estimate.usage if decision.recall.remembered else None, estimate.entries
