"""One OpenTelemetry span for each call, made from its record, and sent to a collector in the background.

The attributes are those of the GenAI conventions, and ours under `cachegate.`. Tags, conversation ids, subjects and the
header `tracestate` are left out, because callers write them.
"""

import os
import threading
import time
from collections.abc import Sequence

from opentelemetry.exporter.otlp.proto.http.trace_exporter import OTLPSpanExporter
from opentelemetry.sdk.resources import OTELResourceDetector, Resource
from opentelemetry.sdk.trace import ReadableSpan, TracerProvider
from opentelemetry.sdk.trace.export import BatchSpanProcessor, SpanExportResult
from opentelemetry.trace import SpanKind, StatusCode
from opentelemetry.trace.propagation.tracecontext import TraceContextTextMapPropagator
from opentelemetry.util.types import AttributeValue

from cachegate.usage.record import Record

_EXPORTS_OF_A_BATCH = 3


class Tracer:
    def __init__(self, frozen_between_calls: bool) -> None:
        resource = Resource.create({"service.name": "cachegate"}).merge(OTELResourceDetector().detect())
        self._provider = TracerProvider(resource=resource, shutdown_on_exit=False)
        # Lambda may not run the instance again for minutes, so there a span does not wait for others.
        batch_size = 1 if frozen_between_calls and "OTEL_BSP_MAX_EXPORT_BATCH_SIZE" not in os.environ else None
        self._provider.add_span_processor(BatchSpanProcessor(_Exporter(), max_export_batch_size=batch_size))
        self._tracer = self._provider.get_tracer("cachegate")

    def trace(self, record: Record, traceparent: str, seconds: float) -> None:
        """Queues the span of a call that has just ended, after so many seconds."""
        operation, now = "embeddings" if "embed" in record.model else "chat", time.time_ns()
        attributes = {name: value for name, value in _attributes(record).items() if value is not None}
        span = self._tracer.start_span(
            f"{operation} {record.model}",
            TraceContextTextMapPropagator().extract({"traceparent": traceparent}),
            SpanKind.CLIENT,
            attributes | {"gen_ai.operation.name": operation},
            start_time=now - int(seconds * 1e9),
        )
        if record.error:
            span.set_status(StatusCode.ERROR)
        span.end(now)

    def drain(self, seconds: float) -> None:
        """Sends what is queued, before the process ends. The SDK's own wait has no limit."""
        sending = threading.Thread(target=self._provider.force_flush, daemon=True)
        sending.start()
        sending.join(seconds)


class _Exporter(OTLPSpanExporter):
    def export(self, spans: Sequence[ReadableSpan]) -> SpanExportResult:
        """A freeze uses up an export's time and may end its connection, and the SDK would then drop the batch."""
        for _ in range(_EXPORTS_OF_A_BATCH):
            if (result := super().export(spans)) is SpanExportResult.SUCCESS:
                break
        return result


def _attributes(record: Record) -> dict[str, AttributeValue | None]:
    usage, first_byte_ms = record.usage, record.first_byte_ms if record.streamed else None
    tokens = usage.each_token_once() if usage else None
    return {
        "gen_ai.provider.name": "aws.bedrock",
        "gen_ai.request.model": record.model,
        "gen_ai.request.stream": record.streamed,
        "gen_ai.response.time_to_first_chunk": first_byte_ms and first_byte_ms / 1000,
        "gen_ai.usage.input_tokens": tokens.prompt if tokens else None,  # With the cached ones.
        "gen_ai.usage.cache_read.input_tokens": tokens.read if tokens else None,
        "gen_ai.usage.cache_write.input_tokens": tokens.write if tokens else None,
        "gen_ai.usage.cache_creation.input_tokens": tokens.write if tokens else None,  # Its earlier name.
        "gen_ai.usage.output_tokens": tokens.output if tokens else None,
        "gen_ai.prompt.name": record.prompt,
        "gen_ai.prompt.version": record.version and str(record.version),
        "aws.request_id": record.bedrock_request_id,
        "http.response.status_code": record.status,
        "error.type": record.error,
        "cachegate.request_id": record.id,
        "cachegate.team": record.team_name,
        "cachegate.workload": record.workload,
        "cachegate.outcome": record.outcome,
        "cachegate.cause": record.cause,
        "cachegate.cost_usd": record.cost_usd,
        "cachegate.saved_usd": record.saved_usd,
        "cachegate.upstream": record.upstream,
        "cachegate.failovers": record.failovers or None,
        "cachegate.unknown_attempts": record.unknown_attempts or None,
        "cachegate.fees_left_out": record.fees_left_out or None,
    }
