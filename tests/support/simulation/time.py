"""An event loop whose time jumps to its next timer, and a clock that reads it."""

import asyncio
import selectors

from greenroom.handlers.concurrency.clock import Clock


class _Jumps(selectors.SelectSelector):
    now = 0.0

    def select(self, timeout=None):
        assert timeout is not None, "everything waits, and no timer is set"
        self.now += timeout
        return []


class VirtualLoop(asyncio.SelectorEventLoop):
    def __init__(self):
        self.jumps = _Jumps()
        super().__init__(self.jumps)

    def time(self):
        return self.jumps.now

    def call_soon_threadsafe(self, *arguments, **named):
        raise AssertionError("the simulation has no threads")


class VirtualClock(Clock):
    def __init__(self, loop):
        self._loop = loop

    def now(self):
        return 1_800_000_000 + self._loop.time()

    def monotonic(self):
        return self._loop.time()

    def call_at(self, when, callback):
        return self._loop.call_later(when - self.now() + 1e-6, callback)
