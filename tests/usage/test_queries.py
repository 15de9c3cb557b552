import threading
import uuid
from concurrent.futures import ThreadPoolExecutor
from datetime import date

import pytest
from pydantic import TypeAdapter

from cachegate.errors import Invalid, NotFound
from cachegate.local.sqlite import open_tables
from cachegate.planning.prices import Usage
from cachegate.storage.table import Add, Put
from cachegate.usage import items, queries, totals, views
from cachegate.usage.items import writes
from cachegate.usage.queries import UsageQueries
from cachegate.usage.record import Record

DAY = 86400
TODAY = date(2026, 12, 25)
HIT = {"usage": Usage(10, 900, 60, 30, 5), "cost_usd": 0.1, "saved_usd": 0.7, "outcome": "hit", "first_byte_ms": 200.0}
MISS = {"usage": Usage(10, 0, 990, 0, 5), "cost_usd": 0.9, "saved_usd": -0.2, "outcome": "miss", "first_byte_ms": 800.0}


class Store(UsageQueries):
    def __init__(self, table, now):
        super().__init__(table, now)
        self.table, self.clock, self.workloads = table, now, items.FrequentWorkloads()

    def add(self, **fields):
        usual = {"id": str(uuid.uuid4()), "time": self.clock(), "team": "search", "model": "m", "workload": "w"}
        record = Record(**usual | fields)
        self.table.write(writes(record, self.workloads.count(record)))
        return record.id

    def totals(self, teams, by, since, until, **where):
        return totals.report(
            self.table, dict(zip(teams, teams, strict=True)), totals.groupings(by), since, until, where
        ).rows

    def rows(self, by, *names, teams=("search",), since=TODAY, **options):
        return [tuple(row[name] for name in names) for row in self.totals(teams, by, since, TODAY, **options)]

    def pages(self, outcome=None, **options):
        after, pages = None, []
        while not pages or after:
            page, after = self.requests("search", where={"outcome": outcome} if outcome else {}, after=after, **options)
            pages.append([request["id"] for request in page])
        return pages


@pytest.fixture
def any_store(tables, clock):
    """On every store."""
    return Store(tables.activity, clock)


@pytest.fixture
def store(clock):
    return Store(open_tables(None, clock).activity, clock)


def test_a_request_is_found_by_its_own_team_until_it_expires(any_store):
    why = {"cause": "system-changed", "place": "system.1", "fix": "Move it.", "explanation": "It changed."}
    id = any_store.add(**MISS, **why, points="system.0=1h", repairs=("moved",), conversation="c", lost_usd=0.5)
    request = any_store.request("search", f" {id.upper()}")
    expected = why | {"id": id, "time": "2026-12-25T12:00:00.000Z", "points": "system.0=1h", "repairs": ["moved"]}
    assert request == request | expected | {"costUsd": 0.9, "savedUsd": -0.2, "lostUsd": 0.5, "outcome": "miss"}
    assert request["usage"] == {
        "inputTokens": 10,
        "cacheReadInputTokens": 0,
        "cacheWriteInputTokens": 990,
        "outputTokens": 5,
        "uncertain": False,
        "incomplete": False,
    }
    for team, seconds in (("other", 0), ("search", 14 * DAY)):
        any_store.clock.advance(seconds)
        assert any_store.requests(team) == any_store.requests(team, conversation="c") == ([], None)
        for read, name in (
            (any_store.request, id),
            (any_store.conversation, "c"),
            (any_store.request, "é\ud800" * 5000),
        ):
            with pytest.raises(NotFound):
                read(team, name)
    assert any_store.rows("team", "key", "requests", teams=["other", "search", "search"]) == [("search", 1)]


def test_requests_page_newest_first(any_store):
    ids = [
        any_store.add(time=any_store.clock() + n / 1000, outcome="hit" if n % 3 else "miss", conversation=f"c{n % 2}")
        for n in range(12)
    ][::-1]
    assert any_store.pages(limit=5) == [ids[:5], ids[5:10], ids[10:]]
    assert any_store.pages(limit=12) == [ids]
    assert any_store.pages(limit=4, conversation="c1") == [ids[0:8:2], ids[8::2]]
    assert any_store.pages(outcome="miss", limit=3) == [ids[2:9:3], ids[11:]]
    assert any_store.pages(outcome="miss", conversation="c0") == [ids[5::6]]


def test_calls_at_one_instant_are_neither_lost_nor_repeated(store):
    ids = [store.add() for _ in range(30)]
    assert sorted(id for page in store.pages(limit=7) for id in page) == sorted(ids)


def test_long_reads_stop_and_say_so(store, monkeypatch):
    monkeypatch.setattr(queries, "MAX_SEARCHED", 4)
    monkeypatch.setattr(queries, "MAX_CONVERSATION", 9)
    monkeypatch.setattr(queries, "_PAGE", 2)
    ids = [store.add(time=store.clock() + n, outcome="hit" if n else "miss", conversation="c") for n in range(10)]
    assert store.pages(outcome="miss") == [[], [], ids[:1]]
    conversation = store.conversation("search", "c")
    assert (conversation["requests"], conversation["truncated"]) == (9, True)


def test_totals_are_exact_after_200_concurrent_calls(any_store):
    with ThreadPoolExecutor(16) as pool:
        list(pool.map(lambda n: any_store.add(**HIT if n % 4 else MISS, conversation="c"), range(200)))
    expected = {
        "requests": 200, "errors": 0, "hits": 150, "partials": 0, "misses": 50,
        "inputTokens": 2000, "cacheReadInputTokens": 135_000, "cacheWriteInputTokens": 63_000, "outputTokens": 1000,
        "costUsd": 60, "savedUsd": 95, "lostUsd": 0, "lostTokens": 0,
        "hitRate": 0.675, "hitRateIgnoringWrites": 135 / 137, "hitFirstByteMs": 200, "missFirstByteMs": 800,
        "unknownUsageRequests": 0, "unknownCostRequests": 0, "uncertainRequests": 0,
        "incompleteRequests": 0, "uncacheableRequests": 0, "usageRequests": 200, "costRequests": 200,
        "timedRequests": 200, "firstByteMs": 350, "chargedUsd": 60,
        "cacheWrite5mInputTokens": 58_500, "cacheWrite1hInputTokens": 4500,
        "savedVsAsSentUsd": None, "unknownAsSentRequests": 200,
        "wastedUsd": None, "unknownWastedRequests": 200, "feeLeftOutRequests": 0,
    }  # fmt: skip
    day = {"key": "2026-12-25", "day": "2026-12-25", "withoutHoldout": None}
    assert any_store.totals(["search"], "day", TODAY, TODAY) == [day | expected]
    noon = "2026-12-25T12:00:00.000Z"
    about = {"id": "c", "firstTime": noon, "lastTime": noon, "truncated": False}
    assert any_store.conversation("search", "c") == about | expected


def test_groupings_and_their_order(store):
    store.add(**HIT, prompt="support", version=10, workload="support")
    store.add(**MISS, prompt="support", version=9, workload="support", cause="expired", lost_usd=0.1)
    store.add(**MISS, model="n", cause="tools-changed", lost_usd=0.6)
    store.add(**HIT, team="ads", prompt="support", version=9, workload="support")
    for days in (-2, -1, 1):
        store.add(**HIT, time=store.clock() + days * DAY)
    both = {"teams": ["search", "ads"]}
    assert store.rows("prompt-version", "team", "key", **both) == [
        ("ads", "support@9"), ("search", "support@9"), ("search", "support@10"), ("search", None)
    ]  # fmt: skip
    assert store.rows("cause", "key", "lostUsd") == [("tools-changed", 0.6), ("expired", 0.1), (None, 0)]
    assert store.rows("workload", "key", "costUsd") == [("support", 1.0), ("w", 0.9)]
    assert store.rows("model", "key", "requests", **both) == [("m", 3), ("n", 1)]
    assert store.rows("team", "key", "requests", **both, prompt="support") == [("search", 2), ("ads", 1)]
    assert store.rows("day", "key", "requests", since=date(2026, 12, 24)) == [("2026-12-24", 1), ("2026-12-25", 3)]


def test_unknown_is_never_zero(store):
    store.add(model="unpriced", usage=Usage(input=7))
    store.add(model="cut", streamed=True, first_byte_ms=5.0, status=429, error="ThrottlingException")
    store.add(model="timed out", status=408, error="ModelTimeoutException")
    store.add(model="throttled", status=429, error="ThrottlingException")
    store.add(model="odd", usage=Usage(input=1, uncertain=True), cost_usd=0.5, saved_usd=0.0)
    names = "inputTokens", "costUsd", "savedUsd", "hitRate", "unknownUsageRequests", "unknownCostRequests", "errors"
    assert {row[0]: row[1:] for row in store.rows("model", "key", *names)} == {
        "unpriced": (7, None, None, 0, 0, 1, 0),
        "cut": (None, None, None, None, 1, 1, 1),
        "timed out": (None, None, None, None, 1, 1, 1),
        "throttled": (0, 0, 0, None, 0, 0, 1),
        "odd": (1, 0.5, 0, 0, 0, 0, 0),
    }
    assert store.rows("team", *names, "uncertainRequests") == [(8, 0.5, 0, 0, 2, 3, 3, 1)]


def test_no_item_is_written_by_every_call():
    usual = {"time": 0, "team": "search", "model": "m", "workload": "w"}
    calls = [writes(Record(id=str(uuid.UUID(int=n)), **usual)) for n in range(100)]
    assert {len(call) for call in calls} == {4}
    assert not set.intersection(*({write.key.pk for write in call} for call in calls))
    assert len(writes(Record(id="a", conversation="c", **usual))) == 5


def test_a_record_in_the_first_format_can_still_be_read(store):
    text = '{"id":"a","time":1.5,"team":"search","model":"m","workload":"w","usage":{"input":1,"write_1h":2},"new":0}'
    store.table.write([Put(items.Key("request#search#ca978112ca1bbdcafac231b3"), {"v": 1, "record": text})])
    assert store.request("search", "a")["usage"]["cacheWriteInputTokens"] == 2


def test_views_are_what_their_types_declare(store):
    id = store.add(**HIT, conversation="c", prompt="p", version=1)
    for view, value in (
        (views.RequestView, store.request("search", id)),
        (views.ConversationView, store.conversation("search", "c")),
        (views.TotalsView, store.totals(["search"], "prompt-version", TODAY, TODAY)[0]),
    ):
        assert TypeAdapter(view).validate_python(value, strict=True) == value


def test_bad_questions_are_refused(store):
    for options in ({"limit": 0}, {"limit": 1001}, {"after": "x"}):
        with pytest.raises(Invalid):
            store.requests("search", **options)
    with pytest.raises(Invalid, match="'prompt-version', 'workload'"):
        store.rows("day,minute")
    with pytest.raises(Invalid, match="before it starts"):
        store.rows("day", since=date(2027, 1, 1))


def rows_read(store, monkeypatch):
    read, query = [], store.table.query
    monkeypatch.setattr(store.table, "query", lambda *a, **k: read.extend(rows := query(*a, **k)) or rows)
    return read


@pytest.mark.parametrize(("prefix", "most_items"), [("auto-", items.SHARDS), ("order-", items.SHARDS + 250)])
def test_a_query_reads_no_more_for_a_new_workload_on_every_call(store, monkeypatch, prefix, most_items):
    for number in range(300):
        store.add(**HIT, workload=f"{prefix}{number}")
    read = rows_read(store, monkeypatch)

    assert store.rows("team", "requests", "costUsd") == [(300, 30)]
    assert len(read) <= most_items
    assert set(store.rows("workload", "key", "requests")) == {(f"{prefix}{number}", 1) for number in range(300)}


def test_a_query_reads_nothing_from_outside_its_period(store, monkeypatch):
    for days in (-1, 0, 1):
        store.add(**HIT, time=store.clock() + days * DAY)
    read = rows_read(store, monkeypatch)
    assert (store.rows("day", "requests"), len(read)) == ([(1,)], 1)


def test_teams_and_shards_are_read_at_the_same_time(store, monkeypatch):
    teams, query = ["search", "ads"], store.table.query
    for team in teams:
        store.add(**HIT, team=team, workload="auto-1")

    def when_all_are_waiting(*args, **kwargs):
        barrier.wait()
        return query(*args, **kwargs)

    monkeypatch.setattr(store.table, "query", when_all_are_waiting)
    barrier = threading.Barrier(len(teams) * items.SHARDS, timeout=10)
    assert store.rows("workload", "team", "key", teams=teams) == [("ads", "auto-1"), ("search", "auto-1")]
    barrier = threading.Barrier(items.SHARDS, timeout=10)
    assert len(store.requests("search")[0]) == 1


def test_a_workload_that_becomes_frequent_takes_one_add_less_and_stays_one_row(any_store):
    usual = {"time": any_store.clock(), "team": "search", "model": "m", "workload": "auto-1"}
    records = [Record(id=str(number), **usual) for number in range(12)]
    calls = [writes(record, any_store.workloads.count(record)) for record in records]
    for call in calls:
        any_store.table.write(call)
    assert [len(call) for call in calls] == [5] * 9 + [4] * 3
    assert any_store.rows("workload", "key", "requests") == [("auto-1", 12)]
    assert [items.FrequentWorkloads().count(records[0], anywhere) for anywhere in (99, 100)] == [False, True]


def test_infrequent_workloads_that_are_too_many_to_read_are_one_row(store, monkeypatch):
    monkeypatch.setattr(totals, "MAX_INFREQUENT_ITEMS", 5)
    for workload in ("named", *(f"auto-{number}" for number in range(6))):
        store.add(**HIT, workload=workload)
    assert store.rows("workload", "key", "requests") == [(items.INFREQUENT, 6), ("named", 1)]


def test_a_caller_who_takes_the_name_of_that_row_is_counted_once(store):
    for workload in (items.INFREQUENT, "auto-1"):
        store.add(**HIT, workload=workload)
    assert store.rows("workload", "key", "requests") == [(items.INFREQUENT, 1), ("auto-1", 1)]


def test_totals_from_the_first_release_add_up_with_new_ones(store):
    old = {"requests": 2, "hit": 2, "metered": 2, "priced": 2, "read": 1800, "cost_nano": 200_000_000}
    fixed = {"v": 1, "workload": "auto-1", "model": "m"}
    store.table.write([Add(items.Key("usage#search#2", "2026-12-25#" + "0" * 24), old, fixed)])
    store.add(**HIT, workload="auto-1")
    for by in ("team", "workload", "model", "day"):
        assert store.rows(by, "requests", "cacheReadInputTokens", "costUsd", "chargedUsd") == [(3, 2700, 0.3, 0.3)]
