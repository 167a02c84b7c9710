"""One agent's journal: records take effect at once, and reach the store in order."""

from __future__ import annotations

import asyncio
from collections.abc import Awaitable, Callable
from contextlib import suppress
from contextvars import Context

from greenroom.actors.journal.conversation import FOLD, Conversation
from greenroom.actors.journal.records import AGENTS, FORK, OPEN, Record, new_stream, pack, seal, unpack, unseal
from greenroom.actors.stores.base import Change, Conflict, Row, Store
from greenroom.protocol.errors import StoreError


class Journal:
    """Each write names the position that it expects, so of two writers only one succeeds.

    After a failed write the conversation is ahead of the store, so the journal refuses all further writes.
    Its agent throws it away and loads another.
    """

    __slots__ = (
        "_callbacks",
        "_listed",
        "_records",
        "_rows",
        "_waiters",
        "_writer",
        "conversation",
        "durable",
        "failure",
        "name",
        "on_failure",
        "position",
        "store",
        "stream",
    )

    def __init__(self, store: Store, name: str) -> None:
        self.store = store
        self.durable = store.durable
        self.name = name
        self.conversation = Conversation()
        self.stream = 0
        self.position = 0
        self.failure: Exception | None = None
        self.on_failure: Callable[[], object] | None = None
        self._records: list[Record] = []
        self._rows: dict[Row, bytes | None] | None = None
        self._callbacks: list[Callable[[], object]] | None = None
        self._waiters: list[asyncio.Future[None]] | None = None
        self._writer: asyncio.Task[None] | None = None
        self._listed: bytes | None = None

    @property
    def is_blank(self) -> bool:
        return not self.position and not self._records

    @property
    def length(self) -> int:
        """How many entries the stream will have once everything so far is stored."""
        return self.position + bool(self._records)

    async def catch_up(self) -> None:
        """Read what the store has and this journal has not. Raises `Conflict` if the conversation was deleted."""
        row = await self.store.get(AGENTS, self.name.encode())
        stream = 0 if row is None else unpack(row)[0]
        if self.position and stream != self.stream:
            raise Conflict
        if not stream:
            return
        self.stream = stream
        for entry in await self.store.read(stream, self.position):
            records = unseal(entry, self.position, self.name, self.durable)
            try:
                if records[0][0] == FORK:
                    from greenroom.actors.features.branches.forks import inheritance

                    records = await inheritance(self.store, stream, self.name) + records
                for record in records:
                    FOLD[record[0]](self.conversation, record)
            except (StoreError, Conflict):
                raise
            except Exception as error:  # The checksum holds, but the records make no sense.
                raise StoreError(f"the journal of {self.name!r} is damaged at entry {self.position}") from error
            self.position += 1
        if not self.position:
            if await self.store.get(AGENTS, self.name.encode()) != row:
                raise Conflict
            raise StoreError(f"the journal of {self.name!r} is missing")
        self._listed = self._listing()

    def add(self, record: Record) -> None:
        FOLD[record[0]](self.conversation, record)
        self._records.append(record)

    async def offer(self, record: Record, rows: dict[Row, bytes | None]) -> bool:
        """Store an `ACCEPT` that gives an idle agent to its sender, and only then apply it.

        Returns false if another writer came first. Unlike a failed `flush`, that leaves the journal fit to catch up.
        """
        await self.flush()
        sender = record[-1]["sender"]
        entry = self.stream, self.position, seal([record], self.position)
        try:
            await self.store.commit(Change(append=entry, rows=rows | {(OPEN, self.name.encode()): sender}))
        except Conflict:
            return False
        FOLD[record[0]](self.conversation, record)
        self.position += 1
        self._listed = sender
        return True

    def put(self, table: str, key: bytes, value: bytes | None) -> None:
        """Write or delete a row together with the next records."""
        if self._rows is None:
            self._rows = {}
        self._rows[table, key] = value

    def after_flush(self, callback: Callable[[], object]) -> None:
        """Call back once everything so far is stored. If the write fails, it is never called."""
        if self._callbacks is None:
            self._callbacks = []
        self._callbacks.append(callback)
        self.flush_soon()

    def flush_soon(self) -> None:
        """Start writing without waiting. A store that dies with the process can wait for the next `flush`."""
        if self._writer is None and (self._callbacks or self._waiters or (self.durable and self.is_dirty())):
            self._writer = asyncio.get_running_loop().create_task(self._write_all(), context=Context())

    def flush(self) -> Awaitable[None]:
        """Wait until everything so far is stored."""
        if self._writer is None and not (self.durable and self.is_dirty()):
            return self._write()
        return self._wait_for_writer()

    async def _wait_for_writer(self) -> None:
        """A task of its own does the writing, so that cancelling a waiter never leaves a write in doubt."""
        stored = asyncio.get_running_loop().create_future()
        if self._waiters is None:
            self._waiters = []
        self._waiters.append(stored)
        self.flush_soon()
        await stored
        if self.failure is not None:
            raise self.failure

    def fail(self, error: Exception) -> None:
        if self.failure is None:
            self.failure = error
            if self.on_failure is not None:
                self.on_failure()

    def is_dirty(self) -> bool:
        return self.failure is None and bool(self._records or self._rows)

    async def _write_all(self) -> None:
        try:
            while self.is_dirty() or self._callbacks or self._waiters:
                callbacks, self._callbacks = self._callbacks, None
                waiters, self._waiters = self._waiters, None
                with suppress(Exception):  # It is in `failure`, for the waiters to raise.
                    await self._write()
                if callbacks and self.failure is None:
                    for callback in callbacks:
                        callback()
                for waiter in waiters or ():
                    if not waiter.done():
                        waiter.set_result(None)
        finally:
            self._writer = None

    async def _write(self) -> None:
        try:
            if self.is_dirty():
                await self.store.commit(self._take_change())
        except Exception as error:
            self.fail(error)
        if self.failure is not None:
            raise self.failure

    def _take_change(self) -> Change:
        append = None
        expect: dict[Row, bytes | None] | None = None
        if self._records:
            if not self.position:
                self.stream, name = new_stream(), self.name.encode()
                self.put(AGENTS, name, pack([self.stream]))
                expect = {(AGENTS, name): None}
            if self.durable and (listing := self._listing()) != self._listed:
                self.put(OPEN, self.name.encode(), listing)
                self._listed = listing
            append = self.stream, self.position, seal(self._records, self.position, self.durable)
            self.position += 1
            self._records.clear()
        rows, self._rows = self._rows, None
        return Change(append, rows, expect)

    def _listing(self) -> bytes | None:
        """The agent's row in the table of open work, by which other processes find it."""
        conversation = self.conversation
        return (conversation.owner or b"") if conversation.has_work else None
