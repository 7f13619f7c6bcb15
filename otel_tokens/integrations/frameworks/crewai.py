"""CrewAI. A crew or a flow is a workflow run, and an agent's work on one task is a run named after its role."""

from importlib import import_module
from types import ModuleType
from typing import Any

from otel_tokens.budgets.errors import BudgetExceeded
from otel_tokens.integrations.frameworks.hooks import framed, run_frame
from otel_tokens.runtime.patching import undo, wrap
from otel_tokens.scope.frames import Frame
from otel_tokens.scope.tools import ToolFrame


def patch(module: ModuleType) -> None:
    core, base_tool, structured_tool = (
        import_module(f"crewai.{name}") for name in ("agent.core", "tools.base_tool", "tools.structured_tool")
    )
    for target, kind, methods, open_frame in (
        (module, "Crew", ("kickoff", "akickoff"), _crew),
        (module, "Flow", ("kickoff_async",), _flow),
        (module, "Agent", ("execute_task", "aexecute_task", "kickoff", "kickoff_async"), _agent),
        (base_tool, "BaseTool", ("run", "arun"), _tool),
        (base_tool, "Tool", ("run", "arun"), _tool),
        (structured_tool, "CrewStructuredTool", ("invoke", "ainvoke"), _tool),
    ):
        for method in methods:
            wrap(target, f"{kind}.{method}", framed(open_frame), optional=True)
    if never_retried := vars(core).get("_passthrough_exceptions"):
        vars(core)["_passthrough_exceptions"] = (*never_retried, BudgetExceeded)
        undo.append(lambda: vars(core).update(_passthrough_exceptions=never_retried))


def _crew(crew: Any, *_: Any) -> Frame | None:
    """A streamed kickoff returns at once, and calls itself again to do the work."""
    return None if getattr(crew, "stream", False) else run_frame(crew.name or "crew", workflow=True)


def _flow(flow: Any, *_: Any) -> Frame | None:
    """CrewAI's own executors and memory are flows too."""
    if getattr(flow, "stream", False) or type(flow).__module__.startswith("crewai."):
        return None
    return run_frame(flow.name or type(flow).__name__, workflow=True)


def _agent(agent: Any, *_: Any) -> Frame | None:
    """The role as it was written, before the crew's inputs, which may be a user's text, were put into it."""
    return run_frame(getattr(agent, "_original_role", None) or agent.role)


def _tool(tool: Any, args: Any, kwargs: Any) -> Frame:
    return ToolFrame(tool.name, kwargs or args, by_framework=True)
