"""Turning a signal into a request."""

from __future__ import annotations

from typing import TYPE_CHECKING

from greenroom.actors.turns.tickets import Ticket
from greenroom.handlers.concurrency.outcome import Outcome
from greenroom.handlers.effect import Effect
from greenroom.handlers.features.triggers.signal import find_signal
from greenroom.protocol.data import Json
from greenroom.protocol.errors import AgentNotFound

if TYPE_CHECKING:
    from greenroom.actors.agent import AgentActor
    from greenroom.actors.registry import Registry


def signal_ticket(actor: AgentActor, name: str, data: object, key: str | None, context: Json) -> Ticket:
    actor.require_code()
    function, arguments = find_signal(actor.driver.options, name).to_request(data)
    key = key and f"signal {name!r} {key}"  # Signals may share a function, and each has keys of its own.
    return actor.ticket(arguments, function=function, mode="wait", key=key, context=context)


async def signal_peer(registry: Registry, effect: Effect, agent: str, name: str, data: Json) -> None:
    """Keyed by the effect, so a sender that is recovered does not send it twice."""
    await effect.turn.commit()
    actor = registry.find(agent)
    if actor is None:
        raise AgentNotFound(f"there is no agent named {agent!r:.200} to signal")
    ticket = signal_ticket(actor, name, data, effect.id, effect.turn.context)
    ticket.accepted = Outcome(ticket.outcome.loop)
    actor.submit(ticket)
    await ticket.accepted
