"""Attributes for what frameworks know and the conventions do not name."""

MCP_SERVER = "otel_tokens.mcp.server"
HANDOFF_TO = "otel_tokens.handoff.to"
