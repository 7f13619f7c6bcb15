"""Tells what a tool result is: its category, what it is about, and whether the context has had it before."""

import re
from collections.abc import Mapping, Sequence
from fnmatch import fnmatchcase
from functools import lru_cache
from typing import Any

import msgspec

from otel_tokens.conversations.blocks import Block, fingerprint, next_serial
from otel_tokens.conversations.shell import reads_files
from otel_tokens.conversations.text_results import read_result
from otel_tokens.model import (
    ASSISTANT,
    COMMAND_OUTPUT,
    FILE_READS,
    RESULTS,
    STATIC,
    TOOL_CALLS,
    TOOL_RESULTS,
    USER,
    Media,
)

MAX_REMEMBERED = 8000  # Fingerprints per conversation; two for each result.
_MIN_CHARACTERS = 300  # Repeating less than this is not waste worth a finding.
_LONGEST_REPLY = 8000
_LONGEST_ARGUMENT = 20_000

_in_sorted_json = msgspec.json.Encoder(order="sorted").encode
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


class _Name(msgspec.Struct, frozen=True):
    """What a tool's name says."""

    category: str  # Empty where the arguments must decide.
    reads: bool
    moves_on: bool
    is_mapped: bool  # The user gave the category.


class Classifier:
    def __init__(self, tool_categories: Mapping[str, str]) -> None:
        self._tool_categories = tool_categories
        self._by_name = lru_cache(1024)(self._name_rule)

    def label(self, fresh: Sequence[Block], blocks: Sequence[Block], seen: dict[Any, int]) -> None:
        """`seen` maps fingerprints to serial numbers. Only the numbers ever leave the process."""
        calls: dict[str, Block] = {}
        earlier_calls: dict[str, Block] | None = None
        reply: str | None = None  # What the model said last, if nothing but results has come since.
        for block in fresh:
            part, asked = block.part, ""
            if part.category in STATIC:
                continue
            if part.category == TOOL_CALLS:
                calls[part.call_id or part.tool] = block
                continue
            if part.category == TOOL_RESULTS or part.call_id:
                if (call := calls.get(key := part.call_id or part.tool)) is None:
                    earlier_calls = _calls_in(blocks) if earlier_calls is None else earlier_calls
                    call = earlier_calls.get(key)
                self._label_result(block, call, seen)
                asked = call.part.text if call else ""
            elif part.category == ASSISTANT:
                reply = part.text if reply is None else f"{reply[-_LONGEST_REPLY:]}\n{part.text}"
            elif part.category == USER:
                asked, reply = self._label_user_text(block, reply, seen), None
            if len(part.text) >= _MIN_CHARACTERS:
                block.content = seen.setdefault(hash(part.text), block.id)
            elif type(part.detail) is Media and part.detail.source:
                block.content = seen.setdefault(fingerprint(part.detail.source), block.id)
            elif asked:  # "ok" from two different calls is no repeat.
                block.content = seen.setdefault(hash((block.tool, asked, part.text)), block.id)
        if len(seen) > MAX_REMEMBERED:
            for old in list(seen)[: MAX_REMEMBERED // 4]:
                seen.pop(old, None)

    def _label_result(self, block: Block, call: Block | None, seen: dict[Any, int]) -> None:
        block.tool = call.tool if call else block.tool
        name, arguments = self._by_name(block.tool), _arguments(call.part.text) if call else {}
        if block.category in RESULTS:
            block.category = self._category(name, arguments)
        # A call without arguments, such as next_page(), does not say what it is about; run_tests() does.
        if call and (arguments or block.category == COMMAND_OUTPUT) and not name.moves_on:
            for key in () if block.category == TOOL_RESULTS else _REMARK_KEYS:
                arguments.pop(key, None)
            block.target = _serial(block.tool, _in_sorted_json(arguments), seen)

    def _label_user_text(self, block: Block, reply: str | None, seen: dict[Any, int]) -> str:
        """If it is a tool's output, return the action that it answers."""
        if not (result := read_result(block.part.text, reply)):
            return ""
        block.category, block.tool = result.category, result.tool
        if result.action:
            block.target = _serial(result.tool, result.action, seen)
        return result.action

    def _category(self, name: _Name, arguments: dict[str, Any]) -> str:
        category = name.category
        if not category and not _PATH_KEYS.isdisjoint(arguments):
            # Editor tools take a path and a command such as "view" or "create".
            return FILE_READS if name.reads or arguments.get("command") in ("view", "read") else TOOL_RESULTS
        category = category or (TOOL_RESULTS if _COMMAND_KEYS.isdisjoint(arguments) else COMMAND_OUTPUT)
        if category != COMMAND_OUTPUT or name.is_mapped:
            return category
        return FILE_READS if reads_files(arguments.get("command") or arguments.get("cmd")) else category

    def _name_rule(self, tool: str) -> _Name:
        words = {word.lower() for word in _WORDS.findall(tool.rpartition("__")[2])}
        reads = bool(words & _READING)
        given = (value for key, value in self._tool_categories.items() if key == tool or fnmatchcase(tool, key))
        mapped = next(given, "")
        category = ""
        if (reads and words & _FILES and not words & {"info", "metadata"}) or words in ({"read"}, {"cat"}):
            category = FILE_READS
        elif words & _SHELLS or (words & _RUNNING and words & _RUNNABLE):
            category = COMMAND_OUTPUT
        return _Name(mapped or category, reads, bool(words & _MOVING_ON), bool(mapped))


def _serial(tool: str, request: str | bytes, seen: dict[Any, int]) -> int:
    return seen.get(key := hash((tool, request))) or seen.setdefault(key, next_serial())


def _calls_in(blocks: Sequence[Block]) -> dict[str, Block]:
    return {block.part.call_id or block.tool: block for block in blocks if block.category == TOOL_CALLS}


def _arguments(text: str) -> dict[str, Any]:
    try:
        arguments = msgspec.json.decode(text) if len(text) <= _LONGEST_ARGUMENT else _with_long_values_hashed(text)
    except (ValueError, msgspec.DecodeError, RecursionError):
        arguments = text and hash(text)
    if not isinstance(arguments, dict):
        return {"input": arguments} if arguments else {}
    return arguments


def _with_long_values_hashed(arguments: str) -> dict[str, Any]:
    """A whole file or table among the arguments need only be told from others, which is quicker than parsing it."""
    return {
        name: msgspec.json.decode(value) if len(value) <= _LONGEST_ARGUMENT else hash(bytes(value))
        for name, value in msgspec.json.decode(arguments, type=dict[str, msgspec.Raw]).items()
    }
