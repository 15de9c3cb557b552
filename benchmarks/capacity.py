"""Counts what calls ask of DynamoDB, and prints the tables of docs/measurements/capacity.md.

The gateway's own code serves each call, against a stub of DynamoDB and the Bedrock emulator. Time is simulated, so that
calls overlap as they would on Lambda: each holds an instance to itself for as long as its reply streams.
"""

import heapq
import math
import os
import random
import threading
import uuid
from collections import Counter, defaultdict
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from functools import partial
from itertools import count
from time import monotonic
from typing import Any

import click

from benchmarks.speed.conversations import MODEL, TURNS, Turn, conversations
from benchmarks.speed.stub_dynamodb import StubDynamoDb
from benchmarks.speed.tables import Row, markdown
from cachegate import background
from cachegate.deployment import Services, assemble
from cachegate.gateway.handlers import handle
from cachegate.gateway.http import HttpRequest
from cachegate.jsontext import Json, dumps
from cachegate.local.emulator import Emulator
from cachegate.local.server import loopback_bedrock
from cachegate.planning.catalogue import Catalogue
from cachegate.prompts.content import prompt_content
from cachegate.prompts.repository import PromptRepository
from cachegate.storage.dynamodb import DynamoTable
from cachegate.storage.dynamodb_client import DynamoClient, Request
from cachegate.storage.table import Table, Tables
from cachegate.teams import directory, keys

START = 1_798_200_000.0
WARM_UP_SECONDS, COUNTED_SECONDS = 60, 60
CALL_SECONDS = 10
RATES = (10, 100, 1000)

MONTH_SECONDS = 730 * 3600
ITEM_OVERHEAD_BYTES = 100
_FEW_ITEMS = "usage", "workloads", "hours", "holdout", "spend", "ledger", "nursery"
"""The kinds of key for totals and statistics, which take no room to speak of, however long they are kept."""
LAMBDA_GB = 0.5
# us-east-1's first tiers, in dollars. docs/measurements/cost.md lists them.
READ_UNIT, WRITE_UNIT, TABLE_GB_MONTH = 0.125e-6, 0.625e-6, 0.25
LAMBDA_CALL, LAMBDA_GB_SECOND, API_CALL, LOG_GB = 0.2e-6, 0.0000133334, 3.5e-6, 0.5


@dataclass
class Counts:
    calls: int = 0
    requests: int = 0
    log_bytes: int = 0
    kept_byte_seconds: float = 0
    by_key: defaultdict[str, Counter[str]] = field(default_factory=lambda: defaultdict(Counter))
    """For each partition key: items, bytes and units, read and written."""

    def per_call(self, figure: str, kind: str = "") -> float:
        return sum(counts[figure] for key, counts in self.by_key.items() if kind in ("", _kind(key))) / self.calls

    def hottest(self, figure: str) -> tuple[str, float]:
        key = max(self.by_key, key=lambda key: self.by_key[key][figure])
        return _kind(key), self.by_key[key][figure] / self.calls


class Simulation:
    """Simulated time, the events that are due in it, and the counts of the period under way."""

    def __init__(self) -> None:
        self.now, self.counts = START, Counts()
        self._events: list[tuple[float, int, Callable[[], None]]] = []
        self._order = count()

    def clock(self) -> float:
        return self.now

    def after(self, seconds: float, event: Callable[[], None]) -> None:
        heapq.heappush(self._events, (self.now + seconds, next(self._order), event))

    def run(self, seconds: float) -> Counts:
        self.counts, end = Counts(), self.now + seconds
        while self._events[0][0] < end:
            self.now, _, event = heapq.heappop(self._events)
            event()
            background.settle()
        return self.counts

    def log(self, line: str) -> None:
        self.counts.calls += 1
        self.counts.log_bytes += len(line)


class _Counting(DynamoClient):
    """Counts each request, and has the stub answer it."""

    def __init__(self, simulation: Simulation) -> None:
        self._stub, self._simulation = StubDynamoDb(), simulation
        self._sizes: dict[tuple[str, str], int] = {}
        self._lock = threading.Lock()

    def call_all(self, requests: Sequence[Request]) -> list[Any]:
        return [self._call(request.operation, request.fields) for request in requests]

    def _call(self, operation: str, request: Json) -> Any:
        with self._lock:
            self._simulation.counts.requests += 1
            extra = {"ReturnValues": "ALL_NEW"} if operation == "UpdateItem" else {}
            reply = self._stub.answer(operation, dumps(request | extra))
            match operation, list(request.get("RequestItems", {}).values()):
                case "BatchGetItem", [wanted]:
                    for key in wanted["Keys"]:
                        self._note("read", key, self._sizes.get(_identity(key), 0), 4096)
                case "BatchWriteItem", [puts]:
                    for put in puts:
                        self._wrote(put["PutRequest"]["Item"])
                case "PutItem", _:  # One whose condition fails is charged all the same.
                    self._wrote(request["Item"], applied="__type" not in reply)
                case "UpdateItem", _:
                    self._wrote(reply["Attributes"])
                case "TransactWriteItems", _:  # Only to publish the prompt, before anything is counted.
                    for put in request["TransactItems"]:
                        self._wrote(put["Put"]["Item"])
                case _:
                    raise NotImplementedError(f"{operation} is not counted.")
            return None if "__type" in reply else reply

    def _wrote(self, item: Json, *, applied: bool = True) -> None:
        size, before = _size(item), self._sizes.get(_identity(item), 0)
        self._note("written", item, max(size, before), 1024)
        if applied:
            self._sizes[_identity(item)] = size
        if not before and "expires" in item and _kind(item["pk"]["S"]) not in _FEW_ITEMS:
            seconds = int(item["expires"]["N"]) - self._simulation.now
            self._simulation.counts.kept_byte_seconds += (size + ITEM_OVERHEAD_BYTES) * seconds

    def _note(self, verb: str, key: Json, size: int, unit: int) -> None:
        """Every read is strongly consistent, and one that finds nothing costs a unit too."""
        figures = {f"items {verb}": 1, f"bytes {verb}": size, f"units {verb}": max(math.ceil(size / unit), 1)}
        self._simulation.counts.by_key[key["pk"]["S"]].update(figures)


def counted_tables(simulation: Simulation) -> Tables:
    counting = _Counting(simulation)
    return Tables(*(DynamoTable(counting, name, simulation.clock) for name in Tables._fields))


def counted(rate: float, size: int, *, everything: bool) -> Counts:
    """One team with one workload, which puts the most on single keys."""
    simulation, rng, catalogue = Simulation(), random.Random(0), Catalogue.load()
    tables = counted_tables(simulation)
    with Emulator(clock=simulation.clock) as emulator:
        headers = _team(tables.registry, simulation, everything)
        wiring = "capacity", tables, loopback_bedrock(emulator.url), b"secret"
        start_instance = partial(
            assemble, *wiring, remote_tables=False, catalogue=catalogue, emit=simulation.log, clock=simulation.clock
        )
        idle: list[Services] = []
        talks = conversations(size, TURNS)

        def arrive() -> None:
            simulation.after(rng.expovariate(rate / TURNS), arrive)
            begin(next(talks), headers | ({"x-cachegate-conversation": str(uuid.uuid4())} if everything else {}))

        def begin(turns: list[Turn], headers: dict[str, str]) -> None:
            instance = idle.pop() if idle else start_instance()
            events = _call(instance, turns[0], headers)

            def end() -> None:
                if b"totalTokens" not in b"".join(events):
                    raise SystemExit("A call did not end well.")
                idle.append(instance)
                if turns[1:]:
                    simulation.after(rng.expovariate(1), partial(begin, turns[1:], headers))

            simulation.after(CALL_SECONDS * rng.uniform(0.2, 1.8), end)

        arrive()
        simulation.run(WARM_UP_SECONDS)
        return simulation.run(COUNTED_SECONDS)


def _team(registry: Table, simulation: Simulation, everything: bool) -> dict[str, str]:
    limits = directory.Limits((), 10**6, 10**6) if everything else directory.Limits()
    directory.create_team(registry, directory.Team("support", limits))
    repository = PromptRepository(registry, "support", "operator", simulation.clock)
    repository.publish("prompt", "agent", prompt_content({"system": [{"text": "You are the support agent."}]}))
    repository.label("agent", "prod", 1)
    _, secret = keys.create_key(registry, "support", simulation.now)
    return {"x-api-key": secret} | ({"x-cachegate-prompt": "agent"} if everything else {})


def _call(instance: Services, turn: Turn, headers: dict[str, str]) -> Iterator[bytes]:
    inbound = HttpRequest(str(uuid.uuid4()), MODEL, headers, turn.body, monotonic(), monotonic() + 900)
    events = handle(instance, "converse-stream", inbound).body
    assert not isinstance(events, bytes)
    return events


def _identity(item: Json) -> tuple[str, str]:
    return item["pk"]["S"], item["sk"]["S"]


def _kind(key: str) -> str:
    return key.partition("#")[0]


def _size(item: Json) -> int:
    """By DynamoDB's rules: names count, and a number takes a byte for two digits and one more."""
    return sum(
        len(name) + (math.ceil(len(value) / 2) + 1 if kind == "N" else len(value.encode() if kind == "S" else value))
        for name, typed in item.items()
        for kind, value in typed.items()
    )


def one_call(plain: Counts, full: Counts) -> Iterator[Row]:
    yield "Units a call, by item", "Read, plain", "Written, plain", "Read, everything", "Written, everything"
    columns = [(counts, verb) for counts in (plain, full) for verb in ("read", "written")]
    for kind in sorted({_kind(key) for key in plain.by_key | full.by_key}):
        figures = [counts.per_call(f"units {verb}", kind) for counts, verb in columns]
        if max(figures) >= 0.005:
            yield f"`{kind}`", *(f"{figure:.2f}" if figure else "" for figure in figures)
    for figure, form in (("units", ".1f"), ("items", ".1f"), ("bytes", ",.0f")):
        yield f"**All {figure}**", *(format(counts.per_call(f"{figure} {verb}"), form) for counts, verb in columns)


def at_scale(plain: Counts, full: Counts) -> Iterator[Row]:
    def row(name: str, figure: Callable[[Counts], float], unit: str = "") -> Row:
        def spread(rate: int) -> str:
            ends = sorted(rate * figure(each) for each in (plain, full))
            return " to ".join(dict.fromkeys(f"{unit}{_rounded(end)}" for end in ends))

        return name, *map(spread, RATES)

    yield "Calls a second", *(f"{rate:,}" for rate in RATES)
    yield row("Lambda instances at once", lambda _: CALL_SECONDS)
    yield row("DynamoDB requests a second", lambda counts: counts.requests / counts.calls)
    for verb in ("read", "written"):
        figure = f"units {verb}"
        yield row(f"Units {verb} a second", partial(Counts.per_call, figure=figure))
        kinds = " or ".join(dict.fromkeys(f"`{counts.hottest(figure)[0]}`" for counts in (plain, full)))
        yield row(f"... on the hottest key ({kinds})", partial(lambda name, counts: counts.hottest(name)[1], figure))
    yield row("Table size, GB", _gigabytes)
    for name in _dollars(plain):
        yield row(f"{name}, a month", partial(lambda name, counts: _dollars(counts)[name], name), "$")


def _gigabytes(counts: Counts) -> float:
    return counts.kept_byte_seconds / counts.calls / 2**30


def _dollars(counts: Counts) -> dict[str, float]:
    """For a month at one call a second."""
    units = counts.per_call("units read") * READ_UNIT + counts.per_call("units written") * WRITE_UNIT
    parts = {
        "Lambda": (LAMBDA_CALL + CALL_SECONDS * LAMBDA_GB * LAMBDA_GB_SECOND) * MONTH_SECONDS,
        "DynamoDB": units * MONTH_SECONDS + _gigabytes(counts) * TABLE_GB_MONTH,
        "API Gateway": API_CALL * MONTH_SECONDS,
        "Lines of metrics": counts.log_bytes / counts.calls / 2**30 * LOG_GB * MONTH_SECONDS,
    }
    return parts | {"All four": sum(parts.values())}


def _rounded(figure: float) -> str:
    return f"{float(f'{figure:.2g}'):,g}"


@click.command()
@click.option("--rate", default=10.0, show_default=True, help="Calls a simulated second.")
@click.option("--kilobytes", default=20, show_default=True, help="The size of a request.")
def main(rate: float, kilobytes: int) -> None:
    """Count DynamoDB's work for a call, and scale it up."""
    os.environ["AWS_EC2_METADATA_DISABLED"] = "true"
    runs = [counted(rate, kilobytes * 1000, everything=everything) for everything in (False, True)]
    click.echo(f"{runs[0].calls:,} and {runs[1].calls:,} calls were counted.")
    for table in (one_call, at_scale):
        click.echo(f"\n{markdown(table(*runs))}")


if __name__ == "__main__":
    main()
