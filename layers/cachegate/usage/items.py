"""The items that a call writes to the activity table, which docs/reference/storage.md lists.

A request id says nothing of its time and the table has no indexes, so the record is put once for each way of finding
it: by id, on the team's timeline, and in its conversation. The copies are written in one batch.

Totals have one item for each day and combination of dimensions, so one write serves every grouping. The last few days
have hourly items too. A team whose every document has its own system prompt has a new workload on every call, so only
frequent workloads get items of their own. The rest are added up under one name, and again under their own in another
partition, which only a query about workloads reads. Either way each call is in the totals exactly once, so instances
need not agree on which workloads are frequent.
"""

import hashlib
import re
import threading
import time
import zlib
from collections import defaultdict
from collections.abc import Iterator
from datetime import UTC, date, datetime
from functools import lru_cache
from typing import Any, Literal

import msgspec
from cachetools import LRUCache

from cachegate.errors import Unavailable
from cachegate.storage.table import Add, Item, Key, Put, Table, Write
from cachegate.usage.counters import counts
from cachegate.usage.record import Record

FORMAT = 1
DAY_SECONDS = 86_400
RECORD_DAYS = 14
TOTALS_DAYS = 400
HOURS_DAYS = 4
SHARDS = 4
"""A partition takes 1,000 writes a second. This may grow but never shrink, or stored items would go unread."""
GROUPS = 40
"""Conversations are hashed into this many groups. How much those differ gives a holdout's or a canary's intervals."""

DIMENSIONS = ("workload", "model", "prompt", "version", "cause", "key_id", "arm", "upstream")
"""A dimension that is added later is absent from older items, which then count as having no value for it."""
INFREQUENT = "(infrequent workloads)"

Series = Literal["usage", "hours", "workloads", "holdout", "tags", "scores"]
"""The kinds of totals: `usage` by day, `hours` by hour, and `workloads` by hour for each infrequent workload. The rest
are by day: `holdout` for each group of an arm, `tags` for each combination of tags, and `scores` for each name."""

DERIVED_PREFIX = "auto-"
_CALLS_HERE, _CALLS_ANYWHERE = 10, 100
_MAX_FREQUENT_PER_TEAM = 250
_MAX_CANDIDATES = 10_000
_UNKNOWN_CALL = {"unmetered": 1, "unpriced": 1}
_REPLY_ID_PREFIX = re.compile("^(chatcmpl-|resp_)")


class FrequentWorkloads:
    """Which workloads get totals items of their own today, in this process.

    A named workload does at once. A derived one does from its tenth call here today, or its hundredth on any instance.
    Each team has a limit, since a caller may also give every call a new name.
    """

    def __init__(self) -> None:
        self._day = 0
        self._frequent: defaultdict[str, set[str]] = defaultdict(set)
        self._calls: LRUCache[tuple[int, str, str], int] = LRUCache(_MAX_CANDIDATES)
        self._lock = threading.Lock()

    def count(self, record: Record, calls_anywhere: int = 0) -> bool:
        """Counts the call, and returns whether its workload is frequent."""
        with self._lock:
            if (day := int(record.time) // DAY_SECONDS) > self._day:
                self._day = day
                self._frequent.clear()
            frequent, key = self._frequent[record.team], (day, record.team, record.workload)
            self._calls[key] = calls = self._calls.get(key, 0) + 1
            qualifies = _is_named(record) or calls >= _CALLS_HERE or calls_anywhere >= _CALLS_ANYWHERE
            if qualifies and len(frequent) < _MAX_FREQUENT_PER_TEAM:
                frequent.add(record.workload)
            return record.workload in frequent


def writes(record: Record, frequent: bool | None = None, *, busy: bool = True) -> list[Write]:
    """The copies of a call's record, and its additions to the totals.

    A `frequent` workload has totals of its own, which by default the named ones do. A `busy` workload's totals are
    spread over the shards. Any other's stay on one, so that a query reads a quarter as much.
    """
    frequent = (_is_named(record) if frequent is None else frequent) and record.workload != INFREQUENT
    item, expires = {"v": FORMAT, "record": msgspec.json.encode(record).decode()}, record_expiry(record)
    return [*(Put(key, item, expires) for key in record_keys(record)), *_totals_writes(record, frequent, busy)]


def record_keys(record: Record) -> list[Key]:
    """The timeline's is the last, so that an erasure which is cut short can still find the others."""
    position = f"{round(record.time * 1e6):017}-{digest(record.id)}"
    keys = [request_key(record.team, record.id), Key(timeline_partition(record.team, _shard(record.id)), position)]
    if record.conversation is not None:
        keys.insert(1, Key(conversation_partition(record.team, record.conversation), position))
    return keys


def record_expiry(record: Record) -> int:
    return int(record.time) + RECORD_DAYS * DAY_SECONDS


def score_totals(record: Record, name: str) -> Add:
    """The item in which one of the call's scores is totalled, with no counts yet."""
    return _add("scores", record, _dimensions(record) | _canary_group(record) | {"score": name}, {})


def day_of(time: float) -> date:
    return datetime.fromtimestamp(time, UTC).date()


def read_item(table: Table, key: Key) -> Item | None:
    if key not in (found := table.get([key])):
        raise Unavailable("The activity table is busy. Try again.")
    return found[key]


def read_record(item: Item) -> Record:
    return msgspec.json.decode(item["record"], type=Record)


def scan(
    table: Table, pk: str, page: int, *, after: str | None = None, below: str | None = None, reverse: bool = False
) -> Iterator[tuple[Key, Item]]:
    """`Table.query`, but it reads `page` items at a time, as they are needed."""
    while True:
        rows = table.query(pk, after=after, below=below, limit=page, reverse=reverse)
        yield from rows
        if len(rows) < page:
            return
        after = rows[-1][0].sk


def request_key(team: str, request_id: str) -> Key:
    """The id of a reply that was translated for an OpenAI client will do too."""
    return Key(f"request#{team}#{digest(_REPLY_ID_PREFIX.sub('', request_id.strip().lower()))}")


def timeline_partition(team: str, shard: int) -> str:
    return f"timeline#{team}#{shard}"


def conversation_partition(team: str, conversation_id: str) -> str:
    return f"conversation#{team}#{digest(conversation_id)}"


def totals_partition(series: Series, team: str, shard: int) -> str:
    return f"{series}#{team}#{shard}"


def _totals_writes(record: Record, frequent: bool, busy: bool) -> Iterator[Add]:
    values, own = counts(record), _dimensions(record)
    shared, spread = own if frequent else own | {"workload": INFREQUENT}, busy or not frequent
    # A canary's groups divide the day's item and take no write of their own. They spread its load as shards would.
    group = _canary_group(record)
    yield _add("usage", record, shared | group, values, spread=spread and not group)
    yield _add("hours", record, shared, values, spread=spread)
    if not frequent:
        yield _add("workloads", record, own, values, spread=busy)
    if record.tags:
        yield _add("tags", record, shared | record.totalled_tags, values)
    if record.arm and record.conversation_hash:
        arm = {"arm": record.arm, "group": int(record.conversation_hash, 16) % GROUPS}
        yield _add("holdout", record, arm, values | {"conversations": int(record.first_turn)})


def _dimensions(record: Record) -> Item:
    return {name: value for name in DIMENSIONS if (value := getattr(record, name)) is not None}


def _canary_group(record: Record) -> Item:
    return {"group": int(record.canary_hash, 16) % GROUPS} if record.canary_hash else {}


def _add(series: Series, record: Record, dimensions: Item, values: dict[str, int], *, spread: bool = False) -> Add:
    sk, expires = _sort_key_and_expiry(series, int(record.time) // 3600, tuple(dimensions.items()))
    key = Key(totals_partition(series, record.team, _shard(record.id if spread else sk.partition("#")[2])), sk)
    fixed = {"v": FORMAT, **dimensions, **({"example": record.id} if record.cause else {})}
    # A call that is missing from the totals by tag is still in the team's, as untagged.
    return Add(key, values, fixed, expires, if_in_doubt={} if series == "tags" else _UNKNOWN_CALL)


@lru_cache(maxsize=4096)
def _sort_key_and_expiry(series: Series, hour: int, dimensions: tuple[tuple[str, Any], ...]) -> tuple[str, int]:
    period = time.strftime("%Y-%m-%dT%H" if series in ("hours", "workloads") else "%Y-%m-%d", time.gmtime(hour * 3600))
    expires = (hour // 24 + (HOURS_DAYS if series == "hours" else TOTALS_DAYS)) * DAY_SECONDS
    return f"{period}#{digest(msgspec.json.encode(dict(dimensions)).decode())}", expires


def _is_named(record: Record) -> bool:
    return not record.workload.startswith(DERIVED_PREFIX)


def _shard(text: str) -> int:
    return zlib.crc32(text.encode()) % SHARDS


def digest(text: str) -> str:
    """Makes text of any length and alphabet fit a key."""
    return hashlib.sha256(text.encode(errors="backslashreplace")).hexdigest()[:24]
