"""Joins the subtotals of a period into a report's rows, in any combination of groups."""

import re
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import replace
from datetime import date
from typing import Any, NamedTuple, cast, get_args

from cachegate.errors import Invalid
from cachegate.planning.options import TAG_NAME
from cachegate.storage.table import Item, Table
from cachegate.usage import counters, fixes, items, scores, tags
from cachegate.usage.record import TAG
from cachegate.usage.subtotals import PERIODS, Reader, Subtotal, grouped, sums, sums_by
from cachegate.usage.views import Grouping, Totals, TotalsView, WithoutHoldout

MAX_INFREQUENT_ITEMS = 10_000
"""How many items a query may read to tell infrequent workloads apart."""

_FIELDS = {
    "prompt-version": ("team", "prompt", "version"),
    "workload": ("team", "workload"),
    "key": ("team", "key_id"),
}
"""The attributes that make a group, where they are not just the one of its name."""
_WORKLOAD_LISTS = {"models": "model", "keyIds": "key_id"}
"""The lists that a workload's row has, each with the attribute whose values it lists."""


class GroupedTotals(NamedTuple):
    rows: list[TotalsView]
    total: Totals
    without_holdout: WithoutHoldout | None
    examples: list[str | None]
    """For each row, the id of a recent call that had its cause."""
    partial: bool
    """Some infrequent workloads could not be told apart."""


def groupings(text: str) -> list[str]:
    """From a list such as `team,model,tag:customer`."""
    names = list(dict.fromkeys(name.strip().lower() for name in text.split(",")))
    if not all(name in get_args(Grouping) or re.fullmatch(TAG + TAG_NAME, name) for name in names):
        raise Invalid(f"Usage is grouped by one or more of {', '.join(map(repr, get_args(Grouping)))}, 'tag:NAME'.")
    return names


def report(
    activity: Table,
    teams: Mapping[str, str],
    by: Sequence[str],
    since: date,
    until: date,
    where: Mapping[str, str | None] = {},
    examples_of: str | None = None,
) -> GroupedTotals:
    """`teams` has the name to show for each name that usage is stored under. Examples are of one team's calls only.

    `where` has the value that an attribute must have, or None for the calls that have none.
    """
    fields = list(dict.fromkeys(name for grouping in by for name in _FIELDS.get(grouping, (grouping,))))
    names = {"arm", *fields, *where, *(("cause", *_WORKLOAD_LISTS.values()) if "workload" in by else ())}
    reader, by_tag = Reader(activity, since, until, names), any(name.startswith(TAG) for name in names)
    if by_tag and "hour" in by:
        raise Invalid("Tags are totalled by day, not by hour.")
    found = reader.read("hours" if "hour" in by else "usage", *teams)
    if by_tag:
        found = tags.told_apart(reader, found, teams)
    elif "workload" in names:
        found = _with_infrequent_apart(reader, found)
    is_partial = any(subtotal.attributes.get("workload") == items.INFREQUENT for subtotal in found)
    has_scores = "prompt-version" in by and "hour" not in by and not by_tag
    scored = replace(reader, names={*names, "score"}).read("scores", *teams) if has_scores else []

    def groups(subtotals: list[Subtotal]) -> dict[tuple[Any, ...], list[Subtotal]]:
        wanted = (subtotal for subtotal in subtotals if where.items() <= subtotal.attributes.items())
        return grouped(wanted, lambda each: tuple(teams[each[f]] if f == "team" else each[f] for f in fields))

    rows, scores_of = [], groups(scored)
    for values, members in groups(found).items():
        row = _row(by, dict(zip(fields, values, strict=True)), members)
        if has_scores:
            row["scores"] = scores.means(scores_of.get(values, ()))
        rows.append((row, members))
    rows.sort(key=lambda pair: _rank(by, pair[0]))
    examples = [_example(members, examples_of) for _, members in rows]
    counted = [subtotal for _, members in rows for subtotal in members]
    total = counters.totals(sums(counted))
    return GroupedTotals([row for row, _ in rows], total, _without_holdout(counted), examples, is_partial)


def _with_infrequent_apart(reader: Reader, found: list[Subtotal]) -> list[Subtotal]:
    """Replaces each team's `(infrequent workloads)` by those workloads' own totals, unless it has too many."""
    infrequent = sums_by((each for each in found if each.attributes["workload"] == items.INFREQUENT), "team")
    calls = Counter({team: added["requests"] for team, added in infrequent.items()})
    own, too_many = reader.read_within("workloads", _shard_limits(calls))
    kept = [
        each for each in found if each.attributes["workload"] != items.INFREQUENT or each.attributes["team"] in too_many
    ]
    return kept + [each for each in own if each.attributes["team"] not in too_many]


def _shard_limits(calls: Counter[str]) -> dict[str, int | None]:
    """Shares MAX_INFREQUENT_ITEMS among teams, so that one with too many does not crowd out the others.

    A team has no more items than calls. If its calls are within its share, it needs no limit, and leaves the rest over.
    """
    limits: dict[str, int | None] = {}
    left = MAX_INFREQUENT_ITEMS
    for team, count in reversed(calls.most_common()):
        share = left // (len(calls) - len(limits))
        limits[team] = None if count <= share else share // items.SHARDS + 1
        left -= min(count, share)
    return limits


def _row(by: Sequence[str], group: Item, members: list[Subtotal]) -> TotalsView:
    names, totals = [_name(grouping, group) for grouping in by], counters.totals(sums(members))
    row: dict[str, Any] = {"key": names[0] if len(names) == 1 else " / ".join(name or "(none)" for name in names)}
    for name, value in group.items():
        if name.startswith(TAG):
            row.setdefault("tags", {})[name.removeprefix(TAG)] = value
        else:
            row["keyId" if name == "key_id" else name] = value
    if "workload" in by:
        for plural, name in _WORKLOAD_LISTS.items():
            row[plural] = sorted({member.attributes[name] for member in members} - {None})
    if "cause" in by:
        row["fixableUsd"] = totals["lostUsd"] if group["cause"] in fixes.FIXABLE else 0
    elif "workload" in by:
        row["dearerThanAsSent"] = fixes.dearer_than_as_sent(totals["savedVsAsSentUsd"], members)
    return cast(TotalsView, {**row, "withoutHoldout": _without_holdout(members), **totals})


def _without_holdout(members: list[Subtotal]) -> WithoutHoldout | None:
    planned = [member for member in members if member.attributes["arm"] != "holdout"]
    if len(planned) == len(members):
        return None
    totals = counters.totals(sums(planned))
    return {"hitRate": totals["hitRate"], "costUsd": totals["costUsd"], "savedUsd": totals["savedUsd"]}


def _name(grouping: str, group: Item) -> str | None:
    if grouping == "prompt-version" and group["version"] is not None:
        return f"{group['prompt']}@{group['version']}"
    name: str | None = group[{"prompt-version": "prompt", "key": "key_id"}.get(grouping, grouping)]
    return name


def _rank(by: Sequence[str], row: TotalsView) -> tuple[object, ...]:
    """Periods and versions are in order. Within those, causes go by what a fix would save, and the rest by cost."""
    periods = [row.get(name, "") for name in PERIODS]
    name = (row.get("team", ""), row.get("prompt") or row["key"] or "", row.get("version") or 0, row["key"] or "")
    if "cause" in by:
        lost = (-(row["fixableUsd"] or 0), -(row["lostUsd"] or 0), -(row["lostTokens"] or 0), -row["requests"])
        return (periods, row["cause"] is None, lost, name)
    return (periods, row["key"] is None, 0 if "prompt-version" in by else -(row["costUsd"] or 0), name)


def _example(members: list[Subtotal], team: str | None) -> str | None:
    own = [member.example for member in members if member.attributes["team"] == team]
    return max(own)[-1] or None if own else None
