"""A runtime's agents, by name."""

from __future__ import annotations

import asyncio
import threading
from collections.abc import Mapping
from contextlib import suppress
from typing import cast
from weakref import WeakValueDictionary

from greenroom.actors.agent.actor import AgentActor
from greenroom.actors.agent.address import AgentAddress
from greenroom.actors.agent.mailbox import unregister
from greenroom.actors.agent.messages import Poke
from greenroom.actors.journal.erasure import finish_erasing
from greenroom.actors.journal.records import AGENTS
from greenroom.actors.runtime.ports import Ports
from greenroom.actors.sharing.sweeper import sweep
from greenroom.actors.stores.base import Change, Conflict, Row, Store
from greenroom.handlers.concurrency.clock import Clock
from greenroom.handlers.concurrency.loop import Loop
from greenroom.handlers.concurrency.outcome import Outcome
from greenroom.handlers.configuring import fold
from greenroom.handlers.delivery.outlet import Outlet
from greenroom.handlers.delivery.subscribers import catch_up
from greenroom.handlers.options import Options
from greenroom.protocol.errors import AgentExists, AgentNotFound, AgentStopped
from greenroom.protocol.log import WARNING, log
from greenroom.protocol.names import check_name, check_own_name, depth_of, kind_of

_SUBSCRIBER_SECONDS = 1
_POKE = Poke()
_NO_PARENT = {(AGENTS, b""): b""}
"""No store has this row, so only a parent can start a child."""


class Registry:
    """Its plain methods may be called from any thread, and its coroutines run on the loop."""

    runs_turns = True
    """False where others run them on its behalf, and pass it their events."""

    def __init__(self, loop: Loop, store: Store, clock: Clock, threads: int) -> None:
        self.ports = Ports(loop, store, clock, threads, self)
        self._lock = threading.RLock()
        self._pinned: dict[str, AgentAddress] = {}
        # An agent of a kind can be made again from its name and the store, so it goes once nothing refers to it.
        self._loose: WeakValueDictionary[str, AgentAddress] = WeakValueDictionary()
        self._in_both: set[str] = set()
        self._fences: dict[str, Mapping[Row, bytes | None]] = {}
        """For each running child, the rows that show that it is still wanted."""
        self.kinds: dict[str, Options] = {}
        self._sweeper: asyncio.Task[None] | None = None
        self._closed: Outcome[None] | None = None

    @staticmethod
    def of(actor: AgentAddress) -> Registry:
        return cast(Registry, actor.ports.directory)

    @property
    def is_closed(self) -> bool:
        return self._closed is not None

    def spawn(self, name: str, options: Options) -> AgentAddress:
        check_own_name(name)
        with self._lock:
            if self.running(name) is not None:
                raise AgentExists(f"an agent named {name!r} is running already; get it with get(), or stop it first")
            actor = self._pinned[name] = self._start(name, options)
        return actor

    def define(self, kind: str, options: Options) -> None:
        check_name(kind)
        with self._lock:
            self.check_open()
            if kind in self.kinds:
                raise AgentExists(f"the kind {kind!r} is defined already")
            self.kinds[kind] = options
        if self.ports.store.durable:
            self.ports.loop.soon(self._keep_sweeping)

    def running(self, name: str) -> AgentAddress | None:
        return self._pinned.get(name) or self._loose.get(name)

    def options_of(self, name: str) -> Options | None:
        """The options that `find` would give an agent, without starting it."""
        with self._lock:
            actor = self.running(name)
            return self.kinds.get(kind_of(name)) if actor is None else actor.options

    def find(self, name: str) -> AgentAddress | None:
        """The agent of this name, if this runtime has its code. One of a defined kind is started if need be."""
        with self._lock:
            actor = self.running(name)
            if actor is None and (options := self.kinds.get(kind_of(name))):
                actor = self._start(name, options, wakes=False)
                (self._loose if self.ports.store.durable else self._pinned)[name] = actor
        return actor

    def child(self, name: str, options: Options, fence: Mapping[Row, bytes | None]) -> AgentActor:
        """Start a child. Its parent stops it, so it may start while a closing runtime waits for that parent."""
        with self._lock:
            actor = self._pinned[name] = AgentActor(name, options, self.ports)
            self._fences[name] = fence
        return actor

    async def create(self, name: str, change: Change) -> None:
        """Commit a journal's first change.

        A child's may arrive after its parent was deleted, or after another runtime has run and erased the same child.
        """
        store = self.ports.store
        fence = self._fences.get(name, _NO_PARENT) if depth_of(name) else {}
        change.expect = {**(change.expect or {}), **fence}
        try:
            await store.commit(change)
        except Conflict:
            if any([await store.get(*row) != value for row, value in fence.items()]):
                raise AgentStopped(f"{name!r} was stopped with its parent's turn") from None
            await finish_erasing(store, name, self.ports.hooks.on_erase)
            raise

    def pin(self, actor: AgentAddress) -> None:
        """Keep an agent that now has something that is not in the store, such as a subscriber."""
        if self._loose.get(actor.name) is actor:
            self._pinned[actor.name] = actor
            self._in_both.add(actor.name)

    def remove(self, actor: AgentAddress) -> None:
        with self._lock:
            if self.running(actor.name) is actor:
                self._pinned.pop(actor.name, None)
                self._loose.pop(actor.name, None)
                self._in_both.discard(actor.name)
                self._fences.pop(actor.name, None)
        if self._closed is None:
            unregister([actor])
            self.ports.audience.tell_of_change(actor.name)  # It may have been erased.

    def actors(self) -> list[AgentAddress]:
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

    def tell(self, name: str, message: object) -> None:
        """Pass news from the store or a timer to an agent, if this runtime has its code."""
        with suppress(AgentStopped):
            if actor := self.find(name) if self.ports.store.durable else self.running(name):
                actor.send(message)

    async def load(self, name: str) -> AgentAddress:
        """An agent that is only in the store. Without its code, it can be read and answered but not run."""
        self.check_open()
        store = self.ports.store
        if not store.durable or await store.get(AGENTS, name.encode(errors="replace")) is None:
            raise AgentNotFound(f"there is no agent named {name!r:.200}")
        return self.find(name) or self.without_code(name)

    def without_code(self, name: str) -> AgentActor:
        return AgentActor(name, fold({}), self.ports, can_run=False)

    async def subscribe(self, outlet: Outlet) -> None:
        self.ports.subscribers.add(outlet)
        self.resubscribe()

    async def unsubscribe(self, subscriber: object) -> None:
        self.ports.subscribers.remove(subscriber)
        self.resubscribe()

    def resubscribe(self) -> None:
        """Have a change to the runtime's subscribers reach the turns that are running. Call it on the loop."""
        self.ports.resubscribe()

    def busy(self) -> list[AgentActor]:
        return list(self.ports.activity.busy)

    def close(self, drain: float) -> Outcome[None]:
        with self._lock:
            if self._closed is None:
                self._closed = self.ports.loop.start(self._close(drain))
            return self._closed

    def check_open(self) -> None:
        self.ports.loop.check_usable()
        if self._closed is not None:
            raise AgentStopped("the runtime is closed")

    def _start(self, name: str, options: Options, wakes: bool = True) -> AgentAddress:
        """An agent that is spawned looks for its open turn at once. The sweeper does that for all those of a kind."""
        self.check_open()
        actor, ports = AgentActor(name, options, self.ports), self.ports
        if ports.store.durable:
            if self._sweeper is None:
                ports.loop.soon(self._keep_sweeping)
            if wakes:
                actor.send(_POKE)
        for hook in ports.hooks.on_options:
            hook(name, options, None)
        return actor

    def _keep_sweeping(self) -> None:
        if self._sweeper is None and self._closed is None:
            self._sweeper = asyncio.create_task(sweep(self, self.ports))

    async def _close(self, drain: float) -> None:
        ports = self.ports
        ports.hurry(drain)
        for hook in ports.hooks.before_close:
            await hook()
        await ports.activity.drain(drain)
        if self._sweeper is not None:
            self._sweeper.cancel()
        actors, reason = self.actors(), AgentStopped("the runtime is closed")
        # All their turns stop before any task runs, so none sees another fail.
        for stopped in [actor.stop_because(reason) for actor in actors]:
            if not stopped.done:
                await stopped
        unregister(actors)
        outlets = {outlet: None for actor in actors for outlet in actor.publisher.outlets(actor.options)}
        await catch_up([*outlets | dict.fromkeys(ports.subscribers.outlets())], _SUBSCRIBER_SECONDS, insist=True)
        for result in await asyncio.gather(*(close() for close in ports.closers.values()), return_exceptions=True):
            if isinstance(result, BaseException):
                log(WARNING, "closing failed", exc_info=result)
        await ports.leave_store()
        await ports.engines.close()
        ports.threads.close()
