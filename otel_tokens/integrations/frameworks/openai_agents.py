"""The OpenAI Agents SDK. Its tracing can be off and cannot make a span current, so its run loop is wrapped instead.

A Runner call is a workflow run. Each agent that takes the lead is a run inside it, current during its turns.
"""

from collections.abc import Callable, Coroutine
from contextlib import suppress
from contextvars import ContextVar
from importlib import import_module
from types import ModuleType, SimpleNamespace
from typing import Any
from urllib.parse import urlsplit

from opentelemetry import context as otel_context

from otel_tokens import engine
from otel_tokens.formats.mcp_names import qualified
from otel_tokens.runtime.guard import fault, warn_once
from otel_tokens.runtime.patching import wrap
from otel_tokens.scope import current as scope
from otel_tokens.scope.frames import Frame
from otel_tokens.scope.run import Run
from otel_tokens.scope.tools import ToolFrame
from otel_tokens.telemetry import names
from otel_tokens.telemetry.failures import error_type
from otel_tokens.telemetry.spans import Attributes

_TRANSPORTS = ("stdio", "sse", "streamable_http")  # What the SDK names an MCP server after, when the app does not.


def patch(module: ModuleType) -> None:
    if getattr(getattr(module, "Runner", None), "__module__", "") != "agents.run" or not hasattr(module, "RunConfig"):
        return  # The app's own package of that name.
    try:
        loop, tools, actions, turns = (
            import_module(f"agents.run_internal.{name}")
            for name in ("run_loop", "tool_execution", "tool_actions", "turn_resolution")
        )
    except ImportError:
        warn_once("this release of openai-agents gets no agent or tool spans. Its model calls are still counted.")
        return
    wrap(module.run, "AgentRunner.run", _run)
    wrap(module.run, "start_streaming", _run)
    wrap(module.run, "run_single_turn", _turn)
    wrap(loop, "run_single_turn_streamed", _turn)
    wrap(module.run, "resolve_interrupted_turn", _turn)
    wrap(loop, "resolve_interrupted_turn", _turn)
    wrap(turns, "execute_handoffs", _handoff)
    newer = "_invoke_function_tool_with_metadata"
    wrap(tools, newer if hasattr(tools, newer) else "invoke_function_tool", _function_tool)
    wrap(actions, "with_tool_function_span", _local_tool, optional=True)
    wrap(actions, "LocalShellAction.execute", _local_tool, optional=True)
    wrap(module.tool, "maybe_invoke_function_tool_failure_error_function", _handled_error, optional=True)
    wrap(import_module("agents.mcp.util"), "MCPUtil.to_function_tool", _mcp_tool)


class _RunnerCall:
    """One Runner call, and the agent that leads it now."""

    def __init__(self, config: Any, session: Any) -> None:
        outer, context = scope.current.get(), otel_context.get_current()
        self.conversation_id = getattr(config, "group_id", None) or getattr(session, "session_id", None)
        self.tool_names: dict[str, str] = {}
        self.over = False
        self._agent: Any = None
        self._agent_frame: Frame | None = None
        enclosing = _runner_call.get()
        if enclosing and not enclosing.over:  # An agent used as a tool, or in a guardrail, is a plain sub-agent.
            self.frame = Frame(outer, context)
        else:
            name = getattr(config, "workflow_name", None) or "Agent workflow"
            self.frame = Run(name, None, self.conversation_id, workflow=True).open(outer, context)
        self._base = self.frame.scope, self.frame.context

    def frame_of(self, agent: Any) -> Frame:
        if self._agent_frame is None or agent is not self._agent:
            self.end_agent(None)
            for tool in agent.tools:
                self._note(tool)
            run = Run(agent.name, None, self.conversation_id)
            run.tool_names, run.owner.client = self.tool_names, "openai-agents"
            self._agent, self._agent_frame = agent, run.open(*self._base)
        return Frame(self._agent_frame.scope, self._agent_frame.context)

    def _note(self, tool: Any) -> None:
        """The app may list MCP tools itself, and give them to an agent as ordinary ones."""
        name = getattr(tool, "name", "")
        if server := getattr(getattr(tool, "_tool_origin", None), "mcp_server_name", None):
            self.tool_names[name] = qualified(_server_name(server), name)
        else:
            self.tool_names.pop(name, None)

    def end_agent(self, error: BaseException | None) -> None:
        frame, self._agent_frame = self._agent_frame, None
        if frame:
            frame.close(error)

    def close(self, error: BaseException | None) -> None:
        self.over = True
        self.end_agent(error)
        self.frame.close(error)


_runner_call: ContextVar[_RunnerCall | None] = ContextVar("otel_tokens.runner_call", default=None)
_tool: ContextVar[ToolFrame | None] = ContextVar("otel_tokens.agents_tool", default=None)


async def _run(wrapped: Any, _: Any, args: Any, kwargs: Any) -> Any:
    try:
        call = _RunnerCall(_config_of(kwargs), kwargs.get("session")) if engine.active else None
    except Exception:
        fault("starting an agent run")
        call = None
    if call is None:
        return await wrapped(*args, **kwargs)
    try:
        with call.frame, _Setting(_runner_call, call):
            result = await wrapped(*args, **kwargs)
    except BaseException as error:
        call.close(error)
        raise
    call.close(_error_for_reader(kwargs.get("streamed_result")))
    return result


def _error_for_reader(streamed: Any) -> BaseException | None:
    """A streamed run can return normally, and leave an error for its reader to raise."""
    try:
        turns = streamed and streamed.max_turns
        if turns is not None and streamed.current_turn > turns and not streamed._max_turns_handled:
            return import_module("agents").MaxTurnsExceeded("")  # type: ignore[no-any-return]
    except Exception:
        fault("reading a streamed run")
    return getattr(streamed, "_stored_exception", None)


def _config_of(kwargs: Any) -> Any:
    config = kwargs.get("run_config")
    return SimpleNamespace(**config) if isinstance(config, dict) else config


class _Setting:
    def __init__(self, variable: ContextVar[Any], value: Any) -> None:
        self._variable, self._value = variable, value

    def __enter__(self) -> None:
        self._token = self._variable.set(self._value)

    def __exit__(self, *_: object) -> None:
        with suppress(ValueError):  # The garbage collector closed the coroutine, outside its task.
            self._variable.reset(self._token)


async def _turn(wrapped: Any, _: Any, args: Any, kwargs: Any) -> Any:
    frame = None
    try:
        if call := _runner_call.get():
            given = kwargs.get("bindings") or kwargs.get("agent") or args[1]
            frame = call.frame_of(getattr(given, "public_agent", given))
    except Exception:
        fault("starting an agent's turn")
    return await (frame.call_async(wrapped, args, kwargs) if frame else wrapped(*args, **kwargs))


async def _in_tool(open_frame: Callable[[], ToolFrame], wrapped: Any, args: Any, kwargs: Any) -> Any:
    try:
        frame = open_frame()
    except Exception:
        fault("reading a tool call")
        frame = None
    if frame is None:
        return await wrapped(*args, **kwargs)
    with _Setting(_tool, frame):
        return await frame.call_async(wrapped, args, kwargs)


class _FunctionFrame(ToolFrame):
    __slots__ = ()

    def content(self, result: Any) -> Attributes:
        return super().content(result.output if hasattr(result, "is_sdk_generated_error") else result)


class _ActionFrame(ToolFrame):
    """The result is the SDK's own record of the step, which is not what the model is sent."""

    __slots__ = ()

    def content(self, result: Any) -> Attributes:
        return {}


def _function_tool(wrapped: Any, _: Any, args: Any, kwargs: Any) -> Coroutine[Any, Any, Any]:
    def open_frame() -> ToolFrame:
        name, call_id = kwargs["function_tool"].name, kwargs["context"].tool_call_id
        return _FunctionFrame(name, kwargs["arguments"], call_id, by_framework=True)

    return _in_tool(open_frame, wrapped, args, kwargs)


def _local_tool(wrapped: Any, _: Any, args: Any, kwargs: Any) -> Coroutine[Any, Any, Any]:
    """Shell, computer, patch and custom tools."""
    return _in_tool(lambda: _ActionFrame(kwargs.get("tool_name", "local_shell")), wrapped, args, kwargs)


def _handoff(wrapped: Any, _: Any, args: Any, kwargs: Any) -> Coroutine[Any, Any, Any]:
    """To the model, and so to the conventions, a handoff is a tool."""

    def open_frame() -> ToolFrame:
        chosen = kwargs["run_handoffs"][0]
        target = {names.HANDOFF_TO: chosen.handoff.agent_name}
        return _ActionFrame(chosen.handoff.tool_name, None, chosen.tool_call.call_id, attributes=target)

    return _in_tool(open_frame, wrapped, args, kwargs)


def _handled_error(wrapped: Any, _: Any, args: Any, kwargs: Any) -> Any:
    """By default the SDK tells the model that a tool failed, and raises nothing."""
    if frame := _tool.get():
        frame.span.failure = error_type(kwargs.get("error"))
    return wrapped(*args, **kwargs)


def _mcp_tool(wrapped: Any, _: Any, args: Any, kwargs: Any) -> Any:
    tool = wrapped(*args, **kwargs)
    try:
        if call := _runner_call.get():
            server = args[1] if len(args) > 1 else kwargs["server"]
            info = getattr(getattr(server, "session", None), "server_info", None)
            info = info or getattr(getattr(server, "server_initialize_result", None), "serverInfo", None)  # mcp 1
            call.tool_names[tool.name] = qualified(_server_name(server.name, getattr(info, "name", "")), tool.name)
    except Exception:
        fault("naming an MCP server")
    return tool


def _server_name(given: str, own: str = "") -> str:
    """Return a name for an MCP server that is safe to export.

    The SDK's default name holds a command's path, or a URL that may hold a key.
    """
    transport, separator, place = given.partition(": ")
    if not (separator and transport in _TRANSPORTS):
        return given
    return own or (transport != "stdio" and urlsplit(place).hostname) or transport
