"""Input at and past the stated limits. `make soak` measures how soon it is refused."""

import json
import tracemalloc

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from cachegate import jsontext
from cachegate.dialects.request import MAX_BLOCKS
from cachegate.errors import TooLarge
from cachegate.jsontext import MAX_DEPTH, MAX_VALUES
from tests.support.gateway import MAX_BODY_BYTES, SONNET
from tests.support.sdks import pick

PATHS = {"converse": f"/model/{SONNET}/converse", "invoke": f"/model/{SONNET}/invoke", "messages": "/v1/messages"}
BLOCK = '{"type":"text","text":"a"}'


def body(content):
    return f'{{"model":"{SONNET}","max_tokens":9,"messages":[{{"role":"user","content":[{content}]}}]}}'.encode()


def row(item, count):
    return ",".join([item] * count)


PAST_A_LIMIT = {
    "size": (lambda: body(" " * MAX_BODY_BYTES), 413, "6,291,456 bytes"),
    "depth": (lambda: body("[" * (MAX_DEPTH - 3) + "]" * (MAX_DEPTH - 3)), 400, "128 levels"),
    "bottomless": (lambda: b"[" * 400_000, 400, "128 levels"),
    "blocks": (lambda: body(row(BLOCK, MAX_BLOCKS + 1)), 413, "20,000"),
    "tiny blocks": (lambda: body(row("{}", 2_000_000)), 413, "500,000 values"),
    "fractions": (lambda: body(row("0.1", 1_500_000)), 413, "500,000 values"),
    "strings": (lambda: body(row('""', 2_000_000)), 413, "500,000 values"),
}


@pytest.mark.parametrize("case", PAST_A_LIMIT)
def test_input_past_a_limit_is_refused_by_name_and_costs_nothing(team, case):
    make, status, words = PAST_A_LIMIT[case]
    for path in PATHS.values():
        response = team.http.post(path, content=make())
        assert response.status_code == status
        assert words in response.text
    assert team.sent == []
    team.check_totals(requests=3, errors=3)


@pytest.mark.parametrize("item", ["{}", "0.1", '""', "[[[[[[]]]]]]"])
def test_too_many_values_are_refused_before_they_take_memory(item):
    text = body(row(item, (MAX_BODY_BYTES - 200) // (len(item) + 1)))
    tracemalloc.start()
    try:
        with pytest.raises(TooLarge):
            jsontext.loads(text)
        assert tracemalloc.get_traced_memory()[1] < 7 * MAX_BODY_BYTES
    finally:
        tracemalloc.stop()


def test_the_count_leaves_out_what_is_inside_strings():
    sheet = ['1,"2",[{\\' * 300_000, "\\", '"']
    assert jsontext.loads(json.dumps(sheet)) == sheet
    assert len(jsontext.loads(f"[{row('10', MAX_VALUES)}]")) == MAX_VALUES
    with pytest.raises(TooLarge):
        jsontext.loads(f"[{row('10', MAX_VALUES + 1)}]")


_TEXT = st.text('",[{\\a', max_size=6)


@settings(max_examples=40)
@given(
    st.recursive(
        _TEXT, lambda inner: st.lists(inner, min_size=1) | st.dictionaries(_TEXT, inner, min_size=1), max_leaves=8
    )
)
def test_the_count_is_exact_whatever_the_strings_hold(value):
    def count(value):
        children = value.values() if isinstance(value, dict) else value if isinstance(value, list) else ()
        return sum(1 + count(child) for child in children)

    text = json.dumps([value, 0]) + " " * 1000
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(jsontext, "MAX_VALUES", count([value, 0]))
        assert jsontext.loads(text) == [value, 0]
        patch.setattr(jsontext, "MAX_VALUES", count([value, 0]) - 1)
        with pytest.raises(TooLarge):
            jsontext.loads(text)


@pytest.mark.parametrize("route", PATHS)
def test_the_sdks_read_a_refusal_that_comes_before_they_have_sent_it_all(team, route):
    result = team.ask(route, "a" * 3 * MAX_BODY_BYTES)
    assert (result.status, result.error) == (413, pick(route, "ValidationException", "request_too_large"))
    assert team.ask(route).error is None


def test_input_at_the_limits_goes_through(team):
    deep = {"a": 1}
    for _ in range(MAX_DEPTH - 7):
        deep = {"a": deep}
    use = {"toolUse": {"toolUseId": "a", "name": "a", "input": deep}}
    for content in ([{"text": "a"}] * MAX_BLOCKS, [use], [{"text": "a" * (MAX_BODY_BYTES - 100)}]):
        team.converse({"messages": [{"role": "user", "content": content}]})
    assert len(team.sent) == 3


def test_a_body_saved_with_a_byte_order_mark_and_crlf_is_read(team):
    text = json.dumps(json.loads(body(BLOCK)), indent=2).replace("\n", "\r\n")
    assert team.http.post("/v1/messages", content=text.encode("utf-8-sig")).is_success


@pytest.mark.parametrize("empty", [{}, {"messages": []}, {"messages": [{"role": "user", "content": []}]}])
def test_a_request_with_no_blocks_is_planned_like_any_other(team, logged, empty):
    assert team.http.post("/v1/plan", json={"modelId": SONNET, "request": empty}).json()["points"] == ""
    team.converse(empty)
    assert (len(team.sent), logged) == (1, [])


def test_a_version_may_be_any_number_that_the_schema_calls_an_integer(team):
    team.publish("tides", label=None, system=[{"text": "Know the tides."}])
    for number, status in [("1.0", 200), ("10e-1", 200), ("1.5", 400), ("1e999", 400), ("1e300", 400)]:
        assert team.http.put("/v1/prompts/tides/labels/prod", content=f'{{"version":{number}}}').status_code == status
    assert team.get("/v1/prompts/tides")["labels"] == {"prod": 1}


def test_the_management_api_refuses_a_large_body_with_whole_problem_details(team):
    problem = team.http.post("/v1/prompts/tides/versions", content=body(" " * MAX_BODY_BYTES)).json()
    assert (problem["status"], set(problem)) == (413, {"type", "title", "status", "detail"})
