"""Running one of the user's Python functions that is not a tool: a script's handler, or a signal's."""

from __future__ import annotations

from collections.abc import Callable, Iterable
from typing import Any

from greenroom.handlers.causes import cause_for
from greenroom.handlers.concurrency.calling import is_async
from greenroom.handlers.effect import Effect
from greenroom.handlers.invocation import invoke
from greenroom.handlers.tools.tool import policy_of
from greenroom.protocol.errors import ToolError


async def run_function(
    effect: Effect, function: Callable[..., Any], arguments: Callable[[], Iterable[object]], blame: str = ""
) -> Any:
    """Call it under its `greenroom.tool` settings. What it raises becomes a `ToolError` that starts with `blame`.

    `arguments` makes them afresh for each run, since a question makes the function run again.
    """
    policy = policy_of(function)
    try:
        return await invoke(
            effect,
            lambda: function(*arguments()),
            on_loop=is_async(function),
            timeout=policy.seconds(effect),
            idempotent=policy.idempotent,
        )
    except ToolError:
        raise
    except Exception as error:
        raise ToolError(blame + cause_for(effect.turn, error)) from error
