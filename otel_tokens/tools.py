"""Spans for the tools and retrievers that an agent runs."""

import inspect
from collections.abc import Callable
from typing import Any, overload

from opentelemetry import context as otel_context
from opentelemetry import trace

from otel_tokens import engine, scope
from otel_tokens.decorating import F, decorate
from otel_tokens.guard import fault
from otel_tokens.runs import context_under
from otel_tokens.scope import Frame, Scope
from otel_tokens.servers import server_of
from otel_tokens.telemetry import agents, content, frameworks
from otel_tokens.telemetry.emitter import Attributes, end, error_type

_ANNOUNCED = otel_context.create_key("otel_tokens.tool")  # The tool that a framework has opened a span for.


class SpanFrame(Frame):
    """Work that has a span and no bill of its own."""

    __slots__ = ("span", "captures", "failure")

    def __init__(self, current: Scope, name: str, opening: Attributes) -> None:
        context = context_under(current.run)
        self.span: trace.Span = trace.INVALID_SPAN
        self.captures = bool(engine.active and engine.active.emitter.content_on_spans)
        self.failure = ""  # The type of an error that a framework turned into a result.
        if engine.active:
            try:
                self.span, context = engine.active.emitter.start(name, context, opening)
            except Exception:
                fault("starting a span")
        super().__init__(current, context)

    def content(self, result: Any) -> Attributes:
        raise NotImplementedError

    def end(self, error: BaseException | None, result: Any) -> None:
        attributes = {}
        try:
            if self.captures:
                attributes = self.content(result)
        except Exception:
            fault("capturing a tool's content")
        end(self.span, attributes, error_type(error) or self.failure)


class ToolFrame(SpanFrame):
    __slots__ = ("arguments",)

    def __init__(
        self, name: str, arguments: Any = None, call_id: str = "", kind: str = "function", by_framework: bool = False
    ) -> None:
        current = scope.current.get()
        self.arguments = arguments
        run = current.run
        span_name, opening = agents.tool_opening(name, call_id, run.name if run else "", current.conversation_id, kind)
        if server := server_of(run.tool_names.get(name, name) if run else name):
            opening[frameworks.MCP_SERVER] = server
        super().__init__(current, span_name, opening)
        if by_framework:
            self.context = otel_context.set_value(_ANNOUNCED, name, self.context)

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

    def open_frame(*args: Any, **kwargs: Any) -> Frame:
        if otel_context.get_value(_ANNOUNCED) == tool_name:
            return Frame(scope.current.get(), otel_context.set_value(_ANNOUNCED, None))
        frame = ToolFrame(tool_name)
        if frame.captures:
            frame.arguments = _named(function, args, kwargs)
        return frame

    return decorate(function, open_frame)


def _named(function: Callable[..., Any], args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    try:
        arguments = inspect.signature(function).bind(*args, **kwargs).arguments
    except (TypeError, ValueError):
        return None  # The call itself is about to say what is wrong.
    return {key: value for key, value in arguments.items() if key not in ("self", "cls")}
