import pytest

from otel_tokens.formats.mcp_names import qualified, server_of


@pytest.mark.parametrize(
    ("tool", "server"),
    [
        ("mcp__github__create_issue", "github"),
        ("mcp__claude_ai_Drive__read__file", "claude_ai_Drive"),
        ("mcp_docs__search", "docs"),
        ("mcp.docs.search", "docs"),
        ("mcp:my.docs:search", "my.docs"),
        ("read_file", ""),
        ("mcp_status", ""),
        ("mcp__lonely", ""),
        ("my__tool", ""),
        ("", ""),
    ],
)
def test_a_name_tells_its_server(tool, server):
    assert server_of(tool) == server


@pytest.mark.parametrize(
    ("given", "server"), [("My docs", "My docs"), ("_a__b_", "a_b"), ("", ""), ("x" * 99, "x" * 48)]
)
def test_a_server_survives_in_a_qualified_name(given, server):
    assert server_of(qualified(given, "search")) == server
