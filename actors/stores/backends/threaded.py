"""What the durable stores share: lanes that keep their drivers off the loop, and group their round trips."""

from __future__ import annotations

import asyncio
from abc import abstractmethod
from collections.abc import AsyncGenerator, Callable
from contextlib import suppress
from typing import Any, TypeVar

from greenroom.actors.stores.backends.connection import (
    KEYRING,
    Connection,
    Get,
    IsListening,
    ReadTail,
    Scan,
    Subscription,
    Unusable,
)
from greenroom.actors.stores.backends.lanes import BatchLane, HeartbeatLane, Lane, ListeningLane
from greenroom.actors.stores.base import Change, Store, Tail, Unavailable
from greenroom.protocol.errors import StoreError

AnyLane = TypeVar("AnyLane", bound=Lane)

_PARTING_SECONDS = 0.5
"""How long to wait for a thread that has no more work, but may be stuck on a silent server."""


class ThreadedStore(Store):
    """Nothing is opened until it is used."""

    has_key = False
    """Set by the wrapper that encrypts it."""
    is_remote = False
    """Whether it is across a network. Then reads have a lane of their own, and connections can be lost."""

    def __init__(self, label: str, create: bool) -> None:
        self.breaks = 0
        self._label = label
        self._may_create = create
        self._batch_lanes: dict[bool, BatchLane] = {}
        self._side_lanes: list[Lane] = []
        self._closing: asyncio.Task[None] | None = None

    @abstractmethod
    def _new_connection(self, is_heartbeat: bool) -> Connection: ...

    @abstractmethod
    def _new_subscription(self) -> Subscription: ...

    @abstractmethod
    def _is_passing(self, error: Exception) -> bool:
        """Whether a driver's error may go away by itself."""

    def _describe(self, error: Exception) -> str:
        return str(error) or type(error).__name__

    # On the loop

    async def commit(self, change: Change) -> None:
        await self._submit(change)

    async def read(self, stream: int, start: int = 0) -> list[bytes]:
        return (await self.read_tail(stream, start)).entries

    async def read_tail(self, stream: int, start: int = 0, snapshots: str | None = None) -> Tail:
        tail: Tail = await self._submit(ReadTail(stream, start, snapshots))
        return tail

    async def get(self, table: str, key: bytes) -> bytes | None:
        value: bytes | None = await self._submit(Get(table, key))
        return value

    async def scan(
        self, table: str, start: bytes = b"", stop: bytes | None = None, limit: int | None = None
    ) -> list[tuple[bytes, bytes]]:
        rows: list[tuple[bytes, bytes]] = await self._submit(Scan(table, start, stop, limit))
        return rows

    async def is_listening(self, address: bytes) -> bool:
        return bool(await self._submit(IsListening(address)))

    async def listen(self, address: bytes) -> AsyncGenerator[bytes, None]:
        await self.get(*KEYRING)  # The store has to exist, and to be one that may be used.
        self._check_open()
        lane = self._beside(ListeningLane(self, self._new_subscription(), address))
        try:
            while (heard := await lane.heard.get()) is not None:
                if isinstance(heard, StoreError):
                    raise heard
                for payload in heard:
                    yield payload
        finally:
            lane.stop()

    async def keep_beating(self, heartbeat: Callable[[], Change | None], seconds: float) -> None:
        self._check_open()
        lane = self._beside(HeartbeatLane(self, heartbeat, seconds))
        try:
            await asyncio.shield(lane.ended)
        finally:
            await _stop([lane], _PARTING_SECONDS)  # A late heartbeat would bring a deleted row back.

    async def close(self) -> None:
        """Finish the work that is waited for, and refuse any more."""
        self._closing = self._closing or asyncio.create_task(self._close())
        await asyncio.shield(self._closing)

    async def _close(self) -> None:
        lanes = list(self._batch_lanes.values())
        try:
            await _stop(self._side_lanes, _PARTING_SECONDS)
            if unanswered := [future for lane in lanes for future in lane.unanswered]:
                await asyncio.wait(unanswered)
        finally:
            await _stop([*lanes], _PARTING_SECONDS if self.is_remote else None)

    def _check_open(self) -> None:
        if self._closing is not None:
            raise StoreError(f"{self._label} is closed")

    def _beside(self, lane: AnyLane) -> AnyLane:
        self._side_lanes = [*(other for other in self._side_lanes if not other.ended.done()), lane]
        return lane

    def _submit(self, work: object) -> asyncio.Future[Any]:
        self._check_open()
        is_apart = self.is_remote and type(work) is not Change
        if is_apart not in self._batch_lanes:
            self._batch_lanes[is_apart] = BatchLane(self)
        return self._batch_lanes[is_apart].submit(work)

    # On the lanes' threads

    def connect(self, is_heartbeat: bool) -> Connection:
        connection = self._new_connection(is_heartbeat)
        try:
            connection.open(self._may_create)
            if not self.has_key and (keyring := connection.fetch([Get(*KEYRING)])[0]) is not None:
                raise keyring if isinstance(keyring, Exception) else Unusable("is encrypted, and no key was given")
        except Exception:
            with suppress(Exception):
                connection.close()
            raise
        self._may_create = False  # A store that vanishes later must not come back empty.
        return connection

    def explain(self, error: Exception) -> StoreError:
        """A driver's error is not kept as the cause: it can hold the connection, and so the password."""
        if isinstance(error, Unusable):
            return StoreError(f"{self._label} {error}")
        kind = Unavailable if self._is_passing(error) else StoreError
        return kind(f"{self._label} failed: {self._describe(error)}")


async def _stop(lanes: list[Lane], seconds: float | None) -> None:
    for lane in lanes:
        lane.stop()
    if running := [lane.ended for lane in lanes if not lane.ended.done()]:
        await asyncio.wait(running, timeout=seconds)
