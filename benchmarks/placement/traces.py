"""Turns the four public production traces, which hold hashes and times but no text, into request logs.

Each of RAGPulse's chunks becomes a block. In the others, a run of hash ids between two places at which requests end
or differ becomes one text block of the same size. The ids of the tools and the system prompt become system blocks, so
that a fixed rule has a head to mark. A request's last id is dropped, since it stands for a part of a block, which the
next request completes under another id.
"""

import gzip
import json
import random
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from itertools import chain, groupby, pairwise
from pathlib import Path
from typing import Any, NamedTuple

from benchmarks.placement.traffic import MODEL, START
from cachegate.advice.logs import Logged
from cachegate.jsontext import Json


class _Call(NamedTuple):
    time: float
    ids: Sequence[int]
    after_tool: bool = False


def claude_code(data: Path, seed: int, conversations: int = 80) -> Iterator[Logged]:
    """A sample of conversations, started five minutes apart on average, without their nested agents."""
    rng, start = random.Random(seed), 0.0
    logs = []
    for number, talk in enumerate(rng.sample(list(_lines(data / "claude_code_sessions.jsonl.gz")), conversations)):
        start += rng.expovariate(1 / 300)
        calls = [
            _Call(
                start + call["t"],
                [first + step for first, count in call["hash_runs"] for step in range(count)][:-1],
                "tool_result" in call["input_types"],
            )
            for call in talk["requests"]
            if "in" in call
        ]
        logs += _blocks(calls, f"c{number}", 64, (talk["tool_tokens"] + talk["system_tokens"]) // 64)
    return _logged(logs)


def mooncake(data: Path) -> Iterator[Logged]:
    lines = _lines(data / "mooncake_conversation.jsonl.gz")
    calls = [_Call(line["timestamp"] / 1000, line["hash_ids"][:-1]) for line in lines]
    return _logged(_blocks(calls, "m", 512, head_ids=1))  # Nearly all of its requests open with the same id.


def mooncake_toolagent(data: Path) -> Iterator[Logged]:
    """Each of its three applications opens its requests alike. Those ids become the system blocks."""
    lines = list(_lines(data / "mooncake_toolagent.jsonl.gz"))
    uses = Counter(chain.from_iterable(line["hash_ids"] for line in lines))
    logs = []
    for first in dict.fromkeys(line["hash_ids"][0] for line in lines):
        own = [line for line in lines if line["hash_ids"][0] == first]
        head_ids = sum(uses[hash_id] > len(own) / 2 for hash_id in own[0]["hash_ids"])
        calls = [_Call(line["timestamp"] / 1000, line["hash_ids"][:-1]) for line in own]
        logs += _blocks(calls, f"t{first}", 512, head_ids)
    return _logged(logs)


def ragpulse(data: Path) -> Iterator[Logged]:
    """The system prompt's chunks are system blocks, and the rest are one user message."""
    trace, *chunk_files = sorted((data / "ragpulse").glob("*.jsonl.gz"))
    tokens = dict(chunk.values() for path in chunk_files for chunk in _lines(path))
    for line, call in enumerate(sorted(_lines(trace), key=lambda call: float(call["timestamp"])), 1):
        system, *others = ([_filler(f"r{chunk}", tokens[chunk]) for chunk in ids] for ids in call["hash_ids"].values())
        body = {"system": system, "messages": [{"role": "user", "content": list(chain.from_iterable(others))}]}
        yield Logged(START + float(call["timestamp"]), "trace", MODEL, body, line)


class _Block(NamedTuple):
    name: str
    tokens: int
    in_head: bool
    ends_a_request: bool
    is_tool_result: bool


def _blocks(calls: Sequence[_Call], scope: str, tokens_an_id: int, head_ids: int) -> list[tuple[float, list[_Block]]]:
    nodes: dict[tuple[int, int], int] = {}
    paths = []
    for call in calls:
        path = [0]
        for hash_id in call.ids:
            path.append(nodes.setdefault((path[-1], hash_id), len(nodes) + 1))
        paths.append(path)
    parents = sorted(parent for parent, _ in nodes)
    forks = {parent for parent, children in groupby(parents) if len(list(children)) > 1}
    ends = {path[-1]: call.after_tool for call, path in zip(calls, paths, strict=True)}

    def cut(path: list[int]) -> list[_Block]:
        stops = [at for at, node in enumerate(path) if at in (0, head_ids) or node in forks or node in ends]
        return [
            _Block(
                name=f"{scope}-{path[high]}",
                tokens=(high - low) * tokens_an_id,
                in_head=high <= head_ids,
                ends_a_request=path[high] in ends,
                is_tool_result=ends.get(path[high], False),
            )
            for low, high in pairwise(stops)
        ]

    return [(call.time, cut(path)) for call, path in zip(calls, paths, strict=True) if len(path) > 1]


def _logged(calls: Iterable[tuple[float, list[_Block]]]) -> Iterator[Logged]:
    for line, (time, blocks) in enumerate(sorted(calls, key=lambda call: call[0]), 1):
        system = [_filler(block.name, block.tokens) for block in blocks if block.in_head]
        messages = list(_messages(blocks[len(system) :])) or [{"role": "user", "content": [{"text": str(line)}]}]
        yield Logged(START + time, "trace", MODEL, {"system": system, "messages": messages}, line)


def _filler(name: str, tokens: int) -> Json:
    return {"text": name.ljust(round(tokens * 4.4), ".")}


def _messages(blocks: list[_Block]) -> Iterator[Json]:
    """The traces do not say where replies lie, so a one-word reply follows each place at which a request ended."""
    content: list[Json] = []
    for block in blocks:
        text = _filler(block.name, block.tokens)
        content.append({"toolResult": {"toolUseId": block.name, "content": [text]}} if block.is_tool_result else text)
        if block.ends_a_request:
            yield {"role": "user", "content": content}
            content = []
            if block is not blocks[-1]:
                yield {"role": "assistant", "content": [{"text": block.name}]}


def _lines(path: Path) -> Iterator[Any]:
    with gzip.open(path, "rt", encoding="utf-8", newline="\n") as lines:
        yield from (json.loads(line) for line in lines if line.strip())
