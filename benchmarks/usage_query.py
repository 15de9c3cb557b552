"""Measures the console's usage queries over 30 days, on the admin function as it is deployed. Linux only.

The function runs in a process of its own, and reads a stand-in for DynamoDB over TLS. What is measured is its
CPU and its round trips, so that the speed of the stand-in does not count.

`company` is 12 teams with 200 workloads between them. Each has hits and two causes of misses every day, and a tenth
are busy, and so have items on every shard. `documents` is a team whose every call is a new derived workload.
"""

import json
import select
import subprocess
import sys
import threading
import time
from bisect import bisect_left, bisect_right
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator
from contextlib import ExitStack
from datetime import UTC, datetime, timedelta
from pathlib import Path
from statistics import median
from tempfile import TemporaryDirectory
from typing import Any
from urllib.parse import parse_qsl

import click
from botocore.credentials import Credentials

from benchmarks.speed.proxies import Proxy
from benchmarks.speed.stub_dynamodb import StubDynamoDb
from benchmarks.speed.upstream import serving
from cachegate.aws import AwsEndpoint
from cachegate.jsontext import Json, dumps
from cachegate.local.emulator.transport import Connection, RawHttpServer, head
from cachegate.local.server import REGION
from cachegate.local.tls import certificates
from cachegate.planning.prices import Usage
from cachegate.storage.dynamodb import LOCAL_ACTIVITY, LOCAL_REGISTRY, DynamoTable
from cachegate.storage.dynamodb_client import DynamoClient
from cachegate.storage.table import Add, Item, Key, Write, check_write
from cachegate.teams import directory, keys
from cachegate.usage import items
from cachegate.usage.record import Record

DAYS, TEAMS = 30, 12
ROUND_SECONDS = 0.1
"""Assumed, for DynamoDB to answer a Query with up to 1 MB."""
PAGE_BYTES = 2**20
TODAY = datetime.now(UTC).date()
QUERIES = {
    "Overview: the timeline": "by=day",
    "Overview: by team": "by=team",
    "Overview: by team, the 30 days before": f"by=team&until={TODAY - timedelta(DAYS)}",
    "Overview: by workload": "by=workload",
    "Overview: yesterday by hour": f"by=hour&since={TODAY - timedelta(1)}&until={TODAY - timedelta(1)}",
    "What to fix": "by=workload,cause",
    "What to fix, for one team": "by=workload,cause&team=team-0",
}
CALL: dict[str, Any] = {
    "time": time.time(),
    "model": "global.anthropic.claude-sonnet-4-6",
    "upstream": REGION,
    "usage": Usage(50, 4000, 1000, 0, 200),
    "first_byte_ms": 800,
    **dict.fromkeys(("cost_usd", "saved_usd", "saved_vs_as_sent_usd"), 0.01),
}
MISS = {"outcome": "miss", "lost_tokens": 1000, "lost_usd": 0.003}
OUTCOMES: list[Json] = [{"outcome": "hit"}, {"cause": "expired", **MISS}, {"cause": "system-changed", **MISS}]
_RUNTIME = """
import json, sys, handler
for line in sys.stdin:
    print(json.dumps(handler.handler(json.loads(line), None)), flush=True)
"""


def documents(calls: int) -> Iterator[Write]:
    for number in range(calls):
        yield from items.writes(Record(id=f"{number:036}", team="team-0", workload=f"auto-{number:010}", **CALL))


def company(workloads: int) -> Iterator[Write]:
    for number in range(workloads):
        busy, fields = number % 10 == 0, {"team": f"team-{number % TEAMS}", "key_id": f"{number:012}", **CALL}
        for outcome in OUTCOMES:
            for call in range(4 * items.SHARDS if busy else 1):
                record = Record(id=f"{number:018}{call:018}", workload=f"workload-{number}", **outcome, **fields)
                yield from items.writes(record, busy=busy)


class StubWithTotals(StubDynamoDb):
    """Has one day's totals on each of 60 days, and pages through them as DynamoDB does."""

    def __init__(self, writes: Iterable[Write]) -> None:
        super().__init__()
        self.requests, self.bytes_sent = 0, 0
        self.held: list[threading.Event] | None = None
        """While this is a list, each request waits for an event that it adds to it."""
        counts, fixed = defaultdict[Key, Counter[str]](Counter), dict[Key, Item]()
        for write in writes:
            if isinstance(write, Add):
                counts[write.key].update(write.counts)
                fixed[write.key] = write.fixed
        self._totals = defaultdict[str, list[tuple[str, int, bytes]]](list)
        days = [str(TODAY - timedelta(number)) for number in range(2 * DAYS)]
        for key in counts:
            item = {**fixed[key], **counts[key], "pk": key.pk, "expires": 2**32}
            typed = dumps({name: {"N" if type(value) is int else "S": str(value)} for name, value in item.items()})
            size = check_write(Add(key, counts[key], fixed[key]))
            self._totals[key.pk] += [(day + key.sk[len(day) :], size, typed) for day in days]
        for rows in self._totals.values():
            rows.sort()

    def respond(self, connection: Connection, body: bytes) -> None:
        request = json.loads(body)
        text = self._page(request) if request.get("TableName") == LOCAL_ACTIVITY else b""
        with self._lock:
            self.requests, self.bytes_sent = self.requests + 1, self.bytes_sent + len(text)
        if self.held is not None:
            self.held.append(released := threading.Event())
            released.wait()
        if not text:
            return super().respond(connection, body)
        return connection.send(head(200, "application/x-amz-json-1.0", {"Content-Length": len(text)}) + text, last=True)

    def _page(self, query: Json) -> bytes:
        values = {name: value["S"] for name, value in query["ExpressionAttributeValues"].items()}
        rows, after = self._totals[values[":pk"]], query.get("ExclusiveStartKey", {"sk": {"S": ""}})["sk"]["S"]
        start = bisect_right(rows, after, key=lambda row: row[0])
        end = bisect_left(rows, (values.get(":below", "~"),))
        page, size, last = [], 0, b""
        for sk, item_size, typed in rows[start:end]:
            page.append(b'{"sk":{"S":"%b"},%b' % (sk.encode(), typed[1:]))
            if (size := size + item_size) >= PAGE_BYTES or len(page) == query.get("Limit"):
                last = b',"LastEvaluatedKey":' + dumps({"pk": {"S": values[":pk"]}, "sk": {"S": sk}})
                break
        return b'{"Items":[%b]%b}' % (b",".join(page), last)


class AdminFunction:
    """The deployed handler, with a key that observes every team. It ends with `stack`."""

    def __init__(self, stack: ExitStack, stub: StubWithTotals) -> None:
        folder = Path(stack.enter_context(TemporaryDirectory()))
        tls, self._stub, self._server = certificates(folder), stub, RawHttpServer(stub.respond)
        url = stack.enter_context(serving(self._server, tls))
        vars(self._server.socket)["do_handshake_on_connect"] = False  # So that handshakes do not wait for each other.
        endpoint = AwsEndpoint("dynamodb", url, REGION, Credentials("local", "local"), str(tls.authority), 0)
        registry = DynamoTable(DynamoClient(endpoint), LOCAL_REGISTRY)
        for number in range(TEAMS):
            directory.create_team(registry, directory.Team(f"team-{number}"))
        _, self._key = keys.create_key(registry, "team-0", time.time(), scopes=("read", "observe"))
        settings = {
            **dict.fromkeys(("AWS_ACCESS_KEY_ID", "AWS_SECRET_ACCESS_KEY"), "local"),
            **dict.fromkeys(("AWS_REGION", "AWS_DEFAULT_REGION"), REGION),
            **dict.fromkeys(("CACHEGATE_ENVIRONMENT", "CACHEGATE_SECRET_NAME"), "usage"),
            "AWS_EC2_METADATA_DISABLED": "true",
            "AWS_ENDPOINT_URL": url,
            "AWS_CA_BUNDLE": str(tls.authority),
            "CACHEGATE_REGISTRY_TABLE": LOCAL_REGISTRY,
            "CACHEGATE_ACTIVITY_TABLE": LOCAL_ACTIVITY,
            "HOME": str(folder),
            "PYTHONPATH": str(Path(__file__).parents[1] / "lambdas" / "admin"),
        }
        command, pipe = [sys.executable, "-c", _RUNTIME], subprocess.PIPE
        process = stack.enter_context(subprocess.Popen(command, stdin=pipe, stdout=pipe, env=settings, cwd=folder))
        assert process.stdin
        assert process.stdout
        self._events, self._replies = process.stdin, process.stdout
        self.process = Proxy(0, "", process.pid, 0, folder)

    def get(self, path: str, query: str = "") -> Json:
        self._send(path, query)
        return self._reply()

    def cpu_seconds(self, query: str) -> float:
        """With no connection open, as when someone opens the console after a while."""
        self._server.hang_up(idle_only=True)
        before = self.process.cpu_seconds()
        self.get("/v1/usage", query)
        return self.process.cpu_seconds() - before

    def rounds(self, query: str) -> tuple[int, Json]:
        """How often it waits for DynamoDB, and its report. Nothing is answered until it can go no further without."""
        self._stub.held, rounds, seen = [], 0, 0
        self._send("/v1/usage", query)
        while not select.select([self._replies], [], [], 0.1)[0]:
            self.process.wait_until_idle()
            if seen and seen == len(self._stub.held):
                rounds += 1
                for released in [self._stub.held.pop(0) for _ in range(seen)]:
                    released.set()
                seen = 0
            else:
                seen = len(self._stub.held)
        self._stub.held = None
        return rounds, self._reply()

    def _send(self, path: str, query: str) -> None:
        event = {"httpMethod": "GET", "path": path, "headers": {"Authorization": f"Bearer {self._key}"}}
        self._events.write(dumps(event | {"queryStringParameters": dict(parse_qsl(query))}) + b"\n")
        self._events.flush()

    def _reply(self) -> Json:
        reply = json.loads(self._replies.readline())
        if reply["statusCode"] != 200:
            raise SystemExit(reply["body"])
        report: Json = json.loads(reply["body"])
        return report


@click.command(help=__doc__)
@click.argument("traffic", type=click.Choice(["company", "documents"]))
@click.option("--workloads", type=click.IntRange(1, 20_000), help="A day.  [default: 200, or 10,000 documents]")
@click.option("--repeats", type=click.IntRange(1, 20), default=5, show_default=True, help="CPU is their median.")
def main(traffic: str, workloads: int | None, repeats: int) -> None:
    stub = StubWithTotals(documents(workloads or 10_000) if traffic == "documents" else company(workloads or 200))
    with ExitStack() as stack:
        admin = AdminFunction(stack, stub)
        admin.get("/v1/caller")
        print(f"CPU to start: {admin.process.cpu_seconds():.2f} s\n")
        print(f"| Query | Calls | Rows | MB read | Requests | Rounds | CPU, s | With {ROUND_SECONDS} s a round |")
        for name, query in QUERIES.items():
            cpu = median(admin.cpu_seconds(query) for _ in range(repeats))
            stub.requests = stub.bytes_sent = 0
            rounds, report = admin.rounds(query)
            size = f"{report['total']['requests']:,} | {len(report['items']):,} | {stub.bytes_sent / 1e6:.1f}"
            print(f"| {name} | {size} | {stub.requests} | {rounds} | {cpu:.2f} | {cpu + rounds * ROUND_SECONDS:.2f} |")
        print(f"\nPeak memory: {admin.process.megabytes('VmHWM'):.0f} MB")


if __name__ == "__main__":
    main()
