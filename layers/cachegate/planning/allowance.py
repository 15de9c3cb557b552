"""How much a workload may risk on its cache, and what one plan risks.

A call that costs more than it would have as sent adds the difference to its workload's *debt*, and one that costs less
pays the debt off. The planner adds writes of its own only while the debt is under the *allowance*. Nothing is banked
beyond one call's saving, so a good record does not let a new batch lose more.

Leaving out a write that the caller asked for is a risk of the opposite kind: it saves now, and loses if the content
comes back. That risk is taken only out of what the workload has already saved.

Amounts are in tokens at the model's input rate.
"""

import math
from collections.abc import Sequence
from typing import NamedTuple, Self

from cachegate.planning.model import USUAL_RATIOS, ModelSpec
from cachegate.planning.options import Ttl
from cachegate.planning.points import CLEARLY_SHORT, Point, billed
from cachegate.planning.prices import MILLION, Rates, Usage
from cachegate.planning.reuse_stats import SOON, ReuseEstimates

_FEWEST_CALLS, _MOST_CALLS, _TOKENS = 8, 17, 40_000
"""A new workload is allowed the premium on so many tokens, but on no fewer and no more of its average calls. What it
saves raises that to the most, and to twice the most for content that has come back."""
_NEW_CONTENT_SHARE, _DEBT_STEP = 0.8, 1.2
FORGIVEN_SHARE = 1 / 64
"""Of a refused write's premium, so that one in so many is tried again, in case the traffic has changed."""


class Allowance(NamedTuple):
    new: int
    """The debt up to which content is written on its first use."""
    returned: int
    """The same for content that has come back. It is higher, so that a batch does not keep a chat from being cached."""
    forgone: int
    """What may be lost on the caller's writes that are left out in one TTL. Two such periods can be open at once, or
    more where a short entry lives longer."""

    @classmethod
    def of(cls, estimates: ReuseEstimates, own_cost: float, ttl: Ttl | None, life: int = SOON) -> Self:
        """`own_cost` is this call's cost as sent. A caller who asks for 1h is allowed as many writes as at 5m."""
        mean = estimates.mean_cost or min(own_cost, _TOKENS / _FEWEST_CALLS)
        premium = (USUAL_RATIOS.write_1h if ttl == "1h" else USUAL_RATIOS.write_5m) - 1
        most, saved = premium * _MOST_CALLS * mean, max(estimates.saved, 0)
        unearned = premium * max(_TOKENS, _FEWEST_CALLS * mean)
        first = min(unearned, most)
        new, returned = min(first + saved, most) * _NEW_CONTENT_SHARE, min(first + saved, 2 * most)
        returned = max(returned, min(unearned, premium * _MOST_CALLS * own_cost))  # Tiny calls pull the mean down.
        return cls(round(new), round(returned), round((estimates.saved + first / 2) / (1 + life / SOON)))

    def for_returned(self, debt: int, stake: int) -> int:
        """The debt under which content that has come back may add this stake.

        A debt far past the allowance was run up by larger calls, and smaller ones that never wrote could never pay it
        off. So they may raise it to the next of some fixed steps.
        """
        if debt <= self.returned + 2 * stake:
            return self.returned
        return int(_DEBT_STEP ** (math.floor(math.log(debt, _DEBT_STEP)) + 1)) - stake

    def is_outsized(self, usage: Usage, ratios: Rates) -> bool:
        """Whether one 1h write would by itself risk twice the allowance. At 5m it risks a quarter as much."""
        return usage.write_1h * (ratios.write_1h - 1) > 2 * self.returned


def cost(usage: Usage, ratios: Rates) -> float:
    """Of the prompt alone."""
    return ratios.cost(usage) * MILLION - usage.output * ratios.output


def expected(sizes: Sequence[int], spec: ModelSpec, points: Sequence[Point], read_end: int) -> Usage:
    """The counts that these points should get. One that may be long enough to cache is taken to be."""
    return billed(sizes, [one for one in points if sizes[one.position] >= spec.minimum * CLEARLY_SHORT], read_end)


def forgone(ours: Usage, as_sent: Usage, ratios: Rates) -> dict[Ttl, int]:
    """By TTL, what a later call loses if it sends again what the caller would have written and we do not."""
    hour = min(as_sent.write_1h, as_sent.read + as_sent.write_1h - ours.read - ours.write_1h)
    short = min(as_sent.write_5m, ours.input - as_sent.input)
    short_loss, hour_loss = short * (ratios.write_5m - ratios.read), hour * (ratios.write_1h - ratios.read)
    return {"5m": round(short_loss), "1h": round(hour_loss)}
