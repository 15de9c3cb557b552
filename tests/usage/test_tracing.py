"""Spans, as a collector reads them with OpenTelemetry's own protobuf types."""

import os
import signal
import subprocess
import sys
import threading
import time

import pytest
from opentelemetry.proto.collector.trace.v1.trace_service_pb2 import ExportTraceServiceRequest
from opentelemetry.proto.trace.v1.trace_pb2 import Status

from benchmarks.speed.upstream import serving as listening
from cachegate.local.emulator import Fault
from cachegate.local.emulator.transport import RawHttpServer, head
from cachegate.usage.tracing import open_tracer
from tests.support.bodies import filler, request, user
from tests.support.gateway import SONNET, running, serving
from tests.support.teams import eventually

MARKER = "periwinkle"
TRACE, PARENT = "0af7651916cd43dd8448eb211c80319c", "b7ad6b7169203331"
ONE_SPAN = """
import sys
from cachegate.usage.record import Record
from cachegate.usage.tracing import open_tracer
open_tracer(frozen_between_calls=True).trace(Record(id="r", time=0, team="t", model="m", workload="w"), "", 1)
sys.stdin.read()
"""


class Collector:
    """While `open` is clear it takes requests, and answers and keeps none."""

    def __init__(self):
        self.bodies, self.requests, self.open = [], [], threading.Event()
        self.open.set()

    def respond(self, connection, body):
        self.requests.append(connection)
        if self.open.is_set():
            self.bodies.append(body)
            connection.send(head(200, "application/x-protobuf", {"Content-Length": 0}), last=True)

    @property
    def resources(self):
        return [each for body in self.bodies for each in ExportTraceServiceRequest.FromString(body).resource_spans]

    @property
    def spans(self):
        return [span for resource in self.resources for scope in resource.scope_spans for span in scope.spans]


def attributes(holder):
    return {each.key: getattr(each.value, each.value.WhichOneof("value")) for each in holder.attributes}


@pytest.fixture
def collector(monkeypatch):
    collector = Collector()
    with listening(RawHttpServer(collector.respond)) as url:
        monkeypatch.setenv("OTEL_EXPORTER_OTLP_ENDPOINT", url)
        yield collector


@pytest.fixture
def gateway(collector):
    with running(tracer=open_tracer(frozen_between_calls=True)) as gateway:
        yield gateway
        collector.open.set()


def test_each_call_has_one_span_with_its_counts_and_none_of_its_text(gateway, collector):
    gateway.publish("tides", system=[{"text": f"{MARKER} {filler(3000, 'tides')}"}])
    gateway.http.headers.update({"traceparent": f"00-{TRACE}-{PARENT}-01", "tracestate": f"note={MARKER}"})
    options = {"prompt": "tides", "conversation": MARKER, "tags": f"customer={MARKER}"}
    gateway.converse(request(user(MARKER), system=()), **options)
    reply = gateway.converse(request(user(f"{MARKER}?"), system=()), operation="converse-stream", **options)
    gateway.bedrock.inject(Fault("throttle", message=MARKER))
    gateway.converse(request())
    gateway.converse(request(), model=f"{MARKER} is no model", ttl=MARKER)
    gateway.services.flush(30)

    first, second, throttled, unreadable = map(attributes, spans := collector.spans)
    assert {(span.trace_id.hex(), span.parent_span_id.hex()) for span in spans} == {(TRACE, PARENT)}
    assert (first["cachegate.outcome"], first["cachegate.cause"]) == ("miss", "first-seen")
    usage = gateway.bedrock.received[1].usage
    assert usage.read > 0
    assert {
        "gen_ai.provider.name": "aws.bedrock",
        "gen_ai.usage.input_tokens": usage.input + usage.read + usage.write,
        "gen_ai.usage.cache_read.input_tokens": usage.read,
        "gen_ai.usage.cache_write.input_tokens": usage.write,
        "gen_ai.usage.output_tokens": usage.output,
        "gen_ai.prompt.name": "tides",
        "gen_ai.prompt.version": "1",
        "cachegate.request_id": reply.headers["x-cachegate-request-id"],
        "cachegate.team": "acme",
    }.items() <= second.items()
    seconds = (spans[1].end_time_unix_nano - spans[1].start_time_unix_nano) / 1e9
    assert (spans[1].name, seconds >= second["gen_ai.response.time_to_first_chunk"] > 0) == (f"chat {SONNET}", True)
    assert (throttled["error.type"], "gen_ai.usage.input_tokens" in throttled) == ("ThrottlingException", False)
    assert (unreadable["http.response.status_code"], spans[3].status.code) == (400, Status.STATUS_CODE_ERROR)
    assert not [body for body in collector.bodies if MARKER.encode() in body]


@pytest.mark.parametrize(("traceparent", "spans"), [(f"00-{TRACE}-{PARENT}-00", 0), (f"00-{MARKER}", 1), ("", 1)])
def test_the_callers_sampling_is_followed_and_a_bad_parent_starts_a_trace(gateway, collector, traceparent, spans):
    gateway.http.headers["traceparent"] = traceparent
    assert gateway.converse(request()).status_code == 200
    gateway.services.flush(30)
    assert [span.parent_span_id for span in collector.spans] == [b""] * spans


def test_no_call_waits_for_a_collector_that_hangs(collector, monkeypatch):
    monkeypatch.setenv("OTEL_EXPORTER_OTLP_TIMEOUT", "600")
    collector.open.clear()
    with running(tracer=open_tracer(frozen_between_calls=True)) as gateway:
        assert [gateway.converse(request()).status_code for _ in range(3)] == [200] * 3
        eventually(lambda: collector.requests)
        gateway.services.tracer.drain(0.01)
        collector.open.set()
        collector.requests[0].server.hang_up(idle_only=False)
        eventually(lambda: len(collector.spans) == 3)


def test_a_span_outlasts_a_freeze_that_is_longer_than_its_exports_time(collector, monkeypatch):
    monkeypatch.setenv("OTEL_EXPORTER_OTLP_TIMEOUT", "0.3")
    collector.open.clear()
    with subprocess.Popen([sys.executable, "-c", ONE_SPAN], stdin=subprocess.PIPE) as instance:
        eventually(lambda: collector.requests)
        os.kill(instance.pid, signal.SIGSTOP)
        time.sleep(0.3)
        collector.requests[0].server.hang_up(idle_only=False)
        collector.open.set()
        os.kill(instance.pid, signal.SIGCONT)
        eventually(lambda: collector.spans)


def test_serve_takes_the_standard_variables_and_sends_its_last_spans_as_it_stops(collector, tmp_path, monkeypatch):
    monkeypatch.setenv("OTEL_SERVICE_NAME", "front-door")
    monkeypatch.setenv("OTEL_EXPORTER_OTLP_HEADERS", "x-tenant=acme")
    monkeypatch.setenv("OTEL_BSP_SCHEDULE_DELAY", "600000")
    with serving(tmp_path) as server:
        server.converse(request())
    assert [attributes(each.resource)["service.name"] for each in collector.resources] == ["front-door"]
    assert [(each.path, each.headers["x-tenant"]) for each in collector.requests] == [("/v1/traces", "acme")]


def test_with_tracing_off_the_sdk_is_not_loaded():
    check = "import sys, cachegate.gateway.app, cachegate.usage.tracing as t; t.open_tracer(); print(*sys.modules)"
    env = {name: value for name, value in os.environ.items() if not name.startswith("OTEL_")}
    assert "opentelemetry" not in subprocess.check_output([sys.executable, "-c", check], env=env, text=True)
