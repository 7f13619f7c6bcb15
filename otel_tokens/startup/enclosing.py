"""The budgets of every `otel-tokens run` around a process. Neither its own settings nor an inner run replace them."""

import os

from otel_tokens.settings import PREFIX

_VARIABLE = "_OTEL_TOKENS_BUDGETS"  # A JSON array with each run's variables, the innermost last.
_BUDGET = f"{PREFIX}BUDGET_"
_CALLBACK = f"{_BUDGET}ON_EVENT"


def budgets() -> list[dict[str, str]]:
    if not (text := os.environ.get(_VARIABLE)):
        return []
    import json

    return list(json.loads(text))


def has_new_budget() -> bool:
    """Return whether this process's variables differ from those of every run around it."""
    return _own_budget() not in budgets()


def add_budget() -> None:
    """Bind the processes that start from now on by the budget in this one's variables."""
    import json

    if has_new_budget():
        os.environ[_VARIABLE] = json.dumps([*budgets(), _own_budget()])


def _own_budget() -> dict[str, str]:
    """The callback is left out, since another process may be unable to import it."""
    return {name: text for name, text in os.environ.items() if name.startswith(_BUDGET) and name != _CALLBACK}
