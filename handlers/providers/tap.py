"""Reading a response's bytes in aiohttp's own callback, as they arrive.

A model sends a few bytes at a time, and to buffer them and wake a task costs more than to read them. aiohttp has no
hook for this, so while a task waits, its reader's class is changed for one that passes the bytes on.
"""

from __future__ import annotations

import asyncio
from collections.abc import Callable
from contextvars import Context, copy_context
from typing import Any

from aiohttp import StreamReader

Taker = Callable[[bytes], bool]
"""Takes bytes, or returns false to leave them for the task that waits."""

_taps: dict[StreamReader, tuple[Taker, Context, asyncio.Task[Any]]] = {}  # A reader has no slot to spare.


async def read_tapped(content: StreamReader, take: Taker) -> bytes:
    """The next bytes that `take` has not had, or none at the end. Whatever `take` raises is raised here."""
    received = content.read_nowait()
    if received or content.is_eof():
        return received
    task = asyncio.current_task()
    assert task is not None
    # The callback's own context is that of whichever request opened the connection.
    _taps[content] = take, copy_context(), task
    try:
        content.__class__ = _Tapped
        return await content.readany()
    finally:
        del _taps[content]
        content.__class__ = StreamReader


class _Tapped(StreamReader):
    """Its buffer is empty, and it stops being tapped before anything goes in, so the bytes stay in order."""

    __slots__ = ()

    def feed_data(self, data: bytes, size: int = 0) -> bool:
        take, context, task = _taps[self]
        try:
            if not task.cancelling() and context.run(take, data):
                return False
        except Exception as error:
            self.set_exception(error)
        self.__class__ = StreamReader  # type: ignore[assignment]
        return self.feed_data(data)

    def end_http_chunk_receiving(self) -> None:
        """There is nothing to wake the task for."""
