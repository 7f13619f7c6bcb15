"""Collects the reasons why a call's budgets object to it, and refuses it if one of those budgets blocks."""

from collections.abc import Sequence

from otel_tokens.budgets import alerts
from otel_tokens.budgets.alerts import BudgetAlert
from otel_tokens.budgets.ledger import USD, Account, Limit, LimitStatus, Standing
from otel_tokens.budgets.settlement import Settlement
from otel_tokens.budgets.spend_estimates import SpendEstimate
from otel_tokens.runtime.guard import warn_once


class Screening(Settlement):
    expected: SpendEstimate

    def _no_room(self, status: LimitStatus) -> BudgetAlert:
        expected, unit = self.expected, status.limit.unit
        is_uncapped = status.account.terms.strict and expected.takes_no_cap and expected.per_output_token[unit]
        return alerts.no_room(status, expected.need_of(status.account)[unit], expected.most if is_uncapped else 0)

    def _screen(self, model: str, accounts: Sequence[Account]) -> None:
        """Refuse the call if it is too large or has no price. These checks need no store."""
        expected, found = self.expected, []
        for account in accounts:
            most = account.terms.call_input
            if most is not None and expected.input > most:
                found.append(alerts.too_large(account, most, expected.input))
            elif not expected.priced:
                found += [alerts.unpriced(account, limit, model) for limit in dollar_limits(account)]
            elif expected.is_partial and account.terms.strict:
                found += [alerts.partly_priced(account, limit, model) for limit in dollar_limits(account)]
        self._refuse(found)

    def _judge_errors(self, standings: Sequence[Standing]) -> None:
        failed = [each for each in standings if each.error and each.account.terms.limits]
        self._refuse([alerts.store_down(each.account, each.error) for each in failed if each.account.terms.needs_store])
        for standing in failed:
            warn_once(f"calls are going out unchecked by a budget, because {standing.error}.")

    def _add(self, found: Sequence[BudgetAlert]) -> None:
        """Keep the first alert of each budget."""
        for alert in found:
            if not any(known.account is alert.account for known in self._alerts):
                self._alerts += (alert,)

    def _refuse(self, found: Sequence[BudgetAlert]) -> None:
        """Note the alerts, and raise if any so far is of a budget that blocks."""
        self._add(found)
        for alert in self._alerts:
            if alert.account.terms.blocks:
                raise alert.error()

    def _announce_all(self) -> None:
        for alert in self._alerts:
            self.announce(alert)


def dollar_limits(account: Account) -> list[Limit]:
    return [limit for limit in account.limits if limit.unit == USD]
