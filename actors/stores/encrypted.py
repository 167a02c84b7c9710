"""Encryption around any store."""

from __future__ import annotations

import asyncio
import hmac
from collections.abc import AsyncGenerator, Callable
from contextlib import aclosing, suppress

from cryptography.hazmat.primitives.ciphers.aead import AESGCM

from greenroom.actors.journal.records import AGENTS, MEMORY, SCHEDULES
from greenroom.actors.stores.backends.connection import KEYRING
from greenroom.actors.stores.backends.threaded import ThreadedStore
from greenroom.actors.stores.base import Change, Conflict, Row, Store, Tail, snapshot_key
from greenroom.actors.stores.keyring import check_keys, decrypt, encrypt, unlock
from greenroom.handlers.concurrency.calling import on_thread
from greenroom.protocol.errors import StoreError

_INDEX_BYTES = 2
_NOTIFICATION_PLACE = b"notification"
_SIGNS_OF_USE = AGENTS, MEMORY, SCHEDULES
"""A store with no row in these holds nothing that will be read again."""


class EncryptedStore(Store):
    """Entries and the values of rows are encrypted, each bound to its place. Keys of rows stay plain, to be ordered."""

    def __init__(self, inner: Store, key: object) -> None:
        self._inner = inner
        self._keys = check_keys(key)
        self._ciphers: list[AESGCM] = []
        self._unlocking = asyncio.Lock()
        self._refusal: tuple[bytes | None, str] | None = None
        self._row: bytes | None = None
        self._salt = b""
        if isinstance(inner, ThreadedStore):
            inner.has_key = True

    @property
    def salt(self) -> bytes:
        return self._salt

    async def commit(self, change: Change) -> None:
        await self._unlock()
        sealed = self._seal_change(change)
        expected = change.expect or {}
        sealed.expect = await self._as_stored(expected)
        while True:
            try:
                return await self._inner.commit(sealed)
            except Conflict:  # A row that was written again with the same value has other bytes.
                tried, sealed.expect = sealed.expect, await self._as_stored(expected)
                if tried == sealed.expect:
                    raise

    async def read(self, stream: int, start: int = 0) -> list[bytes]:
        return (await self.read_tail(stream, start)).entries

    async def read_tail(self, stream: int, start: int = 0, snapshots: str | None = None) -> Tail:
        await self._unlock()
        start, sealed, snapshot = await self._inner.read_tail(stream, start, snapshots)
        if snapshots is not None and snapshot is not None:
            snapshot = await self._unseal(snapshot, _row_place((snapshots, snapshot_key(stream, start))))
        entries = [await self._unseal(entry, _entry_place(stream, at)) for at, entry in enumerate(sealed, start)]
        return Tail(start, entries, snapshot)

    async def get(self, table: str, key: bytes) -> bytes | None:
        await self._unlock()
        value = await self._inner.get(table, key)
        return None if value is None else await self._unseal(value, _row_place((table, key)))

    async def scan(
        self, table: str, start: bytes = b"", stop: bytes | None = None, limit: int | None = None
    ) -> list[tuple[bytes, bytes]]:
        await self._unlock()
        rows = await self._inner.scan(table, start, stop, limit)
        return [(key, await self._unseal(value, _row_place((table, key)))) for key, value in rows]

    async def listen(self, address: bytes) -> AsyncGenerator[bytes, None]:
        await self._unlock()
        async with aclosing(self._inner.listen(address)) as payloads:
            async for payload in payloads:
                with suppress(StoreError):  # What no key of the store's has sealed is from a stranger.
                    yield payload and await self._unseal(payload, _NOTIFICATION_PLACE)

    async def is_listening(self, address: bytes) -> bool:
        return await self._inner.is_listening(address)

    async def keep_beating(self, heartbeat: Callable[[], Change | None], seconds: float) -> None:
        def sealed() -> Change | None:
            change = heartbeat() if self._ciphers else None
            return change and self._seal_change(change)

        await self._inner.keep_beating(sealed, seconds)

    async def close(self) -> None:
        await self._inner.close()

    def _seal_change(self, change: Change) -> Change:
        """All of it but what it expects."""
        sealed = Change(drop=change.drop, scrub=change.scrub)
        if change.append:
            stream, position, entry = change.append
            sealed.append = stream, position, self._seal(entry, _entry_place(stream, position))
        if change.rows:
            sealed.rows = {
                row: None if value is None else self._seal(value, _row_place(row)) for row, value in change.rows.items()
            }
        if change.notifications:
            sealed.notifications = [(to, self._seal(plain, _NOTIFICATION_PLACE)) for to, plain in change.notifications]
        return sealed

    async def _as_stored(self, expected: dict[Row, bytes | None]) -> dict[Row, bytes | None]:
        """The encrypted form that these rows have now. Raises `Conflict` if one has another value."""
        stored: dict[Row, bytes | None] = dict.fromkeys(expected)
        for row, value in expected.items():
            if value is not None:
                found = stored[row] = await self._inner.get(*row)
                if found is None or await self._unseal(found, _row_place(row)) != value:
                    raise Conflict
        return stored

    def _seal(self, plain: bytes, place: bytes) -> bytes:
        ciphers = self._ciphers  # The heartbeat's thread seals too, while the loop may be loading new keys.
        return (len(ciphers) - 1).to_bytes(_INDEX_BYTES) + encrypt(ciphers[-1], plain, place)

    async def _unseal(self, sealed: bytes, place: bytes) -> bytes:
        index = int.from_bytes(sealed[:_INDEX_BYTES])
        if index >= len(self._ciphers):  # Another process may have changed the key.
            await self._unlock(index)
        plain = decrypt(self._ciphers[index], sealed[_INDEX_BYTES:], place) if index < len(self._ciphers) else None
        if plain is None:
            raise StoreError("an encrypted record is damaged, or was moved")
        return plain

    async def _unlock(self, index: int = 0) -> None:
        """Load the keyring, unless the data key of this number is known."""
        if index < len(self._ciphers):
            return
        async with self._unlocking:
            while index >= len(self._ciphers):
                is_used = any([await self._inner.scan(table, limit=1) for table in _SIGNS_OF_USE])
                row = await self._inner.get(*KEYRING)
                if row is None and is_used:
                    raise StoreError("a key was given, but the store is not encrypted")
                if row is not None and row == self._row:
                    return
                await self._load(row)

    async def _load(self, row: bytes | None) -> None:
        if self._refusal is not None and self._refusal[0] == row:  # Trying the keys again would only cost time.
            raise StoreError(self._refusal[1])
        try:
            keyring, wanted = await on_thread(unlock, row, self._keys)
        except StoreError as error:
            self._refusal = row, str(error)
            raise StoreError(str(error)) from None
        try:
            if wanted != row:
                await self._inner.commit(Change(rows={KEYRING: wanted}, expect={KEYRING: row}))
        except Conflict:  # Another process wrote its own first, and the caller reads that.
            return
        self._salt = hmac.digest(keyring.data_keys[0], b"salt", "sha256")
        self._row, self._ciphers = wanted, [AESGCM(key) for key in keyring.data_keys]


def _entry_place(stream: int, position: int) -> bytes:
    return b"entry %d %d" % (stream, position)


def _row_place(row: Row) -> bytes:
    return b"row %b\xff%b" % (row[0].encode(), row[1])
