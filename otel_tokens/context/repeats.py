"""Recognises content that a conversation has had before, exactly or apart from its timestamps."""

import re
from collections import Counter
from collections.abc import Sequence
from functools import cache
from typing import Any

from otel_tokens.context.blocks import Block, fingerprint

_NEARLY = 0.9
_SAMPLE = 240
_MAX_COMPARED = 200_000  # Characters of two long texts that are compared line by line.
_MONTH = "(?:Jan|Feb|Mar|Apr|May|Jun|Jul|Aug|Sep|Oct|Nov|Dec)"
_TIMES = (
    r"\d{4}[-/]\d\d[-/]\d\d|\d\d?[/.]\d\d?[/.]\d{4}|\d\d?:\d\d(?::\d\d(?:[.,]\d+)?)?"
    rf"|\d\d?[ /-]{_MONTH}[ /-]\d{{4}}:?|{_MONTH} +\d\d?\b|\b(?:Mon|Tue|Wed|Thu|Fri|Sat|Sun)\b"
    r"|\b1\d{9}(?:\d{3}){0,3}(?:\.\d+)?\b|\[ *\d+\.\d{6}\]"  # Since the epoch, and since boot.
)
# These differ between two runs of one command. Between two queries they may be the very data.
_OF_A_RUN = (
    r"(?<!\d)\d++(?:\.\d++)? ?(?:[mµn]?s|seconds)\b"  # Durations.
    r"|\b[0-9a-f]{8}(?:-[0-9a-f]{4}){3}-[0-9a-f]{12}|0x[0-9a-f]{6,}"  # Ids and addresses.
)


def shape(text: str) -> bytes:
    """The text without its numbers and ids: equal for texts that might differ only in those."""
    return text.encode("utf-8", "replace").translate(None, b"0123456789abcdef ")


def content_serial(block: Block, blocks: Sequence[Block], seen: dict[Any, int]) -> int:
    """The same number for blocks with the same content. `seen` holds the conversation's fingerprints."""
    text = block.part.text
    exact = fingerprint(text)
    if serial := seen.get(exact):
        return serial
    serial, middle = block.id, len(text) // 2
    # These only nominate a candidate: two tables of different numbers share all three samples.
    samples = shape(text[:_SAMPLE])[:60], shape(text[middle : middle + _SAMPLE]), shape(text[-_SAMPLE:])[-60:]
    for key in (-block.target, *map(hash, samples)) if block.target else map(hash, samples):
        if serial == block.id and (candidate := seen.get(key, block.id)) != block.id:
            other = next((other for other in reversed(blocks) if other.id == candidate), None)
            if other and _nearly_equal(text, other.part.text, 0 != block.target == other.target):
                serial = other.content
        seen[key] = block.id
    seen[exact] = serial
    return serial


def _nearly_equal(text: str, other: str, same_target: bool) -> bool:
    """For one target any real change counts, since that makes the earlier result stale and no duplicate."""
    if not _NEARLY <= len(text) / len(other) <= 1 / _NEARLY:
        return False
    if len(text) > _MAX_COMPARED and same_target and shape(text) != shape(other):
        return False
    text, other = text[:_MAX_COMPARED], other[:_MAX_COMPARED]
    # Three looks inside spare most unrelated pairs the regular expression.
    theirs, quarter = shape(other), len(text) // 4
    samples = (shape(text[at : at + _SAMPLE]) for at in (quarter, 2 * quarter, 3 * quarter))
    if not (same_target or any(sample in theirs for sample in samples)):
        return False
    text, other = (_volatile(same_target).sub("", each) for each in (text, other))
    if same_target:
        return text == other
    lines, other_lines = (Counter(each.replace("\\n", "\n").splitlines()) for each in (text, other))
    shared = sum((len(line) + 1) * count for line, count in (lines & other_lines).items())
    return shared >= _NEARLY * max(len(text), len(other))


@cache
def _volatile(same_target: bool) -> re.Pattern[str]:
    return re.compile(f"{_TIMES}|{_OF_A_RUN}" if same_target else _TIMES)
