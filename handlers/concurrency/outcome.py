"""A result that is not there yet."""

from __future__ import annotations

import asyncio
import sys
import threading
from collections.abc import Callable, Generator
from contextlib import AbstractContextManager, nullcontext
from typing import Any, TypeVar

import pykka

from greenroom.handlers.concurrency.waiting import Wakeup, mode, run_blocking, running_loop
from greenroom.protocol.errors import Deadlock, Timeout

T = TypeVar("T")
WaitGuard = Callable[["Outcome[Any]"], AbstractContextManager[object]]

_lock = threading.Lock()


class _WaitTimeout(Timeout, pykka.Timeout):
    """Pykka's callers expect Pykka's error."""


_WaitTimeout.__name__ = "Timeout"  # The name that messages and the journal show.


def refuse_to_block(loop: asyncio.AbstractEventLoop | None) -> None:
    """A blocking call on the loop that has to answer it would wait for ever."""
    if mode.blocking and loop is not None and loop is running_loop():
        raise Deadlock(
            "a blocking call was made on the runtime's own event loop; "
            "use the coroutine instead, as in `await agent.aio.chat(...)`, or `async for` for a stream"
        )


class Outcome(pykka.Future[T]):
    """A Pykka future that any thread can wait for, and any loop can await without being blocked."""

    _get_hook = None

    def __init__(self, loop: asyncio.AbstractEventLoop | None = None, guard: WaitGuard = nullcontext) -> None:
        self.loop = loop
        """The loop that will settle it."""
        self.done = False
        self.error: BaseException | None = None
        self.guard = guard
        """Entered around each wait. It may refuse the wait, by raising."""
        self._value: Any = None
        self._callbacks: list[Callable[[Outcome[T]], object]] = []

    def set(self, value: T | None = None) -> None:
        self.settle(value, None)

    def fail(self, error: BaseException) -> None:
        self.settle(None, error)

    def set_exception(self, exc_info: Any = None) -> None:
        self.settle(None, (exc_info or sys.exc_info())[1])

    def set_get_hook(self, func: Callable[[float | None], T]) -> None:
        super().__init__()
        super().set_get_hook(func)

    def settle(self, value: T | None, error: BaseException | None) -> None:
        """Give it its value or its error. Only the first call counts."""
        with _lock:
            if self.done:
                return
            self._value, self.error, self.done = value, error, True
        callbacks, self._callbacks = self._callbacks, []
        for callback in callbacks:
            callback(self)

    def when_done(self, callback: Callable[[Outcome[T]], object]) -> None:
        with _lock:
            if not self.done:
                self._callbacks.append(callback)
                return
        callback(self)

    def pass_to(self, other: Outcome[T]) -> None:
        self.when_done(lambda _: other.settle(self._value, self.error))

    async def wait(self, timeout: float | None = None) -> T:
        if not self.done:
            refuse_to_block(self.loop)
            wakeup = Wakeup()
            with self.guard(self):
                self.when_done(wakeup.wake)
                woken = await wakeup.wait(timeout)
            if not woken:
                with _lock:
                    if not self.done:
                        self._callbacks.remove(wakeup.wake)
                        raise _WaitTimeout(f"no answer within {timeout} s")
        elif not mode.blocking:
            await asyncio.sleep(0)  # An actor may answer at once, and a caller that polls it must not hold the loop.
        if self.error is not None:
            raise self.error
        value: T = self._value
        return value

    def result(self, timeout: float | None = None) -> T:
        """Wait for the value, or raise its error."""
        return run_blocking(self.wait(timeout))

    def get(self, *, timeout: float | None = None) -> T:
        return self.result(timeout) if self._get_hook is None else super().get(timeout=timeout)

    def __await__(self) -> Generator[Any, None, T]:
        return self.wait().__await__() if self._get_hook is None else asyncio.to_thread(self.get).__await__()
