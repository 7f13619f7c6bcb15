"""Parses the JSON of requests and replies."""

import json
import re

import msgspec

from otel_tokens.formats.values import mappings
from otel_tokens.model import Json

# Past this, msgspec is twice as fast. Below it the standard library wins, as the app has its code in the CPU's caches.
_LONG = 4096
_decode_strictly = msgspec.json.Decoder(Json).decode
_decode = json.JSONDecoder().raw_decode
# The start of base64, of numbers, or of lists of numbers.
_VECTOR = re.compile(r'"(?:embeddings?|values|float|u?int8|u?binary)":\s*+(?:(")|\[(\s*+\[)?(?=\s*+[-\d]))')
_END_OF_LISTS = re.compile(r"\]\s*+\]")


def parse_object(data: bytes | bytearray | str) -> Json:
    """Return the first JSON object in `data`, or an empty one where there is none, as in an event that was cut off."""
    if len(data) > _LONG:
        try:
            return _decode_strictly(data)
        except (ValueError, msgspec.DecodeError, RecursionError):
            pass  # Servers and apps also send NaN, half a surrogate pair, or text around the object.
    text = data if isinstance(data, str) else data.decode("utf-8", "replace")
    try:
        value: Json = _decode(text, text.index("{"))[0]
    except (ValueError, RecursionError):
        return {}
    return value


def parse_array(data: bytes) -> list[Json]:
    try:
        return mappings(json.loads(data))
    except (ValueError, RecursionError):
        return [parse_object(data)]


def parse_embeddings(data: bytes) -> Json:
    """Parse a reply without its vectors, which would take far longer than all else."""
    text, kept, at = data.decode("utf-8", "replace"), [], 0
    while (vector := _VECTOR.search(text, at)) and (end := _end_of(vector)) >= 0:
        kept.append(text[at : vector.end()])
        at = end
    return parse_object("".join(kept) + text[at:])


def _end_of(vector: re.Match[str]) -> int:
    if not vector[2]:
        return vector.string.find(vector[1] or "]", vector.end())
    end = _END_OF_LISTS.search(vector.string, vector.end())
    return end.start() if end else -1
