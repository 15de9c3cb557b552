"""Every way of marking a Messages request, and the repairs. The emulator refuses what Bedrock would."""

import json

import pytest

from cachegate.local.emulator import Fault
from tests.gateway.messages.calls import (
    HOUR,
    IMAGE,
    MANUAL,
    MARK,
    QUESTION,
    THINKING,
    assistant,
    create,
    marks,
    options,
    repairs,
    request,
    text,
    tool,
    tool_result,
    tool_use,
    user,
)
from tests.support.bodies import unmarked

BILLING = {"type": "text", "text": "x-anthropic-billing-header: cc_version=2.1.358; cch=00a1;"}
DEFERRED = {"defer_loading": True}
SEARCH = {"type": "tool_search_tool_regex_20251119", "name": "tool_search_tool_regex"}
REFERENCES = {
    "type": "tool_search_tool_result",
    "tool_use_id": "srvtoolu_1",
    "content": {
        "type": "tool_search_tool_search_result",
        "tool_references": [{"type": "tool_reference", "tool_name": "a"} | MARK],
    },
}


def marked_chat(turns):
    said = [speak(text(40, f"turn {index}") | MARK) for index, speak in enumerate([user, assistant] * turns)]
    return said[:-1]


CASES = {
    "a tool, a system block and a message block": (
        request(user(QUESTION | MARK), tools=[tool("a") | HOUR, tool("b")], system=[MANUAL | HOUR]),
        {"tools.0": "1h", "system.0": "1h", "messages.0.0": "5m"},
        [],
    ),
    "a tool use, its result and an image": (
        request(user(IMAGE | MARK, QUESTION), assistant(tool_use(1) | MARK), user(tool_result(1) | MARK)),
        {"messages.0.0": "5m", "messages.1.0": "5m", "messages.2.0": "5m"},
        [],
    ),
    "the request": (request(**MARK), {"messages.0.0": "5m"}, []),
    "the request, for an hour": (request(**HOUR), {"messages.0.0": "1h"}, []),
    "the request, when its content is a string": (
        request({"role": "user", "content": "Hello"}, **MARK),
        {"messages.0.0": "5m"},
        [],
    ),
    "the request and a block": (request(system=[MANUAL | HOUR], **MARK), {"system.0": "1h", "messages.0.0": "5m"}, []),
    "the request and its last block": (
        request(user(QUESTION | MARK), **HOUR),
        {"messages.0.0": "1h"},
        ["point-dropped:messages.0.0"],
    ),
    "the request and four blocks": (
        request(*marked_chat(2), assistant(QUESTION), user(QUESTION), system=[MANUAL | MARK], **MARK),
        {"system.0": "5m", "messages.1.0": "5m", "messages.2.0": "5m", "messages.4.0": "5m"},
        ["point-dropped:messages.0.0"],
    ),
    "every turn": (
        request(*marked_chat(3), system=[MANUAL | MARK]),
        {"system.0": "5m", "messages.2.0": "5m", "messages.3.0": "5m", "messages.4.0": "5m"},
        ["point-dropped:messages.0.0", "point-dropped:messages.1.0"],
    ),
    "cache_write": (request(user(MANUAL, QUESTION) | {"cache_write": True}), {"messages.0.1": "5m"}, []),
    "null": (request(user(QUESTION | {"cache_control": None}), cache_control=None), {}, []),
    "an hour after five minutes": (
        request(user(QUESTION | HOUR), system=[MANUAL | MARK]),
        {"system.0": "1h", "messages.0.0": "1h"},
        ["ttl-raised:system.0"],
    ),
    "an hour on a model without it": (
        request(system=[MANUAL | HOUR], model="us.anthropic.claude-sonnet-4-20250514-v1:0"),
        {"system.0": "5m"},
        ["ttl-removed:system.0"],
    ),
    "thinking": (
        request(user(QUESTION), assistant(THINKING | MARK, tool_use(1)), user(tool_result(1))),
        {"messages.0.0": "5m"},
        ["point-moved:messages.0.0"],
    ),
    "inside a tool result": (
        request(user(QUESTION), assistant(tool_use(1)), user(tool_result(1, text(9) | MARK, text(9)))),
        {"messages.2.0": "5m"},
        ["point-hoisted:messages.2.content.0"],
    ),
    "inside a tool search's result": (
        request(user(QUESTION), assistant(REFERENCES), user(QUESTION)),
        {"messages.1.0": "5m"},
        ["point-hoisted:messages.1.content.0"],
    ),
    "a deferred tool": (
        request(tools=[SEARCH, tool("a"), tool("b") | DEFERRED | MARK], anthropic_beta=["tool-search-tool-2025-10-19"]),
        {"tools.1": "5m"},
        ["point-moved:tools.1"],
    ),
    "with a scope": (
        request(system=[MANUAL | {"cache_control": {"type": "ephemeral", "ttl": "1h", "scope": "global"}}]),
        {"system.0": "1h"},
        ["field-removed:system.0.cache_control.scope"],
    ),
    "after the billing header": (
        request(system=[BILLING, MANUAL | MARK]),
        {"system.0": "5m"},
        ["billing-header-removed:system.0"],
    ),
    "a leading system message": (
        request({"role": "system", "content": [text(9) | MARK]}, user(QUESTION)),
        {"system.1": "5m"},
        ["moved-to-system:messages.0"],
    ),
}


@pytest.mark.parametrize(("body", "points", "repaired"), CASES.values(), ids=CASES)
def test_the_caller_s_marks(gateway, body, points, repaired):
    response = create(gateway, body, options(cache="manual"))

    assert marks(gateway.sent) == points
    assert json.dumps(gateway.sent).count("cache_control") == len(points)
    assert response.headers["x-cachegate-points"] == ",".join(f"{place}={ttl}" for place, ttl in points.items())
    assert repairs(response) == repaired


@pytest.mark.parametrize("body", [body for body, _, _ in CASES.values()], ids=CASES)
def test_with_the_planner_s_points_added_bedrock_takes_it_at_the_first_try(gateway, body):
    before = len(gateway.bedrock.received)
    create(gateway, body, options(workload=str(before)))

    assert [call.status for call in gateway.bedrock.received[before:]] == [200]
    assert 2 <= len(marks(gateway.sent)) <= 4


def test_off_sends_no_mark_of_any_kind(gateway):
    create(gateway, request(*marked_chat(2), tools=[tool("a") | HOUR], **MARK), options(cache="off"))

    assert "cache_control" not in json.dumps(gateway.sent)


def test_the_model_reads_what_the_caller_wrote(gateway):
    schema = '{"type":"object","properties":{"z":{"maximum":1e3},"a":{"const":0.10000000000000000001}}}'
    cited = {"citations": [], "text": "Прилив?", "type": "text"}
    call = tool_use(1) | {"input": {"cache_control": "no-store"}}
    body = request(user(cited), assistant(call), user({"type": "novel", "z": 1, "a": 2}, tool_result(1)))
    body |= {"tools": [{"input_schema": "SCHEMA", "name": "look_up"}], "metadata": {"user_id": "u1"}}
    gateway.http.post("/v1/messages", content=json.dumps(body).replace('"SCHEMA"', schema)).raise_for_status()

    assert schema.encode() in gateway.bedrock.received[-1].body
    assert json.dumps(unmarked(gateway.sent["messages"])) == json.dumps(unmarked(body["messages"]))
    assert gateway.sent["messages"][1]["content"][0]["input"] == call["input"]
    assert gateway.sent["metadata"] == body["metadata"]


def test_a_string_stays_a_string_unless_it_takes_a_point(gateway):
    said = [{"role": role, "content": f"{role} speaks"} for role in ("user", "assistant", "user")]
    create(gateway, request(*said, system="Be brief.", **MARK), options(cache="manual"))

    assert gateway.sent["system"] == "Be brief."
    assert gateway.sent["messages"] == [*said[:2], user({"type": "text", "text": "user speaks"} | MARK)]


def test_a_deferred_tool_that_joins_in_mid_conversation_is_no_miss(fresh):
    tools = [SEARCH, tool("a"), tool("b") | DEFERRED]
    first = create(fresh, request(tools=tools)).parse()
    history = user(QUESTION), assistant(first.content[0].to_dict()), user(text(20))
    response = create(fresh, request(*history, tools=[*tools, tool("c") | DEFERRED]))

    assert response.parse().usage.cache_read_input_tokens == first.usage.cache_creation_input_tokens
    assert response.headers["x-cachegate-outcome"] == "hit"


def test_refused_points_cost_one_retry_and_not_the_call(fresh):
    fresh.bedrock.inject(Fault("refuse-points"))
    response = create(fresh, request(system=[MANUAL | MARK]))

    assert [(call.status, bool(marks(call.json))) for call in fresh.bedrock.received] == [(400, True), (200, False)]
    assert "points-refused:all" in repairs(response)
