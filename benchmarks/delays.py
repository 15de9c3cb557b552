"""How much longer a call takes while DynamoDB is failing, and what it takes to refuse input past a limit.

    python -m benchmarks.delays

Exits with 1 if a call is more than 250 ms later, or a refusal takes more than a second. The first call of an outage may
also wait for its charge to be written. A team with a rate and a budget waits longer by design, so its row is shown and
not judged. Everything runs on loopback.
"""

import json
import multiprocessing
import os
import resource
import statistics
import sys
import threading
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from multiprocessing.connection import Connection as Pipe
from typing import Any

import httpx

from cachegate import logs
from cachegate.deployment import assemble
from cachegate.gateway.app import tune_heap
from cachegate.local import sqlite
from cachegate.local.emulator import Emulator, transport
from cachegate.local.server import Server, loopback_bedrock
from cachegate.prompts.cache import FRESH_SECONDS
from cachegate.prompts.repository import PromptRepository
from cachegate.storage import dynamodb
from cachegate.storage.background_table import COUNTER_SECONDS
from cachegate.storage.table import Item, Key, Tables
from cachegate.teams import directory

CALLS = 30
PATH = "/model/global.anthropic.claude-sonnet-4-6/converse"
BODY = {"system": [{"text": "Know the tides. " * 1200}], "messages": [{"role": "user", "content": [{"text": "Hi"}]}]}
STATES = ["healthy", "refusing connections", "throttling", "failing", "hanging", "hanging on writes", "both hanging"]
WITH_LIMITS = "hanging, with limits"
PAST_A_LIMIT: dict[str, Callable[[], bytes]] = {
    "33 MiB": lambda: _blocks(" " * 33 * 2**20),
    "100 MB": lambda: _blocks(" " * 100_000_000),
    "1,000 levels": lambda: _blocks("[" * 1000 + "]" * 1000),
    "6 million levels": lambda: _blocks("[" * 6_000_000),
    "20,001 blocks": lambda: _blocks('{"text":"a"},' * 20_000 + "{}"),
    "249,000 blocks": lambda: _blocks('{"text":"ab"},' * 249_000 + "{}"),
    "499,000 fractions": lambda: _blocks("0.12345678," * 499_000 + "{}"),
    "2 million empty blocks": lambda: _blocks("{}," * 2_000_000 + "{}"),
    "2 million strings": lambda: _blocks('"",' * 2_000_000 + "{}"),
}


class Registry(sqlite.SqliteTable):
    hangs = False

    def get(self, keys: Sequence[Key]) -> dict[Key, Item | None]:
        time.sleep(2 if self.hangs else 0)
        return super().get(keys)


@contextmanager
def dynamodb_that_is(state: str) -> Iterator[str]:
    """When healthy, it finds nothing and takes every write at once. moto would be slow enough to count as a fault."""

    def respond(connection: transport.Connection, _: bytes) -> None:
        is_read = connection.headers["X-Amz-Target"].endswith("BatchGetItem")
        if "hanging" in state and not (is_read and state == "hanging on writes"):
            time.sleep(2)
        status, kind = {"throttling": (400, "ThrottlingException"), "failing": (500, "InternalServerError")}.get(
            state, (200, "")
        )
        body = json.dumps({"__type": kind} if kind else {"Responses": {}}).encode()
        connection.send(transport.head(status, "application/x-amz-json-1.0", {"Content-Length": len(body)}) + body)

    with transport.RawHttpServer(respond) as server:
        if state == "refusing connections":
            server.server_close()
        else:
            threading.Thread(target=server.serve_forever, daemon=True).start()
        yield f"http://127.0.0.1:{server.server_address[1]}"


def serve(state: str | None, parent: Pipe) -> None:
    """A gateway whose team has a stored prompt. Each word from the parent is answered with its peak MB."""
    logs.logger().setLevel("ERROR")
    now, registry = time.time(), Registry(":memory:")
    limits = directory.Limits((), 10**6, 10**6) if state == WITH_LIMITS else directory.Limits()
    directory.create_team(registry, directory.Team("acme", limits))
    repository = PromptRepository(registry, "acme", "benchmark")
    repository.label(
        "tides", "prod", repository.publish("prompt", "tides", {"system": [{"text": "Be brief."}]}).version
    )
    with Emulator() as bedrock, dynamodb_that_is(state or "healthy") as url:
        activity = dynamodb.open_tables("unused", "activity", endpoint=url).activity if state else registry
        wiring: dict[str, Any] = {"fixed_keys": {"key": "acme"}, "emit": len, "clock": lambda: now}
        services = assemble(
            "", Tables(registry, activity), loopback_bedrock(bedrock.url), b"", remote_tables=True, **wiring
        )
        with Server(services).in_background() as server:
            tune_heap()
            parent.send(server.url)
            while parent.recv():
                now += FRESH_SECONDS  # So that every call has the prompt's label and the team's counters to read again.
                registry.hangs = state == "both hanging"
                parent.send(resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1024)


@contextmanager
def gateway(state: str | None) -> Iterator[tuple[httpx.Client, Pipe]]:
    ours, theirs = multiprocessing.Pipe()
    process = multiprocessing.Process(target=serve, args=(state, theirs))
    process.start()
    theirs.close()
    try:
        headers = {"x-api-key": "key", "x-cachegate-prompt": "tides"}
        with httpx.Client(base_url=ours.recv(), headers=headers, timeout=60) as http:
            yield http, ours
    finally:
        process.kill()


def timed(http: httpx.Client, body: bytes, statuses: Sequence[int]) -> float:
    began = time.perf_counter()
    # In pieces, or httpx would spend most of the time copying what it has yet to send.
    pieces = (body[start : start + 2**20] for start in range(0, len(body), 2**20))
    response = http.post(PATH, content=pieces, headers={"content-length": str(len(body))})
    if response.status_code not in statuses:
        sys.exit(f"Unexpected answer: {response.status_code} {response.text}")
    return (time.perf_counter() - began) * 1000


def outages() -> float:
    """The worst delay. A first call is set against the healthy first call, and the rest against the healthy median."""
    print(f"{'DynamoDB is':<24}{'First call':>12}{'Median':>10}{'Worst':>10}   (ms later, {CALLS} calls)")
    worst, healthy = 0.0, None
    for state in [*STATES, WITH_LIMITS]:
        with gateway(state) as (http, pipe):
            times = []
            for _ in range(1 + CALLS):
                times.append(timed(http, json.dumps(BODY).encode(), [200]))
                _ask(pipe)
        healthy = healthy or (times[0], statistics.median(times[1:]))
        late = times[0] - healthy[0], statistics.median(times[1:]) - healthy[1], max(times[1:]) - healthy[1]
        print(f"{state:<24}{late[0]:>12.0f}{late[1]:>10.0f}{late[2]:>10.0f}")
        if state != WITH_LIMITS:
            worst = max(worst, late[0] - COUNTER_SECONDS * 1000, *late[1:])
    return worst


def refusals() -> float:
    print(f"\n{'Refused':<24}{'ms':>12}{'Peak MB':>10}{'Before':>10}   (a new process each, upload included)")
    worst = 0.0
    for name, make in PAST_A_LIMIT.items():
        with gateway(None) as (http, pipe):
            timed(http, json.dumps(BODY).encode(), [200])
            before, took = _ask(pipe), timed(http, make(), [400, 413])
            print(f"{name:<24}{took:>12.0f}{_ask(pipe):>10.0f}{before:>10.0f}")
        worst = max(worst, took)
    return worst


def _ask(pipe: Pipe) -> float:
    pipe.send(True)
    return float(pipe.recv())


def _blocks(content: str) -> bytes:
    return f'{{"messages":[{{"role":"user","content":[{content}]}}]}}'.encode()


if __name__ == "__main__":
    os.environ.pop("AWS_PROFILE", None)
    os.environ.update(AWS_EC2_METADATA_DISABLED="true", AWS_ACCESS_KEY_ID="unused", AWS_SECRET_ACCESS_KEY="unused")
    multiprocessing.set_start_method("forkserver")  # A spawned process would inherit this one's peak memory.
    delay, refusal = outages(), refusals()
    sys.exit(delay > 250 or refusal > 1000)
