"""langchain-core: spans for tools and retrievers, and streams that keep their scope. Models have their own module."""

from importlib import import_module
from types import ModuleType
from typing import Any

from otel_tokens import engine
from otel_tokens.guard import fault
from otel_tokens.integrations import langchain_models, lazy
from otel_tokens.integrations.patching import wrap
from otel_tokens.tools import RetrievalFrame, ToolFrame

_RUNNABLE_MODULES = ("base", "branch", "configurable", "fallbacks", "passthrough", "router")
_LAZY_METHODS = ("stream", "astream", "astream_events", "astream_log", "batch_as_completed", "abatch_as_completed")


def patch(module: ModuleType) -> None:
    patch_runnables()
    if module.__name__.endswith("tools.base"):
        wrap(module, "BaseTool.run", _run_tool)
        wrap(module, "BaseTool.arun", _run_tool_async)
    elif module.__name__.endswith("retrievers"):
        wrap(module, "BaseRetriever.invoke", _retrieve)
        wrap(module, "BaseRetriever.ainvoke", _retrieve_async)
    elif module.__name__.endswith("chat_models"):
        langchain_models.patch_chat_models(module)
    else:
        langchain_models.patch_llms(module)


def patch_runnables() -> None:
    """A chain, or a model with tools bound, reaches the model's own `stream` only once it is read."""
    for name in _RUNNABLE_MODULES:
        module = import_module(f"langchain_core.runnables.{name}")
        for kind in list(vars(module).values()):
            if isinstance(kind, type) and kind.__module__ == module.__name__:
                for method in _LAZY_METHODS:
                    if method in vars(kind) and not lazy.is_wrapped(vars(kind)[method], lazy.bind):
                        wrap(kind, method, lazy.bind)


def failure(error: BaseException | None) -> BaseException | None:
    """LangGraph raises to pause a graph, or to send a command to its parent."""
    return None if error and any(kind.__name__ in _CONTROL_FLOW for kind in type(error).__mro__) else error


_CONTROL_FLOW = ("GraphBubbleUp", "GraphInterrupt")


class _ToolFrame(ToolFrame):
    __slots__ = ()

    def end(self, error: BaseException | None, result: Any) -> None:
        if getattr(type(result), "__name__", "") == "ToolMessage":
            self.failure = "ToolException" if result.status == "error" else ""
            result = result.content
        super().end(failure(error), result)


def _tool_frame(tool: Any, args: Any, kwargs: Any) -> ToolFrame | None:
    if not engine.active:
        return None
    try:
        arguments = None
        if engine.active.emitter.content_on_spans:
            arguments = args[0] if args else kwargs.get("tool_input")
            if isinstance(arguments, dict):  # Without the state and stores that LangGraph hands to a tool.
                arguments = {key: value for key, value in arguments.items() if key in tool.args}
        return _ToolFrame(tool.name, arguments, kwargs.get("tool_call_id") or "", by_framework=True)
    except Exception:
        fault("reading a tool call")
        return None


def _run_tool(wrapped: Any, tool: Any, args: Any, kwargs: Any) -> Any:
    frame = _tool_frame(tool, args, kwargs)
    return frame.call(wrapped, args, kwargs) if frame else wrapped(*args, **kwargs)


async def _run_tool_async(wrapped: Any, tool: Any, args: Any, kwargs: Any) -> Any:
    frame = _tool_frame(tool, args, kwargs)
    return await (frame.call_async(wrapped, args, kwargs) if frame else wrapped(*args, **kwargs))


def _retrieve(wrapped: Any, retriever: Any, args: Any, kwargs: Any) -> Any:
    return RetrievalFrame(retriever.name or type(retriever).__name__).call(wrapped, args, kwargs)


async def _retrieve_async(wrapped: Any, retriever: Any, args: Any, kwargs: Any) -> Any:
    return await RetrievalFrame(retriever.name or type(retriever).__name__).call_async(wrapped, args, kwargs)
