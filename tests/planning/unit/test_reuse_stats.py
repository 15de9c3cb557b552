"""The odds that a group of blocks is sent again, as learned from calls.

A rate is (share returned * blocks + prior * weight) / (blocks + weight). Within five minutes the prior is 0.65 with a
weight of 4, which gives the 2.6 below. For the rest of the hour it is 0.25 with a weight of 2, which gives the 0.5.
"""

import pytest
from pytest import approx  # noqa: PT013

from cachegate.planning.reuse_stats import (
    NO_ESTIMATES,
    Observation,
    ReturnedTokens,
    ReuseEstimates,
    ReuseOdds,
    ReuseStats,
    SentTokens,
)

GROUP = "history"
FIVE_MINUTES_UP = 1000
"""A time at which blocks sent in the first ten minutes have had their five minutes, but not their hour."""
HOUR_UP = 10_000


def sent(count, at=0, *, back_after=None, tokens=100, group=GROUP):
    """`count` calls that each send a block, and the calls that send those blocks again."""
    calls = [Observation(at, [SentTokens(group, at, tokens)], [], None)] * count
    if back_after is not None:
        calls += [Observation(at + back_after, [], [ReturnedTokens(group, at, tokens, back_after)], None)] * count
    return calls


def learned(observations, now, assumed=NO_ESTIMATES):
    stats = ReuseStats()
    stats.add(observations, now)
    return stats.estimates(assumed)


def soon(observations, now=FIVE_MINUTES_UP):
    return learned(observations, now).odds(GROUP).soon


def later_rate(observations, now):
    """Of the blocks that are not back in five minutes, the share expected within the hour."""
    odds = learned(observations, now).odds(GROUP)
    return odds.later / (1 - odds.soon)


class TestWithinFiveMinutes:
    def test_a_group_never_seen_has_the_prior_odds(self):
        assert learned(sent(9, group="tools"), HOUR_UP).odds(GROUP) == approx((0.65, 0.35 * 0.25))

    @pytest.mark.parametrize(
        ("observations", "expected"),
        [
            (sent(1), 2.6 / 5),
            (sent(8), 2.6 / 12),
            (sent(1, back_after=20), (1 + 2.6) / 5),
            (sent(3, back_after=20) + sent(3), (3 + 2.6) / 10),
            (sent(1, back_after=300), (1 + 2.6) / 5),
            (sent(1, back_after=301), 2.6 / 5),
        ],
    )
    def test_the_prior_is_worth_four_blocks(self, observations, expected):
        assert soon(observations) == approx(expected)

    def test_the_share_returned_is_by_tokens(self):
        assert soon(sent(1, back_after=20, tokens=300) + sent(1, tokens=100)) == approx((0.75 * 2 + 2.6) / 6)

    def test_a_block_that_two_calls_send_again_counts_once(self):
        first, again = sent(1, back_after=20)
        assert soon([first, again, again]) == approx((1 + 2.6) / 5)

    def test_a_block_without_tokens_counts_as_unused(self):
        assert soon(sent(1, tokens=0)) == approx(2.6 / 5)

    @pytest.mark.parametrize(("now", "expected"), [(59, 0.65), (360, 0.65), (361, 2.6 / 24)])
    def test_blocks_count_as_unused_only_when_the_last_of_their_minute_has_had_five_minutes(self, now, expected):
        assert soon(sent(10, at=0) + sent(10, at=59), now) == approx(expected)

    @pytest.mark.parametrize(("count", "expected"), [(24, 2.6 / 28), (25, 2.6 / 29), (26, 2.6 / 29), (1000, 2.6 / 29)])
    def test_a_burst_counts_for_25_blocks_at_most(self, count, expected):
        assert soon(sent(count)) == approx(expected)

    def test_a_capped_burst_keeps_its_share_returned(self):
        assert soon(sent(40, back_after=20) + sent(60)) == approx((0.4 * 25 + 2.6) / 29)

    def test_evidence_halves_over_50_later_blocks(self):
        observations = sent(25, at=120) + sent(25, at=60) + sent(25, at=0, back_after=20)
        # The three minutes have 50, 25 and 0 blocks after them. Only the first came back.
        first, second, third = 25 * 0.5, 25 * 0.5**0.5, 25
        assert soon(observations) == approx((first + 2.6) / (first + second + third + 4))

    def test_a_return_is_credited_to_the_minute_of_sending(self):
        observations = sent(25, at=50, back_after=20) + sent(25, at=70)
        first = 25 * 0.5**0.5
        assert soon(observations) == approx((first + 2.6) / (first + 25 + 4))

    @pytest.mark.parametrize(
        ("unused", "expected"),
        [
            (0, (8 + 0.65 * 4) / (8 + 4)),
            (1, (8 + 2.6 / 5 * 5) / (8 + 5)),
            (4, (8 + 2.6 / 8 * 8) / (8 + 8)),
            (25, (8 + 2.6 / 29 * 8) / (8 + 8)),
        ],
    )
    def test_new_returns_count_at_once_against_a_past_worth_eight_blocks_at_most(self, unused, expected):
        assert soon(sent(unused) + sent(4, at=900, back_after=5) + sent(4, at=960, back_after=5)) == approx(expected)


class TestWithinTheHour:
    def test_later_odds_are_a_share_of_what_did_not_return_soon(self):
        observations = sent(2, back_after=20) + sent(1, back_after=600) + sent(1)
        # Soon: (2 + 2.6) / 8 = 0.575. Of the other two blocks, one came back: (1 + 0.5) / (2 + 2) = 0.375.
        assert learned(observations, HOUR_UP).odds(GROUP) == approx((0.575, 0.425 * 0.375))

    @pytest.mark.parametrize(
        ("observations", "expected"),
        [
            (sent(2), 0.5 / 4),
            (sent(1, back_after=301), (1 + 0.5) / 3),
            (sent(6, back_after=3000), (6 + 0.5) / 8),
            (sent(6, back_after=20), 0.25),
            (sent(20, at=0) + sent(20, at=899), 0.5 / 27),  # One quarter of an hour is one burst.
            (sent(20, at=0) + sent(25, at=900), 0.5 / (20 * 0.5**0.5 + 25 + 2)),
        ],
    )
    def test_the_prior_is_worth_two_blocks(self, observations, expected):
        assert later_rate(observations, HOUR_UP) == approx(expected)

    @pytest.mark.parametrize(("now", "expected"), [(4500, 0.25), (4501, 0.5 / 4)])
    def test_blocks_count_as_unused_only_when_the_last_of_their_quarter_has_had_an_hour(self, now, expected):
        assert later_rate(sent(2), now) == approx(expected)

    @pytest.mark.parametrize(
        ("observations", "expected"),
        [
            (sent(6, at=900) + sent(1, at=0, back_after=600), (1 + 0.5) / 3),
            (sent(1, at=900, back_after=600) + sent(1, at=0), (1 + 0.5) / 4),
        ],
    )
    def test_a_return_counts_at_once_against_older_blocks_but_not_newer_ones(self, observations, expected):
        assert later_rate(observations, 2000) == approx(expected)

    def test_a_return_counts_at_once_against_blocks_whose_hour_is_up(self):
        assert later_rate(sent(3) + sent(1, at=9000, back_after=600), HOUR_UP) == approx((1 + 0.5) / 6)

    def test_a_return_is_ignored_until_its_sending_is_known(self):
        _, again = sent(1, at=9000, back_after=600)
        assert later_rate([*sent(2), again], HOUR_UP) == approx(0.5 / 4)


class TestAssumedOdds:
    ASSUMED = ReuseEstimates({GROUP: ReuseOdds(0.2, 0.4), "tools": ReuseOdds(0.9, 0.05)})

    def test_they_replace_the_priors(self):
        # Soon: 0.2 * 4 / 6. The later prior is 0.4 / (1 - 0.2) = 0.5, which two unused blocks halve.
        assert learned(sent(2), HOUR_UP, self.ASSUMED).odds(GROUP) == approx((0.8 / 6, (1 - 0.8 / 6) * 0.25))

    def test_they_stand_for_groups_not_seen(self):
        assert learned(sent(2), HOUR_UP, self.ASSUMED).odds("tools") == (0.9, 0.05)

    def test_certainty_says_nothing_of_the_hour(self):
        certain = ReuseEstimates({GROUP: ReuseOdds(1, 0)})
        assert learned(sent(2), HOUR_UP, certain).odds(GROUP) == approx((4 / 6, 2 / 6 * 0.5 / 4))


@pytest.mark.parametrize(
    ("missed", "expected"),
    [
        ([], 0),
        ([False], 0),
        ([True], 1 / 21),
        ([True, None], 1 / 21),
        ([True, False], 0.5 ** (1 / 50) / (0.5 ** (1 / 50) + 1 + 20)),
    ],
)
def test_the_miss_rate_starts_from_twenty_reads_without_a_miss(missed, expected):
    assert learned([Observation(0, [], [], each) for each in missed], 0).miss_rate == approx(expected)


@pytest.mark.parametrize(
    ("observations", "now", "expected"),
    [
        (sent(7), HOUR_UP, set()),
        (sent(8), HOUR_UP, {GROUP}),
        (sent(8), FIVE_MINUTES_UP, set()),
        (sent(25) + sent(25, at=60), FIVE_MINUTES_UP, set()),  # 17.7 + 25 blocks
        (sent(25) + sent(25, at=60) + sent(25, at=120), FIVE_MINUTES_UP, {GROUP}),  # 12.5 + 17.7 + 25 blocks
    ],
)
def test_a_group_is_well_observed_after_eight_whole_hours_or_fifty_times_five_minutes(observations, now, expected):
    assert learned(observations, now).well_observed == expected


@pytest.mark.parametrize(("now", "expected"), [(70, 5), (119, 5), (120, 2), (179, 2), (180, 0)])
def test_calls_a_minute_are_those_of_the_busier_of_the_last_two(now, expected):
    estimates = learned(sent(3, at=0) + sent(2, at=59) + sent(2, at=60), now)
    assert (estimates.calls_a_minute, estimates.total_calls) == (expected, 7)


class TestIdleHeads:
    """In a group's first 75 minutes, the chance of a late return is 1 - (1 + 3300 / (b + t)) ** -(0.3 + n).

    n blocks have returned after two idle minutes, and t is all the idle time in seconds. b = 3300 / (0.75 ** (-1 / 0.3)
    - 1) = 2051 makes the chance the prior's 0.25 when both are 0.
    """

    @staticmethod
    def rate(observations, now, group="system.0"):
        odds = learned(observations, now).odds(group)
        return odds.later / (1 - odds.soon)

    def test_returns_within_five_minutes_count_if_the_block_had_been_idle(self):
        # Three blocks of the first minute are still out, for 300 - 30 - 120 s each: 1 - (1 + 3300 / 2501) ** -1.3.
        calls = sent(3, group="system.0") + sent(1, back_after=121, group="system.0")
        assert self.rate(calls, 300) == approx(0.665, abs=0.001)

    def test_blocks_that_have_had_their_five_minutes_are_timed_from_the_middle_of_their_slot(self):
        # The slot runs from 120 to 960 - 360, so 10 - 2 / 2 blocks have been idle for 960 - 360 - 120 s: t = 4320.
        # 1 - (1 + 3300 / 6371) ** -2.3 = 0.617.
        calls = sent(8, 120, group="new tools") + sent(2, 120, back_after=400, group="new tools")
        assert self.rate(calls, 960, "new tools") == approx(0.617, abs=0.001)

    def test_idle_time_adds_up_over_the_minutes(self):
        # Blocks of the minutes from 9,000 and 9,060 have been idle for 150 and 90 s: 1 - (1 + 3300 / 2291) ** -1.3.
        calls = sent(1, 9000, group="tools") + sent(1, 9060, group="tools")
        assert self.rate(calls + sent(1, 9000, back_after=121, group="tools"), 9300, "tools") == approx(
            0.686, abs=0.001
        )

    def test_idle_time_adds_up_over_the_quarter_hours(self):
        # 9 blocks have been idle for 1860 - 510 - 120 s, and 4 for 1860 - 1200 - 120: 1 - (1 + 3300 / 15281) ** -2.3.
        calls = sent(8, 120, group="tools") + sent(2, 120, back_after=400, group="tools") + sent(4, 960, group="tools")
        assert self.rate(calls, 1860, "tools") == approx(0.362, abs=0.001)

    def test_it_lasts_until_the_first_blocks_have_had_their_hour(self):
        # Half a block has been idle for 3000 - 450 - 120 s, so the prior is 1 - (1 + 3300 / 3266) ** -1.3 = 0.597.
        assert self.rate(sent(1, back_after=400, group="tools"), 3000, "tools") == approx(
            (1 + 2 * 0.597) / 3, abs=0.001
        )

    def test_a_quick_return_says_nothing_of_late_ones(self):
        assert self.rate(sent(3, group="system.0") + sent(1, back_after=120, group="system.0"), 300) == approx(0.25)

    def test_one_return_in_much_idle_time_does_not_raise_the_prior(self):
        assert self.rate(sent(200, group="tools") + sent(1, back_after=200, group="tools"), 300, "tools") == approx(
            0.25
        )

    @pytest.mark.parametrize("group", ["history", "tool last"])
    def test_messages_are_not_taken_to_return_at_a_steady_rate(self, group):
        assert self.rate(sent(3, group=group) + sent(1, back_after=121, group=group), 300, group) == approx(0.25)

    def test_after_the_first_hour_only_what_was_seen_counts(self):
        # Three blocks had their hour, and none came back: 0.5 / (3 + 2).
        assert self.rate(sent(3, group="tools") + sent(1, back_after=121, group="tools"), 4501, "tools") == approx(0.1)


@pytest.mark.parametrize(
    ("group", "now", "rate"),
    [
        ("first last", 30, 0.65),  # Sent 15 s ago on average, so none was due.
        ("first last", 82.5, 2.6 / 12),  # 52.5 s, so half of the 16 were due.
        ("first last", 200, 2.6 / 20),
        ("reply last", 200, 0.65),  # A conversation that has gone on once is given its five minutes.
    ],
)
def test_before_any_slot_has_closed_first_messages_count_by_their_age(group, now, rate):
    assert learned(sent(16, group=group), now).odds(group).soon == approx(rate)


def test_costs_are_averaged_and_savings_summed():
    estimates = learned([Observation(0, [], [], None, cost, saved) for cost, saved in ((100, -25), (300, 90))], 0)
    assert (estimates.mean_cost, estimates.saved) == (approx(200, rel=0.01), 65)


@pytest.mark.parametrize(
    ("new", "well_observed", "later"),
    [
        # Of the 0.4 that are not back soon, its own share is 0.1 / 0.4. That of new blocks is 0.6 / 0.8, or 0.1 / 0.8.
        ((0.2, 0.6), (), 0.4 * 0.75),
        ((0.2, 0.1), (), 0.1),
        ((0.2, 0.6), ("tools",), 0.1),
    ],
)
def test_after_a_pause_a_block_is_as_likely_to_come_back_late_as_a_new_one(new, well_observed, later):
    odds = {"tools": ReuseOdds(0.6, 0.1), "new tools": ReuseOdds(*new)}
    estimates = ReuseEstimates(odds, 0.5, frozenset(well_observed)).after_pause("tools")
    assert (estimates.odds("tools"), estimates.odds("new tools"), estimates.miss_rate) == (
        approx((0.6, later)),
        new,
        0.5,
    )
