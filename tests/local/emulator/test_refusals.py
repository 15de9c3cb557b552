"""Each request is refused by one family and taken by another, or refused by all."""

import json

import pytest

from cachegate.local.emulator import Rules, operations
from cachegate.local.emulator.errors import BedrockError
from cachegate.local.emulator.models import resolve
from tests.local.emulator.bodies import (
    HAIKU,
    NEWEST,
    NOVA,
    POINT,
    POINT_5M,
    REASONING,
    SONNET,
    TOOLS,
    assistant,
    tool,
    tool_result,
    tool_use,
    user,
)

LLAMA, GPT, ERGO = "us.meta.llama4-scout-17b-instruct-v1:0", "us.openai.gpt-5.6-sol", "us.amazon.ergo-1.0"
A, BLANK = {"text": "A"}, {"text": " \n"}
IMAGE = {"image": {"format": "png", "source": {"bytes": ""}}}
UNSIGNED = {"reasoningContent": {"reasoningText": {"text": "Hm."}}}


def document(name="notes", format="pdf"):
    return {"document": {"format": format, "name": name, "source": {"bytes": ""}}}


def talk(*messages, **fields):
    return {"messages": list(messages) or [user(A)], "toolConfig": TOOLS, **fields}


def loop(*answer, call=None):
    return talk(user(A), assistant(call or tool_use()), user(*answer))


def result(*content, **fields):
    return {"toolResult": {"toolUseId": "call_0", "content": list(content), **fields}}


def schema(**keywords):
    text = json.dumps({"type": "object", "additionalProperties": False, "properties": {"minimum": keywords}})
    return talk(outputConfig={"textFormat": {"structure": {"jsonSchema": {"schema": text}}}})


def fields(**given):
    return talk(additionalModelRequestFields=given)


def send(model, body, operation="converse", **switches):
    return operations.read_call(operation, resolve(model, {}), json.dumps(body).encode(), {}, Rules(**switches), None)


@pytest.mark.parametrize(
    ("body", "refuses", "words", "takes"),
    [
        (talk(user(BLANK)), SONNET, "is blank", None),
        (loop(A), NOVA, "Expected toolResult", None),
        (talk(user(tool_result())), NOVA, "exceeds the toolUse", None),
        (loop(tool_result(), tool_result()), NOVA, "duplicate Ids", None),
        (loop(tool_result(), call=tool_use(a={" ": 1})), NOVA, "toolUse.input is invalid", None),
        (talk(toolConfig={"tools": [tool("a.b")]}), NOVA, "toolSpec.name", None),
        (talk(toolConfig={"tools": [tool(), tool()]}), NOVA, "already defined", None),
        (talk(user(A, document(), document())), SONNET, "duplicate document", None),
        (talk(user(A, document("契約書"))), SONNET, "document.name", None),
        (talk(assistant(A), user(A)), NOVA, "must start with a user", SONNET),
        (talk(user(A), assistant(A)), SONNET, "prefill", HAIKU),
        (loop(tool_result(), A), LLAMA, "same turn", SONNET),
        (talk(user(A), assistant(tool_use()), user(tool_result()), user(A)), LLAMA, "same turn", NOVA),
        (loop(A, tool_result()), SONNET, "blocks next", NOVA),
        (loop(tool_result(), A, document(format="txt")), SONNET, "same turn", NOVA),
        (loop(result(IMAGE)), GPT, "image content block", SONNET),
        (loop(result(document())), NOVA, "pdf content block", SONNET),
        (loop(result()), "nvidia.nemotron-nano-9b-v2", "is empty", SONNET),
        (loop(result(A, status="error")), "us.writer.palmyra-x5-v1:0", "status field", SONNET),
        (talk(user(A), assistant(UNSIGNED, A), user(A)), SONNET, "signature", "openai.gpt-oss-20b-1:0"),
        (talk(user(A), assistant(REASONING, A), user(A)), NOVA, "signature", SONNET),
        (talk(user(A, IMAGE)), ERGO, "image content block", NOVA),
        (talk(toolConfig=TOOLS | {"toolChoice": {"any": {}}}), NEWEST, "toolChoice.any", SONNET),
        (schema(type="object"), SONNET, "open objects", None),
        (schema(type="integer", minimum=1), SONNET, "cannot have minimum", ERGO),
        (schema(type="string"), NOVA, "textFormat", SONNET),
        (talk(inferenceConfig={"stopSequences": ["."]}), GPT, "stopSequences", NOVA),
        (talk(inferenceConfig={"temperature": 0.5}), NEWEST, "temperature", SONNET),
        (talk(inferenceConfig={"temperature": 0.5, "topP": 0.5}), SONNET, "topP", NOVA),
        (talk(inferenceConfig={"maxTokens": 20_000}), NOVA, "limit of 10000", SONNET),
        (talk(outputConfig={"effort": "xhigh"}), SONNET, "xhigh", NEWEST),
        (fields(thinking={"type": "disabled"}), "us.anthropic.claude-opus-5-5", "disabled", SONNET),
        (fields(reasoning_effort="high"), GPT, "reasoning_effort", "openai.gpt-oss-20b-1:0"),
        (fields(reasoning={"effort": "none"}), ERGO, "effort=none", GPT),
        (talk(system=[A, POINT_5M]), ERGO, "Extended TTL", SONNET),
        (talk(toolConfig={"tools": [tool(), POINT]}), ERGO, "cachePoint field", SONNET),
    ],
)
def test_a_family_refuses(body, refuses, words, takes):
    with pytest.raises(BedrockError, match=words):
        send(refuses, body)
    if takes:
        assert send(takes, body).answer.content


def test_llama_takes_tools_only_outside_a_stream():
    assert send(LLAMA, talk()).answer.content
    with pytest.raises(BedrockError, match="streaming mode"):
        send(LLAMA, talk(), "converse-stream")


def test_the_rules_can_be_turned_off():
    assert send(NOVA, loop(A), family_rules=False).answer.content


@pytest.mark.parametrize(
    ("model", "display", "shown"), [(SONNET, {}, True), (NEWEST, {}, False), (NEWEST, {"display": "summarized"}, True)]
)
def test_newer_models_show_their_thinking_only_when_asked(model, display, shown):
    thought = send(model, fields(thinking={"type": "adaptive"} | display)).answer.content[0]
    assert bool(thought["reasoningContent"]["reasoningText"]["text"]) == shown
