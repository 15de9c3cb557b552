"""`cachegate-split`: cuts a request's long texts into blocks, so that a point can stand inside one."""

from collections.abc import Mapping
from dataclasses import replace
from itertools import islice

from cachegate.dialects.request import MarkedBlock, ParsedMessage, ParsedRequest
from cachegate.engine.plan_input import PlanInput
from cachegate.memory import items, texts
from cachegate.memory.texts import CutSearch
from cachegate.planning import tokens
from cachegate.planning.cuts import (
    LongText,
    UsualTail,
    fixed_cuts,
    pieces,
)
from cachegate.planning.outline import Outline
from cachegate.planning.points import CLEARLY_SHORT, Repair
from cachegate.storage.background_table import TimeBudget

_MOST_TEXTS = 16
"""Only a request's first long texts are cut, so that those which are stay the same as its history grows."""
_QUESTION, _NOTHING = UsualTail(lines=1), UsualTail(lines=0)


def split(
    plan_input: PlanInput,
    request: ParsedRequest,
    outline: Outline,
    workload: str,
    now: float,
    table: TimeBudget | None,
) -> tuple[ParsedRequest, list[int], list[CutSearch] | None]:
    """The request as it is cut, its seams, and the searches that found them: None if the table did not answer.

    Without a table, only cuts that need no memory are made.
    """
    if not plan_input.may_be_cut:
        return request, [], []
    indexes = list(islice(outline.long_texts(range(len(outline))), _MOST_TEXTS))
    if plan_input.model.spec.binds_reasoning:  # A cut that moved would be a 400, so none depends on memory or mode.
        data = {index: outline.blocks[index].fields["text"].encode() for index in indexes}
        return *_cut(request, outline, {index: pieces(text, fixed_cuts(text)) for index, text in data.items()}), []
    if table is None or plan_input.options.mode != "auto":
        return request, [], []
    # A text has one set of cuts, so if it comes twice, its first place in the request decides them.
    checksums = {index: outline.blocks[index].checksum for index in indexes}
    firsts = {checksums[index]: index for index in reversed(indexes)}
    searches = {checksum: _search(plan_input, outline, index, workload, now) for checksum, index in firsts.items()}
    if not texts.search(list(searches.values()), table, at_once=bool(plan_input.options.hold)):
        return request, [], None
    found = {index: searches[checksum] for index, checksum in checksums.items() if searches[checksum].cuts}
    cut = _cut(request, outline, {index: pieces(one.text.data, one.cuts) for index, one in found.items()})
    return *cut, list(searches.values())


def _search(plan_input: PlanInput, outline: Outline, index: int, workload: str, now: float) -> CutSearch:
    in_head, options = index < outline.head_end, plan_input.options
    is_current = in_head or index >= outline.previous_end
    # A derived workload changes with the system prompt, so system prompts learn their tail from the team's others.
    owner = f"system {options.workload or options.prompt}" if in_head else f"user {workload}"
    short_by = plan_input.model.spec.minimum * CLEARLY_SHORT - outline.sizes[index]
    return CutSearch(
        LongText(outline.blocks[index].fields["text"], outline.hasher),
        now,
        context=outline.prefix(index) if is_current else None,
        earliest=round(short_by * tokens.TEXT_BYTES),
        tail_key=items.key("tail", outline.digest(owner.encode())),
        tail=_QUESTION if [index + 1] == outline.turn_ends("user", 1) and not outline.previous_end else _NOTHING,
    )


def _cut(
    request: ParsedRequest, outline: Outline, by_index: Mapping[int, list[str]]
) -> tuple[ParsedRequest, list[int]]:
    """The request with each of these blocks replaced by its pieces. A caller's point goes after the last piece."""
    system, messages, repairs = list(request.system), list(request.messages), list(request.repairs)
    seams: list[int] = []
    added: dict[int, int] = {}
    for index, parts in by_index.items():
        if len(parts) < 2:
            continue
        block = outline.blocks[index]
        if block.section == "system":
            content = system
        else:
            message = messages[block.message]
            content = list(message.marked_blocks)
            messages[block.message] = ParsedMessage(message.role, content, message.fields)
        at = block.index + added.get(block.message, 0)
        cut = [MarkedBlock(block.fields | {"text": part}) for part in parts]
        content[at : at + 1] = [*cut[:-1], MarkedBlock(cut[-1].block, content[at].marks)]
        first = index + len(seams) + 1
        seams += range(first, first + len(parts) - 1)
        added[block.message] = added.get(block.message, 0) + len(parts) - 1
        repairs.append(Repair("text-split", block.place))
    return replace(request, system=system, messages=messages, repairs=repairs), seams
