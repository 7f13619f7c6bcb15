"""The refusal."""

from typing import Any


class BudgetExceeded(RuntimeError):
    """A call was refused before it was sent, or a strict budget cut its reply short."""

    def __init__(
        self, message: str, name: str = "", unit: str = "", limit: float = 0, used: float = 0, needed: float = 0
    ) -> None:
        super().__init__(message)
        self.name, self.unit, self.limit, self.used, self.needed = name, unit, limit, used, needed
        self.reply: Any = None
