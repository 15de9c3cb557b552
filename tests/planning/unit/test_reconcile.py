"""What is believed to be cached once Bedrock has reported its usage. Blocks are estimated at 1,000 tokens each."""

import dataclasses

import pytest
from msgspec.structs import replace

from cachegate.planning.groups import RequestShape
from cachegate.planning.prices import Usage
from cachegate.planning.recall import Recall
from cachegate.planning.reconcile import reconcile
from tests.planning.unit.builders import NOW, entry, outline, points, spec

TEN = "a b c d e f g h i j"


def reconciled(*given, **details):
    """Without the tokens that are unread, which `TestUnread` is about."""
    result = with_unread(*given, **details)
    return dataclasses.replace(result, entries=[replace(each, unread=0) for each in result.entries])


def with_unread(sent, live=(), *, read=0, write=None, prompt=10_000, layout=TEN, **changes):
    """Unless `write` is given, all that was not read up to the last point was written."""
    request, sent = outline(layout), points(sent)
    write = 1000 * sent[-1].position - read if write is None else write
    usage = Usage(input=prompt - read - write, read=read, write_5m=write)
    recall = Recall(RequestShape(len(request), 0, "first"), live=list(live))
    return reconcile(request, spec(**changes), sent, recall, usage, NOW)


def fresh(position, ttl="5m", **details):
    return entry(position, ttl, left={"5m": 300, "1h": 3600}[ttl], **details)


class TestUnread:
    def test_each_new_entry_has_what_was_written_since_the_one_before(self):
        assert [each.unread for each in with_unread("2 5 8", [entry(2)], read=2000).entries] == [0, 3000, 3000]

    def test_a_read_pays_off_every_entry_within_it_once(self):
        live = [replace(entry(*given), unread=tokens) for given, tokens in (((2, "1h"), 2000), ((5,), 3000), ((9,), 7))]
        result = with_unread("5", live, read=5000)
        assert (result.first_read, [each.unread for each in result.entries]) == (Usage(0, 0, 3000, 2000), [0, 0, 7])
        assert with_unread("5", result.entries, read=5000).first_read == Usage()


class TestWrites:
    def test_the_last_point_gets_bedrocks_count_and_the_others_a_scaled_estimate(self):
        result = reconciled("2=1h 8", write=9500, prompt=12_000)
        assert result.scale == 1.2
        assert result.entries == [fresh(2, "1h", tokens=2400, exact=False), fresh(8, tokens=9500)]
        assert (result.due, result.missed, result.read_end) == (None, False, 0)

    def test_a_request_estimated_at_no_tokens_still_has_a_scale(self):
        assert reconciled("", write=0, prompt=8, layout="a:0").scale == 8

    @pytest.mark.parametrize("sent", ["", "2 10"])
    def test_nothing_is_cached_if_bedrock_counted_no_read_or_write(self, sent):
        assert reconciled(sent, write=0).entries == []

    @pytest.mark.parametrize(("minimum", "expected"), [(5000, [1, 2]), (5001, [2]), (9999, [2])])
    def test_an_estimate_must_clear_the_minimum_by_a_tenth(self, minimum, expected):
        result = reconciled("1 2", write=10_000, layout="a:5500 b:4500", minimum=minimum)
        assert [each.position for each in result.entries] == expected

    @pytest.mark.parametrize(
        ("maximum", "expected"),
        [
            (10_000, [fresh(4, exact=False), fresh(10, tokens=4100)]),
            (9999, [fresh(4, exact=False)]),
            (4000, [fresh(4, exact=False)]),
            (3999, []),
        ],
    )
    def test_a_point_past_the_models_maximum_caches_nothing(self, maximum, expected):
        assert reconciled("4 10", write=4100, maximum=maximum).entries == expected


class TestTheReadThatWasDue:
    @pytest.mark.parametrize(
        ("sent", "live", "expected"),
        [
            ("5", [entry(5)], entry(5)),
            ("8", [entry(5)], entry(5)),  # The lookback is three blocks.
            ("9", [entry(5)], None),
            ("4", [entry(5)], None),
            ("6", [entry(4), entry(5)], entry(5)),
            ("2 10", [entry(2), entry(5)], entry(2)),
            ("5", [entry(5, "1h")], entry(5, "1h")),
            ("5=1h", [entry(5, "1h")], entry(5, "1h")),
            ("5=1h", [entry(5)], None),
        ],
    )
    def test_it_is_the_longest_entry_that_a_point_reaches(self, sent, live, expected):
        assert reconciled(sent, live).due == expected

    @pytest.mark.parametrize(
        ("exact", "read", "missed"),
        [(True, 4900, False), (True, 4899, True), (False, 2500, False), (False, 2499, True), (True, 0, True)],
    )
    def test_it_was_missed_if_under_98_percent_of_a_count_or_half_an_estimate_was_read(self, exact, read, missed):
        assert reconciled("8", [entry(5, exact=exact)], read=read).missed is missed


class TestWhereTheReadEnded:
    @pytest.mark.parametrize(
        ("sent", "live", "read", "expected"),
        [
            ("8", [entry(5)], 5000, 5),
            ("8", [entry(5, tokens=6000)], 6000, 5),  # Bedrock's count beats the estimate.
            ("2 8", [entry(5)], 2000, 2),  # After a miss, a shorter prefix.
            ("5", [entry(5)], 4800, 4),  # Never the missed entry itself,
            ("5", [entry(5, exact=False)], 2500, 5),  # and never a shorter one without a miss.
            ("8", [entry(5)], 7000, 8),  # An entry that memory had lost: 1,000 from the point, 0 + 1,050 from 7.
            ("9", [], 6000, 6),  # The lookback reaches 6, at 0 + 900 against 3,000.
            ("9", [], 4000, 6),
            ("2", [], 100, 1),
            # The point at 5 is 5,000 - r away, and 4 is r - 4,000 + 0.15 r: equal at r = 9,000 / 2.15 = 4,186.
            ("5", [], 4180, 4),
            ("5", [], 4190, 5),
            ("2 4", [], 3000, 3),
            ("", [], 3000, 0),
            # A count of 5,000 agrees with a read of up to 5,000 / 0.98 = 5,102, and rules its entry out after that.
            ("8", [entry(5)], 5102, 5),
            ("8", [entry(5)], 5103, 6),
            ("8", [entry(5, tokens=5100)], 5000, 5),
            ("8", [entry(5, exact=False)], 5103, 5),
        ],
    )
    def test_it_is_the_likeliest_position_of_that_size(self, sent, live, read, expected):
        assert reconciled(sent, live, read=read, write=None if sent else 0).read_end == expected

    def test_estimates_are_scaled_first(self):
        assert reconciled("9", read=12_000, write=6000, prompt=20_000).read_end == 6

    def test_a_read_of_everything_ends_at_the_last_point(self):
        assert reconciled("8 9", read=8100, write=0).entries[-1] == fresh(9, tokens=8100)


class TestEntriesAfterARead:
    @pytest.mark.parametrize("ttl", ["5m", "1h"])
    def test_the_entry_read_is_renewed_with_bedrocks_count(self, ttl):
        result = reconciled("8", [entry(2), entry(5, ttl, exact=False)], read=5050)
        assert result.entries == [entry(2), fresh(5, ttl, tokens=5050), fresh(8)]

    def test_a_point_at_the_end_of_the_read_adds_no_second_entry(self):
        assert reconciled("5=1h 10", read=5000).entries == [fresh(5), fresh(10)]

    def test_missed_entries_are_forgotten_unless_they_lie_past_every_point(self):
        assert reconciled("6", [entry(4), entry(6, tokens=5800), entry(7)]).entries == [fresh(6), entry(7)]

    def test_a_call_without_points_leaves_the_entries_alone(self):
        assert reconciled("", [entry(1), entry(4)], write=0).entries == [entry(1), entry(4)]

    def test_a_point_within_the_read_renews_its_entry_and_keeps_its_count(self):
        result = reconciled("2=1h 8", [entry(2, "1h", tokens=2222), entry(5)], read=5000)
        assert result.entries == [fresh(2, "1h", tokens=2222), fresh(5), fresh(8)]

    @pytest.mark.parametrize("ttl", ["5m", "1h"])
    def test_a_1h_write_lives_only_as_long_as_the_entry_that_it_was_built_on(self, ttl):
        assert reconciled("7=1h 8", [entry(5, ttl)], read=5000).entries[1] == fresh(7, ttl, exact=False)


@pytest.mark.parametrize(
    ("layout", "expected"),
    [
        ("a b / c d e f g h i j k l m n o", [1, 2, 10, 11, 12, 13, 14, 15]),
        ("a b c d e f g h i j k l m n o", [4, 5, 6, 7, 8, 9, 10, 11, 12, 13, 14, 15]),
    ],
)
def test_the_six_longest_entries_are_kept_and_six_more_that_other_conversations_may_share(layout, expected):
    live = [entry(position) for position in range(1, 15)]
    result = reconciled("15", live, read=14_000, prompt=15_000, layout=layout)
    assert [each.position for each in result.entries] == expected


def test_what_is_written_is_this_upstreams_and_the_others_entries_are_kept():
    request, left = outline(TEN), entry(4)
    recall = Recall(RequestShape(len(request), 0, "first"), live=[left]).on("west")
    result = reconcile(request, spec(), points("10"), recall, Usage(write_5m=10_000), NOW)
    written = replace(fresh(10, upstream="west"), unread=10_000)
    assert (result.due, result.missed, result.entries) == (None, False, [written, left])
