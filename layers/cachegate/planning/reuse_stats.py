"""How often a workload's blocks are sent again, and after how long.

Each group of blocks has two rates, weighted by tokens: the share of blocks that come back within five minutes,
and the share of the others that come back within the hour. They are facts about the traffic, so they are learned
whether or not anything was cached, and they hold at any model's prices.

A block counts against a rate only when its window has closed, and its return is credited to the minute in which it was
sent. A burst of first turns therefore does not look like traffic that never returns.

A workload's first hour would then pass before 1h could be judged. Until it has, the rate at which idle tools and system
prompts come back is taken to hold for the rest of their hour, since unrelated callers share them. That is not so of
messages: the longer a conversation has been idle, the more likely it has ended.
"""

from collections.abc import Iterable
from itertools import accumulate
from typing import NamedTuple

from msgspec import Struct, field

from cachegate.planning.groups import is_in_head, is_opening
from cachegate.planning.model import TTL_SECONDS

SOON, LATER = TTL_SECONDS["5m"], TTL_SECONDS["1h"]
_MINUTE, _QUARTER = 60, 900

HALF_LIFE = 50
"""Past observations lose half their weight over this many later ones of the same group."""

# The rates assumed of a group that has not been observed, and how many observations each is worth. At Claude's prices,
# caching stops after about eight blocks in a row went unused, and 1h is not used until something has returned late.
_SOON_PRIOR, _SOON_WEIGHT = 0.65, 4
_LATER_PRIOR, _LATER_WEIGHT = 0.25, 2
_MISS_WEIGHT, _LEAST_MISS_WEIGHT = 20, 2
"""The provider's miss rate starts from 0, as if this many reads had hit."""
_MOST_A_SLOT = 25
"""Calls that come together tend to have the same fate, so a burst counts for no more observations than this."""
_PAST_WEIGHT = 8
"""The most observations that the closed slots are worth against open ones which show that reuse has begun."""
_SHORTEST_GAP, _LONGEST_GAP = 15, 90
"""Most blocks that come back soon do so between these ages, as a person reads an answer and writes again."""
_IDLE_SECONDS = 120
"""A block that has gone unsent for this long is no longer part of a quick exchange."""
_IDLE_RETURNS_WEIGHT = 0.3
"""How many returns of idle blocks the prior is worth. It is low, so that the second one or so brings in 1h."""
_WELL_OBSERVED_HOURS = 8
"""How many blocks must have had their whole hour to return before a group's late returns count as known."""


class SentTokens(NamedTuple):
    group: str
    time: float
    tokens: int


class ReturnedTokens(NamedTuple):
    """Blocks that were sent at `time` in `group` were sent again `gap` seconds later."""

    group: str
    time: float
    tokens: int
    gap: float
    from_warm_up: bool = False


class Observation(NamedTuple):
    """What one call adds to the statistics."""

    time: float
    sent: list[SentTokens]
    returned: list[ReturnedTokens]
    provider_missed: bool | None
    """None when no entry was believed to be live."""
    cost: float = 0
    """As sent, in tokens at the input rate."""
    saved: float = 0
    """Against that."""


class ReuseOdds(NamedTuple):
    """The chances that a block is next sent within five minutes, and after five minutes but within the hour."""

    soon: float
    later: float

    @property
    def later_rate(self) -> float:
        """The chance that it is sent within the hour, given that it was not within five minutes."""
        return self.later / (1 - self.soon) if self.soon < 1 else _LATER_PRIOR


class ReturnCounts(Struct, array_like=True):
    """`count` observations sent `tokens` tokens, of which `returned` were sent again."""

    count: float = 0
    tokens: float = 0
    returned: float = 0

    def __add__(self, other: "ReturnCounts") -> "ReturnCounts":
        return ReturnCounts(self.count + other.count, self.tokens + other.tokens, self.returned + other.returned)

    def times(self, factor: float) -> "ReturnCounts":
        return ReturnCounts(self.count * factor, self.tokens * factor, self.returned * factor)

    def then(self, newer: "ReturnCounts") -> "ReturnCounts":
        """These counts, decayed by the newer ones and added to them."""
        newer = newer.times(_MOST_A_SLOT / max(newer.count, _MOST_A_SLOT))
        return self.times(0.5 ** (newer.count / HALF_LIFE)) + newer

    def rate(self, prior: float, weight: float) -> float:
        """The share that returned, averaged with a prior that is worth `weight` observations."""
        seen = min(self.returned / self.tokens, 1) if self.tokens else 0
        return (seen * self.count + prior * weight) / (self.count + weight)

    def remainder(self) -> "ReturnCounts":
        """The blocks that did not return."""
        tokens = max(self.tokens - self.returned, 0)
        return ReturnCounts(self.count * tokens / self.tokens, tokens) if tokens else ReturnCounts()


class ReturnWindow(Struct, array_like=True):
    """Returns within five minutes, or within the hour. A slot is open until its blocks have had that long."""

    closed: ReturnCounts = field(default_factory=ReturnCounts)
    open: dict[int, ReturnCounts] = {}
    """By the start of the slot in which the blocks were sent."""

    def add(self, slot: int, counts: ReturnCounts) -> None:
        self.open[slot] = self.open.get(slot, ReturnCounts()) + counts

    def close(self, before: float) -> list[tuple[int, ReturnCounts]]:
        due = [(slot, self.open.pop(slot)) for slot in sorted(self.open) if slot < before]
        for _, counts in due:
            self.closed = self.closed.then(counts)
        return due


class GroupStats(Struct, array_like=True):
    soon: ReturnWindow = field(default_factory=ReturnWindow)
    later: ReturnWindow = field(default_factory=ReturnWindow)
    since: float = 0
    """When the group was first sent."""
    idle_returns: float = 0
    """Tokens that have come back after being idle. Only the head's groups count them."""

    # Open slots can only gain returns, so they give a lower bound: more reuse shows at once, less only in time.

    def soon_rate(self, prior: float, now: float | None = None) -> float:
        """With `now`, a group that has no closed slot yet is judged by its open ones."""
        past = self.soon.closed.rate(prior, _SOON_WEIGHT)
        if now and not self.soon.closed.count:
            past = min(past, self._aged(now).rate(prior, _SOON_WEIGHT))
        weight = min(self.soon.closed.count + _SOON_WEIGHT, _PAST_WEIGHT)
        return max(past, sum(self.soon.open.values(), ReturnCounts()).rate(past, weight))

    def later_rate(self, prior: float, now: float) -> float:
        if self.idle_returns and now - self.since < LATER + _QUARTER:
            prior = max(prior, self._idle_rate(now))
        # The newest slots have had no time to return, so the bound is taken without them too.
        oldest_first = (counts for _, counts in sorted(self.later.open.items()) if counts.tokens)
        so_far = accumulate(oldest_first, initial=self.later.closed)
        return max(counts.rate(prior, _LATER_WEIGHT) for counts in so_far)

    def _aged(self, now: float) -> ReturnCounts:
        """The open slots, with each block counted by the chance that it would be back by now, if it ever comes back."""
        aged = ReturnCounts()
        for slot, counts in self.soon.open.items():
            middle = (max(slot, self.since) + min(slot + _MINUTE, now)) / 2
            share = min(max(now - middle - _SHORTEST_GAP, 0) / (_LONGEST_GAP - _SHORTEST_GAP), 1)
            aged += ReturnCounts(counts.count * share, counts.tokens * share, counts.returned)
        return aged

    def _idle_rate(self, now: float) -> float:
        """The chance that an idle block returns within the hour, if idle blocks return at a steady rate.

        That rate has a gamma prior of `a` returns in `b` seconds. After `n` returns in `t` seconds of idle time, the
        chance of none in a further `h` seconds is (1 + h / (b + t)) ** -(a + n).
        """
        sent = sum([*self.soon.open.values(), self.soon.closed], ReturnCounts())
        idle_time = 0.0
        for slot, counts in self.soon.open.items():
            idle_time += max(counts.tokens - counts.returned, 0) * max(now - slot - _MINUTE / 2 - _IDLE_SECONDS, 0)
        for slot, counts in self.later.open.items():
            middle = (max(slot, self.since) + min(slot + _QUARTER, now - SOON - _MINUTE)) / 2
            # Those that have returned were idle for half of the time, on average.
            idle_time += max(counts.tokens - counts.returned / 2, 0) * (now - middle - _IDLE_SECONDS)
        blocks_a_token, horizon = sent.count / max(sent.tokens, 1), LATER - SOON
        a, n, t = _IDLE_RETURNS_WEIGHT, self.idle_returns * blocks_a_token, idle_time * blocks_a_token
        b = horizon / ((1 - _LATER_PRIOR) ** (-1 / a) - 1)  # So that with no idle time the chance is the prior's.
        return float(1 - (1 + horizon / (b + t)) ** -(a + n))


class ReuseStats(Struct, array_like=True):
    groups: dict[str, GroupStats] = {}
    misses: ReturnCounts = field(default_factory=ReturnCounts)
    """Reads that were due, with those that the provider missed as `returned`."""
    calls: dict[int, int] = {}
    """By minute, for the last two."""
    total_calls: int = 0
    updated: float = 0
    unused: list[bytes] = []
    """Keeps a place in the stored array."""
    costs: ReturnCounts = field(default_factory=ReturnCounts)
    """Of recent calls as sent."""
    saved: float = 0

    def add(self, observations: Iterable[Observation], now: float) -> None:
        self.updated = now
        for seen in observations:
            self.total_calls += 1
            self.saved += seen.saved
            if seen.cost:
                self.costs = self.costs.then(ReturnCounts(1, seen.cost))
            self.calls[_slot(seen.time, _MINUTE)] = self.calls.get(_slot(seen.time, _MINUTE), 0) + 1
            for sent in seen.sent:
                self._group(sent.group, sent.time).soon.add(_slot(sent.time, _MINUTE), ReturnCounts(1, sent.tokens))
            for returned in seen.returned:
                stats = self._group(returned.group, returned.time)
                if returned.gap > _IDLE_SECONDS and is_in_head(returned.group):
                    stats.idle_returns += returned.tokens
                window, width = (stats.soon, _MINUTE) if returned.gap <= SOON else (stats.later, _QUARTER)
                window.add(_slot(returned.time, width), ReturnCounts(returned=returned.tokens))
            if seen.provider_missed is not None:
                self.misses = self.misses.then(ReturnCounts(1, 1, seen.provider_missed))
        self.calls = {minute: count for minute, count in self.calls.items() if minute > now - 2 * _MINUTE}
        for stats in self.groups.values():
            for minute, counts in stats.soon.close(now - SOON - _MINUTE):
                stats.later.add(_slot(minute, _QUARTER), counts.remainder())
            stats.later.close(now - LATER - _QUARTER)

    def estimates(self, priors: "ReuseEstimates") -> "ReuseEstimates":
        """Each group starts from the odds in `priors`."""
        odds = dict(priors.by_group)
        for group, stats in self.groups.items():
            prior = priors.odds(group)
            soon = stats.soon_rate(prior.soon, self.updated if is_opening(group) else None)
            later = stats.later_rate(prior.later_rate, self.updated)
            odds[group] = ReuseOdds(soon, (1 - soon) * later)
        return ReuseEstimates(
            odds,
            miss_rate=self.misses.rate(0, _MISS_WEIGHT),
            well_observed=frozenset(
                group
                for group, stats in self.groups.items()
                if stats.later.closed.count >= _WELL_OBSERVED_HOURS or stats.soon.closed.count >= HALF_LIFE
            ),
            calls_a_minute=max(self.calls.values(), default=0),
            total_calls=self.total_calls,
            mean_cost=self.costs.tokens / self.costs.count if self.costs.count else 0,
            saved=self.saved,
            missed_share=self.misses.rate(0, _LEAST_MISS_WEIGHT),
        )

    def _group(self, group: str, time: float) -> GroupStats:
        return self.groups.setdefault(group, GroupStats(since=time))


class ReuseEstimates(NamedTuple):
    """What the planner takes from the statistics."""

    by_group: dict[str, ReuseOdds]
    miss_rate: float = 0
    well_observed: frozenset[str] = frozenset()
    """Groups seen often enough to overrule a caller who asks for an hour."""
    calls_a_minute: int = 0
    total_calls: int = 0
    mean_cost: float = 0
    """Of a call as sent, in tokens at the input rate."""
    saved: float = 0
    """By all calls, against their cost as sent."""
    missed_share: float = 0
    """As `miss_rate`, but quick to believe in misses, so that a cache which never hits counts against the allowance."""

    def odds(self, group: str) -> ReuseOdds:
        return self.by_group.get(group, _UNSEEN)

    def after_pause(self, group: str) -> "ReuseEstimates":
        """For tools or a system block that has just come back after a pause.

        Until its own group is well observed, it is taken to be at least as likely to do so again as a new block is to
        do so once. New blocks come first, so their rate is known sooner.
        """
        if group in self.well_observed:
            return self
        own, new = self.odds(group), self.odds(f"new {group}")
        odds = ReuseOdds(own.soon, (1 - own.soon) * max(own.later_rate, new.later_rate))
        return self._replace(by_group=self.by_group | {group: odds})


_UNSEEN = ReuseOdds(_SOON_PRIOR, (1 - _SOON_PRIOR) * _LATER_PRIOR)
NO_ESTIMATES = ReuseEstimates({})


def _slot(time: float, width: int) -> int:
    return int(time // width * width)
