"""The `state` that Python functions read and change during a turn."""

from __future__ import annotations

import threading
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Protocol

import msgspec

from greenroom.handlers.state_changes import Changes, SharedState, author
from greenroom.protocol.conversation.state import Patch, State
from greenroom.protocol.data import JsonObject, clean_text, decode, parse, to_json
from greenroom.protocol.errors import UsageError
from greenroom.protocol.limits import MB, Limits, over

_first_use = threading.Lock()


class _Holder(Protocol):
    """The turn."""

    state: State

    @property
    def limits(self) -> Limits: ...

    def patch(self, private: bool, patch: Patch) -> None: ...


class WorkingState(msgspec.Struct):
    """One dict, shared by the turn's functions. It is decoded on first use, and only changed keys are stored."""

    _values: SharedState | None = None
    draft: Patch = {}
    """What the turn's script has written. Functions see it, but it is stored only if the script finishes."""

    def get(self, turn: _Holder) -> JsonObject:
        with _first_use:
            if self._values is None:
                self._values = SharedState((key, decode(text)) for key, text in self.texts(turn).items())
            return self._values

    def texts(self, turn: _Holder) -> dict[str, bytes]:
        """Each key's value as JSON, with the draft laid over what is stored."""
        return {key: text for key, text in (turn.state.values | self.draft).items() if text is not None}

    def write(self, key: str, text: bytes | None) -> None:
        """Put a key in the draft."""
        with _first_use:
            self.draft[key] = text
            if self._values is not None and text is None:
                dict.pop(self._values, key, None)
            elif self._values is not None and text is not None:
                dict.__setitem__(self._values, key, decode(text))

    def undo(self, changes: Changes) -> None:
        """Take back what a function has changed, because it will run again from its top."""
        if self._values is not None:
            self._values.undo(changes)

    def by_author(self, patch: Patch, otherwise: str) -> dict[str, Patch]:
        """A patch, split by the keys of the effects that made it. Whichever call ends first saves for them all."""
        parts: dict[str, Patch] = {}
        for key, text in patch.items():
            writer = None if self._values is None else self._values.take_writer(key)
            parts.setdefault(otherwise if writer is None else writer.effect_key, {})[key] = text
        return parts

    @contextmanager
    def keeping(self, changes: Changes) -> Iterator[None]:
        """What a function changes in here is not among its `changes`, even through references that it holds."""
        held = [] if self._values is None else self._values.keys_of(changes)
        self._pass_to(None, held)
        try:
            yield
        finally:
            self._pass_to(changes, held)

    def _pass_to(self, changes: Changes | None, keys: list[str]) -> None:
        author.set(changes)
        if self._values is not None:
            self._values.reach_for(keys)

    def save(self, turn: _Holder) -> None:
        """Record what has changed. If it cannot be stored, put the dict back as it was and raise."""
        if self._values is None:
            return
        stored = self.texts(turn)
        try:
            patch = _changes(dict(dict.items(self._values)), stored, turn.limits.state_mb)
        except UsageError:
            dict.clear(self._values)
            dict.update(self._values, ((key, decode(text)) for key, text in stored.items()))
            raise
        if patch:
            turn.patch(False, patch)
            for key in patch:
                self.draft.pop(key, None)


def _changes(values: JsonObject, stored: dict[str, bytes], limit_mb: float | None) -> Patch:
    patch: Patch = dict.fromkeys(stored.keys() - values.keys())
    size = 0
    for key, value in values.items():
        if not isinstance(key, str) or key != clean_text(key):
            raise UsageError(f"the keys of state must be text; got {key!r:.40}")
        text = to_json(value, f"state[{key!r}]")
        size += len(key) + len(text)
        if text != stored.get(key):
            try:
                parse(text)
            except ValueError as error:
                raise UsageError(f"state[{key!r}] cannot be stored as JSON: {error}") from None
            _check_keys(value, f"state[{key!r}]")
            patch[key] = text
    if patch and over(size, limit_mb, MB):
        raise UsageError(f"state would take {size} bytes, over Limits.state_mb={limit_mb}")
    return patch


def _check_keys(value: object, path: str) -> None:
    """JSON would turn the key 7 into "7", and the next turn would not find it."""
    if isinstance(value, dict):
        for key, item in value.items():
            if not isinstance(key, str):
                raise UsageError(f"the keys in {path} must be text; got {key!r:.40}")
            if isinstance(item, (dict, list)):
                _check_keys(item, f"{path}[{key!r}]")
    elif isinstance(value, list):
        for item in value:
            _check_keys(item, f"{path}[…]")
