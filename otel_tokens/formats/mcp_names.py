"""Tells which MCP server a tool belongs to.

The name is the one carrier. Where only a framework knows the server, it is written into the names that a turn
records, so that saved spans hold it too, and two servers may each have a tool of the same name.
"""

import re
from collections.abc import Mapping

from msgspec.structs import replace

from otel_tokens.model import CallRecord

# Claude Code and Codex write mcp__server__tool, and the OpenAI Agents SDK can write mcp_server__tool. Others put a
# colon, a dot or a slash between the parts.
_QUALIFIED = re.compile(r"mcp(?:__?([^_].*?)__|([:./])(.+?)\2).")
_SEPARATORS = re.compile(r"_{2,}")
_MAX_SERVER = 48


def server_of(tool_name: str) -> str:
    """The server in a tool's name, or ""."""
    found = _QUALIFIED.match(tool_name)
    return found[1] or found[3] if found else ""


def qualified(server: str, tool_name: str) -> str:
    """The usual spelling of an MCP server's tool."""
    server = server and _SEPARATORS.sub("_", server[:_MAX_SERVER]).strip("_")
    return f"mcp__{server}__{tool_name}" if server and not tool_name.startswith("mcp__") else tool_name


def qualify(turn: CallRecord, names: Mapping[str, str]) -> None:
    """Rename the turn's tools; `names` maps what the model calls them to their qualified names."""
    turn.called = [names.get(tool, tool) for tool in turn.called]
    if delta := turn.delta:
        added = [replace(block, tool=names[block.tool]) if block.tool in names else block for block in delta.added]
        turn.delta = replace(delta, added=added)
