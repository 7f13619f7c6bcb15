"""AutoGen's teams. Its agents and tools have spans that we adopt, but nothing stands for the team as a whole."""

from collections.abc import AsyncIterator
from contextlib import aclosing
from functools import partial
from types import ModuleType
from typing import Any

from otel_tokens.budgets.errors import BudgetExceeded
from otel_tokens.integrations.frameworks.hooks import framed, run_frame
from otel_tokens.integrations.frameworks.refusals import refusal_in
from otel_tokens.runtime.patching import wrap
from otel_tokens.scope.current import current
from otel_tokens.scope.run import Run


class _TeamRun(Run):
    refusal: BudgetExceeded | None = None


_in_run = framed(lambda team, *_: run_frame(getattr(team, "name", type(team).__name__), True, _TeamRun))


def patch(module: ModuleType) -> None:
    wrap(module, "BaseGroupChat.run_stream", _run_stream)
    wrap(module, "SerializableException.from_exception", _note_refusal, optional=True)


def _run_stream(wrapped: Any, team: Any, args: Any, kwargs: Any) -> Any:
    return _in_run(partial(_raising_refusal, wrapped), team, args, kwargs)


async def _raising_refusal(run_stream: Any, /, *args: Any, **kwargs: Any) -> AsyncIterator[Any]:
    """Raise the BudgetExceeded behind a team's error.

    A team passes its members' errors around as text, and raises a RuntimeError.
    """
    run = current.get().run
    try:
        async with aclosing(run_stream(*args, **kwargs)) as messages:
            async for message in messages:
                yield message
    except RuntimeError:
        if isinstance(run, _TeamRun) and run.refusal:
            raise run.refusal from None
        raise


def _note_refusal(wrapped: Any, _: Any, args: Any, kwargs: Any) -> Any:
    if args and (refusal := refusal_in(args[0])) and (run := current.get().run):
        for each in run.lineage():
            if isinstance(each, _TeamRun):
                each.refusal = refusal
    return wrapped(*args, **kwargs)
