"""Looking at what an agent has done, and at its graph."""

from __future__ import annotations

from typing import TYPE_CHECKING

from greenroom.agent.handle import Handle
from greenroom.faces import blocking
from greenroom.protocol.data import JsonObject
from greenroom.protocol.errors import UsageError
from greenroom.protocol.names import check_name

if TYPE_CHECKING:
    from greenroom.actors.features.timeline.spans import TimedTurn


class AsyncTimeline(Handle):
    async def timeline(self, limit: int = 20) -> list[TimedTurn]:
        """The last `limit` turns, oldest first, each with the time, tokens and cost of its calls and nodes."""
        from greenroom.actors.features.timeline.timeline import timeline

        if type(limit) is not int or not 0 < limit < 2**31:
            raise UsageError(f"limit is a number of turns, 1 or more; got {limit!r:.40}")
        return await self._actor.perform(timeline, limit)

    async def prompt(self, span_id: str) -> JsonObject:
        """What a model call of the timeline was sent, after any middleware: its `system`, `messages` and `tools`.

        If the store lacks any of these, it is `None`, and `missing` lists it.
        """
        from greenroom.actors.features.timeline.timeline import prompt_and_reply

        prompt, _ = await self._actor.perform(prompt_and_reply, check_name(span_id, "a span's id"))
        return prompt

    async def graph(self) -> JsonObject | None:
        """The `nodes` and `edges` of the agent's graph, or `None` if it has no graph."""
        from greenroom.actors.features.timeline.outline import outline

        return outline(self._actor.options)


class TimelineCalls(Handle):
    timeline = blocking(AsyncTimeline.timeline)
    prompt = blocking(AsyncTimeline.prompt)
    graph = blocking(AsyncTimeline.graph)
