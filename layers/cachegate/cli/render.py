"""`cachegate prompts render`."""

import time
from collections.abc import Sequence
from pathlib import Path

import click

from cachegate.cli import versions
from cachegate.cli.advice_inputs import check_model
from cachegate.cli.client import Client, CommandError, utf8
from cachegate.cli.local_options import models_option
from cachegate.cli.output import inert, json_option, print_json
from cachegate.dialects.converse import CONVERSE
from cachegate.engine.call import Call, Engine
from cachegate.engine.decide import decide
from cachegate.engine.plan_input import PlanInput
from cachegate.jsontext import Json
from cachegate.local import sqlite
from cachegate.planning.catalogue import Catalogue
from cachegate.planning.model import Model
from cachegate.prompts import listing
from cachegate.prompts.cache import PromptCache
from cachegate.prompts.files import SUFFIXES, PromptFile, read_file
from cachegate.prompts.template import Prompt, required_variables
from cachegate.storage.background_table import BackgroundTable


@click.command("render")
@click.argument("source", metavar="FILE|NAME[@VERSION]")
@click.option(
    "--var", "assignments", metavar="NAME=VALUE", type=utf8, multiple=True, help="A variable's value. Repeatable."
)
@click.option("--message", metavar="TEXT", type=utf8, help="Add this as the caller's message.")
@click.option("--model", "model_id", metavar="ID", help="Show the points that a first call to this model would get.")
@models_option
@json_option
def command(
    source: str,
    assignments: Sequence[str],
    message: str | None,
    model_id: str | None,
    catalogue: Catalogue,
    as_json: bool,
) -> None:
    """Print the request that a prompt gives, with its cache points.

    A file needs no gateway. Without --model, the points are those that the prompt offers the planner. With --json, the
    output is a Converse request.
    """
    check_model(catalogue, model_id)
    is_file = Path(source).suffix.lower() in SUFFIXES and "@" not in Path(source).name
    prompt = _from_file(Path(source)) if is_file else _from_gateway(source)
    body = prompt.render(_values(prompt, assignments)).body()
    if message:
        body["messages"].append({"role": "user", "content": [{"text": message}]})
    if model_id:
        body = _planned(body, catalogue.any_model(model_id))
    if as_json:
        return print_json(body)
    lines = list(listing.lines(body | body.get("toolConfig", {})))
    for line in lines:
        click.secho(inert(line, multiline=True), fg="cyan" if line.startswith(listing.POINT_LINE) else None)
    if not any(line.startswith(listing.POINT_LINE) for line in lines):
        click.echo("\nThe request has no cache point. `cachegate lint` says why a prompt is not cached.", err=True)
    return None


def _from_file(path: Path) -> Prompt:
    file = read_file(path)
    if not isinstance(file, PromptFile):
        raise CommandError(f"{path} is a tool set. Render a prompt that names it.")
    if tool_set := file.content.get("toolSet"):
        click.echo(f"The tools of {tool_set} are left out, because only the gateway has them.", err=True)
    return file.prompt()


def _from_gateway(reference: str) -> Prompt:
    client = Client.from_environment()
    version = versions.fetch(client, "prompts", reference)
    tools = versions.fetch(client, "tool-sets", version["toolSet"])["tools"] if version["toolSet"] else []
    return Prompt(version["name"], version["version"], version | {"tools": tools})


def _values(prompt: Prompt, assignments: Sequence[str]) -> dict[str, str]:
    values = {}
    for assignment in assignments:
        name, equals, value = assignment.partition("=")
        if not equals:
            raise click.UsageError(inert(f"--var {name} has no value. Write --var {name}=VALUE."))
        if name not in prompt.variables:
            declared = f"Its variables are {', '.join(prompt.variables)}" if prompt.variables else "It has none"
            raise click.UsageError(inert(f"{prompt.name} has no variable {name}. {declared}."))
        values[name] = value
    if missing := [f"--var {name}=VALUE" for name in required_variables(prompt.content) if name not in values]:
        raise CommandError(f"{prompt.name} needs {' '.join(missing)}.")
    return values


def _planned(body: Json, model: Model) -> Json:
    """The body with the points that the gateway's planner gives it when it has seen no earlier call."""
    tables = sqlite.open_tables(None)
    engine = Engine(BackgroundTable(tables.activity, remote=False), PromptCache(tables.registry), b"", time.time)
    call = Call(engine=engine, model=model, plan_input=PlanInput("render", model, CONVERSE, body))
    return decide(call.recall(call.build()), "").body()
