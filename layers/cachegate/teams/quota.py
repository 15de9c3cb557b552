"""A team's allowed models, request rate and monthly budget.

An instance knows its own calls exactly, and learns of the others' from sharded counters that it reads in the
background. Its sum is never too high, so a limit may be overshot but no call is refused early.
"""

import math
import random
import threading
import time
from collections.abc import Sequence
from dataclasses import dataclass, field
from datetime import UTC, datetime
from functools import partial

from cachegate import logs
from cachegate.background import Refresh
from cachegate.errors import Forbidden, OverBudget, RateLimited
from cachegate.storage.table import Add, Clock, Item, Key, Table, TableError, Write
from cachegate.teams.authenticator import Caller
from cachegate.teams.directory import FORMAT, read_all

SHARDS = 8
SYNC_SECONDS = 1
FIRST_WAIT_SECONDS = 0.08
WARN_AT = 0.8
NANO = 10**9

_LIFETIMES = {"rate": 300, "spend": 62 * 86400}


@dataclass(slots=True)
class _Counter:
    """One team's requests in one minute, or its spending in one month."""

    kind: str
    team: str
    period: str
    own: int = 0
    reported: int = 0
    others: int = 0

    @property
    def total(self) -> int:
        return self.own + self.others

    def key(self, shard: int) -> Key:
        return Key(f"{self.kind}#{self.team}#{self.period}#{shard}")

    def report(self, now: float) -> list[Write]:
        count, self.reported = self.own - self.reported, self.own
        if not count:
            return []
        return [Add(self.key(random.randrange(SHARDS)), {"n": count}, {"v": FORMAT}, int(now) + _LIFETIMES[self.kind])]

    def merge(self, found: dict[Key, Item | None]) -> None:
        # Counters only grow, so a read that was late or partial never lowers what is known.
        shared = sum(item["n"] for shard in range(SHARDS) if (item := found.get(self.key(shard))))
        self.others = max(self.others, shared - self.reported)


@dataclass(slots=True)
class _TeamCounters:
    team: str
    by_kind: dict[str, _Counter] = field(default_factory=dict)
    first: Refresh | None = None
    latest: Refresh | None = None
    warned: tuple[str, float | None] | None = None
    """The month and the budget that this instance has logged a warning for."""

    def at(self, now: float) -> tuple[_Counter, _Counter]:
        """The counters for this minute's requests and this month's spending."""
        minute = time.strftime("%Y-%m-%dT%H:%M", time.gmtime(now))
        for kind, period in (("rate", minute), ("spend", minute[:7])):
            if kind not in self.by_kind or self.by_kind[kind].period != period:
                self.by_kind[kind] = _Counter(kind, self.team, period)
        return self.by_kind["rate"], self.by_kind["spend"]


class Quota:
    def __init__(self, activity: Table, clock: Clock = time.time) -> None:
        self._activity = activity
        self._clock = clock
        self._lock = threading.Lock()
        self._teams: dict[str, _TeamCounters] = {}

    def admit(self, caller: Caller, model_ids: Sequence[str]) -> str | None:
        """Count the call or refuse it. `model_ids` is the id as called, then what it resolves to, or empty.

        Returns a warning for a header once most of the budget is spent.
        """
        check_model(caller, model_ids)
        limits = caller.limits
        if limits.requests_per_minute is None and limits.monthly_budget_usd is None:
            return None
        # Without this wait, each new instance would serve one call to a team that has spent its budget.
        with self._lock:
            counters = self._counters(caller.team)
            first = counters.first = counters.first or self._start_sync(counters, self._clock())
        first.wait(FIRST_WAIT_SECONDS)
        with self._lock:
            now = self._clock()
            rate, spend = counters.at(now)
            try:
                warning = _check_budget(caller, spend.total, now)
                if warning and counters.warned != (budget := (spend.period, limits.monthly_budget_usd)):
                    counters.warned = budget  # Few callers look at a reply's headers, so the operator is told too.
                    logs.warning("A team has spent most of its budget", team=caller.team, detail=warning)
                if limits.requests_per_minute is not None:
                    _check_rate(caller.team, limits.requests_per_minute, rate.total, now)
                    rate.own += 1
                return warning
            finally:
                latest = counters.latest or first
                # The first read came before the first call was counted, and on Lambda the next may be minutes away.
                unreported = counters.latest is None and rate.own > rate.reported
                if (unreported or abs(now - latest.began) >= SYNC_SECONDS) and not latest.is_running(now):
                    counters.latest = self._start_sync(counters, now)

    def confirm(self, caller: Caller) -> None:
        """Refuse an admitted call after all, by what has been learned while it was planned. Waits for nothing.

        A Lambda instance reads only during a call, so `admit` goes by what was true when its previous call began.
        """
        limits = caller.limits
        if limits.requests_per_minute is None and limits.monthly_budget_usd is None:
            return
        with self._lock:
            now = self._clock()
            rate, spend = self._counters(caller.team).at(now)
            _check_budget(caller, spend.total, now)
            if limits.requests_per_minute is not None:
                _check_rate(caller.team, limits.requests_per_minute, rate.others, now)

    def charge(self, caller: Caller, cost_usd: float | None, began: float | None = None) -> list[Write]:
        """Spending is counted with or without a budget, so that one set in mid-month starts from the true figure.

        It goes to the month in which the call `began`, as the call's totals do.
        """
        with self._lock:
            now = self._clock()
            rate, spend = self._counters(caller.team).at(now)
            if began is not None and (then := _TeamCounters(caller.team).at(began)[1]).period != spend.period:
                spend = then
            spend.own += max(0, round((cost_usd or 0) * NANO))
            return rate.report(now) + spend.report(now)

    def budget_used_percent(self, caller: Caller) -> float | None:
        """As far as this instance knows, or None for a team with no budget. Calls are refused from 100."""
        if (budget := caller.limits.monthly_budget_usd) is None:
            return None
        with self._lock:
            _, spend = self._counters(caller.team).at(self._clock())
        limit = round(budget * NANO)
        # Rounded down, so that an alarm does not fire before its threshold is reached.
        return 10_000 * spend.total // limit / 100 if limit else 100.0

    def _counters(self, team: str) -> _TeamCounters:
        return self._teams.setdefault(team, _TeamCounters(team))

    def _start_sync(self, counters: _TeamCounters, now: float) -> Refresh:
        return Refresh(partial(self._sync, counters), now, "A team's counters could not be read or written")

    def _sync(self, counters: _TeamCounters) -> None:
        with self._lock:
            rate, spend = counters.at(self._clock())
        found = self._activity.get([counter.key(shard) for counter in (rate, spend) for shard in range(SHARDS)])
        with self._lock:
            rate.merge(found)
            spend.merge(found)
            # Reported now, because a long stream is not charged until its minute is over.
            writes = rate.report(self._clock())
        try:
            if writes:
                self._activity.write(writes)
        except TableError as error:
            with self._lock:  # So it is reported again, with the next charge or read.
                rate.reported -= sum(add.counts["n"] for add in error.unapplied)
            raise


def spent_usd(activity: Table, team: str, now: float) -> float:
    """What counts against this month's budget."""
    _, spend = _TeamCounters(team).at(now)
    items = read_all(activity, [spend.key(shard) for shard in range(SHARDS)])
    return sum(int(item["n"]) for item in items if item) / NANO


def check_model(caller: Caller, model_ids: Sequence[str]) -> None:
    if model_ids and not caller.may_call(model_ids):
        allowed = caller.limits.models
        raise Forbidden(
            f"The team {caller.team} may not call {model_ids[0][:200]!a}. Use one of {', '.join(allowed)}, "
            "or ask the gateway's operator to allow it."
        )


def _check_rate(team: str, limit: int, count: int, now: float) -> None:
    if count >= limit:
        wait = math.ceil(60 - now % 60)
        raise RateLimited(
            f"The team {team} has reached its limit of {limit:,} requests a minute. Try again in {wait} s, "
            "or ask the gateway's operator to raise it.",
            wait,
        )


def _check_budget(caller: Caller, spent_nano: int, now: float) -> str | None:
    budget = caller.limits.monthly_budget_usd
    if budget is None or spent_nano < round(WARN_AT * budget * NANO):
        return None
    state = (
        f"The team {caller.team} has spent {_dollars(spent_nano / NANO)} of its monthly budget of {_dollars(budget)}."
    )
    if spent_nano < round(budget * NANO):
        return f"{state} Calls will be refused once it is all spent."
    today = datetime.fromtimestamp(now, UTC)
    renewal = f"{today.year + today.month // 12}-{today.month % 12 + 1:02}-01"
    raise OverBudget(f"{state} Ask the gateway's operator to raise it, or wait until {renewal} (UTC).")


def _dollars(amount: float) -> str:
    return f"${amount:,.{2 if amount >= 1 else 4}f}"
