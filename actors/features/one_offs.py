"""Conversations that last for one request, and are then erased."""

from __future__ import annotations

import asyncio
from collections.abc import Coroutine, Sequence
from contextlib import suppress
from typing import Any

from greenroom.actors.agent.address import AgentAddress
from greenroom.actors.features.branches.deletion import delete
from greenroom.actors.journal.records import AGENTS, OPEN
from greenroom.actors.runtime.registry import Registry
from greenroom.handlers.concurrency.outcome import Outcome
from greenroom.handlers.options import Options
from greenroom.handlers.services import Memories
from greenroom.protocol.conversation.messages import Message
from greenroom.protocol.data import new_id
from greenroom.protocol.errors import Error
from greenroom.protocol.log import WARNING, log
from greenroom.protocol.names import depth_of

PREFIX = "~once/"
"""No kind has such names, so they belong to no tenant and no restart goes on with them."""

_SWEEP_SECONDS = 600


class OneOffs:
    def __init__(self, registry: Registry) -> None:
        self._registry = registry
        self._erasing: set[Outcome[None]] = set()
        self._next_sweep = 0.0

    def start(self, options: Options, history: Sequence[Message]) -> AgentAddress:
        """An agent that has these options and has heard this much. Give it to `erase_after`."""
        options = options.replace(history=(*options.history, *history))
        self.sweep()
        return self._registry.spawn(f"{PREFIX}{self._registry.ports.clock.now():012.0f}.{new_id()}", options)

    def erase_after(self, actor: AgentAddress, outcome: Outcome[Any] | None) -> None:
        """Erase it when its turn stops, or with `None`, now, whether or not its client is still there."""
        self._in_background(self._erase_after(actor, outcome))

    def sweep(self) -> None:
        """Now and then, erase those that a killed process left behind."""
        ports = self._registry.ports
        if ports.store.durable and (now := ports.clock.now()) >= self._next_sweep:
            self._next_sweep = now + _SWEEP_SECONDS
            self._in_background(self._erase_older(now - _SWEEP_SECONDS))

    async def close(self) -> None:
        """Wait until all are erased."""
        await asyncio.gather(*(outcome.wait() for outcome in list(self._erasing)))

    def _in_background(self, work: Coroutine[Any, Any, None]) -> None:
        async def logged() -> None:
            try:
                await work
            except Error as error:
                log(WARNING, "a one-off conversation was not erased", error=str(error))

        outcome = self._registry.ports.loop.start(logged())
        self._erasing.add(outcome)
        outcome.when_done(self._erasing.discard)

    async def _erase_after(self, actor: AgentAddress, outcome: Outcome[Any] | None) -> None:
        if outcome is not None:
            with suppress(Exception):  # Its client is told.
                await outcome
        await self._erase(actor)

    async def _erase(self, actor: AgentAddress) -> None:
        """With its whole namespace, as the name is never used again. To scrub the store after each would be slow."""
        await self._registry.ports.service(Memories).discard(actor.name)
        await delete(actor, scrub=False)

    async def _erase_older(self, time: float) -> None:
        registry = self._registry
        store, leases = registry.ports.store, registry.ports.leases
        for key, _ in await store.scan(AGENTS, PREFIX.encode(), f"{PREFIX}{time:012.0f}".encode()):
            name, owner = key.decode(), await store.get(OPEN, key)
            if not (depth_of(name) or registry.running(name) or (owner and await leases.is_another_alive(owner))):
                await self._erase(registry.without_code(name))
