"""Spans for tools that the agent runs."""

import inspect
from collections.abc import Callable
from typing import Any, overload

from opentelemetry import trace

from otel_tokens import engine, scope
from otel_tokens.guard import fault
from otel_tokens.runs import context_under
from otel_tokens.scope import F, Frame
from otel_tokens.telemetry import agents, content
from otel_tokens.telemetry.emitter import end, error_type


class ToolFrame(Frame):
    __slots__ = ("span", "captures", "arguments")

    def __init__(self, name: str, arguments: Any = None, call_id: str = "", kind: str = "function") -> None:
        current, active = scope.current.get(), engine.active
        context, self.span = context_under(current.run), trace.INVALID_SPAN
        self.captures = bool(active and active.emitter.content_on_spans)
        self.arguments = arguments
        if active:
            agent = current.run.name if current.run else ""
            span_name, opening = agents.tool_opening(name, call_id, agent, current.conversation_id, kind)
            try:
                self.span, context = active.emitter.start(span_name, context, opening)  # type: ignore[assignment]
            except Exception:
                fault("starting a span")
        super().__init__(current, context)

    def end(self, error: BaseException | None, result: Any) -> None:
        attributes = {}
        try:
            if self.captures:
                attributes = content.tool_attributes(self.arguments, result)
        except Exception:
            fault("capturing a tool's content")
        end(self.span, attributes, error_type(error))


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
        frame = ToolFrame(tool_name)
        if frame.captures:
            frame.arguments = _named(function, args, kwargs)
        return frame

    return scope.decorate(function, open_frame)


def _named(function: Callable[..., Any], args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    try:
        arguments = inspect.signature(function).bind(*args, **kwargs).arguments
    except (TypeError, ValueError):
        return None  # The call itself is about to say what is wrong.
    return {key: value for key, value in arguments.items() if key not in ("self", "cls")}
