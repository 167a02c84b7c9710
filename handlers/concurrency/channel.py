"""A lossless queue between threads or loops, in which a slow reader holds the writer back."""

from __future__ import annotations

from collections import deque
from collections.abc import AsyncGenerator, Generator
from typing import Generic, TypeVar

from greenroom.handlers.concurrency.waiting import Wakeup, run_blocking

T = TypeVar("T")

_CAPACITY = 256


class Channel(Generic[T]):
    """It needs no lock: each side announces that it will wait, and then looks again before it does."""

    __slots__ = ("_closed", "_error", "_patience", "_readers", "_stalled", "_writers", "detached", "items")

    def __init__(self, patience: float | None = None) -> None:
        """A reader that takes nothing for `patience` seconds is not waited for again until it has caught up."""
        self._patience = patience
        self._stalled = False
        self.items: deque[T] = deque()
        self.detached = False
        """The reader has left."""
        self._closed = False
        self._error: BaseException | None = None
        self._readers: list[Wakeup] = []
        self._writers: list[Wakeup] = []

    def put(self, item: T) -> None:
        if not self.detached:
            self.items.append(item)
            if self._readers:
                _wake(self._readers)

    @property
    def full(self) -> bool:
        return len(self.items) >= _CAPACITY and not (self.detached or self._stalled)

    async def room(self) -> None:
        """Wait until the reader has caught up or left."""
        while self.full:
            wakeup = Wakeup()
            self._writers.append(wakeup)
            backlog = len(self.items)
            if self.full and not await wakeup.wait(self._patience):
                self._stalled = len(self.items) >= backlog

    def close(self, error: BaseException | None = None) -> None:
        """No more will come. The reader gets `error` after the last item."""
        if not self._closed:
            self._error = error
            self._closed = True
            _wake(self._readers)

    def detach(self) -> None:
        self.detached = True
        self.close()
        _wake(self._writers)

    async def readable(self) -> bool:
        """Wait for an item. False at the end."""
        while not self.items:
            if self._closed:
                if self.items:
                    break
                if self._error is not None:
                    raise self._error
                return False
            self._stalled = False
            if self._writers:
                _wake(self._writers)
            wakeup = Wakeup()
            self._readers.append(wakeup)
            if not self.items and not self._closed:
                await wakeup.wait()
        return True

    def __iter__(self) -> Generator[T, None, None]:
        items = self.items
        try:
            while bool(items) or run_blocking(self.readable()):
                yield items.popleft()
        finally:
            self.detach()

    async def __aiter__(self) -> AsyncGenerator[T, None]:
        items = self.items
        try:
            while items or await self.readable():
                yield items.popleft()
        finally:
            self.detach()


def _wake(wakeups: list[Wakeup]) -> None:
    while wakeups:
        try:
            wakeup = wakeups.pop()
        except IndexError:  # Another thread took the last one.
            return
        wakeup.wake()
