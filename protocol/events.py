"""What subscribers and streams receive."""

from __future__ import annotations

from typing import Any, ClassVar, Literal

from greenroom.protocol.data import Json, JsonObject, Record
from greenroom.protocol.replies import AgentState, Reply


class Event(Record, frozen=True, tag_field="type"):
    """Something that happened in a turn. `seq` only rises for one agent, across restarts too.

    Users know `AnyEvent`, in `feature_events.py`, so a new class of event joins that union.
    """

    type: ClassVar[str]
    agent: str
    turn: str
    seq: int


class StatusEvent(Event, frozen=True, tag="status"):
    """The agent began or stopped working."""

    type: ClassVar[Literal["status"]] = "status"
    state: AgentState


class Chunk(Event, frozen=True, tag="chunk"):
    """A piece of the text of the message `id`."""

    type: ClassVar[Literal["chunk"]] = "chunk"
    id: str
    delta: str


class Thinking(Event, frozen=True, tag="thinking"):
    """A piece of the model's reasoning for the message `id`."""

    type: ClassVar[Literal["thinking"]] = "thinking"
    id: str
    delta: str


class Partial(Event, frozen=True, tag="partial"):
    """The typed answer in the message `id`, as far as it has come. The application's validators have not seen it."""

    type: ClassVar[Literal["partial"]] = "partial"
    id: str
    output: Any


class ToolDelta(Event, frozen=True, tag="tool_delta"):
    """A piece of the arguments, as JSON text, of the call numbered `index` in the message `id`."""

    type: ClassVar[Literal["tool_delta"]] = "tool_delta"
    id: str
    index: int
    name: str
    delta: str


class Retry(Event, frozen=True, tag="retry"):
    """Discard all that has come of the message `id`: the model starts it again."""

    type: ClassVar[Literal["retry"]] = "retry"
    id: str
    reason: str


class Repaired(Event, frozen=True, tag="repaired"):
    """The provider refused a prompt, for `reason`, and took it after this change, which later prompts keep.

    `positions` are those in the history of the messages that changed.
    """

    type: ClassVar[Literal["repaired"]] = "repaired"
    action: Literal["drop_reasoning", "replace_media", "leave_out", "compact"]
    positions: list[int]
    reason: str


class Compacted(Event, frozen=True, tag="compacted"):
    """From here on, prompts hold the messages before `position` in the history in a shorter form."""

    type: ClassVar[Literal["compacted"]] = "compacted"
    position: int


class MessageEvent(Event, frozen=True, tag="message"):
    """A message joined the history between the turn's input and its reply."""

    type: ClassVar[Literal["message"]] = "message"
    message: JsonObject


class ToolStart(Event, frozen=True, tag="tool_start"):
    """A tool was asked for. `id` is the runtime's own id for the call."""

    type: ClassVar[Literal["tool_start"]] = "tool_start"
    id: str
    name: str
    arguments: Json
    edited: bool = False
    """True if this repeats the call's first event, with the arguments that its approver gave."""


class ToolUpdate(Event, frozen=True, tag="tool_update"):
    """A running tool reported progress."""

    type: ClassVar[Literal["tool_update"]] = "tool_update"
    id: str
    name: str
    update: Json


class ToolEnd(Event, frozen=True, tag="tool_end"):
    """A call has its result. `content` is the text that the model sees; `details` never reach the model."""

    type: ClassVar[Literal["tool_end"]] = "tool_end"
    id: str
    name: str
    content: str
    is_error: bool = False
    details: Json = None


class Done(Event, frozen=True, tag="done"):
    """The turn finished, paused or was cancelled; `reply.status` says which."""

    type: ClassVar[Literal["done"]] = "done"
    reply: Reply


class Failed(Event, frozen=True, tag="failed"):
    """The turn failed. `error` is the name of a `greenroom.Error` class."""

    type: ClassVar[Literal["failed"]] = "failed"
    error: str
    message: str


class Lagged(Event, frozen=True, tag="lagged"):
    """This subscriber fell behind and lost `missed` events, the last of them numbered `seq`."""

    type: ClassVar[Literal["lagged"]] = "lagged"
    missed: int
