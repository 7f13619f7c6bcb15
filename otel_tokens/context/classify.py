"""Tells what a tool result is: its category, what it is about, and whether the context has had it before."""

import re
from collections.abc import Mapping, Sequence
from fnmatch import fnmatchcase
from functools import lru_cache
from typing import Any

from pydantic_core import from_json

from otel_tokens.context.blocks import Block, fingerprint, next_serial
from otel_tokens.model import COMMAND_OUTPUT, FILE_READS, RESULTS, STATIC, TOOL_CALLS, TOOL_RESULTS, Media

MAX_REMEMBERED = 8000  # Fingerprints per conversation; about five for each large block.
_MIN_CHARACTERS = 300  # Repeating less than this is not waste worth a finding.
_NEARLY = 0.9
_SAMPLE = 240
_MAX_COMPARED = 200_000  # Characters of two long texts that are compared line by line.

_WORDS = re.compile(r"[A-Z]?[a-z]+|[A-Z]+(?![a-z])")
_READING = {"read", "view", "open", "cat", "load", "get", "show", "fetch"}
_FILES = {"file", "files", "notebook", "source"}
_SHELLS = {"bash", "shell", "sh", "terminal", "powershell", "cmd", "exec", "repl", "pytest", "interpreter", "execution"}
_RUNNING = {"run", "execute"}
_RUNNABLE = {"command", "commands", "test", "tests", "code", "script", "python", "build", "lint", "linter"}
_PATH_KEYS = frozenset(
    ("path", "file_path", "filepath", "filePath", "filename", "file", "target_file", "absolute_path")
)
_COMMAND_KEYS = frozenset(("command", "commands", "cmd"))
_REMARK_KEYS = ("description", "explanation", "reason", "timeout")  # They do not change what a call returns.
_VOLATILE = re.compile(
    r"\d{4}[-/]\d\d[-/]\d\d|\d\d?:\d\d:\d\d(?:[.,]\d+)?|\b1\d{9}(?:\d{3}|\.\d+)?\b"  # Dates, times, epoch times.
    r"|(?<!\d)\d++(?:\.\d++)? ?(?:[mµn]?s|seconds)\b|\b[0-9a-f]{8}(?:-[0-9a-f]{4}){3}-[0-9a-f]{12}|0x[0-9a-f]{6,}"
)


def shape(text: str) -> bytes:
    """The text without its numbers and ids: equal for texts that might differ only in those."""
    return text.encode("utf-8", "replace").translate(None, b"0123456789abcdef")


class Classifier:
    def __init__(self, tool_categories: Mapping[str, str]) -> None:
        self._tool_categories = tool_categories
        self._by_name = lru_cache(1024)(self._name_rule)

    def label(self, fresh: Sequence[Block], blocks: Sequence[Block], seen: dict[Any, int]) -> None:
        """`seen` maps fingerprints to serial numbers. Only the numbers ever leave the process."""
        calls: dict[str, Block] = {}
        for block in fresh:
            part = block.part
            if part.category in STATIC:
                continue
            if part.category == TOOL_CALLS:
                calls[part.call_id or part.tool] = block
                continue
            if part.category == TOOL_RESULTS or part.call_id:
                self._label_result(block, calls.get(part.call_id or part.tool) or _find_call(block, blocks), seen)
            if len(part.text) >= _MIN_CHARACTERS:
                block.content = _content_serial(block, blocks, seen)
            elif type(part.detail) is Media and part.detail.source:
                block.content = seen.setdefault(fingerprint(part.detail.source), block.id)
        if len(seen) > MAX_REMEMBERED:
            for key in list(seen)[: MAX_REMEMBERED // 4]:
                seen.pop(key, None)

    def _label_result(self, block: Block, call: Block | None, seen: dict[Any, int]) -> None:
        block.tool = call.tool if call else block.tool
        arguments = _arguments(call.part.text) if call else {}
        if block.category in RESULTS:
            block.category = self._category(block.tool, arguments)
        # A call without arguments, such as next_page(), does not say what it is about; run_tests() does.
        if call and (arguments or block.category == COMMAND_OUTPUT):
            target = (block.tool, hash(repr(sorted(arguments.items()))))
            block.target = seen.get(target) or seen.setdefault(target, next_serial())

    def _category(self, tool: str, arguments: dict[str, Any]) -> str:
        category, reads = self._by_name(tool)
        if category:
            return category
        if not _PATH_KEYS.isdisjoint(arguments):
            # Editor tools take a path and a command such as "view" or "create".
            return FILE_READS if reads or arguments.get("command") in ("view", "read") else TOOL_RESULTS
        return TOOL_RESULTS if _COMMAND_KEYS.isdisjoint(arguments) else COMMAND_OUTPUT

    def _name_rule(self, tool: str) -> tuple[str, bool]:
        """The category where the name settles it, and whether the name speaks of reading."""
        for pattern, category in self._tool_categories.items():
            if pattern == tool or fnmatchcase(tool, pattern):
                return category, False
        words = {word.lower() for word in _WORDS.findall(tool.rpartition("__")[2])}
        reads = bool(words & _READING)
        if (reads and words & _FILES and not words & {"info", "metadata"}) or words in ({"read"}, {"cat"}):
            return FILE_READS, reads
        if words & _SHELLS or (words & _RUNNING and words & _RUNNABLE):
            return COMMAND_OUTPUT, reads
        return "", reads


def _find_call(result: Block, blocks: Sequence[Block]) -> Block | None:
    call_id, tool = result.part.call_id, result.tool
    for block in blocks[:-500:-1]:
        if block.category == TOOL_CALLS and block.part.call_id == call_id and (call_id or block.tool == tool):
            return block
    return None


def _arguments(text: str) -> dict[str, Any]:
    try:
        arguments = from_json(text)
    except (ValueError, TypeError):
        arguments = text
    if not isinstance(arguments, dict):
        return {"input": arguments} if arguments else {}
    for key in _REMARK_KEYS:
        arguments.pop(key, None)
    return arguments


def _content_serial(block: Block, blocks: Sequence[Block], seen: dict[Any, int]) -> int:
    text = block.part.text
    exact = fingerprint(text)
    if serial := seen.get(exact):
        return serial
    serial, middle = block.id, len(text) // 2
    # Samples only nominate a candidate: two tables of different numbers share all three.
    for sample in (shape(text[:_SAMPLE])[:80], shape(text[middle : middle + _SAMPLE]), shape(text[-_SAMPLE:])[-80:]):
        key = hash(sample)
        if serial == block.id and (candidate := seen.get(key, block.id)) != block.id:
            other = next((other for other in reversed(blocks) if other.id == candidate), None)
            if other and _nearly_equal(text, other.part.text):
                serial = other.content
        seen[key] = block.id
    seen[exact] = serial
    return serial


def _nearly_equal(text: str, other: str) -> bool:
    if not _NEARLY <= len(text) / len(other) <= 1 / _NEARLY:
        return False
    text, other = text[:_MAX_COMPARED], other[:_MAX_COMPARED]
    # Three looks inside spare most unrelated pairs the regular expression.
    theirs, quarter = shape(other), len(text) // 4
    if not any(shape(text[at : at + _SAMPLE]) in theirs for at in (quarter, 2 * quarter, 3 * quarter)):
        return False
    lines, other_lines = (set(_VOLATILE.sub("", each).replace("\\n", "\n").splitlines()) for each in (text, other))
    return sum(map(len, lines & other_lines)) >= _NEARLY * max(sum(map(len, lines)), sum(map(len, other_lines)))
