"""Calls that come together, in replay, where an entry is readable only from its writer's first byte."""

import random
from dataclasses import replace

import pytest

from benchmarks.placement import one_string, traffic
from cachegate.advice.replay import CACHEGATE, FLOOR, Replay
from cachegate.engine.claim import prefixes_to_claim
from cachegate.planning.catalogue import Catalogue

CATALOGUE = Catalogue.load()
HOLD, SPLIT = {"cachegate-hold": "5"}, {"cachegate-split": "auto"}


@pytest.fixture(scope="module")
def fan_outs():
    """Twenty documents, minutes apart, with the first four of their questions."""
    log = traffic.log(one_string.fan_out)
    by_document = {}
    for call in log:
        by_document.setdefault(call.body["messages"][0]["content"][0]["text"], []).append(call)
    groups = by_document.values()
    return [
        replace(call, time=400 * n + at / 100) for n, calls in enumerate(groups) for at, call in enumerate(calls[:4])
    ]


def replayed(log, options={}, first_byte=2, peers=False):  # noqa: B006
    replay = Replay(CATALOGUE, peers=peers, first_byte=first_byte, options=options)
    return replay, [replay.feed(call) for call in log]


@pytest.mark.parametrize(
    ("options", "first_byte", "ours", "peer", "floor"),
    [
        # One write and three reads cost (1.25 + 3 * 0.1) / 4 = 0.39 of four uncached calls.
        ({}, 0, 0.39, 1.25, 0.39),
        # One write and three uncached calls cost 4.25 / 4.
        ({}, 2, 1.0625, 1.25, 1),
        (HOLD, 2, 0.39, 1.25, 0.39),
        (HOLD, 6, 1.0625, 1.25, 1),
    ],
)
def test_nothing_is_read_before_the_first_byte(fan_outs, options, first_byte, ours, peer, floor):
    replay, _ = replayed(fan_outs[:4], options, first_byte, peers=True)
    shares = [replay.share(name) for name in (CACHEGATE, "Strands, 5m", FLOOR)]
    assert shares == pytest.approx([ours, peer, floor], abs=0.01)


def test_a_logged_first_byte_wins_over_the_assumed_one(fan_outs):
    replay, steps = replayed([replace(fan_outs[0], first_byte=0.005), *fan_outs[1:4]])
    assert (replay.assumed_first_bytes, steps[1].diagnosis.outcome) == (3, "hit")


def test_one_call_of_a_fan_out_writes_until_it_is_plain_that_nothing_reads_it(fan_outs):
    _, steps = replayed(fan_outs)
    assert [step.usage.write > 9000 for step in steps[:4]] == [True, False, False, False]
    assert not any(step.usage.write for step in steps[40:])
    assert [step.diagnosis.cause for step in steps[-4:]] == ["not-worth-caching", *["concurrent-write"] * 3]


def test_a_fan_out_goes_on_being_written_if_a_later_call_reads_it(fan_outs):
    late = [replace(call, time=call.time + 30 * (number % 4 == 3)) for number, call in enumerate(fan_outs)]
    replay, _ = replayed(late)
    assert replay.share(CACHEGATE) == pytest.approx((1.25 + 1 + 1 + 0.1) / 4, abs=0.01)


def test_a_fan_out_is_noticed_in_a_workload_that_had_stopped_caching(fan_outs):
    replay, steps = replayed(fan_outs[:56:4], HOLD)
    assert steps[-1].diagnosis.cause == "not-worth-caching"
    steps = [replay.feed(call) for call in fan_outs[56:]]
    assert [step.diagnosis.cause for step in steps[1:4]] == ["concurrent-write"] * 3
    assert [step.diagnosis.outcome for step in steps[-3:]] == ["hit"] * 3


def joined(call, question):
    document, _ = call.body["messages"][0]["content"]
    return replace(call, body={"messages": [{"role": "user", "content": [{"text": document["text"] + question}]}]})


def test_a_fan_out_of_one_string_names_both_options_with_one_claim_a_call(fan_outs):
    _, steps = replayed(joined(call, f"Question {call.time}?\nBe brief.") for call in fan_outs[:4])
    assert [sum(map(len, prefixes_to_claim(step.decision))) for step in steps] == [1] * 4
    assert [step.diagnosis.cause for step in steps] == ["first-seen", *["concurrent-write"] * 3]
    assert all(option in steps[-1].diagnosis.fix for option in ("cachegate-split", "cachegate-hold"))
    assert steps[-1].diagnosis.lost_tokens == pytest.approx(10_000, rel=0.05)


@pytest.mark.parametrize("options", [{}, HOLD])
def test_it_goes_on_naming_them_once_writes_have_stopped(fan_outs, options):
    _, steps = replayed((joined(call, f"Question {call.time}?") for call in fan_outs), options)
    assert (steps[-1].usage.write, "cachegate-split" in steps[-1].diagnosis.fix) == (0, True)
    assert steps[-1].diagnosis.lost_tokens == pytest.approx(10_000, rel=0.05)


def test_it_names_them_behind_a_system_prompt_that_is_read(fan_outs):
    system = {"system": [{"text": "Answer from the document alone. " * 250}]}
    log = [joined(call, f"Question {call.time}?") for call in fan_outs]
    _, steps = replayed(replace(call, body=call.body | system, time=call.time / 2) for call in log)
    assert (steps[-1].diagnosis.outcome, steps[-1].diagnosis.cause) == ("partial", "concurrent-write")
    assert all(option in steps[-1].diagnosis.fix for option in ("cachegate-split", "cachegate-hold"))
    assert steps[-1].diagnosis.lost_tokens == pytest.approx(10_000, rel=0.05)


def test_a_fan_out_of_the_very_same_text_is_cached_again_soon_after_it_asks_to_hold(fan_outs):
    log = [joined(call, "Who?") for call in fan_outs]
    replay, steps = replayed(log[:-16])
    assert (steps[-1].usage.write, steps[-1].diagnosis.cause) == (0, "concurrent-write")
    replay.options = HOLD
    assert [replay.feed(call).diagnosis.outcome for call in log[-16:]][-4:] == ["miss", "hit", "hit", "hit"]


@pytest.mark.parametrize(("ending", "share"), [("", 0.39), ("\nAnswer:", 0.404)])
def test_fan_outs_of_one_string_go_on_being_cut(fan_outs, ending, share):
    """An ending of two lines is learned within the first fan-out, for one more write: 1.15 over 80 calls."""
    log = [joined(call, f"Question {random.Random(call.time).random()}?{ending}") for call in fan_outs]
    replay, _ = replayed(log, HOLD | SPLIT)
    assert replay.share(CACHEGATE) == pytest.approx(share, abs=0.005)
