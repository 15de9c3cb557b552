"""Compares a request with earlier calls: what was sent before, what should be cached, and what has returned."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import NamedTuple

from msgspec import Struct

from cachegate.planning.groups import RequestShape, Turn, block_runs
from cachegate.planning.options import Ttl
from cachegate.planning.outline import SHORT_HASH_BYTES, Outline, SectionKeys
from cachegate.planning.points import AllowedPositions
from cachegate.planning.reuse_stats import LATER, NO_ESTIMATES, ReturnedTokens, ReuseEstimates, SentTokens


class CacheEntry(Struct, frozen=True, array_like=True):
    """A prefix that Bedrock is believed to hold."""

    position: int
    ttl: Ttl
    expires: float
    tokens: int
    exact: bool
    """Whether `tokens` is Bedrock's own count."""
    upstream: str = ""
    """Whose cache it is in. Empty for the gateway's own Region and account."""
    unread: int = 0
    """The tokens that were written for it, past the entry before it, and that no call has read yet."""


class Fingerprints(Struct, frozen=True, array_like=True):
    """A request's short hashes, for finding where a later one differs from it."""

    short_hashes: bytes
    section_keys: SectionKeys
    model: bytes
    tools_end: int
    head_end: int
    last_message: int
    """The index of the last message's first block."""
    sorted_key_tools: bytes
    """Short hashes of the tools with their JSON keys sorted."""
    version: int | None

    def each(self) -> list[bytes]:
        return split_hashes(self.short_hashes)


class PastCall(Struct, frozen=True, array_like=True):
    """An earlier call."""

    time: float
    shape: RequestShape
    entries: list[CacheEntry]
    fingerprints: Fingerprints | None = None
    ended: float = 0
    as_sent: list[CacheEntry] = []
    """The entries that the callers' own points would have made."""


class PrefixMatch(NamedTuple):
    shared: int
    """The length of the prefix that the earlier call has in common with this one."""
    past_call: PastCall


def split_hashes(short_hashes: bytes) -> list[bytes]:
    return [short_hashes[at : at + SHORT_HASH_BYTES] for at in range(0, len(short_hashes), SHORT_HASH_BYTES)]


def same_blocks(outline: Outline, fingerprints: Fingerprints) -> int:
    """How many leading blocks are the same, whatever the model and settings."""
    if b"".join(outline.short_hashes).startswith(fingerprints.short_hashes):
        return len(fingerprints.short_hashes) // SHORT_HASH_BYTES
    pairs = zip(outline.short_hashes, fingerprints.each(), strict=False)
    limit = min(len(outline), len(fingerprints.short_hashes) // SHORT_HASH_BYTES)
    return next((index for index, (ours, theirs) in enumerate(pairs) if ours != theirs), limit)


def shared_length(outline: Outline, fingerprints: Fingerprints) -> int:
    """How many leading blocks Bedrock takes for the same: another model or setting changes whole sections."""
    starts = (0, outline.tools_end, outline.head_end)
    voided = [
        start
        for start, ours, theirs in zip(starts, outline.section_keys, fingerprints.section_keys, strict=True)
        if ours != theirs
    ]
    return min([same_blocks(outline, fingerprints), *voided])


@dataclass(frozen=True, slots=True)
class Recall:
    """All that memory says about one request."""

    shape: RequestShape
    estimates: ReuseEstimates = NO_ESTIMATES
    live: list[CacheEntry] = field(default_factory=list)
    """Shortest first."""
    expired: CacheEntry | None = None
    """The longest prefix of this request that was once cached and no longer is."""
    parted: PrefixMatch | None = None
    """The earlier call that this one should have continued, or whose head it should have shared, but did not."""
    sent: list[SentTokens] = field(default_factory=list)
    returned: list[ReturnedTokens] = field(default_factory=list)
    remembered: bool = False
    """False when there was no memory to consult."""
    upstream: str = ""
    """The one whose entries are in `live`."""
    elsewhere: list[CacheEntry] = field(default_factory=list)
    """The live entries of the other upstreams, shortest first."""

    @classmethod
    def blank(cls, outline: Outline) -> "Recall":
        return cls(RequestShape(len(outline), 0, "first"))

    def on(self, upstream: str) -> "Recall":
        """The same memory, for a call that goes to this upstream."""
        if upstream == self.upstream:
            return self
        live, elsewhere = _by_upstream(sorted(self.live + self.elsewhere, key=_shortest_first), upstream)
        return replace(self, upstream=upstream, live=live, elsewhere=elsewhere)

    def cached_end(self, upstream: str, head_end: int) -> int:
        """How far an upstream has this conversation cached.

        A new one that shares only its head belongs to none. Otherwise one throttle would move a workload for good.
        """
        end = max((entry.position for entry in self.live + self.elsewhere if entry.upstream == upstream), default=0)
        return end if end > head_end or self.shape.turn != "first" else 0


def _shortest_first(entry: CacheEntry) -> tuple[int, bool, float]:
    return entry.position, entry.ttl == "1h", entry.expires


def _by_upstream(entries: Sequence[CacheEntry], upstream: str) -> tuple[list[CacheEntry], list[CacheEntry]]:
    return [one for one in entries if one.upstream == upstream], [one for one in entries if one.upstream != upstream]


def recall(
    allowed: AllowedPositions,
    matches: Sequence[PrefixMatch],
    estimates: ReuseEstimates,
    now: float,
    *,
    in_warm_up: bool,
) -> Recall:
    outline = allowed.outline
    matches = sorted(matches, key=lambda match: -match.past_call.time)
    seen_end = max((match.shared for match in matches), default=0)
    turn, parted = _turn(outline, matches, seen_end, now)

    latest: dict[tuple[int, Ttl, str], CacheEntry] = {}
    for shared, past_call in matches:
        for entry in past_call.entries:
            known = latest.get(key := (entry.position, entry.ttl, entry.upstream))
            if entry.position <= shared and (
                not known or (entry.expires, known.unread) > (known.expires, entry.unread)
            ):
                latest[key] = entry
    entries = sorted(latest.values(), key=_shortest_first)
    live, elsewhere = _by_upstream([entry for entry in entries if entry.expires > now], "")

    shape = RequestShape(len(outline), seen_end, turn, in_warm_up)
    cacheable = block_runs(outline, shape, 0, allowed.safe(len(outline)))
    return Recall(
        shape=shape,
        estimates=estimates,
        live=live,
        expired=next((entry for entry in reversed(entries) if entry.expires <= now), None),
        parted=parted,
        sent=[SentTokens(run.group, now, outline.sizes[run.end] - outline.sizes[run.start]) for run in cacheable],
        returned=_returned(allowed, matches, now),
        remembered=True,
        elsewhere=elsewhere,
    )


def after_race(
    outline: Outline, recalled: Recall, raced_to: int, read_to: int, now: float
) -> tuple[list[SentTokens], list[ReturnedTokens]]:
    """What was sent and what returned, given that another call was sending the same prefix at the same time.

    Neither could recall the other, so a fan-out would count as many documents. It counts as one, which came back only
    as far as `read_to`: where this call read it, or would have waited to. So writes that only ever race come to a stop.
    """
    shape, sizes = recalled.shape, outline.sizes

    def tokens_to(end: int) -> dict[str, int]:
        return {run.group: sizes[run.end] - sizes[run.start] for run in block_runs(outline, shape, shape.seen_end, end)}

    shared = tokens_to(raced_to)
    sent = [sent._replace(tokens=sent.tokens - shared.get(sent.group, 0)) for sent in recalled.sent]
    returned = [ReturnedTokens(group, now, tokens, 0, shape.in_warm_up) for group, tokens in tokens_to(read_to).items()]
    return [one for one in sent if one.tokens > 0], recalled.returned + returned


def _turn(
    outline: Outline, matches: Sequence[PrefixMatch], seen_end: int, now: float
) -> tuple[Turn, PrefixMatch | None]:
    """The kind of turn, and the earlier call that it should have extended, if any."""
    if 0 < seen_end == len(outline):
        return next(match.past_call.shape.turn for match in matches if match.shared == seen_end), None
    if any(max(outline.previous_end, outline.head_end + 1) <= shared == seen.shape.length for shared, seen in matches):
        return "tool" if outline.blocks[-1].kind == "toolResult" else "reply", None

    comparable = [match for match in matches if match.past_call.fingerprints and now - match.past_call.time <= LATER]
    comparable.sort(key=lambda match: -match.shared)
    if before := next((match for match in comparable if _continues(outline, match, seen_end)), None):
        if not outline.previous_end:
            return "first", before
        return "churning" if before.past_call.shape.turn in ("rewritten", "churning") else "rewritten", before
    return "first", comparable[0] if comparable and seen_end < outline.head_end else None


def _continues(outline: Outline, match: PrefixMatch, seen_end: int) -> bool:
    """Whether this request carries on an earlier one's conversation, though it does not extend its prefix."""
    fingerprints = match.past_call.fingerprints
    if fingerprints is None or match.shared < seen_end or match.shared == match.past_call.shape.length:
        return False
    # Another question on the same document, or after the same examples, is a conversation of its own.
    is_another_question = outline.previous_end <= fingerprints.last_message
    if same_blocks(outline, fingerprints) == match.shared >= fingerprints.last_message and is_another_question:
        return False
    theirs = set(fingerprints.each()[fingerprints.head_end :])
    # A reply that the caller has begun, such as `{`, is the same in every conversation.
    asked_end = max(outline.turn_ends("user", 1), default=len(outline))
    common = len(theirs.intersection(outline.short_hashes[:asked_end]))
    # One block in common, such as "Thanks", may be chance.
    return bool(theirs) and (common >= 2 or 2 * common >= len(theirs))


def _returned(allowed: AllowedPositions, newest_first: Sequence[PrefixMatch], now: float) -> list[ReturnedTokens]:
    """Credits each block that has been seen before to the last call that sent it.

    Only as far as a point could have stood: a document that takes none after it is of no use with another question.
    """
    outline, returned, covered = allowed.outline, [], 0
    for match in newest_first:
        shared, past_call = allowed.safe(match.shared), match.past_call
        gap = now - past_call.time
        if shared > covered and gap <= LATER:
            for run in block_runs(outline, past_call.shape, covered, shared):
                tokens = outline.sizes[run.end] - outline.sizes[run.start]
                returned.append(ReturnedTokens(run.group, past_call.time, tokens, gap, past_call.shape.in_warm_up))
            covered = shared
    return returned
