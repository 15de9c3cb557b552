"""What the `prompts` and `tools` commands share: listing, showing, comparing and purging versions.

Each group sets Click's `obj` to its part of the API's path, `prompts` or `tool-sets`, and these commands receive it.
"""

import difflib
import re
from typing import Literal

import click

from cachegate.cli.client import Client, CommandError
from cachegate.cli.output import inert, json_option, moment, print_json, print_table
from cachegate.jsontext import Json
from cachegate.prompts.items import NAME
from cachegate.prompts.listing import lines

Collection = Literal["prompts", "tool-sets"]

_NUMBER = re.compile("[0-9]{1,9}")
_COLOURS = {"+": "green", "-": "red", "@": "cyan"}
_PAST_TENSE = {"publish": "published", "retire": "retired", "purge": "purged"}
_AFTER_A_PURGE = """\
- Gateways stop serving it within 10 seconds. An instance that has read it keeps it in memory until it is next asked
  for that prompt, or until it ends.
- On AWS, the registry's point-in-time backups keep it for up to 35 days.
- If it had a secret, change the secret. Look for it in later versions, and in your files before the next push."""


def split(reference: str) -> tuple[str, str]:
    """The name, and what follows its @, if anything does."""
    name, _, selector = reference.partition("@")
    if not re.fullmatch(NAME, name):
        raise click.UsageError(inert(f"'{name}' is not a name. A version is written NAME@NUMBER or NAME@LABEL."))
    return name, selector


def numbered(reference: str, action: str) -> tuple[str, int]:
    """Insists on NAME@NUMBER: a label or the latest version may have moved since the user last looked."""
    name, selector = split(reference)
    if not _NUMBER.fullmatch(selector):
        raise click.UsageError(f"{action} cannot be undone, so give the version's number: NAME@3.")
    return name, int(selector)


def resolve(client: Client, collection: Collection, reference: str) -> tuple[str, int]:
    """The name and number that NAME@3, NAME@LABEL or NAME (the latest) stands for."""
    name, selector = split(reference)
    if _NUMBER.fullmatch(selector):
        return name, int(selector)
    summary = client.get(collection, name, limit=1)
    if not selector:
        return name, summary["latest"]
    if selector not in summary.get("labels", ()):
        raise CommandError(f"{name} has no label {selector}.")
    return name, summary["labels"][selector]


@click.command("list")
@json_option
@click.pass_obj
def list_(collection: Collection, as_json: bool) -> None:
    """List what the team has published, with the latest versions."""
    summaries = list(Client.from_environment().pages(collection))
    if as_json:
        print_json(summaries)
    elif not summaries:
        click.echo(f"There are no {collection.replace('-', ' ')} yet. Publish some with `cachegate prompts push DIR`.")
    elif collection == "prompts":
        rows = [(each["name"], each["latest"], _labels(each), moment(each["updated"])) for each in summaries]
        print_table(("Name", "Latest", "Labels", "Changed"), rows)
    else:
        print_table(("Name", "Latest", "Changed"), [(s["name"], s["latest"], moment(s["updated"])) for s in summaries])


@click.command()
@click.argument("reference", metavar="NAME[@VERSION]")
@json_option
@click.pass_obj
def show(collection: Collection, reference: str, as_json: bool) -> None:
    """Show the history, or one version's content."""
    client = Client.from_environment()
    if split(reference)[0] == reference:
        return _show_history(client, collection, reference, as_json)
    version = fetch(client, collection, reference)
    if as_json:
        return print_json(version)
    retired = ", retired" if version.get("retired") else ""
    origin = f"by {_author(version)}" + (f" from {_source(version)}" if version["source"] else "")
    click.secho(inert(f"{_title(version)}: published {moment(version['time'])} {origin}{retired}"), bold=True)
    for line in [*filter(None, [version["note"]]), "", *lines(version)]:
        click.echo(inert(line, multiline=True))
    return None


@click.command()
@click.argument("old")
@click.argument("new", required=False)
@click.pass_obj
def diff(collection: Collection, old: str, new: str | None) -> None:
    """Compare two versions. NEW defaults to the latest."""
    client = Client.from_environment()
    before, after = (fetch(client, collection, reference) for reference in (old, new or old.partition("@")[0]))
    changes = list(
        difflib.unified_diff(list(lines(before)), list(lines(after)), _title(before), _title(after), lineterm="")
    )
    for line in changes or [f"{_title(before)} and {_title(after)} have the same content."]:
        click.secho(inert(line, multiline=True), fg=_COLOURS.get(line[0]))


@click.command()
@click.argument("reference", metavar="NAME@NUMBER")
@json_option
@click.pass_obj
def purge(collection: Collection, reference: str, as_json: bool) -> None:
    """Erase a version's text for good. Its number, history and usage stay.

    Refused while a label, a canary or a prompt version that is not retired needs it.
    """
    name, number = numbered(reference, "Purging")
    purged = Client.from_environment().send("DELETE", collection, name, "versions", number).body
    if as_json:
        return print_json(purged)
    if kept_for := ", ".join(purged["keptFor"]):
        said = f"{name}@{number} is purged, but its text is kept for {kept_for}. Purge each of those to erase it."
        return click.echo(inert(said))
    return click.echo(f"{name}@{number} is purged, and its text is erased.\n{_AFTER_A_PURGE}")


COMMANDS = (list_, show, diff, purge)


def _labels(summary: Json) -> str:
    """A prompt's labels and canaries on one line."""
    described = []
    for label, number in summary["labels"].items():
        canary = summary["canaries"].get(label)
        retired = " (retired)" if number in summary["retired"] else ""
        described.append(f"{label}={number}{retired}" + (f" (canary {_share(canary)})" if canary else ""))
    return ", ".join(described)


def fetch(client: Client, collection: Collection, reference: str) -> Json:
    name, number = resolve(client, collection, reference)
    version: Json = client.get(collection, name, "versions", number)
    return version


def _show_history(client: Client, collection: Collection, name: str, as_json: bool) -> None:
    summary = client.get(collection, name, limit=1)
    history = list(client.pages(collection, name, member="history"))
    if as_json:
        del summary["next"]
        return print_json(summary | {"history": history})
    labelled = f"; {_labels(summary)}" if summary.get("labels") else ""
    click.secho(inert(f"{name}: the latest version is {summary['latest']}{labelled}\n", multiline=True), bold=True)
    rows = [(moment(each["time"]), _author(each), _change(each), _source(each), each["note"] or "") for each in history]
    return print_table(("When", "Key", "Change", "Source", "Note"), rows)


def _change(event: Json) -> str:
    label, version, previous = event["label"], event["version"], event["previous"]
    if event["action"] == "unlabel":
        return f"removed {label} from {version}"
    if event["action"] != "label":
        return f"{_PAST_TENSE[event['action']]} {version}"
    parts = [f"put {label} on {version}"] if previous is None else []
    if previous not in (None, version):
        parts.append(f"moved {label} from {previous} to {version}")
    if event["endedCanary"] not in (None, version):
        parts.append(f"ended {label}'s canary of {event['endedCanary']}")
    if event["canary"]:
        parts.append(f"set {label}'s canary to {_share(event['canary'])}")
    return ", ".join(parts)


def _share(canary: Json) -> str:
    return f"{canary['version']} at {canary['percent']}%"


def _author(change: Json) -> str:
    return f"{change['by']} ({change['keyNote']})" if change["keyNote"] else str(change["by"])


def _source(change: Json) -> str:
    """A commit is shortened, as git shows it."""
    return re.sub(r"^([0-9a-f]{12})[0-9a-f]{28,}", r"\1", change["source"] or "")


def _title(version: Json) -> str:
    return f"{version['name']}@{version['version']}"
