"""Streams that keep their agent's span current while the app has control.

An app that left one early would still be inside that agent, and its next agent would share that run and its budget.
"""

from types import ModuleType
from typing import Any

from opentelemetry import context as otel_context

from otel_tokens import engine
from otel_tokens.runtime.patching import wrap
from otel_tokens.scope.current import EMPTY
from otel_tokens.scope.frames import Frame
from otel_tokens.scope.lazy_streams import stepped

_STREAMS = {
    "autogen_agentchat.agents._base_chat_agent": "BaseChatAgent.run_stream",
    "strands.agent.agent": "Agent.stream_async",
    "strands.multiagent.graph": "Graph.stream_async",
    "strands.multiagent.swarm": "Swarm.stream_async",
}


class _OwnContext(Frame):
    """Keeps a stream's trace context to its steps. The scope stays the reader's."""

    __slots__ = ("_token",)

    def __enter__(self) -> None:
        self._token = otel_context.attach(self.context)

    def __exit__(self, kind: object, error: object, traceback: object) -> None:
        self.context = otel_context.get_current()
        otel_context.detach(self._token)


def patch(module: ModuleType) -> None:
    wrap(module, _STREAMS[module.__name__], _in_own_context)


def _in_own_context(wrapped: Any, _: Any, args: Any, kwargs: Any) -> Any:
    stream = wrapped(*args, **kwargs)
    return stepped(stream, lambda: _OwnContext(EMPTY, otel_context.get_current())) if engine.active else stream
