"""The events that features add, and the union of all events. A program that uses neither does not import this."""

from __future__ import annotations

from typing import ClassVar, Literal, TypeAlias

from greenroom.protocol.data import Json, JsonObject
from greenroom.protocol.events import (
    Chunk,
    Compacted,
    Done,
    Event,
    Failed,
    Lagged,
    MessageEvent,
    Partial,
    Repaired,
    Retry,
    StatusEvent,
    Thinking,
    ToolDelta,
    ToolEnd,
    ToolStart,
    ToolUpdate,
)


class ChildEvent(Event, frozen=True, tag="child"):
    """An event of an agent that works, at any depth, for this agent's call `id`."""

    type: ClassVar[Literal["child"]] = "child"
    id: str
    event: AnyEvent


class Handoff(Event, frozen=True, tag="handoff"):
    """The conversation passed from one member of a swarm to another."""

    type: ClassVar[Literal["handoff"]] = "handoff"
    source: str
    target: str


class Custom(Event, frozen=True, tag="custom"):
    """A script called `host.emit(name, data)`."""

    type: ClassVar[Literal["custom"]] = "custom"
    name: str
    data: Json


class NodeStart(Event, frozen=True, tag="node_start"):
    """A node began, or was taken up again. `id` names this run of it; in a subgraph, `node` is `outer/inner`."""

    type: ClassVar[Literal["node_start"]] = "node_start"
    id: str
    node: str
    step: int


class StateUpdate(Event, frozen=True, tag="state_update"):
    """A node gave a patch, which joins the state when its step ends."""

    type: ClassVar[Literal["state_update"]] = "state_update"
    id: str
    node: str
    update: JsonObject


class NodeEnd(Event, frozen=True, tag="node_end"):
    """A node finished."""

    type: ClassVar[Literal["node_end"]] = "node_end"
    id: str
    node: str
    step: int


AnyEvent: TypeAlias = (
    StatusEvent
    | Chunk
    | Thinking
    | Partial
    | ToolDelta
    | Retry
    | Repaired
    | Compacted
    | MessageEvent
    | ToolStart
    | ToolUpdate
    | ToolEnd
    | Done
    | Failed
    | Lagged
    | ChildEvent
    | Handoff
    | Custom
    | NodeStart
    | StateUpdate
    | NodeEnd
)
