"""The ways in which a stream's bytes hold its JSON events."""

import re
from binascii import a2b_base64, b2a_base64
from bisect import bisect
from collections.abc import Callable
from functools import cache
from itertools import pairwise
from struct import Struct

# Takes bytes, and returns the whole events in them and what is left over.
Framing = Callable[[bytes], tuple[list[bytes], bytes]]

# A frame of AWS's has its length, its headers' length and a checksum, then the headers, the payload and a checksum.
_LENGTH, _PRELUDE, _CHECKSUM = Struct(">I").unpack_from, 12, 4
_FRAME_KIND = re.compile(rb":(event-type|exception-type|error-code)\x07\0.(\w*)", re.DOTALL)
_CHUNK = re.compile(rb'"bytes": ?"([^"]*)"')
_FIRST_FRAMES, _LAST_FRAMES = 2, 4


def server_sent_events(data: bytes) -> tuple[list[bytes], bytes]:
    whole, _, rest = data.rpartition(b"\n")
    return [line for line in whole.splitlines() if line.startswith(b"data:") and b"{" in line], rest


def json_lines(data: bytes) -> tuple[list[bytes], bytes]:
    whole, _, rest = data.rpartition(b"\n")
    return [line for line in whole.splitlines() if line.startswith(b"{")], rest


def aws_event_stream(data: bytes) -> tuple[list[bytes], bytes]:
    """Return each event as boto3 gives it, under the name of its kind, but a model's own event as it is."""
    edges, events = frame_edges(data), []
    for start, end in pairwise(edges):
        payload_at = start + _PRELUDE + _LENGTH(data, start + 4)[0]
        if not (kind := _FRAME_KIND.search(data, start, payload_at)):
            continue
        name, payload = kind[2][: data[kind.start(2) - 1]], data[payload_at : end - _CHECKSUM]
        if kind[1] != b"event-type":
            events.append(b'{"exception":"%b"}' % (name or b"_OTHER"))
        elif name == b"chunk" and (chunk := _CHUNK.search(payload)):
            events.append(a2b_base64(chunk[1] + b"=="))
        else:
            events.append(b'{"%b":%b}' % (name, payload))
    return events, data[edges[-1] :]


def frame_edges(data: bytes | bytearray) -> list[int]:
    """Return where each whole frame of an AWS event stream starts, and where the last one ends."""
    edges, at, size = [0], 0, len(data)
    while at + _PRELUDE <= size and _PRELUDE < (length := _LENGTH(data, at)[0]) <= size - at:
        edges.append(at := at + length)
    return edges


def telling_frames(data: bytes, markers: tuple[bytes, ...]) -> bytes:
    """Return an AWS event stream's first and last frames, and those that have a marker."""
    edges = frame_edges(data)
    if len(edges) <= _FIRST_FRAMES + _LAST_FRAMES:
        return data
    start, end, marked = edges[_FIRST_FRAMES], edges[-1 - _LAST_FRAMES], set()
    for marker in in_any_encoding(*markers):
        at = data.find(marker, start, end)
        while at >= 0:
            marked.add(after := bisect(edges, at))
            at = data.find(marker, edges[after], end)
    return b"".join((data[:start], *(data[edges[n - 1] : edges[n]] for n in sorted(marked)), data[end:]))


@cache
def in_any_encoding(*markers: bytes) -> tuple[bytes, ...]:
    """Return the markers, and what base64 makes of each at the three places where it can start."""
    pieces = [marker[skipped:] for marker in markers for skipped in range(3)]
    return (*markers, *(b2a_base64(piece[: len(piece) // 3 * 3], newline=False) for piece in pieces))


def framing_for(content_type: str) -> Framing:
    if "eventstream" in content_type:
        return aws_event_stream
    return json_lines if "ndjson" in content_type or "stream+json" in content_type else server_sent_events
