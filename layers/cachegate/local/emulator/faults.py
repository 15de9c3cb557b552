"""Ways for a model call to go wrong."""

import random
import threading
from collections import deque
from collections.abc import Mapping
from dataclasses import KW_ONLY, dataclass, field, replace
from typing import Literal, get_args

from cachegate.jsontext import Json
from cachegate.local.emulator.errors import NOTHING_TO_CACHE, BedrockError
from cachegate.local.emulator.replies import Counts
from cachegate.local.emulator.usage import Usage

Kind = Literal[
    "throttle",
    "internal-error",
    "unavailable",
    "refuse-points",
    "hang",
    "drop",
    "cut",
    "end-early",
    "stream-error",
    "usage-missing",
    "usage-inclusive",
    "usage-negative",
    "usage-text",
    "usage-without-ttls",
    "compaction",
    "no-stop-reason",
    "tier-full",
    "forget",
    "close-idle",
    "answer",
]

_ERRORS = {
    "throttle": (429, "Too many requests, please wait before trying again."),
    "internal-error": (500, "The system encountered an unexpected error during processing. Try your request again."),
    "unavailable": (503, "Bedrock is unable to process your request."),
    "refuse-points": (400, NOTHING_TO_CACHE),
    "stream-error": (500, "The system encountered an unexpected error during processing. Try your request again."),
}


@dataclass(frozen=True)
class Fault:
    """docs/reference/emulator.md describes each kind."""

    kind: Kind
    _: KW_ONLY
    # How many events of a stream go out first. Without it, a hang comes before the headers.
    after: int | None = None
    # A hang ends after this long, when the event is set, or when the emulator stops: whichever comes first.
    seconds: float | None = None
    until: threading.Event | None = None
    # In place of an error's usual status and words.
    status: int | None = None
    message: str | None = None
    # The Converse blocks that the model gives as its `answer`.
    content: list[Json] | None = field(default=None, hash=False)

    def __post_init__(self) -> None:
        if self.kind not in get_args(Kind):
            raise ValueError(f"Unknown fault {self.kind!r}. The kinds are {', '.join(get_args(Kind))}.")

    def error(self) -> BedrockError:
        status, message = _ERRORS[self.kind]
        return BedrockError(self.message or message, self.status or status)


class Faults:
    """Queued faults come first, one a call. Other calls draw from the random rates."""

    def __init__(self) -> None:
        self._queue: deque[Fault] = deque()
        self._rates: Mapping[Fault, float] = {}
        self._random = random.Random(0)
        self._lock = threading.Lock()

    def queue(self, faults: tuple[Fault, ...]) -> None:
        with self._lock:
            self._queue.extend(faults)

    def set_rates(self, rates: Mapping[Fault, float], seed: int) -> None:
        with self._lock:
            self._rates, self._random = dict(rates), random.Random(seed)

    def draw(self) -> Fault | None:
        with self._lock:
            if self._queue:
                return self._queue.popleft()
            roll = self._random.random()
            for fault, rate in self._rates.items():
                if (roll := roll - rate) < 0:
                    return fault
            return None


def counts_to_report(usage: Usage, kind: Kind | None) -> tuple[Counts, Usage | None]:
    """The counts to send, and the usage that they amount to if they make sense."""
    total = usage.input + usage.read + usage.write + usage.output
    if kind == "usage-inclusive":
        usage = replace(usage, input=total - usage.output)
    counts = vars(usage) | {"write_5m": usage.write - usage.write_1h, "total": total}
    match kind:
        case "usage-without-ttls":
            return counts | {"write_5m": None, "write_1h": None}, usage
        case "usage-missing":
            return None, None
        case "usage-negative":
            return counts | {"input": -1 - usage.input}, None
        case "usage-text":
            return counts | {"input": "many"}, None
    return counts, usage
