"""`cachegate replay`."""

from collections.abc import Sequence
from contextlib import nullcontext
from pathlib import Path

import click
import msgspec

from cachegate.advice.logs import Logged
from cachegate.advice.monthly import CALL_SECONDS, DAYS_A_MONTH, USD_A_CALL, USD_A_SECOND, month_of, short_names
from cachegate.advice.replay import CACHEGATE, FLOOR, HOLD, SPLIT, UNCACHED, Replay
from cachegate.advice.strategy.changes import Changes
from cachegate.advice.strategy.document import counted, duration, first_byte_note, money
from cachegate.cli.advice_inputs import LOG, first_byte_option, seconds_option
from cachegate.cli.local_options import models_option
from cachegate.cli.log_reader import LogReader
from cachegate.cli.output import dollars, inert, json_option, percent, print_json, print_table
from cachegate.jsontext import Json
from cachegate.planning.catalogue import Catalogue

_FLAGS = {SPLIT: "--split", HOLD: "--hold with more seconds than the first byte takes"}
_MONTH_COLUMNS = {
    "uncachedUsd": "No caching",
    "asSentUsd": "As sent",
    "cachegateUsd": "Cachegate",
    "gatewayUsd": "The gateway",
    "netSavedUsd": "Net vs no caching",
    "netSavedVsAsSentUsd": "Net vs as sent",
}
_WORTH_A_HINT = 0.1
"""An option is suggested when the fixes of more than this share of the calls name it."""


@click.command("replay")
@click.argument("paths", metavar="LOG...", nargs=-1, required=True, type=LOG)
@click.option(
    "--out", type=click.Path(dir_okay=False, path_type=Path), help="Write the log back with Cachegate's points."
)
@click.option("--split", is_flag=True, help="Set cachegate-split to auto, for calls that do not set it.")
@click.option("--hold", metavar="SECONDS", type=click.IntRange(0, 30), default=0, help="Set cachegate-hold likewise.")
@first_byte_option
@seconds_option("--call-seconds", CALL_SECONDS, "How long a call lasts, for the gateway's own cost")
@models_option
@json_option
def command(
    paths: Sequence[Path],
    out: Path | None,
    split: bool,
    hold: int,
    first_byte: float,
    call_seconds: float,
    catalogue: Catalogue,
    as_json: bool,
) -> None:
    """Price a request log under each policy, and against the floor.

    LOG is a file or a folder, in any order, of {time, team, modelId, request} lines or of Bedrock's model invocation
    logs. No model is called. Bad lines are reported and left out, and the exit status is then 1.
    """
    reader = LogReader(paths, catalogue)
    if out and out.exists() and any(map(out.samefile, reader.files.logs)):
        raise click.BadParameter("it would overwrite the log.", param_hint="--out")
    options = Changes(split=split, hold=hold).options
    replay = Replay(catalogue, first_byte=first_byte, options=options, call_seconds=call_seconds)

    def feed(logged: Logged) -> Json | None:
        decision = replay.feed(logged).decision
        return decision.body() if out else None

    with click.open_file(str(out), "wb", lazy=True) if out else nullcontext() as copy:
        for _ in reader.each(feed, copy):
            pass
    if not replay.calls:
        raise reader.no_calls()
    report = _report(replay, reader)
    if as_json:
        print_json(report)
    else:
        _print(report, replay)
    for note in [*reader.notes(), *reader.warnings()]:
        click.echo(inert(note), err=as_json)
    if reader.skipped["bad"]:
        raise click.exceptions.Exit(1)


def _report(replay: Replay, reader: LogReader) -> Json:
    floor = replay.share(FLOOR)
    policies = [
        {
            "policy": name,
            "costUsd": None if replay.unpriced else bill.usd,
            "shareOfUncached": (share := replay.share(name)),
            "timesFloor": share / floor if share is not None and floor else None,
            "hitRate": bill.hit_rate,
        }
        for name, bill in sorted(replay.bills.items(), key=lambda item: (replay.share(item[0]) or 0, item[0] != FLOOR))
    ]
    return {
        "simulated": True,
        "calls": replay.calls,
        "unpricedCalls": replay.unpriced,
        "badLines": reader.skipped["bad"],
        "passedOver": reader.counts(),
        "firstByteSeconds": replay.first_byte,
        "assumedFirstBytes": replay.assumed_first_bytes,
        "options": replay.options,
        "policies": policies,
        "billed": replay.billed.figures(),
        "outcomes": dict(replay.causes.most_common()),
        "month": _month(replay),
    }


def _month(replay: Replay) -> Json | None:
    """None for calls that span no time, and so have no rate."""
    if replay.seconds < 1:
        return None
    names = short_names(replay.teams)
    teams = [month_of(names[team], totals, replay.seconds) for team, totals in sorted(replay.teams.items())]
    return {
        "days": DAYS_A_MONTH,
        "logSeconds": replay.seconds,
        "gatewayUsdACall": USD_A_CALL,
        "gatewayUsdASecond": USD_A_SECOND,
        "callSeconds": replay.call_seconds,
        "assumedDurations": replay.assumed_durations,
        "teams": msgspec.to_builtins(sorted(teams, key=lambda team: -(team.uncached_usd or 0))),
    }


def _print(report: Json, replay: Replay) -> None:
    options = "".join(f", with {name} {value}" for name, value in report["options"].items())
    click.echo(f"Simulated input cost of {report['calls']:,} calls, from a cold start{options}:\n")
    print_table(
        ["", "Policy", "Cost", "Of uncached", "Times the floor", "Hit rate"],
        (
            [
                ">" if row["policy"] == CACHEGATE else "",
                row["policy"],
                dollars(row["costUsd"]),
                percent(row["shareOfUncached"]),
                row["timesFloor"] and f"{row['timesFloor']:.2f}",
                percent(row["hitRate"]),
            ]
            for row in report["policies"]
        ),
    )
    for paragraph in replay.billed.in_words():
        click.echo(f"\n{paragraph}")
    click.echo(
        "\nUnder Cachegate: " + ", ".join(f"{count:,} {name}" for name, count in report["outcomes"].items()) + "."
    )
    click.echo(first_byte_note(report["firstByteSeconds"], report["assumedFirstBytes"], report["calls"]))
    for option, flag in _FLAGS.items():
        if replay.cures[option] > _WORTH_A_HINT * replay.calls and not (option == SPLIT and option in replay.options):
            click.echo(f"{option} may cure {replay.cures[option]:,} of these misses. Try {flag}.")
    if replay.cheap_writes and (uncached := replay.bills[UNCACHED].units):
        click.echo(
            f"For {counted(replay.cheap_writes, 'call')} a cache write is priced under input, as in the gateway's own "
            "reports, so a miss can cost less than a hit.\nIf your bill has writes at the input rate, Cachegate pays "
            f"{percent(replay.bills[CACHEGATE].units / uncached)} of uncached. "
            "To use that rate, set write_5m in --models."
        )
    if unpriced := report["unpricedCalls"]:
        click.echo(f"{unpriced:,} calls are to models of unknown price, so shares are by tokens. --models adds prices.")
    if report["month"]:
        _print_month(report["month"])


def _print_month(month: Json) -> None:
    length = duration(month["logSeconds"])
    click.echo(f"\nEach team's month, scaled from {length} of log, and its saving net of the gateway's own cost:\n")
    print_table(
        ["Team", "Calls", *_MONTH_COLUMNS.values()],
        (
            [team["team"], f"{team['calls']:,.0f}", *(money(team[key]) for key in _MONTH_COLUMNS)]
            for team in month["teams"]
        ),
    )
    click.echo(f"\nA month is the log's {length} scaled to {month['days']} days, around the clock.")
    click.echo(
        f"The gateway costs ${1e6 * USD_A_CALL:g} a million calls, and ${1e6 * USD_A_SECOND:g} more for each "
        "second that they last.\nThose are list prices, without its metrics and alarms."
    )
    if assumed := month["assumedDurations"]:
        click.echo(
            f"A length of {month['callSeconds']:g} s is assumed for {counted(assumed, 'call')} (--call-seconds)."
        )
    if any(team["unpricedCalls"] for team in month["teams"]):
        click.echo("Calls of unknown price count toward the gateway's cost only.")
