"""What all the agents of one runtime share."""

from __future__ import annotations

import asyncio
from collections import OrderedDict
from collections.abc import Awaitable, Callable
from contextlib import suppress
from functools import cached_property
from typing import TYPE_CHECKING
from weakref import WeakValueDictionary

from greenroom.actors.journal.scripts import Scripts
from greenroom.actors.sharing.leases import Leases
from greenroom.actors.stores.base import Store
from greenroom.handlers.concurrency.clock import Clock
from greenroom.handlers.concurrency.loop import Loop
from greenroom.handlers.concurrency.threads import Threads
from greenroom.handlers.delivery.outlet import Outlet
from greenroom.handlers.delivery.subscriptions import Subscriptions
from greenroom.jsruntime import Engines

if TYPE_CHECKING:
    from greenroom.actors.features.memory.namespaces import Namespaces
    from greenroom.actors.registry import Registry
    from greenroom.actors.turns.asking import Nudges
    from greenroom.actors.turns.driver import Driver

_MAX_AWAKE = 1024


class Services:
    def __init__(self, loop: Loop, store: Store, clock: Clock, threads: int, registry: Registry) -> None:
        self.loop = loop
        self.store = store
        self.clock = clock
        self.registry = registry
        self.threads = Threads(threads, "greenroom-worker")
        self.engines = Engines()
        self.leases = Leases(store)
        self.scripts = Scripts(store)
        self.subscribers = Subscriptions()
        """Those who receive every agent's events."""
        self.closers: dict[object, Callable[[], Awaitable[None]]] = {}
        """What to await when the runtime closes, by owner."""
        self.nudges: WeakValueDictionary[str, Nudges] = WeakValueDictionary()
        """By the name of the agent that takes the answers. Its running turns hold each."""
        self.restarts = 0
        self.busy: set[Driver] = set()
        self._awake: OrderedDict[Driver, None] = OrderedDict()

    async def subscribe(self, outlet: Outlet) -> None:
        self.subscribers.add(outlet)
        self.refresh_sinks()

    async def unsubscribe(self, target: object) -> None:
        self.subscribers.remove(target)
        self.refresh_sinks()

    def refresh_sinks(self) -> None:
        """Have a change to `subscribers` reach the turns that are running."""
        for driver in self.busy:
            if turn := driver.turn:
                turn.sinks = driver.sinks(turn.id)

    @cached_property
    def memory(self) -> Namespaces:
        from greenroom.actors.features.memory.namespaces import Namespaces

        return Namespaces(self.store, self.loop, self.clock, self.threads)

    async def drain(self, seconds: float) -> None:
        """Wait, for at most this long, until no agent is at work."""
        with suppress(TimeoutError):
            async with asyncio.timeout(seconds):
                while seconds and self.busy:
                    await asyncio.sleep(0.01)

    def rest(self, driver: Driver) -> None:
        """An agent has become idle. Past a fixed number of those, the least recently used goes to sleep."""
        self.busy.discard(driver)
        self._awake[driver] = None
        self._awake.move_to_end(driver)
        if len(self._awake) > _MAX_AWAKE:
            self._awake.popitem(last=False)[0].sleep()

    def forget(self, driver: Driver) -> None:
        self.busy.discard(driver)
        self._awake.pop(driver, None)
