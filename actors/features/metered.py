"""Counting another agent's turn in the usage of the turn whose function, such as a guard, has asked for it."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from contextlib import suppress
from functools import partial
from weakref import WeakKeyDictionary

from greenroom.actors.agent.address import AgentAddress
from greenroom.actors.agent.messages import Waiter
from greenroom.actors.journal.conversation import Conversation
from greenroom.handlers.concurrency.outcome import Outcome
from greenroom.handlers.metering import meter
from greenroom.protocol.errors import AgentStopped, Error, StoreError
from greenroom.protocol.replies import Reply
from greenroom.protocol.usage import ModelCall

Meter = Callable[[ModelCall], object]

_counted: WeakKeyDictionary[Meter, dict[str, int]] = WeakKeyDictionary()
"""How many of each turn's calls a meter has had, since every reply of a turn lists all of them so far."""


def count_usage(actor: AgentAddress, waiter: Waiter) -> None:
    """Give the running code's meter, if it has one, the turn's model calls before the waiter is told its outcome."""
    if (count := meter.get()) is not None:
        waiter.before_settling = partial(_count_first, actor, waiter, count, waiter.before_settling)


def _count_first(
    actor: AgentAddress,
    waiter: Waiter,
    count: Meter,
    then: Callable[[object], Outcome[None] | None] | None,
    result: object,
) -> Outcome[None] | None:
    if isinstance(result, Reply):
        _count(count, result.id.partition(".")[0], result.usage.calls)
    elif isinstance(result, Error) and not isinstance(result, StoreError):
        # An error has no usage, so that is read from the conversation, before a run is erased.
        with suppress(AgentStopped):
            counted = actor.loop.start(_count_failed(actor, waiter.turn_id, count))
            waiter.before_settling = then
            return counted
    return None if then is None else then(result)


async def _count_failed(actor: AgentAddress, turn_id: str | None, count: Meter) -> None:
    with suppress(Error):  # The caller is about to be told of the first error.
        _count(count, *await actor.read(partial(_usage_of, turn_id or ""), whole=False))


def _usage_of(request_id: str, conversation: Conversation) -> tuple[str, Sequence[ModelCall]]:
    ended = conversation.ended.get(request_id)
    return (ended.turn, ended.usage) if ended else (request_id, ())


def _count(count: Meter, turn_id: str, calls: Sequence[ModelCall]) -> None:
    counted = _counted.setdefault(count, {})
    for call in calls[counted.get(turn_id, 0) :]:
        counted[turn_id] = counted.get(turn_id, 0) + 1
        count(call)
