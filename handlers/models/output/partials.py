"""`partial` events: a typed answer while it streams."""

from __future__ import annotations

from typing import Any

from greenroom.handlers.models.draft import Recipient
from greenroom.handlers.models.output import Output
from greenroom.handlers.models.output.finding import find_start
from greenroom.handlers.schema.previews import Previews
from greenroom.protocol.data import load_serialiser
from greenroom.protocol.events import Chunk, Event, Partial, Retry
from greenroom.protocol.usage import ModelCall

_GROWTH = 50
"""The text is read again once it has grown by a fiftieth, so all the readings cost fifty times the last at most."""
_MOST_CHARS = 500_000
"""Reading happens on the loop, so a longer answer gets no more events."""


class Partials:
    """An audience that follows chunks with the value so far. Whatever holds chunks back thereby holds these too."""

    def __init__(self, audience: Recipient, output: Output) -> None:
        self._audience, self._output = audience, output
        self.pace = audience.pace
        self._begin()

    def _begin(self) -> None:
        self._pieces: list[str] = []
        self._size = self._read_at = 0
        self._last: tuple[Any, ...] = ()
        self._previews = Previews()

    @property
    def listening(self) -> bool:
        return self._audience.listening

    def spend(self, call: ModelCall) -> None:
        self._audience.spend(call)

    def emit(self, kind: type[Event], *fields: Any) -> None:
        self._audience.emit(kind, *fields)
        if kind is Retry:
            self._begin()
        elif kind is Chunk and self._size <= _MOST_CHARS:
            self._pieces.append(fields[1])
            self._size += len(fields[1])
            if (self._size - self._read_at) * _GROWTH >= self._size <= _MOST_CHARS:
                self._read(fields[0])

    def _read(self, message_id: str) -> None:
        text = "".join(self._pieces)
        self._pieces, self._read_at = [text], self._size
        if (start := find_start(text, self._output.openings + "{")) is None:
            return
        if text[-1].isdigit():  # The start of a number is another number.
            text = text.rstrip("0123456789+-.eE")
        try:
            data = load_serialiser().from_json(text[start:], allow_partial="trailing-strings", allow_inf_nan=False)
            value = (self._output.read_partial(data, self._previews),)
            if value == self._last:
                return
        except Exception:  # A preview must never fail the turn. The whole answer is checked when it has come.
            return
        self._last = value
        self._audience.emit(Partial, message_id, *value)
