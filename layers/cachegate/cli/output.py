"""Prints tables, JSON and CSV. Users' text is escaped, so that no terminal or spreadsheet interprets it."""

import csv
import io
import json
import re
import sys
from collections.abc import Iterable, Sequence
from datetime import UTC, datetime
from decimal import Decimal

import click
import msgspec

from cachegate import jsontext

json_option = click.option("--json", "as_json", is_flag=True, help="Print JSON.")

# C0 and C1 controls, line separators, the marks that reorder text on screen, and what UTF-8 cannot encode.
_UNSAFE = "\x00-\x08\x0b-\x1f\x7f-\x9f\u061c\u200e\u200f\u2028-\u202e\u2066-\u2069\ud800-\udfff"
_UNSAFE_IN_TEXT = re.compile(f"[{_UNSAFE}]")
_UNSAFE_IN_LINE = re.compile(f"[\t\n{_UNSAFE}]")
_FIGURE = re.compile(r"[-+]?\$?[\d,.]+\s?(%|ms|s|x)?|-|unknown|")
_UNLIMITED_WIDTH = 100_000


def inert(text: object, *, multiline: bool = False) -> str:
    """Escapes what a terminal would act on. Print the result with `click.echo`, because Rich would read markup."""
    unsafe = _UNSAFE_IN_TEXT if multiline else _UNSAFE_IN_LINE
    return unsafe.sub(lambda match: match[0].encode("unicode_escape").decode(), str(text))


def print_table(columns: Sequence[str], rows: Iterable[Sequence[object]]) -> None:
    """None is shown as a dash, integers get separators, and columns of figures are aligned to the right."""
    # Every command imports this module, and most runs print no table.
    from rich.console import Console
    from rich.table import Table
    from rich.text import Text

    cells = [[_cell(value) for value in row] for row in rows]
    table = Table(box=None, pad_edge=False)
    for index, column in enumerate(columns):
        figures = bool(cells) and all(_FIGURE.fullmatch(row[index]) for row in cells)
        table.add_column(Text(inert(column)), justify="right" if figures else "left", overflow="fold")
    for row in cells:
        table.add_row(*map(Text, row))
    # In a pipe, one row stays on one line.
    console = Console(width=None if sys.stdout.isatty() else _UNLIMITED_WIDTH)
    with console.capture() as capture:
        console.print(table)
    click.echo("\n".join(line.rstrip() for line in capture.get().splitlines()))


def print_json(value: object) -> None:
    text = msgspec.json.format(jsontext.dumps(value)).decode()
    click.echo(_UNSAFE_IN_TEXT.sub(lambda match: json.dumps(match[0])[1:-1], text))


def print_csv(columns: Sequence[str], rows: Iterable[Sequence[object]]) -> None:
    text = io.StringIO()
    csv.writer(text, lineterminator="\n").writerows([_csv_cell(value) for value in row] for row in [columns, *rows])
    click.echo(text.getvalue(), nl=False)


def dollars(amount: float | None) -> str:
    if amount is None:
        return "unknown"
    # Below a cent, three significant digits: a call to a small model costs millionths of a dollar.
    places = 2 if abs(amount) >= 10 else min(max(4, 2 - Decimal(amount).adjusted()), 9)
    return f"{'-' if amount < 0 else ''}${abs(amount):,.{places}f}"


def percent(share: float | None) -> str:
    return "-" if share is None else f"{share:.1%}"


def moment(time: float | str) -> str:
    """Takes seconds since the epoch or an RFC 3339 time."""
    parsed = datetime.fromisoformat(time) if isinstance(time, str) else datetime.fromtimestamp(time, UTC)
    return f"{parsed.astimezone(UTC):%Y-%m-%d %H:%M:%S} UTC"


def _cell(value: object) -> str:
    if value is None:
        return "-"
    return f"{value:,}" if type(value) is int else inert(value)


def _csv_cell(value: object) -> object:
    if not isinstance(value, str):
        return value
    # A spreadsheet runs a cell that starts like a formula, and in some locales a semicolon starts a new cell.
    return re.sub(r"(^|;)(?=[\s\"]*[-+=@])", r"\1'", inert(value))
