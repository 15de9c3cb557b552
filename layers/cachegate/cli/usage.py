"""`cachegate usage`."""

from collections.abc import Callable, Sequence
from contextlib import suppress
from datetime import datetime
from functools import partial
from itertools import chain
from typing import get_args

import click

from cachegate.cli.client import Client, CommandError, as_floats
from cachegate.cli.output import dollars, inert, json_option, percent, print_csv, print_json, print_table
from cachegate.errors import Invalid
from cachegate.jsontext import Json
from cachegate.usage.items import HOURS_DAYS, INFREQUENT
from cachegate.usage.record import TAG
from cachegate.usage.totals import groupings
from cachegate.usage.views import Grouping, Totals

_DAY = click.DateTime(["%Y-%m-%d", "%Y/%m/%d", "%Y.%m.%d"])

_MOST_NAMED = 5

Columns = dict[str, Callable[[Json], object]]


def _tokens(name: str) -> Callable[[Json], object]:
    return lambda row: "unknown" if row[name] is None else row[name]


def _milliseconds(name: str) -> Callable[[Json], object]:
    return lambda row: None if row[name] is None else round(row[name])


def _with_calls(calls: int, figure: Callable[[int], str]) -> str:
    """A figure, with the number of calls behind it in brackets."""
    return f"{figure(calls)} ({calls:,})" if calls else "unknown"


def _share_of_uncached(row: Json) -> str:
    return percent(row["costUsd"] / (row["costUsd"] + row["savedUsd"]) if row["costUsd"] else None)


_SPENDING: Columns = {
    "Calls": lambda row: row["requests"],
    "Read": _tokens("cacheReadInputTokens"),
    "Written": _tokens("cacheWriteInputTokens"),
    "Uncached": _tokens("inputTokens"),
    "Hit rate": lambda row: percent(row["hitRate"]),
    "Ex writes": lambda row: percent(row["hitRateIgnoringWrites"]),
    "Cost": lambda row: dollars(row["costUsd"]),
    "Saved": lambda row: dollars(row["savedUsd"]),
    "Wasted": lambda row: dollars(row["wastedUsd"]),
    "Vs as sent": lambda row: dollars(row["savedVsAsSentUsd"]),
    "Hit ms": _milliseconds("hitFirstByteMs"),
    "Miss ms": _milliseconds("missFirstByteMs"),
}
_LOSSES: Columns = {
    "Calls": lambda row: row["requests"],
    "Tokens lost": _tokens("lostTokens"),
    "Lost": lambda row: dollars(row["lostUsd"]),
    "Cost": lambda row: dollars(row["costUsd"]),
}
_PER_CALL: Columns = {
    "Calls": lambda row: f"{row['requests']:,}",
    "Hit rate": lambda row: _with_calls(row["usageRequests"], lambda _: percent(row["hitRate"])),
    "Cost a call": lambda row: _with_calls(row["costRequests"], lambda calls: dollars(row["costUsd"] / calls)),
    "Saved a call": lambda row: _with_calls(row["costRequests"], lambda calls: dollars(row["savedUsd"] / calls)),
    "First byte": lambda row: _with_calls(row["timedRequests"], lambda _: f"{row['firstByteMs']:,.0f} ms"),
    "Errors": lambda row: _with_calls(row["requests"], lambda calls: percent(row["errors"] / calls)),
}
_ARMS: Columns = {
    "Conversations": lambda arm: arm["conversations"],
    **{title: _SPENDING[title] for title in ("Calls", "Hit rate", "Cost")},
    "Of uncached cost": _share_of_uncached,
}
_PARTIAL = (
    f"Each workload's first calls are under {INFREQUENT}, and --workload leaves them out. They are told apart only "
    "in a report without tags, over a period that has few enough."
)
_OMISSIONS = {
    "unknownUsageRequests": "Calls with no usage from Bedrock, left out of the tokens",
    "unknownCostRequests": "Calls with no known cost, left out of the dollars",
    "unknownAsSentRequests": "Calls with no estimate against their own points, left out of that saving",
    "unknownWastedRequests": "Calls with no estimate of their unread writes, left out of the waste",
    "feeLeftOutRequests": "Calls that may be billed a fee, such as a guardrail's, which the dollars leave out",
    "uncertainRequests": "Calls whose counts contradict each other, or whose rate was assumed",
    "incompleteRequests": "Calls that broke off, counted as far as they got",
}


def _groupings(_context: click.Context, _parameter: click.Parameter, text: str) -> str:
    try:
        return ",".join(groupings(text))
    except Invalid as error:
        raise click.BadParameter(str(error)) from None


@click.command("usage")
@click.option(
    "--by",
    default="prompt-version",
    metavar="GROUP,...",
    callback=_groupings,
    help=f"One or more of {', '.join(get_args(Grouping))}, tag:NAME.",
)
@click.option("--since", type=_DAY, metavar="YYYY-MM-DD", help="The first day, in UTC. By default 30 days are shown.")
@click.option("--until", type=_DAY, metavar="YYYY-MM-DD", help="The last day, in UTC. By default today.")
@click.option("--prompt", metavar="NAME", help="Count only the calls that used this stored prompt.")
@click.option("--workload", metavar="NAME", help="Count only this workload.")
@click.option("--key", metavar="ID", help="Count only the calls made with the key of this id, or by this subject.")
@click.option(
    "--tag", metavar="NAME=VALUE", help="Count only the calls with this tag. With no value, those without it."
)
@click.option("--team", metavar="NAME", help="Count only this team, when the key observes them all.")
@click.option("--holdout", is_flag=True, help="Compare the planned conversations with those served as sent.")
@json_option
@click.option("--csv", "as_csv", is_flag=True, help="Print CSV, with every figure.")
def command(
    by: str,
    since: datetime | None,
    until: datetime | None,
    team: str | None,
    holdout: bool,
    as_json: bool,
    as_csv: bool,
    **filters: str | None,
) -> None:
    """Show what calls read, wrote, cost and saved.

    `--by cause` ranks the causes of misses by what a fix would save. `--prompt NAME` shows that prompt's
    versions side by side, per call.
    """
    if as_json and as_csv:
        raise click.UsageError("Choose one of --json and --csv.")
    if holdout and (as_csv or any(filters.values())):
        raise click.UsageError("--holdout compares all of a team's calls. For part of them, or CSV, use --by arm.")
    client, period = Client.from_environment(), {"since": since and since.date(), "until": until and until.date()}
    if holdout:
        report = client.get("holdout", team=team, **period)
        return print_json(report) if as_json else _print_holdout(as_floats(report))

    report = client.get("usage", by=by, team=team, **filters, **period)
    period = {"since": report["since"], "until": report["until"]}
    if cursor := report.pop("next"):
        report["items"] += client.pages("usage", cursor=cursor)
    rows = as_floats(report["items"])
    if as_json:
        return print_json(report)
    if report["partial"]:
        click.echo(_PARTIAL, err=True)
    asked = {name.removeprefix(TAG) for name in by.split(",") if name.startswith(TAG)}
    for name in sorted({*asked, (filters["tag"] or "").partition("=")[0].strip().lower()} - {"", *report["tagNames"]}):
        click.echo(
            inert(f"The tag {name} is not being kept. `cachegate teams set TEAM --tag {name}` lists it."), err=True
        )
    if as_csv:
        return _print_csv(by, [row | period for row in rows])
    days = f"{report['since']} to {report['until']}, UTC"
    if not rows and "hour" in by:
        return click.echo(f"There are no totals by hour from {days}. Only the last {HOURS_DAYS} days have them.")
    if not rows:
        return click.echo(f"There were no calls from {days}.")
    click.echo(f"{days}\n")
    if (prompt := filters["prompt"]) and by == "prompt-version":
        _print_versions(rows, _stored_prompt(client, prompt), report["keyTeam"])
    else:
        print_totals(by, rows)
    if (rate := as_floats(report["hitRateWithoutHoldout"])) is not None:
        click.echo(f"These figures include a holdout. Without its calls, the overall hit rate is {percent(rate)}.")
    return None


def print_totals(by: str, rows: Sequence[Json]) -> None:
    names = by.split(",")
    columns: Columns = {_title(name): partial(_group_cell, name) for name in names}
    if len({row.get("team") for row in rows}) > 1:
        columns["Team"] = lambda row: row["team"]
    columns |= _LOSSES if "cause" in names else _SPENDING
    if "workload" in names:
        columns["Models"] = lambda row: ", ".join(row["models"])
    if any(row.get("keyNotes") or row.get("keyNote") for row in rows):
        columns["Key notes"] = lambda row: row.get("keyNote") or "; ".join(row.get("keyNotes", ())) or None
    if any(row.get("scores") for row in rows):
        columns["Scores"] = lambda row: "; ".join(f"{name} {_score(name, row)}" for name in row["scores"]) or None
    print_table(list(columns), ([cell(row) for cell in columns.values()] for row in rows))
    if "cause" not in names:
        click.echo("\nHit rate is read / (read + written + uncached); 'Ex writes' leaves out the written.")
        click.echo("Saved is against no caching, net of write premiums. Times are to the first byte.")
        click.echo("'Vs as sent' is an estimate of the saving against the callers' own cache points.")
        click.echo("Wasted is an estimate of the premium paid for writes that have not been read.")
    _print_omissions(rows)
    if "cause" not in names:
        _print_overspending(rows)


def _title(grouping: str) -> str:
    return grouping if grouping.startswith(TAG) else grouping.replace("-", " ").capitalize()


def _score(name: str, row: Json) -> str:
    score = row["scores"].get(name, {"count": 0})
    return _with_calls(score["count"], lambda _: f"{score['mean']:,.3f}")


def _print_overspending(rows: Sequence[Json]) -> None:
    dearer = sorted((row for row in rows if row.get("dearerThanAsSent")), key=lambda row: row["savedVsAsSentUsd"])
    for row in dearer[:_MOST_NAMED]:
        usd, cause, fix = (row["dearerThanAsSent"][name] for name in ("usd", "cause", "fix"))
        click.echo("\n" + inert(f"{row['key']} has cost about {dollars(usd)} more than as sent ({cause}). {fix}"))
    if len(dearer) > _MOST_NAMED:
        click.echo(f"\nSo have {len(dearer) - _MOST_NAMED:,} more rows, by less. --json has them all.")
    elif not dearer and any((row["savedVsAsSentUsd"] or 0) < 0 for row in rows):
        click.echo("Some calls have cost more than as sent. `--by workload` says which, and why.")


def _group_value(grouping: str, row: Json) -> object:
    if grouping == "prompt-version":
        return row["prompt"] and "@".join(str(part) for part in (row["prompt"], row["version"]) if part)
    if grouping.startswith(TAG):
        return row["tags"][grouping.removeprefix(TAG)]
    return row["keyId" if grouping == "key" else grouping]


def _group_cell(grouping: str, row: Json) -> object:
    return _group_value(grouping, row) or ("(untagged)" if grouping.startswith(TAG) else "(none)")


def _print_csv(by: str, rows: Sequence[Json]) -> None:
    """New columns go at the end, so that a spreadsheet which reads them by position keeps working."""
    names = by.split(",")
    has_team = "team" not in names and {"prompt-version", "workload", "key"}.intersection(names)
    fields = [*(["team"] if has_team else []), *Totals.__annotations__]
    fields.insert(fields.index("wastedUsd"), "since")
    fields.insert(fields.index("wastedUsd"), "until")
    cells = ([*(_group_value(name, row) for name in names), *(row[field] for field in fields)] for row in rows)
    print_csv([*names, *fields], cells)


def _print_holdout(report: Json) -> None:
    click.echo(f"{report['since']} to {report['until']}, UTC\n")
    if not (report["percent"] or report["holdout"]["requests"]):
        command_line = f"cachegate teams set {inert(report['team'])} --holdout 10"
        return click.echo(f"This team has no holdout. `{command_line}` starts one.")
    arms = [report["planned"], report["holdout"]]
    print_table(["", "Planned", "Holdout"], ([title, *map(cell, arms)] for title, cell in _ARMS.items()))
    if not (share := report["saving"]):
        return click.echo("\nIt is too early to compare them: each arm needs about 40 conversations.")
    usd = report["savedUsd"]
    click.echo(
        f"\nPlanning saved {percent(share['estimate'])} of the bill (95% interval: {percent(share['low'])} to "
        f"{percent(share['high'])}).\nOn the planned arm that is {dollars(usd['estimate'])} ({dollars(usd['low'])} to "
        f"{dollars(usd['high'])}); the calls' own estimates add up to {dollars(arms[0]['savedVsAsSentUsd'])}.\n"
    )
    return click.echo("\n".join(inert(caveat) for caveat in report["caveats"]))


def _print_versions(rows: Sequence[Json], prompt: Json, own_team: str) -> None:
    """One column for each version. The figures are per call, so a small canary compares with its label's version."""
    several_teams = len({row["team"] for row in rows}) > 1
    names = [f"{row['team']}/{row['key']}" if several_teams else row["key"] for row in rows]
    serves = [_serves(row["version"], prompt) if prompt and row["team"] == own_team else None for row in rows]
    table: list[list[object]] = [["Serves", *serves]] if any(serves) else []
    table += [[title, *map(cell, rows)] for title, cell in _PER_CALL.items()]
    table += [[name, *(_score(name, row) for row in rows)] for name in sorted({*chain(*(r["scores"] for r in rows))})]
    print_table(["", *names], table)
    click.echo(
        "\nIn brackets is the number of calls behind each figure. The time is the mean of the calls that succeeded."
    )
    for label in prompt["canaries"] if any(serves) else ():
        click.echo(inert(f"`cachegate prompts compare {prompt['name']}@{label}` judges the canary on the same days."))
    _print_omissions(rows)


def _serves(version: int, prompt: Json) -> str | None:
    canaries = prompt["canaries"].items()
    roles = [label for label, target in prompt["labels"].items() if target == version]
    roles += [f"{label} canary, {to['percent']}%" for label, to in canaries if to["version"] == version]
    return "; ".join(roles) or None


def _stored_prompt(client: Client, name: str) -> Json:
    """The labels and canaries of the key's own team's prompt. Empty for a key that only observes."""
    with suppress(CommandError):
        return dict(client.get("prompts", name, limit=1))
    return {}


def _print_omissions(rows: Sequence[Json]) -> None:
    for name, words in _OMISSIONS.items():
        if count := sum(row[name] for row in rows):
            click.echo(f"{words}: {count:,}.")
    charged, cost = (sum(row[name] or 0 for row in rows) for name in ("chargedUsd", "costUsd"))
    if charged > cost:
        click.echo(f"Budgets were charged {dollars(charged)}, with calls of unknown price at a cautious rate.")
