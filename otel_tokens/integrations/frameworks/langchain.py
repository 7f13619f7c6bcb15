"""langchain-core: spans for tools and retrievers, and streams that keep their scope. Models have their own module."""

from types import ModuleType
from typing import Any

from otel_tokens import engine
from otel_tokens.budgets.errors import BudgetExceeded
from otel_tokens.conversations import sections
from otel_tokens.formats.mcp_names import qualified, server_of
from otel_tokens.integrations.frameworks import langchain_models
from otel_tokens.integrations.frameworks.langchain_mcp import server_of_tool
from otel_tokens.runtime.guard import fault
from otel_tokens.runtime.patching import is_wrapped, wrap
from otel_tokens.scope import current as scope
from otel_tokens.scope import lazy_streams
from otel_tokens.scope.tools import SpanFrame, ToolFrame
from otel_tokens.telemetry import agents, content, names
from otel_tokens.telemetry.spans import Attributes

_LAZY_METHODS = (
    "stream",
    "astream",
    "stream_events",
    "astream_events",
    "astream_log",
    "batch_as_completed",
    "abatch_as_completed",
)


def patch(module: ModuleType) -> None:
    if ".runnables." in module.__name__:
        _patch_runnables(module)
    elif module.__name__.endswith("tools.base"):
        wrap(module, "BaseTool.run", _run_tool, light=True)
        wrap(module, "BaseTool.arun", _run_tool_async)
    elif module.__name__.endswith("retrievers"):
        wrap(module, "BaseRetriever.invoke", _retrieve)
        wrap(module, "BaseRetriever.ainvoke", _retrieve_async)
    elif module.__name__.endswith("chat_models"):
        langchain_models.patch_chat_models(module)
    elif module.__name__.endswith("llms"):
        langchain_models.patch_llms(module)
    else:
        wrap(module, "should_retry_exception", _unless_refused, optional=True)


def _patch_runnables(module: ModuleType) -> None:
    """A chain, or a model with tools bound, reaches the model's own `stream` only once it is read."""
    for kind in list(vars(module).values()):
        if isinstance(kind, type) and kind.__module__ == module.__name__:
            for method in _LAZY_METHODS:
                if method in vars(kind) and not is_wrapped(vars(kind)[method], lazy_streams.bind):
                    wrap(kind, method, lazy_streams.bind)


def _unless_refused(wrapped: Any, _: Any, args: Any, kwargs: Any) -> Any:
    """Retry middleware would ask again, and then pass the refusal off as the model's answer."""
    if args and isinstance(args[0], BudgetExceeded):
        raise args[0]
    return wrapped(*args, **kwargs)


class _ToolFrame(ToolFrame):
    __slots__ = ()

    def end(self, error: BaseException | None, result: Any) -> None:
        if type(result).__name__ == "ToolMessage":
            self.span.failure = "ToolException" if result.status == "error" else ""
            result = result.content
        super().end(error, result)


def _tool_frame(tool: Any, args: Any, kwargs: Any) -> ToolFrame | None:
    if not engine.active:
        return None
    try:
        arguments = None
        if engine.active.emitter.content_on_spans:
            arguments = args[0] if args else kwargs.get("tool_input")
            if isinstance(arguments, dict):  # Without the state and stores that LangGraph hands to a tool.
                arguments = {key: value for key, value in arguments.items() if key in tool.args}
        server = {names.MCP_SERVER: server_of(qualified(found, tool.name))} if (found := server_of_tool(tool)) else None
        return _ToolFrame(tool.name, arguments, kwargs.get("tool_call_id") or "", by_framework=True, attributes=server)
    except Exception:
        fault("reading a tool call")
        return None


def _run_tool(wrapped: Any, tool: Any, args: Any, kwargs: Any) -> Any:
    frame = _tool_frame(tool, args, kwargs)
    return frame.call(wrapped, args, kwargs) if frame else wrapped(*args, **kwargs)


async def _run_tool_async(wrapped: Any, tool: Any, args: Any, kwargs: Any) -> Any:
    frame = _tool_frame(tool, args, kwargs)
    return await (frame.call_async(wrapped, args, kwargs) if frame else wrapped(*args, **kwargs))


class _RetrievalFrame(SpanFrame):
    __slots__ = ("name", "query")

    def __init__(self, retriever: Any, args: Any, kwargs: Any) -> None:
        self.query = args[0] if args else kwargs.get("input")
        self.name = getattr(retriever, "name", None) or type(retriever).__name__
        super().__init__(scope.current.get(), *agents.retrieval_opening(self.name))

    def end(self, error: BaseException | None, result: Any) -> None:
        """The documents are a section of each prompt that they turn up in."""
        super().end(error, result)
        for document in result if isinstance(result, list) else ():
            if isinstance(found := getattr(document, "page_content", None), str):
                sections.remember(self.name, found)

    def content(self, result: Any) -> Attributes:
        documents = result and [{"id": each.id, "content": each.page_content} for each in result]
        return content.retrieval_attributes(self.query, documents)


def _retrieve(wrapped: Any, retriever: Any, args: Any, kwargs: Any) -> Any:
    return _RetrievalFrame(retriever, args, kwargs).call(wrapped, args, kwargs)


async def _retrieve_async(wrapped: Any, retriever: Any, args: Any, kwargs: Any) -> Any:
    return await _RetrievalFrame(retriever, args, kwargs).call_async(wrapped, args, kwargs)
