"""The route that tells a caller who it is and what it may see."""

from contextlib import suppress
from typing import Annotated

from pydantic import Field
from typing_extensions import TypedDict

from cachegate.admin.routing import AdminRequest, Routes, Time, timestamp
from cachegate.admin.usage import visible_teams
from cachegate.errors import NotFound
from cachegate.teams import keys
from cachegate.teams.quota import key_spent_usd

routes = Routes()


class CallerView(TypedDict):
    team: str
    scopes: list[str]
    keyNote: Annotated[str | None, Field(description="The operator's note on the key.")]
    keyBudgetUsd: Annotated[float | None, Field(description="The key's own monthly budget, if it has one.")]
    keySpentUsd: Annotated[float | None, Field(description="What counts against that budget this month.")]
    teams: Annotated[list[str], Field(description="The teams whose totals it may see.")]
    deletedTeams: Annotated[list[str], Field(description="Those of them that are deleted.")]
    time: Annotated[Time, Field(description="The gateway's clock, which decides what day it is.")]


@routes.add("GET /v1/caller", *keys.SCOPES)
def get_caller(request: AdminRequest) -> CallerView:
    """Get the team and the scopes of the key that asks."""
    caller, teams, budget = request.caller, visible_teams(request), request.caller.key_budget
    return {
        "team": caller.team,
        "scopes": sorted(caller.scopes),
        "keyNote": key_note(request, caller.key_id),
        "keyBudgetUsd": budget.usd if budget else None,
        "keySpentUsd": key_spent_usd(request.tables.activity, budget, request.clock()) if budget else None,
        "teams": sorted(teams),
        "deletedTeams": sorted(name for name, team in teams.items() if team.deleted),
        "time": timestamp(request.clock()),
    }


def key_note(request: AdminRequest, key_id: str) -> str | None:
    """A key stays in the registry when it is revoked, so its note outlasts it."""
    with suppress(NotFound):  # The local server's fixed keys are not in the registry.
        key = keys.find_key(request.tables.registry, key_id)
        if key.team == request.caller.team:  # A token's subject can look like another team's key id.
            return key.note or None
    return None
