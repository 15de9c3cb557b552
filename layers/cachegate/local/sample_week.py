"""A simulated week at a ferry line, for `cachegate demo --console`.

Made-up calls go through the real gateway to the emulator, on a clock that is moved to the time of each. There are
two things to find: an agent whose cache broke yesterday, and a canary that is cheaper but scores worse.
"""

import random
import re
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import NamedTuple

import urllib3

from cachegate.deployment import assemble
from cachegate.errors import Unavailable
from cachegate.jsontext import Json
from cachegate.local import sqlite
from cachegate.local.emulator import Emulator
from cachegate.local.samples import QUESTIONS, handbook, ships_log
from cachegate.local.server import Server, loopback_bedrock
from cachegate.storage.table import Table
from cachegate.teams import directory, keys

_HOUR, _DAY, _DAYS = 3600, 86_400, 7
_YESTERDAY = _DAYS - 2
_SONNET = "/model/global.anthropic.claude-sonnet-4-6/converse"
_OPUS = "/model/global.anthropic.claude-opus-4-8/converse"
_PROMPT = "/v1/prompts/passenger-help"
_TEAMS = [
    directory.Team("bookings", directory.Limits(monthly_budget_usd=40, concurrency=50), holdout=15, tags=("customer",)),
    directory.Team("harbour"),
]
_CUSTOMERS = {"Island Tours": 6, "Coastal Coaches": 3, "Gannet Freight": 2, "Eider Cycling Club": 1}
"""Each with its weight in the traffic."""
_HELPFUL = {"passenger-help@1": 0.8, "passenger-help@2": 0.9, "passenger-help@3": 0.5}
"""How often passengers find each version's answer helpful."""
_TOOLS = [
    {"toolSpec": {"name": name, "description": description, "inputSchema": {"json": {"type": "object"}}}}
    for name, description in {
        "find_sailing": "Lists the sailings between two ports.",
        "read_log": "Returns a ship's log.",
        "check_tide": "Gives the tides at a port.",
    }.items()
]


class SampleRequest(NamedTuple):
    seconds: float
    """From the start of its session."""
    path: str
    body: Json
    method: str = "POST"
    satisfaction: float | None = None
    """From 0 to 1, if the reply gets a score. The lower it is, the better a version must be to count as helpful."""


class SampleApplication(NamedTuple):
    team: str
    key_note: str
    sessions_a_day: int
    session: Callable[[random.Random, int], Iterator[SampleRequest]]
    """Takes the number of the day, from 0."""
    budget: float | None = None


@dataclass
class _SimulatedClock:
    now: float | None
    """None once the week is over, and the clock is real."""

    def __call__(self) -> float:
        return time.time() if self.now is None else self.now


@contextmanager
def serving_week() -> Iterator[tuple[str, str]]:
    """Yields the address of a server that has had the week's traffic, and a key that reads it all."""
    now = time.time()
    clock = _SimulatedClock(start := (now // _DAY - _DAYS + 1) * _DAY)
    tables = sqlite.open_tables(None, clock)
    for team in _TEAMS:
        directory.create_team(tables.registry, team)
    with Emulator(clock=clock) as emulator, urllib3.PoolManager() as http:
        bedrock = loopback_bedrock(emulator.url)
        # With a fixed secret, the same conversations fall into the holdout on every run.
        services = assemble("demo", tables, bedrock, b"demo", remote_tables=False, emit=lambda line: None, clock=clock)
        with Server(services).in_background() as server:
            for moment, key, request in sorted(_week(tables.registry, start), key=lambda entry: entry[0]):
                if moment > now:
                    break
                clock.now = moment
                _send(http, server.url, key, request)
            clock.now = None
            reader = keys.create_key(
                tables.registry, "bookings", now, scopes=("read", "observe"), note="Simulated week"
            )
            yield server.url, reader[1]


def _send(http: urllib3.PoolManager, url: str, key: str, request: SampleRequest) -> None:
    reply = http.request(request.method, url + request.path, json=request.body, headers={"x-api-key": key})
    if reply.status >= 400:
        raise Unavailable(f"The gateway refused a simulated request: {reply.data.decode()}")
    if request.satisfaction is not None:
        is_helpful = request.satisfaction > 1 - _HELPFUL[reply.headers["x-cachegate-prompt"]]
        path = f"/v1/requests/{reply.headers['x-cachegate-request-id']}/scores"
        _send(http, url, key, SampleRequest(0, path, {"name": "helpful", "value": int(is_helpful)}))


def _week(registry: Table, start: float) -> Iterator[tuple[float, str, SampleRequest]]:
    """Each request, with its time and its key."""
    _, key = keys.create_key(registry, "bookings", start, scopes=("manage",), note="Release pipeline")
    yield from ((start + request.seconds, key, request) for request in _releases())
    rng = random.Random(0)
    for application in _APPLICATIONS:
        _, key = keys.create_key(
            registry, application.team, start, note=application.key_note, budget=application.budget
        )
        for day in range(_DAYS):
            for _ in range(round(application.sessions_a_day * rng.uniform(0.8, 1.2))):
                began = start + day * _DAY + rng.triangular(7, 19, 10) * _HOUR
                yield from ((began + request.seconds, key, request) for request in application.session(rng, day))


def _releases() -> Iterator[SampleRequest]:
    rules, name = handbook("winter"), {"text": "The passenger is {{name}}."}
    revised = rules.replace("in one sentence", "in two sentences") + "\nRefund any cancelled sailing."
    shortened = re.sub(r" Bicycles and dogs.*", "", revised)
    yield SampleRequest(0, "/v1/tool-sets/timetable/versions", {"tools": _TOOLS})
    releases: list[tuple[int, list[Json], str, Json]] = [
        (0, [{"text": rules}, name], "The winter timetable", {"version": 1}),
        (1, [{"text": revised}, name], "Offer refunds", {"version": 2}),
        (2, [{"text": shortened}, name], "Shorten the handbook", {"canary": {"version": 3, "percent": 50}}),
    ]
    for day, system, note, target in releases:
        content = {"system": system, "variables": ["name"], "toolSet": "timetable@1", "note": note}
        yield SampleRequest(day * _DAY + _HOUR, f"{_PROMPT}/versions", content)
        yield SampleRequest(day * _DAY + 2 * _HOUR, f"{_PROMPT}/labels/prod", target, "PUT")


def _passenger_chat(rng: random.Random, day: int) -> Iterator[SampleRequest]:
    """A stored prompt, with no cache points. The passenger scores the first answer."""
    passenger = f"passenger-{rng.randrange(10**6)}"
    fields = _options(prompt="passenger-help", workload="passenger-chat", conversation=passenger, tags=_customer(rng))
    fields["promptVariables"] = {"name": {"text": passenger}}
    for turn, messages in enumerate(_turns(rng.sample(QUESTIONS, rng.randint(2, 4)))):
        yield SampleRequest(
            40 * turn, _SONNET, {"messages": messages, **fields}, satisfaction=None if turn else rng.random()
        )


def _fleet_agent(rng: random.Random, day: int) -> Iterator[SampleRequest]:
    """A history that grows fast, with one point of its own after the system prompt, which gains a clock."""
    task = f"review-{rng.randrange(10**6)}"
    logs = [ships_log(f"number {ship}, for {task}")[:4000] for ship in range(14)]
    for turn, messages in enumerate(_turns(logs)):
        clock = [{"text": f"It is minute {turn} of {task}."}] if day >= _YESTERDAY else []
        system = [*clock, {"text": handbook("fleet")}, {"cachePoint": {"type": "default"}}]
        options = _options(workload="fleet-agent", conversation=task)
        yield SampleRequest(60 * turn, _OPUS, {"system": system, "messages": messages, **options})


def _claims(rng: random.Random, day: int) -> Iterator[SampleRequest]:
    """Separate questions on one document, in a workload that nobody has named."""
    system, log = [{"text": handbook("claims")}], {"text": ships_log(f"number {rng.randrange(10**6)}")}
    options = _options(tags=_customer(rng))
    for turn in range(5):
        message = {"role": "user", "content": [log, {"text": f"How late was voyage {rng.randint(1, 160)}?"}]}
        yield SampleRequest(15 * turn, _SONNET, {"system": system, "messages": [message], **options})


def _berth_planner(rng: random.Random, day: int) -> Iterator[SampleRequest]:
    """Now and then its tools come in another order."""
    plan = f"plan-{rng.randrange(10**6)}"
    for turn, messages in enumerate(_turns([ships_log(plan), *QUESTIONS])):
        tools = {"tools": rng.sample(_TOOLS, len(_TOOLS)) if rng.random() < 0.2 else _TOOLS}
        fields = {"toolConfig": tools, "system": [{"text": handbook("berths")}], **_options(workload="berth-planner")}
        yield SampleRequest(30 * turn, _SONNET, {"messages": messages, **fields})


_APPLICATIONS = [
    SampleApplication("bookings", "Website chat", 36, _passenger_chat),
    SampleApplication("bookings", "Fleet review", 4, _fleet_agent, budget=25),
    SampleApplication("bookings", "Claims desk", 3, _claims),
    SampleApplication("harbour", "Berth planner", 3, _berth_planner),
]


def _turns(questions: list[str]) -> Iterator[list[Json]]:
    """A conversation's messages, as they stand at each question."""
    messages: list[Json] = []
    for question in questions:
        messages.append({"role": "user", "content": [{"text": question}]})
        yield list(messages)
        messages.append({"role": "assistant", "content": [{"text": "I have looked that up."}]})


def _customer(rng: random.Random) -> str:
    return f"customer={rng.choices(list(_CUSTOMERS), list(_CUSTOMERS.values()))[0]}"


def _options(**options: str) -> Json:
    return {"requestMetadata": {f"cachegate-{name}": value for name, value in options.items()}}
