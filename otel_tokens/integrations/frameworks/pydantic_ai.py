"""Pydantic AI, unless the app has switched its tracing on, whose spans we adopt instead.

The patch is below `Agent.iter`, which looks at its caller's frame to name an agent after its variable.
"""

from types import ModuleType
from typing import Any

from opentelemetry.trace import NoOpTracer

from otel_tokens import engine
from otel_tokens.integrations.frameworks.hooks import as_name, framed
from otel_tokens.runtime.guard import fault, warn_once
from otel_tokens.runtime.patching import wrap
from otel_tokens.scope.current import current
from otel_tokens.scope.frames import Frame
from otel_tokens.scope.run import Run
from otel_tokens.scope.tools import ToolFrame, is_same_agent


def patch(module: ModuleType) -> None:
    if not hasattr(module, "_PreparedAgentRun"):
        warn_once("this release of Pydantic AI has agent spans only with `Agent.instrument_all()`. Calls are counted.")
        return
    wrap(module, "_PreparedAgentRun.open", _open)
    wrap(module, "ToolManager._raw_execute", framed(_tool), optional=True)


def _open(wrapped: Any, prepared: Any, args: Any, kwargs: Any) -> Any:
    block = wrapped(*args, **kwargs)
    try:
        name = as_name(prepared.agent_name)
        is_traced = prepared.graph_deps.instrumentation_settings is not None
        if engine.active and not (is_traced or is_same_agent(current.get().run, name)):
            return _InRun(Run(name), block)
    except Exception:
        fault("starting an agent run")
    return block


class _InRun:
    """A block inside a run. It is a class because a run that is open in a generator slows every call."""

    def __init__(self, run: Run, block: Any) -> None:
        self._run, self._block = run, block

    async def __aenter__(self) -> Any:
        self._run.__enter__()
        try:
            return await self._block.__aenter__()
        except BaseException as error:
            self._run.__exit__(None, error, None)
            raise

    async def __aexit__(self, kind: Any, error: BaseException | None, traceback: Any) -> Any:
        try:
            if is_handled := await self._block.__aexit__(kind, error, traceback):
                error = None
            return is_handled
        except BaseException as raised:
            error = raised
            raise
        finally:
            self._run.__exit__(None, error, None)


def _tool(_: Any, args: Any, kwargs: Any) -> Frame | None:
    validated = args[0] if args else kwargs["validated"]
    if not isinstance(validated.ctx.tracer, NoOpTracer):
        return None
    call = validated.call
    return ToolFrame(call.tool_name, call.args, call.tool_call_id, by_framework=True)
