"""Reads a reply from the bytes of a response. Of a stream, it parses no more events than it must."""

import json
import re
from base64 import b64decode
from collections.abc import Iterable

from otel_tokens.model import Format, Json, Reply

_FIRST_LINES, _LAST_LINES = 4, 9  # Ids come in the first events; finish reasons, usage and errors in the last.
_decode = json.JSONDecoder().raw_decode
_VECTOR = re.compile(r'"(?:embedding|values)":\s*+(?:(")|\[(?=\s*+[-\d]))')  # The start of base64, or of numbers.
_AWS_EVENT = re.compile(rb'"bytes": ?"([A-Za-z0-9+/=]*)"')


class BodyReader:
    def __init__(
        self,
        wire_format: Format,
        streamed: bool,
        needs_content: bool = False,
        aws_frames: bool = False,
        has_tools: bool = True,
    ) -> None:
        self.streamed = streamed
        self._format = wire_format
        self._needs_content = needs_content or aws_frames
        self._aws_frames = aws_frames
        self._has_tools = has_tools
        self._body: Json = {}
        self._rest = b""

    def feed(self, data: bytes) -> None:
        """Take in a part of a stream that is too long to keep until it ends."""
        self._needs_content = True
        lines, self._rest = self._split(self._rest + data)
        self._fold(self._body, lines)

    def finish(self, data: bytes) -> Reply:
        data = self._rest + data
        if not self.streamed or (data.startswith(b"{") and not self._body):  # Some servers ignore `stream`.
            return self._format.read_reply(parse_reply(self._format, data))
        if not self._needs_content:
            reply = self._format.read_reply(self._fold({}, self._telling_lines(data)))
            if reply.usage and reply.final and reply.finish_reasons:
                return reply
        lines, rest = self._split(data)
        return self._format.read_reply(self._fold(self._body, [*lines, rest]))

    def _split(self, data: bytes) -> tuple[list[bytes], bytes]:
        """Whole lines, and what is left over."""
        if self._aws_frames:  # Bedrock puts each event, in base64, inside a binary frame.
            events = list(_AWS_EVENT.finditer(data))
            return [b"data:" + b64decode(event[1]) for event in events], data[events[-1].end() :] if events else data
        whole, _, rest = data.rpartition(b"\n")
        return whole.splitlines(), rest

    def _telling_lines(self, data: bytes) -> list[bytes]:
        start, end = 0, len(data)
        for _ in range(_FIRST_LINES):
            start = data.find(b"\n", start) + 1 or start
        for _ in range(_LAST_LINES):
            end = max(start, data.rfind(b"\n", start, end))
        marked = {}
        for marker in self._format.MARKERS if self._has_tools else ():
            at = data.find(marker, start, end)
            while at >= 0:
                line_start, line_end = data.rfind(b"\n", 0, at) + 1, data.find(b"\n", at)
                marked[line_start] = data[line_start:line_end]
                at = data.find(marker, line_end, end)
        return [*data[:start].splitlines(), *(marked[at] for at in sorted(marked)), *data[end:].splitlines()]

    def _fold(self, body: Json, lines: Iterable[bytes]) -> Json:
        for line in lines:
            if line.startswith(b"data:") and b"{" in line and (event := parse_object(line)):
                self._format.fold(body, event)
        return body


def parse_object(data: bytes | str) -> Json:
    """The first JSON object in `data`, or an empty one where there is none, as in an event that was cut off."""
    text = _as_text(data)
    try:
        value: Json = _decode(text, text.index("{"))[0]
    except (ValueError, RecursionError):
        return {}
    return value


def parse_reply(wire_format: Format, data: bytes | str) -> Json:
    """A whole reply. Embeddings come without their vectors, which would take far longer to parse than all else."""
    if wire_format.OPERATION != "embeddings":
        return parse_object(data)
    text, kept, at = _as_text(data), [], 0
    while (vector := _VECTOR.search(text, at)) and (end := text.find(vector[1] or "]", vector.end())) >= 0:
        kept.append(text[at : vector.end()])
        at = end
    return parse_object("".join(kept) + text[at:])


def _as_text(data: bytes | str) -> str:
    return data if isinstance(data, str) else data.decode("utf-8", "replace")
