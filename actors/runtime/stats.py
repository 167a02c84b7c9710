"""Figures about a runtime, worked out only when they are asked for."""

from __future__ import annotations

import time

from greenroom.actors.runtime.registry import Registry
from greenroom.protocol.data import Record


class Stats(Record, frozen=True):
    """How busy a runtime is, in this process."""

    agents: int
    """Agents that have an actor now, idle ones included."""
    running_turns: int
    mailbox_depth: int
    """Messages that wait for a working agent to get to them."""
    restarts: int
    """Times that a crashed agent has been rebuilt since the runtime started."""
    loop_lag: float
    """The seconds that the request for these figures waited for the event loop."""


async def measure(registry: Registry, asked_at: float) -> Stats:
    """It runs on the loop, and looks only at the agents that are working."""
    lag = time.perf_counter() - asked_at
    busy = registry.busy()
    running, waiting = sum(actor.turn is not None for actor in busy), sum(actor.queued for actor in busy)
    return Stats(registry.count(), running, waiting, registry.ports.activity.restarts, lag)
