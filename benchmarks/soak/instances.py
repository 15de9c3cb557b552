"""Gateway processes that are treated as Lambda treats its instances, and a DynamoDB that goes wrong."""

import json
import multiprocessing
import os
import random
import re
import signal
import sys
import time
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from multiprocessing.connection import Connection as Pipe
from pathlib import Path

from benchmarks.speed.stub_dynamodb import StubDynamoDb
from benchmarks.speed.upstream import serving
from cachegate.bedrock.upstreams import Upstreams
from cachegate.deployment import assemble
from cachegate.jsontext import Json
from cachegate.local import server as local
from cachegate.local.emulator.transport import Connection, RawHttpServer, head
from cachegate.storage.dynamodb import LOCAL_ACTIVITY, LOCAL_REGISTRY, open_tables

SILENCE_SECONDS = 20
_CUT_SHARE = 0.1
_TOTALS_KEY = re.compile(rb'"S":"(usage|hours|workloads)#')


class FlakyDynamoDb(StubDynamoDb):
    """Throttles the activity table for two seconds in thirty. Otherwise 1% of requests are slow, and 1% throttled.

    Of the updates to totals, 1% are applied and get no reply, and 1% are not applied and get a 500.
    """

    healthy = True

    def __init__(self) -> None:
        super().__init__()
        self.discarded: list[bytes] = []

    def respond(self, connection: Connection, body: bytes) -> None:
        roll = 1 if self.healthy or LOCAL_ACTIVITY.encode() not in body else random.random()
        is_for_totals = connection.headers["x-amz-target"].endswith("UpdateItem") and _TOTALS_KEY.search(body)
        if roll < 0.01 or (roll < 1 and time.time() % 30 < 2):
            _refuse(connection, 400, "ThrottlingException")
        elif roll < 0.02 and is_for_totals:
            self.answer("UpdateItem", body)
            connection.close_connection = True
        elif roll < 0.03 and is_for_totals:
            self.discarded.append(body)
            _refuse(connection, 500, "InternalServerError")
        else:
            time.sleep(0.3 if 0.03 <= roll < 0.04 else 0)
            super().respond(connection, body)

    def _answer(self, operation: str, request: Json) -> Json:
        if operation != "TransactWriteItems":
            return super()._answer(operation, request)
        for action in request["TransactItems"]:  # Only the set-up's, which have no rivals.
            self._put(action["Put"]["Item"])
        return {}


def _refuse(connection: Connection, status: int, code: str) -> None:
    body = json.dumps({"__type": code, "message": code}).encode()
    connection.send(head(status, "application/x-amz-json-1.0", {"Content-Length": len(body)}) + body, last=True)


@dataclass(frozen=True)
class Instance:
    url: str
    pid: int
    output: Path
    """Its standard output, which has a line of metrics for each call."""
    dynamodb: RawHttpServer
    """Its own port of the table, so that its connections can be cut while it is frozen."""

    @contextmanager
    def thawed(self, rng: random.Random) -> Iterator[None]:
        """For one call. Like Lambda, it runs on until the call has ended, even if the client has left."""
        if rng.random() < _CUT_SHARE:
            self.dynamodb.hang_up(idle_only=True)
        before = self.output.stat().st_size
        os.kill(self.pid, signal.SIGCONT)
        try:
            yield
        finally:
            deadline = time.monotonic() + SILENCE_SECONDS
            while self.output.stat().st_size == before and time.monotonic() < deadline:
                time.sleep(0.01)
            os.kill(self.pid, signal.SIGSTOP)


@contextmanager
def instance(output: Path, region: str, bedrock: str, table: FlakyDynamoDb) -> Iterator[Instance]:
    """At the end it is thawed and shut down in good order, as Lambda does with a function that has an extension."""
    ours, theirs = multiprocessing.Pipe()
    with serving(dynamodb := RawHttpServer(table.respond)) as table_url:
        process = multiprocessing.Process(target=_serve, args=(output, region, bedrock, table_url, theirs), daemon=True)
        process.start()
        theirs.close()
        assert process.pid
        try:
            yield Instance(ours.recv(), process.pid, output, dynamodb)
        finally:
            os.kill(process.pid, signal.SIGCONT)
            ours.close()
            process.join(60)
            process.kill()


def _serve(output: Path, region: str, bedrock: str, table_url: str, parent: Pipe) -> None:
    sys.stdout, sys.stderr = (path.open("w", buffering=1) for path in (output, output.with_suffix(".log")))
    clients = (local.loopback_bedrock(bedrock, silence=SILENCE_SECONDS, region=region) for _ in range(2))
    tables = open_tables(LOCAL_REGISTRY, LOCAL_ACTIVITY, endpoint=table_url)
    services = assemble("soak", tables, Upstreams.of(*clients), b"soak", remote_tables=True)
    with local.Server(services).in_background() as server:
        parent.send(server.url)
        parent.poll(None)  # Ends when the parent closes its end, or dies.
