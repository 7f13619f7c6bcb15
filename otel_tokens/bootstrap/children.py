"""Keeps the budget of `otel-tokens run` over a child that the app starts with variables of its own choosing."""

import os

from otel_tokens.bootstrap._otel_tokens_uncounted import BILL_VARIABLE, LIMITED_VARIABLE

TYPE_CHECKING = False  # `otel-tokens run` imports this in every process, so it does without the typing module.
if TYPE_CHECKING:
    from typing import Any

_PASSED_ON = (BILL_VARIABLE, "_OTEL_TOKENS_BUDGETS", "_OTEL_TOKENS_SAVES", LIMITED_VARIABLE)
_PASSED_ON_SETTINGS = ("OTEL_TOKENS_BUDGET_", "OTEL_TOKENS_PRICES", "OTEL_TOKENS_SAVE")
_WITH_STORES = ("OTEL_TOKENS_BUDGET_STORE", "_OTEL_TOKENS_BUDGETS")


def patch(subprocess: "Any") -> None:
    import re
    from functools import wraps

    start = subprocess.Popen.__init__
    ours = {name: value for name, value in os.environ.items() if name.startswith(_PASSED_ON + _PASSED_ON_SETTINGS)}
    if re.search('://[^"]*@|password=', '"'.join(ours.get(name, "") for name in _WITH_STORES)):
        # The app keeps its secrets from this child. Without the store it cannot be counted, so it gets nothing.
        ours = {name: value for name, value in ours.items() if name not in _WITH_STORES}
        ours["_OTEL_TOKENS_BUDGETS"] = '[{"OTEL_TOKENS_BUDGET_CALLS": "0"}]'
        ours["OTEL_TOKENS_BUDGET_CALLS"] = "0"

    @wraps(start)
    def with_our_variables(self: object, *args: object, **kwargs: "Any") -> None:
        if (given := kwargs.get("env")) is not None and BILL_VARIABLE not in map(os.fsdecode, given):
            kwargs["env"] = {**given, **ours}
        start(self, *args, **kwargs)

    subprocess.Popen.__init__ = with_our_variables
