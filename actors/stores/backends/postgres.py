"""A store in a Postgres schema."""

from __future__ import annotations

import base64
import itertools
import os
import zlib
from typing import Any, NamedTuple

import psycopg
from psycopg.conninfo import conninfo_to_dict

from greenroom.actors.stores.backends import postgres_sql as sql
from greenroom.actors.stores.backends.connection import (
    Connection,
    Get,
    IsListening,
    ReadTail,
    Scan,
    Subscription,
    Unusable,
    bundles,
    check_layout,
    whole,
)
from greenroom.actors.stores.backends.pipeline import (
    BIGINT,
    BYTEA,
    INTEGER,
    TEXT,
    Pipeline,
    ServerError,
    Statement,
    array,
)
from greenroom.actors.stores.backends.remote import (
    CONNECT_SECONDS,
    PING_SECONDS,
    SILENCE_SECONDS,
    RemoteStore,
    silence_for,
    to_steps,
)
from greenroom.actors.stores.base import Change, Tail, position_in, stream_in
from greenroom.protocol.errors import StoreError

_LOCKS = 256
_PART_CHARACTERS = 7900  # A notification holds less than 8,000.
_DEFAULTS = {
    "connect_timeout": CONNECT_SECONDS,
    "keepalives_idle": 10,
    "keepalives_interval": 5,
    "fallback_application_name": "greenroom",
}
_PASSING_STATES = ("08", "25006", "40", "53300", "55P03", "57")
"""A lost connection, a standby, a deadlock, too many clients, a lock that is held, and a shutdown or a cancel."""
_REFUSALS = ("authentication failed", "no password", "does not exist", "pg_hba.conf", "not permitted", "denied")
"""A failure to connect has no code, only words."""


class _ReadNamed(NamedTuple):
    table: str
    key: bytes
    start: int
    snapshots: str | None


_READS: dict[type, tuple[str, tuple[int, ...]]] = {
    Get: (sql.GET, (TEXT, BYTEA)),
    Scan: (sql.SCAN, (TEXT, BYTEA, BYTEA, BIGINT)),
    ReadTail: (sql.READ_TAIL, (BIGINT, BIGINT, TEXT)),
    _ReadNamed: (sql.READ_NAMED, (TEXT, BYTEA, BIGINT, TEXT)),
    IsListening: (sql.IS_LISTENING, (BIGINT,)),
}
"""For each kind of query, its statement and the types of its fields."""
_STEP_TYPES = (TEXT, BIGINT, BIGINT, TEXT, BYTEA, BYTEA)


class PostgresStore(RemoteStore):
    """Its tables are in the first schema of the connection's search path."""

    def __init__(self, url: str, create: bool = True) -> None:
        super().__init__("Postgres", url, create)

    async def commit(self, change: Change) -> None:
        # Refused here, it does not fail the other changes of its batch.
        if change.rows and any(len(key) > sql.MAX_KEY_BYTES for _, key in change.rows):
            raise StoreError(f"{self._label} cannot hold a key of more than {sql.MAX_KEY_BYTES} bytes")
        await super().commit(change)

    async def read_named(
        self, table: str, key: bytes, start: int = 0, snapshots: str | None = None
    ) -> tuple[int, Tail] | None:
        if (found := await self._submit(_ReadNamed(table, key, start, snapshots))) is None:
            return None
        row, followed, tail = found
        stream = stream_in(row)
        return stream, tail if stream == followed else await self.read_tail(stream, start, snapshots)

    def _parse(self, url: str) -> None:
        self._settings: dict[str, Any] = {**_DEFAULTS, **conninfo_to_dict(url)}

    def _new_connection(self, is_heartbeat: bool) -> Connection:
        return _PostgresConnection(self._settings, silence_for(is_heartbeat))

    def _new_subscription(self) -> Subscription:
        return _PostgresSubscription(self._settings)

    def _is_passing(self, error: Exception) -> bool:
        if isinstance(error, ServerError):
            return not error.sqlstate or error.sqlstate.startswith(_PASSING_STATES)
        if isinstance(error, psycopg.OperationalError):
            return not any(words in str(error) for words in _REFUSALS)
        return isinstance(error, OSError)


class _PostgresConnection(Connection):
    _pipeline: Pipeline

    def __init__(self, settings: dict[str, Any], silence: float) -> None:
        self._settings = settings
        self._silence = silence

    def open(self, may_create: bool) -> None:
        pipeline = self._pipeline = Pipeline(self._settings, self._silence)
        if not pipeline.run((sql.EXISTS, ())):
            check_layout(None, may_create)
            pipeline.run((sql.SETUP_LOCK, ()), (sql.SETUP, ()))
        check_layout(int.from_bytes(pipeline.run((sql.VERSION, ()))[0][0]), may_create)

    def is_usable(self) -> bool:
        return self._pipeline.is_usable()

    def close(self) -> None:
        if hasattr(self, "_pipeline"):
            self._pipeline.close()

    def commit(self, changes: list[Change]) -> list[bool]:
        steps = list(to_steps(changes))
        locks = {(step.stream + zlib.crc32(step.key)) % _LOCKS for step in steps if step.action != "begin"}
        values = [array(INTEGER, sorted(locks)), *map(array, _STEP_TYPES, zip(*steps, strict=True))]
        rows = self._pipeline.run((sql.COMMIT, values), *_notifying(changes))
        return [applied == b"\1" for (applied,) in rows]

    def fetch(self, queries: list[Any]) -> list[Any]:
        by_kind: dict[type, list[tuple[Any, ...]]] = {}
        for number, query in enumerate(queries):
            fields = [int.from_bytes(query.address, signed=True)] if isinstance(query, IsListening) else query
            by_kind.setdefault(type(query), []).append((number, *fields))
        parts, values = [], list[bytes]()
        for kind, numbered in by_kind.items():
            statement, types = _READS[kind]
            parts.append(statement.format(*(f"${len(values) + n + 1}" for n in range(len(types) + 1))))
            values += map(array, (INTEGER, *types), zip(*numbered, strict=True))
        found: list[list[tuple[int, Any, Any]]] = [[] for _ in queries]
        for query_number, place, key, value in self._pipeline.run((" UNION ALL ".join(parts), values)):
            found[int.from_bytes(query_number)].append((int.from_bytes(place, signed=True), key, value))
        return [_answer(query, sorted(rows)) for query, rows in zip(queries, found, strict=True)]


def _answer(query: Any, rows: list[tuple[int, Any, Any]]) -> object:
    if isinstance(query, Scan):
        return [(key, value) for _, key, value in rows]
    if isinstance(query, Get | IsListening):
        return rows[0][2] if isinstance(query, Get) else rows[0][2] == b"\1"
    if not rows:
        return None
    (_, stream, naming), (_, key, snapshot), (_, length, _), *entries = rows
    start = query.start if key is None else position_in(key)
    tail = whole(int.from_bytes(length or b""), Tail(start, [entry for _, _, entry in entries], snapshot))
    return tail if isinstance(query, ReadTail) or isinstance(tail, Unusable) else (naming, int.from_bytes(stream), tail)


def _notifying(changes: list[Change]) -> list[Statement]:
    """A bundle goes in parts, each after the number of those still to come. One transaction's arrive together."""
    parts = []
    for address, bundle in bundles(changes).items():
        text = base64.b64encode(bundle).decode()
        starts = range(0, len(text), _PART_CHARACTERS)
        for left, at in zip(itertools.count(len(starts) - 1, -1), starts):
            parts.append((address.hex(), f"{left} {text[at : at + _PART_CHARACTERS]}"))
    return [(sql.NOTIFY, [array(TEXT, column) for column in zip(*parts, strict=True)])] if parts else []


class _PostgresSubscription(Subscription):
    _pipeline: Pipeline

    def __init__(self, settings: dict[str, Any]) -> None:
        self._settings = settings
        self._parts: list[bytes] = []

    def open(self, address: bytes) -> bool:
        pipeline = self._pipeline = Pipeline(self._settings, SILENCE_SECONDS)
        [(process, channel)] = pipeline.run((sql.SESSION, ()))
        # A pooler makes up its own process id. Behind one, LISTEN would stay on a connection that others get next.
        if int.from_bytes(process) != pipeline.pq.backend_pid:
            return False
        if channel is None:
            pipeline.run((sql.MAKE_CHANNEL, [os.urandom(16)]))
            [(_, channel)] = pipeline.run((sql.SESSION, ()))
        listening = [(f"LISTEN {channel.decode()}{to}", ()) for to in ("", address.hex())]
        pipeline.run((sql.SHOW_PRESENCE, [address]), *listening)
        return True

    def receive(self) -> list[bytes]:
        """It waits only if nothing came in with the answer to its last statement."""
        if whole_ones := self._take():
            return whole_ones
        if not self._pipeline.wait(PING_SECONDS):
            self._pipeline.run(("SELECT", ()))
        return self._take()

    def interrupt(self) -> None:
        self._pipeline.interrupt()

    def close(self) -> None:
        self._pipeline.close()

    def _take(self) -> list[bytes]:
        taken = []
        while notification := self._pipeline.pq.notifies():
            left, _, part = notification.extra.partition(b" ")
            self._parts.append(part)
            if left == b"0":
                parts, self._parts = self._parts, []
                taken.append(base64.b64decode(b"".join(parts)))
        return taken
