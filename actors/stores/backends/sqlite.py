"""A store in one SQLite file."""

from __future__ import annotations

import math
import os
import sqlite3
import stat
import threading
import time
from contextlib import closing, suppress
from itertools import compress
from pathlib import Path
from typing import Any

from greenroom.actors.stores.backends import datagrams
from greenroom.actors.stores.backends.connection import (
    LAYOUT,
    Connection,
    Get,
    ReadTail,
    Scan,
    Subscription,
    Unusable,
    bundles,
    check_layout,
    whole,
)
from greenroom.actors.stores.backends.scrubbing import is_rewrite_owed, owe_rewrite, scrub
from greenroom.actors.stores.backends.threaded import ThreadedStore
from greenroom.actors.stores.base import Change, Tail, position_in, snapshots_past

_APPLICATION_ID = int.from_bytes(b"GrRm")
_OPEN_SECONDS = 30
_BUSY_SECONDS = 5
_SCRUB_SECONDS = 2
_REWRITE_AT_ONCE_BYTES = 4 * 2**20
_REWRITE_ON_CLOSE_BYTES = 256 * 2**20
_SMALLEST_DATABASE = 512

# Entries have row ids because, in a table without them, each one over a quarter of a page would overflow.
_SCHEMA = (
    "CREATE TABLE streams (stream INTEGER PRIMARY KEY, length INTEGER)",
    "CREATE TABLE entries (stream INTEGER, position INTEGER, entry BLOB, UNIQUE (stream, position))",
    "CREATE TABLE rows (name TEXT, key BLOB, value BLOB, PRIMARY KEY (name, key)) WITHOUT ROWID",
    f"PRAGMA application_id = {_APPLICATION_ID}",
    f"PRAGMA user_version = {LAYOUT}",
)
_IDENTITY = "SELECT *, (SELECT count(*) FROM sqlite_master) FROM pragma_application_id, pragma_user_version"
_DURABLE = "PRAGMA synchronous = FULL; PRAGMA fullfsync = ON; PRAGMA secure_delete = ON"
_READ = """
SELECT length, entry FROM streams LEFT JOIN entries ON entries.stream = streams.stream AND position >= ?
WHERE streams.stream = ? ORDER BY position
"""
_SNAPSHOT = "SELECT key, value FROM rows WHERE name = ? AND key >= ? AND key < ? ORDER BY key DESC LIMIT 1"

# Closing any descriptor of a file drops all the process's locks on it, so nobody connects while one is open.
_creating = threading.Lock()


class SQLiteStore(ThreadedStore):
    """Any number of processes on one machine may share the file."""

    def __init__(self, path: str, create: bool = True) -> None:
        self._path = os.path.abspath(os.path.expanduser(path))
        super().__init__(f"the SQLite store {self._path}", create)

    def _new_connection(self, is_heartbeat: bool) -> Connection:
        return _SQLiteConnection(self._path, tidies=not is_heartbeat)

    def _new_subscription(self) -> Subscription:
        return datagrams.DatagramSubscription(self._path)

    def _is_passing(self, error: Exception) -> bool:
        return _is_busy(error)


def _is_busy(error: Exception) -> bool:
    return getattr(error, "sqlite_errorname", "").startswith("SQLITE_BUSY")


class _SQLiteConnection(Connection):
    _connection: sqlite3.Connection
    _file: os.stat_result

    def __init__(self, path: str, tidies: bool) -> None:
        self._path = path
        self._tidies = tidies
        """Whether it rewrites the file on closing, if that is owed."""
        self._is_open = False
        self._has_deleted = False
        self._is_scrubbed = True
        """False while another connection is in the way. Each batch then tries again."""

    def open(self, may_create: bool) -> None:
        self._may_create = may_create
        with _creating:
            self._file = self._find_file()
        connection = self._connection = self._connect(_OPEN_SECONDS)
        if self._layout() is None:
            os.chmod(self._path, 0o600)  # SQLite gives the files beside it the same mode.
            # A commit changes a few bytes of several pages, and entries are often too big to share one.
            self._insist("PRAGMA page_size = 1024; PRAGMA auto_vacuum = INCREMENTAL")
            with connection:
                connection.execute("BEGIN IMMEDIATE")
                if self._layout() is None:
                    for statement in _SCHEMA:
                        connection.execute(statement)
        self._insist("PRAGMA journal_mode = WAL")
        connection.executescript(f"{_DURABLE}; PRAGMA busy_timeout = {_BUSY_SECONDS * 1000:.0f}")
        self._execute = connection.cursor().execute
        self._is_open = True

    def _connect(self, timeout: int) -> sqlite3.Connection:
        return sqlite3.connect(f"{Path(self._path).as_uri()}?mode=rw", timeout=timeout, isolation_level=None, uri=True)

    def _find_file(self) -> os.stat_result:
        if not os.path.exists(self._path):
            check_layout(None, self._may_create)
            if not os.path.isdir(os.path.dirname(self._path)):
                raise Unusable("cannot be made, because its folder does not exist")
            os.close(os.open(self._path, os.O_CREAT | os.O_RDWR, 0o600))
        file = os.stat(self._path)
        if not stat.S_ISREG(file.st_mode):
            raise Unusable("is not a file")
        if 0 < file.st_size < _SMALLEST_DATABASE:  # SQLite would take a file of one byte for an empty one.
            raise Unusable("is not a Greenroom store, and was left untouched")
        return file

    def _layout(self) -> int | None:
        """The file's version, or `None` if it is blank."""
        application, version, tables = self._connection.execute(_IDENTITY).fetchone()
        if application != _APPLICATION_ID and (application or version or tables):
            raise Unusable("is not a Greenroom store, and was left untouched")
        layout: int | None = version if application else None
        check_layout(layout, self._may_create)
        return layout

    def _insist(self, pragma: str) -> None:
        """SQLite does not wait for its turn where that could deadlock, as when two processes set a file up."""
        deadline = time.monotonic() + _OPEN_SECONDS
        while True:
            try:
                self._connection.executescript(pragma)
                return
            except sqlite3.OperationalError as error:
                if not _is_busy(error) or time.monotonic() > deadline:
                    raise
            time.sleep(0.005)

    def is_usable(self) -> bool:
        if not self._is_scrubbed:
            self._is_scrubbed = scrub(self._connection, 0, _REWRITE_AT_ONCE_BYTES)
        return True

    def close(self) -> None:
        if not hasattr(self, "_connection"):
            return
        with closing(self._connection):
            if not (self._is_open and self._tidies):
                return
            if self._has_deleted:
                scrub(self._connection, _SCRUB_SECONDS, _REWRITE_ON_CLOSE_BYTES)
            if not is_rewrite_owed(self._connection):
                return
        # A longer rewrite would make others fail, so it is left to the last one out, who alone can lock the file.
        with closing(self._connect(0)) as alone, suppress(sqlite3.OperationalError):
            alone.executescript(f"PRAGMA locking_mode = EXCLUSIVE; {_DURABLE}")
            scrub(alone, 0, math.inf)

    def commit(self, changes: list[Change]) -> list[bool]:
        writes = any(
            change.append or change.rows or change.expect or change.drop is not None or change.scrub
            for change in changes
        )
        applied = self._write(changes) if writes else [True] * len(changes)
        for address, bundle in bundles(changes).items():
            datagrams.send(self._file, address, bundle)
        return applied

    def fetch(self, queries: list[Any]) -> list[Any]:
        return [self._answer(query) for query in queries]

    def _answer(self, query: Any) -> object:
        try:
            if isinstance(query, Get):
                return self._get(*query)
            if isinstance(query, Scan):
                return self._scan(*query)
            if isinstance(query, ReadTail):
                return self._read_tail(*query)
            return datagrams.is_listening(self._file, query.address)
        except Exception as error:
            return error

    def _write(self, changes: list[Change]) -> list[bool]:
        with self._connection:
            self._execute("BEGIN IMMEDIATE")
            applied = [self._apply(change) for change in changes]
            if deletes := any(change.scrub for change in compress(changes, applied)):
                owe_rewrite(self._connection)
            self._execute("COMMIT")  # Unlike the one that `with` would send, it is compiled only once.
        # SQLite goes on writing to a file that has been deleted.
        if not os.path.samestat(self._file, os.stat(self._path)):
            raise Unusable("was replaced while it was open")
        if deletes:
            self._has_deleted = True
            self._is_scrubbed = scrub(self._connection, _SCRUB_SECONDS, _REWRITE_AT_ONCE_BYTES)
        return applied

    def _apply(self, change: Change) -> bool:
        execute = self._execute
        if change.expect and any(self._get(*row) != value for row, value in change.expect.items()):
            return False
        if change.append:
            stream, position, _ = change.append
            if position:
                claim = execute(
                    "UPDATE streams SET length = length + 1 WHERE stream = ? AND length = ?", (stream, position)
                )
            else:
                claim = execute("INSERT OR IGNORE INTO streams VALUES (?, 1)", (stream,))
            if not claim.rowcount:
                return False
            execute("INSERT INTO entries VALUES (?, ?, ?)", change.append)
        for row, value in (change.rows or {}).items():
            if value is None:
                execute("DELETE FROM rows WHERE name = ? AND key = ?", row)
            else:
                execute("INSERT OR REPLACE INTO rows VALUES (?, ?, ?)", (*row, value))
        if change.drop is not None:
            execute("DELETE FROM entries WHERE stream = ?", (change.drop,))
            execute("DELETE FROM streams WHERE stream = ?", (change.drop,))
        return True

    def _read_tail(self, stream: int, start: int, snapshots: str | None) -> Tail | Unusable:
        snapshot = None
        if snapshots is not None:
            for key, value in self._execute(_SNAPSHOT, (snapshots, *snapshots_past(stream, start))).fetchall():
                start, snapshot = position_in(key), value
        rows = self._execute(_READ, (start, stream)).fetchall()
        entries = [entry for _, entry in rows if entry is not None]
        return whole(rows[0][0] if rows else 0, Tail(start, entries, snapshot))

    def _get(self, table: str, key: bytes) -> bytes | None:
        rows = self._execute("SELECT value FROM rows WHERE name = ? AND key = ?", (table, key)).fetchall()
        return rows[0][0] if rows else None

    def _scan(self, table: str, start: bytes, stop: bytes | None, limit: int | None) -> list[tuple[bytes, bytes]]:
        bound, values = ("", ()) if stop is None else ("AND key < ?", (stop,))
        query = f"SELECT key, value FROM rows WHERE name = ? AND key >= ? {bound} ORDER BY key LIMIT ?"
        return self._execute(query, (table, start, *values, -1 if limit is None else limit)).fetchall()
