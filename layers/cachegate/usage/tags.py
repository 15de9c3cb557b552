"""Callers' tags: which are kept, how many values each may have, their totals, and their erasure.

A tagged call is added to the team's totals like any other, and once more under all of its tags together. So it takes
one more write however many tags it has, and a report can cross any tags with any other grouping. The untagged calls
are what is left of the team's totals, which makes the rows add up, for data from before there were tags too.
"""

import threading
import time
from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator
from itertools import islice
from typing import Any

from cachetools import LRUCache

from cachegate.errors import Invalid
from cachegate.planning.options import MAX_TAG_VALUE, Options
from cachegate.storage.background_table import TimeBudget
from cachegate.storage.table import Add, Key, Put, Table
from cachegate.usage import items
from cachegate.usage.record import TAG, Record
from cachegate.usage.subtotals import Reader, Subtotal, grouped, sums

MAX_VALUES = 10_000
"""For each of a team's tags, in a calendar month."""
MAX_ITEMS = 400_000
"""How many of a team's items a query may read. More would not be added up within the API's 29 seconds."""

_KNOWN_VALUES = 50_000
_VALUE_DAYS = 32
_PAGE = 500


def kept(options: Options, user: str | None, listed: Collection[str]) -> dict[str, str]:
    """`user` is the end user that the request's own field names. It is cut to length, where an option is refused."""
    given = {"user": user[:MAX_TAG_VALUE].strip()} if user else {}
    return {name: value for name, value in sorted((given | dict(options.tags)).items()) if name in listed and value}


class TagValues:
    """Keeps each tag to MAX_VALUES over all instances, so that an id which is new on every call cannot flood reports.

    The table has an item for each value of the month, and their count. An instance reads it once for each value.
    """

    def __init__(self) -> None:
        self._within_limit: LRUCache[Key, bool] = LRUCache(_KNOWN_VALUES)
        self._lock = threading.Lock()

    def over_limit(self, record: Record, table: TimeBudget) -> tuple[str, ...]:
        """The names of the call's tags whose values came too late. If the table does not answer, none did."""
        month, partition = time.strftime("%Y-%m", time.gmtime(record.time)), _values_partition(record.team)
        keys = {name: Key(partition, f"{month}#{name}#{items.digest(value)}") for name, value in record.tags.items()}
        with self._lock:
            known = {name: self._within_limit.get(key) for name, key in keys.items()}
        counts = {name: Key(partition, f"{month}#{name}") for name in keys if known[name] is None}
        found = table.get([*counts.values(), *(keys[name] for name in counts)]) if counts else {}
        new = {}
        for name, count in counts.items():
            if count in found and (key := keys[name]) in found:
                known[name] = bool(found[key]) or (found[count] or {"n": 0})["n"] < MAX_VALUES
                with self._lock:
                    self._within_limit[key] = bool(known[name])
                if known[name] and not found[key]:
                    new[key] = count
        if new:
            _count_values(new, table, int(record.time) + _VALUE_DAYS * items.DAY_SECONDS)
        return tuple(name for name, within in known.items() if within is False)


def _count_values(new: dict[Key, Key], table: TimeBudget, expires: int) -> None:
    """`new` has each value's key, with that of its tag's count. Of calls that race, only the first counts the value."""
    written = table.write([Put(key, {"v": items.FORMAT}, expires, expect={"v": None}) for key in new])
    taken = [put.key for put in written.result()] if written.done() and not written.exception() else []
    table.write([Add(count, {"n": 1}, {"v": items.FORMAT}, expires) for key, count in new.items() if key not in taken])


def told_apart(reader: Reader, found: list[Subtotal], teams: Iterable[str]) -> list[Subtotal]:
    """Divides the teams' subtotals among their tags' values and the untagged."""
    tagged, too_many = reader.read_within("tags", dict.fromkeys(teams, MAX_ITEMS // items.SHARDS))
    if too_many:
        raise Invalid(f"This period has more than {MAX_ITEMS:,} totals by tag. Ask for a shorter one.")
    others = ["team", *(name for name in reader.names if not name.startswith(TAG))]

    def place(attributes: dict[str, Any]) -> tuple[Any, ...]:
        return tuple(attributes[name] for name in others)

    tagged_at, untagged = grouped(tagged, place), []
    for values, members in grouped(found, place).items():
        rest = sums(members)
        rest.subtract(sums(tagged_at.get(values, ())))
        if rest["requests"] > 0:
            untagged.append(Subtotal(members[0].attributes, defaultdict(int, rest), max(m.example for m in members)))
    return tagged + untagged


def erase(activity: Table, team: str, now: float) -> None:
    """Erases a deleted team's tagged records. Its totals by tag go last, so a run that is cut short can be repeated."""
    partitions = [items.totals_partition("tags", team, shard) for shard in range(items.SHARDS)]
    if not any(activity.query(partition, limit=1) for partition in partitions):
        return

    def keys() -> Iterator[Key]:
        for shard in range(items.SHARDS):
            for _, item in items.scan(activity, items.timeline_partition(team, shard), _PAGE):
                if (record := items.read_record(item)).tags:
                    yield from items.record_keys(record)
        for partition in (_values_partition(team), *partitions):
            yield from (key for key, _ in items.scan(activity, partition, _PAGE))

    remaining = keys()
    while batch := list(islice(remaining, _PAGE)):
        activity.write([Put(key, {"v": items.FORMAT}, expires=int(now)) for key in batch])


def _values_partition(team: str) -> str:
    return f"tag-values#{team}"
