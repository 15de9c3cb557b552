"""A team's holdout: the share of its conversations that is served as sent."""

import pytest

from cachegate.dialects.converse import CONVERSE
from cachegate.engine.build import read
from cachegate.engine.plan_input import PlanInput, read_options
from cachegate.planning.catalogue import Catalogue
from cachegate.teams import directory, keys
from tests.support.bodies import MANUAL, POINT, assistant, points, request, text, unmarked, user
from tests.support.gateway import SONNET, Client, running

MODEL = Catalogue.load().model(SONNET)


def arm(percent, *messages, conversation=None):
    body = request(*messages)
    options = read_options({}, {}, {"cachegate-conversation": conversation} if conversation else None)
    return read(PlanInput("acme", MODEL, CONVERSE, body, options, holdout=percent), b"key").arm


def test_the_share_is_kept_and_raising_it_only_adds_conversations():
    tenth, fifth = (
        {n for n in range(2000) if arm(percent, user(f"Question {n}")) == "holdout"} for percent in (10, 20)
    )
    assert (len(tenth), len(fifth)) == (pytest.approx(200, abs=40), pytest.approx(400, abs=55))
    assert tenth < fifth


def test_a_conversation_stays_in_its_arm():
    for n in range(20):
        assert arm(50, user(f"Hi {n}")) == arm(50, user(f"Hi {n}", POINT), assistant("Yes?"), user("Help"))
        assert arm(50, user("Hi"), conversation=str(n)) == arm(50, user("Trimmed"), conversation=str(n))


@pytest.fixture(scope="module")
def held_out():
    """A team with half of its conversations held out, and the id of one that is."""
    with running() as gateway:
        registry = gateway.services.tables.registry
        directory.create_team(registry, directory.Team("trial", holdout=50))
        client = Client(gateway.url, keys.create_key(registry, "trial", gateway.clock())[1])
        unplanned = (
            str(n)
            for n in range(40)
            if not client.converse(request(), conversation=str(n)).headers["x-cachegate-points"]
        )
        yield gateway, client, next(unplanned)


def test_the_holdout_is_served_as_sent_whatever_its_options(held_out):
    gateway, client, conversation = held_out
    body = request(user("Some line\n" * 900 + "Who?"), system=[text(2000, "rules"), POINT])
    assert client.converse(body, conversation=conversation, split="auto", ttl="1h").is_success
    assert (points(gateway.sent), unmarked(gateway.sent)) == ({"system.0": "5m"}, unmarked(body))


def test_its_points_are_still_repaired(held_out):
    gateway, client, conversation = held_out
    reply = client.converse(request(user(POINT, "Who?"), system=[MANUAL]), conversation=conversation)
    assert (points(gateway.sent), reply.headers["x-cachegate-repairs"]) == ({"system.0": "5m"}, "point-moved:system.0")


def test_its_misses_are_not_blamed_on_the_caller(held_out):
    _, client, conversation = held_out
    assert client.converse(request(), conversation=conversation).headers["x-cachegate-cause"] == "holdout"
