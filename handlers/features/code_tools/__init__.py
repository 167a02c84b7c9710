"""Tools for an agent that works on a Python project."""

from greenroom.protocol.extras import needs_extra

with needs_extra("code"):
    from greenroom.handlers.features.code_tools.tool_set import CodeTools

__all__ = ["CodeTools"]
