import asyncio
import sys
from pathlib import Path

import pytest

from tests.frameworks.support import NO_KEEP_ALIVE

adapters = pytest.importorskip("langchain_mcp_adapters.client")


def test_tools_from_langchain_mcp_adapters_have_their_servers_name(server, captured):
    from langchain.agents import create_agent
    from langchain_openai import ChatOpenAI

    async def app():
        arguments = [str(Path(__file__).parents[1] / "frameworks/mcp_server.py"), "its own name", "50"]
        client = adapters.MultiServerMCPClient(
            {"docs": {"transport": "stdio", "command": sys.executable, "args": arguments}}
        )
        model = ChatOpenAI(model="gpt-4o", base_url=f"{server.url}/v1", api_key="test", **NO_KEEP_ALIVE)
        await create_agent(model, await client.get_tools()).ainvoke({"messages": "Look it up."})

    server.script(tool_calls=[("search", {"query": "otters"})])
    asyncio.run(app())
    (span,) = (span for span in captured.spans if span.name == "execute_tool search")
    assert span.attributes["otel_tokens.mcp.server"] == "docs"
    assert list(captured.calls[0].called) == ["mcp__docs__search"]
