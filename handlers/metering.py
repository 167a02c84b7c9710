"""Counting the model calls that an application's function makes for a turn, as a guard may."""

from __future__ import annotations

from collections.abc import Callable, Iterable
from contextvars import ContextVar

from greenroom.protocol.usage import ModelCall

meter: ContextVar[Callable[[ModelCall], object] | None] = ContextVar("greenroom.meter", default=None)
"""Takes each model call that the running code has waited for. It may be called from any thread."""


def report(calls: Iterable[ModelCall]) -> None:
    if (count := meter.get()) is not None:
        for call in calls:
            count(call)
