"""Sends finished spans. There is no tracer provider here, so the application's own is never touched."""

import functools
import os
from collections.abc import Sequence
from importlib.metadata import version
from typing import Any

from opentelemetry.exporter.otlp.proto.http.trace_exporter import OTLPSpanExporter
from opentelemetry.sdk.resources import SERVICE_NAME, Resource
from opentelemetry.sdk.trace import Event, ReadableSpan
from opentelemetry.sdk.trace.export import SpanExportResult
from opentelemetry.sdk.util.instrumentation import InstrumentationScope
from opentelemetry.trace import SpanContext, SpanKind, Status, StatusCode, TraceFlags

from rondel.common import jsontext
from rondel.common.errors import RondelError
from rondel.settings.otel import Otel
from rondel.tracing import genai
from rondel.tracing.spans import Span

_BATCH = 100
_LARGEST = 2**63 - 1


def send(trace: int, spans: Sequence[Span], otel: Otel) -> None:
    """Blocks. Raises RondelError unless the receiver took them all."""
    if os.environ.get("OTEL_SDK_DISABLED", "").strip().lower() == "true":
        return
    exporter = OTLPSpanExporter(endpoint=otel.endpoint, headers=otel.headers)
    try:
        for start in range(0, len(spans), _BATCH):
            batch = [_readable(trace, span, otel) for span in spans[start : start + _BATCH]]
            if exporter.export(batch) is not SpanExportResult.SUCCESS:
                raise RondelError("The OTLP receiver did not take the spans. Check its address and headers.")
    finally:
        exporter.shutdown()  # type: ignore[no-untyped-call]


@functools.lru_cache(16)
def _origin(otel: Otel) -> tuple[Resource, InstrumentationScope]:
    resource = Resource.create()
    unnamed = str(resource.attributes[SERVICE_NAME]).startswith("unknown_service")
    if otel.service_name or unnamed:
        resource = resource.merge(Resource({SERVICE_NAME: otel.service_name or "rondel"}))
    return resource, InstrumentationScope("rondel", version("rondel"))


def _readable(trace: int, span: Span, otel: Otel) -> ReadableSpan:
    def context(id: int) -> SpanContext:
        return SpanContext(trace, id, is_remote=False, trace_flags=TraceFlags(TraceFlags.SAMPLED))

    resource, scope = _origin(otel)
    failed = span.attributes.get(genai.ERROR)
    return ReadableSpan(
        _encodable(span.name),
        context(span.id),
        None if span.parent is None else context(span.parent),
        resource,
        {name: _encodable(value) for name, value in span.attributes.items() if value is not None},
        [Event(name, timestamp=_nanoseconds(at)) for name, at in span.events],
        kind=SpanKind.CLIENT if span.is_client else SpanKind.INTERNAL,
        status=Status(StatusCode.ERROR, _encodable(span.error)) if failed else Status(),
        start_time=_nanoseconds(span.start),
        end_time=_nanoseconds(span.end),
        instrumentation_scope=scope,
    )


def _encodable(value: Any) -> Any:
    """One value that protobuf refuses would lose the whole batch."""
    if isinstance(value, str):
        return jsontext.well_formed(value)
    return min(value, _LARGEST) if type(value) is int else value


def _nanoseconds(seconds: float) -> int:
    return round(seconds * 1_000_000) * 1000
