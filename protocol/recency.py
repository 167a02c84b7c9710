"""Keeping only the most recently used of something that is costly to hold. Workers import it too."""

from __future__ import annotations

from collections import OrderedDict
from collections.abc import Callable
from typing import Generic, TypeVar

T = TypeVar("T")


class Recency(Generic[T]):
    """Past `capacity`, the item that has gone unused longest is taken out and given to `evict`."""

    def __init__(self, capacity: int, evict: Callable[[T], object]) -> None:
        self.capacity = capacity
        self._evict = evict
        self._items: OrderedDict[T, None] = OrderedDict()

    def __len__(self) -> int:
        return len(self._items)

    def use(self, item: T) -> None:
        if item in self._items:
            return self._items.move_to_end(item)
        self._items[item] = None
        if len(self._items) > self.capacity:
            self.evict_oldest()

    def evict_oldest(self) -> None:
        self._evict(self._items.popitem(last=False)[0])

    def discard(self, item: T) -> None:
        self._items.pop(item, None)
