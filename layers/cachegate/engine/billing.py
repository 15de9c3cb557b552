"""What Bedrock billed a call for: its counts and its tier, from the reply and, where that is silent, the request."""

import math
import re
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import replace
from typing import Any, NamedTuple

from cachegate.dialects.replies import LATENCY_HEADER, TIER_HEADER, Meter
from cachegate.dialects.request import dig
from cachegate.engine.call import Call
from cachegate.engine.estimate import cautious_usage
from cachegate.errors import Invalid
from cachegate.jsontext import loads
from cachegate.planning.model import STANDARD_TIER, Model
from cachegate.planning.prices import Usage
from cachegate.planning.pricing import CallPrice, price_call

_STANDARD = (None, STANDARD_TIER, "standard")
# A tier's name is stored, and a request's is the caller's text, so any other is recorded as `other`.
_TIERS = ("priority", "flex", "reserved", "ultrafast", "optimized", "fast")
_GUARDRAIL_HEADER = "x-amzn-bedrock-guardrailidentifier"
_MEDIA_FIELD = re.compile(rb'"(inputImage|image|video|audio)"\s*:')
_DOCUMENTS_A_QUERY, _MOST_IMAGES = 100, 5
_BILLED_TOOLS = ("web_search", "code_execution", "code_interpreter", "image_generation", "file_search")
# A prompt that is reported as this many times its estimated size has probably been counted twice.
_COUNTED_TWICE_RATIO = 1.5


class Billable(NamedTuple):
    """All that a call's price depends on."""

    model: Model | None
    """None if a model other than the one that was called did some of the work."""
    region: str
    tier: str
    iterations: list[Usage]
    total: Usage
    fees_left_out: tuple[str, ...]
    units: int
    """How many images or queries the request asks for, or else 1."""

    def price(self, lost_tokens: int = 0) -> CallPrice:
        """A budget is also charged the model's other fees, and for no tokens if those fees are all that it bills."""
        price = price_call(self.model, self.iterations, region=self.region, tier=self.tier, lost_tokens=lost_tokens)
        if not (self.model and self.model.spec.other_fees):
            return price
        fees = self.units * sum(self.model.spec.other_fees.get(name, 0) for name in self.fees_left_out)
        return replace(price, charged_usd=fees + (0 if _is_billed_by_unit(self.model) else price.charged_usd))

    def premium(self, writes: Usage) -> float | None:
        """What these writes cost beyond the input rate. Where they cost less, as on Nova, nothing can be wasted."""
        rates = self.model and self.model.rates(writes.prompt, self.region, self.tier)
        return -rates.for_planning().saving(writes) if rates else None

    def with_first(self, usage: Usage) -> "Billable":
        return self._replace(iterations=[usage, *self.iterations[1:]])


def bill_of(call: Call, meter: Meter, region: str, headers: Mapping[str, str]) -> Billable | None:
    """None if Bedrock reported no counts. Where the rate rests on an assumption, the total is marked uncertain."""
    if not meter.iterations:
        return None
    iterations = meter.iterations if meter.ttls_reported else [_with_ttls(usage, call) for usage in meter.iterations]
    total, (tier, tier_assumed) = sum(iterations, Usage()), _tier(call, meter, headers)
    if tier_assumed or call.model.lacks_price_in(region) or _looks_counted_twice(total, call):
        total = replace(total, uncertain=True)
    model = None if meter.other_models else call.model
    return Billable(model, region, tier, iterations, total, _fees(call, meter, headers), _units(call))


def estimate_usd(call: Call, meter: Meter, region: str, headers: Mapping[str, str]) -> float:
    """The most that one attempt is likely to cost."""
    usage, (tier, _) = cautious_usage(call), _tier(call, meter, headers)
    billable = Billable(call.model, region, tier, [usage], usage, _fees(call, meter, headers), _units(call))
    return billable.price().charged_usd


def _is_billed_by_unit(model: Model) -> bool:
    """By units that a request shows. It does not show how long its media is, so there cautious token rates stand in."""
    return model.spec.price is None and not model.spec.other_fees.keys().isdisjoint({"image", "query"})


def _units(call: Call) -> int:
    if not _is_billed_by_unit(call.model):
        return 1
    body = None
    with suppress(Invalid):
        body = loads(call.body)
    if isinstance(documents := dig(body, "documents"), list):
        return max(math.ceil(len(documents) / _DOCUMENTS_A_QUERY), 1)
    images = dig(body, "imageGenerationConfig", "numberOfImages")
    return min(max(images, 1), _MOST_IMAGES) if isinstance(images, int) else 1


def _fees(call: Call, meter: Meter, headers: Mapping[str, str]) -> tuple[str, ...]:
    """What Bedrock may bill besides tokens. Replies seldom give the units, so these are named and not priced."""
    # Of the bodies that are not planned, only Converse's has this field, and it is not worth parsing all for.
    guarded = call.plan_input.guarded if call.plan_input else b'"guardrailConfig"' in call.body
    body = call.plan_input and call.plan_input.body
    tools = dig(body, "toolConfig", "tools") or dig(body, "tools")
    offers_one = isinstance(tools, list) and any(map(_is_billed_tool, tools))
    fees = {"guardrail": guarded or _GUARDRAIL_HEADER in headers, "server-tool": offers_one or meter.used_server_tool}
    if (spec := call.model.spec).other_fees:  # A model that has a price for tokens bills text by them alone.
        fees |= dict.fromkeys(spec.other_fees, spec.price is None or bool(_MEDIA_FIELD.search(call.body)))
    return tuple(name for name, applies in fees.items() if applies)


def _is_billed_tool(tool: Any) -> bool:
    return isinstance(tool, dict) and ("systemTool" in tool or str(tool.get("type")).startswith(_BILLED_TOOLS))


def _with_ttls(usage: Usage, call: Call) -> Usage:
    """Where Bedrock does not give its writes' TTLs, the points that were sent do. If they differ, 1h is assumed."""
    if not usage.write_5m or "1h" not in call.model.spec.ttls:
        return usage
    if call.decision is None:
        return replace(usage, uncertain=True) if b'"1h"' in call.body else usage
    ttls = {point.ttl for point in call.decision.plan.points}
    if "1h" not in ttls:
        return usage
    return replace(usage, write_5m=0, write_1h=usage.write, uncertain=usage.uncertain or len(ttls) > 1)


def _tier(call: Call, meter: Meter, headers: Mapping[str, str]) -> tuple[str, bool]:
    """The tier that served the call, with its latency mode, and whether it was assumed from the request."""
    body = call.plan_input and call.plan_input.body
    openais = dig(body, "service_tier") if dig(body, "service_tier") in _TIERS else None  # `auto` asks for none.
    served_and_requested: list[tuple[Any, Any]] = [
        (meter.tier, dig(body, "serviceTier", "type") or openais or headers.get(TIER_HEADER)),
        (meter.latency, dig(body, "performanceConfig", "latency") or headers.get(LATENCY_HEADER)),
    ]
    names = [served or requested for served, requested in served_and_requested]
    tier = "+".join(name if name in _TIERS else "other" for name in names if name not in _STANDARD)
    assumed = any(not served and requested not in _STANDARD for served, requested in served_and_requested)
    return tier or STANDARD_TIER, assumed


def _looks_counted_twice(usage: Usage, call: Call) -> bool:
    """Some GPT models report cached tokens inside `inputTokens` too, and do not always show it in the total."""
    if call.decision is None or call.model.spec.caching != "implicit":
        return False
    estimate = call.decision.built.outline.sizes[-1]
    return 0 < usage.read + usage.write <= usage.input and usage.prompt > _COUNTED_TWICE_RATIO * estimate
