"""Decide: from a request and a snapshot of memory to its cache points and the prefixes to claim. It does no I/O."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace

from cachegate.engine.build import BuiltRequest
from cachegate.jsontext import Json
from cachegate.memory.claims import INSIDE_LAST_BLOCK
from cachegate.memory.uncut_texts import NewText
from cachegate.planning.planner import CachePlan, plan
from cachegate.planning.points import Mark, Repair, describe
from cachegate.planning.recall import PrefixMatch, Recall
from cachegate.storage.table import Key

_CLAIMED_TOKENS, _CLAIMED_SHARE = 500, 0.1
"""A write is worth a claim from this size, and this share of the prefix before it."""


@dataclass(frozen=True, slots=True)
class Snapshot:
    """A request, and what memory said of it at one time."""

    built: BuiltRequest
    time: float
    recall: Recall
    limit: int | None
    """The last position that may have a point, if Bedrock has lately rejected this workload's points."""
    matches: Mapping[Key, PrefixMatch] = field(default_factory=dict)
    text: NewText | None = None

    def cached_end(self, upstream: str) -> int:
        return self.recall.cached_end(upstream, self.built.outline.head_end)


@dataclass(frozen=True, slots=True)
class Decision:
    snapshot: Snapshot
    recall: Recall
    """The snapshot's, for the cache of the upstream that was chosen."""
    plan: CachePlan
    own_marks: Sequence[Mark]
    """The points that the caller would have sent without the gateway."""
    points_rejected: bool
    """Bedrock has rejected cache points on this call, or lately on its workload."""
    to_write: Mapping[int, bytes]
    """By position, the large prefixes that it will write."""
    to_watch: Mapping[int, bytes]
    """Some that it will not. Nobody waits for these, but their claims show a fan-out: in a workload that was thought
    to have none, or of questions that each share one text with their document."""

    @property
    def built(self) -> BuiltRequest:
        return self.snapshot.built

    @property
    def points(self) -> str:
        return describe(self.built.outline, self.plan.points)

    @property
    def repairs(self) -> list[Repair]:
        return self.built.request.repairs + self.plan.repairs

    def body(self) -> Json:
        return self.built.plan_input.dialect.write_plan(self.built.request, self.plan)


def decide(snapshot: Snapshot, upstream: str) -> Decision:
    built, recall, limit = snapshot.built, snapshot.recall.on(upstream), snapshot.limit
    plan_input, in_holdout = built.plan_input, built.given.arm == "holdout"
    options, marks = plan_input.options, built.request.marks()
    if (in_holdout or not plan_input.planning) and options.mode != "off":
        options = replace(options, mode="manual")
    # A stored prompt's points exist only through the gateway, so they alone do not make a baseline.
    own_marks = marks if marks and (not options.prompt or built.given.request.marks()) else []
    planned = plan(
        built.outline, plan_input.model, own_marks if in_holdout else marks, options, recall, limit, built.seams
    )
    return Decision(snapshot, recall, planned, own_marks, limit == 0, *_prefixes_to_claim(snapshot, recall, planned))


def without_points(decision: Decision) -> Decision:
    planned = CachePlan([], [*decision.plan.repairs, Repair("points-refused", "all")])
    return replace(decision, plan=planned, points_rejected=True, to_write={}, to_watch={})


def _prefixes_to_claim(
    snapshot: Snapshot, recall: Recall, planned: CachePlan
) -> tuple[dict[int, bytes], dict[int, bytes]]:
    outline, plan_input, text = snapshot.built.outline, snapshot.built.plan_input, snapshot.text
    waits = bool(plan_input.options.hold)
    if not recall.remembered or not (waits or recall.shape.turn == "first"):
        return {}, {}
    cached = outline.sizes[recall.live[-1].position] if recall.live else 0

    def is_large(size: int) -> bool:
        return size >= plan_input.model.spec.minimum and size - cached >= max(_CLAIMED_TOKENS, cached * _CLAIMED_SHARE)

    to_write, to_watch, upstream, before_last = {}, {}, recall.upstream.encode(), len(outline) - 1
    if text and text.document and is_large(outline.sizes[before_last] + text.document.tokens):
        to_watch[INSIDE_LAST_BLOCK] = outline.digest(outline.prefix(before_last), text.document_checksum, upstream)
    for position, _ in planned.points:
        # A last block after a shared prefix is seldom shared itself, and every new chat would claim one.
        # A claim inside that block shows a fan-out as well, and saves a write.
        if is_large(outline.sizes[position]) and (waits or position < len(outline) or not (cached or to_watch)):
            to_write[position], cached = outline.prefix(position) + upstream, outline.sizes[position]
    if planned.declined and is_large(outline.sizes[before_last]):
        to_watch[before_last] = outline.digest(b"declined", outline.prefix(before_last))
    return to_write, to_watch
