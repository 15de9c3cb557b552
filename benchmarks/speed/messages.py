"""CPU for a Messages call, beside LiteLLM's Python path and its Rust path. One gateway runs at a time."""

import http.client
import json
from collections.abc import Iterator
from contextlib import ExitStack, closing
from dataclasses import replace
from itertools import islice
from pathlib import Path
from statistics import median

from benchmarks.speed import proxies
from benchmarks.speed.clients import require
from benchmarks.speed.conversations import MODEL, Turn, all_turns, as_messages
from benchmarks.speed.deployed import WARM_UP_CALLS, FakeAws
from benchmarks.speed.proxies import Proxy
from benchmarks.speed.tables import Row
from benchmarks.speed.upstream import StubBedrock
from cachegate.jsontext import dumps

_CALLS = {20: 300, 400: 100}
"""By a request's size in KB."""


def measure(upstream: StubBedrock, litellm: Path, share: float, *, rust: bool) -> Iterator[Row]:
    """The ratios are to the Rust path if it is run, and otherwise to the Python path."""
    figures = {}
    with proxies.cachegate(upstream.url) as proxy:
        figures["Cachegate on SQLite"] = _medians(upstream, proxy, share, "cachegate")
    with ExitStack() as stack:
        proxy = FakeAws(stack, upstream.url).function("speed")
        figures["Cachegate on DynamoDB"] = _medians(upstream, proxy, share, "cachegate")
    for path in ["Python", *["Rust"] * rust]:
        with proxies.litellm(litellm, upstream.url, {"LITELLM_RUST_FIRST": "true"} if path == "Rust" else {}) as proxy:
            figures[f"LiteLLM's {path} path"] = peers = _medians(upstream, proxy, share, path.lower())
    yield "CPU for a Messages call, ms", *(f"{size} KB" for size in _CALLS), *(f"Ratio at {size} KB" for size in _CALLS)
    for name, ms in figures.items():
        yield name, *(f"{each:.1f}" for each in ms), *(f"{ms[at] / peer:.2f}" for at, peer in enumerate(peers))


def _medians(upstream: StubBedrock, proxy: Proxy, share: float, served_by: str) -> list[float]:
    medians = []
    with closing(http.client.HTTPConnection("127.0.0.1", proxy.port, timeout=60)) as connection:
        for size, calls in _CALLS.items():
            turns = all_turns(size * 1000)
            for turn in islice(turns, WARM_UP_CALLS):
                _cpu(upstream, proxy, connection, turn, served_by)
            proxy = replace(proxy, helpers=tuple(proxies.descendants(proxy.pid)))  # All have started by now.
            timed = islice(turns, round(calls * share))
            medians.append(median(_cpu(upstream, proxy, connection, turn, served_by) for turn in timed))
    return medians


def _cpu(upstream: StubBedrock, proxy: Proxy, connection: http.client.HTTPConnection, turn: Turn, server: str) -> float:
    upstream.expect(turn)
    body = as_messages(json.loads(turn.body)) | {"model": MODEL}
    headers = {"x-api-key": proxy.key, "anthropic-version": "2023-06-01", "content-type": "application/json"}
    before = proxy.cpu_seconds()
    connection.request("POST", "/v1/messages", dumps(body), headers)
    response = connection.getresponse()
    reply = response.read()
    proxy.wait_until_idle()
    seconds = proxy.cpu_seconds() - before

    require(response.status == 200 and b"output_tokens" in reply, f"a call was answered with {reply[-300:]!r}")
    sent = json.loads(upstream.received)["messages"]
    require(len(sent) == len(body["messages"]), "a request did not reach the upstream whole")
    is_rust = response.getheader("x-litellm-gateway") == "rust"
    require(is_rust == (server == "rust"), f"a call that was meant for the {server} path took another")
    if server == "cachegate":
        require("cache_control" in sent[-1]["content"][-1], "a call had no cache point at its end")
        require(response.getheader("x-cachegate-outcome") != "unknown", "a call was not planned or not metered")
    return seconds * 1000
