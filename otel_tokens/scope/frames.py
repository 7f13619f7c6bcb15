"""Makes a scope and a trace context current for a stretch of code."""

from collections.abc import Callable
from typing import Any

from opentelemetry import context as otel_context
from opentelemetry.context import Context

from otel_tokens.runtime import finalizers
from otel_tokens.runtime.guard import fault
from otel_tokens.runtime.sandboxes import outside_sandbox
from otel_tokens.scope.current import Scope, WithBlock, current


class Frame:
    """A scope and an OpenTelemetry context that are current inside `with`. It can be entered step after step."""

    __slots__ = ("scope", "context", "block", "_tokens")

    def __init__(self, scope: Scope, context: Context) -> None:
        self.scope = scope
        self.context = context
        self.block: WithBlock | None = None  # The one that ends with this frame.

    def __enter__(self) -> None:
        self._tokens = current.set(self.scope), otel_context.attach(self.context)

    def __exit__(self, kind: object, error: object, traceback: object) -> None:
        # A generator can pause inside a block of its own, which must be current again at its next step.
        self.scope, self.context = current.as_set(), otel_context.get_current()
        self.leave()

    def step(self, advance: Callable[[Any], Any], sent: Any) -> Any:
        """Take one step of a generator."""
        with self:
            return advance(sent)

    def leave(self) -> bool:
        """Restore what was current before. Return False in another task than the one that entered."""
        scope_token, context_token = self._tokens
        try:
            current.reset(scope_token)
        except ValueError:
            return False
        otel_context.detach(context_token)
        return True

    def end(self, error: BaseException | None, result: Any) -> None:
        """What a subclass does when the work is over."""

    def close(self, error: BaseException | None = None, result: Any = None) -> None:
        if self.block:
            self.block.has_ended = True
        try:
            with outside_sandbox():
                finalizers.run_safely(self.end, None if isinstance(error, GeneratorExit) else error, result)
        except Exception:
            fault("ending a span")

    def call(self, function: Callable[..., Any], args: Any, kwargs: Any) -> Any:
        try:
            with self:
                result = function(*args, **kwargs)
        except BaseException as error:
            self.close(error)
            raise
        self.close(None, result)
        return result

    async def call_async(self, function: Callable[..., Any], args: Any, kwargs: Any) -> Any:
        try:
            with self:
                result = await function(*args, **kwargs)
        except BaseException as error:
            self.close(error)
            raise
        self.close(None, result)
        return result
