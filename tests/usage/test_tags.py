import pytest

from cachegate.errors import Invalid
from cachegate.planning.options import Options
from cachegate.storage.background_table import BackgroundTable, TimeBudget
from cachegate.usage import items, tags
from tests.admin.events import record
from tests.support.tables import Watched


def parsed(text):
    return Options.parse({"cachegate-tags": text})


def rows(api, query):
    return {row["key"]: row["requests"] for row in api(f"GET /v1/usage?{query}").json["items"]}


def test_tags_are_read_as_people_type_them():
    assert parsed(" Customer = Café=1 ,feature=,a.b=<i>").tags == (("customer", "Café=1"), ("a.b", "<i>"))
    assert parsed("").tags == ()


@pytest.mark.parametrize("text", ["acme", "a=1,A=2", "a=1,b=1,c=1,d=1,e=1,f=1", "a=x\ny", "é=1", "a=" + "x" * 257])
def test_tags_that_cannot_be_read_are_refused(text):
    with pytest.raises(Invalid, match="cachegate-tags must"):
        parsed(text)


def test_only_listed_tags_are_kept_and_the_option_wins_over_the_requests_user():
    options = parsed("user=mina,customer=acme,colour=red")
    assert tags.kept(options, "sam", ["user", "customer"]) == {"customer": "acme", "user": "mina"}
    assert tags.kept(Options(), "s" * 300, ["user"]) == {"user": "s" * 256}
    assert tags.kept(Options(), "sam", ["customer"]) == {}


def test_tags_cross_with_each_other_and_with_any_grouping_and_find_their_calls(api, tables):
    api.record("1", tags={"customer": "acme", "feature": "search"})
    api.record("2", tags={"customer": "acme"}, model="nova")
    api.record("3", tags={"feature": "search"}, workload="auto-1")
    api.record("4", tags={"customer": "late"}, tags_over_limit=("customer",))
    api.record("5")
    assert rows(api, "by=tag:customer") == {"acme": 2, "(other values)": 1, None: 2}
    assert rows(api, "by=tag:customer&tag=feature=search") == {"acme": 1, None: 1}
    assert rows(api, "by=model&tag=Customer=acme") == {"claude": 1, "nova": 1}
    assert rows(api, "by=model&tag=customer=") == {"claude": 2}
    assert rows(api, "by=tag:feature,workload") == {
        "(none) / chat": 3,
        "search / chat": 1,
        f"search / {items.INFREQUENT}": 1,
    }
    for value, ids in {"acme": "21", "late": "4", "(other+values)": "4", "": "53"}.items():
        assert "".join(call["id"] for call in api(f"GET /v1/requests?tag=customer={value}").json["items"]) == ids


def test_a_question_that_tags_cannot_answer_is_refused(api, monkeypatch):
    monkeypatch.setattr(tags, "MAX_ITEMS", items.SHARDS)
    api.record("1", tags={"customer": "acme"})
    for query, cause in {"by=tag:a,hour": "not by hour", "tag=acme": "NAME=VALUE", "by=tag:a": "shorter"}.items():
        assert cause in api(f"GET /v1/usage?{query}").json["detail"]


def test_tags_take_one_write_however_many_they_are():
    plain, tagged = (items.writes(record("1", 0, tags=given)) for given in ({}, dict.fromkeys("abcde", "x")))
    assert len(tagged) == len(plain) + 1


def test_a_tag_has_a_limit_of_values_over_all_instances_in_a_month(api, monkeypatch):
    monkeypatch.setattr(tags, "MAX_VALUES", 2)
    table, (one, other) = Watched(api.tables.activity), (tags.TagValues(), tags.TagValues())

    def over(instance, customer):
        call = record("id", api.clock(), tags={"customer": customer, "feature": "search"})
        return instance.over_limit(call, TimeBudget(BackgroundTable(table, remote=False)))

    found = [over(one, "a"), over(other, "a"), over(other, "b"), over(one, "c"), over(one, "b")]
    assert found == [(), (), (), ("customer",), ()]
    table.calls.clear()
    assert (over(one, "a"), over(one, "c"), table.calls) == ((), ("customer",), [])
    api.clock.advance(10 * 86_400)
    assert over(one, "c") == ()
    table.down = True
    assert over(one, "d") == ()


def test_erasing_leaves_no_value_and_keeps_the_teams_totals(api, tables):
    for team in ("shop", "ads"):
        api.record(team, team=team, tags={"customer": "acme"}, conversation="c")
    api.record("plain")
    tags.erase(api.tables.activity, "shop", api.clock())
    assert rows(api, "by=tag:customer") == {None: 2}
    assert [call["id"] for call in api("GET /v1/requests").json["items"]] == ["plain"]
    assert [api(f"GET /v1/{path}").status for path in ("requests/shop", "conversations/c")] == [404, 404]
    assert api("GET /v1/requests/ads", key=api.new_key("ads", "read")).json["tags"] == {"customer": "acme"}
