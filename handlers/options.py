"""An agent's options, checked and made ready to use."""

from __future__ import annotations

import difflib
import time
from collections.abc import Awaitable, Callable, Mapping
from importlib import import_module
from typing import TYPE_CHECKING, Any

from greenroom.agent_scripts import Script, builtin
from greenroom.handlers.concurrency.waiting import off_loop
from greenroom.handlers.delivery.outlet import Outlet
from greenroom.handlers.delivery.subscribers import to_outlet
from greenroom.handlers.effect import Handler, TurnView
from greenroom.handlers.hooks import NO_HOOKS, Hooks
from greenroom.handlers.models.backend import Backend, to_backend
from greenroom.handlers.models.call import call_model, compact
from greenroom.handlers.models.output import Output
from greenroom.handlers.tools.call import call_tool
from greenroom.handlers.tools.toolbox import Toolbox, to_toolbox
from greenroom.protocol.conversation.messages import Message, to_messages
from greenroom.protocol.data import Json, clean_text, load_serialiser
from greenroom.protocol.errors import UsageError
from greenroom.protocol.limits import Limits

if TYPE_CHECKING:
    from greenroom.handlers.features.graphs.plan import Plan
    from greenroom.handlers.features.skills.commands import CommandTable


ECHO = to_backend(None)
_NO_TOOLS = to_toolbox(())
_LIMITS = Limits()
_CHAT = builtin("chat")
_EFFECTS: Mapping[str, Handler] = {"llm": call_model, "tool": call_tool, "compact": compact}


class Options:
    """Never changed once made, so that the agents of one kind can share it."""

    def __init__(self, given: Mapping[str, Any] | None = None) -> None:
        given = given or {}
        self.given = given
        """Each option that was set, as its reader left it, before any feature changed it."""
        self.llm: Backend = given.get("llm", ECHO)
        self.system: str = given.get("system", "")
        self.tools: Toolbox = given.get("tools", _NO_TOOLS)
        self.subscribers: tuple[Outlet, ...] = given.get("subscribers", ())
        self.middleware: Hooks = given.get("middleware", NO_HOOKS)
        self.runtime_middleware = NO_HOOKS
        """The runtime's own, which `middleware` starts with. `changed` keeps it, and no option sets it."""
        self.limits: Limits = given.get("limits", _LIMITS)
        self.window: int | None = given.get("window")
        self.history: tuple[Message, ...] = given.get("history", ())
        """The messages that a new conversation starts with."""
        self.output: Output | None = given.get("output")

        # Features change these.
        self.plan: Plan | None = None
        """The graph, as its turns follow it."""
        self.commands: CommandTable | None = None
        self.program: Script = _CHAT
        """What a turn evaluates."""
        self.conclude: Callable[[TurnView, Json], Awaitable[Json]] | None = None
        """Makes the turn's output from what the program returned. It runs again after a crash."""
        self.trusted = True
        """Whether the program may run in this process."""
        self.effects = _EFFECTS
        """The handler for each kind of effect that the program may ask for."""
        self.for_effect: Callable[[TurnView], Options] | None = None
        """Gives the options that a new effect runs with, if they vary within a turn."""

        if not given.keys() <= _READERS.keys():
            if outer := given.get("runtime_middleware"):
                self.runtime_middleware, own = outer, self.middleware.items
                self.middleware = Hooks([*outer.items, *own]) if own else outer
            for module in dict.fromkeys(module for name, module in _FEATURES.items() if name in given):
                import_module(f"greenroom.handlers.features.{module}").apply(self)

    def changed(self, changes: Mapping[str, Any]) -> Options:
        """A copy with some options replaced. `None` restores an option's default."""
        given = dict(self.given)
        for name, value in changes.items():
            if name not in _READERS and name not in _FEATURES:
                names = [*_READERS, *_FEATURES]
                close = difflib.get_close_matches(name, names, 1)
                hint = f"did you mean {close[0]!r}?" if close else f"the options are {', '.join(names)}"
                raise UsageError(f"there is no option {name!r}; {hint}")
            if value is None:
                given.pop(name, None)
            else:
                given[name] = _READERS[name](value) if name in _READERS else value
        if not given.keys() <= _PLAIN_CHAT:
            load_serialiser()
        return Options(given)


async def read_ahead(given: Mapping[str, Any]) -> dict[str, Any]:
    """The same options, with those that read files or import libraries made ready where no loop is held up."""
    slow = {name: value for name, value in given.items() if name in _SLOW and value is not None}
    if isinstance(given.get("llm"), str):
        slow["llm"] = given["llm"]
    return {**given, **(await off_loop(lambda: Options().changed(slow).given) if slow else {})}


def check_window(window: object) -> int:
    if type(window) is not int or not 0 <= window < 2**31:
        raise UsageError(f"window is a number of messages, 0 or more; got {window!r:.40}")
    return window


def expect(name: str, value: Any, kinds: Any, description: str) -> Any:
    if not isinstance(value, kinds):
        raise UsageError(f"{name} is {description}; got {type(value).__name__}")
    return value


def _listed(name: str, value: Any) -> Any:
    return expect(name, value, list | tuple, "a list")


_READERS: dict[str, Callable[[Any], Any]] = {
    "llm": to_backend,
    "system": lambda value: clean_text(expect("system", value, str, "text")),
    "tools": to_toolbox,
    "subscribers": lambda value: tuple(map(to_outlet, _listed("subscribers", value))),
    "middleware": lambda value: Hooks(_listed("middleware", value)),
    "limits": lambda value: expect("limits", value, Limits, "a greenroom.Limits"),
    "output": lambda value: value if isinstance(value, Output) else Output(value),
    "window": check_window,
    "history": lambda value: tuple(to_messages(value, time.time())),
}

_PLAIN_CHAT = {"llm", "system", "subscribers", "limits", "window", "history"}
"""With only these, a turn converts none of the user's values to JSON."""
_SLOW = {"tools", "output", "script", "skills", "prompts", "extensions"}

_FEATURES = {
    "compaction": "compaction",
    "skills": "skills",
    "prompts": "skills",
    "extensions": "skills",
    "team": "teams",
    "peers": "teams",
    "graph": "graphs",
    "signals": "triggers",
    "schedules": "triggers",
    "script": "scripts",
    "handlers": "scripts",
    "trusted": "scripts",
}
"""Options that a module looks after. It is imported on use, and its `apply(options)` checks what is in
`options.given` and changes the program, effects or tools to suit. Modules apply in this order."""
