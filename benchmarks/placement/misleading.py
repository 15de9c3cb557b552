"""Seeded traffic that is made to mislead the planner, for finding the most that it costs beyond the cost as sent.

A log is one to three habits in a row. Each seed draws the habits, the rate, the time to the first byte, the sizes, any
shared system prompt and the caller's own points.
"""

import math
import random
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from itertools import count

from benchmarks.placement.traffic import MODEL, START, Timed
from cachegate.advice.logs import Logged
from cachegate.jsontext import Json

OWN_POINTS = (None, None, "end", "system and end", "system and end, 1h")


@dataclass
class Draw:
    """What one habit's calls have in common."""

    rng: random.Random
    system: list[Json]
    median: float
    spread: float

    def between(self, low: float, high: float) -> float:
        return math.exp(self.rng.uniform(math.log(low), math.log(high)))

    def text(self, tokens: float) -> Json:
        word = "".join(self.rng.choices("bcdfghjklnpqrstvwxz", k=12))
        return {"text": f"{word} ".ljust(round(tokens * 4.4), ".")}

    def document(self) -> Json:
        return self.text(min(self.median * self.rng.lognormvariate(0, self.spread), 150_000))

    def ask(self, *blocks: Json, system: Sequence[Json] | None = None) -> Json:
        return {"system": self.system if system is None else system, "messages": [_user(*blocks)]}

    def talk(self, body: Json, turns: int, pause: float) -> Iterator[Timed]:
        now = 0.0
        for _ in range(turns):
            yield now, body
            reply = {"role": "assistant", "content": [self.text(200)]}
            body = body | {"messages": [*body["messages"], reply, _user(self.text(100))]}
            now += pause * self.rng.uniform(0.5, 1.5)


Habit = Callable[[Draw], Iterator[list[Timed]]]
"""Yields jobs without end. A job is some calls, each with its time from the job's start."""


def _user(*blocks: Json) -> Json:
    return {"role": "user", "content": list(blocks)}


def backfill(draw: Draw) -> Iterator[list[Timed]]:
    """Each document is sent once."""
    return ([(0, draw.ask(draw.document()))] for _ in count())


def documents_in_system(draw: Draw) -> Iterator[list[Timed]]:
    """The same, with the document as the system prompt, so that each call looks like a new workload."""
    return ([(0, draw.ask(draw.text(20), system=[draw.document()]))] for _ in count())


def questions_at_once(draw: Draw) -> Iterator[list[Timed]]:
    width, within = draw.rng.randint(2, 20), draw.between(0.01, 5)
    for _ in count():
        document = draw.document()
        yield [(draw.rng.uniform(0, within), draw.ask(document, draw.text(20))) for _ in range(width)]


def samples_of_a_turn(draw: Draw) -> Iterator[list[Timed]]:
    """A short chat, whose last turn brings a document and is sent several times at once."""
    width = draw.rng.randint(2, 8)
    for _ in count():
        first, (now, second) = draw.talk(draw.ask(draw.text(100)), 2, 20)
        second = second | {"messages": [*second["messages"][:-1], _user(draw.document())]}
        yield [first, *[(now + draw.rng.uniform(0, 0.05), second) for _ in range(width)]]


def chats(draw: Draw) -> Iterator[list[Timed]]:
    """Brisk or slow, and some of one turn."""
    most, pause = draw.rng.randint(2, 8), draw.between(10, 1500)
    return (list(draw.talk(draw.ask(draw.document()), draw.rng.randint(1, most), pause)) for _ in count())


def sent_twice(draw: Draw) -> Iterator[list[Timed]]:
    """Each document comes back once, perhaps just too late."""
    gap = draw.rng.choice([draw.between(5, 250), 330, 1800, 3700])
    return ([(0, body := draw.ask(draw.document())), (gap, body)] for _ in count())


def tenants(draw: Draw) -> Iterator[list[Timed]]:
    systems = [[draw.document()] for _ in range(round(draw.between(10, 300)))]
    return ([(0, draw.ask(draw.text(100), system=draw.rng.choice(systems)))] for _ in count())


def head_under_the_minimum(draw: Draw) -> Iterator[list[Timed]]:
    """All that is shared is a system prompt which is too short to cache."""
    system = [draw.text(draw.rng.uniform(300, 1000))]
    return ([(0, draw.ask(draw.text(draw.rng.uniform(200, 900)), system=system))] for _ in count())


def clock_before_the_history(draw: Draw) -> Iterator[list[Timed]]:
    for job in chats(draw):
        yield [(now, body | {"system": [draw.text(10), *body["system"]]}) for now, body in job]


def popular_documents(draw: Draw) -> Iterator[list[Timed]]:
    """A few of a thousand documents get most of the questions."""
    documents, power = [draw.document() for _ in range(1000)], draw.rng.uniform(0.3, 1.2)
    weights = [rank**-power for rank in range(1, 1001)]
    return ([(0, draw.ask(draw.rng.choices(documents, weights)[0], draw.text(20)))] for _ in count())


def map_then_reduce(draw: Draw) -> Iterator[list[Timed]]:
    """Parts are summarised at once, and then the first is sent again with the summaries."""
    for _ in count():
        parts = [draw.document() for _ in range(draw.rng.randint(3, 30))]
        yield [
            *((0.01 * at, draw.ask(part)) for at, part in enumerate(parts)),
            (30, draw.ask(parts[0], draw.text(900))),
        ]


def retries(draw: Draw) -> Iterator[list[Timed]]:
    """Some calls are sent again, with a backoff that doubles."""
    share, backoff = draw.rng.uniform(0.05, 0.5), draw.between(0.2, 5)
    for _ in count():
        body, attempts = draw.ask(draw.document()), draw.rng.randint(2, 4) if draw.rng.random() < share else 1
        yield [(backoff * (2**attempt - 1), body) for attempt in range(attempts)]


def history_that_is_compacted(draw: Draw) -> Iterator[list[Timed]]:
    """An agent that replaces its first message with a summary on every second or third step."""
    every = draw.rng.randint(2, 3)
    for _ in count():
        stretches = [list(draw.talk(draw.ask(draw.document()), every, 15)) for _ in range(3)]
        yield [(60 * nth + now, body) for nth, stretch in enumerate(stretches) for now, body in stretch]


HABITS: list[Habit] = [
    backfill, documents_in_system, questions_at_once, samples_of_a_turn, chats, sent_twice, tenants,
    head_under_the_minimum, clock_before_the_history,
]  # fmt: skip
HELD_OUT: list[Habit] = [popular_documents, map_then_reduce, retries, history_that_is_compacted]
"""For checking a change after it has been made. Choose no rule or constant by these."""


def log(seed: int, habits: Sequence[Habit] = HABITS) -> tuple[str, list[Logged]]:
    """What was drawn, in words, and its 200 to 400 calls."""
    rng = random.Random(seed)
    draw = Draw(rng, [], 0, 0)
    system = [draw.text(tokens) for tokens in [rng.choice([0, 30, 3000])] if tokens]
    chosen, total, own = rng.choices(habits, k=rng.randint(1, 3)), rng.randint(200, 400), rng.choice(OWN_POINTS)
    first_byte, calls, words, now = draw.between(0.3, 8), list[Timed](), [], 0.0
    for end, habit in zip([*sorted(rng.sample(range(total), len(chosen) - 1)), total], chosen, strict=True):
        draw = Draw(rng, system, draw.between(1200, 30_000), rng.choice([0, 0.5, 1]))
        every, jobs, before = draw.between(0.02, 120), habit(draw), len(calls)
        while len(calls) < end:
            now += rng.expovariate(1 / every)
            calls += [(now + offset, body) for offset, body in next(jobs)]
        words.append(f"{len(calls) - before} of {habit.__name__} ({draw.median:.0f} tokens, every {every:.2f} s)")
    calls.sort(key=lambda call: call[0])
    logged = [
        Logged(START + at, "team", MODEL, _marked(body, own), line, first_byte=first_byte)
        for line, (at, body) in enumerate(calls, 1)
    ]
    return f"{'; '.join(words)}. Own points: {own or 'none'}", logged


def _marked(body: Json, own: str | None) -> Json:
    if own is None:
        return body
    point = {"cachePoint": {"type": "default"} | ({"ttl": "1h"} if own.endswith("1h") else {})}
    *history, last = body["messages"]
    system = [*body["system"], point] if body["system"] and "system" in own else body["system"]
    return {"system": system, "messages": [*history, _user(*last["content"], point)]}
