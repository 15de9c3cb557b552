"""Prices a call. Its record, its budget charge, its metrics and a replay of it all take their dollars from here."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

from cachegate.planning.model import STANDARD_TIER, USUAL_RATIOS, Model
from cachegate.planning.prices import Rates, Usage

# A call of unknown price is still charged to its team's budget, or it would be a way round the budget.
CAUTIOUS_RATES = USUAL_RATIOS.times(15)
"""For a model with no price: $15 in and $75 out a million, as on Claude Opus 4.1."""
CAUTIOUS_FACTOR = 2
"""On a listed model's standard rates, for a tier or partition with no price. Priority is 1.75, and GovCloud 1.2."""


@dataclass(frozen=True, slots=True)
class CallPrice:
    """US dollars. None means that the price is not known."""

    charged_usd: float
    """What the budget is charged: the cost or, where that is not known, a cautious estimate of it."""
    cost_usd: float | None = None
    saved_usd: float | None = None
    lost_usd: float | None = None


def price_call(
    model: Model | None,
    iterations: Sequence[Usage],
    *,
    region: str | None = None,
    tier: str = STANDARD_TIER,
    lost_tokens: int = 0,
) -> CallPrice:
    """`iterations` has one entry for each time that the model ran, which is once unless it compacted its context.

    Each is priced alone, because the long-context rate goes by the size of one prompt. `model` is None where it is not
    known which model ran. `lost_tokens` are those that the first iteration should have read from the cache.
    """
    billed = [usage.each_token_once() for usage in iterations]
    priced = [(rates, usage) for usage in billed if model and (rates := model.rates(usage.prompt, region, tier))]
    if not priced:
        return CallPrice(sum(_cautious_rates(model, usage, region).cost(usage) for usage in billed))
    cost = sum(rates.cost(usage) for rates, usage in priced)
    saved = sum(rates.saving(usage) for rates, usage in priced)
    first_rates, first_usage = priced[0]
    return CallPrice(cost, cost, saved, first_rates.loss(first_usage, lost_tokens))


def _cautious_rates(model: Model | None, usage: Usage, region: str | None) -> Rates:
    if model is None or model.spec.price is None:
        return CAUTIOUS_RATES
    standard = model.rates(usage.prompt, region) or replace(model, id=model.name, profile=None).rates(usage.prompt)
    return standard.times(CAUTIOUS_FACTOR) if standard else CAUTIOUS_RATES
