"""Works out the steps that bring the registry's teams to what is wanted, and carries them out.

A plan is data, so a dry run shows the very steps that a real run takes. Each write is conditional on what the plan was
made from, so a plan is refused if another operator has changed the same things since.
"""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import replace
from typing import Literal, NamedTuple

from cachegate.errors import Conflict, NotFound
from cachegate.storage.table import MAX_TRANSACTION_PUTS, Put, Table, check_write
from cachegate.teams import directory, history, identities, keys
from cachegate.teams.directory import Team
from cachegate.teams.identities import Identity
from cachegate.teams.teams_file import TeamSpec

# A step is two puts, the team and its entry in the history, and one more is for the identities.
_STEPS_A_TRANSACTION = (MAX_TRANSACTION_PUTS - 1) // 2


class TeamStep(NamedTuple):
    action: Literal["create", "change", "delete"]
    team: Team
    """As it will be."""
    details: Sequence[str]
    put: Put


class TeamsPlan(NamedTuple):
    steps: Sequence[TeamStep]
    identities: Put
    unnamed: Sequence[str]
    """The teams that were not named, and stay as they are."""


def plan(
    registry: Table, wanted: Mapping[str, TeamSpec], *, delete: Collection[str] = (), prune: bool = False
) -> TeamsPlan:
    """`prune` deletes every team that is not wanted."""
    [stored] = directory.read_all(registry, [identities.ITEM])
    items, before = directory.team_items(registry), identities.read_identities(stored)
    unnamed = [name for name, item in items.items() if name not in wanted and not directory.is_free(item)]
    if missing := set(delete) - set(unnamed):
        raise NotFound(f"There is no team {min(missing)}.")
    deleted = [name for name in unnamed if prune or name in delete]
    unnamed = [name for name in unnamed if name not in deleted]

    steps, after = [], [identity for identity in before if identity.team in unnamed]
    for name, spec in wanted.items():
        item = items.get(name)
        is_new = directory.is_free(item)
        old = directory.successor(Team(name), item) if is_new else directory.read_team(name, item)
        team = old.changed(**spec.settings)
        listed = [replace(identity, generation=team.generation) for identity in spec.identities]
        details = directory.differences(old, team) + _identity_differences(name, before, listed)
        if is_new or details:
            steps.append(TeamStep("create" if is_new else "change", team, details, directory.team_put(team, item)))
        after += listed
    for name in deleted:
        team = replace(directory.read_team(name, items[name]), deleted=True)
        details = _identity_differences(name, before, [])
        steps.append(TeamStep("delete", team, details, directory.team_put(team, items[name])))
    check_write(put := identities.identities_put(after, stored))
    return TeamsPlan(steps, put, unnamed)


def carry_out(registry: Table, plan: TeamsPlan, by: str) -> None:
    """Up to 49 steps are one transaction. Of a longer plan, the identities change together, with its last steps."""
    for start in range(0, len(plan.steps), _STEPS_A_TRANSACTION):
        steps = plan.steps[start : start + _STEPS_A_TRANSACTION]
        puts = [step.put for step in steps]
        puts += [history.entry(by, step.team.name, f"{step.action} team", "; ".join(step.details)) for step in steps]
        if not registry.transact([*puts, plan.identities] if steps[-1] is plan.steps[-1] else puts):
            raise Conflict("Someone else has just changed a team. Run this again to see what is left to do.")


def revoke_keys(registry: Table, deleted: Team, by: str) -> int:
    """Marks a deleted team's keys revoked, and returns how many.

    They are refused already, but `keys list` should say so, and an earlier release knows only this mark.
    """
    of_name = [key for key in keys.list_keys(registry) if key.team == deleted.name]
    unrevoked = [key for key in of_name if key.generation <= deleted.generation and not key.revoked]
    for key in unrevoked:
        keys.revoke_key(registry, key.digest, by=by)
    return len(unrevoked)


def _identity_differences(team: str, before: Sequence[Identity], after: Sequence[Identity]) -> list[str]:
    old, new = [str(each) for each in before if each.team == team], [str(each) for each in after]
    if old != new and sorted(old) == sorted(new) and any(identity.defaults for identity in after):
        return ["reorder identities"]  # Of two that match, the later one's defaults win.
    removed = [f"remove identity {text}" for text in old if text not in new]
    return removed + [f"add identity {text}" for text in new if text not in old]
