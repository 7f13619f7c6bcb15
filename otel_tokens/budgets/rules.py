"""A budget: its limits, and what has been spent against them."""

from typing import NamedTuple, Self

from opentelemetry.context import Context

from otel_tokens.model import PICO
from otel_tokens.scope import Frame, Scope, Scoped

UNITS = ("tokens", "usd", "calls")


class Amounts(NamedTuple):
    tokens: float | None
    usd: float | None
    calls: float | None


class Budget(Scoped):
    def __init__(
        self, *, tokens: int | None = None, usd: float | None = None, calls: int | None = None, name: str = "budget"
    ) -> None:
        super().__init__()
        self.name = name
        self._given = (tokens, usd, calls)
        self.limits = (tokens, None if usd is None else round(usd * PICO), calls)
        self.spent, self.held = [0, 0, 0], [0, 0, 0]

    @property
    def used(self) -> Amounts:
        return Amounts(self.spent[0], self.spent[1] / PICO, self.spent[2])

    @property
    def remaining(self) -> Amounts:
        pairs = zip(self._given, self.used, strict=True)
        return Amounts(*(None if limit is None else max(0, limit - (used or 0)) for limit, used in pairs))

    def open(self, scope: Scope, context: Context) -> Frame:
        return Frame(scope._replace(budgets=(*scope.budgets, self)), context)

    def fresh(self) -> Self:
        tokens, usd, calls = self._given
        return type(self)(tokens=tokens, usd=usd, calls=calls, name=self.name)
