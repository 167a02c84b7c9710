"""The runtime's memory, by namespace. Use it on the runtime's loop only."""

from __future__ import annotations

import asyncio
import math
import secrets
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from functools import lru_cache, partial
from typing import Any, TypeVar

from greenroom.actors.features.memory.index import Index, to_entry
from greenroom.actors.features.memory.rows import SECRET, Head, Rows
from greenroom.actors.features.memory.vectors import to_vectors
from greenroom.actors.journal.records import pack, unpack
from greenroom.actors.stores.base import Change, Conflict, Store
from greenroom.handlers.concurrency.calling import call, is_async
from greenroom.handlers.concurrency.clock import Clock
from greenroom.handlers.concurrency.loop import Loop
from greenroom.handlers.concurrency.threads import Threads
from greenroom.handlers.features.memory.entries import MAX_QUERY_CHARS, MAX_TEXT_CHARS, Embed, Entry
from greenroom.handlers.options import expect
from greenroom.handlers.search.bounds import check_limit, read_time
from greenroom.protocol.data import clean_text, encode, new_id, to_plain
from greenroom.protocol.errors import ModelError, UsageError
from greenroom.protocol.names import check_name

T = TypeVar("T")

_MAX_OPEN = 256
_MAX_LIMIT = 1000
_MAX_DATA_BYTES = 100_000
_BATCH = 500


class Namespaces:
    def __init__(self, store: Store, loop: Loop, clock: Clock, threads: Threads) -> None:
        self.store = store
        self.loop = loop
        self.clock = clock
        self.threads = threads
        self._secret: bytes | None = None
        self._open = lru_cache(_MAX_OPEN)(partial(StoredNamespace, self))

    def open(self, name: object) -> StoredNamespace:
        """Only the most recently used keep their indexes."""
        return self._open(check_name(name, "a memory's namespace"))

    async def discard(self, name: str) -> None:
        """Erase a namespace that will not be used again. It takes no other's place among the open ones."""
        if self._secret or await self.store.get(*SECRET):
            await Rows(self.store, await self.secret(), name).clear(scrub=False)

    async def secret(self) -> bytes:
        """What names are digested with. It is a row's value, so an encrypted store hides it."""
        store = self.store
        while self._secret is None:
            if (found := await store.get(*SECRET)) is not None:
                self._secret = found
            else:
                with suppress(Conflict):
                    await store.commit(Change(rows={SECRET: secrets.token_bytes(32)}, expect={SECRET: None}))
        return self._secret


class StoredNamespace:
    """It implements `Namespace`. The index is built at the first search, and catches up before each later one."""

    def __init__(self, namespaces: Namespaces, name: str) -> None:
        self._namespaces = namespaces
        self._name = name
        self._writing = asyncio.Lock()
        self._reading = asyncio.Lock()
        self._index: Index | None = None
        self._seen = Head()

    async def put(self, items: Sequence[Any], embed: Embed | None, *, is_owned: bool = False) -> list[str]:
        """Every item is checked before any is stored."""
        rows = await self._rows()
        owner = await rows.owner() if is_owned else None
        checked = await self._on_thread(lambda: [_read_item(item) for item in items])
        for start in range(0, len(checked), _BATCH):
            batch = checked[start : start + _BATCH]
            vectors = await self._embed(embed, [text for _, text, _ in batch])
            now, writes = self._namespaces.clock.now(), {}
            for item, vector in zip(batch, vectors, strict=True):
                digest = rows.digest(item[0])
                writes[digest] = pack([digest, *item, now, vector, is_owned])
            async with self._writing:
                await rows.append(writes, owner=owner)
        return [key for key, _, _ in checked]

    async def get(self, key: str) -> Entry | None:
        rows = await self._rows()
        write = await rows.get(rows.digest(check_name(key, "a key")))
        fields = unpack(write)[1:] if write else None
        return to_entry(fields) if fields else None

    async def delete(self, key: str) -> bool:
        rows = await self._rows()
        async with self._writing:
            if await self.get(key) is None:
                return False
            digest = rows.digest(key)
            await rows.append({digest: pack([digest])}, scrub=True)
        return True

    async def clear(self) -> None:
        async with self._writing, self._reading:
            await (await self._rows()).clear()
            self._index = None

    async def recent(self, limit: int, since: object = None, until: object = None) -> list[Entry]:
        window = read_time("since", since, -math.inf), read_time("until", until, math.inf)
        check_limit(limit, _MAX_LIMIT)
        return await self._consult(lambda index: index.recent(limit, *window))

    async def search(self, query: str, limit: int, embed: Embed | None) -> list[Entry]:
        query = _read_text("a query", query, MAX_QUERY_CHARS)
        check_limit(limit, _MAX_LIMIT)
        if not query.strip():
            return []
        [vector] = await self._embed(embed, [query])
        return await self._consult(lambda index: index.search(query, vector, limit))

    async def _consult(self, ask: Callable[[Index], T]) -> T:
        # It runs to its end, since a caller who gave up would otherwise free the index while a thread is in it.
        return await self._namespaces.loop.start(self._catch_up_and(ask))

    async def _catch_up_and(self, ask: Callable[[Index], T]) -> T:
        rows = await self._rows()
        async with self._reading:
            head = await rows.head()
            if self._index is None or head.epoch != self._seen.epoch or head.number < self._seen.number:
                self._index, self._seen = await self._on_thread(Index), Head(head.epoch)
            while self._seen != head:
                writes, number = await rows.read(self._seen.number, head.number)
                await self._on_thread(partial(self._index.apply, writes))
                self._seen = Head(head.epoch, number)
            return await self._on_thread(partial(ask, self._index))

    async def _rows(self) -> Rows:
        return Rows(self._namespaces.store, await self._namespaces.secret(), self._name)

    async def _on_thread(self, function: Callable[[], T]) -> T:
        result: T = await call(function, self._namespaces.threads)
        return result

    async def _embed(self, embed: Embed | None, texts: list[str]) -> Sequence[bytes | None]:
        if embed is None:
            return [None] * len(texts)
        try:
            given = await call(partial(embed, list(texts)), None if is_async(embed) else self._namespaces.threads)
        except Exception as error:
            raise ModelError(f"embed raised {type(error).__name__}") from error
        return await self._on_thread(partial(to_vectors, given, len(texts)))


def _read_item(item: Any) -> tuple[str, str, bytes]:
    if not isinstance(item, Mapping) or "text" not in item or not item.keys() <= {"key", "text", "data"}:
        raise UsageError(f"an entry is a dict of text and, if wanted, key and data; got {item!r:.80}")
    key = new_id() if item.get("key") is None else check_name(item["key"], "a key")
    data = encode(to_plain(item.get("data"), "an entry's data"))
    if len(data) > _MAX_DATA_BYTES:
        raise UsageError(f"an entry's data is over {_MAX_DATA_BYTES} bytes")
    return key, _read_text("an entry's text", item["text"], MAX_TEXT_CHARS), data


def _read_text(name: str, text: object, most: int) -> str:
    checked: str = expect(name, text, str, "text")
    if len(checked) > most:
        raise UsageError(f"{name} is over {most} characters")
    return clean_text(checked)
