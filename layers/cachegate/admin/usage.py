"""The routes that show what calls read, wrote and saved, in total."""

from datetime import date, timedelta
from typing import Annotated, cast, get_args

from pydantic import Field
from typing_extensions import TypedDict

from cachegate.admin.calls import CALL_SCOPES, Day, Filter, Id, KeyFilter, TagFilter, filters, queries
from cachegate.admin.prompt_schemas import Label, Name
from cachegate.admin.routing import AdminRequest, Next, Routes
from cachegate.errors import Invalid, NotFound
from cachegate.planning.options import TAG_NAME
from cachegate.prompts.repository import PromptRepository
from cachegate.teams import directory, keys
from cachegate.teams.quota import key_spent_usd, spent_usd
from cachegate.usage import canary, holdout, items, pages, scores, totals
from cachegate.usage.record import TAG
from cachegate.usage.views import Comparison, Grouping, Totals, TotalsView, VersionComparison

routes = Routes()

DEFAULT_DAYS = 30
MAX_GROUPS = 1000
TOTALS_SCOPES = ("manage", "read", "observe")

_GROUPING = f"({'|'.join(get_args(Grouping))}|{TAG}{TAG_NAME})"

TeamName = Annotated[
    str, Field(pattern=f"^{directory.NAME}(~[0-9]+)?$", description="`NAME~0` is a deleted team whose name was taken.")
]
Groupings = Annotated[str, Field(max_length=256, json_schema_extra={"pattern": f"^{_GROUPING}(,{_GROUPING})*$"})]
ScoreNames = Annotated[
    str, Field(max_length=1024, pattern=f"^{scores.NAME}(,{scores.NAME})*$", description="By default, all of them.")
]


class UsageReport(TypedDict):
    by: str
    since: date
    until: date
    keyTeam: Annotated[str, Field(description="The team of the key that asked.")]
    tagNames: Annotated[list[str], Field(description="The tags that the report's teams keep.")]
    total: Totals
    hitRateWithoutHoldout: Annotated[
        float | None,
        Field(description="The total's, less the calls that a holdout served as sent. Null if it served none."),
    ]
    partial: Annotated[bool, Field(description="Some infrequent workloads could not be told apart.")]
    items: list[TotalsView]
    next: Next


class KeySpending(TypedDict):
    keyId: str
    keyNote: str | None
    budgetUsd: float
    spentUsd: float


class Budget(TypedDict):
    team: str
    month: str
    budgetUsd: float | None
    spentUsd: float
    requestsPerMinute: int | None
    concurrency: int | None
    keys: Annotated[list[KeySpending], Field(description="The team's active keys that have a budget of their own.")]


class BudgetList(TypedDict):
    items: list[Budget]


class HoldoutReport(Comparison):
    team: str
    since: date
    until: date
    percent: Annotated[int, Field(description="The team's setting now. 0 means that it has no holdout.")]


class CanaryReport(VersionComparison):
    prompt: str
    label: str
    percent: Annotated[int, Field(description="The canary's share of new conversations now.")]


@routes.add("GET /v1/usage", *TOTALS_SCOPES)
def get_usage(
    request: AdminRequest,
    by: Groupings = "prompt-version",
    since: Day | None = None,
    until: Day | None = None,
    prompt: Name | None = None,
    workload: Filter = "",
    key: KeyFilter = "",
    tag: TagFilter = "",
    team: TeamName | None = None,
    cursor: Id | None = None,
    limit: Annotated[int, Field(ge=1, le=MAX_GROUPS)] = MAX_GROUPS,
) -> UsageReport:
    """Get totals for a period, by one group or several, such as `team,model` or `tag:customer`.

    Days are UTC's, and both ends count. The period defaults to the last 30 days. Hours are kept for today and the three
    days before. A key with `observe` sees every team. Later pages show the same moment as the first, for 15 minutes.
    """
    caller, activity, groupings = request.caller, request.tables.activity, totals.groupings(by)
    reader = " ".join([caller.usage_name, *sorted(caller.scopes)])
    if cursor:
        return cast(UsageReport, pages.later_page(activity, reader, cursor, limit))
    since, until = _period(request, since, until)
    if "hour" in groupings:
        since = max(since, min(until, queries(request).today() - timedelta(items.HOURS_DAYS - 1)))
    teams = {name: each for name, each in visible_teams(request).items() if team in (None, name)}
    report = totals.report(
        activity,
        {each.usage_name: name for name, each in teams.items()},
        groupings,
        since,
        until,
        where=filters(tag, prompt=prompt, workload=workload, key_id=key),
        examples_of=caller.usage_name if caller.scopes.intersection(CALL_SCOPES) else None,
    )
    if "cause" in groupings:
        examples = queries(request).examples(caller.usage_name, report.examples)
        for row, example in zip(report.rows, examples, strict=True):
            row["example"] = example
    if "workload" in groupings or "key" in groupings:
        _add_key_notes(request, report.rows)
    whole = {
        "by": ",".join(groupings),
        "since": since,
        "until": until,
        "keyTeam": caller.team,
        "tagNames": sorted({name for each in teams.values() for name in each.tags}),
        "total": report.total,
        "hitRateWithoutHoldout": report.without_holdout and report.without_holdout["hitRate"],
        "partial": report.partial,
        "items": report.rows,
    }
    return cast(UsageReport, pages.first_page(activity, reader, whole, limit, request.clock()))


@routes.add("GET /v1/budget", *TOTALS_SCOPES, statuses=(404,))
def get_budget(request: AdminRequest, team: TeamName | None = None) -> Budget:
    """Get a team's limits, and what it and each key with a budget have been charged this month."""
    return _budget(request, *_team(request, team), keys.list_keys(request.tables.registry))


@routes.add("GET /v1/budgets", *TOTALS_SCOPES)
def list_budgets(request: AdminRequest) -> BudgetList:
    """List the budget of each team that has one, and that the key may see."""
    every_key, teams = keys.list_keys(request.tables.registry), visible_teams(request).items()
    limited = [(name, team) for name, team in teams if team.limits.monthly_budget_usd is not None and not team.deleted]
    return {"items": [_budget(request, name, team, every_key) for name, team in limited]}


@routes.add("GET /v1/holdout", *TOTALS_SCOPES, statuses=(404,))
def get_holdout(
    request: AdminRequest, since: Day | None = None, until: Day | None = None, team: TeamName | None = None
) -> HoldoutReport:
    """Compare a team's planned conversations with those that were served as sent."""
    (name, found), (since, until) = _team(request, team), _period(request, since, until)
    comparison = holdout.compare(request.tables.activity, found.usage_name, since, until)
    return {"team": name, "since": since, "until": until, "percent": found.holdout, **comparison}


@routes.add("GET /v1/prompts/{name}/comparison", "read", "manage", statuses=(404,))
def compare_canary(
    request: AdminRequest, name: Name, label: Label | None = None, score: ScoreNames | None = None
) -> CanaryReport:
    """Compare a label's canary with the label's own version, over the days that both ran.

    The label may be left out if only one has a canary. A score that is asked for by name must have enough calls.
    """
    caller = request.caller
    manifest = PromptRepository(request.tables.registry, caller.namespace, caller.name).manifest("prompt", name)
    labels = [each for each in manifest.canaries if label in (None, each)]
    if not labels:
        raise NotFound(f"{name}{f'@{label}' if label else ''} has no canary. `prompts promote --percent` starts one.")
    if len(labels) > 1:
        raise Invalid(f"Several labels of {name} have a canary. Name one of {', '.join(labels)}.")
    running, today = manifest.canaries[labels[0]], queries(request).today()
    versions = canary.Versions(name, manifest.labels[labels[0]], running.version)
    since, names = min(items.day_of(running.since), today), score.split(",") if score else []
    comparison = canary.compare(request.tables.activity, caller.usage_name, versions, since, today, names)
    return {"prompt": name, "label": labels[0], "percent": running.percent, **comparison}


def _period(request: AdminRequest, since: date | None, until: date | None) -> tuple[date, date]:
    until = until or queries(request).today()
    return since or date.fromordinal(max(1, until.toordinal() - DEFAULT_DAYS + 1)), until


def visible_teams(request: AdminRequest) -> dict[str, directory.Team]:
    """By the name to show for each."""
    caller, teams = request.caller, {}
    for name, item in directory.team_items(request.tables.registry).items() if "observe" in caller.scopes else ():
        teams[name] = latest = directory.read_team(name, item)
        earlier = (directory.Team(name, generation=n, deleted=True, own_usage=True) for n in range(latest.generation))
        teams |= {f"{name}~{team.generation}": team for team in earlier if team.usage_name != latest.usage_name}
    own = {name: getattr(caller, name) for name in ("limits", "holdout", "tags", "generation", "own_usage")}
    return {caller.team: directory.Team(caller.team, **own)} | teams


def _team(request: AdminRequest, name: str | None) -> tuple[str, directory.Team]:
    """The named team, or else the key's own. Only a key with `observe` can learn whether another team exists."""
    name = name or request.caller.team
    if not (found := visible_teams(request).get(name)):
        raise NotFound("This key sees no team of that name.")
    return name, found


def _budget(request: AdminRequest, name: str, team: directory.Team, every_key: list[keys.ApiKey]) -> Budget:
    activity, now = request.tables.activity, request.clock()
    own = (key for key in every_key if (key.team, key.generation) == (team.name, team.generation))
    return {
        "team": name,
        "month": f"{items.day_of(now):%Y-%m}",
        "budgetUsd": team.limits.monthly_budget_usd,
        "spentUsd": spent_usd(activity, team.usage_name, now),
        "requestsPerMinute": team.limits.requests_per_minute,
        "concurrency": team.limits.concurrency,
        "keys": [
            {
                "keyId": key.id,
                "keyNote": key.note or None,
                "budgetUsd": key.budget.usd,
                "spentUsd": key_spent_usd(activity, key.budget, now),
            }
            for key in own
            if key.budget and key.status(now) == "active"
        ],
    }


def _add_key_notes(request: AdminRequest, rows: list[TotalsView]) -> None:
    """Adds the operator's note on each key, which tells a reader which service is behind a row."""
    notes = {(key.team, key.id): key.note for key in keys.list_keys(request.tables.registry) if key.note}
    for row in rows:
        team = row["team"].partition("~")[0]
        if "keyIds" in row:
            row["keyNotes"] = sorted({note for id in row["keyIds"] if (note := notes.get((team, id)))})
        if "keyId" in row:
            row["keyNote"] = notes.get((team, row["keyId"] or ""))
