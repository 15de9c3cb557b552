"""`cachegate prompts`."""

import re
from pathlib import Path

import click

from cachegate.cli import compare, publishing, pull, render, versions
from cachegate.cli.client import Client, CommandError, utf8
from cachegate.cli.output import inert, json_option, print_json
from cachegate.jsontext import Json
from cachegate.prompts.items import LABEL


def _label(_context: click.Context, _parameter: click.Parameter, label: str | None) -> str | None:
    if label is not None and not re.fullmatch(LABEL, label):
        raise click.BadParameter("a label is a letter, then up to 63 letters, digits, dots, dashes and underscores.")
    return label


@click.group(
    "prompts",
    commands=[*versions.COMMANDS, compare.command, pull.command, render.command],
    context_settings={"obj": "prompts"},
)
def command() -> None:
    """Publish, try, promote and purge stored prompts.

    A version is written NAME@NUMBER or NAME@LABEL. Set CACHEGATE_URL and CACHEGATE_KEY first.
    """


@command.command()
@publishing.path_argument
@click.option("--label", callback=_label, help="Point this label at each prompt, once all of them are published.")
@click.option(
    "--force",
    is_flag=True,
    help="Move the label even if that undoes a rollback, promotes its canary or adds a variable.",
)
@publishing.source_option
@json_option
def push(path: Path, label: str | None, force: bool, source: str | None, as_json: bool) -> None:
    """Publish the prompts and tool sets in a folder, or one file.

    Unchanged content makes no new version. A label does not go back to content that it was rolled back from. If a
    version needs a variable that its label's does not, the label stays and the exit code is 1.
    """
    pushed = publishing.push(path, publishing.read(path), source, label, force=force)
    publishing.print_pushed(pushed, as_json)
    if errors := [entry["error"] for entry in pushed if "error" in entry]:
        raise CommandError(" ".join(errors))


@command.command()
@click.argument("reference", metavar="NAME[@VERSION]")
@click.option("--label", default="prod", show_default=True, callback=_label, help="The label to move.")
@click.option(
    "--percent", type=click.IntRange(1, 99), help="Make it the label's canary, for this share of new conversations."
)
@click.option("--note", metavar="TEXT", type=utf8, default="", help="Why, for the history.")
@click.option("--force", is_flag=True, help="Do it even if the version needs a variable that the label's does not.")
@json_option
def promote(reference: str, label: str, percent: int | None, note: str, force: bool, as_json: bool) -> None:
    """Point a label at a version, or try one as a canary.

    The version defaults to the latest. Without --percent, the label's canary ends. To roll back, promote an earlier
    version. Conversations under way keep the version that they began with, until it is retired.
    """
    client = Client.from_environment()
    name, number = versions.resolve(client, "prompts", reference)
    target: Json = {"canary": {"version": number, "percent": percent}} if percent else {"version": number}
    moved = client.send("PUT", "prompts", name, "labels", label, body=target | {"note": note, "force": force}).body
    if as_json:
        return print_json(moved)
    if percent:
        said = f"sends {percent}% of new conversations to version {number}, and the rest to {moved['version']}."
        said += f" Compare them with `cachegate prompts compare {name}`."
    elif moved["previous"] == number:
        said = f"{'stays on' if 'endedCanary' in moved else 'is already'} version {number}."
    else:
        said = f"is now version {number}." + (f" It was {moved['previous']}." if moved["previous"] else "")
    if moved.get("endedCanary", number) != number:
        said += f" The canary of version {moved['endedCanary']} has ended. Retire it to move its conversations too."
    if "newVariables" in moved:
        said += f" Calls must now send {', '.join(moved['newVariables'])}."
    return click.echo(inert(f"{name}@{label} {said}"))


@command.command()
@click.argument("reference", metavar="NAME@LABEL")
@json_option
def unlabel(reference: str, as_json: bool) -> None:
    """Delete a label and its canary. Calls through it then fail."""
    name, label = versions.split(reference)
    if not re.fullmatch(LABEL, label):
        raise click.UsageError("Give the label to delete: NAME@LABEL.")
    deleted = Client.from_environment().send("DELETE", "prompts", name, "labels", label).body
    if as_json:
        return print_json(deleted)
    return click.echo(inert(f"{name}@{label} is deleted. It was version {deleted['previous']}."))


@command.command()
@click.argument("reference", metavar="NAME@NUMBER")
@json_option
def retire(reference: str, as_json: bool) -> None:
    """Stop serving a version for good, even to conversations under way."""
    name, number = versions.numbered(reference, "Retiring")
    retired = Client.from_environment().send("POST", "prompts", name, "versions", number, "retire").body
    if as_json:
        print_json(retired)
        return
    click.echo(inert(f"{name}@{number} is retired."))
    for label in retired.get("endedCanaries", ()):
        click.echo(inert(f"It is no longer the canary of {name}@{label}."))
    for label in retired["labels"]:
        click.echo(inert(f"Calls to {name}@{label} will fail until you promote another version to {label}."), err=True)
