"""What OpenAI accepts and some model on Converse refuses is served, with a named repair. The reply loses nothing."""

import json
import random

import pytest
from msgspec import Raw

from cachegate.cli.doctor_client import DoctorClient
from cachegate.cli.doctor_reasoning import bound_reasoning
from cachegate.cli.doctor_results import run_check
from cachegate.local.emulator import Fault, Rules
from cachegate.planning.catalogue import Catalogue
from tests.dialects.openai.calls import (
    PATH,
    SCHEMA,
    TOOL,
    assistant,
    choice_of,
    either_way,
    events,
    repairs_of,
    request,
    result,
    system,
    user,
)
from tests.dialects.openai.loops import chat_loop, responses_loop
from tests.support import bodies
from tests.support.gateway import running
from tests.support.teams import Team

NOVA, LLAMA, QWEN = "us.amazon.nova-pro-v1:0", "us.meta.llama4-maverick-17b-instruct-v1:0", "qwen.qwen3-vl-235b-a22b"
GPT, OPUS, EXTRA = "us.openai.gpt-5.6-sol", "claude-opus-5-5", "additionalModelRequestFields"
IMAGE = {"type": "image_url", "image_url": {"url": "data:image/png;base64,AAAA"}}
PLACES = {"type": "object", "properties": {"at": {"$ref": "#/$defs/place"}}, "$defs": {"place": SCHEMA}}


@pytest.fixture(scope="module")
def team(shared_gateway):
    """One for all of these, which look only at their own last call."""
    with Team(shared_gateway) as team:
        yield team


def served(team, *messages, **fields):
    """The repairs, and what Bedrock accepted."""
    response = team.http.post(PATH, json=request(*messages, **fields))
    choice_of(response)
    return repairs_of(response), team.sent[-1].json


def outline(body):
    """Each turn as its blocks' texts or kinds."""
    return [
        [block.get("text") or next(iter(block)) for block in bodies.unmarked(m["content"])] for m in body["messages"]
    ]


def answered(team, *content, **fields):
    team.bedrock.inject(Fault("answer", content=list(content)))
    return team.http.post(PATH, json=request(**fields))


def calling(arguments="{}", name="tides", call_id="a"):
    return {"role": "assistant", "tool_calls": [{"id": call_id, "function": {"name": name, "arguments": arguments}}]}


def tool(name="tides", parameters=SCHEMA, **fields):
    return {"type": "function", "function": {"name": name, "parameters": parameters} | fields}


def use(arguments, name="tides"):
    return {"toolUse": {"toolUseId": "a", "name": name, "input": arguments}}


def file(name):
    return {"type": "file", "file": {"filename": name, "file_data": "data:application/pdf;base64,AAAA"}}


def schema_format(schema):
    return {"type": "json_schema", "json_schema": {"name": "stock", "schema": schema}}


def first_tool(body):
    return body["toolConfig"]["tools"][0]["toolSpec"]


ASK, CALL, NOON = user("Q"), assistant(None, "a"), result("a")
TURNS = {
    "a blank turn": (OPUS, [user(" \n"), assistant("A"), ASK], [["(empty)"], ["A"], ["Q"]], "blank-removed"),
    "an empty last turn": (OPUS, [ASK, assistant("A"), user("")], [["Q"], ["A"], ["(empty)"]], "text-added"),
    "only a system message": (OPUS, [system("S")], [["."]], "turn-added"),
    "a greeting first": (NOVA, [assistant("Hi"), ASK], [["."], ["Hi"], ["Q"]], "turn-added"),
    "a greeting first, where it is taken": (OPUS, [assistant("Hi"), ASK], [["Hi"], ["Q"]], None),
    "the model's turn last": (OPUS, [ASK, assistant("A")], [["Q"], ["A"], ["Continue."]], "turn-added"),
    "the model's turn last, where it is taken": ("claude-haiku-4-5", [ASK, assistant("A")], [["Q"], ["A"]], None),
    "no system prompt": ("amazon.titan-text-lite-v1", [system("S"), ASK], [["S", "Q"]], "system-as-user"),
    "two speakers": (
        OPUS,
        [user("1") | {"name": "ann"}, user("2") | {"name": "bo"}],
        [["ann: 1", "bo: 2"]],
        "name-as-text",
    ),
    "a call with no result": (OPUS, [ASK, CALL, ASK], [["Q"], ["toolUse"], ["toolResult", "Q"]], "result-added"),
    "a result with no call": (OPUS, [NOON], [["The result of the tool call a:", "Noon"]], "result-as-text"),
    "text before a result": (OPUS, [ASK, CALL, ASK, NOON], [["Q"], ["toolUse"], ["toolResult", "Q"]], "text-moved"),
    "text after a call": (
        OPUS,
        [ASK, CALL, assistant("A"), NOON],
        [["Q"], ["A", "toolUse"], ["toolResult"]],
        "text-moved",
    ),
    "an id used twice": (
        OPUS,
        [ASK, CALL, NOON, CALL, NOON],
        [["Q"], *[["toolUse"], ["toolResult"]] * 2],
        "id-changed",
    ),
    "text beside a result": (
        LLAMA,
        [ASK, CALL, NOON, ASK],
        [["Q"], ["toolUse"], ["toolResult"], ["."], ["Q"]],
        "turn-added",
    ),
    "an image in a result": (
        QWEN,
        [ASK, CALL, result("a", [{"type": "text", "text": "See"}, IMAGE])],
        [["Q"], ["toolUse"], ["toolResult", "The result of the tool call a:", "image"]],
        "media-moved",
    ),
    "an empty result": (
        "nvidia.nemotron-nano-9b-v2",
        [ASK, CALL, result("a", "")],
        [["Q"], ["toolUse"], ["toolResult"]],
        "text-added",
    ),
}


@pytest.mark.parametrize(("model", "messages", "expected", "repair"), TURNS.values(), ids=TURNS)
def test_turns(team, model, messages, expected, repair):
    repairs, body = served(team, *messages, model=model, tools=[TOOL] * (CALL in messages))

    assert outline(body) == expected
    assert next((each.partition(":")[0] for each in repairs), None) == repair


def test_a_model_that_cannot_be_told_to_call_no_tool_reads_its_calls_as_text(team):
    repairs, body = served(team, ASK, CALL, NOON, model=NOVA)

    assert outline(body)[1:] == [
        ['The tool call a: tides({"port":"Oban"})'],
        ["The result of the tool call a:", "Noon"],
    ]
    assert (repairs, "toolConfig" in body) == (["calls-as-text:tools"], False)


@pytest.mark.parametrize(
    ("arguments", "expected"),
    [
        ('{"port": "Ob', {"invalid_arguments": '{"port": "Ob'}),
        ("[1]", {"invalid_arguments": "[1]"}),
        ('{"ports": [{"": 1}], "at": 2}', {"ports": [{"(empty)": 1}], "at": 2}),
    ],
)
def test_arguments_that_converse_would_not_take_back(team, arguments, expected):
    repairs, body = served(team, ASK, calling(arguments), NOON, tools=[TOOL])

    assert body["messages"][1]["content"][0]["toolUse"]["input"] == expected
    assert repairs == ["arguments-changed:messages.1.tool_calls.0.function.arguments"]


def test_a_call_s_id_with_a_dot_and_a_colon_is_unchanged(team):
    call_id = "functions.tides:0"
    repairs, body = served(team, ASK, assistant(None, call_id), result(call_id), tools=[TOOL])

    assert (repairs, body["messages"][1]["content"][0]["toolUse"]["toolUseId"]) == ([], call_id)


@pytest.mark.parametrize(
    "names", [["契約書.pdf", "請求書.pdf"], ["report", "report (2)", "report"], ["a", "a", "a (2)"]]
)
def test_the_model_can_tell_files_apart_by_the_caller_s_names(team, names):
    repairs, body = served(team, user([*map(file, names), {"type": "text", "text": "Compare them."}]))

    blocks = body["messages"][0]["content"]
    sent = [block["document"]["name"] for block in blocks if "document" in block]
    assert len(set(sent)) == len(names)
    for name, given in zip(sent, names, strict=True):
        assert name == given or {"text": f'The document "{name}" is the file "{given}".'} in blocks
    assert repairs[0].startswith("name-as-text")


@pytest.mark.parametrize(("model", "name"), [(NOVA, "get-tides"), (OPUS, "port.tides"), (OPUS, "t" * 70)])
def test_a_tool_whose_name_the_model_cannot_use_comes_back_under_its_own(team, model, name):
    renamed = first_tool(served(team, ASK, model=model, tools=[tool(name)])[1])["name"]
    [call] = choice_of(answered(team, use({}, renamed), model=model, tools=[tool(name)])).message.tool_calls
    repairs, body = served(team, ASK, calling(name=name), NOON, model=model, tools=[tool(name)])

    assert (call.function.name, repairs) == (name, ["tool-renamed:tools.0.function"])
    assert body["messages"][1]["content"][0]["toolUse"]["name"] == renamed != name


def test_a_schema_is_closed_and_its_bounds_are_put_in_words(team):
    count = {"type": "integer", "minimum": 1, "description": "How many"}
    repairs, body = served(team, ASK, response_format=schema_format(PLACES | {"properties": {"minimum": count}}))

    closed = {"additionalProperties": False}
    assert json.loads(body["outputConfig"]["textFormat"]["structure"]["jsonSchema"]["schema"]) == closed | {
        "type": "object",
        "properties": {"minimum": {"type": "integer", "description": "How many (minimum: 1)"}},
        "$defs": {"place": SCHEMA | closed},
    }
    assert repairs == ["schema-changed:response_format"]


@either_way
@pytest.mark.parametrize(
    "wanted",
    [
        {"type": "json_object"},
        schema_format({"type": "object", "properties": {"counts": {"type": "object"}}}),
        schema_format({"type": "object", "properties": {"next": {"$ref": "#"}}}),
    ],
    ids=["json-object", "a-map", "recursive"],
)
def test_json_that_no_closed_schema_describes_comes_from_a_forced_tool(team, wanted, stream):
    response = answered(team, use({"counts": {"a": 1}}, "json_answer"), response_format=wanted, stream=stream)

    choice = choice_of(response)
    assert (json.loads(choice.message.content), choice.finish_reason) == ({"counts": {"a": 1}}, "stop")
    assert (choice.message.tool_calls, repairs_of(response)) == (None, ["format-as-tool:response_format"])
    assert team.sent[-1].json["toolConfig"]["toolChoice"] == {"tool": {"name": "json_answer"}}


@pytest.mark.parametrize(
    ("model", "fields", "words"),
    [
        (OPUS, {"response_format": {"type": "json_object"}}, "JSON alone"),
        (LLAMA, {"response_format": schema_format(SCHEMA)}, '"required":["port"]'),
        (OPUS, {"tool_choice": "required"}, "one of your tools"),
        (LLAMA, {"tool_choice": {"type": "function", "function": {"name": "tides"}}}, "calling tides"),
        (NOVA, {"parallel_tool_calls": False}, "at most one tool"),
    ],
)
def test_what_the_model_has_no_setting_for_is_asked_of_it(team, model, fields, words):
    repairs, body = served(team, ASK, model=model, tools=[TOOL], **fields)

    assert words in body["system"][0]["text"]
    assert repairs == [f"instruction-added:{name}" for name in fields]


def test_tools_are_strict_only_as_far_as_the_model_allows(team):
    tools = [tool(f"t{number}", strict=True) for number in range(21)]
    for model, strict in (("claude-sonnet-4-6", 20), (OPUS, 0)):
        repairs, body = served(team, ASK, model=model, tools=tools)

        assert sum("strict" in each["toolSpec"] for each in bodies.unmarked(body["toolConfig"]["tools"])) == strict
        assert "field-removed:tools.strict" in repairs


def test_references_are_replaced_for_a_model_that_does_not_follow_them(team):
    schema = first_tool(served(team, ASK, model=NOVA, tools=[tool(parameters=PLACES)])[1])["inputSchema"]["json"]

    assert schema == {"type": "object", "properties": {"at": SCHEMA}}


def test_references_that_would_multiply_are_left_alone(team):
    levels = {str(n): {"anyOf": [{"$ref": f"#/$defs/{n + 1}"}] * 2} for n in range(60)} | {"60": SCHEMA}
    given = {"type": "object", "properties": {"at": {"$ref": "#/$defs/0"}}, "$defs": levels}

    assert first_tool(served(team, ASK, model=NOVA, tools=[tool(parameters=given)])[1])["inputSchema"]["json"] == given


def test_an_answer_is_not_cut_at_4096_tokens_when_no_limit_is_set(team):
    choice = choice_of(answered(team, {"text": (long := bodies.filler(6000))}, model="claude-sonnet-5"))

    assert (choice.message.content, choice.finish_reason) == (long, "stop")


@pytest.mark.parametrize(
    ("model", "asked", "sent", "repair"),
    [
        (GPT, "high", {"reasoning": {"effort": "high"}}, None),
        (GPT, "none", {"reasoning": {"effort": "none"}}, None),
        (GPT, "minimal", {"reasoning": {"effort": "low"}}, "effort-changed:low"),
        ("us.xai.grok-4.6", "max", {"reasoning": {"effort": "xhigh"}}, "effort-changed:xhigh"),
        ("us.amazon.ergo-1.0", "none", {"reasoning": {"effort": "low"}}, "effort-changed:low"),
        ("openai.gpt-oss-120b-1:0", "none", {"reasoning_effort": "low"}, "effort-changed:low"),
        (QWEN, "low", {"reasoning_config": "high"}, "effort-changed:high"),
        (OPUS, "none", "low", "effort-changed:low"),
        ("claude-sonnet-4-6", "xhigh", "high", "effort-changed:high"),
        ("claude-sonnet-5-5", "none", {"thinking": {"type": "between_tools"}}, None),
        (NOVA, "low", None, "field-removed:reasoning_effort"),
    ],
)
def test_each_model_gets_its_nearest_effort(team, model, asked, sent, repair):
    repairs, body = served(team, ASK, model=model, reasoning_effort=asked, metadata={"cachegate-cache": "off"})

    assert body.get("outputConfig", {}).get("effort", body.get(EXTRA)) == sent
    assert repairs == [repair] * bool(repair)


def test_the_reasoning_s_summary_comes_from_a_model_that_omits_it_unasked(team):
    response = team.http.post(PATH, json=request(model="claude-opus-4-7", reasoning_effort="high"))

    assert choice_of(response).message.reasoning_content == "This is emulated thinking."


@pytest.mark.parametrize("spelling", ["prefix_mismatch_behavior", "mismatch_behavior"])
def test_an_edited_system_prompt_does_not_fail_a_model_that_binds_its_reasoning(spelling):
    prompts = ["Know the tides.", "Be brief."]
    with running(rules=Rules(binding_field=spelling)) as gateway:
        chat_loop(gateway, prompts, model=OPUS, reasoning_effort="low")
        responses_loop(gateway, prompts, stream=True, model=OPUS, reasoning={"effort": "low"})

        assert gateway.sent[EXTRA]["thinking"]["block_binding"] == {spelling: "drop_block"}
        calls = gateway.get("/v1/requests")["items"]
    assert sorted(call["repairs"] for call in calls) == [[]] * 4 + [["reasoning-removed:messages"]] * 4


@pytest.mark.parametrize(
    ("spelling", "status"), [("prefix_mismatch_behavior", "ok"), ("mismatch_behavior", "ok"), ("another", "warning")]
)
def test_doctor_says_which_spelling_bedrock_takes(spelling, status):
    with running(rules=Rules(binding_field=spelling)) as gateway:
        model = Catalogue.load().any_model(OPUS)
        check = run_check("reasoning", lambda: bound_reasoning(DoctorClient(gateway.url, gateway.key, model.id), model))

    assert (check.status, f".{spelling}." in check.detail) == (status, status == "ok")


def test_an_id_is_smaller_than_the_reasoning_that_it_carries(team):
    thought = "".join(map(chr, random.Random(1).choices(range(0x4E00, 0x5600), k=8000)))
    signed = {"reasoningContent": {"reasoningText": {"text": thought, "signature": "c2lnbmVk"}}}
    fields = {"tools": [TOOL], "reasoning_effort": "low"}
    [call] = choice_of(answered(team, signed, use({}), **fields)).message.tool_calls
    _, body = served(team, ASK, calling(call_id=call.id), result(call.id), **fields)

    assert len(call.id) < len(thought.encode())
    assert body["messages"][1]["content"][0] == signed


@pytest.mark.parametrize(
    ("model", "fields", "config", "removed"),
    [
        (OPUS, {"temperature": 0, "top_p": 1}, {}, ["temperature"]),
        ("claude-sonnet-4-6", {"temperature": 0, "top_p": 0.5}, {"temperature": 0}, ["top_p"]),
        ("claude-sonnet-4-6", {"temperature": 0, "reasoning_effort": "low"}, {}, ["temperature"]),
        ("claude-haiku-4-5", {"tool_choice": "required", "reasoning_effort": "low"}, {}, ["reasoning_effort"]),
    ],
)
def test_settings_that_the_model_refuses_are_removed(team, model, fields, config, removed):
    repairs, body = served(team, ASK, model=model, tools=[TOOL], max_tokens=2000, **fields)

    assert body["inferenceConfig"] == {"maxTokens": 2000} | config
    assert repairs == [f"field-removed:{name}" for name in removed]


def test_the_fast_tier_is_priority(team):
    assert served(team, ASK, service_tier="fast")[1]["serviceTier"] == {"type": "priority"}


@either_way
@pytest.mark.parametrize(("stop", "expected"), [("\nSeen:", "Look it up."), ("Never", "Look it up.\nSeen: noon")])
def test_the_gateway_ends_the_reply_at_a_stop_sequence_that_the_model_does_not_take(team, stop, expected, stream):
    response = answered(team, {"text": "Look it up.\nSe"}, {"text": "en: noon"}, model=QWEN, stop=stop, stream=stream)

    assert (choice_of(response).message.content, repairs_of(response)) == (expected, ["stop-applied:stop"])


def test_a_line_break_as_a_stop_sequence_is_applied_by_the_gateway_on_any_model(team):
    response = answered(team, {"text": "One\nTwo"}, stop=["\n", "END", ""])

    assert choice_of(response).message.content == "One"
    assert team.sent[-1].json["inferenceConfig"]["stopSequences"] == ["END"]


def test_a_model_that_takes_tools_only_unstreamed_still_gives_a_stream(team):
    response = team.http.post(PATH, json=request(user("Ask tides."), model=LLAMA, tools=[TOOL], stream=True))

    assert response.headers["content-type"].startswith("text/event-stream")
    assert choice_of(response).message.tool_calls[0].function.name == "tides"


@either_way
def test_cited_text_is_kept(team, stream):
    cited = {"citationsContent": {"content": [{"text": "twenty days"}], "citations": [{"title": "policy"}]}}
    response = answered(team, {"text": "Per the policy, "}, cited, {"text": "."}, stream=stream)

    assert choice_of(response).message.content == "Per the policy, twenty days."


@either_way
def test_a_block_with_no_translation_is_an_error(team, stream):
    response = answered(team, {"text": "See"}, {"image": {"format": "png", "source": {"bytes": "AAAA"}}}, stream=stream)

    error = json.loads(events(response)[-1] if stream else response.text)["error"]
    assert error["message"].endswith("cannot be translated: 'image'.")


@either_way
def test_a_tool_s_argument_keeps_its_digits(team, stream):
    response = answered(team, use({"metres": Raw(b"0.123456789012345678")}), tools=[TOOL], stream=stream)

    assert "0.123456789012345678" in choice_of(response).message.tool_calls[0].function.arguments


def test_a_request_s_mark_goes_to_the_turn_before_a_message_that_will_be_cleared(team):
    passing = {"role": "system", "content": "Answer in one line.", "clear_at": "next_user_message"}
    body = request(ASK, passing, model=OPUS, max_tokens=50, system=team.system, cache_control={"type": "ephemeral"})
    response = team.http.post("/v1/messages", json=body).raise_for_status()

    assert response.headers["x-cachegate-points"].endswith("messages.0.0=5m")
    assert "points-refused:all" not in repairs_of(response)
