"""A prompt is stored once, in Converse's shapes, and serves Messages callers too."""

import json

import anthropic
import pytest

from tests.gateway.messages.calls import (
    IMAGE,
    QUESTION,
    THINKING,
    assistant,
    create,
    options,
    repairs,
    request,
    tool,
    tool_use,
    user,
)
from tests.support import bodies as converse
from tests.support.bodies import unmarked


def said(words):
    return {"type": "text", "text": words}


@pytest.fixture(scope="module")
def harbour(gateway):
    tools = {"tools": [converse.tool("look_up"), converse.tool("book")]}
    gateway.http.post("/v1/tool-sets/harbour/versions", json=tools).raise_for_status()
    system = [converse.MANUAL, {"text": "You serve {{port}}."}]
    gateway.publish("harbour", system=system, variables=["port"], toolSet="harbour@1")


def test_it_goes_before_the_caller_s_own_and_the_caller_s_tool_wins(gateway, harbour):
    body = request(system="Be brief.", tools=[tool("own"), tool("book", 5)])
    response = create(gateway, body, options(prompt="harbour", variables=json.dumps({"port": "Tromsø"})))

    sent = unmarked(gateway.sent)
    assert sent["system"] == [said(converse.MANUAL["text"]), said("You serve Tromsø."), said("Be brief.")]
    assert sent["tools"] == [tool("look_up"), tool("book", 5), tool("own")]
    assert (response.headers["x-cachegate-prompt"], repairs(response)) == ("harbour@1", ["tool-drift:tools.1"])
    assert (gateway.metrics[-1]["Prompt"], gateway.metrics[-1]["Version"]) == ("harbour", "1")


def test_variables_may_come_in_the_body_and_must_come(gateway, harbour):
    create(gateway, request(promptVariables={"port": {"text": "Oban"}}), options(prompt="harbour"))
    assert gateway.sent["system"][1]["text"] == "You serve Oban."

    with pytest.raises(anthropic.BadRequestError, match="port"):
        create(gateway, request(), options(prompt="harbour"))


def test_examples_are_respelled(gateway):
    notes = {"format": "txt", "name": "notes", "source": {"text": "Neap tide."}, "citations": {"enabled": True}}
    failure = {"toolUseId": "call_1", "content": [{"json": {"b": 1, "a": 2}}], "status": "error"}
    examples = [
        converse.user(converse.IMAGE, converse.document("pdf"), {"document": notes}, "Read these."),
        converse.assistant(converse.REASONING, converse.tool_use(1)),
        converse.user({"toolResult": failure}),
        converse.assistant("It failed."),
    ]
    gateway.publish("examples", system=[converse.MANUAL], messages=examples)
    create(gateway, request(), options(prompt="examples"))

    pdf = {"type": "base64", "media_type": "application/pdf", "data": "bm90ZXM="}
    plain = {"type": "text", "media_type": "text/plain", "data": "Neap tide."}
    assert unmarked(gateway.sent["messages"]) == [
        user(
            IMAGE,
            {"type": "document", "source": pdf, "title": "notes"},
            {"type": "document", "source": plain, "title": "notes", "citations": {"enabled": True}},
            said("Read these."),
        ),
        assistant(THINKING, tool_use(1)),
        user({"type": "tool_result", "tool_use_id": "call_1", "content": [said('{"b":1,"a":2}')], "is_error": True}),
        assistant(said("It failed.")),
        user(QUESTION),
    ]


def test_a_guarded_block_is_refused_rather_than_sent_unguarded(gateway):
    gateway.publish("guarded", system=[{"guardContent": {"text": {"text": "Stay on topic."}}}])

    with pytest.raises(anthropic.BadRequestError, match="'guardContent' block, which only Converse can carry"):
        create(gateway, request(), options(prompt="guarded"))


def test_a_conversation_keeps_its_version_so_that_its_thinking_stays_valid(gateway):
    gateway.publish("pinned", system=[converse.MANUAL, {"text": "First."}])
    body = request(model="claude-opus-5-5", thinking={"type": "adaptive"})
    reply = create(gateway, body, options(prompt="pinned")).parse()
    gateway.publish("pinned", system=[converse.MANUAL, {"text": "Second."}])
    gateway.clock.advance(11)

    history = [*body["messages"], assistant(*(block.to_dict() for block in reply.content)), user(said("And low?"))]
    continued = create(gateway, body | {"messages": history}, options(prompt="pinned"))
    begun = create(gateway, body | {"messages": [user(said("Hello"))]}, options(prompt="pinned"))

    assert [response.headers["x-cachegate-prompt"] for response in (continued, begun)] == ["pinned@1", "pinned@2"]
