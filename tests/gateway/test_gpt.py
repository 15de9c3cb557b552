"""GPT on Bedrock's own Responses route, and Ergo, with OpenAI's SDK."""

import json
import uuid

import openai
import pytest
from openai.types.responses import Response

from cachegate.dialects.openai.reasoning import PREFIX
from cachegate.local.emulator import Fault, Rules
from tests.dialects.openai.calls import SCHEMA, sdk
from tests.support.bodies import filler, points
from tests.support.gateway import in_front_of, running

GPT, ERGO = "global.openai.gpt-5.6-sol", "global.amazon.ergo-1.0"
ROUTE = "/openai/v1/responses"
TOOL = {"type": "function", "name": "tides", "parameters": SCHEMA, "strict": False}
MANUAL = {"x-cachegate-cache": "manual"}
BREAKPOINT = {"prompt_cache_breakpoint": {"mode": "explicit"}}


@pytest.fixture(scope="module")
def gateway():
    with running(rules=Rules(implicit_finds_system_prompt=False)) as gateway:
        yield gateway
        sent = [request.json for request in gateway.bedrock.received if request.path == ROUTE]
        assert all(body["store"] is False for body in sent)


def new(tokens):
    return filler(tokens, uuid.uuid4().hex)


def post(gateway, input="Hello", headers=None, **fields):
    return gateway.http.post("/v1/responses", json={"model": GPT, "input": input} | fields, headers=headers)


def cached(reply):
    details = reply.raise_for_status().json()["usage"]["input_tokens_details"]
    return details["cached_tokens"], details["cache_write_tokens"]


@pytest.mark.parametrize("store", [{}, {"store": True}, {"store": False}, {"store": None}])
@pytest.mark.parametrize("options", [{}, {"cachegate-cache": "off"}])
def test_bedrock_is_never_asked_to_store(gateway, store, options):
    reply = post(gateway, metadata=options | {"order": "7"}, **store)
    assert Response.model_validate_json(reply.content).output_text
    assert gateway.bedrock.received[-1].path == ROUTE
    assert (gateway.sent["store"], gateway.sent["metadata"]) == (False, {"order": "7"})


@pytest.mark.parametrize("streams", [False, True])
def test_a_tool_loop_keeps_its_reasoning_reads_the_cache_and_is_booked_as_billed(gateway, streams):
    request = {"model": GPT, "instructions": new(2000), "tools": [TOOL], "reasoning": {"effort": "low"}}

    def turn(items):
        gateway.clock.advance(20 * 60)
        before = gateway.bedrock.billed
        if streams:
            with sdk(gateway).responses.stream(input=items, **request) as stream:
                reply = stream.get_final_response()
        else:
            reply = sdk(gateway).responses.create(input=items, **request)
        [record], billed = gateway.get("/v1/requests", limit=1)["items"], gateway.bedrock.billed.plus(before, -1)
        assert record["usage"]["inputTokens"] == billed.input
        assert record["points"].endswith("=30m")
        assert record["savedVsAsSentUsd"] == pytest.approx(0, abs=billed.usd * 0.05)
        assert record["costUsd"] == pytest.approx(billed.usd)
        return reply, record

    items = [{"role": "user", "content": "Use tides."}]
    first, _ = turn(items)
    reasoning, call = (item.model_dump(exclude_none=True) for item in first.output)
    items += [reasoning, call, {"type": "function_call_output", "call_id": call["call_id"], "output": "Noon"}]
    second, record = turn(items)
    assert gateway.sent["input"][2:] == items[1:]
    assert reasoning["encrypted_content"]
    assert second.usage.input_tokens_details.cached_tokens == first.usage.input_tokens
    assert record["outcome"] == "hit"


def test_a_shared_prefix_is_read_and_a_tail_that_never_returns_stops_being_written(gateway):
    instructions, counts = new(2000), []
    for _ in range(30):
        gateway.clock.advance(300)
        counts.append(cached(post(gateway, new(1000), instructions=instructions)))
    assert counts[:2] == [(0, 3000), (2000, 1000)]
    assert counts[-1] == (2000, 0)
    assert gateway.sent["prompt_cache_options"] == {"mode": "explicit"}


def test_the_model_reads_what_the_caller_wrote_even_where_a_text_is_cut(gateway):
    rules = "".join(f"{new(20)}\n" for _ in range(150))
    for name in ("Mina", "Oleg", "Pia"):
        items = [
            {"role": "system", "content": f"{rules}The user is {name}."},
            {"type": "additional_tools", "role": "developer", "tools": [TOOL]},
            {
                "type": "message",
                "role": "developer",
                "id": "m",
                "content": [{"type": "input_text", "text": "Be kind."}],
            },
            {"role": "user", "content": [{"type": "input_image", "image_url": "data:image/png;base64,AAAA"}]},
        ]
        reply = post(gateway, items, {"x-cachegate-split": "auto"})
    first, *others = json.loads(json.dumps(gateway.sent["input"]).replace(f", {json.dumps(BREAKPOINT)[1:-1]}", ""))
    assert (first["role"], "".join(part["text"] for part in first["content"])) == ("system", items[0]["content"])
    assert others == items[1:]
    assert cached(reply)[0] > 2500


def test_in_manual_mode_the_callers_own_caching_is_sent_as_it_is(gateway):
    post(gateway, items := [{"role": "system", "content": new(1500)}, {"role": "user", "content": "Hi"}], MANUAL)
    assert (gateway.sent["input"], "prompt_cache_options" in gateway.sent) == (items, False)
    items = [{"role": "user", "content": [{"type": "input_text", "text": new(1500)} | BREAKPOINT]}]
    post(gateway, items, MANUAL, prompt_cache_options={"mode": "explicit"})
    assert (gateway.sent["input"], gateway.sent["prompt_cache_options"]) == (items, {"mode": "explicit"})


def test_refused_breakpoints_fall_back_to_the_default_cache(gateway):
    gateway.bedrock.inject(Fault("refuse-points", message="Unknown parameter: 'prompt_cache_breakpoint'."))
    reply = post(gateway, instructions=new(2000))
    assert "points-refused" in reply.headers["x-cachegate-repairs"]
    assert "prompt_cache" not in json.dumps(gateway.sent)
    assert cached(reply)[1] > 2000


def test_a_stored_prompt_goes_first_with_its_tools_and_examples(gateway):
    spec = {"name": "tides", "inputSchema": {"json": SCHEMA}}
    examples = [
        {"role": "user", "content": [{"text": "Oban?"}]},
        {"role": "assistant", "content": [{"toolUse": {"toolUseId": "a", "name": "tides", "input": {}}}]},
        {"role": "user", "content": [{"toolResult": {"toolUseId": "a", "content": [{"text": "Noon"}]}}]},
        {"role": "assistant", "content": [{"text": "At noon."}]},
    ]
    gateway.http.post("/v1/tool-sets/sea/versions", json={"tools": [{"toolSpec": spec}]}).raise_for_status()
    gateway.publish("tides", system=[{"text": "For {{port}}."}], variables=["port"], toolSet="sea@1", messages=examples)
    headers = {"x-cachegate-variables": '{"port": "Dover"}'}
    reply = post(gateway, "And here?", headers, instructions="Be brief.", metadata={"cachegate-prompt": "tides"})
    assert reply.raise_for_status().headers["x-cachegate-prompt"] == "tides@1"
    kinds = [item.get("role") or item["type"] for item in gateway.sent["input"]]
    assert kinds == ["developer", "developer", "user", "function_call", "function_call_output", "assistant", "user"]
    assert "For Dover." in str(gateway.sent["input"][0])
    assert gateway.sent["tools"] == [TOOL]


def test_what_the_route_would_refuse_is_repaired(gateway):
    items = [{"type": "reasoning", "summary": [], "encrypted_content": f"{PREFIX}a"}, {"role": "user", "content": "Hi"}]
    fields = {"temperature": 0.2, "reasoning": {"effort": "minimal"}, "prompt_cache_options": {"ttl": "12h"}}
    repairs = post(gateway, items, **fields).raise_for_status().headers["x-cachegate-repairs"]
    assert set(repairs.split(",")) == {
        *("effort-changed:low", "field-removed:temperature"),
        *("ttl-removed:prompt_cache_options", "reasoning-removed:input.0"),
    }


def test_an_older_model_gets_no_breakpoint(gateway):
    items = [{"role": "user", "content": [{"type": "input_text", "text": new(1500)} | BREAKPOINT]}]
    post(gateway, items, model="us.openai.gpt-5.5", prompt_cache_options={"mode": "explicit"}).raise_for_status()
    assert gateway.bedrock.received[-1].path == ROUTE
    assert "prompt_cache" not in json.dumps(gateway.sent)


@pytest.mark.parametrize(
    "guardrail",
    [
        {"guardrailConfig": {"guardrailIdentifier": "abc", "guardrailVersion": "1"}},
        {"headers": {"x-amzn-bedrock-guardrailidentifier": "abc", "x-amzn-bedrock-guardrailversion": "1"}},
    ],
)
def test_a_call_with_a_guardrail_goes_through_converse(gateway, guardrail):
    post(gateway, **guardrail).raise_for_status()
    assert gateway.bedrock.received[-1].path.endswith("/converse")
    assert gateway.sent["guardrailConfig"]["guardrailIdentifier"] == "abc"


@pytest.mark.parametrize("fault", [Fault("cut"), Fault("end-early"), Fault("stream-error", after=4)])
def test_a_broken_stream_raises_in_the_sdk(gateway, fault):
    gateway.bedrock.inject(fault)
    with pytest.raises(openai.APIError):
        list(sdk(gateway).responses.create(model=GPT, input="Hello", stream=True))


def test_a_conversation_moves_at_its_start_and_then_stays_where_its_reasoning_can_be_read():
    with in_front_of("us-east-1", "us-west-2") as gateway:
        items, fields = [{"role": "user", "content": "Hello"}], {"reasoning": {"effort": "low"}}
        gateway.bedrock.inject(Fault("throttle"))
        for _ in range(2):
            reply = post(gateway, items, **fields).raise_for_status()
            assert reply.headers["x-cachegate-upstream"] == "us-west-2"
            items += [*reply.json()["output"], {"role": "user", "content": "Go on."}]


def test_reasoning_from_another_model_is_left_out_and_that_of_the_present_loop_is_kept(gateway):
    items, fields = [{"role": "user", "content": "Hello"}], {"reasoning": {"effort": "low"}, "tools": [TOOL]}
    items += post(gateway, items, model="global.openai.gpt-6.2-sol", **fields).json()["output"]
    items.append({"role": "user", "content": "Use tides."})
    reasoning, call = post(gateway, items, **fields).json()["output"]
    items += [reasoning, call, {"type": "function_call_output", "call_id": call["call_id"], "output": "Noon"}]
    assert "reasoning-removed" in post(gateway, items, **fields).raise_for_status().headers["x-cachegate-repairs"]
    assert [item for item in gateway.sent["input"] if item.get("type") == "reasoning"] == [reasoning]


def test_ergo_gets_one_bare_point_after_its_system_prompt(gateway):
    items = [{"role": "system", "content": new(2000)}, {"role": "system", "content": "Be brief."}]
    for _ in range(2):
        items.append({"role": "user", "content": new(500)})
        reply = post(gateway, items, {"x-cachegate-ttl": "1h"}, model=ERGO, tools=[TOOL]).raise_for_status()
        assert "points-refused" not in reply.headers.get("x-cachegate-repairs", "")
        assert (list(points(gateway.sent)), gateway.sent["system"][-1]) == (
            ["system.1"],
            {"cachePoint": {"type": "default"}},
        )
        items += reply.json()["output"]
    assert reply.headers["x-cachegate-outcome"] == "hit"
