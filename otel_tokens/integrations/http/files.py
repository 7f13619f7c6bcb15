"""Watches a response that is read like a file: those of urllib and urllib3, and so of requests and botocore."""

from collections.abc import Iterator
from functools import partial
from typing import Any

from otel_tokens.calls import response_body
from otel_tokens.calls.exchange import Exchange, Headers
from otel_tokens.calls.response_body import ResponseBody


def watch(exchange: Exchange, headers: Headers, file: Any) -> ResponseBody | None:
    if body := response_body.watch(exchange, headers, file):
        tap = _Tap(file, body, is_encoded="content-encoding" in headers)
        if exchange.needs_whole_reply:
            tap.read_ahead()
    return body


class _Tap:
    """Stands in for the reading methods of one response, which stays the app's own object.

    Each asks the library's method of the same name, so the blocking and the errors are the library's.
    """

    _error: Exception | None = None  # What reading ahead met, for the app's first read.

    def __init__(self, file: Any, body: ResponseBody, is_encoded: bool) -> None:
        self._body, self._methods, self._is_encoded = body, type(file), is_encoded
        self._ready = b""  # What the app has not asked for yet. There is some only where lines are held back.
        self._is_reading = self._is_complete = False
        ours = {
            **{name: partial(self._read, name) for name in ("read", "read1", "readline")},
            **{name: partial(self._iterate, name) for name in ("stream", "read_chunked")},
            "readinto": self._readinto,
            "peek": self._peek,
            "close": self._close,
        }
        vars(file).update({name: method for name, method in ours.items() if hasattr(file, name)})

    def read_ahead(self) -> None:
        try:
            self._ready = self._read("read")
        except Exception as error:
            self._error = error

    def _original(self, name: str, *args: Any, **kwargs: Any) -> Any:
        """The library's methods call each other, and must then get past us."""
        was_reading, self._is_reading = self._is_reading, True
        try:
            return getattr(self._methods, name)(self._body.owner(), *args, **kwargs)
        finally:
            self._is_reading = was_reading

    def _read(self, name: str, *args: Any, **kwargs: Any) -> Any:
        if self._error:
            raise self._error
        if self._is_reading or (self._is_complete and not self._ready):
            return self._original(name, *args, **kwargs)
        size = args[0] if args else next((kwargs.pop(key) for key in ("amt", "n", "limit") if key in kwargs), None)
        size = None if size is None or size < 0 else size
        while (end := self._end_of_read(name, size)) is None:
            wanted = () if size is None and not args[1:] else (size and size - len(self._ready), *args[1:])
            try:
                chunk = self._original(name, *wanted, **kwargs)
            except BaseException as error:
                self._body.end(error)
                raise
            self._ready += self._body.take(chunk) if chunk else b""
            if not chunk or (name == "read" and size is None) or self._is_exhausted():
                self._is_complete = True
                self._ready += self._body.complete()
        data, self._ready = self._ready[:end], self._ready[end:]
        if kwargs.get("cache_content"):
            vars(self._body.owner())["_body"] = data  # What urllib3's `data` gives from now on.
        return data

    def _end_of_read(self, name: str, size: int | None) -> int | None:
        """Return how many of the ready bytes a read gives, or None if it needs more."""
        ready = len(self._ready)
        if name == "readline" and (line := self._ready.find(b"\n", 0, size) + 1):
            return line
        if size is not None and ready >= size:
            return size
        return ready if self._is_complete or (ready and name == "read1") else None

    def _is_exhausted(self) -> bool:
        """An app that knows the length never reads past the end. A decoder may have more after the connection's end."""
        file: Any = self._body.owner()
        return not self._is_encoded and hasattr(file, "isclosed") and file.isclosed()

    def _readinto(self, buffer: Any) -> Any:
        if self._is_reading:
            return self._original("readinto", buffer)
        view = memoryview(buffer).cast("B")
        data = self._read("read", len(view))
        view[: len(data)] = data
        return len(data)

    def _peek(self, *args: Any) -> Any:
        if not (self._is_reading or self._ready):
            first = self._read("read1")
            self._ready = first + self._ready
        return self._original("peek", *args) if self._is_reading else self._ready

    def _iterate(self, name: str, *args: Any, **kwargs: Any) -> Any:
        chunks = getattr(self._methods, name)(self._body.owner(), *args, **kwargs)
        return chunks if self._is_reading else self._pass_through(chunks)

    def _pass_through(self, chunks: Iterator[bytes]) -> Iterator[bytes]:
        if self._error:
            raise self._error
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

    def _close(self) -> None:
        if not self._is_reading:  # A read that closes the file has yet to give us its bytes or its error.
            self._body.end()
            self._ready = b""
        if self._body.owner() is not None:
            self._original("close")
