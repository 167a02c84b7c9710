"""`validate=function`: the application's own check of each answer."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial
from typing import Any

from greenroom.handlers.effect import TurnView
from greenroom.handlers.feature import Feature
from greenroom.handlers.models.final_answer import Rejected
from greenroom.handlers.options import Options
from greenroom.handlers.turn_context import TurnContext, call_for
from greenroom.protocol.errors import Error, OutputError, UsageError, describe


def feature(options: Options) -> Feature:
    if not callable(function := options.given["validate"]):
        raise UsageError(f"validate is a function that takes (output, turn); got {type(function).__name__}")
    if "graph" in options.given:
        raise UsageError("a graph's result is its state, so its agent cannot have validate; give that to an agent node")
    return Feature(settings={"check_answer": partial(_check, function)})


async def _check(function: Callable[..., Any], turn: TurnView, output: object) -> None:
    try:
        verdict = await call_for(turn, "validate", function, output, TurnContext(turn))
    except Error as error:
        if type(error) is not Error:  # One of ours is not meant for the model, even if it is a `ValueError` too.
            raise
        if isinstance(cause := error.__cause__, ValueError):
            raise Rejected(describe(cause, kind=False)) from cause
        raise OutputError(str(error)) from cause
    finally:
        turn.working_state.save(turn)
    if verdict is False and output is not False:  # A predicate must not pass everything.
        raise Rejected("it did not pass the application's check.")
