"""A runtime's agents, by name."""

from __future__ import annotations

import asyncio
import threading
from contextlib import suppress
from typing import TYPE_CHECKING
from weakref import WeakValueDictionary

from greenroom.actors import commands
from greenroom.actors.agent import AgentActor, Command
from greenroom.actors.journal.records import AGENTS
from greenroom.actors.mailbox import unregister
from greenroom.actors.services import Services
from greenroom.actors.sharing.sweeper import sweep
from greenroom.actors.stores.base import Store
from greenroom.handlers.concurrency.clock import Clock
from greenroom.handlers.concurrency.loop import Loop
from greenroom.handlers.concurrency.outcome import Outcome
from greenroom.handlers.delivery.subscribers import catch_up
from greenroom.handlers.options import Options
from greenroom.protocol.errors import AgentExists, AgentNotFound, AgentStopped, Error, StoreError
from greenroom.protocol.log import WARNING, log
from greenroom.protocol.names import check_name, check_own_name, kind_of

if TYPE_CHECKING:
    from greenroom.actors.features.schedules.scheduler import Scheduler

_SUBSCRIBER_SECONDS = 1
_STOPPED_AT_ONCE = 64


class Registry:
    """Its plain methods may be called from any thread, and its coroutines run on the loop."""

    def __init__(self, loop: Loop, store: Store, clock: Clock, threads: int) -> None:
        self.services = Services(loop, store, clock, threads, self)
        self._lock = threading.RLock()
        self._pinned: dict[str, AgentActor] = {}
        # An agent of a kind can be made again from its name and the store, so it goes once nothing refers to it.
        self._loose: WeakValueDictionary[str, AgentActor] = WeakValueDictionary()
        self._in_both: set[str] = set()
        self.kinds: dict[str, Options] = {}
        self._sweeper: asyncio.Task[None] | None = None
        self._scheduler: Scheduler | None = None
        self._closed: Outcome[None] | None = None

    @property
    def scheduler(self) -> Scheduler:
        """Imported and made on first use."""
        from greenroom.actors.features.schedules.scheduler import Scheduler

        with self._lock:
            self._scheduler = self._scheduler or Scheduler(self)
        return self._scheduler

    def spawn(self, name: str, options: Options) -> AgentActor:
        check_own_name(name)
        with self._lock:
            if self.running(name) is not None:
                raise AgentExists(f"an agent named {name!r} is running already; get it with get(), or stop it first")
            actor = self._pinned[name] = self._start(name, options)
        return actor

    def define(self, kind: str, options: Options) -> None:
        check_name(kind)
        with self._lock:
            self._check_open()
            if kind in self.kinds:
                raise AgentExists(f"the kind {kind!r} is defined already")
            self.kinds[kind] = options
        if self.services.store.durable:
            self.services.loop.soon(self._keep_sweeping)

    def running(self, name: str) -> AgentActor | None:
        return self._pinned.get(name) or self._loose.get(name)

    def options_of(self, name: str) -> Options | None:
        """The options that `find` would give an agent, without starting it."""
        with self._lock:
            actor = self.running(name)
            return self.kinds.get(kind_of(name)) if actor is None else actor.driver.options

    def find(self, name: str) -> AgentActor | None:
        """The agent of this name, if this runtime has its code. One of a defined kind is started if need be."""
        with self._lock:
            actor = self.running(name)
            if actor is None and (options := self.kinds.get(kind_of(name))):
                actor = self._start(name, options)
                (self._loose if self.services.store.durable else self._pinned)[name] = actor
        return actor

    def child(self, name: str, options: Options) -> AgentActor:
        """Start a child. Its parent stops it, so it may start while a closing runtime waits for that parent."""
        with self._lock:
            actor = self._pinned[name] = AgentActor(name, options, self)
        return actor

    def pin(self, actor: AgentActor) -> None:
        """Keep an agent that now has something that is not in the store, such as a subscriber."""
        if self._loose.get(actor.name) is actor:
            self._pinned[actor.name] = actor
            self._in_both.add(actor.name)

    def remove(self, actor: AgentActor) -> None:
        with self._lock:
            if self.running(actor.name) is actor:
                self._pinned.pop(actor.name, None)
                self._loose.pop(actor.name, None)
                self._in_both.discard(actor.name)
        if self._closed is None:
            unregister([actor])

    def actors(self) -> list[AgentActor]:
        with self._lock:
            return list({**self._loose, **self._pinned}.values())

    def names(self) -> list[str]:
        """The name of each agent that has an actor. Some come twice."""
        with self._lock:
            return [*self._pinned, *self._loose]

    def count(self) -> int:
        """How many agents have an actor."""
        with self._lock:
            return len(self._pinned) + len(self._loose) - len(self._in_both)

    def nudge(self, name: str, question_id: str | None = None, due: bytes | None = None) -> None:
        with suppress(AgentStopped):
            if actor := self.find(name):
                actor._post(Command(commands.wake, (question_id, due)))

    async def load(self, name: str) -> AgentActor:
        """An agent that is only in the store. Without its code, it can be read and answered but not run."""
        self._check_open()
        store = self.services.store
        if not store.durable or await store.get(AGENTS, name.encode(errors="replace")) is None:
            raise AgentNotFound(f"there is no agent named {name!r:.200}")
        return self.find(name) or self.without_code(name)

    def without_code(self, name: str) -> AgentActor:
        actor = AgentActor(name, Options(), self)
        actor.driver.has_code = False
        return actor

    def close(self, drain: float) -> Outcome[None]:
        with self._lock:
            if self._closed is None:
                self._closed = self.services.loop.start(self._close(drain))
            return self._closed

    def _check_open(self) -> None:
        if self._closed is not None:
            raise AgentStopped("the runtime is closed")

    def _start(self, name: str, options: Options) -> AgentActor:
        self._check_open()
        actor = AgentActor(name, options, self)
        if self.services.store.durable:
            if self._sweeper is None:
                self.services.loop.soon(self._keep_sweeping)
            actor._post(Command(commands.wake, ()))
        # With no sweeper, this is also how a name that was stopped gets the timers of its schedules back.
        if "schedules" in options.given or (self._scheduler and not self.services.store.durable):
            self.services.loop.soon(self.scheduler.declare, name, options, self.services.clock.now())
        return actor

    def _keep_sweeping(self) -> None:
        if self._sweeper is None and self._closed is None:
            self._sweeper = asyncio.create_task(sweep(self))

    async def _close(self, drain: float) -> None:
        services = self.services
        if self._scheduler is not None:
            await self._scheduler.close()
        await services.drain(drain)
        if self._sweeper is not None:
            self._sweeper.cancel()
        actors = self.actors()
        reason = AgentStopped("the runtime is closed")
        await self._stop_all(actors, reason)
        unregister(actors)
        outlets = {outlet: None for actor in actors for outlet in actor.driver.outlets()}
        await catch_up([*outlets | dict.fromkeys(services.subscribers.outlets())], _SUBSCRIBER_SECONDS, insist=True)
        for result in await asyncio.gather(*(close() for close in services.closers.values()), return_exceptions=True):
            if isinstance(result, BaseException):
                log(WARNING, "closing failed", exc_info=result)
        with suppress(StoreError):
            await services.leases.retire()
        await services.store.close()
        await services.engines.close()
        services.threads.close()

    async def _stop_all(self, actors: list[AgentActor], reason: Error) -> None:
        """Those at work stop together, so that none sees another fail. A task for every idle one at once is slow."""
        working, idle = [], []
        for actor in actors:
            actor._refuse(reason)
            driver = actor.driver
            if driver in self.services.busy or driver.callers or not actor._inbox.empty():
                working.append(actor)
            else:
                driver.stopping = driver.stopping or reason
                idle.append(actor)
        groups = [idle[start : start + _STOPPED_AT_ONCE] for start in range(0, len(idle), _STOPPED_AT_ONCE)]
        for group in (working, *groups):
            for stopped in [actor._stop_because(reason) for actor in group]:
                await stopped
