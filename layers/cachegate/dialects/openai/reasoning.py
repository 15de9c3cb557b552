"""Packs a model's signed reasoning into a string that the client sends back.

Claude needs its reasoning back with the result of the tool that it called, and the gateway stores no text. Responses
has `encrypted_content` for it. Chat Completions has no such field, so there it travels in the tool call's id, which is
the one value that every client returns.
"""

import zlib
from base64 import urlsafe_b64decode, urlsafe_b64encode
from typing import Annotated

import msgspec

from cachegate.jsontext import Json, dumps

PREFIX = "cg1."
"""Begins an `encrypted_content` that the gateway made."""
SEPARATOR = "__r_"
"""Ends the model's own id for a tool call."""
_MOST_BLOCKS = 100
_MOST_EXPANSION = 4
"""Bounds the memory that a request can take. Reasoning that would compress better than this is left as it is."""
_Reasoning = dict[str, str | dict[str, str]]
_decoder = msgspec.json.Decoder(tuple[str, Annotated[list[_Reasoning], msgspec.Meta(max_length=_MOST_BLOCKS)]])


def pack(model: str, contents: list[Json]) -> str:
    """`contents` is the `reasoningContent` of each block. Empty if it is not valid Unicode, and so cannot come back."""
    try:
        plain = dumps([model, contents])
    except UnicodeEncodeError:
        return ""
    small = zlib.compress(plain)
    return urlsafe_b64encode(small if len(plain) <= _MOST_EXPANSION * len(small) else plain).decode().rstrip("=")


def unpack(packed: str, model: str) -> list[Json]:
    """Empty if the client cut it short, or if the reasoning is another model's, whose signature would not fit."""
    try:
        data = urlsafe_b64decode(f"{packed}==")
        if not data.startswith(b"["):
            data = zlib.decompressobj().decompress(data, _MOST_EXPANSION * len(data))
        author, contents = _decoder.decode(data)
    except (ValueError, zlib.error, msgspec.DecodeError):
        return []
    return [{"reasoningContent": content} for content in contents] if author == model else []
