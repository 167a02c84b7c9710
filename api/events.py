"""The classes of events. `Event` is their union, which a test of `event.type` narrows."""

from greenroom.protocol.events import (
    Chunk,
    Compacted,
    Done,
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
from greenroom.protocol.feature_events import AnyEvent as Event
from greenroom.protocol.feature_events import ChildEvent, Custom, Handoff, NodeEnd, NodeStart, StateUpdate

__all__ = [
    "ChildEvent",
    "Chunk",
    "Compacted",
    "Custom",
    "Done",
    "Event",
    "Failed",
    "Handoff",
    "Lagged",
    "MessageEvent",
    "NodeEnd",
    "NodeStart",
    "Partial",
    "Repaired",
    "Retry",
    "StateUpdate",
    "StatusEvent",
    "Thinking",
    "ToolDelta",
    "ToolEnd",
    "ToolStart",
    "ToolUpdate",
]
