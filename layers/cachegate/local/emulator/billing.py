"""What Bedrock would bill, from AWS's list prices of 2026-12-25 for the models that tests and benchmarks call.

The gateway has its own table and its own arithmetic, so each checks the other.
"""

import re
import threading
from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from typing import Any

from cachetools import FIFOCache

from cachegate.jsontext import loads
from cachegate.local.emulator.cache import Lookup
from cachegate.local.emulator.models import Target
from cachegate.local.emulator.usage import Usage

_TIER_FACTORS = {"priority": 1.75, "flex": 0.5, "optimized": 1.25}
_ONE_HOUR_WRITE = 2
_GEOGRAPHIC_PREMIUM = 1.1
_MOST_UNREAD_BLOCKS = 200_000


@dataclass(frozen=True)
class _ListPrice:
    """Dollars per million tokens in and out. Reads and 5m writes are multiples of the input price."""

    input: float
    output: float
    read: float = 0.1
    write: float = 1.25
    geographic_premium: bool = True
    tiers: tuple[str, ...] = ()


_NOVA_PRO = _ListPrice(0.8, 3.2, 0.25, 0, geographic_premium=False, tiers=tuple(_TIER_FACTORS))
_PRICES = {
    "anthropic.claude-opus-5-5": _ListPrice(4, 20, read=0.05),
    "anthropic.claude-opus-5": _ListPrice(5, 25),
    "anthropic.claude-opus-4-8": _ListPrice(5, 25),
    "anthropic.claude-sonnet-5-5": _ListPrice(2, 10, read=0.05),
    "anthropic.claude-sonnet-5": _ListPrice(2, 10),
    "anthropic.claude-sonnet-4-6": _ListPrice(3, 15),
    "anthropic.claude-haiku-4-5-20251001-v1:0": _ListPrice(1, 5),
    "amazon.nova-pro-v1:0": _NOVA_PRO,
    "amazon.titan-embed-text-v2:0": _ListPrice(0.02, 0, geographic_premium=False),
    "cohere.embed-english-v3": _ListPrice(0.1, 0, geographic_premium=False),
    "cohere.embed-v4:0": _ListPrice(0.12, 0, geographic_premium=False),
    "amazon.ergo-1.0": _ListPrice(1, 3, read=0.03),
    "openai.gpt-5.6-luna": _ListPrice(0.2, 1.2),
    "openai.gpt-5.6-sol": _ListPrice(5, 30),
    "openai.gpt-6.2-sol": _ListPrice(2, 10, read=0.05),
}
_PRICES_BY_REGION = {
    ("amazon.nova-pro-v1:0", "eu-central-1"): replace(_NOVA_PRO, input=1.05, output=4.2),
    ("amazon.nova-pro-v1:0", "eu-south-1"): replace(_NOVA_PRO, input=1.28, output=5.21),
}


def with_tier(target: Target, operation: str, headers: Mapping[str, str], body: bytes, *, full: bool) -> Target:
    """Serves the tier and latency that were asked for, if the model has them and they are not `full`."""
    tier: Any = headers.get("x-amzn-bedrock-service-tier")
    latency: Any = headers.get("x-amzn-bedrock-performanceconfig-latency")
    if operation.startswith("converse") and (b'"serviceTier"' in body or b'"performanceConfig"' in body):
        request = loads(body)
        tier, latency = request.get("serviceTier", {}).get("type"), request.get("performanceConfig", {}).get("latency")
    offered = _PRICES[target.name].tiers if target.name in _PRICES and not full else ()
    return replace(
        target,
        tier=tier and (tier if tier in offered else "default"),
        latency=latency and (latency if latency in offered else "standard"),
    )


def signed_region(headers: Mapping[str, str]) -> str:
    scope = re.search(r"Credential=[^/]*/[^/]*/([^/]+)/", headers.get("authorization", ""))
    return scope[1] if scope else ""


def priced(usage: Usage, target: Target, region: str) -> Usage:
    price = _PRICES_BY_REGION.get((target.name, region)) or _PRICES.get(target.name)
    if price is None:
        return replace(usage, unpriced_calls=usage.calls)
    written = (usage.write - usage.write_1h) * price.write + usage.write_1h * _ONE_HOUR_WRITE
    usd = (price.input * (usage.input + usage.read * price.read + written) + price.output * usage.output) / 1e6
    if price.geographic_premium and not target.is_global:
        usd *= _GEOGRAPHIC_PREMIUM
    return replace(
        usage, usd=usd * _TIER_FACTORS.get(target.tier or "", 1) * _TIER_FACTORS.get(target.latency or "", 1)
    )


class UnreadWrites:
    """Totals the premium paid for writes that no call has read. Of several writes of one block, a read repays one."""

    def __init__(self) -> None:
        self.usd = 0.0
        self._premiums: FIFOCache[bytes, float] = FIFOCache(_MOST_UNREAD_BLOCKS)
        self._lock = threading.Lock()

    def add(self, lookup: Lookup, price: Callable[[Usage], Usage]) -> None:
        plain = price(Usage(input=1)).usd
        premium = {hour: max(price(Usage(write=1, write_1h=hour)).usd - plain, 0) for hour in (False, True)}
        with self._lock:
            self.usd -= sum(self._premiums.pop(key, 0) for key in lookup.read)
            for key, tokens, for_an_hour in lookup.written:
                self._premiums[key] = tokens * premium[for_an_hour]
                self.usd += self._premiums[key]
