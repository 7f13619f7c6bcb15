"""Recognises tool output that an agent sends as a user message, as smolagents, mini-swe-agent and aider do."""

import re
from typing import NamedTuple

from otel_tokens.conversations.shell import reads_files
from otel_tokens.model import COMMAND_OUTPUT, FILE_READS, TOOL_RESULTS

# How a program, and no person, opens its answer to an action: with a tag, a JSON key or a label.
_OF_A_COMMAND = r"return_?code|exit[ _]?code|stdout|stderr|exception|(?:command|execution|code)[ _](?:output|result)s?"
_OF_A_TOOL = r"observations?|(?:tool|function)[ _](?:call[ _])?(?:response|result|output)s?|call id"
_ENVELOPE = re.compile(
    rf"""\s*(?:(?:<|\{{\s*"|\[|[#*]+\ ?|```)?(?:(?P<command>{_OF_A_COMMAND})|{_OF_A_TOOL})
        (?:\**[>:\]"\n]|\ \w+="|\ of\ \[)
    |<(?:output|result)s?>|```output|\[\w+(?:\ for\ [^\n]*)?\]\ Result:)""",
    re.IGNORECASE | re.VERBOSE,
)
# aider adds files and command output without being asked for them, in fixed words.
_UNASKED = {
    "I have *added these files to the chat*": FILE_READS,
    "Here are some READ ONLY files": FILE_READS,
    "Here are summaries of some files": FILE_READS,
    "I ran this command:": COMMAND_OUTPUT,
    "Output from ": COMMAND_OUTPUT,
    "# Fix any errors below": COMMAND_OUTPUT,
}
_UNASKED_OPENINGS = tuple(_UNASKED)
_CODE = re.compile(r"```(\w*)[^\n`]*\n(.*?)```|<(code|execute_\w+|\w*command)>(.*?)</\3>", re.DOTALL)
_SHELLS = ("bash", "sh", "shell", "zsh", "console")
_LONGEST_ACTION = 8000


class TextResult(NamedTuple):
    category: str
    tool: str  # A name of ours, since one taken from the text would be content.
    action: str  # What the model asked for; empty if it asked for nothing.


def read_result(text: str, reply: str | None) -> TextResult | None:
    """Return what a user message is, if it is a tool's output. `reply` is what the model said before it."""
    if text.startswith(_UNASKED_OPENINGS) and "\n" in text:
        category = next(category for opening, category in _UNASKED.items() if text.startswith(opening))
        return TextResult(category, "files" if category == FILE_READS else "shell", "")
    if reply is None or not (envelope := _ENVELOPE.match(text, 0, 300)):
        return None
    if not (blocks := _CODE.findall(reply[-_LONGEST_ACTION:])):
        return TextResult(COMMAND_OUTPUT if envelope["command"] else TOOL_RESULTS, "tool", reply)
    language, fenced, tag, tagged = blocks[-1]
    kind, code = language or tag, (fenced or tagged).strip()
    if kind in _SHELLS or "bash" in kind or "command" in kind:
        return TextResult(FILE_READS if reads_files(code) else COMMAND_OUTPUT, "shell", code)
    return TextResult(TOOL_RESULTS, "tool", code) if kind == "json" else TextResult(COMMAND_OUTPUT, "code", code)
