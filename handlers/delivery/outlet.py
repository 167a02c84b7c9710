"""What every kind of subscriber has in common: a bound on its backlog."""

from __future__ import annotations

import asyncio
import time
from abc import ABC, abstractmethod
from typing import Protocol

from greenroom.protocol.events import Done, Event, Failed, Lagged

_PATIENCE_BACKLOG = 1_000
_PATIENCE_SECONDS = 0.25
_MAX_BACKLOG = 10_000
_MAX_NOTICES = 1_000
"""How many agents get a `Lagged` of their own. What others lose is counted in the last of these."""


class Sink(Protocol):
    """Somewhere that a turn's events go."""

    def put(self, event: Event, /) -> None: ...

    async def room(self) -> None:
        """Wait, if need be, before the model sends more."""


class Outlet(ABC):
    """The way to one subscriber.

    A burst waits briefly for a subscriber that keeps up. One that does not is no longer waited for, and past
    a fixed backlog it loses every event but the final ones. Past twice that it loses those too.
    """

    def __init__(self, target: object) -> None:
        self.target = target
        self.slow = False
        self._missed: dict[str, Lagged] = {}

    @abstractmethod
    def backlog(self) -> int: ...

    @abstractmethod
    def deliver(self, event: Event) -> None: ...

    @property
    def dead(self) -> bool:
        return False

    def put(self, event: Event) -> None:
        backlog = self.backlog()
        if not backlog:
            self.slow = False
        # Once events are being lost, go on until there is real room, so that the gap is one gap.
        if backlog >= (_MAX_BACKLOG // 2 if self._missed else _MAX_BACKLOG) and not (
            isinstance(event, Done | Failed) and backlog + len(self._missed) < 2 * _MAX_BACKLOG
        ):
            return self._miss(event)
        if self._missed:
            notices, self._missed = self._missed, {}
            for notice in notices.values():
                self.deliver(notice)
        self.deliver(event)

    def _miss(self, event: Event) -> None:
        if event.agent not in self._missed and len(self._missed) >= _MAX_NOTICES:
            event = self._missed[next(reversed(self._missed))]
        earlier = self._missed.get(event.agent)
        self._missed[event.agent] = Lagged(event.agent, event.turn, event.seq, earlier.missed + 1 if earlier else 1)

    async def room(self) -> None:
        if self.slow or self.backlog() < _PATIENCE_BACKLOG:
            return
        deadline = time.monotonic() + _PATIENCE_SECONDS
        while self.backlog() > _PATIENCE_BACKLOG // 2 and not self.slow:
            await asyncio.sleep(0.001)
            self.slow = time.monotonic() > deadline
