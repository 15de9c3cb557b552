"""The outcome of a call, its cause, the place to look and the tokens lost. Blocks have 1,000 tokens each."""

import pytest

from cachegate.planning.diagnosis import Diagnosis, FinishedCall, SharedText, diagnose, unplanned
from cachegate.planning.groups import RequestShape
from cachegate.planning.outline import SectionKeys
from cachegate.planning.planner import CachePlan
from cachegate.planning.prices import Usage
from cachegate.planning.recall import Recall
from cachegate.planning.reconcile import Reconciliation
from tests.planning.unit.builders import earlier, entry, fingerprints, outline, points, spec

CHAT = "search fetch | rules user | q1 / a1 / q2"
SMALL = entry(5, tokens=2500)
"""An entry that Bedrock counted at half its estimate."""


def diagnosed(
    layout=CHAT,
    *,
    read_end=0,
    write=None,
    scale=1,
    sent=None,
    automatic=True,
    declined=False,
    seen_end=0,
    turn="first",
    due=None,
    live=(),
    elsewhere=(),
    expired=None,
    parted=None,
    remembered=True,
    version=None,
    is_first_turn=False,
    raced=False,
    points_rejected=False,
    shared_text=None,
    raced_text=None,
    answered_to=0,
    seams=(),
    in_holdout=False,
    **changes,
):
    """By default, a call with one point at its end, which wrote all that it did not read."""
    request = outline(layout)
    prompt, read = round(request.sizes[-1] * scale), round(request.sizes[read_end] * scale)
    write = prompt - read if write is None else write
    shape = RequestShape(len(request), seen_end, turn)
    missed = due is not None and read_end < due.position
    return diagnose(
        FinishedCall(
            request,
            fingerprints(request, version=version),
            spec(**changes),
            Recall(
                shape, live=list(live), elsewhere=list(elsewhere), expired=expired, parted=parted, remembered=remembered
            ),
            CachePlan(points(str(len(request)) if sent is None else sent), [], automatic, declined),
            Reconciliation(due, missed, read_end, scale, []),
            Usage(input=prompt - read - write, read=read, write_5m=write),
            is_first_turn=is_first_turn,
            raced_to=len(request) if raced else 0,
            points_rejected=points_rejected,
            shared_text=shared_text,
            raced_text=raced_text,
            answered_to=answered_to,
            seams=seams,
            in_holdout=in_holdout,
        )
    )


def after(before, layout=CHAT, *, past=None, **details):
    """A call that parted from an earlier one."""
    parted = earlier(outline(layout), before, **past or {})
    return diagnosed(layout, parted=parted, **{"seen_end": parted.shared, **details})


def summary(diagnosis):
    return diagnosis.cause, diagnosis.place, diagnosis.lost_tokens


class TestOutcome:
    def test_a_hit_read_all_that_was_due(self):
        result = diagnosed(read_end=5, seen_end=5, due=entry(5), live=[entry(5)])
        assert result == Diagnosis("hit", "5,000 tokens were read from the cache.")

    def test_a_read_is_a_hit_even_without_memory_or_points(self):
        assert diagnosed(read_end=5, remembered=False, sent="", caching="implicit").outcome == "hit"

    def test_a_partial_hit_says_what_changed_what_that_cost_and_what_to_do(self):
        assert after("search fetch | rules other | x", read_end=3) == Diagnosis(
            "partial",
            "System block 2 changed since an earlier call; 1,000 tokens were written again.",
            "system-changed",
            "system.1",
            "Move what changes after the static blocks, best into the newest user message.",
            1000,
            index=3,
        )

    def test_a_miss_under_the_minimum_gives_both_figures(self):
        result = diagnosed(write=0, minimum=8192)
        assert result.outcome == "miss"
        assert result.explanation == "The prompt has 7,000 tokens, and this model caches nothing under 8,192."
        assert "at least 8,192 tokens" in result.fix

    @pytest.mark.parametrize(("write", "fate"), [(2500, "written again"), (2499, "paid for in full")])
    def test_lost_tokens_were_written_again_if_half_as_many_were_written(self, write, fate):
        assert diagnosed(due=entry(5), write=write).explanation.endswith(f"; 5,000 tokens were {fate}.")

    @pytest.mark.parametrize(
        ("details", "explanation"),
        [
            ({"scale": 0}, "Bedrock counted no input, as when a guardrail blocks a call."),
            (
                {"remembered": False},
                "Nothing was read, and the gateway's memory was not consulted, so the cause is unknown.",
            ),
        ],
    )
    def test_no_cause_is_guessed(self, details, explanation):
        assert diagnosed(**details) == Diagnosis("miss", explanation)

    def test_a_call_that_was_not_planned_is_a_hit_or_unsupported(self):
        assert unplanned(Usage(read=1200)) == Diagnosis("hit", "1,200 tokens were read from the cache.")
        assert unplanned(Usage(input=1200)) == Diagnosis(
            "miss",
            "The gateway does not plan this kind of call.",
            "unsupported-model",
            fix="Use a model that does, or describe this one in the model catalogue.",
        )


@pytest.mark.parametrize(
    ("details", "expected", "words"),
    [
        ({"points_rejected": True}, ("unsupported-model", None, 0), "refused cache points"),
        ({"caching": "none"}, ("unsupported-model", None, 0), "not known to support"),
        ({"caching": "unknown", "sent": ""}, ("unsupported-model", None, 0), "not known to support"),
        ({"caching": "unknown", "write": 7000}, ("first-seen", None, 0), "No earlier call"),
        ({"caching": "implicit"}, ("unsupported-model", None, 0), "its own caching"),
        ({"automatic": False, "sent": "", "seen_end": 5}, ("caching-off", None, 5000), "no points were sent"),
        ({"automatic": False, "sent": ""}, ("caching-off", None, 0), "no points were sent"),
        ({"minimum": 7001}, ("below-minimum", None, 0), "The prompt has"),
        ({"minimum": 7000}, ("below-minimum", "messages.2.0", 0), "The prefix up to"),
        ({"automatic": False, "sent": "1 2 3", "minimum": 4000}, ("below-minimum", "system.0", 0), "The prefix up to"),
        ({"sent": ""}, ("unsupported-model", None, 0), "no cache point at the end"),
        ({"sent": "1 6"}, ("unsupported-model", None, 0), "no cache point at the end"),
        ({"sent": "1 2 7", "maximum": 6999}, ("unsupported-model", "messages.2.0", 0), "longer than this model"),
        ({"maximum": 7000}, ("below-minimum", "messages.2.0", 0), "The prefix up to"),
        ({"declined": True, "sent": ""}, ("not-worth-caching", None, 0), "rarely sends"),
        ({"declined": True, "sent": "4", "write": 4000}, ("first-seen", None, 0), "No earlier call"),
        ({"due": entry(5)}, ("provider-miss", None, 5000), "did not find it"),
    ],
)
def test_why_nothing_was_cached(details, expected, words):
    result = diagnosed(**{"write": 0, **details})
    assert summary(result) == expected
    assert words in result.explanation


@pytest.mark.parametrize(
    ("details", "expected"),
    [
        ({}, ("caching-off", "system.1", 4000)),
        ({"sent": "4 7"}, ("first-seen", None, 0)),
        ({"minimum": 4000}, ("first-seen", None, 0)),
        ({"automatic": True}, ("first-seen", None, 0)),
    ],
)
def test_a_caller_is_told_of_a_cacheable_prefix_that_none_of_its_points_covers(details, expected):
    assert summary(diagnosed(**{"automatic": False, "seen_end": 4, **details})) == expected


@pytest.mark.parametrize(
    ("details", "expected", "words"),
    [
        ({"due": entry(5), "live": [entry(5)]}, ("provider-miss", None, 3000), "did not find it"),
        ({"raced": True}, ("concurrent-write", None, 5000), "Another call was writing"),
        ({"live": [entry(1), entry(3), entry(5)]}, ("expired", "messages.0.0", 0), "given up for one"),
        ({"live": [entry(5)], "automatic": False}, ("caching-off", "messages.0.0", 3000), "could not reach"),
        ({"expired": entry(5)}, ("expired", "messages.0.0", 3000), "more than five minutes"),
        ({"expired": entry(5), "ttls": ("5m",)}, ("expired", "messages.0.0", 3000), "longer than the model keeps"),
        ({"expired": entry(5, "1h")}, ("expired", "messages.0.0", 3000), "longer than the model keeps"),
        ({"expired": entry(5), "scale": 1.5}, ("expired", "messages.0.0", 4500), "4,500 tokens"),
        # Of several causes, the one that lost most.
        ({"expired": entry(6), "due": entry(5)}, ("expired", "messages.1.0", 4000), "five minutes"),
        ({"expired": entry(6), "raced": True}, ("concurrent-write", None, 5000), "Another call"),
        # Entries within the one that was due did not matter.
        ({"live": [entry(4), SMALL], "due": SMALL}, ("provider-miss", None, 500), "did not find it"),
        ({"expired": entry(5), "due": SMALL}, ("provider-miss", None, 500), "did not find it"),
    ],
)
def test_why_no_more_than_the_tools_were_read(details, expected, words):
    result = diagnosed(read_end=2, **details)
    assert (result.outcome, summary(result)) == ("partial", expected)
    assert words in result.explanation


@pytest.mark.parametrize("details", [{"raced": True, "write": 0}, {"live": [entry(2)]}, {"expired": entry(2)}])
def test_what_cost_nothing_is_not_a_cause(details):
    assert diagnosed(read_end=2, **details).outcome == "hit"


def test_an_entry_of_one_block_can_expire():
    assert summary(diagnosed(expired=entry(1))) == ("expired", "tools.0", 1000)


@pytest.mark.parametrize(
    ("layout", "details", "expected"),
    [
        ("rules | report.document q1", {}, ("unsupported-model", "messages.0.0", 1000)),
        ("rules | report.document q1", {"is_first_turn": False}, (None, None, 0)),
        ("rules | report.document q1", {"read_end": 2}, (None, None, 0)),
        ("rules | report.document", {}, (None, None, 0)),
        ("rules | report q1", {}, (None, None, 0)),
    ],
)
def test_a_new_question_on_a_known_document_cannot_read_it(layout, details, expected):
    assert summary(diagnosed(layout, **{"read_end": 1, "seen_end": 2, "is_first_turn": True, **details})) == expected


class TestChanges:
    @pytest.mark.parametrize(
        ("before", "expected", "words"),
        [
            # Another conversation would have shared the head of four blocks.
            ("search other | rules user | x", ("tools-changed", "tools.1", 4000), "tool list changed"),
            ("search | rules user | x", ("tools-changed", "tools.1", 4000), "tool list changed"),
            ("search fetch more | rules user | x", ("tools-changed", "tools.2", 4000), "tool list changed"),
            ("search FETCH | rules user | x", ("tools-changed", "tools.1", 4000), "JSON key order"),
            ("fetch search | rules user | x", ("tools-reordered", "tools.0", 4000), "another order"),
            ("search fetch | other user | x", ("system-changed", "system.0", 4000), "System block 1"),
            ("search fetch | rules | x", ("system-changed", "system.1", 4000), "System block 2"),
            ("search fetch | rules user more | x", ("system-changed", "system.2", 4000), "System block 3"),
            # The same conversation would have shared all up to the last block that the two have in common.
            ("search fetch | other user | q1", ("system-changed", "system.0", 5000), "System block 1"),
            ("search fetch | rules user | x / a1", ("history-changed", "messages.0.0", 6000), "history changed"),
            ("search fetch | rules user | q1 / x / q2", ("history-changed", "messages.1.0", 7000), "history changed"),
            (CHAT + " more", ("history-changed", "messages.2.0", 7000), "history changed"),
        ],
    )
    def test_the_first_block_that_differs_is_named(self, before, expected, words):
        result = after(before)
        assert summary(result) == expected
        assert words in result.explanation

    def test_a_conversation_with_nothing_in_common_lost_its_head(self):
        assert summary(after("other | x", "rules | q1", turn="rewritten")) == ("system-changed", "system.0", 1000)

    def test_a_change_is_not_named_when_something_else_lost_more(self):
        assert summary(after("search | rules user | x", raced=True)) == ("concurrent-write", None, 7000)

    def test_a_block_that_some_other_call_had_sent_is_not_blamed(self):
        assert summary(after("search other | x | y", seen_end=3)) == ("system-changed", "system.1", 4000)

    @pytest.mark.parametrize(("read_end", "outcome"), [(2, "partial"), (3, "hit")])
    def test_a_change_within_what_was_read_cost_nothing(self, read_end, outcome):
        assert after("search fetch | other user | x", read_end=read_end).outcome == outcome

    @pytest.mark.parametrize(
        ("past", "expected"),
        [
            ({"model_id": "other", "settings": SectionKeys(b"other", b"", b"")}, ("model-changed", None, 5000)),
            ({"settings": SectionKeys(b"", b"", b"thinking")}, ("settings-changed", None, 5000)),
        ],
    )
    def test_the_same_blocks_miss_under_another_model_or_settings(self, past, expected):
        assert summary(after("search fetch | rules user | q1", past=past)) == expected

    @pytest.mark.parametrize(
        ("ours", "theirs", "cause"),
        [
            (2, 1, "prompt-version-changed"),
            (2, 2, "system-changed"),
            (2, None, "system-changed"),
            (None, 1, "system-changed"),
        ],
    )
    def test_a_change_between_two_versions_of_a_stored_prompt_is_put_down_to_that(self, ours, theirs, cause):
        result = after("search fetch | other user | x", version=ours, past={"version": theirs})
        assert summary(result) == (cause, "system.0", 4000)

    @pytest.mark.parametrize(
        ("before", "details", "outcome"),
        [
            ("search fetch | rules other | x", {"read_end": 3}, "hit"),
            ("search fetch | rules other | x", {"read_end": 2}, "partial"),  # As much was lost as was read.
            ("search fetch | rules other | x", {"read_end": 3, "is_first_turn": False}, "partial"),
            ("search fetch | rules other | x", {"read_end": 3, "version": None}, "partial"),
            ("search fetch | rules user | x / a1", {"read_end": 4}, "partial"),
        ],
    )
    def test_a_stored_prompts_variable_may_differ_between_conversations(self, before, details, outcome):
        assert after(before, **{"version": 1, "is_first_turn": True, **details}).outcome == outcome


class TestWhatAnOptionWouldHaveCured:
    @pytest.mark.parametrize(
        ("details", "expected"),
        [
            ({"shared_text": SharedText(1, 2000)}, ("shared-inside-block", "messages.0.0", 3000)),
            ({"shared_text": SharedText(1, 2000), "read_end": 1}, ("shared-inside-block", "messages.0.0", 2000)),
            ({"shared_text": SharedText(1, 2000), "scale": 1.5}, ("shared-inside-block", "messages.0.0", 4500)),
            ({"shared_text": SharedText(0, 1000)}, ("shared-inside-block", "system.0", 1000)),
            ({"shared_text": SharedText(0, 999)}, ("first-seen", None, 0)),
            ({"shared_text": SharedText(0, 1000), "read_end": 1}, (None, None, 0)),
            ({"raced_text": SharedText(1, 4000)}, ("concurrent-write", "messages.0.0", 5000)),
            ({"raced_text": SharedText(1, 4000), "read_end": 1}, ("concurrent-write", "messages.0.0", 4000)),
            ({"raced_text": SharedText(1, 4000), "in_holdout": True}, ("holdout", "messages.0.0", 5000)),
            # What an earlier call shared is certain to need a cut, so it comes first.
            (
                {"shared_text": SharedText(1, 2000), "raced_text": SharedText(1, 4000)},
                ("shared-inside-block", "messages.0.0", 3000),
            ),
        ],
    )
    def test_text_shared_inside_a_block(self, details, expected):
        assert summary(diagnosed("rules | document:5000", **details)) == expected

    def test_the_explanation_counts_the_shared_tokens_as_bedrock_would(self):
        result = diagnosed("document:5000", shared_text=SharedText(0, 2000), scale=1.5)
        assert result.explanation.startswith("The first 3,000 tokens of block 1 of message 1 had been sent before")

    def test_a_system_prompt_that_changed_late_keeps_its_cause_and_its_whole_loss(self):
        result = after("rules:5000 | q1", "edited:5000 | q2", shared_text=SharedText(0, 4000))
        assert (summary(result), "cachegate-split" in result.fix) == (("system-changed", "system.0", 5000), True)

    @pytest.mark.parametrize(("answered_to", "cause"), [(1, "concurrent-write"), (2, "provider-miss")])
    def test_a_call_that_waited_for_the_writer_should_have_read(self, answered_to, cause):
        assert summary(diagnosed("rules | document", raced=True, answered_to=answered_to)) == (cause, None, 2000)

    def test_a_message_that_changed_late_is_named_for_the_cure(self):
        result = after("rules | q1:5000 / a1 / q2", "rules | edited:5000 / a1 / q2", shared_text=SharedText(1, 4000))
        assert (result.cause, result.place) == ("shared-inside-block", "messages.0.0")

    def test_no_more_is_lost_than_the_model_can_cache(self):
        assert diagnosed("document:5000", shared_text=SharedText(0, 4000), maximum=3000).lost_tokens == 3000

    @pytest.mark.parametrize(("in_holdout", "cause"), [(False, "concurrent-write"), (True, "holdout")])
    def test_a_holdout_is_not_told_to_set_an_option(self, in_holdout, cause):
        assert diagnosed("document", raced=True, in_holdout=in_holdout).cause == cause
        assert diagnosed("document", in_holdout=in_holdout).cause == "first-seen"


@pytest.mark.parametrize(
    ("seams", "place"),
    [((), "messages.0.2"), ((1,), "messages.0.2"), ((3,), "messages.0.1"), ((3, 4, 5), "messages.0.0")],
)
def test_a_place_counts_the_blocks_before_any_was_cut(seams, place):
    result = diagnosed("a b | c d e f", expired=entry(5), seams=seams)
    assert (result.place, result.index) == (place, 4)


def test_an_entry_on_another_upstream_is_the_cause_only_if_it_is_the_longer():
    moved = diagnosed(read_end=4, due=entry(4), live=[entry(4)], elsewhere=[entry(5, upstream="west")], seen_end=5)
    assert (moved.outcome, moved.cause, moved.place) == ("partial", "upstream-changed", "messages.0.0")
    assert moved.lost_tokens == 1000
    both = {"due": entry(5), "live": [entry(5)], "elsewhere": [entry(5, upstream="west")], "seen_end": 5}
    assert (diagnosed(read_end=5, **both).outcome, diagnosed(**both).cause) == ("hit", "provider-miss")


def test_a_variable_is_not_blamed_when_what_precedes_it_has_expired():
    result = after("search fetch | rules other | x", version=1, is_first_turn=True, expired=entry(3))
    assert summary(result) == ("expired", "system.0", 3000)
