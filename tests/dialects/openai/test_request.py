"""The translation of a request, called directly."""

import json
import re

import botocore.session
import pytest
from botocore.validate import validate_parameters
from hypothesis import given
from hypothesis import strategies as st
from openai.types.chat.completion_create_params import CompletionCreateParamsStreaming

from cachegate.dialects.openai import reasoning
from cachegate.dialects.openai.chat_request import ChatRequest
from cachegate.errors import Invalid, TooLarge
from cachegate.jsontext import MAX_VALUES, dumps, loads
from cachegate.planning.catalogue import Catalogue
from tests.dialects.openai.calls import SCHEMA, TOOL, TOOL_SPEC, assistant, request, result, system, user
from tests.support.bodies import HOUR, POINT

CATALOGUE = Catalogue.load()
SONNET, OPUS, HAIKU = map(CATALOGUE.any_model, ["claude-sonnet-4-6", "claude-opus-5-5", "claude-haiku-4-5"])
NOVA, NOVA_2 = map(CATALOGUE.model, ["us.amazon.nova-pro-v1:0", "us.amazon.nova-2-lite-v1:0"])
CONVERSE = botocore.session.get_session().get_service_model("bedrock-runtime").shape_for("ConverseRequest")
EXTRA = "additionalModelRequestFields"
MARK = {"cache_control": {"type": "ephemeral"}}
REASONING = {"reasoningText": {"text": "Let me see.", "signature": "c2lnbmVk"}}
ADAPTIVE = {"type": "adaptive", "display": "summarized"}
NAMED = {"type": "function", "function": {"name": "tides"}}


def translated(body, model=SONNET, **keywords):
    return ChatRequest(loads(json.dumps(body)), model, **keywords).translate()


def sent(body, model=SONNET):
    """The Converse body, which botocore must accept."""
    converse = json.loads(dumps(translated(body, model).body))
    validate_parameters(converse | {"modelId": model.id}, CONVERSE)
    return converse


def repairs(body, model=SONNET):
    return [str(repair) for repair in translated(body, model).repairs]


def settings(model=SONNET, **fields):
    """Without the default limit on output, which has its own test."""
    body = sent(request(**fields), model)
    if body.get("inferenceConfig", {}).get("maxTokens", 0) == model.spec.default_max_tokens:
        del body["inferenceConfig"]["maxTokens"]
    return {name: value for name, value in body.items() if name != "messages" and value}


def turns(body):
    return [(message["role"], *(block.get("text") for block in message["content"])) for message in body["messages"]]


def text(words, **fields):
    return {"type": "text", "text": words} | fields


def file(data="data:application/pdf;base64,AAAA", **fields):
    return {"type": "file", "file": {"file_data": data} | fields}


def image(url):
    return {"type": "image_url", "image_url": {"url": url, "detail": "low"}}


def test_parallel_calls_and_their_results():
    developer = {"role": "developer", "content": [text("Be brief.")]}
    history = user(), assistant("Looking.", "a", "b"), result("a"), result("b", ""), user("And?")

    uses = [{"toolUse": {"toolUseId": name, "name": "tides", "input": {"port": "Oban"}}} for name in "ab"]
    assert sent(request(system("Know the tides."), developer, *history, tools=[TOOL])) == {
        "system": [{"text": "Know the tides."}, {"text": "Be brief."}],
        "messages": [
            {"role": "user", "content": [{"text": "When is high water?"}]},
            {"role": "assistant", "content": [{"text": "Looking."}, *uses]},
            {
                "role": "user",
                "content": [
                    {"toolResult": {"toolUseId": "a", "content": [{"text": "Noon"}]}},
                    {"toolResult": {"toolUseId": "b", "content": []}},
                    {"text": "And?"},
                ],
            },
        ],
        "inferenceConfig": {"maxTokens": 32_000},
        "toolConfig": {"tools": [TOOL_SPEC]},
    }


def test_arguments_keep_their_key_order_and_their_digits():
    call = assistant(None, "a")
    call["tool_calls"][0]["function"] = {"name": "tides", "arguments": '{"z": 1e3, "a": 0.10000000000000000001}'}

    assert b'"input":{"z":1e3,"a":0.10000000000000000001}' in dumps(translated(request(user(), call)).body)


@pytest.mark.parametrize(
    ("model", "messages", "expected"),
    [
        (OPUS, [user("1"), system("2"), assistant("3")], [("user", "1"), ("system", "2"), ("assistant", "3")]),
        (OPUS, [user("1"), system("2"), system("3")], [("user", "1"), ("system", "2", "3")]),
        (OPUS, [user("1"), system("2"), user("3")], [("user", "1", "2", "3")]),
        (OPUS, [assistant("1"), system("2"), user("3")], [("assistant", "1"), ("user", "2", "3")]),
        (SONNET, [user("1"), system("2"), assistant("3")], [("user", "1", "2"), ("assistant", "3")]),
    ],
)
def test_a_later_system_message_stays_in_its_place(model, messages, expected):
    question = [user("4")] * (messages[-1]["role"] == "assistant")
    body = request(system("0"), *messages, *question)

    assert sent(body, model)["system"] == [{"text": "0"}]
    assert turns(sent(body, model)) == expected + [("user", "4")] * len(question)
    assert repairs(body, model) == ([] if expected[1:] and expected[1][0] == "system" else ["system-as-user:messages"])


_words = st.sampled_from(["", "\n", "a", "b"])
_message = st.one_of(
    _words.map(system),
    _words.map(user),
    st.just(user([file(filename="notes.pdf")])),
    _words.map(assistant),
    st.builds(assistant, _words, st.sampled_from(["a", "not|bedrock's"])),
    st.builds(result, st.just("a"), _words),
)


@given(st.lists(_message, max_size=8), st.lists(_message, max_size=5), st.booleans(), st.sampled_from([SONNET, OPUS]))
def test_earlier_turns_translate_to_the_same_blocks_whatever_follows(earlier, later, ends_with_system, model):
    def blocks(*messages):
        body = translated(request(*messages, tools=[TOOL]), model).body
        return [body.get("system"), *((m["role"], block) for m in body["messages"] for block in m["content"])]

    first = [*earlier, user(), *[system("Be brief.")] * ends_with_system]
    before = blocks(*first)

    assert blocks(*first, assistant("Noon."), *later, user())[: len(before)] == before


def test_images_and_files_given_as_data():
    parts = [
        image("DATA:image/JPG;base64,AAAA"),
        file(filename="tides / 2026.final.pdf"),
        file("data:application/octet-stream;base64,BBBB", filename="Ports.CSV"),
        file("CCCC", filename="Ports.CSV"),
        file("data:image/png;base64,DDDD"),
    ]

    assert sent(request(user([text("See"), *parts])))["messages"][0]["content"][1:] == [
        {"image": {"format": "jpeg", "source": {"bytes": "AAAA"}}},
        {"document": {"format": "pdf", "name": "tides 2026 final pdf", "source": {"bytes": "AAAA"}}},
        {"text": 'The document "tides 2026 final pdf" is the file "tides / 2026.final.pdf".'},
        {"document": {"format": "csv", "name": "Ports CSV", "source": {"bytes": "BBBB"}}},
        {"document": {"format": "csv", "name": "Ports CSV (2)", "source": {"bytes": "CCCC"}}},
        {"text": 'The document "Ports CSV (2)" is the file "Ports.CSV".'},
        {"image": {"format": "png", "source": {"bytes": "DDDD"}}},
    ]


def test_a_document_with_no_text_gets_its_name_beside_it():
    body = request(user([file()]))

    assert (turns(sent(body)), repairs(body)) == ([("user", None, "document")], ["text-added:messages.0"])


def test_each_way_to_write_a_mark_becomes_a_point():
    hour = {"cache_control": {"type": "ephemeral", "ttl": "1h"}}
    body = sent(
        request(
            system([text("Know the tides.", **hour)]),
            user([text("1", prompt_cache_breakpoint={"mode": "explicit"}), text("2")]),
            assistant(None, "a") | MARK,
            result("a", [text("Noon", **MARK)]),
            tools=[TOOL | hour],
        )
    )

    assert (body["toolConfig"]["tools"][1], body["system"][1]) == (HOUR, HOUR)
    assert [message["content"].index(POINT) for message in body["messages"]] == [1, 1, 1]


@pytest.mark.parametrize(
    ("model", "fields", "expected"),
    [
        (SONNET, {"max_tokens": 5, "max_completion_tokens": 9}, {"inferenceConfig": {"maxTokens": 9}}),
        (SONNET, {"stop": "END"}, {"inferenceConfig": {"stopSequences": ["END"]}}),
        (SONNET, {"temperature": 0, "top_p": 1.0}, {"inferenceConfig": {"temperature": 0}}),
        (NOVA, {"temperature": 0.5, "top_p": 1}, {"inferenceConfig": {"temperature": 0.5, "topP": 1}}),
        (SONNET, {"service_tier": "flex"}, {"serviceTier": {"type": "flex"}}),
        (SONNET, {"n": 1, "presence_penalty": 0.0, "audio": None, "service_tier": "auto", "stop": []}, {}),
        (SONNET, {"tool_choice": "auto", "tools": [], "parallel_tool_calls": False}, {}),
        (NOVA, {"tool_choice": "none", "tools": [TOOL]}, {}),
        (SONNET, {"reasoning_effort": "none"}, {EXTRA: {"thinking": {"type": "disabled"}}}),
        (NOVA, {"reasoning_effort": "none"}, {}),
        (
            SONNET,
            {"reasoning_effort": "minimal", EXTRA: {"top_k": 5}},
            {EXTRA: {"thinking": ADAPTIVE, "top_k": 5}, "outputConfig": {"effort": "low"}},
        ),
        (
            HAIKU,
            {"reasoning_effort": "medium"},
            {EXTRA: {"thinking": {"type": "enabled", "budget_tokens": 8192}}},
        ),
        (
            HAIKU,
            {"reasoning_effort": "high", "max_tokens": 3000},
            {EXTRA: {"thinking": {"type": "enabled", "budget_tokens": 1500}}, "inferenceConfig": {"maxTokens": 3000}},
        ),
        (
            NOVA_2,
            {"reasoning_effort": "high"},
            {EXTRA: {"reasoningConfig": {"type": "enabled", "maxReasoningEffort": "high"}}},
        ),
    ],
)
def test_settings(model, fields, expected):
    assert settings(model, **fields) == expected


def test_a_response_format_and_an_effort_share_the_output_config():
    wanted = {"type": "json_schema", "json_schema": {"name": "port", "schema": SCHEMA, "strict": True}}
    config = settings(response_format=wanted, reasoning_effort="high")["outputConfig"]

    structure = {"jsonSchema": {"schema": dumps(SCHEMA | {"additionalProperties": False}).decode(), "name": "port"}}
    assert config == {"textFormat": {"type": "json_schema", "structure": structure}, "effort": "high"}


@pytest.mark.parametrize(
    ("fields", "converse_s", "claude_s"),
    [
        ({"tool_choice": "auto"}, None, None),
        ({"tool_choice": "required"}, {"any": {}}, None),
        ({"tool_choice": NAMED}, {"tool": {"name": "tides"}}, None),
        ({"tool_choice": "none", "parallel_tool_calls": False}, None, {"type": "none"}),
        ({"parallel_tool_calls": False}, None, {"type": "auto", "disable_parallel_tool_use": True}),
        (
            {"tool_choice": NAMED, "parallel_tool_calls": False},
            None,
            {"type": "tool", "name": "tides", "disable_parallel_tool_use": True},
        ),
    ],
)
def test_a_tool_choice_leaves_the_tools_and_so_the_cache_alone(fields, converse_s, claude_s):
    body = settings(tools=[TOOL], **fields)

    assert body["toolConfig"]["tools"] == [TOOL_SPEC]
    assert (body["toolConfig"].get("toolChoice"), body.get(EXTRA, {}).get("tool_choice")) == (converse_s, claude_s)


def test_a_tool_with_no_description_and_no_parameters():
    bare = {"type": "function", "function": {"name": "now", "description": "", "strict": True}}

    schema = {"type": "object", "properties": {}, "additionalProperties": False}
    assert settings(tools=[bare])["toolConfig"]["tools"] == [
        {"toolSpec": {"name": "now", "strict": True, "inputSchema": {"json": schema}}}
    ]


def test_tool_calls_in_the_history_of_a_request_without_tools():
    body = request(user(), assistant(None, "a"), result("a"))

    assert [tool["toolSpec"]["name"] for tool in sent(body)["toolConfig"]["tools"]] == ["tides"]
    assert (sent(body)[EXTRA], repairs(body)) == ({"tool_choice": {"type": "none"}}, ["tools-declared:tools"])
    assert translated(body, has_stored_prompt=True).body["toolConfig"] == {"tools": []}


def test_another_provider_s_call_id_is_replaced_alike_in_the_call_and_its_result():
    _, call, answer = sent(request(user(), assistant(None, "fn.tides:0|x"), result("fn.tides:0|x")))["messages"]

    call_id = call["content"][0]["toolUse"]["toolUseId"]
    assert re.fullmatch(r"\w{1,64}", call_id)
    assert answer["content"][0]["toolResult"]["toolUseId"] == call_id


def with_reasoning(call_id, model, contents):
    return call_id + reasoning.SEPARATOR + reasoning.pack(model, contents)


def loop(call_id, effort="low"):
    return request(user(), assistant("Looking.", call_id), result(call_id), tools=[TOOL], reasoning_effort=effort)


def test_reasoning_comes_back_out_of_a_call_s_id():
    body = sent(loop(with_reasoning("tooluse_1", HAIKU.name, [REASONING])), HAIKU)

    thought, said, call = body["messages"][1]["content"]
    assert (thought, said) == ({"reasoningContent": REASONING}, {"text": "Looking."})
    assert call["toolUse"]["toolUseId"] == body["messages"][2]["content"][0]["toolResult"]["toolUseId"] == "tooluse_1"
    assert body[EXTRA]["thinking"]["type"] == "enabled"


@pytest.mark.parametrize(
    "call_id",
    [
        "tooluse_1",
        with_reasoning("tooluse_1", HAIKU.name, [REASONING])[:40],
        with_reasoning("tooluse_1", OPUS.name, [REASONING]),
    ],
    ids=["replaced", "cut-short", "another-model"],
)
def test_a_loop_whose_reasoning_is_lost_goes_on_without_it(call_id):
    body = sent(loop(call_id), HAIKU)

    assert "reasoningContent" not in json.dumps(body)
    assert (EXTRA in body, repairs(loop(call_id), HAIKU)) == (False, ["field-removed:reasoning_effort"])
    next_question = loop(call_id)
    next_question["messages"] += [assistant("Noon."), user()]
    assert EXTRA in sent(next_question, HAIKU)


def test_what_is_removed_is_reported():
    body = request(seed=7, user="u1", store=False)

    assert repairs(body) == ["field-removed:seed", "field-removed:user"]
    assert repairs(request(seed=0)) == ["field-removed:seed"]


def test_a_field_of_the_model_s_own_is_refused_with_where_to_put_it():
    with pytest.raises(Invalid, match=f"^top_k: .*put it in {EXTRA}"):
        translated(request(top_k=5))


@pytest.mark.parametrize("name", sorted(CompletionCreateParamsStreaming.__annotations__))
def test_each_of_the_sdk_s_fields_is_translated_or_removed_or_refused_by_name(name):
    if name in ChatRequest.removed_fields:
        assert repairs(request(**{name: "set"})) == [f"field-removed:{name}"]
    elif name not in ChatRequest.translated_fields:
        with pytest.raises(Invalid, match=f"^{name}: "):
            translated(request(**{name: "set"}))


def broken_call(**function):
    return {"role": "assistant", "tool_calls": [{"id": "a", "function": {"name": "tides"} | function}]}


@pytest.mark.parametrize(
    ("model", "body", "field"),
    [
        (SONNET, request(n=2), "n"),
        (SONNET, request(frequency_penalty=0.5), "frequency_penalty"),
        (SONNET, request(temperature=1.5), "temperature"),
        (SONNET, request(max_tokens=0), "max_tokens"),
        (SONNET, request(response_format={"type": "json_schema"}), "response_format"),
        (SONNET, request(tool_choice="required"), "tool_choice"),
        (SONNET, request(tools=[{"type": "custom"}]), "tools.0.type"),
        (SONNET, request(reasoning_effort="vast"), "reasoning_effort"),
        (HAIKU, request(reasoning_effort="low", max_tokens=1024), "max_tokens"),
        (SONNET, request(system([image("data:image/png;base64,AAAA")]), user()), "messages.0.content"),
        (SONNET, request(user(), assistant([file()]), user()), "messages.1.content"),
        (SONNET, request(broken_call(arguments=7)), "messages.0.tool_calls.0.function.arguments"),
        (SONNET, request(messages=[]), "messages"),
        (SONNET, request({"role": "function", "content": "x"}), "messages.0.role"),
        (SONNET, request(user([image("https://example.com/a.png")])), "messages.0.content.0.image_url.url"),
        (SONNET, request(user([image("data:image/bmp;base64,AAAA")])), "messages.0.content.0.image_url.url"),
        (SONNET, request(user([{"type": "input_audio"}])), "messages.0.content.0.input_audio"),
        (SONNET, request(user([file(file_id="file-1")])), "messages.0.content.0.file.file_id"),
        (
            SONNET,
            request(user([file("https://example.com/a", filename="a.pdf")])),
            "messages.0.content.0.file.file_data",
        ),
    ],
)
def test_what_cannot_be_honoured_is_refused_by_name(model, body, field):
    with pytest.raises(Invalid, match=f"^{re.escape(field)}(:| must)"):
        translated(body, model)


def test_json_inside_arguments_counts_towards_the_limit_on_values():
    half = broken_call(arguments=json.dumps({"n": [0] * (MAX_VALUES // 2)}))

    with pytest.raises(TooLarge):
        translated(request(half, half))
