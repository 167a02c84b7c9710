"""Running one of the user's Python functions that is not a tool: a script's handler, or a signal's."""

from __future__ import annotations

from collections.abc import Callable, Iterable
from functools import partial
from typing import Any

from greenroom.handlers.causes import cause_for
from greenroom.handlers.concurrency.calling import is_async
from greenroom.handlers.effect import Effect
from greenroom.handlers.invocation import invoke
from greenroom.handlers.tools.lazy import reading_result, serialised
from greenroom.handlers.tools.tool import policy_of
from greenroom.protocol.data import Json, to_plain
from greenroom.protocol.errors import ToolError


async def run_function(
    effect: Effect, function: Callable[..., Any], arguments: Callable[[], Iterable[object]], blame: str = ""
) -> Any:
    """Call it under its `greenroom.tool` settings. What it raises becomes a `ToolError` that starts with `blame`.

    `arguments` makes them afresh for each run, since a question makes the function run again.
    """
    policy, on_loop = policy_of(function), is_async(function)
    run = reading_result(effect, lambda: function(*arguments()), on_loop=on_loop)
    try:
        return await invoke(effect, run, on_loop=on_loop, timeout=policy.seconds(effect), idempotent=policy.idempotent)
    except ToolError:
        raise
    except Exception as error:
        raise ToolError(blame + cause_for(effect.turn, error, policy.show_errors)) from error


async def plain_result(effect: Effect, function: Callable[..., Any], value: object, name: str) -> Json:
    """What the function returned, as JSON data. Raises a `UsageError` that starts with `name`."""
    convert = partial(to_plain, value, name, effect.options.limits.message_mb)
    return await serialised(effect, convert, value, policy_of(function).seconds(effect))
