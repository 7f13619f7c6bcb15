"""Watches an httpx response that the app reads in its own time, and reports once when that is over.

Every way of reading a body (an SDK's stream and helpers, `read`, `iter_lines`) goes through `iter_bytes`, so the
SDK's own objects stay as they are. Nothing is parsed per chunk.
"""

import gc
import sys
import weakref
from collections.abc import AsyncIterator, Callable, Iterator
from functools import partial
from typing import Any

from otel_tokens import finalizers
from otel_tokens.formats.body import BodyReader
from otel_tokens.guard import fault
from otel_tokens.model import Reply

_MAX_KEPT_BYTES = 2**21  # A longer stream is read into its reply piece by piece.
Done = Callable[[Reply, BaseException | None], None]


def observe(
    response: Any, reader: BodyReader, done: Done, first_chunk: Callable[[], None] | None = None
) -> Reply | None:
    """The reply, if the body has been read already. Otherwise `done` gets it later."""
    if hasattr(response, "_content"):
        return _read(reader, response.content)
    _Tap(response, reader, done, first_chunk)
    return None


def _read(reader: BodyReader, data: bytes) -> Reply:
    try:
        return reader.finish(data)
    except Exception:
        fault("reading a reply")
        return Reply()


async def close_inner(generator: Any) -> None:
    """One that was dropped in a cycle is closed by the event loop, which logs an error if we are at it too."""
    if not (gc.is_finalized(generator) or getattr(generator, "ag_running", False)):
        await generator.aclose()


class OpenStream:
    """Calls `_report` once: at `_end`, when the app drops the response, or at exit."""

    def __init__(self, response: Any) -> None:
        # Held weakly: the SDKs avoid cycles so that a dropped stream is closed at once, and so must we.
        self._response = weakref.ref(response, lambda _: self._end(GeneratorExit()))
        self._open = [True]
        finalizers.watch()
        finalizers.unfinished.add(self._end)

    def _end(self, error: BaseException | None = None) -> None:
        try:
            self._open.pop()
        except IndexError:
            return
        finalizers.unfinished.discard(self._end)
        # An SDK closes the response while its own generator is being discarded.
        dropped = isinstance(error or sys.exception(), GeneratorExit)
        finalizers.run_safely(lambda: self._report(None if dropped else error, dropped))

    def _report(self, error: BaseException | None, dropped: bool) -> None:
        raise NotImplementedError


class _Tap(OpenStream):
    def __init__(self, response: Any, reader: BodyReader, done: Done, first_chunk: Callable[[], None] | None) -> None:
        self._reader, self._done, self._first_chunk = reader, done, first_chunk
        self._kept = bytearray()
        self._source: Callable[[], Any] = lambda: None  # The generator that reads the body, held weakly.
        self._methods = type(response)
        super().__init__(response)
        # The collector clears weak references before the SDK's clean-up runs, and that must still free the connection.
        close, aclose = partial(self._close, response.stream), partial(self._aclose, response.stream)
        vars(response).update(iter_bytes=self._iter_bytes, aiter_bytes=self._aiter_bytes, close=close, aclose=aclose)

    def _iter_bytes(self, *args: Any, **kwargs: Any) -> Iterator[bytes]:
        return self._pass(self._methods.iter_bytes(self._response(), *args, **kwargs))

    def _aiter_bytes(self, *args: Any, **kwargs: Any) -> AsyncIterator[bytes]:
        return self._pass_async(self._methods.aiter_bytes(self._response(), *args, **kwargs))

    def _pass(self, chunks: Any) -> Iterator[bytes]:
        self._source, kept, limit = weakref.ref(chunks), self._kept, 0
        try:
            for chunk in chunks:
                kept += chunk
                if len(kept) > limit:
                    limit = self._make_room()
                yield chunk
        except BaseException as error:
            self._end(error)
            raise
        self._end()

    async def _pass_async(self, chunks: Any) -> AsyncIterator[bytes]:
        self._source, kept, limit = weakref.ref(chunks), self._kept, 0
        try:
            async for chunk in chunks:
                kept += chunk
                if len(kept) > limit:
                    limit = self._make_room()
                yield chunk
        except BaseException as error:
            self._end(error)
            await close_inner(chunks)
            raise
        self._end()

    def _make_room(self) -> int:
        """Runs on the first chunk, and then whenever too much has piled up. Returns the size for the next time."""
        if self._first_chunk:
            self._first_chunk()
            self._first_chunk = None
        if self._reader.streamed and len(self._kept) > _MAX_KEPT_BYTES:
            try:
                self._reader.feed(bytes(self._kept))
            except Exception:
                fault("reading a stream")
            self._kept.clear()
        return len(self._kept) + _MAX_KEPT_BYTES

    def _close(self, stream: Any) -> None:
        response = self._response()
        # httpx closes the response from inside a read, before the last bytes or the error reach us.
        if not getattr(self._source(), "gi_running", False):
            self._end()
        if response is None:
            stream.close()
        else:
            self._methods.close(response)

    async def _aclose(self, stream: Any) -> None:
        response = self._response()
        if not getattr(self._source(), "ag_running", False):
            self._end()
        await (stream.aclose() if response is None else self._methods.aclose(response))

    def _report(self, error: BaseException | None, dropped: bool) -> None:
        response = self._response()
        for method in ("iter_bytes", "aiter_bytes", "close", "aclose") if response is not None else ():
            vars(response).pop(method, None)
        data = bytes(self._kept)
        self._kept.clear()
        reply = _read(self._reader, data)
        reply.dropped = dropped
        self._done(reply, error)
