"""`cachegate teams`"""

import sys
import time
from collections.abc import Callable
from itertools import islice
from pathlib import Path
from typing import Any

import click

from cachegate.cli.operator import WHOLE, Store, parse_amount, parse_budget, rfc3339, store_options
from cachegate.cli.output import dollars, inert, json_option, moment, print_json, print_table
from cachegate.jsontext import Json
from cachegate.prompts.team_erasure import erase_team
from cachegate.teams import directory, history, identities, provisioning, teams_file
from cachegate.teams.directory import Team
from cachegate.teams.identities import Identity
from cachegate.teams.quota import spent_usd
from cachegate.usage import tags as usage_tags

_RARE_COLUMNS = ("Holdout", "Calls at once", "Tags", "Role")
"""Shown only if a team has a value."""


@click.group()
def command() -> None:
    """Manage teams, their limits and their identities. For operators: works on the tables directly."""


def _settings(function: Callable[..., None]) -> Callable[..., None]:
    for option in (
        click.option("--planning", type=click.Choice(["on", "off"], case_sensitive=False), help="The planning switch."),
        click.option(
            "--tag",
            "tags",
            metavar="NAME",
            multiple=True,
            help="A tag to keep and total, or `none`. Repeat it for a list.",
        ),
        click.option("--role", metavar="ARN", help="The team's own IAM role for Bedrock, or `none`."),
        click.option("--holdout", metavar="PERCENT", help="The share of conversations to serve as sent, or `none`."),
        click.option("--budget", metavar="USD", help="Dollars a calendar month, or `none`."),
        click.option("--concurrency", metavar="N", help="The most calls under way at once, or `none`."),
        click.option("--rate", metavar="N", help="Requests a minute, or `none`."),
        click.option(
            "--model",
            "models",
            metavar="ID",
            multiple=True,
            help="An allowed model, by id or short name, where * is any text, or `any`. Repeat it for a list.",
        ),
    ):
        function = option(function)
    return function


@command.command()
@click.argument("name")
@_settings
@store_options
@json_option
def create(store: Store, name: str, as_json: bool, **settings: Any) -> None:
    """Make a team."""
    team = directory.create_team(store.registry, Team(name).changed(**_changes(**settings)), store.author)
    click.echo(inert(f"Made {name} in {store.name}. Give it a key with `cachegate keys create {name}`."), err=True)
    _show(store, team, as_json)


@command.command("list")
@store_options
@json_option
def list_(store: Store, as_json: bool) -> None:
    """List the teams, with their limits and this month's spending."""
    _show(store, directory.list_teams(store.registry), as_json)


@command.command("set")
@click.argument("name", required=False)
@click.option("--all", "everyone", is_flag=True, help="With --planning: the switch over all teams.")
@_settings
@store_options
@json_option
def set_(store: Store, name: str | None, everyone: bool, as_json: bool, **settings: Any) -> None:
    """Change a team's limits, or turn planning off or on. What you leave out stays as it is."""
    changes = _changes(**settings)
    shown: Team | list[Team]
    if everyone:
        if name is not None or set(changes) != {"planning"}:
            raise click.UsageError("--all goes with --planning alone, and with no team's name.")
        directory.switch_planning(store.registry, changes["planning"], store.author)
        shown = directory.list_teams(store.registry)
    elif name is not None and changes:
        shown = directory.update_team(store.registry, name, by=store.author, **changes)
    else:
        raise click.UsageError("Name a team, and give a setting, such as --budget. --help lists them.")
    store.report_change()
    _show(store, shown, as_json)


@command.command()
@click.argument("file", type=click.Path(exists=True, dir_okay=False, path_type=Path))
@click.option("--dry-run", is_flag=True, help="Show what would change, and change nothing.")
@click.option("--prune", is_flag=True, help="Also delete each team that FILE does not name, as `teams delete` does.")
@store_options
@json_option
def apply(store: Store, file: Path, dry_run: bool, prune: bool, as_json: bool) -> None:
    """Make the teams that FILE names, and their identities, what it says."""
    wanted = teams_file.read(file, loopback=store.environment is None)
    if prune and not wanted:
        raise click.UsageError("The file names no team, so --prune would delete them all. Use `teams delete`.")
    plan = provisioning.plan(store.registry, wanted, prune=prune)
    _print_plan(plan, as_json)
    if plan.unnamed:
        click.echo(f"Not in the file, and kept unless you give --prune: {', '.join(plan.unnamed)}.", err=True)
    if not plan.steps:
        click.echo(inert(f"There is nothing to change in {store.name}."), err=True)
    elif dry_run:
        click.echo(inert(f"This was a dry run, so nothing has changed in {store.name}."), err=True)
    else:
        _carry_out(store, plan)


@command.command()
@store_options
def export(store: Store) -> None:
    """Print the teams and their identities, as a file that `teams apply` takes."""
    click.echo(teams_file.write(directory.list_teams(store.registry), _identities(store)), nl=False)


@command.command()
@click.argument("name")
@click.option("--yes", is_flag=True, help="Do not ask first. Only a terminal is asked.")
@store_options
@json_option
def delete(store: Store, name: str, yes: bool, as_json: bool) -> None:
    """End a team's keys and identities at once, and erase its prompts, tool sets and tags. Its totals are kept."""
    team = directory.read_team(name, directory.read_all(store.registry, [directory.team_key(name)])[0])
    plan = provisioning.plan(store.registry, {}, delete=[] if team.deleted else [name])
    _print_plan(plan, as_json)
    if team.deleted:
        _finish_deleting(store, team)  # An earlier run may have been cut short.
        return
    if not yes and sys.stdin.isatty():
        click.confirm(inert(f"Delete {name} from {store.name}, with its keys and prompts?"), abort=True, err=True)
    _carry_out(store, plan)


@command.command("history")
@click.argument("name", required=False)
@click.option("--limit", type=click.IntRange(1, 10**9), default=100, show_default=True, help="How many to show.")
@store_options
@json_option
def history_(store: Store, name: str | None, limit: int, as_json: bool) -> None:
    """List the changes to a team and its keys, or to all teams, newest first, with who made them."""
    changes = list(islice(history.changes(store.registry, name), limit + 1))
    if len(changes) > limit:
        del changes[limit:]
        click.echo(f"These are the latest {limit:,}. --limit shows more.", err=True)
    if as_json:
        print_json([change._asdict() | {"time": rfc3339(change.time)} for change in changes])
    elif changes:
        rows = ([moment(change.time), *change[1:]] for change in changes)
        print_table(["Time", "By", "Team", "Change", "Key", "Detail"], rows)
    else:
        click.echo(inert(f"No change{f' to {name}' if name else ''} is recorded in {store.name}."))


def _print_plan(plan: provisioning.TeamsPlan, as_json: bool) -> None:
    if as_json:
        print_json([{"action": step.action, "team": step.team.name, "details": step.details} for step in plan.steps])
        return
    for step in plan.steps:
        click.echo(f"{step.action} {step.team.name}")
        for detail in [*step.details, *(["revoke its keys, and erase its prompts"] if step.team.deleted else [])]:
            click.echo(inert(f"  {detail}"))


def _carry_out(store: Store, plan: provisioning.TeamsPlan) -> None:
    provisioning.carry_out(store.registry, plan, store.author)
    deleted = [step.team for step in plan.steps if step.team.deleted]
    if len(deleted) < len(plan.steps):
        store.report_change()
    for team in deleted:
        _finish_deleting(store, team)


def _finish_deleting(store: Store, team: Team) -> None:
    namespace = directory.namespace(team.name, team.generation)
    store.end_access(f"the team {team.name}", namespace)
    revoked = provisioning.revoke_keys(store.registry, team, store.author)
    erased = erase_team(store.registry, namespace, time.time())
    usage_tags.erase(store.activity, team.usage_name, time.time())
    click.echo(f"{team.name} is deleted. Keys revoked: {revoked}. Prompts and tool sets erased: {erased}.", err=True)


def _identities(store: Store) -> list[Identity]:
    return identities.read_identities(directory.read_all(store.registry, [identities.ITEM])[0])


def _changes(
    models: tuple[str, ...],
    rate: str | None,
    concurrency: str | None,
    budget: str | None,
    holdout: str | None,
    role: str | None,
    tags: tuple[str, ...],
    planning: str | None,
) -> dict[str, Any]:
    """Only the settings that were given."""
    changes: dict[str, Any] = {}
    if models:
        changes["models"] = teams_file.allowed_models(",".join(models).split(","))
    if rate is not None:
        changes["requests_per_minute"] = parse_amount(rate, "--rate", WHOLE, "600", int)
    if concurrency is not None:
        changes["concurrency"] = parse_amount(concurrency, "--concurrency", WHOLE, "50", int)
    if budget is not None:
        changes["monthly_budget_usd"] = parse_budget(budget)
    if holdout is not None:
        changes["holdout"] = parse_amount(holdout, "--holdout", r"\d{1,3} ?%?", "10", int) or 0
    if role is not None:
        changes["role"] = None if role.strip().lower() == "none" else role.strip()
    if tags:
        changes["tags"] = teams_file.tag_names(",".join(tags).split(","))
    if planning is not None:
        changes["planning"] = planning == "on"
    return changes


def _show(store: Store, shown: Team | list[Team], as_json: bool) -> None:
    for_all = directory.planning_for_all(store.registry)
    views = [_view(store, team, for_all) for team in (shown if isinstance(shown, list) else [shown])]
    if as_json:
        print_json(views if isinstance(shown, list) else views[0])
    elif views:
        rows = [_row(view) for view in views]
        columns = [name for name in rows[0] if name not in _RARE_COLUMNS or any(row[name] for row in rows)]
        print_table(columns, ([row[name] for name in columns] for row in rows))
    else:
        click.echo(inert(f"There are no teams in {store.name}."))


def _view(store: Store, team: Team, for_all: bool) -> Json:
    return {
        "name": team.name,
        "planning": team.planning,
        "planningForAll": for_all,
        "models": team.limits.models or None,
        "requestsPerMinute": team.limits.requests_per_minute,
        "concurrency": team.limits.concurrency,
        "monthlyBudgetUsd": team.limits.monthly_budget_usd,
        "holdoutPercent": team.holdout,
        "role": team.role,
        "tags": list(team.tags),
        "spentUsd": spent_usd(store.activity, team.usage_name, time.time()),
    }


def _row(view: Json) -> Json:
    return {
        "Team": view["name"],
        "Planning": "off" if not view["planning"] else "on" if view["planningForAll"] else "off for all",
        "Holdout": f"{view['holdoutPercent']}%" if view["holdoutPercent"] else None,
        "Requests a minute": view["requestsPerMinute"],
        "Calls at once": view["concurrency"],
        "Monthly budget": None if view["monthlyBudgetUsd"] is None else dollars(view["monthlyBudgetUsd"]),
        "Spent": dollars(view["spentUsd"]),
        "Models": ", ".join(view["models"] or ["any"]),
        "Tags": ", ".join(view["tags"]),
        "Role": view["role"],
    }
