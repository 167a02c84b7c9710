"""One namespace's rows in the store.

Each write takes the namespace's next number, so a process finds what has changed by reading on from the last number
that it saw. Stores keep the keys of rows plain, so names appear in them only as keyed digests.
"""

from __future__ import annotations

import asyncio
import hashlib
from contextlib import suppress
from typing import NamedTuple

from greenroom.actors.journal.erasure import is_tombstone
from greenroom.actors.journal.records import AGENTS, MEMORY, pack, unpack
from greenroom.actors.stores.base import Change, Conflict, Row, Store
from greenroom.protocol.data import new_id
from greenroom.protocol.errors import AgentStopped

SECRET: Row = MEMORY, b"secret"

_DELETED = "the conversation that this memory belongs to was deleted"
_PAGE = 2000
_CLEARED_AT_ONCE = 250


async def erase_memory(store: Store, agent: str) -> None:
    """Erase what a plain `Memory()` stored for this agent and its children. Other entries of its namespace stay."""
    if (secret := await store.get(*SECRET)) is not None:
        await Rows(store, secret, agent).clear(owned_only=True, scrub=False)


class Head(NamedTuple):
    epoch: str = ""
    """New after each step of a `clear`. Once no write is left, the numbers start again."""
    number: int = 0


class Write(NamedTuple):
    """An entry as it is stored. A delete has only the digest."""

    digest: bytes
    key: str | None = None
    text: str = ""
    data: bytes = b""
    """As JSON."""
    time: float = 0
    vector: bytes | None = None
    is_owned: bool = False
    """Whether it belongs to the conversation that the namespace is named after, and is erased with it."""


class Rows:
    def __init__(self, store: Store, secret: bytes, namespace: str) -> None:
        self._store = store
        self._secret = hashlib.blake2b(namespace.encode(), key=secret, digest_size=32).digest()
        self._prefix = hashlib.blake2b(self._secret, digest_size=16).digest()
        self._head: Row = MEMORY, self._prefix
        self._agent: Row = AGENTS, namespace.encode()

    def digest(self, key: str) -> bytes:
        return hashlib.blake2b(key.encode(), key=self._secret, digest_size=16).digest()

    async def head(self) -> Head:
        return _read_head(await self._store.get(*self._head))

    async def owner(self) -> bytes:
        """The row of the conversation that the namespace is named after. A later namesake has another."""
        if (row := await self._store.get(*self._agent)) is None or is_tombstone(row):
            raise AgentStopped(_DELETED)
        return row

    async def get(self, digest: bytes) -> bytes | None:
        """A key's latest write."""
        number = await self._store.get(*self._pointer(digest))
        while number is not None:
            if (write := await self._store.get(*self._write(unpack(number)))) is not None:
                return write
            replaced, number = number, await self._store.get(*self._pointer(digest))
            if number == replaced:
                break
        return None

    async def append(self, writes: dict[bytes, bytes], *, owner: bytes | None = None, scrub: bool = False) -> None:
        """Store writes by their keys' digests, in one change that also erases those that they replace.

        With an `owner`, nothing is stored once that conversation has been deleted, even by another process.
        """
        store = self._store
        fence: dict[Row, bytes | None] = {} if owner is None else {self._agent: owner}
        while True:
            stored = await store.get(*self._head)
            epoch, number = _read_head(stored)
            replaced = await asyncio.gather(*(store.get(*self._pointer(digest)) for digest in writes))
            rows: dict[Row, bytes | None] = {self._write(unpack(old)): None for old in replaced if old is not None}
            for digest, write in writes.items():
                number += 1
                rows[self._pointer(digest)], rows[self._write(number)] = pack(number), write
            rows[self._head] = pack([epoch or new_id(), number])
            with suppress(Conflict):
                return await store.commit(Change(rows=rows, expect=fence | {self._head: stored}, scrub=scrub))
            if fence and await self.owner() != owner:
                raise AgentStopped(_DELETED)

    async def read(self, after: int, last: int, limit: int = _PAGE) -> tuple[dict[int, bytes], int]:
        """The next page of the writes up to a number, by their numbers, and the number that it reaches."""
        if self._store.durable:
            rows = await self._store.scan(MEMORY, self._write(after + 1)[1], self._write(last + 1)[1], limit)
            page = {int.from_bytes(key[-8:]): write for key, write in rows}
            return page, max(page) if len(page) == limit else last
        # To scan, the memory store would sort the whole table, on the loop.
        numbers = range(after + 1, min(last, after + limit) + 1)
        return {n: write for n in numbers if (write := await self._store.get(*self._write(n)))}, numbers[-1]

    async def clear(self, *, owned_only: bool = False, scrub: bool = True) -> None:
        """A page at a time, since one change that erased a large namespace would hold up the loop and the store."""
        cleared, kept, has_erased = Head(), 0, False
        while (stored := await self._store.get(*self._head)) is not None:
            epoch, last = _read_head(stored)
            if epoch != cleared.epoch:  # Another process may be clearing too, and the numbers may have started again.
                cleared, kept = Head(epoch), 0
            page, reached = await self.read(cleared.number, last, _CLEARED_AT_ONCE)
            rows: dict[Row, bytes | None] = {}
            staying, is_done = kept, reached == last
            for number, packed in page.items():
                write = Write(*unpack(packed))
                if owned_only and write.key is not None and not write.is_owned:
                    staying += 1
                else:
                    rows[self._write(number)] = rows[self._pointer(write.digest)] = None
            if rows or (is_done and (has_erased or not staying)):
                epoch = new_id()
                rows[self._head] = None if is_done and not staying else pack([epoch, last])
                try:
                    await self._store.commit(Change(rows=rows, expect={self._head: stored}, scrub=scrub and is_done))
                except Conflict:
                    continue
                has_erased = True
            if is_done:
                return
            cleared, kept = Head(epoch, reached), staying
            await asyncio.sleep(0)  # The memory store never suspends.

    def _pointer(self, digest: bytes) -> Row:
        return MEMORY, self._prefix + b"k" + digest

    def _write(self, number: int) -> Row:
        return MEMORY, self._prefix + b"w" + number.to_bytes(8)


def _read_head(stored: bytes | None) -> Head:
    return Head() if stored is None else Head(*unpack(stored))
