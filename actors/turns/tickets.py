"""The callers who wait on an agent."""

from __future__ import annotations

from collections.abc import Awaitable, Callable, Sequence
from contextvars import Context
from typing import Any, Protocol

import msgspec

from greenroom.actors.journal.journal import Journal
from greenroom.actors.journal.turn_log import Request
from greenroom.handlers.concurrency.outcome import Outcome
from greenroom.handlers.delivery.outlet import Sink
from greenroom.handlers.effect import Effect
from greenroom.protocol.replies import Reply


class Stream(Sink, Protocol):
    """A sink for one turn's events, closed when the turn stops."""

    def close(self, error: BaseException | None = None) -> None: ...


class Ticket(msgspec.Struct, eq=False):
    """One caller's interest in one turn. It is settled the next time that the turn ends or pauses."""

    outcome: Outcome[Reply]
    turn_id: str | None
    """`None` stands for whichever turn is first when the ticket is admitted."""
    request: Request | None = None
    """What to do, unless the turn exists already."""
    variables: Context | None = None
    """The caller's context variables."""
    accepted: Outcome[None] | None = None
    stream: Stream | None = None
    parent: Effect | None = None
    """The other agent's effect that waits for this turn."""
    cancels: bool = False
    was_stored: bool = False
    """Set if the store is known to have had its request. If that is missing later, the agent was deleted."""

    def settle(self, result: Reply | BaseException | None) -> None:
        """`None` says that there was no turn to wait for."""
        reply, error = (None, result) if isinstance(result, BaseException) else (result, None)
        if self.stream is not None:
            self.stream.close(error)
        if self.accepted is not None:
            self.accepted.settle(None, error)
        self.outcome.settle(reply, error)


class Chore:
    """A change to the conversation that is made between turns, after those that were sent before it."""

    __slots__ = ("behind", "outcome", "work")

    def __init__(self, work: Callable[[Journal], Awaitable[Any]], outcome: Outcome[Any]) -> None:
        self.work = work
        """It runs again if another process wrote first."""
        self.outcome = outcome
        self.behind = 0
        """The number of the last request before it."""


class Callers:
    """Tickets and chores, from their arrival until they are settled."""

    __slots__ = ("arrivals", "chores", "waiting")

    def __init__(self) -> None:
        self.arrivals: list[Ticket | Chore] = []
        """Not yet in the journal."""
        self.waiting: dict[str, list[Ticket]] = {}
        self.chores: list[Chore] = []

    def __len__(self) -> int:
        return len(self.arrivals) + len(self.waiting) + len(self.chores)

    def of(self, turn_id: str) -> Sequence[Ticket]:
        return self.waiting.get(turn_id, ())

    def settle(self, turn_id: str, result: Reply | BaseException) -> None:
        for ticket in self.waiting.pop(turn_id, ()):
            if ticket.accepted is not None:
                ticket.accepted.set()
            ticket.settle(result)

    def arrive_again(self) -> None:
        """The journal is being read again, so each ticket has to find out what became of its turn."""
        if self.waiting:
            self.arrivals[:0] = [ticket for tickets in self.waiting.values() for ticket in tickets]
            self.waiting = {}

    def fail_all(self, error: BaseException) -> None:
        self.arrive_again()
        callers, self.arrivals, self.chores = [*self.chores, *self.arrivals], [], []
        for caller in callers:
            if isinstance(caller, Ticket):
                caller.settle(error)
            else:
                caller.outcome.fail(error)
