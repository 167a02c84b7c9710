"""One way to wait that serves both faces of the API.

Code that waits is written once, as a coroutine that awaits only `Wakeup`s. On a loop it suspends. Under
`run_blocking` the same waits block the calling thread, so the coroutine runs to its end without a loop.
"""

from __future__ import annotations

import asyncio
import threading
import time
from collections.abc import Awaitable, Callable, Coroutine
from contextlib import suppress
from typing import Any, TypeVar

from greenroom.handlers.concurrency.threads import not_counted

T = TypeVar("T")

_SIGNAL_CHECK_SECONDS = 0.2  # Windows delivers Ctrl-C only between waits on a lock.


class _Mode(threading.local):
    blocking = False


mode = _Mode()


def running_loop() -> asyncio.AbstractEventLoop | None:
    try:
        return asyncio.get_running_loop()
    except RuntimeError:
        return None


def run_blocking(coroutine: Coroutine[Any, Any, T]) -> T:
    """Run a coroutine that awaits only `Wakeup`s, on this thread."""
    before, mode.blocking = mode.blocking, True
    try:
        coroutine.send(None)
    except StopIteration as finished:
        result: T = finished.value
        return result
    finally:
        mode.blocking = before
    coroutine.close()
    raise RuntimeError("a blocking call awaited something that needs an event loop")


async def off_loop(work: Callable[[], T]) -> T:
    """Do slow work where it stalls no loop: right here under `run_blocking`, and otherwise on a thread."""
    return work() if mode.blocking else await asyncio.to_thread(work)


class Wakeup:
    """One wait, by a thread or by a task on any loop, that any thread can end."""

    __slots__ = ("_future", "_gate")

    def __init__(self) -> None:
        self._future: asyncio.Future[bool] | None = None
        if mode.blocking:
            self._gate = threading.Lock()
            self._gate.acquire()
        else:
            self._future = asyncio.get_running_loop().create_future()

    def wake(self, _source: object = None) -> None:
        """End the wait. Call it once."""
        future = self._future
        if future is None:
            self._gate.release()
        elif future.get_loop() is running_loop():
            if not future.done():
                future.set_result(True)
        else:
            with suppress(RuntimeError):  # Its loop has closed.
                future.get_loop().call_soon_threadsafe(_resolve, future, True)

    def wait(self, timeout: float | None = None) -> Awaitable[bool]:
        """Gives whether it was woken in time."""
        return self._future if self._future is not None and timeout is None else self._wait(timeout)

    async def _wait(self, timeout: float | None) -> bool:
        if self._future is None or timeout is None:
            return self._block(timeout)
        timer = self._future.get_loop().call_later(timeout, _resolve, self._future, False)
        try:
            return await self._future
        finally:
            timer.cancel()

    def _block(self, timeout: float | None) -> bool:
        deadline = float("inf") if timeout is None else time.monotonic() + timeout
        with not_counted():
            while not self._gate.acquire(timeout=max(0, min(_SIGNAL_CHECK_SECONDS, deadline - time.monotonic()))):
                if time.monotonic() >= deadline:
                    return False
        return True


def _resolve(future: asyncio.Future[bool], woken: bool) -> None:
    if not future.done():
        future.set_result(woken)
