"""`cachegate.attach`, on real boto3 clients in front of the emulator."""

import gc
import io
import json
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import boto3
import pytest
from botocore.exceptions import ClientError, EventStreamError, ParamValidationError

import cachegate
from cachegate.local.emulator import Emulator, Fault
from cachegate.plugin import process_engine, table
from cachegate.plugin.call import memory_scope
from cachegate.plugin.options import default_options
from cachegate.storage.table import Key, Put
from tests.support.bodies import POINT, filler, points, request, text, user
from tests.support.direct import client_of
from tests.support.gateway import SONNET, running

OPERATIONS = ["converse", "converse_stream", "invoke_model", "invoke_model_with_response_stream"]
WHOLE = "no model read the prompt."


@pytest.fixture(scope="module")
def bedrock():
    with Emulator(keep=100) as bedrock:
        yield bedrock


@pytest.fixture(scope="module")
def client(bedrock):
    return client_of(bedrock)


@pytest.fixture(autouse=True)
def _as_in_a_new_process():
    process_engine.cache_clear()
    yield
    process_engine.cache_clear()


@pytest.fixture
def cache(client):
    cache = cachegate.attach(client)
    yield cache
    cache.detach()


@pytest.fixture
def system(request):
    return filler(3000, request.node.name)


def send(client, operation, system, question="When?", **more):
    if operation.startswith("converse"):
        body = request(user(question), system=[{"text": system}])
    else:
        fields = {"anthropic_version": "bedrock-2023-05-31", "max_tokens": 99, "system": system}
        body = {"body": json.dumps(fields | {"messages": [{"role": "user", "content": question}]})}
    return getattr(client, operation)(modelId=SONNET, **body, **more)


def ask(client, operation, *given, **more):
    """The reply's text and headers."""
    reply = send(client, operation, *given, **more)
    if operation == "converse":
        said = reply["output"]["message"]["content"][0]["text"]
    elif operation == "converse_stream":
        said = "".join(event.get("contentBlockDelta", {}).get("delta", {}).get("text", "") for event in reply["stream"])
    elif operation == "invoke_model":
        said = json.load(reply["body"])["content"][0]["text"]
    else:
        events = (json.loads(event["chunk"]["bytes"]) for event in reply["body"])
        said = "".join(event.get("delta", {}).get("text", "") for event in events)
    return said, reply["ResponseMetadata"]["HTTPHeaders"]


@pytest.mark.parametrize("operation", OPERATIONS)
def test_its_headers_and_totals_are_the_gateways(client, cache, system, operation):
    with running() as gateway:
        for question in ("When?", "Where?", "Why?"):
            said, ours = ask(client, operation, system, question)
            _, theirs = ask(gateway.boto3(), operation, system, question)
            names = [f"x-cachegate-{name}" for name in ("points", "repairs", "outcome", "cause", "saved-usd")]
            assert said.endswith(WHOLE)
            assert [ours.get(name) for name in names] == [theirs.get(name) for name in names]
        total = gateway.get("/v1/usage")["total"]
    usage = cache.usage()
    assert (usage["hits"], usage["savedUsd"] > 0, usage.keys()) == (2, True, total.keys())
    assert {name: value for name, value in usage.items() if not name.endswith("Ms")}.items() <= total.items()


def test_options_in_the_metadata_win_and_are_removed(bedrock, system):
    cachegate.attach(client := client_of(bedrock), ttl="1h")
    ask(client, "converse", system)
    assert set(points(bedrock.received[-1].json).values()) == {"1h"}

    metadata = {"cachegate-cache": "off", "order": "7"}
    ask(client, "converse", system, requestMetadata=metadata)
    assert (points(sent := bedrock.received[-1].json), sent["requestMetadata"]) == ({}, {"order": "7"})
    assert len(metadata) == 2

    ask(client, "invoke_model", system, requestMetadata=json.dumps({"cachegate-cache": "off"}))
    sent = bedrock.received[-1]
    assert b"cache_control" not in sent.body
    assert not any("metadata" in name.lower() for name in sent.headers)


def test_a_text_is_split_when_asked(bedrock):
    cachegate.attach(client := client_of(bedrock), split="auto")
    document = f"{filler(20, 'a line')}\n" * 200
    for question in ("Who?", "Why?"):
        reply = client.converse(modelId=SONNET, **request(user(document + question), system=()))
    assert reply["usage"]["cacheReadInputTokens"] > 3900


@pytest.mark.parametrize("option", [{"cachegate-ttl": "2h"}, {"cachegate-prompt": "support"}, {"cachegate-tll": "1h"}])
def test_an_option_that_cannot_be_obeyed_fails_the_call_before_it_is_sent(bedrock, client, cache, system, option):
    before = bedrock.received[-1:]
    with pytest.raises(ParamValidationError, match=next(iter(option))):
        ask(client, "converse", system, requestMetadata=option)
    assert bedrock.received[-1:] == before


def test_wrong_arguments_are_named(client):
    with pytest.raises(TypeError, match="no option 'prompt'"):
        cachegate.attach(client, prompt="support")
    with pytest.raises(ValueError, match="from 0 to 30"):
        cachegate.attach(client, hold=31)
    with pytest.raises(TypeError, match="bedrock-runtime"):
        cachegate.attach(object())


def test_a_session_covers_its_later_clients_and_each_endpoint_has_its_own_cache(bedrock, system):
    cache = cachegate.attach(session := boto3.Session())
    with Emulator() as western:
        east, west = client_of(bedrock, session), client_of(western, session, "us-west-2")
        causes = [ask(one, "converse", system)[1].get("x-cachegate-cause") for one in (east, west, east, west)]
    assert causes == ["first-seen", "first-seen", None, None]
    cache.detach()
    assert "x-cachegate-points" not in ask(east, "converse", system)[1]
    assert (points(bedrock.received[-1].json), cache.usage()["requests"]) == ({}, 4)


def test_regions_share_what_is_learned_and_each_has_its_own_cache(bedrock, system):
    cachegate.attach(session := boto3.Session())
    east, west = client_of(bedrock, session), client_of(bedrock, session, "us-west-2")
    ask(east, "converse", system)
    with Emulator() as western:  # The same endpoint leads to another cache.
        west.meta.events.register("before-send", lambda request, **_: reroute(request, western))
        assert ask(west, "converse", system)[1]["x-cachegate-cause"] == "upstream-changed"
    scopes = {
        memory_scope(f"https://bedrock-runtime.{name}.amazonaws.com/", name) for name in ("us-east-1", "eu-west-1")
    }
    assert len(scopes) == 1


def reroute(request, bedrock):
    request.url = bedrock.url + request.url[request.url.index("/model/") :]


def test_a_client_for_each_request_shares_the_processs_allowance(bedrock):
    for number in range(20):
        cachegate.attach(client := client_of(bedrock))
        ask(client, "converse", filler(3000, f"report {number}"))
    assert points(bedrock.received[-1].json) == {}


@pytest.mark.parametrize("first", ["client", "session"])
def test_attached_twice_the_later_one_plans_and_counts(bedrock, system, first):
    session = boto3.Session()
    earlier = cachegate.attach(session) if first == "session" else None
    client = client_of(bedrock, session)
    earlier, later = earlier or cachegate.attach(client), cachegate.attach(client, ttl="1h")
    ask(client, "converse", system)
    assert set(points(bedrock.received[-1].json).values()) == {"1h"}
    earlier.detach()
    ask(client, "converse", system)
    later.detach()
    ask(client, "converse", system)
    assert (earlier.usage()["requests"], later.usage()["requests"]) == (0, 2)


def test_threads_share_it_and_with_hold_one_of_them_writes(system):
    with Emulator(first_byte_delay=0.3) as bedrock, ThreadPoolExecutor(12) as pool:
        cache = cachegate.attach(client := client_of(bedrock), hold=30)
        list(pool.map(lambda number: ask(client, OPERATIONS[number % 2], system, f"Question {number}?"), range(36)))
    usage = cache.usage()
    assert (usage["requests"], usage["hits"]) == (36, 35)
    assert (usage["cacheReadInputTokens"], usage["outputTokens"]) == (bedrock.totals.read, bedrock.totals.output)


@pytest.mark.parametrize(
    "part",
    [
        "plugin.BotoCall",
        "plugin.table.MemoryTable.get",
        "plugin.table.MemoryTable.write",
        "plugin.call.plan_input_of",
        "engine.decide.plan",
        "engine.call.settle",
        "dialects.replies.Meter._set_usage",
        "usage.counters.counts",
    ],
)
def test_a_fault_of_ours_never_fails_the_call(client, cache, system, monkeypatch, part):
    monkeypatch.setattr(f"cachegate.{part}", None)
    for operation in OPERATIONS:
        assert ask(client, operation, system)[0].endswith(WHOLE)


def test_points_that_bedrock_rejects_are_removed_even_where_retries_are_off(bedrock, client, cache, system):
    bedrock.inject(Fault("refuse-points"))
    said, headers = ask(client, "converse", system)
    assert (said.endswith(WHOLE), headers["x-cachegate-repairs"]) == (True, "points-refused:all")
    assert [bool(points(sent.json)) for sent in bedrock.received[-2:]] == [True, False]


def test_too_many_points_are_capped(bedrock, client, cache):
    blocks = [block for number in range(6) for block in (text(1100, f"part {number}"), POINT)]
    client.converse(modelId=SONNET, **request(system=blocks))
    assert len(points(bedrock.received[-1].json)) == 4


def test_bedrocks_errors_reach_the_caller_and_are_counted(bedrock, client, cache, system):
    bedrock.inject(Fault("throttle"))
    with pytest.raises(client.exceptions.ThrottlingException):
        ask(client, "converse", system)
    bedrock.inject(Fault("stream-error", after=2))
    with pytest.raises(EventStreamError):
        ask(client, "converse_stream", system)
    with pytest.raises(ClientError, match="ValidationException"):
        client.invoke_model(modelId=SONNET, body="{not JSON")
    usage = cache.usage()
    assert (usage["requests"], usage["errors"], usage["unknownUsageRequests"]) == (3, 3, 1)


def test_a_stream_that_is_dropped_or_closed_is_counted_as_unknown(client, cache, system):
    send(client, "converse_stream", system)["stream"].close()
    next(iter(send(client, "converse_stream", system)["stream"]))
    gc.collect()
    assert (cache.usage()["requests"], cache.usage()["unknownUsageRequests"]) == (2, 2)


def test_a_caller_who_stops_at_the_stop_reason_is_counted_and_can_read_on(client, cache, system):
    for _ in range(2):
        stream = send(client, "converse_stream", system)["stream"]
        next(event for event in stream if "messageStop" in event)
    assert (cache.usage()["hits"], cache.usage()["unknownUsageRequests"]) == (1, 0)
    assert [name for event in stream for name in event] == ["metadata"]


def test_streams_that_are_closed_early_use_up_the_allowance(bedrock, client, cache):
    for number in range(20):
        stream = send(client, "converse_stream", filler(3000, f"document {number}"))["stream"]
        next(iter(stream))
        stream.close()
    assert points(bedrock.received[-1].json) == {}


def test_a_reply_that_was_read_for_its_counts_still_takes_a_timeout(client, cache, system):
    body = send(client, "invoke_model", system)["body"]
    body.set_socket_timeout(5)
    assert json.load(body)["role"] == "assistant"


def test_an_option_of_none_is_not_set():
    assert default_options({"ttl": None, "workload": None, "hold": 0}) == {"cachegate-hold": "0"}


def test_a_body_may_be_a_file_and_other_models_pass_through(bedrock, client, cache, system):
    fields = {"anthropic_version": "bedrock-2023-05-31", "max_tokens": 9, "system": system}
    body = json.dumps(fields | {"messages": [{"role": "user", "content": "When?"}]})
    client.invoke_model(modelId=SONNET, body=io.BytesIO(body.encode()))
    assert b"cache_control" in bedrock.received[-1].body

    reply = client.invoke_model(modelId="amazon.titan-embed-text-v2:0", body=(body := b'{ "inputText": "tide" }'))
    assert ("embedding" in json.load(reply["body"]), bedrock.received[-1].body) == (True, body)
    assert cache.usage()["usageRequests"] == 2


def test_memory_forgets_what_was_used_longest_ago():
    memory, keys = table.MemoryTable(lambda: 0), [Key(str(number)) for number in range(100)]
    for key in keys:
        memory.write([Put(key, {"value": bytes(table.MAX_BYTES // 50)})])
        memory.get(keys[:1])
    assert [key for key, item in memory.get(keys).items() if item] == [keys[0], *keys[52:]]


def test_attaching_loads_no_server_or_terminal_library():
    program = "import sys, boto3, cachegate; cachegate.attach(boto3.Session()); print(*sys.modules)"
    loaded = set(subprocess.check_output([sys.executable, "-c", program], text=True).split())
    assert "cachegate.engine.call" in loaded
    assert not loaded & {"uvicorn", "starlette", "httptools", "uvloop", "click", "rich", "jinja2", "opentelemetry"}
