"""Figures about a runtime, worked out only when they are asked for."""

from __future__ import annotations

import time
from typing import TYPE_CHECKING

from greenroom.protocol.data import Record

if TYPE_CHECKING:
    from greenroom.actors.registry import Registry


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
    services = registry.services
    running = waiting = 0
    for driver in services.busy:
        running += driver.turn is not None
        waiting += len(driver.callers.arrivals) + (len(driver.journal.conversation.queue) if driver.journal else 0)
    return Stats(registry.count(), running, waiting, services.restarts, lag)
