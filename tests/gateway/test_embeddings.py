import json
from operator import mul

import openai
import pytest

from cachegate.hosts import LOCAL
from cachegate.local.emulator import Fault
from tests.dialects.openai.calls import sdk
from tests.support.gateway import in_front_of, running

TITAN, COHERE = "amazon.titan-embed-text-v2:0", "cohere.embed-v4:0"
PASSAGES = [
    "Pump seals are on shelf nine.",
    "The ferry leaves the harbour at noon.",
    "Invoices are due in thirty days.",
]


@pytest.fixture(scope="module")
def gateway():
    with running() as gateway:
        yield gateway


def post(gateway, texts, model=TITAN, **fields):
    return gateway.http.post("/v1/embeddings", json={"model": model, "input": texts} | fields)


def numbered(count):
    return [f"Part {number} of the order" for number in range(count)]


@pytest.mark.parametrize("model", [TITAN, "amazon.titan-embed-text-v1", COHERE, "cohere.embed-english-v3"])
def test_a_retrieval_application_finds_and_reranks_its_passage(gateway, model):
    embed, question = sdk(gateway, "/openai/v1").embeddings.create, "When does the ferry leave?"
    [query] = embed(model=model, input=question).data
    scores = [sum(map(mul, query.embedding, each.embedding)) for each in embed(model=model, input=PASSAGES).data]
    assert scores.index(max(scores)) == 1

    body = json.dumps({"query": question, "documents": PASSAGES, "top_n": 1, "api_version": 2})
    reply = gateway.boto3().invoke_model(modelId="cohere.rerank-v3-5:0", body=body)
    assert [result["index"] for result in json.load(reply["body"])["results"]] == [1]


@pytest.mark.parametrize("model", [TITAN, COHERE])
def test_base64_and_floats_agree_at_the_size_that_was_asked_for(gateway, model):
    [packed] = sdk(gateway).embeddings.create(model=model, input="Pump seals", dimensions=256).data
    plain = openai.types.CreateEmbeddingResponse.model_validate_json(
        post(gateway, "Pump seals", model, dimensions=256).text
    )
    assert len(packed.embedding) == 256
    assert packed.embedding == pytest.approx(plain.data[0].embedding)


@pytest.mark.parametrize(("model", "count", "requests"), [(TITAN, 20, 20), (COHERE, 200, 3)])
def test_a_batch_is_one_call_with_every_token_and_its_vectors_in_order(gateway, model, count, requests):
    before = gateway.bedrock.billed
    reply = post(gateway, numbered(count), model, dimensions=256)
    billed, record = gateway.bedrock.billed.plus(before, -1), gateway.record(reply)
    assert billed.calls == requests
    assert reply.json()["usage"]["prompt_tokens"] == record["usage"]["inputTokens"] == billed.input
    assert record["costUsd"] == pytest.approx(billed.usd)
    for index in (0, 11, count - 1):
        [alone] = post(gateway, numbered(count)[index], model, dimensions=256).json()["data"]
        assert reply.json()["data"][index] == alone | {"index": index}


def test_a_batch_that_fails_is_booked_for_the_parts_that_ran(gateway):
    before = gateway.bedrock.billed
    reply = post(gateway, ["Short"] * 96 + ["x" * 3000], "cohere.embed-english-v3")
    assert reply.status_code == 400
    assert gateway.record(reply)["usage"]["inputTokens"] == gateway.bedrock.billed.plus(before, -1).input > 0


def test_a_batch_whose_reply_would_not_fit_in_memory_is_refused():
    with running(host=LOCAL._replace(memory_mb=8)) as gateway:
        assert (post(gateway, numbered(96), COHERE).status_code, gateway.bedrock.received) == (503, [])
        assert post(gateway, "One", COHERE).status_code == 200


def test_a_throttled_part_is_tried_again_alone(gateway):
    before = gateway.bedrock.billed.calls
    gateway.bedrock.inject(Fault("throttle"))
    assert len(post(gateway, numbered(3)).json()["data"]) == gateway.bedrock.billed.calls - before == 3


def test_the_next_upstream_gets_only_the_parts_that_are_left():
    with in_front_of("us-east-1", "us-west-2") as gateway:
        gateway.bedrock.inject(Fault("forget"), Fault("unavailable"))
        reply = post(gateway, numbered(100), f"us.{COHERE}", dimensions=256)
        assert len(reply.json()["data"]) == 100
        assert [len(request.json["texts"]) for request in gateway.emulators[1].received] == [4]
        assert gateway.record(reply)["usage"]["inputTokens"] == sum(each.billed.input for each in gateway.emulators)


@pytest.mark.parametrize(
    ("texts", "fields", "words"),
    [
        ([[1, 2]], {}, "check_embedding_ctx_length=False"),
        (["a", ""], {}, "input[1]"),
        ([], {}, "input"),
        (["a"] * 2049, {}, "2048"),
        (None, {}, "input"),
        ("a", {"dimensions": 300}, "1024 or 512 or 256"),
        ("a", {"encoding_format": "hex"}, "encoding_format"),
        ("a", {"model": "us.amazon.nova-pro-v1:0"}, "Titan's and Cohere's"),
    ],
)
def test_a_request_that_cannot_be_served_is_refused_before_bedrock(gateway, texts, fields, words):
    before = gateway.bedrock.billed.calls
    reply = post(gateway, texts, **fields)
    assert (reply.status_code, gateway.bedrock.billed.calls) == (400, before)
    assert words in reply.json()["error"]["message"]
