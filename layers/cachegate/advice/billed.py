"""Checks the simulation against a log's own billed counts, so that a forecast can be doubted where it should be."""

from dataclasses import dataclass

from cachegate.jsontext import Json
from cachegate.planning.allowance import cost
from cachegate.planning.prices import Rates, Usage

_TOLERANCE = 0.1
"""The two agree while they differ by no more than this share of the billed figure."""


@dataclass(slots=True)
class BilledCheck:
    """Over the calls that have billed counts. Each side has its own uncached cost, since our tokens are estimates."""

    calls: int = 0
    billed: float = 0
    billed_uncached: int = 0
    simulated: float = 0
    simulated_uncached: int = 0

    def add(self, billed: Usage | None, as_sent: Usage, ratios: Rates) -> None:
        if billed and billed.prompt and as_sent.prompt:
            self.calls += 1
            self.billed += cost(billed, ratios)
            self.billed_uncached += billed.prompt
            self.simulated += cost(as_sent, ratios)
            self.simulated_uncached += as_sent.prompt

    def figures(self) -> Json | None:
        if not self.calls:
            return None
        billed, simulated = self.billed / self.billed_uncached, self.simulated / self.simulated_uncached
        agrees = abs(billed - simulated) <= _TOLERANCE * billed
        return {"calls": self.calls, "shareOfUncached": billed, "simulatedShareOfUncached": simulated, "agrees": agrees}

    def in_words(self) -> list[str]:
        """One paragraph, or none if the log has no counts."""
        if not (found := self.figures()):
            return []
        billed, simulated = found["shareOfUncached"], found["simulatedShareOfUncached"]
        said = (
            f"As sent, Bedrock billed {billed:.1%} of the uncached cost, and the simulation gives {simulated:.1%}, for "
            f"the {self.calls:,} call{'s' * (self.calls != 1)} whose counts are in the log."
        )
        if found["agrees"]:
            return [f"{said} They agree."]
        if billed > simulated:
            why = "Bedrock missed entries that the simulation hit, so the other figures are probably too low"
        else:
            why = "Bedrock read entries that calls outside this log wrote, so the other figures are probably too high"
        return [f"{said} They disagree: {why}."]
