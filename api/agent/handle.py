"""What both faces of an agent have: the calls that never wait."""

from __future__ import annotations

from importlib import import_module
from typing import Any, TypeVar

import pykka

from greenroom.actors.agent.address import AgentAddress
from greenroom.actors.agent.messages import Submit
from greenroom.handlers.options import check_window
from greenroom.protocol.conversation.messages import to_input
from greenroom.protocol.data import to_plain
from greenroom.protocol.errors import UsageError
from greenroom.protocol.names import check_name
from greenroom.turn import EventStream, Turn

T = TypeVar("T", bound=Turn)


def checked(key: str | None, context: object) -> dict[str, Any]:
    """The two settings that every kind of request takes."""
    return {"key": None if key is None else check_name(key, "a key"), "context": to_plain(context, "context")}


class Handle:
    """A way to reach one actor."""

    def __init__(self, actor: AgentAddress) -> None:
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
        return self._send(Turn, self._chat_request(message, key, context, window))

    def chat_stream(
        self, message: object, *, key: str | None = None, context: object = None, window: int | None = None
    ) -> EventStream:
        """Send a message, and get its turn's events, for `for` or `async for`. The arguments are those of `chat`."""
        return self._send(EventStream, self._chat_request(message, key, context, window))

    def call_stream(
        self, function: str, /, *args: object, key: str | None = None, context: object = None
    ) -> EventStream:
        """`call`, with the turn's events as `chat_stream` gives them."""
        return self._send(EventStream, self._function_request(function, args, key, context))

    def invoke_stream(self, state: object, *, key: str | None = None, context: object = None) -> EventStream:
        """`invoke`, with the turn's events as `chat_stream` gives them."""
        return self.call_stream("invoke", state, key=key, context=context)

    def as_tool(self, **settings: Any) -> Any:
        """This agent as another's tool. The settings are those of `SubAgent`."""
        return import_module("greenroom.handlers.features.teams").SubAgent(self, **settings)

    def _chat_request(self, message: object, key: str | None, context: object, window: int | None) -> Submit:
        if key is None and context is None and window is None:
            return self._actor.new_submit(to_input(message))
        window = None if window is None else check_window(window)
        return self._actor.new_submit(to_input(message), window=window, **checked(key, context))

    def _function_request(self, function: str, args: tuple[object, ...], key: str | None, context: object) -> Submit:
        if function == "chat":
            if len(args) != 1:
                raise UsageError("the function chat takes one message")
            return self._chat_request(args[0], key, context, None)
        function = check_name(function, "a function's name")
        return self._actor.new_submit(args, function=function, mode="wait", **checked(key, context))

    def _send(self, handle: type[T], message: Submit) -> T:
        turn = handle(self._actor, message)
        self._actor.send(message)
        return turn

    def __eq__(self, other: object) -> bool:
        return type(other) is type(self) and self._actor is other._actor

    def __hash__(self) -> int:
        return hash(self._actor)

    def __repr__(self) -> str:
        return f"<{type(self).__name__} {self.name!r}>"
