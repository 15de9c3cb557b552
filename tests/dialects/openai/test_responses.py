"""Responses over HTTP, through Converse."""

import json

import openai
import pytest
from openai.types.responses.response_create_params import ResponseCreateParamsStreaming

from cachegate.dialects.openai.responses_request import ResponsesRequest
from cachegate.local.emulator import Fault
from tests.dialects.openai.calls import (
    FUNCTION,
    MODEL,
    RESPONSES,
    SCHEMA,
    TOOL_SPEC,
    either_way,
    repairs_of,
    response_events,
    response_of,
    sdk,
    user,
)
from tests.dialects.openai.loops import assert_each_reads_the_one_before, chat_loop, converse_loop, responses_loop
from tests.support import bodies
from tests.support.gateway import SONNET, in_front_of, running
from tests.support.teams import WHOLE, Team

PATCH = {"type": "custom", "name": "patch", "format": {"type": "grammar", "syntax": "lark", "definition": "start: A"}}
SEARCH = {"type": "tool_search", "execution": "client", "description": "Finds tools.", "parameters": SCHEMA}
HARBOUR = {"type": "namespace", "name": "harbour", "description": "The harbour's.", "tools": [FUNCTION, PATCH]}


def post(client, given="Hello", **fields):
    return client.http.post(RESPONSES, json={"model": MODEL, "input": given} | fields)


def output_of(call, text="Noon"):
    return {"type": f"{call.type}_output", "call_id": call.call_id, "output": text}


def sent_blocks(team):
    return [bodies.unmarked(message["content"]) for message in team.sent[-1].json["messages"]]


def sent_tools(team):
    return {
        tool["toolSpec"]["name"]: tool["toolSpec"]
        for tool in bodies.unmarked(team.sent[-1].json["toolConfig"]["tools"])
    }


@either_way
@pytest.mark.parametrize("prefix", ["/v1", "/openai/v1"])
def test_a_call_is_planned_recorded_and_answered_in_openai_s_types(team, prefix, stream):
    body = {"model": MODEL, "instructions": team.system, "input": "Hello", "metadata": {"cachegate-workload": "w"}}
    response = team.http.post(f"{prefix}/responses", json=body | {"stream": stream})

    reply, billed, record = response_of(response), team.sent[-1].usage, team.record(response)
    assert (reply.id, reply.model, reply.status) == (f"resp_{response.headers['x-request-id']}", MODEL, "completed")
    assert reply.output_text.endswith(WHOLE)
    assert reply.usage.input_tokens == billed.input + billed.write
    assert reply.usage.input_tokens_details.cache_write_tokens == billed.write > 3000
    assert (record["workload"], record["streamed"], record["repairs"]) == ("w", stream, [])
    team.check_totals(requests=1)


@pytest.mark.parametrize("model", [SONNET, "us.amazon.nova-pro-v1:0"])
def test_a_conversation_costs_the_same_through_each_protocol(model):
    prompts, costs, sent = [bodies.filler(3000)] * 2, [], []
    with running() as gateway:
        for loop in (converse_loop, chat_loop, responses_loop):
            gateway.clock.advance(7200)  # So that each begins with an empty cache.
            with Team(gateway) as team:
                loop(team, prompts, model=model)
                costs.append((team.totals()["costUsd"], team.totals()["savedUsd"]))
                sent.append([[call.json[name] for name in ("toolConfig", "system", "messages")] for call in team.sent])

    assert sent[0] == sent[1] == sent[2]
    assert costs[0] == costs[1] == costs[2] > (0, 0)


@either_way
@pytest.mark.parametrize("model", ["claude-haiku-4-5", "claude-opus-5-5"])
def test_reasoning_comes_back_from_encrypted_content_and_the_cache_is_kept(team, model, stream):
    replies = responses_loop(team, [team.system * 2] * 2, stream, model=model, reasoning={"effort": "low"})

    assert_each_reads_the_one_before(replies if "opus" in model else replies[:2])  # Haiku forgets older reasoning.
    thought, call = replies[0].output
    assert (thought.summary[0].text, len(call.call_id) < 65) == ("This is emulated thinking.", True)
    assert [next(iter(blocks[0])) for blocks in sent_blocks(team)[1::2]] == ["reasoningContent"] * 3


def test_reasoning_from_another_model_or_provider_is_removed(team):
    ours = response_of(post(team, reasoning={"effort": "low"}, model="claude-opus-5-5")).output[0].to_dict()
    said = {"role": "assistant", "content": "Hi."}
    for item in (ours, ours | {"encrypted_content": "gAAAA"}, ours | {"encrypted_content": None}):
        response = post(team, [user(), item, said, user()], reasoning={"effort": "low"})

        assert (repairs_of(response), sent_blocks(team)[1]) == (["reasoning-removed:input.1"], [{"text": "Hi."}])


@either_way
def test_namespaced_and_custom_tools_come_back_under_the_caller_s_names(team, stream):
    uses = [("a", "harbour__tides", {"port": "Oban"}), ("b", "harbour__patch", {"input": '*** "Begin"\n'})]
    content = [{"toolUse": dict(zip(("toolUseId", "name", "input"), use, strict=True))} for use in uses]
    team.bedrock.inject(Fault("answer", content=content))
    function, custom = calls = response_of(post(team, tools=[HARBOUR], stream=stream)).output

    assert (function.namespace, function.name, json.loads(function.arguments)) == ("harbour", "tides", {"port": "Oban"})
    assert (custom.type, custom.namespace, custom.name, custom.input) == (
        "custom_tool_call",
        "harbour",
        "patch",
        '*** "Begin"\n',
    )
    assert "The harbour's." in sent_tools(team)["harbour__tides"]["description"]
    assert "start: A" in sent_tools(team)["harbour__patch"]["description"]
    history = [user(), *(call.to_dict() for call in calls), *map(output_of, calls)]
    assert repairs_of(post(team, history, tools=[HARBOUR]).raise_for_status()) == []
    assert sent_blocks(team)[1] == content


@either_way
def test_tools_that_the_client_s_search_finds_or_adds_are_declared(team, stream):
    [search] = response_of(post(team, "Use tool_search.", tools=[SEARCH], stream=stream)).output
    found = {"type": "tool_search_output", "call_id": search.call_id, "execution": "client", "tools": [HARBOUR]}
    added = {"type": "additional_tools", "role": "developer", "tools": [PATCH]}
    post(team, [added, user(), search.to_dict(), found], tools=[SEARCH]).raise_for_status()

    assert (search.execution, search.arguments) == ("client", {"port": "emulated"})
    assert list(sent_tools(team)) == ["tool_search", "patch", "harbour__tides", "harbour__patch"]
    assert sent_blocks(team)[2][0]["toolResult"]["content"] == [
        {"text": "Tools found: harbour__tides, harbour__patch."}
    ]


def test_only_the_allowed_tools_are_sent(team):
    choice = {"type": "allowed_tools", "mode": "required", "tools": [{"type": "custom", "name": "patch"}]}
    [call] = response_of(post(team, tools=[PATCH, FUNCTION], tool_choice=choice)).output

    assert (call.name, call.input, list(sent_tools(team))) == ("patch", "emulated", ["patch"])


def test_images_files_and_breakpoints(team):
    parts = [
        {"type": "input_file", "filename": "a.pdf", "file_data": "data:application/pdf;base64,AAAA"},
        {"type": "input_text", "text": team.system, "prompt_cache_breakpoint": {"mode": "explicit"}},
        {"type": "input_image", "image_url": "data:image/png;base64,BBBB", "detail": "low"},
    ]
    post(team, [user(parts)], metadata={"cachegate-cache": "manual"}).raise_for_status()

    assert team.sent[-1].json["messages"][0]["content"] == [
        {"document": {"format": "pdf", "name": "a pdf", "source": {"bytes": "AAAA"}}},
        {"text": team.system},
        bodies.POINT,
        {"image": {"format": "png", "source": {"bytes": "BBBB"}}},
    ]


@either_way
@pytest.mark.parametrize("model", [MODEL, "us.amazon.nova-pro-v1:0"])
def test_structured_output(team, model, stream):
    wanted = {"format": {"type": "json_schema", "name": "port", "schema": SCHEMA, "strict": True}}
    reply = response_of(post(team, model=model, text=wanted, stream=stream))

    assert ([item.type for item in reply.output], json.loads(reply.output_text)) == (["message"], {"port": "emulated"})


@either_way
def test_a_reply_that_reaches_its_limit_is_incomplete(team, stream):
    reply = response_of(post(team, max_output_tokens=5, stream=stream))

    assert (reply.status, reply.incomplete_details.reason) == ("incomplete", "max_output_tokens")
    assert reply.output[0].status == "incomplete"


@pytest.mark.parametrize("kind", ["cut", "stream-error"])
def test_a_stream_broken_at_any_event_ends_in_an_error_that_every_client_knows(team, kind):
    for after in range(1, 7):
        team.bedrock.inject(Fault(kind, after=after))
        events = response_events(post(team, stream=True))
        assert [event.type for event in (events[0], *events[-2:])] == ["response.created", "error", "response.failed"]
    team.bedrock.inject(Fault(kind, after=2))
    with pytest.raises(openai.APIError, match=r"before the reply was complete|unexpected error"):
        list(sdk(team).responses.create(model=MODEL, input="Hello", stream=True))


@pytest.mark.parametrize(
    ("fields", "param", "cure"),
    [
        ({"previous_response_id": "resp_1"}, "previous_response_id", "use_previous_response_id=False"),
        ({"conversation": {"id": "conv_1"}}, "conversation", "conversation_id"),
        ({"prompt": {"id": "pmpt_1"}}, "prompt", "cachegate-prompt"),
        ({"background": True}, "background", "false"),
        ({"input": [user(), {"type": "item_reference", "id": "msg_1"}]}, "input.1", "{openai: {store: false}}"),
        ({"input": [{"id": "msg_1"}]}, "input.0", "{openai: {store: false}}"),
        ({"input": [user([{"type": "input_file", "file_id": "f"}])]}, "input.0.content.0.file_id", "data: URL"),
        ({"input": [user([{"type": "input_image", "image_url": "s3://a/b"}])]}, "input.0.content.0.image_url", "data:"),
        ({"input": [{"type": "additional_tools", "tools": [{"type": "mcp"}]}]}, "input.0.tools.0.type", "hosted"),
        ({"input": [{"type": "web_search_call"}]}, "input.0.type", "Send only"),
        ({"tools": [FUNCTION, {"type": "file_search"}]}, "tools.1.type", "Take it out"),
        ({"tools": [FUNCTION, {"type": "web_search"}]}, "tools.1.type", 'web_search = "disabled"'),
        (
            {"tools": [{"type": "web_search"}], "client_metadata": {}, "tool_choice": "required"},
            "tools.0.type",
            "hosted",
        ),
        ({"include": ["message.output_text.logprobs"]}, "include", "Leave"),
        ({"input": []}, "input", "empty"),
    ],
)
def test_what_cannot_be_served_is_refused_with_its_cure(team, fields, param, cure):
    response = post(team, **fields)

    assert (response.status_code, response.json()["error"]["param"], team.sent) == (400, param, [])
    assert cure in response.json()["error"]["message"]


def test_what_a_client_sends_unasked_is_removed_by_name(team):
    tools = [FUNCTION | {"defer_loading": True}, {"type": "web_search"}, {"type": "tool_search"}]
    response = post(team, tools=tools, client_metadata={}, store=True, background=False, text={"verbosity": "low"})

    assert repairs_of(response) == [
        *("field-removed:store", "tool-removed:tools.1", "tool-removed:tools.2"),
        *("field-removed:client_metadata", "field-removed:text.verbosity"),
    ]
    assert (response_of(response).store, list(sent_tools(team)), "store" in team.sent[-1].json) == (
        False,
        ["tides"],
        False,
    )


def test_each_of_the_sdk_s_fields_is_translated_or_removed_or_refused_by_name(team):
    for name in ResponseCreateParamsStreaming.__annotations__.keys() - ResponsesRequest.translated_fields:
        response = post(team, **{name: "set"})

        assert repairs_of(response) == [f"field-removed:{name}"] or response.json()["error"]["param"] == name


def test_a_stored_prompt_brings_its_text_and_its_tools(team):
    team.http.post("/v1/tool-sets/port/versions", json={"tools": [TOOL_SPEC]}).raise_for_status()
    team.publish("pilot", system=[{"text": "You serve {{port}}."}], variables=["port"], toolSet="port@1")
    options = {"metadata": {"cachegate-prompt": "pilot"}, "promptVariables": {"port": "Oban"}}
    [call] = response_of(post(team, "Ask tides.", instructions="Be brief.", **options)).output
    post(team, [user(), call.to_dict(), output_of(call)], instructions="Be brief.", **options).raise_for_status()

    assert (call.name, list(sent_tools(team))) == ("tides", ["tides"])
    assert bodies.unmarked(team.sent[-1].json["system"]) == [{"text": "You serve Oban."}, {"text": "Be brief."}]


def test_the_team_s_limits_apply(shared_gateway):
    with Team(shared_gateway, models=("amazon.nova-*",)) as team:
        assert post(team).json()["error"]["type"] == "permission_error"
    with Team(shared_gateway, requests_per_minute=1) as team:
        assert [post(team).status_code for _ in range(2)] == [200, 429]


def test_a_throttled_stream_moves_to_the_next_upstream():
    with in_front_of("us-east-1", "us-west-2") as gateway:
        gateway.emulators[0].inject(Fault("throttle"))

        assert response_of(post(gateway, stream=True)).output_text.endswith(WHOLE)
        assert [len(emulator.received) for emulator in gateway.emulators] == [1, 1]
