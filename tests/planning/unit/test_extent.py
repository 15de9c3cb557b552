"""Where caching ends, and where the hour ends.

A token costs 1 uncached, 0.1 to read, 1.25 to write for 5m and 2 to write for 1h. In the comments, s and l are the odds
that a block is sent again soon or later. Most tests work out a break-even point, and try either side of it.
"""

import pytest

from cachegate.planning.extent import choose
from cachegate.planning.groups import RequestShape
from cachegate.planning.prices import Rates
from cachegate.planning.recall import Recall
from cachegate.planning.reuse_stats import ReuseEstimates, ReuseOdds
from tests.planning.unit.builders import allowed, entry, model

RATIOS = model().ratios()
BOTH = ("5m", "1h")
UNCACHED, SHORT, HOUR = (0, 0), (0, 1), (1, 1)

NEVER = (0, 0)
BUSY = (0.9, 0)
"""Nine more reads to come: 2.15 for 5m, 2.9 for 1h, and 1 + 0.9 * 2.15 = 2.935 uncached."""
PAUSING = (0, 0.8)
"""Four more reads to come: 2.4 for 1h, 1 + 0.8 * 2.4 = 2.92 uncached, and 3.17 for 5m."""


def extent(
    layout,
    odds,
    *,
    seen_end=None,
    live=(),
    ttls=BOTH,
    miss_rate=0,
    limit=None,
    ratios=RATIOS,
    expired=None,
    write_end=None,
):
    positions = allowed(layout, limit)
    length = len(positions.outline)
    shape = RequestShape(length, length if seen_end is None else seen_end, "first")
    estimates = ReuseEstimates({group: ReuseOdds(*pair) for group, pair in odds.items()}, miss_rate)
    return choose(positions, Recall(shape, estimates, list(live), expired), ratios, ttls, write_end)


@pytest.mark.parametrize(
    ("below", "above", "miss_rate", "expected"),
    [
        # 5m pays when 1.25 (1 - s) + 0.1 s < 1, so from s = 0.25 / 1.15 = 0.2174.
        ((0.217, 0), (0.218, 0), 0, (UNCACHED, SHORT)),
        # With half of all reads missed, a read costs 0.05 + 0.625, so from s = 0.25 / 0.575 = 0.4348.
        ((0.434, 0), (0.435, 0), 0.5, (UNCACHED, SHORT)),
        # 1h pays when 2 (1 - l) + 0.1 l < 1, so from l = 1 / 1.9 = 0.5263.
        ((0, 0.526), (0, 0.527), 0, (UNCACHED, HOUR)),
        # With a fifth missed, a read costs 0.08 + 0.4, so from l = 1 / 1.52 = 0.6579.
        ((0, 0.657), (0, 0.658), 0.2, (UNCACHED, HOUR)),
        # At s = 0.5, a call costs 0.675 with 5m and 1.05 - 1.9 l with 1h, so from l = 0.375 / 1.9 = 0.1974.
        ((0.5, 0.197), (0.5, 0.198), 0, (SHORT, HOUR)),
    ],
)
def test_break_even_for_a_block_that_has_been_sent_before(below, above, miss_rate, expected):
    assert tuple(extent("q1", {"opening": odds}, miss_rate=miss_rate) for odds in (below, above)) == expected


@pytest.mark.parametrize(
    ("below", "above", "afterwards", "expected"),
    [
        # One more sending at most: 1.25 + 0.1 s < 1 + s from s = 0.25 / 0.9 = 0.2778.
        ((0.277, 0), (0.278, 0), NEVER, SHORT),
        # Never worth caching again, it costs 1.25 from its return on, or 0.1 + 0.15 if cached: from s = 0.25.
        ((0.249, 0), (0.251, 0), (0.1, 0.1), SHORT),
        # From its return on it costs 1.35, or 0.2 if cached: 2 + 0.2 l < 1 + 1.35 l from l = 1 / 1.15 = 0.8696.
        ((0, 0.869), (0, 0.870), (0.5, 0), HOUR),
        # From its return on it costs 2.4, or 0.5 if cached for 1h: from s = 1 / 1.9 = 0.5263.
        ((0.526, 0), (0.527, 0), PAUSING, HOUR),
        # Certainty is taken as 0.99, so it costs 1.25 + 9.9, or 10 if cached: from s = 0.25 / 1.15 = 0.2174.
        ((0.217, 0), (0.218, 0), (1, 0), SHORT),
    ],
)
def test_break_even_for_a_new_block_depends_on_how_it_fares_afterwards(below, above, afterwards, expected):
    chosen = [extent("q1", {"first last": odds, "opening": afterwards}, seen_end=0) for odds in (below, above)]
    assert chosen == [UNCACHED, expected]


@pytest.mark.parametrize(("odds", "expected"), [((1, 0), SHORT), ((0, 1), HOUR), ((0.5, 0.5), HOUR), (NEVER, UNCACHED)])
def test_certain_odds_have_finite_costs(odds, expected):
    assert extent("q1", {"opening": odds}) == expected


def test_with_no_evidence_everything_is_cached_for_five_minutes():
    assert extent("search | rules | q1 / a1 / q2", {}, seen_end=0) == (0, 5)


def test_the_hour_and_the_cache_can_end_at_different_places():
    assert extent("a b | q1", {"system.0": PAUSING, "system.1": BUSY, "opening": NEVER}) == (1, 2)


@pytest.mark.parametrize(("clock", "expected"), [(3100, (0, 2)), (3200, (0, 0))])
def test_an_unused_block_is_written_only_if_what_follows_pays_for_it(clock, expected):
    # The question gains (2.935 - 2.15) * 1,000 = 785. The clock loses 0.25 a token, so it may have 3,140.
    assert extent(f"clock:{clock} | q1", {"system.0": NEVER, "opening": BUSY}) == expected


@pytest.mark.parametrize(
    ("head_odds", "seen_end", "below", "above"),
    [
        # The hour gains the question (2.92 - 2.4) * 1,000 = 520, and costs the head 0.75 a token.
        (BUSY, 2, 6900, 7000),  # This call bears a tenth of that: 520 / 0.075 = 6,933 tokens.
        ((1, 0), 2, 69_000, 70_000),  # And never under a hundredth: 69,333 tokens.
    ],
)
def test_the_cost_of_an_hour_for_a_busy_head_is_shared_between_its_calls(head_odds, seen_end, below, above):
    odds = {"system.0": head_odds, "new system.0": head_odds, "opening": PAUSING, "first last": PAUSING}
    assert [extent(f"rules:{size} | q1", odds, seen_end=seen_end) for size in (below, above)] == [(2, 2), (0, 1)]


def test_a_new_head_is_not_yet_shared_and_bears_all_the_cost_of_its_hour():
    # The hour gains the question (2.92 - 2.4) * 2,000 = 1,040, and costs the head 0.75 a token: 1,387 tokens.
    odds = {"system.0": BUSY, "new system.0": BUSY, "opening": PAUSING, "first last": PAUSING}
    assert [extent(f"rules:{size} | q1:2000", odds, seen_end=0) for size in (1380, 1390)] == [(2, 2), (0, 1)]


@pytest.mark.parametrize(
    ("layout", "expected"),
    [
        ("rules:749 | q1:300", (0, 1)),  # Too short to cache, so it gets only a point that costs nothing.
        ("rules:750 | q1:300", (0, 1)),
        ("| notes.document q1:10", (0, 0)),
    ],
)
def test_nothing_is_written_that_could_be_read_only_with_text_that_never_returns(layout, expected):
    odds = {"system.0": (0.99, 0), "opening": BUSY, "first last": NEVER}
    assert extent(layout, odds, seen_end=1) == expected


@pytest.mark.parametrize(
    ("write_end", "live", "expected"),
    [(None, [], (0, 3)), (2, [], (0, 2)), (0, [], (0, 0)), (0, [entry(1, "1h"), entry(2)], (1, 2))],
)
def test_nothing_is_written_past_a_given_position_but_what_is_live_is_read(write_end, live, expected):
    assert extent("a b c", {"opening": BUSY}, live=live, write_end=write_end) == expected


def test_the_gain_from_an_hour_for_the_head_is_not_shared():
    # At (0.5, 0.3) the first block costs 2.4 for 1h and 1.25 + 0.5 * (0.1 + 1.54) + 0.72 = 2.79 for 5m: it gains 390.
    # The busy tools before it cost 0.075 a token, so they may have 5,200.
    odds = {"tools": BUSY, "system.0": (0.5, 0.3), "opening": NEVER}
    assert [extent(f"search:{size} | rules | q1", odds) for size in (5100, 5300)] == [(2, 2), (0, 2)]


class TestLiveEntries:
    @pytest.mark.parametrize(("ttl", "expected"), [("5m", (0, 2)), ("1h", (2, 2))])
    def test_the_longest_is_read_even_if_it_will_never_be_needed_again(self, ttl, expected):
        odds = {"opening": NEVER, "history": NEVER}
        assert extent("q1 / a1 q / q2", odds, live=[entry(1, ttl), entry(2, ttl)]) == expected

    def test_one_for_an_hour_is_kept_under_one_for_five_minutes(self):
        assert extent("a b c d", {"opening": BUSY}, live=[entry(1, "1h"), entry(2)]) == (1, 4)

    @pytest.mark.parametrize(("size", "expected"), [(720, (0, 1)), (740, (2, 2))])
    def test_one_for_five_minutes_is_given_up_when_the_hour_gains_more(self, size, expected):
        # Reading it costs 0.1 + 0.8 * 2.4 = 2.02, against 2.4: a loss of 380. New tokens gain 0.52 each, so from 731.
        assert extent(f"report q1:{size}", {"opening": PAUSING}, live=[entry(1)]) == expected

    def test_one_for_an_hour_is_built_on_at_no_cost(self):
        assert extent("report:90000 q1:10", {"opening": PAUSING}, live=[entry(1, "1h")]) == (2, 2)

    @pytest.mark.parametrize(("live", "expected"), [([], (2, 3)), ([entry(1)], (3, 3))])
    def test_a_five_minute_point_is_never_used_while_one_is_being_given_up(self, live, expected):
        odds = {"system.0": PAUSING, "system.1": PAUSING, "opening": BUSY}
        assert extent("a:100 b:10000 | q1", odds, live=live) == expected

    @pytest.mark.parametrize(("limit", "expected"), [(1, (0, 0)), (2, (0, 2))])
    def test_one_past_the_limit_is_out_of_use(self, limit, expected):
        assert extent("a b c", {"opening": NEVER}, live=[entry(2)], limit=limit) == expected


@pytest.mark.parametrize(
    ("ttls", "odds", "live", "expected"),
    [
        (("5m",), (0.5, 0.2), [], (0, 2)),
        (("5m",), (0.5, 0.45), [], (0, 2)),  # 0.675 a call, with no hope of the hour that would be cheaper still.
        (("5m",), BUSY, [entry(1, "1h")], (0, 2)),
        (("1h",), BUSY, [], (2, 2)),
        (("1h",), BUSY, [entry(1, "1h")], (2, 2)),
        (("1h",), NEVER, [], (0, 0)),
    ],
)
def test_only_the_given_ttls_are_used(ttls, odds, live, expected):
    assert extent("a b", {"opening": odds}, ttls=ttls, live=live) == expected


@pytest.mark.parametrize(("tokens", "expected"), [(749, (0, 2)), (750, (1, 2))])
def test_the_hour_never_ends_clearly_under_the_minimum(tokens, expected):
    """Only the first block needs the hour. The minimum is 1,000, so under 750 it can be read only with the second."""
    odds = {"system.0": (0, 0.9), "system.1": (0.5, 0), "opening": NEVER}
    assert extent(f"a:{tokens} b:500 | q1", odds) == expected


def test_caching_ends_where_a_point_can_stand():
    assert extent("q1 notes clip.video", {"opening": BUSY}) == (0, 2)


def test_of_equally_cheap_extents_the_longest_without_an_hour_is_chosen():
    flat = Rates(input=1, output=1, read=1, write_5m=1, write_1h=1)
    assert extent("search | rules | q1 / a1 / q2", {}, seen_end=0, ratios=flat) == (0, 5)


@pytest.mark.parametrize(
    ("live", "expired", "expected"),
    [
        ((), None, UNCACHED),
        ((), 1, (1, 1)),
        ((), 2, (2, 2)),
        ((), 3, (2, 2)),  # The question is no part of the head.
        # A live block keeps its own odds, and the next can have an hour only if that one is written again.
        ((1,), 2, (0, 1)),
    ],
)
def test_an_expired_head_takes_the_late_returns_of_new_blocks(live, expired, expected):
    odds = dict.fromkeys(("system.0", "system.1", "opening"), NEVER)
    odds |= {f"new {group}": PAUSING for group in odds}
    gone = entry(expired, left=-1) if expired else None
    assert extent("rules more | q1", odds, live=map(entry, live), expired=gone) == expected
