"""Everything that an agent's actor can be told. Nothing else changes it."""

from __future__ import annotations

import asyncio
from collections.abc import Awaitable, Callable, Mapping
from contextvars import Context
from typing import Any, Protocol

from msgspec import Struct

from greenroom.actors.journal.journal import Callback, Journal
from greenroom.actors.journal.turn_log import Request
from greenroom.agent_scripts import Script
from greenroom.handlers.concurrency.outcome import Outcome
from greenroom.handlers.delivery.outlet import Outlet, Sink
from greenroom.handlers.effect import Effect, Handler
from greenroom.handlers.options import Options
from greenroom.protocol.data import JsonObject
from greenroom.protocol.errors import Error, StoreError
from greenroom.protocol.replies import Question, Reply

Post = Callable[[Any], None]
"""Puts a message in one actor's mailbox, from the loop. A task gets this, and never the actor."""

Target = Request | str | None
"""A turn: the one that a request or its key began, the one with this id, or the current one."""


class Stream(Sink, Protocol):
    """A sink for one turn's events, closed when the turn stops."""

    def close(self, error: BaseException | None = None) -> None: ...


class Waiter(Struct, eq=False):
    """One caller's interest in one turn. It is settled the next time that the turn ends or pauses."""

    outcome: Outcome[Reply]
    turn_id: str | None = None
    variables: Context | None = None
    """The caller's context variables."""
    accepted: Outcome[None] | None = None
    stream: Stream | None = None
    parent: Effect | None = None
    """The other agent's effect that waits for this turn."""
    is_stored: bool = False
    """Whether the store is known to have had its request. If that is missing later, the agent was deleted."""
    is_in_doubt: bool = False
    """Whether the store failed during a write of its request, which it may have kept."""
    forwarded: tuple[bytes, bytes | None] | None = None
    """The key of the row that passed it to another runtime, and which runtime owned the agent then."""
    attachment: object = None
    """Live objects for the turn, which are never stored."""
    before_settling: Callable[[object], Outcome[None] | None] | None = None
    """Gets the result first. If it starts some work, the caller is told once that is done."""

    def confirm(self, failure: Exception | None = None) -> None:
        """The write that holds its request has ended."""
        self.is_in_doubt = isinstance(failure, StoreError)
        if failure is None:
            self.is_stored = True
            if self.accepted is not None:
                self.accepted.set()

    def settle(self, result: Reply | BaseException | None) -> None:
        """`None` says that there was no turn to wait for."""
        if self.before_settling is not None:
            start, self.before_settling = self.before_settling, None
            if (work := start(result)) is not None:
                return work.when_done(lambda _: self.settle(result))
        reply, error = (None, result) if isinstance(result, BaseException) else (result, None)
        if self.stream is not None:
            self.stream.close(error)
        if self.accepted is not None:
            self.accepted.settle(None, None if self.is_stored else error)
        self.outcome.settle(reply, error)


# From callers


class Submit(Struct, frozen=True):
    """Run a turn for this request, unless the journal already has it or its key."""

    target: Request
    waiter: Waiter
    only_in: int = 0
    """If set, the stream of the conversation that it is for. It is refused if that has been deleted."""


class Answered(Struct, frozen=True):
    """A question has been settled in the store, or has passed its deadline."""

    question_id: str
    due: bytes | None = None
    """The row that says so. It stays until the agent has acted on it, in case the process dies first."""


class Watch(Struct, frozen=True):
    """Wait for a turn that exists."""

    target: Target
    waiter: Waiter
    news: Answered | None = None
    """The caller's own answer. It comes in the same message, so that the caller waits before the turn goes on."""


class Cancel(Struct, frozen=True):
    """Cancel a turn, whether it is queued, running or paused, and wait for it to end."""

    target: Target
    waiter: Waiter


class Edit(Struct, frozen=True):
    """Change the conversation between turns, after those that were sent before."""

    work: Callable[[Journal], object]
    """It runs again if another process wrote first."""
    outcome: Outcome[Any]


class Read(Struct, frozen=True):
    """Look at the conversation, without waiting for any turn."""

    view: Callable[[Journal], object]
    needs_whole: bool
    outcome: Outcome[Any]


class Perform(Struct, frozen=True):
    """Start `work(actor, *arguments)` in a task. It is for what needs the store but not the journal."""

    work: Callable[..., Awaitable[Any]]
    arguments: tuple[Any, ...]
    outcome: Outcome[Any]


class Configure(Struct, frozen=True):
    change: Callable[[Options], Options]
    outcome: Outcome[None]


class Subscribe(Struct, frozen=True):
    outlet: Outlet
    outcome: Outcome[None]


class Unsubscribe(Struct, frozen=True):
    subscriber: object
    outcome: Outcome[None]


class Stop(Struct, frozen=True):
    """A durable store keeps unfinished turns for the next start. Without one, or with `erase`, they fail."""

    reason: Error
    erase: Callable[[], Awaitable[None]] | None = None
    """Erases the agent once it has stopped, while it still has its name."""


# From the runtime


class Poke(Struct, frozen=True):
    """Look at the store again, since another process may have written."""


class Forwarded(Struct, frozen=True):
    """All that other processes have left for the agent. It is one message, so that none can overtake an earlier one."""

    rows: dict[bytes, Request | str | None]
    """By its key, each row's request, or the id of a turn that it cancels. `None` stands for a damaged row."""


class Resubscribed(Struct, frozen=True):
    """The runtime's own subscribers have changed."""


class Sleep(Struct, frozen=True):
    """Give back what an idle agent can do without."""

    is_early: bool = False
    """Only if waking will cost it next to nothing."""


# From tasks. Each names what it is about, and is dropped if the actor has moved on from that.


class Flush(Struct, frozen=True):
    """Store everything so far."""

    journal: Journal
    then: Callback


class Stored(Struct, frozen=True):
    journal: Journal


class JournalFailed(Struct, frozen=True):
    """The journal cannot go on: a write was refused, the store failed, or the loop is shutting down."""

    journal: Journal
    error: Exception


class Recalled(Struct, frozen=True):
    """A message needed more than a partial journal has, and the whole one has been read, or could not be."""

    journal: Journal
    message: object
    whole: Journal | Exception


class PhaseDone(Struct, frozen=True):
    """The task of a phase that loads, reviews, cleans up or erases has its result, or its exception."""

    phase: object
    result: Any


# About the running turn


class TurnMessage(Struct, frozen=True):
    turn: object


class EffectDone(TurnMessage, frozen=True):
    effect: Effect
    result: object
    """What its handler returned or raised."""


class EffectWaits(TurnMessage, frozen=True):
    """An effect can do nothing until one of these questions is settled."""

    effect: Effect
    questions: tuple[Question, ...]
    resumed: asyncio.Future[None]


class EffectResumes(TurnMessage, frozen=True):
    effect: Effect


class StartScript(TurnMessage, frozen=True):
    within: Effect | None
    """The effect whose handler runs the script, unless it is the turn's own."""
    script: Script
    handlers: Mapping[str, Handler]
    start: JsonObject
    trusted: bool
    variables: Context
    ended: asyncio.Future[Any] | None = None
    """Gets the script's value. With none, that value ends the turn."""


class StopScript(TurnMessage, frozen=True):
    """Whoever started the script no longer waits for it."""

    started: StartScript


class Stepped(TurnMessage, frozen=True):
    """A script can go on, with its worker's answer or exception if it waited for one."""

    started: StartScript
    answer: str | Exception | None


class Prepared(TurnMessage, frozen=True):
    """The turn has its settings and dependencies, or the error that came instead."""

    error: Error | None


class Checked(TurnMessage, frozen=True):
    """Turn middleware has seen a steering or follow-up message."""

    request_id: str
    passed: bool


class Concluded(TurnMessage, frozen=True):
    """Turn middleware, or else the conclusions of features, have returned or raised."""

    result: object


class Cool(TurnMessage, frozen=True):
    """A paused turn has been warm for long enough."""


class Halt(TurnMessage, frozen=True):
    """A handler cancels its own turn or, with an error, a limit fails it."""

    error: Error | None = None
