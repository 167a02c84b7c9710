"""`host.sleep` and `setTimeout`."""

from __future__ import annotations

import asyncio
from collections import defaultdict
from functools import partial

from greenroom.handlers.effect import Effect
from greenroom.handlers.playback import call_outside
from greenroom.protocol.data import Json
from greenroom.protocol.errors import ScriptError

_MAX_MILLISECONDS = 2**31 - 1


class Timers:
    """The timers of one script."""

    def __init__(self, scope: str) -> None:
        self._scope = scope
        self._rung: defaultdict[str, asyncio.Event] = defaultdict(asyncio.Event)

    async def sleep(self, effect: Effect, milliseconds: Json) -> None:
        """The deadline is recorded, so a restart does not begin the wait again."""
        if type(milliseconds) not in (int, float) or not 0 <= milliseconds <= _MAX_MILLISECONDS:
            raise ScriptError(f"a delay is from 0 to {_MAX_MILLISECONDS} milliseconds; got {milliseconds!r:.40}")
        clock = effect.turn.clock
        if "until" not in effect.notes:
            effect.note("until", clock.now() + milliseconds / 1000)
        await call_outside(effect, "timer", "sleep", milliseconds, partial(self._wait, effect), True)

    async def _wait(self, effect: Effect) -> None:
        rung = self._rung[effect.key]
        timer = effect.turn.clock.call_at(effect.notes["until"], rung.set)
        try:
            await rung.wait()
        finally:
            timer.cancel()
            del self._rung[effect.key]

    def wake(self, number: Json) -> None:
        """End a timer that the script has cleared, so that it does not keep the turn from pausing."""
        self._rung[f"{self._scope}{number}"].set()
