"""python -m benchmarks.placement SHARED_FOLDER prints the tables of docs/measurements/placement.md."""

import subprocess
import sys
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from io import BufferedReader, BytesIO
from pathlib import Path
from statistics import geometric_mean, mean, quantiles
from typing import get_args

import click

from benchmarks.placement import as_sent, chart, live, misleading, one_string, traces, traffic
from cachegate.advice.logs import Logged, read_log
from cachegate.advice.policies import POLICIES, Policy
from cachegate.advice.replay import AS_SENT, CACHEGATE, FLOOR, Replay
from cachegate.planning.catalogue import Catalogue

Shares = Mapping[str, float]

BEST, FIXED, SEAMS = "Best fixed rule", "Strands, 5m", "Seams a call"
SECOND_HALF = "Second half"
MEAN = "**Times the floor, geometric mean**"
_PEERS = ["pydantic-ai, mixed", FIXED, "LiteLLM, 5m", "Bedrock automatic, 5m"]
_SCENARIOS = [
    *("support_busy", "support_quiet", "coding_agent", "document_chat"),
    *("document_fanout", "one_shot", "clock_in_system", "sliding_window"),
]
_OVER_HTTP = ["support_quiet", "document_chat", "one_shot", "clock_in_system"]
_ONE_STRING = ["clock_ends_the_system_prompt", "template_then_item", "document_and_question", "scratchpad"]
_BURSTS = ["nightly_batch", "first_backfill", "questions_at_once", "best_of_five", "class_starts"]
_LIVE = ["HTTP", "wastedUsd", "Unread premium"]
_MISLEADING_LOGS = 400
_SPLIT, _HOLD = {"cachegate-split": "auto"}, {"cachegate-hold": "10"}
_BINDS_REASONING = "global.anthropic.claude-sonnet-5-5"
_FAN_OUT_FIRST_BYTE, _FAN_OUT_CALLS = 2, 20
_DIGITS = {SEAMS: ".1f", "wastedUsd": ".4f", "Unread premium": ".4f"}


def scenarios(shared: Path, seed: int, http: bool) -> dict[str, Shares]:
    rows = {name: _replayed(_scenario(shared, "scenarios.py", name, seed)) for name in _SCENARIOS}
    columns = [FLOOR, CACHEGATE, BEST, *_PEERS]
    _table("Scenario", columns, _with_mean(rows, columns))
    if http:
        sent = {name: live.in_turn(_scenario(shared, "scenarios.py", name, seed), {}) for name in _OVER_HTTP}
        _table(
            "Scenario",
            ["Replay", "HTTP"],
            {name: {"Replay": rows[name][CACHEGATE], "HTTP": sent[name]} for name in sent},
        )
    return rows


def production_traces(shared: Path, seed: int, http: bool) -> None:
    data = shared / "data/traces"
    logs = {
        "Claude Code": traces.claude_code(data, seed),
        "Mooncake": traces.mooncake(data),
        "Mooncake, agents": traces.mooncake_toolagent(data),
        "RAGPulse": traces.ragpulse(data),
    }
    _table("Trace", [FLOOR, CACHEGATE, BEST, FIXED], {name: _replayed(log) for name, log in logs.items()})


def other_traffic(shared: Path, seed: int, http: bool) -> None:
    shapes = {name: _replayed(traffic.log(name, seed)) for name in traffic.SHAPES}
    shapes["steady_chat, 10% provider misses"] = _replayed(traffic.log("steady_chat", seed), miss_rate=0.1)
    _table("Traffic", [FLOOR, CACHEGATE, BEST, FIXED], shapes)


def bursts(shared: Path, seed: int, http: bool) -> None:
    logs = {name: list(_scenario(shared, "bursts.py", name, seed)) for name in _BURSTS}
    rows = {name: dict(_replayed(log)) for name, log in logs.items()}
    for name in logs if http else ():
        rows[name] |= live.in_waves(live.waves_of(logs[name]), "SQLite")
    _table("Burst", [FLOOR, CACHEGATE, *_LIVE * http, FIXED], rows)


def four_instances(shared: Path, seed: int, http: bool) -> None:
    backfill = list(_scenario(shared, "bursts.py", "first_backfill", seed))[:500]
    questions = list(_scenario(shared, "bursts.py", "questions_at_once", seed))[:150]
    rows = {
        f"{name}, {store}": live.in_waves((log[at : at + 10] for at in range(0, len(log), 10)), store)
        for name, log in (("500 documents", backfill), ("Questions on 15 documents", questions))
        for store in get_args(live.Store)
    }
    _table("Ten at a time", _LIVE, rows)


def worst_case(shared: Path, seed: int, http: bool) -> None:
    rows, worst = {}, []
    for name, habits in (("Nine habits", misleading.HABITS), ("Four held out", misleading.HELD_OUT)):
        costs = []
        for number in range(seed * 10_000, seed * 10_000 + _MISLEADING_LOGS):
            drawn, log = misleading.log(number, habits)
            shares = _replayed(log, peers=False)
            costs.append((shares[CACHEGATE] / shares[AS_SENT], f"Seed {number}: {drawn}"))
        ratios = [ratio for ratio, _ in costs]
        rows[name] = {"Mean": mean(ratios), "99th percentile": quantiles(ratios, n=100)[-1], "Worst": max(ratios)}
        rows[name]["Share over 1.03"] = mean(ratio > 1.03 for ratio in ratios)
        worst += sorted(costs, reverse=True)[:3]
    _table(f"{_MISLEADING_LOGS} logs each, times the cost as sent", list(rows["Nine habits"]), rows)
    click.echo("".join(f"\n{ratio:.3f}. {drawn}." for ratio, drawn in worst))


def split(shared: Path, seed: int, http: bool) -> None:
    _split_tables({name: list(_scenario(shared, "one_string.py", name, seed)) for name in _ONE_STRING}, http)


def split_misled(shared: Path, seed: int, http: bool) -> None:
    _split_tables({shape.__name__: traffic.log(shape, seed) for shape in one_string.SHAPES}, http=False)
    marked = _replayed(traffic.log(one_string.edits_marked_at_fifths, seed), peers=False)
    _table("Marked by the caller", [AS_SENT], {"edits_marked_at_fifths": marked})


def split_held_out(shared: Path, seed: int, http: bool) -> None:
    _split_tables({shape.__name__: traffic.log(shape, seed) for shape in one_string.HELD_OUT}, http=False)


def _split_tables(logs: Mapping[str, list[Logged]], http: bool) -> None:
    learned, fixed = {}, {}
    for name, log in logs.items():
        off = _replayed(log)
        learned[name] = {**_replayed(log, _SPLIT, peers=False), "Split off": off[CACHEGATE], BEST: off[BEST]}
        if http:
            learned[name]["HTTP"] = live.in_turn(log, _SPLIT)
        fixed[name] = _replayed((replace(call, model_id=_BINDS_REASONING) for call in log), _SPLIT, peers=False)
    columns = [FLOOR, CACHEGATE, *["HTTP"] * http, "Split off", BEST]
    _table("Learned cuts", [*columns, SEAMS, SECOND_HALF], _with_mean(learned, columns))
    _table("Fixed cuts", [FLOOR, CACHEGATE, SEAMS, SECOND_HALF], _with_mean(fixed, [FLOOR, CACHEGATE]))


def hold(shared: Path, seed: int, http: bool) -> None:
    rows = {}
    for name, shape, options in (
        ("A block each, hold off", one_string.fan_out, {}),
        ("A block each, hold on", one_string.fan_out, _HOLD),
        ("One string, hold and split on", one_string.fan_out_of_one_string, _HOLD | _SPLIT),
    ):
        log = traffic.log(shape, seed)[:_FAN_OUT_CALLS]
        rows[name] = dict(_replayed(log, options, first_byte=_FAN_OUT_FIRST_BYTE))
        for column, operation in (("HTTP", "converse"), ("HTTP, streamed", "converse-stream")) * http:
            rows[name][column] = live.at_once(log, options, _FAN_OUT_FIRST_BYTE, operation)
    _table("Twenty calls at once", [FLOOR, CACHEGATE, *["HTTP", "HTTP, streamed"] * http, BEST], rows)


def estimate_as_sent(shared: Path, seed: int, http: bool) -> None:
    policies = {"No points": None} | {str(one): one for one in (Policy("Strands", "5m"), Policy("LiteLLM", "1h"))}
    rows = {}
    for name in _SCENARIOS:
        log = list(_scenario(shared, "scenarios.py", name, seed))
        rows[name] = {column: as_sent.error(log, policy) for column, policy in policies.items()}
    _table("Error of the estimate", list(policies), rows)


PARTS = {
    "scenarios": scenarios,
    "traces": production_traces,
    "bursts": bursts,
    "four-instances": four_instances,
    "worst-case": worst_case,
    "traffic": other_traffic,
    "split": split,
    "split-misled": split_misled,
    "split-held-out": split_held_out,
    "hold": hold,
    "as-sent": estimate_as_sent,
}


@click.command()
@click.argument("shared", type=click.Path(exists=True, file_okay=False, path_type=Path))
@click.argument("parts", nargs=-1, type=click.Choice(list(PARTS)))
@click.option("--seed", default=1, show_default=True)
@click.option(
    "--chart", "picture", type=click.Path(dir_okay=False, path_type=Path), help="Draw the scenarios here, as SVG."
)
@click.option("--http", is_flag=True, help="Also send calls through real instances.")
def main(shared: Path, parts: Sequence[str], seed: int, picture: Path | None, http: bool) -> None:
    """Price Cachegate's placement beside other rules and the floor. Without PARTS, run them all."""
    for part in parts or PARTS:
        if (rows := PARTS[part](shared, seed, http)) and picture:
            picture.write_text(chart.svg(rows, ours=CACHEGATE, floor=FLOOR, peers=_PEERS), encoding="utf-8")


def _scenario(shared: Path, script: str, name: str, seed: int) -> Iterator[Logged]:
    command = [sys.executable, "-B", str(shared / "bench" / script), name, str(seed)]
    for logged in read_log(BufferedReader(BytesIO(subprocess.check_output(command)))):
        assert isinstance(logged, Logged), logged
        yield logged


def _replayed(
    log: Iterable[Logged],
    options: Mapping[str, str] = {},
    *,
    miss_rate: float = 0,
    peers: bool = True,
    first_byte: float = 0,
) -> Shares:
    replay = Replay(Catalogue.load(), miss_rate, peers, first_byte, options)
    seams, paid = [], []
    for logged in log:
        seams.append(len(replay.feed(logged).decision.built.seams))
        paid.append((replay.bills[CACHEGATE].units, replay.bills[FLOOR].units))
    ours, floor = (end - middle for middle, end in zip(paid[len(paid) // 2], paid[-1], strict=True))
    shares = {name: share for name in replay.bills if (share := replay.share(name))}
    shares |= {SEAMS: mean(seams), SECOND_HALF: ours / floor}
    # Of every peer's rule at every TTL, the one that hindsight would pick.
    return shares | {BEST: min(shares[str(policy)] for policy in POLICIES)} if peers else shares


def _with_mean(rows: Mapping[str, Shares], columns: Sequence[str]) -> Mapping[str, Shares]:
    return {**rows, MEAN: {name: geometric_mean(row[name] / row[FLOOR] for row in rows.values()) for name in columns}}


def _table(title: str, columns: Sequence[str], rows: Mapping[str, Shares]) -> None:
    click.echo(f"\n| {title} | {' | '.join(columns)} |\n|{'---|' * (len(columns) + 1)}")
    for name, row in rows.items():
        cells = (format(row[column], _DIGITS.get(column, ".3f")) if column in row else "" for column in columns)
        click.echo(f"| {name} | {' | '.join(cells)} |")


if __name__ == "__main__":
    main()
