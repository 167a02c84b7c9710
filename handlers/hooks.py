"""The protocol for code that wraps turns, model calls and tool calls."""

from __future__ import annotations

import asyncio
import inspect
from collections.abc import Awaitable, Callable, Iterable
from functools import partial
from typing import Any

from greenroom.handlers.tools.result import ToolResult
from greenroom.protocol.errors import Error, ToolError, UsageError, describe

Proceed = Callable[[Any], Awaitable[Any]]
Hook = Callable[[Any, Proceed], Awaitable[Any]]
StartHook = Callable[[str], Callable[[], None]]
"""Gets the name of an agent whose actor has started, and returns what to call when that has stopped."""


class MiddlewareError(Error):
    """Middleware raised an exception that is not one of Greenroom's, or returned nothing."""


class Hooks:
    """A list of middleware, sorted by what it wraps.

    Middleware is any object with one or more of these methods. The first in the list is the outermost.

        async def turn(self, turn, proceed): return await proceed(turn)
        async def model(self, request, proceed): return await proceed(request)
        async def tool(self, call, proceed): return await proceed(call)
    """

    def __init__(self, middleware: Iterable[object]) -> None:
        # A child may be given the same object that it inherits, and it must not run twice.
        self.items = tuple({id(item): item for item in middleware}.values())
        self.fit_prompt: Callable[..., Any] | None = None
        """That of the last item which has one. It takes the place of the agent's."""
        self.reads_history = any(getattr(item, "reads_history", True) for item in self.items)
        """Whether any item may look at `turn.history`, as all may that do not say otherwise."""
        found: dict[str, list[Hook]] = {"turn": [], "model": [], "tool": []}
        for item in self.items:
            if isinstance(item, type):
                raise UsageError(f"middleware is an object, not a class; write {item.__name__}() with its parentheses")
            hooks = {name: hook for name in found if inspect.iscoroutinefunction(hook := getattr(item, name, None))}
            plain = [name for name in found if name not in hooks and inspect.ismethod(getattr(item, name, None))]
            fit_prompt = getattr(item, "fit_prompt", None) if getattr(item, "is_middleware", False) else None
            if plain or not (hooks or fit_prompt):
                raise UsageError(
                    f"middleware is an object whose turn, model or tool methods are all `async def`; got {item!r:.80}"
                )
            self.fit_prompt = fit_prompt or self.fit_prompt
            for name, hook in hooks.items():
                found[name].append(hook)
        self.holds_input = any(getattr(item, "holds_input", False) for item in self.items)
        """Whether a message stays out of the history unless it has got past the turn hooks."""
        self.holds_replies = any(getattr(item, "holds_replies", False) for item in self.items)
        """Whether nobody sees any of a reply until the model hooks have returned it."""
        self.on_start: tuple[StartHook, ...] = tuple(
            item.agent_started for item in self.items if hasattr(item, "agent_started")
        )
        self.turn: tuple[Hook, ...] = tuple(found["turn"])
        self.model: tuple[Hook, ...] = tuple(found["model"])
        self.tool: tuple[Hook, ...] = (_refusable, *found["tool"]) if found["tool"] else ()


NO_HOOKS = Hooks(())


def wrap(hooks: tuple[Hook, ...], innermost: Proceed) -> Proceed:
    """The hooks around some work. Whatever goes wrong in a hook fails the turn, and never the actor."""
    return partial(_run, hooks, innermost)


async def _run(hooks: tuple[Hook, ...], innermost: Proceed, subject: Any) -> Any:
    outcome: object = None

    async def work(changed: Any) -> Any:
        nonlocal outcome
        if type(changed) is not type(subject):
            raise MiddlewareError(f"proceed takes the {type(subject).__name__}; middleware gave {changed!r:.80}")
        try:
            outcome = await innermost(changed)
        except BaseException as error:
            outcome = error
            raise
        return outcome

    proceed: Proceed = work
    for hook in reversed(hooks):
        proceed = partial(_enter, hook, proceed)
    try:
        return await proceed(subject)
    except (Exception, SystemExit, asyncio.CancelledError) as error:
        task = asyncio.current_task()
        if isinstance(error, Error) or error is outcome or (task and task.cancelling()):
            raise
        raise MiddlewareError(f"middleware raised {describe(error)}") from error


async def _enter(hook: Hook, proceed: Proceed, subject: Any) -> Any:
    given = None

    async def watched(changed: Any) -> Any:
        nonlocal given
        given = await proceed(changed)
        return given

    value = await hook(subject, watched)
    if value is None and given is not None:
        name = getattr(hook, "__qualname__", "middleware")
        raise MiddlewareError(f"{name} returned None; it must return what proceed gave, or something in its place")
    return value


async def _refusable(call: Any, proceed: Proceed) -> Any:
    try:
        return await proceed(call)
    except ToolError as error:
        return ToolResult(describe(error, kind=False), is_error=True)
