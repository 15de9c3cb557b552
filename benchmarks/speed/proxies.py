"""Starts each gateway as a process of its own, with an environment that holds nothing of the user's."""

import http.client
import json
import os
import re
import signal
import socket
import subprocess
import sys
import time
from collections.abc import Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, closing, contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from tempfile import TemporaryDirectory

from benchmarks.speed.conversations import MODEL

KEY = "sk-speed-benchmark"

_FUNCTION = Path(__file__).parents[2] / "lambdas" / "gateway"
_LONGEST_START_SECONDS = 120
_NO_AWS = {
    "AWS_EC2_METADATA_DISABLED": "true",
    "AWS_ACCESS_KEY_ID": "local",
    "AWS_SECRET_ACCESS_KEY": "local",
    "AWS_REGION": "us-east-1",
    "AWS_DEFAULT_REGION": "us-east-1",
}
_LITELLM_FETCHES = ("MODEL_COST_MAP", "ANTHROPIC_BETA_HEADERS", "AUTOROUTER_PRESETS", "BLOG_POSTS", "POLICY_TEMPLATES")


@dataclass(frozen=True)
class Proxy:
    port: int
    prefix: str
    """What comes before Bedrock's own path."""
    pid: int
    start_seconds: float
    """From launch to the first healthy reply."""
    output: Path
    key: str = KEY
    helpers: tuple[int, ...] = ()
    """The processes that it has started. LiteLLM's Rust path has two."""

    def megabytes(self, field: str = "VmRSS") -> float:
        """Resident memory, or its peak for VmHWM. Linux only."""
        status = Path(f"/proc/{self.pid}/status").read_text()
        return int(re.findall(rf"{field}:\s+(\d+) kB", status)[0]) * 1024 / 1e6

    def cpu_seconds(self) -> float:
        """In user and system mode, over all its threads and processes. The id is that of Linux's clock for one."""
        return sum(time.clock_gettime(~pid << 3 | 2) for pid in (self.pid, *self.helpers))

    def wait_until_idle(self) -> None:
        """Both gateways go on working after a reply, and that would be charged to whichever call came next."""
        folders = [Path(f"/proc/{pid}/task") for pid in (self.pid, *self.helpers)]
        while True:
            with suppress(FileNotFoundError, ProcessLookupError):  # A thread ended.
                if not any(") R " in (thread / "stat").read_text() for each in folders for thread in each.iterdir()):
                    return
            time.sleep(0.0005)


def cachegate(upstream: str, *options: str, settings: Mapping[str, str] = {}) -> AbstractContextManager[Proxy]:
    command = [sys.executable, "-m", "cachegate", "serve", "--no-tls", f"--bedrock={upstream}", f"--key=speed={KEY}"]
    return _started([*command, *options, "--port={port}"], "", "/health", settings, {})


def deployed(settings: Mapping[str, str]) -> AbstractContextManager[Proxy]:
    """The gateway function, by the script that Lambda Web Adapter runs."""
    paths = {"PATH": str(Path(sys.executable).parent), "PYTHONPATH": str(_FUNCTION), "PYTHONUNBUFFERED": "1"}
    return _started([str(_FUNCTION / "run.sh")], "", "/health", {**paths, **settings}, {})


def litellm(program: Path, upstream: str, settings: Mapping[str, str] = {}) -> AbstractContextManager[Proxy]:
    """One worker, with no database and no callbacks."""
    route = {"model": f"bedrock/{MODEL}", "aws_region_name": "us-east-1", "aws_bedrock_runtime_endpoint": upstream}
    config = {
        "model_list": [{"model_name": MODEL, "litellm_params": route}],
        "general_settings": {"master_key": KEY},
    }
    settings = {**settings} | {f"LITELLM_LOCAL_{name}": "True" for name in _LITELLM_FETCHES}
    settings |= {"LITELLM_MODE": "PRODUCTION", "LITELLM_LOG": "ERROR", "AWS_ENDPOINT_URL": upstream}
    command = [str(program.absolute()), "--host=127.0.0.1", "--config=config.yaml", "--port={port}"]
    return _started(command, "/bedrock", "/health/liveliness", settings, {"config.yaml": json.dumps(config)})


@contextmanager
def _started(
    command: Sequence[str], prefix: str, health: str, settings: Mapping[str, str], files: Mapping[str, str]
) -> Iterator[Proxy]:
    with socket.create_server(("127.0.0.1", 0)) as spare:
        port = spare.getsockname()[1]
    with TemporaryDirectory() as folder, (output := Path(folder, "output")).open("w") as file:
        for name, text in files.items():
            Path(folder, name).write_text(text)
        command = [word.replace("{port}", str(port)) for word in command]
        env = {"HOME": folder, "AWS_LWA_PORT": str(port), **_NO_AWS, **settings}
        began = time.perf_counter()
        # In a session of its own, so that no signal which it sends to its group can reach this one.
        with subprocess.Popen(
            command, cwd=folder, env=env, stdout=file, stderr=file, start_new_session=True
        ) as process:
            try:
                while not _healthy(port, health):
                    if process.poll() is not None or time.perf_counter() - began > _LONGEST_START_SECONDS:
                        raise SystemExit(f"{command[0]} did not start:\n{output.read_text()}")
                    time.sleep(0.005)
                yield Proxy(port, prefix, process.pid, time.perf_counter() - began, output)
            finally:
                helpers = descendants(process.pid) if process.poll() is None else []
                process.kill()
                for pid in helpers:
                    with suppress(ProcessLookupError):
                        os.kill(pid, signal.SIGKILL)


def descendants(pid: int) -> list[int]:
    children = []
    for stat in Path("/proc").glob("[0-9]*/stat"):
        with suppress(FileNotFoundError, ProcessLookupError):  # It has ended.
            if int(stat.read_text().rpartition(")")[2].split()[1]) == pid:
                children.append(int(stat.parent.name))
    return children + [each for child in children for each in descendants(child)]


def _healthy(port: int, path: str) -> bool:
    with closing(http.client.HTTPConnection("127.0.0.1", port, timeout=_LONGEST_START_SECONDS)) as connection:
        try:
            connection.request("GET", path)
            return connection.getresponse().status == 200
        except ConnectionError:
            return False
