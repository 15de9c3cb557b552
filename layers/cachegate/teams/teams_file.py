"""Reads and writes the TOML file that describes teams and their identities."""

import json
import re
import tomllib
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any, NamedTuple

import msgspec

from cachegate.errors import Invalid
from cachegate.planning.catalogue import Catalogue
from cachegate.teams import directory, identities
from cachegate.teams.directory import Team
from cachegate.teams.identities import Identity

MAX_BYTES = 2**20

_IN_TOML_TERMS = {
    r"Expected `array`, got `object`": "Expected a list. A list of tables has [[double brackets]]",
    r"`float( \| null)?`": "a number",
    r"`int( \| null)?`": "a whole number",
    r"`bool( \| null)?`": "true or false",
    r"`(bool \| )?(int \| )?str( \| null)?`": "text in quotes",
    r"`array`": "a list in square brackets",
    r"`object`": "a table",
    r"Object contains unknown field": "There is no setting",
    r"Object missing required field": "It needs",
    r" - at `\$\.": ", at `",
}
"""msgspec words its messages for JSON and Python."""


class TeamSpec(NamedTuple):
    """A team as the file wants it."""

    settings: Mapping[str, Any]
    """For `Team.changed`."""
    identities: Sequence[Identity]


class _IdentityTable(msgspec.Struct, forbid_unknown_fields=True):
    issuer: str
    audience: str
    subject: str | None = None
    claims: dict[str, str | int | bool] = msgspec.field(default_factory=dict)
    scopes: tuple[str, ...] = ("invoke",)
    defaults: dict[str, str | int] = msgspec.field(default_factory=dict)
    jwks_uri: str | None = None


class _TeamTable(msgspec.Struct, forbid_unknown_fields=True):
    budget: float | None = None
    rate: int | None = None
    concurrency: int | None = None
    models: tuple[str, ...] = ("any",)
    holdout: int = 0
    role: str | None = None
    tags: tuple[str, ...] = ()
    planning: bool | None = None
    identities: tuple[_IdentityTable, ...] = ()


class _File(msgspec.Struct, forbid_unknown_fields=True):
    teams: dict[str, Any]


def read(path: Path, *, loopback: bool) -> dict[str, TeamSpec]:
    """The file's teams by name, each of them checked. `loopback` allows an issuer on this machine without TLS."""
    with _errors_at(str(path)):
        if path.stat().st_size > MAX_BYTES:
            raise Invalid(f"A teams file may have at most {MAX_BYTES:,} bytes.")
        try:
            text = path.read_text("utf-8-sig")
        except UnicodeDecodeError:
            raise Invalid("Save it as UTF-8.") from None
        specs = {}
        for name, table in msgspec.convert(tomllib.loads(text), _File).teams.items():
            with _errors_at(f"teams.{name[:80]}"):
                specs[name] = _spec(name, msgspec.convert(table, _TeamTable), loopback)
        return specs


def allowed_models(names: Sequence[str]) -> tuple[str, ...]:
    """Turns short names into Bedrock's ids, which calls are checked by. `any` gives an empty list, which allows all."""
    names = [name.strip() for name in names]
    return () if "any" in map(str.lower, names) else tuple(dict.fromkeys(map(Catalogue.load().full_id, names)))


def tag_names(names: Sequence[str]) -> tuple[str, ...]:
    """In lower case and in order. `none` gives an empty list."""
    unique = {name.strip().lower() for name in names}
    return () if unique == {"none"} else tuple(sorted(unique))


def write(teams: Sequence[Team], listed: Sequence[Identity]) -> str:
    """The teams as a file. It leaves `planning` out, so that applying it later cannot undo a `teams set`."""
    tables = []
    for team in teams:
        path = f"teams.{_toml_key(team.name)}"
        tables.append(_table(f"[{path}]", team.settings() | {"planning": None}))
        tables += [
            _table(
                f"[[{path}.identities]]",
                {name: getattr(each, name) or None for name in _IdentityTable.__struct_fields__},
            )
            for each in listed
            if each.team == team.name
        ]
    return "\n".join(tables) or "[teams]\n"


def _spec(name: str, table: _TeamTable, loopback: bool) -> TeamSpec:
    if not table.models:
        raise Invalid(
            "An empty list of models is ambiguous. Leave it out to allow any, or set budget = 0 to allow none."
        )
    settings = {
        "models": allowed_models(table.models),
        "requests_per_minute": table.rate,
        "concurrency": table.concurrency,
        "monthly_budget_usd": table.budget,
        "holdout": table.holdout,
        "role": table.role,
        "tags": tag_names(table.tags),
    }
    # Left out, the switch stays as it is, so that a pipeline does not undo what someone on call has done.
    if table.planning is not None:
        settings["planning"] = table.planning
    directory.check(Team(name).changed(**settings))
    listed = []
    for number, each in enumerate(table.identities, 1):
        with _errors_at(f"identity {number}"):
            listed.append(_identity(name, each))
            identities.check(listed[-1], loopback=loopback)
    return TeamSpec(settings, sorted(listed, key=lambda identity: bool(identity.claims)))  # As they are stored.


def _identity(team: str, table: _IdentityTable) -> Identity:
    if table.subject is None and not table.claims:
        raise Invalid("It needs `subject` or `claims`.")
    return Identity(
        team,
        table.issuer,
        table.audience,
        "*" if table.subject is None else table.subject,
        tuple(sorted({scope.strip().lower() for scope in table.scopes})),
        {option.lower(): str(value) for option, value in table.defaults.items()},
        table.jwks_uri,
        claims={name: identities.claim_text(value) for name, value in table.claims.items()},
    )


@contextmanager
def _errors_at(place: str) -> Iterator[None]:
    """Puts the place in the file before the message of any mistake that is found inside."""
    try:
        yield
    except (Invalid, tomllib.TOMLDecodeError) as error:
        raise Invalid(f"{place}: {error}") from None
    except msgspec.ValidationError as error:
        message = str(error)
        for pattern, words in _IN_TOML_TERMS.items():
            message = re.sub(pattern, words, message)
        raise Invalid(f"{place}: {message}.") from None


def _table(header: str, values: Mapping[str, Any]) -> str:
    return "".join(
        [f"{header}\n", *(f"{name} = {_toml(value)}\n" for name, value in values.items() if value is not None)]
    )


def _toml_key(name: str) -> str:
    return name if re.fullmatch(r"[\w-]+", name, re.ASCII) else _toml(name)


def _toml(value: Any) -> str:
    """JSON spells printable strings, numbers and lists of them as TOML does."""
    if isinstance(value, dict):
        return f"{{ {', '.join(f'{_toml_key(name)} = {_toml(each)}' for name, each in value.items())} }}"
    return json.dumps(int(value) if isinstance(value, float) and value.is_integer() else value, ensure_ascii=False)
