"""Tells how long an uploaded recording is, from its size and its header. The app's file keeps its position."""

import os
from contextlib import suppress
from io import BytesIO
from typing import Any

from otel_tokens.estimation.media_headers import Encoded, audio_seconds


class _Recording(Encoded):
    def __init__(self, content: Any) -> None:
        self._content = content
        if isinstance(content, bytes | bytearray | memoryview):
            self.size = len(content)
        else:
            self.size = os.fstat(content.fileno()).st_size

    def read(self, offset: int, length: int) -> bytes:
        if isinstance(content := self._content, bytes | bytearray | memoryview):
            return bytes(content[offset : offset + length])
        position = content.tell()
        try:
            content.seek(offset)
            return bytes(content.read(length))
        finally:
            content.seek(position)


def seconds_in(upload: Any) -> float:
    """`upload` is a file as httpx takes it. Return 0 if its size cannot be told, as with a pipe."""
    content = upload[1] if isinstance(upload, tuple) else upload
    with suppress(OSError, AttributeError, TypeError, ValueError):
        if isinstance(content, BytesIO):
            with content.getbuffer() as view:
                return audio_seconds(_Recording(view))
        return audio_seconds(_Recording(content))
    return 0
