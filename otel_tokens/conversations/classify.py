"""Tells what a tool result is: its category, what it is about, and whether the context has had it before."""

import re
from collections.abc import Mapping, Sequence
from fnmatch import fnmatchcase
from functools import lru_cache
from typing import Any, NamedTuple

from pydantic_core import from_json

from otel_tokens.conversations.blocks import Block, fingerprint, next_serial
from otel_tokens.conversations.repeats import content_serial
from otel_tokens.model import COMMAND_OUTPUT, FILE_READS, RESULTS, STATIC, TOOL_CALLS, TOOL_RESULTS, Media

MAX_REMEMBERED = 8000  # Fingerprints per conversation; about six for each large block.
_MIN_CHARACTERS = 300  # Repeating less than this is not waste worth a finding.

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
# The same call gives something new each time, so its earlier results stay as good as they were.
_MOVING_ON = {"next", "scroll", "more", "random", "sample", "roll", "generate", "create", "step", "pop", "receive"}


class _Name(NamedTuple):
    """What a tool's name says."""

    category: str  # Empty where the arguments must decide.
    reads: bool
    moves_on: bool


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
                block.content = content_serial(block, blocks, seen)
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
        if call and (arguments or block.category == COMMAND_OUTPUT) and not self._by_name(block.tool).moves_on:
            for key in () if block.category == TOOL_RESULTS else _REMARK_KEYS:
                arguments.pop(key, None)
            target = (block.tool, hash(repr(sorted(arguments.items()))))
            block.target = seen.get(target) or seen.setdefault(target, next_serial())

    def _category(self, tool: str, arguments: dict[str, Any]) -> str:
        category, reads, _ = self._by_name(tool)
        if category:
            return category
        if not _PATH_KEYS.isdisjoint(arguments):
            # Editor tools take a path and a command such as "view" or "create".
            return FILE_READS if reads or arguments.get("command") in ("view", "read") else TOOL_RESULTS
        return TOOL_RESULTS if _COMMAND_KEYS.isdisjoint(arguments) else COMMAND_OUTPUT

    def _name_rule(self, tool: str) -> _Name:
        words = {word.lower() for word in _WORDS.findall(tool.rpartition("__")[2])}
        reads = bool(words & _READING)
        mapped = (value for key, value in self._tool_categories.items() if key == tool or fnmatchcase(tool, key))
        category = ""
        if (reads and words & _FILES and not words & {"info", "metadata"}) or words in ({"read"}, {"cat"}):
            category = FILE_READS
        elif words & _SHELLS or (words & _RUNNING and words & _RUNNABLE):
            category = COMMAND_OUTPUT
        return _Name(next(mapped, category), reads, bool(words & _MOVING_ON))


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
    return arguments
