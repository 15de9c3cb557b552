"""Queries on the records of calls: one call, the latest calls, and a conversation."""

import heapq
import re
import time
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from datetime import UTC, date, datetime, timedelta
from functools import partial
from itertools import chain, islice, takewhile

from cachegate import background
from cachegate.errors import Invalid, NotFound
from cachegate.storage.table import Clock, Item, Key, Table
from cachegate.usage import counters, failures, items, scores
from cachegate.usage.record import TAG, Record
from cachegate.usage.views import ConversationView, Example, RequestView

MAX_LIMIT = 1000
MAX_SEARCHED = 5000
MAX_CONVERSATION = 20_000
MAX_EXAMPLES = 100
_PAGE = 500
_RETENTION = f"Records are kept for {items.RECORD_DAYS} days."


class UsageQueries:
    def __init__(self, activity: Table, clock: Clock = time.time) -> None:
        self._activity = activity
        self._clock = clock

    def today(self) -> date:
        """The date in UTC."""
        return items.day_of(self._clock())

    def record(self, team: str, id: str) -> Record:
        if (item := items.read_item(self._activity, items.request_key(team, id))) is None:
            raise NotFound(f"This team has no request with that id. {_RETENTION}")
        return items.read_record(item)

    def request(self, team: str, id: str) -> RequestView:
        return {**_view(self.record(team, id)), "scores": scores.of_call(self._activity, team, id)}

    def requests(
        self,
        team: str,
        *,
        conversation: str | None = None,
        where: Mapping[str, str | bool | None] = {},
        since: date | None = None,
        until: date | None = None,
        limit: int = 50,
        after: str | None = None,
    ) -> tuple[list[RequestView], str | None]:
        """Newest first, and a token if there may be more. A search for something rare can end on a short page.

        `where` has the value that a field or a tag must have, or None for the calls that have none. Its `id` may also
        be Bedrock's or a trace's.
        """
        if not 1 <= limit <= MAX_LIMIT:
            raise Invalid(f"The limit must be from 1 to {MAX_LIMIT}.")
        if after is not None and not re.fullmatch(r"[0-9]{17}-[0-9a-f]{24}", after):
            raise Invalid("The page token is not one that this gateway gave out.")
        if isinstance(id := where.get("id"), str):
            with suppress(NotFound):
                return [_view(self.record(team, id))], None
        partitions = [items.timeline_partition(team, shard) for shard in range(items.SHARDS)]
        if conversation is not None:
            partitions = [items.conversation_partition(team, conversation)]
        if until and until < self.today() and not after:
            after = _start_of(until + timedelta(1))
        page, earliest = _PAGE if where else limit + 1, _start_of(since) if since else ""
        scans = [items.scan(self._activity, pk, page, after=after, reverse=True) for pk in partitions]
        shards = background.run_all([partial(_with_first_page_read, scan) for scan in scans])
        rows = heapq.merge(*shards, key=lambda row: row[0].sk, reverse=True)
        found: list[RequestView] = []
        for searched, (key, item) in enumerate(takewhile(lambda row: row[0].sk >= earliest, rows)):
            if len(found) == limit or searched == MAX_SEARCHED:
                return found, after
            record, after = items.read_record(item), key.sk
            if all(value in _values(record, name) for name, value in where.items()):
                found.append(_view(record))
        return found, None

    def conversation(self, team: str, id: str) -> ConversationView:
        rows = items.scan(self._activity, items.conversation_partition(team, id), _PAGE, reverse=True)
        sums: Counter[str] = Counter()
        times = []
        for _, item in islice(rows, MAX_CONVERSATION):
            record = items.read_record(item)
            sums.update(counters.counts(record))
            times.append(record.time)
        if not times:
            raise NotFound(f"This team has no conversation with that id. {_RETENTION}")
        return {
            "id": id,
            "firstTime": _timestamp(times[-1]),
            "lastTime": _timestamp(times[0]),
            "truncated": next(rows, None) is not None,
            **counters.totals(sums),
        }

    def examples(self, team: str, ids: Sequence[str | None]) -> list[Example | None]:
        """For each id, its call if that is still on record. Only the first MAX_EXAMPLES are read, in one batch."""
        keys = {id: items.request_key(team, id) for id in islice(filter(None, ids), MAX_EXAMPLES)}
        found = self._activity.get(list(keys.values())) if keys else {}
        records = {id: items.read_record(item) for id, key in keys.items() if (item := found.get(key))}
        return [_example(records[id]) if id in records else None for id in ids]


def _with_first_page_read(rows: Iterator[tuple[Key, Item]]) -> Iterator[tuple[Key, Item]]:
    return chain(list(islice(rows, 1)), rows)


def _values(record: Record, name: str) -> tuple[object, ...]:
    """Each value by which a filter of that name finds the call."""
    if name.startswith(TAG):
        return record.tags.get(name.removeprefix(TAG)), record.totalled_tags.get(name)
    return (record.bedrock_request_id, record.trace_id) if name == "id" else (getattr(record, name),)


def _start_of(day: date) -> str:
    """The sort key that parts that day's calls from earlier ones."""
    seconds = max(0, (day - date(1970, 1, 1)).days) * items.DAY_SECONDS
    return f"{min(seconds * 10**6, 10**17 - 1):017}-{'0' * 24}"


def _example(record: Record) -> Example:
    when = _timestamp(record.time)
    return {"id": record.id, "time": when, "place": record.place, "explanation": record.explanation, "fix": record.fix}


def _view(record: Record) -> RequestView:
    usage = record.usage
    return {
        "id": record.id,
        "time": _timestamp(record.time),
        "team": record.team_name,
        "model": record.model,
        "workload": record.workload,
        "prompt": record.prompt,
        "version": record.version,
        "conversation": record.conversation,
        "tags": record.tags,
        "keyId": record.key_id,
        "arm": record.arm,
        "upstream": record.upstream,
        "failovers": list(record.failovers),
        "traceId": record.trace_id,
        "bedrockRequestId": record.bedrock_request_id,
        "streamed": record.streamed,
        "status": record.status,
        "error": record.error,
        "failure": failures.in_words(record),
        "points": record.points,
        "offsets": record.offsets,
        "repairs": list(record.repairs),
        "degraded": record.degraded,
        "firstByteMs": record.first_byte_ms,
        "heldMs": record.held_ms,
        "usage": None
        if usage is None
        else {
            "inputTokens": usage.input,
            "cacheReadInputTokens": usage.read,
            "cacheWriteInputTokens": usage.write,
            "outputTokens": usage.output,
            "uncertain": usage.uncertain,
            "incomplete": usage.incomplete,
        },
        "unknownAttempts": record.unknown_attempts,
        "feesLeftOut": list(record.fees_left_out),
        "tier": record.tier,
        "costUsd": record.cost_usd,
        "chargedUsd": record.cost_usd if record.charged_usd is None else record.charged_usd,
        "savedUsd": record.saved_usd,
        "savedVsAsSentUsd": record.saved_vs_as_sent_usd,
        "wastedUsd": record.wasted_usd,
        "outcome": record.outcome,
        "cause": record.cause,
        "place": record.place,
        "explanation": record.explanation,
        "fix": record.fix,
        "lostTokens": record.lost_tokens,
        "lostUsd": record.lost_usd,
    }


def _timestamp(seconds: float) -> str:
    return datetime.fromtimestamp(seconds, UTC).isoformat(timespec="milliseconds").replace("+00:00", "Z")
