"""Running and directing turns."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any, Generic, Unpack, overload

from typing_extensions import TypeForm

from greenroom.actors.agent import views
from greenroom.actors.features.runs import erase_if_over
from greenroom.agent.handle import Handle, chat_request, checked
from greenroom.faces import blocking
from greenroom.handlers.concurrency.outcome import refuse_to_block
from greenroom.handlers.invocation import check_seconds
from greenroom.keywords import JsonSchema, TurnSettings
from greenroom.protocol.conversation.messages import to_input
from greenroom.protocol.errors import AgentStopped
from greenroom.protocol.generics import OutputT, ValueT
from greenroom.protocol.names import is_run
from greenroom.protocol.replies import Reply, Status
from greenroom.protocol.usage import Usage
from greenroom.turn import EventStream, Turn, await_reply


class Sending(Handle, Generic[OutputT]):
    @overload
    def send(self, message: object, *, output: TypeForm[ValueT], **settings: Unpack[TurnSettings]) -> Turn[ValueT]: ...
    @overload
    def send(
        self, message: object, *, output: JsonSchema | None = None, **settings: Unpack[TurnSettings]
    ) -> Turn[OutputT]: ...
    def send(self, message: object, **settings: Any) -> Turn[Any]:
        """Send a message, and get its `Turn` at once. The arguments are those of `chat`."""
        return self._send(Turn, chat_request(self._actor, message, **settings))

    @overload
    def chat_stream(
        self, message: object, *, output: TypeForm[ValueT], **settings: Unpack[TurnSettings]
    ) -> EventStream[ValueT]: ...
    @overload
    def chat_stream(
        self, message: object, *, output: JsonSchema | None = None, **settings: Unpack[TurnSettings]
    ) -> EventStream[OutputT]: ...
    def chat_stream(self, message: object, **settings: Any) -> EventStream[Any]:
        """Send a message, and get its turn's events, for `for` or `async for`. The arguments are those of `chat`."""
        return self._send(EventStream, chat_request(self._actor, message, **settings))


class AsyncTurns(Sending[OutputT]):
    @overload
    async def chat(
        self,
        message: object,
        *,
        output: TypeForm[ValueT],
        timeout: float | None = None,
        **settings: Unpack[TurnSettings],
    ) -> Reply[ValueT]: ...
    @overload
    async def chat(
        self,
        message: object,
        *,
        output: JsonSchema | None = None,
        timeout: float | None = None,
        **settings: Unpack[TurnSettings],
    ) -> Reply[OutputT]: ...
    async def chat(self, message: object, *, timeout: float | None = None, **settings: Any) -> Reply[Any]:
        """Run a turn, tools included, and return its reply.

        Args:
            message: Text, an `Image`, or a list of both.
            timeout: Seconds to wait. Then `Timeout` is raised, and the turn is cancelled unless it has a key.
            key: The same key twice runs once, and gives the same result.
            context: JSON data, such as the user's id, that is stored with the turn and given to its tools.
            deps: Live objects for this turn, such as a database connection. They are not stored.
            output: The type or JSON Schema of this turn's answer.
            llm: A model string for this turn.
            tools: The names of the only tools that this turn may use.
            window: How many earlier messages the model sees in this turn.
        """
        check_seconds("timeout", timeout)
        return await await_reply(self._actor, chat_request(self._actor, message, **settings), timeout)

    async def steer(self, message: object, *, key: str | None = None, context: object = None) -> Turn[OutputT]:
        """Add a message to the running turn, before its next model call. An idle agent starts a turn with it.

        `key` is as for `chat`. A message whose `context` differs from the running turn's gets a turn of its own.
        """
        return await self._join(message, "steer", key, context)

    async def follow_up(self, message: object, *, key: str | None = None, context: object = None) -> Turn[OutputT]:
        """Add a message to the running turn, for when it would end. Otherwise it is like `steer`."""
        return await self._join(message, "follow_up", key, context)

    async def _join(self, message: object, mode: str, key: str | None, context: object) -> Turn[OutputT]:
        refuse_to_block(self._actor.loop.asyncio)
        turn = self._send(Turn, self._actor.new_submit(to_input(message), mode=mode, **checked(key, context)))
        await turn.accepted
        return turn

    async def cancel(self) -> bool:
        """Cancel the current turn now, and say whether there was one. Messages that wait behind it still run."""
        self._actor.require_code()
        refuse_to_block(self._actor.loop.asyncio)
        reply = await self._actor.cancel(None)
        if is_run(self.name):
            await self._actor.loop.start(erase_if_over(self._actor))
        return reply is not None and reply.status == "cancelled"

    async def status(self) -> Status:
        """What the agent is doing. It answers in the middle of a turn."""
        return await self._actor.perform(views.status)

    async def usage(self) -> Usage:
        """The tokens that the agent has used in all its turns."""
        return await self._actor.read(views.usage)

    async def stop(self) -> None:
        """Stop the actor. Waiting callers get `AgentStopped`. The conversation stays in the store."""
        refuse_to_block(self._actor.loop.asyncio)
        await self._actor.stop_because(AgentStopped(f"{self._actor} was stopped"))


class Turns(Sending[OutputT]):
    if TYPE_CHECKING:  # `blocking` cannot carry overloads, or the type of the output.

        @overload
        def chat(
            self,
            message: object,
            *,
            output: TypeForm[ValueT],
            timeout: float | None = None,
            **settings: Unpack[TurnSettings],
        ) -> Reply[ValueT]: ...
        @overload
        def chat(
            self,
            message: object,
            *,
            output: JsonSchema | None = None,
            timeout: float | None = None,
            **settings: Unpack[TurnSettings],
        ) -> Reply[OutputT]: ...
        def chat(self, message: object, **settings: Any) -> Reply[Any]:
            """Run a turn, tools included, and return its reply."""

        def steer(self, message: object, *, key: str | None = None, context: object = None) -> Turn[OutputT]:
            """Add a message to the running turn, before its next model call."""

        def follow_up(self, message: object, *, key: str | None = None, context: object = None) -> Turn[OutputT]:
            """Add a message to the running turn, for when it would end."""

    else:
        chat = blocking(AsyncTurns.chat)
        steer = blocking(AsyncTurns.steer)
        follow_up = blocking(AsyncTurns.follow_up)
    cancel = blocking(AsyncTurns.cancel)
    status = blocking(AsyncTurns.status)
    usage = blocking(AsyncTurns.usage)
    stop = blocking(AsyncTurns.stop)
