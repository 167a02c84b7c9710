"""What both faces of an agent have: the calls that never wait."""

from __future__ import annotations

from importlib import import_module
from typing import TYPE_CHECKING, Any, TypeVar

import pykka

from greenroom.actors.agent.address import AgentAddress
from greenroom.actors.agent.messages import Submit
from greenroom.handlers.options import check_window
from greenroom.protocol.conversation.messages import to_input
from greenroom.protocol.data import to_context
from greenroom.protocol.errors import UsageError
from greenroom.protocol.names import check_name
from greenroom.turn import EventStream, Turn

T = TypeVar("T", bound=Turn)


def checked(key: str | None, context: object) -> dict[str, Any]:
    """The two settings that every kind of request takes."""
    return {"key": None if key is None else check_name(key, "a key"), "context": to_context(context)}


def chat_request(
    actor: AgentAddress,
    message: object,
    earlier: int = 0,
    /,
    *,
    key: str | None = None,
    context: object = None,
    window: int | None = None,
    deps: object = None,
    output: object = None,
    llm: object = None,
    tools: object = None,
) -> Submit:
    """`earlier` is how many messages of the conversation have come from the same caller, with this one."""
    settings: dict[str, Any] = {} if key is None and context is None else checked(key, context)
    if window is not None:
        settings["window"] = check_window(window)
    if deps is None and output is None and llm is None and tools is None and not earlier:
        return actor.new_submit(to_input(message), **settings)
    from greenroom.handlers.features.overrides import read_overrides

    stored, attachment = read_overrides(actor.options, deps, output, llm, tools)
    request = actor.new_submit(
        to_input(message), overrides=stored | {"history": earlier} if earlier else stored, **settings
    )
    request.waiter.attachment = attachment
    return request


class Handle:
    """A way to reach one actor."""

    if TYPE_CHECKING:

        def __init__(self, actor: AgentAddress) -> None:
            self._actor = actor

    else:

        def __init__(self, actor=None, /, *_arguments, **_options):
            if AgentAddress not in type(actor).__mro__:
                raise UsageError(
                    "an Agent is a handle on an agent that is running. Start one with "
                    "greenroom.spawn(name, llm=..., system=...), or get one answer with greenroom.run(message, llm=...)"
                )
            self._actor = actor

    @property
    def name(self) -> str:
        """The agent's name."""
        return self._actor.name

    @property
    def ref(self) -> pykka.ActorRef[Any]:
        """The Pykka actor. `ref.tell("hi")` and `ref.ask("hi")` run a turn."""
        return self._actor.actor_ref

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

    def _function_request(self, function: str, args: tuple[object, ...], key: str | None, context: object) -> Submit:
        if function == "chat":
            if len(args) != 1:
                raise UsageError("the function chat takes one message")
            return chat_request(self._actor, args[0], key=key, context=context)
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
