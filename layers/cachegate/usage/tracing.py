"""Turns tracing on where OpenTelemetry's standard variables ask for it. Otherwise its SDK is never imported."""

import os
from typing import TYPE_CHECKING

from cachegate import logs

if TYPE_CHECKING:
    from cachegate.usage.spans import Tracer


def open_tracer(*, frozen_between_calls: bool = False) -> "Tracer | None":
    def setting(name: str) -> str | None:
        return os.environ.get(f"OTEL_EXPORTER_OTLP_TRACES_{name}") or os.environ.get(f"OTEL_EXPORTER_OTLP_{name}")

    if not setting("ENDPOINT") or "otlp" not in (os.environ.get("OTEL_TRACES_EXPORTER") or "otlp").lower():
        return None
    if setting("PROTOCOL") not in (None, "", "http/protobuf"):
        logs.warning("Spans are sent as http/protobuf, whatever OTEL_EXPORTER_OTLP_PROTOCOL says")
    from cachegate.usage.spans import Tracer

    return Tracer(frozen_between_calls)
