"""The tools, resources and prompts of a Model Context Protocol server."""

from greenroom.handlers.configuring import register_feature
from greenroom.protocol.extras import needs_extra

with needs_extra("mcp"):
    from greenroom.handlers.features.mcp.tool_set import MCP, feature

# No agent can have a server before this is imported, so no other program pays for looking through its tools.
register_feature(feature, "tools")

__all__ = ["MCP"]
