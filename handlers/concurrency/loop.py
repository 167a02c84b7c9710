"""An event loop that can be given work from any thread."""

from __future__ import annotations

import asyncio
import atexit
import os
import sys
import threading
from collections.abc import Callable, Coroutine
from contextlib import suppress
from contextvars import Context
from typing import Any, TypeVar
from weakref import WeakSet

from greenroom.handlers.concurrency.outcome import Outcome, refuse_to_block
from greenroom.handlers.concurrency.waiting import running_loop
from greenroom.protocol.errors import AgentStopped, UsageError

T = TypeVar("T")

_EXIT_SECONDS = 2
_ending: WeakSet[threading.Thread] = WeakSet()


@atexit.register
def _let_loops_end() -> None:
    """A loop closes its connections as it ends, and exit would cut its daemon thread off."""
    for thread in list(_ending):
        thread.join(_EXIT_SECONDS)


class Loop:
    """The application's loop or, given none, one of its own on a daemon thread."""

    def __init__(self, loop: asyncio.AbstractEventLoop | None = None) -> None:
        _refuse_green_threads()
        self._process = os.getpid()
        self.asyncio = loop or asyncio.new_event_loop()
        self.thread: threading.Thread | None = None
        self._tasks: set[asyncio.Task[None]] = set()
        # The runtime's own work must not see, or keep alive, the context variables of whoever caused it.
        self._context = Context()
        self._stopping = asyncio.Event()
        if loop is None:
            self.thread = threading.Thread(target=self._serve, name="greenroom-loop", daemon=True)
            self.thread.start()

    @property
    def is_current(self) -> bool:
        return running_loop() is self.asyncio

    def soon(self, function: Callable[..., object], *arguments: object) -> None:
        """Call a function on the loop."""
        if self.is_current:
            self.asyncio.call_soon(function, *arguments, context=self._context)
            return
        self.check_usable()
        try:
            self.asyncio.call_soon_threadsafe(function, *arguments, context=self._context)
        except RuntimeError:
            raise AgentStopped("the runtime's event loop is closed") from None

    def call(self, function: Callable[..., object], *arguments: object) -> None:
        """The same, but on the loop it calls at once, which keeps the order."""
        function(*arguments) if self.is_current else self.soon(function, *arguments)

    def call_if_open(self, function: Callable[..., object], *arguments: object) -> None:
        """The same again, for a thread that may outlive the loop."""
        with suppress(AgentStopped):
            self.call(function, *arguments)

    def check_usable(self) -> None:
        if self._process != os.getpid():
            raise UsageError(
                "this runtime was started before the process forked, and its threads stayed with the parent. Make "
                "the Runtime after the fork: under gunicorn, drop --preload, or make it in a post_fork hook"
            )

    def start(self, coroutine: Coroutine[Any, Any, T]) -> Outcome[T]:
        """Run a coroutine on the loop, to its end even if the caller stops waiting."""
        outcome: Outcome[T] = Outcome(self.asyncio)
        try:
            refuse_to_block(self.asyncio)
            self.call(self._start, coroutine, outcome)
        except BaseException:
            coroutine.close()
            raise
        return outcome

    def stop(self) -> None:
        """End the loop, if it is our own."""
        self.call_if_open(self._stopping.set)
        if self.thread is not None:
            _ending.add(self.thread)

    def _start(self, coroutine: Coroutine[Any, Any, T], outcome: Outcome[T]) -> None:
        task = self.asyncio.create_task(_settle(coroutine, outcome), context=self._context.copy())
        self._tasks.add(task)
        task.add_done_callback(self._tasks.discard)

    def _serve(self) -> None:
        loop = self.asyncio
        loop.run_until_complete(self._stopping.wait())
        if left := asyncio.all_tasks(loop):
            for task in left:
                task.cancel()
            loop.run_until_complete(asyncio.wait(left, timeout=1))
        loop.run_until_complete(loop.shutdown_asyncgens())
        loop.close()


def _refuse_green_threads() -> None:
    """Their threads share one real thread, which asyncio takes for the loop's own."""
    gevent, eventlet = sys.modules.get("gevent.monkey"), sys.modules.get("eventlet.patcher")
    if (gevent and gevent.is_module_patched("threading")) or (eventlet and eventlet.is_monkey_patched("thread")):
        raise UsageError(
            "gevent or eventlet has replaced this process's threads, and a runtime needs real ones. Use another kind "
            "of worker: gthread or uvicorn under gunicorn, or prefork or threads under Celery"
        )


async def _settle(coroutine: Coroutine[Any, Any, T], outcome: Outcome[T]) -> None:
    try:
        outcome.set(await coroutine)
    except Exception as error:
        outcome.fail(error)
    finally:
        if not outcome.done:
            outcome.fail(AgentStopped("the runtime's event loop is shutting down"))
