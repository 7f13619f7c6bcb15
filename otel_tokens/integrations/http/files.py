"""Watches a response that is read like a file: those of urllib and urllib3, and so of requests and botocore."""

from collections.abc import Iterator
from io import BytesIO
from typing import Any

from otel_tokens.calls import response_body
from otel_tokens.calls.exchange import Exchange, Headers
from otel_tokens.calls.response_body import ResponseBody
from otel_tokens.integrations.http import lengths, taps

_READS, _GENERATORS = ("read", "read1", "readline"), ("stream", "read_chunked")
_METHODS = (*_READS, *_GENERATORS, "readinto", "peek", "close")


def watch(exchange: Exchange, headers: Headers, file: Any) -> ResponseBody | None:
    if isinstance(file, BytesIO):  # As a mock or a cassette gives it.
        response_body.read_whole(exchange, headers, file.getvalue())
        return None
    if body := response_body.watch(exchange, headers, file):
        taps.attach(file, tap := _Tap(body, is_encoded="content-encoding" in headers), _METHODS)
        lengths.correct(exchange, headers)
        if exchange.needs_whole_reply:
            tap.read_ahead(file)
    return body


class _Tap:
    """Each read asks the library's method of the same name, so the blocking and the errors are the library's."""

    _error: Exception | None = None  # What reading ahead met, for the app's first read.

    def __init__(self, body: ResponseBody, is_encoded: bool) -> None:
        self._body, self._is_encoded = body, is_encoded
        self._ready = b""  # What we have read and the app has not asked for yet.
        self._is_reading = False  # The library's methods call each other, and must then get past us.
        self._is_complete = False

    def __call__(self, name: str, original: Any, file: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        if self._is_reading or (self._is_complete and not self._ready):
            return original(file, *args, **kwargs)
        if name == "close":
            self._body.end()
            taps.detach(file)
            return original(file)
        if self._error:
            raise self._error
        if name in _READS:
            return self._read(name, original, file, args, kwargs)
        if name in _GENERATORS:
            return self._iterate(original(file, *args, **kwargs))
        if name == "peek":
            self._ready = self._ready or file.read1() + self._ready
            return self._ready
        view = memoryview(*args, *kwargs.values()).cast("B")
        data = file.read(len(view))
        view[: len(data)] = data
        return len(data)

    def read_ahead(self, file: Any) -> None:
        try:
            self._ready = file.read()
        except Exception as error:
            self._error = error

    def _read(self, name: str, original: Any, file: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> bytes:
        size = args[0] if args else next((kwargs.pop(key) for key in ("amt", "n", "limit") if key in kwargs), None)
        size = None if size is None or size < 0 else size
        while (end := self._end_of_read(name, size)) is None:
            wanted = () if size is None and not args[1:] else (size and size - len(self._ready), *args[1:])
            self._is_reading = True
            try:
                chunk = original(file, *wanted, **kwargs)
            except BaseException as error:
                self._body.end(error)
                raise
            finally:
                self._is_reading = False
            if not chunk and size and self._is_encoded and hasattr(file, "isclosed") and not file.isclosed():
                # It is not the end: the decoder of urllib3 1.x gives nothing until it has enough.
                end = len(self._ready)
                break
            self._ready += self._body.take(chunk) if chunk else b""
            if not chunk or (name == "read" and size is None) or self._is_exhausted(file):
                self._is_complete = True
                self._ready += self._body.complete()
        data, self._ready = self._ready[:end], self._ready[end:]
        if kwargs.get("cache_content"):
            file._body = data  # What urllib3's `data` gives from now on.
        return data

    def _end_of_read(self, name: str, size: int | None) -> int | None:
        """Return how many of the ready bytes a read gives, or None if it needs more."""
        ready = len(self._ready)
        if name == "readline" and (line := self._ready.find(b"\n", 0, size) + 1):
            return line
        if size is not None and ready >= size:
            return size
        return ready if self._is_complete or (ready and name == "read1") else None

    def _is_exhausted(self, file: Any) -> bool:
        """Return whether the whole body has been read.

        An app that knows the length never reads past the end. A decoder may have more after the connection's end.
        """
        is_buffering = self._is_encoded or getattr(file, "_decoded_buffer", None)
        return not is_buffering and hasattr(file, "isclosed") and file.isclosed()

    def _iterate(self, chunks: Iterator[bytes]) -> Iterator[bytes]:
        if self._ready:
            ready, self._ready = self._ready, b""
            yield ready
        yield from self._body.pass_through(self._past_us(chunks))
        self._is_complete = True

    def _past_us(self, chunks: Iterator[bytes]) -> Iterator[bytes]:
        while True:
            self._is_reading = True
            try:
                chunk = next(chunks, None)
            finally:
                self._is_reading = False
            if chunk is None:
                return
            yield chunk
