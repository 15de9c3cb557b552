"""Build: from the caller's body to the prompt as the model will read it, and the keys under which memory knows it."""

import hmac
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Literal, NamedTuple

from cachegate.dialects.request import ParsedRequest
from cachegate.engine.plan_input import PlanInput
from cachegate.engine.splitting import split
from cachegate.engine.stored_prompts import MergedRequest
from cachegate.jsontext import Json, dumps
from cachegate.memory import workloads
from cachegate.memory.past_calls import PastCallKeys
from cachegate.memory.texts import CutSearch
from cachegate.memory.uncut_texts import Uncut
from cachegate.planning.outline import Outline
from cachegate.planning.points import Mark, Point, first_four, hour_end_of, with_ttls
from cachegate.planning.recall import PrefixMatch
from cachegate.storage.background_table import TimeBudget
from cachegate.storage.table import Key


class GivenRequest(NamedTuple):
    """The caller's own request, taken apart."""

    plan_input: PlanInput
    """In the holdout, it lacks the options by which the gateway would lower the cost."""
    request: ParsedRequest
    hash_key: bytes
    arm: Literal["planned", "holdout"] | None = None
    """None when the team has no holdout."""
    conversation_hash: str | None = None


@dataclass(frozen=True, slots=True)
class BuiltRequest:
    """The request with any stored prompt in place, and any long text cut."""

    given: GivenRequest
    request: ParsedRequest
    outline: Outline
    version: int | None
    workload: str
    past_calls: PastCallKeys
    whole_request: ParsedRequest
    whole_outline: Outline
    """Both as they were before any text was cut."""
    seams: Sequence[int]
    """The positions at which a text was cut."""
    searches: Sequence[CutSearch]
    uncut_texts: Uncut
    marks: Sequence[Mark]
    own_marks: Sequence[Mark]
    """Those that Bedrock would have got without the gateway."""
    degraded: bool
    """The table did not say in time where its texts are cut."""

    @property
    def plan_input(self) -> PlanInput:
        return self.given.plan_input

    @property
    def is_automatic(self) -> bool:
        """The planner chooses its points."""
        asked = self.plan_input
        may_plan = asked.planning and self.given.arm != "holdout" and asked.model.spec.caching == "points"
        return may_plan and asked.options.mode == "auto"

    @property
    def is_named(self) -> bool:
        return bool(self.plan_input.options.workload or self.plan_input.options.prompt)

    @property
    def is_first_turn(self) -> bool:
        """The caller sent no earlier reply. A stored prompt's example turns do not count."""
        return all(message.role != "assistant" for message in self.given.request.messages[:-1])

    def comparable(self, found: Mapping[Key, PrefixMatch]) -> list[PrefixMatch]:
        """Beside a canary, two versions take turns. A first turn is compared with its own, once that has a call."""
        matches = list(found.values())
        versions = [match.past_call.fingerprints and match.past_call.fingerprints.version for match in matches]
        if not (self.version and self.version in versions and self.is_first_turn):
            return matches
        return [match for match, version in zip(matches, versions, strict=True) if version in (None, self.version)]


def read(plan_input: PlanInput, hash_key: bytes) -> GivenRequest:
    """Picks the holdout's arm by a hash of the conversation's id or first message, so that every instance agrees."""
    given, options = GivenRequest(plan_input, plan_input.dialect.read(plan_input.body), hash_key), plan_input.options
    if plan_input.holdout:
        first_message = [marked.block for message in given.request.messages[:1] for marked in message.marked_blocks]
        digest = hmac.digest(hash_key, b"holdout" + dumps(options.conversation or first_message), "sha256")
        given = given._replace(arm="planned", conversation_hash=digest[8:16].hex())
        if int.from_bytes(digest[:8]) % 100 < plan_input.holdout:
            options = replace(options, ttl=None, sort_tools=False, split=False, hold=0)
            return given._replace(plan_input=replace(plan_input, options=options), arm="holdout")
    return given._replace(request=plan_input.dialect.sort_tools(given.request)) if options.sort_tools else given


def build(given: GivenRequest, merged: MergedRequest | None, now: float, table: TimeBudget) -> BuiltRequest:
    """`merged` is the request with its stored prompt, if it names one."""
    plan_input, (whole, version) = given.plan_input, merged or (given.request, None)
    dialect, model, options = plan_input.dialect, plan_input.model, plan_input.options
    whole_outline = outline = dialect.outline(whole, model, given.hash_key)

    tool_names = " ".join(sorted(dialect.tool_name(marked.block) for marked in whole.tools)).encode()
    opening = workloads.opening([marked.block.get("text", "") for marked in whole.system])
    named = options.workload or options.prompt
    workload = named or workloads.signature(outline, model.name, tool_names, opening)
    head_names = [b"named " + named.encode() if named else b"opening " + opening]
    head_names += [f"version {options.prompt}@{version}".encode()] if version else []
    head_names += [b"tools " + tool_names] if tool_names else []

    memory = table if plan_input.planning else None
    request, seams, searches = (
        split(plan_input, whole, outline, workload, now, memory) if options.split else (whole, [], [])
    )
    if seams:
        outline = dialect.outline(request, model, given.hash_key)
    marks = request.marks()
    return BuiltRequest(
        given=given,
        request=request,
        outline=outline,
        version=version,
        workload=workload,
        past_calls=PastCallKeys.of(outline, head_names, seams),
        whole_request=whole,
        whole_outline=whole_outline,
        seams=seams,
        searches=searches or (),
        uncut_texts=Uncut.of(outline, watched=plan_input.may_be_cut and options.mode == "auto" and not options.split),
        marks=marks,
        # A stored prompt's points exist only through the gateway, so they alone do not make a baseline.
        own_marks=marks if marks and (not merged or given.request.marks()) else [],
        degraded=searches is None,
    )


def with_own_points(plan_input: PlanInput, request: ParsedRequest) -> Json:
    """The body to send when planning has failed. Cuts that need no memory are still made, as they must never move."""
    if plan_input.options.split:
        outline = plan_input.dialect.outline(request, plan_input.model, b"")
        request = split(plan_input, request, outline, "", 0, None)[0]
    marks = [Point(mark.position, mark.ttl or "5m") for mark in request.marks()]
    points = with_ttls(first_four(mark.position for mark in reversed(marks)), hour_end_of(marks))
    return plan_input.dialect.write(request, points)
