"""Tolerant readers for JSON that an app or a server wrote: a value of the wrong type counts as absent."""

import json
import re
from typing import Any

from otel_tokens.model import Json

_MAX_COUNT = 10**12
_NUMBERS = (int, float)
_is_dict = dict.__instancecheck__
_CODE = re.compile(r"[A-Za-z0-9_.-]{1,48}")

compact = json.JSONEncoder(ensure_ascii=False, separators=(",", ":"), default=str, skipkeys=True).encode


def mapping(value: Any) -> Json:
    return value if isinstance(value, dict) else {}


def sequence(value: Any) -> list[Any]:
    if isinstance(value, list):
        return value
    return list(value) if isinstance(value, tuple) else []


def mappings(value: Any) -> list[Json]:
    return [*filter(_is_dict, value)] if isinstance(value, (list, tuple)) else []


def text(value: Any) -> str:
    return value if isinstance(value, str) else ""


def as_text(value: Any) -> str:
    """Text as it is, and anything else as JSON."""
    if isinstance(value, str):
        return value
    return "" if value is None else compact(value)


def count(value: Any) -> int:
    return int(value) if type(value) in _NUMBERS and 0 < value < _MAX_COUNT else 0


def code(value: Any) -> str:
    """A short identifier. Anything else may be prose that quotes the prompt."""
    # An SDK's enum is a str whose own str() gives its name, and not its value.
    spelt = str.__str__(value) if isinstance(value, str) else str(value) if isinstance(value, int) else ""
    return spelt if _CODE.fullmatch(spelt) else ""


def error_code(error: Any) -> str:
    if not error:
        return ""
    return code(mapping(error).get("code")) or code(mapping(error).get("type")) or "_OTHER"


def extend(holder: Json, key: str, piece: Any) -> None:
    """Append streamed text. Taken out of its dict, the string grows in place."""
    if piece and isinstance(piece, str):
        whole = text(holder.pop(key, ""))
        whole += piece
        holder[key] = whole
