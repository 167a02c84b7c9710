"""Approval as a policy of the agent, for tools that do not ask for it themselves."""

from __future__ import annotations

import difflib
from collections.abc import Callable, Collection, Mapping
from typing import Any
from weakref import WeakSet

from greenroom.handlers.checks import tool_names
from greenroom.handlers.effect import Effect
from greenroom.handlers.hooks import Proceed
from greenroom.handlers.models.request import ModelRequest
from greenroom.handlers.options import Options
from greenroom.handlers.tools.call import ToolCall
from greenroom.handlers.tools.reach import names_within
from greenroom.handlers.tools.tool import Policy
from greenroom.protocol.data import JsonObject
from greenroom.protocol.errors import UsageError
from greenroom.protocol.log import WARNING, log
from greenroom.protocol.names import depth_of

Rule = bool | Callable[[JsonObject], Any]


class ToolApproval:
    """Have a person approve tool calls, as `@tool(approval=...)` does. It never lifts a tool's own approval.

    A name that is no tool's raises `UsageError`. In a runtime's middleware it may be another agent's, so there it only
    warns, unless it is close to a tool's name. If two of these have a predicate for one tool, all its calls ask.

    Args:
        tools: The names of the tools to ask about, or a dict of name to a predicate on the arguments. By default, all.
        allow: The names of tools not to ask about, when `tools` is not given.
    """

    reads_history = False
    inherited = True

    def __init__(self, tools: Collection[str] | Mapping[str, Rule] | None = None, *, allow: Collection[str] = ()):
        if tools is not None and allow:
            raise UsageError("ToolApproval takes tools or allow, not both")
        self._others = tools is None
        self._rules: dict[str, Rule] = dict.fromkeys(tool_names("allow", allow), False)
        for name in tool_names("tools", () if tools is None else tools):
            self._rules[name] = Policy(approval=tools[name]).approval if isinstance(tools, Mapping) else True
        self._checked: WeakSet[Options] = WeakSet()
        self._matched: set[str] = set()
        """The names that some agent has been seen to have."""

    def __getstate__(self) -> dict[str, Any]:
        return {name: value for name, value in vars(self).items() if name != "_checked"}

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state, _checked=WeakSet())

    async def model(self, request: ModelRequest, proceed: Proceed) -> Any:
        await self._check_names(request.effect)
        return await proceed(request)

    async def tool(self, call: ToolCall, proceed: Proceed) -> Any:
        await self._check_names(call.effect)
        rule = self._rules.get(call.name, self._others)
        if rule is not False and rule is not call.needs_approval:
            # There is room for one predicate. Where two policies meet, asking satisfies both.
            call.needs_approval = True if call.needs_approval else rule
        return await proceed(call)

    async def _check_names(self, effect: Effect) -> None:
        """A misspelt name would let its tool run unasked. The names belong to the agent that was given this."""
        while (
            (parent := effect.turn.parent) and depth_of(effect.turn.agent) and self in parent.options.middleware.items
        ):
            effect = parent
        options = effect.turn.options if self in effect.turn.options.middleware.items else effect.options
        if options in self._checked or not self._rules:
            return
        names = await names_within(options, effect.turn)
        if names is None:
            return
        self._matched |= self._rules.keys() & names
        is_runtimes = self in options.runtime_middleware.items
        for name in sorted(self._rules.keys() - (self._matched if is_runtimes else names)):
            close = difflib.get_close_matches(name, names - self._rules.keys(), 1, 0.8)
            if close or not is_runtimes:
                hint = f"Did you mean {close[0]!r}?" if close else f"The tools are: {', '.join(sorted(names))}."
                raise UsageError(f"ToolApproval names {name!r}, but {effect.turn.agent!r} has no such tool. {hint}")
            if not self._checked:  # It may well be a tool of an agent that has not had a turn yet.
                log(WARNING, "the runtime's ToolApproval names a tool that no agent has had so far", tool=name)
        self._checked.add(options)
