"""The conversations that were used last, of those in memory. An index of the rest would cost every turn a write."""

from __future__ import annotations

import heapq
from collections.abc import Callable

from greenroom.actors.journal.conversation import Conversation
from greenroom.actors.runtime.listing import Summary, summarise
from greenroom.actors.runtime.registry import Registry


async def recent(registry: Registry, is_wanted: Callable[[str], bool], limit: int) -> list[Summary]:
    """The latest first. It runs on the loop, and wakes no agent."""
    times = {
        actor.name: time
        for actor in registry.actors()
        if (journal := getattr(actor, "journal", None)) and is_wanted(actor.name)
        if (time := _last_used(journal.conversation))
    }
    found = await summarise(registry, sorted(heapq.nlargest(limit, times, key=times.__getitem__)))
    return sorted(found, key=lambda each: -times[each.name])


def _last_used(conversation: Conversation) -> float:
    if conversation.turn is not None:
        return conversation.turn.request.time / 1000
    return conversation.last.timestamp if conversation.last else 0
