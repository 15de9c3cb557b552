"""What may move a call to another upstream, what may not, and how its attempts are booked."""

import json
import re
from contextlib import ExitStack, contextmanager

import pytest

from benchmarks.speed.upstream import serving
from cachegate.bedrock.upstreams import Upstreams
from cachegate.local.emulator import Emulator, Fault
from cachegate.local.emulator.transport import RawHttpServer
from cachegate.local.server import loopback_bedrock
from tests.gateway.faults.test_replies import buffered, chunk, streamed
from tests.support.bodies import assistant, chat, request, tool, tool_use, user
from tests.support.gateway import SONNET, Clock, running

EAST, WEST = "us-east-1", "us-west-2"
THROTTLE, DROP = Fault("throttle"), Fault("drop")
FABLE, BINDS = "global.anthropic.claude-fable-5", "global.anthropic.claude-sonnet-5-5"
MESSAGES = {
    "model": "claude-sonnet-5",
    "max_tokens": 9,
    "stream": True,
    "messages": [{"role": "user", "content": "Hi"}],
}


@contextmanager
def in_front_of(*regions, modes=None, first_url=None, **settings):
    """A Region that is given twice stands for two accounts. `asked()` counts each one's calls since it was last run."""
    clock = Clock()
    with ExitStack() as stack:
        emulators = [
            stack.enter_context(Emulator(clock=clock, keep=1000, retention=mode))
            for mode in modes or ["inherit"] * len(regions)
        ]
        urls = [first_url or emulators[0].url, *(each.url for each in emulators[1:])]
        clients = [loopback_bedrock(url, region=region) for url, region in zip(urls, regions, strict=True)]
        gateway = stack.enter_context(
            running(upstreams=Upstreams.of(*clients, **settings), bedrock=emulators[0], clock=clock)
        )
        gateway.emulators, seen = emulators, [0] * len(regions)

        def asked():
            before, seen[:] = seen[:], [len(each.received) for each in emulators]
            return [now - then for now, then in zip(seen, before, strict=True)]

        gateway.asked = asked
        yield gateway


@pytest.fixture(scope="module")
def shared_three():
    with in_front_of(EAST, WEST, EAST) as gateway:
        yield gateway


@pytest.fixture
def three(shared_three):
    """With no conversation cached, and no connection open."""
    shared_three.clock.advance(86400)
    shared_three.asked()
    for emulator in shared_three.emulators:
        emulator.close_idle_connections()
    return shared_three


def inject(gateway, *faults):
    for emulator, fault in zip(gateway.emulators, faults, strict=False):
        if fault:
            emulator.inject(fault)


def todays(gateway):
    return gateway.get("/v1/usage", by="day")["items"][-1]


@pytest.mark.parametrize(
    ("faults", "status", "unknown"),
    [
        ([DROP, DROP], 200, 2),
        ([DROP, THROTTLE, THROTTLE], 503, 1),
        ([THROTTLE, DROP, THROTTLE], 429, 1),
        ([THROTTLE, Fault("unavailable"), None], 200, 0),
        ([DROP, Fault("unavailable", status=400)], 400, 1),
    ],
)
def test_each_attempt_that_may_have_been_billed_is_unknown_and_charged(three, faults, status, unknown):
    inject(three, *faults)
    reply = three.converse(request())
    record, totals = three.record(reply), todays(three)
    assert (reply.status_code, record["unknownAttempts"], totals["unknownUsageRequests"]) == (status, unknown, unknown)
    lost = [each.received[-1].usage.usd for each, fault in zip(three.emulators, faults, strict=False) if fault is DROP]
    assert totals["chargedUsd"] - (record["costUsd"] or 0) >= sum(lost) - 1e-9
    assert (totals["chargedUsd"] > (totals["costUsd"] or 0)) == bool(unknown)


def test_upstreams_that_drop_a_new_connection_are_tried_once_each():
    with serving(RawHttpServer(lambda *sent: _drop(seen, *sent))) as url:
        seen, clients = [], [loopback_bedrock(url, region=region) for region in (EAST, WEST, "us-east-2")]
        with running(upstreams=Upstreams.of(*clients)) as gateway:
            reply = gateway.converse(request())
            assert (reply.status_code, seen.count("POST"), gateway.record(reply)["unknownAttempts"]) == (503, 3, 3)


def _drop(seen, connection, body):
    seen.append(connection.command)
    connection.close_connection = True


def test_the_second_try_on_a_reused_connection_leaves_the_first_unknown(three):
    three.converse(request())
    inject(three, DROP)
    reply = three.converse(request())
    assert (reply.status_code, three.asked(), three.record(reply)["unknownAttempts"]) == (200, [3, 0, 0], 1)


GUARDRAIL = f"arn:aws:bedrock:{WEST}:111122223333:guardrail/gr1"
NAMES = {"s3Location": {"uri": "s3://a/b"}, "projectIdentifier": "p", "guardrailIdentifier": GUARDRAIL}
RESULT = [
    user("Go"),
    assistant(tool_use(1)),
    user({"toolResult": {"toolUseId": "call_1", "content": [{"json": NAMES}]}}),
]
OWN = {"guardrailConfig": {"guardrailIdentifier": "gr1", "guardrailVersion": "1"}}


@pytest.mark.parametrize(
    ("body", "asked"),
    [
        (request(tools=[tool("look_up", properties=NAMES)]), [1, 1, 0]),
        (request(*RESULT, tools=[tool("look_up")]), [1, 1, 0]),
        (request(*RESULT, tools=[tool("look_up")], **OWN), [1, 0, 0]),
        (request(user("See", {"image": {"format": "png", "source": {"s3Location": {"uri": "s3://a/b"}}}})), [1, 0, 0]),
        (request(projectIdentifier="proj_1"), [1, 0, 0]),
    ],
    ids=["parameter", "result", "result and guardrail", "media", "project"],
)
def test_only_the_requests_own_fields_choose_its_upstream(three, body, asked):
    inject(three, THROTTLE)
    three.converse(body)
    assert three.asked() == asked


@pytest.mark.parametrize("operation", ["converse-stream", "messages"])
@pytest.mark.parametrize(
    "fault",
    [
        *(Fault("stream-error", after=0, status=each) for each in (429, 500, 503)),
        Fault("cut", after=0),
        Fault("end-early", after=0),
    ],
    ids=lambda fault: fault.status or fault.kind,
)
def test_a_stream_moves_until_its_first_event(three, fault, operation):
    inject(three, fault)
    is_messages = operation == "messages"
    reply = (
        three.http.post("/v1/messages", json=MESSAGES)
        if is_messages
        else three.converse(request(), operation=operation)
    )
    record = three.record(reply)
    assert (record["status"], record["upstream"], record["unknownAttempts"], three.asked()) == (200, WEST, 1, [1, 1, 0])


def test_the_reported_stream_moves(three, shared):
    body = json.loads((shared / "cases/reports/first-frame-no-failover/request.json").read_text())
    inject(three, Fault("stream-error", after=0, status=503))
    reply = three.http.post("/v1/messages", json=body)
    assert (reply.headers["x-cachegate-upstream"], "event: error" in reply.text) == (WEST, False)
    assert "event: message_stop" in reply.text


def test_when_every_stream_opens_with_a_throttle_the_caller_gets_a_429(three):
    inject(three, *[Fault("stream-error", after=0, status=429)] * 3)
    assert three.converse(request(), operation="converse-stream").status_code == 429


def test_claudes_own_overload_event_moves_a_stream_too():
    def respond(connection, body):
        overloaded = streamed(chunk({"type": "error", "error": {"type": "overloaded_error", "message": "Overloaded"}}))
        connection.send(overloaded if body else buffered({}, 404))

    with serving(RawHttpServer(respond)) as url, in_front_of(EAST, WEST, first_url=url) as gateway:
        assert "event: message_stop" in gateway.http.post("/v1/messages", json=MESSAGES).text


@pytest.mark.parametrize(
    "message",
    [
        "The model returned the following errors: data retention mode 'default' is not available for this model",
        "Operation not allowed",
        "Access to Bedrock models is not allowed for this account.",
        "Access to Anthropic models is not allowed from unsupported countries, regions, or territories.",
    ],
)
def test_another_upstreams_refusal_of_its_own_does_not_hide_the_throttle(three, message):
    inject(three, THROTTLE, *[Fault("unavailable", status=400, message=message)] * 2)
    assert (three.converse(request()).status_code, three.asked()) == (429, [1, 1, 1])


@pytest.mark.parametrize(
    ("modes", "setting", "model", "asked"),
    [
        (["none", "inherit", "none"], None, SONNET, [1, 0, 1]),
        (["inherit", "aws_review", "provider_data_share"], None, SONNET, [1, 0, 0]),
        (["none", "provider_data_share", "aws_review"], "aws_review", SONNET, [1, 0, 1]),
        (["aws_review", None, "aws_review"], None, FABLE, [1, 0, 1]),
    ],
)
def test_text_goes_to_no_upstream_that_retains_more(modes, setting, model, asked):
    with in_front_of(EAST, WEST, "us-east-2", modes=modes, max_retention=setting) as gateway:
        inject(gateway, THROTTLE)
        assert (gateway.converse(request(), model).status_code, gateway.asked()) == (200 if asked[2] else 429, asked)
        named = gateway.converse(request(), model, upstream=WEST)
        assert (named.status_code, "data retention mode" in named.text, gateway.asked()) == (400, True, [0, 0, 0])


def test_nor_does_text_that_is_only_counted():
    with (
        serving(RawHttpServer(lambda to, body: to.send(buffered({"mode": "none"}, 429 if body else 200)))) as url,
        in_front_of(EAST, WEST, first_url=url) as gateway,
    ):
        reply = gateway.converse({"input": {"converse": request()}}, operation="count-tokens")
        assert (reply.status_code, gateway.asked()) == (429, [0, 0])


THINKING = {"additionalModelRequestFields": {"thinking": {"type": "adaptive"}}}


def test_a_conversation_with_bound_thinking_moves_only_within_its_account(three):
    first = request(user("Why?"), **THINKING)
    second = request(user("Why?"), three.converse(first, BINDS).json()["output"]["message"], user("And?"), **THINKING)
    three.asked()
    inject(three, THROTTLE, THROTTLE)
    assert (three.converse(second, BINDS).status_code, three.asked()) == (429, [1, 1, 0])
    inject(three, THROTTLE, THROTTLE)
    assert (three.converse(second, SONNET).status_code, three.asked()) == (200, [1, 1, 1]), "an older model binds none"


@pytest.mark.parametrize("streams", [False, True])
def test_one_that_began_in_another_account_stays_there_after_its_cache_has_expired(three, streams):
    turn = {
        "model": BINDS,
        "max_tokens": 2000,
        "thinking": {"type": "adaptive"},
        "messages": [{"role": "user", "content": f"Why {streams}?"}],
    }
    inject(three, THROTTLE, THROTTLE)
    reply = three.http.post("/v1/messages", json=turn | {"stream": streams})
    [signature] = set(re.findall(r'"signature": ?"([^"]+)"', reply.text))
    said = [{"type": "thinking", "thinking": "", "signature": signature}, {"type": "text", "text": "So."}]
    turn["messages"] += [{"role": "assistant", "content": said}, {"role": "user", "content": "And?"}]
    three.clock.advance(7 * 86400)
    three.asked()
    assert (three.http.post("/v1/messages", json=turn).status_code, three.asked()) == (200, [0, 0, 1])


def test_the_first_upstreams_refusal_does_not_hide_the_throttle_where_the_conversation_is():
    refusal = Fault("unavailable", status=400, message="data retention mode 'none' is not available for this model")
    with in_front_of(EAST, WEST) as gateway:
        inject(gateway, THROTTLE)
        gateway.converse(request(*chat(1)))
        inject(gateway, refusal, THROTTLE)
        assert (gateway.converse(request(*chat(2))).status_code, gateway.asked()) == (429, [2, 2])
