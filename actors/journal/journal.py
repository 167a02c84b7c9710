"""One agent's journal: records take effect at once, and reach the store in order."""

from __future__ import annotations

import asyncio
import os
from collections.abc import Callable, Iterator
from itertools import chain

from greenroom.actors.journal import snapshots
from greenroom.actors.journal.conversation import FOLD, Conversation
from greenroom.actors.journal.folding import fold
from greenroom.actors.journal.forks import inheritance
from greenroom.actors.journal.records import (
    AGENTS,
    FORK,
    OPEN,
    PROMPT_USERS,
    PROMPTS,
    SNAPSHOT,
    SNAPSHOTS,
    USED_PROMPTS,
    Record,
    new_stream,
    pack,
    seal,
    unseal,
)
from greenroom.actors.stores.base import Change, Conflict, Row, Store, Tail
from greenroom.protocol.errors import StoreError
from greenroom.protocol.log import WARNING, log

Callback = Callable[[Exception | None], object]
"""Takes `None` once the write is stored, or else the reason why it never will be."""

STAMP_BYTES = 8
_FEW = 4
_HELD_RECORDS = 64
_READ_BY_RECORD = (PROMPTS, PROMPT_USERS, USED_PROMPTS)
"""The tables whose rows nobody needs before the records that they are written with."""
_INHERITED_BYTES = 100
"""What each record that a fork inherits counts as, towards its first snapshot."""


class _NeedsWhole(Exception):
    """The snapshot is damaged, or a record after it needs what it leaves out."""


class Journal:
    """It writes nothing itself. Its actor takes one change at a time, and reports what became of it.

    Each change names the position that it expects, so of two writers only one succeeds. After a failed write the
    conversation is ahead of the store, so the journal gives no more changes, and its actor loads another.
    """

    __slots__ = (
        "_callbacks",
        "_confirmed",
        "_has_urgent_rows",
        "_keeps_from",
        "_listed",
        "_may_be_partial",
        "_records",
        "_rows",
        "_taken",
        "_whole",
        "_writing",
        "conversation",
        "durable",
        "failure",
        "is_wanted",
        "name",
        "position",
        "snapshots",
        "stream",
    )

    def __init__(self, name: str, durable: bool, may_be_partial: bool = False) -> None:
        self.name = name
        self.durable = durable
        self.conversation = Conversation()
        self.stream = 0
        self.position = 0
        self.failure: Exception | None = None
        self._records: list[Record] = []
        self._rows: dict[Row, bytes | None] | None = None
        self._has_urgent_rows = False
        self._writing: list[Record] | None = None
        """The records of the change that is on its way to the store."""
        self._taken = self._confirmed = 0
        """Changes are numbered. These are the last that was taken, and the last that was stored."""
        self.is_wanted = False
        """Whether somebody waits for what has not been taken."""
        self._callbacks: list[tuple[int, Callback]] | None = None
        self._listed: bytes | None = None
        self.snapshots = snapshots.Snapshots() if durable else None
        self._may_be_partial = may_be_partial and durable
        """Whether its first reading may start from a snapshot."""
        self._keeps_from: int | None = None
        self._whole: tuple[Journal, asyncio.Lock] | None = None

    @property
    def is_blank(self) -> bool:
        return not self.position and not self._records

    @property
    def length(self) -> int:
        """How many entries the stream will have once everything so far is stored."""
        return self.position + bool(self._records)

    @property
    def is_dirty(self) -> bool:
        """Whether it holds anything that has not been taken."""
        return bool(self._records or self._rows)

    @property
    def is_stored(self) -> bool:
        return self._confirmed == self._taken and not (self._records or self._rows)

    @property
    def is_quick_to_load(self) -> bool:
        """Whether it is short and in a store in memory. Listings need a failure at hand, and keys their outputs."""
        conversation = self.conversation
        is_needed = conversation.keys or (conversation.last is not None and conversation.last.status == "failed")
        return not (self.durable or is_needed) and max(conversation.accepted, len(conversation.nodes)) <= _FEW

    def add(self, record: Record) -> None:
        FOLD[record[0]](self.conversation, record)
        self._records.append(record)

    def put(self, table: str, key: bytes, value: bytes | None) -> None:
        """Write or delete a row together with the next records."""
        if self._rows is None:
            self._rows = {}
        self._rows[table, key] = value
        if table not in _READ_BY_RECORD:
            self._has_urgent_rows = True

    def offer_snapshot(self, first: int) -> None:
        """Have the next write hold a snapshot with the messages from `first` on, if that is worth its size."""
        self._keeps_from = first

    def mark(self) -> int:
        """Ask for everything so far to be stored now. Give the result to `has_stored`."""
        self.is_wanted = bool(self._records or self._rows)
        return self._taken + self.is_wanted

    def fence(self) -> int:
        """The same, for a write that guards against other processes and crashes. A store in memory has neither."""
        return self.mark() if self.durable else 0

    def offer(self) -> int:
        """The same, between turns. A store in memory is only a second copy, so there turns share a write."""
        return self.mark() if self.durable or self._has_urgent_rows or len(self._records) > _HELD_RECORDS else 0

    def has_stored(self, mark: int) -> bool:
        return self._confirmed >= mark

    def when_stored(self, callback: Callback) -> None:
        if self.failure is not None or (mark := self.mark()) <= self._confirmed:
            callback(self.failure)
        elif self._callbacks is None:
            self._callbacks = [(mark, callback)]
        else:
            self._callbacks.append((mark, callback))

    def take(self) -> Change | None:
        """The next change, if somebody waits for it and no other is on its way."""
        if not self.is_wanted or self._confirmed < self._taken or self.failure is not None:
            return None
        name, append = self.name.encode(), None
        expect: dict[Row, bytes | None] | None = None
        if self._records:
            if not self.position:
                self.stream, expect = new_stream(), {(AGENTS, name): None}
                self.put(AGENTS, name, pack([self.stream]))
            if self.durable and (listing := self._listing()) != self._listed:
                self.put(OPEN, name, listing)
                self._listed = listing
            if self._keeps_from is not None:
                self._put_snapshot(self._keeps_from)
            append = self.stream, self.position, seal(self._records, self.position, self.durable)
            if self.snapshots is not None and self._records[-1][0] != SNAPSHOT:
                self.snapshots.growth += len(append[2])
            self.position += 1
        elif self.position:  # Rows must not outlive the conversation that they belong to.
            expect = {(AGENTS, name): pack([self.stream])}
        if self._rows:
            _stamp_prompts(self._rows)
        change = Change(append, self._rows, expect)
        self._writing, self._records, self._rows = self._records, [], None
        self._taken += 1
        self.is_wanted = self._has_urgent_rows = False
        return change

    def _put_snapshot(self, first: int) -> None:
        assert self.snapshots is not None
        self._keeps_from = None
        if rows := self.snapshots.take(self.conversation, first, self.stream, self.position + 1):
            self._rows = (self._rows or {}) | rows
            self._records.append((SNAPSHOT,))

    def confirm(self) -> None:
        """The last change has been stored."""
        self._confirmed, self._writing = self._taken, None
        if self._callbacks:
            callbacks = self._callbacks
            self._callbacks = [entry for entry in callbacks if entry[0] > self._confirmed] or None
            for mark, callback in callbacks:
                if mark <= self._confirmed:
                    callback(None)

    def fail(self, error: Exception) -> None:
        self.failure = self.failure or error
        callbacks, self._callbacks = self._callbacks, None
        for _, callback in callbacks or ():
            callback(self.failure)

    def take_back_claim(self) -> Journal | None:
        """After a conflict, the journal as it was, if all that it lost was a race to begin an idle conversation.

        That is how a runtime usually learns that another has had a turn, so it must not cost a whole reading.
        """
        if self.position < 2 or not self._writing or not self.conversation.take_back(self._writing + self._records):
            return None
        earlier = Journal(self.name, self.durable)
        earlier.conversation, earlier.stream, earlier.position = self.conversation, self.stream, self.position - 1
        earlier.snapshots = self.snapshots
        return earlier

    async def catch_up(self, store: Store) -> None:
        """Read what the store has and this journal has not. Raises `Conflict` if the conversation was deleted."""
        table = SNAPSHOTS if self._may_be_partial and not self.position else None
        stream, tail = await store.read_named(AGENTS, self.name.encode(), self.position, table) or (0, Tail(0, []))
        if self.position and stream != self.stream:
            raise Conflict
        if not stream:
            return
        if not (self.position or tail.entries):  # A store may read the row and the stream one after the other.
            if await store.get(AGENTS, self.name.encode()) != pack([stream]):
                raise Conflict
            if tail.snapshot is None:
                raise StoreError(f"the journal of {self.name!r} is missing")
        self.stream = stream
        try:
            if tail.snapshot is not None:
                self._restore(tail.snapshot, tail.start)
            await self._apply(store, tail.entries)
        except _NeedsWhole:
            self.conversation, self.snapshots = Conversation(), snapshots.Snapshots()
            self.position, self._may_be_partial = 0, False
            return await self.catch_up(store)
        self._listed = self._listing()

    async def read_whole(self, store: Store, length: int) -> Journal:
        """A second journal with at least this many of the stored entries, and never ahead of this one."""
        whole, lock = self._whole = self._whole or (Journal(self.name, self.durable), asyncio.Lock())
        async with lock:
            if (count := length - whole.position) > 0:
                whole.stream, entries = self.stream, await store.read(self.stream, whole.position)
                if len(entries) < count:
                    raise Conflict
                try:
                    await whole._apply(store, entries[:count])
                except BaseException:  # It may have applied a part of an entry.
                    whole.conversation, whole.position = Conversation(), 0
                    raise
        return whole

    def _restore(self, snapshot: bytes, position: int) -> None:
        assert self.snapshots is not None
        try:
            self.conversation, self.position = snapshots.restore(snapshot, position, self.name), position
        except Exception as error:
            log(WARNING, "damaged snapshot ignored", agent=self.name, error=repr(error))
            raise _NeedsWhole from error
        self.snapshots.found(position)

    async def _apply(self, store: Store, entries: list[bytes]) -> None:
        try:
            records = self._records_in(entries)
            if not self.position:
                records = chain([first := next(records)], records)
                if first[0] == FORK:
                    inherited = await inheritance(store, self.stream, self.name)
                    count = await fold(self.conversation, inherited, self.durable)
                    if self.snapshots is not None:
                        self.snapshots.growth += count * _INHERITED_BYTES
            await fold(self.conversation, records, self.durable)
        except (StoreError, Conflict, _NeedsWhole):
            raise
        except Exception as error:  # The checksum holds, but the records make no sense.
            if self.conversation.earlier is not None:
                raise _NeedsWhole from error
            raise StoreError(f"the journal of {self.name!r} is damaged at entry {self.position}") from error

    def _records_in(self, entries: list[bytes]) -> Iterator[Record]:
        """The position moves on as each entry is used up."""
        is_partial = self.conversation.earlier is not None
        for entry in entries:
            records = unseal(entry, self.position, self.name, self.durable)
            if is_partial and not snapshots.FOLDS_ON_PART.issuperset([record[0] for record in records]):
                raise _NeedsWhole
            yield from records
            self.position += 1
            if self.snapshots is not None:
                self.snapshots.growth += len(entry)
                if records[-1][0] == SNAPSHOT:
                    self.snapshots.found(self.position)

    def _listing(self) -> bytes | None:
        """The agent's row in the table of open work, by which other processes find it."""
        conversation = self.conversation
        return (conversation.owner or b"") if conversation.has_work else None


def _stamp_prompts(rows: dict[Row, bytes | None]) -> None:
    """The stamp makes each write of a text differ, so an erasure that has not seen its new user conflicts.

    It is added last, because until then all the agents that wait to write a text share one copy of it.
    """
    for row, text in rows.items():
        if row[0] == PROMPTS and text is not None:
            rows[row] = os.urandom(STAMP_BYTES) + text
