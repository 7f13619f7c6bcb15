"""Tells which MCP server a tool belongs to."""

import re

from otel_tokens.guard import LOCK

MAX_TOOLS = 4096
_MAX_NAME = 128
# Claude Code and Codex write mcp__server__tool. Others put a colon, a dot or a slash between the parts.
_QUALIFIED = re.compile(r"mcp(__|[:./])(.+?)\1.")

_told: dict[str, str] = {}


def server_of(tool_name: str) -> str:
    """The server that a framework or the name itself gives for the tool, or ""."""
    if server := _told.get(tool_name):
        return server
    qualified = _QUALIFIED.match(tool_name)
    return qualified[2] if qualified else ""


def remember(tool_name: str, server: str) -> None:
    """Note what only a framework knows. An empty `server` says that the name now belongs to an ordinary tool."""
    tool_name, server = tool_name[:_MAX_NAME], server[:_MAX_NAME]
    if _told.get(tool_name, "") == server:
        return
    with LOCK:
        _told.pop(tool_name, None)
        if server:
            _told[tool_name] = server
        if len(_told) > MAX_TOOLS:
            del _told[next(iter(_told))]
