"""Judges, once it is billed, a call that was admitted on the guess that the real one would start inside it."""

from otel_tokens.budgets import alerts
from otel_tokens.budgets.alerts import BudgetAlert
from otel_tokens.budgets.errors import BudgetExceeded
from otel_tokens.budgets.ledger import LimitStatus
from otel_tokens.budgets.screening import dollar_limits
from otel_tokens.calls.admission import Reservation
from otel_tokens.model import CallRecord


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
