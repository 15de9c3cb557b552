"""Checks reports at a size that the tests cannot afford, through HTTP and the command line."""

import csv
import json
import random
import time
from collections import Counter
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from datetime import timedelta
from pathlib import Path
from tempfile import TemporaryDirectory

import click
import urllib3
from click.testing import CliRunner

from benchmarks.dynamodb import moto_client
from benchmarks.speed.stub_dynamodb import StubDynamoDb
from benchmarks.speed.upstream import serving
from benchmarks.usage_query import CALL, TODAY
from cachegate import cli
from cachegate.deployment import Services, assemble
from cachegate.local import sqlite
from cachegate.local.emulator import Emulator
from cachegate.local.emulator.transport import RawHttpServer
from cachegate.local.server import Server, loopback_bedrock
from cachegate.storage.dynamodb import LOCAL_ACTIVITY, LOCAL_REGISTRY, DynamoTable, open_tables
from cachegate.storage.table import Tables
from cachegate.teams import directory
from cachegate.usage import items
from cachegate.usage.record import Record

KEY = "benchmark"


@contextmanager
def instances(store: str, count: int) -> Iterator[tuple[list[str], list[Services]]]:
    with ExitStack() as stack:
        if store == "sqlite":
            tables = sqlite.open_tables(Path(stack.enter_context(TemporaryDirectory())))
        elif store == "stub":
            endpoint = stack.enter_context(serving(RawHttpServer(StubDynamoDb().respond)))
            tables = open_tables(LOCAL_REGISTRY, LOCAL_ACTIVITY, endpoint=endpoint)
        else:
            client = stack.enter_context(moto_client())
            tables = Tables(*(DynamoTable(client, name) for name in Tables._fields))
        directory.create_team(tables.registry, directory.Team("shop", tags=("customer", "feature")))
        bedrock, remote = loopback_bedrock(stack.enter_context(Emulator()).url), store != "sqlite"
        every = [
            assemble("b", tables, bedrock, b"b", remote_tables=remote, fixed_keys={KEY: "shop"}, emit=lambda _: None)
            for _ in range(count)
        ]
        yield [stack.enter_context(Server(services).in_background()).url for services in every], every


def usage(url: str, line: str) -> list[dict[str, str]]:
    environment = {"CACHEGATE_URL": url, "CACHEGATE_KEY": KEY}
    result = CliRunner().invoke(cli.main, f"usage --csv {line}", env=environment, catch_exceptions=False)
    return list(csv.DictReader(result.stdout.splitlines()))


@click.group(help=__doc__)
def main() -> None:
    pass


@main.command()
@click.argument("store", type=click.Choice(["sqlite", "stub", "moto"]))
@click.option("--calls", type=click.IntRange(1, 100_000), default=10_000, show_default=True)
@click.option("--customers", type=click.IntRange(1, 10_000), default=2000, show_default=True)
def tags(store: str, calls: int, customers: int) -> None:
    """Two instances take turns. After each customer's first call, a tenth of the calls have no customer.

    `stub` speaks DynamoDB's protocol, and is much faster than moto.
    """
    rng, sent, http = random.Random(1), Counter[str](), urllib3.PoolManager()
    body = json.dumps({"messages": [{"role": "user", "content": [{"text": "Hello"}]}]})
    with instances(store, 2) as (urls, every):
        for number in range(calls):
            is_tagged = number < customers or rng.random() >= 0.1
            customer = f"c{number if number < customers else rng.randrange(customers)}" if is_tagged else ""
            sent[customer] += 1
            headers = {"x-api-key": KEY, "x-cachegate-tags": f"customer={customer},feature=f{number % 3}"}
            http.request("POST", f"{urls[number % 2]}/model/{CALL['model']}/converse", body=body, headers=headers)
        for services in every:
            services.flush(600)
        rows, [total] = usage(urls[0], "--by tag:customer"), usage(urls[1], "--by team")
    wrong = sum(sent[row["tag:customer"]] != int(row["requests"]) for row in rows) + abs(len(sent) - len(rows))
    print(f"{len(rows):,} rows, of which {wrong} differ from the calls sent")
    for name in ("requests", "inputTokens", "outputTokens", "costUsd"):
        print(
            f"{name}: the rows add up to {sum(float(row[name]) for row in rows):.10g}, and the team has {total[name]}"
        )


@main.command()
def days() -> None:
    """The CPU of `usage --by workload,day --csv` on 200 workloads, with its server's, for 10 days and for 100."""
    with instances("sqlite", 1) as ([url], [services]):
        for day in range(100):
            fields = {**CALL, "team": "shop", "time": time.time() - day * items.DAY_SECONDS}
            writes = (items.writes(Record(id=f"{day}-{n}", workload=f"w{n}", **fields)) for n in range(200))
            services.tables.activity.write([write for call in writes for write in call])
        usage(url, "--by team")
        for length in (10, 100):
            times = []
            for _ in range(3):
                began = time.process_time()
                rows = usage(url, f"--by workload,day --since {TODAY - timedelta(length - 1)}")
                times.append(time.process_time() - began)
            print(f"{length} days: {len(rows):,} rows in {sorted(times)[1]:.2f} s")


if __name__ == "__main__":
    main()
