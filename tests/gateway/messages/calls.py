"""Short ways to write Messages requests, and to send them with Anthropic's SDK."""

import json
from functools import cache

import anthropic

from tests.support.bodies import filler
from tests.support.gateway import KEY

MODEL = "claude-sonnet-4-6"
VERSION = "bedrock-2023-05-31"
MARK = {"cache_control": {"type": "ephemeral"}}
HOUR = {"cache_control": {"type": "ephemeral", "ttl": "1h"}}
THINKING = {"type": "thinking", "thinking": "Let me see.", "signature": "c2lnbmVk"}
IMAGE = {"type": "image", "source": {"type": "base64", "media_type": "image/png", "data": "iVBORw0KGgo="}}


def text(tokens, label=""):
    return {"type": "text", "text": filler(tokens, label)}


def tool(name, tokens=600):
    return {"name": name, "description": filler(tokens, name), "input_schema": {"type": "object"}}


def tool_use(number):
    return {"type": "tool_use", "id": f"call_{number}", "name": "look_up", "input": {"n": number}}


def tool_result(number, *content):
    return {"type": "tool_result", "tool_use_id": f"call_{number}", "content": list(content or [text(50, "result")])}


def user(*blocks):
    return {"role": "user", "content": list(blocks)}


def assistant(*blocks):
    return {"role": "assistant", "content": list(blocks)}


MANUAL, QUESTION = text(3000, "manual"), {"type": "text", "text": "When is high water?"}


def request(*messages, **fields):
    messages = list(messages) or [user(QUESTION)]
    return {"model": MODEL, "max_tokens": 2000, "system": [MANUAL], "messages": messages} | fields


def invoke_body(*messages, **fields):
    body = request(*messages, anthropic_version=VERSION) | fields
    del body["model"]
    return body


def options(**values):
    return {f"x-cachegate-{name}": value for name, value in values.items()}


@cache
def _connections():
    """Making one loads the system's certificates, which takes longer than most tests."""
    return anthropic.DefaultHttpxClient()


def sdk(gateway, **settings):
    settings = {"api_key": KEY, "max_retries": 0, "http_client": _connections()} | settings
    return anthropic.Anthropic(base_url=gateway.url, **settings)


def bedrock_sdk(gateway):
    return anthropic.AnthropicBedrock(
        base_url=gateway.url, api_key=KEY, aws_region="us-east-1", max_retries=0, http_client=_connections()
    )


def create(gateway, body, headers=None):
    """The raw response. Fields go as they are written, known to the SDK or not."""
    required = {name: body[name] for name in ("model", "max_tokens", "messages")}
    return sdk(gateway).messages.with_raw_response.create(**required, extra_body=body, extra_headers=headers)


def events(stream_text):
    """Each server-sent event's name and data."""
    found = [dict(line.split(": ", 1) for line in event.split("\n")) for event in stream_text.split("\n\n") if event]
    return [(event["event"], json.loads(event["data"])) for event in found]


def repairs(response):
    return [repair for repair in response.headers.get("x-cachegate-repairs", "").split(",") if repair]


def marks(body):
    """Where a Messages body's points are, as {place: ttl}."""
    lists = {"tools": body.get("tools", []), "system": body.get("system", [])}
    lists |= {f"messages.{index}": message["content"] for index, message in enumerate(body["messages"])}
    return {
        f"{name}.{index}": block["cache_control"].get("ttl", "5m")
        for name, blocks in lists.items()
        if isinstance(blocks, list)
        for index, block in enumerate(blocks)
        if "cache_control" in block
    }
