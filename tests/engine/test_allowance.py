"""A workload costs little more than as sent, however fast its calls come and on however many instances."""

import uuid
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from dataclasses import replace

import pytest

from benchmarks.placement import misleading, traffic
from cachegate.advice.logs import Logged
from cachegate.advice.replay import AS_SENT, CACHEGATE, Replay
from cachegate.local import sqlite
from cachegate.local.emulator import Fault
from cachegate.planning.catalogue import Catalogue
from cachegate.storage.table import Add, Tables
from tests.support.bodies import POINT, assistant, chat, request, text, user
from tests.support.gateway import Clock, running
from tests.support.tables import Watched
from tests.support.teams import Team

CATALOGUE = Catalogue.load()


def document(tokens=2000):
    return {"text": uuid.uuid4().hex.translate(str.maketrans("0123456789", "ghijklmnop")).ljust(round(tokens * 4.4))}


def backfill(count, start=0, *mark):
    bodies = (request(user(document(), *mark), system=()) for _ in range(count))
    return [Logged(start + number / 10, "team", traffic.MODEL, body, number) for number, body in enumerate(bodies)]


def chats(count, start, every, *mark):
    log = []
    for number in range(count):
        messages = [user(document())]
        for turn in range(4):
            marked = [*messages[:-1], user(*messages[-1]["content"], *mark)]
            log.append(
                Logged(start + number * every + 20 * turn, "team", traffic.MODEL, request(*marked, system=()), 0)
            )
            messages = [*messages, assistant("Yes."), user(document(50))]
    return sorted(log, key=lambda call: call.time)


def last_phase(*phases, miss_rate=0):
    """What the last of these logs costs, as a multiple of its cost as sent."""
    replay = Replay(CATALOGUE, miss_rate, peers=False)
    for phase in phases:
        before = [replay.bills[name].units for name in (CACHEGATE, AS_SENT)]
        for call in phase:
            replay.feed(call)
    return (replay.bills[CACHEGATE].units - before[0]) / (replay.bills[AS_SENT].units - before[1])


@pytest.mark.parametrize("seed", range(1000, 1008))
def test_traffic_that_is_made_to_mislead_costs_at_most_three_percent_more(seed):
    assert last_phase(misleading.log(seed)[1]) <= 1.03


def test_one_call_far_larger_than_the_rest_is_not_written_for_an_hour():
    def call(time, head):
        return Logged(time, "team", traffic.MODEL, request(user("Hello."), system=[head]), 0)

    replay = Replay(CATALOGUE, 0, False, 0, {"cachegate-workload": "tenants"})
    heads = [document() for _ in range(20)]
    for time, number in sorted((number * 200 + turn * 610, number) for number in range(20) for turn in range(5)):
        replay.feed(call(time, heads[number]))  # Each head comes back after pauses, so an hour is learned.
    usual, outsized = (replay.feed(call(6300, document(tokens))).usage for tokens in (2000, 100_000))
    assert usual.write_1h > 0
    assert outsized.write_1h == 0


def test_a_good_record_does_not_let_a_batch_lose_more():
    assert last_phase(chats(60, 0, 10), backfill(200, 1000)) <= 1.03


def test_a_batch_does_not_keep_later_chats_from_being_cached():
    """At worst, a chat's second turn writes and the other two read: (1 + 1.28 + 0.13 + 0.14) / 4.15 = 0.61."""
    assert last_phase(backfill(200), chats(20, 30, 5)) <= 0.65


@pytest.mark.parametrize("tokens", [20_000, 60_000, 100_000, 150_000])
@pytest.mark.parametrize("tiny_calls", [0, 50])
def test_a_large_write_that_is_never_read_does_not_keep_smaller_chats_from_being_cached(tokens, tiny_calls):
    first = [request(user(document(tokens)), system=()), *[request(user("Hello."), system=())] * tiny_calls]
    log = [Logged(number, "team", traffic.MODEL, body, 0) for number, body in enumerate(first)]
    assert last_phase(log, chats(20, 60, 5)) <= 0.7


def test_the_callers_writes_are_left_out_only_as_far_as_savings_cover_their_return():
    quiet = [replace(call, time=call.time * 300) for call in backfill(30, 0, POINT)]
    assert last_phase(quiet) < 1
    assert last_phase(quiet + chats(50, 1000, 0.1, POINT)) <= 1.03


def test_a_cache_that_never_hits_stops_being_written():
    log = [Logged(number, "team", traffic.MODEL, request(user(f"Number {number}?")), 0) for number in range(200)]
    assert last_phase(log, miss_rate=1) <= 1.03


@pytest.fixture(scope="module")
def instances():
    clock = Clock()
    store = sqlite.open_tables(None, clock)
    tables = Tables(store.registry, Watched(store.activity))
    with ExitStack() as stack:
        first = stack.enter_context(running(tables=tables, clock=clock))
        yield [first, *(stack.enter_context(running(tables=tables, bedrock=first.bedrock, clock=clock)) for _ in "abc")]


@pytest.fixture
def team(instances):
    with Team(instances[0]) as team, ThreadPoolExecutor(10) as pool:
        team.activity, unread = instances[0].services.tables.activity, team.bedrock.unread_premium

        def send(number, body):
            url = f"{instances[number % 4].url}/model/{traffic.MODEL}/converse"
            return team.http.post(url, json=body).raise_for_status()

        team.at_once = lambda bodies: list(pool.map(send, range(len(bodies)), bodies))
        team.unread_premium = lambda: team.bedrock.unread_premium - unread
        yield team
        team.activity.down = False


def writes(replies):
    return sum(bool(reply.json()["usage"].get("cacheWriteInputTokens")) for reply in replies)


@pytest.mark.parametrize("place", ["message", "system"])
def test_instances_share_one_allowance_and_the_waste_is_bedrocks(team, place):
    """A document in the system prompt makes each call look like a new workload."""
    documents = [document() for _ in range(50)]
    bodies = [request(user(one), system=()) if place == "message" else request(system=[one]) for one in documents]
    replies = team.at_once(bodies)
    assert 14 <= writes(replies) <= 15
    assert place == "system" or "have not been read yet" in team.record(replies[-1])["explanation"]
    assert team.totals()["wastedUsd"] == pytest.approx(team.unread_premium(), rel=0.01)


def test_a_write_is_no_waste_once_it_is_read_by_however_many(team):
    read, unread = document(), document()
    team.at_once([request(user(one, "Who?"), system=()) for one in (read, unread)])
    team.at_once([request(user(read, f"Item {number}?"), system=()) for number in range(10)])
    assert team.totals()["wastedUsd"] == pytest.approx(team.unread_premium(), rel=0.02)
    assert team.unread_premium() == pytest.approx(2000 * 0.75 / 1e6, rel=0.1)


@pytest.mark.parametrize(("fault", "is_billed"), [(Fault("cut"), True), (Fault("throttle"), False)])
def test_failed_calls_use_the_allowance_only_if_they_may_have_been_billed(team, fault, is_billed):
    for _ in range(15):
        team.bedrock.inject(fault)
        assert team.converse(request(user(document()), system=())).is_error
    assert writes([team.converse(request(user(document()), system=()))]) == (not is_billed)


def test_while_the_table_is_down_each_instance_keeps_to_the_allowance_by_itself(team):
    team.activity.down = True
    replies = [team.converse(request(user(document()), system=())).raise_for_status() for _ in range(30)]
    assert writes(replies) == 14


def test_a_warm_turn_makes_one_read_and_one_round_of_writes(team):
    for turns in (1, 2, 3):
        team.activity.calls.clear()
        team.converse(request(*chat(turns, team.name), system=[text(3000, team.name)])).raise_for_status()
    assert [method for method, _ in team.activity.calls] == ["get", "write"]
    assert not any(isinstance(write, Add) and write.within for write in team.activity.calls[1][1])
