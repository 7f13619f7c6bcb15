"""A budget's options, and what it has used."""

import math
from collections.abc import Callable
from decimal import Decimal
from typing import Any, NamedTuple, Self
from urllib.parse import quote

from otel_tokens.budgets import periods
from otel_tokens.budgets.ledger import UNITS, USD, Account, Amounts, BudgetTerms, Ledger, Limit, StoreError
from otel_tokens.budgets.stores.protocol import BudgetStore
from otel_tokens.budgets.stores.remote import Pending
from otel_tokens.budgets.stores.urls import open_store
from otel_tokens.model import PICO, BudgetEvent, Spend
from otel_tokens.runtime import finalizers
from otel_tokens.runtime.errors import ConfigurationError
from otel_tokens.settings import budget_option


class Remaining(NamedTuple):
    """None where there is no limit."""

    tokens: int | None
    input_tokens: int | None
    output_tokens: int | None
    usd: float | None
    calls: int | None


class Balance(NamedTuple):
    used: Spend
    held: Spend  # By calls in flight.
    remaining: Remaining  # The limit less what is used, and never below zero.


class BudgetState:
    """With `key`, `per` or `store` it is shared: budgets with the same name, key, period and store count as one."""

    def __init__(
        self,
        *,
        tokens: int | None = None,
        input_tokens: int | None = None,
        output_tokens: int | None = None,
        usd: float | Decimal | None = None,
        calls: int | None = None,
        call_input_tokens: int | None = None,
        name: str = "budget",
        key: object = None,
        per: str | None = None,
        store: str | None = None,
        warn_at: float | None = 0.8,
        action: str = "block",
        strict: bool = False,
        on_store_error: str = "block",
        on_event: Callable[[BudgetEvent], object] | None = None,
    ) -> None:
        self.options = {name: value for name, value in locals().items() if name not in ("self", "__class__")}
        terms = BudgetTerms(
            budget_option("name", name) or "budget",
            budget_option("key", key) or "",
            budget_option("per", per) or "",
            _limits((tokens, input_tokens, output_tokens, usd, calls), budget_option("warn_at", warn_at)),
            budget_option("call_input_tokens", call_input_tokens),
            budget_option("action", action) != "warn",
            bool(budget_option("strict", strict)),
            budget_option("on_store_error", on_store_error) != "allow",
            budget_option("on_event", on_event),
        )
        if not terms.limits and terms.call_input is None:
            raise ConfigurationError(f"a budget needs a limit: {', '.join(UNITS)} or call_input_tokens")
        if terms.strict and not terms.blocks:
            raise ConfigurationError('a strict budget cuts replies short, so its action cannot be "warn"')
        shared = key is not None or per is not None or store is not None
        self._set_up(terms, open_store("memory" if store is None else budget_option("store", store)), shared)

    def _set_up(self, terms: BudgetTerms, store: BudgetStore, shared: bool) -> None:
        super().__init__()
        self.name, self.terms, self.store, self._shared = terms.name, terms, store, shared
        self.last_active: Any = None  # The ActiveBudgets of the last call that had this as its innermost budget.
        self._account = self._account_at(periods.now()) if shared else Account(terms, ledger=Ledger())

    def _account_at(self, now: float) -> Account:
        terms = self.terms
        name = ":".join(quote(part, "", errors="surrogatepass") for part in (terms.name, terms.key))
        if not terms.per:
            return Account(terms, name)
        starts, ends = periods.bounds(terms.per, now)
        return Account(terms, f"{name}:{terms.per}:{periods.label(starts)}", starts, ends)

    def account(self) -> Account:
        """The account that a call made now is charged to, however late it ends."""
        account = self._account
        if account.ends and not account.starts <= (now := periods.now()) < account.ends:
            account = self._account = self._account_at(now)
        return account

    @property
    def used(self) -> Spend:
        return self.balance().used

    @property
    def remaining(self) -> Remaining:
        return self.balance().remaining

    def balance(self) -> Balance:
        """Asks the store, and raises RuntimeError if that is down."""
        finalizers.drain()
        answer = self.store.read(self.account())
        return self._balance(answer.wait() if isinstance(answer, Pending) else answer)

    async def balance_async(self) -> Balance:
        finalizers.drain()
        answer = self.store.read(self.account())
        return self._balance(await answer.wait_async() if isinstance(answer, Pending) else answer)

    def _balance(self, ledger: Ledger | StoreError) -> Balance:
        if isinstance(ledger, StoreError):
            raise StoreError(f"Budget {self.name!r} cannot be read: {ledger}")
        left = {each.unit: shown(each.unit, max(0, each.most - ledger.used[each.unit])) for each in self.terms.limits}
        return Balance(_spent(ledger.used), _spent(ledger.held), Remaining._make(map(left.get, range(len(UNITS)))))

    def fresh(self) -> Self:
        budget = object.__new__(type(self))
        budget.options = self.options
        budget._set_up(self.terms, self.store, self._shared)
        return budget


def shown(unit: int, amount: int) -> Any:
    return amount / PICO if unit == USD else amount


def _spent(amounts: Amounts) -> Spend:
    return Spend._make(shown(unit, amount) for unit, amount in enumerate(amounts))


def _limits(given: tuple[Any, ...], warn_at: Decimal | None) -> tuple[Limit, ...]:
    limits = []
    for unit, value in enumerate(given):
        if value is not None:
            most = round(budget_option(UNITS[unit], value) * (PICO if unit == USD else 1))
            limits.append(Limit(unit, most, math.ceil(most * warn_at) if warn_at else most + 1))
    return tuple(limits)
