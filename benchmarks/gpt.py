"""What GPT's input costs through the gateway, against Bedrock's default caching. Both run on the emulator.

python -m benchmarks.gpt SHARED_FOLDER [SCENARIO...]
"""

import json
import random
import subprocess
import sys
from collections.abc import Iterable, Iterator
from datetime import datetime
from itertools import islice
from pathlib import Path

import click
import urllib3

from benchmarks.placement import live, traffic
from cachegate.jsontext import Json, dumps
from cachegate.local import sqlite
from cachegate.local.emulator import Emulator, Rules

_MODEL = "global.openai.gpt-5.6-sol"
_UNCHECKED_SIGNATURE = (
    "AWS4-HMAC-SHA256 Credential=a/20260101/us-east-1/bedrock/aws4_request, SignedHeaders=a, Signature=a"
)


def never_repeats(rng: random.Random) -> Iterable[traffic.Timed]:
    for now in traffic.arrivals(rng, 2880, 30):
        yield now, {"messages": [{"role": "user", "content": [_text(rng, 3000)]}]}


def shared_prefix_unique_tail(rng: random.Random) -> Iterable[traffic.Timed]:
    system = [_text(rng, 6000)]
    for now in traffic.arrivals(rng, 2880, 30):
        yield now, {"system": system, "messages": [{"role": "user", "content": [_text(rng, 1500)]}]}


def one_shot_then_slow_chat(rng: random.Random) -> Iterable[traffic.Timed]:
    """After three hours of calls that never return, chats begin whose turns are 6 to 30 minutes apart."""
    chats = list(traffic.slow_chat_on_a_busy_head(rng))
    for now in traffic.arrivals(rng, 360, 30):
        yield now, chats[0][1] | {"messages": [{"role": "user", "content": [_text(rng, 3000)]}]}
    yield from ((now + chat_time, body) for chat_time, body in chats)


def _text(rng: random.Random, tokens: int) -> Json:
    return {"text": f"{rng.getrandbits(64):x}".ljust(round(tokens * 4.4), ".")}


def _scenarios(shared: Path) -> Iterator[tuple[str, Iterable[traffic.Timed]]]:
    for shape in (never_repeats, shared_prefix_unique_tail, one_shot_then_slow_chat, *traffic.SHAPES.values()):
        yield shape.__name__, ((each.time, each.body) for each in traffic.log(shape))
    for script in (shared / "bench" / "scenarios.py", shared / "bench" / "bursts.py"):
        for line in _output(script):
            yield line.split()[0], _logged(script, line.split()[0])


def _logged(script: Path, name: str) -> Iterator[traffic.Timed]:
    for call in map(json.loads, _output(script, name)):
        yield datetime.fromisoformat(call["time"]).timestamp(), call["request"]


def _output(*command: object) -> list[str]:
    return subprocess.check_output([sys.executable, *map(str, command)], text=True).split("\n")[:-1]


def as_responses(converse: Json) -> Json:
    messages = [{"role": "developer", "content": converse.get("system", [])}, *converse["messages"]]
    specs = [tool["toolSpec"] for tool in converse.get("toolConfig", {}).get("tools", []) if "toolSpec" in tool]
    tools = [
        {"type": "function", "name": spec["name"], "description": spec.get("description"), "parameters": schema}
        for spec in specs
        for schema in spec["inputSchema"].values()
    ]
    return {"model": _MODEL, "tools": tools, "input": [item for message in messages for item in _items(message)]}


def _items(message: Json) -> Iterator[Json]:
    role, blocks = message["role"], message["content"]
    for result in (block["toolResult"] for block in blocks if "toolResult" in block):
        yield {"type": "function_call_output", "call_id": result["toolUseId"], "output": json.dumps(result["content"])}
    kind = "output_text" if role == "assistant" else "input_text"
    if texts := [{"type": kind} | block for block in blocks if "text" in block]:
        yield {"role": role, "content": texts}
    for call in (block["toolUse"] for block in blocks if "toolUse" in block):
        arguments = json.dumps(call["input"])
        yield {"type": "function_call", "call_id": call["toolUseId"], "name": call["name"], "arguments": arguments}


def shares(calls: Iterable[traffic.Timed], rules: Rules) -> tuple[float, float]:
    """The input cost by default and through the gateway, as shares of the cost with no cache."""
    now = 0.0

    def clock() -> float:
        return now

    with Emulator(clock=clock, rules=rules) as direct, Emulator(clock=clock, rules=rules) as behind:
        tables = sqlite.open_tables(None, clock)
        with live.gateway(tables, behind, clock) as gateway, urllib3.PoolManager() as http:
            for time, converse in calls:
                now, body = time, dumps(as_responses(converse))
                for url, credential in ((direct.url, _UNCHECKED_SIGNATURE), (gateway, f"Bearer {live.KEY}")):
                    reply = http.request(
                        "POST", f"{url}/openai/v1/responses", body, headers={"authorization": credential}
                    )
                    assert reply.status == 200, reply.data
        return _share(direct), _share(behind)


def _share(bedrock: Emulator) -> float:
    paid = bedrock.billed
    return (paid.input + 0.1 * paid.read + 1.25 * paid.write) / (paid.input + paid.read + paid.write)


@click.command(help=__doc__)
@click.argument("shared", type=click.Path(exists=True, file_okay=False, path_type=Path))
@click.argument("names", nargs=-1)
@click.option("--calls", default=800, show_default=True, help="How many of each scenario's first calls to send.")
@click.option("--as-documented", is_flag=True, help="The default does not find a shared system prompt.")
def main(shared: Path, names: tuple[str, ...], calls: int, as_documented: bool) -> None:
    rules = Rules(implicit_finds_system_prompt=not as_documented)
    print(f"{'Simulated, as a share of no caching':<36}{'default':>9}{'gateway':>9}{'ratio':>7}")
    for name, log in _scenarios(shared):
        if name in names or not names:
            default, planned = shares(islice(log, calls), rules)
            print(f"{name:<36}{default:>9.3f}{planned:>9.3f}{planned / default:>7.3f}", flush=True)


if __name__ == "__main__":
    main()
