"""What memory holds, and how a handler reaches it."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any, Protocol

from greenroom.protocol.data import Json, Record

Embed = Callable[[list[str]], Any]
"""Takes texts, and gives one vector for each. It may be plain or async."""

MAX_TEXT_CHARS = 100_000
MAX_QUERY_CHARS = 10_000


class Entry(Record, frozen=True):
    """One thing that is remembered."""

    key: str
    text: str
    data: Json
    timestamp: float
    """When it was last written, in seconds since 1970."""


class Namespace(Protocol):
    """One namespace of the runtime's memory. Use it on the runtime's loop only."""

    async def put(self, items: Sequence[Any], embed: Embed | None, *, is_owned: bool = False) -> list[str]:
        """Store dicts of `text` and, if wanted, `key` and `data`. Returns their keys.

        Owned entries are erased with the conversation that the namespace is named after.
        """

    async def delete(self, key: str) -> bool: ...

    async def recent(self, limit: int, since: object = None, until: object = None) -> list[Entry]: ...

    async def search(self, query: str, limit: int, embed: Embed | None) -> list[Entry]: ...
