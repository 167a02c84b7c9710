"""The time that agents see."""

from __future__ import annotations

import asyncio
import time
from collections.abc import Callable
from contextvars import Context
from typing import Protocol


class Timer(Protocol):
    def cancel(self) -> object: ...


class Clock:
    """The wall clock. Timestamps, deadlines and sleeps all go through it, so that a test can replace it."""

    def now(self) -> float:
        """Seconds since 1970."""
        return time.time()

    def monotonic(self) -> float:
        """For measuring how long something has taken, such as another process's silence."""
        return time.monotonic()

    def call_at(self, when: float, callback: Callable[[], object]) -> Timer:
        """Call back on the running loop once `now()` has reached `when`."""
        return _Alarm(self, when, callback)

    async def sleep_until(self, when: float) -> None:
        reached = asyncio.Event()
        timer = self.call_at(when, reached.set)
        try:
            await reached.wait()
        finally:
            timer.cancel()


class _Alarm:
    """The loop's timers follow the monotonic clock, which drifts from the wall clock, so this looks again often."""

    def __init__(self, clock: Clock, when: float, callback: Callable[[], object]) -> None:
        self._clock, self._when, self._callback = clock, when, callback
        self._arm()

    def _arm(self) -> None:
        # With the caller's context variables, a far deadline would keep its whole turn in memory.
        delay = min(self._when - self._clock.now(), 60)
        self._timer = asyncio.get_running_loop().call_later(delay, self._ring, context=Context())

    def _ring(self) -> None:
        if self._clock.now() < self._when:
            self._arm()
        else:
            self._callback()

    def cancel(self) -> None:
        self._timer.cancel()
