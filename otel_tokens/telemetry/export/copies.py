"""A copy of each of our spans for the save file, the live lines and the relay."""

import os

from opentelemetry import trace
from opentelemetry.sdk.resources import Resource
from opentelemetry.sdk.trace import ReadableSpan
from opentelemetry.sdk.util.instrumentation import InstrumentationScope

from otel_tokens.runtime.version import __version__
from otel_tokens.telemetry import names
from otel_tokens.telemetry.export.resource import resource
from otel_tokens.telemetry.spans import SCHEMA_URL, OpenSpan

_SCOPE = InstrumentationScope(names.SCOPE, __version__, SCHEMA_URL)
_SAMPLED = trace.TraceFlags(trace.TraceFlags.SAMPLED)


def ensure_ids(opened: OpenSpan) -> None:
    """Give a span ids of its own where nothing is tracing, so that a saved trace is whole."""
    parent, own = trace.get_current_span(opened.parent).get_span_context(), opened.span.get_span_context()
    if not own.is_valid or own.span_id == parent.span_id:
        flags = parent.trace_flags if parent.is_valid else _SAMPLED
        own = trace.SpanContext(parent.trace_id or _random(16), _random(8), False, flags, parent.trace_state)
        opened.span = trace.NonRecordingSpan(own)


def copy_of(ended: OpenSpan, described_by: Resource | None = None) -> ReadableSpan:
    """Return the span as the SDK would, marked as sampled whether or not it was."""
    parent, own = trace.get_current_span(ended.parent).get_span_context(), ended.span.get_span_context()
    return ReadableSpan(
        name=ended.name,
        context=own if own.trace_flags.sampled else trace.SpanContext(*own[:3], _SAMPLED, own.trace_state),
        parent=parent if parent.is_valid else None,
        resource=described_by or resource(),
        attributes=ended.late.added_to(ended.attributes) if ended.late else ended.attributes,
        kind=ended.kind,
        status=trace.Status(trace.StatusCode.ERROR if names.ERROR_TYPE in ended.attributes else trace.StatusCode.UNSET),
        start_time=ended.start_time,
        end_time=ended.end_time,
        instrumentation_scope=_SCOPE,
    )


def _random(size: int) -> int:
    return int.from_bytes(os.urandom(size))  # The app may have seeded `random`, alike in every process.
