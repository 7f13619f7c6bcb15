"""Reads a large file of spans on several cores."""

import gc
import os
import signal
from collections import deque
from concurrent.futures import Future, ProcessPoolExecutor
from multiprocessing import get_context

from otel_tokens.report.recording import SourceError
from otel_tokens.report.sources.assembly import SpanAssembler
from otel_tokens.report.sources.condensing import Batch, condense, feed
from otel_tokens.report.sources.files import FilePart, Progress, read_part

MAX_WORKERS = 3  # Each takes some 40 MB.


def read_parts(parts: list[FilePart], assembler: SpanAssembler, notes: list[str], progress: Progress | None) -> None:
    """Workers condense the file from its end, while this process reads from its start, where the detail is taken."""
    pool = ProcessPoolExecutor(_spare_cores(), get_context("spawn"), _prepare_worker)
    done = 0

    def finish(part: FilePart, future: "Future[Batch | None]") -> None:
        nonlocal done
        batch = None if future.cancel() or assembler.wants_detail or future.exception() else future.result()
        if not (batch and _merge(batch, assembler)):
            _read_here(part, assembler, notes)
        done += part.size
        if progress:
            progress(part.path, done, parts[-1].offset + parts[-1].size)

    try:
        waiting = deque((part, pool.submit(condense, part, assembler.own_prices)) for part in reversed(parts))
        while waiting:
            finish(*(waiting.popleft() if waiting[0][1].done() and not assembler.wants_detail else waiting.pop()))
    finally:
        pool.shutdown(cancel_futures=True)


def _prepare_worker() -> None:
    gc.disable()
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # Ctrl-C reaches the command, which ends its workers.


def _spare_cores() -> int:
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    return max(1, min(MAX_WORKERS, cores - 1))


def _merge(batch: Batch, assembler: SpanAssembler) -> bool:
    try:
        assembler.merge(batch)
    except (ValueError, TypeError, OverflowError):
        return False  # Reading the part again finds the line.
    return True


def _read_here(part: FilePart, assembler: SpanAssembler, notes: list[str]) -> None:
    """The lines before a part are counted only when a message needs them. Spans that come twice count once."""
    try:
        feed(read_part(part, found := list[str]()), part.path, assembler.add)
    except SourceError:
        feed(read_part(part, [], numbered=True), part.path, assembler.add)
        raise
    if found:
        feed(read_part(part, notes, numbered=True), part.path, assembler.add)
