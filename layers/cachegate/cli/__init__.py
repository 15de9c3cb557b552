"""The `cachegate` command. Each subcommand is the `command` of the module that bears its name."""

from importlib import import_module
from typing import Any

import click

from cachegate.cli.output import inert
from cachegate.errors import RequestError
from cachegate.storage.table import TableError

COMMANDS = (
    "demo", "serve", "lint", "diff", "replay", "strategy",
    "prompts", "tools", "usage", "explain", "teams", "keys", "token", "doctor", "prices",
)  # fmt: skip


class _Lazy(click.Group):
    """Imports only the command that was asked for, so that `serve` does not wait for the rest."""

    def list_commands(self, ctx: click.Context) -> list[str]:
        return list(COMMANDS)

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command | None:
        return import_module(f"{__name__}.{cmd_name}").command if cmd_name in COMMANDS else None

    def invoke(self, ctx: click.Context) -> Any:
        """A failure that the user can act on is a short message, not a traceback."""
        try:
            return super().invoke(ctx)
        except RequestError as error:
            raise click.ClickException(inert(error, multiline=True)) from None
        except TableError as error:
            raise click.ClickException(f"The table could not be used: {inert(error)}") from None


@click.group(cls=_Lazy, context_settings={"help_option_names": ["-h", "--help"]})
@click.version_option(package_name="cachegate")
def main() -> None:
    """A prompt-caching gateway for Amazon Bedrock."""
