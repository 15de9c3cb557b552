"""Short ways to write OpenAI's requests, and to check their replies against OpenAI's own types."""

import json
import re
from collections import defaultdict
from functools import cache
from typing import get_args

import openai
import pytest
from openai.lib.streaming.chat import ChatCompletionStreamState
from openai.lib.streaming.responses import ResponseStreamState
from openai.types.chat import ChatCompletion, ChatCompletionChunk
from openai.types.responses import Response, ResponseStreamEvent

MODEL = "claude-sonnet-4-6"
PATH, RESPONSES = "/v1/chat/completions", "/v1/responses"
SCHEMA = {"type": "object", "properties": {"port": {"type": "string"}}, "required": ["port"]}
TOOL = {"type": "function", "function": {"name": "tides", "description": "Gives the tides.", "parameters": SCHEMA}}
FUNCTION = {"type": "function"} | TOOL["function"]
TOOL_SPEC = {"toolSpec": {"name": "tides", "description": "Gives the tides.", "inputSchema": {"json": SCHEMA}}}

either_way = pytest.mark.parametrize("stream", [False, True], ids=["buffered", "streamed"])


def system(content):
    return {"role": "system", "content": content}


def user(content="When is high water?"):
    return {"role": "user", "content": content}


def assistant(content=None, *call_ids):
    function = {"name": "tides", "arguments": '{"port": "Oban"}'}
    calls = [{"id": call_id, "type": "function", "function": function} for call_id in call_ids]
    return {"role": "assistant", "content": content} | ({"tool_calls": calls} if calls else {})


def result(call_id, content="Noon"):
    return {"role": "tool", "tool_call_id": call_id, "content": content}


def request(*messages, **fields):
    return {"model": MODEL, "messages": list(messages) or [user()]} | fields


@cache
def _connections():
    """Making one loads the system's certificates, which takes longer than most tests."""
    return openai.DefaultHttpxClient()


def sdk(client, prefix="/v1", key=None):
    return openai.OpenAI(
        base_url=client.url + prefix, api_key=key or client.key, max_retries=0, http_client=_connections()
    )


def events(response):
    """The data of each server-sent event."""
    return [line.removeprefix("data: ") for line in response.text.split("\n") if line.startswith("data: ")]


def validated(response):
    """The SDK does not validate what it parses, so this does. Gives the completion, or a stream's chunks."""
    assert response.status_code == 200, response.text
    if not response.headers["content-type"].startswith("text/event-stream"):
        return ChatCompletion.model_validate_json(response.content, strict=True)
    *chunks, last = events(response)
    assert last == "[DONE]"
    return [ChatCompletionChunk.model_validate(json.loads(chunk), strict=True) for chunk in chunks]


def choice_of(response):
    """A completion's one choice, assembled by the SDK if it was streamed."""
    if not isinstance(reply := validated(response), list):
        return reply.choices[0]
    state = ChatCompletionStreamState()
    for chunk in reply:
        state.handle_chunk(chunk)
    return state.current_completion_snapshot.choices[0]


@cache
def _event_types():
    """By name, since building a validator for the whole union takes seconds."""
    return {
        get_args(kind.model_fields["type"].annotation)[0]: kind for kind in get_args(get_args(ResponseStreamEvent)[0])
    }


def response_events(response):
    """Each is valid in the SDK's types, named as its type, and numbered in order."""
    parsed = [
        _event_types()[json.loads(data)["type"]].model_validate_json(data, strict=True) for data in events(response)
    ]
    assert re.findall("^event: (.*)", response.text, re.MULTILINE) == [event.type for event in parsed]
    assert [event.sequence_number for event in parsed] == [*range(len(parsed))]
    return parsed


def response_of(response):
    """A validated Response. A stream goes through the SDK's accumulator, and its deltas must add up to its items."""
    assert response.status_code == 200, response.text
    if not response.headers["content-type"].startswith("text/event-stream"):
        return Response.model_validate_json(response.content, strict=True)
    state, deltas, items = ResponseStreamState(input_tools=[], text_format=openai.omit), defaultdict(str), []
    for event in response_events(response):
        state.handle_event(event)
        deltas[getattr(event, "item_id", None)] += getattr(event, "delta", "")
        items += [event.item] if event.type == "response.output_item.done" else []
    assert (event.type, event.response.output) == (f"response.{event.response.status}", items)
    for item in (item.to_dict() for item in items if item.type != "tool_search_call"):
        parts = item.get("content") or item.get("summary") or [{"text": item.get("arguments", item.get("input", ""))}]
        assert deltas[item["id"]] == parts[0]["text"]
    return event.response


def repairs_of(response):
    return [*filter(None, response.headers.get("x-cachegate-repairs", "").split(","))]
