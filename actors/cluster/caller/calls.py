"""What the caller has asked of a shard and has no answer to yet."""

from __future__ import annotations

import asyncio
import itertools
from collections.abc import Callable
from typing import Any

import msgspec

from greenroom.actors.cluster.shard.actor import Message
from greenroom.actors.cluster.shard.outbox import STREAM_WINDOW
from greenroom.actors.turns.tickets import Ticket
from greenroom.handlers.concurrency.channel import Channel
from greenroom.handlers.concurrency.outcome import Outcome
from greenroom.protocol.events import Chunk, Done, Event, Failed, MessageEvent, Retry, Thinking

_RESTARTED = "the agent's shard was restarted"
_numbers = itertools.count()


class Call:
    """It is sent again if its shard dies, unless it is not `repeatable`."""

    was_sent = False

    def __init__(self, method: str, *arguments: object, repeatable: bool = True) -> None:
        self.number = next(_numbers)
        self.message: Message = method, self.number, arguments
        self.repeatable = repeatable
        self.outcome: Outcome[Any] = Outcome()

    def settle(self, value: Any, error: BaseException | None) -> None:
        self.outcome.settle(value, error)

    def interrupt(self) -> None:
        """The shard has gone."""


class TicketCall(Call):
    """A ticket that waits for a turn on a shard."""

    def __init__(self, name: str, ticket: Ticket) -> None:
        # A second `cancel()` could hit the next turn. One for a given turn is safe.
        super().__init__("submit", repeatable=ticket.turn_id is not None)
        wants = ticket.cancels, ticket.accepted is not None, ticket.stream is not None
        self.message = "submit", self.number, (name, self.number, ticket.turn_id, ticket.request, wants)
        self._ticket = ticket
        self._drafts = Drafts()
        self._taken = 0
        self._granting: asyncio.Task[None] | None = None

    def accept(self, turn_id: str) -> None:
        self._ticket.turn_id = turn_id
        if self._ticket.accepted is not None:
            self._ticket.accepted.set()

    def settle(self, value: Any, error: BaseException | None) -> None:
        self._stop_granting()
        self._ticket.settle(error or value)
        super().settle(value, error)

    def stream(self, events: list[Event], tell: Callable[..., None]) -> None:
        channel = self._ticket.stream
        assert isinstance(channel, Channel)
        for event in self._drafts.follow(events):
            channel.put(event)
        self._taken += len(events)
        if self._taken >= STREAM_WINDOW // 2 and self._granting is None:
            self._granting = asyncio.create_task(self._grant(channel, tell))

    def interrupt(self) -> None:
        self._stop_granting()
        self._taken = 0
        if self._ticket.stream is not None:
            for event in self._drafts.interrupt():
                self._ticket.stream.put(event)

    async def _grant(self, channel: Channel[Event], tell: Callable[..., None]) -> None:
        await channel.room()
        tell("grant", self.number, None if channel.detached else self._taken)
        self._taken, self._granting = 0, None

    def _stop_granting(self) -> None:
        if self._granting is not None:
            self._granting.cancel()
            self._granting = None


class Drafts:
    """Keeps the text that one listener gets from one agent right across a restart, which may lose or repeat chunks."""

    def __init__(self) -> None:
        self._last: Event | None = None
        self._open: set[str] = set()
        self._heard: dict[str, list[str]] | None = None
        """Each message's chunks since the restart, if there was one."""

    def follow(self, events: list[Event]) -> list[Event]:
        if self._heard is not None:
            return [self._next(each) for event in events for each in self._mended(event, self._heard)]
        for event in events:
            self._note(event)
        return events

    def interrupt(self) -> list[Event]:
        """A `retry` for each message that had begun."""
        self._heard, last = {}, self._last
        if last is None:
            return []
        return [self._next(Retry(last.agent, last.turn, 0, id, _RESTARTED)) for id in sorted(self._open)]

    def _note(self, event: Event) -> None:
        self._last = event
        if isinstance(event, Chunk | Thinking):
            self._open.add(event.id)
        elif isinstance(event, MessageEvent):
            self._open.discard(event.message["id"])
        elif isinstance(event, Retry):
            self._open.discard(event.id)
        elif isinstance(event, Done | Failed):
            self._open.clear()

    def _next(self, event: Event) -> Event:
        if self._last is not None and event.seq <= self._last.seq:
            event = msgspec.structs.replace(event, seq=self._last.seq + 1)
        self._note(event)
        return event

    def _mended(self, event: Event, heard: dict[str, list[str]]) -> list[Event]:
        """A reply that was stored before the restart is not streamed again, so its text is sent from here."""
        if isinstance(event, Chunk):
            heard.setdefault(event.id, []).append(event.delta)
        elif isinstance(event, Retry):
            heard.pop(event.id, None)
        elif isinstance(event, Done) and event.reply.status == "done" and event.reply.id != event.turn:
            id, text, place = event.reply.id, event.reply.content, (event.agent, event.turn, 0)
            if (so_far := "".join(heard.get(id, ()))) != text:
                return [*([Retry(*place, id, _RESTARTED)] if so_far else []), Chunk(*place, id, text), event]
        return [event]
