"""`cachegate-split`, `cachegate-hold` and the time to the first byte, in `replay`, `strategy` and `lint`."""

import re

import pytest

from cachegate.advice.gaps import LABELS, GapTracker
from cachegate.advice.logs import Logged
from cachegate.advice.strategy import replays
from cachegate.advice.strategy.replays import CallCost, costliest_stretch
from tests.advice.desk import POLICY, clock, policy, talks
from tests.support.bodies import POINT, request, user

SPLIT, HOLD = {"cachegate-split": "auto"}, {"cachegate-hold": "10"}


def fan_out(*point):
    """Twenty questions at once on a document of 4,000 tokens."""
    return [(n / 10, request(user(policy(4000), *point, f"Question {n}?"), system=())) for n in range(20)]


def clock_last(turns=1):
    return talks(lambda number, time: [{"text": f"{POLICY}\n{clock(time)}"}], count=18 // turns, turns=turns, size=20)


def shares(report):
    return {row["policy"]: row["shareOfUncached"] for row in report["policies"]}


def test_replay_reads_an_entry_only_from_its_writers_first_byte(desk):
    desk.log(fan_out(POINT))
    at_once, slow = (shares(desk.json("replay log.jsonl --first-byte", seconds)) for seconds in ("0", "2"))
    one_write = (1.25 + 19 * 0.1) / 20
    assert (at_once["As sent"], slow["As sent"]) == pytest.approx((one_write, 1.25), abs=0.01)
    held = shares(desk.json("replay log.jsonl --first-byte 2 --hold 10"))
    assert (held["Cachegate"], held["As sent"]) == pytest.approx((one_write, 1.25), abs=0.01)
    output = desk.run("replay log.jsonl --first-byte 2").stdout
    assert "assumed to come after 2 s" in output
    assert "Try --hold" in output
    assert "from 0 to" in desk.run("replay log.jsonl --first-byte nan", exit_code=2).stderr


def test_replay_can_split(desk):
    desk.log(clock_last())
    assert shares(desk.json("replay log.jsonl --split"))["Cachegate"] < 0.3
    assert shares(desk.json("replay log.jsonl"))["Cachegate"] >= 1
    assert ["Try --split" in desk.run(f"replay log.jsonl {flag}").stdout for flag in ("", "--split")] == [True, False]


def test_replay_suggests_both_for_a_fan_out_of_one_string(desk):
    desk.log((n / 100, request(user(f"{policy(4000)}\nQuestion {n}?"), system=())) for n in range(20))
    assert re.findall(r"may cure 19 of these misses. Try (--\w+)", desk.run("replay log.jsonl").stdout) == [
        "--split",
        "--hold",
    ]


def test_strategy_advises_holding_a_fan_out_at_the_price_that_replay_gives(desk):
    report = desk.json("strategy --first-byte 2", desk.log(fan_out()))
    assert (report["options"], report["firstByteSeconds"], len(report["actions"])) == (HOLD, 2, 1)
    held = shares(desk.json("replay log.jsonl --first-byte 2 --hold 10"))["Cachegate"]
    assert report["forecast"]["shareOfUncached"] == pytest.approx(held)
    assert held < 0.25
    assert [row["options"] for row in report["optionCosts"]] == [{}, SPLIT, HOLD, SPLIT | HOLD]
    assert desk.json("strategy log.jsonl --first-byte 0")["actions"] == []
    assert desk.json("strategy", desk.log((0, body) for _, body in fan_out()))["options"] == HOLD


def test_splitting_comes_ahead_of_a_move_which_stays_only_if_it_saves_more(desk):
    report = desk.json("strategy", desk.log(clock_last()))
    assert ["cachegate-split" in action for action in report["actions"]] == [True]
    assert [field["splitInstead"] for field in report["fields"]] == [True]

    # The clock still keeps a long history from being read.
    calls = talks(lambda number, time: [{"text": f"{POLICY}\n{clock(time)}"}], count=3, turns=6, every=100)
    actions = desk.json("strategy", desk.log(calls))["actions"]
    assert [action.split()[:2] for action in actions] == [["Set", "`cachegate-split`"], ["Move", "the"]]


def test_holding_is_advised_when_it_helps_only_after_a_move(desk):
    calls = [(n / 10, request(user(f"Question {n}?"), system=[{"text": f"{clock(n)}\n{POLICY}"}])) for n in range(20)]
    report = desk.json("strategy --first-byte 2", desk.log(calls))
    assert (report["options"], [field["moveTo"] for field in report["fields"]]) == (HOLD, ["system"])
    # In calls' worth, neither costs 23.5, holding alone 24.25, the move alone 20.25, and both 3.3. By the mean of
    # making either first, the move saves (3.25 + 20.95) / 2 = 12.1, and holding the other 8.1.
    assert report["savedUsdADay"]["options"] == pytest.approx(report["savedUsdADay"]["moves"] * 8.1 / 12.1, rel=0.1)


@pytest.mark.parametrize("sampled", [False, True])
def test_the_savings_add_up_to_today_less_the_forecast(desk, monkeypatch, sampled):
    if sampled:
        monkeypatch.setattr(replays, "_MIN_SAMPLE_BLOCKS", 500)
    calls = talks(lambda number, time: [{"text": f"User ID: u{number}77\n{clock(time)}\n{POLICY}"}], count=6)
    document = desk.run("strategy", desk.log(calls)).stdout.partition("## 1.")[0]
    parts = [float(usd) for usd in re.findall(r"saves? \$([\d.]+) a day", document)]
    today, forecast, saving = (float(usd) for usd in re.findall(r", a day: \$([\d.]+)", document))
    assert len(parts) >= 2
    assert sum(parts) == pytest.approx(saving, abs=0.02) == today - forecast


def test_the_sample_is_the_costliest_run_of_calls_that_fits():
    # 20,000 blocks' worth is two of these calls.
    calls = [CallCost(9950, units) for units in (5, 1, 4, 3, 1)]
    assert costliest_stretch(calls) == range(2, 4)
    assert costliest_stretch(calls[:2]) == range(2)


@pytest.mark.parametrize(
    ("time", "hold", "label"),
    [(1.9, 0, "Still being written"), (2, 0, "Under 1 min"), (0.5, 1, "Still being written"), (0.5, 2, "Under 1 min")],
)
def test_tokens_come_back_in_time_only_after_the_first_byte(time, hold, label):
    tracker = GapTracker()
    tracker.buckets([0, 1], Logged(0, "", "", {}, 1, first_byte=2))
    (bucket,) = tracker.buckets([0, 1], Logged(time, "", "", {"requestMetadata": {"cachegate-hold": str(hold)}}, 2))
    assert LABELS[bucket] == label


def test_lint_finds_a_point_that_a_fan_out_writes_twenty_times(desk):
    desk.log(fan_out(POINT))
    (finding,) = desk.findings("log.jsonl", "--first-byte=2")
    assert (finding["rule"], finding["severity"]) == ("concurrent-write", "error")
    assert "cachegate-hold" in finding["fix"]
    assert desk.findings("log.jsonl", "--first-byte=0") == []
    assert "assumed to come after 1 s" in desk.run("lint log.jsonl", exit_code=1).stdout


@pytest.mark.parametrize(
    ("text", "opening", "names_split"),
    [
        (f"{POLICY}\n{{}}", "Set cachegate-split", True),
        (f"{POLICY}\n{{}}\n{policy(500, 'more')}", "Move it", True),
        (f"{{}}\n{POLICY}", "Move it", False),
        (f"{POLICY.replace(chr(10), ' ')} {{}}", "Move it", False),
    ],
    ids=["last line", "middle", "first line", "one line"],
)
def test_lints_fix_names_splitting_where_a_cut_would_help(desk, text, opening, names_split):
    log = desk.log(talks(lambda number, time: [{"text": text.format(clock(time))}], count=5, turns=1))
    for path in (desk.file("prompt.md", text.format(clock(0))), log):
        (fix,) = [finding["fix"] for finding in desk.findings(path) if finding["rule"] == "dynamic-value"]
        assert (fix.startswith(opening), "cachegate-split" in fix) == (True, names_split)
