"""Tells which MCP server a LangChain tool comes from, with `langchain.mcp` or with langchain-mcp-adapters."""

from types import ModuleType
from typing import Any

from otel_tokens.formats.values import mapping, text
from otel_tokens.runtime.guard import fault
from otel_tokens.runtime.patching import wrap

_SERVER = "_otel_tokens_mcp_server"


def patch(module: ModuleType) -> None:
    wrap(module, "convert_mcp_tool_to_langchain_tool", _note_server)


def _note_server(wrapped: Any, _: Any, args: Any, kwargs: Any) -> Any:
    """The name goes on the tool's function, which copies of the tool share and which the app does not look at."""
    tool = wrapped(*args, **kwargs)
    try:
        setattr(tool.coroutine, _SERVER, kwargs.get("server_name"))
    except Exception:
        fault("naming an MCP server")
    return tool


def server_of_tool(tool: Any) -> str:
    if tool.metadata and (server := text(mapping(mapping(tool.metadata.get("mcp")).get("server")).get("name"))):
        return server
    return text(getattr(getattr(tool, "coroutine", None), _SERVER, None))
