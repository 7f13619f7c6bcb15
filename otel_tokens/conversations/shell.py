"""Tells a shell command that only prints files from one that does something."""

import re
from typing import Any

_PRINTERS = frozenset(("cat", "head", "tail", "sed", "nl", "bat", "less", "more", "type", "Get-Content"))
_HARMLESS = frozenset(("cd", "echo", "printf", "pwd"))
_FILTERS = _PRINTERS | {"cut", "tr"}
_QUOTED = re.compile(r"""'[^']*'|"[^"]*\"""")
_SEPARATORS = re.compile(r"&&|\|\||[;\n]")
_WRITES = re.compile(r"(?<!2)>|<<|\s-i\b|\s--in-place|\s-[fF]\b")  # Or follows a log as it grows.
_LONGEST = 1000


def reads_files(command: Any) -> bool:
    """`command` is a line for a shell, or the arguments of a program, as in ["bash", "-lc", "cat a.py"]."""
    if isinstance(command, list) and command:
        command = command[-1] if command[-2:-1] in (["-c"], ["-lc"]) else " ".join(map(str, command))
    if not isinstance(command, str) or len(command) > _LONGEST or _PRINTERS.isdisjoint(command.split()):
        return False
    command = _QUOTED.sub("x", command)
    if _WRITES.search(command):
        return False
    prints = False
    for pipeline in filter(str.strip, _SEPARATORS.split(command)):
        first, *rest = ((stage.split() or [""])[0] for stage in pipeline.split("|"))
        if first not in _PRINTERS | _HARMLESS or not _FILTERS.issuperset(rest):
            return False
        prints = prints or first in _PRINTERS
    return prints
