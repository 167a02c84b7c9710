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
from functools import cache

from greenroom.actors.journal.journal import Journal
from greenroom.actors.journal.records import OWNERS, pack, unpack
from greenroom.actors.stores.base import Change, Store

BEAT_SECONDS = 0.5
_SILENCE_SECONDS = 3


class Leases:
    """An owner is alive while its heartbeat changes, as timed here, so clocks need not agree."""

    def __init__(self, store: Store) -> None:
        self.owner = secrets.token_bytes(8)
        """This runtime."""
        self._store = store
        self._beats = 0
        self._is_listed = False
        self._beat_at = -float("inf")
        self._seen: dict[bytes, tuple[bytes, float]] = {}

    def claim(self, journal: Journal) -> bytes:
        """This runtime's name for a record, with a heartbeat in the same write if one is due."""
        if self._store.durable and (not self._is_listed or time.monotonic() - self._beat_at > BEAT_SECONDS):
            journal.put(OWNERS, self.owner, self._heartbeat())
            if not self._is_listed:  # This write may fail, and an owner with no row counts as dead.
                journal.after_flush(self._listed)
        return self.owner

    def _listed(self) -> None:
        self._is_listed = True

    async def beat(self) -> None:
        await self._store.commit(Change(rows={(OWNERS, self.owner): self._heartbeat()}))

    async def retire(self) -> None:
        if self._beats:
            await self._store.commit(Change(rows={(OWNERS, self.owner): None}))

    async def is_another_alive(self, owner: bytes | None) -> bool:
        if not owner or owner == self.owner:
            return False
        row = await self._store.get(OWNERS, owner)
        if row is None:
            self._seen.pop(owner, None)
            return False
        last, since = self._seen.get(owner, (None, 0))
        if row != last:
            self._seen[owner] = row, (since := time.monotonic())
        machine, process, _ = unpack(row)
        return time.monotonic() - since < _SILENCE_SECONDS and not (machine == _machine() and _has_exited(process))

    def _heartbeat(self) -> bytes:
        self._beats += 1
        self._beat_at = time.monotonic()
        return pack([_machine(), os.getpid(), self._beats])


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
