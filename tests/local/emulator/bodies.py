"""Parts of Converse requests, sized so that token counts can be written down exactly."""

SONNET = "us.anthropic.claude-sonnet-4-6"
NEWEST = "global.anthropic.claude-sonnet-5-5"
HAIKU = "us.anthropic.claude-haiku-4-5-20251001-v1:0"
NOVA = "us.amazon.nova-pro-v1:0"
PROFILE = "arn:aws:bedrock:us-east-1:123456789012:application-inference-profile/abcd1234"

POINT = {"cachePoint": {"type": "default"}}
POINT_5M = {"cachePoint": {"type": "default", "ttl": "5m"}}
POINT_1H = {"cachePoint": {"type": "default", "ttl": "1h"}}
IMAGE = {"image": {"format": "png", "source": {"bytes": b"pixels"}}}
REASONING = {"reasoningContent": {"reasoningText": {"text": "t" * 44, "signature": "issued-elsewhere"}}}
THINKING = {"thinking": {"type": "adaptive"}}


def text(tokens, letter="a"):
    return {"text": letter * round(tokens * 4.4)}


def user(*content):
    return {"role": "user", "content": list(content)}


def assistant(*content):
    return {"role": "assistant", "content": list(content)}


def tool(name="find_part", tokens=10, schema=None):
    description = "d" * tokens * 3
    return {
        "toolSpec": {"name": name, "description": description, "inputSchema": {"json": schema or {"type": "object"}}}
    }


def tool_use(number=0, **arguments):
    return {"toolUse": {"toolUseId": f"call_{number}", "name": "find_part", "input": arguments}}


def tool_result(number=0):
    return {"toolResult": {"toolUseId": f"call_{number}", "content": [{"text": "found"}]}}


def document(format, **extra):
    return {"document": {"format": format, "name": "notes", "source": {"bytes": b"n" * 66}, **extra}}


TOOLS = {"tools": [tool()]}
HELLO = {"modelId": SONNET, "messages": [user(text(10))]}
CACHED = HELLO | {"system": [text(2000), POINT]}
