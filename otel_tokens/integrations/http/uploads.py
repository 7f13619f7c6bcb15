"""Looks into a request's body that is a file or an iterator, and leaves it for the client to send as it would have."""

import re
from collections import deque
from collections.abc import AsyncIterable, AsyncIterator, Iterable, Iterator, Mapping
from contextlib import suppress
from io import IOBase
from typing import Any

_MAX_BYTES = 2**27  # More than any provider takes.
_BLOCK_BYTES = 2**16
_NEXT_OBJECT = re.compile(rb"\}[ \t\r]*\n\s*\{")  # No single JSON value has this.


def is_streamed(content: Any, is_async: bool) -> bool:
    """Return whether the client reads the body piece by piece."""
    if isinstance(content, bytes | str | Mapping | None):
        return False
    if is_async:
        return isinstance(content, AsyncIterable) or (isinstance(content, IOBase) and content.seekable())
    with suppress(TypeError), memoryview(content):
        return False
    return hasattr(content, "read") or isinstance(content, Iterable)


class _Upload:
    """Reads ahead only while the body may be one JSON object, so that an endless or a huge one still streams."""

    content: bytes | None = None  # The whole body, if it may be a model call.
    is_used = True  # The client must be given this object, since the app's own has been read.

    def __init__(self, source: Any) -> None:
        self._source = source
        self._taken: deque[Any] = deque()
        self._data = bytearray()
        self._rest: Any = None
        self._error: Exception | None = None  # The client gets it where it would have.

    def _take(self, piece: Any) -> bool:
        """Keep a piece, and return whether to read on."""
        is_bytes = isinstance(piece, bytes | bytearray | memoryview)
        self._taken.append(bytes(piece) if is_bytes else piece)  # The app may use its buffer again.
        if not (is_bytes or isinstance(piece, str)):
            return False
        data, seen = self._data, len(self._data)
        data += piece if is_bytes else piece.encode()
        is_object = b"{".startswith(data[:64].lstrip()[:1]) and not _NEXT_OBJECT.search(data, max(0, seen - 8))
        return is_object and len(data) <= _MAX_BYTES

    def _replay(self) -> Iterator[Any]:
        self._data.clear()
        while self._taken:
            yield self._taken.popleft()
        error, self._error = self._error, None
        if error:
            raise error


class Upload(_Upload):
    def read_ahead(self) -> None:
        source, position = self._source, None
        try:
            position = source.tell() if isinstance(source, IOBase) and source.seekable() else None
            self._rest = _pieces_of(source)
            if all(map(self._take, self._rest)):
                self.content = bytes(self._data)
        except Exception as error:
            self._error = error
        if position is not None:
            source.seek(position)
            self.is_used = False

    def __iter__(self) -> Iterator[Any]:
        """Yield what was read ahead, and then the rest.

        A second pass, as after a redirect, gets what the app's own object gives then.
        """
        rest, self._rest = self._rest, None
        yield from self._replay()
        yield from rest or _pieces_of(self._source)


class AsyncUpload(_Upload):
    async def read_ahead(self) -> None:
        try:
            self._rest = aiter(self._source)
            async for piece in self._rest:
                if not self._take(piece):
                    return
            self.content = bytes(self._data)
        except Exception as error:
            self._error = error

    async def __aiter__(self) -> AsyncIterator[Any]:
        rest, self._rest = self._rest, None
        for piece in self._replay():
            yield piece
        async for piece in rest or self._source:
            yield piece


def _pieces_of(source: Any) -> Iterator[Any]:
    if hasattr(source, "read"):
        while block := source.read(_BLOCK_BYTES):
            yield block.encode() if isinstance(block, str) else block
    else:
        yield from source
