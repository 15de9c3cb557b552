"""The planner from a cold start, on traffic that rewards or misleads one which learns. Costs are simulated."""

from dataclasses import replace

import pytest

from benchmarks.placement import traffic
from cachegate.advice.logs import Logged
from cachegate.advice.replay import AS_SENT, CACHEGATE, FLOOR, Replay
from cachegate.planning.catalogue import Catalogue
from tests.support.bodies import HOUR, POINT, chat, request, text, user

FIXED = "Strands, 5m"
CATALOGUE = Catalogue.load()


def replayed(log, **settings):
    replay = Replay(CATALOGUE, **settings)
    return replay, [replay.feed(logged) for logged in log]


@pytest.mark.parametrize(
    ("shape", "miss_rate"),
    [
        ("burst", 0),
        ("burst_that_never_returns", 0),
        ("one_shot_then_chat", 0),
        ("steady_chat", 0.1),
        ("rare_pauses", 0),
    ],
)
def test_it_is_not_misled(shape, miss_rate):
    replay, _ = replayed(traffic.log(shape, seed=7), miss_rate=miss_rate)
    assert replay.share(CACHEGATE) <= 1.08 * replay.share(FIXED)


@pytest.mark.parametrize(
    "shape", ["reminder_on_each_turn", "examples_then_item", "document_in_system", "profile_in_system"]
)
def test_it_nears_the_floor_where_the_fixed_rule_does_not(shape):
    replay, _ = replayed(traffic.log(shape, seed=7))
    assert replay.share(CACHEGATE) <= 1.08 * replay.share(FLOOR) < replay.share(FIXED)
    assert not replay.causes["provider-miss"]


def test_it_moves_to_an_hour_when_conversations_pause():
    _, steps = replayed(traffic.log("slow_chat_on_a_busy_head", seed=7)[:600], peers=False)
    assert [{point.ttl for point in step.decision.plan.points} for step in (steps[0], steps[-1])] == [{"5m"}, {"1h"}]


def test_a_new_tenant_starts_from_what_the_others_have_shown():
    log = traffic.log("many_quiet_tenants", seed=7)[:200]
    newcomer = replace(log[-1], body=request(system=[text(3000, "a new tenant")]))
    _, steps = replayed([*log, newcomer], peers=False)
    assert [step.decision.plan.points[0].ttl for step in (steps[0], steps[-1])] == ["5m", "1h"]


def test_a_document_that_no_point_can_follow_stops_being_written():
    notes = {"document": {"format": "txt", "name": "notes", "source": {"bytes": "bm90ZXMg" * 3000}}}
    bodies = (request(user(notes, f"What of item {number}?")) for number in range(100))
    _, steps = replayed([Logged(10 * n, "team", traffic.MODEL, body, n) for n, body in enumerate(bodies)], peers=False)
    assert (steps[1].usage.write > 4000, steps[-1].usage.write) == (True, 0)
    assert (steps[-1].diagnosis.place, "text block" in steps[-1].diagnosis.fix) == ("messages.0.0", True)


def test_first_calls_are_still_cached_when_they_lead_to_more():
    replay, _ = replayed(traffic.log("chat_on_a_document_in_system", seed=7)[:300])
    assert replay.share(CACHEGATE) <= 1.01 * replay.share(FIXED)


def test_a_free_write_is_neither_declined_nor_preferred_to_a_read():
    log = [replace(logged, model_id="us.amazon.nova-pro-v1:0") for logged in traffic.log("examples_then_item")[:200]]
    replay, steps = replayed(log)
    assert not any(step.decision.plan.declined for step in steps)
    assert (all(step.usage.read for step in steps[2:]), replay.share(FLOOR)) == (True, 0)
    assert replay.bills[CACHEGATE].units < replay.bills[FIXED].units


def test_a_nova_chat_keeps_reading_once_it_outgrows_the_cap():
    log = [
        Logged(turn, "team", "us.amazon.nova-pro-v1:0", request(*chat(turn, tokens=1500)), 0) for turn in range(1, 14)
    ]
    replay, steps = replayed(log, peers=False)
    reads = [step.usage.read for step in steps]
    assert (reads == sorted(reads), reads[-1] > 18_000, replay.causes["provider-miss"]) == (True, True, 0)


@pytest.mark.parametrize(("shape", "mark", "pace"), [("examples_then_item", POINT, 1), ("steady_chat", HOUR, 40)])
def test_a_callers_point_is_kept_until_it_is_seen_to_waste_money(shape, mark, pace):
    """Overruling it is paid for out of savings, which takes hours for a 1h point. So there new chats come slowly."""

    def marked(body):
        *history, last = body["messages"]
        return body | {"messages": [*history, last | {"content": [*last["content"], mark]}]}

    log, starts = traffic.log(shape)[:400], {}
    for logged in log:
        starts.setdefault(str(logged.body["messages"][0]), logged.time - log[0].time)
    delays = (starts[str(logged.body["messages"][0])] * (pace - 1) for logged in log)
    log = [replace(one, body=marked(one.body), time=one.time + delay) for one, delay in zip(log, delays, strict=True)]
    replay, steps = replayed(sorted(log, key=lambda one: one.time), peers=False)
    assert not steps[0].decision.repairs
    overruled = "point-dropped" if mark is POINT else "ttl-changed"
    assert sum([repair.code for repair in step.decision.repairs] == [overruled] for step in steps[-50:]) >= 25
    assert replay.share(CACHEGATE) < replay.share(AS_SENT)
