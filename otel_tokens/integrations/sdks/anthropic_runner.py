"""Makes a run of anthropic's tool runner, whose agent span ours then replaces."""

from types import ModuleType
from typing import Any

from opentelemetry import context as otel_context
from opentelemetry import trace

from otel_tokens import engine as engines
from otel_tokens.runtime.patching import wrap
from otel_tokens.scope import current as scope
from otel_tokens.scope.decorating import stepping, stepping_async
from otel_tokens.scope.frames import Frame
from otel_tokens.scope.run import Run

NAME = "tool_runner"


def patch(module: ModuleType) -> None:
    wrap(module, "BaseSyncToolRunner.__run__", _run)
    wrap(module, "BaseAsyncToolRunner.__run__", _run_async)
    wrap(module, "start_tool_runner_span", _lend_span, optional=True)


def _is_ours() -> bool:
    """Inside a run that the app has named, the runner is that agent's loop and no agent of its own."""
    engine, run = engines.active, scope.current.get().run
    return bool(engine and not engine.settings.keep_anthropic_span and (run is None or run.name == NAME))


def _open() -> Frame:
    return Run(NAME).open(scope.current.get(), otel_context.get_current())


def _run(wrapped: Any, runner: Any, args: Any, kwargs: Any) -> Any:
    return stepping(wrapped, _open)() if _is_ours() else wrapped(*args, **kwargs)


def _run_async(wrapped: Any, runner: Any, args: Any, kwargs: Any) -> Any:
    return stepping_async(wrapped, _open)() if _is_ours() else wrapped(*args, **kwargs)


def _lend_span(wrapped: Any, _: Any, args: Any, kwargs: Any) -> Any:
    """The SDK gets a handle that it cannot end, under which it puts the spans of its tools."""
    run = scope.current.get().run
    if not (run and run.name == NAME):
        return wrapped(*args, **kwargs)
    return trace.NonRecordingSpan(run.span.get_span_context())
