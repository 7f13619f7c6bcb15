"""A budget's options, and what it has used."""

import os
import re
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import replace
from decimal import Decimal
from typing import Any, NamedTuple, Self

from otel_tokens.budgets import ledger_ids, periods
from otel_tokens.budgets.ledger import FIRST, UNITS, USD, Account, Amounts, BudgetTerms, Standing, StoreError, limits_of
from otel_tokens.budgets.stores import memory
from otel_tokens.budgets.stores.memory import MEMORY, Ledger
from otel_tokens.budgets.stores.protocol import BudgetStore
from otel_tokens.budgets.stores.remote import Pending
from otel_tokens.budgets.stores.urls import open_store
from otel_tokens.model import PICO, BudgetEvent, Spend
from otel_tokens.runtime import finalizers
from otel_tokens.runtime.errors import ConfigurationError
from otel_tokens.runtime.guard import LOCK
from otel_tokens.settings import budget_option

# `share` names an unshared budget's ledger in the store's URL, so that its name and key can stay as they are.
_NAMED_LEDGER = re.compile(r"(.*)#ledger=([0-9a-f]{24})")
_MOVED_TTL = 35 * 86400  # A server may move a budget for each request.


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
        repeats: int | None = None,
        name: str = "budget",
        key: object = None,
        per: str | None = None,
        ttl: int | None = None,
        store: str | None = None,
        warn_at: float | None = 0.8,
        action: str = "block",
        strict: bool = True,
        wait: float = 60,
        on_store_error: str = "block",
        on_event: Callable[[BudgetEvent], object] | None = None,
    ) -> None:
        self._options = {name: value for name, value in locals().items() if name not in ("self", "__class__")}
        blocks, warning = budget_option("action", action) != "warn", budget_option("warn_at", warn_at)
        terms = BudgetTerms(
            name=budget_option("name", name) or "budget",
            key=budget_option("key", key) or "",
            per=budget_option("per", per) or "",
            ttl=budget_option("ttl", ttl) or 0,
            limits=limits_of(exact_amounts((tokens, input_tokens, output_tokens, usd, calls)), warning),
            warn_at=warning,
            call_input=budget_option("call_input_tokens", call_input_tokens),
            repeats=budget_option("repeats", repeats),
            blocks=blocks,
            strict=budget_option("strict", strict) is not False and blocks,
            wait=float(budget_option("wait", wait) or 0),
            needs_store=budget_option("on_store_error", on_store_error) != "allow",
            on_event=budget_option("on_event", on_event),
        )
        if not terms.limits and terms.call_input is None and terms.repeats is None:
            raise ConfigurationError(f"a budget needs a limit: {', '.join(UNITS)}, call_input_tokens or repeats")
        is_shared = key is not None or per is not None or store is not None
        if terms.ttl and (terms.per or not is_shared):
            raise ConfigurationError("ttl is for a budget that has a key or a store, and no period")
        url = "memory" if store is None else budget_option("store", store)
        series = ledger_ids.series(terms.name, terms.key, terms.per) if is_shared else ""
        if named := _NAMED_LEDGER.fullmatch(url):
            url, series = named[1], ledger_ids.series(terms.name, named[2], terms.per)
            terms.ttl = _MOVED_TTL
        self._set_up(terms, open_store(url), series)

    def _set_up(self, terms: BudgetTerms, store: BudgetStore, series: str) -> None:
        super().__init__()
        self.name, self.terms, self._store, self._series = terms.name, terms, store, series
        self.last_active: Any = None  # The ActiveBudgets of the last call that had this as its innermost budget.
        self._moved_to = ""  # The URL of an unshared budget that has left memory.
        self._account = self._new_account()

    def _new_account(self, home: memory.SharedLedgers | None = None) -> Account:
        account = Account(self.terms, self._store, self._series)
        if not self._series:
            account.ledger = Ledger()
            return account
        if self.terms.per:
            account.starts, account.ends = periods.bounds(self.terms.per, periods.now())
            account.id = ledger_ids.in_period(account.series, account.starts)
        account.home, account.identity = home, (home or self._store, account.id)
        if home:
            account.store = home.store
        return account

    def account(self) -> Account:
        """Return the account that a call made now is charged to, however late it ends."""
        account = self._account
        if self._series:
            # With no engine it keeps to the last one's ledgers, so that it can be read after `capture()`.
            home = (memory.current_ledgers() or account.home) if self._store is MEMORY else None
            if (
                home is not account.home
                or (account.ends and not account.starts <= periods.now() < account.ends)
                or (home and account.store is not home.store)
            ):
                account = self._account = self._new_account(home)
        return account

    @property
    def store(self) -> BudgetStore:
        return self.account().store  # type: ignore[no-any-return]

    @property
    def is_in_memory(self) -> bool:
        return self.store is MEMORY

    @property
    def options(self) -> dict[str, Any]:
        """Return the arguments that make this budget again. Unless it is in memory, they work in any process."""
        home = self.account().home
        url = home.url if home else self._moved_to
        return self._options | {"store": url} if url else self._options

    def share(self, url: str) -> None:
        """Move a budget from memory to that store, with its spend and its calls in flight, for child processes."""
        if home := self.account().home:
            share_keyed(home, url)
            return
        with _moving_to(url) as store:
            if (old := self.account()).store is MEMORY and not self._series:
                ledger_name = os.urandom(12).hex()
                self._moved_to = f"{url}#ledger={ledger_name}"
                self._account = Account(
                    replace(self.terms, ttl=_MOVED_TTL), store, ledger_ids.series(self.name, ledger_name, "")
                )
                self._account.identity = old.identity
                MEMORY.move({old.ledger: self._account})

    @property
    def used(self) -> Spend:
        return self.balance().used

    @property
    def remaining(self) -> Remaining:
        return self.balance().remaining

    def balance(self) -> Balance:
        """Asks the store, and raises RuntimeError if that is down."""
        return self._balance(_answer(self._look()))

    async def balance_async(self) -> Balance:
        answer = self._look()
        return self._balance(await answer.wait_async() if isinstance(answer, Pending) else answer)

    def _look(self) -> list[Standing] | Pending[list[Standing]]:
        finalizers.drain()
        account = self.account()
        store: BudgetStore = account.store
        return store.look(0, (account,), FIRST)

    def _balance(self, answer: list[Standing] | StoreError) -> Balance:
        if isinstance(answer, StoreError) or answer[0].error:
            cause = answer if isinstance(answer, StoreError) else answer[0].error
            raise StoreError(f"Budget {self.name!r} cannot be read: {cause}")
        account, used, held = answer[0][:3]
        left = {each.unit: shown(each.unit, max(0, each.most - used[each.unit])) for each in account.limits}
        return Balance(_spent(used), _spent(held), Remaining._make(map(left.get, range(len(UNITS)))))

    def fresh(self) -> Self:
        budget = object.__new__(type(self))
        budget._options = self._options
        budget._set_up(self.terms, self._store, self._series)
        return budget


def share_keyed(home: memory.SharedLedgers, url: str) -> None:
    """Move all budgets that are found by name and key, since a child process can name any of them."""
    with _moving_to(url, is_empty=home.is_empty) as store:
        if not home.url:
            home.move(url, store)


@contextmanager
def _moving_to(url: str, is_empty: Callable[[], bool] = bool) -> Iterator[BudgetStore]:
    """Hold the lock for a move, and then wait until the store has it. With nothing to move, the store is not opened."""
    store = open_store(url)
    with LOCK:
        if is_empty():
            yield store
            return
    _answer(store.look(0, (), FIRST))  # Its thread is not to be started under the lock.
    with LOCK:
        yield store
    _answer(store.look(0, (), FIRST))


def shown(unit: int, amount: int) -> Any:
    return amount / PICO if unit == USD else amount


def exact_amounts(given: tuple[Any, ...]) -> dict[int, int]:
    """Return the limits that are not None, checked and by unit, with money in picodollars."""
    return {
        unit: round(budget_option(UNITS[unit], value) * (PICO if unit == USD else 1))
        for unit, value in enumerate(given)
        if value is not None
    }


def _spent(amounts: Amounts) -> Spend:
    return Spend._make(shown(unit, amount) for unit, amount in enumerate(amounts))


def _answer(given: list[Standing] | Pending[list[Standing]]) -> list[Standing] | StoreError:
    return given.wait() if isinstance(given, Pending) else given
