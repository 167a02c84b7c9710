"""What the caller has asked of a shard and has no answer to yet."""

from __future__ import annotations

import asyncio
import itertools
from collections.abc import Callable
from typing import Any

import msgspec

from greenroom.actors.agent.messages import Submit
from greenroom.actors.agent.waiters import Interest
from greenroom.actors.cluster.caller.drafts import Drafts
from greenroom.actors.cluster.shard.actor import ShardMessage
from greenroom.actors.cluster.shard.outbox import STREAM_WINDOW
from greenroom.actors.journal.turn_log import Request
from greenroom.handlers.concurrency.channel import Channel
from greenroom.handlers.concurrency.outcome import Outcome
from greenroom.protocol.events import Event
from greenroom.protocol.replies import Decision

_numbers = itertools.count()


class ShardCall:
    """It is sent again if its shard dies, unless it is not `repeatable`."""

    was_sent = False
    request: tuple[str, str] | None = None
    """The agent and id of the turn that it starts, until subscribers are known to have had that turn's final event."""

    def __init__(self, method: str, *arguments: object, repeatable: bool = True) -> None:
        self.number = next(_numbers)
        self.message: ShardMessage = method, self.number, arguments
        self.repeatable = repeatable
        self.outcome: Outcome[Any] = Outcome()

    def settle(self, value: Any, error: BaseException | None) -> None:
        self.outcome.settle(value, error)

    def interrupt(self) -> None:
        """The shard has gone."""


class TurnCall(ShardCall):
    """A caller who waits for a turn on a shard."""

    def __init__(
        self, name: str, message: Interest, attachment: bytes | None = None, answer: tuple[str, Decision] | None = None
    ) -> None:
        """`answer` is a question's id and its decision, to record before the wait."""
        # A second `cancel()` could hit the next turn. One for a given turn is safe.
        super().__init__("wait_for_turn", repeatable=message.target is not None or answer is not None)
        waiter, target = message.waiter, message.target
        if isinstance(message, Submit):
            self.request = name, message.target.id
        sent = (
            msgspec.structs.astuple(target) if isinstance(target, Request) else target
        )  # Cloudpickle is slow at classes.
        wants = waiter.accepted is not None, waiter.stream is not None, attachment, answer
        self.message = "wait_for_turn", self.number, (name, self.number, type(message).__name__, sent, *wants)
        self._waiter = waiter
        self._drafts = Drafts()
        self._taken = 0
        self._granting: asyncio.Task[None] | None = None

    def accept(self, turn_id: str) -> None:
        self._waiter.turn_id = turn_id
        self._waiter.confirm()

    def settle(self, value: Any, error: BaseException | None) -> None:
        self._stop_granting()
        self._waiter.settle(error or value)
        super().settle(value, error)

    def stream(self, events: list[Event], tell: Callable[..., None]) -> None:
        channel = self._waiter.stream
        assert isinstance(channel, Channel)
        for event in self._drafts.follow(events):
            channel.put(event)
        self._taken += len(events)
        if self._taken >= STREAM_WINDOW // 2 and self._granting is None:
            self._granting = asyncio.create_task(self._grant(channel, tell))

    def interrupt(self) -> None:
        self._stop_granting()
        self._taken = 0
        if self._waiter.stream is not None:
            for event in self._drafts.interrupt():
                self._waiter.stream.put(event)

    async def _grant(self, channel: Channel[Event], tell: Callable[..., None]) -> None:
        await channel.room()
        tell("grant", self.number, None if channel.detached else self._taken)
        self._taken, self._granting = 0, None

    def _stop_granting(self) -> None:
        if self._granting is not None:
            self._granting.cancel()
            self._granting = None
