"""The option `handlers`, and `host.call`."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from typing import Any

from greenroom.handlers.effect import Effect
from greenroom.handlers.options import expect
from greenroom.handlers.playback import call_outside
from greenroom.handlers.schema import Invalid
from greenroom.handlers.tools.context import ToolContext
from greenroom.handlers.tools.signature import Positional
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
        self.signatures = {name: Positional(function, f"the handler {name!r}") for name, function in self.items()}


async def call_handler(effect: Effect, payload: Json) -> Json:
    """`host.call(name, ...args)`."""
    match payload:
        case [str(name), list(arguments)]:
            handlers = effect.options.given.get("handlers", {})
        case _:
            raise ScriptError(f"host.call takes the name of a handler, then its arguments; got {payload!r:.80}")
    parameters = handlers.signatures[name].names if name in handlers else None
    if effect.notes.get(_PARAMETERS, parameters) != parameters:
        change = "is gone" if parameters is None else "has changed its parameters"
        raise RecoveryError(f"the handler {name!r} {change} since this turn called it, so the call cannot go on")
    if parameters is None:
        raise ScriptError(f"the agent has no handler named {name!r:.80}")
    if policy_of(handlers[name]).approval:
        raise ScriptError(f"the handler {name!r} needs approval, which only a tool gets; give it in tools=")
    if _PARAMETERS not in effect.notes:
        effect.note(_PARAMETERS, parameters)

    def validated() -> Any:
        try:
            return handlers.signatures[name].validate(copy(arguments), ToolContext(effect, name))
        except Invalid as error:
            raise ToolError(f"The arguments are not valid, so the handler {name!r} did not run. {error}") from None

    async def run() -> Json:
        value = await run_function(effect, handlers[name], validated)
        try:
            return await plain_result(effect, handlers[name], value, "its result")
        except UsageError as error:
            raise ToolError(f"The handler {name!r} ran, but {error}.") from error

    return await call_outside(effect, "handler", name, arguments, run, policy_of(handlers[name]).idempotent)
