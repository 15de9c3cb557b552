"""The client leaves, or the gateway's own parts fail."""

import itertools
import threading
from concurrent.futures import ThreadPoolExecutor

import httpx
import pytest
from botocore.exceptions import ReadTimeoutError
from urllib3.exceptions import ProtocolError

from cachegate.local.emulator import Emulator, Fault
from tests.support.bodies import POINT, points, request, text
from tests.support.gateway import SONNET, serving
from tests.support.sdks import ROUTES, Sdks
from tests.support.teams import WHOLE, eventually

MESSAGES = {"model": SONNET, "max_tokens": 99, "messages": [{"role": "user", "content": "Hello"}]}
STREAMS = [(f"/model/{SONNET}/converse-stream", request()), ("/v1/messages", MESSAGES | {"stream": True})]


def broken(*_, **__):
    raise RuntimeError("a bug")


@pytest.mark.parametrize(("path", "body"), STREAMS, ids=["converse", "messages"])
def test_a_stream_whose_client_left_is_read_to_its_end_and_charged(team, path, body):
    gone = threading.Event()
    team.bedrock.inject(Fault("hang", after=2, until=gone))
    with team.http.stream("POST", path, json=body) as response:
        next(response.iter_raw())
    assert team.http.get("/health").is_success
    gone.set()
    eventually(lambda: team.gateway.metrics[-1:] and team.gateway.metrics[-1]["Team"] == team.name)
    assert team.record(response)["costUsd"] > 0
    team.check_totals(requests=1)


def test_a_buffered_call_whose_client_gave_up_is_charged(team):
    gone = threading.Event()
    team.bedrock.inject(Fault("hang", until=gone))
    with pytest.raises(ReadTimeoutError):
        team.ask("converse", sdks=Sdks(team.url, team.key, timeout=0.2))
    gone.set()
    eventually(lambda: team.gateway.metrics[-1:] and team.gateway.metrics[-1]["Team"] == team.name)
    team.check_totals(requests=1)


@pytest.mark.parametrize("path", [f"/model/{SONNET}/converse", "/v1/messages", "/v1/prompts/tides/versions"])
def test_a_request_that_was_not_sent_whole_goes_nowhere(team, path):
    def half():
        yield b'{"system": [{"text": "Whole as JSON."}], "messages": []}'
        raise ConnectionAbortedError

    with pytest.raises((ConnectionAbortedError, httpx.TransportError)):
        team.http.post(path, content=half(), headers={"content-length": "1000"})
    assert team.get("/v1/prompts")["items"] == team.sent == []
    assert team.totals()["requests"] == 0


@pytest.mark.parametrize(
    "part",
    [
        "cachegate.engine.call.Call.recall",
        "cachegate.engine.decide.Decision.body",
        "cachegate.engine.call.claim",
        "cachegate.engine.call.settle",
        "cachegate.engine.call.Call._to_remember",
    ],
    ids=lambda part: part.rpartition(".")[2],
)
def test_a_bug_in_planning_costs_neither_the_call_nor_its_charge(team, monkeypatch, logged, part):
    monkeypatch.setattr(part, broken)
    for route in ROUTES:
        result = team.ask(route)
        assert (result.error, result.text.endswith(WHOLE)) == (None, True)
        assert team.record(result)["costUsd"] > 0
        assert team.record(result)["degraded"] != part.endswith("remember")
        assert logged[-1]["request_id"] == result.headers["x-cachegate-request-id"]
    team.check_totals(requests=len(ROUTES))


def test_unplanned_a_call_keeps_its_own_points_but_never_loses_its_stored_prompt(team, monkeypatch):
    team.publish("tides", system=[{"text": "Know the tides."}])
    monkeypatch.setattr("cachegate.engine.call.Call.recall", broken)
    assert team.converse(request(system=[text(2000), POINT])).is_success
    assert points(team.gateway.sent) == {"system.0": "5m"}
    monkeypatch.setattr("cachegate.dialects.dialect.Dialect.merge", broken)
    refused = team.converse(request(), prompt="tides")
    assert (refused.status_code, len(team.sent)) == (500, 1)
    assert "a bug" not in refused.text


@pytest.mark.parametrize("part", ["decide.plan", "call.recall"])
def test_a_planner_that_fails_leaves_the_callers_points_in_place(team, monkeypatch, part):
    team.publish("tides", system=[{"text": "Know the tides."}])
    monkeypatch.setattr(f"cachegate.engine.{part}", broken)
    assert team.converse(request(system=[text(2000), POINT])).is_success
    assert points(team.gateway.sent) == {"system.0": "5m"}

    response = team.converse(request(system=[text(2000), POINT]), prompt="tides")
    assert team.gateway.sent["system"][0] == {"text": "Know the tides."}
    assert points(team.gateway.sent) == {"system.0": "5m", "system.1": "5m"}  # The stored prompt has one too.
    assert response.headers["x-cachegate-prompt"] == "tides@1"
    assert team.get(f"/v1/requests/{response.headers['x-cachegate-request-id']}")["degraded"]


def test_failing_metrics_cost_neither_the_call_nor_its_charge(team, monkeypatch):
    monkeypatch.setattr("cachegate.usage.metrics.line", broken)
    assert team.ask("converse").error is team.ask("messages-stream").error is None
    assert team.totals()["requests"] == 2


def test_a_kill_during_publishing_and_streaming_leaves_nothing_that_looks_whole(tmp_path):
    def content(number):
        return [{"text": f"{number} {padding}"}]

    padding, confirmed = "a" * 400_000, []  # Two items a version.

    def publish(server):
        for number in itertools.count(1):
            confirmed.append(server.publish("tides", system=content(number)))

    with Emulator() as bedrock, ThreadPoolExecutor(2) as pool:
        with serving(tmp_path, f"--bedrock={bedrock.url}") as server:
            bedrock.inject(Fault("hang", after=2))
            stream = iter(server.boto3().converse_stream(modelId=SONNET, **request())["stream"])
            next(stream)
            publishing = pool.submit(publish, server)
            eventually(lambda: len(confirmed) >= 3 or publishing.done())
            server.process.kill()
            assert isinstance(publishing.exception(), httpx.TransportError)
            with pytest.raises(ProtocolError):
                list(stream)

        with serving(tmp_path, f"--bedrock={bedrock.url}") as server:
            head = server.get("/v1/prompts/tides")
            assert confirmed[-1] <= head["labels"]["prod"] <= head["latest"] <= confirmed[-1] + 1
            for number in range(1, head["latest"] + 1):
                assert server.get(f"/v1/prompts/tides/versions/{number}")["system"] == content(number)
            assert server.publish("tides", system=[{"text": "Start again."}]) == head["latest"] + 1
            assert server.converse(request(), prompt="tides").is_success
