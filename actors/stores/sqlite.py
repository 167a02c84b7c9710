"""A store in one SQLite file."""

from __future__ import annotations

import asyncio
import os
import sqlite3
import threading
from collections.abc import Callable
from contextlib import suppress
from queue import SimpleQueue
from typing import Any

from greenroom.actors.stores.base import Change, Conflict, Store
from greenroom.protocol.errors import StoreError

_SCHEMA = """
CREATE TABLE IF NOT EXISTS entries (stream INTEGER, position INTEGER, entry BLOB, PRIMARY KEY (stream, position))
    WITHOUT ROWID;
CREATE TABLE IF NOT EXISTS rows (name TEXT, key BLOB, value BLOB, PRIMARY KEY (name, key)) WITHOUT ROWID;
"""

_Work = Change | Callable[[sqlite3.Connection], Any]
_Job = tuple[_Work, "asyncio.Future[Any]"]


class SQLiteStore(Store):
    """One thread does all the work. Changes that arrive while it is busy share its next commit."""

    def __init__(self, path: str) -> None:
        self._path = os.path.abspath(path)
        self._jobs: SimpleQueue[_Job | None] | None = None
        self._connection: sqlite3.Connection | None = None

    async def commit(self, change: Change) -> None:
        await self._run(change)

    async def read(self, stream: int, start: int = 0) -> list[bytes]:
        query = "SELECT entry FROM entries WHERE stream = ? AND position >= ? ORDER BY position"
        return [entry for (entry,) in await self._select(query, stream, start)]

    async def get(self, table: str, key: bytes) -> bytes | None:
        rows = await self._select("SELECT value FROM rows WHERE name = ? AND key = ?", table, key)
        return rows[0][0] if rows else None

    async def scan(
        self, table: str, start: bytes = b"", stop: bytes | None = None, limit: int | None = None
    ) -> list[tuple[bytes, bytes]]:
        bound, values = ("", ()) if stop is None else ("AND key < ?", (stop,))
        query = f"SELECT key, value FROM rows WHERE name = ? AND key >= ? {bound} ORDER BY key LIMIT ?"
        return await self._select(query, table, start, *values, -1 if limit is None else limit)

    async def close(self) -> None:
        if self._jobs is not None:
            with suppress(StoreError):
                await self._run(self._disconnect)
            self._jobs.put(None)
            self._jobs = None

    def _disconnect(self, connection: sqlite3.Connection) -> None:
        self._connection = None
        connection.close()

    def _select(self, query: str, *values: object) -> asyncio.Future[list[Any]]:
        return self._run(lambda connection: connection.execute(query, values).fetchall())

    def _run(self, work: _Work) -> asyncio.Future[Any]:
        if self._jobs is None:
            self._jobs = SimpleQueue()
            threading.Thread(target=self._serve, args=(self._jobs,), name="greenroom-sqlite", daemon=True).start()
        future = asyncio.get_running_loop().create_future()
        self._jobs.put((work, future))
        return future

    def _serve(self, jobs: SimpleQueue[_Job | None]) -> None:
        while job := jobs.get():
            batch = [job]
            while not jobs.empty() and (job := jobs.get()):
                batch.append(job)
            try:
                results = self._do([work for work, _ in batch])
            except (sqlite3.Error, OSError) as error:
                results = [StoreError(f"the SQLite store {self._path} failed: {error}") for _ in batch]
            with suppress(RuntimeError):  # The loop has closed.
                batch[0][1].get_loop().call_soon_threadsafe(_resolve, batch, results)

    def _do(self, batch: list[_Work]) -> list[Any]:
        connection = self._connection = self._connection or self._connect()
        written: dict[int, Conflict | None] = {}
        if any(isinstance(work, Change) for work in batch):
            with connection:
                connection.execute("BEGIN IMMEDIATE")
                written = {
                    index: _write(connection, work) for index, work in enumerate(batch) if isinstance(work, Change)
                }
        return [written[index] if isinstance(work, Change) else work(connection) for index, work in enumerate(batch)]

    def _connect(self) -> sqlite3.Connection:
        if not os.path.exists(self._path):
            os.close(os.open(self._path, os.O_CREAT | os.O_RDWR, 0o600))
        connection = sqlite3.connect(self._path, timeout=30, isolation_level=None)
        connection.executescript(f"PRAGMA journal_mode=WAL; PRAGMA synchronous=FULL; {_SCHEMA}")
        return connection


def _write(connection: sqlite3.Connection, change: Change) -> Conflict | None:
    for row, expected in (change.expect or {}).items():
        found = connection.execute("SELECT value FROM rows WHERE name = ? AND key = ?", row).fetchone()
        if (found and found[0]) != expected:
            return Conflict()
    if change.append:
        stream, position, _ = change.append
        (last,) = connection.execute("SELECT max(position) FROM entries WHERE stream = ?", (stream,)).fetchone()
        if position != (0 if last is None else last + 1):
            return Conflict()
        connection.execute("INSERT INTO entries VALUES (?, ?, ?)", change.append)
    for row, value in (change.rows or {}).items():
        if value is None:
            connection.execute("DELETE FROM rows WHERE name = ? AND key = ?", row)
        else:
            connection.execute("INSERT OR REPLACE INTO rows VALUES (?, ?, ?)", (*row, value))
    if change.drop is not None:
        connection.execute("DELETE FROM entries WHERE stream = ?", (change.drop,))
    return None


def _resolve(batch: list[_Job], results: list[Any]) -> None:
    for (_, future), result in zip(batch, results, strict=True):
        if future.done():
            continue
        if isinstance(result, Exception):
            future.set_exception(result)
        else:
            future.set_result(result)
