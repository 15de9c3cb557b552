"""Compares a canary with its label's version, on the calls that were made while the prompt had a canary.

Each measure is a ratio of two sums, such as dollars over calls. Traffic differs from day to day, and a canary's share
is often raised as it goes, so the label's days are weighted to match the canary's.

The canary is worse if a measure's whole interval is on the wrong side, by more than the measure's tolerance. The levels
are chosen so that two equal versions are called worse at most 4.5% of the time: 2.5% shared among the scores, and 0.5%
for each other measure.
"""

import math
from collections import Counter, defaultdict
from collections.abc import Callable, Sequence
from datetime import date
from itertools import chain
from typing import NamedTuple

from cachegate.storage.table import Table
from cachegate.usage import counters, items, scores
from cachegate.usage.intervals import MIN_GROUPS, jackknife, t_quantile
from cachegate.usage.subtotals import Reader, Subtotal, grouped, sums, sums_by
from cachegate.usage.views import Interval, MeasureView, Unit, Verdict, VersionComparison

CAVEATS = [
    "A small canary is colder: its cache entries expire more often than they will once it has all the traffic.",
    "Conversations that began before the canary stay on the label's version, and later turns tend to cost more.",
    "The intervals allow for one look. Asking again and again until the answer changes makes a wrong one likelier.",
]

Sides = Sequence[list[Subtotal]]
"""The current version's subtotals, and the canary's."""
Groups = list[tuple[float, float]]
"""A measure's part and whole, for each group of conversations."""


class Versions(NamedTuple):
    prompt: str
    current: int
    canary: int


class Measure(NamedTuple):
    name: str
    title: str
    unit: Unit
    part_and_whole: Callable[[Counter[str]], tuple[float, float]]
    higher_is_better: bool = False
    tolerance: float = 0
    """As a share of the label's figure. With enough calls, even the cost of one more sentence would be certain."""
    confidence: float = 0.99


def _milliseconds_and_calls(added: Counter[str]) -> tuple[float, int]:
    microseconds, calls = counters.first_byte_us_and_calls(added)
    return microseconds / 1000, calls


_MEASURES = [
    Measure("cost", "Cost a call", "usd", lambda n: (n["cost_nano"] / counters.NANO, n["priced"]), tolerance=0.1),
    Measure("hitRate", "Hit rate", "share", lambda n: (n["read"], counters.prompt_tokens(n)), True, tolerance=0.1),
    Measure("errors", "Errors", "share", lambda n: (n["errors"], n["requests"])),
    Measure("firstByteMs", "First byte", "ms", _milliseconds_and_calls, tolerance=0.1),
]


def compare(
    activity: Table, team: str, versions: Versions, since: date, until: date, score_names: Sequence[str] = ()
) -> VersionComparison:
    reader = Reader(activity, since, until, ("prompt", "version", "day", "group", "score"))

    def sides(series: items.Series) -> Sides:
        in_groups = (each for each in reader.read(series, team) if each.attributes["group"] is not None)
        by_version = grouped(in_groups, lambda each: (each["prompt"], each["version"]))
        return [by_version.get((versions.prompt, version), []) for version in (versions.current, versions.canary)]

    return judge(versions, sides("usage"), sides("scores"), score_names)


def judge(versions: Versions, calls: Sides, scored: Sides, score_names: Sequence[str] = ()) -> VersionComparison:
    """Without `score_names`, all of their scores are compared, and one with too few calls is let pass."""
    current, canary = calls
    days = sorted(sums_by(current, "day").keys() & sums_by(canary, "day").keys())
    measures = [_compared(measure, current, canary) for measure in _MEASURES]
    names = list(dict.fromkeys(score_names)) or list(scores.means(chain(*scored)))
    for name in names:
        score = Measure(f"score:{name}", name, "score", scores.sum_and_count, True, confidence=1 - 0.05 / len(names))
        named = ([each for each in side if each.attributes["score"] == name] for side in scored)
        measures.append(_compared(score, *named))

    needed = {"errors", *(f"score:{name}" for name in score_names)}  # Every call counts towards the errors.
    verdicts = {each["verdict"] for each in measures if each["verdict"] == "worse" or each["name"] in needed}
    requests = [sums(each for each in side if each.attributes["day"] in days)["requests"] for side in calls]
    return {
        "days": days,
        "verdict": "worse" if "worse" in verdicts else "too-few" if "too-few" in verdicts else "no-worse",
        "current": {"version": versions.current, "requests": requests[0]},
        "canary": {"version": versions.canary, "requests": requests[1]},
        "measures": measures,
        "caveats": CAVEATS,
    }


def _compared(measure: Measure, current: list[Subtotal], canary: list[Subtotal]) -> MeasureView:
    current_days, canary_days = (
        {day: whole for day, added in sums_by(side, "day").items() if (whole := measure.part_and_whole(added)[1])}
        for side in (current, canary)
    )
    weights = {day: canary_days[day] / whole for day, whole in current_days.items() if day in canary_days}
    sides = _groups(measure, current, weights), _groups(measure, canary, dict.fromkeys(weights, 1))
    figures = [sum(part for part, _ in side) / sum(whole for _, whole in side) if side else None for side in sides]
    difference = None
    if min(map(len, sides)) >= MIN_GROUPS:
        sizes = [sum(days[day] for day in weights) for days in (current_days, canary_days)]
        difference = _difference(sides, sizes, measure)
    return {
        "name": measure.name,
        "title": measure.title,
        "unit": measure.unit,
        "current": figures[0],
        "canary": figures[1],
        "difference": difference,
        "confidence": measure.confidence,
        "verdict": _verdict(measure, difference, figures[0] or 0) if difference else "too-few",
    }


def _groups(measure: Measure, side: list[Subtotal], weights: dict[str, float]) -> Groups:
    parts, wholes = defaultdict[int, float](float), defaultdict[int, float](float)
    for subtotal in side:
        part, whole = measure.part_and_whole(sums([subtotal]))
        group, weight = subtotal.attributes["group"], weights.get(subtotal.attributes["day"], 0)
        parts[group] += weight * part
        wholes[group] += weight * whole
    return [(parts[group], whole) for group, whole in wholes.items() if whole]


def _difference(sides: Sequence[Groups], sizes: Sequence[float], measure: Measure) -> Interval:
    """A small side may not yet have met a rare value, such as an error, and would look steadier than it is.

    So each side's calls are taken to vary at least as much as both sides' do, and a share as if one call had differed.
    """
    (current, canary), variances = zip(*map(jackknife, sides), strict=True)
    pooled = sum(variance * size**2 for variance, size in zip(variances, sizes, strict=True))
    least = max(pooled, measure.unit == "share") / sum(sizes)
    variance = sum(max(own, least / size) for own, size in zip(variances, sizes, strict=True))
    margin = t_quantile(measure.confidence, min(map(len, sides)) - 1) * math.sqrt(variance)
    estimate = round(canary - current, 12)  # Weighting leaves two equal figures a rounding error apart.
    return {"estimate": estimate, "low": estimate - margin, "high": estimate + margin}


def _verdict(measure: Measure, difference: Interval, current: float) -> Verdict:
    sign = 1 if measure.higher_is_better else -1
    least_gain, most_gain = sorted((sign * difference["low"], sign * difference["high"]))
    return "worse" if most_gain < -measure.tolerance * abs(current) else "better" if least_gain > 0 else "no-worse"
