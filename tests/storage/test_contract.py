"""What every store must do."""

from concurrent.futures import ThreadPoolExecutor

import pytest

from cachegate.storage.table import MAX_ITEM_BYTES, Add, Key, Put, TableError

A, B, C = Key("a"), Key("b", "1"), Key("b", "2")


@pytest.fixture
def table(tables):
    return tables.activity


def test_values_come_back_as_they_went_in(tables):
    item = {"name": "프롬프트\0'", "size": 1 - 2**63, "data": b"\x00\xff", "empty": "", "none": b"", "a.b #c": 0}
    assert tables.activity.write([Put(A, item), Put(B, {})]) == []
    assert tables.activity.get([A, B, C, A]) == {A: item, B: {}, C: None}
    assert tables.activity.query(A.pk) == [(A, item)]
    assert tables.registry.get([A]) == {A: None}


def test_a_put_replaces_the_whole_item_and_its_expiry(table, clock):
    table.write([Put(A, {"old": 1}, int(clock()) + 5)])
    table.write([Put(A, {"new": 1}), Put(A, {"new": 2})])
    clock.advance(10)
    assert table.get([A]) == {A: {"new": 2}}


def test_empty_and_large_batches(table):
    assert (table.get([]), table.write([]), table.transact([])) == ({}, [], True)
    items = {Key(f"k{n}"): {"n": n} for n in range(130)}
    table.write([Put(key, item) for key, item in items.items()])
    assert table.get(list(items)) == items


def test_an_expired_item_is_absent_in_every_way(table, clock):
    soon = int(clock()) + 10
    table.write([Put(key, {"n": 5, "old": "x"}, soon) for key in (A, B, C)])
    clock.advance(9.5)
    assert table.get([A])[A] == {"n": 5, "old": "x"}
    clock.advance(0.5)
    assert (table.get([A]), table.query("b")) == ({A: None}, [])
    stale = Put(A, {"n": 6}, expect={"n": 5})
    assert table.write([stale, Put(B, {"n": 1}, expect={"n": None, "old": None}), Add(C, {"n": 1})]) == [stale]
    assert table.get([A, B, C]) == {A: None, B: {"n": 1}, C: {"n": 1}}


@pytest.mark.parametrize(
    ("expect", "holds"),
    [({"n": 1, "s": "x", "z": None}, True), ({"n": "1"}, False), ({"n": 1, "s": None}, False), ({"z": 0}, False)],
)
def test_conditions(table, expect, holds):
    table.write([Put(A, {"n": 1, "s": "x"})])
    put = Put(A, {"n": 2}, expect=expect)
    assert table.write([Put(B, {}), put]) == ([] if holds else [put])
    assert table.get([A, B]) == {A: {"n": 2} if holds else {"n": 1, "s": "x"}, B: {}}


def test_adds_count_set_and_keep_the_expiry(table, clock):
    table.write([Add(A, {"count": 2, "sum": 10**15}, {"name": "x", "v": 1}, int(clock()) + 10)])
    table.write([Add(A, {"count": -3, "sum": 1}), Add(A, {}, {"name": "y"})])
    assert table.get([A])[A] == {"count": -1, "sum": 10**15 + 1, "name": "y", "v": 1}
    clock.advance(10)
    assert table.get([A])[A] is None


def test_queries_agree_with_a_sorted_list(table, clock):
    live = ["a", "b", "b#1", "b#2", "b#é", "b#\U0010ffffz", "b$", "c"]
    table.write([Put(Key("p", sk), {"sk_": sk}) for sk in live] + [Put(Key("p2", "b#1"), {})])
    table.write([Put(Key("p", f"b#0{n}"), {}, int(clock()) + 1) for n in range(5)])
    clock.advance(1)
    for prefix in ("", "b#"):
        for reverse in (False, True):
            for after in (None, "", "a", "b#", "b#1", "b#15", "z"):
                wanted = [sk for sk in sorted(live, reverse=reverse) if sk.startswith(prefix)]
                wanted = [sk for sk in wanted if after is None or (sk < after if reverse else sk > after)]
                for limit in (None, 2):
                    found = table.query("p", prefix, after=after, limit=limit, reverse=reverse)
                    assert found == [(Key("p", sk), {"sk_": sk}) for sk in wanted[:limit]], (prefix, reverse, after)


def test_a_query_keeps_below_a_sort_key(table):
    table.write([Put(Key("p", sk), {}) for sk in "abcd"])
    for after, forwards, backwards in [
        (None, "ab", "ba"),
        ("", "ab", ""),
        ("a", "b", ""),
        ("b", "", "a"),
        ("c", "", "ba"),
    ]:
        for reverse, expected in ((False, forwards), (True, backwards)):
            assert "".join(key.sk for key, _ in table.query("p", after=after, below="c", reverse=reverse)) == expected


def test_a_query_reads_past_a_page_of_one_megabyte(table):
    table.write([Put(Key("p", str(n)), {"text": "x" * 350_000}) for n in range(5)])
    assert [key.sk for key, _ in table.query("p")] == list("01234")


def test_a_transaction_is_all_or_nothing(table):
    assert table.transact([Put(A, {"n": 1}, expect={"n": None}), Put(B, {"n": 1})])
    assert not table.transact([Put(C, {"n": 2}), Put(A, {"n": 2}, expect={"n": None})])
    assert table.get([A, B, C]) == {A: {"n": 1}, B: {"n": 1}, C: None}


def test_what_dynamodb_refuses_is_refused_and_stops_no_other_write(table):
    bad_items = [{"text": "é" * (MAX_ITEM_BYTES // 2)}, {"expires": 1}, {"rate": 0.5}, {"on": True}, {"none": None}]
    bad = [Put(B, item) for item in bad_items] + [Put(Key("b", ""), {}), Put(Key("b" * 2049), {})]
    for put in bad:
        with pytest.raises(TableError):
            table.write([put, Add(A, {"n": 1}), Put(C, {})])
    assert table.get([A, B, C]) == {A: {"n": len(bad)}, B: None, C: {}}
    for puts in ([Put(A, {}), Put(A, {})], [Put(Key(str(n)), {}) for n in range(101)]):
        with pytest.raises(TableError):
            table.transact(puts)


def test_concurrent_adds_are_exact(table):
    with ThreadPoolExecutor(8) as pool:
        list(pool.map(lambda n: table.write([Add(A, {"calls": 1, "sum": n})]), range(80)))
    assert table.get([A])[A] == {"calls": 80, "sum": sum(range(80))}


def test_a_race_has_one_winner(table):
    def claim(n):
        put = Put(A, {"owner": n}, expect={"owner": None})
        return table.transact([put]) if n % 2 else not table.write([put])

    with ThreadPoolExecutor(8) as pool:
        won = list(pool.map(claim, range(16)))
    assert won.count(True) == 1
    assert table.get([A])[A] == {"owner": won.index(True)}


def test_an_add_can_remove_attributes_and_returns_its_item(tables, clock):
    table, key, soon = tables.activity, Key("leases"), int(clock()) + 10
    assert table.add(Add(key, {"a": 5, "b": 1}, {"v": 1}, soon), ["absent"]) == {"a": 5, "b": 1, "v": 1}
    assert table.add(Add(key, {"a": -7}), ["b"]) == table.get([key])[key] == {"a": -2, "v": 1}
    clock.advance(10)
    assert table.add(Add(key, {"c": 1}), ["a"]) == table.get([key])[key] == {"c": 1}


def test_a_conditional_add_applies_only_while_its_counters_are_in_range(tables, clock):
    table, key = tables.activity, Key("bounded")
    up = Add(key, {"n": 1}, expires=int(clock()) + 10, within={"n": (0, 1), "other": (0, 0)})
    down = Add(key, {"n": -1}, within={"n": (1, 9)})
    assert [table.write([add]) for add in (down, up, up, up, down, up)] == [[down], [], [], [up], [], []]
    assert table.get([key])[key] == {"n": 2}
    clock.advance(10)
    again = Add(key, {"n": 1}, expires=int(clock()) + 10, within=up.within)
    assert [table.write([add]) for add in (down, again)] == [[down], []]
    assert table.get([key])[key] == {"n": 1}
