"""Tasks that begin at once. A trip round the event loop costs as much as a step of a script."""

from __future__ import annotations

import asyncio
import sys
from collections.abc import Callable, Coroutine
from contextvars import Context
from itertools import cycle
from typing import Any, TypeVar

T = TypeVar("T")
Start = Callable[[Coroutine[Any, Any, None], asyncio.AbstractEventLoop, Context], asyncio.Task[None]]

_NAME = "greenroom"
_is_eager = cycle([True] * 255 + [False]).__next__
"""Now and then a task waits its turn, so that work which never suspends cannot keep the loop from other work."""


def start_soon(coroutine: Coroutine[Any, Any, T], loop: asyncio.AbstractEventLoop, context: Context) -> asyncio.Task[T]:
    """An ordinary task."""
    return asyncio.Task(coroutine, loop=loop, context=context, name=_NAME)


if sys.version_info >= (3, 12):

    def start_now(
        coroutine: Coroutine[Any, Any, T], loop: asyncio.AbstractEventLoop, context: Context
    ) -> asyncio.Task[T]:
        """A task that has usually run up to its first suspension, or its end. `context` must be the task's alone."""
        return asyncio.Task(coroutine, loop=loop, context=context, name=_NAME, eager_start=_is_eager())

else:
    _running_tasks: dict[asyncio.AbstractEventLoop, asyncio.Task[Any]] = vars(asyncio.tasks)["_current_tasks"]

    def start_now(
        coroutine: Coroutine[Any, Any, T], loop: asyncio.AbstractEventLoop, context: Context
    ) -> asyncio.Task[T]:
        """Python 3.11 has no eager tasks, so take the first step that the task has just queued, and run it here."""
        queued: Any = getattr(loop, "_ready", None)  # Other loops, such as uvloop, run it as usual.
        caller = _running_tasks.get(loop)
        if queued is None or caller is None or not _is_eager():
            return start_soon(coroutine, loop, context)
        place = len(queued)  # Other threads only add to the end, so this stays its place, unless one gets in first.
        task = asyncio.Task(coroutine, loop=loop, context=context, name=_NAME)
        if (step := queued[place])._context is context:
            del queued[place]
            asyncio._leave_task(loop, caller)
            try:
                context.run(step._callback)
            finally:
                asyncio._enter_task(loop, caller)
        return task
