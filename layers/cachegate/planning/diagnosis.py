"""Names the outcome of a call and, when it read less than it might have, the cause."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal, NamedTuple

from cachegate.planning.causes import CAUSES, Reason, in_words
from cachegate.planning.model import ModelSpec
from cachegate.planning.outline import Outline
from cachegate.planning.planner import CachePlan
from cachegate.planning.prices import Usage
from cachegate.planning.recall import Fingerprints, PrefixMatch, Recall, same_blocks, split_hashes
from cachegate.planning.reconcile import Reconciliation

_CURED_BY_THE_GATEWAY = {
    "off", "out-of-reach", "unmarked", "early-point", "unsplit", "raced-text", "concurrent-write", "expired-5m",
}  # fmt: skip
"""Their fixes are options, which a holdout ignores."""


@dataclass(frozen=True, slots=True)
class Diagnosis:
    """`lost_tokens` could have been read, but for the cause."""

    outcome: Literal["hit", "partial", "miss"]
    explanation: str
    cause: str | None = None
    place: str | None = None
    fix: str | None = None
    lost_tokens: int = 0
    index: int | None = None
    """Of the block at `place`, in the request as it was cut."""


class SharedText(NamedTuple):
    """The block after `start` is new, but begins with so many tokens, by our estimate, of an earlier call's."""

    start: int
    tokens: int


@dataclass(frozen=True, slots=True)
class FinishedCall:
    """Everything known of a finished call."""

    outline: Outline
    fingerprints: Fingerprints
    spec: ModelSpec
    recall: Recall
    plan: CachePlan
    result: Reconciliation
    usage: Usage
    is_first_turn: bool
    raced_to: int = 0
    """The longest prefix that another call was writing at the same time."""
    points_rejected: bool = False
    shared_text: SharedText | None = None
    answered_to: int = 0
    """The longest of those whose writer had begun to answer."""
    over_allowance: bool = False
    in_holdout: bool = False
    seams: Sequence[int] = ()
    raced_text: SharedText | None = None
    """What another call, which had not yet been remembered, was known to share of the last block."""

    def tokens_past_read(self, position: int) -> int:
        return max(round(self.outline.sizes[position] * self.result.scale) - self.usage.read, 0)


class _Miss(NamedTuple):
    reason: Reason
    place: str | None = None
    lost_tokens: int = 0


def diagnose(call: FinishedCall) -> Diagnosis:
    usage = call.usage
    if not usage.prompt:
        return Diagnosis("miss", "Bedrock counted no input, as when a guardrail blocks a call.")
    miss = _uncacheable(call) or _unread(call) or _past_the_last_point(call)
    if miss is None and usage.read:
        return _hit(usage)
    if miss is None and not call.recall.remembered:
        return Diagnosis(
            "miss", "Nothing was read, and the gateway's memory was not consulted, so the cause is unknown."
        )
    miss = miss or _never_cached(call)
    if miss.reason == "lengthened":  # It was chosen, so there is no loss to fix.
        miss = miss._replace(lost_tokens=0)
    cause, what, fix = CAUSES["holdout" if call.in_holdout and miss.reason in _CURED_BY_THE_GATEWAY else miss.reason]
    index, place = _as_the_caller_wrote_it(call, miss.place)
    words = {"place": in_words(place), "minimum": f"{call.spec.minimum:,}", "prompt": f"{usage.prompt:,}"}
    words["shared"] = f"{round(call.shared_text.tokens * call.result.scale):,}" if call.shared_text else ""
    explanation = what.format_map(words)
    if miss.lost_tokens:
        billed = "written again" if usage.write >= miss.lost_tokens / 2 else "paid for in full"
        explanation += f"; {miss.lost_tokens:,} tokens were {billed}"
    explanation = f"{explanation[0].upper()}{explanation[1:]}."
    outcome: Literal["partial", "miss"] = "partial" if usage.read else "miss"
    return Diagnosis(outcome, explanation, cause, place, fix.format_map(words), miss.lost_tokens, index)


def _as_the_caller_wrote_it(call: FinishedCall, place: str | None) -> tuple[int | None, str | None]:
    """A block's index, and its place before any text was cut. A block that is gone has no index."""
    blocks = call.outline.blocks if place else ()
    index = next((index for index, block in enumerate(blocks) if block.place == place), None)
    if place is None or index is None:
        return None, place
    earlier_seams = sum(index - blocks[index].index < seam <= index for seam in call.seams)
    return index, f"{place.rpartition('.')[0]}.{blocks[index].index - earlier_seams}"


def unplanned(usage: Usage) -> Diagnosis:
    """For a body that the gateway passed through without reading it."""
    cause, _, fix = CAUSES["unsupported"]
    return (
        _hit(usage) if usage.read else Diagnosis("miss", "The gateway does not plan this kind of call.", cause, fix=fix)
    )


def _hit(usage: Usage) -> Diagnosis:
    return Diagnosis("hit", f"{usage.read:,} tokens were read from the cache.")


def _uncacheable(call: FinishedCall) -> _Miss | None:
    """Reasons why nothing could have been read, whatever came before."""
    if call.usage.read:
        return None
    points = call.plan.points
    if call.points_rejected:
        return _Miss("refused")
    if call.spec.caching in ("none", "implicit") or (call.spec.caching == "unknown" and not points):
        return _Miss("self-caching" if call.spec.caching == "implicit" else "unsupported")
    if not points and not call.plan.automatic:
        return _Miss("off", lost_tokens=call.tokens_past_read(call.recall.shape.seen_end))
    if call.usage.write:
        return None
    if call.usage.prompt < call.spec.minimum:
        return _Miss("short-prompt")
    if call.plan.declined or call.result.due:
        return None
    if not points or (call.plan.automatic and points[-1].position < len(call.outline)):
        return _Miss("no-place")
    too_long = call.spec.maximum and call.tokens_past_read(points[-1].position) > call.spec.maximum
    lost = 0 if too_long else _unmarked_tokens(call)
    return _Miss("long-prefix" if too_long else "short-prefix", call.outline.place(points[-1].position), lost)


def _unmarked_tokens(call: FinishedCall) -> int:
    """What a later point of the caller's own would have read, if that is enough to cache."""
    seen_end, plan = call.recall.shape.seen_end, call.plan
    lost = call.tokens_past_read(seen_end)
    is_unmarked = not plan.automatic and plan.points and plan.points[-1].position < seen_end
    return lost if is_unmarked and lost > call.spec.minimum else 0


def _past_the_last_point(call: FinishedCall) -> _Miss | None:
    lost = _unmarked_tokens(call)
    return _Miss("early-point", call.outline.place(call.recall.shape.seen_end), lost) if lost else None


def _never_cached(call: FinishedCall) -> _Miss:
    """For a call that read nothing, where nothing was there to read."""
    seen_end, plan = call.recall.shape.seen_end, call.plan
    lost = call.tokens_past_read(seen_end)
    if not plan.automatic and seen_end < plan.points[0].position and lost > call.spec.minimum:
        return _Miss("unmarked", call.outline.place(seen_end), lost)
    if plan.declined and not call.usage.write:
        return _Miss("over-allowance" if call.over_allowance else "declined")
    return _Miss("first-seen")


def _unread(call: FinishedCall) -> _Miss | None:
    """Of the reasons why less was read than had been sent before, the one that cost most."""
    outline, recall, result = call.outline, call.recall, call.result
    misses = []
    if result.missed and result.due:
        misses.append(_Miss("provider-miss", None, result.due.tokens - call.usage.read))
    if call.raced_to > result.read_end and (call.usage.write or call.plan.declined):
        reason: Reason = "concurrent-write" if call.raced_to > call.answered_to else "provider-miss"
        misses.append(_Miss(reason, None, call.tokens_past_read(call.raced_to)))
    for entry in recall.live[-1:]:
        if entry != result.due and entry.position > result.read_end:
            reason = "lengthened" if call.plan.automatic else "out-of-reach"
            misses.append(_Miss(reason, outline.place(entry.position), call.tokens_past_read(entry.position)))
    cached_here = max(result.read_end, result.due.position if result.due else 0)
    if recall.elsewhere and (position := recall.elsewhere[-1].position) > cached_here:
        misses.append(_Miss("upstream-changed", outline.place(position), call.tokens_past_read(position)))
    if recall.expired and recall.expired.position > cached_here:
        position = recall.expired.position
        reason = "expired-5m" if recall.expired.ttl == "5m" and "1h" in call.spec.ttls else "expired"
        misses.append(_Miss(reason, outline.place(position), call.tokens_past_read(position)))
    seen_end = recall.shape.seen_end
    if (
        call.is_first_turn
        and result.read_end < seen_end < len(outline)
        and outline.blocks[seen_end - 1].kind == "document"
    ):
        misses.append(_Miss("after-document", outline.place(seen_end), call.tokens_past_read(seen_end)))
    change = _change(call, recall.parted) if recall.parted and result.read_end <= recall.parted.shared else None
    if change and _is_a_variable(call, change):
        change = None
    unsplit = _unsplit(call, call.shared_text, "unsplit")
    if unsplit and change and unsplit.place == change.place:  # One fault, of which splitting cures at least a part.
        reason = "unsplit-system" if change.reason == "system-changed" else "unsplit"
        change, unsplit = _Miss(reason, change.place, max(change.lost_tokens, unsplit.lost_tokens)), None
    misses += filter(None, (change, unsplit or _unsplit(call, call.raced_text, "raced-text")))
    return max(misses, key=lambda miss: miss.lost_tokens, default=None)


def _unsplit(call: FinishedCall, shared: SharedText | None, reason: Reason) -> _Miss | None:
    """What a point inside a block would have read, if that is long enough to cache."""
    if shared is None:
        return None
    start, tokens = shared
    prefix = round((call.outline.sizes[start] + tokens) * call.result.scale)
    prefix = min(prefix, call.spec.maximum or prefix)
    if prefix < call.spec.minimum or prefix <= call.usage.read:
        return None
    return _Miss(reason, call.outline.place(start + 1), prefix - call.usage.read)


def _change(call: FinishedCall, parted: PrefixMatch) -> _Miss:
    outline, ours, theirs = call.outline, call.fingerprints, parted.past_call.fingerprints
    assert theirs is not None
    # What the two have in common, changed blocks included, is what would have been read.
    common = set(theirs.each())
    matched = [index + 1 for index, block in enumerate(outline.short_hashes) if block in common]
    lost = call.tokens_past_read(max([outline.head_end, *matched]))

    same = same_blocks(outline, theirs)
    if ours.model != theirs.model:
        return _Miss("model-changed", None, lost)
    if parted.shared < same:
        return _Miss("settings-changed", None, lost)
    index = max(same, call.recall.shape.seen_end)
    if None not in (ours.version, theirs.version) and ours.version != theirs.version:
        return _Miss("prompt-version-changed", outline.place(min(index + 1, len(outline))), lost)
    if index < max(ours.tools_end, theirs.tools_end):
        return _Miss(_tools_change(ours, theirs), f"tools.{index}", lost)
    if index < max(ours.head_end, theirs.head_end):
        return _Miss("system-changed", f"system.{index - ours.tools_end}", lost)
    return _Miss("history-changed", outline.place(min(index + 1, len(outline))), lost)


def _is_a_variable(call: FinishedCall, change: _Miss) -> bool:
    """A stored prompt's variables are meant to differ between conversations, so long as most of it can be read."""
    begins = call.fingerprints.version is not None and call.is_first_turn
    expired = call.recall.expired
    fixed = call.usage.read + (call.tokens_past_read(expired.position) if expired else 0)
    return begins and change.reason == "system-changed" and change.lost_tokens + call.usage.read - fixed < fixed


def _tools_change(ours: Fingerprints, theirs: Fingerprints) -> Reason:
    if ours.sorted_key_tools == theirs.sorted_key_tools:
        return "tool-keys-reordered"
    same_set = sorted(split_hashes(ours.sorted_key_tools)) == sorted(split_hashes(theirs.sorted_key_tools))
    return "tools-reordered" if same_set else "tools-changed"
