"""Which runtimes on a shared store are alive.

A turn's owner is named in its journal. Judging an owner dead by mistake is safe: whoever takes the turn over
moves the journal on, and the old owner's next write is refused.
"""

from __future__ import annotations

import os
import secrets
import socket
from contextlib import suppress
from functools import cache, partial

from greenroom.actors.journal.journal import Journal
from greenroom.actors.journal.records import OPEN, OWNERS, pack, unpack
from greenroom.actors.stores.base import Change, Row, Store
from greenroom.handlers.concurrency.clock import Clock

BEAT_SECONDS = 0.5
_SILENCE_SECONDS = 3


class Leases:
    """An owner is alive while its heartbeat changes, as timed here, so clocks need not agree."""

    def __init__(self, store: Store, clock: Clock) -> None:
        self.owner = secrets.token_bytes(8)
        """This runtime."""
        self._store = store
        self._clock = clock
        self._beats = 0
        self._serial = 0
        self._beat_at = -float("inf")
        self._seen: dict[bytes, tuple[bytes, float]] = {}

    @property
    def has_claimed(self) -> bool:
        """Whether any conversation may name this runtime."""
        return bool(self._beats)

    def claim(self, journal: Journal) -> bytes:
        """This runtime's name for a record, with a heartbeat in the same write if one is due."""
        if self._store.durable and (now := self._clock.monotonic()) - self._beat_at > BEAT_SECONDS:
            journal.put(OWNERS, self.owner, self.heartbeat()[OWNERS, self.owner])
            journal.when_stored(partial(self._beat_stored, now))  # If this write loses a race, the next one beats.
        return self.owner

    def _beat_stored(self, when: float, failure: Exception | None = None) -> None:
        if failure is None:
            self._beat_at = max(self._beat_at, when)

    async def beat(self) -> None:
        now = self._clock.monotonic()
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

    async def is_anothers(self, agent: str) -> bool:
        """Whether the store lists an agent's open work under another runtime."""
        return await self._store.get(OPEN, agent.encode()) not in (None, b"", self.owner)

    async def is_another_alive(self, owner: bytes | None) -> bool:
        if not owner or owner == self.owner:
            return False
        asked_at = self._clock.monotonic()  # A slow answer, or a stall of this process, is not the owner's silence.
        row = await self._store.get(OWNERS, owner)
        if row is None:
            self._seen.pop(owner, None)
            return False
        last, since = self._seen.get(owner, (None, 0))
        if row != last:
            self._seen[owner] = row, (since := self._clock.monotonic())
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
