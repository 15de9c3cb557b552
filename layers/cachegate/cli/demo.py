"""`cachegate demo`."""

import os
import secrets
import tempfile
import threading
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import boto3
import click
from botocore.config import Config
from botocore.exceptions import ClientError
from click.core import ParameterSource

from cachegate.cli import explain, usage
from cachegate.cli.client import Client, CommandError, as_floats
from cachegate.cli.local_options import BedrockChoice, bedrock_option, models_option, open_bedrock
from cachegate.cli.output import dollars, print_table
from cachegate.deployment import assemble
from cachegate.jsontext import Json
from cachegate.local import sqlite
from cachegate.local.sample_week import serving_week
from cachegate.local.samples import QUESTIONS, handbook, ships_log
from cachegate.local.server import REGION, Server
from cachegate.planning.catalogue import Catalogue
from cachegate.routes import CONSOLE_PATH

_POINT = {"cachePoint": {"type": "default"}}


@dataclass(frozen=True)
class Application:
    """A team's program: stock boto3 for its calls, and the management API to see what they cost."""

    bedrock: Any
    admin: Client
    model: str
    run: str
    """Goes into every prompt, so that real Bedrock has nothing from an earlier run."""

    def ask(self, messages: list[Json], options: Json | None = None, **fields: Any) -> Json:
        """Adds the reply to `messages`, and returns the call's record."""
        metadata = {f"cachegate-{name}": value for name, value in (options or {}).items()}
        reply = self.bedrock.converse(
            modelId=self.model, messages=messages, inferenceConfig={"maxTokens": 60}, requestMetadata=metadata, **fields
        )
        messages.append(reply["output"]["message"])
        record: Json = as_floats(self.admin.get("requests", reply["ResponseMetadata"]["RequestId"]))
        return record


@click.command("demo")
@bedrock_option
@click.option("--model", default="global.anthropic.claude-sonnet-4-6", show_default=True, help="A Bedrock model id.")
@models_option
@click.option("--console", is_flag=True, help="Serve the web console, with a simulated week of traffic.")
def command(bedrock: list[BedrockChoice], model: str, catalogue: Catalogue, console: bool) -> None:
    """Run example traffic through a local gateway, and show what was saved and why.

    It makes 34 calls of up to 5,000 tokens. On real Bedrock, with the default model, they cost about $0.25.
    """
    if console:
        _serve_console()
        return
    with _application(bedrock, model, catalogue) as application:
        upstream = (
            "Amazon Bedrock" if bedrock[0].target == "aws" else "an emulated Bedrock, so all figures are simulated"
        )
        click.echo(f"Stock boto3 is calling {model} through Cachegate, in front of {upstream}.")
        try:
            for number, scene in enumerate((_conversation, _versions, _documents, _miss), 1):
                click.secho(f"\n{number}. {scene.__doc__}\n", bold=True)
                scene(application)
        except ClientError as error:
            raise CommandError(str(error)) from None
    click.echo("\nTo try your own application, run `cachegate serve` and export the lines that it prints.")


def _serve_console() -> None:
    source = click.get_current_context().get_parameter_source
    if any(source(name) is ParameterSource.COMMANDLINE for name in ("bedrock", "model", "catalogue")):
        raise click.UsageError("--console makes its own traffic, on the emulator, and takes no other option.")
    click.echo("Sending a week of made-up calls to an emulated Bedrock, so all figures are simulated...")
    with serving_week() as (url, key), suppress(KeyboardInterrupt):
        click.echo(f"\nOpen     {url}{CONSOLE_PATH}\nSign in  {key}\n")
        click.echo("Why did yesterday cost more? Which customer costs most? Is the canary as good? Ctrl-C stops it.")
        threading.Event().wait()


def _conversation(application: Application) -> None:
    """A conversation with no cache points of its own"""
    system, messages, records = [{"text": handbook(f"{application.run}-a")}], [], []
    for question in QUESTIONS:
        messages.append(_user(question))
        records.append(application.ask(messages, system=system))
    _print_calls(records)


def _versions(application: Application) -> None:
    """Two versions of a stored prompt: the passenger's name before the handbook, and after it"""
    rules, name = {"text": handbook(f"{application.run}-b")}, {"text": "The passenger is {{name}}."}
    for system in ([name, rules], [rules, name]):
        content = {"system": system, "variables": ["name"]}
        version = application.admin.send("POST", "prompts", "booking", "versions", body=content).body["version"]
        for passenger in ("Mina", "Oleg", "Priya", "Tom"):
            values = {"name": {"text": passenger}}
            application.ask([_user(QUESTIONS[0])], {"prompt": f"booking@{version}"}, promptVariables=values)
    rows = as_floats(list(application.admin.pages("usage", prompt="booking")))
    usage.print_totals("prompt-version", sorted(rows, key=lambda row: row["version"]))


def _documents(application: Application) -> None:
    """Five questions on one document, sent in four ways"""
    questions = [f"How late was voyage {number}?" for number in (3, 41, 77, 108, 152)]

    def row(way: str, ship: str, content: Callable[[str, str], Json], options: Json, at_once: int = 1) -> list[object]:
        log = ships_log(f"{ship} {application.run}")
        with ThreadPoolExecutor(at_once) as pool:
            records = list(pool.map(lambda question: application.ask([content(log, question)], options), questions))
        cost, saved = (_total(records, name) for name in ("costUsd", "savedUsd"))
        outcomes = Counter(record["cause"] or record["outcome"] for record in records)
        return [way, dollars(cost), dollars(saved), ", ".join(f"{count} {name}" for name, count in outcomes.items())]

    rows = [
        row(
            "A fixed rule: a point on the last block",
            "Skua",
            lambda *blocks: _user(*blocks, _POINT),
            {"cache": "manual"},
        ),
        row("Cachegate", "Tern", _user, {}),
        row("In one string, with cachegate-split", "Puffin", lambda *lines: _user("\n".join(lines)), {"split": "auto"}),
        row("All at once, with cachegate-hold", "Petrel", _user, {"hold": "10"}, at_once=len(questions)),
    ]
    print_table(["Sent as", "Cost", "Saved", "Outcomes"], rows)


def _miss(application: Application) -> None:
    """A clock at the top of the system prompt, as `cachegate explain` tells it"""
    rules, messages = {"text": handbook(f"{application.run}-c")}, []
    for minute, question in enumerate(QUESTIONS[:2]):
        messages.append(_user(question))
        record = application.ask(messages, system=[{"text": f"The time is 09:0{minute}."}, rules])
    explain.print_call(record)


def _user(*blocks: str | Json) -> Json:
    return {"role": "user", "content": [{"text": block} if isinstance(block, str) else block for block in blocks]}


def _print_calls(records: Sequence[Json]) -> None:
    def row(number: int, record: Json) -> list[object]:
        counts = ("cacheReadInputTokens", "cacheWriteInputTokens", "inputTokens")
        tokens = [(record["usage"] or {}).get(name) for name in counts]
        return [number, *tokens, dollars(record["savedUsd"]), record["cause"] or record["outcome"], record["points"]]

    columns = ["Call", "Read", "Written", "Uncached", "Saved", "Outcome", "Points"]
    print_table(columns, (row(number, record) for number, record in enumerate(records, 1)))
    cost, saved = (_total(records, name) for name in ("costUsd", "savedUsd"))
    if cost is not None and saved is not None:
        click.echo(f"In all {dollars(cost)}, against {dollars(cost + saved)} with no caching.")


def _total(records: Sequence[Json], name: str) -> float | None:
    amounts = [record[name] for record in records]
    return None if None in amounts else float(sum(amounts))


@contextmanager
def _application(bedrock: list[BedrockChoice], model: str, catalogue: Catalogue) -> Iterator[Application]:
    key = secrets.token_urlsafe()
    with ExitStack() as stack:
        folder = Path(stack.enter_context(tempfile.TemporaryDirectory()))
        services = assemble(
            "demo",
            sqlite.open_tables(None),
            open_bedrock(bedrock, stack, catalogue),
            secrets.token_bytes(),
            remote_tables=False,
            catalogue=catalogue,
            fixed_keys={key: "demo"},
            emit=lambda line: None,
        )
        server = stack.enter_context(Server(services, tls_folder=folder).in_background())
        os.environ["AWS_BEARER_TOKEN_BEDROCK"] = key
        # With keys of a kind, botocore does not go looking for the user's own.
        session = boto3.Session("unused", "unused", region_name=REGION)
        config = Config(signature_version="bearer", proxies={})
        client = session.client("bedrock-runtime", endpoint_url=server.url, verify=str(server.ca_bundle), config=config)
        yield Application(client, Client(server.url, key, str(server.ca_bundle)), model, secrets.token_hex(2))
