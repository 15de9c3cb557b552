"""Server-sent events from Bedrock's own Responses route, read into the frames that its other routes stream."""

import json
from collections.abc import Generator, Iterable
from typing import Any

from cachegate.bedrock.frames import BrokenStream, Frame

CONTENT_TYPE = "text/event-stream"

_MAX_EVENT_BYTES = 25 * 1024 * 1024
_FAILURES = ("error", "response.failed")
_EXCEPTIONS = {"rate_limit_exceeded": "throttlingException", "server_error": "internalServerException"}


def decode(chunks: Iterable[bytes]) -> Generator[Frame, None, None]:
    """Comments, and data that is not an object such as `[DONE]`, give no frame."""
    buffer = bytearray()
    for chunk in chunks:
        searched = max(len(buffer) - 1, 0)
        buffer += chunk.replace(b"\r", b"")  # JSON has one only as white space.
        while (end := buffer.find(b"\n\n", searched)) >= 0:
            raw, searched = bytes(buffer[: end + 2]), 0
            del buffer[: end + 2]
            data = b"\n".join(line[5:] for line in raw.split(b"\n") if line.startswith(b"data:")).strip()
            if data.startswith(b"{"):
                yield _frame(raw, data)
        if len(buffer) > _MAX_EVENT_BYTES:
            raise BrokenStream("An event is too long.")
    if buffer.strip():
        raise BrokenStream("The stream ended inside an event.")


def _frame(raw: bytes, data: bytes) -> Frame:
    try:
        event = json.loads(data)
    except (ValueError, RecursionError):
        raise BrokenStream("An event is not JSON.") from None
    if (name := str(event.get("type", "error"))) not in _FAILURES:
        return Frame(raw, {":event-type": name}, data)
    error = _inside(_inside(event, "response"), "error")
    kind = _EXCEPTIONS.get(str(error.get("code") or "server_error"), "validationException")
    headers = {":event-type": name, ":message-type": "exception", ":exception-type": kind}
    return Frame(raw, headers, json.dumps({"message": error.get("message")}).encode())


def _inside(fields: dict[str, Any], name: str) -> dict[str, Any]:
    return inner if isinstance(inner := fields.get(name), dict) else fields
