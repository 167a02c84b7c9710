"""The agent actor: it takes messages, and answers at once or hands them to its driver."""

from __future__ import annotations

from collections.abc import Awaitable, Callable
from contextlib import AbstractContextManager
from contextvars import copy_context
from typing import TYPE_CHECKING, Any, NamedTuple

from pykka.messages import ProxyCall, ProxyGetAttr, ProxySetAttr

from greenroom.actors.deadlock import waiting_for
from greenroom.actors.journal.journal import Journal
from greenroom.actors.journal.turn_log import Request
from greenroom.actors.mailbox import LoopActor
from greenroom.actors.turns.driver import Driver
from greenroom.actors.turns.tickets import Chore, Ticket
from greenroom.handlers.concurrency.outcome import Outcome, refuse_to_block
from greenroom.handlers.effect import current_effect
from greenroom.handlers.options import Options
from greenroom.protocol.conversation.content import size_of
from greenroom.protocol.conversation.messages import to_input
from greenroom.protocol.data import Json, encode, new_id
from greenroom.protocol.errors import AgentNotFound, Error, LimitExceeded, MailboxFull
from greenroom.protocol.limits import MB, over

if TYPE_CHECKING:
    from greenroom.actors.registry import Registry


class Command(NamedTuple):
    """A message that runs `function(actor, *arguments)`. `commands.py` has the functions."""

    function: Callable[..., Any]
    arguments: tuple[Any, ...]


class AgentActor(LoopActor):
    """The methods that are not marked otherwise may be called from any thread."""

    def __init__(self, name: str, options: Options, registry: Registry) -> None:
        super().__init__(registry.services.loop)
        self.name = name
        self.registry = registry
        self.driver = Driver(name, registry.services, options, self._stop_because)

    def __str__(self) -> str:
        return f"the agent {self.name!r}"

    def ticket(self, given: Json, **settings: Any) -> Ticket:
        """A ticket for a new request, with the calling code's context variables. `submit` sends it."""
        driver = self.driver
        options, limits = driver.options, driver.options.limits
        self.require_code()
        if options.commands is not None:
            given, settings = options.commands.route(given, settings)
        if over(len(encode(given)) if "function" in settings else size_of(given), limits.message_mb, MB):
            raise LimitExceeded(f"the message is over Limits.message_mb={limits.message_mb}")
        if over(len(self._inbox.envelopes) + len(driver.callers) + 1, limits.mailbox):
            raise MailboxFull(f"{self} has {limits.mailbox} messages waiting, which is its Limits.mailbox")
        request = Request(new_id(), int(driver.services.clock.now() * 1000), given, **settings)
        if request.key is not None and request.function != "chat":
            request.key = f"{request.function}\0{request.key}"
        return Ticket(Outcome(self._loop.asyncio, self.waiting), request.id, request, copy_context())

    def watch(self, turn_id: str | None, request: Request | None = None) -> Ticket:
        """A ticket for a turn that exists, or with `None`, for whichever is first."""
        return Ticket(Outcome(self._loop.asyncio, self.waiting), turn_id, request)

    def submit(self, ticket: Ticket, *, waits: bool = False) -> None:
        """`waits` says that the caller will now wait for the reply."""
        if self._is_free():
            # A turn's own calls are never eager, or a chain of agents would pile up on one stack.
            self.driver.submit(ticket, now=waits and current_effect.get() is None)
        else:
            self._post(ticket)

    def between_turns(self, work: Callable[[Journal], Awaitable[Any]]) -> Outcome[Any]:
        """Change the conversation once the turns that were sent before have ended."""
        self.require_code()
        self.check_wait()
        outcome: Outcome[Any] = Outcome(self._loop.asyncio, self.waiting)
        self._post(Chore(work, outcome))
        return outcome

    def command(self, function: Callable[..., Any], *arguments: object) -> Outcome[Any]:
        """Run a function on the loop, in order with the other messages, without waiting for any turn."""
        refuse_to_block(self._loop.asyncio)
        outcome: Outcome[Any] = Outcome(self._loop.asyncio)
        self._post(Command(function, arguments), outcome)
        return outcome

    def waiting(self) -> AbstractContextManager[None]:
        return waiting_for(self.driver)

    def check_wait(self) -> None:
        """Raise now, before anything is sent, if the caller could not wait for a turn."""
        refuse_to_block(self._loop.asyncio)
        if current_effect.get() is not None:
            with self.waiting():
                pass

    def require_code(self) -> None:
        if not self.driver.has_code:
            raise AgentNotFound(
                f"{self} is in the store, but this runtime lacks its code, so it can only be read and its "
                "questions answered. Spawn it, or define its kind, to run it"
            )

    def _on_send(self, message: object, reply_to: object) -> object:
        """What is told or asked through the ref is a user's message, unless it comes from a Pykka proxy."""
        if isinstance(message, ProxyCall | ProxyGetAttr | ProxySetAttr):
            return message
        ticket = self.ticket(to_input(message))
        if isinstance(reply_to, Outcome):
            reply_to.guard = self.waiting
        return ticket

    def _on_ref(self) -> None:
        self.registry.pin(self)

    # On the loop

    def on_receive(self, message: Command | Ticket | Chore) -> Any:
        if isinstance(message, Command):
            return message.function(self, *message.arguments)
        self.driver.submit(message)
        return message.outcome

    def on_failure(self, exception_type: object, exception_value: BaseException | None, traceback: object) -> None:
        if isinstance(exception_value, Exception):
            self.driver.crash(exception_value)

    async def _shut_down(self, reason: Error) -> None:
        await self.driver.stop(reason)
        self.registry.remove(self)
