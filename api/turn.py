"""Handles on one turn: its result, and its events."""

from __future__ import annotations

import asyncio
from collections.abc import AsyncGenerator, Generator
from typing import TYPE_CHECKING, Any, Generic

from greenroom.actors.agent.address import AgentAddress, cancel_quietly
from greenroom.actors.agent.messages import Submit, Watch
from greenroom.actors.features.metered import count_usage
from greenroom.handlers.concurrency.channel import Channel
from greenroom.handlers.concurrency.outcome import Outcome
from greenroom.handlers.concurrency.waiting import run_blocking
from greenroom.protocol.generics import OutputT
from greenroom.protocol.replies import Reply

if TYPE_CHECKING:
    from greenroom.events import Event

_PATIENCE_SECONDS = 5
"""Python may not notice for a long time that a reader has gone, and the agent must not wait for that."""


class Turn(Generic[OutputT]):
    """A message that has been sent. Call `result()` or await it, from any thread or loop."""

    def __init__(self, actor: AgentAddress, message: Submit | Watch) -> None:
        self._actor = actor
        self._request, self._waiter = message.target, message.waiter
        self.accepted: Outcome[None] = Outcome(actor.loop.asyncio)
        """Settles once the message is stored. It has `result(timeout)`, and can be awaited."""
        self._waiter.accepted = self.accepted
        count_usage(actor, self._waiter)

    @property
    def id(self) -> str:
        """The `turn` of its events. If its key was used before, this becomes the earlier turn's id on acceptance."""
        return str(self._waiter.turn_id)

    def done(self) -> bool:
        """Whether `result()` would return, or raise, at once."""
        return self._waiter.outcome.done

    def result(self, timeout: float | None = None) -> Reply[OutputT]:
        """Wait until the turn ends or pauses. After a `Timeout` the turn is still running."""
        return self._waiter.outcome.result(timeout)

    def cancel(self) -> None:
        """Ask for this turn to be cancelled, whether it is waiting, running or paused. It does not block."""
        cancel_quietly(self._actor, self._request or self._waiter.turn_id)

    def __await__(self) -> Generator[Any, None, Reply[OutputT]]:
        return self._waiter.outcome.__await__()


class EventStream(Turn[OutputT]):
    """A turn's events, for `for` or `async for`. A failed turn raises its error after the last event.

    Nothing is lost: a slow reader holds the model back. Leaving the loop detaches, and the turn goes on.
    """

    def __init__(self, actor: AgentAddress, message: Submit | Watch) -> None:
        self._channel: Channel[Any] = Channel(_PATIENCE_SECONDS)
        self._iterated = False
        super().__init__(actor, message)
        self._waiter.stream = self._channel

    def __iter__(self) -> Generator[Event, None, None]:
        run_blocking(self._start_reading())
        return iter(self._channel)

    def __aiter__(self) -> AsyncGenerator[Event, None]:
        self._actor.check_wait()
        self._iterated = True
        return self._channel.__aiter__()

    def __next__(self) -> Event:
        try:
            return run_blocking(self.__anext__())
        except StopAsyncIteration:
            raise StopIteration from None

    async def __anext__(self) -> Event:
        self._actor.check_wait()
        if not await self._channel.readable():
            raise StopAsyncIteration
        event: Event = self._channel.items.popleft()
        return event

    def result(self, timeout: float | None = None) -> Reply[OutputT]:
        """Stop reading events, and wait for the reply."""
        self.close()
        return super().result(timeout)

    def __await__(self) -> Generator[Any, None, Reply[OutputT]]:
        self.close()
        return super().__await__()

    def close(self) -> None:
        """Detach. The turn goes on."""
        self._channel.detach()

    async def _start_reading(self) -> None:
        self._actor.check_wait()
        self._iterated = True

    def __del__(self) -> None:
        if not self._iterated:  # Otherwise the iterator, which may outlive this object, detaches.
            self.close()


async def await_reply(actor: AgentAddress, message: Submit, timeout: float | None) -> Reply:
    """Send a request and wait. If the caller gives up, nobody could get the result without a key, so cancel it."""
    actor.check_wait()
    count_usage(actor, message.waiter)
    actor.send(message)
    try:
        return await message.waiter.outcome.wait(timeout)
    except (Exception, KeyboardInterrupt, asyncio.CancelledError):
        if not message.waiter.outcome.done and message.target.key is None:
            cancel_quietly(actor, message.target)
        raise
