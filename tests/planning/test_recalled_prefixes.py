"""Agents edit their histories, so the prefix that two calls share often ends in a reply, far from either call's end."""

import pytest

from benchmarks.placement.traffic import MODEL
from cachegate.advice.logs import Logged
from cachegate.advice.replay import Replay
from cachegate.planning.catalogue import Catalogue
from tests.support.bodies import assistant, request, text, user


def exchanges(*labels):
    return [message for label in labels for message in (user(text(600, label)), assistant(f"Done with {label}."))]


def new_task_after_examples(number):
    return [*exchanges("first", "second", "third"), *exchanges(*(f"{part} {number}" for part in "abcd"))]


def files_that_change_before_the_history(number):
    return exchanges("rules", "map", f"files {number}", *(f"step {step}" for step in range(number)))


def rolled_back_and_taken_further(number):
    return exchanges("task", "plan", "read", *(f"try {number} {step}" for step in range(5)))


def old_results_cleared(number):
    cleared = [f"cleared {step}" for step in range(number)]
    return exchanges("task", "plan", *cleared, *(f"result {step} of {number}" for step in range(4)))


@pytest.mark.parametrize("system", [(), [text(30, "system")]], ids=["no system prompt", "a system prompt"])
@pytest.mark.parametrize(
    "history",
    [new_task_after_examples, files_that_change_before_the_history, rolled_back_and_taken_further, old_results_cleared],
)
def test_each_of_seven_is_recalled_and_read_once_it_has_a_point(history, system):
    replay, before, steps = Replay(Catalogue.load(), peers=False), [], []
    for number in range(8):
        messages = [*history(number), user(f"Go on, {number}.")]
        steps.append(replay.feed(Logged(20 * number, "team", MODEL, request(*messages, system=system), number)))
        shared = next((at for at, (old, new) in enumerate(zip(before, messages, strict=False)) if old != new), 0)
        if before:
            assert messages[shared - 1]["role"] == "assistant"
            assert steps[-1].decision.recall.shape.seen_end == len(system) + shared
        before = messages
    assert all(step.usage.read > 1200 for step in steps[2:])
