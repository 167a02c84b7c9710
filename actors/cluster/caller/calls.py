"""What the caller has asked of a shard and has no answer to yet."""

from __future__ import annotations

import asyncio
import itertools
from collections.abc import Callable
from typing import Any

import msgspec

from greenroom.actors.cluster.caller.drafts import Drafts
from greenroom.actors.cluster.shard.actor import Message
from greenroom.actors.cluster.shard.outbox import STREAM_WINDOW
from greenroom.actors.turns.tickets import Ticket
from greenroom.handlers.concurrency.channel import Channel
from greenroom.handlers.concurrency.outcome import Outcome
from greenroom.protocol.events import Event

_numbers = itertools.count()


class Call:
    """It is sent again if its shard dies, unless it is not `repeatable`."""

    was_sent = False
    request: tuple[str, str] | None = None
    """The agent and id of the turn that it starts, until subscribers are known to have had that turn's final event."""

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
        fields = None
        if ticket.request is not None:
            self.request = name, ticket.request.id
            fields = msgspec.structs.astuple(ticket.request)  # Cloudpickle is slow at all but built-in types.
        self.message = "submit", self.number, (name, self.number, ticket.turn_id, fields, wants)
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
