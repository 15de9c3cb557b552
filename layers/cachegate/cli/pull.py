"""`cachegate prompts pull`."""

from collections.abc import Iterator, Sequence
from pathlib import Path

import click

from cachegate.cli import versions
from cachegate.cli.client import Client, CommandError
from cachegate.cli.output import inert, json_option, print_json, print_table
from cachegate.jsontext import Json
from cachegate.prompts.export import export, text_files


@click.command("pull")
@click.argument("folder", metavar="DIR", type=click.Path(file_okay=False, path_type=Path))
@click.argument("references", metavar="[NAME[@VERSION]]...", nargs=-1)
@click.option("--force", is_flag=True, help="Overwrite files that were changed, or that no pull wrote.")
@json_option
def command(folder: Path, references: Sequence[str], force: bool, as_json: bool) -> None:
    """Write the latest prompts and tool sets as files.

    Pushing them makes no new version. Name some prompts, or versions of them, to pull only those and their tool sets.
    """
    if "@" in folder.name and not folder.exists():
        raise click.UsageError(inert(f"{folder} looks like a version. Give the folder first: pull DIR {folder}."))
    client = Client.from_environment()
    found = _named(client, references) if references else [*_latest(client, "tool-sets"), *_latest(client, "prompts")]
    try:
        used_before = text_files(folder)
        pulled = export(found, folder, force=force)
    except OSError as error:
        raise CommandError(f"{error.filename}: {error.strerror}.") from None
    if as_json:
        print_json([each._asdict() | {"path": click.format_filename(each.path)} for each in pulled])
    elif pulled:
        rows = [(each.kind.replace("-", " "), f"{each.name}@{each.version}", each.path, each.result) for each in pulled]
        print_table(("Kind", "Version", "File", "Result"), rows)
    else:
        click.echo("There is nothing to pull.")
    for path in filter(Path.exists, sorted(used_before - text_files(folder))):
        click.echo(inert(f"No prompt uses {path} any more. You can delete it."), err=True)


def _latest(client: Client, collection: versions.Collection) -> Iterator[Json]:
    """Pushing a retired version's files would bring it back as a new version, so it is left out."""
    for summary in client.pages(collection):
        name, latest = summary["name"], summary["latest"]
        if latest in [*summary.get("retired", ()), *summary["purged"]]:
            state = "was purged" if latest in summary["purged"] else "is retired"
            other = f" Name another to pull it: pull DIR {name}@VERSION." if collection == "prompts" else ""
            click.echo(inert(f"{name} is left out, because its latest version, {latest}, {state}.{other}"), err=True)
        else:
            yield client.get(collection, name, "versions", latest)


def _named(client: Client, references: Sequence[str]) -> list[Json]:
    prompts = [versions.fetch(client, "prompts", reference) for reference in references]
    if len({prompt["name"] for prompt in prompts}) < len(prompts):
        raise click.UsageError("A folder has one version of each prompt.")
    used = {prompt["toolSet"] for prompt in prompts}
    summaries = [each for each in client.pages("tool-sets") if f"{each['name']}@{each['latest']}" in used]
    # A prompt that has an earlier version of its tool set names it by number, and needs no file.
    names = [each["name"] for each in summaries if each["latest"] not in each["purged"]]
    return [versions.fetch(client, "tool-sets", name) for name in names] + prompts
