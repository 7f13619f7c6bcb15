"""The ways in which a stream's bytes hold its JSON events."""

import re
from base64 import b64decode
from collections.abc import Callable

# Takes bytes, and returns the whole events in them and what is left over.
Framing = Callable[[bytes], tuple[list[bytes], bytes]]

_AWS_EVENT = re.compile(rb'"bytes": ?"([A-Za-z0-9+/=]*)"')


def server_sent_events(data: bytes) -> tuple[list[bytes], bytes]:
    whole, _, rest = data.rpartition(b"\n")
    return [line for line in whole.splitlines() if line.startswith(b"data:") and b"{" in line], rest


def json_lines(data: bytes) -> tuple[list[bytes], bytes]:
    whole, _, rest = data.rpartition(b"\n")
    return [line for line in whole.splitlines() if line.startswith(b"{")], rest


def aws_event_stream(data: bytes) -> tuple[list[bytes], bytes]:
    """Bedrock puts each event, in base64, inside a binary frame."""
    events = list(_AWS_EVENT.finditer(data))
    return [b64decode(event[1]) for event in events], data[events[-1].end() :] if events else data


def framing_for(content_type: str) -> Framing:
    if "eventstream" in content_type:
        return aws_event_stream
    return json_lines if "ndjson" in content_type else server_sent_events
