"""Makes runs and tools of the `invoke_agent`, `invoke_workflow` and `execute_tool` spans that any framework starts.

The hooks, in `clients`, are on the tracers at the very bottom: the SDK's, and those that do nothing. So they see a
span whichever provider it is for, and sit beneath our exporter's screen, which goes by who calls it.
"""

import re
from collections.abc import Iterator
from typing import Any
from weakref import WeakValueDictionary

from opentelemetry import context as otel_context
from opentelemetry import trace
from opentelemetry.context import Context

from otel_tokens import engine
from otel_tokens.integrations.frameworks.adopted_spans import (
    Adoption,
    AgentAdoption,
    FrameworkSpan,
    ToolAdoption,
)
from otel_tokens.runtime.guard import LOCK, fault
from otel_tokens.runtime.patching import undo
from otel_tokens.scope.current import current
from otel_tokens.scope.tools import is_same_tool
from otel_tokens.telemetry import names
from otel_tokens.telemetry.otel_internals import scope_name_of, watch_contexts

_NAMED_BY = {  # Each operation, and the attribute that holds its name.
    "invoke_agent": names.AGENT_NAME,
    "invoke_workflow": names.WORKFLOW_NAME,
    "execute_tool": names.TOOL_NAME,
}
_OTHER_WORKFLOWS = {"invoke_swarm": "swarm", "invoke_graph": "graph", "workflow.run": "workflow"}  # By span name.
_TOOL_RUNNER = "anthropic.messages.tool_runner"  # `sdks.anthropic_runner` decides whether that is an agent.
_PARAMETERS = ("name", "context", "kind", "attributes")
_is_name = re.compile(r"(?!\()[^\n]{0,128}").fullmatch  # ADK's "execute_tool (merged)" stands for no tool.
# The tracers of frameworks whose agents we follow with patches of our own.
_is_followed = re.compile(r"lang(chain|graph)|openai.agents|crewai|llama.?index|smolagents|claude.agent").search

_open: WeakValueDictionary[int, Adoption] = WeakValueDictionary()  # By the id of the span's SpanContext.


def start_span(wrapped: Any, tracer: Any, args: Any, kwargs: Any) -> Any:
    span = wrapped(*args, **kwargs)
    try:
        if not isinstance(span, FrameworkSpan):  # Else a subclass has called its base.
            return _adopt(span, tracer, dict(zip(_PARAMETERS, args, strict=False)) | kwargs) or span
    except Exception:
        fault("reading a framework's span")
    return span


def start_as_current_span(wrapped: Any, tracer: Any, args: Any, kwargs: Any) -> Any:
    """Before opentelemetry-api 1.40, the tracer that does nothing does not call its own `start_span` for this."""
    manager = wrapped(*args, **kwargs)
    code = getattr(getattr(manager, "gen", None), "gi_code", None)
    if code is None or "start_span" in code.co_names:
        return manager
    return type(manager)(_as_current, (tracer, *args), kwargs)  # That type also decorates async functions.


def _as_current(tracer: trace.Tracer, *args: Any, end_on_exit: bool = True, **kwargs: Any) -> Iterator[trace.Span]:
    span = tracer.start_span(*args, **kwargs)
    if isinstance(span, FrameworkSpan):
        with trace.use_span(span, end_on_exit):
            yield span
    else:
        yield trace.INVALID_SPAN


def _adopt(span: trace.Span, tracer: Any, given: dict[str, Any]) -> FrameworkSpan | None:
    context = given.get("context")
    if not (engine.active and isinstance(span, trace.Span)) or _is_followed(scope_name_of(tracer)):
        return None
    attributes = given.get("attributes") or {}
    operation, name = _operation_and_name(str(given["name"]), attributes)
    if operation not in _NAMED_BY or not _is_name(name) or given["name"] == _TOOL_RUNNER:
        return None
    _follow_contexts()
    context = otel_context.get_current() if context is None else context
    scope = AgentAdoption.scope_under(current.get(), context)
    # A subclass of the tracer that does nothing may return a span of its own kind, which must still be ended.
    traced = None if isinstance(tracer, trace.NoOpTracer) and isinstance(span, trace.NonRecordingSpan) else span
    adoption: Adoption
    if operation == "execute_tool":
        if is_same_tool(scope.run, name, context):
            return None
        adoption = ToolAdoption(name, scope, context, traced, attributes)
    elif AgentAdoption.is_needed(name, is_workflow := operation == "invoke_workflow", scope, context):
        adoption = AgentAdoption(name, is_workflow, scope, context, traced, attributes)
    else:
        return None
    shown = FrameworkSpan(span if traced and span.is_recording() else adoption.stand_in(), adoption)
    _open[id(shown.get_span_context())] = adoption
    return shown


def _operation_and_name(span_name: str, attributes: Any) -> tuple[str, str]:
    """Most frameworks set the attributes only after the start, so the span's name has to serve."""
    if span_name in _OTHER_WORKFLOWS:
        return "invoke_workflow", str(attributes.get("workflow.name") or _OTHER_WORKFLOWS[span_name])
    first_word, _, rest = span_name.partition(" ")
    operation = attributes.get(names.OPERATION) or first_word
    return operation, str(attributes.get(_NAMED_BY.get(operation)) or (rest if first_word == operation else ""))


def _follow_contexts() -> None:
    """A framework makes its span current in its own way. From its first span on, our scope goes wherever that goes."""
    with LOCK:
        if current.adjust is None:
            current.adjust = AgentAdoption.scope_under
            undo.extend((watch_contexts(_extend), lambda: setattr(current, "adjust", None)))


def _extend(span: Any, context: Context) -> Context:
    """Other tracers wrap the span that we return, and keep its SpanContext."""
    try:
        own = span.get_span_context()
    except Exception:  # Not a span, which OpenTelemetry lets pass.
        return context
    adoption = _open.get(id(own))
    return Context(context | adoption.context_values) if adoption and adoption.span_context is own else context
