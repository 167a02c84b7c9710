"""The default store, which lasts as long as its runtime."""

from __future__ import annotations

from bisect import bisect_left, insort
from collections import defaultdict

from greenroom.actors.stores.base import Change, Conflict, Store


class MemoryStore(Store):
    """Its methods never suspend, which lets the journal write without a task."""

    durable = False

    def __init__(self) -> None:
        self._streams: dict[int, list[bytes]] = {}
        self._tables: defaultdict[str, dict[bytes, bytes]] = defaultdict(dict)
        self._sorted_keys: dict[str, list[bytes]] = {}
        """Kept only for tables that have been scanned."""

    async def commit(self, change: Change) -> None:
        if change.expect:
            for (table, key), value in change.expect.items():
                if self._tables[table].get(key) != value:
                    raise Conflict
        if change.append:
            stream, position, entry = change.append
            if len(self._streams.get(stream, ())) != position:
                raise Conflict
            self._streams.setdefault(stream, []).append(entry)
        if change.rows:
            for (table, key), value in change.rows.items():
                self._put(table, key, value)
        if change.drop is not None:
            self._streams.pop(change.drop, None)

    def _put(self, table: str, key: bytes, value: bytes | None) -> None:
        rows, keys = self._tables[table], self._sorted_keys.get(table)
        if value is not None:
            if keys is not None and key not in rows:
                insort(keys, key)
            rows[key] = value
        elif rows.pop(key, None) is not None and keys is not None:
            del keys[bisect_left(keys, key)]

    async def read(self, stream: int, start: int = 0) -> list[bytes]:
        return self._streams.get(stream, [])[start:]

    async def get(self, table: str, key: bytes) -> bytes | None:
        return self._tables[table].get(key)

    async def scan(
        self, table: str, start: bytes = b"", stop: bytes | None = None, limit: int | None = None
    ) -> list[tuple[bytes, bytes]]:
        rows = self._tables[table]
        if table not in self._sorted_keys:
            self._sorted_keys[table] = sorted(rows)
        keys = self._sorted_keys[table]
        first, end = bisect_left(keys, start), len(keys) if stop is None else bisect_left(keys, stop)
        return [(key, rows[key]) for key in keys[first : end if limit is None else min(end, first + limit)]]

    async def close(self) -> None:
        """The data goes when the store does."""
