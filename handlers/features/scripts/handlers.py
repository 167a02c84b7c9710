"""The option `handlers`, and `host.call`."""

from __future__ import annotations

import inspect
from collections.abc import Callable, Mapping
from functools import partial
from typing import Any

from greenroom.handlers.effect import Effect
from greenroom.handlers.options import expect
from greenroom.handlers.tools.tool import policy_of
from greenroom.handlers.user_function import plain_result, run_function
from greenroom.protocol.data import Json, copy
from greenroom.protocol.errors import RecoveryError, ScriptError, ToolError, UsageError

_PARAMETERS = "handler"
"""The note that holds the parameters which the handler had when it was first called."""


class Handlers(dict[str, Callable[..., Any]]):
    """Python functions, by name."""

    def __init__(self, given: object) -> None:
        super().__init__(expect("handlers", given, Mapping, "a dict of name to function"))
        for name, function in self.items():
            if not isinstance(name, str) or not callable(function):
                raise UsageError(f"handlers is a dict of name to function; got {name!r:.40}: {function!r:.40}")
        self._parameters: dict[str, str] = {}

    def parameters(self, name: str) -> str:
        """Their names, read once, since `inspect` is slow."""
        if name not in self._parameters:
            try:
                self._parameters[name] = ",".join(inspect.signature(self[name]).parameters)
            except ValueError:  # Some functions that are written in C have no signature.
                self._parameters[name] = ""
        return self._parameters[name]


async def call_handler(effect: Effect, payload: Json) -> Json:
    """`host.call(name, ...args)`."""
    match payload:
        case [str(name), list(arguments)]:
            handlers = effect.options.given.get("handlers", {})
        case _:
            raise ScriptError(f"host.call takes the name of a handler, then its arguments; got {payload!r:.80}")
    parameters = handlers.parameters(name) if name in handlers else None
    if effect.notes.get(_PARAMETERS, parameters) != parameters:
        change = "is gone" if parameters is None else "has changed its parameters"
        raise RecoveryError(f"the handler {name!r} {change} since this turn called it, so the call cannot go on")
    if parameters is None:
        raise ScriptError(f"the agent has no handler named {name!r:.80}")
    if policy_of(handlers[name]).approval:
        raise ScriptError(f"the handler {name!r} needs approval, which only a tool gets; give it in tools=")
    if _PARAMETERS not in effect.notes:
        effect.note(_PARAMETERS, parameters)
    value = await run_function(effect, handlers[name], partial(copy, arguments))
    try:
        return await plain_result(effect, handlers[name], value, "its result")
    except UsageError as error:
        raise ToolError(f"The handler {name!r} ran, but {error}.") from error
