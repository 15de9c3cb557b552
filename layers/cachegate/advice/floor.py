"""The least that any placement could have paid, with hindsight.

Each block is priced alone, as if there were no cap on points. At each use it is left uncached, or cached for 5m or for
1h, and the cheapest history that ends in each of the three is carried forward. Blocks that end under the model's
minimum are priced with the first that reaches it. A call that comes before the first writer has begun to answer, and
may not wait that long, pays in full.
"""

from bisect import bisect_left
from collections.abc import Sequence
from functools import cache
from math import inf
from typing import NamedTuple

from cachegate.planning.model import TTL_SECONDS, ModelSpec
from cachegate.planning.outline import Outline
from cachegate.planning.prices import Rates

_SHORT, _HOUR = TTL_SECONDS["5m"], TTL_SECONDS["1h"]


class _History(NamedTuple):
    """What each ending has cost a token beyond the cheapest of them."""

    time: float
    short: float
    hour: float
    short_from: float
    hour_from: float
    """When an entry of each TTL could first have been read."""


_UNSEEN = _History(-inf, inf, inf, inf, inf)


class Floor:
    def __init__(self) -> None:
        self._histories: dict[int, _History] = {}
        self._next_purge = 0.0

    def call(
        self,
        ids: Sequence[int],
        sizes: Sequence[float],
        spec: ModelSpec,
        ratios: Rates,
        now: float,
        *,
        first_byte: float = 0,
        hold: float = 0,
    ) -> float:
        """What this call adds to the floor, in uncached tokens."""
        if now >= self._next_purge:
            self._next_purge = now + _HOUR
            self._histories = {key: seen for key, seen in self._histories.items() if now - seen.time <= _HOUR}

        has_hour = "1h" in spec.ttls

        @cache  # Most of a request's blocks were last sent together, and so share one history.
        def step(seen: _History) -> tuple[float, _History]:
            time, short, hour, short_from, hour_from = seen
            if now - time > _SHORT:
                short = short_from = inf
            if now - time > _HOUR:
                hour = hour_from = inf
            short = min(ratios.write_5m, short + (ratios.read if now + hold >= short_from else 1))
            hour = min(ratios.write_1h, hour + (ratios.read if now + hold >= hour_from else 1)) if has_hour else inf
            least, answers = min(1, short, hour), now + first_byte
            return least, _History(now, short - least, hour - least, min(short_from, answers), min(hour_from, answers))

        added, priced_to = 0.0, 0.0
        for position in range(max(bisect_left(sizes, spec.minimum), 1), len(ids)):
            least, self._histories[ids[position]] = step(self._histories.get(ids[position], _UNSEEN))
            added, priced_to = added + least * (sizes[position] - priced_to), sizes[position]
        return added + sizes[-1] - priced_to


def at_every_line(outline: Outline) -> tuple[list[int], Sequence[float]]:
    """The ids and sizes of a request's prefixes, if its long texts could be cut at every line end."""
    ids, sizes, cuttable = [0], [0.0], set(outline.long_texts(range(len(outline))))
    for index, block in enumerate(outline.blocks):
        context = outline.keys_at(index + 1), block.role, block.message >= 0 and not block.index
        lines = (
            block.fields["text"].encode().splitlines(keepends=True) if index in cuttable else [outline.digests[index]]
        )
        tokens_a_byte, last = block.tokens / sum(map(len, lines)), hash((ids[-1], context))
        for line in lines:
            ids.append(last := hash((last, line)))
            sizes.append(sizes[-1] + len(line) * tokens_a_byte)
    return ids, sizes
