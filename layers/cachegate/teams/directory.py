"""Teams, their settings, and the operator's planning switch, in the registry.

A deleted team's item stays, marked as deleted. A new team of that name is its next generation, and a key or an identity
is good only for the generation that it was made for.
"""

import re
from dataclasses import dataclass, fields, replace
from typing import Any

from cachegate.errors import Conflict, Invalid, NotFound
from cachegate.planning.options import TAG_NAME
from cachegate.storage.table import Item, Key, Put, Table, TableError
from cachegate.teams import history
from cachegate.teams.history import UNKNOWN_AUTHOR

FORMAT = 1
NAME = r"[A-Za-z0-9][A-Za-z0-9_.-]{0,63}"
ROLE = r"arn:aws[a-z-]*:iam::\d{12}:role/[\w+=,.@/-]{1,576}"
MAX_TAGS = 10
MAX_LIMIT = 10**9
SWITCH = Key("switch", "planning")


@dataclass(frozen=True, slots=True)
class Limits:
    """Nothing is limited unless it is set."""

    models: tuple[str, ...] = ()
    """Model ids, in which `*` stands for any text."""
    requests_per_minute: int | None = None
    monthly_budget_usd: float | None = None
    concurrency: int | None = None
    """The most calls under way at once, over all instances."""


@dataclass(frozen=True, slots=True)
class Team:
    name: str
    limits: Limits = Limits()
    planning: bool = True
    holdout: int = 0
    """The percentage of conversations that are served as sent, to compare the rest with."""
    role: str | None = None
    """The IAM role that calls Bedrock for a team that pays its own bill."""
    generation: int = 0
    deleted: bool = False
    tags: tuple[str, ...] = ()
    """The names of the tags that are kept on its calls, and totalled."""
    own_usage: bool = False
    """False for a team that an earlier release made, whose usage is stored under its bare name."""

    @property
    def usage_name(self) -> str:
        """What its records, totals and spending are stored under."""
        return namespace(self.name, self.generation if self.own_usage else 0)

    def changed(self, **changes: Any) -> "Team":
        """`changes` names fields of the team or of its limits."""
        limits = {field.name: changes.pop(field.name) for field in fields(Limits) if field.name in changes}
        return replace(self, limits=replace(self.limits, **limits), **changes)

    def settings(self) -> dict[str, Any]:
        """By the names that operators know them by. None stands for one that is not set."""
        return {
            "budget": self.limits.monthly_budget_usd,
            "rate": self.limits.requests_per_minute,
            "concurrency": self.limits.concurrency,
            "models": list(self.limits.models) or None,
            "holdout": self.holdout or None,
            "role": self.role,
            "tags": list(self.tags) or None,
            "planning": self.planning,
        }


def team_key(name: str) -> Key:
    if not re.fullmatch(NAME, name):
        raise Invalid(
            f"{name[:80]!r} cannot be a team's name. Use up to 64 ASCII letters, digits, dots, dashes and "
            "underscores, starting with a letter or a digit."
        )
    return Key("teams", name)


def namespace(name: str, generation: int) -> str:
    """What a team's prompts and planner memory are stored under. A new team of a deleted one's name gets its own."""
    return f"{name}~{generation}" if generation else name


def create_team(registry: Table, team: Team, by: str = UNKNOWN_AUTHOR) -> Team:
    [item] = read_all(registry, [team_key(team.name)])
    if is_free(item):
        team = successor(team, item)
        entry = history.entry(by, team.name, "create team", "; ".join(differences(Team(team.name), team)))
        if registry.transact([team_put(team, item), entry]):
            return team
    raise Conflict(f"The team {team.name} already exists.")


def find_team(registry: Table, name: str) -> Team:
    return read_team(name, _stored(registry, name))


def team_items(registry: Table) -> dict[str, Item]:
    """By name, with those of deleted teams."""
    return {key.sk: item for key, item in registry.query("teams")}


def list_teams(registry: Table) -> list[Team]:
    return [read_team(name, item) for name, item in team_items(registry).items() if not is_free(item)]


def update_team(registry: Table, name: str, *, by: str = UNKNOWN_AUTHOR, **changes: Any) -> Team:
    """Change what is named and keep the rest, even if another operator is changing that."""
    while True:  # It repeats only when another operator's change has landed first.
        item = _stored(registry, name)
        old = read_team(name, item)
        team = old.changed(**changes)
        detail = "; ".join(differences(old, team))
        if not detail or registry.transact([team_put(team, item), history.entry(by, name, "change team", detail)]):
            return team


def differences(old: Team, new: Team) -> list[str]:
    """Such as `budget: 500 -> 800`."""
    before, after = _shown_settings(old), _shown_settings(new)
    return [f"{name}: {before[name]} -> {value}" for name, value in after.items() if value != before[name]]


def switch_planning(registry: Table, on: bool, by: str = UNKNOWN_AUTHOR) -> None:
    """Off overrides every team's own switch. On gives each team its own setting back."""
    entry = history.entry(by, "*", "change all teams", f"planning: {as_text(on)}")
    registry.transact([Put(SWITCH, {"v": FORMAT, "on": int(on)}), entry])


def planning_for_all(registry: Table) -> bool:
    return read_switch(read_all(registry, [SWITCH])[0])


def read_switch(item: Item | None) -> bool:
    return item is None or bool(item["on"])


def read_team(name: str, item: Item | None) -> Team:
    if item is None:
        return Team(name)
    budget = item["budget_micro_usd"] / 1e6 if "budget_micro_usd" in item else None
    return Team(
        name,
        Limits(tuple(item["models"].split()), item.get("rate"), budget, item.get("concurrency")),
        bool(item["planning"]),
        item.get("holdout", 0),
        item.get("role"),
        item.get("generation", 0),
        "deleted" in item,
        tuple(item.get("tags", "").split()),
        "own_usage" in item,
    )


def is_free(item: Item | None) -> bool:
    """Whether a new team may take the name."""
    return item is None or "deleted" in item


def successor(team: Team, item: Item | None) -> Team:
    """The new team, as the next generation if `item` is that of a deleted one."""
    return team if item is None else replace(team, generation=item.get("generation", 0) + 1, own_usage=True)


def read_all(registry: Table, keys: list[Key]) -> list[Item | None]:
    """The items in order, with None for an absent one. It fails on a partial answer, which could hide a limit."""
    found = registry.get(keys)
    if not all(key in found for key in keys):
        raise TableError("The table answered only in part. Try again.")
    return [found[key] for key in keys]


def team_put(team: Team, replaced: Item | None) -> Put:
    """Checks the team, and returns the write that stores it. That fails if its item has changed since `replaced`."""
    check(team)
    budget, revision = team.limits.monthly_budget_usd, replaced["revision"] if replaced else None
    item = {
        "v": FORMAT,
        "revision": (revision or 0) + 1,
        "planning": int(team.planning),
        "models": " ".join(team.limits.models),
        "rate": team.limits.requests_per_minute,
        "concurrency": team.limits.concurrency,
        "budget_micro_usd": None if budget is None else round(budget * 1e6),
        "holdout": team.holdout or None,
        "role": team.role,
        "tags": " ".join(team.tags) or None,
        "generation": team.generation or None,
        "own_usage": int(team.own_usage) or None,
        "deleted": int(team.deleted) or None,
    }
    given = {name: value for name, value in item.items() if value is not None}
    return Put(team_key(team.name), given, expect={"revision": revision})


def _stored(registry: Table, name: str) -> Item:
    [item] = read_all(registry, [team_key(name)])
    if item is None or is_free(item):
        raise NotFound(f"There is no team {name}. Make it with `cachegate teams create {name}`.")
    return item


def check(team: Team) -> None:
    team_key(team.name)
    limits = team.limits
    for model in limits.models:
        if not re.fullmatch(r"[\w.:/*-]{1,2048}", model, re.ASCII):
            raise Invalid(f"{model[:80]!r} is not a model id, an ARN, or a pattern of them with *.")
    if limits.requests_per_minute is not None and not 1 <= limits.requests_per_minute <= MAX_LIMIT:
        raise Invalid(f"A rate must be from 1 to {MAX_LIMIT:,} requests a minute.")
    if limits.concurrency is not None and not 1 <= limits.concurrency <= MAX_LIMIT:
        raise Invalid(f"A concurrency must be from 1 to {MAX_LIMIT:,} calls at once.")
    check_budget(limits.monthly_budget_usd)
    if not 0 <= team.holdout <= 100:
        raise Invalid("A holdout must be from 0 to 100 percent.")
    if team.role is not None and not re.fullmatch(ROLE, team.role, re.ASCII):
        raise Invalid(f"{team.role[:80]!r} is not a role's ARN, such as arn:aws:iam::111122223333:role/bedrock.")
    if len(team.tags) > MAX_TAGS:
        raise Invalid(f"A team may list at most {MAX_TAGS} tags.")
    for tag in team.tags:
        if not re.fullmatch(TAG_NAME, tag):
            raise Invalid(
                f"{tag[:80]!r} cannot be a tag's name. Give the name alone, such as `customer`: up to 32 ASCII "
                "letters, digits, dots, dashes and underscores, starting with a letter."
            )


def check_budget(usd: float | None) -> None:
    if usd is not None and not 0 <= usd <= MAX_LIMIT:
        raise Invalid(f"A budget must be from 0 to {MAX_LIMIT:,} dollars.")


def _shown_settings(team: Team) -> dict[str, str]:
    # No list of models allows all of them, so `none` would say the opposite.
    settings = team.settings() | {"models": list(team.limits.models) or "any"}
    return {name: as_text(value) for name, value in settings.items()}


def as_text(value: object) -> str:
    match value:
        case None:
            return "none"
        case bool():
            return "on" if value else "off"
        case float():
            return f"{value:.6f}".rstrip("0").rstrip(".")  # To the millionth, as it is stored.
        case list():
            return ", ".join(value)
    return str(value)
