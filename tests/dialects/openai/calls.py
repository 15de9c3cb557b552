"""Short ways to write Chat Completions requests, and to check their replies against OpenAI's own types."""

import json
from functools import cache

import openai
from openai.types.chat import ChatCompletion, ChatCompletionChunk

MODEL = "claude-sonnet-4-6"
PATH = "/v1/chat/completions"
SCHEMA = {"type": "object", "properties": {"port": {"type": "string"}}, "required": ["port"]}
TOOL = {"type": "function", "function": {"name": "tides", "description": "Gives the tides.", "parameters": SCHEMA}}
TOOL_SPEC = {"toolSpec": {"name": "tides", "description": "Gives the tides.", "inputSchema": {"json": SCHEMA}}}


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
    return [event.removeprefix("data: ") for event in response.text.split("\n\n") if event.startswith("data: ")]


def validated(response):
    """The SDK does not validate what it parses, so this does. Gives the completion, or a stream's chunks."""
    assert response.status_code == 200, response.text
    if not response.headers["content-type"].startswith("text/event-stream"):
        return ChatCompletion.model_validate_json(response.content, strict=True)
    *chunks, last = events(response)
    assert last == "[DONE]"
    return [ChatCompletionChunk.model_validate(json.loads(chunk), strict=True) for chunk in chunks]
