"""What the journal knows of a turn: waiting, open, or ended."""

from __future__ import annotations

from collections.abc import Collection, Sequence
from operator import attrgetter
from typing import Any, Literal

import msgspec

from greenroom.handlers.effect import Held
from greenroom.protocol.conversation.messages import Message
from greenroom.protocol.conversation.state import Patch, Version
from greenroom.protocol.data import Json, JsonObject
from greenroom.protocol.usage import ModelCall

Mode = Literal["steer", "follow_up", "wait"]
EndStatus = Literal["done", "failed", "cancelled"]
Step = tuple[int, list[Any]]
"""When a script was fed, and what: effect numbers, and the ids of joining requests."""
JsonOrDigest = str | bytes
"""Some JSON, or its digest."""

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
    is_late: bool = False
    """Whether it had to wait for another process, so that its place in the journal does not show when it was sent."""
    marks: JsonObject | None = None
    """Those of its message."""
    again: JsonObject | None = None
    """Set if it repeats an earlier turn, and so has a `Playback`. With `after`, it goes on from that message, and with
    `continues`, it adds no message of its own first."""
    number: int = 0
    """Its place among all of the conversation's requests."""
    overrides: JsonObject | None = None
    """Settings for this turn alone."""
    admitted: Json = None
    """Its input as turn middleware has let it through, once that has happened."""

    @property
    def origin(self) -> str:
        """The id of the request that it repeats, or else its own."""
        return str((self.again or {}).get("of", self.id))

    @property
    def final_input(self) -> Json:
        return self.input if self.admitted is None else self.admitted

    def settings(self) -> JsonObject | None:
        """The optional fields that are set."""
        values = _optional_fields(self)
        if values == _UNSET:
            return None
        return {name: value for name, value, unset in zip(_OPTIONAL, values, _UNSET, strict=True) if value != unset}

    @classmethod
    def of(cls, request_id: str, time: int, given: Json, settings: JsonObject | None) -> Request:
        """The reverse of `settings`. Format 1 has one setting that no longer means anything."""
        if settings is None:
            return cls(request_id, time, given)
        return cls(request_id, time, given, **{name: settings[name] for name in settings.keys() - {"discreet"}})

    def message(self) -> Message:
        return Message(self.id, self.time / 1000, {"role": "user", "content": self.final_input}, self.marks)


_OPTIONAL = ("function", "mode", "key", "context", "window", "overrides", "root", "sender", "again", "is_late", "marks")
_optional_fields = attrgetter(*_OPTIONAL)
_UNSET = _optional_fields(Request("", 0, None))


class Failure(msgspec.Struct):
    """An effect's result, when it was an error."""

    kind: str
    message: str


class Checkpoint(msgspec.Struct):
    """A place from which a script can start again."""

    step: int
    """The place, among the script's steps, of the one that made it."""
    number: int
    value: Json
    length: int
    """How many messages the history had."""


class Attempt(msgspec.Struct):
    """One prompt that an effect sent to a model."""

    frame: list[JsonOrDigest] | None
    pieces: list[Any] | None
    reply: JsonObject | None = None
    error: list[Any] | None = None


class TurnLog(msgspec.Struct):
    """One turn: all that replaying it, or drawing its timeline, needs."""

    request: Request
    script: bytes
    """The digest of the script that it began on."""
    window: int | None
    start_length: int
    start_state: Version
    frame: list[JsonOrDigest] | None = None
    """That of the last prompt before it."""
    steps: dict[str, list[Sequence[Any]]] = {}
    """For each script of the turn, by scope: each step's time, its inputs, and the last effect that it asked for."""
    checkpoints: dict[str, list[Checkpoint]] = {}
    last_effects: dict[str, int] = {}
    """By scope, the highest number that an effect has had."""
    effect_count: int = 0
    results: dict[str, Json | Message | Held | Failure] = {}
    result_times: dict[str, int] = {}
    notes: dict[str, JsonObject] = {}
    staged: dict[str, Message] = {}
    """Messages that the script can append, by id."""
    calls: dict[str, JsonObject] = {}
    usage: list[ModelCall] = []
    spenders: list[str | None] = []
    """For each item of `usage`, the key of the effect that it is counted under."""
    attempts: dict[str, list[Attempt]] = {}
    texts: dict[bytes, Any] = {}
    patches: list[tuple[str, Patch]] = []
    """What functions did to `state`, each with its effect's key."""
    joined: list[Request] = []
    note_names: set[str] = set()
    questions: Collection[str] | None = None
    """What it waits for, while it is paused."""
    last_questions: dict[str, None] | None = None
    """Those of its latest pause, whether or not it has gone on since."""
    accepted_before_pause: int = 0
    """The number of the last request that came before its latest pause."""
    recoveries: int = 0

    @property
    def continues(self) -> bool:
        return self.request.again is not None and "continues" in self.request.again

    def usual_attempt(self) -> Attempt:
        """What a model call was sent if no record says otherwise: the history up to the turn's own message."""
        return Attempt(self.frame, [[0, self.start_length + 1]])

    def steps_to_replay(self, scope: str) -> list[Step]:
        """The last one first. A script that starts again from a checkpoint has seen the inputs of that step."""
        if scope not in self.steps:
            return []
        if scope not in self.checkpoints:
            return [(step[0], step[1]) for step in reversed(self.steps[scope])]
        first, *later = self.steps[scope][self.checkpoints[scope][-1].step :]
        return [*((step[0], step[1]) for step in reversed(later)), (first[0], [])]

    def start_of(self, scope: str, start: JsonObject) -> JsonObject:
        """A script's first input, with its last checkpoint if it has made any."""
        if scope not in self.checkpoints:
            return start
        last = self.checkpoints[scope][-1]
        return start | {"resumed": last.value, "number": last.number, "length": last.length}

    def message(self, key: str) -> Message:
        """A staged message, by the short form of its id that records use."""
        return self.staged.get(key or self.request.id) or self.staged[f"{self.request.id}.{key}"]

    def key_of(self, message_id: str) -> str:
        return message_id.removeprefix(self.request.id).removeprefix(".")


class Ended(msgspec.Struct, gc=False):
    """How a turn ended, kept so that a repeated key, or a caller in another process, gets the same answer."""

    turn: str
    status: EndStatus
    timestamp: float
    message: Message | None = None
    output: Json = None
    """What the script returned, or for a failed turn, the kind and message of its error."""
    usage: tuple[ModelCall, ...] = ()
    overrides: JsonObject | None = None
    validated: tuple[Any] | None = None
    """The reply's typed output, if this process has made it for a request with a key. It is never stored."""
