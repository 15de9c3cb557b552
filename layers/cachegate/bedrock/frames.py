"""The `application/vnd.amazon.eventstream` framing, kept whole so that frames can be relayed byte for byte."""

import struct
from collections.abc import Generator, Iterable, Mapping
from functools import lru_cache
from typing import NamedTuple
from zlib import crc32

from botocore.eventstream import EventStreamHeaderParser, ParserError

CONTENT_TYPE = "application/vnd.amazon.eventstream"

_PRELUDE = struct.Struct(">III")
_CRC = struct.Struct(">I")
_MAX_FRAME_BYTES = 25 * 1024 * 1024
_STRING = 7


class BrokenStream(Exception):
    """The bytes are not a sequence of whole frames."""


class Frame(NamedTuple):
    raw: bytes
    headers: Mapping[str, str]
    payload: bytes

    @property
    def event(self) -> str:
        return self.headers.get(":event-type", "")

    @property
    def error(self) -> str | None:
        if self.headers.get(":message-type") not in ("exception", "error"):
            return None
        return self.headers.get(":exception-type") or self.headers.get(":error-code") or "internalServerException"


def decode(chunks: Iterable[bytes]) -> Generator[Frame, None, None]:
    buffer = bytearray()
    for chunk in chunks:
        buffer += chunk
        while len(buffer) >= _PRELUDE.size:
            length, headers_length, checksum = _PRELUDE.unpack_from(buffer)
            headers_end = _PRELUDE.size + headers_length
            if checksum != crc32(buffer[:8]) or not headers_end + _CRC.size <= length <= _MAX_FRAME_BYTES:
                raise BrokenStream("A frame's prelude is corrupt.")
            if len(buffer) < length:
                break
            raw = bytes(buffer[:length])
            del buffer[:length]
            if _CRC.pack(crc32(raw[: -_CRC.size])) != raw[-_CRC.size :]:
                raise BrokenStream("A frame's checksum is wrong.")
            yield Frame(raw, _string_headers(raw[_PRELUDE.size : headers_end]), raw[headers_end : -_CRC.size])
    if buffer:
        raise BrokenStream("The stream ended inside a frame.")


def encode(headers: Mapping[str, str], payload: bytes) -> bytes:
    pairs = [(name.encode(), value.encode()) for name, value in headers.items()]
    packed = b"".join(bytes([len(name)]) + name + struct.pack(">BH", _STRING, len(text)) + text for name, text in pairs)
    lengths = struct.pack(">II", _PRELUDE.size + len(packed) + len(payload) + _CRC.size, len(packed))
    frame = lengths + _CRC.pack(crc32(lengths)) + packed + payload
    return frame + _CRC.pack(crc32(frame))


@lru_cache(64)  # A stream's frames have only a few between them.
def _string_headers(packed: bytes) -> Mapping[str, str]:
    """A frame that an SDK would fail on, with an error of no known type, is not to be relayed."""
    try:
        # The parser does not notice a text that is cut short, but such a text swallows one more header.
        headers = EventStreamHeaderParser().parse(packed + b"\x03end\x00")
        del headers["end"]
    except (ParserError, LookupError, struct.error, ValueError):
        raise BrokenStream("A frame's headers are corrupt.") from None
    return {name: value for name, value in headers.items() if isinstance(value, str)}
