"""Which version of a stored prompt a conversation gets, on two instances, as labels move and tables fail."""

import threading
import zlib
from contextlib import ExitStack
from types import SimpleNamespace

import pytest

from cachegate import background
from cachegate.local import sqlite
from cachegate.memory.pins import Conversation
from cachegate.storage.table import Tables
from tests.support.bodies import request, user
from tests.support.gateway import SONNET, Clock, running
from tests.support.tables import Watched

BINDS_THINKING = "global.anthropic.claude-sonnet-5-5"


@pytest.fixture(scope="module")
def site():
    clock = Clock()
    tables = Tables(*map(Watched, sqlite.open_tables(None, clock)))
    with ExitStack() as stack:
        one = stack.enter_context(running(tables=tables, clock=clock, remote_tables=True))
        two = stack.enter_context(running(tables=tables, clock=clock, remote_tables=True, bedrock=one.bedrock))
        yield SimpleNamespace(instances=(one, two), clock=clock, **tables._asdict())


class Pilot:
    """A prompt with two versions, and `prod` on the first."""

    def __init__(self, site, name):
        self.site, self.name = site, name
        site.instances[0].publish(name, system=[{"text": "First"}])
        site.instances[0].publish(name, label=None, system=[{"text": "Second"}])

    def promote(self, version, percent=None, wait=60, **more):
        body = {"canary": {"version": version, "percent": percent}} if percent else {"version": version}
        self.site.instances[0].http.put(f"/v1/prompts/{self.name}/labels/prod", json=body | more).raise_for_status()
        self.site.clock.advance(wait)

    def ask(self, messages, instance=0, question="And then?", thinks=False, **options):
        """Adds the exchange to `messages`, and returns the version that was served."""
        messages.append(user(question))
        fields = {"additionalModelRequestFields": {"thinking": {"type": "adaptive"}}} if thinks else {}
        body, model = request(*messages, system=(), **fields), BINDS_THINKING if thinks else SONNET
        reply = self.site.instances[instance].converse(body, model, prompt=self.name, **options).raise_for_status()
        messages.append(reply.json()["output"]["message"])
        if self.site.activity.open.is_set() and self.site.registry.open.is_set():
            background.settle(5)
        return int(reply.headers["x-cachegate-prompt"].partition("@")[2])


@pytest.fixture
def pilot(site, request):
    """The name goes into the hash that splits the traffic, so it is the same on every run."""
    yield Pilot(site, f"pilot-{zlib.crc32(request.node.name.encode())}")
    for table in (site.registry, site.activity):
        table.down = False
        table.open.set()


def delay(table):
    """Past a call's usual wait, and well within the longer one."""
    table.open.clear()
    threading.Timer(0.4, table.open.set).start()


def named(has_id, number=0):
    return {"conversation": f"user-{number}"} if has_id else {}


with_and_without_an_id = pytest.mark.parametrize("has_id", [True, False], ids=["id", "no id"])


@with_and_without_an_id
def test_a_tenth_of_conversations_fall_below_the_tenth_percentile_and_each_canary_draws_its_own(has_id):
    conversations = [
        Conversation(b"secret", "pilot@prod", f"user-{n}" if has_id else None, b"", b"%d" % (not has_id and n), [], [])
        for n in range(2000)
    ]
    second, third = ({n for n, each in enumerate(conversations) if each.percentile(canary) < 10} for canary in (2, 3))
    assert 160 <= len(second) <= 240
    assert len(second & third) < 50


@with_and_without_an_id
def test_conversations_keep_their_side_when_the_share_rises_and_the_canary_ends(pilot, has_id):
    histories = [[] for _ in range(8)]

    def turn(instance):
        return [pilot.ask(each, instance, f"Question {n}", **named(has_id, n)) for n, each in enumerate(histories)]

    pilot.promote(2, 50)
    first = turn(0)
    assert set(first) == {1, 2}
    pilot.promote(2, 99)
    assert turn(1) == first
    pilot.promote(1)
    assert turn(0) == first
    histories = [[] for _ in histories]
    assert set(turn(1)) == {1}


def test_a_first_turn_follows_the_label_though_its_id_was_used_before(pilot):
    earlier, later = [], []
    assert pilot.ask(earlier, 0, "Book a cabin.", conversation="mina") == 1
    pilot.promote(2)
    assert pilot.ask(later, 1, "Cancel my ticket.", conversation="mina") == 2
    assert [pilot.ask(later, 0, conversation="mina"), pilot.ask(earlier, 1, conversation="mina")] == [2, 1]


def test_a_first_turn_that_fails_still_ends_its_ids_earlier_conversation(pilot, site):
    history = []
    pilot.ask(history, conversation="mina")
    pilot.promote(2)
    refused = request(system=(), inferenceConfig={"maxTokens": -1})
    assert site.instances[0].converse(refused, prompt=pilot.name, conversation="mina").status_code == 400
    assert pilot.ask([user("Hello"), {"role": "assistant", "content": [{"text": "Hel"}]}], conversation="mina") == 2


def test_an_instance_that_wakes_after_an_hour_waits_for_the_label(pilot, site):
    pilot.promote(2)
    assert pilot.ask([], 1) == 2
    pilot.promote(1, wait=3600)
    delay(site.registry)
    assert pilot.ask([], 1) == 1


@pytest.mark.parametrize(("thinks", "afterwards"), [(False, 1), (True, 2)])
def test_a_label_that_could_not_be_checked_holds_only_a_conversation_that_thinks(pilot, site, thinks, afterwards):
    pilot.promote(2)
    pilot.ask([], 1)
    pilot.promote(1, wait=3600)
    site.registry.down, history = True, []
    assert pilot.ask(history, 1, thinks=thinks) == 2
    site.registry.down = False
    assert pilot.ask(history, 0, thinks=thinks) == afterwards


@with_and_without_an_id
def test_a_slow_table_does_not_switch_a_conversation_that_thinks(pilot, site, has_id):
    history = []
    pilot.ask(history, 0, thinks=True, **named(has_id))
    pilot.promote(2)
    delay(site.activity)
    assert pilot.ask(history, 1, thinks=True, **named(has_id)) == 1


@with_and_without_an_id
def test_an_outage_moves_a_conversation_only_on_another_instance_and_only_while_it_lasts(pilot, site, has_id):
    history = []
    pilot.ask(history, 0, **named(has_id))
    pilot.promote(2)
    site.activity.down = True
    assert [pilot.ask(history, instance, **named(has_id)) for instance in (0, 1)] == [1, 2]
    site.activity.down = False
    assert pilot.ask(history, 1, **named(has_id)) == 1


def test_a_failing_planner_does_not_switch_a_conversation(pilot, monkeypatch):
    history = []
    pilot.ask(history, 0, thinks=True)
    pilot.promote(2)
    monkeypatch.setattr("cachegate.engine.decide.plan", None)
    assert pilot.ask(history, 1, thinks=True) == 1


def test_a_canary_that_needs_a_new_variable_gets_the_errors_and_spares_conversations_under_way(pilot, site):
    gateway, history = site.instances[0], []
    pilot.ask(history)
    version = gateway.publish(pilot.name, label=None, system=[{"text": "{{name}}"}], variables=["name"])
    pilot.promote(version, 99, force=True)
    assert pilot.ask(history) == 1
    refused = [gateway.converse(request(user(question), system=()), prompt=pilot.name) for question in "ab"]
    background.settle(5)
    errors = {row["key"]: row["errors"] for row in gateway.get("/v1/usage", prompt=pilot.name)["items"]}
    assert errors == {f"{pilot.name}@1": 0, f"{pilot.name}@3": sum(reply.status_code == 400 for reply in refused)}
