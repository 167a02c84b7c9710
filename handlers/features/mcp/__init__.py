"""The tools of a Model Context Protocol server."""

from greenroom.protocol.extras import needs_extra

with needs_extra("mcp"):
    from greenroom.handlers.features.mcp.tool_set import MCP

__all__ = ["MCP"]
