"""Which runtimes on a shared store are alive.

A turn's owner is named in its journal. Judging an owner dead by mistake is safe: whoever takes the turn over
moves the journal on, and the old owner's next write is refused. But it costs the results of the calls that were
running, so every doubt is settled in the owner's favour.
"""

from __future__ import annotations

import asyncio
import itertools
import os
import secrets
import socket
from collections.abc import Callable
from contextlib import suppress
from contextvars import Context
from dataclasses import dataclass
from functools import cache, partial
from pathlib import Path

from greenroom.actors.journal.journal import Journal
from greenroom.actors.journal.records import OPEN, OWNERS, pack, unpack
from greenroom.actors.stores.base import Change, Conflict, Notification, Store
from greenroom.handlers.concurrency.clock import Clock
from greenroom.protocol.errors import StoreError

BEAT_SECONDS = 0.5
_SILENCE_SECONDS = 3
_CONNECTED_SILENCE_SECONDS = 15
"""For an owner whose connection is still open. Its threads may all be waiting for the interpreter's lock."""
_STUCK_SECONDS = 60
"""The heartbeat stops once the loop has made no progress for this long."""
_STALL_SECONDS = 1.5
"""A longer time between two looks at an owner was a stall of the store or of this process."""
_MAX_GRACE_SECONDS = 15
_ABANDONED_SECONDS = 300
"""A row that has not changed for this long is removed, even if no work names its owner."""


@dataclass
class _Sighting:
    """An owner's row, and what has happened since it last changed."""

    row: bytes
    checked_at: float
    silence: float = 0
    stall: float = 0
    is_dead: bool = False


class Leases:
    """An owner is alive while its heartbeat changes, as timed here, so clocks need not agree.

    Silence counts only while this runtime can itself write, so a stall that all share is nobody's silence.
    """

    def __init__(self, store: Store, clock: Clock, is_working: Callable[[], bool]) -> None:
        self.owner = secrets.token_bytes(8)
        """This runtime."""
        self._store = store
        self._clock = clock
        self._is_working = is_working
        self._beats = itertools.count(1)
        self._has_row = False
        self._serial = 0
        self._beat_at = self._loop_ran_at = -float("inf")
        self._tasks: list[asyncio.Task[None]] = []
        self._proving = asyncio.Lock()
        self._seen: dict[bytes, _Sighting] = {}
        self._listed: dict[bytes, tuple[bytes, float]] = {}

    # This runtime

    def claim(self, journal: Journal) -> bytes:
        """This runtime's name for a record, with a heartbeat in the same write if one is due."""
        if self._store.durable and (now := self._clock.monotonic()) - self._beat_at > BEAT_SECONDS:
            journal.put(OWNERS, self.owner, self._next_row())
            journal.when_stored(partial(self._beat_stored, now))  # If this write loses a race, the next one beats.
            if not self._tasks:
                self._loop_ran_at = now
                self._tasks = [asyncio.create_task(work, context=Context()) for work in (self._beat(), self._tick())]
        return self.owner

    def next_serial(self) -> bytes:
        """Unique in the store, and after all that this runtime has had before."""
        self._serial += 1
        return self.owner + self._serial.to_bytes(8)

    async def retire(self, farewell: list[Notification] | None) -> None:
        for task in self._tasks:
            task.cancel()
        await asyncio.gather(*self._tasks, return_exceptions=True)
        if self._has_row or farewell:
            rows = dict.fromkeys([(OWNERS, self.owner)]) if self._has_row else None
            await self._store.commit(Change(rows=rows, notifications=farewell))

    def _next_row(self) -> bytes:
        self._has_row = True
        return pack([_machine(), os.getpid(), next(self._beats)])

    def _beat_stored(self, when: float, failure: Exception | None = None) -> None:
        if failure is None:
            self._beat_at = max(self._beat_at, when)

    async def _beat(self) -> None:
        with suppress(StoreError):  # The store is closed.
            await self._store.keep_beating(self._heartbeat, BEAT_SECONDS)

    async def _tick(self) -> None:
        while True:
            self._loop_ran_at = self._clock.monotonic()
            await asyncio.sleep(BEAT_SECONDS)

    def _heartbeat(self) -> Change | None:
        """The store may call this on a thread."""
        if self._is_working() and self._clock.monotonic() - self._loop_ran_at < _STUCK_SECONDS:
            return Change(rows={(OWNERS, self.owner): self._next_row()})
        return None

    # The others

    async def is_anothers(self, agent: str) -> bool:
        """Whether the store lists an agent's open work under another runtime."""
        return await self._store.get(OPEN, agent.encode()) not in (None, b"", self.owner)

    async def is_another_alive(self, owner: bytes | None) -> bool:
        """Silence adds up over repeated calls."""
        if not owner or owner == self.owner:
            return False
        seen = self._seen.get(owner)
        if seen and not seen.silence and self._clock.monotonic() - seen.checked_at < BEAT_SECONDS:
            if not _has_exited(seen.row):
                return True
        elif seen and seen.silence > BEAT_SECONDS and not seen.is_dead and not await self._can_write():
            return True
        row = await self._store.get(OWNERS, owner)
        if row is None or _has_exited(row):
            self.forget(owner)
            return False
        seen = self._note(owner, row)
        silence = seen.silence - min(seen.stall, _MAX_GRACE_SECONDS)  # It may take longer than we did to reconnect.
        if silence >= _SILENCE_SECONDS and not seen.is_dead:
            is_hopeless = silence >= _CONNECTED_SILENCE_SECONDS or _is_frozen(row)
            seen.is_dead = is_hopeless or not await self._store.is_listening(owner)
        return not seen.is_dead

    def forget(self, owner: bytes) -> None:
        self._seen.pop(owner, None)

    async def remove_dead(self) -> None:
        """An owner that was only resting writes its row again with its next claim."""
        rows, now = dict(await self._store.scan(OWNERS)), self._clock.monotonic()
        rows.pop(self.owner, None)
        before, self._listed = self._listed, {}
        self._seen = {owner: seen for owner, seen in self._seen.items() if owner in rows}
        for owner, row in rows.items():
            since = before[owner][1] if owner in before and before[owner][0] == row else now
            self._listed[owner], seen = (row, since), self._seen.get(owner)
            if (seen and seen.is_dead and seen.row == row) or _has_exited(row) or now - since > _ABANDONED_SECONDS:
                with suppress(Conflict):
                    await self._store.commit(Change(rows={(OWNERS, owner): None}, expect={(OWNERS, owner): row}))

    def _note(self, owner: bytes, row: bytes) -> _Sighting:
        seen, now = self._seen.get(owner), self._clock.monotonic()
        if seen is None or seen.row != row:
            seen = self._seen[owner] = _Sighting(row, now)
        passed, seen.checked_at = now - seen.checked_at, now
        counted = passed if passed <= _STALL_SECONDS else BEAT_SECONDS
        seen.silence += counted
        seen.stall += passed - counted
        return seen

    async def _can_write(self) -> bool:
        """It waits for as long as the store holds heartbeats up."""
        async with self._proving:
            if self._clock.monotonic() - self._beat_at > BEAT_SECONDS:
                try:
                    await self._store.commit(Change(rows={(OWNERS, self.owner): self._next_row()}))
                except StoreError:
                    return False
                self._beat_stored(self._clock.monotonic())
        return True


@cache
def _machine() -> str:
    """Equal for two processes only if they can see each other's process ids."""
    with suppress(OSError):
        return f"{socket.gethostname()} {os.readlink('/proc/self/ns/pid')}"
    return socket.gethostname()


def _local_process(row: bytes) -> int | None:
    """The process id in an owner's row, if that process is on this machine. On Windows, signal 0 is Ctrl-C."""
    with suppress(StoreError, ValueError, TypeError):
        machine, process, _ = unpack(row)
        if machine == _machine() and os.name == "posix":
            return int(process)
    return None


def _has_exited(row: bytes) -> bool:
    """Lets a restart on the same machine go on at once, without waiting out the silence."""
    try:
        if process := _local_process(row):
            os.kill(process, 0)
    except OSError as error:
        return isinstance(error, ProcessLookupError)
    return False


def _is_frozen(row: bytes) -> bool:
    """Whether Linux says that its process is stopped, as by SIGSTOP."""
    with suppress(OSError):
        if process := _local_process(row):
            return Path(f"/proc/{process}/stat").read_bytes().rpartition(b") ")[2].startswith(b"T")
    return False
