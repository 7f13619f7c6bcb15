"""Reads a reply from the bytes of a response. Of a stream, it parses no more events than it must."""

from collections.abc import Callable, Iterable
from typing import Protocol

from otel_tokens.calls.framings import Framing, server_sent_events
from otel_tokens.formats.parsing import parse_array, parse_object, parse_reply
from otel_tokens.model import Format, Json, Reply

_FIRST_LINES, _LAST_LINES = 4, 9  # Ids come in the first events; finish reasons, usage and errors in the last.


class Reader(Protocol):
    streamed: bool  # It can take its bytes in pieces.

    def feed(self, data: bytes) -> None:
        """Take in a part of a stream that is too long to keep until it ends."""

    def finish(self, data: bytes) -> Reply: ...


class ReplyReader:
    __slots__ = ("streamed", "_format", "_framing", "_needs_every_event", "_has_tools", "_body", "_rest")

    def __init__(
        self,
        wire_format: Format,
        framing: Framing | None = None,
        needs_every_event: bool = False,
        has_tools: bool = True,
    ) -> None:
        """`framing` is None for a reply that is not streamed."""
        self.streamed = framing is not None
        self._format, self._framing = wire_format, framing or server_sent_events
        self._needs_every_event = needs_every_event or framing is not server_sent_events
        self._has_tools = has_tools
        self._body: Json = {}
        self._rest = b""

    def feed(self, data: bytes) -> None:
        self._needs_every_event = True
        events, self._rest = self._framing(self._rest + data)
        self._fold(self._body, map(parse_object, events))

    def finish(self, data: bytes) -> Reply:
        data, is_sse = self._rest + data, self._framing is server_sent_events
        if not self.streamed or (is_sse and data.startswith(b"{") and not self._body):  # Some servers ignore `stream`.
            return self._read(parse_reply(self._format, data))
        if is_sse and data.startswith(b"[") and not self._body:  # Gemini, unless it is asked for SSE.
            return self._read(self._fold({}, parse_array(data)))
        if not self._needs_every_event:
            reply = self._read(self._fold({}, self._events(self._telling_lines(data))))
            if reply.usage and reply.final and reply.finish_reasons and not reply.truncated:
                return reply
        return self._read(self._fold(self._body, self._events(data)))

    def _events(self, data: bytes) -> Iterable[Json]:
        return map(parse_object, self._framing(data + b"\n")[0])

    def _read(self, body: Json) -> Reply:
        reply = self._format.read_reply(body)
        if reply.truncated:
            reply.truncated_body = body
        return reply

    def _telling_lines(self, data: bytes) -> bytes:
        start, end = 0, len(data)
        for _ in range(_FIRST_LINES):
            start = data.find(b"\n", start) + 1 or start
        for _ in range(_LAST_LINES):
            end = max(start, data.rfind(b"\n", start, end))
        marked = {}
        for marker in self._format.tool_call_markers if self._has_tools else ():
            at = data.find(marker, start, end)
            while at >= 0:
                line_start, line_end = data.rfind(b"\n", 0, at) + 1, data.find(b"\n", at)
                marked[line_start] = data[line_start:line_end]
                at = data.find(marker, line_end, end)
        return b"\n".join((data[:start], *(marked[at] for at in sorted(marked)), data[end:]))

    def _fold(self, body: Json, events: Iterable[Json]) -> Json:
        for event in filter(None, events):
            self._format.fold(body, event)
        return body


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
