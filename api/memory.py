"""The application's handle on one namespace of the runtime's memory.

`Memory` is exported from here too, so that naming it imports all that its tools need, which the loop then does not.
"""

from __future__ import annotations

from collections.abc import Awaitable, Callable, Iterable, Mapping
from datetime import datetime
from typing import Any, TypeVar

from greenroom.actors.features.memory.namespaces import StoredNamespace
from greenroom.actors.runtime.registry import Registry
from greenroom.faces import blocking
from greenroom.handlers.features.memory import Memory
from greenroom.handlers.features.memory.entries import Embed, Entry
from greenroom.handlers.options import expect
from greenroom.handlers.services import Memories
from greenroom.protocol.names import check_name

__all__ = ["AsyncMemorySpace", "Memory", "MemorySpace"]

T = TypeVar("T")


class AsyncMemorySpace:
    """`memory.aio`: the methods of `MemorySpace` as coroutines, for any event loop."""

    def __init__(self, registry: Registry, namespace: str, embed: Embed | None) -> None:
        self._registry = registry
        self._namespace = check_name(namespace, "a memory's namespace")
        self._embed = expect("embed", embed, Callable | None, "a function of a list of texts")

    async def put(self, text: str, *, key: str | None = None, data: object = None) -> str:
        """Store a text, with any JSON data, in place of what its key held. Returns the key, which may be a new one."""
        return (await self.put_many([{"text": text, "key": key, "data": data}]))[0]

    async def put_many(self, entries: Iterable[Mapping[str, Any]]) -> list[str]:
        """Store many dicts of `put`'s arguments, far faster than one by one. If one is not valid, none is stored."""
        items = list(expect("entries", entries, Iterable, "a list of dicts"))
        return await self._do(lambda namespace: namespace.put(items, self._embed))

    async def get(self, key: str) -> Entry | None:
        """The entry with this key, if there is one."""
        return await self._do(lambda namespace: namespace.get(key))

    async def delete(self, key: str) -> bool:
        """Erase an entry, and say whether there was one."""
        return await self._do(lambda namespace: namespace.delete(key))

    async def clear(self) -> None:
        """Erase every entry of the namespace, oldest first and 250 to a commit. If it is cut off, call it again."""
        await self._do(StoredNamespace.clear)

    async def recent(
        self, limit: int = 10, *, since: datetime | float | None = None, until: datetime | float | None = None
    ) -> list[Entry]:
        """The newest entries first, of those written at or after `since` and before `until`."""
        return await self._do(lambda namespace: namespace.recent(limit, since, until))

    async def search(self, query: str, limit: int = 10) -> list[Entry]:
        """The entries that best match the query's words and, with `embed`, its meaning."""
        return await self._do(lambda namespace: namespace.search(query, limit, self._embed))

    async def _do(self, work: Callable[[StoredNamespace], Awaitable[T]]) -> T:
        ports = self._registry.ports

        async def on_loop() -> T:
            return await work(ports.service(Memories).open(self._namespace))

        self._registry.check_open()
        return await ports.loop.start(on_loop())


class MemorySpace:
    """What `rt.memory(namespace)` returns. Its methods block, and work from any thread."""

    def __init__(self, registry: Registry, namespace: str, embed: Embed | None) -> None:
        self.aio = AsyncMemorySpace(registry, namespace, embed)
        """The same methods as coroutines."""

    put = blocking(AsyncMemorySpace.put)
    put_many = blocking(AsyncMemorySpace.put_many)
    get = blocking(AsyncMemorySpace.get)
    delete = blocking(AsyncMemorySpace.delete)
    clear = blocking(AsyncMemorySpace.clear)
    recent = blocking(AsyncMemorySpace.recent)
    search = blocking(AsyncMemorySpace.search)
