"""A store in a Postgres schema."""

from __future__ import annotations

import selectors
import zlib
from typing import Any

import psycopg
from psycopg.conninfo import conninfo_to_dict

from greenroom.actors.stores.base import Change
from greenroom.actors.stores.remote import CONNECT_SECONDS, SILENCE_SECONDS, RemoteStore, to_steps
from greenroom.actors.stores.threaded import LAYOUT
from greenroom.protocol.errors import StoreError

_MAX_KEY_BYTES = 2600  # A little under what an index can hold.
_LOCKS = 256
_SETUP_LOCK = int.from_bytes(b"GrRm")
_DEFAULTS = {
    "connect_timeout": CONNECT_SECONDS,
    "tcp_user_timeout": SILENCE_SECONDS * 1000,
    "keepalives_idle": 10,
    "keepalives_interval": 5,
    "fallback_application_name": "greenroom",
}

# A commit is one statement, so a client that stalls holds no lock. It takes its locks first and in order, so
# commits cannot deadlock, and the lock on a row holds whether or not the row exists.
_SCHEMA = f"""
CREATE TABLE greenroom_format (version integer NOT NULL);
INSERT INTO greenroom_format VALUES ({LAYOUT});
CREATE TABLE greenroom_streams (stream bigint PRIMARY KEY, length bigint NOT NULL);
CREATE TABLE greenroom_entries (stream bigint, position bigint, entry bytea NOT NULL, PRIMARY KEY (stream, position));
CREATE TABLE greenroom_rows (name text COLLATE "C", key bytea, value bytea NOT NULL, PRIMARY KEY (name, key));
CREATE OR REPLACE FUNCTION greenroom_commit(
    locks integer[], actions text[], streams bigint[], positions bigint[], names text[], keys bytea[], data bytea[]
) RETURNS boolean[] LANGUAGE plpgsql AS $$
DECLARE
    step record;
    applied boolean[] := '{{}}';
    n integer := 0;
BEGIN
    IF current_setting('synchronous_commit') = 'off' THEN
        SET LOCAL synchronous_commit = on;
    END IF;
    PERFORM pg_advisory_xact_lock('greenroom_rows'::regclass::oid::integer, id) FROM unnest(locks) id;
    FOR step IN
        SELECT * FROM unnest(actions, streams, positions, names, keys, data) s(action, stream, at, name, key, value)
    LOOP
        IF step.action = 'begin' THEN
            n := n + 1;
            applied[n] := true;
        END IF;
        CONTINUE WHEN step.action = 'begin' OR NOT applied[n];
        CASE step.action
        WHEN 'absent' THEN
            applied[n] := NOT EXISTS (SELECT FROM greenroom_rows WHERE name = step.name AND key = step.key);
        WHEN 'equal' THEN
            applied[n] := EXISTS (
                SELECT FROM greenroom_rows WHERE name = step.name AND key = step.key AND value = step.value);
        WHEN 'append' THEN
            IF step.at = 0 THEN
                INSERT INTO greenroom_streams VALUES (step.stream, 1) ON CONFLICT DO NOTHING;
            ELSE
                UPDATE greenroom_streams SET length = length + 1 WHERE stream = step.stream AND length = step.at;
            END IF;
            applied[n] := FOUND;
            IF FOUND THEN
                INSERT INTO greenroom_entries VALUES (step.stream, step.at, step.value);
            END IF;
        WHEN 'put' THEN
            INSERT INTO greenroom_rows VALUES (step.name, step.key, step.value)
                ON CONFLICT (name, key) DO UPDATE SET value = excluded.value;
        WHEN 'delete' THEN
            DELETE FROM greenroom_rows WHERE name = step.name AND key = step.key;
        WHEN 'drop' THEN
            DELETE FROM greenroom_entries WHERE stream = step.stream;
            DELETE FROM greenroom_streams WHERE stream = step.stream;
        END CASE;
    END LOOP;
    RETURN applied;
END $$
"""
_COMMIT = """
SELECT greenroom_commit(%b::integer[], %b::text[], %b::bigint[], %b::bigint[], %b::text[], %b::bytea[], %b::bytea[])
"""
_READ = """
SELECT length, entry FROM greenroom_streams s LEFT JOIN greenroom_entries e ON e.stream = s.stream AND position >= %s
WHERE s.stream = %s ORDER BY position
"""


class PostgresStore(RemoteStore):
    """Its tables are in the first schema of the connection's search path."""

    _connection: psycopg.Connection[Any]

    def __init__(self, url: str, create: bool = True) -> None:
        super().__init__("Postgres", url, create)

    async def commit(self, change: Change) -> None:
        # Refused here, it does not fail the other changes of its batch.
        if change.rows and any(len(key) > _MAX_KEY_BYTES for _, key in change.rows):
            raise StoreError(f"{self._label} cannot hold a key of more than {_MAX_KEY_BYTES} bytes")
        await super().commit(change)

    def _parse(self, url: str) -> None:
        self._settings: dict[str, Any] = {**_DEFAULTS, **conninfo_to_dict(url)}

    def _open(self) -> None:
        connection = self._connection = psycopg.connect(**self._settings, autocommit=True)
        # A commit must see what was written while it waited for its locks.
        connection.execute("SET default_transaction_isolation = 'read committed'")
        if self._layout() is None:
            with connection.transaction():
                connection.execute("SELECT pg_advisory_xact_lock(%s)", [_SETUP_LOCK])
                if self._layout() is None:
                    connection.execute(_SCHEMA)

    def _layout(self) -> int | None:
        exists = self._select(
            "SELECT 1 FROM pg_tables WHERE schemaname = current_schema AND tablename = 'greenroom_format'"
        )
        version: int | None = self._select("SELECT version FROM greenroom_format")[0][0] if exists else None
        self._check_layout(version)
        return version

    def _is_connected(self) -> bool:
        if self._connection.closed:
            return False
        with selectors.DefaultSelector() as selector:  # A server speaks unasked only to say that it is leaving.
            selector.register(self._connection, selectors.EVENT_READ)
            return not selector.select(0)

    def _disconnect(self) -> None:
        if hasattr(self, "_connection"):
            self._connection.close()

    def _commit(self, changes: list[Change]) -> list[bool]:
        steps = list(to_steps(changes))
        locks = {(step.stream + zlib.crc32(step.key)) % _LOCKS for step in steps if step.action != "begin"}
        applied: list[bool] = self._select(_COMMIT, sorted(locks), *map(list, zip(*steps, strict=True)))[0][0]
        return applied

    def _read(self, stream: int, start: int) -> tuple[int, list[bytes]]:
        rows = self._select(_READ, start, stream)
        return rows[0][0] if rows else 0, [entry for _, entry in rows if entry is not None]

    def _get(self, table: str, key: bytes) -> bytes | None:
        rows = self._select("SELECT value FROM greenroom_rows WHERE name = %s AND key = %s", table, key)
        return rows[0][0] if rows else None

    def _scan(self, table: str, start: bytes, stop: bytes | None, limit: int | None) -> list[tuple[bytes, bytes]]:
        bound, values = ("", ()) if stop is None else ("AND key < %s", (stop,))
        query = f"SELECT key, value FROM greenroom_rows WHERE name = %s AND key >= %s {bound} ORDER BY key LIMIT %s"
        return self._select(query, table, start, *values, limit)

    def _select(self, query: str, *values: object) -> list[Any]:
        return self._connection.execute(query, values, binary=True).fetchall()
