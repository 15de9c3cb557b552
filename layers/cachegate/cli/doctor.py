"""`cachegate doctor`."""

from dataclasses import asdict

import click

from cachegate.cli import doctor_gpt
from cachegate.cli.client import Client
from cachegate.cli.doctor_checks import MAX_CALLS, DeploymentChecks, max_usage
from cachegate.cli.doctor_results import CheckResult
from cachegate.cli.output import dollars, inert, json_option, print_json
from cachegate.planning.catalogue import Catalogue
from cachegate.planning.model import Model
from cachegate.planning.prices import Usage

_COLOURS = {"ok": "green", "warning": "yellow", "failed": "red", "skipped": "yellow"}
_INDENT = " " * 22


@click.command("doctor")
@click.option(
    "--model",
    "model_id",
    metavar="ID",
    default="global.anthropic.claude-haiku-5-5",
    show_default=True,
    help="A model that takes cache points, or a GPT model, that the deployment allows.",
)
@click.option("--container", metavar="URL", help="Send the model calls to the container at this address, and check it.")
@click.option("--env", metavar="NAME", help="Also look for this environment's metrics, with your AWS credentials.")
@click.option(
    "--wait",
    metavar="SECONDS",
    type=click.IntRange(0, 3600),
    default=180,
    show_default=True,
    help="How long to wait for a metric.",
)
@click.option("--dry-run", is_flag=True, help="Only say what it would spend.")
@json_option
def command(model_id: str, container: str | None, env: str | None, wait: int, dry_run: bool, as_json: bool) -> None:
    """Check a deployment, or a local server, end to end.

    Set CACHEGATE_URL and CACHEGATE_KEY first. It makes a few small model calls, and exits with 1 if a check fails.
    """
    model = Catalogue.load().any_model(model_id)
    is_gpt = model.spec.own_responses != "no"
    if model.spec.caching in ("none", "implicit") and not is_gpt:
        raise click.BadParameter("it takes no cache points. Choose a Claude, Nova or GPT model.", param_hint="--model")
    if is_gpt and (container or env):
        raise click.UsageError("--container and --env need a model that takes cache points, such as the default.")
    limit = doctor_gpt.MAX_USAGE if is_gpt else max_usage(model)
    price = _cost(model, [(limit, None)])
    bound = "at a price that is not known here" if price is None else f"for at most {dollars(price)}"
    calls = f"Up to {doctor_gpt.MAX_CALLS if is_gpt else MAX_CALLS} calls to {inert(model.id)}"
    calls += "" if is_gpt else ", and one for each upstream if there are several"
    plan = f"{calls}: {limit.prompt + limit.output:,} tokens or fewer, {bound}."
    click.echo(plan, err=as_json)

    results, spent = [], []
    if not dry_run:
        admin = Client.from_environment()
        checks = doctor_gpt.GptChecks(admin, model) if is_gpt else DeploymentChecks(admin, model, container, env, wait)
        for result in checks.run():
            results.append(result)
            if not as_json:
                _print(result)
        spent = checks.usages
    if as_json:
        print_json({"checks": list(map(asdict, results)), "mostUsd": price, "spentUsd": _cost(model, spent)})
    elif spent:
        click.echo(f"Spent: {dollars(_cost(model, spent))} at Bedrock's prices.")
    if any(result.status == "failed" for result in results):
        raise click.exceptions.Exit(1)


def _cost(model: Model, calls: list[tuple[Usage, str | None]]) -> float | None:
    costs = [rates.cost(usage) for usage, region in calls if (rates := model.rates(region=region))]
    return sum(costs) if len(costs) == len(calls) and model.rates() else None


def _print(result: CheckResult) -> None:
    status = click.style(f"{result.status:<8}", fg=_COLOURS[result.status])
    click.echo(f"{status} {result.check:<12} {inert(result.detail)}")
    if result.fix:
        click.echo(f"{_INDENT}{inert(result.fix)}")
