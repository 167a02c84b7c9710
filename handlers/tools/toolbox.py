"""An agent's tools."""

from __future__ import annotations

import asyncio
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from copy import copy
from functools import cache, cached_property
from itertools import count
from typing import Any
from weakref import WeakValueDictionary

from greenroom.handlers.effect import TurnView
from greenroom.handlers.options import expect
from greenroom.handlers.tools.clipping import read_result
from greenroom.handlers.tools.hosted import HostedTool
from greenroom.handlers.tools.tool import FunctionTool, Tool
from greenroom.protocol.data import JsonObject, encode
from greenroom.protocol.errors import Error, UsageError


class ToolSet(ABC):
    """Tools that come as a group, and may not be known until they are needed."""

    @abstractmethod
    async def tools(self, turn: Any) -> Sequence[Tool | Callable[..., Any]]:
        """Its functions, as they are now. This is asked before every model call and tool call, so keep it quick."""

    def instructions(self, turn: TurnView) -> str:
        """Text to add to the system prompt."""
        return ""

    def fixed_tools(self) -> Iterable[Tool]:
        """Those that a model can call and that are known without a turn."""
        return ()

    def is_down(self, turn: TurnView) -> bool:
        """Whether its tools are unknown for now, because their source cannot be reached."""
        return False

    async def wait_until_up(self, turn: TurnView) -> None:  # noqa: B027
        """Give a source that is down a while to come back, or raise `ToolError`."""


@contextmanager
def blaming(tool_set: ToolSet) -> Iterator[None]:
    """Around a call of a tool set's method. That is the application's code, so it may fail only this turn."""
    try:
        yield
    except (Exception, SystemExit, asyncio.CancelledError) as error:
        if isinstance(error, Error) or ((task := asyncio.current_task()) and task.cancelling()):
            raise
        raise UsageError(f"the tool set {type(tool_set).__name__} raised {type(error).__name__}") from error


def sets_down(sets: Iterable[ToolSet], turn: TurnView) -> list[ToolSet]:
    down = []
    for tool_set in sets:
        with blaming(tool_set):
            down += [tool_set] if tool_set.is_down(turn) else []
    return down


_Item = Tool | ToolSet | HostedTool


class Tools:
    """The tools that one call can see."""

    def __init__(self, tools: Iterable[Tool], instructions: str = "", hosted: Iterable[JsonObject] = ()) -> None:
        self.by_name: dict[str, Tool] = {}
        for tool in tools:
            if self.by_name.setdefault(tool.name, tool) is not tool:
                raise UsageError(f"two tools are named {tool.name!r}; rename one with tools={{'name': function}}")
        self.specs = [tool.spec for tool in self.by_name.values()]
        self.offered = self.specs
        """What a model is told of: the specs, and then that of `read_result` if it is here."""
        self.instructions = instructions
        self.hosted = list(hosted)
        """The specs of the tools that the provider runs itself."""

    def find(self, name: str) -> Tool | None:
        """The tool of this name, even if it is behind another."""
        if (tool := self.by_name.get(name)) is not None:
            return tool
        return next((each.behind[name] for each in self.by_name.values() if each.behind and name in each.behind), None)

    def resolve(self, name: str, arguments: JsonObject) -> tuple[Tool | None, JsonObject, bool]:
        """The tool that a call is meant for, its arguments, and whether the call goes through another tool."""
        tool = self.find(name)
        if tool is not None and tool.behind:
            wanted: JsonObject = {"arguments": {}} | tool.schema.read_json_text(arguments)
            match wanted:
                case {"name": str(inner), "arguments": dict(given)} if inner in tool.behind and len(wanted) == 2:
                    return tool.behind[inner], given, True
        return tool, arguments, False

    @cached_property
    def offered_json(self) -> bytes:
        return encode(self.offered)

    def complete(self, turn: TurnView) -> Tools:
        """With `read_result`, if a result may be clipped. Adding it only once one is would void a provider's cache."""
        may_clip = self.specs and turn.options.limits.tool_result_chars is not None
        return self._with_reader if may_clip or turn.history.has_clipped else self

    @cached_property
    def _with_reader(self) -> Tools:
        reader, tools = _reader(), Tools(self.by_name.values(), self.instructions, self.hosted)
        if tools.by_name.setdefault(reader.name, reader) is reader:
            tools.offered = [*tools.specs, reader.spec]
        return tools


@cache
def _reader() -> Tool:
    return FunctionTool(read_result)


class Toolbox:
    """What was given as `tools`."""

    def __init__(self, entries: Sequence[tuple[str | None, Any]], ready: Sequence[_Item] = ()) -> None:
        """`ready` is what the first entries have already been made into."""
        self.entries: Sequence[tuple[str | None, Any]] = entries
        self._items = [*ready, *(_to_item(item, name) for name, item in entries[len(ready) :])]
        hosted = (item.spec for item in self._items if isinstance(item, HostedTool))
        self.own = Tools((item for item in self._items if isinstance(item, Tool)), hosted=hosted)
        self.sets = [item for item in self._items if isinstance(item, ToolSet)]

    async def gather(self, turn: TurnView) -> Tools:
        """The user's own tools, then those of each set, then the runtime's."""
        if not self.sets:
            return self.own.complete(turn)
        tools = list(self.own.by_name.values())
        instructions = []
        for tool_set in self.sets:
            with blaming(tool_set):
                tools += (each if isinstance(each, Tool) else _to_tool(each) for each in await tool_set.tools(turn))
                instructions.append(
                    expect("a tool set's instructions", tool_set.instructions(turn), str | None, "text")
                )
        return Tools(_without_clashes(tools), "\n\n".join(filter(None, instructions)), self.own.hosted).complete(turn)

    def fixed_tools(self) -> list[Tool]:
        return [*self.own.by_name.values(), *(tool for each in self.sets for tool in each.fixed_tools())]

    def plus(self, other: Toolbox) -> Toolbox:
        return Toolbox([*self.entries, *other.entries], self._items)

    def minus(self, unwanted: Iterable[object]) -> Toolbox:
        """Without some tools, each given by name or as it was added."""
        kept = list(zip(self.entries, self._items, strict=True))
        for target in unwanted:
            before = len(kept)
            kept = [(entry, item) for entry, item in kept if target not in (entry[1], getattr(item, "name", entry[1]))]
            if len(kept) == before:
                raise UsageError(f"the agent has no tool {target!r:.80}")
        return Toolbox([entry for entry, _ in kept], [item for _, item in kept])


def _without_clashes(tools: list[Tool]) -> list[Tool]:
    """A tool that yields its name to another becomes `name_2`, or the next such name that is free."""
    names = {tool.name for tool in tools}
    if len(names) == len(tools):
        return tools
    taken = {tool.name for tool in tools if not tool.yields_name}
    unique = []
    for tool in dict.fromkeys(tools):
        if tool.yields_name and tool.name in taken:
            name = next(name for number in count(2) if (name := f"{tool.name[:58]}_{number}") not in names)
            names.add(name)
            tool = copy(tool)
            tool.name, tool.spec = name, tool.spec | {"name": name}
        taken.add(tool.name)
        unique.append(tool)
    return unique


def _to_tool(given: object) -> Tool:
    if not isinstance(item := _to_item(given, None), Tool):
        raise UsageError(f"a tool set's tools are functions or agents; got {given!r:.80}")
    return item


def _to_item(given: Any, name: str | None) -> _Item:
    if isinstance(given, list | tuple):
        raise UsageError("tools has a list inside it; unpack that list, as in tools=[first, *others]")
    if isinstance(given, type) and issubclass(given, ToolSet):
        raise UsageError(f"tools has the class {given.__name__}; give an instance, {given.__name__}(...)")
    if hasattr(type(given), "as_tool"):
        given = given.as_tool(**({"name": name} if name else {}))
    return given if isinstance(given, _Item) else FunctionTool(given, name)


# Agents that are given the same functions share a toolbox. It holds the functions, so their ids stay theirs.
_shared: WeakValueDictionary[tuple[object, ...], Toolbox] = WeakValueDictionary()


def to_toolbox(tools: object) -> Toolbox:
    entries: list[tuple[str | None, Any]]
    if isinstance(tools, Toolbox):
        return tools
    if isinstance(tools, list | tuple):
        entries = [(None, item) for item in tools]
    elif isinstance(tools, Mapping):
        entries = list(tools.items())
    else:
        raise UsageError(
            f"tools is a list of functions and tool sets, or a dict of name to function; got {tools!r:.80}"
        )
    key = tuple((name, id(item)) for name, item in entries)
    toolbox = _shared.get(key)
    if toolbox is None:
        toolbox = _shared[key] = Toolbox(entries)
    return toolbox
