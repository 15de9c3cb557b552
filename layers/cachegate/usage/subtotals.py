"""Reads the stored totals of a period.

Many shards are read at once. Each is added up into subtotals as its pages arrive, so memory grows with the number of
groups and not with the period.
"""

from collections import Counter, defaultdict
from collections.abc import Callable, Collection, Iterable, Mapping
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field
from datetime import date
from itertools import islice, product
from typing import Any, TypeVar

from cachegate.errors import Invalid
from cachegate.storage.table import Item, Table
from cachegate.usage import counters, items

PERIODS = {"month": len("2026-12"), "day": len("2026-12-25"), "hour": len("2026-12-25T09")}
"""How much of the start of a sort key names each."""
_PAGE = 1000
_SHARDS_AT_ONCE = 16
"""Enough to keep a core busy. Each takes a connection, and the memory for one page of items."""

_Group = TypeVar("_Group")


@dataclass(slots=True)
class Subtotal:
    """The sum of the items of one shard that have the same `attributes`."""

    attributes: Item
    counts: defaultdict[str, int] = field(default_factory=lambda: defaultdict(int))
    example: tuple[str, int, str] = ("", 0, "")
    """The day, the loss and the example call of the item that lost most on the latest day."""


@dataclass(frozen=True, slots=True)
class Reader:
    """The totals of the days from `since` to `until`, both included, kept apart by `team` and by `names`."""

    activity: Table
    since: date
    until: date
    names: Collection[str]

    def read(self, series: items.Series, *teams: str) -> list[Subtotal]:
        return self.read_within(series, dict.fromkeys(teams))[0]

    def read_within(self, series: items.Series, limits: Mapping[str, int | None]) -> tuple[list[Subtotal], set[str]]:
        """`limits` has the most items to read from each shard of a team. Also returns the teams that reached theirs."""
        if self.since > self.until:
            raise Invalid(f"The period ends on {self.until}, before it starts on {self.since}.")
        periods = [(name, length) for name, length in PERIODS.items() if name in self.names]
        too_many = set()

        def read_shard(place: tuple[str, int]) -> Iterable[Subtotal]:
            (team, shard), subtotals = place, dict[tuple[Any, ...], Subtotal]()
            partition, page = items.totals_partition(series, team, shard), min(limits[team] or _PAGE, _PAGE)
            # ~ follows any hour or hash.
            rows = items.scan(self.activity, partition, page, after=f"{self.since}", below=f"{self.until}~")
            for count, (key, item) in enumerate(islice(rows, limits[team]), 1):
                for name, length in periods:
                    item[name] = key.sk[:length]
                if (subtotal := subtotals.get(values := tuple(map(item.get, self.names)))) is None:
                    attributes = dict(zip(self.names, values, strict=True)) | {"team": team}
                    subtotal = subtotals[values] = Subtotal(attributes)
                _add(subtotal, item, key.sk[: PERIODS["day"]])
                if count == limits[team]:
                    too_many.add(team)
            return subtotals.values()

        with ThreadPoolExecutor(_SHARDS_AT_ONCE) as pool:
            shards = pool.map(read_shard, product(limits, range(items.SHARDS)))
            return [subtotal for shard in shards for subtotal in shard], too_many


def sums(subtotals: Iterable[Subtotal]) -> Counter[str]:
    added = Counter[str]()
    for subtotal in subtotals:
        added.update(subtotal.counts)
    return added


def grouped(subtotals: Iterable[Subtotal], group_of: Callable[[Item], _Group]) -> dict[_Group, list[Subtotal]]:
    """`group_of` takes a subtotal's attributes."""
    groups: dict[_Group, list[Subtotal]] = {}
    for subtotal in subtotals:
        groups.setdefault(group_of(subtotal.attributes), []).append(subtotal)
    return groups


def sums_by(subtotals: Iterable[Subtotal], name: str) -> dict[Any, Counter[str]]:
    """The sums for each value of one attribute."""
    return {value: sums(members) for value, members in grouped(subtotals, lambda each: each[name]).items()}


def _add(subtotal: Subtotal, item: Item, day: str) -> None:
    counts = subtotal.counts
    for name in counters.NAMES.intersection(item):
        counts[name] += item[name]
    if "example" in item:
        subtotal.example = max(subtotal.example, (day, item.get("lost_nano", 0), item["example"]))
