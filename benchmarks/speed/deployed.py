"""The gateway function as it is deployed: its own start script, a real key, and DynamoDB and Bedrock over TLS.

What is measured is each gateway's own CPU, so that the speed of the servers that play AWS does not count.
"""

import os
import random
import signal
import time
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from contextlib import ExitStack
from dataclasses import replace
from itertools import islice
from pathlib import Path
from statistics import median
from tempfile import TemporaryDirectory

from botocore.credentials import Credentials
from botocore.httpsession import get_cert_path

from benchmarks.speed import proxies
from benchmarks.speed.clients import CachegateClient, TimedClient
from benchmarks.speed.conversations import TURNS, Turn, all_turns
from benchmarks.speed.proxies import Proxy
from benchmarks.speed.stub_dynamodb import StubDynamoDb
from benchmarks.speed.tables import Row
from benchmarks.speed.upstream import running, serving
from cachegate.aws import AwsEndpoint
from cachegate.local.emulator.transport import RawHttpServer
from cachegate.local.server import REGION
from cachegate.local.tls import certificates
from cachegate.storage.dynamodb import LOCAL_ACTIVITY, LOCAL_REGISTRY, DynamoTable
from cachegate.storage.dynamodb_client import DynamoClient
from cachegate.teams import directory, keys

KB = 1000
WARM_UP_CALLS = 60
IDLE_SECONDS = 70
IDLE_INSTANCES = 7
_LAMBDA_TOKEN_LENGTH = 1000
_LIMITS = directory.Limits(requests_per_minute=10**6, monthly_budget_usd=10**6)


class FakeAws:
    """DynamoDB, Secrets Manager and Bedrock, and the functions that use them. All end with `stack`."""

    def __init__(self, stack: ExitStack, bedrock_url: str | None = None) -> None:
        """With `bedrock_url`, the functions call that Bedrock."""
        self._stack = stack
        tls = certificates(Path(stack.enter_context(TemporaryDirectory())))
        self.dynamodb, self.bedrock = RawHttpServer(StubDynamoDb().respond), stack.enter_context(running(tls))
        self.url = stack.enter_context(serving(self.dynamodb, tls))
        client = DynamoClient(
            AwsEndpoint("dynamodb", self.url, REGION, Credentials("local", "local"), str(tls.authority), 0)
        )
        self._registry = DynamoTable(client, LOCAL_REGISTRY)
        # As many authorities as a real bundle has, since loading them is part of the cost.
        bundle = tls.authority.with_name("bundle.pem")
        bundle.write_text(Path(str(get_cert_path(True))).read_text() + tls.authority.read_text())
        self.trust = {"SSL_CERT_FILE": str(bundle), "AWS_CA_BUNDLE": str(bundle)}
        self._settings = self.trust | {
            "AWS_ENDPOINT_URL": self.url,
            "AWS_SESSION_TOKEN": "x" * _LAMBDA_TOKEN_LENGTH,
            "AWS_ENDPOINT_URL_BEDROCK_RUNTIME": bedrock_url or self.bedrock.url,
            "CACHEGATE_ENVIRONMENT": "speed",
            "CACHEGATE_SECRET_NAME": "speed",
            "CACHEGATE_REGISTRY_TABLE": LOCAL_REGISTRY,
            "CACHEGATE_ACTIVITY_TABLE": LOCAL_ACTIVITY,
        }

    def function(self, team: str, limits: directory.Limits | None = None) -> Proxy:
        """A new instance, and the key of a new team."""
        directory.create_team(self._registry, directory.Team(team, limits or directory.Limits()))
        _, key = keys.create_key(self._registry, team, time.time(), scopes=("invoke", "manage"))
        return replace(self._stack.enter_context(proxies.deployed(self._settings)), key=key)

    def audit(self, clients: Sequence[CachegateClient]) -> None:
        with proxies.cachegate(self.bedrock.url, f"--dynamodb={self.url}", settings=self.trust) as admin:
            for client in clients:
                client.audit(admin)

    def cpu(self, clients: Mapping[str, TimedClient], turns: Iterator[Turn], calls: int) -> dict[str, list[float]]:
        """Every client sends every turn, in a new order each time, so that noise falls on all of them alike."""
        rng, taken = random.Random(0), defaultdict(list)
        for turn in islice(turns, calls):
            self.bedrock.expect(turn)
            for name in rng.sample(list(clients), len(clients)):
                taken[name].append(clients[name].cpu(turn))
        return taken


def measure(litellm: Path, share: float) -> list[list[Row]]:
    with ExitStack() as stack:
        aws = FakeAws(stack)
        with (
            proxies.cachegate(aws.bedrock.url, settings=aws.trust) as sqlite,
            proxies.litellm(litellm, aws.bedrock.url, aws.trust) as peer,
        ):
            warm = list(_warm(aws, sqlite, peer, share))
        return [warm, list(_cold_and_idle(aws))]


def _warm(aws: FakeAws, sqlite: Proxy, litellm: Proxy, share: float) -> Iterator[Row]:
    yield "CPU for a warm call, ms", "DynamoDB", "SQLite", "LiteLLM", "Of SQLite's", "Of LiteLLM's"
    plain, limited, local = (
        CachegateClient(aws.bedrock, proxy)
        for proxy in (aws.function("plain"), aws.function("limits", _LIMITS), sqlite)
    )
    clients = {"plain": plain, "limits": limited, "sqlite": local, "litellm": TimedClient(aws.bedrock, litellm)}
    for size, calls in ((20, 300), (400, 100)):
        turns = all_turns(size * KB)
        aws.cpu(clients, turns, WARM_UP_CALLS)
        ms = {name: median(taken) for name, taken in aws.cpu(clients, turns, round(calls * share)).items()}
        for name, case in (("plain", f"{size} KB"), ("limits", f"{size} KB, a team with a rate and a budget")):
            figures = [f"{ms[each]:.1f}" for each in (name, "sqlite", "litellm")]
            yield case, *figures, *(f"{ms[name] / ms[other]:.2f}" for other in ("sqlite", "litellm"))
    local.audit()
    aws.audit([plain, limited])


def _cold_and_idle(aws: FakeAws) -> Iterator[Row]:
    """Several instances go through the same life, and each figure is their median."""
    yield "The function's life, 20 KB calls", "Median", "Range"
    functions, start_cpu = [], []
    for number in range(IDLE_INSTANCES):
        functions.append(aws.function(f"idle-{number}"))
        start_cpu.append(functions[-1].cpu_seconds())
    clients = {str(function.pid): CachegateClient(aws.bedrock, function) for function in functions}
    turns = all_turns(20 * KB)

    def each(calls: int) -> list[float]:
        return [median(taken) for taken in aws.cpu(clients, turns, calls).values()]

    first = each(1)
    each(WARM_UP_CALLS)
    warm = each(8 * TURNS)
    _freeze(functions, aws.dynamodb)
    idle = each(1)
    ratios = [after / before for after, before in zip(idle, warm, strict=True)]

    def row(name: str, figures: Sequence[float], form: str) -> Row:
        return name, format(median(figures), form), f"{min(figures):{form}} to {max(figures):{form}}"

    yield row("Launch to first healthy reply, s", [function.start_seconds for function in functions], ".2f")
    yield row("CPU until then, s", start_cpu, ".2f")
    yield row("CPU for the first call, ms", first, ".1f")
    yield row("CPU for a warm call, ms", warm, ".1f")
    yield row(f"CPU for a call after {IDLE_SECONDS} frozen seconds, ms", idle, ".1f")
    yield row("... as a multiple of a warm call's", ratios, ".2f")
    yield row("Peak memory, MB", [function.megabytes("VmHWM") for function in functions], ".0f")
    aws.audit(list(clients.values()))


def _freeze(functions: Sequence[Proxy], dynamodb: RawHttpServer) -> None:
    """As Lambda does between calls. Meanwhile DynamoDB closes its idle connections, as it does after a minute."""
    for function in functions:
        os.kill(function.pid, signal.SIGSTOP)
    time.sleep(IDLE_SECONDS)
    dynamodb.hang_up(idle_only=True)
    for function in functions:
        os.kill(function.pid, signal.SIGCONT)
