"""What a graph tells subscribers and streams."""

from __future__ import annotations

from typing import ClassVar

from greenroom.protocol.data import JsonObject
from greenroom.protocol.events import Event


class NodeStart(Event, frozen=True, tag="node_start"):
    """A node began, or was taken up again. `id` names this run of it; in a subgraph, `node` is `outer/inner`."""

    type: ClassVar[str] = "node_start"
    id: str
    node: str
    step: int


class StateUpdate(Event, frozen=True, tag="state_update"):
    """A node gave a patch, which joins the state when its step ends."""

    type: ClassVar[str] = "state_update"
    id: str
    node: str
    update: JsonObject


class NodeEnd(Event, frozen=True, tag="node_end"):
    """A node finished."""

    type: ClassVar[str] = "node_end"
    id: str
    node: str
    step: int
