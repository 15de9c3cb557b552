"""Token counts, rates, and the cost of one at the other."""

from dataclasses import dataclass, replace

MILLION = 1_000_000


@dataclass(frozen=True, slots=True)
class Usage:
    """Bedrock's counts for one call. `input` leaves out what was read from or written to the cache."""

    input: int = 0
    read: int = 0
    write_5m: int = 0
    write_1h: int = 0
    output: int = 0
    uncertain: bool = False
    """Figures made from these counts may be wrong: they contradict each other, or their rate had to be assumed."""
    incomplete: bool = False
    """The reply broke off before its final counts, so the call used at least this much."""
    inclusive: bool = False
    """Bedrock's total shows that it counted the cached tokens in `input` too, as some GPT models have."""

    def __add__(self, other: "Usage") -> "Usage":
        return Usage(
            self.input + other.input,
            self.read + other.read,
            self.write_5m + other.write_5m,
            self.write_1h + other.write_1h,
            self.output + other.output,
            self.uncertain or other.uncertain,
            self.incomplete or other.incomplete,
            self.inclusive or other.inclusive,
        )

    def each_token_once(self) -> "Usage":
        return replace(self, input=self.input - self.read - self.write, inclusive=False) if self.inclusive else self

    @property
    def write(self) -> int:
        return self.write_5m + self.write_1h

    @property
    def prompt(self) -> int:
        return self.input + self.read + self.write


@dataclass(frozen=True, slots=True)
class Rates:
    """US dollars per million tokens."""

    input: float
    output: float
    read: float
    write_5m: float
    write_1h: float

    def times(self, factor: float) -> "Rates":
        return Rates(*(factor * rate for rate in (self.input, self.output, self.read, self.write_5m, self.write_1h)))

    def for_planning(self) -> "Rates":
        """With writes at no less than the input rate.

        Nova's are listed as free, which is disputed. At that price it would be better to miss than to read.
        """
        return replace(self, write_5m=max(self.write_5m, self.input), write_1h=max(self.write_1h, self.input))

    def cost(self, usage: Usage) -> float:
        return (
            usage.input * self.input
            + usage.read * self.read
            + usage.write_5m * self.write_5m
            + usage.write_1h * self.write_1h
            + usage.output * self.output
        ) / MILLION

    def saving(self, usage: Usage) -> float:
        """Against no caching, net of write premiums. Negative when a call wrote more than its reads paid for."""
        return (
            usage.read * (self.input - self.read)
            + usage.write_5m * (self.input - self.write_5m)
            + usage.write_1h * (self.input - self.write_1h)
        ) / MILLION

    def loss(self, usage: Usage, tokens: int) -> float:
        """The extra cost of `tokens` that should have been read. They are the first ones after the cache read."""
        at_1h = min(tokens, usage.write_1h)
        at_5m = min(tokens - at_1h, usage.write_5m)
        paid = self.cost(Usage(input=tokens - at_1h - at_5m, write_5m=at_5m, write_1h=at_1h))
        return max(paid - self.cost(Usage(read=tokens)), 0)
