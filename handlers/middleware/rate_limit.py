"""A limit on how often and how many at once, that any agents of one process can share."""

from __future__ import annotations

import threading
from collections import OrderedDict, deque
from collections.abc import Callable, Collection
from contextlib import ExitStack
from typing import Any

from greenroom.handlers.checks import ToolChoice, check_amount, check_count
from greenroom.handlers.concurrency.clock import Clock
from greenroom.handlers.concurrency.waiting import Wakeup
from greenroom.handlers.hooks import Proceed
from greenroom.handlers.models.request import ModelRequest
from greenroom.handlers.tools.call import ToolCall
from greenroom.protocol.errors import UsageError


class RateLimit:
    """Make calls wait their turn, in order. Agents that are given the same object share the limit, on any runtime.

    A tool holds a slot while its function runs, which includes any `chat` that the function calls. It holds none while
    it waits for a person, a child agent or the calls inside `run_js`.

    Args:
        calls: How many may start in any span of `seconds`.
        concurrent: How many may be under way at once.
        tools: True, or some names, to limit those tools' calls and not model calls.
    """

    reads_history = False
    inherited = True

    def __init__(
        self,
        calls: int | None = None,
        seconds: float = 60,
        *,
        concurrent: int | None = None,
        tools: bool | Collection[str] = False,
    ) -> None:
        check_count("calls", calls, 1, optional=True)
        check_count("concurrent", concurrent, 1, optional=True)
        check_amount("seconds", seconds)
        if calls is None and concurrent is None:
            raise UsageError("RateLimit needs calls, concurrent or both")
        self._rate = None if calls is None else _Rate(calls, seconds)
        self._slots = None if concurrent is None else _Slots(concurrent)
        self._limits_models = tools is False
        self._tools = ToolChoice(tools)

    async def model(self, request: ModelRequest, proceed: Proceed) -> Any:
        if not self._limits_models:
            return await proceed(request)
        with ExitStack() as held:
            await self._enter(request.effect.turn.clock, held)
            return await proceed(request)

    async def tool(self, call: ToolCall, proceed: Proceed) -> Any:
        """The slot is taken around the function alone, so a call that waits for a person or a child holds none."""
        if call.name not in self._tools:
            return await proceed(call)
        effect, outer = call.effect, call.effect.gate

        async def gate() -> Callable[[], None]:
            with ExitStack() as held:
                if outer is not None:
                    held.callback(await outer())
                await self._enter(effect.turn.clock, held)
                return held.pop_all().close

        effect.gate = gate
        try:
            return await proceed(call)
        finally:
            effect.gate = outer

    async def _enter(self, clock: Clock, held: ExitStack) -> None:
        # The slot comes first, or calls that had passed the rate could bunch up behind it and start together.
        if self._slots is not None:
            await self._slots.take()
            held.callback(self._slots.give)
        if self._rate is not None:
            await self._rate.wait(clock)


class _Slots:
    """A fair semaphore for tasks on any number of loops, which asyncio's own cannot serve."""

    def __init__(self, count: int) -> None:
        self._free = count
        self._waiters: OrderedDict[Wakeup, None] = OrderedDict()
        self._lock = threading.RLock()

    async def take(self) -> None:
        with self._lock:
            if self._free:
                self._free -= 1
                return
            wakeup = Wakeup()
            self._waiters[wakeup] = None
        try:
            await wakeup.wait()
        except BaseException:
            with self._lock:
                if wakeup in self._waiters:
                    del self._waiters[wakeup]
                else:  # It was handed a slot as it was cancelled.
                    self.give()
            raise

    def give(self) -> None:
        with self._lock:
            if self._waiters:
                self._waiters.popitem(last=False)[0].wake()
            else:
                self._free += 1


class _Rate:
    """A sliding window. Only the first in line waits for the clock, so a cancelled call uses nothing up."""

    def __init__(self, calls: int, seconds: float) -> None:
        self._calls, self._seconds = calls, seconds
        self._starts: deque[float] = deque()
        self._front = _Slots(1)

    async def wait(self, clock: Clock) -> None:
        await self._front.take()
        try:
            starts, now = self._starts, clock.now()
            while starts and starts[0] + self._seconds <= now:
                starts.popleft()
            if len(starts) == self._calls:
                await clock.sleep_until(min(starts[0], now) + self._seconds)  # The clock may have been set back.
                starts.popleft()
            starts.append(clock.now())
        finally:
            self._front.give()
