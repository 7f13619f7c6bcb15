"""Recognises content that a conversation has had before, exactly or apart from its timestamps."""

import re
from collections import Counter
from collections.abc import Sequence
from functools import cache
from itertools import zip_longest
from typing import Any

from otel_tokens.conversations.blocks import Block, fingerprint

_NEARLY = 0.9
_SAMPLE = 240
_MAX_COMPARED = 200_000  # Characters of two long texts that are compared line by line.
_MONTHS = (
    "Jan(?:uary)?|Feb(?:ruary)?|Mar(?:ch)?|Apr(?:il)?|May|June?|July?|Aug(?:ust)?|Sep(?:tember)?|Oct(?:ober)?"
    "|Nov(?:ember)?|Dec(?:ember)?"
)
_WEEKDAYS = "Mon(?:day)?|Tue(?:sday)?|Wed(?:nesday)?|Thu(?:rsday)?|Fri(?:day)?|Sat(?:urday)?|Sun(?:day)?"
_NAMES = rf"(?:{_WEEKDAYS}|{_MONTHS})\b"
_DATE = (
    r"\d{4}[-/]\d\d[-/]\d\d|\d\d?[/.]\d\d?[/.]\d{4}"
    rf"|\d\d?[ /-](?:{_MONTHS})[ /-]\d{{4}}:?|(?:{_MONTHS}) +\d\d?\b"
)
_TIMES = (
    rf"{_DATE}|(?:{_WEEKDAYS}),? +(?:{_DATE})"  # A weekday without a date is data, as in a rota.
    r"|\d\d?:\d\d(?::\d\d(?:[.,]\d+)?)?"
    r"|\b1\d{9}(?:\d{3}){0,3}(?:\.\d+)?\b|\[ *\d+\.\d{6}\]"  # Since the epoch, and since boot.
)
# These differ between two runs of one command. Between two queries they may be the very data.
_OF_A_RUN = (
    r"(?<!\d)\d++(?:\.\d++)? ?(?:[mµn]?s|seconds)\b"  # Durations.
    r"|\b[0-9a-f]{8}(?:-[0-9a-f]{4}){3}-[0-9a-f]{12}|0x[0-9a-f]{6,}"  # Ids and addresses.
)
_MAY_VARY = f"{_TIMES}{_OF_A_RUN}0123456789abcdef".encode()  # Every byte that those can match, and more.


def shape(text: str) -> bytes:
    """The text without its numbers and ids: equal for texts that might differ only in those."""
    return _bytes_without(text, b"0123456789abcdef ")


def content_serial(block: Block, blocks: Sequence[Block], seen: dict[Any, int]) -> int:
    """The same number for blocks with the same content. `seen` holds the conversation's fingerprints."""
    text = block.part.text
    exact = fingerprint(text)
    if serial := seen.get(exact):
        return serial
    serial, middle = block.id, len(text) // 2
    # These only nominate a candidate: two tables of different numbers share all three samples.
    start, inside, end = text[:_SAMPLE], text[middle : middle + _SAMPLE], text[-_SAMPLE:]
    head = shape(start)
    # `shape` leaves two colons of a clock, and too much of the names of days and months.
    if named := head.find(b"::") >= 0 and _pattern(_NAMES).search(start) is not None:
        start, inside, end = (_pattern(_NAMES).sub("", each) for each in (start, inside, end))
        head = shape(start)
    samples = hash(head[:60]), hash(shape(inside)), hash(shape(end)[-60:])
    for key in (-block.target, *samples) if block.target else samples:
        if serial == block.id and (candidate := seen.get(key, block.id)) != block.id:
            other = next((other for other in reversed(blocks) if other.id == candidate), None)
            if other and _nearly_equal(text, other.part.text, 0 != block.target == other.target, named):
                serial = other.content
        seen[key] = block.id
    seen[exact] = serial
    return serial


def _nearly_equal(text: str, other: str, same_target: bool, named_dates: bool = False) -> bool:
    """For one target any real change counts, since that makes the earlier result stale and no duplicate."""
    if not _NEARLY <= len(text) / len(other) <= 1 / _NEARLY:
        return False
    if len(text) > _MAX_COMPARED and same_target and shape(text) != shape(other):
        return False
    text, other = text[:_MAX_COMPARED], other[:_MAX_COMPARED]
    if same_target:
        return _same_output(text, other)
    # Three looks inside spare most unrelated pairs the regular expression.
    theirs, quarter = shape(other), len(text) // 4
    samples = (shape(text[at : at + _SAMPLE]) for at in (quarter, 2 * quarter, 3 * quarter))
    if not (named_dates or any(sample in theirs for sample in samples)):
        return False
    text, other = (_pattern(_TIMES).sub("", each) for each in (text, other))
    lines, other_lines = Counter(_lines(text)), Counter(_lines(other))
    shared = sum((len(line) + 1) * count for line, count in (lines & other_lines).items())
    return shared >= _NEARLY * max(len(text), len(other))


def _same_output(text: str, other: str) -> bool:
    """Apart from what differs between two runs. The regular expression is slow, so it sees as little as it can."""
    if _bytes_without(text, _MAY_VARY) != _bytes_without(other, _MAY_VARY):
        return False
    strip = _pattern(f"{_TIMES}|{_OF_A_RUN}").sub
    pairs = zip_longest(_lines(text), _lines(other), fillvalue="")
    return all(line == theirs or strip("", line) == strip("", theirs) for line, theirs in pairs)


def _bytes_without(text: str, characters: bytes) -> bytes:
    return text.encode("utf-8", "replace").translate(None, characters)


def _lines(text: str) -> list[str]:
    """Also of text inside JSON."""
    return text.replace("\\n", "\n").splitlines()


@cache
def _pattern(source: str) -> re.Pattern[str]:
    """Compiled on first use, which most processes never reach."""
    return re.compile(source)
