"""Screens what is written to the spans that our own exporter sends.

Lending our provider wakes libraries that nobody asked to trace. They may give a trace its structure, and nothing else.
The screen is on each write, because a library also writes to whichever span is current.
"""

import re
import sys
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from typing import Any

from opentelemetry import trace
from opentelemetry.context import Context

from otel_tokens.runtime.guard import fault
from otel_tokens.telemetry.export.authors import Author, Authors

_IDENTIFYING = frozenset(
    """
    gen_ai.operation.name gen_ai.provider.name gen_ai.system gen_ai.request.model gen_ai.response.model
    gen_ai.response.id gen_ai.conversation.id gen_ai.agent.name gen_ai.agent.id gen_ai.workflow.name gen_ai.tool.name
    gen_ai.tool.type gen_ai.tool.call.id openinference.span.kind mcp.method.name error.type server.address server.port
    http.request.method http.response.status_code http.route rpc.system rpc.service rpc.method db.system.name
    db.operation.name messaging.system messaging.operation.name
    """.split()
)
_is_name = re.compile(r"[^\n]{0,128}").fullmatch
_is_error_type = re.compile(r"[\w.]{1,128}").fullmatch  # Some libraries put the error's text there.
_is_usage = re.compile(r"(^|\.)(\w*usage|token_count|cost)(\.|$)").search


class Screen:
    def __init__(self) -> None:
        self.authors = Authors()
        self.allows_content = False

    def caller(self) -> Author:
        """Return who called the method that calls this."""
        try:
            author = self.authors.of(sys._getframe(2))
        except Exception:
            fault("screening a span")
            return Author.LIBRARY
        return Author.INSTRUMENTATION if author is Author.LIBRARY and self.allows_content else author


def _allowed(attributes: Mapping[str, Any] | None, author: Author) -> Any:
    """Usage is left out of every library's spans, since our own span has it and a backend would add the two."""
    if author is Author.APP or not attributes:
        return attributes
    if author is Author.INSTRUMENTATION:
        return {key: value for key, value in attributes.items() if not _is_usage(str(key))}
    return {
        key: value
        for key, value in attributes.items()
        if key in _IDENTIFYING
        and isinstance(value, str | int)
        and (_is_error_type if key == "error.type" else _is_name)(str(value))
    }


class ScreenedTracer(trace.Tracer):
    def __init__(self, tracer: trace.Tracer, screen: Screen) -> None:
        self._tracer, self._screen = tracer, screen

    def start_span(self, *args: Any, **kwargs: Any) -> trace.Span:
        return self._start(self._screen.caller(), *args, **kwargs)

    @contextmanager
    def start_as_current_span(  # type: ignore[override]
        self,
        name: str,
        context: Context | None = None,
        kind: trace.SpanKind = trace.SpanKind.INTERNAL,
        attributes: Any = None,
        links: Any = None,
        start_time: int | None = None,
        record_exception: bool = True,
        set_status_on_exception: bool = True,
        end_on_exit: bool = True,
    ) -> Iterator[trace.Span]:
        author = self._screen.caller()
        span = self._start(author, name, context, kind, attributes, links, start_time)
        tells = author is not Author.LIBRARY
        with trace.use_span(span, end_on_exit, False, False):
            try:
                yield span
            except Exception as error:
                span.note_failure(error, record_exception and tells, set_status_on_exception, tells)
                raise

    def _start(
        self,
        author: Author,
        name: str,
        context: Context | None = None,
        kind: trace.SpanKind = trace.SpanKind.INTERNAL,
        attributes: Any = None,
        links: Any = None,
        start_time: int | None = None,
        *_: Any,
        **__: Any,
    ) -> "ScreenedSpan":
        if links and author is Author.LIBRARY:
            links = [trace.Link(link.context) for link in links]
        span = self._tracer.start_span(name, context, kind, _allowed(attributes, author), links, start_time)
        return ScreenedSpan(span, self._screen)


class ScreenedSpan(trace.Span):
    def __init__(self, span: trace.Span, screen: Screen) -> None:
        self._span, self._screen = span, screen

    def __getattr__(self, name: str) -> Any:
        """Instrumentations read the SDK span's `name`, `attributes` and `kind`."""
        return getattr(object.__getattribute__(self, "_span"), name)

    def note_failure(self, error: Exception, as_event: bool, as_status: bool, with_text: bool) -> None:
        if as_event:
            self._span.record_exception(error)
        if as_status:
            self._span.set_status(trace.StatusCode.ERROR, f"{type(error).__name__}: {error}" if with_text else None)

    def set_attribute(self, key: str, value: Any) -> None:
        self._span.set_attributes(_allowed({key: value}, self._screen.caller()))

    def set_attributes(self, attributes: Mapping[str, Any]) -> None:
        self._span.set_attributes(_allowed(attributes, self._screen.caller()))

    def add_event(self, *args: Any, **kwargs: Any) -> None:
        if self._screen.caller() is not Author.LIBRARY:
            self._span.add_event(*args, **kwargs)

    def record_exception(self, *args: Any, **kwargs: Any) -> None:
        if self._screen.caller() is not Author.LIBRARY:
            self._span.record_exception(*args, **kwargs)

    def add_link(self, context: trace.SpanContext, attributes: Any = None) -> None:
        self._span.add_link(context, _allowed(attributes, self._screen.caller()))

    def set_status(self, status: trace.Status | trace.StatusCode, description: str | None = None) -> None:
        if self._screen.caller() is Author.LIBRARY:
            status, description = getattr(status, "status_code", status), None
        self._span.set_status(status, description)

    def update_name(self, name: str) -> None:
        self._span.update_name(name)

    def get_span_context(self) -> trace.SpanContext:
        return self._span.get_span_context()

    def is_recording(self) -> bool:
        return self._span.is_recording()

    def end(self, end_time: int | None = None) -> None:
        self._span.end(end_time)

    def __exit__(self, kind: Any, error: BaseException | None, traceback: Any) -> None:
        if isinstance(error, Exception):
            tells = self._screen.caller() is not Author.LIBRARY
            self.note_failure(error, tells, True, tells)
        self.end()
