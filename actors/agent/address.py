"""The side of an agent's actor that callers use. Each method makes one message, and works from any thread."""

from __future__ import annotations

from abc import abstractmethod
from collections.abc import Awaitable, Callable
from contextlib import AbstractContextManager, suppress
from contextvars import copy_context
from functools import partial
from typing import Any, TypeVar

from pykka.messages import ProxyCall, ProxyGetAttr, ProxySetAttr

from greenroom.actors.agent.mailbox import LoopActor
from greenroom.actors.agent.messages import (
    Answered,
    Cancel,
    Configure,
    Edit,
    Perform,
    Read,
    Stop,
    Stream,
    Submit,
    Subscribe,
    Target,
    Unsubscribe,
    Waiter,
    Watch,
)
from greenroom.actors.agent.publisher import Publisher
from greenroom.actors.journal.conversation import Conversation
from greenroom.actors.journal.journal import Journal
from greenroom.actors.journal.turn_log import Request
from greenroom.actors.runtime.deadlocks import waiting_for
from greenroom.actors.runtime.ports import Ports
from greenroom.handlers.concurrency.outcome import Outcome, refuse_to_block
from greenroom.handlers.delivery.outlet import Outlet
from greenroom.handlers.effect import current_effect
from greenroom.handlers.options import Options
from greenroom.protocol.conversation.content import size_of
from greenroom.protocol.conversation.messages import to_input
from greenroom.protocol.data import Json, encode, new_id, to_plain
from greenroom.protocol.errors import AgentNotFound, AgentStopped, Error, LimitExceeded, MailboxFull
from greenroom.protocol.limits import MB, over
from greenroom.protocol.replies import Reply

T = TypeVar("T")


class AgentAddress(LoopActor):
    """An agent in this process is an `AgentActor`. A cluster has a stand-in, which passes each message on."""

    _stopped: Outcome[None] | None = None

    def __init__(self, name: str, options: Options, ports: Ports, can_run: bool = True) -> None:
        super().__init__(ports.loop)
        self.name = name
        self.options = options
        self.ports = ports
        self.can_run = can_run
        """False for an agent that this process only found in the store, and has no code for."""
        self.publisher = Publisher(name, ports)

    def __str__(self) -> str:
        return f"the agent {self.name!r}"

    @abstractmethod
    def waiting(self) -> int:
        """How many messages have been taken from the mailbox and have no answer yet."""

    # Turns

    def new_submit(self, given: Json, request_id: str | None = None, **settings: Any) -> Submit:
        """A checked request, with the calling code's context variables. Give it to `send`."""
        limits = self.options.limits
        self.require_code()
        for route in self.options.routes:
            given, settings = route(given, settings)
        request = Request(request_id or new_id(), int(self.ports.clock.now() * 1000), given, **settings)
        if request.function != "chat":
            request.input = to_plain(given, "the arguments", limits.message_mb)
            request.key = request.key and f"{request.function}\0{request.key}"
        elif over(size_of(given), limits.message_mb, MB):
            raise LimitExceeded(f"the message is over Limits.message_mb={limits.message_mb}")
        if request.context is not None and over(len(encode(request.context)), limits.state_mb, MB):
            raise LimitExceeded(f"context is over Limits.state_mb={limits.state_mb}")
        if limits.mailbox is not None and len(self.messages) + self.waiting() >= limits.mailbox:
            raise MailboxFull(f"{self} has {limits.mailbox} messages waiting, which is its Limits.mailbox")
        return Submit(request, Waiter(self.new_outcome(), request.id, copy_context()))

    def new_outcome(self) -> Outcome[Any]:
        """For a wait that lasts as long as a turn, and so may be refused as a deadlock."""
        return Outcome(self.loop.asyncio, self.guard)

    def watch(self, target: Target, news: Answered | None = None, stream: Stream | None = None) -> Outcome[Reply]:
        """The turn's next reply, or `None` if there is no such turn. `news` may make it go on."""
        self.send(message := Watch(target, Waiter(self.new_outcome(), stream=stream), news))
        return message.waiter.outcome

    def cancel(self, target: Target) -> Outcome[Reply]:
        """The same, once the turn has been cancelled. That needs no turn to finish, so it is no deadlock."""
        self.send(message := Cancel(target, Waiter(Outcome(self.loop.asyncio))))
        return message.waiter.outcome

    def edit(self, work: Callable[[Journal], object]) -> Outcome[Any]:
        """Change the conversation once the turns that were sent before have ended."""
        self.require_code()
        self.check_wait()
        self.send(message := Edit(work, self.new_outcome()))
        return message.outcome

    # What waits for no turn

    def read(self, view: Callable[[Conversation], T], *, whole: bool = True) -> Outcome[T]:
        """Without `whole`, the view may get a conversation that has only what a snapshot keeps."""
        return self.read_journal(partial(_of_conversation, view), whole=whole)

    def read_journal(self, view: Callable[[Journal], T], *, whole: bool = True) -> Outcome[T]:
        return self._ask(Read, view, whole)

    def perform(self, work: Callable[..., Awaitable[T]], *arguments: object) -> Outcome[T]:
        """Run `work(actor, *arguments)` where the agent is."""
        return self._ask(Perform, work, arguments)

    def configure(self, change: Callable[[Options], Options]) -> Outcome[None]:
        self.require_code()
        return self._ask(Configure, change)

    def subscribe(self, outlet: Outlet) -> Outcome[None]:
        return self._ask(Subscribe, outlet)

    def unsubscribe(self, subscriber: object) -> Outcome[None]:
        return self._ask(Unsubscribe, subscriber)

    def stop_because(self, reason: Error, erase: Callable[[], Awaitable[None]] | None = None) -> Outcome[None]:
        """Only the first call counts. The outcome settles once the name is free."""
        outcome: Outcome[None] = Outcome(self.loop.asyncio)
        if vars(self).setdefault("_stopped", outcome) is outcome:  # This is atomic, whichever threads call.
            self.refuse(reason)
            try:
                self.loop.call(self.post, Stop(reason, erase))
            except AgentStopped:
                outcome.set()
        assert self._stopped is not None
        return self._stopped

    def _ask(self, kind: Callable[..., object], *fields: object) -> Outcome[Any]:
        refuse_to_block(self.loop.asyncio)
        outcome: Outcome[Any] = Outcome(self.loop.asyncio)
        self.send(kind(*fields, outcome))
        return outcome

    # Checks

    def guard(self, outcome: Outcome[Any] | None = None) -> AbstractContextManager[None]:
        """Enter this to wait for one of the agent's turns. It raises if the agent is waiting for the caller."""
        return waiting_for(self.post, self.name, outcome)

    def check_wait(self) -> None:
        """Raise now, before anything is sent, if the caller could not wait for a turn."""
        refuse_to_block(self.loop.asyncio)
        if current_effect.get() is not None:
            with self.guard():
                pass

    def require_code(self) -> None:
        if not self.can_run:
            raise AgentNotFound(
                f"{self} is in the store, but this runtime lacks its code, so it can only be read and its "
                "questions answered. Spawn it, or define its kind, to run it"
            )

    def _on_send(self, message: object, reply_to: object) -> object:
        """What is told or asked through the ref is a user's message, unless it comes from a Pykka proxy."""
        if isinstance(message, ProxyCall | ProxyGetAttr | ProxySetAttr):
            return message
        if isinstance(reply_to, Outcome):
            reply_to.guard = self.guard
        return self.new_submit(to_input(message))

    def _on_ref(self) -> None:
        self.ports.directory.pin(self)

    # For the subclass, on the loop

    def _change_settings(self, message: Configure | Subscribe | Unsubscribe) -> None:
        """It raises what a faulty option raises, and then nothing has changed."""
        if isinstance(message, Configure):
            self.options = message.change(self.options)
        elif isinstance(message, Subscribe):
            self.publisher.add(message.outlet, self.options)
        else:
            self.publisher.remove(message.subscriber)
            kept = tuple(outlet for outlet in self.options.subscribers if outlet.target != message.subscriber)
            if kept != self.options.subscribers:
                self.options = self.options.replace(subscribers=kept, given={**self.options.given, "subscribers": kept})
        self.ports.directory.pin(self)

    def _leave(self) -> None:
        """The agent has stopped."""
        self.ports.directory.remove(self)
        assert self._stopped is not None
        self._stopped.set()


def cancel_quietly(actor: AgentAddress, target: Target) -> None:
    """Ask for a turn to be cancelled, without waiting. An agent that has stopped has none."""
    with suppress(AgentStopped):
        actor.cancel(target)


def _of_conversation(view: Callable[[Conversation], T], journal: Journal) -> T:
    return view(journal.conversation)
