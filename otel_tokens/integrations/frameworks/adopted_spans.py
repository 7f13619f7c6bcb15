"""A framework's agent or tool span, and the run or tool of ours that lives as long as it does.

Where the framework's span is traced, it carries our totals and we start no other. Where it is not, ours stands in.
"""

import sys
from collections.abc import Mapping
from typing import Any, Self

import wrapt
from msgspec.structs import replace
from opentelemetry import context as otel_context
from opentelemetry import trace
from opentelemetry.context import Context

from otel_tokens.runtime.guard import fault
from otel_tokens.scope.current import DETACHED, Scope
from otel_tokens.scope.frames import Frame
from otel_tokens.scope.lazy_streams import joined
from otel_tokens.scope.run import Run
from otel_tokens.scope.tools import ANNOUNCED, TOOL_OF, ToolFrame, is_same_agent
from otel_tokens.telemetry import names
from otel_tokens.telemetry.emitter import Emitter
from otel_tokens.telemetry.failures import error_type
from otel_tokens.telemetry.late_attributes import LateAttributes
from otel_tokens.telemetry.record import encodable
from otel_tokens.telemetry.spans import Attributes, OpenSpan

_AGENT = otel_context.create_key("otel_tokens.adopted_agent")
_IDS = (names.CONVERSATION_ID, "gen_ai.tool.call.id")  # All that we take of what a framework writes.
_MAX_ID = 128


class _SilentSpan(trace.Span):
    """It records nothing. A NonRecordingSpan would be returned as its own child by the API, and ended too soon."""

    def __init__(self, span_context: trace.SpanContext) -> None:
        self._span_context = span_context

    def get_span_context(self) -> trace.SpanContext:
        return self._span_context

    def is_recording(self) -> bool:
        return False

    def _ignore(self, *args: Any, **kwargs: Any) -> None:
        pass

    set_attribute = set_attributes = add_event = add_link = update_name = set_status = record_exception = end = _ignore


class _LentSpan(_SilentSpan):
    """The framework's span as our code sees it. We add attributes, and leave its own and its status alone."""

    end_time: int | None = None

    def __init__(self, span: trace.Span) -> None:
        super().__init__(span.get_span_context())
        self._span = span
        self.added: Attributes = {}  # They are written at the end, when it is sure that the span is a run's.

    def is_recording(self) -> bool:
        return self._span.is_recording()

    def set_attributes(self, attributes: Mapping[str, Any]) -> None:
        self.added.update(attributes)

    def end(self, end_time: int | None = None) -> None:
        kept = getattr(self._span, "attributes", None)
        kept = () if kept is None else kept  # Asking whether they are empty would work out the late ones.
        self._span.set_attributes({key: value for key, value in self.added.items() if key not in kept})
        self._span.end(self.end_time or end_time)


class Adoption:
    frame: Frame
    span: OpenSpan
    has_ended = False

    def __init__(self, traced: trace.Span | None) -> None:
        self.lent = _LentSpan(traced) if traced else None
        self.span_context = traced.get_span_context() if traced else None
        self.context_values: dict[str, object] = {}  # They go into every context that the span is put in.

    def stand_in(self) -> trace.Span:
        """Return a span with the ids of ours. Its SpanContext is an object of its own, by which it is found again."""
        self.span_context = trace.SpanContext(*self.span.span.get_span_context()[:5])
        return _SilentSpan(self.span_context)

    def note(self, attributes: Mapping[str, Any]) -> None:
        for key in _IDS:
            value = attributes.get(key)
            if isinstance(value, str) and 0 < len(value) <= _MAX_ID and key not in self.span.attributes:
                self.take(key, encodable(value))

    def take(self, key: str, value: str) -> None:
        self.span.attributes[key] = value
        if not self.lent:
            self.span.span.set_attributes({key: value})

    def note_status(self, status: Any) -> None:
        if getattr(status, "status_code", status) is trace.StatusCode.ERROR:
            error = sys.exception()
            self.span.failure = error_type(error) if error else self.span.failure or "_OTHER"

    def end(self, end_time: int | None) -> None:
        if not self.has_ended:
            self.has_ended = True
            if self.lent:
                self.lent.end_time = end_time
            self.frame.close()


class ToolAdoption(Adoption):
    def __init__(
        self, name: str, scope: Scope, context: Context, traced: trace.Span | None, given: Mapping[str, Any]
    ) -> None:
        super().__init__(traced)
        with Frame(scope, context):
            self.frame = frame = ToolFrame(name, adopted=self.lent)
        frame.captures = False  # We have neither its arguments nor its result.
        self.span, self.context_values = frame.span, {ANNOUNCED: name, TOOL_OF: scope.run}
        self.note(given)


class AgentAdoption(Adoption):
    has_given_way = False

    def __init__(
        self,
        name: str,
        workflow: bool,
        scope: Scope,
        context: Context,
        traced: trace.Span | None,
        given: Mapping[str, Any],
    ) -> None:
        super().__init__(traced)
        self.outer, self.run = scope, _AdoptedRun(name, workflow, self)
        self.frame = self.run.open(scope, context)
        self.context_values = {_AGENT: self}
        self.note(given)

    def take(self, key: str, value: str) -> None:
        super().take(key, value)
        if key == names.CONVERSATION_ID:
            self.frame.scope = replace(self.frame.scope, conversation_id=value)

    @staticmethod
    def scope_under(scope: Scope, context: Context | None = None) -> Scope:
        """Return the scope with the agent that the trace context is in, unless a run has been opened since."""
        agent: Any = otel_context.get_value(_AGENT, context)
        if agent is None or agent.has_ended or scope is DETACHED:
            return scope
        if scope.run is None or (scope.run is not agent.run and scope.run in agent.run.lineage()):
            return joined(agent.outer if agent.has_given_way else agent.frame.scope, scope)
        return scope

    @staticmethod
    def is_needed(name: str, workflow: bool, scope: Scope, context: Context) -> bool:
        """Return whether the span gets a run.

        An agent that has a run gets no second, unless that run is a workflow named after it, as in Google ADK.
        """
        takes_over = isinstance(scope.run, _AdoptedRun) and scope.run.workflow and not workflow
        return takes_over or not is_same_agent(scope.run, name, context)


class _AdoptedRun(Run):
    def __init__(self, name: str, workflow: bool, adoption: AgentAdoption) -> None:
        super().__init__(name, workflow=workflow)
        self._adoption = adoption

    def open(self, scope: Scope, context: Context) -> Frame:
        """After a workflow has given way, its agents still share its budget, and their spans take its span's place."""
        around = otel_context.get_value(_AGENT, context)
        if isinstance(around, AgentAdoption) and not around.has_ended:
            if around.run is scope.run:
                scope = around.run.scope_for(self, scope)
            if around.has_given_way:
                self._budget = around.run._budget
                context = trace.set_span_in_context(trace.get_current_span(around.span.parent), context)
        return super().open(scope, context)

    def start_span(self, emitter: Emitter, name: str, context: Context, opening: Attributes) -> OpenSpan:
        self._adoption.span = emitter.start(name, context, opening, adopted=self._adoption.lent)
        return self._adoption.span

    def scope_for(self, inner: Run, scope: Scope) -> Scope:
        """Give way to a run of the same name that starts at once, such as the app's own. The span stays as it is."""
        adoption = self._adoption
        if self.totals.calls or not is_same_agent(self, inner.name):
            return scope
        if not adoption.has_given_way:
            adoption.has_given_way = True
            adoption.span.sinks, adoption.span.on_end = (), None
            if adoption.lent:
                adoption.lent.added.clear()
            else:
                adoption.span.span = trace.INVALID_SPAN  # Ours is never ended, and so never exported.
            for run in self.lineage()[1:]:
                run.described.pop(self.id, None)
        budgets = tuple(budget for budget in scope.budgets if budget is not self._budget)
        return replace(scope, run=adoption.outer.run, budgets=budgets)

    def closing_attributes(self) -> tuple[Attributes, LateAttributes | None]:
        return ({}, None) if self._adoption.has_given_way else super().closing_attributes()


class FrameworkSpan(wrapt.ObjectProxy):  # type: ignore[type-arg]
    """What the framework holds. It says that it records until its end, since some frameworks end no other span."""

    def __init__(self, span: trace.Span, adoption: Adoption) -> None:
        super().__init__(span)
        self._self_adoption = adoption

    def is_recording(self) -> bool:
        return not self._self_adoption.has_ended

    def set_attribute(self, key: str, value: Any) -> None:
        self.__wrapped__.set_attribute(key, value)
        if key in _IDS:
            self._note({key: value})

    def set_attributes(self, attributes: Mapping[str, Any]) -> None:
        self.__wrapped__.set_attributes(attributes)
        self._note(attributes)

    def _note(self, attributes: Mapping[str, Any]) -> None:
        try:
            if attributes and self.is_recording():
                self._self_adoption.note(attributes)
        except Exception:
            fault("reading a framework's span")

    def set_status(self, status: Any, description: str | None = None) -> None:
        self.__wrapped__.set_status(status, description)
        self._self_adoption.note_status(status)

    def end(self, end_time: int | None = None) -> None:
        self._self_adoption.end(end_time)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, kind: Any, error: BaseException | None, traceback: Any) -> None:
        if isinstance(error, Exception):
            self.__wrapped__.record_exception(error)
            self.set_status(trace.StatusCode.ERROR, f"{type(error).__name__}: {error}")
        self.end()

    def __reduce_ex__(self, protocol: Any) -> Any:
        """An agent that keeps its span could be copied or pickled while nothing traced it, and still can."""
        return trace.NonRecordingSpan, (self.get_span_context(),)

    def __copy__(self) -> Self:
        return self

    def __deepcopy__(self, memo: Any) -> Self:
        return self
