import json

import anthropic
import pytest

from tests.gateway.messages.calls import (
    MARK,
    MODEL,
    QUESTION,
    bedrock_sdk,
    create,
    invoke_body,
    options,
    request,
    sdk,
    tool,
    user,
)
from tests.support.bodies import filler
from tests.support.gateway import SONNET

COUNT = f"/model/{SONNET}/count-tokens"


def to_count(**fields):
    return {name: value for name, value in request(**fields).items() if name != "max_tokens"}


def billed(gateway, body, headers=None):
    usage = create(gateway, body, headers).parse().usage
    return usage.input_tokens + usage.cache_read_input_tokens + usage.cache_creation_input_tokens


def test_the_count_is_what_a_call_is_billed_for_and_is_itself_free(gateway):
    body = to_count(tools=[tool("a")], messages=[user(*[QUESTION | MARK] * 5)], **MARK)
    calls = len(gateway.metrics)
    counted = sdk(gateway).messages.count_tokens(**body)

    assert gateway.bedrock.received[-1].path == "/model/anthropic.claude-sonnet-4-6/count-tokens"
    assert len(gateway.metrics) == calls
    assert counted.to_dict() == {"input_tokens": billed(gateway, body | {"max_tokens": 9})}


def test_a_thinking_budget_is_given_room(gateway):
    body = to_count(thinking={"type": "enabled", "budget_tokens": 8000})

    assert sdk(gateway).beta.messages.count_tokens(**body, betas=["oauth-2025-04-20"]).input_tokens > 3000


@pytest.mark.parametrize(("client", "model"), [(sdk, MODEL), (bedrock_sdk, SONNET)])
def test_a_stored_prompt_is_counted(gateway, client, model):
    gateway.publish("counted", system=[{"text": filler(2000, "stored")}])
    stored, version = options(prompt="counted"), {"anthropic_version": "bedrock-2023-05-31"}
    counted = client(gateway).messages.count_tokens(**to_count(model=model), extra_headers=stored, extra_body=version)

    assert counted.input_tokens == billed(gateway, request(), stored) > 5000


def test_boto3_counts_an_invoke_body(gateway):
    counted = gateway.boto3().count_tokens(modelId=SONNET, input={"invokeModel": {"body": json.dumps(invoke_body())}})

    assert counted["inputTokens"] == billed(gateway, request())


@pytest.mark.parametrize(
    ("given", "words"),
    [({"body": "{not base64}"}, "must be base64"), ({}, "must be a string"), (None, "must be a string")],
)
def test_a_bad_invoke_body(gateway, given, words):
    response = gateway.http.post(COUNT, json={"input": {"invokeModel": given}})

    assert (response.status_code, response.json()["message"]) == (400, f"input.invokeModel.body {words}.")


def test_a_model_that_bedrock_cannot_count_for_is_not_guessed_at(gateway):
    with pytest.raises(anthropic.BadRequestError, match="doesn't support counting tokens"):
        sdk(gateway).messages.count_tokens(**to_count(model="claude-opus-5-5"))
