"""The same conversation gets the same points, and the same bill and diagnosis, in both dialects."""

from itertools import count

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from tests.gateway.messages.calls import marks, options
from tests.gateway.messages.twins import Block, in_both
from tests.support.bodies import points
from tests.support.gateway import SONNET, Clock, running

MODELS = [SONNET, "us.anthropic.claude-haiku-4-5-20251001-v1:0", "us.anthropic.claude-sonnet-4-20250514-v1:0"]
MARKS = st.sampled_from([None] * 9 + ["", "5m", "1h"])
SIZES = st.sampled_from([8, 300, 1500])
_serial = count()


@st.composite
def conversations(draw):
    """The requests of one conversation, each with the pause before it."""
    numbers = count()

    def block(kind, number=None):
        return Block(kind, draw(SIZES), next(numbers) if number is None else number, draw(MARKS))

    def some(kinds, least, most):
        return [block(kind) for kind in draw(st.lists(st.sampled_from(kinds), min_size=least, max_size=most))]

    tools, system = some(["tool"], 1, 3), some(["text"], 0, 3)
    turns, requests = [some(["text", "image"], 1, 3)], []
    for _ in range(draw(st.integers(2, 5))):
        requests.append((draw(st.sampled_from([5, 5, 400, 4000])), tools, system, turns, draw(MARKS)))
        # Twelve calls and their results put the last entry beyond Bedrock's lookback.
        uses = [block("use") for _ in range(draw(st.sampled_from([0, 0, 1, 2, 12])))]
        reply = [*some(["thinking"], 0, 1), *(uses or [block("text")])]
        turns = [*turns, reply, [block("result", use.number) for use in uses] or some(["text", "image"], 1, 2)]
        match draw(st.sampled_from(["none"] * 4 + ["system", "tools", "history"])):
            case "system":
                system = [*system[:-1], block("text")]
            case "tools":
                tools = tools[::-1]
            case "history":
                turns = [[block("text")], *turns[1:]]
    return requests


@pytest.fixture(scope="module")
def pair():
    """Two gateways that live through the same traffic, so that what they learn must agree too."""
    clock = Clock()
    with running(clock=clock) as one, running(clock=clock) as other:
        yield one, other


def verdict(response):
    response.raise_for_status()
    names = ("points", "outcome", "cause", "place", "saved-usd")
    return {name: response.headers.get(f"x-cachegate-{name}") for name in names}


@settings(max_examples=60)
@given(
    conversations(),
    st.sampled_from(MODELS),
    st.sampled_from(["auto", "auto", "auto", "manual"]),
    st.sampled_from(["auto", "auto", "auto", "5m", "1h"]),
)
def test_both_dialects_get_the_same_points(pair, requests, model, cache, ttl):
    one, other = pair
    chosen = {"cache": cache, "ttl": ttl, "workload": f"kind-{next(_serial) % 2}"}
    for pause, *parts in requests:
        one.clock.advance(pause)
        converse, messages = in_both(*parts)

        first = one.converse(converse, model, **chosen)
        second = other.http.post("/v1/messages", json=messages | {"model": model}, headers=options(**chosen))

        assert verdict(first) == verdict(second)
        assert points(one.sent) == marks(other.sent)
