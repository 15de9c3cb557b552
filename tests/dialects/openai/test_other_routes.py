"""The list of models, the vendors' prefixes, ApplyGuardrail, and the operations that are not served."""

import re

import anthropic
import botocore.session
import openai
import pytest
from botocore.exceptions import ClientError

from cachegate.routes import is_admin_path
from tests.dialects.openai.calls import PATH, TOOL, assistant, request, result, sdk, system, user
from tests.gateway.messages import calls as messages
from tests.support.gateway import SONNET, running
from tests.support.teams import WHOLE, Team

CHECK = {"guardrailVersion": "DRAFT", "source": "INPUT", "content": [{"text": {"text": "Hello"}}]}
SERVED = {"Converse", "ConverseStream", "InvokeModel", "InvokeModelWithResponseStream", "CountTokens", "ApplyGuardrail"}
BEDROCK = botocore.session.get_session().get_service_model("bedrock-runtime")


def listed(client):
    return [model.id for model in sdk(client).models.list()]


def test_both_sdks_read_the_list_of_models(team):
    for entry in team.get("/v1/models")["data"]:
        openai.types.Model.model_validate(entry)
        anthropic.types.ModelInfo.model_validate(entry)
    theirs = messages.sdk(team, api_key=team.key).models

    assert [model.id for model in theirs.list()] == listed(team)
    assert {"claude-sonnet-4-6", "amazon.nova-pro-v1:0"} <= set(listed(team))
    assert theirs.retrieve("claude-haiku-4-5").id == sdk(team).models.retrieve("claude-haiku-4-5").id
    with pytest.raises(openai.AuthenticationError):
        sdk(team, key="wrong").models.list()


def test_the_list_holds_what_both_the_team_and_the_gateway_s_role_may_call():
    allowed = ("global.anthropic.claude-*-4-6*", "us.amazon.nova-pro-*", "us.amazon.nova-lite-v1:0", "acme.new-v1")
    with running(allowed_models=allowed) as gateway, Team(gateway, models=("*sonnet*", "*nova-pro*")) as team:
        assert sorted(listed(gateway)) == [
            *("acme.new-v1", "claude-opus-4-6", "claude-sonnet-4-6"),
            *("us.amazon.nova-lite-v1:0", "us.amazon.nova-pro-v1:0"),
        ]
        assert listed(team) == ["claude-sonnet-4-6", "us.amazon.nova-pro-v1:0"]
        for name in listed(team):
            sdk(team).chat.completions.create(**request(model=name))
        with pytest.raises(openai.NotFoundError):
            sdk(team).models.retrieve("claude-opus-4-6")


@pytest.mark.parametrize(
    ("body", "field"),
    [
        (request(tools=[TOOL]), "tools"),
        (request(max_completion_tokens=9), "max_completion_tokens"),
        (request(web_search_options={}), "web_search_options"),
        (request(metadata={"cachegate-prompt": "support"}), "metadata"),
        (request(user(), assistant("Looking.", "a"), result("a")), "messages"),
        (request(user([{"type": "image_url", "image_url": {"url": "data:image/png;base64,AAAA"}}])), "messages"),
    ],
)
def test_a_dry_run_refuses_a_body_that_only_chat_completions_allows(team, body, field):
    response = team.http.post("/v1/plan", json={"modelId": SONNET, "request": body})

    assert response.status_code == 400
    assert response.json()["detail"].startswith(f"request.{field} is in OpenAI's Chat Completions format")


def test_a_dry_run_of_a_body_that_is_also_valid_as_messages_gives_the_call_s_points(team):
    body = request(system("Know the tides. " * 400), user(), stop=None, metadata={"user_id": "ann"})
    points = team.http.post("/v1/plan", json={"modelId": SONNET, "request": body}).json()["points"]

    assert points == team.http.post(PATH, json=body).headers["x-cachegate-points"] == "system.0=5m,messages.0.0=5m"


def test_messages_are_served_under_bedrock_s_prefix(team):
    client = messages.sdk(team, api_key=team.key).with_options(base_url=f"{team.url}/anthropic")
    body = messages.request(model="anthropic.claude-sonnet-4-6")

    assert client.messages.create(**body).content[0].text.endswith(WHOLE)
    assert client.messages.count_tokens(model=body["model"], messages=body["messages"]).input_tokens > 0


@pytest.mark.parametrize(
    ("model", "version", "repairs"),
    [
        (SONNET, "bedrock-2023-05-31", ["version-changed:anthropic_version"]),
        ("us.anthropic.claude-opus-4-7", "2026-10-21", []),
    ],
)
def test_anthropic_s_bedrock_client_works_on_models_without_its_api_version(shared_gateway, model, version, repairs):
    response = messages.bedrock_sdk(shared_gateway).messages.with_raw_response.create(**messages.request(model=model))

    assert (shared_gateway.sent["anthropic_version"], messages.repairs(response)) == (version, repairs)


@pytest.mark.parametrize("guardrail", ["gr1a2b3c", "arn:aws:bedrock:us-east-1:123456789012:guardrail/gr1a2b3c"])
def test_apply_guardrail_passes_through_whatever_the_team_s_models(shared_gateway, guardrail):
    with Team(shared_gateway, models=("amazon.nova-*",)) as team:
        reply = team.boto3().apply_guardrail(guardrailIdentifier=guardrail, **CHECK)

        assert (reply["action"], reply["usage"]["contentPolicyUnits"]) == ("NONE", 1)
        assert team.sent[-1].json == {"source": "INPUT", "content": CHECK["content"]}
        assert team.sent[-1].path.endswith("gr1a2b3c/version/DRAFT/apply")


def test_apply_guardrail_counts_against_the_rate_and_relays_errors(shared_gateway):
    with Team(shared_gateway, requests_per_minute=2) as team:
        client, codes = team.boto3(), []
        for change in ({"guardrailIdentifier": "a/../b"}, {"guardrailVersion": "0"}, *[{"source": "SIDEWAYS"}] * 3):
            with pytest.raises(ClientError) as raised:
                client.apply_guardrail(**{"guardrailIdentifier": "gr1"} | CHECK | change)
            codes.append(raised.value.response["Error"]["Code"])

        assert (codes, len(team.sent)) == (["ValidationException"] * 4 + ["ThrottlingException"], 2)


@pytest.mark.parametrize("operation", sorted(set(BEDROCK.operation_names) - SERVED))
def test_every_other_operation_in_botocore_s_model_is_named_with_what_to_do(team, operation):
    http = BEDROCK.operation_model(operation).http
    response = team.http.request(http["method"], http["requestUri"].format(modelId=SONNET, invocationArn="arn:a%2Fb"))

    assert (response.status_code, response.headers["x-amzn-errortype"]) == (404, "UnknownOperationException")
    assert operation in response.json()["message"]
    assert "Call Bedrock itself" in response.json()["message"]


@pytest.mark.parametrize("path", ["/v1/files", "/v1/responses/resp_1", "/chat/completions", "/v2/chat"])
def test_openai_s_sdk_shows_the_method_the_path_and_a_remedy_for_an_unknown_route(team, path):
    with pytest.raises(openai.NotFoundError) as raised:
        sdk(team, "").post(path, cast_to=object, body={})

    assert re.fullmatch(f"POST {path}: .+[.:] .+", raised.value.body["message"])


def test_anthropic_s_sdk_shows_them_too(team):
    with pytest.raises(anthropic.NotFoundError) as raised:
        messages.sdk(team, api_key=team.key).post("/messages", cast_to=object, body={})

    assert re.fullmatch("POST /messages: .*use /v1/messages.", raised.value.body["error"]["message"])


def test_an_unknown_path_is_answered_in_its_protocol_s_envelope(team):
    assert team.http.get("/v1/chat/completions").json()["error"].keys() == {"message", "type", "param", "code"}
    assert team.http.get("/anthropic/v1/files").json()["error"]["type"] == "not_found_error"
    assert [is_admin_path(path) for path in ("/v1/models/a", "/v1/modelsx", "/v1/prompts")] == [False, True, True]
