"""How often `prompts compare` gives each verdict, in seeded trials on simulated calls."""

import random
from collections import Counter
from typing import NamedTuple

import click

from cachegate.usage import canary, items, scores
from cachegate.usage.subtotals import Subtotal


class Traffic(NamedTuple):
    calls: tuple[int, int] = (500, 500)
    """Of the label's version, and of the canary."""
    turns: int = 1
    """The mean length of a conversation. Its calls share their size, their speed and their score."""
    good: tuple[float, float] = (0.8, 0.8)
    """The chance of a score of 1, not 0."""
    errors: tuple[float, float] = (0.02, 0.02)
    price: tuple[float, float] = (1, 1)


CASES = {
    "Equal": Traffic(),
    "Equal, in conversations of 8 turns": Traffic(calls=(800, 800), turns=8),
    "Equal, a canary of 60 calls, a score that is rarely 1": Traffic(calls=(2000, 60), good=(0.05, 0.05)),
    "Equal, 10 calls a side": Traffic(calls=(10, 10)),
    "The score falls from 0.8 to 0.7": Traffic(good=(0.8, 0.7)),
    "The score falls from 0.8 to 0.72": Traffic(good=(0.8, 0.72)),
    "The score falls from 0.5 to 0.4": Traffic(good=(0.5, 0.4)),
    "The score falls from 0.8 to 0.7, 10 calls a side": Traffic(calls=(10, 10), good=(0.8, 0.7)),
    "Errors rise from 2% to 10%": Traffic(errors=(0.02, 0.1)),
    "A call costs half as much again": Traffic(price=(1, 1.5)),
}


def side(rng: random.Random, traffic: Traffic, index: int) -> list[Subtotal]:
    groups = [Subtotal({"day": "2026-12-25", "group": group, "score": "good"}) for group in range(items.GROUPS)]
    left = traffic.calls[index]
    while left:
        turns = min(left, rng.randint(1, 2 * traffic.turns - 1))
        counts, size, left = rng.choice(groups).counts, rng.lognormvariate(8, 0.7), left - turns
        served = sum(rng.random() >= traffic.errors[index] for _ in range(turns))
        hits = sum(rng.random() < 0.8 for _ in range(served))
        counts["requests"] += turns
        counts["errors"] += turns - served
        for name in ("priced", "hit_timed", "scored"):
            counts[name] += served
        counts["read"] += round(hits * size)
        counts["input"] += round((served - hits) * size)
        counts["cost_nano"] += round(
            (300 * hits + 3000 * (served - hits) + 1000 * served) * size * traffic.price[index]
        )
        counts["hit_us"] += round(served * rng.lognormvariate(13, 0.5))
        counts["score_micro"] += served * scores.MICRO * (rng.random() < traffic.good[index])
    return [group for group in groups if group.counts["scored"] or group.counts["requests"]]


def verdicts(traffic: Traffic, trials: int) -> Counter[str]:
    rng = random.Random(1)
    drawn = ([side(rng, traffic, index) for index in (0, 1)] for _ in range(trials))
    return Counter(canary.judge(canary.Versions("p", 1, 2), sides, sides)["verdict"] for sides in drawn)


@click.command(help=__doc__)
@click.option("--trials", type=click.IntRange(1, 10_000), default=1000, show_default=True)
def main(trials: int) -> None:
    print("| Case | Worse | No worse | Too few |")
    for name, traffic in CASES.items():
        found = verdicts(traffic, trials)
        print(f"| {name} | " + " | ".join(f"{found[v] / trials:.1%}" for v in ("worse", "no-worse", "too-few")) + " |")


if __name__ == "__main__":
    main()
