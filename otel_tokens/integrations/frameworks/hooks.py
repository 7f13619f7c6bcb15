"""Runs and tool spans around the methods of frameworks that start no spans of their own."""

from collections.abc import Callable
from typing import Any

from opentelemetry import context as otel_context

from otel_tokens import engine
from otel_tokens.runtime.guard import fault
from otel_tokens.runtime.patching import Wrapper
from otel_tokens.scope import lazy_streams
from otel_tokens.scope.current import Scope, current
from otel_tokens.scope.decorating import decorate
from otel_tokens.scope.frames import Frame
from otel_tokens.scope.run import Run
from otel_tokens.scope.tools import is_same_agent

Opener = Callable[[Any, Any, Any], Frame | None]  # (instance, args, kwargs)
_MAX_NAME = 128


def framed(open_frame: Opener) -> Wrapper:
    """Return a wrapper that runs a plain, async or generator method in a frame."""

    def wrapper(wrapped: Any, instance: Any, args: Any, kwargs: Any) -> Any:
        if not engine.active:
            return wrapped(*args, **kwargs)
        in_frame = decorate(wrapped, lambda *_, **__: opened(open_frame, instance, args, kwargs))
        return lazy_streams.bind(in_frame, instance, args, kwargs)

    return wrapper


def opened(open_frame: Opener, instance: Any, args: Any, kwargs: Any) -> Frame:
    """Return the frame, or else one that changes nothing."""
    try:
        if frame := open_frame(instance, args, kwargs):
            return frame
    except Exception:
        fault("starting an agent or a tool")
    return Frame(current.get(), otel_context.get_current())


def run_frame(name: object, workflow: bool = False, kind: type[Run] = Run) -> Frame | None:
    """Open a run, unless this agent has one already: the app's own, or from a method that calls this one."""
    scope, line = current.get(), as_name(name)
    if is_same_agent(scope.run, line):
        return None
    return kind(line, workflow=workflow).open(scope, otel_context.get_current())


def as_name(name: object) -> str:
    return str(name or "").strip().partition("\n")[0][:_MAX_NAME]


def has_budget(scope: Scope | None = None) -> bool:
    active = engine.active
    return bool(
        (scope or current.get()).budgets
        or (active and (active.process_budget or active.run_budget or active.imposed_budgets))
    )
