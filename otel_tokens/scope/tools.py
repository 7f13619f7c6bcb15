"""Spans for the tools and retrievers that an agent runs."""

import inspect
from collections.abc import Callable
from functools import partial
from typing import Any, overload

from opentelemetry import context as otel_context
from opentelemetry.context import Context
from opentelemetry.trace import Span

from otel_tokens import engine
from otel_tokens.formats.mcp_names import server_of
from otel_tokens.runtime.guard import fault
from otel_tokens.runtime.sandboxes import outside_sandbox
from otel_tokens.scope import current as scope
from otel_tokens.scope.current import Scope
from otel_tokens.scope.decorating import F, decorate
from otel_tokens.scope.frames import Frame
from otel_tokens.scope.run_state import RunState, context_under
from otel_tokens.telemetry import agents, content, names
from otel_tokens.telemetry.failures import error_type
from otel_tokens.telemetry.spans import Attributes, no_span

ANNOUNCED = otel_context.create_key("otel_tokens.tool")  # The tool that a framework has opened a span for.
TOOL_OF = otel_context.create_key("otel_tokens.tool_of")  # The run whose tool is running.


def is_same_agent(run: RunState | None, name: str, context: Context | None = None) -> bool:
    """Return whether an agent that starts now is the run's own, seen again by another layer, and not a namesake."""
    return run is not None and run.name == name and otel_context.get_value(TOOL_OF, context) is not run


def is_same_tool(run: RunState | None, name: str, context: Context | None = None) -> bool:
    """Return whether a framework has already opened a span for the tool that starts now."""
    return otel_context.get_value(ANNOUNCED, context) == name and otel_context.get_value(TOOL_OF, context) is run


class SpanFrame(Frame):
    """Work that has a span and no bill of its own."""

    __slots__ = ("span", "captures")

    def __init__(self, current: Scope, name: str, opening: Attributes, adopted: Span | None = None) -> None:
        context, active = context_under(current.run), engine.active
        with outside_sandbox():
            self.span = active.emitter.start(name, context, opening, adopted=adopted) if active else no_span(context)
        self.captures = bool(active and active.emitter.content_on_spans)
        super().__init__(current, self.span.context)

    def content(self, result: Any) -> Attributes:
        raise NotImplementedError

    def end(self, error: BaseException | None, result: Any) -> None:
        attributes = {}
        try:
            if self.captures:
                attributes = self.content(result)
        except Exception:
            fault("capturing a tool's content")
        self.span.end(attributes, error_type(error))


class ToolFrame(SpanFrame):
    __slots__ = ("arguments",)

    def __init__(
        self,
        name: str,
        arguments: Any = None,
        call_id: str = "",
        kind: str = "function",
        by_framework: bool = False,
        attributes: Attributes | None = None,
        adopted: Span | None = None,
    ) -> None:
        current = scope.current.get()
        self.arguments = arguments
        run = current.run
        span_name, opening = agents.tool_opening(name, call_id, run.name if run else "", current.conversation_id, kind)
        if server := server_of(run.tool_names.get(name, name) if run else name):
            opening[names.MCP_SERVER] = server
        super().__init__(current, span_name, opening | attributes if attributes else opening, adopted)
        self.context = Context(self.context | ({TOOL_OF: run, ANNOUNCED: name} if by_framework else {TOOL_OF: run}))

    def content(self, result: Any) -> Attributes:
        return content.tool_attributes(self.arguments, result)


@overload
def tool(function: F, /) -> F: ...
@overload
def tool(*, name: str | None = None) -> Callable[[F], F]: ...
def tool(function: Any = None, /, *, name: str | None = None) -> Any:
    """Give each call of a function an `execute_tool` span. Use it bare, or as `@tool(name="...")`."""
    if function is None:
        return lambda function: tool(function, name=name)  # type: ignore[call-overload]
    if not callable(function):
        raise TypeError('use @otel_tokens.tool or @otel_tokens.tool(name="...")')
    tool_name = name or getattr(function, "__name__", type(function).__name__)

    return decorate(function, partial(_open_frame, function, tool_name))


def _open_frame(function: Callable[..., Any], name: str, /, *args: Any, **kwargs: Any) -> Frame:
    if is_same_tool(scope.current.get().run, name):
        return Frame(scope.current.get(), otel_context.set_value(ANNOUNCED, None))
    frame = ToolFrame(name)
    if frame.captures:
        frame.arguments = _named(function, args, kwargs)
    return frame


def _named(function: Callable[..., Any], args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    try:
        arguments = inspect.signature(function).bind(*args, **kwargs).arguments
    except (TypeError, ValueError):
        return None  # The call itself is about to say what is wrong.
    return {key: value for key, value in arguments.items() if key not in ("self", "cls")}
