"""What the journal knows of a turn: waiting, open, or ended."""

from __future__ import annotations

from collections.abc import Sequence
from operator import attrgetter
from typing import Any, Literal

import msgspec

from greenroom.handlers.effect import Held
from greenroom.protocol.conversation.messages import Message
from greenroom.protocol.conversation.state import Version
from greenroom.protocol.data import Json, JsonObject
from greenroom.protocol.usage import ModelCall

Mode = Literal["steer", "follow_up", "wait"]
Status = Literal["done", "failed", "cancelled"]

CANCELLED = "cancelled"
"""The key of a note on the whole turn. A cancel that takes several writes leaves it, so that a crash cannot undo it."""


class Request(msgspec.Struct):
    """Something for an agent to do. Its id is also its turn's, and its message's."""

    id: str
    time: int
    """When it was accepted, in milliseconds."""
    input: Json
    """A chat's content, or another function's arguments."""
    function: str = "chat"
    mode: Mode | None = None
    """`steer` and `follow_up` join the open turn. `wait` is for all that is not a user's chat: it stands behind a
    paused turn, and once it is paused itself, no new message ends it."""
    key: str | None = None
    """Unless this is a chat, it starts with the function's name, so that each function has keys of its own."""
    context: Json = None
    window: int | None = None
    root: str | None = None
    """The agent that this is being done for, which takes the answers to its questions."""
    sender: bytes | None = None
    """The runtime that its caller waits in, which is to run it. One that never stood in the queue names none."""
    discreet: bool = False
    """Its caller may not know the application's exceptions, so from now on, nor may the models and scripts."""
    number: int = 0
    """Its place among all of the conversation's requests."""

    def settings(self) -> JsonObject | None:
        """The optional fields that are set."""
        values = _optional_fields(self)
        if values == _UNSET:
            return None
        return {name: value for name, value, unset in zip(_OPTIONAL, values, _UNSET, strict=True) if value != unset}

    def message(self) -> Message:
        return Message(self.id, self.time / 1000, {"role": "user", "content": self.input})


_OPTIONAL = ("function", "mode", "key", "context", "window", "root", "sender", "discreet")
_optional_fields = attrgetter(*_OPTIONAL)
_UNSET = _optional_fields(Request("", 0, None))


class Failure(msgspec.Struct):
    """An effect's result, when it was an error."""

    kind: str
    message: str


class TurnLog(msgspec.Struct):
    """The open turn: all that replaying it needs."""

    request: Request
    script: bytes
    """The digest of the script that it began on."""
    window: int | None
    start_length: int
    start_state: Version
    steps: dict[str, list[Sequence[Any]]] = {}
    """For each script of the turn, by scope, the time and inputs of each step."""
    checkpoints: dict[str, JsonObject] = {}
    """What to add to a script's start, if its steps begin at a checkpoint."""
    results: dict[str, Json | Message | Held | Failure] = {}
    notes: dict[str, JsonObject] = {}
    staged: dict[str, Message] = {}
    """Messages that the script can append, by id."""
    calls: dict[str, JsonObject] = {}
    usage: list[ModelCall] = []
    joined: list[Request] = []
    questions: list[str] | None = None
    """What it waits for, while it is paused."""
    recoveries: int = 0

    def message(self, key: str) -> Message:
        """A staged message, by the short form of its id that records use."""
        if type(result := self.results.get(key)) is Message:  # This spares spelling out its id.
            return result
        if not key:
            return self.staged[self.request.id]
        return self.staged[key if key in self.staged else f"{self.request.id}.{key}"]

    def key_of(self, message_id: str) -> str:
        return message_id.removeprefix(self.request.id).removeprefix(".")


class Ended(msgspec.Struct, gc=False):
    """How a turn ended, kept so that a repeated key, or a caller in another process, gets the same answer."""

    turn: str
    status: Status
    timestamp: float
    message: Message | None = None
    output: Json = None
    """What the script returned, or for a failed turn, the kind and message of its error."""
    usage: tuple[ModelCall, ...] = ()
