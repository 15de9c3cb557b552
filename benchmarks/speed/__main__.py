"""Runs each measurement, and prints the tables of docs/measurements/speed.md."""

import os
import platform
import random
import re
import statistics
from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager
from functools import partial
from importlib.metadata import distributions
from itertools import chain, islice
from pathlib import Path

import click

from benchmarks.speed import chat, deployed, messages, proxies
from benchmarks.speed.clients import CachegateClient, SplittingClient, TimedClient, require
from benchmarks.speed.conversations import TURNS, Turn, all_turns, conversations, questions_on_documents
from benchmarks.speed.proxies import Proxy
from benchmarks.speed.tables import Row, compared, markdown
from benchmarks.speed.upstream import StubBedrock, running

KB, MB = 1000, 1000**2
WARM_UP_CALLS = 20
# A name, the request's size, a message's size in KB, and whether it streams.
CASES = [
    ("20 KB, whole reply", 20 * KB, 1, False),
    ("400 KB, whole reply", 400 * KB, 1, False),
    ("400 KB in longer messages, whole reply", 400 * KB, 4, False),
    ("20 KB, first stream event", 20 * KB, 1, True),
    ("400 KB, first stream event", 400 * KB, 1, True),
]

Start = Callable[[], AbstractContextManager[Proxy]]


def latency(upstream: StubBedrock, ours: Start, theirs: Start, share: float) -> Iterator[Row]:
    yield "Added to a call, ms", "Cachegate", "LiteLLM", "Ratio", "Direct call"
    with ours() as cachegate, theirs() as litellm:
        audited = CachegateClient(upstream, cachegate)
        clients = {"ours": audited, "theirs": TimedClient(upstream, litellm), "direct": TimedClient(upstream)}

        def rows(case: str, turns: Iterator[Turn], stream: bool) -> Iterator[Row]:
            times = _interleaved(upstream, clients, turns, round(300 * share), stream)
            for name, percent in (("median", 50), ("p99", 99)):
                at = {arm: statistics.quantiles(taken, n=100)[percent - 1] for arm, taken in times.items()}
                added = at["ours"] - at["direct"], at["theirs"] - at["direct"]
                yield f"{case}, {name}", *compared(*added, ".1f"), f"{at['direct']:.1f}"

        for seed, (case, size, message_kb, stream) in enumerate(CASES):
            yield from rows(case, all_turns(size, seed, message_kb), stream)
        audited.audit()
        clients["ours"] = splitting = SplittingClient(upstream, cachegate)
        yield from rows("20 KB in one text, `cachegate-split: auto`", questions_on_documents(20 * KB), False)
        require(statistics.mean(splitting.were_cut) > 0.5, "most texts were not cut, or had no cache point")


def start_up(upstream: StubBedrock, ours: Start, theirs: Start, share: float) -> Iterator[Row]:
    yield "Starting", "Cachegate", "LiteLLM", "Ratio"
    seconds, idle, used = (defaultdict[Start, list[float]](list) for _ in range(3))
    for start in (ours, theirs) * max(round(3 * share), 1):
        with start() as proxy:
            seconds[start].append(proxy.start_seconds)
            idle[start].append(proxy.megabytes())
            times = _interleaved(upstream, {"": TimedClient(upstream, proxy)}, all_turns(20 * KB), 1, False, warm_up=0)
            used[start].append(proxy.start_seconds + times[""][0] / 1000)

    def medians(figures: Mapping[Start, list[float]]) -> tuple[float, float]:
        return statistics.median(figures[ours]), statistics.median(figures[theirs])

    yield "Launch to first healthy reply, s", *compared(*medians(seconds), ".2f")
    yield "Launch to first model reply, s", *compared(*medians(used), ".2f")
    yield "Resident memory when ready, MB", *compared(*medians(idle), ".0f")


def growth(upstream: StubBedrock, ours: Start, theirs: Start, share: float) -> Iterator[Row]:
    """Each size has new processes, since a peak cannot be undone."""
    yield "Ten times the body", "400 KB", "4 MB", "Growth"
    figures = defaultdict[str, list[float]](list)
    for size in (400 * KB, 4 * MB):
        with ours() as cachegate, theirs() as litellm:
            audited = CachegateClient(upstream, cachegate)
            clients = {"Cachegate": audited, "LiteLLM": TimedClient(upstream, litellm), "direct": TimedClient(upstream)}
            _interleaved(upstream, clients, all_turns(20 * KB), 0, False)
            resting = cachegate.megabytes(), litellm.megabytes()
            times = _interleaved(
                upstream, clients, all_turns(size), max(round(30 * share), TURNS), False, warm_up=TURNS
            )
            direct = statistics.median(times["direct"])
            for name, proxy, rest in zip(clients, (cachegate, litellm), resting, strict=False):
                figures[f"{name}, added median, ms"].append(statistics.median(times[name]) - direct)
                figures[f"{name}, peak memory above rest, MB"].append(proxy.megabytes("VmHWM") - rest)
                figures[f"{name}, peak memory, MB"].append(proxy.megabytes("VmHWM"))
            audited.audit()
    for name, (small, large) in figures.items():
        yield name, f"{small:.1f}", f"{large:.1f}", f"{large / small:.1f}"


def endurance(upstream: StubBedrock, ours: Start, theirs: Start, share: float) -> Iterator[Row]:
    marks = [round(calls * share) for calls in (1000, 5000, 10_000, 15_000, 20_000)]
    yield "Calls so far", *(f"{mark:,}" for mark in marks)
    # Twelve workloads take turns, and one conversation in fifty is a long one.
    workloads = [conversations(20 * KB, TURNS, seed) for seed in range(12)] * 4
    rounds = zip(*workloads, conversations(100 * KB, TURNS), conversations(400 * KB, TURNS), strict=True)
    megabytes = []
    with ours() as cachegate:
        client = CachegateClient(upstream, cachegate)
        for number, turn in enumerate(islice(chain.from_iterable(chain.from_iterable(rounds)), marks[-1]), 1):
            upstream.expect(turn)
            client.time(turn, stream=number % 8 == 0)
            if number in marks:
                megabytes.append(cachegate.megabytes())
        client.audit()
    yield "Cachegate's resident memory, MB", *(f"{each:.1f}" for each in megabytes)


PARTS = {"latency": latency, "chat": chat.latency, "start-up": start_up, "growth": growth, "endurance": endurance}


@click.command()
@click.argument("parts", nargs=-1, type=click.Choice(["deployed", "messages", *PARTS]))
@click.option(
    "--litellm",
    type=click.Path(exists=True, file_okay=False, path_type=Path),
    default=".venv-litellm",
    show_default=True,
    help="The environment that LiteLLM is installed in.",
)
@click.option("--share", type=click.FloatRange(0.02), default=1.0, help="Make only this share of the calls.")
@click.option("--rust", is_flag=True, help="In the part `messages`, also run LiteLLM's Rust path.")
def main(parts: Sequence[str], litellm: Path, share: float, rust: bool) -> None:
    """Measure Cachegate beside LiteLLM, on loopback. Without PARTS, run them all."""
    click.echo(_conditions(litellm))
    with running() as upstream:
        ours = partial(proxies.cachegate, upstream.url)
        theirs = partial(proxies.litellm, litellm / "bin" / "litellm", upstream.url)
        with ours():
            pass  # Compiles its bytecode, as installing LiteLLM did.
        for part in parts or ["deployed", "messages", *PARTS]:
            if part == "deployed":
                tables = deployed.measure(litellm / "bin" / "litellm", share)
            elif part == "messages":
                tables = [list(messages.measure(upstream, litellm / "bin" / "litellm", share, rust=rust))]
            else:
                tables = [list(PARTS[part](upstream, ours, theirs, share))]
            for table in tables:
                click.echo(f"\n{markdown(table)}")


def _interleaved(
    upstream: StubBedrock,
    clients: Mapping[str, TimedClient],
    turns: Iterator[Turn],
    calls: int,
    stream: bool,
    warm_up: int = WARM_UP_CALLS,
) -> dict[str, list[float]]:
    """Every client sends every turn, in a new order each time, so that noise falls on all of them alike."""
    rng, times = random.Random(0), defaultdict(list)
    for turn in islice(turns, warm_up + calls):
        upstream.expect(turn)
        for name in rng.sample(list(clients), len(clients)):
            times[name].append(clients[name].time(turn, stream=stream))
    return {name: taken[warm_up:] for name, taken in times.items()}


def _conditions(litellm: Path) -> str:
    processor = re.search(r"model name\s*: (.+)", Path("/proc/cpuinfo").read_text())
    (peer,) = distributions(name="litellm", path=[str(folder) for folder in litellm.glob("lib/*/site-packages")])
    return (
        f"{os.cpu_count()} cores of {processor[1] if processor else platform.machine()}, Linux, "
        f"Python {platform.python_version()}, LiteLLM {peer.version}. Load average before the run: "
        f"{os.getloadavg()[0]:.1f}."
    )


if __name__ == "__main__":
    main()
