"""What the durable stores share: a thread that keeps their drivers off the loop, and groups their commits."""

from __future__ import annotations

import asyncio
import threading
from abc import abstractmethod
from collections.abc import Callable, Iterator
from contextlib import suppress
from functools import partial
from queue import SimpleQueue
from typing import Any, TypeVar

from greenroom.actors.stores.base import Change, Conflict, Store
from greenroom.protocol.errors import StoreError

T = TypeVar("T")

LAYOUT = 1
"""The version of the stores' tables and keys. The records in them have a version of their own."""

KEYRING = ("keyring", b"")
"""The row that an encrypted store has, and no other."""

_MAX_BATCH = 512

_Work = Change | Callable[[], Any]
_Job = tuple[_Work, "asyncio.Future[Any]"]


class Unusable(Exception):
    """What is wrong with a store, in words that follow its name."""


class ThreadedStore(Store):
    """One thread does all the work. Changes that arrive while it is busy share its next commit.

    The methods that a subclass supplies run on that thread, and may block and raise anything.
    """

    has_key = False
    """Set by the wrapper that encrypts it."""

    def __init__(self, label: str, create: bool) -> None:
        self._label = label
        self._may_create = create
        self._jobs: SimpleQueue[_Job] | None = None
        self._is_open = False
        self._closing: asyncio.Future[None] | None = None

    @abstractmethod
    def _open(self) -> None:
        """Connect, and check the layout or make it."""

    @abstractmethod
    def _is_connected(self) -> bool:
        """Asked before each batch, since a commit whose answer was lost cannot safely be sent again."""

    @abstractmethod
    def _disconnect(self) -> None:
        """Undo as much of `_open` as was done."""

    @abstractmethod
    def _commit(self, changes: list[Change]) -> list[bool]:
        """Apply the changes in order, in one transaction, and say which did not conflict."""

    @abstractmethod
    def _read(self, stream: int, start: int) -> tuple[int, list[bytes]]:
        """A stream's recorded length, and its entries from a position on, as of one moment."""

    @abstractmethod
    def _get(self, table: str, key: bytes) -> bytes | None: ...

    @abstractmethod
    def _scan(self, table: str, start: bytes, stop: bytes | None, limit: int | None) -> list[tuple[bytes, bytes]]: ...

    def _describe(self, error: Exception) -> str:
        return str(error) or type(error).__name__

    def _check_layout(self, version: int | None) -> None:
        """Refuse a layout that this release does not know, or the lack of one that may not be made."""
        if version is None and not self._may_create:
            raise Unusable("does not exist")
        if version is not None and version != LAYOUT:
            raise Unusable(f"is in format {version}; this release reads up to {LAYOUT}. Upgrade greenroom")

    async def commit(self, change: Change) -> None:
        await self._submit(change)

    async def read(self, stream: int, start: int = 0) -> list[bytes]:
        return await self._call(self._read_whole, stream, start)

    async def get(self, table: str, key: bytes) -> bytes | None:
        return await self._call(self._get, table, key)

    async def scan(
        self, table: str, start: bytes = b"", stop: bytes | None = None, limit: int | None = None
    ) -> list[tuple[bytes, bytes]]:
        return await self._call(self._scan, table, start, stop, limit)

    async def close(self) -> None:
        """Finish the work that is waiting, and refuse any more."""
        if self._closing is None:
            self._closing = asyncio.get_running_loop().create_future()
            if self._jobs is None:
                self._closing.set_result(None)
            else:
                self._jobs.put((self._disconnect, self._closing))
        await asyncio.shield(self._closing)

    def _read_whole(self, stream: int, start: int) -> list[bytes]:
        length, entries = self._read(stream, start)
        if len(entries) != max(length - start, 0):
            raise Unusable(f"is damaged: a journal of {length} entries has {start + len(entries)}")
        return entries

    def _call(self, function: Callable[..., T], *arguments: object) -> asyncio.Future[T]:
        return self._submit(partial(function, *arguments))

    def _submit(self, work: _Work) -> asyncio.Future[Any]:
        if self._closing is not None:
            raise StoreError(f"{self._label} is closed")
        if self._jobs is None:
            self._jobs = SimpleQueue()
            threading.Thread(target=self._serve, args=(self._jobs,), name="greenroom-store", daemon=True).start()
        future = asyncio.get_running_loop().create_future()
        self._jobs.put((work, future))
        return future

    def _serve(self, jobs: SimpleQueue[_Job]) -> None:
        is_last = False
        while not is_last:
            batch = [jobs.get()]
            while not jobs.empty() and len(batch) < _MAX_BATCH:
                batch.append(jobs.get())
            is_last = batch[-1][1] is self._closing
            results = self._do([work for work, _ in batch[: len(batch) - is_last]])
            if is_last:
                self._attempt(self._disconnect)
                results.append(None)
            with suppress(RuntimeError):  # The loop has closed.
                batch[0][1].get_loop().call_soon_threadsafe(_resolve, batch, results)
            del batch, results

    def _do(self, batch: list[_Work]) -> list[Any]:
        changes = [work for work in batch if isinstance(work, Change)]
        failure = self._attempt(self._connect) if batch else None
        if failure is not None:
            return [StoreError(*failure.args) for _ in batch]
        applied = self._attempt(partial(self._commit, changes)) if changes else []
        verdicts: Iterator[Exception | None]
        if isinstance(applied, StoreError):
            verdicts = (StoreError(*applied.args) for _ in changes)
        else:
            verdicts = (None if was_applied else Conflict() for was_applied in applied)
        return [next(verdicts) if isinstance(work, Change) else self._attempt(work) for work in batch]

    def _connect(self) -> None:
        if self._is_open and self._is_connected():
            return
        self._is_open = False
        self._disconnect()
        try:
            self._open()
            if not self.has_key and self._get(*KEYRING) is not None:
                raise Unusable("is encrypted, and no key was given")
        except Exception:
            self._disconnect()
            raise
        self._is_open = True
        self._may_create = False  # A store that vanishes later must not come back empty.

    def _attempt(self, function: Callable[[], T]) -> T | StoreError:
        # A driver's error is not kept as the cause: it can hold the connection, and so the password.
        try:
            return function()
        except Unusable as error:
            return StoreError(f"{self._label} {error}")
        except Exception as error:
            return StoreError(f"{self._label} failed: {self._describe(error)}")


def _resolve(batch: list[_Job], results: list[Any]) -> None:
    for (_, future), result in zip(batch, results, strict=True):
        if future.done():
            continue
        if isinstance(result, Exception):
            future.set_exception(result)
        else:
            future.set_result(result)
