"""The real gateway over real HTTP, in this process or in one of its own."""

import json
import re
import socket
import subprocess
import sys
import time
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from urllib.parse import quote

import boto3
import httpx
import pytest
from botocore import UNSIGNED
from botocore.config import Config

from cachegate.bedrock.upstreams import Upstreams
from cachegate.deployment import assemble
from cachegate.hosts import LAMBDA, LOCAL
from cachegate.local import sqlite
from cachegate.local.emulator import Emulator
from cachegate.local.server import Server, loopback_bedrock

SONNET = "global.anthropic.claude-sonnet-4-6"
KEY, OTHER_KEY = "secret-of-acme", "secret-of-globex"
MAX_BODY_BYTES = LAMBDA.max_body_bytes
"""The limit of a gateway in this process. A small one keeps the tests of it quick."""
_SESSION = boto3.Session()


class Clock:
    """Starts at the real time, and moves only when told."""

    def __init__(self):
        self.now = time.time()

    def __call__(self):
        return self.now

    def advance(self, seconds):
        self.now += seconds


class Client:
    """What a team has of a gateway: its address and a key."""

    def __init__(self, url, key=KEY):
        self.url, self.key = url, key
        self.http = httpx.Client(base_url=url, headers={"authorization": f"Bearer {key}"}, timeout=60, verify=False)

    def converse(self, body, model=SONNET, operation="converse", **options):
        headers = {f"x-cachegate-{name}": value for name, value in options.items()}
        return self.http.post(f"/model/{quote(model, safe='')}/{operation}", json=body, headers=headers)

    def record(self, response):
        return self.get(f"/v1/requests/{response.headers['x-cachegate-request-id']}")

    def get(self, path, **params):
        return self.http.get(path, params=params).raise_for_status().json()

    def publish(self, name, label="prod", **content):
        version = self.http.post(f"/v1/prompts/{name}/versions", json=content).raise_for_status().json()["version"]
        if label:
            self.http.put(f"/v1/prompts/{name}/labels/{label}", json={"version": version}).raise_for_status()
        return version

    def boto3(self, **config):
        """Over plain HTTP, where botocore will not add the key itself."""
        config = Config(signature_version=UNSIGNED, retries={"total_max_attempts": 1}, **config)
        client = _SESSION.client("bedrock-runtime", endpoint_url=self.url, config=config)
        client.meta.events.register("before-send", lambda request, **_: request.headers.update({"x-api-key": self.key}))
        return client


class Gateway(Client):
    """A gateway in this process, with its emulator, its clock and its metrics in reach."""

    def __init__(self, server, bedrock, clock, lines):
        super().__init__(server.url)
        self.app, self.services = server.gateway, server.gateway.services
        self.bedrock, self.clock, self._lines = bedrock, clock, lines

    @property
    def metrics(self):
        return [json.loads(line) for line in self._lines]

    @property
    def sent(self):
        """The body that Bedrock last received."""
        return self.bedrock.received[-1].json


@contextmanager
def running(*, tables=None, bedrock=None, clock=None, rules=None, profiles=None, silence=285, upstreams=None, **wiring):
    """Pass the same tables, emulator and clock twice for two instances."""
    clock, lines = clock or Clock(), []
    with ExitStack() as stack:
        emulator = Emulator(clock=clock, rules=rules, profiles=profiles, keep=1000, credentials=("local", "local"))
        bedrock = bedrock or stack.enter_context(emulator)
        wiring = {
            "remote_tables": False,
            "fixed_keys": {KEY: "acme", OTHER_KEY: "globex"},
            "emit": lines.append,
            "host": LOCAL._replace(max_body_bytes=MAX_BODY_BYTES),
        } | wiring
        tables = tables or sqlite.open_tables(None, clock)
        upstreams = upstreams or loopback_bedrock(bedrock.url, silence=silence)
        services = assemble("test", tables, upstreams, b"test", clock=clock, **wiring)
        server = stack.enter_context(Server(services).in_background())
        gateway = Gateway(server, bedrock, clock, lines)
        with gateway.http:
            yield gateway


@contextmanager
def in_front_of(*regions, silence=285, urls=None, **emulated):
    """A gateway with an emulator for each Region, in `emulators`. `urls` sends a Region's calls somewhere else."""
    clock, urls = Clock(), urls or {}
    with ExitStack() as stack:
        emulators = [stack.enter_context(Emulator(clock=clock, keep=1000, **emulated)) for _ in regions]
        clients = [
            loopback_bedrock(urls.get(region, emulator.url), silence=silence, region=region)
            for region, emulator in zip(regions, emulators, strict=True)
        ]
        with running(upstreams=Upstreams.of(*clients), bedrock=emulators[0], clock=clock) as gateway:
            gateway.emulators = emulators
            yield gateway


@pytest.fixture
def gateway():
    with running() as gateway:
        yield gateway


class Process(Client):
    """`cachegate serve`. `output` is the file that has both of its streams."""

    def __init__(self, process, output):
        self.process, self.output = process, output
        while not (found := re.search(r"listening on (\S+),", output.read_text())):
            assert process.poll() is None, output.read_text()
            time.sleep(0.02)
        super().__init__(found[1])

    def listens(self):
        with socket.socket() as probe:
            return probe.connect_ex(("127.0.0.1", self.http.base_url.port)) == 0


@contextmanager
def serving(folder: Path, *arguments, tls=False, keys=(f"acme={KEY}", f"globex={OTHER_KEY}")):
    folder.mkdir(parents=True, exist_ok=True)
    output = folder / f"output-{time.monotonic_ns()}.log"
    command = [sys.executable, "-m", "cachegate", "serve", "--port=0", f"--data={folder}", *arguments]
    command += [f"--key={key}" for key in keys] + ([] if tls else ["--no-tls"])
    with output.open("w") as file, subprocess.Popen(command, stdout=file, stderr=file) as process:
        try:
            server = Process(process, output)
            with server.http:
                yield server
        finally:
            process.terminate()
            with suppress(subprocess.TimeoutExpired):  # It would wait for any call that a test left hanging.
                process.wait(10)
            process.kill()
