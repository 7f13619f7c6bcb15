"""Starts our spans and sends our events."""

import time
from collections.abc import Callable
from functools import cached_property
from typing import Any

from opentelemetry import metrics, trace
from opentelemetry.context import Context
from opentelemetry.trace import SpanKind

from otel_tokens.runtime.guard import fault
from otel_tokens.runtime.marks import OWN_SPAN
from otel_tokens.runtime.version import __version__
from otel_tokens.telemetry import names
from otel_tokens.telemetry.durations import TIMED_OPERATIONS, OperationDuration
from otel_tokens.telemetry.metrics import Metrics
from otel_tokens.telemetry.otel_internals import is_suppressed, logs_api
from otel_tokens.telemetry.record import encodable, encodable_attributes
from otel_tokens.telemetry.spans import SCHEMA_URL, Attributes, OpenSpan

_OWN = {OWN_SPAN: True}


class Emitter:
    def __init__(
        self,
        tracer_provider: trace.TracerProvider | None,
        meter_provider: metrics.MeterProvider | None,
        logger_provider: Any,
        capture_content: str,
    ) -> None:
        self.tracer = trace.get_tracer(names.SCOPE, __version__, tracer_provider, SCHEMA_URL)
        self.meter = metrics.get_meter(names.SCOPE, __version__, meter_provider, SCHEMA_URL)
        self.metrics = Metrics.of(self.meter)
        self.content_on_spans = capture_content in ("SPAN_ONLY", "SPAN_AND_EVENT")
        self.content_in_events = capture_content in ("EVENT_ONLY", "SPAN_AND_EVENT")
        self.captures_content = self.content_on_spans or self.content_in_events
        self.on_start: Callable[[OpenSpan, bool], None] | None = None  # Also told whether the span is exported.
        self._logger_provider = logger_provider

    def start(
        self,
        name: str,
        context: Context,
        attributes: Attributes,
        kind: SpanKind = SpanKind.INTERNAL,
        start_time: int | None = None,
        exported: bool = True,
        adopted: trace.Span | None = None,
    ) -> OpenSpan:
        """Start a span; it raises nothing. One that is not `exported` goes only to the save file and the live lines.

        `adopted` is a span that a framework has started for the same work. It takes the place of a new one.
        """
        name, attributes = encodable(name), encodable_attributes(attributes)
        start_time = start_time or time.time_ns()
        span = trace.INVALID_SPAN if adopted is None else adopted
        if is_suppressed(context):
            return OpenSpan(name, context, context, attributes, kind, start_time, span, is_suppressed=True)
        try:
            parent, on_end = context, None
            if attributes.get(names.OPERATION) in TIMED_OPERATIONS:
                parent, on_end = Context(context | _OWN), self._measure
            if adopted:
                adopted.set_attributes(attributes)
            elif exported:
                span = self.tracer.start_span(name, parent, kind, attributes, None, start_time)
            ids = span.get_span_context() if span.is_recording() else None
            opened = OpenSpan(name, context, context, attributes, kind, start_time, span, ids, on_end)
            if self.on_start:
                self.on_start(opened, exported)
            if exported:
                opened.context = trace.set_span_in_context(opened.span, context)
        except Exception:
            fault("starting a span")
            return OpenSpan(name, context, context, attributes, kind, start_time, span)
        return opened

    def _measure(self, span: OpenSpan, error: str, end_time: int) -> None:
        seconds = max(end_time - span.start_time, 0) / 1e9
        self.metrics.add(OperationDuration(span.attributes, span.sampled_as, seconds, error))

    def event(self, name: str, context: Context, attributes: Attributes, warning: str | None = None) -> None:
        logs, logger = self._logs
        severity = logs.SeverityNumber.WARN if warning else None
        body, attributes = warning and encodable(warning), encodable_attributes(attributes)
        logger.emit(event_name=name, context=context, attributes=attributes, body=body, severity_number=severity)

    @cached_property
    def _logs(self) -> tuple[Any, Any]:
        logs = logs_api()
        return logs, logs.get_logger(names.SCOPE, __version__, self._logger_provider, SCHEMA_URL)
