"""Each cause, provoked over HTTP with two instances taking turns on DynamoDB."""

import threading
import time
import uuid
from concurrent.futures import ThreadPoolExecutor
from itertools import cycle

import pytest

from cachegate.dialects.converse import CONVERSE
from cachegate.engine.call import Call
from cachegate.engine.plan_input import PlanInput
from cachegate.local.emulator import Fault, Usage
from cachegate.local.emulator.cache import Lookup
from cachegate.planning.catalogue import Catalogue
from tests.support.bodies import (
    IMAGE,
    MANUAL,
    POINT,
    assistant,
    chat,
    document,
    request,
    text,
    tool,
    tool_result,
    tool_use,
    user,
)
from tests.support.gateway import SONNET, running
from tests.support.tables import open_store

MOOR, CAST_OFF, SOUND = tool("moor", 1200), tool("cast_off"), tool("sound")
SCREENSHOT = {"toolResult": {"toolUseId": "call_1", "content": [IMAGE]}}
THINKING = {"thinking": {"type": "adaptive"}}


class Pair:
    def __init__(self, first, second):
        self.first, self.bedrock, self.clock = first, first.bedrock, first.clock
        self._turns = cycle([first, second])

    def converse(self, body, model=SONNET, **options):
        self.clock.advance(15)
        return next(self._turns).converse(body, model, **options).raise_for_status()

    def verdict(self, *bodies, model=SONNET, **options):
        """The last call's outcome, cause and place, which its headers and its record must agree on."""
        reply = [self.converse(body, model, **options) for body in bodies][-1]
        record = self.first.record(reply)
        told = tuple(reply.headers.get(f"x-cachegate-{name}") for name in ("outcome", "cause", "place", "fix"))
        assert told == (record["outcome"], record["cause"], record["place"], record["fix"])
        assert bool(record["fix"]) == bool(record["cause"])
        return told[:3]


@pytest.fixture
def pair(tmp_path):
    tables = open_store("moto", tmp_path)
    with running(tables=tables) as first, running(tables=tables, bedrock=first.bedrock, clock=first.clock) as second:
        yield Pair(first, second)


def clocked(time, *messages):
    return request(*messages, system=[MANUAL, {"text": f"It is {time}."}])


def edited(messages, index):
    return [*messages[:index], user(text(300, "edited")), *messages[index + 1 :]]


PROVOKED = {
    "first-seen": ([request()], ("miss", "first-seen", None)),
    "below-minimum": ([request(system=[text(200)])] * 2, ("uncacheable", "below-minimum", None)),
    "a changed tool": (
        [request(tools=[MOOR, CAST_OFF]), request(tools=[MOOR, SOUND])],
        ("miss", "tools-changed", "tools.1"),
    ),
    "a removed tool": ([request(tools=[MOOR, CAST_OFF]), request(tools=[MOOR])], ("miss", "tools-changed", "tools.1")),
    "reordered tools": (
        [request(tools=[MOOR, CAST_OFF]), request(tools=[CAST_OFF, MOOR])],
        ("miss", "tools-reordered", "tools.0"),
    ),
    "a clock after the manual": (
        [clocked("09:00", *chat(1)), clocked("09:01", *chat(2))],
        ("partial", "system-changed", "system.1"),
    ),
    "a clock before the manual": (
        [request(system=[{"text": f"Now: 09:0{minute}"}, MANUAL]) for minute in (0, 1)],
        ("miss", "system-changed", "system.0"),
    ),
    "an edited turn": (
        [request(*chat(3)), request(*edited(chat(4), 2))],
        ("partial", "history-changed", "messages.2.0"),
    ),
    "a sliding window": ([request(*chat(3)), request(*chat(4)[2:])], ("partial", "history-changed", "messages.0.0")),
    "thinking turned on": (
        [request(*chat(1)), request(*chat(2), additionalModelRequestFields=THINKING)],
        ("miss", "settings-changed", None),
    ),
    "a first image": (
        [request(*chat(2)), request(*chat(2), assistant("Show me."), user(IMAGE))],
        ("partial", "settings-changed", None),
    ),
    "a first screenshot": (
        [request(*chat(2), tools=[MOOR]), request(*chat(2), assistant(tool_use(1)), user(SCREENSHOT), tools=[MOOR])],
        ("partial", "settings-changed", None),
    ),
    "a closing document": (
        [request(user(text(3000), document("txt")), system=[text(20)])],
        ("miss", "unsupported-model", None),
    ),
    "a next turn": ([request(*chat(1)), request(*chat(2))], ("hit", None, None)),
    "a new conversation": ([request(*chat(2)), request(*chat(1, "other"))], ("hit", None, None)),
}


@pytest.mark.parametrize("name", PROVOKED)
def test_a_change_in_the_request_is_named(pair, name):
    bodies, expected = PROVOKED[name]
    assert pair.verdict(*bodies) == expected


def test_a_schemas_key_order_is_told_from_a_real_change(pair):
    pair.converse(request(tools=[tool("moor", required=[], properties={})]))
    record = pair.first.record(pair.converse(request(tools=[tool("moor", properties={}, required=[])])))
    assert (record["cause"], record["place"]) == ("tools-changed", "tools.0")
    assert "key order" in record["explanation"]


def test_normalising_cures_reordered_tools(pair):
    bodies, _ = PROVOKED["reordered tools"]
    assert pair.verdict(*bodies, normalize="tools") == ("hit", None, None)


def test_expired(pair):
    pair.converse(request(*chat(1)))
    pair.clock.advance(300)
    assert pair.verdict(request(*chat(2))) == ("miss", "expired", "messages.0.0")


def test_model_changed(pair):
    pair.converse(request(*chat(1)))
    assert pair.verdict(request(*chat(2)), model="us.anthropic.claude-sonnet-4-6") == ("miss", "model-changed", None)


def test_prompt_version_changed(pair):
    for number in (1, 2):
        pair.first.publish("pilot", system=[text(2000, f"version {number}")])
    pair.converse(request(system=()), prompt="pilot@1")
    assert pair.verdict(request(system=()), prompt="pilot@2") == ("miss", "prompt-version-changed", "system.0")


def test_a_version_that_always_misses_is_not_excused_by_the_one_beside_it(pair):
    pair.first.publish("pilot", system=[text(2000, "rules")])
    pair.first.publish("pilot", system=[{"text": "For {{name}}."}, text(2000, "rules")], variables=["name"], label=None)
    for name in ("Mina", "Oleg"):
        pair.converse(request(system=()), prompt="pilot@1")
        verdict = pair.verdict(request(system=(), promptVariables={"name": {"text": name}}), prompt="pilot@2")
    assert verdict == ("miss", "system-changed", "system.0")


def test_concurrent_write(pair):
    release = threading.Event()
    pair.bedrock.inject(Fault("hang", until=release))
    with ThreadPoolExecutor() as pool:
        pool.submit(pair.converse, request(user("High water?")))
        while not pair.bedrock.received:
            time.sleep(0.01)
        try:
            assert pair.verdict(request(user("Low water?"))) == ("miss", "concurrent-write", None)
        finally:
            release.set()


def recall_of(pair, body):
    model = Catalogue.load().model(SONNET)
    call = Call(engine=pair.first.services.engine, model=model, plan_input=PlanInput("acme", model, CONVERSE, body))
    return call.recall(call.build()).recall


def test_a_call_that_a_guardrail_blocked_leaves_no_claim_and_is_no_providers_miss(pair, monkeypatch):
    def blocked(body):
        with monkeypatch.context() as patch:
            patch.setattr("cachegate.local.emulator.cache.Cache.look_up", lambda *_: Lookup(Usage(), 0, {}))
            assert pair.converse(body).json()["usage"]["inputTokens"] == 0

    blocked(request(user("Forbidden")))
    assert pair.verdict(request(user("High water?"))) == ("miss", "first-seen", None)
    blocked(request(user("Forbidden")))
    assert pair.verdict(request(user("Low water?"))) == ("hit", None, None)
    assert recall_of(pair, request()).estimates.miss_rate == 0


def test_the_prefix_before_a_changing_last_system_block_is_known_among_other_prompts(pair):
    for turn, persona in enumerate("abab"):
        pair.converse(request(system=[text(2000, persona), {"text": f"It is 9:0{turn}."}]), workload="one")
    recalled = recall_of(pair, request(system=[text(2000, "a"), {"text": "It is 9:09."}]))
    assert (recalled.shape.seen_end, [entry.position for entry in recalled.live]) == (1, [1])


def test_not_worth_caching(pair):
    for _ in range(15):
        pair.converse(request(user(text(3000, str(uuid.uuid4()))), system=()))
        pair.clock.advance(60)
    assert pair.verdict(request(user(text(3000, "last")), system=())) == ("miss", "not-worth-caching", None)
    assert pair.bedrock.received[-1].usage.write == 0


def test_unsupported_model(pair):
    assert pair.verdict(request(), model="meta.llama3-70b-instruct-v1:0") == ("uncacheable", "unsupported-model", None)


def test_caching_off(pair):
    assert pair.verdict(request(), cache="off") == ("miss", "caching-off", None)


def test_a_callers_point_that_comes_too_late(pair):
    bodies = [request(user(MANUAL, question, POINT), system=()) for question in ("Who?", "When?")]
    assert pair.verdict(*bodies, cache="manual") == ("miss", "caching-off", "messages.0.0")


@pytest.mark.parametrize(
    ("order", "expected"),
    [(1, ("hit", None, None)), (-1, ("miss", "system-changed", "system.0"))],
    ids=["last", "first"],
)
def test_a_variable_is_blamed_only_when_it_spoils_the_static_part(pair, order, expected):
    system, examples = [MANUAL, {"text": "Greet {{name}}."}][::order], [user("Ahoy?"), assistant("Ahoy.")]
    pair.first.publish("pilot", system=system, variables=["name"], messages=examples)
    bodies = [request(system=(), promptVariables={"name": {"text": name}}) for name in ("Mina", "Oleg")]
    assert pair.verdict(*bodies, prompt="pilot") == expected


def test_provider_miss(pair):
    pair.converse(request(*chat(1)))
    pair.bedrock.inject(Fault("forget"))
    assert pair.verdict(request(*chat(2))) == ("miss", "provider-miss", None)
    assert pair.verdict(request(*chat(3))) == ("hit", None, None)


def test_a_wide_turn_still_reads_all_that_came_before(pair):
    uses, results = ([make(number) for number in range(15)] for make in (tool_use, tool_result))
    written = pair.converse(request(*chat(2), tools=[MOOR])).json()["usage"]["cacheWriteInputTokens"]
    reply = pair.converse(request(*chat(2), assistant(*uses), user(*results), tools=[MOOR]))
    assert reply.json()["usage"]["cacheReadInputTokens"] == written


def test_the_explanation_says_how_much_was_lost(pair):
    pair.converse(clocked("09:00", *chat(5)))
    record = pair.first.record(pair.converse(clocked("09:01", *chat(6))))
    assert record["lostTokens"] == pytest.approx(9 * 300, rel=0.05)
    assert f"{record['lostTokens']:,} tokens were written again" in record["explanation"]
    assert record["lostUsd"] == pytest.approx(record["lostTokens"] * (3.75 - 0.3) / 1e6)
