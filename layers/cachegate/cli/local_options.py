"""Options shared by the commands that run the gateway or the planner on this machine."""

import os
import re
from contextlib import ExitStack
from pathlib import Path
from typing import NamedTuple

import click

from cachegate.bedrock.upstreams import Upstreams
from cachegate.deployment import aws_upstreams
from cachegate.local.emulator import Emulator
from cachegate.local.server import REGION, loopback_bedrock
from cachegate.planning.catalogue import Catalogue

_CHOICE = re.compile(r"(?:(?P<region>[a-z]{2,4}(?:-[a-z]+)+-\d)=)?(?P<target>emulator|aws|https?://.+)")


class BedrockChoice(NamedTuple):
    region: str | None
    target: str


def _bedrock(context: click.Context, parameter: click.Parameter, values: tuple[str, ...]) -> list[BedrockChoice]:
    choices = [BedrockChoice(*found.groups()) for value in values if (found := _CHOICE.fullmatch(value))]
    if len(choices) < len(values):
        raise click.BadParameter("it must be emulator, aws or a URL, with or without REGION= before it.")
    if len({choice.target == "aws" for choice in choices}) > 1:
        raise click.BadParameter("aws cannot be mixed with an emulator or a URL.")
    return choices


bedrock_option = click.option(
    "--bedrock",
    multiple=True,
    default=["emulator"],
    show_default=True,
    metavar="[REGION=]emulator|aws|URL",
    callback=_bedrock,
    help="aws is the real one, with your credentials and at your cost. Repeat it for upstreams to fail over to.",
)

models_option = click.option(
    "--models",
    "catalogue",
    type=click.Path(exists=True, dir_okay=False, path_type=Path),
    envvar="CACHEGATE_MODELS",
    callback=lambda context, parameter, path: Catalogue.load(path),
    help="A TOML file that adds to the model catalogue.",
)


def open_bedrock(choices: list[BedrockChoice], stack: ExitStack, catalogue: Catalogue) -> Upstreams:
    if choices[0].target == "aws":
        return aws_upstreams("local", [(choice.region, None) for choice in choices])
    clients = []
    for region, target in choices:
        url = stack.enter_context(Emulator(profiles=catalogue.profiles)).url if target == "emulator" else target
        clients.append(loopback_bedrock(url, region=region or REGION))
    return Upstreams.of(*clients, max_retention=os.environ.get("CACHEGATE_MAX_RETENTION"))
