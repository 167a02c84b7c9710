"""Results that still have the user's code to run: iterators, and objects with serialisers of their own."""

from __future__ import annotations

import copy
import dataclasses
import inspect
from collections import deque
from collections.abc import Awaitable, Callable, Iterable, Iterator, MappingView
from functools import partial
from typing import Any, TypeVar

from greenroom.handlers.concurrency.calling import Overdue, call
from greenroom.handlers.effect import Effect
from greenroom.protocol.data import MAX_DEPTH
from greenroom.protocol.errors import ToolError, UsageError
from greenroom.protocol.limits import MB, over

T = TypeVar("T")

MAX_ITEMS = 1_000_000
"""The most that the iterators of one result may give."""

_SCALARS = frozenset((str, int, float, bool, type(None)))
_SMALL = 2_000


def reading_result(effect: Effect, function: Callable[[], Any], *, on_loop: bool) -> Callable[[], Any]:
    """The function, with the iterators in its result read into lists before it counts as finished.

    So a generator's body runs on a thread, within the function's timeout, and what it raises is the function's error.
    """
    return partial(_read_later if on_loop else _read_now, effect, function)


async def _read_later(effect: Effect, function: Callable[[], Awaitable[object]]) -> object:
    value = await function()
    return value if _is_small_data(value) else await call(partial(_Reader(effect).read, value), effect.turn.threads)


def _read_now(effect: Effect, function: Callable[[], Any]) -> object:
    value = function()
    return _read_later(effect, lambda: value) if inspect.iscoroutine(value) else _Reader(effect).read(value)


async def serialised(effect: Effect, serialise: Callable[[], T], value: object, timeout: float | None) -> T:
    """Call `serialise`, on a thread if the value is large or may run the user's code. Raises `UsageError`."""
    if _is_small_data(value):
        return serialise()
    try:
        result: T = await call(serialise, effect.turn.threads, timeout)
    except Overdue:
        raise UsageError(f"its result was not turned into JSON within {timeout} s") from None
    return result


def _is_small_data(value: object) -> bool:
    seen: list[Any] = [value]
    for item in seen:
        if type(item) not in _SCALARS:
            if type(item) not in (dict, list, tuple) or len(seen) + len(item) > _SMALL:
                return False
            seen += item.values() if type(item) is dict else item
    return True


class _Reader:
    """Walks one result. What holds no iterator is given back as the same object."""

    def __init__(self, effect: Effect) -> None:
        self._effect = effect
        self._size = self._items = 0
        """The size is the least that the result would take as JSON."""
        self._ancestors: set[int] = set()

    def read(self, value: Any) -> Any:
        self._size += len(value) if isinstance(value, str | bytes) else 1
        if over(self._size, limit := self._effect.options.limits.message_mb, MB):
            raise ToolError(f"The function ran, but its result is over Limits.message_mb={limit}.")
        if type(value) in _SCALARS or id(value) in self._ancestors or len(self._ancestors) > MAX_DEPTH:
            return value  # The serialiser names a circle, or nesting that is too deep.
        self._ancestors.add(id(value))
        try:
            return self._read_inside(value)
        finally:
            self._ancestors.remove(id(value))

    def _read_inside(self, value: Any) -> Any:
        if isinstance(value, dict):
            return {**value, **changed} if (changed := self._changes(value.items())) else value
        if isinstance(value, list | tuple | deque):
            changed = self._changes(enumerate(value))
            return [changed.get(index, item) for index, item in enumerate(value)] if changed else value
        if isinstance(value, Iterator | MappingView | range):
            return self._drain(value)
        if dataclasses.is_dataclass(value) and not isinstance(value, type):
            fields = ((field.name, getattr(value, field.name, None)) for field in dataclasses.fields(value))
            if changed := self._changes(fields):
                value = copy.copy(value)
                for name, item in changed.items():
                    object.__setattr__(value, name, item)
        return value

    def _changes(self, members: Iterable[tuple[Any, Any]]) -> dict[Any, Any]:
        changed = {}
        for key, item in members:
            if (read := self.read(item)) is not item:
                changed[key] = read
        return changed

    def _drain(self, lazy: Any) -> list[Any]:
        items = []
        try:
            for item in lazy:
                self._items += 1
                if self._items > MAX_ITEMS:
                    raise ToolError(f"The function ran, but its result has more than {MAX_ITEMS:,} items.")
                if not self._effect.active:
                    raise ToolError("Nobody waits for the result.")
                items.append(self.read(item))
        finally:
            if inspect.isgenerator(lazy):
                lazy.close()
        return items
