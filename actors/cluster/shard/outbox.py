"""What a shard has to tell its caller, kept until the caller takes it in one batch."""

from __future__ import annotations

import asyncio
from collections import defaultdict
from typing import Any, Literal

import msgspec

from greenroom.actors.cluster.packing import pack_error, pack_plain
from greenroom.handlers.delivery.outlet import Outlet
from greenroom.protocol.errors import UsageError, describe, flatten
from greenroom.protocol.events import Event, Failed
from greenroom.protocol.feature_events import ChildEvent

STREAM_WINDOW = 1024
"""How many events a stream may send beyond those that the caller has taken."""

_IDLE_SECONDS = 1
_GATHER_SECONDS = 0.003
"""How long an event waits for more. A call of Ray's costs as much CPU as a thousand events."""

Subject = Literal["subscribers", "stream", "accepted", "result", "error"]
News = tuple[Subject, int, bytes]
"""What it is, the number of its call, and its content."""
Broadcast = list[tuple[Event, list[int]]]
"""The content for `subscribers`: each event once, with the numbers of those who get it."""


class Outbox:
    """Events go before answers, so that none comes after the result of its turn."""

    def __init__(self) -> None:
        self.backlogs = defaultdict[int, int](int)
        """How many events wait for each subscriber."""
        self._broadcast: Broadcast = []
        self._streams: dict[int, list[Event]] = {}
        self._answers: list[tuple[Subject, int, Any]] = []
        self._is_due = False
        self._gathering: asyncio.TimerHandle | None = None
        self._taker: asyncio.Future[None] | None = None

    def answer(self, subject: Subject, number: int, content: object) -> None:
        self._answers.append((subject, number, content))
        self.hurry()

    def stream(self, number: int, event: Event) -> None:
        if number not in self._streams:
            self._streams[number] = []
            self._gather()
        self._streams[number].append(event)

    def broadcast(self, subscriber: int, event: Event) -> None:
        self.backlogs[subscriber] += 1
        if self._broadcast and self._broadcast[-1][0] is event:
            self._broadcast[-1][1].append(subscriber)
        else:
            self._broadcast.append((event, [subscriber]))
            self._gather()

    def hurry(self) -> None:
        """Wait for no more events."""
        self._is_due = True
        self._wake_taker()

    async def take(self) -> list[News]:
        """Wait a while for news. One who is waiting already gives way, and gets none."""
        self._wake_taker()
        self._taker = taker = asyncio.get_running_loop().create_future()
        if not self._is_due:
            await asyncio.wait([taker], timeout=_IDLE_SECONDS)
        if self._taker is not taker:
            return []
        news: list[News] = [("subscribers", 0, _packed_broadcast(self._broadcast))] if self._broadcast else []
        news += [_packed("stream", *item) for item in self._streams.items()]
        news += [_packed(*item) for item in self._answers]
        if self._gathering is not None:
            self._gathering.cancel()
        self._broadcast, self._streams, self._answers, self._is_due, self._gathering = [], {}, [], False, None
        self.backlogs.clear()
        return news

    def _gather(self) -> None:
        if self._gathering is None:
            self._gathering = asyncio.get_running_loop().call_later(_GATHER_SECONDS, self.hurry)

    def _wake_taker(self) -> None:
        if self._taker is not None and not self._taker.done():
            self._taker.set_result(None)


def _packed(subject: Subject, number: int, content: Any) -> News:
    try:
        return subject, number, pack_error(content) if subject == "error" else pack_plain(content)
    except Exception as error:
        return "error", number, pack_error(_not_copied(error))


def _packed_broadcast(broadcast: Broadcast) -> bytes:
    try:
        return pack_plain(broadcast)
    except Exception:
        return pack_plain([(_copyable(event), audience) for event, audience in broadcast])


def _copyable(event: Event) -> Event:
    """Only a reply holds a user's object. Subscribers are told what its caller is."""
    try:
        pack_plain(event)
    except Exception as error:
        if isinstance(event, ChildEvent):
            return msgspec.structs.replace(event, event=_copyable(event.event))
        return Failed(event.agent, event.turn, event.seq, *flatten(_not_copied(error)))
    return event


def _not_copied(error: Exception) -> UsageError:
    return UsageError(f"the result cannot be copied from its shard. {describe(error)}")


class FarSubscriber(Outlet):
    """A subscriber in the caller's process. If batches are not taken, it loses events as any slow one does."""

    def __init__(self, outbox: Outbox, number: int) -> None:
        super().__init__(number)
        self._outbox = outbox
        self._number = number

    def backlog(self) -> int:
        return self._outbox.backlogs[self._number]

    def deliver(self, event: Event) -> None:
        self._outbox.broadcast(self._number, event)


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
            self._outbox.stream(self._number, event)

    async def room(self) -> None:
        while self._credit <= 0 and self._is_open:
            self._outbox.hurry()
            self._granted.clear()
            await self._granted.wait()

    def grant(self, events: int) -> None:
        self._credit += events
        self._granted.set()

    def close(self, error: BaseException | None = None) -> None:
        self._is_open = False
        self._granted.set()
