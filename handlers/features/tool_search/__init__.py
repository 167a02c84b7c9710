"""Many tools behind two: the model looks a tool up when it needs one."""

from __future__ import annotations

from collections.abc import Sequence

from greenroom.handlers.concurrency.calling import on_thread
from greenroom.handlers.effect import Effect, TurnView
from greenroom.handlers.features.tool_search.catalogue import Catalogue
from greenroom.handlers.schema import Schema
from greenroom.handlers.tools.tool import Policy, Tool
from greenroom.handlers.tools.toolbox import Toolbox, Tools, ToolSet, to_toolbox
from greenroom.protocol.data import JsonObject
from greenroom.protocol.errors import ToolError, UsageError

_USUAL_RESULTS = 5
_SEARCH = Schema(
    {
        "type": "object",
        "properties": {
            "query": {"type": "string", "maxLength": 1000, "description": "Words for what the tool does, or its name."},
            "limit": {"type": "integer", "minimum": 1, "maximum": 50, "default": _USUAL_RESULTS},
        },
        "required": ["query"],
        "additionalProperties": False,
    },
    "search_tools",
)
_CALL = Schema(
    {
        "type": "object",
        "properties": {"name": {"type": "string"}, "arguments": {"type": "object", "additionalProperties": True}},
        "required": ["name"],
        "additionalProperties": False,
    },
    "call_tool",
)


class ToolSearch(ToolSet):
    """A tool set for many tools. The model finds them with `search_tools(query)`, and runs them with `call_tool`.

    Args:
        tools: The tools and tool sets to search, given like an agent's `tools`.
    """

    def __init__(self, tools: object) -> None:
        self._toolbox = to_toolbox(tools)
        if self._toolbox.own.hosted:
            raise UsageError("a provider runs its own tools, so give them to the agent, and not to ToolSearch")
        if any(isinstance(each, ToolSearch) for each in self._toolbox.sets):
            raise UsageError("a ToolSearch cannot hold another; give all the tools to one")
        self._catalogue = Catalogue()

    def __reduce__(self) -> tuple[type[ToolSearch], tuple[Toolbox]]:
        return type(self), (self._toolbox,)

    async def tools(self, turn: TurnView) -> Sequence[Tool]:
        """The same two specs, whatever is behind them, so that a provider's cache holds."""
        inner = await self._toolbox.gather(turn)
        return [_SearchTools(self._catalogue, inner), _CallTool(self._toolbox, inner)]

    def instructions(self, turn: TurnView) -> str:
        """Those of the tool sets inside."""
        return "\n\n".join(filter(None, (each.instructions(turn) for each in self._toolbox.sets)))

    def fixed_tools(self) -> Sequence[Tool]:
        """Those inside."""
        return self._toolbox.fixed_tools()

    def is_down(self, turn: TurnView) -> bool:
        """Whether any tool set inside is."""
        return any(each.is_down(turn) for each in self._toolbox.sets)

    async def wait_until_up(self, turn: TurnView) -> None:
        """Wait for each tool set inside that is down."""
        for each in self._toolbox.sets:
            if each.is_down(turn):
                await each.wait_until_up(turn)


class _SearchTools(Tool):
    stays_inside = True

    def __init__(self, catalogue: Catalogue, inner: Tools) -> None:
        about = "You have more tools than are listed. Search them by keywords, to get their names and parameters."
        super().__init__("search_tools", about, _SEARCH, Policy())
        self._catalogue, self._specs = catalogue, inner.specs

    async def run(self, effect: Effect, arguments: JsonObject) -> list[JsonObject]:
        limit = int(arguments.get("limit", _USUAL_RESULTS))
        return await on_thread(self._catalogue.search, self._specs, arguments["query"], limit)


class _CallTool(Tool):
    stays_inside = True

    def __init__(self, toolbox: Toolbox, inner: Tools) -> None:
        about = "Call a tool that search_tools has found, by its name, with arguments that match its parameters."
        super().__init__("call_tool", about, _CALL, Policy())
        self.behind = inner.by_name
        self._toolbox = toolbox

    def reaches(self) -> Sequence[Toolbox]:
        return [self._toolbox]

    async def run(self, effect: Effect, arguments: JsonObject) -> object:
        """A call that names a tool has become a call of that tool, and never comes here."""
        raise ToolError(f"There is no tool named {arguments['name']!r:.100}. Find one with search_tools.")
