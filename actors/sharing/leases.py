"""Which runtimes on a shared store are alive.

A turn's owner is named in its journal. Judging an owner dead by mistake is safe: whoever takes the turn over
moves the journal on, and the old owner's next write is refused.
"""

from __future__ import annotations

import os
import secrets
import socket
import time
from contextlib import suppress
from functools import cache, partial
from typing import TYPE_CHECKING

from greenroom.actors.journal.journal import Journal
from greenroom.actors.journal.records import OWNERS, pack, unpack
from greenroom.actors.stores.base import Change, Row, Store

if TYPE_CHECKING:
    from greenroom.actors.turns.driver import Driver

BEAT_SECONDS = 0.5
_SILENCE_SECONDS = 3


class Leases:
    """An owner is alive while its heartbeat changes, as timed here, so clocks need not agree."""

    def __init__(self, store: Store) -> None:
        self.owner = secrets.token_bytes(8)
        """This runtime."""
        self._store = store
        self._beats = 0
        self._serial = 0
        self._beat_at = -float("inf")
        self._seen: dict[bytes, tuple[bytes, float]] = {}
        self.watched: dict[Driver, None] = {}
        """The agents whose callers wait behind a paused turn, which has no owner. The sweeper wakes them in order."""

    def claim(self, journal: Journal) -> bytes:
        """This runtime's name for a record, with a heartbeat in the same write if one is due."""
        if self._store.durable and (now := time.monotonic()) - self._beat_at > BEAT_SECONDS:
            journal.put(OWNERS, self.owner, self.heartbeat()[OWNERS, self.owner])
            journal.after_flush(partial(self._beat_stored, now))  # If this write loses a race, the next one beats.
        return self.owner

    def _beat_stored(self, when: float) -> None:
        self._beat_at = max(self._beat_at, when)

    async def beat(self) -> None:
        now = time.monotonic()
        await self._store.commit(Change(rows=self.heartbeat()))
        self._beat_stored(now)

    def heartbeat(self) -> dict[Row, bytes | None]:
        self._beats += 1
        return {(OWNERS, self.owner): pack([_machine(), os.getpid(), self._beats])}

    def next_serial(self) -> bytes:
        """Unique in the store, and after all that this runtime has had before."""
        self._serial += 1
        return self.owner + self._serial.to_bytes(8)

    async def retire(self) -> None:
        if self._beats:
            await self._store.commit(Change(rows={(OWNERS, self.owner): None}))

    async def is_another_alive(self, owner: bytes | None) -> bool:
        if not owner or owner == self.owner:
            return False
        asked_at = time.monotonic()  # A slow answer, or a stall of this process, is not the owner's silence.
        row = await self._store.get(OWNERS, owner)
        if row is None:
            self._seen.pop(owner, None)
            return False
        last, since = self._seen.get(owner, (None, 0))
        if row != last:
            self._seen[owner] = row, (since := time.monotonic())
        machine, process, _ = unpack(row)
        return asked_at - since < _SILENCE_SECONDS and not (machine == _machine() and _has_exited(process))


@cache
def _machine() -> str:
    """Equal for two processes only if they can see each other's process ids."""
    with suppress(OSError):
        return f"{socket.gethostname()} {os.readlink('/proc/self/ns/pid')}"
    return socket.gethostname()


def _has_exited(process: int) -> bool:
    """Lets a restart on the same machine go on at once, without waiting out the silence."""
    if os.name != "posix":  # On Windows, signal 0 is Ctrl-C.
        return False
    try:
        os.kill(process, 0)
    except OSError as error:
        return isinstance(error, ProcessLookupError)
    return False
