"""The default store, which lasts as long as its runtime."""

from __future__ import annotations

from collections import defaultdict

from greenroom.actors.stores.base import Change, Conflict, Store


class MemoryStore(Store):
    """Its methods never suspend, which lets the journal write without a task."""

    durable = False

    def __init__(self) -> None:
        self._streams: dict[int, list[bytes]] = {}
        self._tables: defaultdict[str, dict[bytes, bytes]] = defaultdict(dict)

    async def commit(self, change: Change) -> None:
        if change.expect and any(
            self._tables[table].get(key) != value for (table, key), value in change.expect.items()
        ):
            raise Conflict
        if change.append:
            stream, position, entry = change.append
            if len(self._streams.get(stream, ())) != position:
                raise Conflict
            self._streams.setdefault(stream, []).append(entry)
        for (table, key), value in (change.rows or {}).items():
            if value is None:
                self._tables[table].pop(key, None)
            else:
                self._tables[table][key] = value
        if change.drop is not None:
            self._streams.pop(change.drop, None)

    async def read(self, stream: int, start: int = 0) -> list[bytes]:
        return self._streams.get(stream, [])[start:]

    async def get(self, table: str, key: bytes) -> bytes | None:
        return self._tables[table].get(key)

    async def scan(
        self, table: str, start: bytes = b"", stop: bytes | None = None, limit: int | None = None
    ) -> list[tuple[bytes, bytes]]:
        rows = self._tables[table].items()
        return sorted(row for row in rows if start <= row[0] and (stop is None or row[0] < stop))[:limit]

    async def close(self) -> None:
        """The data goes when the store does."""
