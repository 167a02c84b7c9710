"""Looking at what an agent has done, and at its graph."""

from __future__ import annotations

from typing import TYPE_CHECKING

from greenroom.agent.handle import Handle
from greenroom.faces import blocking
from greenroom.protocol.data import JsonObject
from greenroom.protocol.errors import UsageError

if TYPE_CHECKING:
    from greenroom.actors.insight.spans import TimedTurn


class AsyncInsight(Handle):
    async def timeline(self, limit: int = 20) -> list[TimedTurn]:
        """The last `limit` turns, oldest first, each with the time, tokens and cost of its calls and nodes."""
        from greenroom.actors.insight.timeline import timeline

        if type(limit) is not int or not 0 < limit < 2**31:
            raise UsageError(f"limit is a number of turns, 1 or more; got {limit!r:.40}")
        turns: list[TimedTurn] = await self._actor.command(timeline, limit)
        return turns

    async def graph(self) -> JsonObject | None:
        """The `nodes` and `edges` of the agent's graph, or `None` if it has no graph."""
        from greenroom.actors.insight.outline import outline

        found: JsonObject | None = await self._actor.command(outline)
        return found


class Insight(Handle):
    timeline = blocking(AsyncInsight.timeline)
    graph = blocking(AsyncInsight.graph)
