"""LlamaIndex. An agent or a workflow runs in a task of its own, and our run lasts as long as that task.

In an `AgentWorkflow`, each agent that takes the lead is a run inside the workflow's, current for its steps and tools.
"""

from asyncio import CancelledError, Task
from functools import partial
from types import ModuleType
from typing import Any

from opentelemetry import context as otel_context

from otel_tokens import engine
from otel_tokens.integrations.frameworks.hooks import as_name, framed, opened, run_frame
from otel_tokens.runtime.guard import fault
from otel_tokens.runtime.patching import wrap
from otel_tokens.scope.current import current
from otel_tokens.scope.frames import Frame
from otel_tokens.scope.run import Run
from otel_tokens.scope.tools import ToolFrame
from otel_tokens.telemetry.failures import error_type
from otel_tokens.telemetry.spans import Attributes


def patch(module: ModuleType) -> None:
    wrap(module, "base_agent.Workflow.run", _run)
    for agent in ("FunctionAgent", "ReActAgent", "CodeActAgent"):
        wrap(module, f"{agent}.take_step", framed(_step), optional=True)
    for caller in ("BaseWorkflowAgent", "AgentWorkflow"):
        wrap(module, f"{caller}._call_tool", framed(_tool), optional=True)


class _WorkflowRun(Run):
    _leader: Any = None
    leader_frame: Frame | None = None

    def frame_of(self, agent: Any) -> Frame:
        if self.leader_frame is None or agent is not self._leader:
            self.end_leader(None)
            self._leader = agent
            self.leader_frame = Run(as_name(agent.name)).open(current.get(), otel_context.get_current())
        return Frame(self.leader_frame.scope, self.leader_frame.context)

    def end_leader(self, error: BaseException | None) -> None:
        frame, self.leader_frame = self.leader_frame, None
        if frame:
            frame.close(error)


def _workflow(workflow: Any, args: Any, kwargs: Any) -> Frame | None:
    if getattr(kwargs.get("ctx"), "is_running", False):  # Only a new handle on a run that is under way.
        return None
    if hasattr(workflow, "take_step"):
        return run_frame(workflow.name)
    return run_frame(type(workflow).__name__, True, _WorkflowRun)


def _run(wrapped: Any, workflow: Any, args: Any, kwargs: Any) -> Any:
    if not engine.active:
        return wrapped(*args, **kwargs)
    frame = opened(_workflow, workflow, args, kwargs)
    try:
        with frame:
            handler = wrapped(*args, **kwargs)
    except BaseException as error:
        frame.close(error)
        raise
    try:
        handler._result_task.add_done_callback(partial(_finish, frame))
    except Exception:
        fault("following a workflow")
        frame.close()
    return handler


def _finish(frame: Frame, task: Task[Any]) -> None:
    error = CancelledError() if task.cancelled() else task.exception()
    if type(frame) is not Frame and isinstance(frame.scope.run, _WorkflowRun):
        frame.scope.run.end_leader(error)
    frame.close(error)


def _step(agent: Any, *_: Any) -> Frame | None:
    run = current.get().run
    return run.frame_of(agent) if isinstance(run, _WorkflowRun) else None


class _ToolFrame(ToolFrame):
    __slots__ = ()

    def content(self, result: Any) -> Attributes:
        return super().content(getattr(result, "content", None))

    def end(self, error: BaseException | None, result: Any) -> None:
        self.span.failure = error_type(getattr(result, "exception", None))
        super().end(error, result)


def _tool(_: Any, args: Any, kwargs: Any) -> Frame:
    given = dict(zip(("ctx", "tool", "tool_input"), args, strict=False)) | kwargs
    scope, context = current.get(), otel_context.get_current()
    if isinstance(scope.run, _WorkflowRun) and (leader := scope.run.leader_frame):
        scope, context = leader.scope, leader.context
    with Frame(scope, context):
        return _ToolFrame(given["tool"].metadata.get_name(), given["tool_input"], by_framework=True)
