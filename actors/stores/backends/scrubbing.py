"""Removing every trace of deleted records from an SQLite file.

SQLite zeroes what it deletes. But old pages stay in its log, and it leaves stale copies of rows in the pages that it
rearranges. Only rewriting the file removes those, which takes time in proportion to its size and keeps other writers
out. So a row says that a rewrite is owed, and stays until some connection has done one.
"""

from __future__ import annotations

import sqlite3
from contextlib import suppress

_OWE = "INSERT OR REPLACE INTO rows VALUES ('scrubbing', x'', randomblob(8))"
_OWED = "SELECT value FROM rows WHERE name = 'scrubbing'"
_SETTLE = "DELETE FROM rows WHERE name = 'scrubbing' AND value = ?"
_SIZE = """
SELECT (page_count - freelist_count) * page_size FROM pragma_page_count, pragma_freelist_count, pragma_page_size
"""


def owe_rewrite(connection: sqlite3.Connection) -> None:
    """Call it in the transaction that deletes."""
    connection.execute(_OWE)


def is_rewrite_owed(connection: sqlite3.Connection) -> bool:
    return bool(connection.execute(_OWED).fetchall())


def scrub(connection: sqlite3.Connection, seconds: int, rewrite_up_to: float) -> bool:
    """Rewrite the file if that is owed and it is small enough, shrink it, and empty its log.

    Returns false if the disk is full, or another connection was in the way for more than `seconds`.
    """
    (usual,) = connection.execute("PRAGMA busy_timeout").fetchone()
    connection.execute(f"PRAGMA busy_timeout = {seconds * 1000}")
    is_done = False
    with suppress(sqlite3.OperationalError):
        owed = connection.execute(_OWED).fetchall()
        if owed and connection.execute(_SIZE).fetchone()[0] <= rewrite_up_to:
            connection.execute("VACUUM")
            connection.execute(_SETTLE, owed[0])  # By its value, since another process may have deleted more by now.
        connection.executescript("PRAGMA incremental_vacuum")
        is_done = not connection.execute("PRAGMA wal_checkpoint(TRUNCATE)").fetchone()[0]
    connection.execute(f"PRAGMA busy_timeout = {usual}")
    return is_done
