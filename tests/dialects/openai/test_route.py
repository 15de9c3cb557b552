"""Chat Completions over HTTP, with OpenAI's SDK."""

import json

import openai
import pytest

from cachegate.local.emulator import Fault
from tests.dialects.openai.calls import (
    MODEL,
    PATH,
    SCHEMA,
    TOOL,
    TOOL_SPEC,
    assistant,
    either_way,
    events,
    request,
    result,
    sdk,
    system,
    user,
    validated,
)
from tests.dialects.openai.loops import assert_each_reads_the_one_before, chat_loop
from tests.support import bodies
from tests.support.teams import WHOLE, Team


@either_way
@pytest.mark.parametrize("prefix", ["/v1", "/openai/v1"])
def test_a_call_is_planned_recorded_and_answered_in_openai_s_types(team, prefix, stream):
    body = request(system(team.system), user(), stream=stream, stream_options={"include_usage": True})
    response = team.http.post(f"{prefix}/chat/completions", json=body | {"metadata": {"cachegate-workload": "w"}})

    last = validated(response)[-1] if stream else validated(response)
    billed, record = team.sent[-1].usage, team.record(response)
    assert (last.model, last.usage.prompt_tokens) == (MODEL, billed.input + billed.read + billed.write)
    assert response.headers["x-request-id"] == response.headers["x-cachegate-request-id"]
    assert response.headers["x-cachegate-points"] == record["points"] != ""
    assert (record["workload"], record["streamed"]) == ("w", stream)
    team.check_totals(requests=1)


@either_way
@pytest.mark.parametrize("model", ["claude-sonnet-4-6", "claude-opus-5-5"])
def test_a_tool_loop_with_reasoning_keeps_its_reasoning_and_its_cache(team, model, stream):
    replies = chat_loop(team, [team.system] * 2, stream, model=model, reasoning_effort="low")

    assert_each_reads_the_one_before(replies)
    assert replies[0].choices[0].message.reasoning_content == "This is emulated thinking."
    turns = [message["content"] for message in team.sent[-1].json["messages"] if message["role"] == "assistant"]
    assert [next(iter(blocks[0])) for blocks in turns] == ["reasoningContent", "text", "reasoningContent"]


def test_thinking_that_is_turned_on_with_claude_s_own_field_comes_back_too(team):
    fields = {"additionalModelRequestFields": {"thinking": {"type": "enabled", "budget_tokens": 1024}}}
    chat_loop(team, [team.system] * 2, model="claude-haiku-4-5", max_tokens=2000, extra_body=fields)

    assert "reasoningContent" in team.sent[-1].json["messages"][-2]["content"][0]


def test_a_miss_is_diagnosed(team):
    for hour in ("09:00", "09:01"):
        body = request(system(f"{team.system} It is {hour}."), user(), metadata={"cachegate-conversation": "c"})
        response = team.http.post(PATH, json=body)

    assert (response.headers["x-cachegate-cause"], response.headers["x-cachegate-place"]) == (
        "system-changed",
        "system.0",
    )


def test_a_long_message_is_split_so_that_its_fixed_part_is_read(team):
    manual = "".join(f"{bodies.filler(100, f'{team.name} {line}')}\n" for line in range(40))
    for number in range(5):
        body = request(user(f"{manual}Question {number}"), metadata={"cachegate-split": "auto"})
        reply = sdk(team).chat.completions.create(**body)

    blocks = bodies.unmarked(team.sent[-1].json["messages"][0]["content"])
    assert "".join(block["text"] for block in blocks) == body["messages"][0]["content"]
    assert reply.usage.prompt_tokens_details.cached_tokens > 3000


def test_a_stored_prompt_brings_its_text_and_its_tools(team):
    team.http.post("/v1/tool-sets/port/versions", json={"tools": [TOOL_SPEC]}).raise_for_status()
    team.publish("pilot", system=[{"text": "You serve {{port}}."}], variables=["port"], toolSet="port@1")
    reply = sdk(team).chat.completions.create(
        **request(system("Be brief."), user(), tool_choice="required"),
        metadata={"cachegate-prompt": "pilot", "note": "not for Bedrock: ünïcode!"},
        extra_body={"promptVariables": {"port": "Oban"}},
    )

    sent = team.sent[-1].json
    assert bodies.unmarked(sent["system"]) == [{"text": "You serve Oban."}, {"text": "Be brief."}]
    assert sent["requestMetadata"] == {"cachegate-team": team.name}
    assert reply.choices[0].message.tool_calls[0].function.name == "tides"


def test_tools_in_the_history_are_declared_only_if_the_stored_prompt_has_none(team):
    team.http.post("/v1/tool-sets/port/versions", json={"tools": [TOOL_SPEC]}).raise_for_status()
    team.publish("with", system=[{"text": "Be brief."}], toolSet="port@1")
    team.publish("without", system=[{"text": "Be brief."}])

    def call(prompt, **fields):
        body = request(user(), assistant(None, "a"), result("a"), metadata={"cachegate-prompt": prompt}) | fields
        return team.http.post(PATH, json=body)

    assert call("without").raise_for_status().headers["x-cachegate-repairs"] == "tools-declared:tools"
    sent = team.sent[-1].json
    assert [tool["toolSpec"]["name"] for tool in bodies.unmarked(sent["toolConfig"]["tools"])] == ["tides"]
    assert sent["additionalModelRequestFields"] == {"tool_choice": {"type": "none"}}

    assert not call("with").raise_for_status().headers.get("x-cachegate-repairs")
    sent = team.sent[-1].json
    assert (bodies.unmarked(sent["toolConfig"]["tools"]), "additionalModelRequestFields" in sent) == (
        [TOOL_SPEC],
        False,
    )

    refused = call("without", model="us.amazon.nova-pro-v1:0")
    assert (refused.status_code, refused.json()["error"]["param"]) == (400, "tool_choice")


def test_structured_output_and_a_choice_of_no_tool(team):
    wanted = {"type": "json_schema", "json_schema": {"name": "port", "schema": SCHEMA}}
    body = request(user("Ask tides."), tools=[TOOL], tool_choice="none", response_format=wanted)

    assert json.loads(sdk(team).chat.completions.create(**body).choices[0].message.content) == {"port": "emulated"}


def test_any_provider_s_model_can_be_named_by_its_bedrock_id(team):
    for model in ("us.amazon.nova-pro-v1:0", "openai.gpt-oss-120b-1:0", "anthropic.claude-haiku-4-5"):
        assert sdk(team).chat.completions.create(**request(model=model)).choices[0].message.content.endswith(WHOLE)


def test_a_guardrail_in_bedrock_s_headers_is_applied_and_no_such_header_is_ignored(team):
    headers = {"X-Amzn-Bedrock-GuardrailIdentifier": "gr1", "X-Amzn-Bedrock-GuardrailVersion": "2"}
    team.http.post(PATH, json=request(), headers=headers | {"X-Amzn-Bedrock-Trace": "ENABLED"}).raise_for_status()

    expected = {"guardrailIdentifier": "gr1", "guardrailVersion": "2", "trace": "enabled"}
    assert team.sent[-1].json["guardrailConfig"] == expected
    team.http.post(PATH, json=request(guardrailConfig={"trace": "enabled"}), headers=headers).raise_for_status()
    assert team.sent[-1].json["guardrailConfig"] == expected
    assert team.http.post(PATH, json=request(), headers={"X-Amzn-Bedrock-Novel": "1"}).status_code == 400


def error_of(client, body, key=None):
    with pytest.raises(openai.APIStatusError) as raised:
        sdk(client, key=key).chat.completions.create(**body)
    return raised.value.status_code, raised.value.type, raised.value.param, raised.value.code


def test_errors_come_in_openai_s_envelope(team):
    assert error_of(team, request(n=2)) == (400, "invalid_request_error", "n", None)
    assert error_of(team, request(model="gpt-4.1")) == (404, "invalid_request_error", "model", "model_not_found")
    assert error_of(team, request(), "wrong") == (401, "authentication_error", None, "invalid_api_key")
    assert team.sent == []
    too_long = Fault("throttle", status=400, message="Input is too long for requested model.")
    team.bedrock.inject(Fault("throttle"), Fault("unavailable", status=424), Fault("cut"), too_long)
    assert error_of(team, request()) == (429, "rate_limit_error", None, "rate_limit_exceeded")
    assert error_of(team, request()) == (502, "server_error", None, None)
    assert error_of(team, request()) == (503, "server_error", None, None)
    assert error_of(team, request()) == (400, "invalid_request_error", None, "context_length_exceeded")


def test_the_team_s_limits_hold(shared_gateway):
    with Team(shared_gateway, models=("amazon.nova-*",)) as team:
        assert error_of(team, request())[:2] == (403, "permission_error")
    with Team(shared_gateway, monthly_budget_usd=0.001) as team:
        team.http.post(PATH, json=request(system(team.system), user())).raise_for_status()
        assert error_of(team, request()) == (400, "insufficient_quota", None, "insufficient_quota")


@pytest.mark.parametrize("kind", ["cut", "end-early", "stream-error"])
def test_a_stream_broken_at_any_event_ends_in_an_error(team, kind):
    for after in range(7):
        team.bedrock.inject(Fault(kind, after=after))
        *chunks, last = map(json.loads, events(team.http.post(PATH, json=request(stream=True))))
        assert last["error"]["type"] == "server_error"
        assert not any(chunk["choices"][0]["finish_reason"] for chunk in chunks)
    team.bedrock.inject(Fault(kind))
    with pytest.raises(openai.APIError):
        list(sdk(team).chat.completions.create(**request(stream=True)))
    team.check_totals(requests=8, errors=8, unknown=8)
