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


class Sink(Protocol):
    """Somewhere that a turn's events go."""

    def put(self, event: Event, /) -> None: ...

    async def room(self) -> None:
        """Wait, if need be, before the model sends more."""


class Outlet(ABC):
    """The way to one subscriber.

    A burst waits briefly for a subscriber that keeps up. One that does not is no longer waited for, and past
    a fixed backlog it loses every event but the final ones.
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
        if backlog >= (_MAX_BACKLOG // 2 if self._missed else _MAX_BACKLOG) and not isinstance(event, Done | Failed):
            earlier = self._missed.get(event.agent)
            self._missed[event.agent] = Lagged(event.agent, event.turn, event.seq, earlier.missed + 1 if earlier else 1)
            return
        if self._missed:
            notices, self._missed = self._missed, {}
            for notice in notices.values():
                self.deliver(notice)
        self.deliver(event)

    async def room(self) -> None:
        if self.slow or self.backlog() < _PATIENCE_BACKLOG:
            return
        deadline = time.monotonic() + _PATIENCE_SECONDS
        while self.backlog() > _PATIENCE_BACKLOG // 2 and not self.slow:
            await asyncio.sleep(0.001)
            self.slow = time.monotonic() > deadline
