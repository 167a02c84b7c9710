"""What a shard has to tell its caller, kept until the caller fetches it in one batch."""

from __future__ import annotations

import asyncio
from contextlib import suppress
from typing import Any, Literal

from greenroom.actors.cluster.packing import pack_error, pack_result
from greenroom.handlers.delivery.outlet import Outlet
from greenroom.protocol.errors import UsageError, describe
from greenroom.protocol.events import Event

STREAM_WINDOW = 1024
"""How many events a stream may send beyond those that the caller has taken."""

_IDLE_SECONDS = 1

Subject = Literal["subscriber", "stream", "accepted", "result", "error"]
News = tuple[Subject, int, bytes]
"""What it is, the number of its call or subscriber, and its content."""


class Outbox:
    """A source's events go at the place of its first, so that none comes after the result of its turn."""

    def __init__(self) -> None:
        self._items: list[tuple[Subject, int, Any]] = []
        self._events: dict[tuple[Subject, int], list[Event]] = {}
        self._filled = asyncio.Event()

    def put(self, subject: Subject, number: int, content: object) -> None:
        self._items.append((subject, number, content))
        self._filled.set()

    def put_event(self, subject: Subject, number: int, event: Event) -> None:
        if (events := self._events.get((subject, number))) is None:
            events = self._events[subject, number] = []
            self.put(subject, number, events)
        events.append(event)

    def backlog(self, subscriber: int) -> int:
        return len(self._events.get(("subscriber", subscriber), ()))

    async def take(self) -> list[News]:
        with suppress(TimeoutError):
            async with asyncio.timeout(_IDLE_SECONDS):
                await self._filled.wait()
        self._filled.clear()
        items, self._items, self._events = self._items, [], {}
        return [news for item in items if (news := _packed(*item))]


def _packed(subject: Subject, number: int, content: Any) -> News | None:
    try:
        return subject, number, pack_error(content) if subject == "error" else pack_result(content)
    except Exception as error:
        if subject == "subscriber":
            return None
        return "error", number, pack_error(UsageError(f"the result cannot be copied from its shard. {describe(error)}"))


class FarSubscriber(Outlet):
    """A subscriber in the caller's process. If batches are not fetched, it loses events as any slow one does."""

    def __init__(self, outbox: Outbox, number: int) -> None:
        super().__init__(number)
        self._outbox = outbox
        self._number = number

    def backlog(self) -> int:
        return self._outbox.backlog(self._number)

    def deliver(self, event: Event) -> None:
        self._outbox.put_event("subscriber", self._number, event)


class FarStream:
    """A stream whose reader is in the caller's process, and holds the model back from there."""

    def __init__(self, outbox: Outbox, number: int) -> None:
        self._outbox = outbox
        self._number = number
        self._credit = STREAM_WINDOW
        self._granted = asyncio.Event()
        self._is_open = True

    def put(self, event: Event) -> None:
        if self._is_open:
            self._credit -= 1
            self._outbox.put_event("stream", self._number, event)

    async def room(self) -> None:
        while self._credit <= 0 and self._is_open:
            self._granted.clear()
            await self._granted.wait()

    def grant(self, events: int) -> None:
        self._credit += events
        self._granted.set()

    def close(self, error: BaseException | None = None) -> None:
        self._is_open = False
        self._granted.set()
