"""Loads one server process: many streams, a noisy neighbour, large bodies, and a long run. Linux only.

python -m benchmarks.server [streams] [neighbour] [bodies] [long-run] [--dynamodb]

The server is `cachegate serve`, with the container's limits and allocator setting. Bedrock is a stub in this process.
"""

import asyncio
import json
import multiprocessing
import os
import statistics
import time
from collections import Counter
from collections.abc import AsyncIterator, Iterator
from contextlib import ExitStack, asynccontextmanager, contextmanager, suppress
from typing import NamedTuple

import click

from benchmarks.speed import proxies
from benchmarks.speed.stub_dynamodb import StubDynamoDb
from cachegate.hosts import CONTAINER
from cachegate.local.emulator import frames
from cachegate.local.emulator.transport import LAST_CHUNK, RawHttpServer, chunked, head

MODEL = "global.anthropic.claude-sonnet-4-6"
STREAM_SECONDS = 20
_OTHER_KEY = "key-of-another-team"
_USAGE = {"inputTokens": 11, "outputTokens": 7, "cacheReadInputTokens": 0, "cacheWriteInputTokens": 0}
_CLOSING = {"usage": _USAGE | {"totalTokens": 18}, "metrics": {"latencyMs": 1}}
_WHOLE = {"output": {"message": {"role": "assistant", "content": [{"text": "Yes."}]}}, "stopReason": "end_turn"}
_DELTA = chunked(frames.event("contentBlockDelta", {"contentBlockIndex": 0, "delta": {"text": "a few words "}}))
_END = chunked(frames.event("messageStop", {"stopReason": "end_turn"})) + chunked(frames.event("metadata", _CLOSING))


class Reply(NamedTuple):
    status: int
    first_byte_seconds: float
    body: bytes


async def _read_head(reader: asyncio.StreamReader) -> tuple[bytes, int | None]:
    """A message's first line, and its length if it states one."""
    first, *lines = (await reader.readuntil(b"\r\n\r\n")).lower().split(b"\r\n")
    return first, next((int(line[15:]) for line in lines if line.startswith(b"content-length:")), None)


class Bedrock:
    """Answers after `seconds`, or streams for that long with `events` between the first and the last."""

    seconds, events = 0.0, 0

    async def serve(self, reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        with suppress(asyncio.IncompleteReadError, ConnectionError, asyncio.CancelledError):
            while True:
                first, left = await _read_head(reader)
                while left:
                    left -= len(await reader.readexactly(min(left, 2**16)))
                if b"-stream " in first:
                    opening = head(200, "application/vnd.amazon.eventstream", {"Transfer-Encoding": "chunked"})
                    writer.write(opening + chunked(frames.event("messageStart", {"role": "assistant"})))
                    for _ in range(self.events):
                        await asyncio.sleep(self.seconds / self.events)
                        writer.write(_DELTA)
                    writer.write(_END + LAST_CHUNK)
                else:
                    await asyncio.sleep(self.seconds)
                    body = json.dumps(_WHOLE | _CLOSING).encode()
                    writer.write(head(200, "application/json", {"Content-Length": len(body)}) + body)
        writer.close()


class Load(NamedTuple):
    server: proxies.Proxy
    bedrock: Bedrock

    async def send(self, line: str, body: bytes = b"", key: str = proxies.KEY) -> Reply:
        """On a new connection. The first byte is the body's."""
        began = time.monotonic()
        reader, writer = await asyncio.open_connection("127.0.0.1", self.server.port)
        writer.write(f"{line} HTTP/1.1\r\nhost: a\r\nx-api-key: {key}\r\ncontent-length: {len(body)}\r\n\r\n".encode())
        writer.write(body)
        first, length = await _read_head(reader)
        reply = await reader.readexactly(length or 1)
        seconds = time.monotonic() - began
        while length is None and not reply.endswith(b"\r\n" + LAST_CHUNK):
            reply += await reader.read(2**16) or b"\r\n" + LAST_CHUNK
        writer.transport.abort()
        return Reply(int(first.split()[1]), seconds, reply)

    async def call(self, body: bytes, operation: str = "converse", key: str = proxies.KEY) -> Reply:
        return await self.send(f"POST /model/{MODEL}/{operation}", body, key)

    async def check_totals(self, calls: int) -> None:
        total = json.loads((await self.send("GET /v1/usage")).body)["total"]
        found = total["requests"] - total["errors"], total["inputTokens"], total["outputTokens"]
        assert found == (calls, calls * _USAGE["inputTokens"], calls * _USAGE["outputTokens"]), total


def request(label: object, size: int, letter: str = "a") -> bytes:
    """A shared system prompt, and a question of its own."""
    system, question = [{"text": letter + "word " * (size // 5)}], [{"text": f"Question {label}?"}]
    return json.dumps({"system": system, "messages": [{"role": "user", "content": question}]}).encode()


async def streams(load: Load) -> str:
    load.bedrock.seconds, load.bedrock.events, calls = STREAM_SECONDS, 2 * STREAM_SECONDS, []
    began, cpu = time.monotonic(), load.server.cpu_seconds()
    for number in range(1000):
        await asyncio.sleep(began + number / 150 - time.monotonic())
        calls.append(asyncio.create_task(load.call(request(number, 20_000), "converse-stream")))
    opened, replies = time.monotonic() - began, await asyncio.gather(*calls)
    cpu = load.server.cpu_seconds() - cpu
    assert all(reply.status == 200 and b"metadata" in reply.body for reply in replies)
    await load.check_totals(len(replies))
    cuts = statistics.quantiles([reply.first_byte_seconds * 1000 for reply in replies], n=100)
    return (
        f"1,000 streams of 20 KB, {STREAM_SECONDS} s and 43 events, opened in {opened:.1f} s. First event: median "
        f"{cuts[49]:.0f} ms, 99th percentile {cuts[98]:.0f} ms. CPU a stream {cpu:.1f} ms. "
        f"Peak memory {load.server.megabytes('VmHWM'):.0f} MB. Totals exact."
    )


async def neighbour(load: Load) -> str:
    load.bedrock.seconds, load.bedrock.events, results = 30, 1, []
    calls: list[asyncio.Task[Reply]] = []
    for count in (520, 2000):
        calls += [asyncio.create_task(load.call(request(n, 100), "converse-stream")) for n in range(len(calls), count)]
        await asyncio.sleep(count / 200)
        load.bedrock.seconds = 0
        quick = [await load.call(request(n, 100), key=_OTHER_KEY) for n in range(20)]
        load.bedrock.seconds = 30
        assert {reply.status for reply in quick} == {200}
        results.append(f"{max(reply.first_byte_seconds for reply in quick) * 1000:.0f} ms beside {count:,}")
    statuses = Counter(reply.status for reply in await asyncio.gather(*calls))
    return (
        f"The slowest of another team's 20 calls: {', and '.join(results)} slow calls, which got {dict(statuses)}. "
        f"Peak memory {load.server.megabytes('VmHWM'):.0f} MB."
    )


async def bodies(load: Load) -> str:
    load.bedrock.seconds, rest, lines, served = 3, load.server.megabytes(), [], 0
    over = await load.call(bytes(CONTAINER.max_body_bytes + 1))
    grown = load.server.megabytes("VmHWM") - rest
    lines.append(f"Over the limit: {over.status} in {over.first_byte_seconds * 1000:.0f} ms, {grown:.0f} MB more.")
    # One emoji makes Python keep the whole text at four bytes a character.
    for name, letter in {"ASCII": "a", "with an emoji": "\N{GRINNING FACE}"}.items():
        body = request(name, 20_000_000, letter)
        for count in (1, 20, 20):
            statuses = Counter(reply.status for reply in await asyncio.gather(*(load.call(body) for _ in range(count))))
            served, peak = served + statuses[200], load.server.megabytes("VmHWM")
            lines.append(f"{count} of 20 MB at once, {name}: {dict(statuses)}. Peak memory so far {peak:.0f} MB.")
    await load.check_totals(served)
    return "\n".join([*lines, f"Afterwards {load.server.megabytes():.0f} MB. Totals exact."])


async def long_run(load: Load) -> str:
    async def caller(numbers: range) -> None:
        for number in numbers:
            operation = "converse-stream" if number % 5 == 0 else "converse"
            assert (await load.call(request(number, 5000, f"{number % 500} "), operation)).status == 200

    load.bedrock.events, done, memory = 2, 0, []
    for total in (1000, 10_000, 25_000, 50_000, 75_000, 100_000):
        await asyncio.gather(*(caller(range(done + first, total, 8)) for first in range(8)))
        done = total
        memory.append(f"{load.server.megabytes():.1f} MB after {total:,}")
    await load.check_totals(done)
    return f"Calls of 5 KB on 500 system prompts, eight at once: {', '.join(memory)}. Totals exact."


PARTS = {"streams": streams, "neighbour": neighbour, "bodies": bodies, "long-run": long_run}


@contextmanager
def _stub_dynamodb() -> Iterator[str]:
    """In a process of its own, or its threads would slow the clients down."""
    with RawHttpServer(StubDynamoDb().respond) as server:
        process = multiprocessing.get_context("fork").Process(target=server.serve_forever)
        process.start()
        try:
            yield f"http://127.0.0.1:{server.server_address[1]}"
        finally:
            process.kill()


@asynccontextmanager
async def _started(dynamodb: bool) -> AsyncIterator[Load]:
    bedrock = Bedrock()
    async with await asyncio.start_server(bedrock.serve, "127.0.0.1", 0, backlog=4096) as upstream:
        with ExitStack() as stack:
            options = [f"--key=other={_OTHER_KEY}"]
            if dynamodb:
                options.append(f"--dynamodb={stack.enter_context(_stub_dynamodb())}")
            url = f"http://127.0.0.1:{upstream.sockets[0].getsockname()[1]}"
            yield Load(
                stack.enter_context(proxies.cachegate(url, *options, settings={"MALLOC_ARENA_MAX": "1"})), bedrock
            )


async def _run(part: str, dynamodb: bool) -> str:
    async with _started(dynamodb) as load:
        return await PARTS[part](load)


@click.command()
@click.argument("parts", nargs=-1, type=click.Choice(list(PARTS)))
@click.option("--dynamodb", is_flag=True, help="Use a stub of DynamoDB, not SQLite.")
def main(parts: tuple[str, ...], dynamodb: bool) -> None:
    """Load one server process, with a new one for each part."""
    for part in parts or PARTS:
        result = asyncio.run(_run(part, dynamodb))
        click.echo(f"{result}\nLoad average {os.getloadavg()[0]:.1f}, on {os.cpu_count()} cores.\n")


if __name__ == "__main__":
    main()
