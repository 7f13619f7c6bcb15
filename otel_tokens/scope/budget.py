"""A budget as the app uses it: a block or a decorator."""

from typing import Any

from opentelemetry.context import Context

from otel_tokens import engine
from otel_tokens.budgets.budget import BudgetState
from otel_tokens.runtime.guard import warn_once
from otel_tokens.runtime.imports import call_public
from otel_tokens.scope.current import Scope
from otel_tokens.scope.frames import Frame
from otel_tokens.scope.scoped import Scoped


class Budget(BudgetState, Scoped):
    """Limits for every model call inside it.

    With `key`, `per` or `store` it is shared: budgets with the same name, key, period and store count as one.
    """

    def open(self, scope: Scope, context: Context) -> Frame:
        if engine.active is None:
            warn_once("a budget limits nothing until otel_tokens.instrument() has been called.")
        budgets = scope.budgets if self in scope.budgets else (*scope.budgets, self)
        return Frame(scope._replace(budgets=budgets), context)

    def __reduce__(self) -> tuple[Any, ...]:
        """Make it anew from its options, which also patches the process that it is sent to."""
        return call_public, ("budget", self.options)

    def __deepcopy__(self, memo: object) -> "Budget":
        return self  # A copy of an object that holds a budget must not get a second allowance.
