"""The refusal."""

import pickle
from typing import Any


class BudgetExceeded(RuntimeError):
    """A call was refused before it was sent, or a budget cut its reply short.

    `reason` is limit, cut_short, loop, unpriced or store_unavailable. `used` includes what calls in flight hold.
    `reply` is what a call that was cut short would have returned.
    """

    def __init__(
        self,
        message: str,
        name: str = "",
        unit: str = "",
        limit: float = 0,
        used: float = 0,
        needed: float = 0,
        reason: str = "limit",
        key: str = "",
    ) -> None:
        super().__init__(message)
        self.name, self.unit, self.limit, self.used, self.needed = name, unit, limit, used, needed
        self.reason, self.key = reason, key
        self.reply: Any = None

    def __reduce__(self) -> tuple[Any, ...]:
        state = vars(self)
        try:
            pickle.dumps(self.reply)
        except Exception:  # A stream or a raw response holds a connection.
            state = state | {"reply": None}
        return type(self), self.args, state
