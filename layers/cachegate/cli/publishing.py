"""Pushing files, for the `prompts` and `tools` commands."""

import os
import subprocess
from collections.abc import Sequence
from http import HTTPStatus
from pathlib import Path

import click

from cachegate.cli.client import Client, CommandError, utf8
from cachegate.cli.findings import print_findings
from cachegate.cli.output import inert, print_json, print_table
from cachegate.jsontext import Json
from cachegate.prompts.files import Definition, PromptFile, ToolSetFile, read_file, read_folder

path_argument = click.argument("path", type=click.Path(exists=True, path_type=Path))
source_option = click.option(
    "--source",
    metavar="TEXT",
    type=utf8,
    help="Where the change came from, for the history. By default, the git commit.",
)

# Some pipelines hand over the files without their repository.
_COMMIT_VARIABLES = ("CODEBUILD_RESOLVED_SOURCE_VERSION", "GITHUB_SHA", "CI_COMMIT_SHA")
_GIT_SECONDS = 10
_WHY_LABEL_STAYED = {
    "rolled-back": "{name}@{label} was rolled back from this content. Fix the files, or push with --force.",
    "canary": "{name}@{label} has this content as its canary. To give it all the traffic, promote {name}@{version}.",
}
_WAS_PURGED = (
    "{name}@{version} stores again the text that was purged from version {wasPurged}. Fix the files, and purge it."
)


def read(path: Path) -> list[Definition]:
    return read_folder(path) if path.is_dir() else [read_file(path)]


def _commit_of(path: Path) -> str:
    """The commit that the files are from, with `-dirty` if they differ from it, or "" if that is not known."""
    folder = path if path.is_dir() else path.parent
    try:
        return _git(folder, "rev-parse", "HEAD") + ("-dirty" if _git(folder, "status", "--porcelain", ".") else "")
    except (OSError, subprocess.SubprocessError):
        return next(filter(None, map(os.environ.get, _COMMIT_VARIABLES)), "")


def _git(folder: Path, *arguments: str) -> str:
    done = subprocess.run(["git", *arguments], cwd=folder, capture_output=True, check=True, timeout=_GIT_SECONDS)
    return done.stdout.decode(errors="replace").strip()


def push(
    path: Path, files: Sequence[Definition], source: str | None, label: str | None = None, *, force: bool = False
) -> list[Json]:
    """Publishes the tool sets, then the prompts, which name them by number, and only then moves any label."""
    client = Client.from_environment()
    source = _commit_of(path) if source is None else source
    prompts = [file for file in files if isinstance(file, PromptFile)]
    needed = [*files, *(prompt.tool_set for prompt in prompts)]
    tool_sets = {file.name: file for file in needed if isinstance(file, ToolSetFile)}
    pushed = [_publish(client, file, {}, source) for file in tool_sets.values()]
    numbers = {entry["name"]: entry["version"] for entry in pushed}
    entries = [_publish(client, prompt, numbers, source) for prompt in prompts]
    return pushed + [_move_label(client, entry, label, source, force=force) if label else entry for entry in entries]


def _move_label(client: Client, entry: Json, label: str, source: str, *, force: bool) -> Json:
    """Returns the prompt's entry with `label` if the label is now on it, and otherwise with `held` or `error`.

    One label that cannot move does not stop the others, so that the result does not depend on the files' order.
    """
    body = {"version": entry["version"], "unattended": not force, "force": force, "source": source}
    try:
        moved = client.send("PUT", "prompts", entry["name"], "labels", label, body=body).body
    except CommandError as error:
        return entry | {"error": error.message}
    if "held" in moved:
        return entry | {"held": {"label": label, "version": moved["version"], "reason": moved["held"]}}
    return entry | {name: moved[name] for name in ("label", "previous", "endedCanary", "newVariables") if name in moved}


def print_pushed(pushed: Sequence[Json], as_json: bool) -> None:
    if as_json:
        return print_json(pushed)
    rows = [(each["kind"].replace("-", " "), f"{each['name']}@{each['version']}", _result(each)) for each in pushed]
    print_table(("Kind", "Version", "Result"), rows)
    if any(entry["findings"] or _warnings(entry) for entry in pushed):
        click.echo()
    for entry in pushed:
        print_findings(entry["name"], entry["findings"])
        for warning in _warnings(entry):
            click.echo(inert(warning), err=True)
    return None


def _publish(client: Client, file: Definition, tool_sets: dict[str, int], source: str) -> Json:
    body = file.body(tool_sets) | {"source": source}
    try:
        response = client.send("POST", f"{file.kind}s", file.name, "versions", body=body)
    except CommandError as error:
        raise CommandError(f"{file.path} was not pushed: {error.message}") from None
    return {"kind": file.kind, "name": file.name, "created": response.status == HTTPStatus.CREATED, **response.body}


def _warnings(entry: Json) -> list[str]:
    stayed = entry.get("held")
    warnings = [_WHY_LABEL_STAYED[stayed["reason"]].format(**entry, label=stayed["label"])] if stayed else []
    return warnings + ([_WAS_PURGED.format(**entry)] if "wasPurged" in entry else [])


def _result(entry: Json) -> str:
    parts = ["new" if entry["created"] else "unchanged"]
    if stayed := entry.get("held"):
        parts.append(f"{stayed['label']} stays on {stayed['version']} ({stayed['reason'].replace('-', ' ')})")
    elif "error" in entry:
        parts.append("not labelled")
    elif entry.get("previous") == entry["version"]:
        parts.append(f"already {entry['label']}")
    elif "label" in entry:
        parts.append(f"labelled {entry['label']}" + (f" (was {entry['previous']})" if entry["previous"] else ""))
    if "endedCanary" in entry:
        parts.append(f"ended the canary of {entry['endedCanary']}")
    if "newVariables" in entry:
        parts.append(f"calls must now send {', '.join(entry['newVariables'])}")
    return ", ".join(parts)
