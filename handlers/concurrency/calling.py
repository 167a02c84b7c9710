"""Calling a user's function, plain or async, without letting it block or break the loop."""

from __future__ import annotations

import asyncio
import inspect
from collections.abc import Callable
from contextlib import suppress
from contextvars import Context, copy_context
from functools import partial
from typing import Any, ParamSpec, TypeVar

from greenroom.handlers.concurrency.threads import Job, Threads

P = ParamSpec("P")
T = TypeVar("T")
Exit = tuple[Any, BaseException | None]
"""How a function ended: its value, or what it raised."""

_LEAST_PATIENCE = 0.1

_own_threads = Threads.for_process(16, "greenroom-chore")


class Overdue(Exception):
    """The function's time ran out. It may still be running."""


class NotStarted(Overdue):
    """The function got no thread, so none of it ran."""

    def __init__(self) -> None:
        super().__init__("no thread is free, because earlier calls that were given up on are still running")


def is_async(function: object) -> bool:
    """Whether calling it runs none of its code, so that the call is safe on the loop."""
    while isinstance(function, partial):
        function = function.func
    if not inspect.isroutine(function):
        function = type(function).__call__
    return inspect.iscoroutinefunction(function) or inspect.isasyncgenfunction(function)


async def take_thread(threads: Threads, patience: float | None) -> Job:
    """Wait for a thread. Run a function with the job, or abandon it.

    The wait lasts as long as others are making progress. Every `patience` seconds, one that is hopeless ends.
    """
    loop = asyncio.get_running_loop()
    placed: asyncio.Future[Exit] = loop.create_future()
    job, is_placed = threads.claim(partial(_end_from_thread, placed, (None, None)))
    try:
        while not is_placed:
            await asyncio.wait([placed], timeout=None if patience is None else max(patience, _LEAST_PATIENCE))
            if not (is_placed := placed.done()) and job.is_hopeless:
                raise NotStarted
    except BaseException:
        job.abandon()
        raise
    return job


async def call(function: Callable[[], Any], threads: Threads | Job | None, timeout: float | None = None) -> Any:
    """Run a plain function on one of `threads`, or with none, an async function in a task of its own.

    The timeout starts when the function does. It, or cancelling, gives control back at once, even if the function
    ignores it.
    """
    loop = asyncio.get_running_loop()
    ended: asyncio.Future[Exit] = loop.create_future()
    abandon: Callable[[], object]
    if threads is None:
        abandon = loop.create_task(_run_async(function, ended)).cancel
    else:
        job = threads if isinstance(threads, Job) else await take_thread(threads, timeout)
        abandon = job.abandon
        try:
            job.run(partial(copy_context().run, _run_plain, function, ended))
        except RuntimeError:  # The system has no more threads.
            abandon()
            raise
    deadline, timer = None if timeout is None else loop.time() + timeout, None
    try:
        await asyncio.sleep(0)  # The function starts, and one that waits for nothing ends before it needs a timer.
        if deadline is not None and not ended.done():
            # The loop keeps a cancelled timer for a while, and its context variables would keep the whole turn.
            timer = loop.call_at(deadline, _end, ended, (None, _OVERDUE), context=Context())
        value, error = await ended
    except asyncio.CancelledError:
        abandon()
        raise
    finally:
        if timer is not None:
            timer.cancel()
    if error is _OVERDUE:
        abandon()
        raise Overdue
    if error is not None:
        raise contained(error)
    if threads is not None and inspect.iscoroutine(value):  # A lambda or a decorator around an async function.
        return await call(lambda: value, None, None if deadline is None else deadline - loop.time())
    return value


async def on_thread(function: Callable[P, T], /, *args: P.args, **kwargs: P.kwargs) -> T:
    """For the runtime's own slow work. The loop's executor may be full of callers who wait for that very work."""
    result: T = await call(partial(function, *args, **kwargs), _own_threads)
    return result


def contained(error: BaseException) -> BaseException:
    """What a user's function raised, in a form that cannot stop the loop or pass for our own cancelling."""
    if isinstance(error, StopIteration) or not isinstance(error, Exception):
        wrapped = RuntimeError(f"the function raised {error!r}")
        wrapped.__cause__ = error
        return wrapped
    return error


_OVERDUE = Overdue()


async def _run_async(function: Callable[[], Any], ended: asyncio.Future[Exit]) -> None:
    try:
        _end(ended, (await function(), None))
    except BaseException as error:
        _end(ended, (None, error))


def _run_plain(function: Callable[[], Any], ended: asyncio.Future[Exit]) -> None:
    ending: Exit
    try:
        ending = function(), None
    except BaseException as error:
        ending = None, error
    _end_from_thread(ended, ending)


def _end_from_thread(ended: asyncio.Future[Exit], ending: Exit) -> None:
    with suppress(RuntimeError):  # The loop has closed.
        ended.get_loop().call_soon_threadsafe(_end, ended, ending)


def _end(ended: asyncio.Future[Exit], ending: Exit) -> None:
    if not ended.done():
        ended.set_result(ending)
