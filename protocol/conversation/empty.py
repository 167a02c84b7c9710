"""One empty dict for all conversations, since most never use their indexes, and each would take 64 bytes."""

from __future__ import annotations

from typing import Any, TypeVar

K = TypeVar("K")
V = TypeVar("V")


class _Empty(dict[Any, Any]):
    def __setitem__(self, key: object, value: object) -> None:
        raise TypeError("this dict is shared; add to it with `with_item`")


EMPTY: dict[Any, Any] = _Empty()


def with_item(items: dict[K, V], key: K, value: V) -> dict[K, V]:
    """The same dict with the item set, or a new one in place of `EMPTY`."""
    if type(items) is _Empty:
        return {key: value}
    items[key] = value
    return items
