"""Runs the check for broken caches through a simulated week of 50 workloads, one of which breaks on the sixth day.

Calls are drawn as records, not sent, and go through the real totals on SQLite. Rates are from one call in ten minutes
to twenty a minute, and fall to a twentieth at night. Prompts vary tenfold in size. Healthy workloads miss too:
entries expire when calls are few, conversations are trimmed, Bedrock misses in spells, some start each morning with a
fan-out, some run a nightly batch of new documents, and every one has its system prompt edited about every other day.
"""

import math
import random
from collections import Counter
from dataclasses import dataclass, replace
from functools import partial

import click

from cachegate.local import sqlite
from cachegate.planning.prices import Usage
from cachegate.storage.table import Add, Key
from cachegate.usage import broken_caches, items
from cachegate.usage.record import Record

START, STEP, DAY = 1_797_811_200, 300, 86_400  # A Monday, at midnight
USD_A_TOKEN = 3e-6
RECORDS_A_STEP = 12
"""Beyond so many, one record stands for several calls. That only makes the traffic noisier."""


@dataclass
class SimulatedWorkload:
    name: str
    calls_a_minute: float
    tokens: int
    trimmed: float
    fans_out: bool
    has_batch: bool
    edited: float = 0
    missing_until: float = 0
    broken_from: float = math.inf

    def cause(self, rng: random.Random, time: float, rate: float) -> str | None:
        chances = {
            "system-changed": 1 if time >= self.broken_from else 0.8 * math.exp((self.edited - time) / 180),
            "not-worth-caching": 0.95 * (self.has_batch and 2 <= time % DAY / 3600 < 3),
            "concurrent-write": 0.9 * (self.fans_out and 0 <= time % DAY - 9 * 3600 < STEP),
            "expired": 0.05 + math.exp(-5 * rate),
            "provider-miss": 0.15 if time < self.missing_until else 0.01,
            "history-changed": self.trimmed,
        }
        return next((cause for cause, chance in chances.items() if rng.random() < chance), None)

    def records(self, rng: random.Random, began: float) -> list[tuple[Record, int]]:
        hour = began % DAY / 3600
        rate = self.calls_a_minute * (0.05 + 0.95 * math.sin(math.pi * hour / 24) ** 4)
        rate += 10 * ((self.has_batch and 2 <= hour < 3) or (self.fans_out and hour == 9))
        if rng.random() < STEP / (2 * DAY):
            self.edited = began
        if rng.random() < STEP / DAY:
            self.missing_until = began + 3600
        calls = max(0, round(rng.gauss(5 * rate, math.sqrt(5 * rate))))
        each = max(1, calls // RECORDS_A_STEP)
        return [(self.record(rng, began + rng.random() * STEP, rate), each) for _ in range(calls // each)]

    def record(self, rng: random.Random, time: float, rate: float) -> Record:
        cause, tokens = self.cause(rng, time, rate), round(self.tokens * rng.lognormvariate(0, 0.6))
        read = 0 if cause else tokens
        return Record(
            id="call",
            time=time,
            team="acme",
            model="claude",
            workload=self.name,
            usage=Usage(input=300, read=read, write_5m=tokens - read),
            cost_usd=(300 + 0.1 * read + 1.25 * (tokens - read)) * USD_A_TOKEN,
            saved_usd=(0.9 * read - 0.25 * (tokens - read)) * USD_A_TOKEN,
            cause=cause,
            outcome="miss" if cause else "hit",
        )


def week(seed: int) -> str:
    rng, now, reports = random.Random(seed), float(START), list[tuple[float, broken_caches.BrokenCache]]()
    table = sqlite.open_tables(None, lambda: now).activity
    workloads = [
        SimulatedWorkload(
            f"w{n}", 0.1 * 200 ** (n / 49), rng.randint(2000, 20_000), rng.random() * 0.2, n % 5 == 0, n % 7 == 0
        )
        for n in range(50)
    ]
    broken = workloads[rng.randrange(32, 50)]
    broken.broken_from = START + 5 * DAY + rng.uniform(9, 15) * 3600
    while now < START + 7 * DAY:
        adds: dict[Key, Add] = {}
        for record, calls in (pair for workload in workloads for pair in workload.records(rng, now)):
            [add] = (write for write in items.writes(record, busy=False) if write.key.pk.startswith("usage#"))
            assert isinstance(add, Add)
            counts = adds.setdefault(add.key, replace(add, counts=Counter())).counts
            assert isinstance(counts, Counter)
            counts.update({name: count * calls for name, count in add.counts.items()})
        table.write(list(adds.values()))
        now += STEP
        broken_caches.check(table, "acme", now, 1, partial(lambda time, found: reports.append((time, found)), now))
    true = [time for time, found in reports if found.workload == broken.name and time > broken.broken_from]
    minutes = ", ".join(f"{(time - broken.broken_from) / 60:.0f}" for time in true) or "never"
    return f"| {seed} | {broken.calls_a_minute:.1f} | {minutes} | {len(true)} | {len(reports) - len(true)} |"


@click.command(help=__doc__)
@click.option("--seeds", type=click.IntRange(1, 20), default=3, show_default=True)
def main(seeds: int) -> None:
    print("| Seed | Its calls a minute, at noon | Minutes until reported | Reports | False alarms |")
    for seed in range(1, seeds + 1):
        print(week(seed), flush=True)


if __name__ == "__main__":
    main()
