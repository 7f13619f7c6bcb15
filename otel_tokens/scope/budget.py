"""A budget as the app uses it: a block or a decorator."""

from typing import Any

from msgspec.structs import replace
from opentelemetry.context import Context

from otel_tokens import engine
from otel_tokens.budgets.budget import BudgetState
from otel_tokens.runtime.guard import LOCK, warn_once
from otel_tokens.runtime.imports import call_public
from otel_tokens.scope.current import Scope
from otel_tokens.scope.frames import Frame
from otel_tokens.scope.scoped import Scoped
from otel_tokens.scope.sharing import HeldBudgets, is_temporary
from otel_tokens.scope.workers import scope_for_budget


class Budget(BudgetState, Scoped):
    """Limits for every model call inside it.

    With `key`, `per` or `store` it is shared: budgets with the same name, key, period and store count as one.
    """

    def _set_up(self, *args: Any, **kwargs: Any) -> None:
        super()._set_up(*args, **kwargs)
        if engine.active and self.is_in_memory:
            with LOCK:
                engine.active.state(HeldBudgets).add(self)

    def open(self, scope: Scope, context: Context) -> Frame:
        if engine.active is None:
            warn_once("a budget limits nothing until otel_tokens.instrument() has been called.")
        if self.terms.key and scope.blocks:
            scope = scope_for_budget(scope, self)
        budgets = scope.budgets if self in scope.budgets else (*scope.budgets, self)
        return Frame(replace(scope, budgets=budgets), context)

    def __reduce__(self) -> tuple[Any, ...]:
        """Make it anew from its options, which also patches the process that it is sent to."""
        return call_public, ("budget", self.options | {"store": None} if is_temporary(self) else self.options)

    def __deepcopy__(self, memo: object) -> "Budget":
        return self  # A copy of an object that holds a budget must not get a second allowance.
