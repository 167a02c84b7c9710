"""A runtime's recent events, numbered, for clients that read them at their own pace.

The events are kept once, up to a fixed size. A reader is only a position among them, so one that stalls holds no model
back and takes no more memory. If the events that it needs have gone, it is told so.
"""

from __future__ import annotations

import asyncio
import math
import sys
import threading
from bisect import bisect_right
from collections.abc import AsyncIterator, Iterator
from operator import attrgetter
from time import monotonic
from typing import Any, Literal, NamedTuple
from weakref import WeakValueDictionary

from msgspec import Struct

from greenroom.handlers.concurrency.waiting import Wakeup
from greenroom.handlers.delivery.outlet import Outlet
from greenroom.protocol.data import new_id
from greenroom.protocol.events import Chunk, Event, StatusEvent
from greenroom.server.access import tenant_in

KEEP_ALIVE_SECONDS = 15
_BATCH_BYTES = 32 * 1024
_ENTRY_BYTES = 280  # What an event and its entry take, apart from their text.

Gap = Literal["unknown_id", "expired"]


class FeedEntry(Struct):
    number: int
    event: Event
    size: int
    log: Log


class Log:
    """The kept events of one agent, of one tenant, or of all."""

    __slots__ = ("__weakref__", "_entries", "_first", "began", "is_remote", "last", "lost", "waiters", "wider")

    def __init__(self, lost: int, *wider: Log) -> None:
        self.wider = wider
        """The other logs that have this agent's events."""
        self._entries: list[Any] = []  # Not a deque, which is slow to search. Those before `_first` are `None`.
        self._first = 0
        self.lost = lost
        """Every event after this number is still here."""
        self.last = 0
        """The number of the newest event."""
        self.began: int | None = None
        """The position just before the running turn's first event."""
        self.is_remote = False
        """Whether the running turn is another process's."""
        self.waiters: set[Wakeup] = set()

    def add(self, entry: FeedEntry) -> None:
        self._entries.append(entry)
        self.last = entry.number
        if self.waiters:
            self.wake()

    def oldest(self) -> FeedEntry:
        entry: FeedEntry = self._entries[self._first]
        return entry

    def drop_oldest(self) -> None:
        entries = self._entries
        self.lost, entries[self._first] = max(self.lost, entries[self._first].number), None
        self._first += 1
        if 2 * self._first >= len(entries):
            del entries[: self._first]
            self._first = 0

    def after(self, position: int) -> Iterator[FeedEntry]:
        entries = self._entries
        start = bisect_right(entries, position, self._first, key=attrgetter("number"))
        return map(entries.__getitem__, range(start, len(entries)))

    def wake(self) -> None:
        while self.waiters:
            self.waiters.pop().wake()


class Feed(Outlet):
    """It is written on the runtime's loop, and may be read on any other."""

    def __init__(self, capacity: int) -> None:
        super().__init__(self)
        self.lock = threading.RLock()
        self.count = 0
        self.closed = False
        self._epoch = new_id()
        self._free = capacity
        self._all = Log(0)
        # An agent's log lasts while an entry or a reader refers to it.
        self._logs: WeakValueDictionary[str, Log] = WeakValueDictionary()
        self._tenants: WeakValueDictionary[str, Log] = WeakValueDictionary()

    def backlog(self) -> int:
        return 0

    def deliver(self, event: Event) -> None:
        size = _ENTRY_BYTES + sys.getsizeof(event.delta if isinstance(event, Chunk) else event.to_json())
        with self.lock:
            log = self._log_of(event.agent)
            if isinstance(event, StatusEvent):
                log.began, log.is_remote = self.count if event.state == "thinking" else None, False
            self.count += 1
            entry = FeedEntry(self.count, event, size, log)
            log.add(entry)
            for wider in log.wider:
                wider.add(entry)
            self._free -= size
            while self._free < 0:
                oldest = self._all.oldest()
                self._free += oldest.size
                for each in (oldest.log, *oldest.log.wider):
                    each.drop_oldest()

    def deliver_remote(self, event: Event) -> None:
        with self.lock:
            self.deliver(event)
            if isinstance(event, StatusEvent) and (log := self._logs.get(event.agent)):
                log.is_remote = log.began is not None

    def forget_remote(self, agent: str) -> None:
        """A reader that has some of the turn's events cannot get the rest."""
        with self.lock:
            if (log := self._logs.get(agent)) and log.is_remote:
                self.count += 1
                log.began, log.is_remote, log.lost = None, False, self.count
                log.wake()

    def events_so_far(self, agent: str) -> list[Event]:
        """Those of the turn that the agent is running here, if all are kept."""
        with self.lock:
            log = self._logs.get(agent)
            if log is None or log.began is None or log.is_remote or log.began < log.lost:
                return []
            return [entry.event for entry in log.after(log.began)]

    async def close(self) -> None:
        """End every reader, once it has read what there is."""
        with self.lock:
            self.closed = True
            for log in (self._all, *self._tenants.values(), *self._logs.values()):
                log.wake()

    def id_of(self, position: int) -> str:
        return f"{self._epoch}-{position}"

    def reader(self, agent: str | None, last_id: str | None = None, tenant: str | None = None) -> FeedReader:
        """A reader of one agent's events, else of a tenant's, else of all.

        It starts after an id, or else at the start of the agent's running turn.
        """
        with self.lock:
            log = self._log_of(agent) if agent else self._log_of_tenant(tenant) if tenant else self._all
            reader = FeedReader(self, log, self.count if log.began is None else log.began)
            if last_id:
                epoch, _, number = last_id.partition("-")
                if epoch == self._epoch and number.isdecimal() and len(number) < 20 and int(number) <= self.count:
                    reader.position = int(number)
                else:
                    reader.gap = "unknown_id"  # Another process gave it, or this one before a restart.
            return reader

    def _log_of(self, agent: str) -> Log:
        log = self._logs.get(agent)
        if log is None:
            tenants = [self._log_of_tenant(tenant)] if (tenant := tenant_in(agent)) else []
            log = self._logs[agent] = Log(self._all.lost, self._all, *tenants)
        return log

    def _log_of_tenant(self, tenant: str) -> Log:
        """Without it, each event would wake every tenant's readers."""
        return self._tenants.setdefault(tenant, Log(self._all.lost))


class Batch(NamedTuple):
    """Some events. With none, and no gap, it says only that time has passed."""

    gap: Gap | None
    """Why events before these were missed, if any were."""
    entries: list[FeedEntry]


class FeedReader:
    """One client's position."""

    def __init__(self, feed: Feed, log: Log, position: int) -> None:
        self.feed = feed
        self.log = log
        self.position = position
        self.gap: Gap | None = None
        self._due = math.inf

    def pause_within(self, seconds: float) -> None:
        """Have the next empty batch come this soon. Call it from anywhere."""
        with self.feed.lock:
            if (due := monotonic() + seconds) < self._due:
                self._due = due
                self.log.wake()

    def miss(self) -> None:
        """Tell it of events that never reached the feed. Call it from anywhere."""
        with self.feed.lock:
            self.gap = self.gap or "expired"
            self.log.wake()

    async def batches(
        self, until: asyncio.Future[Any] | None = None, pace: float = KEEP_ALIVE_SECONDS
    ) -> AsyncIterator[Batch]:
        """Events as they come. It ends with the feed or, if given a future, when that is done.

        An empty batch comes every `pace` seconds even among events, since the client may be sent none of those.
        """
        feed, waiters = self.feed, self.log.waiters
        self.pause_within(pace)
        if until is not None:
            until.add_done_callback(self._wake)
        while True:
            with feed.lock:
                if (seconds_left := self._due - monotonic()) <= 0:
                    self._due = monotonic() + pace
                ended = feed.closed if until is None else until.done()
                batch, wakeup = self._take(), None
                if not (batch.entries or batch.gap or ended) and seconds_left > 0:
                    waiters.add(wakeup := Wakeup())
            if wakeup is not None:
                try:
                    await wakeup.wait(seconds_left)
                finally:
                    with feed.lock:
                        waiters.discard(wakeup)
            elif batch.entries or batch.gap:
                yield batch
                if self.position < self.log.last:  # Catching up must not keep the loop from other clients.
                    await asyncio.sleep(0)
            elif ended:
                return
            if seconds_left <= 0:
                yield Batch(None, [])

    def _take(self) -> Batch:
        feed, log = self.feed, self.log
        gap, self.gap = self.gap, None
        if self.position < log.lost:
            # What is left is about to go too, so a reader that began with it would only fall behind again.
            self.position = log.began if log.began is not None and log.began >= log.lost else feed.count
            gap = gap or "expired"
        if gap is not None:
            return Batch(gap, [])
        taken, size = [], 0
        if self.position < log.last:
            for entry in log.after(self.position):
                taken.append(entry)
                size += entry.size
                if size >= _BATCH_BYTES:
                    self.position = entry.number
                    return Batch(None, taken)
        self.position = feed.count
        return Batch(None, taken)

    def _wake(self, _future: object) -> None:
        with self.feed.lock:
            self.log.wake()
