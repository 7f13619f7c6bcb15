"""Reads a large file of spans on several cores."""

import gc
import os
import signal
from collections import deque
from collections.abc import Callable
from concurrent.futures import BrokenExecutor, Future, ProcessPoolExecutor
from multiprocessing import get_context

from otel_tokens.report.recording import SourceError
from otel_tokens.report.selection import Selection
from otel_tokens.report.sources.assembly import SpanAssembler
from otel_tokens.report.sources.condensing import Batch, Condenser, feed
from otel_tokens.report.sources.files import FEWEST_PARTS, FilePart, Progress, read_part
from otel_tokens.report.sources.repricing import OwnPrices

MAX_WORKERS = 3  # Each takes some 40 MB.
_AHEAD = 3  # Parts for each worker.
_condenser: Condenser  # A worker's own, which has learnt the file's attributes.


def read_parts(parts: list[FilePart], assembler: SpanAssembler, notes: list[str], progress: Progress | None) -> None:
    """Read the parts in order. Worker processes condense them, once not every span is to be read in full."""
    waiting, workers = deque(parts), min(MAX_WORKERS, _cores())

    def finish(part: FilePart, batch: Batch | None) -> None:
        if not (batch and _merge(batch, assembler)):
            _read_here(part, assembler, notes)
        if progress:
            progress(part.path, part.offset + part.size, parts[-1].offset + parts[-1].size)

    while waiting and (assembler.reads_all_in_full or workers == 1 or len(waiting) < FEWEST_PARTS):
        finish(waiting.popleft(), None)
    if waiting:
        _share_out(waiting, workers, assembler, finish)


def _share_out(
    waiting: deque[FilePart], workers: int, assembler: SpanAssembler, finish: Callable[[FilePart, Batch | None], None]
) -> None:
    pool = ProcessPoolExecutor(workers, get_context("spawn"), _prepare_worker, (assembler.own_prices,))
    started: deque[tuple[FilePart, Future[Batch | None]]] = deque()
    try:
        while waiting or started:
            while waiting and len(started) < _AHEAD * workers:
                started.append((waiting[0], pool.submit(_condense, waiting[0], assembler.in_full)))
                waiting.popleft()
            finish(started[0][0], started[0][1].result())
            started.popleft()
    except BrokenExecutor:  # A worker was killed, or could not start.
        for part in (*(part for part, _ in started), *waiting):
            finish(part, None)
    finally:
        pool.shutdown(cancel_futures=True)


def _prepare_worker(own_prices: OwnPrices | None) -> None:
    global _condenser
    _condenser = Condenser(own_prices)
    gc.disable()
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # Ctrl-C reaches the command, which ends its workers.


def _condense(part: FilePart, in_full: Selection | None) -> Batch | None:
    return _condenser.condense(part, in_full)


def _cores() -> int:
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


def _merge(batch: Batch, assembler: SpanAssembler) -> bool:
    try:
        assembler.merge(batch)
    except (ValueError, TypeError, OverflowError):
        return False  # Reading the part again finds the line.
    return True


def _read_here(part: FilePart, assembler: SpanAssembler, notes: list[str]) -> None:
    """Read a part in this process, and again with line numbers if a message needs them. No span counts twice."""
    try:
        feed(read_part(part, found := list[str](), assembler.read_line), part.path, assembler.add)
    except SourceError:
        feed(read_part(part, [], numbered=True), part.path, assembler.add)
        raise
    if found:
        feed(read_part(part, notes, assembler.read_line, numbered=True), part.path, assembler.add)
