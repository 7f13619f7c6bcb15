"""What one call of Claude Code's holds of its budgets.

When a reply is cut short, Claude Code asks for the rest, up to three times and without waiting for a hook. So a call
also holds those further passes that there is room for, and says at what size of context the next must be stopped.
"""

import math
import time
from collections.abc import Sequence

from otel_tokens.accounting import CallAccounting
from otel_tokens.budgets import alerts
from otel_tokens.budgets.alerts import BudgetAlert
from otel_tokens.budgets.errors import BudgetExceeded
from otel_tokens.budgets.ledger import FIRST, NOTHING, Account, Amounts, LimitStatus, Standing, plus
from otel_tokens.budgets.stores.remote import Pending
from otel_tokens.calls.admission import Leeway, Reservation, budgets_over
from otel_tokens.engine import Engine
from otel_tokens.model import BudgetEvent, Json, Reply
from otel_tokens.scope.frames import Frame

_PASSES = 4
_CONTEXT_MARGIN = 4_000  # The most by which our count of a context is taken to fall short of Claude Code's.


class CallHold(Reservation):
    passes = _PASSES  # The replies that it has room for.
    bills = 0
    is_sent = False
    is_tentative = False  # The call may not be made after all, so a refusal is no news yet.
    answer: Json | None = None  # The latest reply, so far.
    # Between these, Claude Code's limit on the context lets the call through and stops the passes that are not held.
    min_context_limit: float = 0
    max_context_limit: float = math.inf
    _limit: LimitStatus | None = None  # The one that has no room for every pass.

    def __init__(self, engine: Engine, call: CallAccounting, frame: Frame, lowest_cap: int) -> None:
        """`lowest_cap` is 0 if Claude Code can be neither capped nor held."""
        budgets = budgets_over(engine, frame.scope)
        leeway = Leeway(can_cap=True, is_soft=not lowest_cap, may_be_unpriced=not lowest_cap)
        super().__init__(engine, budgets, call, leeway, (frame.scope.run, frame.context), time.time_ns() // 1000)
        self._model = call.request.model
        self.hold.task = None  # It ends by itself, whatever the task that sent the prompt goes on to do.
        if lowest_cap:
            self.output = self.expected.most = call.request.max_output
            self.expected.least = min(lowest_cap, self.output)
        else:
            self._add([_cannot_hold(account) for account in self.active.strict])

    async def reserve_with_passes(self, context: int, doubtful: int, may_compact: bool) -> None:
        """Reserve the call and its further passes, or raise BudgetExceeded.

        `context` is the input as Claude Code counts it beforehand. The bill may lack the `doubtful` tokens of that.
        """
        await self._add_passes()
        await self.reserve_async(self._model)
        if self.tightest:
            self.passes, self._limit = 1, self.tightest
        self.min_context_limit = math.inf if may_compact else context + min(self.output // 4, _CONTEXT_MARGIN)
        if self.passes < _PASSES and not may_compact:
            after_passes = context - doubtful + self.passes * self.output
            self.max_context_limit = max(self.min_context_limit, after_passes - self.output // 4)

    async def _add_passes(self) -> None:
        """Add further passes to the estimate. They are rare, so they take no more than half of what is free."""
        expected, extra = self.expected, NOTHING
        standings = [each for each in await self._standings() if each.account.terms.strict]
        for passes in range(1, _PASSES):
            sent = expected.input + passes * expected.most
            cost = expected.input_cost * sent // expected.input + expected.rate * expected.most
            more = plus(extra, (sent + expected.most, sent, expected.most, cost, 1))
            if limit := _first_without_room(standings, plus(expected.amounts(expected.most), plus(more, more))):
                self.passes, self._limit = passes, limit
                break
            extra = more
        expected.extra = expected.seen_extra = extra

    async def _standings(self) -> list[Standing]:
        standings: list[Standing] = []
        for store, accounts in self.active.groups:
            answer = store.look(0, accounts, FIRST)
            found = await answer.wait_async() if isinstance(answer, Pending) else answer
            standings += found if isinstance(found, list) else ()  # Reserving reports a store that is down.
        return standings

    @property
    def is_spent(self) -> bool:
        """Whether every reply that it had room for has been cut short."""
        return self.passes <= self.bills and self._limit is not None

    def take_bill(self, reply: Reply) -> bool:
        """Return whether the call is over."""
        self.bills += 1
        return not reply.truncated

    def release(self, is_lost: bool = False) -> None:
        """A call that `is_lost` was broken off before any of its reply was seen, and is charged its likely cost."""
        is_billed = is_lost and self.is_sent and not (self.answer or self.is_tentative)
        self.settle(self.expected.amounts(min(self.expected.likely, self.output)) if is_billed else NOTHING)

    def announce(self, alert: BudgetAlert) -> None:
        if not self.is_tentative:
            super().announce(alert)

    def refusal(self, is_steerable: bool = True) -> BudgetExceeded:
        """Announce why Claude Code has to be stopped, and return the error."""
        if not is_steerable:
            self._add([_cannot_hold(account) for account in self.active.strict])
        limit, self.is_tentative = self._limit, False
        alert = next((each for each in self._alerts if each.account.terms.blocks), None)
        if alert is None:
            assert limit
            needed = self.expected.amounts(self.output + 1)[limit.limit.unit]
            alert = alerts.cut_short(limit, needed, self.output)
        self.announce(alert)
        error = alert.error()
        error.reply = self.answer
        return error


def _first_without_room(standings: Sequence[Standing], need: Amounts) -> LimitStatus | None:
    for account, used, held, *_ in standings:
        for limit in account.limits:
            if need[unit := limit.unit] > max(0, limit.most - used[unit] - held[unit]):
                return LimitStatus(account, limit, used[unit], held[unit])
    return None


def _cannot_hold(account: Account) -> BudgetAlert:
    terms = account.terms
    message = (
        f"Budget {terms.name!r} cannot limit this Claude Code, which does not take the requests that would cap and "
        "hold its calls. Nothing was sent. Upgrade Claude Code, or set strict=False."
    )
    event = BudgetEvent("exceeded", terms.name, "calls", 0, 0, 1, "block", "limit", terms.key, terms.per)
    return BudgetAlert(account, event, message)
