"""Turning a signal into a request."""

from __future__ import annotations

from greenroom.actors.agent.address import AgentAddress
from greenroom.actors.agent.messages import Submit
from greenroom.actors.runtime.registry import Registry
from greenroom.handlers.concurrency.outcome import Outcome
from greenroom.handlers.effect import Effect
from greenroom.handlers.features.triggers.signal import find_signal
from greenroom.protocol.data import Json
from greenroom.protocol.errors import AgentNotFound


def new_signal(actor: AgentAddress, name: str, data: object, key: str | None, context: Json) -> Submit:
    actor.require_code()
    function, arguments = find_signal(actor.options, name).to_request(data)
    key = key and f"signal {name!r} {key}"  # Signals may share a function, and each has keys of its own.
    return actor.new_submit(arguments, function=function, mode="wait", key=key, context=context)


async def signal_peer(registry: Registry, effect: Effect, agent: str, name: str, data: Json) -> None:
    """Keyed by the effect, so a sender that is recovered does not send it twice."""
    await effect.turn.commit()
    actor = registry.find(agent)
    if actor is None:
        raise AgentNotFound(f"there is no agent named {agent!r:.200} to signal")
    message = new_signal(actor, name, data, effect.id, effect.turn.context)
    accepted = message.waiter.accepted = Outcome(actor.loop.asyncio)
    actor.send(message)
    await accepted
