"""Joins a call to its budgets: estimates its spend, caps it, charges it, and sends out their signals."""

from collections.abc import Sequence
from copy import copy
from dataclasses import dataclass, replace
from typing import Self

from opentelemetry.context import Context

from otel_tokens.accounting import CallAccounting
from otel_tokens.budgets import alerts, loops
from otel_tokens.budgets.alerts import BudgetAlert
from otel_tokens.budgets.budget import BudgetState
from otel_tokens.budgets.errors import BudgetExceeded
from otel_tokens.budgets.late_bills import LateBill, name_of
from otel_tokens.budgets.ledger import LAST, NOTHING
from otel_tokens.budgets.planning import NO_HOLDS, Room, shortfall
from otel_tokens.budgets.reservation import Standings, Steps, StoreReservation
from otel_tokens.budgets.spend_estimates import SpendEstimate
from otel_tokens.calls import worst_case
from otel_tokens.engine import Engine
from otel_tokens.formats import output_caps
from otel_tokens.model import REPORTED, CallRecord, Json, Reply
from otel_tokens.runtime.guard import fault, warn_once
from otel_tokens.scope import current as scope
from otel_tokens.scope.run_state import RunState
from otel_tokens.telemetry import budgets as signals

_NO_LIMIT = float("inf")
UNCOUNTED = "uncounted"  # The reason of a warning that a limit does not cover a request.


def budgets_over(engine: Engine, current: scope.Scope) -> Sequence[BudgetState]:
    budgets = current.budgets
    if engine.process_budget:
        budgets = (engine.process_budget, *budgets)
    elif engine.run_budget and not current.run:
        warn_once("a model call was made outside any run, so it gets a whole per-run budget to itself.")
        budgets = (engine.run_budget.fresh(), *budgets)
    return (*engine.imposed_budgets, *budgets) if engine.imposed_budgets else budgets


@dataclass(slots=True)
class Leeway:
    """What a budget may do with a request, which depends on the library that sends it."""

    can_cap: bool = False
    can_resend: bool = False
    is_soft: bool = False  # Only its likely spend is held.
    may_be_unpriced: bool = False


class SignalledReservation(StoreReservation):
    def __init__(
        self,
        engine: Engine,
        budgets: Sequence[BudgetState],
        expected: SpendEstimate,
        place: tuple[RunState | None, Context],
        since: int,
    ) -> None:
        self._engine, (self._run, self._context) = engine, place
        StoreReservation.__init__(
            self, budgets, expected, engine.budget_metrics, place[0].name if place[0] else "", since
        )

    def announce(self, alert: BudgetAlert) -> None:
        run, event = self._run, alert.event
        run_id, agent = (run.id, run.name) if run else ("", "")
        try:
            if run:
                run.note(event)
            if event.reason != UNCOUNTED:  # Alerts take a counted warning to mean that a budget is nearly spent.
                self._engine.budget_metrics.count(event, agent)
            signals.emit(self._engine.emitter, event, alert.message, self._context, run_id, agent)
        except Exception:
            fault("reporting a budget")
        if on_event := alert.account.terms.on_event:
            try:
                on_event(event)
            except Exception as error:
                warn_once(f"the on_event callback of budget {event.name!r} raised {type(error).__name__}.")


class SpentCheck(SignalledReservation):
    """Refuses if a limit is used up. It holds nothing, and neither waits for calls in flight nor counts their holds."""

    def _begin(self, model: str) -> Steps:
        standings: Standings = {}
        self._screen(model, self.active.accounts)
        yield from self._look(LAST, standings)
        self._judge_errors(list(standings.values()))
        rooms = [Room(each._replace(held=NOTHING), NO_HOLDS) for each in standings.values() if not each.error]
        self._refuse([self._no_room(status) for room in rooms if (status := shortfall(room, self.expected))])


class Reservation(SignalledReservation):
    """One attempt at a model call. It lets go of the request once charged, as a store may answer long after that."""

    capped_fields: Json = {}  # noqa: RUF012
    is_superseded = False  # The call is being sent again, so this attempt's cap is no reason for an error.
    _receipt = ""  # Its name, if the charge was an estimate for a background response.
    _cap = 0  # For each reply.
    _rejected_cap = 0
    _cut: BudgetAlert | None = None
    _kind: worst_case.CallKind | None = None
    _streak: loops.Streak | None = None
    _earlier: "Reservation | None" = None  # The attempt that an SDK is retrying.
    _is_refined = False

    def __init__(
        self,
        engine: Engine,
        budgets: Sequence[BudgetState],
        call: CallAccounting,
        leeway: Leeway,
        place: tuple[RunState | None, Context],
        since: int,
    ) -> None:
        self._call: CallAccounting | None = call
        self._leeway, request, tokens = leeway, call.request, call.estimate
        try:
            self._kind = kind = worst_case.kind_of(engine.spend_history, request, call.endpoint)
            expected = worst_case.estimate(engine, kind, request, call.endpoint, tokens, since / 1e6, leeway.can_cap)
        except Exception:
            fault("estimating a call's spend")
            expected = SpendEstimate(tokens, 1, likely=1, least=1, most=1)
        if leeway.is_soft:
            expected.least, expected.most = min(1, expected.likely), expected.likely
            expected.takes_no_cap, expected.is_stream, expected.extra = False, False, NOTHING
        expected.priced |= leeway.may_be_unpriced
        SignalledReservation.__init__(self, engine, budgets, expected, place, since)
        if self.active.repeats < _NO_LIMIT:
            self._look_for_a_loop(call)

    def _look_for_a_loop(self, call: CallAccounting) -> None:
        try:
            held, limits = self._engine.state(loops.HeldConversations), self.active.accounts
            self._streak = streak = loops.streak_of(call.request, held, max(a.terms.repeats or 0 for a in limits))
            for account in limits:
                if (most := account.terms.repeats) and streak.length >= most:
                    self._add([alerts.looping(account, most, streak.length, streak.round[0][0])])
        except Exception:
            fault("looking for a loop")

    def refine(self) -> None:
        if self._call and not self._is_refined and self.expected.input_cost > 1:
            self._is_refined = True
            if self._call.request.format.operation == "transcription":
                return  # Its input is audio, as the estimate took it to be.
            self.expected.input_cost = worst_case.input_cost(self._engine, self._call, self.since / 1e6) or 1

    def usual_output(self) -> int:
        return 2 * self._kind.replies.longest or self.expected.likely if self._kind else 0

    def smallest_share(self) -> int:
        leeway, expected = self._leeway, self.expected
        if not (self._kind and self._call and leeway.can_resend) or leeway.is_soft or expected.is_stream:
            return 0
        return self._kind.smallest_share(self._call.request)

    def cap(self) -> None:
        """After `reserve`, when a budget has lowered the output."""
        try:
            if self._call and not self._leeway.is_soft:
                self.capped_fields = output_caps.cap(self._call.request, self._call.endpoint, self.output)
                self._cap = output_caps.cap_in(self._call.request, self.capped_fields)
        except Exception:
            fault("capping a request")

    def replace_cap(self, fields: Json) -> None:
        """The server has rejected the cap. Without one, it either writes less than that, or takes no cap at all."""
        self.capped_fields = fields
        self._rejected_cap = 0 if fields else self._cap

    def next_attempt(self, call: CallAccounting, is_sdk_retry: bool) -> "Reservation":
        """Return a reservation, still to be made, for sending the call again. It keeps the call's place in line."""
        # An SDK's retry has our earlier changes in it. A lower cap can go over those, unless the body is signed.
        is_fixed = is_sdk_retry and (call.endpoint.provider == "aws.bedrock" or bool(self._rejected_cap))
        leeway = self._leeway if is_sdk_retry else replace(self._leeway, can_resend=False)
        following = Reservation(self._engine, self.budgets, call, leeway, (self._run, self._context), self.since)
        following._alerts = tuple(each for each in following._alerts if each.account.terms.blocks)
        if is_sdk_retry:
            expected = following.expected
            expected.calls, expected.most = 0, min(expected.most, self.output)
            expected.least = expected.most if is_fixed else min(expected.least, expected.most)
            following.output, following._earlier = expected.most, self
        return following

    def inherit_cap(self) -> None:
        """After `reserve`, for an SDK's retry that has room for as much as the attempt before."""
        if earlier := self._earlier:
            self._earlier = None
            if not self.tightest:
                self.tightest, self.hold.is_share = earlier.tightest, earlier.hold.is_share
                self.capped_fields, self._cap = earlier.capped_fields, earlier._cap
                self._rejected_cap = earlier._rejected_cap

    def again(self) -> Self:
        """For a further bill of the same call, which goes to the same periods and was made under the same cap."""
        further = copy(self)
        further._cut = None
        return further

    def spent_check(self) -> SpentCheck:
        """Return the check to make before the server bills a further response for this call."""
        least = SpendEstimate(1, min(1, self.expected.input_cost), likely=1, least=1, most=1)
        return SpentCheck(self._engine, self.budgets, least, (self._run, self._context), self.since)

    def has_cut(self, reply: Reply) -> bool:
        """Whether it was our cap that ended the reply, and not a lower one of the server's."""
        if not (reply.truncated and self.capped_fields):
            return False
        return not (reply.usage and reply.final) or reply.usage.output_tokens >= 0.9 * self._cap

    @property
    def has_refusal(self) -> bool:
        return self._cut is not None

    def take_refusal(self) -> BudgetExceeded | None:
        alert, self._cut = self._cut, None
        return alert.error() if alert else None

    def probable_output(self, received: int, has_failed: bool, seconds: float) -> int:
        """Return what a provider has probably billed for a reply that did not come whole."""
        if not self._kind:
            return received
        replies = self._kind.replies
        if not has_failed:  # The app left a stream, which stops it. The reasoning before that was not shown.
            guess = received + replies.reasoning
        elif received:
            guess = replies.likely
        else:
            guess = replies.guess_lost(0 if self.expected.is_stream else seconds)
        return max(received, min(guess, self.output))

    def charge(self, reply: Reply | None, turn: CallRecord | None, replaces: bool) -> None:
        """`reply` is None when nothing was billed. `replaces`: in place of the charge made before `again()`."""
        expected, call, self._call = self.expected, self._call, None
        if reply is None:
            spend = NOTHING
        elif turn is None or reply.pending:
            spend = expected.amounts(self.output if self.active.strict else expected.likely)
        else:
            sent, written = turn.usage.input_tokens, turn.usage.output_tokens
            if reply.advisor:
                sent, written = sent + reply.advisor.input_tokens, written + reply.advisor.output_tokens
            if turn.cost:
                cost = turn.cost.total + (expected.rate * worst_case.unpriced_tokens(reply) if turn.cost.partial else 0)
            else:  # A bill that cannot be priced is charged at the expected rates.
                cost = expected.rate and expected.input_cost * sent // (expected.input or 1) + expected.rate * written
            spend = (sent + written, sent, written, cost, expected.calls)
            if self._kind and turn.source == REPORTED:
                if self._rejected_cap:  # With the prompt, since the limit may be one on both.
                    self._kind.server.ceiling = self._rejected_cap + sent
                self._kind.learn(expected, written if self._leeway.is_soft else self.output, reply, turn, spend)
        if reply and self.tightest and not self.is_superseded and self.has_cut(reply):
            needed = expected.amounts(self.output + 1)[self.tightest.limit.unit]
            self._cut = alerts.cut_short(self.tightest, needed, self.output)
            self.expect(self._cut)
        if replaces and self._receipt:
            self.settle_late(LateBill((self._receipt,), spend, is_whole=True, ends_receipt=True))
        else:
            self.settle(spend)
            if reply and reply.pending and reply.id:
                self._receipt = name_of(reply.id)
                self.settle_late(LateBill((self._receipt,), spend, is_estimate=True))
        if self._cut:
            self.announce(self._cut)
        if reply and call and self._streak is not None:
            self._engine.state(loops.HeldConversations).note(call.request, reply, self._streak)
