"""Passing all that people, models and tools said through a function, and leaving a recording's structure alone."""

from __future__ import annotations

from collections.abc import Callable
from functools import lru_cache

from msgspec.structs import replace

from greenroom.actors.features.replay.turns import RecordedChange, RecordedInput, RecordedTurn
from greenroom.actors.features.timeline.calls import RecordedCall
from greenroom.protocol.data import Json, JsonObject, clean_text
from greenroom.protocol.errors import UsageError

Redact = Callable[[str], str]

_STRUCTURE = {"id", "role", "type", "tool_call_id", "stop", "media_type", "data", "member", "function", "mode", "shown"}
"""The fields of messages and settings that hold nobody's words. `data` is an image's or a PDF's."""
_FREE_FORM = {"arguments", "context", "output", "native", "patches", "sends"}
"""Those that hold the application's own data, whose keys mean nothing to the runtime."""


class Redactor:
    def __init__(self, redact: Redact) -> None:
        self._redact = lru_cache(1024)(redact)  # A message occurs in its turn, its call and the next prompt.

    def text(self, text: str) -> str:
        result = self._redact(text)
        if not isinstance(result, str):
            raise UsageError(f"redact must return text; got {type(result).__name__}")
        return clean_text(result)

    def turn(self, turn: RecordedTurn) -> RecordedTurn:
        for given in (turn.input, *turn.joined):
            self._input(given)
        turn.reply, turn.output, turn.error = self._data(turn.reply), self._data(turn.output), self._error(turn.error)
        for change in filter(None, (turn.before, turn.added)):
            self._change(change)
        for call in turn.calls:
            self._call(call)
        for child in turn.children.values():
            self.turn(child)
        return turn

    def _data(self, value: Json) -> Json:
        """A number, such as a card's, becomes text if the function changes it."""
        if isinstance(value, dict):
            return {self.text(key): self._data(item) for key, item in value.items()}
        if isinstance(value, list):
            return [self._data(item) for item in value]
        if type(value) is int:
            return value if (text := self.text(str(value))) == str(value) else text
        return self.text(value) if isinstance(value, str) else value

    def _shaped(self, value: Json) -> Json:
        """Data whose form the runtime reads."""
        if isinstance(value, dict):
            return {name: self._field(name, item, value) for name, item in value.items()}
        if isinstance(value, list):
            return [self._shaped(item) for item in value]
        return self.text(value) if isinstance(value, str) else value

    def _field(self, name: str, value: Json, holder: JsonObject) -> Json:
        if name in _STRUCTURE or name == "overrides" or (name == "name" and "arguments" in holder):
            return value
        return self._data(value) if name in _FREE_FORM else self._shaped(value)

    def _error(self, error: Json) -> Json:
        return error and [error[0], self.text(error[1]), *error[2:]]

    def _input(self, given: RecordedInput) -> None:
        given.content = (self._data if "function" in given.settings else self._shaped)(given.content)
        given.settings = self._shaped(given.settings)

    def _change(self, change: RecordedChange) -> None:
        for message in change.messages:
            message.body, message.marks = self._shaped(message.body), self._shaped(message.marks)
        change.state = self._data(change.state)
        change.private = {key: self._shaped(value) for key, value in change.private.items()}

    def _call(self, call: RecordedCall) -> None:
        call.arguments, call.error = self._data(call.arguments), self._error(call.error)
        call.result = (self._data if call.kind == "handler" else self._shaped)(call.result)
        call.state = {self.text(key): [place, *self._data(value)] for key, (place, *value) in call.state.items()}
        if call.kind in ("agent", "signal"):  # An agent's name may be its user's.
            call.name = self.text(call.name)
        if call.prompt is not None:
            new = call.prompt["new"]
            new.update((name, self._shaped(new[name])) for name in ("system", "messages") if name in new)
        for asked in call.questions:
            said = {name: self._data(getattr(asked.decision, name)) for name in ("value", "reason", "by")}
            asked.payload, asked.decision = self._data(asked.payload), replace(asked.decision, **said)
