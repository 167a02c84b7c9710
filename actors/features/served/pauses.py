"""The tool calls that a paused turn has not finished, which its earlier events announced."""

from __future__ import annotations

from typing import NamedTuple

from greenroom.actors.journal.conversation import Conversation
from greenroom.actors.journal.questions import noted
from greenroom.handlers.tools.call import CALL
from greenroom.protocol.usage import Usage


class OpenCall(NamedTuple):
    id: str
    """As in its `tool_start` event."""
    place: str | None
    """Its place in a model's reply, unless code or a script made it."""
    questions: list[str]
    """It includes the id of each question that the call has asked."""


class Progress(NamedTuple):
    """How far the open turn has come."""

    turn: str | None = None
    calls: tuple[OpenCall, ...] = ()
    usage: Usage = Usage()


def place_of(message_id: str, index: int) -> str:
    """An id for a call that is known while its arguments still arrive, as the runtime's own is not."""
    return f"{message_id}-{index}"


def progress(conversation: Conversation) -> Progress:
    if (turn := conversation.turn) is None:
        return Progress()
    places = {
        call["id"]: place_of(message.id, index)
        for message in conversation.history.messages[turn.start_length :]
        for index, call in enumerate(message.body.get("tool_calls", ()))
    }
    calls = tuple(
        OpenCall(f"{turn.request.id}.{key}", places.get(notes[CALL][1]), noted([notes]))
        for key, notes in turn.notes.items()
        if CALL in notes and key not in turn.results
    )
    return Progress(turn.request.id, calls, Usage.of(turn.usage))
