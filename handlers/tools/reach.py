"""Every tool that an agent's work may come to call: its own, those inside code mode, and its children's."""

from __future__ import annotations

from greenroom.handlers.effect import TurnView
from greenroom.handlers.options import Options, ToolSource
from greenroom.handlers.tools.toolbox import sets_down


async def names_within(options: Options, turn: TurnView) -> set[str] | None:
    """Their names, or `None` if a tool set cannot be listed for now."""
    names: set[str] = set()
    found: dict[int, Options | ToolSource] = {id(options): options}
    waiting = [*found.values()]
    while waiting:
        holder = waiting.pop()
        inner: list[Options | ToolSource]
        if isinstance(holder, Options):
            inner = [holder.tools, *holder.children]
        else:
            tools = (await holder.gather(turn)).by_name
            if sets_down(holder.sets, turn):
                return None
            names.update(name for name, tool in tools.items() if tool.behind is None)
            inner = [each for tool in tools.values() for each in tool.reaches()]
        waiting += [each for each in inner if id(each) not in found]
        found.update((id(each), each) for each in inner)
    return names
