"""smolagents. Every way to run an agent, or a managed agent, goes through `_run_stream`."""

from types import ModuleType
from typing import Any

from otel_tokens.integrations.frameworks.hooks import framed, run_frame
from otel_tokens.runtime.patching import wrap
from otel_tokens.scope.frames import Frame
from otel_tokens.scope.tools import ToolFrame


def patch(module: ModuleType) -> None:
    wrap(module, "MultiStepAgent._run_stream", framed(lambda agent, *_: run_frame(agent.name or type(agent).__name__)))
    wrap(module, "Tool.__call__", framed(_tool))


def _tool(tool: Any, args: Any, kwargs: Any) -> Frame | None:
    if tool.name == "final_answer":  # It is how the agent returns.
        return None
    arguments = {key: value for key, value in kwargs.items() if key in tool.inputs}
    return ToolFrame(tool.name, arguments or args, by_framework=True)
