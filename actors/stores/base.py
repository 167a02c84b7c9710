"""The interface of a store. It holds only bytes, and knows nothing of agents."""

from __future__ import annotations

import asyncio
from abc import ABC, abstractmethod
from collections.abc import AsyncGenerator, Callable
from contextlib import suppress
from typing import NamedTuple

import msgpack
import msgspec

from greenroom.protocol.errors import StoreError

Row = tuple[str, bytes]
"""A table's name and a key."""

Notification = tuple[bytes, bytes]
"""A listener's address of 8 bytes, or `EVERYONE`, and a payload that is not empty."""

EVERYONE = b""


class Conflict(Exception):
    """Another writer got there first. Nothing was written."""


class Unavailable(StoreError):
    """The store is away, and may come back. A change that met this was made whole or not at all."""


class Change(msgspec.Struct):
    """Writes that happen together or not at all."""

    append: tuple[int, int, bytes] | None = None
    """A stream, a position and an entry. It conflicts unless the stream has exactly `position` entries."""
    rows: dict[Row, bytes | None] | None = None
    """Rows to write, or with `None`, to delete."""
    expect: dict[Row, bytes | None] | None = None
    """It conflicts unless these rows have these values, where `None` is no row."""
    drop: int | None = None
    """A stream to erase."""
    scrub: bool = False
    """Somebody asked for this deletion, so the store should also remove what traces of it it can. That may be slow."""
    notifications: list[Notification] | None = None
    """They arrive in order, after the change is safe. They may be lost, and may be sent even if it conflicts."""


class Tail(NamedTuple):
    """A stream's entries from `start` on, and the snapshot that stands for those before, if one was used."""

    start: int
    entries: list[bytes]
    snapshot: bytes | None = None


class Store(ABC):
    """Append-only streams, each named by a 63-bit number, and tables of rows ordered by key.

    Every method runs on the runtime's loop, must not block it, and raises `StoreError` if it fails. A subclass needs
    only the five abstract methods. The rest are built on those, and a store replaces the ones that it can do better.
    """

    durable = True
    """Whether it outlives the runtime, and so may be shared with other processes."""

    @property
    def salt(self) -> bytes:
        """For digests in the keys of rows, which are not encrypted. It is known once the store has been read."""
        return b""

    @abstractmethod
    async def commit(self, change: Change) -> None:
        """Return once the change is safe, or raise `Conflict`."""

    @abstractmethod
    async def read(self, stream: int, start: int = 0) -> list[bytes]:
        """A stream's entries from a position on."""

    @abstractmethod
    async def get(self, table: str, key: bytes) -> bytes | None: ...

    @abstractmethod
    async def scan(
        self, table: str, start: bytes = b"", stop: bytes | None = None, limit: int | None = None
    ) -> list[tuple[bytes, bytes]]:
        """The rows with `start <= key < stop`, in order."""

    @abstractmethod
    async def close(self) -> None: ...

    async def scan_prefix(self, table: str, prefix: bytes) -> list[tuple[bytes, bytes]]:
        return await self.scan(table, prefix, after_prefix(prefix))

    async def read_tail(self, stream: int, start: int = 0, snapshots: str | None = None) -> Tail:
        """A stream from `start` on, or from its latest snapshot past that.

        A snapshot is a row of the table `snapshots` whose key is `snapshot_key(stream, position)`. The position is in
        the key so that the server can follow it even when the values are encrypted.
        """
        snapshot = None
        if snapshots is not None and (rows := await self.scan(snapshots, *snapshots_past(stream, start))):
            key, snapshot = rows[-1]
            start = position_in(key)
        return Tail(start, await self.read(stream, start), snapshot)

    async def read_named(
        self, table: str, key: bytes, start: int = 0, snapshots: str | None = None
    ) -> tuple[int, Tail] | None:
        """The stream that a row names and its `read_tail`, or `None` if there is no such row."""
        if (row := await self.get(table, key)) is None:
            return None
        stream = stream_in(row)
        return stream, await self.read_tail(stream, start, snapshots)

    async def listen(self, address: bytes) -> AsyncGenerator[bytes, None]:
        """An empty payload once it listens, and then that of each notification to this address or to everyone.

        It raises `StoreError` when its connection is lost. A store that cannot notify gives nothing at all.
        """
        nothing: tuple[bytes, ...] = ()
        for payload in nothing:
            yield payload

    async def is_listening(self, address: bytes) -> bool:
        """Whether a listener's connection is known to be open. That takes no effort of its process."""
        return False

    async def keep_beating(self, heartbeat: Callable[[], Change | None], seconds: float) -> None:
        """Until cancelled, commit what `heartbeat` gives, this often. A store with threads calls it on one of those."""
        while True:
            await asyncio.sleep(seconds)
            if (change := heartbeat()) is not None:
                with suppress(StoreError):
                    await self.commit(change)


def stream_in(row: bytes) -> int:
    """A row that names a stream is a msgpack array that starts with the stream's number."""
    with suppress(ValueError, TypeError, LookupError):
        if type(stream := msgpack.unpackb(row)[0]) is int and 0 <= stream < 2**63:
            return stream
    raise StoreError("a stored value is damaged: it names no journal")


def snapshot_key(stream: int, position: int) -> bytes:
    """The key of a snapshot that stands for a stream's entries before a position."""
    return stream.to_bytes(8) + position.to_bytes(8)


def snapshots_past(stream: int, position: int) -> tuple[bytes, bytes]:
    """The range of keys of a stream's snapshots at later positions."""
    return snapshot_key(stream, position + 1), snapshot_key(stream + 1, 0)


def position_in(key: bytes) -> int:
    return int.from_bytes(key[8:])


def after_prefix(prefix: bytes) -> bytes | None:
    """The first key past all that start with the prefix."""
    prefix = prefix.rstrip(b"\xff")
    return prefix[:-1] + bytes([prefix[-1] + 1]) if prefix else None
