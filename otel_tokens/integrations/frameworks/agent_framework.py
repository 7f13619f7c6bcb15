"""Microsoft's agent-framework with its instrumentation off. Its agents then start no span for us to adopt."""

import weakref
from functools import partial
from types import ModuleType
from typing import Any

from otel_tokens import engine
from otel_tokens.integrations.frameworks.hooks import framed, opened, run_frame
from otel_tokens.runtime.patching import wrap
from otel_tokens.scope.frames import Frame


def patch(module: ModuleType) -> None:
    wrap(module, "AgentTelemetryLayer._trace_agent_invocation", partial(_invoke, module))


def _run_of(agent: Any, *_: Any) -> Frame | None:
    return run_frame(agent.name or agent.id)


def _invoke(module: ModuleType, wrapped: Any, agent: Any, args: Any, kwargs: Any) -> Any:
    if module.OBSERVABILITY_SETTINGS.ENABLED or not engine.active:
        return wrapped(*args, **kwargs)
    result = wrapped(*args, **kwargs)
    if not hasattr(result, "with_pull_context_manager"):
        return framed(_run_of)(_awaited, agent, (result,), {})
    frame = opened(_run_of, agent, args, kwargs)
    close = weakref.finalize(result, frame.close)  # It runs once, also for a stream that is dropped.
    return result.with_pull_context_manager(lambda: frame).with_cleanup_hook(close)


async def _awaited(response: Any) -> Any:
    return await response
