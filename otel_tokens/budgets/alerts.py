"""Puts what happened to a budget into an event, and into words that a person can act on."""

from typing import NamedTuple

from otel_tokens.budgets import periods
from otel_tokens.budgets.budget import shown
from otel_tokens.budgets.errors import BudgetExceeded
from otel_tokens.budgets.ledger import UNITS, USD, Account, Limit, LimitStatus
from otel_tokens.model import PICO, BudgetEvent


class BudgetAlert(NamedTuple):
    account: Account
    event: BudgetEvent
    message: str

    def error(self) -> BudgetExceeded:
        event = self.event
        return BudgetExceeded(
            self.message, event.name, event.unit, event.limit, event.used, event.needed, event.reason, event.key
        )


def no_room(status: LimitStatus, needed: int, uncapped_output: int = 0) -> BudgetAlert:
    """`uncapped_output` is the longest reply of a call that takes no cap."""
    account, limit, used, held = status
    text = f"has used {_share(limit, used)}"
    if held:
        text += f", calls in flight hold {_amount(limit.unit, held)} more"
    text += f", and this call needs {_amount(limit.unit, needed)}."
    if account.terms.blocks:
        advice = "Let those calls end" if held and used + needed <= limit.most else _advice(account, limit, used)
        if uncapped_output and used < limit.most:
            text += f" Its reply cannot be capped, and may have {uncapped_output:,} tokens."
            advice = "Give the request an output limit, set strict=False"
        text += f" Nothing was sent. {advice}, or raise the limit."
    return _alert(account, limit, used + held, needed, text)


def crossed(account: Account, limit: Limit, used: int, kind: str) -> BudgetAlert:
    return _alert(account, limit, used, 0, f"has used {_share(limit, used)}.", kind=kind)


def cut_short(status: LimitStatus, needed: int, cap: int) -> BudgetAlert:
    account, limit, used, held = status
    text = (
        f"had room for only {cap:,} output tokens within its limit of {_amount(limit.unit, limit.most)}, and the "
        "reply was cut short there. It is in this error's `reply`; raise the limit to get a whole one."
    )
    return _alert(account, limit, used + held, needed, text, "cut_short")


def too_large(account: Account, most: int, tokens: int) -> BudgetAlert:
    text = f"allows {most:,} input tokens in one call, and this call has about {tokens:,}. Shorten its prompt."
    return _make(account, "exceeded", "call_input_tokens", (most, 0, tokens), "limit", text)


def unpriced(account: Account, limit: Limit, model: str) -> BudgetAlert:
    if not model:
        text = (
            "limits dollars, and this request names no model, so its price is unknown. Add `model` to the request, "
            "or limit tokens or calls instead."
        )
        return _alert(account, limit, 0, 0, text, "unpriced")
    text = (
        f"limits dollars, and the price of model {model!r} is unknown. Give it in dollars per million tokens, with "
        f'instrument(prices={{{model!r}: {{"input": 1.0, "output": 4.0}}}}) or in the file that OTEL_TOKENS_PRICES '
        "names."
    )
    return _alert(account, limit, 0, 0, text, "unpriced")


def partly_priced(account: Account, limit: Limit, model: str) -> BudgetAlert:
    text = (
        f"limits dollars, and the bill for a call like this one{model and f' to {model!r}'} holds a tier, tool or fee "
        "whose price is unknown. Give that price in the file that OTEL_TOKENS_PRICES names, limit tokens or "
        "calls instead, or set strict=False to count only what is priced."
    )
    return _alert(account, limit, 0, 0, text, "unpriced")


def looping(account: Account, most: int, repeats: int, tool: str) -> BudgetAlert:
    text = f"stopped a loop: tool {tool!r} had the same arguments and the same result {repeats} times in a row."
    return _make(account, "exceeded", "repeats", (most, repeats, 1), "loop", text)


def store_down(account: Account, cause: object) -> BudgetAlert:
    text = f"cannot be checked: {cause}."
    if account.terms.blocks:
        text += ' Nothing was sent. To let calls through in this case, set on_store_error="allow".'
    return _alert(account, account.limits[0], 0, 0, text, "store_unavailable")


def _advice(account: Account, limit: Limit, used: int) -> str:
    if account.ends:
        return f"Wait until {periods.label(account.ends)}"
    return "Make a smaller call" if used < limit.most else "Stop here"


def _alert(
    account: Account, limit: Limit, used: int, needed: int, text: str, reason: str = "limit", kind: str = "exceeded"
) -> BudgetAlert:
    unit = limit.unit
    figures = shown(unit, limit.most), shown(unit, used), shown(unit, needed)
    return _make(account, kind, UNITS[unit], figures, reason, text)


def _make(
    account: Account, kind: str, unit: str, figures: tuple[float, float, float], reason: str, text: str
) -> BudgetAlert:
    terms = account.terms
    action = "block" if terms.blocks else "warn"
    event = BudgetEvent(kind, terms.name, unit, *figures, action, reason, terms.key, terms.per)
    return BudgetAlert(account, event, f"Budget {terms.name!r}{f' for {terms.key!r}' if terms.key else ''} {text}")


def _share(limit: Limit, used: int) -> str:
    return f"{_figure(limit.unit, used)} of {_amount(limit.unit, limit.most)}"


def _amount(unit: int, amount: int) -> str:
    name = UNITS[unit].replace("_", " ")
    return _figure(unit, amount) + ("" if unit == USD else f" {name[:-1] if amount == 1 else name}")


def _figure(unit: int, amount: int) -> str:
    if unit != USD:
        return f"{amount:,}"
    whole, _, cents = f"{amount / PICO:,.9f}".rstrip("0").partition(".")
    return f"${whole}.{cents:0<2}"
