"""Bedrock goes wrong: what each SDK makes of it, how often the call was sent, and what was recorded."""

import threading
from concurrent.futures import ThreadPoolExecutor

import anthropic
import pytest

from cachegate.jsontext import dumps
from cachegate.local.emulator import Fault
from tests.support.bodies import request
from tests.support.gateway import SONNET
from tests.support.sdks import BUFFERED, ROUTES, STREAMED, Sdks, pick
from tests.support.teams import WHOLE, Team, eventually

LLAMA = "us.meta.llama3-3-70b-instruct-v1:0"


def marked(sent):
    return b"cachePoint" in sent.body or b"cache_control" in sent.body


@pytest.mark.parametrize("route", ROUTES)
def test_an_error_is_relayed_once_in_the_sdks_own_terms(team, route):
    cases = [
        (Fault("throttle"), (429, "ThrottlingException"), (429, "rate_limit_error")),
        (Fault("internal-error"), (500, "InternalServerException"), (500, "api_error")),
        (Fault("unavailable"), (503, "ServiceUnavailableException"), (529, "overloaded_error")),
        (Fault("unavailable", status=424), (424, "ModelErrorException"), (502, "api_error")),
    ]
    for fault, *expected in cases:
        team.bedrock.inject(fault)
        result = team.ask(route)
        assert (result.status, result.error) == pick(route, *expected)
        assert result.message == str(fault.error())
        assert result.headers["x-cachegate-bedrock-request-id"]
        assert team.record(result)["error"] == expected[0][1]
    assert team.ask(route).text.endswith(WHOLE)
    assert len(team.sent) == 5
    team.check_totals(requests=5, errors=4, unknown=3)


@pytest.mark.parametrize("route", ["converse", "messages"])
def test_the_sdks_own_retry_gets_past_a_throttle(team, route):
    team.bedrock.inject(Fault("throttle"))
    assert team.ask(route, sdks=Sdks(team.url, team.key, retries=1)).text.endswith(WHOLE)
    team.check_totals(requests=2, errors=1)


@pytest.mark.parametrize("route", BUFFERED)
def test_a_cut_reply_is_an_error(team, route):
    team.bedrock.inject(Fault("cut"))
    result = team.ask(route)
    assert (result.status, result.text, len(team.sent)) == (pick(route, 503, 529), "", 1)
    assert result.headers["x-cachegate-bedrock-request-id"]
    team.check_totals(requests=1, errors=1, unknown=route == "converse")


@pytest.mark.parametrize(
    ("method", "path", "body", "status"),
    [
        ("POST", f"/model/{SONNET}/count-tokens", {"input": {"converse": request()}}, 503),
        ("POST", "/v1/messages/count_tokens", {"model": SONNET, "messages": [{"role": "user", "content": "Hi"}]}, 529),
        ("GET", f"/inference-profiles/{SONNET}", None, 503),
        ("POST", "/guardrail/gr1/version/1/apply", {"source": "INPUT", "content": []}, 503),
    ],
    ids=["count-tokens", "count-message-tokens", "inference-profile", "apply-guardrail"],
)
def test_cut_json_from_an_operation_that_runs_no_model_is_an_error(team, monkeypatch, method, path, body, status):
    assert team.http.request(method, path, json=body).status_code == 200
    monkeypatch.setattr("cachegate.local.emulator.server.dumps", lambda reply: dumps(reply)[:-1])
    response = team.http.request(method, path, json=body)
    assert (response.status_code, "not whole JSON" in response.text) == (status, True)


@pytest.mark.parametrize("kind", ["cut", "end-early", "stream-error"])
@pytest.mark.parametrize("route", STREAMED)
def test_a_stream_broken_at_any_event_ends_in_an_error(team, route, kind):
    whole = team.ask(route).text
    for after in range(8):
        team.bedrock.inject(Fault(kind, after=after))
        result = team.ask(route)
        assert result.error == pick(
            route,
            "internalServerException" if kind == "stream-error" else "modelStreamErrorException",
            "api_error" if kind == "stream-error" else "overloaded_error",
        )
        assert whole.startswith(result.text)
    assert result.text == whole, "the last break came just before the final event"
    assert len(team.sent) == 9
    team.check_totals(requests=9, errors=8, unknown=8 if route == "converse-stream" else 1)


@pytest.mark.parametrize("route", STREAMED)
def test_an_error_in_a_stream_keeps_its_type_and_words(team, route):
    team.bedrock.inject(Fault("stream-error", status=429, message="Slow down.\n\nevent: message_stop"))
    result = team.ask(route)
    assert result.error == pick(route, "throttlingException", "rate_limit_error")
    assert result.message == "Slow down.\n\nevent: message_stop"
    assert team.gateway.metrics[-1]["BedrockThrottles"] == 1
    team.check_totals(requests=1, errors=1, unknown=route == "converse-stream")


def test_anthropics_bedrock_client_sees_a_broken_stream(team):
    client = anthropic.AnthropicBedrock(base_url=team.url, api_key=team.key, aws_region="us-east-1", max_retries=0)
    team.bedrock.inject(Fault("cut"))
    stream = client.messages.create(
        model="global.anthropic.claude-sonnet-5-5",
        max_tokens=9,
        messages=[{"role": "user", "content": "Hi"}],
        stream=True,
    )
    with pytest.raises((ValueError, anthropic.APIError), match="Bedrock"):
        list(stream)
    team.check_totals(requests=1, errors=1)


@pytest.mark.parametrize("kind", ["cut", "end-early"])
def test_an_unplanned_models_stream_is_watched_too(team, kind):
    def stream():
        return list(team.sdks.boto3.invoke_model_with_response_stream(modelId=LLAMA, body='{"prompt": "Hi"}')["body"])

    assert stream()
    team.bedrock.inject(Fault(kind))
    with pytest.raises(team.sdks.boto3.exceptions.ClientError, match="modelStreamErrorException"):
        stream()
    team.check_totals(requests=2, errors=1, unknown=1)


@pytest.mark.parametrize("route", ROUTES)
def test_refused_points_cost_one_more_try_and_are_then_left_out(team, route):
    team.bedrock.inject(Fault("refuse-points"))
    first, second = team.ask(route), team.ask(route)
    assert first.text.endswith(WHOLE)
    assert "points-refused" in first.headers["x-cachegate-repairs"]
    assert second.text == first.text
    assert [marked(sent) for sent in team.sent] == [True, False, False]
    team.check_totals(requests=2)

    team.gateway.clock.advance(901)
    team.ask(route)
    assert marked(team.sent[-1])


def test_calls_refused_together_for_a_point_in_their_messages_leave_the_head_cached(team):
    both_planned = threading.Event()
    refusal = Fault("refuse-points", message="messages.0.content.1: cache_control cannot be set here")
    team.bedrock.inject(refusal, Fault("hang", until=both_planned), refusal)
    with ThreadPoolExecutor(1) as pool:
        first = pool.submit(team.converse, request())
        eventually(lambda: team.sent[1:] and team.sent[1].usage)
        assert team.converse(request()).is_success
        both_planned.set()
        assert first.result().is_success
    assert team.converse(request()).headers["x-cachegate-points"] == "system.0=5m"
    team.bedrock.inject(refusal)
    team.converse(request())
    assert team.converse(request()).headers["x-cachegate-points"] == ""
    team.check_totals(requests=5)


def test_one_teams_refusal_leaves_anothers_points_alone(team):
    team.bedrock.inject(Fault("refuse-points"))
    team.ask("converse")
    with Team(team.gateway) as other:
        other.system = team.system
        assert other.ask("converse").headers["x-cachegate-points"]


@pytest.mark.parametrize("route", ["converse", "messages-stream"])
def test_an_error_that_outlasts_the_points_is_relayed_and_not_blamed_on_them(team, route):
    team.bedrock.inject(Fault("refuse-points"), Fault("throttle", status=400, message="The tool ttl is wrong."))
    assert team.ask(route).message == "The tool ttl is wrong."
    team.bedrock.inject(Fault("throttle", status=400, message="maxTokens is too large."))
    assert team.ask(route).status == 400
    assert [marked(sent) for sent in team.sent] == [True, False, True]
    team.check_totals(requests=2, errors=2)


@pytest.mark.parametrize("route", ROUTES)
def test_usage_that_makes_no_sense_is_unknown_and_never_zero(team, route):
    # boto3 itself fails on a Converse reply whose counts are text.
    for kind in ("usage-missing", "usage-negative", "usage-negative" if route == "converse" else "usage-text"):
        team.bedrock.inject(Fault(kind))
        result = team.ask(route)
        assert result.text.endswith(WHOLE)
        assert result.error is None
        assert result.headers.get("x-cachegate-saved-usd") == ("unknown" if route in BUFFERED else None)
        record = team.record(result)
        assert (record["usage"], record["costUsd"], record["outcome"]) == (None, None, None)
    team.check_totals(requests=3, unknown=3)
    assert team.ask(route).error is None
    team.check_totals(requests=4, unknown=3)


@pytest.mark.parametrize("route", ["converse", "converse-stream"])
def test_usage_that_contradicts_itself_is_kept_and_flagged(team, route):
    team.bedrock.inject(Fault("usage-inclusive"))
    assert team.record(team.ask(route))["usage"]["uncertain"]
    assert team.record(team.ask(route))["outcome"] == "hit"
    assert team.totals()["uncertainRequests"] == 1
    team.check_totals(requests=2)


@pytest.mark.parametrize("route", ["converse", "messages-stream"])
def test_connections_that_bedrock_has_closed_are_not_used(team, route):
    for _ in range(3):
        assert team.ask(route).text.endswith(WHOLE)
        team.bedrock.close_idle_connections()
    assert len(team.sent) == 3
    team.check_totals(requests=3)
