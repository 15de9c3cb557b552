"""The points that a request gets. With the prior odds, caching is for 5m and goes to the end of the request."""

import pytest

from cachegate.planning.groups import RequestShape
from cachegate.planning.options import Options
from cachegate.planning.planner import CachePlan, plan
from cachegate.planning.points import Mark
from cachegate.planning.recall import Recall
from cachegate.planning.reuse_stats import ReuseEstimates, ReuseOdds
from tests.planning.unit.builders import earlier, entry, model, outline, points

CHAT = "search | rules user | q1 / a1 / q2"
LONG_CHAT = "rules | q1 / a1 / q2 / a2 / q3 / a3 / q4 / a4 / q5"
ONE_OFF_QUESTIONS = {"first lead": (0, 0), "first last": (0, 0)}


def planned(
    layout,
    marks="",
    *,
    mode="auto",
    ttl=None,
    limit=None,
    seen_end=0,
    turn="first",
    live=(),
    parted=None,
    odds=None,
    well_observed=(),
    **changes,
):
    request = outline(layout)
    by_group = {group: ReuseOdds(*pair) for group, pair in (odds or {}).items()}
    estimates = ReuseEstimates(by_group, well_observed=frozenset(well_observed))
    recall = Recall(RequestShape(len(request), seen_end, turn), estimates, list(live), parted=parted)
    written = [Mark(position, "1h" if asked == "1h" else None) for position, asked in points(marks)]
    return plan(request, model(**changes), written, Options(mode=mode, ttl=ttl), recall, limit)


def repairs(result):
    return [str(repair) for repair in result.repairs]


class TestSparePoints:
    def test_a_plain_request_gets_four_points(self):
        assert planned(CHAT) == CachePlan(points("2 3 5 6"), [], automatic=True, declined=False)

    @pytest.mark.parametrize(
        ("layout", "details", "expected"),
        [
            # After the end: the head, the block before the last, the head's last but one, the tools, the first message.
            ("q1", {}, "1"),
            ("search fetch | a b c | q1", {}, "2 4 5 6"),
            ("search | | a b / a1 / q2", {}, "1 3 4 5"),
            ("rules | q1 / a1 thought.reasoning / q2", {}, "1 2 3 5"),
            # Where this request parted from earlier ones, unless it simply extends one.
            ("a b | c d e f g", {"seen_end": 4}, "2 4 6 7"),
            ("a b | c d e f g", {"seen_end": 4, "turn": "rewritten"}, "2 4 6 7"),
            ("a b | c d e f g", {"seen_end": 4, "turn": "reply"}, "1 2 6 7"),
            ("a b | c d e f g", {"seen_end": 4, "turn": "tool"}, "1 2 6 7"),
            # The longest prefix that the model caches.
            ("a b | c d e f g", {"maximum": 4000}, "2 4 6 7"),
            ("a b | c d e f g", {"maximum": 3999}, "2 3 6 7"),
            # A prefix under half the minimum goes last, but is not withheld.
            ("a:400 b:100 | q1 / a1 / q2", {}, "2 3 4 5"),
            ("a:500 b:100 | q1 / a1 / q2", {}, "1 2 4 5"),
            ("a:10 | q1", {}, "1 2"),
        ],
    )
    def test_they_go_where_a_later_request_is_likely_to_part(self, layout, details, expected):
        assert planned(layout, **details).points == points(expected)


class TestExtent:
    def test_blocks_that_are_never_sent_again_are_declined(self):
        result = planned(CHAT, seen_end=3, odds=ONE_OFF_QUESTIONS)
        assert result == CachePlan(points("1 2 3"), [], automatic=True, declined=True)

    def test_a_block_that_takes_no_point_is_not_declined(self):
        assert planned("rules | report.document") == CachePlan(points("1"), [], automatic=True, declined=False)

    @pytest.mark.parametrize(
        ("details", "expected"),
        [({}, "2=1h 3 4"), ({"ttl": "5m"}, "2 3 4"), ({"ttls": ("5m",)}, "2 3 4")],
    )
    def test_blocks_that_return_after_pauses_get_an_hour_if_it_may_be_used(self, details, expected):
        odds = {"system.0": (0.4, 0.5), "system.1": (0.4, 0.5)}
        assert planned("a b c | q1", seen_end=3, odds=odds, **details).points == points(expected)

    @pytest.mark.parametrize(("ttls", "expected"), [(("5m", "1h"), "1=1h 2=1h"), (("5m",), "1 2"), ((), "1 2")])
    def test_the_option_for_an_hour_holds_where_the_model_has_one(self, ttls, expected):
        odds = {"system.0": (0.95, 0), "opening": (0.95, 0)}
        assert planned("rules | q1", seen_end=2, odds=odds, ttl="1h", ttls=ttls).points == points(expected)

    def test_no_point_is_past_the_limit(self):
        assert planned(CHAT, limit=2) == CachePlan(points("1 2"), [], automatic=True, declined=False)


class TestReachingBack:
    """The lookback is three blocks. Without help, the points are at 1, 2, 9 and 10."""

    @pytest.mark.parametrize(("position", "expected"), [(6, "1 6 9 10"), (7, "1 2 9 10"), (10, "1 2 9 10")])
    def test_the_longest_live_entry_gets_a_point_if_the_last_point_would_not_find_it(self, position, expected):
        result = planned(LONG_CHAT, seen_end=8, turn="reply", live=[entry(4), entry(5), entry(position)])
        assert result.points == points(expected)

    def test_an_entry_where_no_point_may_stand_gets_none(self):
        layout = "rules | q1 / a1 thought.reasoning / a b c d e f"
        assert planned(layout, seen_end=4, turn="reply", live=[entry(4)]).points == points("1 2 9 10")

    def test_an_entry_past_the_limit_gets_none(self):
        assert planned(LONG_CHAT, seen_end=8, turn="reply", live=[entry(8)], limit=3).points == points("1 2 3")

    @pytest.mark.parametrize(
        ("details", "expected"),
        [
            ({"seen_end": 1}, "1 4 9 10"),
            ({"seen_end": 4, "turn": "reply"}, "1 2 9 10"),
            ({"seen_end": 1, "parted": earlier(outline("q1"), "other")}, "1 2 9 10"),
            ({"seen_end": 1, "odds": ONE_OFF_QUESTIONS}, "1"),
        ],
    )
    def test_the_previous_turn_gets_a_point_if_memory_may_have_lost_it(self, details, expected):
        assert planned("rules | q1 / a1 / q2 / a b c d e / q3", **details).points == points(expected)

    def test_the_previous_turn_comes_before_a_shorter_live_entry(self):
        result = planned("rules | q1 / a1 / q2 / a b c d e / q3", "8 9", seen_end=1, live=[entry(1)])
        assert result.points == points("4 8 9 10")


class TestCallersMarks:
    @pytest.mark.parametrize(
        ("seen_end", "expected", "dropped"),
        [(1, "3 4 5 6", []), (2, "4 5 6 10", ["point-dropped:messages.1.0"])],
    )
    def test_they_give_up_a_slot_only_once_more_than_the_head_has_been_seen_again(self, seen_end, expected, dropped):
        result = planned(LONG_CHAT, "3 4 5 6", seen_end=seen_end)
        assert (result.points, repairs(result)) == (points(expected), dropped)

    def test_one_at_the_very_end_keeps_its_slot(self):
        assert planned(LONG_CHAT, "3 4 5 6 10", seen_end=1).points == points("4 5 6 10")

    def test_one_past_the_extent_is_dropped(self):
        result = planned(CHAT, "3 6=1h", seen_end=3, odds=ONE_OFF_QUESTIONS, ttl="5m")
        assert result.points == points("1 2 3")
        assert repairs(result) == ["ttl-raised:system.1", "ttl-changed:system.1", "point-dropped:messages.2.0"]

    def test_one_shows_that_a_point_can_stand_there(self):
        assert planned("rules | q1 clip.video", "3", seen_end=2).points == points("1 2 3")
        assert planned("rules | q1 clip.video", "3", seen_end=2, odds=ONE_OFF_QUESTIONS).declined

    @pytest.mark.parametrize(
        ("marks", "details", "expected", "changed"),
        [
            ("2=1h", {}, "1=1h 2=1h 3", []),
            ("3=1h", {}, "1=1h 2=1h 3=1h", []),
            ("1=1h", {}, "1=1h 2 3", []),
            ("2=1h", {"well_observed": ["system.0", "opening"]}, "1=1h 2=1h 3", []),
            ("2=1h", {"well_observed": ["system.1"]}, "1 2 3", ["ttl-changed:system.1"]),
            ("2=1h", {"ttl": "5m"}, "1 2 3", ["ttl-changed:system.1"]),
            ("3=1h", {"odds": ONE_OFF_QUESTIONS}, "1 2", ["point-dropped:messages.0.0"]),
        ],
    )
    def test_an_hour_is_granted_until_the_traffic_has_shown_no_need(self, marks, details, expected, changed):
        result = planned("a b | q1", marks, **details)
        assert (result.points, repairs(result)) == (points(expected), changed)


class TestWithoutAutomaticPlacement:
    @pytest.mark.parametrize("details", [{"mode": "manual"}, {"caching": "unknown"}])
    def test_the_callers_points_go_through(self, details):
        assert planned(CHAT, "1=1h 4", **details) == CachePlan(points("1=1h 4"), [], automatic=False, declined=False)

    @pytest.mark.parametrize("details", [{"mode": "off"}, {"caching": "implicit"}, {"caching": "none"}])
    def test_no_point_is_sent_where_none_is_wanted(self, details):
        result = planned(CHAT, "1", **details)
        assert (result.points, repairs(result), result.automatic) == ([], ["point-dropped:tools.0"], False)

    def test_of_too_many_points_the_least_useful_is_dropped(self):
        result = planned(CHAT, "1 3 4 5 6", mode="manual")
        assert (result.points, repairs(result)) == (points("3 4 5 6"), ["point-dropped:tools.0"])

    @pytest.mark.parametrize(
        ("ttl", "expected", "changed"),
        [("5m", "1 6", "ttl-changed:tools.0"), ("1h", "1=1h 6=1h", "ttl-changed:messages.2.0")],
    )
    def test_the_ttl_option_overrules_the_marks(self, ttl, expected, changed):
        result = planned(CHAT, "1=1h 6", mode="manual", ttl=ttl)
        assert (result.points, repairs(result)) == (points(expected), [changed])


@pytest.mark.parametrize(("returning", "expected"), [(0.6, "1 2"), (0.23, "1 2"), (0.21, "1")])
def test_the_worked_example_of_the_manual(returning, expected):
    """docs/explanation/planner.md. The document breaks even where 1 + 1.55 s = 1.25 + 0.4 s, at s = 0.217."""
    odds = {"system.0": (0.9, 0), "first lead": (returning, 0), "first last": (0, 0), "opening": (0.75, 0)}
    result = planned("rules:2000 | document:10000 question:50", seen_end=1, live=[entry(1)], odds=odds)
    assert result.points == points(expected)


def test_spare_points_go_to_the_last_seams_before_any_other_guess():
    request = outline("search | a b c d e | q1")
    result = plan(request, model(), [], Options(), Recall.blank(request), seams=[2, 3, 4])
    assert result.points == points("3 4 6 7")


@pytest.mark.parametrize(
    ("seen_end", "expected"),
    [
        # Sixteen seams, 1,000 tokens apart. The end takes one point, and the last three seams the others.
        (0, "14 15 16 17"),
        # Another goes where the request stops being known, and a seam past that still comes first.
        (14, "14 15 16 17"),
        (15, "8 15 16 17"),
        # With no new seam, the rest go a half and three quarters of the way to the last,
        (16, "8 12 16 17"),
        # and then a quarter.
        (17, "4 8 12 17"),
    ],
)
def test_spare_points_spread_out_over_text_that_has_come_back(seen_end, expected):
    request = outline(" ".join("abcdefghijklmnopq"))
    recall = Recall(RequestShape(17, seen_end, "first"), live=[entry(seen_end)] if seen_end else [])
    assert plan(request, model(), [], Options(), recall, seams=range(1, 17)).points == points(expected)


def test_points_spread_by_tokens_and_only_over_what_is_cached():
    # The seams within the extent are at 1,000, 2,000, 3,000, 4,000, 6,000 and 8,000 tokens.
    request = outline("a b c d e:2000 f:2000 item:9000 end")
    estimates = ReuseEstimates({group: ReuseOdds(*odds) for group, odds in ONE_OFF_QUESTIONS.items()})
    recall = Recall(RequestShape(8, 6, "first"), estimates, [entry(6, tokens=8000)])
    assert plan(request, model(), [], Options(), recall, seams=range(1, 8)).points == points("2 4 5 6")


@pytest.mark.parametrize(("tokens", "expected"), [(4001, "2 4 5"), (4000, "4 5"), (3000, "4 5")])
def test_a_block_that_is_most_of_the_request_gets_a_spare_point(tokens, expected):
    assert planned(f"task document:{tokens} notes question clock").points == points(expected)


@pytest.mark.parametrize(("seams", "expected"), [([1], "6"), ([5], "2 6"), ([6], "6")])
def test_a_callers_point_gets_a_second_behind_it_if_our_cuts_came_between(seams, expected):
    request = outline("q1 more / a1 / b c d e")
    result = plan(request, model(), [Mark(6)], Options(mode="manual"), Recall.blank(request), seams=seams)
    assert result.points == points(expected)
