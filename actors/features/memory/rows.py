"""One namespace's rows in the store.

Each write takes the namespace's next number, so a process finds what has changed by reading on from the last number
that it saw. Stores keep the keys of rows plain, so names appear in them only as keyed digests.
"""

from __future__ import annotations

import asyncio
import hashlib
from contextlib import suppress
from typing import NamedTuple

from greenroom.actors.journal.records import MEMORY, pack, unpack
from greenroom.actors.stores.base import Change, Conflict, Row, Store
from greenroom.protocol.data import new_id

_PAGE = 2000
_CLEARED_AT_ONCE = 250


class Head(NamedTuple):
    epoch: str = ""
    """New after each step of a `clear`. After its last, the numbers start again."""
    number: int = 0


class Rows:
    """A write is `[digest, key, text, data as JSON, time, vector]`, or `[digest]` for a delete."""

    def __init__(self, store: Store, secret: bytes, namespace: str) -> None:
        self._store = store
        self._secret = hashlib.blake2b(namespace.encode(), key=secret, digest_size=32).digest()
        self._prefix = hashlib.blake2b(self._secret, digest_size=16).digest()
        self._head: Row = MEMORY, self._prefix

    def digest(self, key: str) -> bytes:
        return hashlib.blake2b(key.encode(), key=self._secret, digest_size=16).digest()

    async def head(self) -> Head:
        return _read_head(await self._store.get(*self._head))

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

    async def append(self, writes: dict[bytes, bytes], *, scrub: bool = False) -> None:
        """Store writes by their keys' digests, in one change that also erases those that they replace."""
        store = self._store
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
                return await store.commit(Change(rows=rows, expect={self._head: stored}, scrub=scrub))

    async def read(self, after: int, last: int, limit: int = _PAGE) -> tuple[dict[int, bytes], int]:
        """The next page of the writes up to a number, by their numbers, and the number that it reaches."""
        if self._store.durable:
            rows = await self._store.scan(MEMORY, self._write(after + 1)[1], self._write(last + 1)[1], limit)
            page = {int.from_bytes(key[-8:]): write for key, write in rows}
            return page, max(page) if len(page) == limit else last
        # To scan, the memory store would sort the whole table, on the loop.
        numbers = range(after + 1, min(last, after + limit) + 1)
        return {n: write for n in numbers if (write := await self._store.get(*self._write(n)))}, numbers[-1]

    async def clear(self) -> None:
        """A page at a time, since one change that erased a large namespace would hold up the loop and the store."""
        cleared = Head()
        while (stored := await self._store.get(*self._head)) is not None:
            epoch, last = _read_head(stored)
            # Another epoch means that another process is clearing too, and the numbers may have started again.
            page, reached = await self.read(cleared.number if epoch == cleared.epoch else 0, last, _CLEARED_AT_ONCE)
            step = Head(new_id(), reached)
            rows: dict[Row, bytes | None] = {self._head: None if reached == last else pack([step.epoch, last])}
            for number, write in page.items():
                rows[self._write(number)] = rows[self._pointer(unpack(write)[0])] = None
            try:
                await self._store.commit(Change(rows=rows, expect={self._head: stored}, scrub=reached == last))
            except Conflict:
                continue
            if reached == last:
                return
            cleared = step
            await asyncio.sleep(0)  # The memory store never suspends.

    def _pointer(self, digest: bytes) -> Row:
        return MEMORY, self._prefix + b"k" + digest

    def _write(self, number: int) -> Row:
        return MEMORY, self._prefix + b"w" + number.to_bytes(8)


def _read_head(stored: bytes | None) -> Head:
    return Head() if stored is None else Head(*unpack(stored))
