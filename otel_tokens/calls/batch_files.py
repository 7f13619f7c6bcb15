"""Files of batch requests that this process uploads. The batch that follows names its file only by an id."""

import os
import sys
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from io import BytesIO
from typing import Any

from otel_tokens.budgets.active import active_budgets_of
from otel_tokens.budgets.budget import BudgetState
from otel_tokens.budgets.stores.remote import running_loop
from otel_tokens.calls.admission import Leeway, budgets_over
from otel_tokens.calls.batch_sizes import BatchSize, size_of
from otel_tokens.calls.exchange import Exchange, Headers
from otel_tokens.calls.reply_reader import Reader, WholeBody
from otel_tokens.engine import Engine
from otel_tokens.formats.batch_requests import UPLOAD
from otel_tokens.formats.batch_results import id_of
from otel_tokens.formats.parsing import parse_object
from otel_tokens.model import Endpoint, Json
from otel_tokens.runtime.guard import LOCK, fault
from otel_tokens.scope.current import current

MAX_FILES = 1000
MAX_KEPT_BYTES = 16 * 2**20  # For all the files together that were uploaded outside any strict budget.
_MAX_LINE_BYTES = 2**26


def needs_a_bound(budgets: Sequence[BudgetState]) -> bool:
    return bool(budgets) and any(account.limits for account in active_budgets_of(budgets).strict)


async def off_the_loop(work: Callable[[], object]) -> None:
    """Sizing a large batch takes seconds."""
    if running_loop():
        await sys.modules["asyncio"].to_thread(work)
    else:  # Trio.
        work()


class BatchFiles:
    def __init__(self) -> None:
        self._by_id: dict[str, BatchSize | bytes] = {}

    def keep(self, file_id: str, known: BatchSize | bytes) -> None:
        with LOCK:
            files = self._by_id
            files[file_id] = known
            unread = {name: len(each) for name, each in files.items() if isinstance(each, bytes)}
            while sum(unread.values()) > MAX_KEPT_BYTES:
                del files[oldest := next(iter(unread))], unread[oldest]
            if len(files) > MAX_FILES:
                del files[next(iter(files))]

    def size_of(self, engine: Engine, endpoint: Endpoint, file_id: str) -> BatchSize | None:
        if not isinstance(known := self._by_id.get(file_id), bytes):
            return known
        if size := size_of(engine, endpoint, _lines_of(BytesIO(known))):
            self.keep(file_id, size)
        return size


class Upload(Exchange):
    """Under a strict budget the file is sized now. Elsewhere a small one is kept, in case a budget comes to ask."""

    _known: BatchSize | bytes | None = None

    def __init__(self, engine: Engine, endpoint: Endpoint, body: Json) -> None:
        super().__init__(engine)
        self._endpoint, self._content = endpoint, body.get(UPLOAD)
        self.needs_preparing = self._content is not None
        self._is_bounded = self.needs_preparing and needs_a_bound(budgets_over(engine, current.get()))

    def admit(self, leeway: Leeway) -> None:
        try:
            # A pipe cannot be read twice. Of a file that is closed or missing, the SDK is about to speak.
            with suppress(OSError, ValueError, AttributeError), _from_its_start(self._content) as file:
                self._known = self._read(file)
        except Exception:
            fault("sizing a batch")

    async def admit_async(self, leeway: Leeway) -> None:
        if self._is_bounded:
            await off_the_loop(lambda: self.admit(leeway))
        else:
            self.admit(leeway)

    def _read(self, file: Any) -> BatchSize | bytes | None:
        if not _as_bytes(file.read(64)).removeprefix(b"\xef\xbb\xbf").lstrip().startswith(b"{"):
            return None  # Gemini takes videos by the same route.
        file.seek(0, os.SEEK_END)
        is_small = file.tell() <= MAX_KEPT_BYTES
        file.seek(0)
        if self._is_bounded:
            return size_of(self.engine, self._endpoint, _lines_of(file))
        return _as_bytes(file.read()) if is_small else None

    def reader(self, headers: Headers) -> Reader | None:
        if (known := self._known) is None:
            return None
        return WholeBody(lambda body: self.engine.state(BatchFiles).keep(id_of(body), known))


@contextmanager
def _from_its_start(content: Any) -> Iterator[Any]:
    """`content` is bytes, a path or an open file, which keeps its position."""
    if isinstance(content, bytes):
        yield BytesIO(content)
    elif isinstance(content, str | os.PathLike):
        if not os.path.isfile(content):
            raise OSError("not a regular file")
        with open(content, "rb") as file:
            yield file
    else:
        position = content.tell()
        content.seek(0)
        try:
            yield content
        finally:
            content.seek(position)


def _lines_of(file: Any) -> Iterator[Json]:
    while lines := _as_bytes(file.readline(_MAX_LINE_BYTES)):
        yield from map(parse_object, filter(bytes.strip, lines.splitlines()))  # A line may end in CR alone.


def _as_bytes(data: bytes | str) -> bytes:
    return data.encode() if isinstance(data, str) else data
