"""The threads of a store. Each has one connection, so none waits behind another's work."""

from __future__ import annotations

import asyncio
import threading
from abc import ABC, abstractmethod
from collections.abc import Callable
from contextlib import suppress
from queue import SimpleQueue
from typing import Any, Protocol, TypeVar

from greenroom.actors.stores.backends.connection import Connection, Subscription, unbundle
from greenroom.actors.stores.base import Change, Conflict, Unavailable
from greenroom.protocol.errors import StoreError

T = TypeVar("T")

_MAX_BATCH = 512
_MAX_BATCH_BYTES = 16 * 2**20

_Job = tuple[Any, "asyncio.Future[Any]"]
"""A change or a query, and where its answer goes."""


class LaneStore(Protocol):
    """What a lane needs of its store. It calls these on its own thread."""

    is_remote: bool
    breaks: int
    """How often a connection has been lost. Those that were open then are likely to be lost too."""

    def connect(self, is_heartbeat: bool) -> Connection: ...

    def explain(self, error: Exception) -> StoreError: ...


class Lane(ABC):
    """A daemon thread, whose end the loop can wait for."""

    def __init__(self, backend: LaneStore, name: str) -> None:
        self._backend = backend
        self._loop = asyncio.get_running_loop()
        self._stopping = threading.Event()
        self._connection: Connection | None = None
        self._breaks = 0
        self.ended: asyncio.Future[None] = self._loop.create_future()
        threading.Thread(target=self._live, name=f"greenroom-{name}", daemon=True).start()

    def stop(self) -> None:
        self._stopping.set()

    @abstractmethod
    def _work(self) -> None: ...

    def _live(self) -> None:
        try:
            self._work()
        finally:
            self._disconnect()
            self._on_loop(self.ended.set_result, None)

    def _on_loop(self, function: Callable[..., object], *arguments: object) -> None:
        with suppress(RuntimeError):  # The loop has closed.
            self._loop.call_soon_threadsafe(function, *arguments)

    def _use(self, work: Callable[[Connection], T], is_heartbeat: bool = False) -> T | StoreError:
        try:
            if self._connection is None or self._breaks != self._backend.breaks or not self._connection.is_usable():
                self._disconnect()
                self._breaks = self._backend.breaks
                self._connection = self._backend.connect(is_heartbeat)
            return work(self._connection)
        except Exception as error:
            failure = self._backend.explain(error)
        if isinstance(failure, Unavailable) and self._connection is not None and self._backend.is_remote:
            self._backend.breaks += 1
        return failure

    def _disconnect(self) -> None:
        connection, self._connection = self._connection, None
        if connection is not None:
            with suppress(Exception):
                connection.close()


class BatchLane(Lane):
    """Work that arrives while it is busy shares its next round trip."""

    def __init__(self, backend: LaneStore) -> None:
        self._jobs: SimpleQueue[_Job | None] = SimpleQueue()
        self.unanswered: dict[asyncio.Future[Any], None] = {}
        super().__init__(backend, "store")

    def submit(self, work: object) -> asyncio.Future[Any]:
        future = self._loop.create_future()
        self.unanswered[future] = None
        self._jobs.put((work, future))
        return future

    def stop(self) -> None:
        """It ends after the work that is waiting."""
        self._jobs.put(None)

    def _work(self) -> None:
        while not self._stopping.is_set():
            if batch := self._next_batch():
                self._on_loop(self._resolve, batch, self._do([work for work, _ in batch]))
            del batch

    def _next_batch(self) -> list[_Job]:
        batch, size = list[_Job](), 0
        while (job := self._jobs.get()) is not None:
            batch.append(job)
            if type(work := job[0]) is Change:
                size += _size_of(work)
            if self._jobs.empty() or len(batch) == _MAX_BATCH or size > _MAX_BATCH_BYTES:
                return batch
        self._stopping.set()
        return batch

    def _do(self, batch: list[Any]) -> list[Any]:
        changes = [work for work in batch if type(work) is Change]
        queries = [work for work in batch if type(work) is not Change]
        applied = iter(self._answer(changes, lambda connection: connection.commit(changes)))
        found = iter(self._answer(queries, lambda connection: connection.fetch(queries)))
        return [(next(applied) or Conflict()) if type(work) is Change else next(found) for work in batch]

    def _answer(self, works: list[Any], work: Callable[[Connection], list[Any]]) -> list[Any]:
        answers = self._use(work) if works else []
        if isinstance(answers, StoreError):
            return [type(answers)(*answers.args) for _ in works]
        return [self._backend.explain(answer) if isinstance(answer, Exception) else answer for answer in answers]

    def _resolve(self, batch: list[_Job], results: list[Any]) -> None:
        for (_, future), result in zip(batch, results, strict=True):
            del self.unanswered[future]
            if future.done():
                continue
            if isinstance(result, Exception):
                future.set_exception(result)
            else:
                future.set_result(result)


class HeartbeatLane(Lane):
    """It needs nothing of the loop, and connects only once there is something to write."""

    def __init__(self, backend: LaneStore, heartbeat: Callable[[], Change | None], seconds: float) -> None:
        self._heartbeat = heartbeat
        self._seconds = seconds
        super().__init__(backend, "heartbeat")

    def _work(self) -> None:
        while not self._stopping.wait(self._seconds):
            if (change := self._heartbeat()) is not None:
                self._write(change)

    def _write(self, change: Change) -> None:
        self._use(lambda connection: connection.commit([change]), is_heartbeat=True)


class ListeningLane(Lane):
    def __init__(self, backend: LaneStore, subscription: Subscription, address: bytes) -> None:
        self._subscription = subscription
        self._address = address
        self.heard: asyncio.Queue[list[bytes] | StoreError | None] = asyncio.Queue()
        """Payloads, and at the end an error or `None`."""
        super().__init__(backend, "listener")

    def stop(self) -> None:
        super().stop()
        with suppress(Exception):  # It may not have opened yet, or have closed already.
            self._subscription.interrupt()

    def _work(self) -> None:
        failure = None
        try:
            if self._subscription.open(self._address):
                self._on_loop(self.heard.put_nowait, [b""])
                self._receive()
        except Exception as error:
            failure = None if self._stopping.is_set() else self._backend.explain(error)
        with suppress(Exception):
            self._subscription.close()
        self._on_loop(self.heard.put_nowait, failure)

    def _receive(self) -> None:
        while not self._stopping.is_set():
            if payloads := [payload for bundle in self._subscription.receive() for payload in unbundle(bundle)]:
                self._on_loop(self.heard.put_nowait, payloads)


def _size_of(change: Change) -> int:
    size = len(change.append[2]) if change.append else 0
    return size + sum(len(value) for value in change.rows.values() if value) if change.rows else size
