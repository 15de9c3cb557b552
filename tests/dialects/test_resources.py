import pytest

from cachegate.dialects.resources import guardrail_or_project, last_signature, s3_uris

ARN = "arn:aws:bedrock:us-west-2:111122223333:guardrail/g"
PLACE = {"s3Location": {"uri": "s3://media/a.png"}}
IMAGE = {"image": {"format": "png", "source": PLACE}}
LOOK_ALIKES = PLACE | IMAGE | {"guardrailIdentifier": ARN, "projectIdentifier": ARN}


def said(*blocks):
    return {"messages": [{"role": "user", "content": list(blocks)}]}


@pytest.mark.parametrize(
    "body",
    [said(IMAGE), said({"toolResult": {"content": [IMAGE]}}), {"mediaSource": PLACE}, {"singleEmbeddingParams": IMAGE}],
)
def test_media_is_found_wherever_a_model_takes_it(body):
    assert list(s3_uris(body)) == ["s3://media/a.png"]


@pytest.mark.parametrize(
    "body",
    [
        {"toolConfig": {"tools": [{"toolSpec": {"inputSchema": {"json": {"properties": LOOK_ALIKES}}}}]}},
        {"tools": [{"input_schema": {"properties": LOOK_ALIKES}}]},
        {"output_config": {"format": {"schema": LOOK_ALIKES}}},
        {"requestMetadata": {"projectIdentifier": "p", "s3Location": "s3://a/b"}},
        said({"toolUse": {"input": LOOK_ALIKES}}),
        said({"type": "tool_use", "input": LOOK_ALIKES}),
        said({"toolResult": {"content": [{"json": LOOK_ALIKES}]}}),
        ["not", "an", "object"],
    ],
)
def test_the_callers_data_names_nothing(body):
    assert (list(s3_uris(body)), guardrail_or_project(body, {"x-amzn-bedrock-my-project": "p"})) == ([], None)


def test_an_arn_says_more_than_an_id():
    assert guardrail_or_project({"projectIdentifier": "p" * 99}, {"x-amzn-bedrock-guardrailidentifier": ARN}) == ARN


@pytest.mark.parametrize(
    "body",
    [
        said(*({"reasoningContent": {"reasoningText": {"signature": each}}} for each in ("old", "new")), {"text": "a"}),
        said({"reasoningContent": {"redactedContent": "new"}}),
        said({"type": "thinking", "signature": "new"}, {"type": "tool_use", "input": {"signature": "mine"}}),
        said({"type": "redacted_thinking", "data": "new"}),
        {"input": [{"type": "reasoning", "encrypted_content": "new", "content": [{}]}, {"content": "Why?"}]},
    ],
)
def test_the_latest_reasoning_is_found_in_each_dialect(body):
    assert last_signature(body) == "new"
