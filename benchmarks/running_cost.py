"""Prints the tables of docs/measurements/cost.md: what a million calls cost, beside what they save on each model.

python -m benchmarks.running_cost

The gateway's own code serves each call, against a stub of DynamoDB and the Bedrock emulator, so the table's work is
counted and the savings are simulated. How long a call lasts is assumed.
"""

import json
import math
import os
import time
import uuid
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from itertools import count

import click

from benchmarks import capacity
from benchmarks.capacity import Counts, Simulation, counted_tables
from benchmarks.speed.tables import Row, markdown
from cachegate.deployment import assemble
from cachegate.gateway.capacity import MAX_CALLS, Capacity
from cachegate.gateway.handlers import handle
from cachegate.gateway.http import HttpRequest
from cachegate.hosts import CONTAINER
from cachegate.jsontext import Json, dumps
from cachegate.local.emulator import Emulator
from cachegate.local.server import loopback_bedrock
from cachegate.teams import directory, keys

MILLION = 10**6
WARM_UP_CALLS, COUNTED_CALLS = 40, 80
MODELS = {
    "Claude Opus 5.5": "global.anthropic.claude-opus-5-5",
    "Claude Sonnet 4.6": "global.anthropic.claude-sonnet-4-6",
    "Claude Haiku 4.5": "global.anthropic.claude-haiku-4-5-20251001-v1:0",
    "Nova Pro": "us.amazon.nova-pro-v1:0",
    "Claude Haiku 5.5": "global.anthropic.claude-haiku-5-5",
    "Nova Lite": "us.amazon.nova-lite-v1:0",
    "Nova Micro": "us.amazon.nova-micro-v1:0",
}
_LAMBDA_LOG_BYTES = 400
"""An estimate of Lambda's own START, END and REPORT lines."""
_MONTH_HOURS = 730
# Fargate on arm64, for 1 vCPU and 2 GB. The load balancer's capacity unit is priced here by its GB an hour.
_TASK_HOUR, _BALANCER_HOUR, _BALANCER_GB = 0.03238 + 2 * 0.00356, 0.0225, 0.008
# Assumed. The CPU is rounded up from what benchmarks.speed and benchmarks.server measure.
_CALL_BYTES, _EVENTS_A_SECOND, _EVENT_BYTES = 25_000, 20, 200
_CALL_CPU_SECONDS, _EVENT_CPU_SECONDS = 0.01, 0.0003


@dataclass(frozen=True)
class Scenario:
    """Sizes are in tokens."""

    name: str
    shared: int
    each_turn: int
    turns: int
    seconds: float

    def requests(self) -> Iterator[Json]:
        for conversation in count():
            messages = []
            for turn in range(self.turns):
                for role in ("assistant", "user") if turn else ("user",):
                    content = [_text(f"{role} {conversation} {turn}", self.each_turn // 2)]
                    messages.append({"role": role, "content": content})
                yield {"system": [_text("system", self.shared)], "messages": messages}


SCENARIOS = [
    Scenario("Classifier", shared=1500, each_turn=200, turns=1, seconds=2),
    Scenario("Writer", shared=1500, each_turn=200, turns=1, seconds=30),
    Scenario("Questions", shared=5000, each_turn=400, turns=1, seconds=5),
    Scenario("Chat", shared=5000, each_turn=600, turns=8, seconds=10),
    Scenario("Agent", shared=15_000, each_turn=2000, turns=20, seconds=20),
]


@dataclass(frozen=True)
class Run:
    scenario: Scenario
    counts: Counts
    saved: float
    """Dollars a million calls, as is every sum below."""

    def costs(self) -> dict[str, float]:
        counts = self.counts
        read, written = (counts.per_call(f"units {verb}") for verb in ("read", "written"))
        gigabyte_months = counts.kept_byte_seconds / counts.calls / 2**30 / capacity.MONTH_SECONDS
        each = {
            "Lambda": capacity.LAMBDA_CALL + self.scenario.seconds * capacity.LAMBDA_GB * capacity.LAMBDA_GB_SECOND,
            "API Gateway": capacity.API_CALL,
            "DynamoDB requests": read * capacity.READ_UNIT + written * capacity.WRITE_UNIT,
            "DynamoDB storage": gigabyte_months * capacity.TABLE_GB_MONTH,
            "Logs": (counts.log_bytes / counts.calls + _LAMBDA_LOG_BYTES) / 2**30 * capacity.LOG_GB,
        }
        return {name: MILLION * cost for name, cost in each.items()}

    @property
    def cost(self) -> float:
        return sum(self.costs().values())


def _text(label: str, tokens: int) -> Json:
    return {"text": (f"{label}: " + "word " * tokens)[: round(tokens * 4.4)]}  # As the emulator counts.


def run(scenario: Scenario, model: str) -> Run:
    """One Lambda instance, which takes each call as the last one ends."""
    savings: list[float] = []

    def emit(line: str) -> None:
        simulation.log(line)
        savings.append(json.loads(line)["SavedUSD"])

    simulation, requests = Simulation(), scenario.requests()
    tables = counted_tables(simulation)
    with Emulator(clock=simulation.clock) as emulator:
        directory.create_team(tables.registry, directory.Team("support"))
        headers = {"x-api-key": keys.create_key(tables.registry, "support", simulation.now)[1]}
        wiring = "cost", tables, loopback_bedrock(emulator.url), b"secret"
        instance = assemble(*wiring, remote_tables=False, emit=emit, clock=simulation.clock)

        def call() -> None:
            now = time.monotonic()
            inbound = HttpRequest(str(uuid.uuid4()), model, headers, dumps(next(requests)), now, now + 60)
            assert handle(instance, "converse", inbound).status == 200
            simulation.after(scenario.seconds, call)

        simulation.after(0, call)
        simulation.run((WARM_UP_CALLS - 0.5) * scenario.seconds)
        counts = simulation.run((COUNTED_CALLS + 0.5) * scenario.seconds)
    assert counts.calls == COUNTED_CALLS
    return Run(scenario, counts, MILLION * sum(savings[-COUNTED_CALLS:]) / COUNTED_CALLS)


def costs(runs: list[Run]) -> Iterator[Row]:
    def row(name: str, figure: Callable[[Run], str]) -> Row:
        return name, *map(figure, runs)

    yield row("", lambda run: run.scenario.name)
    yield row("Shared system prompt, tokens", lambda run: f"{run.scenario.shared:,}")
    yield row("Turns of a conversation", lambda run: f"{run.scenario.turns}")
    yield row("Seconds a call (assumed)", lambda run: f"{run.scenario.seconds}")
    yield row("Read units a call", lambda run: f"{run.counts.per_call('units read'):.1f}")
    yield row("Write units a call", lambda run: f"{run.counts.per_call('units written'):.1f}")
    for name in runs[0].costs():
        yield name, *(f"${run.costs()[name]:.2f}" for run in runs)
    yield row("**A million calls**", lambda run: f"**${run.cost:.0f}**")


def balance(priced: list[Run]) -> Iterator[Row]:
    """Each saving, with the length of call at which the gateway would cost as much."""

    def cell(bill: Run, model: str) -> str:
        saved = run(bill.scenario, model).saved
        a_second = MILLION * capacity.LAMBDA_GB * capacity.LAMBDA_GB_SECOND
        even = bill.scenario.seconds + (saved - bill.cost) / a_second
        text = f"${saved:,.0f}" + (f" ({even:.0f} s)" if 0 < even < 100 else "")
        return text if saved > bill.cost else f"**{text}**"

    yield "", *(bill.scenario.name for bill in priced)
    yield "The gateway costs", *(f"${bill.cost:,.0f}" for bill in priced)
    for name, model in MODELS.items():
        yield f"{name} saves", *(cell(bill, model) for bill in priced)


def on_lambda(calls: float, seconds: float) -> float:
    """A month of the host alone. DynamoDB and the logs cost the same on both."""
    return calls * (capacity.LAMBDA_CALL + capacity.API_CALL + seconds * capacity.LAMBDA_GB * capacity.LAMBDA_GB_SECOND)


def tasks(calls: float, seconds: float) -> int:
    """Of the default size, each half full of CPU or of calls, as the service scales."""
    a_second, room = calls / (_MONTH_HOURS * 3600), Capacity(CONTAINER.memory_mb)
    cores = a_second * (_CALL_CPU_SECONDS + seconds * _EVENTS_A_SECOND * _EVENT_CPU_SECONDS)
    full_tasks = a_second * seconds * room.weight(_CALL_BYTES) / (MAX_CALLS * room.weight(0))
    return max(2, math.ceil(2 * max(cores, full_tasks)))


def in_container(calls: float, seconds: float) -> float:
    traffic = calls * (_CALL_BYTES + seconds * _EVENTS_A_SECOND * _EVENT_BYTES) / 10**9 * _BALANCER_GB
    return _MONTH_HOURS * (tasks(calls, seconds) * _TASK_HOUR + _BALANCER_HOUR) + traffic


def hosts() -> Iterator[Row]:
    """Streams of 25 KB. The container has a fixed cost, and Lambda has none."""
    lengths = (2, 10, 30)
    yield "A month, on Lambda / in the container", *(f"{seconds} s a call" for seconds in lengths)
    for rate in (0.1, 1, 10, 100):
        calls = rate * _MONTH_HOURS * 3600
        yield f"{rate:g} a second", *(f"${on_lambda(calls, s):,.0f} / ${in_container(calls, s):,.0f}" for s in lengths)
    even = [next(n for n in count(0, 10_000) if on_lambda(n, s) > in_container(n, s)) for s in lengths]
    yield "**Equal at, calls a month**", *(f"**{calls / MILLION:.1f} million**" for calls in even)


@click.command()
def main() -> None:
    """Price a million calls of each kind, and what they save on each model."""
    os.environ["AWS_EC2_METADATA_DISABLED"] = "true"
    priced = [run(scenario, MODELS["Claude Sonnet 4.6"]) for scenario in SCENARIOS]
    click.echo(f"{markdown(costs(priced))}\n\n{markdown(balance(priced))}\n\n{markdown(hosts())}")


if __name__ == "__main__":
    main()
