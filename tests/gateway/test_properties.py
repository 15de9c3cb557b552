"""What holds for any request, on every family of models."""

import copy
import uuid

import pytest
from hypothesis import Phase, given, settings
from hypothesis import strategies as st

from cachegate.local.emulator import Rules
from tests.support import bodies
from tests.support.bodies import HOUR, IMAGE, POINT, REASONING, points, unmarked
from tests.support.gateway import running

FAMILIES = [
    "global.anthropic.claude-sonnet-4-6",
    "global.anthropic.claude-opus-5-5",
    "us.anthropic.claude-haiku-4-5-20251001-v1:0",
    "us.anthropic.claude-sonnet-4-20250514-v1:0",
    "anthropic.claude-3-haiku-20240307-v1:0",
    "global.anthropic.claude-sonnet-12",
    "us.amazon.nova-pro-v1:0",
    "us.amazon.nova-2-lite-v1:0",
    "us.openai.gpt-5.6-luna",
    "meta.llama3-70b-instruct-v1:0",
]

texts = st.builds(bodies.text, st.sampled_from([3, 400, 1500, 5000]), st.sampled_from("abc"))
numbers = st.integers(0, 3)
asked = st.one_of(
    texts,
    st.just(IMAGE),
    st.builds(bodies.document, st.sampled_from(["pdf", "md"])),
    st.builds(bodies.tool_result, numbers),
)
answered = st.one_of(texts, st.just(REASONING), st.builds(bodies.tool_use, numbers))


@st.composite
def marked(draw, blocks, least=1, most=4):
    """Blocks with points scattered among them, legal or not."""
    items = draw(st.lists(blocks, min_size=least, max_size=most))
    for mark in draw(st.lists(st.sampled_from([POINT, HOUR]), max_size=2)) if items else ():
        items.insert(draw(st.integers(0, len(items))), mark)
    return items


@st.composite
def requests(draw):
    messages = [bodies.user(*draw(marked(asked)))]
    for _ in range(draw(st.integers(0, 3))):
        messages += [bodies.assistant(*draw(marked(answered, most=12))), bodies.user(*draw(marked(asked, most=12)))]
    needs_tools = "toolUseId" in str(messages)
    tools = draw(marked(st.builds(bodies.tool, st.sampled_from(["look_up", "moor"])), least=int(needs_tools)))
    return bodies.request(*messages, system=draw(marked(texts, least=0)), tools=tools)


@pytest.fixture(scope="module")
def gateway():
    with running(rules=Rules.unfavourable()) as gateway:
        yield gateway


@pytest.mark.parametrize("model", FAMILIES)
@settings(max_examples=40, phases=[Phase.generate])  # Shrinking against a live memory takes minutes.
@given(body=requests(), mode=st.sampled_from(["auto", "manual", "off"]), ttl=st.sampled_from(["auto", "5m", "1h"]))
def test_any_request_is_accepted_whole_with_at_most_four_points(gateway, model, body, mode, ttl):
    workload = uuid.uuid4().hex  # One workload would soon use up its allowance, and get no points.

    def plan(body):
        headers = {"x-cachegate-cache": mode, "x-cachegate-ttl": ttl, "x-cachegate-workload": workload}
        return gateway.http.post("/v1/plan", json={"modelId": model, "request": body}, headers=headers).json()

    # Planning what was planned, against the same memory, must change nothing.
    planned = plan(body)["points"]
    again = plan(with_points(body, planned))
    assert (again["points"], again["repairs"]) == (planned, [])

    reply = gateway.converse(body, model, cache=mode, ttl=ttl, workload=workload)
    assert reply.status_code == 200, reply.text
    assert "points-refused" not in reply.headers.get("x-cachegate-repairs", "")
    assert len(points(gateway.sent)) <= 4
    assert points(gateway.sent) == points(with_points(body, planned))
    assert unmarked(gateway.sent) == unmarked(body)


def with_points(body, described):
    body = copy.deepcopy(unmarked(body))
    for place, ttl in reversed([point.split("=") for point in described.split(",") if point]):
        section, *indexes = place.split(".")
        blocks = body["toolConfig"]["tools"] if section == "tools" else body[section]
        blocks = blocks[int(indexes[0])]["content"] if section == "messages" else blocks
        blocks.insert(int(indexes[-1]) + 1, HOUR if ttl == "1h" else POINT)
    return body
