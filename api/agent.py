"""The handle on an agent, in its async and blocking faces."""

from __future__ import annotations

import time
from collections.abc import Iterable
from contextlib import suppress
from functools import partial
from typing import Any

import pykka

from greenroom.actors import answers, commands
from greenroom.actors.agent import AgentActor
from greenroom.actors.names import check_name
from greenroom.actors.turns.tickets import Ticket
from greenroom.faces import blocking
from greenroom.handlers.concurrency.outcome import refuse_to_block
from greenroom.handlers.delivery.subscribers import Subscriber, to_outlet
from greenroom.handlers.invocation import check_seconds
from greenroom.handlers.options import check_window
from greenroom.handlers.tools.toolbox import to_toolbox
from greenroom.protocol.data import JsonObject, clean_text, to_plain
from greenroom.protocol.errors import AgentStopped, UsageError
from greenroom.protocol.messages import to_input, to_messages
from greenroom.protocol.replies import Decision, Question, Reply, Status, Verdict
from greenroom.protocol.usage import Usage
from greenroom.turn import EventStream, Turn, await_reply


class _Handle:
    """What both faces have: the calls that never wait."""

    __slots__ = ("_actor",)

    def __init__(self, actor: AgentActor) -> None:
        self._actor = actor

    @property
    def name(self) -> str:
        """The agent's name."""
        return self._actor.name

    @property
    def ref(self) -> pykka.ActorRef[Any]:
        """The Pykka actor. `ref.tell("hi")` and `ref.ask("hi")` run a turn."""
        return self._actor.actor_ref

    def send(
        self, message: object, *, key: str | None = None, context: object = None, window: int | None = None
    ) -> Turn:
        """Send a message, and get its `Turn` at once. The arguments are those of `chat`."""
        return self._send(Turn, self._ticket(message, key, context, window))  # type: ignore[no-any-return]

    def chat_stream(
        self, message: object, *, key: str | None = None, context: object = None, window: int | None = None
    ) -> EventStream:
        """Send a message, and get its turn's events, for `for` or `async for`. The arguments are those of `chat`."""
        return self._send(EventStream, self._ticket(message, key, context, window))  # type: ignore[no-any-return]

    def _ticket(self, message: object, key: str | None, context: object, window: int | None) -> Ticket:
        if key is None and context is None and window is None:
            return self._actor.ticket(to_input(message))
        return self._actor.ticket(
            to_input(message),
            key=None if key is None else check_name(key, "a key"),
            context=to_plain(context, "context"),
            window=None if window is None else check_window(window),
        )

    def _send(self, handle: type[Turn], ticket: Ticket) -> Any:
        turn = handle(self._actor, ticket)
        self._actor.submit(ticket)
        return turn

    def __eq__(self, other: object) -> bool:
        return type(other) is type(self) and self._actor is other._actor

    def __hash__(self) -> int:
        return hash(self._actor)

    def __repr__(self) -> str:
        return f"<{type(self).__name__} {self.name!r}>"


class AsyncAgent(_Handle):
    """`agent.aio`: the methods of `Agent` as coroutines, for any event loop."""

    __slots__ = ()

    async def chat(
        self,
        message: object,
        *,
        timeout: float | None = None,
        key: str | None = None,
        context: object = None,
        window: int | None = None,
    ) -> Reply:
        """Run a turn, tools included, and return its reply.

        Args:
            message: Text, an `Image`, or a list of both.
            timeout: Seconds to wait. Then `Timeout` is raised, and the turn is cancelled unless it has a key.
            key: The same key twice runs once, and gives the same result.
            context: JSON data, such as the user's id, that is stored with the turn and given to its tools.
            window: How many earlier messages the model sees in this turn.
        """
        check_seconds("timeout", timeout)
        return await await_reply(self._actor, self._ticket(message, key, context, window), timeout)

    async def steer(self, message: object) -> Turn:
        """Add a message to the running turn, before its next model call. An idle agent starts a turn with it."""
        return await self._join(message, "steer")

    async def follow_up(self, message: object) -> Turn:
        """Add a message to the running turn, for when it would end. An idle agent starts a turn with it."""
        return await self._join(message, "follow_up")

    async def _join(self, message: object, mode: str) -> Turn:
        refuse_to_block(self._actor.driver.services.loop.asyncio)
        turn: Turn = self._send(Turn, self._actor.ticket(to_input(message), mode=mode))
        await turn.accepted
        return turn

    async def cancel(self) -> bool:
        """Cancel the current turn now, and say whether there was one. Messages that wait behind it still run."""
        actor = self._actor
        actor.require_code()
        refuse_to_block(actor.driver.services.loop.asyncio)
        ticket = Ticket(actor.driver.services.loop.asyncio, None)
        ticket.cancels = True
        actor.submit(ticket)
        reply = await ticket.outcome
        return reply is not None and reply.status == "cancelled"

    async def history(self) -> list[JsonObject]:
        """The conversation, as plain dicts with `id`, `role`, `content` and `timestamp`."""
        messages: list[JsonObject] = await self._actor.command(commands.history)
        return messages

    async def set_history(self, messages: Iterable[object]) -> None:
        """Go on from these message dicts instead, once earlier turns have ended. `state` starts afresh."""
        await self._actor.between_turns(partial(commands.replace_history, to_messages(messages, time.time())))

    async def clear_history(self) -> None:
        """Start afresh, once earlier turns have ended."""
        await self.set_history([])

    async def status(self) -> Status:
        """What the agent is doing. It answers in the middle of a turn."""
        status: Status = await self._actor.command(commands.status)
        return status

    async def usage(self) -> Usage:
        """The tokens that the agent has used in all its turns."""
        usage: Usage = await self._actor.command(commands.usage)
        return usage

    async def configure(self, /, **options: Any) -> None:
        """Change any of the options of `spawn`, from the next model or tool call on. `None` restores a default."""
        history = options.pop("history", None)
        await self._actor.command(commands.configure, lambda _: options)
        if history is not None:
            await self.set_history(history)

    async def add_tools(self, /, *tools: object, **named: object) -> None:
        """Give the agent more tools."""
        added = to_toolbox(tools).plus(to_toolbox(named))
        await self._actor.command(
            commands.configure, lambda now: {"tools": to_toolbox(now.given.get("tools", ())).plus(added)}
        )

    async def remove_tools(self, *tools: object) -> None:
        """Take tools away, each given by its name or as it was added."""
        await self._actor.command(
            commands.configure, lambda now: {"tools": to_toolbox(now.given.get("tools", ())).minus(tools)}
        )

    async def subscribe(self, target: Subscriber) -> None:
        """Send every event from now on to a `pykka.ActorRef` or a callable."""
        await self._actor.command(commands.subscribe, to_outlet(target))

    async def unsubscribe(self, target: Subscriber) -> None:
        """Stop sending events to a subscriber."""
        await self._actor.command(commands.unsubscribe, to_outlet(target).target)

    async def pending(self) -> list[Question]:
        """The agent's open questions, oldest first."""
        asked: list[Question] = await self._actor.command(answers.pending)
        return asked

    async def approve(self, id: str, *, arguments: JsonObject | None = None, by: str | None = None) -> Reply:
        """Let a tool call run, perhaps with other arguments, and return the turn's next reply."""
        if arguments is not None and not isinstance(arguments, dict):
            raise UsageError(f"arguments is a dict; got {type(arguments).__name__}")
        return await self._decide(id, "approved", arguments, None, by)

    async def deny(self, id: str, reason: str | None = None, *, by: str | None = None) -> Reply:
        """Refuse a question, and return the turn's next reply. The model is told the reason."""
        return await self._decide(id, "denied", None, reason, by)

    async def resume(self, id: str, value: object, *, by: str | None = None) -> Reply:
        """Answer a question that `interrupt` asked, and return the turn's next reply."""
        return await self._decide(id, "answered", value, None, by)

    async def _decide(self, id: str, verdict: Verdict, value: object, reason: str | None, by: str | None) -> Reply:
        actor = self._actor
        reason, by = (None if text is None else clean_text(str(text)) for text in (reason, by))
        decision = Decision(verdict, to_plain(value, "the answer"), reason, by, actor.driver.services.clock.now())
        with actor.waiting():
            reply: Reply = await actor.command(answers.answer, check_name(id, "a question's id"), decision)
        return reply

    async def stop(self) -> None:
        """Stop the actor. Waiting callers get `AgentStopped`. The conversation stays in the store."""
        with suppress(AgentStopped):
            await self._actor.command(commands.stop)


class Agent(_Handle):
    """A named agent. Its methods block, and work from any thread; `aio` has them as coroutines."""

    __slots__ = ()

    @property
    def aio(self) -> AsyncAgent:
        """The same methods as coroutines."""
        return AsyncAgent(self._actor)

    chat = blocking(AsyncAgent.chat)
    steer = blocking(AsyncAgent.steer)
    follow_up = blocking(AsyncAgent.follow_up)
    cancel = blocking(AsyncAgent.cancel)
    history = blocking(AsyncAgent.history)
    set_history = blocking(AsyncAgent.set_history)
    clear_history = blocking(AsyncAgent.clear_history)
    status = blocking(AsyncAgent.status)
    usage = blocking(AsyncAgent.usage)
    configure = blocking(AsyncAgent.configure)
    add_tools = blocking(AsyncAgent.add_tools)
    remove_tools = blocking(AsyncAgent.remove_tools)
    subscribe = blocking(AsyncAgent.subscribe)
    unsubscribe = blocking(AsyncAgent.unsubscribe)
    pending = blocking(AsyncAgent.pending)
    approve = blocking(AsyncAgent.approve)
    deny = blocking(AsyncAgent.deny)
    resume = blocking(AsyncAgent.resume)
    stop = blocking(AsyncAgent.stop)
