"""One definition for many conversations, and for runs."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any, Generic, Unpack, overload

from typing_extensions import TypeForm

from greenroom.actors.agent.address import AgentAddress
from greenroom.actors.agent.messages import Submit
from greenroom.actors.features.runs import discard, erase_after, start_run
from greenroom.actors.runtime.registry import Registry
from greenroom.agent import Agent
from greenroom.agent.handle import chat_request
from greenroom.faces import blocking
from greenroom.handlers.concurrency.outcome import refuse_to_block
from greenroom.handlers.invocation import check_seconds
from greenroom.handlers.options import Options
from greenroom.keywords import JsonSchema, RunSettings
from greenroom.protocol.conversation.messages import Message, to_messages
from greenroom.protocol.errors import UsageError
from greenroom.protocol.generics import OutputT, ValueT
from greenroom.protocol.names import name_in_kind
from greenroom.protocol.replies import Reply
from greenroom.turn import EventStream, await_reply


def new_run(
    registry: Registry,
    options: Options | str,
    message: object,
    earlier: Sequence[Message],
    settings: Mapping[str, Any],
) -> tuple[AgentAddress, Submit]:
    """A run's agent, and the request to send it. `options` may be the name of a kind."""
    if "key" in settings:
        raise UsageError("a run is erased when it ends, so it cannot have a key; use kind(key).chat(..., key=...)")
    actor = start_run(registry, options, earlier)
    try:
        request = chat_request(actor, message, len(earlier), **settings)
    except BaseException:
        discard(actor)
        raise
    erase_after(actor, request.waiter)
    return actor, request


def _take_history(registry: Registry, settings: dict[str, Any]) -> Sequence[Message]:
    history = settings.pop("history", None)
    return () if history is None else to_messages(history, registry.ports.clock.now())


async def await_run(
    registry: Registry, options: Options | str, message: object, timeout: float | None, settings: dict[str, Any]
) -> Reply:
    check_seconds("timeout", timeout)
    refuse_to_block(registry.ports.loop.asyncio)
    return await await_reply(*new_run(registry, options, message, _take_history(registry, settings), settings), timeout)


class _KindHandle(Generic[OutputT]):
    def __init__(self, name: str, registry: Registry) -> None:
        self.name = name
        self._registry = registry

    @overload
    def run_stream(
        self, message: object, *, output: TypeForm[ValueT], **settings: Unpack[RunSettings]
    ) -> EventStream[ValueT]: ...
    @overload
    def run_stream(
        self, message: object, *, output: JsonSchema | None = None, **settings: Unpack[RunSettings]
    ) -> EventStream[OutputT]: ...
    def run_stream(self, message: object, **settings: Any) -> EventStream[Any]:
        """`run`, with the turn's events as `chat_stream` gives them."""
        actor, request = new_run(self._registry, self.name, message, _take_history(self._registry, settings), settings)
        stream: EventStream[Any] = EventStream(actor, request)
        actor.send(request)
        return stream


class AsyncKind(_KindHandle[OutputT]):
    """`kind.aio`: the methods of `Kind` as coroutines, for any event loop."""

    @overload
    async def run(
        self,
        message: object,
        *,
        output: TypeForm[ValueT],
        timeout: float | None = None,
        **settings: Unpack[RunSettings],
    ) -> Reply[ValueT]: ...
    @overload
    async def run(
        self,
        message: object,
        *,
        output: JsonSchema | None = None,
        timeout: float | None = None,
        **settings: Unpack[RunSettings],
    ) -> Reply[OutputT]: ...
    async def run(self, message: object, *, timeout: float | None = None, **settings: Any) -> Reply[Any]:
        """Run one turn in a conversation of its own, which is erased when it ends. Runs do not wait for each other.

        The keywords are those of `chat`, without `key`, and `history`: message dicts for the run to start from.
        A run that pauses stays until it has been answered, under the name in `reply.pending[0].agent`.
        """
        return await await_run(self._registry, self.name, message, timeout, settings)


class Kind(_KindHandle[OutputT]):
    """One definition for many conversations: `support("ticket-17")` gets or starts the agent `support/ticket-17`."""

    def __init__(self, name: str, registry: Registry) -> None:
        super().__init__(name, registry)
        self.aio: AsyncKind[OutputT] = AsyncKind(name, registry)
        """The same methods as coroutines."""

    def __call__(self, key: str) -> Agent[OutputT]:
        actor = self._registry.find(name_in_kind(self.name, key))
        assert actor is not None
        return Agent(actor)

    if TYPE_CHECKING:

        @overload
        def run(
            self,
            message: object,
            *,
            output: TypeForm[ValueT],
            timeout: float | None = None,
            **settings: Unpack[RunSettings],
        ) -> Reply[ValueT]: ...
        @overload
        def run(
            self,
            message: object,
            *,
            output: JsonSchema | None = None,
            timeout: float | None = None,
            **settings: Unpack[RunSettings],
        ) -> Reply[OutputT]: ...
        def run(self, message: object, **settings: Any) -> Reply[Any]:
            """Run one turn in a conversation of its own, which is erased when it ends."""

    else:
        run = blocking(AsyncKind.run)
