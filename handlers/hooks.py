"""The protocol for code that wraps turns, model calls and tool calls."""

from __future__ import annotations

import inspect
from collections.abc import Awaitable, Callable, Iterable
from functools import partial
from typing import Any

from greenroom.protocol.errors import UsageError

Proceed = Callable[[Any], Awaitable[Any]]
Hook = Callable[[Any, Proceed], Awaitable[Any]]

_HOOKS = ("turn", "model", "tool")


class Hooks:
    """A list of middleware, sorted by what it wraps.

    Middleware is any object with one or more of these methods. The first in the list is the outermost.

        async def turn(self, turn, proceed): return await proceed(turn)
        async def model(self, request, proceed): return await proceed(request)
        async def tool(self, call, proceed): return await proceed(call)
    """

    compaction: object = None
    """The settings of a `Summarization` in the list."""
    turn: tuple[Hook, ...]
    model: tuple[Hook, ...]
    tool: tuple[Hook, ...]

    def __init__(self, middleware: Iterable[object]) -> None:
        found: dict[str, list[Hook]] = {name: [] for name in _HOOKS}
        self.items = tuple(middleware)
        for item in self.items:
            hooks = {name: hook for name in _HOOKS if inspect.iscoroutinefunction(hook := getattr(item, name, None))}
            plain = [name for name in _HOOKS if name not in hooks and inspect.ismethod(getattr(item, name, None))]
            if plain or not hooks or isinstance(item, type):
                raise UsageError(
                    f"middleware is an object whose turn, model or tool methods are all `async def`; got {item!r:.80}"
                )
            for name, hook in hooks.items():
                found[name].append(hook)
        for name, hooks_of_kind in found.items():
            setattr(self, name, tuple(hooks_of_kind))


NO_HOOKS = Hooks(())


def wrap(hooks: tuple[Hook, ...], innermost: Proceed) -> Proceed:
    for hook in reversed(hooks):
        innermost = partial(_enter, hook, innermost)
    return innermost


def _enter(hook: Hook, proceed: Proceed, subject: Any) -> Awaitable[Any]:
    return hook(subject, proceed)
