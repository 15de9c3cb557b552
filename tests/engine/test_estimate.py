import base64
import json

import pytest

from cachegate.engine.estimate import cautious_usage
from cachegate.gateway.dry_run import planned_call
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
    call.decision, call.body = None, json.dumps(fields | {"image": base64.b64encode(bytes(75_000)).decode()}).encode()
    usage = cautious_usage(call)
    assert (usage.output, round(usage.input, -2)) == (output, 2000)
