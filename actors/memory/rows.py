"""One namespace's rows in the store.

Each write takes the namespace's next number, so a process finds what has changed by reading on from the last number
that it saw. Stores keep the keys of rows plain, so names appear in them only as keyed digests.
"""

from __future__ import annotations

import asyncio
import hashlib
from collections.abc import Sequence
from contextlib import suppress
from typing import NamedTuple

from greenroom.actors.journal.records import MEMORY, pack, unpack
from greenroom.actors.stores.base import Change, Conflict, Row, Store
from greenroom.protocol.data import new_id

_FEW = 32
_PAGE = 5000


class Head(NamedTuple):
    epoch: str = ""
    """New after each `clear`, when the numbers start again."""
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

    async def append(self, writes: dict[bytes, bytes]) -> None:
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
                return await store.commit(Change(rows=rows, expect={self._head: stored}))

    async def read(self, after: int, last: int) -> tuple[Sequence[bytes], int]:
        """The next page of the writes up to a number, and the number that it reaches."""
        if last - after <= _FEW:  # In the memory store, a scan costs as much as the whole table.
            found = await asyncio.gather(*(self._store.get(*self._write(n + 1)) for n in range(after, last)))
            return [write for write in found if write is not None], last
        page = await self._store.scan(MEMORY, self._write(after + 1)[1], self._write(last + 1)[1], _PAGE)
        return [write for _, write in page], int.from_bytes(page[-1][0][-8:]) if len(page) == _PAGE else last

    async def clear(self) -> None:
        while rows := dict(await self._store.scan_prefix(MEMORY, self._prefix)):
            erased: dict[Row, bytes | None] = {(MEMORY, key): None for key in rows}
            with suppress(Conflict):
                return await self._store.commit(Change(rows=erased, expect={self._head: rows.get(self._prefix)}))

    def _pointer(self, digest: bytes) -> Row:
        return MEMORY, self._prefix + b"k" + digest

    def _write(self, number: int) -> Row:
        return MEMORY, self._prefix + b"w" + number.to_bytes(8)


def _read_head(stored: bytes | None) -> Head:
    return Head() if stored is None else Head(*unpack(stored))
