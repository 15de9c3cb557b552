"""The dry run, the live call and the plug-in run one engine, so they send the same body and refuse the same calls."""

import json
import time
import uuid

import pytest
import time_machine
from hypothesis import given, settings
from hypothesis import strategies as st

import cachegate
from cachegate.bedrock.upstreams import Upstreams
from cachegate.dialects.request import without
from cachegate.gateway.dry_run import planned_call
from cachegate.local.emulator import Emulator, Fault
from cachegate.local.server import loopback_bedrock
from cachegate.plugin import process_engine
from cachegate.teams import directory, keys
from tests.support.bodies import filler
from tests.support.direct import client_of
from tests.support.gateway import SONNET, Client, running

OPTIONS = st.fixed_dictionaries(
    {},
    optional={
        "cachegate-cache": st.sampled_from(["auto", "manual", "off"]),
        "cachegate-ttl": st.sampled_from(["5m", "1h"]),
        "cachegate-split": st.just("auto"),
        "cachegate-hold": st.just("5"),
        "cachegate-normalize": st.just("tools"),
        "cachegate-workload": st.just("tides"),
    },
)
STEPS = st.lists(
    st.fixed_dictionaries(
        {
            "talk": st.integers(0, 2),
            "pause": st.sampled_from([0, 70, 400]),
            "mark": st.sampled_from([None, "5m", "1h"]),
            "clock": st.booleans(),
        }
    ),
    min_size=2,
    max_size=6,
)
ODD_OPTIONS = st.sampled_from(
    [{"cachegate-upstream": name} for name in ("us-west-2", "us-east-1", "eu-west-1")]
    + [{}, {}, {"cachegate-prompt": "absent"}, {"cachegate-ttl": "2h"}]
)


@pytest.fixture(scope="module")
def hosts():
    with (
        time_machine.travel(time.time(), tick=False) as clock,
        Emulator(keep=1) as east,
        Emulator(keep=1) as west,
        Emulator(keep=1) as direct,
    ):
        upstreams = Upstreams.of(loopback_bedrock(east.url), loopback_bedrock(west.url, region="us-west-2"))
        with running(upstreams=upstreams, bedrock=east, clock=time.time) as gateway:
            gateway.emulators, gateway.shift = {"us-east-1": east, "us-west-2": west}, clock.shift
            yield gateway, direct, client_of(direct)


def new_team(gateway, **settings):
    registry, name = gateway.services.tables.registry, f"team-{uuid.uuid4().hex[:12]}"
    directory.create_team(registry, directory.Team(name, **settings))
    team = Client(gateway.url, keys.create_key(registry, name, time.time())[1])
    team.name = name
    return team


def bodies(label, steps, dialect):
    """Three conversations under one system prompt, which may end with a clock."""

    def blocks(words, mark=None):
        if dialect == "converse":
            return [{"text": words}] + [{"cachePoint": {"type": "default", "ttl": mark}}] * bool(mark)
        return [
            {"type": "text", "text": words} | ({"cache_control": {"type": "ephemeral", "ttl": mark}} if mark else {})
        ]

    rules, turns = f"{filler(20, label)}\n" * 80, [0, 0, 0]
    for number, step in enumerate(steps):
        turns[step["talk"]] += 1
        said = [filler(600, f"{label} {step['talk']} {at}") for at in range(2 * turns[step["talk"]] - 1)]
        messages = [{"role": ("user", "assistant")[at % 2], "content": blocks(words)} for at, words in enumerate(said)]
        messages[-1]["content"] = blocks(said[-1], step["mark"])
        body = {"system": blocks(rules + f"It is 9:0{number}." * step["clock"]), "messages": messages}
        yield (
            step["pause"],
            body | ({"anthropic_version": "bedrock-2023-05-31", "max_tokens": 9} if dialect == "invoke" else {}),
        )


def dry_then_live(gateway, team, body, dialect, options, model=SONNET):
    """The body that Bedrock got, once it is known to be the dry run's. None if both refused the call."""
    headers = {f"x-{name}": value for name, value in options.items()}
    answer = team.http.post("/v1/plan", json={"modelId": model, "request": body}, headers=headers)
    if answer.is_success:
        caller = gateway.services.authenticator.authenticate({"x-api-key": team.key}, "invoke")
        dry = planned_call(gateway.services, caller, model, body, headers)
    live = team.http.post(f"/model/{model}/{dialect}", json=body, headers=headers)
    assert live.status_code == answer.status_code
    if not live.is_success:
        assert live.json()["message"] == answer.json()["detail"]
        return None
    upstream = live.headers["x-cachegate-upstream"]
    sent = gateway.emulators[upstream].received[-1]
    assert (dry.body, dry.upstream.name) == (sent.body, upstream)
    assert answer.json()["points"] == live.headers["x-cachegate-points"]
    return sent.json


@settings(max_examples=20)
@given(steps=STEPS, options=OPTIONS, dialect=st.sampled_from(["converse", "invoke"]))
def test_all_three_send_the_same_body(hosts, steps, options, dialect):
    gateway, direct, client = hosts
    process_engine.cache_clear()
    team, cache = new_team(gateway), cachegate.attach(client)
    try:
        for pause, body in bodies(team.name, steps, dialect):
            gateway.shift(pause)
            sent = dry_then_live(gateway, team, body, dialect, options)
            if dialect == "converse":
                client.converse(modelId=SONNET, **body, **({"requestMetadata": options} if options else {}))
            else:
                client.invoke_model(modelId=SONNET, body=json.dumps(body), requestMetadata=json.dumps(options))
            assert direct.received[-1].json == without(sent, "requestMetadata")
    finally:
        cache.detach()


@settings(max_examples=20)
@given(steps=STEPS, options=OPTIONS, odd=st.lists(ODD_OPTIONS, min_size=6, max_size=6), data=st.data())
def test_a_dry_run_follows_the_holdout_the_upstreams_and_the_refusals(hosts, steps, options, odd, data):
    gateway, *_ = hosts
    team = new_team(gateway, holdout=50, limits=directory.Limits(models=("*sonnet*",)))
    for (pause, body), more in zip(bodies(team.name, steps, "converse"), odd, strict=False):
        gateway.shift(pause)
        model = data.draw(st.sampled_from([SONNET] * 5 + ["us.amazon.nova-2-lite-v1:0"]))
        sent = dry_then_live(gateway, team, body, "converse", options | more, model)
        is_wrong = model != SONNET or bool({"eu-west-1", "absent", "2h"} & set(more.values()))
        assert (sent is None) == is_wrong


def test_after_a_failover_the_dry_run_plans_for_the_upstream_that_has_the_conversation(hosts):
    gateway, *_ = hosts
    team, step = new_team(gateway), {"talk": 0, "pause": 0, "mark": None, "clock": False}
    (_, first), (_, second) = bodies(team.name, [step, step], "converse")
    gateway.emulators["us-east-1"].inject(Fault("throttle"))
    assert team.converse(first).headers["x-cachegate-upstream"] == "us-west-2"
    assert dry_then_live(gateway, team, second, "converse", {}) == gateway.emulators["us-west-2"].received[-1].json
