import base64
import json
from functools import partial

import pytest

from cachegate.engine.estimate import cautious_usage
from cachegate.gateway import flow, gpt, readers
from cachegate.gateway.dry_run import planned_call
from cachegate.gateway.http import HttpRequest
from cachegate.gateway.model_call import ModelCall
from cachegate.teams.authenticator import Caller
from tests.support.bodies import request, text
from tests.support.gateway import SONNET, running


@pytest.fixture(scope="module")
def gateway():
    with running() as gateway:
        yield gateway


@pytest.mark.parametrize("ttl", ["5m", "1h"])
def test_it_covers_a_call_that_writes_its_whole_prompt(gateway, ttl):
    body = request(system=[text(20_000, ttl)], inferenceConfig={"maxTokens": 50})
    call = planned_call(gateway.services, Caller("acme"), SONNET, body, {"x-cachegate-ttl": ttl})
    cost = gateway.record(gateway.converse(body, ttl=ttl))["costUsd"]
    assert 1.4 * cost < call.model.rates().cost(cautious_usage(call)) < 2 * cost


@pytest.mark.parametrize(
    ("fields", "output"),
    [
        ({"max_gen_len": 70}, 70),
        ({"textGenerationConfig": {"maxTokenCount": 70}}, 70),
        ({"inferenceConfig": {"max_new_tokens": 70}}, 70),
        ({"max_output_tokens": 70, "prompt": '"max_tokens": 900'}, 70),
        ({"max_tokens": 999_999_999}, 128_000),
    ],
)
def test_the_limit_on_output_is_found_in_any_format_and_an_image_is_not_taken_for_text(gateway, fields, output):
    call = planned_call(gateway.services, Caller("acme"), SONNET, request(), {})
    call.decision = call.plan_input = None
    call.body = json.dumps(fields | {"image": base64.b64encode(bytes(75_000)).decode()}).encode()
    usage = cautious_usage(call)
    assert (usage.output, round(usage.input, -2)) == (output, 2000)


def estimate_usd(gateway, read, body, model=""):
    services, caller = gateway.services, Caller("acme")
    http = HttpRequest("id", model, {}, json.dumps(body).encode(), 0, 0)
    flow.plan(services, call := ModelCall.of(services, http, caller, read(http, caller, services.models)))
    return call.estimate_usd()


def test_a_tools_own_data_is_not_taken_for_the_limit_on_output(gateway):
    def estimate(name):
        use = {"role": "assistant", "content": [{"toolUse": {"toolUseId": "1", "name": "ask", "input": {name: 1}}}]}
        body = {"messages": [*request()["messages"], use]}
        return estimate_usd(gateway, partial(readers.converse, "converse"), body, SONNET)

    assert estimate("max_tokens") == estimate("min_tokens")


def test_it_covers_the_tier_that_gpts_own_route_is_asked_for(gateway):
    body = {"model": "global.openai.gpt-5.6-sol", "input": "Hello"}
    auto, priority = (estimate_usd(gateway, gpt.responses, body | {"service_tier": t}) for t in ("auto", "priority"))
    assert priority / auto >= 1.74


def test_it_covers_a_fee_that_is_not_for_tokens(gateway):
    model, body = "cohere.rerank-v3-5:0", {"query": "Tide?", "documents": ["Noon."], "api_version": 2}
    charged = gateway.record(gateway.http.post(f"/model/{model}/invoke", json=body))["chargedUsd"]
    assert estimate_usd(gateway, partial(readers.invoke, "invoke"), body, model) >= charged > 0
