"""A gateway in front of several emulators, each with a cache and a bill of its own."""

import socket
import time
from concurrent.futures import ThreadPoolExecutor
from itertools import product
from types import SimpleNamespace

import pytest

from cachegate.bedrock.call_errors import CallError
from cachegate.gateway import failover
from cachegate.local.emulator import Emulator, Fault
from cachegate.planning.recall import Recall
from tests.support.bodies import assistant, chat, points, request, text, user
from tests.support.gateway import SONNET, in_front_of, running, serving

EAST, WEST, MILAN = "us-east-1", "us-west-2", "eu-south-1"
THROTTLE = Fault("throttle")


@pytest.fixture(scope="module")
def shared():
    with in_front_of(EAST, MILAN, WEST, silence=1) as gateway:
        yield gateway


@pytest.fixture
def three(shared):
    """`asked()` says how many requests each of the three has had in this test."""
    shared.clock.advance(2 * 86400)
    before = [len(one.received) for one in shared.emulators]
    shared.asked = lambda: [len(one.received) - n for one, n in zip(shared.emulators, before, strict=True)]
    return shared


@pytest.fixture
def two():
    """A gateway that has learned nothing from other tests' traffic."""
    with in_front_of(EAST, MILAN) as gateway:
        yield gateway


def served(reply):
    return reply.headers["x-cachegate-upstream"], reply.headers.get("x-cachegate-cause")


@pytest.mark.parametrize("operation", ["converse", "converse-stream"])
@pytest.mark.parametrize("kind", ["throttle", "internal-error", "unavailable"])
def test_a_throttle_or_a_5xx_goes_to_the_next_upstream(three, kind, operation):
    three.emulators[0].inject(Fault(kind))
    reply = three.converse(request(), operation=operation)
    assert (reply.status_code, served(reply)[0], three.asked()) == (200, MILAN, [1, 1, 0])
    assert three.emulators[1].received[-1].body == three.emulators[0].received[-1].body
    assert f"/{MILAN}/bedrock/" in three.emulators[1].received[-1].headers["authorization"]


@pytest.mark.parametrize(
    ("fault", "operation"),
    [
        (Fault("hang", seconds=3), "converse"),
        (Fault("unavailable", status=408), "converse"),
        (Fault("unavailable", status=504), "converse"),
        (Fault("unavailable", status=424), "converse"),
        (Fault("unavailable", status=400), "converse"),
        (Fault("unavailable", status=403), "converse"),
        (Fault("cut"), "converse"),
        (Fault("cut", after=2), "converse-stream"),
        (Fault("stream-error", after=1, status=429), "converse-stream"),
        (Fault("stream-error", after=0, status=400), "converse-stream"),
    ],
    ids=lambda value: getattr(value, "status", None) or getattr(value, "kind", value),
)
def test_nothing_is_sent_again_after_a_timeout_a_first_byte_or_a_refusal(three, fault, operation):
    three.emulators[0].inject(fault)
    reply = three.converse(request(), operation=operation)
    assert (three.record(reply)["status"] != 200, three.asked()) == (True, [1, 0, 0])


def test_a_failed_connection_moves_on_and_a_slow_one_is_then_tried_last(monkeypatch):
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        with in_front_of(EAST, WEST, urls={EAST: f"http://127.0.0.1:{closed.getsockname()[1]}"}) as gateway:

            def failovers(question):
                reply = gateway.converse(request(user(question)))
                assert (reply.status_code, served(reply)[0]) == (200, WEST)
                return gateway.record(reply)["failovers"]

            refused = [f"{EAST}:ServiceUnavailableException"]
            assert [failovers("One"), failovers("Two")] == [refused, refused]
            monkeypatch.setattr(failover, "_SLOW_SECONDS", 0)
            assert [failovers("Three"), failovers("Four")] == [refused, []]
            gateway.clock.advance(31)
            assert failovers("Five") == refused


def test_when_all_fail_the_caller_gets_the_error_that_is_worth_retrying_and_one_record(three):
    not_offered = Fault("unavailable", status=400, message="The provided model identifier is invalid.")
    for emulator, fault in zip(three.emulators, [THROTTLE, not_offered, Fault("unavailable", status=403)], strict=True):
        emulator.inject(fault)
    lines = len(three.metrics)
    reply = three.converse(request())
    assert (reply.status_code, three.asked(), len(three.metrics) - lines) == (429, [1, 1, 1], 1)
    record = three.record(reply)
    assert record["upstream"] == EAST
    assert record["failovers"] == [f"{MILAN}:ValidationException", f"{WEST}:AccessDeniedException"]


def test_a_call_that_cannot_be_planned_again_still_moves(three, monkeypatch):
    monkeypatch.setattr(Recall, "on", None)
    three.emulators[0].inject(THROTTLE)
    record = three.record(three.converse(request()))
    assert (record["status"], record["upstream"], record["degraded"]) == (200, MILAN, True)


def test_points_that_the_next_upstream_rejects_are_taken_off_there(three):
    three.emulators[0].inject(THROTTLE)
    three.emulators[1].inject(Fault("refuse-points"))
    assert three.converse(request(), workload="rejected").status_code == 200
    assert (three.asked(), points(three.emulators[1].received[-1].json)) == ([1, 2, 0], {})


def test_a_conversation_stays_where_its_prefix_is_and_a_move_has_its_own_cause(two):
    def turn(number, label="long"):
        return served(two.converse(request(*chat(number, label))))

    assert [turn(1), turn(2)] == [(EAST, "first-seen"), (EAST, None)]
    two.emulators[0].inject(THROTTLE)
    assert [turn(3), turn(4), turn(5)] == [(MILAN, "upstream-changed"), (MILAN, None), (MILAN, None)]
    assert turn(1, "new") == (EAST, None), "a new conversation goes by preference, and reads the head there"
    two.emulators[1].inject(THROTTLE)
    assert [turn(6), turn(7)] == [(EAST, "upstream-changed"), (EAST, None)]
    two.emulators[0].inject(THROTTLE)
    turn(8)
    two.clock.advance(3700)
    assert turn(9) == (EAST, "expired")


def test_a_call_that_moves_back_is_planned_for_the_entry_that_it_left_there(two):
    """That entry is further back than Bedrock looks, so only a point placed for it can read it."""
    two.converse(request(*chat(1, tokens=2000)))
    left = two.emulators[0].received[-1].usage.write
    two.emulators[0].inject(THROTTLE)
    history = [*chat(1, tokens=2000), assistant("Yes?"), user(*(text(40, f"note {n}") for n in range(30)))]
    assert served(two.converse(request(*history)))[0] == MILAN
    history += [assistant("Go on."), user("That is all.")]
    two.emulators[1].inject(THROTTLE)
    assert served(two.converse(request(*history))) == (EAST, "upstream-changed")
    assert two.emulators[0].received[-1].usage.read == left


def test_another_instance_knows_where_a_conversation_is(two):
    two.emulators[0].inject(THROTTLE)
    two.converse(request(*chat(1)))
    with running(upstreams=two.services.upstreams, clock=two.clock, tables=two.services.tables) as other:
        assert served(other.converse(request(*chat(2)))) == (MILAN, None)


def test_calls_that_hold_follow_a_writer_that_has_moved():
    with in_front_of(EAST, WEST, first_byte_delay=0.3) as gateway, ThreadPoolExecutor(4) as pool:
        gateway.emulators[0].inject_at_random({THROTTLE: 1})
        began = time.monotonic()
        replies = list(pool.map(lambda n: gateway.converse(request(user(f"Question {n}")), hold="30"), range(4)))
        assert [reply.status_code for reply in replies] == [200] * 4
        assert sorted(one.usage.read > 0 for one in gateway.emulators[1].received) == [False, True, True, True]
        assert time.monotonic() - began < 25, "nobody waited out a claim that was left behind"


@pytest.mark.parametrize(
    ("model", "fields", "asked"),
    [
        ("us.anthropic.claude-sonnet-4-6", {}, [1, 0, 1]),
        ("eu.anthropic.claude-sonnet-4-6", {}, [0, 1, 0]),
        ("amazon.nova-lite-v1:0", {}, [1, 0, 0]),
        (f"arn:aws:bedrock:{WEST}:111122223333:inference-profile/{SONNET}", {}, [0, 0, 1]),
        (SONNET, {"guardrailConfig": {"guardrailIdentifier": "gr1", "guardrailVersion": "1"}}, [1, 0, 0]),
        (SONNET, {"system": [{"text": 'Say "guardrailIdentifier": "gr1".'}]}, [1, 1, 1]),
    ],
)
def test_a_call_never_leaves_its_geography_nor_the_resources_that_it_names(three, model, fields, asked):
    for emulator in three.emulators:
        emulator.inject_at_random({THROTTLE: 1})
    try:
        assert (three.converse(request() | fields, model).status_code, three.asked()) == (429, asked)
    finally:
        for emulator in three.emulators:
            emulator.inject_at_random({})


def test_a_guardrail_in_a_header_keeps_its_call_too(three):
    body = {"anthropic_version": "bedrock-2023-05-31", "max_tokens": 9, "messages": [{"role": "user", "content": "Hi"}]}
    guardrail = f"arn:aws:bedrock:{WEST}:111122223333:guardrail/gr1"
    headers = {"x-amzn-bedrock-guardrailidentifier": guardrail, "x-amzn-bedrock-guardrailversion": "1"}
    three.http.post(f"/model/{SONNET}/invoke", json=body, headers=headers)
    three.http.post(f"/guardrail/{guardrail.replace('/', '%2F')}/version/1/apply", json={})
    assert three.asked() == [0, 0, 2]


def test_counting_tokens_keeps_to_the_geography(three):
    body = {"input": {"converse": request()}}
    assert three.converse(body, "eu.anthropic.claude-sonnet-4-6", "count-tokens").json()["inputTokens"] > 0
    assert three.asked() == [0, 1, 0]


@pytest.mark.parametrize(
    ("statuses", "expected"),
    [([429, 403, 200], 200), ([429, 503, 404], 429), ([403], 403), ([429, 400], 400), ([504], 504)],
)
def test_a_look_up_moves_on_as_a_model_call_does(three, statuses, expected):
    replies = [SimpleNamespace(status=status, headers={}, read=bytes, unknown_attempts=0) for status in statuses]
    try:
        outcome = failover.look_up(three.services.upstreams.shared, lambda _: replies.pop(0))
    except CallError as error:
        outcome = error
    assert (outcome.status, replies) == (expected, [])


def test_a_call_can_name_its_upstream_but_only_within_its_geography(three):
    assert served(three.converse(request(), upstream=WEST))[0] == WEST
    refused = three.converse(request(), "us.anthropic.claude-sonnet-4-6", upstream=MILAN)
    assert (refused.status_code, three.asked()) == (400, [0, 0, 1])
    assert refused.json()["message"].endswith(f"only by {EAST}, {WEST}.")


def test_the_price_and_the_record_are_those_of_the_upstream_that_answered():
    with in_front_of("eu-central-1", MILAN) as gateway:
        gateway.emulators[0].inject(THROTTLE)
        record = gateway.record(gateway.converse(request(system=[text(10)]), "eu.amazon.nova-pro-v1:0"))
        usage = gateway.emulators[1].received[-1].usage
    assert record["costUsd"] == pytest.approx((usage.input * 1.28 + usage.output * 5.21) / 1e6)
    assert (record["upstream"], record["failovers"]) == (MILAN, ["eu-central-1:ThrottlingException"])


def test_one_upstream_adds_no_header(gateway):
    assert not [name for name in gateway.converse(request()).headers if "upstream" in name]


def test_with_the_first_throttling_half_all_succeed_and_cost_less_than_trying_each_in_turn():
    calls = [request(*chat(turn, f"chat {n}")) for turn, n in product(range(1, 9), range(5))]
    with in_front_of(EAST, WEST) as gateway:
        gateway.emulators[0].inject_at_random({THROTTLE: 0.5})
        assert {gateway.converse(body).status_code for body in calls} == {200}
        [totals] = gateway.get("/v1/usage", by="team")["items"]
        bills = [emulator.billed.usd for emulator in gateway.emulators]
    assert (totals["requests"], totals["errors"], min(bills) > 0) == (len(calls), 0, True)
    assert totals["costUsd"] == pytest.approx(sum(bills), abs=1e-8)

    with running() as first, running() as second:
        first.bedrock.inject_at_random({THROTTLE: 0.5})
        assert all(first.converse(body).is_success or second.converse(body).is_success for body in calls)
        assert sum(bills) < first.bedrock.billed.usd + second.bedrock.billed.usd


def test_serve_takes_several_urls(tmp_path):
    with Emulator() as one, Emulator() as two, serving(tmp_path, "--bedrock", one.url, "--bedrock", two.url) as server:
        one.inject(THROTTLE)
        turns = [served(server.converse(request(*chat(turn)))) for turn in (1, 2)]
        assert (turns, one.billed.usd) == ([(f"{EAST}/2", "first-seen"), (f"{EAST}/2", None)], 0)
