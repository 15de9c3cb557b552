"""What `keys` and `teams` share. They work on the tables themselves, so they need no key and no running gateway."""

import functools
import getpass
import os
import re
import time
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import click

from cachegate.cli.output import inert
from cachegate.local import sqlite
from cachegate.storage.table import Table, TableError
from cachegate.teams import keys, revocations
from cachegate.teams.authenticator import FRESHNESS

WHOLE = r"(\d{1,12}|[1-9]\d{0,2}(,\d{3}){1,3})"


@dataclass
class Store:
    registry: Table
    activity: Table
    name: str
    """Said after every change, so that a forgotten `--env` is noticed."""
    environment: str | None = None
    """None for local tables."""

    @functools.cached_property
    def author(self) -> str:
        """Who is making a change, for the history: the ARN of the AWS credentials, or else the local user."""
        if self.environment is None:
            return f"local:{_user_name()}"
        import boto3
        from botocore.exceptions import BotoCoreError, ClientError

        try:
            return str(_aws_client("sts").get_caller_identity()["Arn"])
        except (BotoCoreError, ClientError):
            # Revoking a key must not depend on STS. CloudTrail can say whose access key this is.
            credentials = boto3.Session().get_credentials()
            author = f"access key {credentials.access_key if credentials else 'unknown'}"
            click.echo(f"STS did not say who you are, so the history will name the {author}.", err=True)
            return author

    @functools.cached_property
    def max_key_days(self) -> int | None:
        """The gateway enforces this itself. It is read here so as not to hand out a key that would be refused."""
        if self.environment is None:
            return keys.max_days(os.environ)
        from botocore.exceptions import BotoCoreError, ClientError

        try:
            function = _aws_client("lambda").get_function_configuration(
                FunctionName=f"cachegate-{self.environment}-admin"
            )
        except (BotoCoreError, ClientError):
            click.echo(
                "The environment's settings for keys could not be read (lambda:GetFunctionConfiguration). "
                "If they cap or forbid keys, the gateway will end a key sooner than is shown here.",
                err=True,
            )
            return None
        return keys.max_days(function.get("Environment", {}).get("Variables", {}))

    def report_change(self) -> None:
        seconds = FRESHNESS.stale_after
        click.echo(inert(f"Changed in {self.name}. Every instance follows within {seconds} seconds."), err=True)

    def end_access(self, what: str, namespace: str, key_id: str | None = None) -> None:
        """Tells running instances of a deleted team or a revoked key, which the registry has recorded already."""
        try:
            revocations.announce(self.activity, namespace, time.time(), key_id)
        except TableError as error:
            self.report_change()
            click.echo(inert(f"It would be at once, but the activity table could not be written: {error}"), err=True)
        else:
            click.echo(inert(f"Changed in {self.name}. Every instance now refuses {what}."), err=True)


def store_options(command: Callable[..., None]) -> Callable[..., None]:
    """Adds the options that choose the tables, and passes them on as `store`."""

    @click.option("--env", metavar="NAME", help="A deployed environment, reached with your AWS credentials.")
    @click.option("--dynamodb", metavar="URL", help="A local DynamoDB, as given to `cachegate serve`.")
    @click.option(
        "--data",
        metavar="DIR",
        type=click.Path(file_okay=False, path_type=Path),
        help="The folder of `cachegate serve`.  [default: .cachegate]",
    )
    @functools.wraps(command)
    def with_store(env: str | None, dynamodb: str | None, data: Path | None, **arguments: Any) -> None:
        command(store=_open(env, dynamodb, data), **arguments)

    return with_store


def parse_amount(text: str, option: str, pattern: str, example: str, kind: type[float]) -> float | None:
    if text.strip().lower() == "none":
        return None
    if not re.fullmatch(pattern, text.strip()):
        raise click.BadParameter(f"write it like {example}, or `none`.", param_hint=option)
    return kind(re.sub("[$,%]", "", text))


def parse_budget(text: str) -> float | None:
    return parse_amount(text, "--budget", rf"\$?{WHOLE}(\.\d+)?", "1500 or 12.50", float)


def rfc3339(seconds: float) -> str:
    return time.strftime("%Y-%m-%dT%H:%M:%SZ", time.gmtime(seconds))


def _open(env: str | None, url: str | None, folder: Path | None) -> Store:
    if sum(choice is not None for choice in (env, url, folder)) > 1:
        raise click.UsageError("Give only one of --env, --dynamodb and --data.")
    if env is None and url is None:
        folder = folder or Path(".cachegate")
        return Store(*sqlite.open_tables(folder), f"the folder {folder}")

    from cachegate.storage import dynamodb  # boto3 is slow to import.

    if url is not None:
        # An empty URL, as from an unset variable, would mean AWS itself.
        if not re.match(r"https?://.", url):
            raise click.BadParameter("it must start with http:// or https://.", param_hint="--dynamodb")
        tables = dynamodb.open_tables(dynamodb.LOCAL_REGISTRY, dynamodb.LOCAL_ACTIVITY, endpoint=url, create=True)
        return Store(*tables, f"DynamoDB at {url}")
    if not re.fullmatch(r"[A-Za-z0-9-]+", env or ""):
        raise click.BadParameter("it must be letters, digits and dashes.", param_hint="--env")
    return Store(
        *dynamodb.open_tables(f"cachegate-{env}-registry", f"cachegate-{env}-activity"), f"the environment {env}", env
    )


def _aws_client(service: Any) -> Any:
    import boto3
    from botocore.config import Config

    short_timeouts = Config(connect_timeout=3, read_timeout=5, retries={"mode": "standard", "total_max_attempts": 2})
    return boto3.Session().client(service, config=short_timeouts)


def _user_name() -> str:
    try:
        return getpass.getuser()
    except (KeyError, OSError):  # A container may run as a user who has no name.
        return "unknown"
