"""The calls of a large recording that are kept only as lines of a bill, in a temporary file."""

import struct
import tempfile
import weakref
from array import array
from collections import defaultdict
from collections.abc import Iterator
from itertools import chain
from typing import Any

from msgspec import Struct

from otel_tokens.runtime.errors import ConfigurationError
from otel_tokens.telemetry.bill_lines import BillLine, BillLines, Labels

_IN_MEMORY = 4_000_000  # Bytes.
_BUCKET_BITS = 2**15 - 1
_pack = struct.Struct("q").pack


class RunOutline(Struct, frozen=True, cache_hash=True, gc=False):
    """A run without its id and its times, so that a million alike runs share one outline."""

    name: str
    parent_id: str
    labels: Labels
    outcome: str
    calls: int = 0  # As its span claims.


class SpillFile:
    """Packed values, in a temporary file. It can be read any number of times."""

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

    def __iter__(self) -> Iterator[bytes]:
        for offset, size in self._places:
            self._file.seek(offset)
            yield self._file.read(size)


class KeySet:
    """A set of 64-bit hashes that takes a fifth of the memory of Python's own."""

    def __init__(self) -> None:
        self._buckets: defaultdict[int, bytearray] = defaultdict(bytearray)

    def add(self, key: int) -> bool:
        """Return whether the key is new."""
        bucket, packed = self._buckets[key & _BUCKET_BITS], _pack(key)
        if bucket.find(packed) >= 0:  # `in` first tries the bytes as a number, which is slow.
            return False
        bucket += packed
        return True

    def __contains__(self, key: Any) -> bool:
        return _pack(key) in self._buckets.get(key & _BUCKET_BITS, b"")

    def __iter__(self) -> Iterator[int]:
        return (key for bucket in self._buckets.values() for key in array("q", bucket))


class CondensedCalls:
    def __init__(self) -> None:
        self.spilled = SpillFile()
        self.count = 0
        self.runs: dict[int, RunOutline] = {}  # By the hash of the id, which takes half the memory of the id.

    def batches(self, least: int = 1) -> Iterator[BillLines]:
        """Yield the lines, at least so many at a time until the last."""
        batch = BillLines.of(())
        for packed in self.spilled:
            batch.extend(BillLines.unpacked(packed))
            if len(batch.start) >= least:
                yield batch
                batch = BillLines.of(())
        yield batch

    def __iter__(self) -> Iterator[BillLine]:
        return chain.from_iterable(batch.lines() for batch in self.batches())
