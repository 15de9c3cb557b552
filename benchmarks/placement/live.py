"""Sends calls over HTTP to gateways that take turns on one pair of tables and one emulated Bedrock."""

import time
from collections.abc import Iterable, Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager
from itertools import cycle
from typing import Literal

import urllib3

from benchmarks.dynamodb import moto_client
from cachegate import background
from cachegate.advice.logs import Logged
from cachegate.deployment import assemble
from cachegate.jsontext import dumps
from cachegate.local import sqlite
from cachegate.local.emulator import Emulator, Rules
from cachegate.local.server import Server, loopback_bedrock
from cachegate.storage.dynamodb import DynamoTable
from cachegate.storage.table import Clock, Tables

Store = Literal["SQLite", "DynamoDB", "DynamoDB, often late"]
"""moto can be slower than a call will wait for DynamoDB. Only with the last of these does that wait have its limit."""

KEY = "benchmark"


def in_turn(log: Iterable[Logged], options: Mapping[str, str]) -> float:
    """The share of the uncached cost that a log pays, sent one call at a time on its own clock."""
    now = 0.0
    with _deployment(lambda: now) as (urls, bedrock):
        for url, logged in zip(cycle(urls), log):
            now = logged.time
            _send(url, logged, "converse", options)
        return _share(bedrock)


def at_once(log: list[Logged], options: Mapping[str, str], first_byte: float, operation: str) -> float:
    """The share that these calls pay when they are all sent at the same time, on the real clock."""
    with _deployment(time.time, first_byte) as (urls, bedrock), ThreadPoolExecutor(len(log)) as pool:
        list(pool.map(lambda url, logged: _send(url, logged, operation, options), cycle(urls), log))
        return _share(bedrock)


def in_waves(waves: Iterable[Sequence[Logged]], store: Store) -> dict[str, float]:
    """Sends each wave's calls at once to four instances, at the time of its first. The model takes 0.3 s to answer."""
    now = 0.0
    with _deployment(lambda: now, 0.3, 4, store) as (urls, bedrock), ThreadPoolExecutor(200) as pool:
        turns = cycle(urls)
        for wave in waves:
            now = wave[0].time
            list(pool.map(lambda logged, url: _send(url, logged, "converse", {}), wave, turns))
        background.settle()
        usage = f"{urls[0]}/v1/usage?since={time.strftime('%Y-%m-%d', time.gmtime(now - 9 * 86_400))}"
        wasted = urllib3.request("GET", usage, headers={"x-api-key": KEY}, timeout=120).json()["total"]["wastedUsd"]
        return {"HTTP": _share(bedrock), "wastedUsd": wasted, "Unread premium": bedrock.unread_premium}


def waves_of(log: Iterable[Logged]) -> list[list[Logged]]:
    """The calls that come before the first of them has been answered go together."""
    waves: list[list[Logged]] = []
    for logged in log:
        if not waves or logged.time >= waves[-1][0].time + (waves[-1][0].first_byte or 0):
            waves.append([])
        waves[-1].append(logged)
    return waves


@contextmanager
def _deployment(
    clock: Clock, first_byte: float = 0, count: int = 2, store: Store = "DynamoDB"
) -> Iterator[tuple[list[str], Emulator]]:
    with ExitStack() as stack:
        if store == "SQLite":
            tables = sqlite.open_tables(None, clock)
        else:
            client = stack.enter_context(moto_client())
            tables = Tables(*(DynamoTable(client, name, clock) for name in Tables._fields))
        bedrock = stack.enter_context(Emulator(clock=clock, rules=Rules.unfavourable(), first_byte_delay=first_byte))
        remote = store == "DynamoDB, often late"
        yield [stack.enter_context(gateway(tables, bedrock, clock, remote=remote)) for _ in range(count)], bedrock


@contextmanager
def gateway(tables: Tables, bedrock: Emulator, clock: Clock, *, remote: bool = False) -> Iterator[str]:
    """The URL of one instance, which takes KEY. With `remote`, a call waits only so long for the tables."""
    services = assemble(
        "benchmark",
        tables,
        loopback_bedrock(bedrock.url),
        b"benchmark",
        remote_tables=remote,
        fixed_keys={KEY: "benchmark"},
        emit=lambda line: None,
        clock=clock,
    )
    with Server(services).in_background() as server:
        yield server.url


def _send(url: str, logged: Logged, operation: str, options: Mapping[str, str]) -> None:
    path = f"{url}/model/{logged.model_id}/{operation}"
    headers = {"x-api-key": KEY} | {f"x-{name}": value for name, value in options.items()}
    with urllib3.PoolManager() as http:
        reply = http.request("POST", path, body=dumps(logged.body), headers=headers, timeout=60)
    assert reply.status == 200, reply.data


def _share(bedrock: Emulator) -> float:
    """By the emulator's own counts, at Claude's usual ratios."""
    paid = bedrock.totals
    cost = paid.input + 0.1 * paid.read + 1.25 * (paid.write - paid.write_1h) + 2 * paid.write_1h
    return cost / (paid.input + paid.read + paid.write)
