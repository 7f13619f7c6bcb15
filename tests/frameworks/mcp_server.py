"""An MCP server over stdio. Its name, and how much its search returns, come from the command line."""

import sys

try:
    from mcp.server.mcpserver import MCPServer
except ImportError:  # Before mcp 2.
    from mcp.server.fastmcp import FastMCP as MCPServer

server = MCPServer(sys.argv[1])


@server.tool()
def search(query: str) -> str:
    """Search the pages."""
    return f"A page about {query}. " * int(sys.argv[2])


server.run()
