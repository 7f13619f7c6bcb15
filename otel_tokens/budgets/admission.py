"""Lets a call out only if it fits in every enclosing budget."""

from collections.abc import Callable, Sequence

from otel_tokens.budgets.errors import BudgetExceeded
from otel_tokens.budgets.rules import UNITS, Budget
from otel_tokens.guard import LOCK
from otel_tokens.model import PICO, BudgetEvent, Spend

_WARN_AT = 0.8


def _amounts(spend: Spend) -> tuple[int, int, int]:
    return spend.input_tokens + spend.output_tokens, spend.cost, spend.calls


def _event(kind: str, budget: Budget, unit: int, limit: int, used: int, needed: int) -> BudgetEvent:
    shown = [amount / PICO if UNITS[unit] == "usd" else amount for amount in (limit, used, needed)]
    return BudgetEvent(kind, budget.name, UNITS[unit], shown[0], shown[1], shown[2], "block")


class Hold:
    def __init__(self, budgets: Sequence[Budget], notify: Callable[[BudgetEvent], None]) -> None:
        self._budgets, self._notify = budgets, notify
        self._held = (0, 0, 0)

    def reserve(self, need: Spend, likely: Spend) -> None:
        with LOCK:
            refusals = [
                _event("exceeded", budget, unit, limit, budget.spent[unit] + budget.held[unit], needed)
                for budget in self._budgets
                for unit, (limit, needed) in enumerate(zip(budget.limits, _amounts(need), strict=True))
                if limit is not None and budget.spent[unit] + budget.held[unit] + needed > limit
            ]
            if not refusals:
                self._held = _amounts(likely)
                for budget in self._budgets:
                    budget.held = [held + more for held, more in zip(budget.held, self._held, strict=True)]
                return
        event = refusals[0]
        self._notify(event)
        message = (
            f"Budget {event.name!r} has used {event.used} of {event.limit} {event.unit}; the call needs {event.needed}"
        )
        raise BudgetExceeded(message, event.name, event.unit, event.limit, event.used, event.needed)

    def settle(self, spend: Spend) -> None:
        events = []
        with LOCK:
            for budget in self._budgets:
                for unit, (limit, amount) in enumerate(zip(budget.limits, _amounts(spend), strict=True)):
                    before = budget.spent[unit]
                    after = budget.spent[unit] = before + amount
                    budget.held[unit] -= self._held[unit]
                    if limit is not None and before <= limit < after:
                        events.append(_event("exceeded", budget, unit, limit, after, 0))
                    elif limit is not None and before < limit * _WARN_AT <= after:
                        events.append(_event("warning", budget, unit, limit, after, 0))
            self._held = (0, 0, 0)
        for event in events:
            self._notify(event)
