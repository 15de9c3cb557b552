"""Compares the model catalogue with a public price table, in the format of LiteLLM's."""

import math
import re
from collections.abc import Iterator
from typing import NamedTuple

from cachegate.jsontext import Json
from cachegate.planning.model import STANDARD_TIER, Model
from cachegate.planning.prices import MILLION

# A Bedrock id, with or without a Region. The other rows are for commitments, image sizes and other endpoints.
_ROW = re.compile(r"(?:bedrock/)?(?:(?P<region>[a-z]+(?:-[a-z]+)+-\d)/)?(?P<id>[^/]+\.[^/]+)")
_KINDS = {
    "input_cost_per_token": "input",
    "output_cost_per_token": "output",
    "cache_read_input_token_cost": "read",
    "cache_creation_input_token_cost": "write_5m",
    "cache_creation_input_token_cost_above_1hr": "write_1h",
}
_TIERS = ("priority", "flex", "ultrafast")
_RATE = re.compile(rf"(?P<kind>{'|'.join(_KINDS)})(?:_above_(?P<above>\d+)k_tokens)?(?:_(?P<tier>{'|'.join(_TIERS)}))?")
_TOLERANCE = 0.02
"""The table rounds many rates that the catalogue works out, and those of service tiers to whole cents."""


class PriceDifference(NamedTuple):
    model: str
    region: str | None
    what: str
    ours: float | None
    """Rates are in US dollars per million tokens. None means that the catalogue has none."""
    theirs: float


def bedrock_rows(table: object) -> dict[tuple[str, str | None], Json]:
    """By model id and Region. Where a model has a global profile, its bare id's row only repeats that one's."""
    rows = {
        (name["id"], name["region"]): row
        for key, row in (table.items() if isinstance(table, dict) else ())
        if isinstance(row, dict)
        and row.get("litellm_provider") in ("bedrock", "bedrock_converse")
        and (name := _ROW.fullmatch(key))
    }
    return {key: row for key, row in rows.items() if key[1] or (f"global.{key[0]}", None) not in rows}


def differences(model: Model, region: str | None, row: Json) -> Iterator[PriceDifference]:
    """A model with no price at all has one difference, and not one for each rate."""
    for what, ours, theirs in _facts(model, region, row):
        if ours is None or not math.isclose(ours, theirs, rel_tol=_TOLERANCE, abs_tol=0.0051 * what.endswith(_TIERS)):
            yield PriceDifference(model.id, region, what, ours and round(ours, 6), round(theirs, 6))
            if model.spec.price is None:
                return


def _facts(model: Model, region: str | None, row: Json) -> Iterator[tuple[str, float | None, float]]:
    for field in sorted(row, key=len):
        if (rate := _RATE.fullmatch(field)) and isinstance(row[field], int | float) and row[field]:
            kind, above = _KINDS[rate["kind"]], int(rate["above"] or 0) * 1000
            if model.spec.caching == "none" and field.startswith("cache"):
                continue
            rates = model.rates(above + 1, region, rate["tier"] or STANDARD_TIER)
            what = ", ".join(filter(None, (kind, f"over {above:,} tokens" if above else "", rate["tier"])))
            yield what, getattr(rates, kind, None), row[field] * MILLION
    if isinstance(minimum := row.get("prompt_cache_min_tokens"), int) and model.spec.caching == "points":
        yield "minimum tokens", model.spec.minimum, minimum
