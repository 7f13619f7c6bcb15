"""FastAPI runs a plain generator dependency in a copy of the context, so its blocks would not reach the handler."""

from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, nullcontext
from functools import partial
from types import ModuleType
from typing import Any

from opentelemetry import context as otel_context

from otel_tokens.integrations.web.responses import bind_body
from otel_tokens.runtime.patching import wrap
from otel_tokens.scope.current import current
from otel_tokens.scope.frames import Frame


def patch(module: ModuleType) -> None:
    if module.__name__ == "fastapi.routing":  # Where it steps through a handler that yields.
        wrap(module, "iterate_in_threadpool", partial(bind_body, "iterator"), optional=True)
    else:
        wrap(module, "contextmanager_in_threadpool", _enter_dependency)


class _Watched:
    """A dependency that tells which scope it left current in its thread."""

    def __init__(self, dependency: Any) -> None:
        self._dependency = dependency
        self.frame: Frame | None = None

    def __enter__(self) -> Any:
        before = current.as_set().blocks
        value = self._dependency.__enter__()
        scope = current.as_set()
        for block in scope.blocks:
            if block not in before:
                block.is_adopted = True
                self.frame = Frame(scope, otel_context.get_current())
        return value

    def __exit__(self, *error: Any) -> Any:
        return self._dependency.__exit__(*error)


@asynccontextmanager
async def _enter_dependency(wrapped: Any, _: Any, args: Any, kwargs: Any) -> AsyncIterator[Any]:
    watched = _Watched(args[0])
    async with wrapped(watched, *args[1:], **kwargs) as value:
        with watched.frame or nullcontext():
            yield value
