"""A clock that moves only when it is told to."""

from __future__ import annotations

import asyncio
import threading
from collections.abc import Callable
from contextlib import suppress

from greenroom.handlers.concurrency.clock import Clock, Timer
from greenroom.handlers.invocation import check_seconds


class _Alarm:
    def __init__(self, when: float, callback: Callable[[], object]) -> None:
        self.when = when
        self.cancelled = False
        self._callback = callback
        self._loop = asyncio.get_running_loop()

    def cancel(self) -> None:
        self.cancelled = True

    def ring(self) -> None:
        with suppress(RuntimeError):  # Its runtime has closed.
            self._loop.call_soon_threadsafe(self._call_back)

    def _call_back(self) -> None:
        if not self.cancelled:
            self._callback()


class FakeClock(Clock):
    """For `Runtime(clock=...)`. It starts at `now`, in seconds since 1970, and may serve several runtimes."""

    def __init__(self, now: float = 1_800_000_000) -> None:
        self._now = float(now)
        self._alarms: list[_Alarm] = []
        self._lock = threading.Lock()

    def now(self) -> float:
        """Seconds since 1970."""
        return self._now

    def advance(self, seconds: float) -> None:
        """Move on, from any thread. What falls due is started in order, and is not waited for."""
        check_seconds("seconds", seconds)
        with self._lock:
            self._now += seconds
            due = [alarm for alarm in self._alarms if alarm.when <= self._now]
            self._alarms = [alarm for alarm in self._alarms if alarm.when > self._now and not alarm.cancelled]
            for alarm in sorted(due, key=lambda alarm: alarm.when):
                alarm.ring()

    def call_at(self, when: float, callback: Callable[[], object]) -> Timer:
        """Call back on the running loop once the clock has been advanced to `when`."""
        alarm = _Alarm(when, callback)
        with self._lock:
            if when <= self._now:
                alarm.ring()
            else:
                self._alarms.append(alarm)
        return alarm
