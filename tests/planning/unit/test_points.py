"""Where points may stand, and how a caller's marks are repaired."""

from dataclasses import replace

import pytest
from msgspec import structs

from cachegate.planning.points import Mark, describe, first_four, most_useful_first, repair_marks, with_ttls
from tests.planning.unit.builders import SPEC, allowed, outline, points

CHAT = "search | rules | q1 / thought.reasoning a1 / q2"


@pytest.mark.parametrize(
    ("layout", "legal", "safe"),
    [
        # For each position from 1 on, the nearest at or before it.
        ("search | rules | q1", [1, 2, 3], [1, 2, 3]),
        ("q1 / a.reasoning b.reasoning a1", [1, 1, 1, 4], [1, 1, 1, 4]),
        ("report.document q1", [0, 2], [0, 2]),
        # The model is not known either to take or to refuse a point after a video.
        ("q1 clip.video", [1, 2], [1, 1]),
        # A PDF takes a point only in a message with text.
        ("rules | scan.pdf q1", [1, 2, 3], [1, 2, 3]),
        ("rules | scan.pdf / a1", [1, 2, 3], [1, 1, 3]),
        # A point ahead of a text document would change the order in which the model reads its message.
        ("rules | intro report.document q1", [1, 2, 2, 4], [1, 1, 1, 4]),
        ("q1 / a1 / report.document q2", [1, 2, 2, 4], [1, 2, 2, 4]),
    ],
)
def test_legal_and_safe_positions(layout, legal, safe):
    positions = allowed(layout)
    each = range(1, len(positions.outline) + 1)
    assert [positions.legal(position) for position in each] == legal
    assert [positions.safe(position) for position in each] == safe


def test_a_system_message_among_the_others_takes_no_point_of_ours():
    positions = allowed("rules | q1 / a1")
    blocks = positions.outline.blocks
    for index in (0, 1):
        blocks[index] = structs.replace(blocks[index], role="system")
    assert [positions.safe(position) for position in (1, 2, 3)] == [1, 1, 3]


def test_no_position_is_past_the_limit():
    positions = allowed(CHAT, limit=4)
    assert (positions.legal(6), positions.safe(6)) == (3, 3)


def test_a_position_that_the_caller_chose_is_safe():
    assert replace(allowed("q1 clip.video"), chosen=frozenset({2})).safe(2) == 2


@pytest.mark.parametrize(
    ("marks", "changes", "expected", "repairs"),
    [
        ([], {}, "", []),
        ([Mark(1, "1h"), Mark(2, "5m"), Mark(6)], {}, "1=1h 2 6", []),
        ([Mark(4)], {}, "3", ["point-moved:messages.0.0"]),
        ([Mark(2, stray=True)], {}, "2", ["point-moved:system.0"]),
        ([Mark(0)], {}, "", ["point-dropped:start"]),
        ([Mark(3), Mark(4)], {}, "3", ["point-dropped:messages.1.0"]),
        # Of two marks in one place, the hour stays.
        ([Mark(2, "1h"), Mark(2)], {}, "2=1h", ["point-dropped:system.0"]),
        ([Mark(2), Mark(2, "1h")], {}, "2=1h", ["point-dropped:system.0"]),
        # Bedrock refuses a 1h point after a 5m one.
        (
            [Mark(1), Mark(2), Mark(3, "1h"), Mark(6)],
            {},
            "1=1h 2=1h 3=1h 6",
            ["ttl-raised:tools.0", "ttl-raised:system.0"],
        ),
        ([Mark(2, "1h")], {"ttls": ("5m",)}, "2", ["ttl-removed:system.0"]),
        ([Mark(1), Mark(2, "5m")], {"ttls": ()}, "1 2", ["ttl-removed:system.0"]),
        ([Mark(2, "1h")], {"ttls": (), "caching": "unknown"}, "2=1h", []),
        ([Mark(1, "1h")], {"ttls": (), "never_after": SPEC.never_after | {"tool"}}, "", ["point-dropped:tools.0"]),
    ],
)
def test_marks_are_repaired_and_each_repair_is_reported(marks, changes, expected, repairs):
    repaired, made = repair_marks(allowed(CHAT, **changes), marks)
    assert (repaired, [str(repair) for repair in made]) == (points(expected), repairs)


def test_points_up_to_the_end_of_the_hour_get_1h():
    assert with_ttls([5, 1, 3], 3) == points("1=1h 3=1h 5")


@pytest.mark.parametrize(
    ("marked", "expected"),
    [
        ("", []),
        ("3 4 5", [5, 4, 3]),
        ("1 2 3 4 5 6", [6, 2, 5, 4, 3, 1]),
        ("1=1h 2=1h 3=1h 4=1h 5 6 7", [7, 2, 4, 6, 5, 3, 1]),
    ],
)
def test_the_most_useful_marks_are_the_last_then_the_heads_then_the_hours_then_the_newest(marked, expected):
    assert most_useful_first(outline("search | rules | a b c d e"), points(marked)) == expected


def test_four_different_positions_are_taken_in_order():
    assert first_four([7, 0, 2, 7, 5, 1, 3]) == [7, 2, 5, 1]


def test_points_are_described_by_the_block_that_they_follow():
    assert describe(outline(CHAT), points("1=1h 2=1h 5")) == "tools.0=1h,system.0=1h,messages.1.1=5m"
