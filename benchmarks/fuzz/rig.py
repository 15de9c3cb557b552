"""The gateway's core with no sockets on either side, and atheris to drive it."""

import logging
import sys
import time
from collections import deque
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any, cast

import atheris  # type: ignore[import-untyped]

with atheris.instrument_imports(include=["cachegate"]):
    from cachegate import logs
    from cachegate.deployment import assemble
    from cachegate.gateway.handlers import handle
    from cachegate.gateway.http import HttpRequest
    from cachegate.local import sqlite
    from cachegate.local.server import loopback_bedrock
    from cachegate.prompts.repository import PromptRepository
    from cachegate.routes import ROUTES


class Canned:
    """Plays both Bedrock's endpoint and the reply that comes from it, which is `parts`."""

    status, complete = 200, False
    headers: Mapping[str, str] = {}
    parts: Sequence[bytes] = ()
    sent: bytes | None = None

    def send(self, method: str, path: str, body: bytes, *_: object) -> "Canned":
        self.sent, self._unread = body if method == "POST" else self.sent, deque(self.parts)
        return self

    def take_body(self) -> bytes:
        self.complete = len(self._unread) <= 1
        return self._unread.popleft() if self._unread else b""

    def receive(self, seconds: float) -> None: ...

    def close(self) -> None: ...


class Rig:
    def __init__(self) -> None:
        self.bedrock = Canned()
        client = loopback_bedrock("http://127.0.0.1:9")
        client._runtime = client._control = cast(Any, self.bedrock)
        self._metrics: list[str] = []
        self._logged: list[Any] = []
        self._now = time.time()
        tables = sqlite.open_tables(None, lambda: self._now)
        tool = {"toolSpec": {"name": "look_up", "inputSchema": {"json": {"type": "object"}}}}
        repository = PromptRepository(tables.registry, "acme", "fuzz")
        repository.publish("prompt", "tides", {"system": [{"text": "Be brief."}], "tools": [tool]})
        repository.label("tides", "prod", 1)
        self._services = assemble(
            "fuzz",
            tables,
            client,
            b"fuzz",
            remote_tables=False,
            fixed_keys={"fuzz": "acme"},
            emit=self._metrics.append,
            clock=lambda: self._now,
        )
        handler = logging.Handler()
        handler.emit = self._logged.append  # type: ignore[assignment, method-assign]
        logs.logger().addHandler(handler)

    def call(self, path: str, model: str, body: bytes, headers: Mapping[str, str] = {}) -> tuple[int, bytes]:
        """The gateway survives its own bugs and only logs them, so a line in the log is a finding."""
        [route] = {route.name for route in ROUTES if route.path.endswith(path)}
        self.bedrock.sent = None
        self._metrics.clear()
        self._now += 60  # So that memory expires, and stays small.
        headers = {**headers, "x-api-key": "fuzz"}
        http = HttpRequest(str(self._now), model, headers, body, time.monotonic(), time.monotonic() + 60)
        outbound = handle(self._services, route, http)
        answer = outbound.body if isinstance(outbound.body, bytes) else b"".join(outbound.body)
        assert not [line for line in self._logged if "frames" in vars(line) and "profile" not in line.msg]
        assert all(value.isascii() and value.isprintable() for value in outbound.headers.values())
        assert len(self._metrics) == ("count" not in path), "a call is recorded once"
        self._logged.clear()
        return outbound.status, answer

    @property
    def failed(self) -> bool:
        """Whether the last call was recorded as an error."""
        return '"Status":200' not in self._metrics[-1]


def fuzz(test: Callable[[bytes], None], seeds: Sequence[bytes], **hooks: Any) -> None:
    """Takes libFuzzer's arguments. Given the file of a finding, it runs that input alone."""
    corpus = Path("build/fuzz", Path(sys.argv[0]).stem)
    corpus.mkdir(parents=True, exist_ok=True)
    for number, seed in enumerate(seeds):
        (corpus / f"seed-{number}").write_bytes(seed)
    limits = ["-max_total_time=120", "-timeout=10", "-rss_limit_mb=2048", "-max_len=8192", "-seed=1"]
    inputs = [] if any(not argument.startswith("-") for argument in sys.argv[1:]) else [str(corpus)]
    atheris.Setup([sys.argv[0], *limits, f"-artifact_prefix={corpus}-", *sys.argv[1:], *inputs], test, **hooks)
    atheris.Fuzz()


def flip(data: bytes, most: int) -> bytes:
    """libFuzzer's own mutation."""
    return bytes(atheris.Mutate(data, most))
