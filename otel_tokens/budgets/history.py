"""What earlier bills say about the next call: how long replies are, what hosted tools add, how servers take caps."""

from collections.abc import Hashable
from dataclasses import dataclass
from typing import Any, TypeVar

FIRST_GUESS = 500  # Output tokens, until the model has answered once.
_FIRST_LOSS, _LARGEST_LOSS = 1_000, 32_000
_TOKENS_A_SECOND = 50
_RECENT_REPLIES = 100
_MAX_REMEMBERED = 1000

T = TypeVar("T")


class Replies:
    """The lengths of one model's replies."""

    __slots__ = ("likely", "reasoning", "_count", "_longest", "_longest_before", "_next_loss")

    def __init__(self) -> None:
        self.likely, self.reasoning = FIRST_GUESS, 0  # Running averages.
        self._count = self._longest = self._longest_before = 0
        self._next_loss = _FIRST_LOSS

    @property
    def longest(self) -> int:
        """Return the longest of the last one or two hundred replies, or 0 before the first."""
        return max(self._longest, self._longest_before)

    def add(self, output: int, reasoning: int) -> None:
        if self._count:
            self.likely, self.reasoning = (3 * self.likely + output) // 4 or 1, (3 * self.reasoning + reasoning) // 4
        else:
            self.likely, self.reasoning = output, reasoning
        self._count += 1
        if not self._count % _RECENT_REPLIES:
            self._longest_before, self._longest = self._longest, 0
        if output > self._longest:
            self._longest = output

    def guesses_if_killed(self, seconds: float) -> list[int]:
        """Return what `guess_lost` would, time after time. A process that dies cannot count its own losses."""
        guesses = [self.likely] if self._count else [_FIRST_LOSS]
        while not self._count and guesses[-1] < _LARGEST_LOSS:
            guesses.append(2 * guesses[-1])
        return [max(guess, round(seconds * _TOKENS_A_SECOND)) for guess in guesses]

    def guess_lost(self, silent_seconds: float) -> int:
        """Return the likely length of a reply that never came.

        Until one has come, each guess doubles: an app whose calls all time out must still reach its limit in time.
        """
        guess = self.likely
        if not self._count:
            guess, self._next_loss = self._next_loss, min(2 * self._next_loss, _LARGEST_LOSS)
        return max(guess, round(silent_seconds * _TOKENS_A_SECOND))


@dataclass(slots=True)
class ServerHabits:
    """How one server takes caps for one model."""

    ceiling: int = 0  # It rejected a cap as high as this.
    overrun: int = 0  # The longest reply that passed what was held for it.


class SpendHistory:
    """It belongs to one engine, so new prices give calls that were refused for a partial bill a new chance."""

    def __init__(self) -> None:
        self._replies: dict[str, Replies] = {}
        self._servers: dict[Hashable, ServerHabits] = {}
        self.kinds: dict[Hashable, Any] = {}  # What `calls/worst_case.py` has learnt of each kind of call.

    def replies_of(self, model: str) -> Replies:
        return self._replies.get(model) or remember(self._replies, model, Replies())

    def server_of(self, key: Hashable) -> ServerHabits:
        return self._servers.get(key) or remember(self._servers, key, ServerHabits())


def remember(memory: dict[Any, Any], key: Hashable, value: T) -> T:
    if len(memory) >= _MAX_REMEMBERED:
        memory.pop(next(iter(memory), None), None)
    memory[key] = value
    return value
