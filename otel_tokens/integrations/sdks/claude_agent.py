"""The Claude Agent SDK, whose model calls are made by a Claude Code process. We read that process's messages.

The bundled Claude Code is also asked to mirror its log, which alone has every call's final counts. Any Claude Code
waits for our hooks before each call that a budget may refuse, unless it is too old; it is then admitted as it goes.
"""

import json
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
from otel_tokens.integrations.sdks.claude_agent_controls import HOOK_SECONDS, Controls, Declined, Disconnected, is_on
from otel_tokens.integrations.sdks.claude_agent_limits import EVENTS, Limits
from otel_tokens.integrations.sdks.claude_agent_session import Session
from otel_tokens.model import Endpoint, Json
from otel_tokens.runtime.guard import fault
from otel_tokens.runtime.patching import wrap

_MIRROR = "--session-mirror"
_LINES_PER_MESSAGE = 32  # A mirrored message holds many lines, so the SDK's limit on a message's size must grow.
_BILL_SECONDS = 0.5  # How long the log may lag.
_HALT_SECONDS = 2
_METHODS = ("write", "read_messages", "close")  # Of a transport.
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
        self._controls = controls = Controls(query)
        self._session = Session(_endpoint(controls.variables), text(options and options.model), is_resumed)
        self._limits = Limits(self._session, controls, self._spawn)
        self._refusal: BudgetExceeded | None = None
        # After a single prompt no budget can be opened around it, so without one Claude Code need not wait for us.
        if has_budget() or not isinstance(getattr(transport, "_prompt", None), str):
            ours = {"matcher": None, "hooks": [self._on_hook], "timeout": HOOK_SECONDS}
            query.hooks = query.hooks | {event: [*query.hooks.get(event, ()), ours] for event in EVENTS}
        self._own_methods = {name: vars(transport)[name] for name in _METHODS if name in vars(transport)}
        transport.write = partial(self._write, transport.write)
        transport.read_messages = partial(self._read, transport.read_messages)
        transport.close = partial(self._close, transport.close)

    async def _write(self, write: Callable[[str], Awaitable[None]], data: str) -> None:
        if self._refusal and not data.startswith('{"type": "control_request"'):
            raise self._refusal
        try:
            message = json.loads(data) if '"user"' in data else {}
            if message.get("type") == "user":
                self._session.start_turn()
                if not self._session.is_working:  # Else it is queued, and admitted in its hook.
                    await self._limits.before_prompt(mapping(message.get("message")).get("content"))
                self._session.take_prompt(message)
        except BudgetExceeded as refusal:
            if _is_in_background():
                await self._stop(refusal)
            else:
                self._session.drop_prompt(refusal)
            raise
        except Disconnected:
            pass
        except Exception:
            fault("reading a prompt")
        except BaseException as cancellation:  # The next prompt may come from another run and budget.
            self._session.drop_prompt(cancellation)
            raise
        await write(data)

    async def _read(self, read: Callable[[], Any]) -> AsyncIterator[Json]:
        try:
            async for message in read():
                self._take(message)
                if not self._refusal or message.get("type") == "control_response":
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
            self._stop_at_limit(message)
            self._session.take(message, self._refusal)
            self._stop_at_limit({})
            if self._controls.is_steerable is False and message.get("type") == "user":
                agent = self._session.agent_of(message)
                if agent.is_due:
                    agent.is_due = False
                    added = mapping(message.get("message")).get("content")
                    self._spawn(partial(self._limits.admit, agent, added))
        except Exception:
            fault("reading a message of Claude Code's")

    def _spawn(self, work: Callable[[], Awaitable[None]]) -> None:
        self._query.spawn_task(self._admit_or_stop(work))

    def _stop_at_limit(self, message: Json) -> None:
        if not self._refusal and (refusal := self._limits.refusal_in(message)):
            self._refusal = refusal
            self._query.spawn_task(self._stop(refusal))

    async def _on_hook(self, given: Any, *_: Any) -> Json:
        await self._admit_or_stop(partial(self._limits.on_hook, mapping(given)))
        if self._refusal:
            await anyio.sleep_forever()  # An answer would let it go on. Closing cancels this.
        return {}

    async def _admit_or_stop(self, admit: Callable[[], Awaitable[None]]) -> None:
        try:
            if engine.active and not self._refusal:
                await admit()
        except BudgetExceeded as refusal:
            if not self._refusal:
                await self._stop(refusal)
        except Disconnected:
            pass
        except Exception:
            if not self._controls.is_halted:  # Else it has lost its process.
                fault("admitting a call of Claude Code's")

    async def _stop(self, refusal: BudgetExceeded) -> None:
        """End the process, since an interrupt would leave its background agents running."""
        self._refusal = refusal
        await self._controls.halt(_HALT_SECONDS)
        with anyio.move_on_after(_BILL_SECONDS), suppress(Exception):  # The process may have ended by itself.
            while self._session.has_log and self._session.awaits_bills:
                await anyio.sleep(0.01)
            await self._limits.catch_up()
        if process := getattr(self._transport, "_process", None):
            with suppress(ProcessLookupError):
                process.terminate()
        else:  # A transport may only close the input, after which Claude Code would finish its turn.
            with suppress(Declined, Disconnected):
                await self._controls.ask("interrupt", _HALT_SECONDS)
            await self._transport.close()

    async def _close(self, close: Callable[[], Awaitable[None]]) -> None:
        try:
            with anyio.move_on_after(_HALT_SECONDS, shield=True):
                await self._limits.halt(0)  # The SDK lets it go on for some seconds, and reads no answer any more.
        finally:
            self._end(self._refusal)
            for name in _METHODS:  # The app may connect its own transport again.
                vars(self._transport).pop(name, None)
            vars(self._transport).update(self._own_methods)
            await close()

    def _end(self, error: BaseException | None) -> None:
        try:
            self._session.end_turn(error)
        except Exception:
            fault("ending a run of Claude Code's")


def _is_in_background() -> bool:
    """Return whether this is the SDK's task for a stream of prompts, where it would only log an error."""
    return "stream_input" in getattr(anyio.get_current_task().coro, "__qualname__", "")


def _endpoint(variables: Json) -> Endpoint:
    for switch, provider in _CLOUDS.items():
        if is_on(variables.get(switch)):
            return Endpoint(provider)
    return endpoint_at(variables.get("ANTHROPIC_BASE_URL") or "https://api.anthropic.com", "anthropic")
