"""A call as the plug-in carries it: the engine's, between botocore's request and its reply."""

import json
import time
from base64 import b64encode
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, field
from urllib.parse import urlsplit

from msgspec.structs import replace

from cachegate import logs
from cachegate.dialects.converse import CONVERSE
from cachegate.dialects.messages import MESSAGES
from cachegate.dialects.replies import ConverseMeter, InvokeMeter, MessagesMeter, Meter
from cachegate.engine import records
from cachegate.engine.call import Call
from cachegate.engine.plan_input import plan_input_of
from cachegate.errors import RequestError
from cachegate.gateway.anthropic import claude_body, without_refused
from cachegate.jsontext import Json, loads
from cachegate.memory.rejected_points import rejects_points
from cachegate.planning.options import Options
from cachegate.planning.points import Repair, shown
from cachegate.usage.record import Record

REPLY_BROKE_OFF, CALLER_HUNG_UP = 503, 499
"""The statuses that are recorded for a reply that broke off, and for one that the caller stopped reading."""


@dataclass(kw_only=True)
class BotoCall(Call):
    operation: str
    options: Options
    region: str
    headers: Mapping[str, str] = field(default_factory=dict)
    meter: Meter = field(default_factory=InvokeMeter)
    body_repairs: list[Repair] = field(default_factory=list)
    blame_points: Callable[[], None] | None = None
    first_byte_ms: float | None = None
    started: float = field(default_factory=time.monotonic)

    def prepare(self, request: Json) -> None:
        """Gives its points to a request that botocore has serialized, and not yet signed."""
        self.headers = {name.lower(): value for name, value in request["headers"].items()}
        if self.operation.startswith("Converse"):
            self.meter = ConverseMeter()
        try:
            self._read(request)
            if self.plan_input:
                self.plan(upstream_for=lambda _: self.region)
                self.claim()
                request["body"] = self.body
        except RequestError:  # The gateway would refuse this body. Here it goes as it is, for Bedrock to judge.
            self.plan_input = None

    def _read(self, request: Json) -> None:
        model, options, team = self.model, self.options, memory_scope(request["url"], self.region)
        if hasattr(request["body"], "read") and model.name.startswith("anthropic."):
            request["body"] = request["body"].read()
        raw = request["body"].encode() if isinstance(request["body"], str) else request["body"]
        if not isinstance(raw, bytes | bytearray):
            return
        self.body = bytes(raw)
        if self.operation.startswith("Converse"):
            if ":prompt/" not in model.id:  # A prompt of Bedrock's own forbids the fields that planning would touch.
                self.plan_input = plan_input_of(team, model, CONVERSE, loads(self.body), options, self.headers)
        elif body := claude_body(model, self.body):
            self.meter, (body, self.body_repairs) = MessagesMeter(), without_refused(body, model.spec)
            self.plan_input = plan_input_of(team, model, MESSAGES, body, options, self.headers)

    def retries_without_points(self, request: Json, status: int, message: str) -> bool:
        if not (self.decision and self.decision.plan.points and rejects_points(status, message)):
            return False
        self.blame_points = self.remove_points(message)
        request["body"] = self.body
        return True

    def read_event(self, event: Json) -> None:
        """Takes one event of a stream, as botocore has parsed it."""
        if self.first_byte_ms is None:
            self.note_first_byte()
            self.note_answer()
        for name, payload in event.items():
            self.meter.event(name, {"bytes": b64encode(payload["bytes"]).decode()} if name == "chunk" else payload)

    def read_whole(self, body: bytes) -> None:
        self.meter.whole(json.loads(body))

    def note_first_byte(self) -> None:
        self.first_byte_ms = (time.monotonic() - self.started) * 1000

    def plan_headers(self) -> dict[str, str]:
        repairs = records.our_headers(repairs=",".join(shown([*self.body_repairs, *self.repairs])))
        return repairs | {"x-cachegate-points": self.decision.points} if self.decision else repairs

    def finish(self, status: int, error: str | None) -> Record:
        """Settles the call, and has memory keep what it taught."""
        record = Record(id=self.id, time=self.time, team="plug-in", model=self.model.id, workload="none")
        record = replace(record, status=status, error=error, streamed=self.streams, first_byte_ms=self.first_byte_ms)
        record, settled = records.with_outcome(
            records.with_plan(record, self), self, self.meter, self.region, self.headers
        )
        self.was_answered = status == CALLER_HUNG_UP or self.first_byte_ms is not None
        self.remember(settled, None)
        return record


def memory_scope(url: str, region: str) -> str:
    """Calls learn from each other if their endpoints differ at most by Region."""
    return urlsplit(url).netloc.replace(region, "")


@contextmanager
def despite_failure() -> Iterator[None]:
    try:
        yield
    except Exception as error:
        logs.failure("The Cachegate plug-in failed, and the call goes on without it", error)
