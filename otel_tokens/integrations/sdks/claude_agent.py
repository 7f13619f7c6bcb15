"""The Claude Agent SDK, whose model calls are made by a Claude Code process. We read that process's messages.

The bundled Claude Code is also asked to mirror its log, which alone has every call's final counts, and to wait for a
hook of ours before each call that a budget may refuse. Any other is admitted as it goes, and may get one call further.
"""

import json
import os
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import suppress
from functools import partial
from types import ModuleType
from typing import Any

import anyio

from otel_tokens import engine
from otel_tokens.budgets.errors import BudgetExceeded
from otel_tokens.calls.endpoints import endpoint_at
from otel_tokens.formats.values import mapping, text
from otel_tokens.integrations.frameworks.hooks import has_budget
from otel_tokens.integrations.sdks.claude_agent_calls import AgentCalls
from otel_tokens.integrations.sdks.claude_agent_session import Session
from otel_tokens.model import Endpoint, Json
from otel_tokens.runtime.guard import fault
from otel_tokens.runtime.patching import wrap

_MIRROR = "--session-mirror"
_LINES_PER_MESSAGE = 32  # A mirrored message holds many lines, so the SDK's limit on a message's size must grow.
_BEFORE_CALLS = ("PostToolBatch", "SubagentStart")
_HOOK_SECONDS = 24 * 3600  # Claude Code would go on without our answer, and a budget may make a call wait.
_BILL_SECONDS = 0.5  # How long the log may lag.
_CLOUDS = {"CLAUDE_CODE_USE_BEDROCK": "aws.bedrock", "CLAUDE_CODE_USE_VERTEX": "gcp.vertex_ai"}


def patch(module: ModuleType) -> None:
    wrap(module, "_internal.query.Query.start", _start)
    wrap(module, "_internal.transport.subprocess_cli.SubprocessCLITransport._build_command", _ask_for_log)


def _is_bundled(transport: Any) -> bool:
    """Another release of Claude Code may not know what we would ask of it."""
    return hasattr(transport, "_find_bundled_cli") and transport._cli_path == transport._find_bundled_cli()


def _ask_for_log(wrapped: Any, transport: Any, args: Any, kwargs: Any) -> Any:
    command = wrapped(*args, **kwargs)
    try:
        knows_mirror = hasattr(transport._options, "session_store")
        if engine.active and knows_mirror and _MIRROR not in command and _is_bundled(transport):
            transport._max_buffer_size *= _LINES_PER_MESSAGE
            return [*command, _MIRROR]
    except Exception:
        fault("starting Claude Code")
    return command


def _start(wrapped: Any, query: Any, args: Any, kwargs: Any) -> Any:
    try:
        if engine.active and query._read_task is None:
            _Process(query)
    except Exception:
        fault("following Claude Code")
    return wrapped(*args, **kwargs)


class _Process:
    """Sits between the SDK and its transport, which may be the app's own."""

    def __init__(self, query: Any) -> None:
        self._query, self._transport = query, (transport := query.transport)
        options = getattr(transport, "_options", None)
        is_resumed = not options or bool(options.resume or options.continue_conversation)
        self._session = Session(_endpoint(getattr(options, "env", {})), text(options and options.model), is_resumed)
        self._refusal: BudgetExceeded | None = None
        # After a single prompt no budget can be opened around it, so without one Claude Code need not wait for us.
        is_free = isinstance(getattr(transport, "_prompt", None), str) and not has_budget()
        self._waits = not is_free and _is_bundled(transport)
        self._admits_as_it_goes = not (is_free or self._waits)
        if self._waits:
            ours = {"matcher": None, "hooks": [self._before_call], "timeout": _HOOK_SECONDS}
            query.hooks = query.hooks | {event: [*query.hooks.get(event, ()), ours] for event in _BEFORE_CALLS}
        transport.write = partial(self._write, transport.write)
        transport.read_messages = partial(self._read, transport.read_messages)
        transport.close = partial(self._close, transport.close)

    async def _write(self, write: Callable[[str], Awaitable[None]], data: str) -> None:
        if self._refusal:
            raise self._refusal
        try:
            message = json.loads(data) if '"user"' in data else {}
            if message.get("type") == "user":
                self._session.start_turn()
                await self._session.main.admit(message.get("message"))
                self._session.take_prompt(message)
        except BudgetExceeded as refusal:
            if _is_in_background():
                await self._stop(refusal)
            else:
                self._session.refuse_prompt(refusal)
            raise
        except Exception:
            fault("reading a prompt")
        await write(data)

    async def _read(self, read: Callable[[], Any]) -> AsyncIterator[Json]:
        try:
            async for message in read():
                self._take(message)
                if not self._refusal:
                    yield message
        except Exception as error:
            self._end(self._refusal or error)
            if not self._refusal:
                raise
        if self._refusal:
            self._end(self._refusal)
            yield {"type": "error", "error": str(self._refusal), "exception": self._refusal}

    def _take(self, message: Json) -> None:
        try:
            self._session.take(message)
            if self._admits_as_it_goes and message.get("type") == "user":
                agent = self._session.agent_of(message)
                if agent.is_due:
                    agent.is_due = False
                    self._query.spawn_task(self._admit(agent, message.get("message")))
        except Exception:
            fault("reading a message of Claude Code's")

    async def _before_call(self, given: Any, *_: Any) -> Json:
        try:
            given = mapping(given)
            agent = self._session.agent(text(given.get("agent_id")), text(given.get("agent_type")))
            await self._admit(agent, given.get("tool_calls", ""))
        except Exception:
            fault("admitting a call of Claude Code's")
        if self._refusal:
            await anyio.sleep_forever()  # An answer would let it go on. Closing cancels this.
        return {}

    async def _admit(self, agent: AgentCalls, added: object) -> None:
        try:
            if not self._refusal:
                await agent.admit(added)
        except BudgetExceeded as refusal:
            await self._stop(refusal)

    async def _stop(self, refusal: BudgetExceeded) -> None:
        """End the process, since an interrupt would leave its background agents running."""
        self._refusal = refusal
        with anyio.move_on_after(_BILL_SECONDS):
            while self._session.awaits_bills:
                await anyio.sleep(0.01)
        if process := getattr(self._transport, "_process", None):
            with suppress(ProcessLookupError):
                process.terminate()
        else:
            await self._transport.close()

    async def _close(self, close: Callable[[], Awaitable[None]]) -> None:
        self._end(self._refusal)
        for name in ("write", "read_messages", "close"):  # The app may connect its own transport again.
            vars(self._transport).pop(name, None)
        await close()

    def _end(self, error: BaseException | None) -> None:
        try:
            self._session.end_turn(error)
        except Exception:
            fault("ending a run of Claude Code's")


def _is_in_background() -> bool:
    """Return whether this is the SDK's task for a stream of prompts, where it would only log an error."""
    return "stream_input" in getattr(anyio.get_current_task().coro, "__qualname__", "")


def _endpoint(own_variables: dict[str, str]) -> Endpoint:
    variables = {**os.environ, **own_variables}
    for switch, provider in _CLOUDS.items():
        if variables.get(switch, "").lower() in ("1", "true", "yes", "on"):
            return Endpoint(provider)
    return endpoint_at(variables.get("ANTHROPIC_BASE_URL") or "https://api.anthropic.com", "anthropic")
