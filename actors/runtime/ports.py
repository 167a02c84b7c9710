"""All that an actor can reach outside itself: tasks, timers, the store, script contexts and other agents."""

from __future__ import annotations

import asyncio
from collections.abc import Awaitable, Callable, Coroutine, Sequence
from contextlib import suppress
from contextvars import Context
from dataclasses import dataclass, field
from functools import partial
from typing import Any, Protocol, TypeVar
from weakref import WeakValueDictionary

from greenroom.actors.agent.messages import Flush, JournalFailed, Poke, Post, Resubscribed, Stored, Waiter
from greenroom.actors.journal.erasure import EraseHooks
from greenroom.actors.journal.journal import Journal
from greenroom.actors.journal.scripts import Scripts
from greenroom.actors.runtime.activity import Activity
from greenroom.actors.runtime.answer_board import AnswerBoard
from greenroom.actors.sharing.audience import Audience
from greenroom.actors.sharing.channel import NoticeChannel
from greenroom.actors.sharing.leases import Leases
from greenroom.actors.sharing.notices import Left
from greenroom.actors.sharing.watches import Watches
from greenroom.actors.stores.base import Change, Store
from greenroom.actors.stores.memory import MemoryStore
from greenroom.actors.stores.patient import PatientStore
from greenroom.handlers.concurrency.clock import Clock, Timer
from greenroom.handlers.concurrency.loop import Loop
from greenroom.handlers.concurrency.threads import Threads
from greenroom.handlers.delivery.subscriptions import Subscriptions
from greenroom.handlers.options import Options
from greenroom.jsruntime import Engines
from greenroom.protocol.errors import AgentStopped, StoreError

T = TypeVar("T")
Then = Callable[[Any], object]
"""Takes a task's result, or its exception."""

_LINGER_SECONDS = 0.002
"""How long records that nobody waits for are held, so that they can share a write with the next."""
_MAX_LINGERS = 4
_POLL_SECONDS = 0.03
_SAFETY_POLL_SECONDS = 0.5
"""How often callers behind another runtime's turn look at the store, without notifications and with them."""


class Directory(Protocol):
    """What an actor needs of the registry."""

    def running(self, name: str) -> object: ...

    def pin(self, actor: Any) -> None: ...

    def remove(self, actor: Any) -> None: ...

    def tell(self, name: str, message: object) -> None: ...

    async def create(self, name: str, change: Change) -> None: ...


@dataclass
class RuntimeHooks:
    """Where features join a runtime. These must work even when an agent's options no longer have the feature."""

    services: dict[object, Callable[[], Any]] = field(default_factory=dict)
    """Makes, on first use, what `effect.service(protocol)` gives."""
    on_turn_stop: dict[str, Callable[[Any, bool], Awaitable[None]]] = field(default_factory=dict)
    """By the name of a note. If a turn has one, this gets the turn, and whether it has stopped for good."""
    on_erase: EraseHooks = field(default_factory=EraseHooks)
    on_options: list[Callable[[str, Options, Options | None], None]] = field(default_factory=list)
    """Gets an agent's name, its options, and those that it had before unless it has just started."""
    on_due: dict[str, Callable[[str, str, bytes], None]] = field(default_factory=dict)
    """By the start of the subject of a row in `DUE`. Gets the agent's name, the rest of the subject, and the value."""
    before_close: list[Callable[[], Awaitable[None]]] = field(default_factory=list)


class Ports:
    """One for each runtime. Use it on the runtime's loop only."""

    def __init__(self, loop: Loop, store: Store, clock: Clock, threads: int, directory: Directory) -> None:
        self.loop = loop
        self.store = store = PatientStore(store) if store.durable else store
        self.clock = clock
        self.directory = directory
        self.threads = Threads(threads, "greenroom-worker")
        self.engines = Engines()
        self.scripts = Scripts(store)
        self.activity = activity = Activity()
        self.leases = Leases(store, clock, lambda: bool(activity.busy))
        self.channel = NoticeChannel(store, self.leases.owner)
        self.audience = Audience(self.channel, directory.running, self.resubscribe)
        self.watches = Watches(self.channel)
        self.hooks = RuntimeHooks()
        self.subscribers = Subscriptions()
        """Those who receive every agent's events."""
        self.closers: dict[object, Callable[[], Awaitable[None]]] = {}
        """What to await when the runtime closes, by owner."""
        self.answer_boards: WeakValueDictionary[str, AnswerBoard] = WeakValueDictionary()
        """By the name of the agent that takes the answers. The turns that work for it hold each."""
        self.deadlines: dict[str, Timer] = {}
        """By the id of the question that expires."""
        self._services: dict[object, Any] = {}
        self._tasks: set[asyncio.Task[None]] = set()
        self._lingering: dict[Journal, Post] = {}

    def service(self, protocol: Callable[..., T]) -> T:
        if protocol not in self._services:
            self._services[protocol] = self.hooks.services[protocol]()
        service: T = self._services[protocol]
        return service

    def has_service(self, protocol: object) -> bool:
        return protocol in self._services

    def start_task(self, coroutine: Coroutine[Any, Any, None], variables: Context) -> asyncio.Task[None]:
        """The caller must hold the task. `variables` must be the task's alone."""
        return asyncio.Task(coroutine, loop=self.loop.asyncio, context=variables, name="greenroom")

    def run(self, work: Callable[[], Awaitable[object]], then: Then, variables: Context | None = None) -> None:
        """Run the runtime's own work to its end."""
        self._tasks.add(self.start_task(self._run(work, then), Context() if variables is None else variables.copy()))

    def call_later(self, seconds: float, function: Callable[..., object], *arguments: object) -> Timer:
        return self.loop.asyncio.call_later(seconds, function, *arguments)

    def load(self, journal: Journal, then: Then) -> None:
        """Bring a journal up to date. `then` gets it back, with its owner if that is another runtime that has died."""
        self._use_store(partial(self._read, journal), then)

    def write(self, journal: Journal, post: Post) -> None:
        """Start the journal's next write if somebody waits for it, and otherwise soon, if a crash could lose it."""
        if (change := journal.take()) is not None:
            work = partial(self._commit, journal, change) if journal.durable else partial(self.store.commit, change)
            self._use_store(work, partial(_report, journal, post))
        elif journal.durable and journal.is_dirty:
            if not self._lingering:
                self._linger(_MAX_LINGERS)
            self._lingering[journal] = post

    def follow(self, agent: str, post: Post, waiters: Sequence[Waiter]) -> Timer:
        """Have an agent poked when another runtime changes it, and by the timer in case no word of that comes."""
        self.watches.follow(agent, post, waiters)
        return self.call_later(_SAFETY_POLL_SECONDS if self.channel.is_live else _POLL_SECONDS, post, Poke())

    def resubscribe(self, agent: str = "") -> None:
        """Have an agent's running turn, or every one, find out again where its events go."""
        actors: list[Any] = [self.directory.running(agent)] if agent else list(self.activity.busy)
        for actor in actors:
            if actor in self.activity.busy:
                actor.post(Resubscribed())

    def hurry(self, after: float) -> None:
        """The runtime is closing, so from `after` seconds on an outage is not waited out."""
        if isinstance(self.store, PatientStore):
            self.store.hurry(after)

    async def leave_store(self) -> None:
        """Tell the other runtimes, so that they take over at once, and close it."""
        channel, untold = self.channel, self.audience.untold()
        is_heard = channel.is_live or (channel.is_possible and untold)
        farewell = [*(channel.take() or ()), *channel.to_everyone(Left(untold))] if is_heard else None
        channel.close()
        with suppress(StoreError):
            await self.leases.retire(farewell)
        await self.store.close()

    async def _commit(self, journal: Journal, change: Change) -> None:
        self.audience.announce(journal.name, change)
        is_first = change.append is not None and not change.append[1]
        await (self.directory.create(journal.name, change) if is_first else self.store.commit(change))

    def _linger(self, times: int) -> None:
        self.call_later(_LINGER_SECONDS, self._flush_lingering, self.loop.asyncio.time(), times)

    def _flush_lingering(self, since: float, times: int) -> None:
        """A loop that is behind has not let the next records come yet, and they would wait a whole round trip."""
        if times > 1 and self.loop.asyncio.time() - since > 2 * _LINGER_SECONDS:
            return self._linger(times - 1)
        lingering, self._lingering = self._lingering, {}
        for journal, post in lingering.items():
            if journal.is_dirty:
                post(Flush(journal, lambda _failure: None))

    async def _read(self, journal: Journal) -> tuple[Journal, bytes | None]:
        await journal.catch_up(self.store)
        owner = journal.conversation.owner
        return journal, None if owner == self.leases.owner or await self.leases.is_another_alive(owner) else owner

    def _use_store(self, work: Callable[[], Coroutine[Any, Any, object]], then: Then) -> None:
        """The store in memory never suspends, so its answer needs no task."""
        if type(self.store) is not MemoryStore:
            return self.run(work, then)
        result: object = None
        try:
            work().send(None)
        except StopIteration as finished:
            result = finished.value
        except Exception as error:
            result = error
        then(result)

    async def _run(self, work: Callable[[], Awaitable[object]], then: Then) -> None:
        try:
            result = await work()
        except Exception as error:
            result = error
        except asyncio.CancelledError:
            result = AgentStopped("the runtime's event loop is shutting down")
        self._tasks.discard(asyncio.current_task())
        then(result)


def _report(journal: Journal, post: Post, error: Exception | None) -> None:
    post(Stored(journal) if error is None else JournalFailed(journal, error))
