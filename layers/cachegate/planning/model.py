"""One model's cache rules, what it accepts in a request, and its prices."""

from dataclasses import dataclass, replace
from functools import cached_property, lru_cache
from typing import Annotated, Literal

from msgspec import Meta, Struct

from cachegate.planning.options import Ttl
from cachegate.planning.prices import Rates

MAX_POINTS = 4
TTL_SECONDS: dict[Ttl, int] = {"5m": 300, "1h": 3600}
Effort = Literal["none", "minimal", "low", "medium", "high", "xhigh", "max"]

# The bounds also keep out `nan` and `inf`, which TOML allows.
Amount = Annotated[float, Meta(ge=0, le=10_000)]
Count = Annotated[int, Meta(ge=0)]
RegionalPrices = dict[Annotated[str, Meta(pattern=r"^[a-z]+(-[a-z]+)+-\d+$")], tuple[Amount, Amount]]
"""The input and output rates in each Region. The cache rates follow the input rate."""


class Price(Struct, frozen=True, forbid_unknown_fields=True):
    """US dollars per million tokens."""

    input: Amount
    output: Amount
    read: Amount | None = None
    write_5m: Amount | None = None
    write_1h: Amount | None = None

    def rates(self, *, has_points: bool) -> Rates:
        """With no cache rate at all, a model that takes points has the usual ratios. Others have no discount."""
        if has_points and self.read is self.write_5m is self.write_1h is None:
            return replace(USUAL_RATIOS.times(self.input), output=self.output)
        read = self.input if self.read is None else self.read
        write_5m = self.input if self.write_5m is None else self.write_5m
        return Rates(self.input, self.output, read, write_5m, write_5m if self.write_1h is None else self.write_1h)


class LongContext(Struct, frozen=True, forbid_unknown_fields=True):
    """Factors on the input-side and output rates of a call whose prompt is longer than `above` tokens."""

    above: Count
    input: Amount
    output: Amount


class ModelSpec(Struct, frozen=True, forbid_unknown_fields=True):
    """A model's entries in models.toml and prices.toml, merged."""

    like: str | None = None
    """Another entry, from which this one inherits."""
    caching: Literal["points", "implicit", "none", "unknown"] = "unknown"
    minimum: Count = 0
    maximum: Count | None = None
    ttls: tuple[Ttl, ...] = ()
    """The values of `ttl` that the model accepts."""
    points_after: frozenset[str] = frozenset()
    never_after: frozenset[str] = frozenset()
    """After a kind of block in neither set, a caller's point is kept and the planner adds none."""
    lookback: Count = 0
    life: Annotated[int, Meta(ge=60, le=3600)] = 300
    """The seconds that an entry lives after its last use, unless it was written for an hour."""
    implicit: bool = False
    """Beside its points, it caches to the end of the prompt by itself, at a charge, as GPT does on Responses."""
    system_point_only: bool = False
    """Takes one point, after the system prompt."""
    own_responses: Literal["no", "implicit", "points"] = "no"
    """Whether Bedrock's own Responses route serves it, and how it caches there."""
    tool_choice_voids: Literal["tools", "messages"] = "messages"
    """The section from which the cache is lost when `toolChoice` starts or stops forcing a tool."""
    api_versions: tuple[str, ...] = ()
    refused_betas: tuple[str, ...] = ()
    system_messages: bool = False
    """Takes `role: "system"` in the middle of a conversation."""
    reasoning: Literal[
        "adaptive", "budget", "reasoningConfig", "reasoning_effort", "reasoning_config", "reasoning.effort", "none"
    ] = "none"
    """How reasoning is turned on: Claude's two kinds of `thinking`, or the model's own request field."""
    binds_reasoning: bool = False
    """Refuses a reasoning block that is sent back after the text before it has changed."""
    retained: bool = False
    """Bedrock may keep this model's prompts, where the account's data retention mode allows it."""
    embeddings: Literal["titan", "cohere"] | None = None
    """The form of an embedding model's InvokeModel body."""
    dimensions: tuple[int, ...] = ()
    """The sizes of vector that it gives, the default first."""
    limits_from: str | None = None

    # What Converse accepts for this model. Only OpenAI's requests, which are translated anyway, are fitted to it.
    efforts: Annotated[tuple[Effort, ...], Meta(min_length=1)] = ("low", "medium", "high")
    thinking_off: Literal["disabled", "between_tools"] = "disabled"
    """The `thinking.type` for the effort `none`, where reasoning is adaptive."""
    default_max_tokens: Annotated[int, Meta(ge=1)] | None = None
    """The limit on output for a caller who sets none. Bedrock reserves this much quota while the call runs."""
    sampling: bool = True
    """Takes `temperature` and `topP`."""
    stop_sequences: bool = True
    system_prompt: bool = True
    assistant_first: bool = False
    assistant_last: bool = False
    """A conversation may begin, or end, with the model's own turn."""
    tool_choices: frozenset[Literal["any", "tool"]] = frozenset({"any", "tool"})
    """The ways in which it can be made to call a tool."""
    streams_tools: bool = True
    """Takes tools in ConverseStream."""
    tool_name_hyphens: bool = True
    empty_results: bool = False
    in_results: frozenset[Literal["image", "document"]] = frozenset({"image"})
    beside_results: frozenset[Literal["text", "image", "document"]] = frozenset({"text", "image", "document"})
    """What a tool's result may contain besides text, and what may share its turn."""
    structured_output: bool = True
    strict_tools: bool = True
    schema_refs: bool = True
    schema_lookaround: bool = True
    """Understands `$ref` in a tool's schema, and takes a `pattern` that looks ahead or behind."""
    rules_from: tuple[str, ...] = ()

    price: Price | None = None
    regional: Amount = 1
    govcloud: Amount | None = None
    regions: RegionalPrices = {}
    global_regions: RegionalPrices = {}
    tiers: dict[str, Amount] = {}
    """The factor on every rate for each service tier but the standard one."""
    long_context: LongContext | None = None
    other_fees: dict[str, Amount] = {}
    """US dollars for each unit that is billed besides tokens, such as an image."""
    prices_from: str | None = None


# Every current Claude model is priced close to this, so it stands in for cache rates that are not listed.
USUAL_RATIOS = Rates(input=1, output=5, read=0.1, write_5m=1.25, write_1h=2)
STANDARD_TIER = "default"

# The Regions in which `price` holds for every model.
_BASE_REGIONS = ("us-east-1", "us-east-2", "us-west-2")
# China and the European Sovereign Cloud, for which no price is listed.
_OTHER_PARTITIONS = ("cn-", "eusc-")
# Where a geographic profile is taken to be called when its Region is not known, as in a file or on a laptop.
_USUAL_REGIONS = {
    "eu": "eu-central-1",
    "apac": "ap-southeast-2",
    "au": "ap-southeast-2",
    "jp": "ap-northeast-1",
    "in": "ap-south-1",
    "ca": "ca-central-1",
    "us-gov": "us-gov-west-1",
}


@dataclass(frozen=True)
class Model:
    id: str
    """As the caller wrote it."""
    name: str
    """The foundation model's id."""
    profile: str | None
    """The inference profile's prefix, such as `us` or `global`."""
    spec: ModelSpec

    def rates(self, prompt_tokens: int = 0, region: str | None = None, tier: str = STANDARD_TIER) -> Rates | None:
        """What a prompt of this size pays when it is sent to that Region and served at that tier. None if unknown."""
        spec, price = self.spec, self.spec.price
        tier_factor = 1 if tier == STANDARD_TIER else spec.tiers.get(tier)
        if price is None or tier_factor is None or (factors := self._region_factors(price, region)) is None:
            return None
        input_factor, output_factor = factors
        if (long := spec.long_context) and prompt_tokens > long.above:
            input_factor, output_factor = input_factor * long.input, output_factor * long.output
        return _scaled(price, spec.caching == "points", tier_factor * input_factor, tier_factor * output_factor)

    def ratios(self) -> Rates:
        """The rates as multiples of the input rate, for weighing one plan against another."""
        return self._ratios

    @cached_property
    def _ratios(self) -> Rates:
        price, has_points = self.spec.price, self.spec.caching == "points"
        if not (price and price.input and (has_points or price.read is not None)):
            return USUAL_RATIOS
        return price.rates(has_points=has_points).for_planning().times(1 / price.input)

    def lacks_price_in(self, region: str | None) -> bool:
        """Whether the price varies by Region and this one's is not listed, so that `rates` gives the US price."""
        region, listed = self._billing_region(region), self._regional_prices
        varies = any(not name.startswith("us-gov-") for name in listed)
        return varies and region not in (*listed, *_BASE_REGIONS) and not region.startswith("us-gov-")

    @property
    def _regional_prices(self) -> RegionalPrices:
        return self.spec.global_regions if self.profile == "global" else self.spec.regions

    def _billing_region(self, called: str | None) -> str:
        """Bedrock bills at the price of the Region that is called, wherever a profile then runs the model."""
        in_arn = self.id.split(":")[3] if self.id.startswith("arn:") and self.id.count(":") > 3 else None
        region = in_arn or called or _BASE_REGIONS[0]
        return _USUAL_REGIONS.get(self.profile or "", region) if region in _BASE_REGIONS else region

    def _region_factors(self, price: Price, called: str | None) -> tuple[float, float] | None:
        """The factors on the input-side rates and on the output rate."""
        region = self._billing_region(called)
        if listed := self._regional_prices.get(region):
            return listed[0] / (price.input or 1), listed[1] / (price.output or 1)
        factor: float | None = 1 if self.profile == "global" else self.spec.regional
        if region.startswith("us-gov-"):
            factor = self.spec.govcloud
        return None if factor is None or region.startswith(_OTHER_PARTITIONS) else (factor, factor)


@lru_cache(maxsize=1024)
def _scaled(price: Price, has_points: bool, input_factor: float, output_factor: float) -> Rates:
    """Each call is priced several times, and at few distinct rates."""
    return replace(price.rates(has_points=has_points).times(input_factor), output=price.output * output_factor)
