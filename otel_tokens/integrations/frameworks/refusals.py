"""Lets a refusal through the layers that would retry it, or wrap it in an error of their own."""

import sys
from collections.abc import Iterator
from functools import partial
from types import ModuleType
from typing import Any

from otel_tokens.budgets.errors import BudgetExceeded
from otel_tokens.runtime.patching import wrap

_MAX_CAUSES = 10
_WRAPPING_ERRORS = {  # By module, the error that a library raises in place of whatever a model call raised.
    "agent_framework.exceptions": "AgentFrameworkException",
    "dspy.utils.exceptions": "DSPyError",
    "instructor.v2.core.errors": "InstructorRetryException",
    "smolagents.utils": "AgentError",
    "strands.types.exceptions": "EventLoopException",
}


def patch(module: ModuleType) -> None:
    name = module.__name__
    if name == "tenacity":
        wrap(module, "BaseRetrying._begin_iter", _stop_retrying, optional=True)
    else:
        wrap(
            module, f"{_WRAPPING_ERRORS[name]}.__init__", partial(_raise_instead, name.partition(".")[0]), optional=True
        )


def refusal_in(error: BaseException | None) -> BudgetExceeded | None:
    """Return the refusal that an error is, or was raised from."""
    for _ in range(_MAX_CAUSES):
        if error is None or isinstance(error, BudgetExceeded):
            return error
        error = error.__cause__
    return None


def _raise_instead(package: str, wrapped: Any, _: Any, args: Any, kwargs: Any) -> Any:
    """Raise the refusal that the library has just caught, as it makes its own error. Other calls cost nothing."""
    caught = sys.exception()
    if caught and caught.__traceback__ and (refusal := refusal_in(caught)):
        catcher = caught.__traceback__.tb_frame.f_globals.get("__name__", "")
        if catcher.startswith(package):  # And not the app, which may try again from its own `except`.
            raise refusal
    return wrapped(*args, **kwargs)


def _stop_retrying(wrapped: Any, retrying: Any, args: Any, kwargs: Any) -> Any:
    """tenacity, which most libraries retry with. An outage of the store may pass, so that is retried as before."""
    outcome = (args[0] if args else kwargs["retry_state"]).outcome
    refusal = refusal_in(outcome.exception()) if outcome else None
    if refusal and refusal.reason != "store_unavailable" and BudgetExceeded.__name__ not in _named_by(retrying.retry):
        raise refusal
    return wrapped(*args, **kwargs)


def _named_by(condition: Any) -> Iterator[str]:
    """Yield the exceptions that a retry condition names. An app that names ours means to wait for its budget."""
    for part in getattr(condition, "retries", ()):
        yield from _named_by(part)
    kinds = getattr(condition, "exception_types", ())
    yield from (getattr(kind, "__name__", "") for kind in (kinds if isinstance(kinds, tuple) else (kinds,)))
    yield from getattr(getattr(getattr(condition, "predicate", condition), "__code__", None), "co_names", ())
