"""`cachegate tools`."""

from pathlib import Path

import click

from cachegate.cli import publishing, versions
from cachegate.cli.client import CommandError
from cachegate.cli.output import json_option
from cachegate.prompts.files import ToolSetFile


@click.group("tools", commands=versions.COMMANDS, context_settings={"obj": "tool-sets"})
def command() -> None:
    """Publish, compare and purge the tool sets that stored prompts use.

    A version is written NAME@NUMBER. Set CACHEGATE_URL and CACHEGATE_KEY first.
    """


@command.command()
@publishing.path_argument
@publishing.source_option
@json_option
def push(path: Path, source: str | None, as_json: bool) -> None:
    """Publish only the tool sets in a folder, or one file."""
    tool_sets = [file for file in publishing.read(path) if isinstance(file, ToolSetFile)]
    if not tool_sets:
        raise CommandError(f"{path} has no tool set.")
    publishing.print_pushed(publishing.push(path, tool_sets, source), as_json)
