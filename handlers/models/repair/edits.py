"""The repairs that a conversation remembers. They change what a model sees, and never the stored messages."""

from __future__ import annotations

from dataclasses import dataclass

from greenroom.handlers.effect import Effect
from greenroom.handlers.models.backend import Backend
from greenroom.protocol.conversation.content import to_content
from greenroom.protocol.conversation.history import History
from greenroom.protocol.conversation.messages import Message
from greenroom.protocol.data import JsonObject

_REPAIRS = "repairs"
"""Where the private state keeps each model's edits. Another model may well take what this one refused."""
_LEFT_OUT = "[Left out: the provider refused this message.]"


@dataclass(frozen=True, slots=True)
class Edits:
    """Changes to messages, by their positions in the history."""

    reasoning: int = 0
    """The messages before this position lose their opaque fields, which hold signed and encrypted reasoning."""
    media: frozenset[int] = frozenset()
    left_out: frozenset[int] = frozenset()

    @staticmethod
    def of(effect: Effect) -> Edits:
        stored = effect.turn.state.private.get(_REPAIRS, {}).get(name_of(effect.options.llm))
        if stored is None:
            return Edits()
        return Edits(stored["reasoning"], frozenset(stored["media"]), frozenset(stored["left_out"]))

    def store(self, effect: Effect) -> None:
        turn = effect.turn
        stored = {"reasoning": self.reasoning, "media": sorted(self.media), "left_out": sorted(self.left_out)}
        turn.patch(True, {_REPAIRS: turn.state.private.get(_REPAIRS, {}) | {name_of(effect.options.llm): stored}})

    def apply(self, history: History, edited: History | None = None) -> History:
        """The history with these changes. `edited` is its beginning, if that has been done already."""
        edited = edited or history.emptied()
        for position in range(len(edited.messages), len(history.messages)):
            message = history.messages[position]
            body = self._edit(position, message.body)
            edited.append(message if body is message.body else Message(message.id, 0, body, message.marks))
        return edited

    def _edit(self, position: int, body: JsonObject) -> JsonObject:
        if position in self.left_out:
            return _left_out(body)
        if position in self.media and has_media(body):
            body = body | {"content": to_content([_as_text(part) for part in body["content"]])}
        if position < self.reasoning and has_opaque_fields(body):
            body = _without_native(body)
            if "tool_calls" in body:
                body["tool_calls"] = [_without_native(call) for call in body["tool_calls"]]
        return body


def edited_history(effect: Effect) -> History:
    """The conversation as the agent's model is to see it. Each message is edited once, not once for each prompt."""
    history, repairs = effect.turn.history, effect.turn.state.private.get(_REPAIRS)
    if repairs is None or (stored := repairs.get(name_of(effect.options.llm))) is None:
        return history
    begun = history.edited[1] if history.edited and history.edited[0] is stored else None
    history.edited = stored, Edits.of(effect).apply(history, begun)
    return history.edited[1]


def name_of(llm: Backend) -> str:
    """The model string. Functions have none, so they share what is remembered."""
    return str(getattr(llm, "name", ""))


def has_media(body: JsonObject) -> bool:
    return type(body["content"]) is not str


def has_opaque_fields(body: JsonObject) -> bool:
    return "native" in body or any("native" in call for call in body.get("tool_calls", ()))


def _without_native(holder: JsonObject) -> JsonObject:
    return {name: value for name, value in holder.items() if name != "native"}


def _as_text(part: JsonObject) -> str:
    return (
        str(part["text"]) if part["type"] == "text" else f"[The {part['type']} is left out: the provider refused it.]"
    )


def _left_out(body: JsonObject) -> JsonObject:
    """A note in the message's place, so that roles still alternate and each call still has its result."""
    note = {"role": body["role"], "content": _LEFT_OUT}
    if "tool_calls" in body:
        note["tool_calls"] = [{"id": call["id"], "name": call["name"], "arguments": {}} for call in body["tool_calls"]]
    elif "tool_call_id" in body:
        note["tool_call_id"] = body["tool_call_id"]
        note["content"] = f"{_LEFT_OUT} It held the result of this call, so do not take the call as undone."
    return note
