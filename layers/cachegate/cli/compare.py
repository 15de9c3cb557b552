"""`cachegate prompts compare`."""

from collections.abc import Callable

import click

from cachegate.cli.client import Client, CommandError, as_floats
from cachegate.cli.output import dollars, inert, json_option, percent, print_json, print_table
from cachegate.jsontext import Json

_EXIT_CODES = {"no-worse": 0, "worse": 1, "too-few": 3}
_FORMATS: dict[str, Callable[[float], str]] = {
    "usd": dollars,
    "share": percent,
    "ms": "{:,.0f} ms".format,
    "score": "{:,.3f}".format,
}


@click.command("compare")
@click.argument("reference", metavar="NAME[@LABEL]")
@click.option("--score", "scores", metavar="NAME", multiple=True, help="Judge by this score, and no other. Repeatable.")
@json_option
def command(reference: str, scores: tuple[str, ...], as_json: bool) -> None:
    """Compare a canary with its label's version, over the days that both ran.

    It is worse if it surely has more errors or a lower score, or if its cost, hit rate or time to the first byte is
    surely more than a tenth worse. The exit status is 0 if it is no worse, 1 if it is worse, 3 if there are too few
    calls to say, and 2 if the comparison could not be made.
    """
    name, _, label = reference.partition("@")
    try:
        client = Client.from_environment()
        report = client.get("prompts", name, "comparison", label=label or None, score=",".join(scores) or None)
    except CommandError as error:
        error.show()
        raise SystemExit(2) from None
    if as_json:
        print_json(report)
    else:
        _print_comparison(as_floats(report))
    raise SystemExit(_EXIT_CODES[report["verdict"]])


def _print_comparison(report: Json) -> None:
    sides, days = [report["current"], report["canary"]], report["days"]
    if days:
        click.echo(f"The days on which both ran: {len(days)}, from {days[0]} to {days[-1]}, UTC\n")
        names = [f"{report['prompt']}@{side['version']}" for side in sides]
        columns = ["", f"{names[0]} ({report['label']})", f"{names[1]} (canary)", "Difference", "Interval", ""]
        calls = ["Calls", *(side["requests"] for side in sides), "", "", ""]
        print_table(columns, [calls, *map(_row, report["measures"])])
        click.echo()
    worse = [measure["title"] for measure in report["measures"] if measure["verdict"] == "worse"]
    verdicts = {
        "no-worse": "The canary is no worse, as far as these calls show.",
        "worse": f"The canary is worse: {', '.join(worse)}.",
        "too-few": "There are too few calls to say. Each version needs about 40 conversations, with any score named.",
    }
    click.secho(inert(verdicts[report["verdict"]]), bold=True)
    for caveat in report["caveats"] if report["verdict"] != "too-few" else ():
        click.echo(inert(caveat))


def _row(measure: Json) -> list[str | None]:
    shown, difference = _FORMATS[measure["unit"]], measure["difference"]

    def signed(name: str) -> str:
        return ("+" if difference[name] > 0 else "") + shown(difference[name])

    return [
        measure["title"],
        *(None if measure[side] is None else shown(measure[side]) for side in ("current", "canary")),
        difference and signed("estimate"),
        difference and f"{signed('low')} to {signed('high')} ({measure['confidence'] * 100:.3g}%)",
        measure["verdict"].replace("-", " "),
    ]
