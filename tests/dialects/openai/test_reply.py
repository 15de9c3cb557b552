"""The translation of a reply, called directly."""

import json
import re

import botocore.session
import pytest
from openai.lib.streaming.chat import ChatCompletionStreamState
from openai.types.chat import ChatCompletion, ChatCompletionChunk

from cachegate.bedrock.call_errors import CallError
from cachegate.bedrock.frames import Frame
from cachegate.dialects.openai import reasoning
from cachegate.dialects.openai.chat_reply import ChatReply
from cachegate.dialects.openai.request import Translation
from cachegate.dialects.openai.responses_reply import ResponsesReply
from cachegate.errors import Unavailable
from cachegate.gateway.formats import OpenAiFormat

USAGE = {"inputTokens": 3, "outputTokens": 20, "cacheReadInputTokens": 1000, "cacheWriteInputTokens": 200}
SIGNED = {"reasoningText": {"text": "Let me see.", "signature": "c2lnbmVk"}}
REDACTED = {"redactedContent": "c2VjcmV0"}
BLOCKS = [
    {"reasoningContent": SIGNED},
    {"text": "Looking."},
    {"toolUse": {"toolUseId": "a", "name": "tides", "input": {"port": "Ålesund"}}},
    {"reasoningContent": REDACTED},
    {"toolUse": {"toolUseId": "b", "name": "now", "input": {}}},
]
DELTAS = [
    [{"reasoningContent": part} for part in ({"text": "Let me"}, {"text": " see."}, {"signature": "c2lnbmVk"})],
    [{"text": "Look"}, {"text": "ing."}],
    [{"toolUse": {"input": part}} for part in ("", '{"port": ', '"Ålesund"}')],
    [{"reasoningContent": REDACTED}],
    [{"toolUse": {"input": ""}}],
]


def translator(kind=ChatReply, streams_usage=True, reasoning_model="m", tools=(), stop_at=()):
    request = {"model": "claude", "stream_options": {"include_usage": streams_usage}}
    return kind(request, Translation({}, [], False, dict(tools), stop_at, reasoning_model), "1", 1)


def completion(blocks=BLOCKS, stop="tool_use", usage=USAGE, **settings):
    reply = {"output": {"message": {"content": blocks}}, "stopReason": stop, "usage": usage}
    return ChatCompletion.model_validate_json(translator(**settings).whole(json.dumps(reply)), strict=True)


def events():
    yield "messageStart", {"role": "assistant"}
    for index, (block, deltas) in enumerate(zip(BLOCKS, DELTAS, strict=True)):
        at = {"contentBlockIndex": index}
        if "toolUse" in block:
            yield "contentBlockStart", at | {"start": block}
        yield from (("contentBlockDelta", at | {"delta": delta}) for delta in deltas)
        yield "contentBlockStop", at
    yield "messageStop", {"stopReason": "tool_use"}
    yield "metadata", {"usage": USAGE}


def chunks(given, **settings):
    stream = translator(**settings)
    return [ChatCompletionChunk.model_validate(c, strict=True) for event in given for c in stream.events(*event)]


def summary(reply):
    [choice] = reply.choices
    calls = [(call.id, call.function.name, json.loads(call.function.arguments)) for call in choice.message.tool_calls]
    return choice.message.content, choice.message.reasoning_content, calls, choice.finish_reason, reply.usage


def test_a_reply_with_reasoning_text_and_two_calls():
    content, thought, calls, finish_reason, _ = summary(completion())

    assert (content, thought, finish_reason) == ("Looking.", "Let me see.", "tool_calls")
    calls = [(*call_id.split(reasoning.SEPARATOR), *rest) for call_id, *rest in calls]
    assert [(call_id, reasoning.unpack(packed, "m"), *rest) for call_id, packed, *rest in calls] == [
        ("a", [{"reasoningContent": SIGNED}], "tides", {"port": "Ålesund"}),
        ("b", [{"reasoningContent": REDACTED}], "now", {}),
    ]


def test_ids_stay_short_unless_the_caller_asked_for_reasoning():
    assert [call.id for call in completion(reasoning_model=None).choices[0].message.tool_calls] == ["a", "b"]


def test_the_sdk_assembles_a_stream_into_the_same_reply():
    state = ChatCompletionStreamState()
    for chunk in chunks(events()):
        state.handle_chunk(chunk)

    assert summary(state.get_final_completion()) == summary(completion())


def test_usage_is_streamed_only_when_asked_for():
    assert chunks(events())[-1].choices == []
    assert all(chunk.choices and not chunk.usage for chunk in chunks(events(), streams_usage=False))


def test_a_stream_has_no_finish_reason_until_its_last_event():
    assert {chunk.choices[0].finish_reason for chunk in chunks(list(events())[:-1])} == {None}
    with pytest.raises(Unavailable):
        chunks(event for event in events() if event[0] != "messageStop")


@pytest.mark.parametrize(
    "usage",
    [USAGE, USAGE | {"totalTokens": 1223}, USAGE | {"inputTokens": 1203, "totalTokens": 1223}],
    ids=["no-total", "cache-apart", "cache-inside"],
)
def test_prompt_tokens_include_the_cached_ones_once(usage):
    assert completion(usage=usage).usage.to_dict() == {
        "prompt_tokens": 1203,
        "completion_tokens": 20,
        "total_tokens": 1223,
        "prompt_tokens_details": {"cached_tokens": 1000, "cache_write_tokens": 200},
    }


@pytest.mark.parametrize("usage", [None, {}, USAGE | {"inputTokens": -1}, USAGE | {"cacheReadInputTokens": "many"}])
def test_unknown_usage_is_left_out_and_never_zero(usage):
    assert completion(usage=usage).usage is None


def test_every_stop_reason_in_botocore_s_model():
    def outcome(stop):
        try:
            return completion(BLOCKS if stop == "tool_use" else BLOCKS[:2], stop).choices[0].finish_reason
        except Unavailable:
            return "error"

    reasons = botocore.session.get_session().get_service_model("bedrock-runtime").shape_for("StopReason").enum
    assert {stop: outcome(stop) for stop in reasons} == {
        "end_turn": "stop",
        "stop_sequence": "stop",
        "tool_use": "tool_calls",
        "max_tokens": "length",
        "model_context_window_exceeded": "length",
        "guardrail_intervened": "content_filter",
        "content_filtered": "content_filter",
        "malformed_model_output": "error",
        "malformed_tool_use": "error",
    }


def test_a_first_event_that_fails_still_begins_the_stream_that_its_error_ends():
    stream = OpenAiFormat(translator(ResponsesReply))
    with pytest.raises(CallError) as raised:
        stream.event(Frame(b"", {":event-type": "metadata"}, b"{}"))

    names = re.findall(rb"^event: (.*)", stream.stream_error(raised.value, None), re.MULTILINE)
    assert names == [b"response.created", b"response.in_progress", b"error", b"response.failed"]


@pytest.mark.parametrize("broken", [{"blocks": None}, {"stop": None}])
def test_a_reply_with_no_message_or_no_stop_reason_is_an_error(broken):
    with pytest.raises(Unavailable):
        completion(**broken)
