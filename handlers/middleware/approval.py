"""Approval as a policy of the agent, for tools that do not ask for it themselves."""

from __future__ import annotations

from collections.abc import Callable, Collection, Mapping
from typing import Any

from greenroom.handlers.checks import tool_names
from greenroom.handlers.hooks import Proceed
from greenroom.handlers.tools.call import ToolCall
from greenroom.handlers.tools.tool import Policy
from greenroom.protocol.data import JsonObject
from greenroom.protocol.errors import UsageError

Rule = bool | Callable[[JsonObject], Any]


class ToolApproval:
    """Have a person approve tool calls, as `@tool(approval=...)` does. It never lifts a tool's own approval.

    Args:
        tools: The names of the tools to ask about, or a dict of name to a predicate on the arguments. By default, all.
        allow: The names of tools not to ask about, when `tools` is not given.
    """

    inherited = True

    def __init__(self, tools: Collection[str] | Mapping[str, Rule] | None = None, *, allow: Collection[str] = ()):
        if tools is not None and allow:
            raise UsageError("ToolApproval takes tools or allow, not both")
        self._others = tools is None
        self._rules: dict[str, Rule] = dict.fromkeys(tool_names("allow", allow), False)
        for name in tool_names("tools", () if tools is None else tools):
            self._rules[name] = Policy(approval=tools[name]).approval if isinstance(tools, Mapping) else True

    async def tool(self, call: ToolCall, proceed: Proceed) -> Any:
        rule = self._rules.get(call.name, self._others)
        if rule is not False and rule is not call.needs_approval:
            # There is room for one predicate. Where two policies meet, asking satisfies both.
            call.needs_approval = True if call.needs_approval else rule
        return await proceed(call)
