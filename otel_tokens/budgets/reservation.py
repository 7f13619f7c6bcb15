"""Holds room for one call in all of its budgets, whichever stores they are in, and waits for it if need be."""

import time
from collections.abc import Generator, Sequence
from typing import Any

from otel_tokens.budgets import holds, planning, waiting
from otel_tokens.budgets.active import active_budgets_of
from otel_tokens.budgets.budget import BudgetState
from otel_tokens.budgets.errors import BudgetExceeded
from otel_tokens.budgets.history import Replies
from otel_tokens.budgets.holds import Hold, open_holds
from otel_tokens.budgets.ledger import (
    FIRST,
    FITS,
    LAST,
    NOTHING,
    Account,
    Amounts,
    Claim,
    Decision,
    LimitStatus,
    Place,
    Standing,
    StoreError,
    fits,
)
from otel_tokens.budgets.planning import NO_HOLDS, Holds, Plan, Room
from otel_tokens.budgets.screening import Screening, dollar_limits
from otel_tokens.budgets.settlement import Gauges, Settlement
from otel_tokens.budgets.spend_estimates import SpendEstimate
from otel_tokens.budgets.stores.memory import MEMORY
from otel_tokens.budgets.stores.remote import Pending
from otel_tokens.budgets.waiting import Waiter
from otel_tokens.runtime import finalizers
from otel_tokens.runtime.guard import fault

# Admission is a generator of things to wait for, so that plain and async calls share it.
Steps = Generator[Pending[Any] | Waiter, Any, None]
Standings = dict[Account, Standing]

_LONGEST_POLL = 0.1  # Another process cannot wake us.
_DOUBT_SECONDS = 2.0  # After this long, what a caller with an open stream waits for may be waiting for it.
_COLLECT_SECONDS = 5.0


class StoreReservation(Screening):
    """Reserve at most once, then settle."""

    tightest: LimitStatus | None = None  # The limit that lowered `output`.
    waited = 0.0  # Seconds.
    _has_left_trace = False  # A store may have a hold of its, or a place in line.

    def __init__(
        self, budgets: Sequence[BudgetState], expected: SpendEstimate, gauges: Gauges, agent: str, since: int
    ) -> None:
        """`since` is when the call began, in microseconds, which is its place in any line."""
        Settlement.__init__(self, active_budgets_of(budgets), gauges, agent)
        self.budgets, self.expected, self.since = budgets, expected, since
        self.output = expected.most  # The output tokens that a strict budget holds.
        self.hold, self._began = Hold(), time.monotonic()

    def refine(self) -> None:
        """Bring the input's cost in `expected` closer. That takes time, so it is done only where dollars are short."""

    def usual_output(self) -> int:
        """Return an output that is very likely enough."""
        return self.expected.likely

    def smallest_share(self) -> int:
        """Return the least output for which the call may run on a share; 0 if it may not."""
        return 0

    def _probable_spend(self) -> list[Amounts]:
        """Return what the call is charged if this process dies now. A store's thread asks at each renewal."""
        expected = self.expected
        seconds = 0 if self.hold.unread_since else time.monotonic() - self._began - self.waited
        guesses = (expected.replies or Replies()).guesses_if_killed(seconds)
        return [expected.amounts(output) for output in sorted({min(guess, self.output) for guess in guesses})]

    def reserve(self, model: str) -> None:
        """Raises BudgetExceeded, and then holds nothing."""
        steps = None
        try:
            if steps := self._begin(model):
                awaited = next(steps)
                while True:
                    awaited = steps.send(awaited.wait())
        except StopIteration:
            self._announce_all()
        except BaseException as error:
            if self._withdraw(steps, error):
                raise

    async def reserve_async(self, model: str) -> None:
        self._in_async, steps = True, None
        try:
            if steps := self._begin(model):
                awaited = next(steps)
                while True:
                    awaited = steps.send(await awaited.wait_async())
        except StopIteration:
            self._announce_all()
        except BaseException as error:
            if self._withdraw(steps, error):
                raise

    def _begin(self, model: str) -> Steps | None:
        """Return None if the call is admitted at once, as one under budgets in memory usually is."""
        active, expected = self.active, self.expected
        if self._alerts or expected.input > active.call_input or expected.is_partial or not expected.priced:
            self._screen(model, active.accounts)
        if not active.is_in_memory or (waiting.lines and self._must_queue()):
            return self._negotiate(model, {})
        accounts = active.groups[0][1]
        claims = expected.claims(accounts, expected.most)
        decision = MEMORY.reserve(self._ticket, claims, LAST, self._probable_spend)
        if not decision.admitted and (plan := self._plan_alone(model, decision.standings)):
            claims = plan.claims_of(accounts, expected)
            if (decision := MEMORY.reserve(self._ticket, claims, LAST, self._probable_spend)).admitted:
                self.output, self.tightest = plan.output, plan.tightest
        if not decision.admitted:
            return self._negotiate(model, {each.account: each for each in decision.standings})
        self._admitted(claims, decision.standings)
        if self._alerts:
            self._announce_all()
        return None

    def _plan_alone(self, model: str, standings: Sequence[Standing]) -> Plan | None:
        """Plan a call whose tight budgets have no other in flight, as an agent's usually have. Else return None."""
        worst, rooms = self.expected.amounts(self.expected.most), []
        for standing in standings:
            account, used, held, _, _, error = standing
            if error or self.expected.extra is not NOTHING or not fits(account, used, held, worst):
                if error or any(held):
                    return None
                rooms.append(Room(standing, NO_HOLDS))
        return self._plan(model, rooms, None, 0) if rooms else None

    def _negotiate(self, model: str, standings: Standings) -> Steps:
        """Ask for the worst case; if that is denied, plan from the stores' figures, and ask for that or wait."""
        if not (standings or self._must_queue()) and (yield from self._ask(None, LAST, standings)):
            return
        own = holds.held_by(self.hold, self._in_async) if self._meets_others(standings) else []
        inherited = holds.inherited()
        waiter, began, denials = Waiter(self.since, [*own, *inherited]), time.monotonic(), 0
        # The calls in line may be waiting for this one's stream, or for the event loop that it blocks.
        jumps_line = bool(waiter.own or (self.hold.task and not self._in_async))
        try:
            while True:
                active, waited = self.active, time.monotonic() - began
                patience = min((each.terms.wait for each in waiter.accounts or active.strict), default=0) - waited
                is_impatient = patience <= 0 and bool(waiter.accounts or not any(a.terms.wait for a in active.strict))
                blockers = waiter.behind(() if jumps_line or is_impatient else active.strict)
                if is_first := not blockers:
                    place = FIRST if jumps_line or is_impatient else Place(self.since, waiter.accounts)
                    if not standings:
                        yield from self._look(place, standings)
                    rooms = self._rooms(standings, own, inherited, waited, is_impatient)
                    if (plan := self._plan(model, rooms, waiter, waited)) is None:
                        standings = {}
                        continue
                    if not (blockers := list(plan.blockers)):
                        if (yield from self._ask(plan, place, standings)):
                            return
                        denials += 1
                        if denials % 4:  # Another call got there first.
                            continue
                if not waiter.stand_in(blockers if is_first and blockers else [*{*waiter.accounts, *blockers}]):
                    poll = waiting.LONGEST_PAUSE
                    if is_first:
                        poll = 0.01 + min(waited / 10, _LONGEST_POLL)
                    waiter.pause = max(0.001, min(poll, patience))
                    yield waiter
                    finalizers.drain()
                    self.waited = time.monotonic() - began
                standings = {}
                self._follow_budgets(waiter)
        finally:
            waiter.leave()

    def _must_queue(self) -> bool:
        return any(account.identity in waiting.lines for account in self.active.strict)

    def _meets_others(self, standings: Standings) -> bool:
        return len(standings) < len(self.active.accounts) or any(any(each.held) for each in standings.values())

    def _follow_budgets(self, waiter: Waiter) -> None:
        """Switch to the budgets' current accounts.

        A period may have ended meanwhile, or a budget moved to another store.
        """
        active = active_budgets_of(self.budgets)
        if active.accounts != self.active.accounts:
            self._release()
            waiter.stand_in(())
            self.active = active

    def _ask(self, plan: Plan | None, place: Place, standings: Standings) -> Generator[Any, Any, bool]:
        """Hold the plan, or the worst case, in every store. If one denies it, hold nothing and note its figures."""
        claims: list[Claim] = []
        admitted: list[Standing] = []
        had_left_trace, self._has_left_trace = self._has_left_trace, True
        self.output = plan.output if plan else self.expected.most
        for index, (store, accounts) in enumerate(self.active.groups):
            asked = plan.claims_of(accounts, self.expected) if plan else self.expected.claims(accounts, self.output)
            answer = store.reserve(self._ticket, asked, place, self._probable_spend)
            decision: Decision | StoreError = (yield answer) if isinstance(answer, Pending) else answer
            if isinstance(decision, StoreError):
                self._judge_errors([Standing(account, error=str(decision)) for account in accounts])
                decision, had_left_trace = FITS, True
            if not decision.admitted:
                for earlier, its_accounts in self.active.groups[:index]:
                    earlier.settle(self._ticket, its_accounts, NOTHING)
                standings.update({each.account: each for each in decision.standings})
                if not decision.standings:  # The budget has just left memory.
                    standings.clear()
                    self.active = active_budgets_of(self.budgets)
                self._has_left_trace = had_left_trace or bool(place.lines)
                return False
            claims += asked
            admitted += decision.standings
        if plan:
            self.tightest, self.hold.is_share = plan.tightest, plan.is_share
        self._admitted(claims, admitted)
        return True

    def _look(self, place: Place, standings: Standings) -> Steps:
        self._has_left_trace |= bool(place.lines)
        for store, accounts in self.active.groups:
            answer = store.look(self._ticket, accounts, place)
            found = (yield answer) if isinstance(answer, Pending) else answer
            if isinstance(found, StoreError):
                found = [Standing(account, error=str(found)) for account in accounts]
            standings.update({each.account: each for each in found})

    def _rooms(
        self, standings: Standings, own: list[Hold], inherited: list[Hold], waited: float, is_impatient: bool
    ) -> list[Room]:
        self._judge_errors(list(standings.values()))
        rooms = []
        # Where callers with open streams wait for each other, the last to come makes do.
        stuck = {*own, *waiting.holds_of_waiters()} if own else ()
        for account in self.active.accounts:
            if (standing := standings.get(account)) is None or standing.error:
                continue
            summary = NO_HOLDS
            if is_impatient:
                standing, summary = standing._replace(is_behind=False), Holds(standing.held, standing.held)
            elif any(standing.held) and account.terms.strict:
                if own or inherited:
                    standing = standing._replace(is_behind=False)
                summary = holds.summarise(
                    standing, stuck, inherited, bool(own or inherited) and waited > _DOUBT_SECONDS
                )
            rooms.append(Room(standing, summary))
        return rooms

    def _plan(self, model: str, rooms: Sequence[Room], waiter: Waiter | None, waited: float) -> Plan | None:
        """Raises BudgetExceeded. Returns None if holds have ended since the stores were asked."""
        expected = self.expected
        if not expected.priced:
            self._screen(model, [room.standing.account for room in rooms])
        for room in rooms:
            for limit in dollar_limits(room.standing.account):
                if room.left(limit, room.standing.held) < planning.SHARES * expected.input_cost:
                    self.refine()
        shortfalls = [status for room in rooms if (status := planning.shortfall(room, expected))]
        if refusals := [status for status in shortfalls if status.account.terms.blocks]:
            if all(status.held for status in refusals) and holds.collect_dropped_streams():
                return None
            self._refuse([self._no_room(status) for status in shortfalls])
        strict = [room for room in rooms if room.standing.account.terms.strict]
        plan = planning.plan_whole(strict, expected, usual := self.usual_output())
        if waiter is None:
            return plan
        is_squeezed = plan.tightest and plan.tightest.held and plan.output < usual and not plan.blockers
        if (is_squeezed or (plan.blockers and waited > _COLLECT_SECONDS)) and holds.collect_dropped_streams():
            return None
        is_contested = any(room.standing.is_contested for room in strict) or waiter.has_company(self.active.strict)
        if (plan.blockers or is_contested) and (smallest := self.smallest_share()):
            return planning.plan_share(strict, expected, smallest, plan) or plan
        return plan

    def _admitted(self, claims: Sequence[Claim], standings: Sequence[Standing]) -> None:
        self.hold.claims = claims
        open_holds[self._ticket] = self.hold
        if standings:
            self._judge_errors(standings)
            for standing in standings:
                account, used, held = standing[:3]
                if not (account.terms.blocks or fits(account, used, held, self.expected.need_of(account))):
                    status = planning.shortfall(Room(standing, NO_HOLDS), self.expected)
                    self._add([self._no_room(status)] if status else [])

    def _release(self) -> None:
        """Give up any hold and any place in line. A store that did not answer might have one."""
        for store, accounts in self.active.groups if self._has_left_trace else ():
            store.settle(self._ticket, accounts, NOTHING)

    def _withdraw(self, steps: Steps | None, error: BaseException) -> bool:
        """Return whether the error is for the app: a refusal or a cancellation."""
        if steps:
            steps.close()
        if isinstance(error, Exception) and not isinstance(error, BudgetExceeded):
            fault("admitting a call")  # The call goes out, and is settled as any other.
            return False
        self._release()
        if isinstance(error, BudgetExceeded):
            self._announce_all()
        return True
