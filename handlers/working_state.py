"""The `state` that Python functions read and change during a turn."""

from __future__ import annotations

import threading
from typing import TYPE_CHECKING

from greenroom.protocol.data import JsonObject, clean_text, decode, parse, to_json
from greenroom.protocol.errors import UsageError
from greenroom.protocol.limits import MB, over
from greenroom.protocol.state import Patch

if TYPE_CHECKING:
    from greenroom.handlers.effect import TurnView

_first_use = threading.Lock()


class WorkingState:
    """One dict, shared by the turn's functions. It is decoded on first use, and only changed keys are stored."""

    __slots__ = ("_values",)

    def __init__(self) -> None:
        self._values: JsonObject | None = None

    def get(self, turn: TurnView) -> JsonObject:
        with _first_use:
            if self._values is None:
                self._values = {key: decode(text) for key, text in turn.state.values.copy().items()}
            return self._values

    def save(self, turn: TurnView) -> None:
        """Record what has changed. If it cannot be stored, put the dict back as it was and raise."""
        if self._values is None:
            return
        stored = turn.state.values
        try:
            patch = _changes(self._values.copy(), stored, turn.options.limits.state_mb)
        except UsageError:
            self._values.clear()
            self._values.update((key, decode(text)) for key, text in stored.items())
            raise
        if patch:
            turn.patch(False, patch)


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
            patch[key] = text
    if patch and over(size, limit_mb, MB):
        raise UsageError(f"state would take {size} bytes, over Limits.state_mb={limit_mb}")
    return patch
