"""Judges a call that was let through on the guess that the real one would start inside it, when none does."""

import time

from otel_tokens.budgets import alerts, spend_estimates
from otel_tokens.budgets.alerts import BudgetAlert
from otel_tokens.budgets.errors import BudgetExceeded
from otel_tokens.budgets.ledger import LimitStatus
from otel_tokens.budgets.screening import dollar_limits
from otel_tokens.calls.admission import Reservation, SpentCheck, budgets_over
from otel_tokens.calls.uncounted import warn_budgets
from otel_tokens.engine import Engine
from otel_tokens.model import CallRecord
from otel_tokens.scope.current import Scope
from otel_tokens.scope.run_state import context_under


def check_of(engine: Engine, scope: Scope, is_priced: bool = True) -> SpentCheck:
    """Return the check to make before such a call sends a request that we cannot count."""
    expected, place = spend_estimates.uncounted(), (scope.run, context_under(scope.run))
    expected.priced = is_priced
    return SpentCheck(engine, budgets_over(engine, scope), expected, place, time.time_ns() // 1000)


def warn_of(engine: Engine, scope: Scope, name: str) -> None:
    """Tell the budgets of something that may have been billed, and that they were not charged for."""
    warn_budgets(engine, check_of(engine, scope), name)


def refusal_of(reservation: Reservation, record: CallRecord, model: str) -> BudgetExceeded | None:
    """Return the error for a dollar limit that had no price to apply, or for a limit that the reply has passed."""
    found = []
    if record.cost is None:
        accounts = reservation.active.accounts
        found = [alerts.unpriced(account, limit, model) for account in accounts for limit in dollar_limits(account)]
    if reservation.tightest and not reservation.has_refusal:
        found += _passed(reservation.tightest, record, model)
    for alert in found:
        reservation.announce(alert)
    return next((alert.error() for alert in found if alert.account.terms.blocks), None)


def _passed(status: LimitStatus, record: CallRecord, model: str) -> list[BudgetAlert]:
    account, limit, used, _ = status
    usage = record.usage
    spend = (usage.total_tokens, usage.input_tokens, usage.output_tokens, record.cost.total if record.cost else 0, 1)
    if used + spend[limit.unit] <= limit.most:
        return []
    alert = alerts.no_room(status, spend[limit.unit])
    crossed = alerts.crossed(account, limit, used + spend[limit.unit], "exceeded")
    message = f"{crossed.message} Model {model!r} took no cap; give it a `max_tokens` field that it obeys."
    return [alert._replace(message=message)]
