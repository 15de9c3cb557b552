"""Rewrites the manual's reference tables from the code. Run it with `make docs`.

A table under `<!-- generated: NAME -->` gets its rows from the function of that name below. Where the code has only
names and defaults, the function gives a row's first cells, and the rest are kept as they were written in the page. So
a new name appears with an empty cell, which `tests/docs` asks someone to fill.
"""

import json
import re
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import fields
from pathlib import Path
from typing import get_args

import click
from pydantic import BaseModel

from cachegate import cli, routes
from cachegate.admin import app as admin
from cachegate.local.emulator import Rules, faults
from cachegate.planning import options as call_options
from cachegate.planning.causes import CAUSES
from cachegate.planning.lint.findings import LOG_RULES
from cachegate.planning.model import ModelSpec
from cachegate.teams.keys import SCOPES
from infra.alarm_texts import ABOUT_COST, ABOUT_FAILURES
from infra.settings import Settings

PAGES = sorted(Path(__file__).parent.glob("reference/*.md"))

Rows = Iterable[Sequence[str]]

_TABLE = re.compile(r"(?P<top><!-- generated: (?P<name>\w+) -->\n(?P<header>\|.*)\n\|.*\n)(?P<rows>(?:\|.*\n)*)")


def _code(*names: object) -> str:
    return ", ".join(f"`{name}`" for name in names)


def _names(names: Iterable[str]) -> Rows:
    return [[_code(name)] for name in names]


def model_routes() -> Rows:
    """A route that is served under several prefixes is shown under its first."""
    first = {route.name: route for route in reversed(routes.ROUTES)}
    return _names(f"{one.method} {one.path.replace(':path', '')}" for one in routes.ROUTES if first[one.name] is one)


def management_routes() -> Rows:
    for route in admin.ROUTES:
        scopes = "Any" if set(route.scopes) == set(SCOPES) else _code(*sorted(route.scopes))
        yield _code(f"{route.method} {route.path}"), scopes, (route.function.__doc__ or "").partition("\n")[0]


def commands(group: click.Group = cli.main, parents: Sequence[str] = ()) -> Rows:
    context = click.Context(group)
    for name in group.list_commands(context):
        command = group.get_command(context, name)
        if isinstance(command, click.Group):
            yield from commands(command, [*parents, name])
        elif command:
            usage = " ".join([*parents, name, *command.collect_usage_pieces(context)[1:]])
            yield _code(usage.replace("|", r"\|")), command.get_short_help_str(limit=200)


def causes() -> Rows:
    """Several reasons can share a cause. Each cause is shown with the words of its first."""
    first = {cause.name: cause for cause in reversed(CAUSES.values())}
    values = defaultdict(lambda: "*N*", place="*a block*")
    for name in dict.fromkeys(cause.name for cause in CAUSES.values()):
        what, fix = (text.format_map(values) for text in (first[name].what, first[name].fix))
        yield _code(name), re.sub(r"\w", lambda letter: letter[0].upper(), what, count=1) + ".", fix


def settings(section: type[BaseModel] = Settings, prefix: str = "") -> Rows:
    for name, field in section.model_fields.items():
        kinds = [field.annotation, *get_args(field.annotation)]
        inner = next((kind for kind in kinds if isinstance(kind, type) and issubclass(kind, BaseModel)), None)
        if inner and field.default != []:
            yield from settings(inner, f"{prefix}{name}.")
        elif field.is_required():
            yield _code(prefix + name), "Required"
        else:
            yield _code(prefix + name), "" if field.default in (None, [], {}) else _code(json.dumps(field.default))


def alarms() -> Rows:
    for topic, names in (("alarms", ABOUT_FAILURES), ("cost", ABOUT_COST)):
        yield _code(f"cachegate-ENV-{topic}"), ", ".join(f"[{name}](../how-to/runbook.md#{name})" for name in names)


def emulator_rules() -> Iterator[Sequence[str]]:
    for field in fields(Rules):
        default, unfavourable = (getattr(rules, field.name) for rules in (Rules(), Rules.unfavourable()))
        yield _code(field.name), _code(default) + ("" if unfavourable == default else f" ({_code(unfavourable)})")


TABLES: dict[str, Callable[[], Rows]] = {
    "options": lambda: _names(call_options.NAMES),
    "scopes": lambda: _names(SCOPES),
    "lint_rules": lambda: _names(LOG_RULES),
    "catalogue_keys": lambda: _names(ModelSpec.__struct_fields__),
    "emulator_faults": lambda: _names(get_args(faults.Kind)),
    **{rows.__name__: rows for rows in (model_routes, management_routes, commands, causes, settings, alarms)},
    "emulator_rules": emulator_rules,
}


def cells(line: str) -> list[str]:
    return [cell.strip() for cell in re.split(r"(?<!\\)\|", line)[1:-1]]


def tables(page: str) -> dict[str, list[list[str]]]:
    """The rows of each generated table, as they stand in the page."""
    return {table["name"]: [cells(line) for line in table["rows"].splitlines()] for table in _TABLE.finditer(page)}


def refreshed(page: str) -> str:
    def rewrite(table: re.Match[str]) -> str:
        written = {row[0]: row for row in tables(table[0])[table["name"]]}
        blank = [""] * len(cells(table["header"]))
        rows = ([*row, *written.get(row[0], blank)[len(row) :]] for row in TABLES[table["name"]]())
        return table["top"] + "".join(f"| {' | '.join(row)} |\n".replace("|  |", "| |") for row in rows)

    return _TABLE.sub(rewrite, page)


if __name__ == "__main__":
    for path in PAGES:
        path.write_text(refreshed(path.read_text("utf-8")), "utf-8")
