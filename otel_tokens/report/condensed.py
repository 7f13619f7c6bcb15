"""The calls of a large recording that are kept only as lines of a bill, in a temporary file."""

import marshal
import tempfile
import weakref
from collections.abc import Iterator
from functools import partial
from typing import Any, NamedTuple

from otel_tokens.runtime.errors import ConfigurationError
from otel_tokens.telemetry.bill_lines import BillLine, Labels

_IN_MEMORY = 4_000_000  # Bytes.


class RunOutline(NamedTuple):
    """A run without its id and its times, so that a million alike runs share one outline."""

    name: str
    parent_id: str
    labels: Labels
    outcome: str
    calls: int = 0  # As its span claims.


class Shelf:
    """Lists of plain values, as `marshal` packs them. It can be read any number of times."""

    def __init__(self) -> None:
        self._file = tempfile.SpooledTemporaryFile(_IN_MEMORY)  # noqa: SIM115
        self._places: list[tuple[int, int]] = []
        weakref.finalize(self, self._file.close)

    def add(self, packed: bytes) -> None:
        self._places.append((self._file.seek(0, 2), len(packed)))
        try:
            self._file.write(packed)
        except OSError as error:
            raise ConfigurationError(f"cannot write a temporary file: {error.strerror}", "TMPDIR") from None

    def __iter__(self) -> Iterator[Any]:
        for offset, size in self._places:
            self._file.seek(offset)
            yield from marshal.loads(self._file.read(size))


class CondensedCalls:
    def __init__(self) -> None:
        self.shelf = Shelf()
        self.count = 0
        self.runs: dict[str, RunOutline] = {}  # By id.

    def __iter__(self) -> Iterator[BillLine]:
        return map(partial(tuple.__new__, BillLine), self.shelf)
