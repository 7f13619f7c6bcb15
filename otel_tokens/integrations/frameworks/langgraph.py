"""LangGraph: each run of a graph is a run of ours. Every way to run one ends in `stream` or `astream`."""

from collections.abc import AsyncIterator, Iterator
from functools import partial
from types import AsyncGeneratorType, GeneratorType, ModuleType
from typing import Any

from msgspec.structs import replace
from opentelemetry import context as otel_context
from opentelemetry.context import Context

from otel_tokens import engine
from otel_tokens.formats.mcp_names import qualified
from otel_tokens.integrations.frameworks.langchain_mcp import server_of_tool
from otel_tokens.runtime.guard import fault
from otel_tokens.runtime.patching import wrap
from otel_tokens.scope import current as scope
from otel_tokens.scope import lazy_streams
from otel_tokens.scope.current import Scope
from otel_tokens.scope.frames import Frame
from otel_tokens.scope.run import Run

# The node that calls the model in create_agent and create_react_agent, and the module that its function comes from.
_AGENT_NODES = {"model": "langchain.agents.factory", "agent": "langgraph.prebuilt.chat_agent_executor"}
_DEFAULT_NAME = "LangGraph"


class _GraphRun(Run):
    invoked: Any = None  # The graph whose `invoke` opened it, until that has asked for its stream.


def patch(module: ModuleType) -> None:
    # `invoke` reads the whole stream itself, so one frame around it saves entering one at every step.
    wrap(module, "Pregel.invoke", _invoke, light=True)
    wrap(module, "Pregel.ainvoke", _invoke_async)
    wrap(module, "Pregel.stream", _stream)
    wrap(module, "Pregel.astream", _stream)


def _invoke(wrapped: Any, graph: Any, args: Any, kwargs: Any) -> Any:
    frame = _open_frame(graph, args, kwargs)
    return frame.call(wrapped, args, kwargs) if frame else wrapped(*args, **kwargs)


async def _invoke_async(wrapped: Any, graph: Any, args: Any, kwargs: Any) -> Any:
    frame = _open_frame(graph, args, kwargs)
    return await (frame.call_async(wrapped, args, kwargs) if frame else wrapped(*args, **kwargs))


def _open_frame(graph: Any, args: Any, kwargs: Any) -> Frame | None:
    if (run := _run_for(graph, args, kwargs)) is None:
        return None
    run.invoked = graph
    return run.open(scope.current.get(), otel_context.get_current())


def _stream(wrapped: Any, graph: Any, args: Any, kwargs: Any) -> Any:
    stream, outer = wrapped(*args, **kwargs), scope.current.as_set().run
    if isinstance(outer, _GraphRun) and outer.invoked is graph:
        outer.invoked = None
        return stream
    if (run := _run_for(graph, args, kwargs)) is None:
        return stream
    if not isinstance(stream, (GeneratorType, AsyncGeneratorType)):  # Another instrumentation's proxy.
        stream = _items_async(stream) if hasattr(stream, "__aiter__") else _items(stream)
    return lazy_streams.stepped(stream, partial(_GraphFrame, run, scope.current.get(), otel_context.get_current()))


def _items(stream: Any) -> Iterator[Any]:
    yield from stream


async def _items_async(stream: Any) -> AsyncIterator[Any]:
    async for item in stream:
        yield item


def _run_for(graph: Any, args: Any, kwargs: Any) -> _GraphRun | None:
    try:
        return _run_of(graph, args[1] if len(args) > 1 else kwargs.get("config")) if engine.active else None
    except Exception:
        fault("reading a graph's settings")
        return None


def _run_of(graph: Any, config: Any) -> _GraphRun:
    name = thread_id = None
    for given in (graph.config, config):
        if given:
            name = given.get("run_name") or name
            for holder in (given.get("metadata"), given, given.get("configurable")):
                if holder and holder.get("thread_id") is not None:
                    thread_id = holder["thread_id"]
    agent_node = _agent_node(graph)
    is_agent = bool(agent_node)
    name = str(name or graph.get_name())
    run = _GraphRun("" if is_agent and name == _DEFAULT_NAME else name, None, thread_id, not is_agent)
    run.tool_names = _mcp_tool_names(graph)
    if agent_node == "model":  # Only create_agent takes the middleware that advice suggests.
        run.owner.client = "langchain"
    return run


def _mcp_tool_names(graph: Any) -> dict[str, str]:
    names = {}
    for node in graph.nodes.values():
        for name, tool in getattr(node.bound, "tools_by_name", {}).items():
            if server := server_of_tool(tool):
                names[name] = qualified(server, name)
    return names


def _agent_node(graph: Any) -> str:
    for name, module in _AGENT_NODES.items():
        if node := graph.nodes.get(name):
            function = getattr(node.bound, "func", None) or getattr(node.bound, "afunc", None)
            if getattr(function, "__module__", None) == module:
                return name
    return ""


class _GraphFrame(lazy_streams.Reading):
    __slots__ = ("_run_frame",)

    def __init__(self, run: Run, made_in: Scope, context: Context) -> None:
        reader = scope.current.get()
        if reader is not made_in:
            both = lazy_streams.joined(made_in, reader)
            # A reader's budgets are lent step by step, so that they stop counting when its block ends.
            made_in, context = replace(both, budgets=made_in.budgets), lazy_streams.context_for(both, reader, context)
        self._run_frame: Frame = run.open(made_in, context)
        super().__init__(self._run_frame.scope, self._run_frame.context)

    def end(self, error: BaseException | None, result: Any) -> None:
        self._run_frame.end(error, None)
