"""Bedrock goes silent, in front of a gateway that runs as on Lambda."""

import json
import threading
import time

import pytest

from cachegate.hosts import LAMBDA
from cachegate.local.emulator import Fault
from tests.support.gateway import running
from tests.support.sdks import BUFFERED, ROUTES, STREAMED, Sdks, pick
from tests.support.teams import eventually


@pytest.fixture(scope="module")
def shared_gateway():
    with running(host=LAMBDA) as gateway:
        yield gateway


@pytest.fixture
def hang(team):
    over = threading.Event()
    yield lambda after=None: team.bedrock.inject(Fault("hang", after=after, until=over, seconds=20))
    over.set()


@pytest.fixture
def impatient(team, monkeypatch):
    monkeypatch.setattr(team.gateway.services.upstreams.shared[0].client, "silence", 0.3)


@pytest.mark.usefixtures("impatient")
@pytest.mark.parametrize("route", ROUTES)
def test_silence_is_a_timeout_that_no_sdk_retries(team, hang, route):
    hang()
    result = team.ask(route, sdks=Sdks(team.url, team.key, retries=2))
    assert (result.status, result.error) == (408, pick(route, "ModelTimeoutException", "timeout_error"))
    assert ("Stream the call" in result.message, "stream stalled" in result.message) == (
        route in BUFFERED,
        route in STREAMED,
    )
    eventually(lambda: team.sent)
    assert len(team.sent) == 1
    team.check_totals(requests=1, errors=1, unknown=1)


@pytest.mark.parametrize("route", STREAMED)
def test_a_stream_ends_in_an_error_before_lambdas_deadline(team, hang, route):
    hang(after=3)
    context = {"deadline": (time.time() + 11) * 1000}
    result = team.ask(route, headers={"x-amzn-lambda-context": json.dumps(context)})
    assert result.text
    assert result.error == pick(route, "modelStreamErrorException", "timeout_error")
    assert (team.record(result)["status"], len(team.sent)) == (408, 1)
    team.check_totals(requests=1, errors=1, unknown=route == "converse-stream")


def test_with_no_time_left_bedrock_is_not_called(team):
    context = {"deadline": (time.time() + 9) * 1000}
    assert team.ask("converse", headers={"x-amzn-lambda-context": json.dumps(context)}).status == 408
    assert team.sent == []


@pytest.mark.parametrize("route", BUFFERED)
def test_a_buffered_call_has_one_limit_for_all_its_waits(team, route, monkeypatch):
    """API Gateway hears nothing until the reply is whole, however lively Bedrock has been."""
    bedrock, deadlines = team.gateway.services.upstreams.shared[0].client, []
    invoke = bedrock.invoke
    monkeypatch.setattr(bedrock, "invoke", lambda *call: deadlines.append(call[-1]) or invoke(*call))
    team.bedrock.inject(Fault("refuse-points"))
    team.ask(route)
    assert deadlines[0] == deadlines[1] < time.monotonic() + 300
