"""Compares the two arms of a holdout, on Bedrock's own counts.

An arm's cost is taken as a share of what its calls would have cost with no caching, so that an arm which happens to get
the longer conversations does not look more costly. The saving is 1 - the planned arm's share / the holdout's.
"""

import math
from collections.abc import Sequence
from datetime import date
from typing import NamedTuple

from cachegate.storage.table import Table
from cachegate.usage import counters
from cachegate.usage.intervals import MIN_GROUPS, jackknife, t_quantile
from cachegate.usage.subtotals import Reader, Subtotal, sums, sums_by
from cachegate.usage.views import Arm, Comparison, Interval

CAVEATS = [
    "The arms share Bedrock's cache. A holdout call with points of its own can read what a planned call paid to write, "
    "which understates the saving.",
    "A small arm is colder. With points of its own, the holdout's entries expire more often than they would if every "
    "call were sent that way, which overstates the saving.",
    "The interval covers only the chance of which conversations fell into each arm. Where a few of them make most of "
    "the bill, it is too narrow.",
]


class GroupCost(NamedTuple):
    paid: float
    uncached: float


def compare(activity: Table, team: str, since: date, until: date) -> Comparison:
    found = Reader(activity, since, until, ("arm", "group")).read("holdout", team)
    planned, holdout = ([each for each in found if each.attributes["arm"] == arm] for arm in ("planned", "holdout"))
    share, planned_arm = saving(_group_costs(planned), _group_costs(holdout)), _arm(planned)
    return {
        "planned": planned_arm,
        "holdout": _arm(holdout),
        "saving": share,
        "savedUsd": None if share is None else _in_dollars(share, planned_arm["costUsd"] or 0),
        "caveats": CAVEATS,
    }


def saving(planned: Sequence[GroupCost], holdout: Sequence[GroupCost]) -> Interval | None:
    """The interval is Welch's, on the logarithm of the ratio, which is closer to normal than the ratio is."""
    if min(len(planned), len(holdout)) < MIN_GROUPS:
        return None
    log_planned, planned_variance = jackknife(planned, math.log)
    log_holdout, holdout_variance = jackknife(holdout, math.log)
    log_ratio, variance = log_planned - log_holdout, planned_variance + holdout_variance
    margin = 0.0
    if spread := planned_variance**2 / (len(planned) - 1) + holdout_variance**2 / (len(holdout) - 1):
        margin = t_quantile(0.95, variance**2 / spread) * math.sqrt(variance)
    estimate, low, high = (1 - math.exp(log_ratio + offset) for offset in (0, margin, -margin))
    return {"estimate": estimate, "low": low, "high": high}


def _group_costs(subtotals: Sequence[Subtotal]) -> list[GroupCost]:
    added = sums_by(subtotals, "group").values()
    costs = (GroupCost(group["cost_nano"], group["cost_nano"] + group["saved_nano"]) for group in added)
    return [cost for cost in costs if cost.paid > 0 and cost.uncached > 0]


def _arm(subtotals: Sequence[Subtotal]) -> Arm:
    added = sums(subtotals)
    return {**counters.totals(added), "conversations": added["conversations"]}


def _in_dollars(share: Interval, paid: float) -> Interval:
    """With a saving of s, the calls would have cost paid / (1 - s) as sent, of which s was saved."""
    estimate, low, high = (paid * s / (1 - s) for s in (share["estimate"], share["low"], share["high"]))
    return {"estimate": estimate, "low": low, "high": high}
