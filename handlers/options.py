"""An agent's options, ready to use. `configuring.py` makes them from what a user gives."""

from __future__ import annotations

from collections.abc import Awaitable, Callable, Iterable, Mapping, Sequence
from types import MappingProxyType
from typing import Any, Protocol

import msgspec

from greenroom.agent_scripts import Script, builtin
from greenroom.handlers.delivery.outlet import Outlet
from greenroom.handlers.hooks import NO_HOOKS, Hooks
from greenroom.handlers.models.backend import Backend, to_backend
from greenroom.handlers.models.output import Output
from greenroom.protocol.conversation.messages import Message
from greenroom.protocol.conversation.state import State
from greenroom.protocol.data import Json
from greenroom.protocol.errors import UsageError
from greenroom.protocol.limits import Limits

ECHO = to_backend(None)
NOTHING: Mapping[str, Any] = MappingProxyType({})

# Effects, turns and tools all refer to options, so here they cannot be named in return.
Route = Callable[[Any, dict[str, Any]], tuple[Any, dict[str, Any]]]
"""Takes a request's input and settings, and gives those to use. It runs on the caller's thread, and may raise."""
Conclude = Callable[[Any, Json], Awaitable[Json]]
"""Takes the turn and what its script returned, and gives the turn's value. It runs again after a crash."""
Prepare = Callable[[Any], Awaitable[None]]
"""Takes the turn before its middleware and its script do. It runs again after a pause or a crash."""
Check = Callable[[Any, Any], Awaitable[None]]
"""Takes the turn and its answer, as `output` has read it. Raises `Invalid` to send the answer back to the model."""


class ToolSource(Protocol):
    """The `Toolbox` of `tools/toolbox.py`."""

    entries: Sequence[tuple[str | None, Any]]
    own: Any
    sets: list[Any]

    async def gather(self, turn: Any) -> Any: ...

    def plus(self, other: Any) -> ToolSource: ...

    def minus(self, unwanted: Iterable[object]) -> ToolSource: ...


class Options(msgspec.Struct, frozen=True, eq=False, weakref=True, kw_only=True):
    """Frozen, so that the agents of one kind can share it."""

    given: Mapping[str, Any]
    """Each option that was set, as its reader left it, before any feature changed it."""
    tools: ToolSource
    effects: Mapping[str, Callable[[Any, Any], Awaitable[Any]]]
    """The handler for each kind of effect that the program may ask for."""
    llm: Backend = ECHO
    system: str = ""
    subscribers: tuple[Outlet, ...] = ()
    middleware: Hooks = NO_HOOKS
    runtime_middleware: Hooks = NO_HOOKS
    """The runtime's own, which `middleware` starts with. No option sets it."""
    limits: Limits = Limits()
    window: int | None = None
    history: tuple[Message, ...] = ()
    """The messages that a new conversation starts with."""
    output: Output | None = None
    role: str = ""
    """Which of an agent's several sets of options this is, if it has several."""

    # `Feature` explains the rest.
    program: Script = builtin("chat")
    trusted: bool = True
    routes: tuple[Route, ...] = ()
    preparations: tuple[Prepare, ...] = ()
    check_answer: Check | None = None
    conclusions: tuple[Conclude, ...] = ()
    options_for: Callable[[Any], Options] | None = None
    fit_prompt: Callable[..., Any] | None = None
    prompt_start: Callable[[State], int] | None = None
    reads_history: bool = False
    children: tuple[Options, ...] = ()
    exports: Mapping[str, Any] = NOTHING

    @property
    def needs_history(self) -> bool:
        """Whether a chat may look at messages that are not in its prompt, as all that is given the turn may."""
        return bool(self.reads_history or self.middleware.reads_history or self.preparations or self.check_answer)

    def replace(self, **changes: Any) -> Options:
        """A copy with some fields replaced. No feature is asked again: for that, use `configuring.changed`."""
        return msgspec.structs.replace(self, **changes)


def check_window(window: object) -> int:
    if type(window) is not int or not 0 <= window < 2**31:
        raise UsageError(f"window is a number of messages, 0 or more; got {window!r:.40}")
    return window


def expect(name: str, value: Any, kinds: Any, description: str) -> Any:
    if not isinstance(value, kinds):
        raise UsageError(f"{name} is {description}; got {type(value).__name__}")
    return value
