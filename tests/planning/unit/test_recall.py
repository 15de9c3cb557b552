"""What earlier calls say about this one."""

import pytest
from msgspec.structs import replace

from cachegate.planning.groups import RequestShape
from cachegate.planning.outline import SectionKeys
from cachegate.planning.recall import Recall, after_race, recall, same_blocks, shared_length, split_hashes
from cachegate.planning.reuse_stats import NO_ESTIMATES, ReturnedTokens, ReuseEstimates, SentTokens
from tests.planning.unit.builders import NOW, allowed, earlier, entry, fingerprints, outline

FIRST = "rules | q1"
SECOND = "rules | q1 / a1 / q2"
THIRD = "rules | q1 / a1 / q2 / a2 / q3"


def recalled(layout, *matches):
    return recall(allowed(layout), matches, NO_ESTIMATES, NOW, in_warm_up=False)


def call(layout, before, **details):
    return earlier(outline(layout), before, **details)


def without_fingerprints(match):
    return match._replace(past_call=replace(match.past_call, fingerprints=None))


def test_hashes_are_four_bytes_each():
    assert split_hashes(b"aaaabbbbcccc") == [b"aaaa", b"bbbb", b"cccc"]


@pytest.mark.parametrize(
    ("before", "expected"), [(FIRST, 2), (SECOND, 4), (THIRD, 4), ("rules | q1 / other / q2", 2), ("other | q1", 0)]
)
def test_blocks_are_the_same_up_to_the_first_difference(before, expected):
    assert same_blocks(outline(SECOND), fingerprints(outline(before))) == expected


@pytest.mark.parametrize(
    ("settings", "expected"),
    [((b"", b"", b""), 4), ((b"", b"", b"x"), 3), ((b"", b"x", b"x"), 2), ((b"x", b"", b""), 0)],
)
def test_a_changed_setting_ends_the_shared_prefix_where_its_section_starts(settings, expected):
    before = outline("search fetch | rules | q1", SectionKeys(*settings))
    assert shared_length(outline("search fetch | rules | q1 / a1"), fingerprints(before)) == expected


def test_without_memory_a_call_is_a_first_turn_that_teaches_nothing():
    assert Recall.blank(outline(SECOND)) == Recall(RequestShape(4, 0, "first"), remembered=False)


def test_a_call_that_matches_nothing_sends_only_new_blocks():
    estimates = ReuseEstimates({}, miss_rate=0.5)
    assert recall(allowed("rules:700 | a:20 b:30 q1:5"), [], estimates, NOW, in_warm_up=True) == Recall(
        RequestShape(4, 0, "first", in_warm_up=True),
        estimates,
        sent=[
            SentTokens("new system.0", NOW, 700),
            SentTokens("first lead", NOW, 50),
            SentTokens("first last", NOW, 5),
        ],
        remembered=True,
    )


def test_blocks_past_the_last_place_for_a_point_are_not_counted_as_sent():
    assert recalled("rules | report.document").sent == [SentTokens("new system.0", NOW, 1000)]


@pytest.mark.parametrize(
    ("layout", "before", "details", "seen_end", "turn", "parted"),
    [
        # It extends the earlier call.
        (SECOND, FIRST, {}, 2, "reply", False),
        (THIRD, SECOND, {"ago": 5000}, 4, "reply", False),
        ("rules | q1 / use.toolUse / result.toolResult", FIRST, {}, 2, "tool", False),
        ("rules | q1 more", FIRST, {}, 2, "reply", False),
        # It repeats the earlier call, or its start.
        (SECOND, SECOND, {"turn": "tool"}, 4, "tool", False),
        (FIRST, SECOND, {"turn": "reply"}, 2, "reply", False),
        ("q1", "q1 / a1 / q2", {"turn": "reply"}, 1, "reply", False),
        # It is a conversation of its own.
        (FIRST, "rules | other", {}, 1, "first", False),
        (FIRST, "rules |", {}, 1, "first", False),
        (THIRD, FIRST, {}, 2, "first", False),
        ("", FIRST, {"turn": "reply", "ago": 5000}, 0, "first", False),
        (SECOND, "rules | q1 / prefill", {}, 2, "first", False),
        ("rules | a b q1", "rules | a b other", {}, 3, "first", False),
        (SECOND, "rules | q1 / a1 / other", {}, 3, "first", False),
        ("rules | q1 / a1 / thanks", "rules | x / y / thanks", {}, 1, "first", False),
        # It is a conversation of its own, whose head has changed.
        ("rules noon | q1", "rules dawn | other", {}, 1, "first", True),
        ("rules noon | q1", "rules dawn | other", {"ago": 3600}, 1, "first", True),
        ("rules noon | q1", "rules dawn | other", {"ago": 3601}, 1, "first", False),
        ("rules noon | q1", "rules dawn | q1", {"turn": "rewritten"}, 1, "first", True),
        ("rules noon | q1 / a1 / q2", "rules dawn |", {}, 1, "first", True),
        # It carries on a conversation, and changes something in it.
        ("rules | q2 / a2 / q3", SECOND, {}, 1, "first", False),  # One block of three in common is chance.
        ("rules | q2 / a2 / q3", "rules | a b / a2", {}, 1, "first", False),
        ("rules | q2 / a2 / q3", "rules | q1 / a2", {}, 1, "rewritten", True),  # One of two is not.
        ("rules | q2 / a2 / q3 / a3 / q4", THIRD, {"turn": "reply"}, 1, "rewritten", True),
        ("rules | q2 / a2 / q3 / a3 / q4", THIRD, {"turn": "rewritten"}, 1, "churning", True),
        ("rules | q2 / a2 / q3 / a3 / q4", THIRD, {"turn": "churning"}, 1, "churning", True),
        ("rules | summary / a2 / q3 / a3 / q4", THIRD, {}, 1, "rewritten", True),  # Nor are two of five.
        ("noon | q1 / a1 / q2", "dawn | q1", {}, 0, "rewritten", True),
        (THIRD, "rules | q1 / a1 / q2 reminder", {}, 4, "rewritten", True),
        (SECOND, FIRST, {"settings": SectionKeys(b"", b"", b"thinking")}, 1, "rewritten", True),
        (SECOND, SECOND, {"settings": SectionKeys(b"", b"", b"thinking")}, 1, "rewritten", True),
    ],
)
def test_how_a_call_stands_to_an_earlier_one(layout, before, details, seen_end, turn, parted):
    match = call(layout, before, **details)
    result = recalled(layout, match)
    assert (result.shape.seen_end, result.shape.turn, result.parted) == (seen_end, turn, match if parted else None)


def test_a_repeat_takes_its_turn_from_the_newest_call_that_had_all_of_it():
    matches = [
        call(SECOND, SECOND, ago=30, turn="tool"),
        call(SECOND, SECOND, ago=20, turn="reply"),
        call(SECOND, FIRST, ago=10),
    ]
    assert recalled(SECOND, *matches).shape.turn == "reply"


def test_a_changed_head_is_compared_with_the_most_alike_call_that_has_fingerprints():
    layout = "a b c d | q1"
    newest, alike = call(layout, "a x | other", ago=10), call(layout, "a b x | other", ago=20)
    bare = without_fingerprints(call(layout, "a b c x | other"))
    assert recalled(layout, newest, alike, bare).parted == alike


def test_a_call_does_not_continue_one_that_shares_less_than_another():
    layout = "rules | q1 / a1 / q2"
    result = recalled(layout, call(layout, "other | q1 / a1"), without_fingerprints(call(layout, "rules | q1 / x")))
    assert (result.shape.turn, result.parted) == ("first", None)


class TestEntries:
    def test_only_those_within_the_shared_prefix_are_live_shortest_first(self):
        entries = [entry(4), entry(3), entry(2, "1h", left=50), entry(2), entry(1)]
        result = recalled(SECOND, call(SECOND, "rules | q1 / a1 / other", entries=entries))
        assert (result.live, result.expired) == ([entry(1), entry(2), entry(2, "1h", left=50), entry(3)], None)

    @pytest.mark.parametrize(("newer", "older"), [(200, 100), (100, 200)])
    def test_of_two_records_of_one_entry_the_later_expiry_stands(self, newer, older):
        matches = [
            call(SECOND, FIRST, ago=ago, entries=[entry(2, left=left)]) for ago, left in ((5, newer), (9, older))
        ]
        assert recalled(SECOND, *matches).live == [entry(2, left=200)]

    def test_the_longest_whose_time_is_up_is_the_expired_one(self):
        entries = [entry(1, left=-5), entry(2, left=0), entry(3, left=1)]
        result = recalled(THIRD, call(THIRD, SECOND, entries=entries))
        assert (result.live, result.expired) == ([entry(3, left=1)], entry(2, left=0))


class TestReturns:
    def test_each_block_is_credited_to_the_last_call_that_sent_it_under_the_group_it_had_then(self):
        layout = "rules:700 | q1:10 / a1:200 / q2:30 / a2 / q3"
        own_turn = call(layout, SECOND, ago=400, turn="reply", seen_end=2)
        first_turn = call(layout, FIRST, ago=500)
        other_user = call(layout, "rules | other", ago=5, seen_end=1)
        assert recalled(layout, first_turn, own_turn, other_user).returned == [
            ReturnedTokens("system.0", NOW - 5, 700, 5),
            ReturnedTokens("opening", NOW - 400, 10, 400),
            ReturnedTokens("reply lead", NOW - 400, 200, 400),
            ReturnedTokens("reply last", NOW - 400, 30, 400),
        ]

    @pytest.mark.parametrize(("ago", "groups"), [(3600, ["new system.0", "first last"]), (3601, [])])
    def test_nothing_is_credited_after_an_hour(self, ago, groups):
        assert [each.group for each in recalled(SECOND, call(SECOND, FIRST, ago=ago)).returned] == groups

    def test_a_document_that_takes_no_point_is_not_credited(self):
        layout = "rules | report.document q1"
        returned = recalled(layout, call(layout, "rules | report.document other")).returned
        assert returned == [ReturnedTokens("new system.0", NOW - 10, 1000, 10)]

    def test_a_return_says_whether_it_was_sent_during_the_warm_up(self):
        match = call(FIRST, "rules | other")
        match = match._replace(past_call=replace(match.past_call, shape=RequestShape(2, 0, "first", in_warm_up=True)))
        assert [each.from_warm_up for each in recalled(FIRST, match).returned] == [True]


@pytest.mark.parametrize(
    ("raced_to", "still_sent", "returned"),
    [
        (0, [("system.0", 1000), ("first lead", 3000), ("first last", 1000)], []),
        (2, [("system.0", 1000), ("first lead", 1000), ("first last", 1000)], [("first lead", 2000)]),
        (3, [("system.0", 1000), ("first last", 1000)], [("first lead", 3000)]),
    ],
)
@pytest.mark.parametrize("was_read", [False, True])
def test_what_another_call_was_writing_is_not_new_and_has_returned_if_read(raced_to, still_sent, returned, was_read):
    positions = allowed("rules | document:2000 notes q1")
    request = positions.outline
    recalled = recall(positions, [earlier(request, "rules | other", ago=4000)], NO_ESTIMATES, NOW, in_warm_up=True)
    assert after_race(request, recalled, raced_to, raced_to * was_read, NOW) == (
        [(group, NOW, tokens) for group, tokens in still_sent],
        [(group, NOW, tokens, 0, True) for group, tokens in returned if was_read],
    )


class TestUpstreams:
    HERE, THERE, FURTHER = entry(1), entry(1, upstream="west"), entry(2, upstream="west")

    def test_each_has_its_own_entries(self):
        found = recalled(SECOND, call(SECOND, FIRST, entries=[self.FURTHER, self.HERE, self.THERE]))
        assert (found.live, found.elsewhere) == ([self.HERE], [self.THERE, self.FURTHER])
        west = found.on("west")
        assert (west.upstream, west.live, west.elsewhere) == ("west", [self.THERE, self.FURTHER], [self.HERE])
        assert west.on("") == found
        assert [found.cached_end(upstream, 1) for upstream in ("", "west", "north")] == [1, 2, 0]

    def test_a_new_conversation_does_not_follow_its_head_but_follows_its_document(self):
        for layout, end in [("rules | other", 0), ("rules | document other", 2)]:
            found = recalled(layout, call(layout, "rules | document q1", entries=[self.THERE, self.FURTHER]))
            assert found.cached_end("west", 1) == end


def test_a_reply_that_the_caller_began_does_not_join_two_conversations():
    positions = allowed("rules | q2 / brace")
    before = earlier(positions.outline, "rules | q1 / brace")
    assert recall(positions, [before], NO_ESTIMATES, NOW, in_warm_up=False).parted is None
