"""What a request names that exists in only one account or Region.

Only the request's own fields count. Tool schemas, tool calls and tools' JSON results are the caller's data, and may
have any keys.
"""

from collections.abc import Iterator, Mapping
from typing import Any

from cachegate.dialects.request import dig

_HEADERS = ("x-amzn-bedrock-guardrailidentifier", "x-amzn-bedrock-projectidentifier", "openai-project")
_CALLERS_DATA = frozenset({"toolConfig", "tools", "toolUse", "input", "json", "schema", "promptVariables"})


def guardrail_or_project(body: Any, headers: Mapping[str, str]) -> str | None:
    """Its id or ARN. Of several, an ARN comes first, since it says where it is."""
    names = [dig(body, "guardrailConfig", "guardrailIdentifier"), dig(body, "projectIdentifier")]
    found = [name for name in (*names, *map(headers.get, _HEADERS)) if isinstance(name, str) and name]
    return max(found, key=lambda name: name.startswith("arn:"), default=None)


def s3_uris(body: Any) -> Iterator[str]:
    """Of the media that Bedrock is to read. Each model's own format puts them in another place."""
    left = [body]
    while left:
        if isinstance(value := left.pop(), list):
            left += value
        elif isinstance(value, dict):
            if isinstance(uri := dig(value, "s3Location", "uri"), str):
                yield uri
            left += (child for name, child in value.items() if name not in _CALLERS_DATA)


def last_signature(body: Any) -> str | None:
    """Of the latest reasoning that the request sends back, in Converse, Messages or Responses."""
    messages = dig(body, "messages") or dig(body, "input")
    for message in reversed(messages if isinstance(messages, list) else []):
        blocks = dig(message, "content")
        for block in reversed([message, *blocks] if isinstance(blocks, list) else [message]):
            if signature := signature_in(block):
                return signature
    return None


def signature_in(block: Any) -> str | None:
    """What stands for the reasoning in a block or a stream's delta: its signature or, if it is encrypted, its data."""
    converse = dig(block, "reasoningContent")
    found = (
        dig(dig(converse, "reasoningText") or converse or block, "signature")
        or dig(converse, "redactedContent")
        or dig(block, "data" if dig(block, "type") == "redacted_thinking" else "encrypted_content")
    )
    return found if isinstance(found, str) else None
