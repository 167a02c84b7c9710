"""The time that agents see."""

from __future__ import annotations

import asyncio
import time
from collections.abc import Callable
from typing import Protocol


class Timer(Protocol):
    def cancel(self) -> None: ...


class Clock:
    """The wall clock. Timestamps, deadlines and sleeps all go through it, so that a test can replace it."""

    def now(self) -> float:
        """Seconds since 1970."""
        return time.time()

    def call_at(self, when: float, callback: Callable[[], object]) -> Timer:
        """Call back on the running loop once `now()` has reached `when`."""
        return asyncio.get_running_loop().call_later(when - self.now(), callback)

    async def sleep_until(self, when: float) -> None:
        reached = asyncio.Event()
        timer = self.call_at(when, reached.set)
        try:
            await reached.wait()
        finally:
            timer.cancel()
