"""Where telemetry goes, and what every kind of span has in common."""

from functools import cached_property
from typing import Any

from opentelemetry import context as otel_context
from opentelemetry import metrics, trace
from opentelemetry.context import Context
from opentelemetry.trace import Span, SpanKind, StatusCode

from otel_tokens import __version__
from otel_tokens.telemetry import names
from otel_tokens.telemetry.export.delivery import logs_api
from otel_tokens.telemetry.metrics import Metrics
from otel_tokens.telemetry.record import encodable

Attributes = dict[str, Any]


class Emitter:
    def __init__(
        self,
        tracer_provider: trace.TracerProvider | None,
        meter_provider: metrics.MeterProvider | None,
        logger_provider: Any,
        capture_content: str,
    ) -> None:
        self.tracer = trace.get_tracer(names.SCOPE, __version__, tracer_provider)
        self.meter = metrics.get_meter(names.SCOPE, __version__, meter_provider)
        self.metrics = Metrics.of(self.meter)
        self.content_on_spans = capture_content in ("SPAN_ONLY", "SPAN_AND_EVENT")
        self.content_in_events = capture_content in ("EVENT_ONLY", "SPAN_AND_EVENT")
        self.captures_content = self.content_on_spans or self.content_in_events
        self._logger_provider = logger_provider

    def start(
        self,
        name: str,
        context: Context,
        attributes: Attributes,
        kind: SpanKind = SpanKind.INTERNAL,
        start_time: int | None = None,
    ) -> tuple[Span, Context]:
        """The span, and the context in which it is current."""
        if is_suppressed(context):
            return trace.INVALID_SPAN, context
        span = self.tracer.start_span(encodable(name), context, kind, attributes, start_time=start_time)
        return span, trace.set_span_in_context(span, context)

    def start_unexported(self, name: str, context: Context, attributes: Attributes, start_time: int) -> Span:
        """For a call that another library traces: a span for the save file and the live lines alone."""
        copy = getattr(self.tracer, "copy", None)
        span = trace.INVALID_SPAN
        return copy(span, encodable(name), context, SpanKind.CLIENT, attributes, start_time) if copy else span

    def event(self, name: str, context: Context, attributes: Attributes, warning: str | None = None) -> None:
        logs, logger = self._logs
        severity = logs.SeverityNumber.WARN if warning else None
        logger.emit(event_name=name, context=context, attributes=attributes, body=warning, severity_number=severity)

    @cached_property
    def _logs(self) -> tuple[Any, Any]:
        logs = logs_api()
        return logs, logs.get_logger(names.SCOPE, __version__, self._logger_provider)


def is_suppressed(context: Context) -> bool:
    return bool(context.get(otel_context._SUPPRESS_INSTRUMENTATION_KEY) or context.get("suppress_instrumentation"))


def error_type(error: BaseException | None) -> str:
    """Only ever the type: an exception's text can quote the prompt."""
    return "" if error is None else type(error).__qualname__


def end(span: Span, attributes: Attributes, error: str = "", end_time: int | None = None) -> None:
    if error:
        attributes[names.ERROR_TYPE] = error
        span.set_status(StatusCode.ERROR)
    if attributes:
        span.set_attributes(attributes)
    span.end(end_time)
