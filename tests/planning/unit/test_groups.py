"""Which group each block's reuse is counted in."""

import pytest

from cachegate.planning.groups import RequestShape, block_runs
from tests.planning.unit.builders import outline

CHAT = outline("search fetch | rules user | report q1 / a1 / q2 / a2 / note q3")


def runs(request, seen_end, turn, *span, length=None):
    return [tuple(run) for run in block_runs(request, RequestShape(length or len(request), seen_end, turn), *span)]


def test_new_blocks_are_grouped_by_the_turn_that_brought_them_and_later_by_their_part():
    assert runs(CHAT, 0, "first") == [
        ("new tools", "tools", 0, 2),
        ("new system.0", "system.0", 2, 3),
        ("new system.1", "system.1", 3, 4),
        ("first lead", "opening", 4, 6),
        ("first lead", "history", 6, 10),
        ("first last", "history", 10, 11),
    ]


@pytest.mark.parametrize("turn", ["reply", "tool", "rewritten", "churning"])
def test_blocks_sent_before_are_grouped_by_their_part(turn):
    assert runs(CHAT, 8, turn) == [
        ("tools", "tools", 0, 2),
        ("system.0", "system.0", 2, 3),
        ("system.1", "system.1", 3, 4),
        ("opening", "opening", 4, 6),
        ("history", "history", 6, 8),
        (f"{turn} lead", "history", 8, 10),
        (f"{turn} last", "history", 10, 11),
    ]


def test_a_tool_list_is_split_where_it_changed():
    assert runs(CHAT, 1, "first", 0, 2) == [("tools", "tools", 0, 1), ("new tools", "tools", 1, 2)]


def test_system_blocks_from_the_sixth_on_share_a_group():
    request = outline("search | a b c d e f g h | q1")
    assert runs(request, 10, "first", 5, 9) == [("system.4", "system.4", 5, 6), ("system.5", "system.5", 6, 9)]
    assert runs(request, 8, "first", 8, 9) == [("new system.5", "system.5", 8, 9)]


def test_a_span_cuts_the_runs_at_its_ends():
    assert runs(CHAT, 11, "reply", 5, 7) == [("opening", "opening", 5, 6), ("history", "history", 6, 7)]


@pytest.mark.parametrize("span", [(0, 0), (4, 4), (5, 3)])
def test_an_empty_span_has_no_runs(span):
    assert runs(CHAT, 0, "first", *span) == []


def test_an_earlier_requests_shape_gives_the_groups_that_its_blocks_had_then():
    assert runs(CHAT, 4, "first", 4, length=6) == [("first lead", "opening", 4, 5), ("first last", "opening", 5, 6)]
