"""The `state` that Python functions read and change during a turn."""

from __future__ import annotations

import threading
from typing import TYPE_CHECKING

import msgspec

from greenroom.protocol.conversation.state import Patch
from greenroom.protocol.data import JsonObject, clean_text, decode, parse, to_json
from greenroom.protocol.errors import UsageError
from greenroom.protocol.limits import MB, over

if TYPE_CHECKING:
    from greenroom.handlers.effect import TurnView

_first_use = threading.Lock()


class WorkingState(msgspec.Struct):
    """One dict, shared by the turn's functions. It is decoded on first use, and only changed keys are stored."""

    _values: JsonObject | None = None
    draft: Patch = {}
    """What the turn's script has written. Functions see it, but it is stored only if the script finishes."""

    def get(self, turn: TurnView) -> JsonObject:
        with _first_use:
            if self._values is None:
                self._values = {key: decode(text) for key, text in self.texts(turn).items()}
            return self._values

    def texts(self, turn: TurnView) -> dict[str, bytes]:
        """Each key's value as JSON, with the draft laid over what is stored."""
        return {key: text for key, text in (turn.state.values | self.draft).items() if text is not None}

    def write(self, key: str, text: bytes | None) -> None:
        """Put a key in the draft."""
        with _first_use:
            self.draft[key] = text
            if self._values is not None and text is None:
                self._values.pop(key, None)
            elif self._values is not None and text is not None:
                self._values[key] = decode(text)

    def save(self, turn: TurnView) -> None:
        """Record what has changed. If it cannot be stored, put the dict back as it was and raise."""
        if self._values is None:
            return
        stored = self.texts(turn)
        try:
            patch = _changes(self._values.copy(), stored, turn.options.limits.state_mb)
        except UsageError:
            self._values.clear()
            self._values.update((key, decode(text)) for key, text in stored.items())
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
