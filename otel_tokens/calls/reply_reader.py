"""Reads a reply from the bytes of a response. Of a stream, it parses no more events than it must."""

from collections.abc import Callable, Iterable
from functools import cache
from typing import Protocol

from otel_tokens.calls.framings import Framing, aws_event_stream, json_lines, server_sent_events, telling_frames
from otel_tokens.formats.openai_common import USAGE_MARKER
from otel_tokens.formats.parsing import parse_array, parse_embeddings, parse_object
from otel_tokens.model import Format, Json, Reply

_FIRST_LINES, _LAST_LINES = 4, 9  # Ids come in the first events; finish reasons, usage and errors in the last.
_LAST_BYTES = 8192  # A stream whose end has no usage is read whole.


class Reader(Protocol):
    streamed: bool  # It can take its bytes in pieces.

    def feed(self, data: bytes) -> None:
        """Take in a part of a stream that is too long to keep until it ends."""

    def finish(self, data: bytes) -> Reply: ...


class ReplyReader:
    """Reads a reply that is not streamed."""

    __slots__ = ("_format",)
    streamed = False

    def __init__(self, wire_format: Format) -> None:
        self._format = wire_format

    def feed(self, data: bytes) -> None:
        raise NotImplementedError("only a reader of streams is fed")

    def finish(self, data: bytes) -> Reply:
        return self.read(parse_embeddings(data) if self._format.operation == "embeddings" else parse_object(data))

    def read(self, body: Json) -> Reply:
        """Read a body that has been parsed. It may be the SDK's, and is not changed."""
        reply = self._format.read_reply(body)
        if reply.truncated:
            reply.truncated_body = body
        return reply


reader_of = cache(ReplyReader)  # It keeps nothing of a reply.


class StreamReader(ReplyReader):
    streamed = True
    __slots__ = ("_framing", "_needs_every_event", "_has_tools", "_body", "_rest")

    def __init__(
        self,
        wire_format: Format,
        framing: Framing,
        needs_every_event: bool = False,
        has_tools: bool = True,
    ) -> None:
        self._format, self._framing = wire_format, framing
        self._needs_every_event = needs_every_event
        self._has_tools = has_tools
        self._body: Json = {}
        self._rest = b""

    def feed(self, data: bytes) -> None:
        self._needs_every_event = True
        self._check_framing(data)
        events, self._rest = self._framing(self._rest + data)
        self._fold(self._body, map(parse_object, events))

    def finish(self, data: bytes) -> Reply:
        self._check_framing(data)
        data = self._rest + data
        if self._framing is server_sent_events and not self._body:
            if data.startswith(b"{"):  # Some servers ignore `stream`.
                return super().finish(data)
            if data.startswith(b"["):  # Gemini, unless it is asked for SSE.
                return self.read(self._fold({}, parse_array(data)))
        if self._needs_every_event:
            return self.read(self._fold(self._body, self._events(data)))
        join_text = self._format.join_text if self._framing is server_sent_events else None
        if not join_text or data.find(USAGE_MARKER, -_LAST_BYTES) >= 0:
            markers = self._format.tool_call_markers if self._has_tools else ()
            choose = telling_frames if self._framing is aws_event_stream else _telling_lines
            reply = self.read(self._fold({}, self._events(choose(data, markers))))
            if reply.usage and reply.final and reply.finish_reasons and not reply.truncated:
                return reply
        if join_text:  # The text is needed, for an estimate or for the error that says it was cut short.
            start, end = _middle(data)
            data = b"\n".join((data[:start], join_text(data[start:end]), data[end:]))
        return self.read(self._fold({}, self._events(data)))

    def _check_framing(self, data: bytes) -> None:
        """Servers and proxies give JSON lines all kinds of content type, and sometimes an event stream too."""
        if self._framing is server_sent_events and not (self._body or self._rest):
            if data.startswith(b"{") and b"\n{" in data:
                self._framing = json_lines
            elif data.startswith(b"\0"):
                self._framing = aws_event_stream

    def _events(self, data: bytes) -> Iterable[Json]:
        return map(parse_object, self._framing(data + b"\n")[0])

    def _fold(self, body: Json, events: Iterable[Json]) -> Json:
        for event in filter(None, events):
            self._format.fold(body, event)
        return body


def _middle(data: bytes) -> tuple[int, int]:
    """Return where a stream's first lines end, and where its last ones start."""
    start, end = 0, len(data)
    for _ in range(_FIRST_LINES):
        start = data.find(b"\n", start) + 1 or start
    for _ in range(_LAST_LINES):
        end = max(start, data.rfind(b"\n", start, end))
    return start, end


def _telling_lines(data: bytes, markers: Iterable[bytes]) -> bytes:
    (start, end), marked = _middle(data), {}
    for marker in markers:
        at = data.find(marker, start, end)
        while at >= 0:
            line_start, line_end = data.rfind(b"\n", 0, at) + 1, data.find(b"\n", at)
            marked[line_start] = data[line_start:line_end]
            at = data.find(marker, line_end, end)
    return b"\n".join((data[:start], *(marked[at] for at in sorted(marked)), data[end:]))


class WholeBody:
    """Hands a JSON response that is no model's reply to a function."""

    streamed = False

    def __init__(self, take: Callable[[Json], None]) -> None:
        self._take = take

    def feed(self, data: bytes) -> None:
        raise NotImplementedError("only a reader of streams is fed")

    def finish(self, data: bytes) -> Reply:
        self._take(parse_object(data))
        return Reply()
