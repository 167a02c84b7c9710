"""Taking an agent out of the store.

One change drops its stream, and puts a tombstone in place of its row. Every writer is fenced on one of those two, so
nothing more can be stored under the name, by the old agent or a new one. Whoever meets the tombstone may erase what
is left, and the tombstone goes last.
"""

from __future__ import annotations

from collections.abc import Awaitable, Callable, Sequence
from contextlib import suppress
from typing import TypeGuard

import msgspec

from greenroom.actors.journal import forks, questions, snapshots
from greenroom.actors.journal.records import AGENTS, DECISIONS, DUE, INBOX, OPEN, PENDING, SEPARATOR, pack, unpack
from greenroom.actors.stores.base import Change, Conflict, Row, Store, stream_in
from greenroom.protocol.names import children_prefix, depth_of, is_run

SUBJECT = "erasure"
"""A tombstone has a row in `DUE`, so that a sweeper finishes what was cut off."""

EraseHook = Callable[[Store, str], Awaitable[None]]
"""Erases what a feature keeps for the agent of this name."""
EraseHooks = list[EraseHook]


async def erase(store: Store, name: str, hooks: Sequence[EraseHook] = (), *, scrub: bool = False) -> None:
    """Erase an agent and its descendants. Only its forks need its records, so a damaged one can go too."""
    row = found = await store.get(AGENTS, name.encode())
    while row is not None and row == found and not is_tombstone(row):
        try:
            row = await _bury(store, name, row, scrub)
        except Conflict:
            row = await store.get(AGENTS, name.encode())
    # An agent that has never been stored may have schedules, unless it is a child or a run.
    if is_tombstone(row) or not (found or depth_of(name) or is_run(name)):
        await _sweep(store, name, row, hooks, scrub)


async def finish_erasing(store: Store, name: str, hooks: Sequence[EraseHook]) -> bytes | None:
    """An agent's row, once no tombstone holds its name."""
    while is_tombstone(row := await store.get(AGENTS, name.encode())):
        await _sweep(store, name, row, hooks, unpack(row)[2])
    return row


def is_tombstone(row: bytes | None) -> TypeGuard[bytes]:
    """It names the stream 0, so it is read as a conversation that has not begun."""
    return row is not None and not stream_in(row)


async def family_rows(store: Store, table: str, name: str) -> list[tuple[bytes, bytes]]:
    """The rows of an agent and its descendants, in a table whose keys start with a name and the separator."""
    own = await store.scan_prefix(table, name.encode() + SEPARATOR)
    return own + await store.scan_prefix(table, children_prefix(name).encode())


async def _bury(store: Store, name: str, row: bytes, scrub: bool) -> bytes:
    key, stream = name.encode(), stream_in(row)
    rows, expect = await forks.detachment(store, stream, name)
    cached, latest = await snapshots.erasure(store, stream)
    tombstone = pack([0, stream, scrub])
    rows |= cached | {(AGENTS, key): tombstone, (OPEN, key): None, _reminder(name): b""}
    await store.commit(Change(rows=rows, expect=expect | latest | {(AGENTS, key): row}, drop=stream))
    return tombstone


async def _sweep(store: Store, name: str, row: bytes | None, hooks: Sequence[EraseHook], scrub: bool) -> None:
    """Each step comes after those that stop its rows' writers. A decision, for one, needs its pending question."""
    store = _While(store, (AGENTS, name.encode()), row)
    with suppress(_Overtaken):
        for key, _ in await store.scan_prefix(AGENTS, children_prefix(name).encode()):
            await erase(store, key.decode())
        for table in (INBOX, PENDING, DECISIONS):
            rows: list[Row] = []
            for key, value in await family_rows(store, table, name):
                rows += [(table, key), *(() if table == INBOX else questions.reminders(table, value))]
            if rows:
                await store.commit(Change(rows=dict.fromkeys(rows)))
        for hook in hooks:
            await hook(store, name)
        await store.commit(Change(rows=dict.fromkeys([(AGENTS, name.encode()), _reminder(name)]), scrub=scrub))


def _reminder(name: str) -> Row:
    return DUE, questions.due_key(0.001, name, SUBJECT)  # The time 0 would mark an answer.


class _Overtaken(Exception):
    """Another process has finished the erasure, so what is under the name may be a new agent's."""


class _While(Store):
    """A store that takes changes only while a row has a value."""

    def __init__(self, store: Store, row: Row, value: bytes | None) -> None:
        self._store, self._row, self._value, self.durable = store, row, value, store.durable

    async def commit(self, change: Change) -> None:
        expect = (change.expect or {}) | {self._row: self._value}
        try:
            await self._store.commit(msgspec.structs.replace(change, expect=expect))
        except Conflict:
            if not change.expect or await self.get(*self._row) != self._value:
                raise _Overtaken from None
            raise

    async def read(self, stream: int, start: int = 0) -> list[bytes]:
        return await self._store.read(stream, start)

    async def get(self, table: str, key: bytes) -> bytes | None:
        return await self._store.get(table, key)

    async def scan(
        self, table: str, start: bytes = b"", stop: bytes | None = None, limit: int | None = None
    ) -> list[tuple[bytes, bytes]]:
        return await self._store.scan(table, start, stop, limit)

    async def close(self) -> None:
        """The store is its runtime's to close."""
