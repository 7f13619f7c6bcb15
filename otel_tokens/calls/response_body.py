"""Watches a response's body, which the app reads in its own time, and reports once when that is over.

Nothing is parsed per chunk. The app gets the same bytes, but for a usage event that we asked for.
"""

import gc
import re
import sys
import weakref
import zlib
from collections.abc import AsyncIterator, Callable, Iterator
from functools import cache
from typing import Any

from otel_tokens.calls.exchange import Exchange, Headers
from otel_tokens.calls.framings import frame_edges, in_any_encoding
from otel_tokens.calls.reply_reader import Reader, ReplyReader
from otel_tokens.formats.openai_common import USAGE_MARKER, is_usage_event
from otel_tokens.model import Reply
from otel_tokens.runtime import finalizers
from otel_tokens.runtime.guard import fault

AWS_EVENT_STREAM = "application/vnd.amazon.eventstream"
_MAX_KEPT_BYTES = 2**21  # A longer stream is read into its reply piece by piece.
_CHUNKS_BETWEEN_CHECKS = 256
_CHUNK_OVERHEAD = sys.getsizeof(b"")
# An event's other fields may follow its data. Left behind, they would make an event that has none.
_UNENDED_EVENT = re.compile(rb".*\n(?:(?:id|event|retry)?:.*\n)*")
_EVENT_WITH_USAGE = re.compile(rb"data:%b(?:\r?\n)?" % _UNENDED_EVENT.pattern)
# What a stream's last frame has, and no model's text can have.
_LAST_FRAME = (b":exception-type\x07", b"\x00\x08metadata", *in_any_encoding(b'k-invocationMetrics":{"')[1:])
_NEWLINE = ord("\n")
_GZIP = b"\x1f"  # No text starts with this byte.
_MAX_INFLATED_BYTES = 2**26


def read_whole(exchange: Exchange, headers: Headers, data: bytes, parsed: object = None) -> bytes:
    """Report a body that has been read already, and may have been `parsed`. Return it as the app should see it."""
    exchange = exchange.answered()
    if reader := exchange.reader(headers):
        exchange.replied(_reply_in(reader, data, parsed))
    return _without_usage(data) if exchange.hides_usage else data


def watch(exchange: Exchange, headers: Headers, owner: object) -> "ResponseBody | None":
    """Begin to watch a body that is still to be read, if it is of interest. It ends when `owner` is dropped."""
    exchange = exchange.answered()
    reader = exchange.reader(headers)
    is_framed = exchange.is_streamed and AWS_EVENT_STREAM in headers.get("content-type", "")
    return (_FramedBody if is_framed else ResponseBody)(exchange, reader, owner) if reader else None


class ResponseBody:
    # Gets a whole body that a cap may have cut short, so that the error's response can still be read.
    on_cut_short: Callable[[bytes], None] | None = None
    interruption: BaseException | None = None  # What cancelled the last read, if the app could still read on.

    def __init__(self, exchange: Exchange, reader: Reader, owner: object) -> None:
        self.exchange, self._reader = exchange, reader
        exchange.has_more = True
        # Held weakly: libraries avoid cycles so that a dropped stream is closed at once, and so must we.
        self.owner: weakref.ref[Any] = weakref.ref(owner, lambda _: self.end(GeneratorExit()))
        self._kept: list[bytes] = []  # A buffer that grows with each chunk costs twice as much.
        self._checked = self._checked_bytes = 0  # The first so many chunks, and the memory that they take.
        self._next_check = 0  # Once more chunks than this are kept.
        is_framed = isinstance(self, _FramedBody)
        self._filters = exchange.is_streamed and bool(exchange.hides_usage or exchange.trailer) and not is_framed
        # Every chunk has to be looked at, and not only those with usage.
        self._is_alert = exchange.is_capped or is_framed
        self._part_line = bytearray()
        self._withholds = False
        self._open = [True]
        finalizers.watch()
        finalizers.unfinished.add(self.end)

    def take(self, chunk: bytes) -> bytes:
        """Note a chunk, and return what the app gets now, which may be nothing."""
        if not chunk:
            return chunk
        self._kept.append(bytes(chunk))  # A library may use its buffer again.
        if len(self._kept) > self._next_check:
            self._make_room()
        if self._filters and (self._is_alert or chunk[-1] != _NEWLINE or chunk.find(USAGE_MARKER) >= 0):
            return self._filter(chunk)
        return chunk

    def complete(self) -> bytes:
        """Note that the body has ended, and return its last bytes. Raises BudgetExceeded if a cap cut it short."""
        self.reach_end()
        self.exchange.raise_if_cut_short(self.owner())
        rest, self._part_line = bytes(self._part_line), bytearray()
        return _without_usage(rest + b"\n").removesuffix(b"\n") if rest and self.exchange.hides_usage else rest

    def reach_end(self) -> None:
        self.exchange.has_more = False
        self.end()

    def end(self, error: BaseException | None = None) -> None:
        """Report what has come so far. Only the first end counts."""
        try:
            self._open.pop()
        except IndexError:
            return
        finalizers.unfinished.discard(self.end)
        error = self.interruption or error
        # A library closes the response while its own generator is being discarded.
        dropped = isinstance(error or sys.exception(), GeneratorExit)
        finalizers.run_safely(self._report, None if dropped else error, dropped)

    def pass_through(self, chunks: Any) -> Iterator[bytes]:
        """A call of `take` costs more than all else on a chunk, so chunks that need nothing go round it."""
        kept, next_check, filters = self._kept, 0, False
        try:
            for chunk in chunks:
                if len(kept) >= next_check or (
                    filters and (not chunk or chunk[-1] != _NEWLINE or chunk.partition(USAGE_MARKER)[1])
                ):
                    chunk = self.take(chunk)
                    next_check, filters = 0 if self._is_alert else self._next_check, self._filters
                    if not chunk:
                        continue
                else:
                    kept.append(chunk)
                yield chunk
        except BaseException as error:
            self.end(error)
            raise
        if rest := self.complete():
            yield rest

    async def pass_through_async(self, chunks: Any) -> AsyncIterator[bytes]:
        take = self.take
        try:
            async for chunk in chunks:
                if chunk := take(chunk):
                    yield chunk
        except BaseException as error:
            self.end(error)
            await close_inner(chunks)
            raise
        self.reach_end()
        await self.exchange.settled()
        if rest := self.complete():
            yield rest

    def _filter(self, chunk: bytes) -> bytes:
        """Pass on whole lines, without our usage event. If a cap ended the reply, the error replaces the trailer."""
        if self._withholds:
            return b""
        if self._part_line or chunk[-1] != _NEWLINE:
            end = chunk.rfind(b"\n") + 1
            if not end:  # A line may hold an image, so it grows in place.
                self._part_line += chunk
                self._is_alert = True
                return b""
            chunk, self._part_line = b"".join((self._part_line, chunk[:end])), bytearray(chunk[end:])
        exchange = self.exchange
        if exchange.hides_usage and (at := chunk.rfind(USAGE_MARKER)) >= 0:
            start = chunk.rfind(b"\n", 0, at) + 1
            if _UNENDED_EVENT.fullmatch(chunk, start):  # Its blank line is to come.
                chunk, self._part_line = chunk[:start], bytearray(chunk[start:]) + self._part_line
        self._is_alert = exchange.is_capped or bool(self._part_line)
        if exchange.hides_usage and USAGE_MARKER in chunk:
            chunk = _without_usage(chunk)
        if exchange.trailer and (trailer := _line_pattern(exchange.trailer).search(b"\n" + chunk)):
            self.end()
            if exchange.is_cut_short():
                self._withholds, self._part_line = True, bytearray()
                return chunk[: trailer.start()]
        return chunk

    def _make_room(self) -> None:
        """Runs on the first chunk, and then every so often."""
        kept = self._kept
        if not self._open:
            kept.clear()
            return
        if not self._next_check:
            self.exchange.first_chunk()
        unchecked = kept[self._checked :]
        self._checked_bytes += sum(map(len, unchecked)) + _CHUNK_OVERHEAD * len(unchecked)
        if kept[0].startswith(_GZIP):  # The app does its own decompressing.
            self._filters = False
        elif self._reader.streamed and self._checked_bytes > _MAX_KEPT_BYTES:
            try:
                self._reader.feed(b"".join(kept))
            except Exception:
                fault("reading a stream")
            kept.clear()
            self._checked_bytes = 0
        self._checked, self._next_check = len(kept), len(kept) + _CHUNKS_BETWEEN_CHECKS

    def _report(self, error: BaseException | None, dropped: bool) -> None:
        data = b"".join(self._kept)
        self._kept.clear()
        reply = _reply_in(self._reader, data)
        reply.dropped = dropped
        if reply.truncated and self.exchange.is_capped and not self._reader.streamed and self.on_cut_short:
            self.on_cut_short(data)
        try:
            self.exchange.replied(reply, error)
        except Exception:
            fault("finishing a call")


class _FramedBody(ResponseBody):
    """An AWS event stream. It ends at its last frame, as only the garbage collector frees a stream of botocore's."""

    _is_ending = False

    def take(self, chunk: bytes) -> bytes:
        chunk = super().take(chunk)
        for marker in _LAST_FRAME:
            if chunk.find(marker) >= 0:
                self._is_ending = True
        if self._is_ending and frame_edges(data := b"".join(self._kept))[-1] == len(data):
            self.end()
        return chunk


async def close_inner(generator: Any) -> None:
    """Close an async generator, unless it was dropped in a cycle: the event loop logs an error if we both do."""
    if hasattr(generator, "aclose") and not (gc.is_finalized(generator) or getattr(generator, "ag_running", False)):
        await generator.aclose()


def inflated(data: bytes) -> bytes:
    """Return the data, or as much as there is of it if it is in gzip."""
    try:
        return zlib.decompressobj(31).decompress(data, _MAX_INFLATED_BYTES) if data.startswith(_GZIP) else data
    except zlib.error:
        return b""


def _reply_in(reader: Reader, data: bytes, parsed: object = None) -> Reply:
    try:
        if type(parsed) is dict and type(reader) is ReplyReader:
            return reader.read(parsed)
        return reader.finish(inflated(data) if data.startswith(_GZIP) else data)
    except Exception:
        fault("reading a reply")
        return Reply()


@cache
def _line_pattern(line: bytes) -> re.Pattern[bytes]:
    """Match the line with the newline before it. A server may leave out the space after the colon."""
    return re.compile(b"\n" + b": ?".join(map(re.escape, line.split(b": ", 1))))


def _without_usage(lines: bytes) -> bytes:
    kept, done = [], 0
    while (at := lines.find(USAGE_MARKER, done)) >= 0:
        start = max(done, lines.rfind(b"\n", 0, at) + 1)
        found = _EVENT_WITH_USAGE.match(lines, start)
        end = found.end() if found else lines.find(b"\n", at) + 1 or len(lines)
        kept.append(lines[done : start if found and is_usage_event(found[0]) else end])
        done = end
    return b"".join((*kept, lines[done:]))
