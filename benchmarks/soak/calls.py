"""The soak's calls. Each is given its fault in advance, so each has one right result."""

import json
import random
import threading
import uuid
from collections import Counter
from collections.abc import Mapping
from dataclasses import dataclass, field
from queue import Queue
from typing import Any

import httpx

from benchmarks.soak.instances import SILENCE_SECONDS, Instance
from cachegate.local.emulator import Emulator, Fault
from cachegate.local.emulator.faults import Faults
from cachegate.local.emulator.models import Target
from cachegate.local.emulator.server import Received
from cachegate.local.emulator.transport import Connection
from cachegate.teams.directory import Limits, Team
from tests.support.sdks import ROUTES, SONNET, STREAMED, Result, Sdks, pick

_WHOLE = "no model read the prompt."
FAULT_HEADER, CALL_HEADER = "x-amzn-bedrock-soak-fault", "x-amzn-bedrock-soak-call"

# By name: the fault, its share of calls, and the error that boto3 and Anthropic's SDK must then raise, if any.
FAULTS: dict[str, tuple[Fault | None, float, tuple[str, str] | None]] = {
    "none": (None, 0.6695, None),
    "throttle": (Fault("throttle"), 0.02, ("ThrottlingException", "rate_limit_error")),
    "internal-error": (Fault("internal-error"), 0.01, ("InternalServerException", "api_error")),
    "unavailable": (Fault("unavailable"), 0.01, ("ServiceUnavailableException", "overloaded_error")),
    "drop": (Fault("drop"), 0.01, ("ServiceUnavailableException", "overloaded_error")),
    "drop-once": (Fault("drop"), 0.02, None),
    "throttle-once": (Fault("throttle"), 0.01, None),
    "first-event-once": (Fault("stream-error", after=0, status=503), 0.01, None),
    "cut": (Fault("cut"), 0.02, ("ServiceUnavailableException", "overloaded_error")),
    "end-early": (Fault("end-early"), 0.01, ("ServiceUnavailableException", "overloaded_error")),
    "stream-error": (Fault("stream-error"), 0.02, ("InternalServerException", "api_error")),
    "hang": (Fault("hang", seconds=3 * SILENCE_SECONDS), 0.0005, ("ModelTimeoutException", "timeout_error")),
    "pause": (Fault("hang", after=2, seconds=0.3), 0.02, None),
    "client-leaves": (Fault("hang", after=2, seconds=0.1), 0.02, None),
    "refuse-points": (Fault("refuse-points"), 0.001, None),
    "usage-missing": (Fault("usage-missing"), 0.01, None),
    "usage-negative": (Fault("usage-negative"), 0.01, None),
    "usage-inclusive": (Fault("usage-inclusive"), 0.01, None),
    "usage-without-ttls": (Fault("usage-without-ttls"), 0.02, None),
    "compaction": (Fault("compaction"), 0.01, None),
    "tier-full": (Fault("tier-full"), 0.03, None),
    "no-stop-reason": (Fault("no-stop-reason"), 0.01, ("ServiceUnavailableException", "overloaded_error")),
    "denied": (Fault("unavailable", status=403), 0.01, ("AccessDeniedException", "permission_error")),
    "forget": (Fault("forget"), 0.009, None),
    "close-idle": (Fault("close-idle"), 0.01, None),
    "bad-option": (None, 0.02, ("ValidationException", "invalid_request_error")),
}
IN_A_STREAM = {
    "ServiceUnavailableException": "modelStreamErrorException",
    "InternalServerException": "internalServerException",
}
UNPRICED_TEAM = "unpriced"
TEAMS = [
    *(Team(f"team-{number}") for number in range(7)),
    Team("holdout", holdout=30),
    Team(UNPRICED_TEAM),
    Team("unplanned", planning=False),
    Team("rate-limited", Limits(requests_per_minute=10)),
    Team("budgeted", Limits(monthly_budget_usd=1)),
]
LIMIT_MESSAGES = {"rate-limited": "requests a minute", "budgeted": "monthly budget"}

CLAUDES = (SONNET, "us.anthropic.claude-opus-5-5")
UNLISTED, EMBEDDING = "global.anthropic.claude-sonnet-12", "amazon.titan-embed-text-v2:0"
CONVERSE_ONLY = ("amazon.nova-pro-v1:0", "amazon.nova-pro-v1:0", "us.openai.gpt-5.6-luna")
TIERS: list[dict[str, Any]] = [
    {},
    {"serviceTier": {"type": "priority"}},
    {"serviceTier": {"type": "flex"}},
    {"performanceConfig": {"latency": "optimized"}},
]
_EMBEDDING_SHARE, _NEW_CONVERSATION_SHARE = 0.04, 0.25


class _PerThreadFault(Faults, threading.local):
    fault: Fault | None = None

    def draw(self) -> Fault | None:
        return self.fault


class ScriptedEmulator(Emulator):
    """Each call names its own fault in a header, which the gateway passes on. One named `-once` spares a second try."""

    def __init__(self) -> None:
        super().__init__(credentials=("local", "local"))
        self._faults = self._thread_fault = _PerThreadFault()
        self._tried: set[str] = set()

    def _call_model(self, connection: Connection, request: Received, operation: str, target: Target) -> None:
        name, call = request.headers[FAULT_HEADER], request.headers[CALL_HEADER]
        self._thread_fault.fault = None if name.endswith("-once") and call in self._tried else FAULTS[name][0]
        self._tried.add(call)
        super()._call_model(connection, request, operation, target)


@dataclass
class SoakConversation:
    team: str
    api: str
    model: str
    system: str
    options: dict[str, str]
    turns: list[str] = field(default_factory=list)

    @classmethod
    def at_random(cls, rng: random.Random) -> "SoakConversation":
        team, api = rng.choice(TEAMS).name, rng.choice([*ROUTES, "converse"]).partition("-")[0]
        model = rng.choice(CLAUDES + CONVERSE_ONLY if api == "converse" else CLAUDES)
        system = f"{team} {rng.randrange(3)} " + "Know the tides of every harbour. " * rng.choice([10, 400, 900])
        options = rng.choice([{}, {"x-cachegate-prompt": "tides"}, {"x-cachegate-ttl": "1h"}])
        return cls(team, api, UNLISTED if team == UNPRICED_TEAM else model, system, options)


class SoakClient:
    """Holds short conversations, each turn with whichever instance has been frozen the longest."""

    def __init__(self, seed: str, keys: Mapping[str, str], frozen: Queue[Instance]) -> None:
        self._rng, self._keys, self._frozen = random.Random(seed), keys, frozen
        self._sdks: dict[str, Sdks] = {}
        self._tier: dict[str, Any] = {}

    def run(self, calls: int) -> Counter[tuple[str, str]]:
        """Counts each fault with how it ended."""
        endings, conversation = Counter[tuple[str, str]](), SoakConversation.at_random(self._rng)
        for _ in range(calls):
            if self._rng.random() < _NEW_CONVERSATION_SHARE:
                conversation = SoakConversation.at_random(self._rng)
            [name] = self._rng.choices(list(FAULTS), [share for _, share, _ in FAULTS.values()])
            instance = self._frozen.get()
            try:
                with instance.thawed(self._rng):
                    endings[self._call(instance.url, conversation, name)] += 1
            except Exception as error:
                endings[name, f"UNEXPLAINED {conversation.api}: {error!r}"] += 1
            finally:
                self._frozen.put(instance)
        return endings

    def _call(self, url: str, conversation: SoakConversation, name: str) -> tuple[str, str]:
        rng, team, api = self._rng, conversation.team, conversation.api
        # A Messages reply has no total that would show it, and no Claude model is known to do it.
        name = "none" if name == "usage-inclusive" and api != "converse" else name
        headers = {
            FAULT_HEADER: name,
            CALL_HEADER: uuid.uuid4().hex,
            "x-api-key": self._keys[team],
            "connection": "close",
        }
        if name == "none" and team != UNPRICED_TEAM and rng.random() < _EMBEDDING_SHARE:
            result = _post(f"{url}/model/{EMBEDDING}/invoke", {"inputText": conversation.system}, headers)
            return "embedding", ending(name, "invoke", team, result)
        headers |= conversation.options | ({"x-cachegate-cache": "maybe"} if name == "bad-option" else {})
        if name == "usage-without-ttls":  # With points of both TTLs, only Bedrock would know the price.
            headers["x-cachegate-ttl"] = rng.choice(["5m", "1h"])
        if name == "client-leaves":
            body = {
                "system": [{"text": conversation.system}],
                "messages": [{"role": "user", "content": [{"text": "No."}]}],
            }
            model = UNLISTED if team == UNPRICED_TEAM else SONNET
            return name, ending(name, "converse", team, _post(f"{url}/model/{model}/converse-stream", body, headers))

        route = api + rng.choice(["-stream"] if name in ("end-early", "no-stop-reason") else ["", "-stream"])
        asked = [*conversation.turns, f"Question {rng.random()}. " + "When is high water? " * rng.randrange(1, 60)]
        self._tier = rng.choice(TIERS) if api == "converse" else {}
        result = self._sdks_for(url).call(route, conversation.system, asked, conversation.model, headers)
        if result.text and not result.error:
            conversation.turns = [*asked, result.text]
        return name, ending(name, route, team, result)

    def _sdks_for(self, url: str) -> Sdks:
        if url not in self._sdks:
            self._sdks[url] = Sdks(url, "replaced-by-each-call")
            events = self._sdks[url].boto3.meta.events
            events.register("provide-client-params", lambda params, **_: params.update(self._tier))
        return self._sdks[url]


def _post(url: str, body: object, headers: Mapping[str, str]) -> Result:
    """Leaves as soon as a successful reply has begun."""
    with httpx.stream("POST", url, json=body, headers=headers, timeout=60, verify=False) as response:
        if response.is_success:
            return Result(text=_WHOLE)
        error = json.loads(response.read())
        return Result(status=response.status_code, error=error["__type"], message=error["message"])


def ending(name: str, route: str, team: str, result: Result) -> str:
    if team in LIMIT_MESSAGES and LIMIT_MESSAGES[team] in result.message and result.status in (400, 429):
        return "limited"
    expected = pick(route, *errors) if (errors := FAULTS[name][2]) else None
    if route in STREAMED and name in ("cut", "end-early", "stream-error", "no-stop-reason"):
        expected = IN_A_STREAM.get(expected or "", expected)
    if result.error == expected and (expected or result.text.endswith(_WHOLE)):
        return "failed" if expected else "served"
    return f"UNEXPLAINED {route}: {result.status} {result.error} {result.message}"
