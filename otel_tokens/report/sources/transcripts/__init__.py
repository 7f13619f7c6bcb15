"""Bills for runs that were never instrumented, rebuilt from the transcripts that they left."""

from collections.abc import Iterable
from itertools import chain
from typing import Any

from otel_tokens.pricing import Prices
from otel_tokens.report.recording import Recording, SourceError
from otel_tokens.report.sources.transcripts import claude_code, codex, messages, mini_swe_agent
from otel_tokens.report.sources.transcripts.replay import Replay

_READERS = (claude_code, codex, mini_swe_agent, messages)


def recognises(first_value: Any) -> bool:
    """Whether a file that starts with this JSON value is a transcript."""
    return any(reader.recognises(first_value) for reader in _READERS)


class Transcripts:
    """Any number of files. A call that several of them hold, as a fork and its parent do, counts once."""

    def __init__(self, prices: Prices, model: str = "") -> None:
        """`model` stands in where a transcript names none."""
        self._replay = Replay(prices, model)

    def add(self, values: Iterable[tuple[int, Any]], source: str) -> None:
        """Read a transcript from its JSON values, each with its line number."""
        values = iter(values)
        if first := next(values, None):
            reader = next((reader for reader in _READERS if reader.recognises(first[1])), None)
            if reader is None:
                raise SourceError(f"{source}, line {first[0]}: not a session, a trajectory or messages")
            reader.read(chain([first], values), source, self._replay)

    def finish(self) -> Recording:
        return self._replay.finish()
