"""The two kinds of subscriber: a Pykka actor, and a callable."""

from __future__ import annotations

import asyncio
import inspect
from collections import deque
from collections.abc import Callable
from contextlib import suppress
from contextvars import Context
from functools import partial
from typing import TYPE_CHECKING, Any

import pykka

from greenroom.handlers.concurrency.calling import is_async
from greenroom.handlers.concurrency.threads import Threads
from greenroom.handlers.delivery.outlet import Outlet
from greenroom.protocol.errors import Error, UsageError
from greenroom.protocol.events import Event
from greenroom.protocol.log import WARNING, log
from greenroom.protocol.shares import Owner

if TYPE_CHECKING:
    from greenroom.protocol.feature_events import AnyEvent

Subscriber = pykka.ActorRef[Any] | Callable[["AnyEvent"], object]

_GRACE_SECONDS = 0.025
"""How long a turn's caller is kept waiting for its subscribers."""

# Apart from the tools' threads, so that stuck subscribers cannot starve an agent.
_threads = Threads.for_process(256, "greenroom-subscriber")


def to_outlet(target: object) -> Outlet:
    if isinstance(target, pykka.ActorProxy):
        target = target.actor_ref
    if isinstance(target, pykka.ActorRef):
        return ActorOutlet(target)
    if callable(target):
        return CallableOutlet(target)
    raise UsageError(f"a subscriber is a pykka.ActorRef or a callable; got {type(target).__name__}")


class ActorOutlet(Outlet):
    """Tells an actor each event. Pykka's inboxes have no bound, so the backlog is the inbox's length."""

    def __init__(self, ref: pykka.ActorRef[Any]) -> None:
        super().__init__(ref)
        self._ref = ref
        self._length: Callable[[], int] = getattr(ref.actor_inbox, "qsize", int)

    @property
    def dead(self) -> bool:
        return not self._ref.is_alive()

    def backlog(self) -> int:
        return self._length()

    def deliver(self, event: Event) -> None:
        with suppress(pykka.ActorDeadError, Error):
            self._ref.tell(event)


class CallableOutlet(Outlet):
    """Calls a function with each event, one at a time and in order: on a thread, or if async, on the loop."""

    def __init__(self, function: Callable[[Event], Any]) -> None:
        super().__init__(function)
        self._function = function
        self._is_async = is_async(function)
        self._events: deque[Event] = deque()
        self._draining: object = None
        self._idle_callbacks: list[Callable[[], object]] = []
        self.misses = 0
        """Turns in a row at whose end it was waited for in vain."""

    def backlog(self) -> int:
        return len(self._events)

    def deliver(self, event: Event) -> None:
        self._events.append(event)
        if self._draining is None:
            self._drain()

    def when_idle(self, callback: Callable[[], object]) -> None:
        """Call back once the function has seen every event so far."""
        if self._draining is None:
            callback()
        else:
            self._idle_callbacks.append(callback)

    def _drain(self) -> None:
        loop = asyncio.get_running_loop()
        if not self._events:
            self._draining, self.slow = None, False
            callbacks, self._idle_callbacks = self._idle_callbacks, []
            for callback in callbacks:
                callback()
        elif self._is_async:
            self._draining = loop.create_task(self._drain_on_loop(), context=Context())
        else:
            self._draining = _threads.of(_owner_of(self._function)).submit(partial(self._drain_on_thread, loop))

    async def _drain_on_loop(self) -> None:
        while self._events:
            event = self._events[0]
            try:
                await self._function(event)
            except (Exception, SystemExit, asyncio.CancelledError) as error:
                if (task := asyncio.current_task()) and task.cancelling():
                    raise
                _report(event, error)
            self._events.popleft()
        self._drain()

    def _drain_on_thread(self, loop: asyncio.AbstractEventLoop) -> None:
        while self._events:
            event = self._events[0]
            try:
                if inspect.iscoroutine(result := self._function(event)):
                    asyncio.run_coroutine_threadsafe(result, loop).result()
            except BaseException as error:
                _report(event, error)
            self._events.popleft()
        with suppress(RuntimeError):  # The loop has closed.
            loop.call_soon_threadsafe(self._drain)


async def catch_up(outlets: list[Outlet], seconds: float = _GRACE_SECONDS, *, insist: bool = False) -> None:
    """Give callable subscribers a moment to see what was sent. One that keeps needing longer is given up on."""
    waits: dict[CallableOutlet, asyncio.Event] = {}
    for outlet in outlets:
        if (
            isinstance(outlet, CallableOutlet)
            and outlet.backlog()
            and (insist or not (outlet.misses > 1 or outlet.slow))
        ):
            outlet.when_idle(waits.setdefault(outlet, asyncio.Event()).set)
    if not waits:
        return
    with suppress(TimeoutError):
        async with asyncio.timeout(seconds):
            for idle in waits.values():
                await idle.wait()
    for outlet, idle in waits.items():  # Each answers for itself, whichever used up the time.
        outlet.misses = 0 if idle.is_set() else outlet.misses + 1


def _owner_of(function: object) -> Owner:
    """Subscribers with the same code hang together, however many agents or closures have it, so they are one party."""
    while isinstance(function, partial):
        function = function.func
    return Owner(agent=str(id(getattr(function, "__code__", type(function)))))


def _report(event: Event, error: BaseException) -> None:
    log(WARNING, "subscriber raised", agent=event.agent, turn=event.turn, exc_info=error)
