"""Streams that start only when they are read. They answer to where they were made, and to where they are read."""

from collections.abc import Callable
from contextvars import ContextVar
from types import AsyncGeneratorType, GeneratorType
from typing import Any

from opentelemetry import context as otel_context
from opentelemetry.context import Context

from otel_tokens.scope.current import EMPTY, Scope, current
from otel_tokens.scope.decorating import stepping, stepping_async
from otel_tokens.scope.frames import Frame


def joined(own: Scope, reader: Scope) -> Scope:
    """Return a scope with the budgets of both, and the stream's own run unless the reader's is inside it."""
    if reader is EMPTY or reader is own:
        return own
    ancestor = reader.run
    while ancestor and ancestor is not own.run:
        ancestor = ancestor.parent
    return Scope(
        reader.run if ancestor is own.run else own.run,
        (*(budget for budget in reader.budgets if budget not in own.budgets), *own.budgets),
        own.conversation_id or reader.conversation_id,
        own.on_call or reader.on_call,
        (*(block for block in reader.blocks if block not in own.blocks), *own.blocks),
    )


class Reading(Frame):
    """Joins the stream's scope to its reader's. It is entered for every chunk, so it keeps the last join."""

    _reader: Scope | None = None
    _both: Scope
    _trace_variable: ContextVar[Context] | None = None  # OpenTelemetry's, if that reader is outside the stream's run.

    def __enter__(self) -> None:
        if (reader := current.get()) is not self._reader:
            self._reader, self._both, self._trace_variable = reader, joined(self.scope, reader), None
        self._entered = reader is not self.scope
        if variable := self._trace_variable:
            self._tokens = current.set(self._both), variable.set(self.context)
        elif self._entered:
            self._tokens = current.set(self._both), otel_context.attach(context_for(self._both, reader, self.context))
            if self._both.run is not reader.run:
                self._trace_variable = getattr(self._tokens[1], "var", None)

    def __exit__(self, kind: object, error: object, traceback: object) -> None:
        if self._entered:
            self.leave()

    def step(self, advance: Callable[[Any], Any], sent: Any) -> Any:
        """Take one step of the stream. The usual one saves the calls that a `with` statement makes."""
        if current.get() is not self._reader or (trace_variable := self._trace_variable) is None:
            return super().step(advance, sent)
        scope_token, context_token = current.set(self._both), trace_variable.set(self.context)
        try:
            return advance(sent)
        finally:
            current.reset(scope_token)
            trace_variable.reset(context_token)


def context_for(both: Scope, reader: Scope, own_context: Context) -> Context:
    """Spans go under the run that is charged for them."""
    return otel_context.get_current() if both.run is reader.run else own_context


def stepped(stream: Any, open_frame: Callable[[], Frame]) -> Any:
    """Run each step of a generator in a frame, which is opened at the first. Anything else is left as it is."""
    if isinstance(stream, GeneratorType):
        return stepping(lambda: stream, open_frame)()
    if isinstance(stream, AsyncGeneratorType):
        return stepping_async(lambda: stream, open_frame)()
    return stream


def bind(wrapped: Any, _: Any, args: Any, kwargs: Any) -> Any:
    """A wrapper for a method that returns a lazy stream."""
    stream, made_in = wrapped(*args, **kwargs), current.get()
    if made_in is EMPTY:
        return stream
    frame = Reading(made_in, otel_context.get_current())
    return stepped(stream, lambda: frame)
