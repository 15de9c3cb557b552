"""`cachegate keys`"""

import re
import time
from datetime import UTC, datetime
from typing import Any, Literal

import click

from cachegate.cli.operator import Store, parse_budget, rfc3339, store_options
from cachegate.cli.output import dollars, inert, json_option, moment, print_json, print_table
from cachegate.jsontext import Json
from cachegate.teams import directory, keys
from cachegate.teams.keys import ApiKey
from cachegate.teams.quota import key_spent_usd

_UNITS = {"s": 1, "m": 60, "h": 3600, "d": 86400}
_WHEN = "`90d`, `12h`, `2027-01-31`, an ISO 8601 time (UTC unless it says), `now` or `never`"
_LATEST = datetime(9000, 1, 1, tzinfo=UTC).timestamp()
_BUDGET = "The key's own dollars a calendar month, inside its team's, or `none`."


def _seconds(text: str) -> int | None:
    # A capital M could be months as well as minutes.
    span = re.fullmatch(r"(\d{1,6}) ?([smhdSHD])|0", text.strip())
    return span and (int(span[1]) * _UNITS[span[2].lower()] if span[1] else 0)


def _duration(_context: click.Context, _option: click.Parameter, text: str) -> int:
    if (seconds := _seconds(text)) is None:
        raise click.BadParameter("write it like `30m`, `24h` or `7d`.")
    return seconds


def _when(_context: click.Context, _option: click.Parameter, text: str) -> int | None:
    word = text.strip().upper()
    if word == "NEVER":
        return None
    if (seconds := 0 if word == "NOW" else _seconds(text)) is not None:
        return int(time.time()) + seconds
    try:
        parsed = datetime.fromisoformat(word.removesuffix(" UTC"))
    except ValueError:
        raise click.BadParameter(f"write it like {_WHEN}.") from None
    return int(min(max(0, parsed.replace(tzinfo=parsed.tzinfo or UTC).timestamp()), _LATEST))


def _defaults(_context: click.Context, _option: click.Parameter, pairs: tuple[str, ...]) -> dict[str, str]:
    if not all("=" in pair for pair in pairs):
        raise click.BadParameter("write it like `cachegate-ttl=1h`.")
    return {name.strip().lower(): value.strip() for name, value in (pair.split("=", 1) for pair in pairs)}


@click.group()
def command() -> None:
    """Make, rotate and revoke API keys. For operators: works on the tables directly."""


@command.command()
@click.argument("team")
@click.option(
    "--scope",
    "scopes",
    type=click.Choice(keys.SCOPES, case_sensitive=False),
    multiple=True,
    default=["invoke"],
    help="Repeatable.  [default: invoke]",
)
@click.option(
    "--default",
    "defaults",
    metavar="OPTION=VALUE",
    multiple=True,
    callback=_defaults,
    help="An option for the calls that do not set it, such as cachegate-ttl=1h. Repeatable.",
)
@click.option("--budget", metavar="USD", default="none", help=_BUDGET)
@click.option("--note", default="", help="What the key is for.")
@click.option(
    "--expires",
    metavar="WHEN",
    callback=lambda context, option, text: "latest" if text is None else _when(context, option, text),
    help=f"When the key ends: {_WHEN}.  [default: never, or as late as the settings allow]",
)
@store_options
@json_option
def create(store: Store, team: str, expires: int | Literal["latest"] | None, as_json: bool, **settings: Any) -> None:
    """Make a key for TEAM, and print its secret."""
    now, max_days, settings["budget"] = time.time(), store.max_key_days, parse_budget(settings["budget"])
    if expires == "latest":
        expires = int(now) + max_days * keys.DAY if max_days else None
    key, secret = keys.create_key(
        store.registry, team, now, ends=expires, max_days=max_days, by=store.author, **settings
    )
    _print_secret(store, key, secret, as_json)


@command.command("list")
@click.argument("team", required=False)
@store_options
@json_option
def list_(store: Store, team: str | None, as_json: bool) -> None:
    """List the keys of TEAM, or of every team."""
    found = [key.capped(store.max_key_days) for key in keys.list_keys(store.registry, team)]
    if as_json:
        print_json([_view(store, key) for key in found])
    elif found:
        _table(store, found)
    else:
        click.echo(inert(f"There are no keys{f' for {team}' if team else ''} in {store.name}."))


@command.command("set")
@click.argument("key")
@click.option("--budget", metavar="USD", required=True, help=_BUDGET)
@store_options
@json_option
def set_(store: Store, key: str, budget: str, as_json: bool) -> None:
    """Change the budget of KEY (an id or a secret)."""
    changed = keys.set_budget(store.registry, key, parse_budget(budget), by=store.author)
    store.report_change()
    _show(store, changed, as_json)


@command.command()
@click.argument("key")
@click.option("--overlap", default="24h", show_default=True, callback=_duration, help="How long the old key lasts.")
@click.option(
    "--expires",
    metavar="WHEN",
    callback=lambda context, option, text: "same" if text is None else _when(context, option, text),
    help=f"When the new key ends: {_WHEN}.  [default: it has the old key's lifetime]",
)
@store_options
@json_option
def rotate(store: Store, key: str, overlap: int, expires: int | Literal["same"] | None, as_json: bool) -> None:
    """Replace KEY (an id or a secret) with one that has the same settings, and print its secret."""
    old, new, secret = keys.rotate_key(
        store.registry, key, time.time(), overlap, expires, max_days=store.max_key_days, by=store.author
    )
    click.echo(f"The key {old.id} ends at {moment(old.capped(store.max_key_days).ends or 0)}.", err=True)
    _print_secret(store, new, secret, as_json)


@command.command()
@click.argument("key")
@click.option("--at", "ends", metavar="WHEN", default="now", show_default=True, callback=_when, help=f"{_WHEN}.")
@store_options
@json_option
def expire(store: Store, key: str, ends: int | None, as_json: bool) -> None:
    """Set when KEY (an id or a secret) ends. This can be changed again."""
    changed = keys.expire_key(store.registry, key, ends, time.time(), max_days=store.max_key_days, by=store.author)
    store.report_change()
    _show(store, changed, as_json)


@command.command()
@click.argument("key")
@store_options
@json_option
def revoke(store: Store, key: str, as_json: bool) -> None:
    """End KEY (an id or a secret) at once, and for good."""
    revoked = keys.revoke_key(store.registry, key, by=store.author)
    store.end_access(f"the key {revoked.id}", directory.namespace(revoked.team, revoked.generation), revoked.id)
    _show(store, revoked, as_json)


def _print_secret(store: Store, key: ApiKey, secret: str, as_json: bool) -> None:
    """Standard output holds the secret alone, for `$(...)` and pipes."""
    life = "never expires" if key.ends is None else f"ends at {moment(key.ends)}"
    click.echo(inert(f"Made the key {key.id} for {key.team} in {store.name}."), err=True)
    click.echo(f"It {life}. Its secret is shown only this once.", err=True)
    if as_json:
        print_json(_view(store, key) | {"secret": secret})
    else:
        click.echo(secret)


def _show(store: Store, key: ApiKey, as_json: bool) -> None:
    if as_json:
        print_json(_view(store, key))
    else:
        _table(store, [key])


def _view(store: Store, key: ApiKey) -> Json:
    return {
        "id": key.id,
        "team": key.team,
        "status": key.status(time.time()),
        "scopes": sorted(key.scopes),
        "defaults": key.defaults,
        "note": key.note,
        "created": rfc3339(key.created),
        "expires": None if key.ends is None else rfc3339(key.ends),
        "monthlyBudgetUsd": key.budget and key.budget.usd,
        "spentUsd": key.budget and key_spent_usd(store.activity, key.budget, time.time()),
    }


def _spending(store: Store, key: ApiKey) -> str | None:
    spent = key.budget and key_spent_usd(store.activity, key.budget, time.time())
    return key.budget and f"{dollars(spent)} of {dollars(key.budget.usd)}"


def _table(store: Store, found: list[ApiKey]) -> None:
    rows = [
        [
            key.id,
            key.team,
            key.status(time.time()),
            ", ".join(sorted(key.scopes)),
            "never" if key.ends is None else moment(key.ends),
            _spending(store, key),
            ", ".join(f"{name}={value}" for name, value in key.defaults.items()) or None,
            key.note or None,
        ]
        for key in found
    ]
    print_table(["Key", "Team", "Status", "Scopes", "Expires", "Budget", "Defaults", "Note"], rows)
