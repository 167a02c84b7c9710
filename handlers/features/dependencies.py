"""`deps=function`: live objects for a turn, made from its `context`."""

from __future__ import annotations

import inspect
from collections.abc import Callable
from functools import partial
from typing import Any

from greenroom.handlers.effect import TurnView
from greenroom.handlers.feature import Feature
from greenroom.handlers.options import Options
from greenroom.handlers.turn_context import call_for
from greenroom.protocol.data import copy
from greenroom.protocol.errors import UsageError


def feature(options: Options) -> Feature:
    if not callable(make := options.given["deps"]):
        raise UsageError(
            f"the option deps is a function of the turn's context; got {type(make).__name__}. "
            "Write deps=lambda context: your_object, or give the object to one turn with chat(..., deps=your_object)"
        )
    if inspect.isgeneratorfunction(body := inspect.unwrap(make)) or inspect.isasyncgenfunction(body):
        raise UsageError(
            "the deps function must return its object, not yield it, because nothing closes a turn's dependencies. "
            "Open a pool once, and return that"
        )
    return Feature(preparations=(partial(_make, make),))


async def _make(make: Callable[..., Any], turn: TurnView) -> None:
    if turn.deps_owner != turn.id:
        turn.deps = await call_for(turn, "the deps function", make, copy(turn.context))
        turn.deps_owner = None
