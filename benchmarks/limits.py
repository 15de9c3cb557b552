"""Whether limits hold over real processes, and what they cost: `python -m benchmarks.limits [PART]...`

The parts are bursts, rate, concurrency, kill and cpu. Bedrock is the emulator, and DynamoDB is moto, except for `cpu`,
where it is a stub that answers at once. It takes about ten minutes, and exits with 1 if a limit was passed.
"""

import re
import statistics
import subprocess
import sys
import tempfile
import threading
import time
import uuid
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass
from itertools import cycle, product
from pathlib import Path
from typing import Any

import httpx

from benchmarks.speed.stub_dynamodb import StubDynamoDb
from benchmarks.speed.tables import Row, markdown
from benchmarks.speed.upstream import serving as serving_raw
from cachegate.local import sqlite
from cachegate.local.emulator import Emulator, Fault
from cachegate.local.emulator.transport import RawHttpServer
from cachegate.storage import dynamodb
from cachegate.storage.table import Tables
from cachegate.teams import directory, keys, quota
from cachegate.teams.authenticator import Caller

# The dearest price that the catalogue takes, at which 100 tokens cost $1.
DEAR, PRICE = "amazon.nova-micro-v1:0", "price = { input = 10000, output = 0 }"
SONNET = "global.anthropic.claude-sonnet-4-6"
STORES = ("SQLite", "moto")
_http = httpx.Client(timeout=120, limits=httpx.Limits(max_connections=None))


@dataclass
class ServerProcess:
    process: subprocess.Popen[bytes]
    url: str


@dataclass
class Fleet:
    tables: Tables
    bedrock: Emulator
    instances: list[ServerProcess]

    def new_key(self, key_budget: float | None = None, **limits: Any) -> tuple[str, str]:
        """A new team's name, and its secret."""
        team = directory.Team(uuid.uuid4().hex, directory.Limits(**limits))
        directory.create_team(self.tables.registry, team)
        return team.name, keys.create_key(self.tables.registry, team.name, time.time(), budget=key_budget)[1]

    def call(self, secret: str, number: int, operation: str = "converse", model: str = DEAR, tokens: int = 100) -> int:
        body = {"messages": [{"role": "user", "content": [{"text": ("high tide, " * tokens)[: round(tokens * 4.4)]}]}]}
        url = f"{self.instances[number % len(self.instances)].url}/model/{model}/{operation}"
        return _http.post(url, json=body, headers={"x-api-key": secret}).status_code


@contextmanager
def fleet(store: str, size: int) -> Iterator[Fleet]:
    with ExitStack() as stack:
        folder, bedrock = Path(stack.enter_context(tempfile.TemporaryDirectory())), stack.enter_context(Emulator())
        (folder / "models.toml").write_text(f'[models."{DEAR}"]\n{PRICE}\n')
        arguments = [f"--bedrock={bedrock.url}", f"--models={folder / 'models.toml'}"]
        if store == "SQLite":
            tables = sqlite.open_tables(folder)
        else:
            if store == "moto":
                url = stack.enter_context(_running(folder, "tests.support.tables")).url
            else:
                url = stack.enter_context(serving_raw(RawHttpServer(StubDynamoDb().respond)))
            tables = dynamodb.open_tables(dynamodb.LOCAL_REGISTRY, dynamodb.LOCAL_ACTIVITY, endpoint=url, create=True)
            arguments.append(f"--dynamodb={url}")
        serve = ["cachegate", "serve", "--port=0", "--no-tls", f"--data={folder}", *arguments]
        yield Fleet(tables, bedrock, [stack.enter_context(_running(folder, *serve)) for _ in range(size)])


@contextmanager
def _running(folder: Path, *module: str) -> Iterator[ServerProcess]:
    """A server that prints its port, alone or in its address."""
    output, command = folder / uuid.uuid4().hex, [sys.executable, "-m", *module]
    with (
        output.open("w") as file,
        subprocess.Popen(command, stdin=subprocess.PIPE, stdout=file, stderr=file) as process,
    ):
        try:
            while not (port := re.search(r"(?:^|listening on \S+:)(\d+)[,\n]", output.read_text())):
                assert process.poll() is None, output.read_text()
                time.sleep(0.05)
            yield ServerProcess(process, f"http://127.0.0.1:{port[1]}")
        finally:
            process.kill()


def bursts() -> Iterator[Row]:
    yield "100 calls of $1 at once, on a budget of $5", "Served", "Spent", "Spent once none is served", "Held"
    for store, size in product(STORES, (1, 3)):
        with fleet(store, size) as one, ThreadPoolExecutor(100) as pool:
            for whose, operation in product(("monthly_budget_usd", "key_budget"), ("converse", "converse-stream")):
                (team, secret), before = one.new_key(**{whose: 5}), one.bedrock.totals.input
                one.bedrock.inject_at_random({Fault("hang", seconds=1): 1})
                served = list(pool.map(one.call, [secret] * 100, range(100), cycle([operation]))).count(200)
                at_once = (one.bedrock.totals.input - before) / 100
                one.bedrock.inject_at_random({})
                for number in range(10):
                    one.call(secret, number, operation)
                billed = (one.bedrock.totals.input - before) / 100
                held = 5 <= billed <= 6 and billed == quota.spent_usd(one.tables.activity, team, time.time())
                name = f"{store}, {size}, {'key' if whose == 'key_budget' else 'team'}, {operation}"
                yield name, str(served), f"${at_once:.2f}", f"${billed:.2f}", str(held)


def rate() -> Iterator[Row]:
    yield "A rate of 60, for a minute on three instances", "Sent", "Admitted", "Held"
    for store in STORES:
        with fleet(store, 3) as one, ThreadPoolExecutor(30) as pool:
            (_, secret), end = one.new_key(requests_per_minute=60), time.monotonic() + 59
            calls = [pool.submit(one.call, secret, number) for number in range(30)]
            while time.monotonic() < end:
                calls.append(pool.submit(one.call, secret, len(calls)))
                time.sleep(0.2)
            admitted = [call.result() for call in calls].count(200)
            yield store, str(len(calls)), str(admitted), str(54 <= admitted <= 66)


def concurrency() -> Iterator[Row]:
    yield "A concurrency of 10, in five bursts of 60 on three instances", "Under way at once", "Held"
    for store in STORES:
        with fleet(store, 3) as one, ThreadPoolExecutor(60) as pool:
            (_, secret), at_once = one.new_key(concurrency=10), []
            for _ in range(5):
                one.bedrock.inject_at_random({Fault("hang", until=(over := threading.Event()), seconds=60): 1})
                calls = [pool.submit(one.call, secret, number) for number in range(60)]
                deadline = time.monotonic() + 30
                while sum(not call.done() for call in calls) > 10 and time.monotonic() < deadline:
                    time.sleep(0.1)
                over.set()
                at_once.append([call.result() for call in calls].count(200))
            yield store, ", ".join(map(str, at_once)), str(max(at_once) <= 10)


def kill() -> Iterator[Row]:
    yield "An instance with a call under way", "Still reserved after 100 s", "Seconds from its kill to free", "Held"
    with fleet("SQLite", 2) as one, ThreadPoolExecutor(1) as pool:
        _, secret = one.new_key(monthly_budget_usd=1, key_budget=1, concurrency=1)
        one.bedrock.inject(Fault("hang", seconds=300))
        dying = pool.submit(one.call, secret, 0)
        time.sleep(100)
        kept = one.call(secret, 1) == 429
        one.instances[0].process.kill()
        killed = time.monotonic()
        with suppress(httpx.TransportError):
            dying.result()
        while one.call(secret, 1) != 200 and time.monotonic() < killed + 120:
            time.sleep(1)
        seconds = time.monotonic() - killed
        yield "Both budgets and concurrency", str(kept), f"{seconds:.0f}", str(kept and seconds <= 91)


def cpu() -> Iterator[Row]:
    yield "CPU for a call of 20 KB, ms", "No limits", "Half of a $1,000 budget", "Ratio"
    for store in ("SQLite", "stub DynamoDB"):
        with fleet(store, 1) as one:
            free, (team, limited) = one.new_key()[1], one.new_key(monthly_budget_usd=1000)
            spender = quota.Quota(one.tables.activity)
            one.tables.activity.write(spender.charge(Caller(team), 490, time.time()))
            rounds = [[_cpu_ms(one, secret) for secret in (free, limited)] for _ in range(11)][1:]
            without, within = map(statistics.mean, zip(*rounds, strict=True))
            yield store, f"{without:.2f}", f"{within:.2f}", f"{within / without:.2f}"


def _cpu_ms(one: Fleet, secret: str, calls: int = 100) -> float:
    clock = (~one.instances[0].process.pid << 3) | 2  # Linux's id for another process's CPU clock.
    began = time.clock_gettime(clock)
    assert {one.call(secret, 0, model=SONNET, tokens=4600) for _ in range(calls)} == {200}
    return (time.clock_gettime(clock) - began) * 1000 / calls


def main() -> None:
    parts = {part.__name__: part for part in (bursts, rate, concurrency, kill, cpu)}
    failed = False
    for name in sys.argv[1:] or parts:
        rows = list(parts[name]())
        print(markdown(rows), end="\n\n", flush=True)
        failed |= any(row[-1] == "False" for row in rows)
    sys.exit(failed)


if __name__ == "__main__":
    main()
