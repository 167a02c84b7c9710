"""A graph's state: how patches are merged into it, and how a user's function sees it."""

from __future__ import annotations

import operator
from collections.abc import Callable, Iterator, Mapping
from copy import deepcopy
from functools import partial
from itertools import chain
from typing import Any

from greenroom.handlers.concurrency.calling import call, is_async
from greenroom.handlers.concurrency.threads import Threads
from greenroom.handlers.features.graphs.messages import add_messages, identified, merge_messages
from greenroom.protocol.data import JsonObject
from greenroom.protocol.errors import Error, NodeError, UsageError, describe

Reducer = Callable[[Any, Any], Any]
Write = tuple[str, Any]
"""A node's name, and the value that it gave for a key."""

_IMMUTABLE = frozenset((str, int, float, bool, type(None)))
_HARMLESS = (operator.add, operator.or_, max, min)
"""Reducers that neither block nor change their arguments, so they need no thread and no copies."""


def isolate(value: Any) -> Any:
    """A deep copy. It is quick for JSON data, which is all that state holds unless a reducer makes something else."""
    kind = type(value)
    if kind in _IMMUTABLE:
        return value
    if kind is dict:
        return value.copy() if _is_flat(value.values()) else {key: isolate(item) for key, item in value.items()}
    if kind is list:
        return value.copy() if _is_flat(value) else [isolate(item) for item in value]
    return deepcopy(value)


def _is_flat(items: Any) -> bool:
    return _IMMUTABLE.issuperset(map(type, items))


class StateView(dict[str, Any]):
    """The state as a user's function gets it. A value is copied when it is first read, so unread keys cost nothing."""

    __slots__ = ("_shared",)

    def __init__(self, values: JsonObject) -> None:
        super().__init__(values)
        self._shared = values

    def __getitem__(self, key: str) -> Any:
        value = super().__getitem__(key)
        if type(value) not in _IMMUTABLE and value is self._shared.get(key):
            value = self[key] = isolate(value)
        return value

    def __iter__(self) -> Iterator[str]:
        # With this overridden, `dict(view)`, `**view`, `|` and `copy` all read through `__getitem__`.
        return super().__iter__()

    def __reduce__(self) -> tuple[Any, ...]:
        return dict, (self.copy(),)

    def get(self, key: str, default: Any = None, /) -> Any:
        return self[key] if key in self else default  # noqa: SIM401

    def setdefault(self, key: str, default: Any = None, /) -> Any:
        super().setdefault(key, default)
        return self[key]

    def pop(self, key: str, /, *default: Any) -> Any:
        self.get(key)
        return super().pop(key, *default)

    def popitem(self) -> tuple[str, Any]:
        key, value = super().popitem()
        return key, isolate(value)

    def values(self) -> Any:
        self.update(self.copy())
        return super().values()

    def items(self) -> Any:
        self.update(self.copy())
        return super().items()


class GraphState:
    """The values after the steps merged so far. They may be the journal's own, so only copies are handed out."""

    def __init__(self, values: JsonObject, reducers: Mapping[str, Reducer], source: str) -> None:
        """`source` is what the ids of the first messages are made from."""
        self.values = {
            key: merge_messages([], identified(value, source)) if reducers.get(key) is add_messages else value
            for key, value in values.items()
        }
        self._reducers = reducers
        self._reduced: set[str] = set()
        """The keys whose values came from a user's reducer, which may change them in place."""
        self._message_ids: dict[str, set[Any]] = {}
        """Every id that each list of messages has held, so that appending needs no search."""

    async def merge(self, writes: Mapping[str, list[Write]], threads: Threads) -> None:
        """Take in one step's writes, by key."""
        values = self.values.copy()
        for key, written in writes.items():
            if key in self._reducers:
                values[key] = await self._reduce(key, written, threads)
            elif len(written) == 1:
                values[key] = written[0][1]
            else:
                raise NodeError(
                    f"the nodes {written[0][0]!r} and {written[1][0]!r} both wrote {key!r} in one step, "
                    "and the graph has no reducer for that key"
                )
        self.values = values

    async def _reduce(self, key: str, written: list[Write], threads: Threads) -> Any:
        reducer = self._reducers[key]
        if reducer is add_messages:
            return self._add_messages(key, [message for _, value in written for message in value])
        value, written = (self.values[key], written) if key in self.values else (written[0][1], written[1:])
        if not written:
            return value
        if reducer is operator.add and type(value) is list and all(type(new) is list for _, new in written):
            return [*value, *chain.from_iterable(new for _, new in written)]  # One pass, however wide the fan-out.
        if reducer in _HARMLESS:
            return _fold(reducer, key, value, written)
        if key not in self._reduced:
            self._reduced.add(key)
            value = isolate(value)
        written = [(node, isolate(new)) for node, new in written]
        if is_async(reducer):
            return await call(partial(_fold_async, reducer, key, value, written), None)
        return await call(partial(_fold, reducer, key, value, written), threads)

    def _add_messages(self, key: str, changes: list[JsonObject]) -> list[JsonObject]:
        messages = self.values.get(key, [])
        if key not in self._message_ids:
            self._message_ids[key] = {message["id"] for message in messages}
        ids = self._message_ids[key]
        expected = len(ids) + len(changes)
        ids.update(message["id"] for message in changes if "remove" not in message)
        return [*messages, *changes] if len(ids) == expected else merge_messages(messages, changes)


def _fold(reducer: Reducer, key: str, value: Any, written: list[Write]) -> Any:
    for node, new in written:
        try:
            value = reducer(value, new)
        except BaseException as error:
            raise _failure(key, node, error) from error
    return value


async def _fold_async(reducer: Reducer, key: str, value: Any, written: list[Write]) -> Any:
    for node, new in written:
        try:
            value = await reducer(value, new)
        except BaseException as error:
            raise _failure(key, node, error) from error
    return value


def _failure(key: str, node: str, error: BaseException) -> NodeError:
    return NodeError(f"the reducer of {key!r} failed on the patch of the node {node!r}: {explain(error)}")


def explain(error: BaseException) -> str:
    """For a `NodeError`, which is stored. Of the application's own exception that holds only the type."""
    if not isinstance(error, Error):
        return type(error).__name__
    return describe(error, kind=type(error) not in (UsageError, NodeError))
