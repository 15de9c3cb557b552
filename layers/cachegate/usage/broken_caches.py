"""Finds the workloads whose cache has broken, by comparing each with its own past week.

A check runs every five minutes. A workload's calls since the last one are the growth of its totals, so a call does
nothing for it. The check is poor if their hit rate is under three quarters of the usual one, and one cause's share of
them is up by 25 points. A workload is broken after three poor checks in a row for one cause, if its calls are too many
for that to be chance. It is not reported again until it has gone a day without a poor check.
"""

import math
import zlib
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable
from datetime import timedelta
from heapq import nlargest
from typing import NamedTuple

import msgspec

from cachegate.storage.table import Key, Put, Table
from cachegate.usage import counters, fixes, items
from cachegate.usage.subtotals import Reader, Subtotal

PAST_DAYS = 7
MAX_WORKLOADS = 500
"""Of a team's workloads, how many of the busiest are checked."""
_POOR_SHARE_OF_USUAL, _RISE_OF_CAUSE = 0.75, 0.25
_RISE_OF_UNFIXABLE_CAUSE = 0.75
"""Bedrock misses in spells that pass, and that a team can do nothing about."""
_POOR_CHECKS, _CHECKS_KEPT = 3, 5
_MIN_CALLS, _MIN_PAST_CALLS = 20, 100
_INDEPENDENT_CALLS = 25
"""Calls that are sent close together tend to share a fate, so those of one check count as at most so many."""
_EVIDENCE = 12
"""Independent calls at the usual hit rate would do as badly with a chance of at most e to the minus this."""
_MIN_SECONDS = 60
"""EventBridge may deliver an event twice."""
_NOT_A_FAULT = ("first-seen", "not-worth-caching", "holdout")
_CAUSE = "cause:"


class BrokenCache(NamedTuple):
    workload: str
    since: float
    cause: str
    hit_rate: float
    usual_hit_rate: float
    usd_a_day: float
    """How much more it costs than usual, if calls keep coming at their present rate."""


class _Workload(msgspec.Struct, array_like=True):
    today: dict[str, int] = {}
    """Its figures for the day of the last check, as they were then."""
    poor: list[tuple[float, dict[str, int]]] = []
    """For each of the latest checks that were poor: when its calls began, and their figures."""
    cause: str | None = None
    """Of those checks."""
    silent_until: float = 0


class _LastCheck(msgspec.Struct, array_like=True):
    time: float
    workloads: dict[str, _Workload]


def check(activity: Table, team: str, now: float, min_usd_a_day: float, report: Callable[[BrokenCache], None]) -> None:
    """The check is stored last, so a report that could not be sent is tried again by the next one."""
    key, today = Key(f"check#{team}"), items.day_of(now)
    item = items.read_item(activity, key)
    last = msgspec.msgpack.decode(zlib.decompress(item["check"]), type=_LastCheck) if item else _LastCheck(0, {})
    if now - last.time < _MIN_SECONDS:
        return
    week = Reader(activity, today - timedelta(PAST_DAYS), today, ("workload", "cause", "day")).read("usage", team)
    weeks, todays, latest = (_figures(week, since) for since in ("", f"{today}", f"{items.day_of(last.time)}"))
    checked = {}
    for name in nlargest(MAX_WORKLOADS, weeks, key=lambda name: weeks[name]["calls"]):
        checked[name] = workload = last.workloads.get(name) or _Workload()
        recent = latest[name]
        recent.subtract(workload.today)
        workload.today = todays[name]
        if item and recent["calls"] > 0:
            broken = _judge(name, workload, (last.time, recent), weeks[name], now)
            if broken and broken.usd_a_day >= min_usd_a_day:
                report(broken)
                workload.silent_until = now + items.DAY_SECONDS
    if checked:
        stored = {"v": items.FORMAT, "check": zlib.compress(msgspec.msgpack.encode(_LastCheck(now, checked)))}
        activity.write([Put(key, stored, int(now) + PAST_DAYS * items.DAY_SECONDS)])


def _figures(subtotals: Iterable[Subtotal], since: str) -> defaultdict[str, Counter[str]]:
    """By workload. Calls with new content are left out: a batch of new documents misses, and nothing has broken."""
    found = defaultdict[str, Counter[str]](Counter)
    for subtotal in subtotals:
        workload, cause, counts = subtotal.attributes["workload"], subtotal.attributes["cause"], subtotal.counts
        if subtotal.attributes["day"] < since or cause in _NOT_A_FAULT or workload == items.INFREQUENT:
            continue
        figures = found[workload]
        figures["calls"] += counts["metered"]
        figures["tokens"] += counters.prompt_tokens(counts)
        figures["read"] += counts["read"]
        figures["saved"] += counts["saved_nano"]
        if cause:
            figures[_CAUSE + cause] += counts["metered"]
        if cause in ("system-changed", "tools-changed"):
            figures.update(lost_tokens=counts["lost"], lost=counts["lost_nano"])
    return found


def _judge(
    name: str, workload: _Workload, recent: tuple[float, Counter[str]], week: Counter[str], now: float
) -> BrokenCache | None:
    """Adds the recent calls to the workload's poor checks, or ends those."""
    checks = [*workload.poor, recent][-_CHECKS_KEPT:]
    lately, usual, workload.poor = Counter[str](), week.copy(), []
    for _, figures in checks:
        lately.update(figures)
        usual.subtract(figures)
    if usual["calls"] < _MIN_PAST_CALLS:
        if not name.startswith(items.DERIVED_PREFIX):
            return None
        # Its name comes from its prompt, so the change that broke it may also have parted it from its past.
        usual = Counter(calls=lately["calls"], tokens=lately["tokens"])
        usual.update(read=lately["read"] + lately["lost_tokens"], saved=lately["saved"] + lately["lost"])
    cause = _new_cause(recent[1], usual)
    if not cause or _hit_rate(recent[1]) >= _POOR_SHARE_OF_USUAL * _hit_rate(usual):
        return None
    workload.poor, workload.cause = checks if cause == workload.cause else [recent], cause
    if now < workload.silent_until:
        workload.silent_until = now + items.DAY_SECONDS
        return None
    rate, usual_rate = _hit_rate(lately), _hit_rate(usual)
    calls = sum(min(figures["calls"], _INDEPENDENT_CALLS) for _, figures in checks)
    is_sure = calls >= _MIN_CALLS and calls * _divergence(rate, usual_rate) >= _EVIDENCE
    if len(workload.poor) < _POOR_CHECKS or not is_sure:
        return None
    since, extra_nano = checks[0][0], usual["saved"] * lately["tokens"] / usual["tokens"] - lately["saved"]
    usd_a_day = extra_nano / counters.NANO * items.DAY_SECONDS / (now - since)
    return BrokenCache(name, since, cause, rate, usual_rate, usd_a_day)


def _hit_rate(figures: Counter[str]) -> float:
    return figures["read"] / max(figures["tokens"], 1)


def _new_cause(figures: Counter[str], usual: Counter[str]) -> str | None:
    """The cause whose share of the calls has risen most, if it has risen by enough."""
    causes = (name for name in figures if name.startswith(_CAUSE))
    rises = ((figures[name] / figures["calls"] - usual[name] / usual["calls"], name) for name in causes)
    rise, name = max(rises, default=(0, ""))
    cause = name.removeprefix(_CAUSE)
    return cause if rise >= (_RISE_OF_CAUSE if cause in fixes.FIXABLE else _RISE_OF_UNFIXABLE_CAUSE) else None


def _divergence(rate: float, usual: float) -> float:
    """The exponent in Chernoff's bound, for each call. No workload is taken to hit more than 98% of the time."""
    usual = min(usual, 0.98)
    return sum(
        share * math.log(share / expected) for share, expected in ((rate, usual), (1 - rate, 1 - usual)) if share
    )
