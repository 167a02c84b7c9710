"""One agent's effect waiting for another agent's turn."""

from __future__ import annotations

import asyncio
from contextlib import suppress
from typing import ClassVar

from greenroom.actors.agent import AgentActor
from greenroom.actors.turns.turn import Turn
from greenroom.handlers.effect import Effect
from greenroom.handlers.options import Options
from greenroom.protocol.data import Json
from greenroom.protocol.errors import AgentNotFound, AgentStopped
from greenroom.protocol.events import Event
from greenroom.protocol.replies import Reply


class ChildEvent(Event, frozen=True, tag="child"):
    """An event of an agent that works for this turn."""

    type: ClassVar[str] = "child"
    event: Event


class _Forward:
    """Shows a child's events among its parent's."""

    def __init__(self, effect: Effect) -> None:
        self._effect = effect

    def put(self, event: Event) -> None:
        if self._effect.active:
            self._effect.turn.emit(ChildEvent, event)

    async def room(self) -> None:
        await self._effect.turn.pace()

    def close(self, error: BaseException | None = None) -> None: ...


async def ask_agent(
    turn: Turn, effect: Effect, name: str, given: Json, function: str, options: Options | None
) -> Reply:
    registry = turn.services.registry
    if options is None:
        actor = registry.find(name)
        if actor is None:
            raise AgentNotFound(f"there is no agent named {name!r:.200}")
    else:
        inherited = [item for item in turn.options.middleware.items if getattr(item, "inherited", False)]
        if inherited:
            options = options.changed({"middleware": [*inherited, *options.middleware.items]})
        actor = registry.child(f"{turn.agent}/~{name}", options)
    # The key makes asking again, after a pause or a crash, join the same turn.
    settings = {"key": effect.id, "mode": "wait", "root": turn.root} | (
        {} if function == "chat" else {"function": function}
    )
    while (reply := await _ask_once(turn, effect, actor, given, settings)).status == "paused":
        await turn.park(effect, reply.pending)
    if not effect.notes.get("billed"):
        effect.note("billed", True)
        for call in reply.usage.calls:
            turn.spend(call)
    return reply


async def _ask_once(turn: Turn, effect: Effect, actor: AgentActor, given: Json, settings: dict[str, str]) -> Reply:
    ticket = actor.ticket(given, **settings)
    ticket.parent = effect
    ticket.stream = _Forward(effect) if turn.listening else None
    actor.check_wait()
    actor.submit(ticket)
    actor.driver.wake()
    try:
        return await ticket.outcome
    except asyncio.CancelledError:
        if turn.ending not in ("paused", "suspended"):
            cancel = actor.watch(ticket.turn_id)
            cancel.cancels = True
            with suppress(AgentStopped):
                actor.submit(cancel)
        raise
