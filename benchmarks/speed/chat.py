"""Added latency on the Chat Completions route, beside LiteLLM's own. Both translate the same requests to Converse."""

import http.client
import json
import random
import statistics
import time
from collections import defaultdict
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager
from functools import partial
from itertools import islice

from benchmarks.speed.clients import TimedClient, require
from benchmarks.speed.conversations import MODEL, Turn, all_turns
from benchmarks.speed.proxies import Proxy
from benchmarks.speed.tables import Row, compared
from benchmarks.speed.upstream import StubBedrock
from cachegate.jsontext import Json, dumps

Start = Callable[[], AbstractContextManager[Proxy]]

_WARM_UP_CALLS, _CALLS = 20, 200
_KILOBYTES = 20, 400
_POINT = {"cachePoint": {"type": "default"}}


class ChatClient:
    """One keep-alive connection to a proxy's Chat Completions route."""

    def __init__(self, upstream: StubBedrock, proxy: Proxy, *, places_points: bool) -> None:
        self._upstream, self._proxy, self._places_points = upstream, proxy, places_points
        self._connection = http.client.HTTPConnection("127.0.0.1", proxy.port, timeout=60)

    def time(self, turn: Turn) -> float:
        """Milliseconds to the end of the reply."""
        converse = json.loads(turn.body)
        body, headers = dumps(as_chat(converse)), {"authorization": f"Bearer {self._proxy.key}"}
        began = time.perf_counter()
        self._connection.request("POST", "/v1/chat/completions", body, headers | {"content-type": "application/json"})
        response = self._connection.getresponse()
        reply = response.read()
        elapsed = time.perf_counter() - began
        require(response.status == 200 and b"prompt_tokens" in reply, f"a call was answered with {reply[-300:]!r}")
        sent = json.loads(self._upstream.received)["messages"]
        require(len(sent) == len(converse["messages"]), "a request did not reach the upstream whole")
        require((_POINT in sent[-1]["content"]) == self._places_points, "a call's cache points were not as expected")
        self._proxy.wait_until_idle()
        return elapsed * 1000


def as_chat(converse: Json) -> Json:
    specs = [tool["toolSpec"] for tool in converse["toolConfig"]["tools"]]
    functions = [
        {"name": s["name"], "description": s["description"], "parameters": s["inputSchema"]["json"]} for s in specs
    ]
    return {
        "model": MODEL,
        "max_tokens": converse["inferenceConfig"]["maxTokens"],
        "temperature": converse["inferenceConfig"]["temperature"],
        "tools": [{"type": "function", "function": function} for function in functions],
        "messages": [
            {"role": "system", "content": converse["system"][0]["text"]},
            *map(_message, converse["messages"]),
        ],
    }


def _message(message: Json) -> Json:
    [block] = message["content"]
    if use := block.get("toolUse"):
        function = {"name": use["name"], "arguments": dumps(use["input"]).decode()}
        return {"role": "assistant", "tool_calls": [{"id": use["toolUseId"], "type": "function", "function": function}]}
    if result := block.get("toolResult"):
        return {"role": "tool", "tool_call_id": result["toolUseId"], "content": result["content"][0]["text"]}
    return {"role": message["role"], "content": block["text"]}


def latency(upstream: StubBedrock, ours: Start, theirs: Start, share: float) -> Iterator[Row]:
    yield "Added to a Chat Completions call, ms", "Cachegate", "LiteLLM", "Ratio", "Direct call"
    with ours() as cachegate, theirs() as litellm:
        clients: dict[str, Callable[[Turn], float]] = {
            "ours": ChatClient(upstream, cachegate, places_points=True).time,
            "theirs": ChatClient(upstream, litellm, places_points=False).time,
            "direct": partial(TimedClient(upstream).time, stream=False),
        }
        for seed, kilobytes in enumerate(_KILOBYTES):
            rng, times = random.Random(0), defaultdict(list)
            for turn in islice(all_turns(kilobytes * 1000, seed), _WARM_UP_CALLS + round(_CALLS * share)):
                upstream.expect(turn)
                for name in rng.sample(list(clients), len(clients)):  # So that noise falls on all of them alike.
                    times[name].append(clients[name](turn))
            for label, percent in (("median", 50), ("p99", 99)):
                at = {name: statistics.quantiles(ms[_WARM_UP_CALLS:], n=100)[percent - 1] for name, ms in times.items()}
                added = at["ours"] - at["direct"], at["theirs"] - at["direct"]
                yield f"{kilobytes} KB, {label}", *compared(*added, ".1f"), f"{at['direct']:.1f}"
