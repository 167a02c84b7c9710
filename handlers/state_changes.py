"""Telling apart the changes that several calls make to one `state`, so that one call's can be undone."""

from __future__ import annotations

from collections.abc import Callable, Iterable
from contextvars import ContextVar
from typing import Any

_ABSENT: Any = object()


class Changes:
    """What one run of a function has done to `state`."""

    def __init__(self, effect_key: str) -> None:
        self.effect_key = effect_key
        self.stretches: list[tuple[Any, Any, Any]] = []
        """For each stretch of its use of a key: the key, the value before, and the value after."""


author: ContextVar[Changes | None] = ContextVar("greenroom.author", default=None)
"""Whose changes the running code makes. With none, they are never undone."""


class SharedState(dict[str, Any]):
    """A dict that notes who last reached for each key, and what the key held then."""

    def __init__(self, values: Iterable[tuple[str, Any]]) -> None:
        super().__init__(values)
        self._users: dict[Any, tuple[Changes, Any]] = {}
        self._writers: dict[Any, Changes] = {}

    def __reduce__(self) -> tuple[Any, ...]:
        return dict, (list(dict.items(self)),)

    def reach_for(self, keys: Iterable[Any]) -> None:
        """Changes to these keys are the running code's from now on."""
        changes = author.get()
        for key in keys:
            user, before = self._users.get(key, (None, None))
            if user is not changes:
                now = _snapshot(dict.get(self, key, _ABSENT))
                if user is not None:
                    user.stretches.append((key, before, now))
                    if before != now:
                        self._writers[key] = user
                if changes is None:
                    self._users.pop(key, None)
                else:
                    self._users[key] = changes, now

    def take_writer(self, key: Any) -> Changes | None:
        """Who made the latest change to a key that is now being stored."""
        earlier, (user, before) = self._writers.pop(key, None), self._users.get(key, (None, None))
        return user if user is not None and before != dict.get(self, key, _ABSENT) else earlier

    def keys_of(self, changes: Changes) -> list[Any]:
        """Those that it was the last to reach for."""
        return [key for key, (user, _) in list(self._users.items()) if user is changes]

    def undo(self, changes: Changes) -> None:
        for key in self.keys_of(changes):
            changes.stretches.append((key, self._users.pop(key)[1], _snapshot(dict.get(self, key, _ABSENT))))
        while changes.stretches:
            key, before, after = changes.stretches.pop()
            value = _undone(dict.get(self, key, _ABSENT), after, before)
            dict.pop(self, key, None) if value is _ABSENT else dict.__setitem__(self, key, value)
            if key in self._users:  # Its present user must not bring back what has just been undone.
                user, start = self._users[key]
                self._users[key] = user, _undone(start, after, before)
                user.stretches[:] = [
                    (name, _undone(old, after, before), _undone(new, after, before))
                    if name == key
                    else (name, old, new)
                    for name, old, new in user.stretches
                ]


def _noting(name: str, keys: Callable[..., Iterable[Any]]) -> None:
    method = getattr(dict, name)

    def noted(self: SharedState, *arguments: Any, **named: Any) -> Any:
        if name in ("update", "__ior__"):  # Their argument may be an iterator, which can be read only once.
            arguments, named = (dict(*arguments, **named),), {}
        self.reach_for(keys(self, *arguments))
        return method(self, *arguments, **named)

    setattr(SharedState, name, noted)


for _name in ("__getitem__", "__setitem__", "__delitem__", "get", "pop", "setdefault"):
    _noting(_name, lambda _state, key, *_: (key,))
for _name in ("clear", "copy", "items", "popitem", "values"):
    _noting(_name, list)
for _name in ("update", "__ior__"):
    _noting(_name, lambda _state, added: added)


def _snapshot(value: Any) -> Any:
    if isinstance(value, dict):
        return {key: _snapshot(item) for key, item in list(value.items())}
    return [_snapshot(item) for item in value] if isinstance(value, list) else value


def _undone(now: Any, after: Any, before: Any) -> Any:
    """`now`, without the change from `before` to `after`. What others have done since stays, in the same objects."""
    if after == before:
        return now
    if isinstance(now, dict) and isinstance(after, dict) and (before is _ABSENT or isinstance(before, dict)):
        old = {} if before is _ABSENT else before
        for key in {**old, **after}:
            value = _undone(now.get(key, _ABSENT), after.get(key, _ABSENT), old.get(key, _ABSENT))
            now.pop(key, None) if value is _ABSENT else now.__setitem__(key, value)
        return before if before is _ABSENT and not now else now
    if isinstance(now, list) and isinstance(after, list) and (before is _ABSENT or isinstance(before, list)):
        kept = [] if before is _ABSENT else before
        if now == after:
            now[:] = _snapshot(kept)
        elif after[: len(kept)] == kept:
            for item in after[len(kept) :]:
                if item in now[len(kept) :]:
                    del now[now.index(item, len(kept))]
        return before if before is _ABSENT and not now else now
    return _snapshot(before) if now == after else now
