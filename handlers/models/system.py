"""`system=function`: a system prompt that is made for each turn."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial
from typing import Any

from greenroom.handlers.effect import TurnView
from greenroom.handlers.options import Options, expect
from greenroom.handlers.turn_context import TurnContext, call_for
from greenroom.protocol.data import clean_text


async def system_for(turn: TurnView, function: Callable[..., Any]) -> str:
    text = await call_for(turn, "the system function", function, TurnContext(turn))
    turn.working_state.save(turn)
    return clean_text(expect("what the system function returns", text, str, "text"))


async def prepare_system(function: Callable[..., Any], turn: TurnView) -> None:
    turn.adjust(partial(_with_system, await system_for(turn, function), function))


def _with_system(text: str, function: object, options: Options) -> Options:
    if not any(getattr(each, "args", None) == (function,) for each in options.preparations):
        return options  # `configure` has replaced the function while the turn runs.
    return options.replace(system="\n\n".join(filter(None, (text, options.system))))
