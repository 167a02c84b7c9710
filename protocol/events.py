"""What subscribers and streams receive."""

from __future__ import annotations

from typing import ClassVar, Literal

from greenroom.protocol.data import Json, JsonObject, Record
from greenroom.protocol.replies import AgentState, Reply


class Event(Record, frozen=True, tag_field="type"):
    """Something that happened in a turn. `seq` only rises for one agent, across restarts too."""

    type: ClassVar[str]
    agent: str
    turn: str
    seq: int


class StatusEvent(Event, frozen=True, tag="status"):
    """The agent began or stopped working."""

    type: ClassVar[str] = "status"
    state: AgentState


class Chunk(Event, frozen=True, tag="chunk"):
    """A piece of the text of the message `id`."""

    type: ClassVar[str] = "chunk"
    id: str
    delta: str


class Thinking(Event, frozen=True, tag="thinking"):
    """A piece of the model's reasoning for the message `id`."""

    type: ClassVar[str] = "thinking"
    id: str
    delta: str


class Retry(Event, frozen=True, tag="retry"):
    """Discard the chunks and thinking of the message `id` so far: the model starts it again."""

    type: ClassVar[str] = "retry"
    id: str
    reason: str


class Repaired(Event, frozen=True, tag="repaired"):
    """The provider refused a prompt, for `reason`, and took it after this change, which later prompts keep.

    `positions` are those in the history of the messages that changed.
    """

    type: ClassVar[str] = "repaired"
    action: Literal["drop_reasoning", "replace_media", "leave_out", "compact"]
    positions: list[int]
    reason: str


class Compacted(Event, frozen=True, tag="compacted"):
    """Prompts now hold a summary in place of the messages before `position` in the history."""

    type: ClassVar[str] = "compacted"
    position: int


class MessageEvent(Event, frozen=True, tag="message"):
    """A message joined the history between the turn's input and its reply."""

    type: ClassVar[str] = "message"
    message: JsonObject


class ToolStart(Event, frozen=True, tag="tool_start"):
    """A tool was asked for. `id` is the runtime's own id for the call."""

    type: ClassVar[str] = "tool_start"
    id: str
    name: str
    arguments: Json
    edited: bool = False
    """True if this repeats the call's first event, with the arguments that its approver gave."""


class ToolUpdate(Event, frozen=True, tag="tool_update"):
    """A running tool reported progress."""

    type: ClassVar[str] = "tool_update"
    id: str
    name: str
    update: Json


class ToolEnd(Event, frozen=True, tag="tool_end"):
    """A call has its result. `content` is the text that the model sees; `details` never reach the model."""

    type: ClassVar[str] = "tool_end"
    id: str
    name: str
    content: str
    is_error: bool = False
    details: Json = None


class Done(Event, frozen=True, tag="done"):
    """The turn finished, paused or was cancelled; `reply.status` says which."""

    type: ClassVar[str] = "done"
    reply: Reply


class Failed(Event, frozen=True, tag="failed"):
    """The turn failed. `error` is the name of a `greenroom.Error` class."""

    type: ClassVar[str] = "failed"
    error: str
    message: str


class Lagged(Event, frozen=True, tag="lagged"):
    """This subscriber fell behind and lost `missed` events, the last of them numbered `seq`."""

    type: ClassVar[str] = "lagged"
    missed: int
