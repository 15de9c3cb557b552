"""Claim: takes the right to write. The prefixes are claimed from other calls, and the premium from the allowance."""

from dataclasses import replace

from cachegate.engine.decide import Decision, decide
from cachegate.memory.claims import INSIDE_LAST_BLOCK, Claims, Race
from cachegate.memory.debts import Stakes
from cachegate.storage.background_table import TimeBudget

_CLAIMED_TOKENS, _CLAIMED_SHARE = 500, 0.1
"""A write is worth a claim from this size, and this share of the prefix before it."""


def claim(decision: Decision, claims: Claims, stakes: Stakes, table: TimeBudget) -> Decision:
    """The decision to send by. It is made again if another call is writing a prefix, or has taken the allowance."""
    (to_write, to_watch), hold = prefixes_to_claim(decision), decision.built.plan_input.options.hold
    if hold:
        claims.hold(to_write, hold)
    elif to_write and decision.plan.automatic:
        claims.claim(to_write, table)
    else:
        to_watch |= to_write
    claims.watch(to_watch)

    snapshot, upstream, race = decision.snapshot, decision.recall.upstream, claims.race
    if race.answered_to or race.writing_to is not None:
        decision = decide(snapshot, upstream, race)
    while refused := stakes.place(decision.stakes, wait=not decision.is_warm):
        snapshot = replace(snapshot, counts={**snapshot.counts, **refused})
        decision = decide(snapshot, upstream, race)
    if prefix := _first_read_prefix(decision, race):
        claims.claim_first_read(prefix)
    return decision


def prefixes_to_claim(decision: Decision) -> tuple[dict[int, bytes], dict[int, bytes]]:
    """By position, the large prefixes that a call will write, and some that it will not.

    Claims of the second kind only show a fan-out: in a workload that was thought to have none, or of questions that
    each share one text with their document.
    """
    recall, planned, text = decision.recall, decision.plan, decision.snapshot.text
    outline, plan_input = decision.built.outline, decision.built.plan_input
    waits, is_first = bool(plan_input.options.hold), recall.shape.turn == "first"
    if not recall.remembered or not (waits or is_first or (planned.automatic and not decision.is_warm)):
        return {}, {}
    cached = outline.sizes[recall.live[-1].position] if recall.live else 0

    def is_large(size: int) -> bool:
        return size >= plan_input.model.spec.minimum and size - cached >= max(_CLAIMED_TOKENS, cached * _CLAIMED_SHARE)

    to_write, to_watch = dict[int, bytes](), dict[int, bytes]()
    upstream, before_last = recall.upstream.encode(), len(outline) - 1
    if text and text.document and is_large(outline.sizes[before_last] + text.document.tokens):
        # Calls that share the whole block share this too, so unless the call will wait, this one claim serves for both.
        claims = to_write if planned.end > before_last and not waits else to_watch
        claims[INSIDE_LAST_BLOCK] = outline.digest(outline.prefix(before_last), text.document_checksum, upstream)
    for position, _ in planned.points:
        if is_large(outline.sizes[position]) and (position <= before_last or INSIDE_LAST_BLOCK not in to_write):
            to_write[position], cached = outline.prefix(position) + upstream, outline.sizes[position]
    if planned.declined and (waits or is_first):
        ends = [before_last] if INSIDE_LAST_BLOCK in to_watch and not waits else [before_last, len(outline)]
        for end in ends:
            if is_large(outline.sizes[end]):
                to_watch[end], cached = outline.digest(b"declined", outline.prefix(end)), outline.sizes[end]
    return to_write, to_watch


def _first_read_prefix(decision: Decision, race: Race) -> bytes | None:
    """The new entry that a call will read, if others may be reading it too. A conversation's has only one reader."""
    recall = decision.recall
    unread = [entry.position for entry in recall.live if entry.unread and recall.shape.turn == "first"]
    end = max([race.answered_to, *unread])
    return decision.built.outline.prefix(end) + recall.upstream.encode() if end else None
