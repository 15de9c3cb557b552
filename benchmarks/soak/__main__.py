"""Mixed calls from real SDKs through gateway processes that are frozen between calls, while Bedrock and DynamoDB fail.

Exits with 1 if any call has a result other than the one that its fault demands, or if `cachegate usage`,
`cachegate teams list`, the metrics and the emulator's bill differ by more than the books show as unknown.
Everything runs on loopback.
"""

import json
import multiprocessing
import os
import sys
import tempfile
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from itertools import cycle
from pathlib import Path
from queue import Queue
from typing import Any

import click
import httpx
from click.testing import CliRunner

from benchmarks.soak.calls import TEAMS, ScriptedEmulator, SoakClient
from benchmarks.soak.instances import FlakyDynamoDb, Instance, instance
from benchmarks.speed.upstream import serving
from cachegate import cli
from cachegate.deployment import assemble
from cachegate.local.emulator import Emulator, transport
from cachegate.local.server import Server, loopback_bedrock
from cachegate.storage import dynamodb
from cachegate.storage.table import Table
from cachegate.teams import directory, keys

REGIONS = ("us-east-1", "eu-south-1", "eu-central-1")
# The last is asyncio's, for events that were on their way to a client who had left.
EXPECTED_LOGS = (
    "A read from the activity table",
    "A write to the activity table",
    "A team",
    "A limit could not be shared",
    "socket.send() raised",
)
UNBILLED_FAULTS = ("internal-error", "unavailable")
TOKENS = {
    "input": ("inputTokens", "InputTokens"),
    "read": ("cacheReadInputTokens", "CacheReadTokens"),
    "write": ("cacheWriteInputTokens", "CacheWriteTokens"),
    "output": ("outputTokens", "OutputTokens"),
}
LOOPBACK_ONLY = {"AWS_EC2_METADATA_DISABLED": "true", "AWS_ACCESS_KEY_ID": "local", "AWS_SECRET_ACCESS_KEY": "local"}
# Each call's dollars are rounded to a billionth.
TOLERANCE = 0.0001

Checks = dict[str, tuple[float, ...]]


def cachegate(line: str) -> Any:
    result = CliRunner().invoke(cli.main, [*line.split(), "--json"], catch_exceptions=False)
    return json.loads(result.stdout)


def add_team(team: directory.Team, registry: Table, url: str) -> str:
    """With a stored prompt. Returns its key."""
    directory.create_team(registry, team)
    _, key = keys.create_key(registry, team.name, time.time(), scopes=keys.SCOPES)
    with httpx.Client(base_url=f"{url}/v1/prompts/tides", headers={"x-api-key": key}, timeout=60, verify=False) as api:
        api.post("/versions", json={"system": [{"text": "Be brief. " * 500}]}).raise_for_status()
        api.put("/labels/prod", json={"version": 1}).raise_for_status()
    return key


def sums(rows: list[dict[str, Any]]) -> Counter[str]:
    total = Counter[str]()
    for row in rows:
        total.update({name: value for name, value in row.items() if isinstance(value, int | float)})
    return total


def money_checks(bedrock: Emulator, table_url: str, metrics: Counter[str]) -> Checks:
    usage, *others = (sums(cachegate(f"usage --by {by}")["items"]) for by in ("team", "workload", "hour,key"))
    spent = {team["name"]: team["spentUsd"] for team in cachegate(f"teams list --dynamodb {table_url}")}
    charged = metrics["CostUSD"] + metrics["UnpricedChargeUSD"]
    checks: Checks = {
        "cost: emulator, usage, metrics": (bedrock.totals.usd, usage["costUsd"], metrics["CostUSD"]),
        "cost: by team, workload, hour and key": tuple(grouped["costUsd"] for grouped in (usage, *others)),
        "saved against as sent: usage, metrics": (usage["savedVsAsSentUsd"], metrics["SavedVsAsSentUSD"]),
        "charged: usage, metrics, teams list": (usage["chargedUsd"], charged, sum(spent.values())),
        "unpriced calls: emulator, usage": (
            bedrock.totals.unpriced_calls,
            usage["usageRequests"] - usage["costRequests"],
        ),
    }
    for kind, (total, metric) in TOKENS.items():
        checks[f"{kind} tokens: emulator, usage, metrics"] = (
            getattr(bedrock.totals, kind),
            usage[total],
            metrics[metric],
        )
    return checks


@click.command(help=__doc__)
@click.option("--calls", type=click.IntRange(1, 50_000), default=3000)
@click.option("--clients", type=click.IntRange(1, 16), default=3, help="There are twice as many instances.")
@click.option("--seed", default=1)
def main(calls: int, clients: int, seed: int) -> None:
    os.environ.update(LOOPBACK_ONLY)
    multiprocessing.set_start_method("spawn")
    began, table = time.monotonic(), FlakyDynamoDb()
    port = transport.RawHttpServer(table.respond)
    with tempfile.TemporaryDirectory() as name, ScriptedEmulator() as bedrock, serving(port) as table_url:
        tables = dynamodb.open_tables(dynamodb.LOCAL_REGISTRY, dynamodb.LOCAL_ACTIVITY, endpoint=table_url, create=True)
        folder = Path(name)
        admin = assemble("soak", tables, loopback_bedrock(bedrock.url), b"soak", remote_tables=True)
        with Server(admin).in_background() as server, ExitStack() as instances:
            secrets = {team.name: add_team(team, tables.registry, server.url) for team in TEAMS}
            frozen: Queue[Instance] = Queue()
            for number, region in zip(range(2 * clients), cycle(REGIONS)):
                frozen.put(instances.enter_context(instance(folder / f"{number}.metrics", region, bedrock.url, table)))

            table.healthy = False
            with ThreadPoolExecutor(clients) as pool:
                shares = [len(range(number, calls, clients)) for number in range(clients)]
                runs = [pool.submit(SoakClient(f"{seed} {at}", secrets, frozen).run, n) for at, n in enumerate(shares)]
            table.healthy = True
            os.environ.update(CACHEGATE_URL=server.url, CACHEGATE_KEY=secrets[TEAMS[0].name])
            while_frozen = sums(cachegate("usage --by team")["items"])["requests"]
            instances.close()

            lines = [json.loads(line) for file in folder.glob("*.metrics") for line in file.read_text().splitlines()]
            books = sums(cachegate("usage --by team")["items"])
            for update in table.discarded:  # So that nothing else can hide behind what the table itself lost.
                table.answer("UpdateItem", update)
            totals, metrics = sums(cachegate("usage --by team")["items"]), sums(lines)
            money = money_checks(bedrock, table_url, metrics)
        logs = [line for file in folder.glob("*.log") for line in file.read_text().splitlines()]

    endings = sum((run.result() for run in runs), Counter[tuple[str, str]]())
    print(f"{calls:,} calls through {2 * clients} instances in {time.monotonic() - began:.0f} s\n")
    for (fault, how), count in sorted(endings.items()):
        print(f"{count:>8,}  {fault:<20} {how}")
    ended = Counter(how.split()[0] for _, how in endings.elements())
    logged = Counter(json.loads(line)["message"] if line.startswith("{") else line for line in logs)
    print(f"\n{dict(ended)}\n{metrics['Degraded']:,} calls were planned without memory")
    print(f"{calls - while_frozen:,} calls reached the totals only when their instances were shut down")
    unreported = bedrock.billed.plus(bedrock.totals, -1)
    print(
        f"Bedrock ran {unreported.calls:,} calls whose counts it never reported; ${unreported.usd:.4f} went unreported"
    )
    missing = totals["requests"] - books["requests"]
    print(f"The table lost the counts of {missing:,} calls. The books show {books['unknownUsageRequests']:,} unknown")
    print(*(f"{count:>8,}  {message}" for message, count in logged.items()), sep="\n", end="\n\n")

    # The books also show Bedrock's own 5xx as unknown, though the emulator bills none.
    shown_unknown = books["unknownUsageRequests"] - sum(endings[name, "failed"] for name in UNBILLED_FAULTS)
    checks: Checks = {
        "unexplained results": (0, ended["UNEXPLAINED"]),
        "unexpected log lines": (0, sum(n for text, n in logged.items() if not text.startswith(EXPECTED_LOGS))),
        "calls: sent, usage, metrics": (calls, totals["requests"], metrics["Requests"]),
        "errors: seen, usage": (ended["failed"] + ended["limited"], totals["errors"]),
        "denials: seen, metrics": (endings["denied", "failed"], metrics["BedrockDenials"]),
        "billed without counts: emulator, metrics": (unreported.calls, metrics["UnknownAttempts"]),
        "unreported or lost, and not shown as unknown": (0, max(unreported.calls + missing - shown_unknown, 0)),
        "billed, and not charged to a budget": (0, max(bedrock.billed.usd - totals["chargedUsd"], 0)),
        **money,
    }
    failed = [label for label, values in checks.items() if max(values) - min(values) > TOLERANCE]
    for label, values in checks.items():
        shown = (f"{value:>14,.{4 if isinstance(value, float) else 0}f}" for value in values)
        print("FAIL" if label in failed else "ok  ", f"{label:<44}", *shown)
    sys.exit(bool(failed))


if __name__ == "__main__":
    main()
