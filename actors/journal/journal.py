"""One agent's journal: records take effect at once, and reach the store in order."""

from __future__ import annotations

from collections.abc import Callable

from greenroom.actors.journal.conversation import FOLD, Conversation
from greenroom.actors.journal.forks import inheritance
from greenroom.actors.journal.records import AGENTS, FORK, OPEN, Record, new_stream, pack, seal, unseal
from greenroom.actors.stores.base import Change, Conflict, Row, Store, Tail
from greenroom.protocol.errors import StoreError

Callback = Callable[[Exception | None], object]
"""Takes `None` once the write is stored, or else the reason why it never will be."""


class Journal:
    """It writes nothing itself. Its actor takes one change at a time, and reports what became of it.

    Each change names the position that it expects, so of two writers only one succeeds. After a failed write the
    conversation is ahead of the store, so the journal gives no more changes, and its actor loads another.
    """

    __slots__ = (
        "_callbacks",
        "_confirmed",
        "_listed",
        "_records",
        "_rows",
        "_taken",
        "_wanted",
        "_writing",
        "conversation",
        "durable",
        "failure",
        "name",
        "position",
        "stream",
    )

    def __init__(self, name: str, durable: bool) -> None:
        self.name = name
        self.durable = durable
        self.conversation = Conversation()
        self.stream = 0
        self.position = 0
        self.failure: Exception | None = None
        self._records: list[Record] = []
        self._rows: dict[Row, bytes | None] | None = None
        self._writing: list[Record] | None = None
        """The records of the change that is on its way to the store."""
        self._taken = self._confirmed = self._wanted = 0
        """Changes are numbered. These are the last that was taken, the last stored, and the last waited for."""
        self._callbacks: list[tuple[int, Callback]] | None = None
        self._listed: bytes | None = None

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
    def is_wanted(self) -> bool:
        """Whether somebody waits for what has not been taken."""
        return self._wanted > self._taken

    def add(self, record: Record) -> None:
        FOLD[record[0]](self.conversation, record)
        self._records.append(record)

    def put(self, table: str, key: bytes, value: bytes | None) -> None:
        """Write or delete a row together with the next records."""
        if self._rows is None:
            self._rows = {}
        self._rows[table, key] = value

    def mark(self) -> int:
        """Ask for everything so far to be stored now. Give the result to `has_stored`."""
        self._wanted = self._taken + 1 if self._records or self._rows else self._taken
        return self._wanted

    def fence(self) -> int:
        """The same, for a write that guards against other processes and crashes. A store in memory has neither."""
        return self.mark() if self.durable else 0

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
        if self._wanted <= self._taken or self._confirmed < self._taken or self.failure is not None:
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
            append = self.stream, self.position, seal(self._records, self.position, self.durable)
            self.position += 1
        elif self.position:  # Rows must not outlive the conversation that they belong to.
            expect = {(AGENTS, name): pack([self.stream])}
        change = Change(append, self._rows, expect)
        self._writing, self._records, self._rows = self._records, [], None
        self._taken += 1
        return change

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
        return earlier

    async def catch_up(self, store: Store) -> None:
        """Read what the store has and this journal has not. Raises `Conflict` if the conversation was deleted."""
        stream, tail = await store.read_named(AGENTS, self.name.encode(), self.position) or (0, Tail(0, []))
        if self.position and stream != self.stream:
            raise Conflict
        if not stream:
            return
        self.stream = stream
        for entry in tail.entries:
            records = unseal(entry, self.position, self.name, self.durable)
            try:
                if records[0][0] == FORK:
                    records = await inheritance(store, stream, self.name) + records
                for record in records:
                    FOLD[record[0]](self.conversation, record)
            except (StoreError, Conflict):
                raise
            except Exception as error:  # The checksum holds, but the records make no sense.
                raise StoreError(f"the journal of {self.name!r} is damaged at entry {self.position}") from error
            self.position += 1
        if not self.position:
            if await store.get(AGENTS, self.name.encode()) != pack([stream]):
                raise Conflict
            raise StoreError(f"the journal of {self.name!r} is missing")
        self._listed = self._listing()

    def _listing(self) -> bytes | None:
        """The agent's row in the table of open work, by which other processes find it."""
        conversation = self.conversation
        return (conversation.owner or b"") if conversation.has_work else None
