"""Containers for a conversation whose older part has been left in the store."""

from __future__ import annotations

from typing import Any

_DIGEST_BYTES = 8


class NotLoaded(RuntimeError):
    """Code that declared `reads_history = False` has reached for a message that was left in the store."""


class LastItems:
    """A list without its first items. Positions are those of the whole list, and reaching for a missing one raises."""

    __slots__ = ("_first", "_items")

    def __init__(self, first: int, *items: Any) -> None:
        self._first = first
        self._items = list(items)

    def __len__(self) -> int:
        return self._first + len(self._items)

    def __getitem__(self, where: int | slice) -> Any:
        return self._items[self._own(where)]

    def __setitem__(self, position: int, item: Any) -> None:
        self._items[self._own(position)] = item

    def __delitem__(self, where: slice) -> None:
        del self._items[self._own(where)]

    def append(self, item: Any) -> None:
        self._items.append(item)

    def _own(self, where: int | slice) -> Any:
        first, wanted = self._first, range(len(self))[where]
        if isinstance(wanted, int):
            if wanted >= first:
                return wanted - first
        elif not wanted:
            return slice(0)
        elif wanted.start >= first and wanted.step > 0:
            return slice(wanted.start - first, wanted.stop - first, wanted.step)
        raise NotLoaded(f"the messages before position {first} are not loaded, since nothing was said to read them")


class LastIds(dict[str, None]):
    """Ids, of which the earlier ones are known only by their digests."""

    def __init__(self, earlier: bytes) -> None:
        self.earlier = earlier

    def __contains__(self, name: object) -> bool:
        return super().__contains__(name) or (isinstance(name, str) and has_digest(self.earlier, name))


def digest(name: str) -> bytes:
    from hashlib import blake2b

    return blake2b(name.encode(errors="surrogatepass"), digest_size=_DIGEST_BYTES).digest()


def has_digest(digests: bytes, name: str) -> bool:
    """`digests` are joined end to end. Among a million, the chance of a wrong yes is under one in a trillion."""
    return bool(digests) and digest(name) in digests
