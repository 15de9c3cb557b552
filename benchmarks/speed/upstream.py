"""A Bedrock that answers at once, from a script.

The emulator reads each request in full, and at 400 KB its own time would drown the differences that are measured.
"""

import ssl
import threading
from collections.abc import Iterator
from contextlib import contextmanager

from benchmarks.speed.conversations import MODEL, Turn, as_messages_block
from cachegate.jsontext import Json, dumps
from cachegate.local.emulator import frames
from cachegate.local.emulator.transport import LAST_CHUNK, Connection, RawHttpServer, chunked, head
from cachegate.local.tls import Certificates

_BYTES_A_TOKEN = 4
_DELTA_SIZE = 40
_LONGEST_HOLD_SECONDS = 2
_MESSAGES_COUNTS = ("input_tokens", "output_tokens", "cache_read_input_tokens", "cache_creation_input_tokens")


class StubBedrock:
    def __init__(self) -> None:
        self.server = RawHttpServer(self._respond)
        self.url = ""
        self.received = b""
        """The latest request's body."""
        self.first_event_seen = threading.Event()
        """The rest of a stream waits for this, as a model's later words come after its first."""

    def expect(self, turn: Turn) -> None:
        """Makes the replies ready, so that sending one takes no time."""
        self.usage = usage(turn)
        stop = "tool_use" if "toolUse" in turn.reply["content"][0] else "end_turn"
        closing = {"usage": self.usage, "metrics": {"latencyMs": 1}}
        body = dumps({"output": {"message": turn.reply}, "stopReason": stop, **closing})
        self._buffered = head(200, "application/json", {"Content-Length": len(body)}) + body

        message = {"id": "msg_1", "type": "message", "role": "assistant", "model": MODEL, "stop_reason": stop}
        counts = dict(zip(_MESSAGES_COUNTS, self.usage.values(), strict=False))
        body = dumps(message | {"content": list(map(as_messages_block, turn.reply["content"])), "usage": counts})
        self._message = head(200, "application/json", {"Content-Length": len(body)}) + body

        self._first = head(200, "application/vnd.amazon.eventstream", {"Transfer-Encoding": "chunked"})
        self._first += chunked(frames.event("messageStart", {"role": "assistant"}))
        events = [*_block_events(turn.reply["content"][0]), ("messageStop", {"stopReason": stop})]
        events.append(("metadata", closing))
        self._rest = b"".join(chunked(frames.event(*event)) for event in events) + LAST_CHUNK

    def _respond(self, connection: Connection, body: bytes) -> None:
        self.received = body
        if connection.path.endswith("/invoke"):
            return connection.send(self._message)
        if not connection.path.endswith("-stream"):
            return connection.send(self._buffered)
        self.first_event_seen.clear()
        connection.send(self._first)
        self.first_event_seen.wait(_LONGEST_HOLD_SECONDS)
        return connection.send(self._rest)


@contextmanager
def serving(server: RawHttpServer, tls: Certificates | None = None) -> Iterator[str]:
    """Runs the server, and gives its URL."""
    if tls:
        context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
        context.load_cert_chain(tls.server)
        server.socket = context.wrap_socket(server.socket, server_side=True)
    with server:
        threading.Thread(target=server.serve_forever, args=[0.05], daemon=True).start()
        try:
            yield f"{'https' if tls else 'http'}://127.0.0.1:{server.server_address[1]}"
        finally:
            server.shutdown()


@contextmanager
def running(tls: Certificates | None = None) -> Iterator[StubBedrock]:
    upstream = StubBedrock()
    with serving(upstream.server, tls) as upstream.url:
        yield upstream


def usage(turn: Turn) -> Json:
    """What Bedrock reports when each turn is cached to its end."""
    read, output = turn.cached_bytes // _BYTES_A_TOKEN, len(dumps(turn.reply)) // _BYTES_A_TOKEN
    write = len(turn.body) // _BYTES_A_TOKEN - read
    counts = {"inputTokens": 3, "outputTokens": output, "cacheReadInputTokens": read, "cacheWriteInputTokens": write}
    return counts | {"totalTokens": sum(counts.values())}


def _block_events(block: Json) -> Iterator[tuple[str, Json]]:
    at = {"contentBlockIndex": 0}
    if use := block.get("toolUse"):
        yield "contentBlockStart", at | {"start": {"toolUse": {"toolUseId": use["toolUseId"], "name": use["name"]}}}
    text = dumps(use["input"]).decode() if use else block["text"]
    for start in range(0, len(text), _DELTA_SIZE):
        part = text[start : start + _DELTA_SIZE]
        yield "contentBlockDelta", at | {"delta": {"toolUse": {"input": part}} if use else {"text": part}}
    yield "contentBlockStop", at
