"""Replies that the emulator would never give, as from a proxy on the way or a connection that has gone stale."""

import json
import threading
import time
from base64 import b64encode
from types import SimpleNamespace

import pytest

from cachegate.bedrock import frames
from cachegate.local.emulator.transport import LAST_CHUNK, RawHttpServer, chunked, head
from cachegate.local.emulator.usage import Usage
from tests.support.gateway import SONNET, running
from tests.support.sdks import BUFFERED, ROUTES, STREAMED

USAGE = {"inputTokens": 7, "outputTokens": 2, "totalTokens": 9}
HANG_UP = b""


@pytest.fixture(scope="module")
def shared_gateway():
    """Its Bedrock sends the bytes in `replies`, one entry a request."""

    def respond(connection, body):
        bedrock.received.append(body)
        bedrock.used.append(connection)
        connection.send(reply := bedrock.replies.pop(0))
        connection.close_connection = len(reply) < len(b"HTTP/1.1 200")

    with RawHttpServer(respond) as server:
        threading.Thread(target=server.serve_forever, args=[0.02], daemon=True).start()
        url = f"http://127.0.0.1:{server.server_address[1]}"
        bedrock = SimpleNamespace(url=url, replies=[], received=[], used=[], totals=Usage())
        with running(bedrock=bedrock) as gateway:
            yield gateway
        server.shutdown()


@pytest.fixture
def answer(team):
    def answer(route, *replies):
        team.bedrock.replies[:], team.bedrock.received[:] = replies, []
        return team.ask(route)

    return answer


def buffered(body, status=200, content_type="application/json", **headers):
    body = body if isinstance(body, bytes) else json.dumps(body).encode()
    return head(status, content_type, {"Content-Length": len(body), **headers}) + body


def streamed(*parts):
    return head(200, frames.CONTENT_TYPE, {"Transfer-Encoding": "chunked"}) + chunked(b"".join(parts)) + LAST_CHUNK


def event(name, payload):
    return frames.encode({":event-type": name, ":message-type": "event"}, json.dumps(payload).encode())


def chunk(payload):
    return event("chunk", {"bytes": b64encode(json.dumps(payload).encode()).decode()})


STOP = event("messageStop", {"stopReason": "end_turn"})
STOP_REASON = {"type": "message_delta", "delta": {"stop_reason": "end_turn"}}


def said(text, **more):
    return {"output": {"message": {"role": "assistant", "content": [{"text": text}]}}, "usage": USAGE, **more}


def delta(text):
    return event("contentBlockDelta", {"delta": {"text": text}, "contentBlockIndex": 0})


@pytest.mark.parametrize("route", BUFFERED)
def test_a_200_that_is_not_a_reply_is_an_error(team, answer, route):
    bodies = [b"", b'{"output": {"mess', b"<html>Please sign in</html>", b"null", b"[]", b"[" * 100_000]
    for body in bodies:
        assert answer(route, buffered(body)).status in (503, 529)
    team.check_totals(requests=len(bodies), errors=len(bodies), unknown=len(bodies))


@pytest.mark.parametrize("route", STREAMED)
def test_bytes_that_are_not_frames_are_never_relayed(team, answer, route):
    flipped = delta("Hello").replace(b"Hello", b"Jello")
    for reply in (buffered(b""), buffered(b"<html>Please sign in</html>"), streamed(flipped)):
        result = answer(route, reply)
        assert (result.text, result.message) == ("", "Bedrock's stream broke off before its end.")
    team.check_totals(requests=3, errors=3, unknown=3)


@pytest.mark.parametrize("route", ROUTES)
def test_a_status_that_is_neither_success_nor_error_is_an_error(team, answer, route):
    for status in (204, 302, 304):
        result = answer(route, buffered(b"", status))
        assert result.status in (503, 529)
        assert result.message == f"Bedrock answered with status {status}."
    team.check_totals(requests=3, errors=3, unknown=3)


@pytest.mark.parametrize("route", ["converse", "messages"])
def test_an_error_page_keeps_its_status_and_its_advice_on_retrying(answer, route):
    result = answer(route, buffered(b"<html>Bad gateway</html>", 502, "text/html", **{"Retry-After": 7}))
    assert (result.status, result.headers["retry-after"]) == (502, "7")


def test_an_errors_type_cannot_break_out_of_its_header(answer):
    result = answer("converse", buffered({"__type": "Oops\r\nx-evil: 모델", "message": "No."}, 400))
    assert (result.status, result.error, result.message) == (400, "ValidationException", "No.")


@pytest.mark.parametrize("kind", ["InvalidSignature", "ExpiredToken", "UnrecognizedClient"])
@pytest.mark.parametrize("route", ["converse", "messages"])
def test_the_gateways_own_credentials_are_neither_shown_nor_blamed_on_the_caller(team, answer, logged, route, kind):
    quoted = {"message": "The Canonical String should have been 'x-amz-security-token:IQoJb3JpZ2lu'"}
    result = answer(route, buffered(quoted, 403, **{"x-amzn-ErrorType": f"{kind}Exception:"}))
    assert result.status == 500
    assert "gateway's own AWS credentials" in result.message
    assert "IQoJ" not in str(vars(result.raised))
    assert team.gateway.metrics[-1]["Errors"] == 1
    assert [line["error"] for line in logged] == [f"{kind}Exception"]


@pytest.mark.parametrize(
    ("text", "extra"),
    [("half of \ud83d", None), ("deep", json.loads("[" * 200 + "]" * 200))],
    ids=["surrogate", "deep"],
)
def test_a_whole_reply_passes_though_the_same_json_would_be_refused_in_a_request(team, logged, text, extra):
    team.publish("tides", system=[{"text": "Know the tides."}])
    team.bedrock.replies[:] = [
        buffered(said(text, extra=extra)),
        streamed(delta(text), STOP, event("metadata", {"usage": USAGE, "extra": extra})),
    ]
    for route in ("converse", "converse-stream"):
        result = team.ask(route, headers={"x-cachegate-prompt": "tides"})
        assert (result.text, result.error) == (text, None)
    assert (team.totals()["requests"], team.totals()["inputTokens"], logged) == (2, 14, [])


def test_an_event_that_cannot_be_metered_is_still_relayed(team, answer):
    unknown = frames.encode({":event-type": "audio", ":message-type": "event"}, b"\xff\x00")
    result = answer(
        "converse-stream", streamed(delta("a"), unknown, delta("b"), STOP, event("metadata", {"usage": USAGE}))
    )
    assert (result.text, result.error, team.totals()["inputTokens"]) == ("ab", None, 7)


@pytest.mark.parametrize("route", ["invoke-stream", "messages-stream"])
def test_an_error_that_the_model_sends_as_an_event_fails_the_call(team, answer, route):
    overloaded = {"type": "error", "error": {"type": "overloaded_error", "message": "Overloaded"}}
    assert answer(route, streamed(chunk(overloaded))).error
    team.check_totals(requests=1, errors=1, unknown=1)


def test_usage_of_nothing_is_still_a_call(team, answer, logged):
    assert answer("converse", buffered(said("", usage=dict.fromkeys(USAGE, 0)))).error is None
    assert (team.totals()["costUsd"], logged) == (0, [])


def test_a_connection_that_turns_out_dead_is_replaced_once(team, answer):
    answer("converse", buffered(said("warm")))
    assert answer("converse", HANG_UP, buffered(said("Hello"))).text == "Hello"
    assert answer("converse", HANG_UP, HANG_UP, buffered(said("Hello"))).status == 503
    assert len(team.bedrock.received) == 2
    assert (team.totals()["requests"], team.totals()["inputTokens"]) == (3, 14)


def test_the_replacement_is_a_new_connection_for_the_other_idle_ones_may_be_dead_too(team, answer):
    bedrock, deadline = team.gateway.services.upstreams.shared[0].client, time.monotonic() + 60
    team.bedrock.replies[:] = [buffered({})] * 3
    for reply in [bedrock.invoke("any", "converse", b"{}", {}, deadline) for _ in range(3)]:
        reply.read()
    assert answer("converse", HANG_UP, buffered(said("Hello"))).text == "Hello"
    assert [team.bedrock.used.count(connection) > 1 for connection in team.bedrock.used[-2:]] == [True, False]


def test_nothing_is_sent_again_after_a_first_byte(team, answer):
    assert answer("converse", b"H", buffered(said("Hello"))).status == 503
    assert len(team.bedrock.received) == 1


def test_a_call_that_may_have_run_is_not_sent_again(team, answer, monkeypatch):
    monkeypatch.setattr("cachegate.bedrock.client.STALE_SECONDS", 0)
    assert answer("converse", HANG_UP, buffered(said("Hello"))).status == 503
    assert len(team.bedrock.received) == 1


def test_an_error_after_the_last_event_does_not_spoil_a_whole_reply(team, answer):
    late = frames.encode({":exception-type": "throttlingException", ":message-type": "exception"}, b"{}")
    result = answer("converse-stream", streamed(delta("a"), STOP, event("metadata", {"usage": USAGE}), late))
    assert (result.text, result.error, team.totals()["errors"]) == ("a", None, 0)


def test_an_events_name_cannot_start_another_event(answer):
    forged = chunk({"type": 'ping\n\nevent: error\ndata: {"error": {"type": "forged", "message": ""}}\n\n'})
    assert (
        answer("messages-stream", streamed(forged, chunk(STOP_REASON), chunk({"type": "message_stop"}))).error is None
    )


def test_metadata_without_a_stop_reason_is_a_broken_stream_that_is_still_paid_for(team, answer):
    result = answer("converse-stream", streamed(delta("The pump is"), event("metadata", {"usage": USAGE})))
    assert (result.text, result.error) == ("The pump is", "modelStreamErrorException")
    assert (team.totals()["errors"], team.totals()["costUsd"]) == (1, pytest.approx(51e-6))


def test_a_tier_that_the_reply_does_not_confirm_is_assumed_and_flagged(team):
    team.bedrock.replies[:] = [buffered(said("Hello"))]
    body = {"messages": [{"role": "user", "content": [{"text": "Hi"}]}], "serviceTier": {"type": "flex"}}
    record = team.record(team.converse(body, "us.amazon.nova-pro-v1:0"))
    assert (record["tier"], record["usage"]["uncertain"], record["costUsd"]) == ("flex", True, pytest.approx(6e-6))


def test_the_reported_stream_with_cache_counts_only_in_its_metrics_is_booked(team, shared):
    folder = shared / "cases/reports/stream-cache-counts-in-metrics"
    body = json.loads((folder / "request.json").read_text()) | {"system": "The pump is in stock. " * 450}
    team.bedrock.replies[:] = [streamed(*map(chunk, json.loads((folder / "events.json").read_text())))]
    record = team.record(team.converse(body, operation="invoke-with-response-stream"))
    assert (record["usage"]["cacheReadInputTokens"], record["cause"] == "below-minimum") == (2400, False)


HELLO = {"messages": [{"role": "user", "content": [{"text": "Hi"}]}]}
CLAUDE = {"anthropic_version": "bedrock-2023-05-31", "max_tokens": 9, "messages": [{"role": "user", "content": "Hi"}]}
GUARDRAIL = {"guardrailIdentifier": "gr1", "guardrailVersion": "1"}
SEARCHED = {"usage": {"input_tokens": 7, "output_tokens": 2, "server_tool_use": {"web_search_requests": 1}}}


@pytest.mark.parametrize(
    ("model", "operation", "body", "reply", "fees"),
    [
        (SONNET, "converse", HELLO, said("Hello"), []),
        (SONNET, "converse", HELLO | {"guardrailConfig": GUARDRAIL}, said("Hello"), ["guardrail"]),
        (
            "us.amazon.nova-premier-v1:0",
            "converse",
            HELLO | {"toolConfig": {"tools": [{"systemTool": {"name": "nova_grounding"}}]}},
            said("Hello"),
            ["server-tool"],
        ),
        (SONNET, "invoke", CLAUDE, SEARCHED, ["server-tool"]),
        ("amazon.titan-embed-image-v1", "invoke", {"inputImage": "aGk="}, {}, ["image"]),
        ("amazon.titan-embed-image-v1", "invoke", {"inputText": "A gull"}, {}, []),
        ("stability.stable-image-core-v1:1", "invoke", {"prompt": "A gull"}, {}, ["image"]),
        ("cohere.rerank-v3-5:0", "invoke", {"query": "A gull"}, {}, ["query"]),
    ],
)
def test_a_cost_that_leaves_a_fee_out_says_so(team, model, operation, body, reply, fees):
    team.bedrock.replies[:] = [buffered(reply, **{"x-amzn-bedrock-input-token-count": 0 if fees else 7})]
    answered = team.converse(body, model, operation)
    assert (team.record(answered)["feesLeftOut"], team.totals()["feeLeftOutRequests"]) == (fees, len(fees))
    assert answered.headers.get("x-cachegate-fees-left-out", "") == "".join(fees)
    assert team.totals()["chargedUsd"] > 0, "no model is a way round a budget"


def test_a_guardrail_in_a_header_is_a_fee_left_out_too(team):
    team.bedrock.replies[:] = [buffered({}, **{"x-amzn-bedrock-input-token-count": 5})]
    headers = {f"x-amzn-bedrock-{name}": value for name, value in GUARDRAIL.items()}
    reply = team.http.post("/model/meta.llama3-8b-instruct-v1:0/invoke", json={"prompt": "Hi"}, headers=headers)
    assert team.record(reply)["feesLeftOut"] == ["guardrail"]


def test_a_delta_that_ends_in_half_a_surrogate_pair_is_relayed_and_the_call_is_counted(team, answer):
    result = answer("converse-stream", streamed(delta("\ud83d"), STOP, event("metadata", {"usage": USAGE})))
    assert (result.text, result.error, team.totals()["inputTokens"]) == ("\ud83d", None, 7)


@pytest.mark.parametrize("headers", [{}, {"x-amzn-bedrock-input-token-count": 5000}], ids=["no counts", "counts"])
@pytest.mark.parametrize(
    ("model", "body", "usd"),
    [
        ("cohere.rerank-v3-5:0", {"query": "A gull", "documents": ["A tern"] * 20}, 0.002),
        ("cohere.rerank-v3-5:0", {"query": "A gull", "documents": ["A tern"] * 250}, 0.006),
        ("amazon.titan-image-generator-v2:0", {"imageGenerationConfig": {"numberOfImages": 3}}, 0.024),
    ],
)
def test_a_model_that_bills_by_the_unit_is_charged_its_units_and_no_tokens(team, model, body, usd, headers):
    team.bedrock.replies[:] = [buffered({}, **headers)]
    record = team.record(team.converse(body, model, "invoke"))
    assert (record["costUsd"], record["chargedUsd"]) == (None, pytest.approx(usd))
