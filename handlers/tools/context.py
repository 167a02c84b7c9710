"""What a tool can know about the call that it serves."""

from __future__ import annotations

import threading
from typing import Generic

from greenroom.handlers.effect import Effect
from greenroom.protocol.data import Json, JsonObject, copy, to_plain
from greenroom.protocol.events import ToolUpdate
from greenroom.protocol.generics import DepsT
from greenroom.protocol.names import caller_of


class ToolContext(Generic[DepsT]):
    """Give a tool a parameter with this type, and the runtime fills it. The model never sees it."""

    def __init__(self, effect: Effect, tool: str) -> None:
        self._effect = effect
        self._tool = tool
        self.agent: str = caller_of(effect.turn.agent)
        """The agent's name."""
        self.call_id: str = effect.id
        """Unique in the store, and the same if the call runs again, so it serves as an idempotency key."""
        self.context: Json = copy(effect.turn.context)
        """What the caller gave as `context` for this turn."""
        self.deps: DepsT = effect.turn.deps
        """The turn's dependencies, or `None`. Write `ToolContext[YourType]` to give them a type."""
        self.cancelled = threading.Event()
        """Set when nobody waits for the result any more. A thread cannot be stopped, so a long tool should look."""

    @property
    def state(self) -> JsonObject:
        """The conversation's durable state. Changes are stored when the tool ends."""
        turn = self._effect.turn
        return turn.working_state.get(turn)

    def update(self, progress: object) -> None:
        """Send subscribers a `tool_update` event."""
        plain = to_plain(progress, "the update", self._effect.options.limits.message_mb)
        self._effect.turn.loop.call_if_open(self._emit, plain)

    def _emit(self, progress: Json) -> None:
        if self._effect.active and not self.cancelled.is_set():
            self._effect.turn.emit(ToolUpdate, self.call_id, self._tool, progress)
