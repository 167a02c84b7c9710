"""The interface of a store. It holds only bytes, and knows nothing of agents."""

from __future__ import annotations

from abc import ABC, abstractmethod

import msgspec

Row = tuple[str, bytes]
"""A table's name and a key."""


class Conflict(Exception):
    """Another writer got there first. Nothing was written."""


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


class Store(ABC):
    """Append-only streams, each named by a 63-bit number, and tables of rows ordered by key.

    Every method runs on the runtime's loop, must not block it, and raises `StoreError` if it fails.
    """

    durable = True
    """Whether it outlives the runtime, and so may be shared with other processes."""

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


def after_prefix(prefix: bytes) -> bytes | None:
    """The first key past all that start with the prefix."""
    prefix = prefix.rstrip(b"\xff")
    return prefix[:-1] + bytes([prefix[-1] + 1]) if prefix else None
