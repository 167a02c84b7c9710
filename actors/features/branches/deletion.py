"""Deleting an agent: stopping it, and taking it and its children out of the store."""

from __future__ import annotations

from functools import partial
from weakref import WeakSet

from greenroom.actors.agent.address import AgentAddress
from greenroom.actors.journal.erasure import erase_family
from greenroom.actors.journal.records import AGENTS
from greenroom.actors.runtime.ports import Ports
from greenroom.actors.runtime.registry import Registry
from greenroom.handlers.concurrency.outcome import Outcome
from greenroom.protocol.errors import AgentStopped
from greenroom.protocol.names import is_run

_deleted: WeakSet[AgentAddress] = WeakSet()


async def delete(handled: AgentAddress) -> None:
    """Delete the conversation of this actor's name, once, so that an old handle cannot delete a later namesake."""
    if handled in _deleted:
        return
    ports, name = handled.ports, handled.name
    erase = partial(_erase, ports, name)
    erased: Outcome[None] = Outcome()

    async def erase_and_tell() -> None:
        try:
            await erase()
            erased.set()
        except Exception as error:
            erased.fail(error)

    # The agent keeps its name meanwhile, so that nothing starts it again half erased.
    if (actor := Registry.of(handled).running(name)) is not None:
        await actor.stop_because(AgentStopped(f"the agent {name!r} was deleted"), erase_and_tell)
    await (erased if erased.done else erase())
    _deleted.add(handled)


async def _erase(ports: Ports, name: str) -> None:
    if not is_run(name):
        await erase_family(ports.store, name, ports.hooks.on_erase, scrub=True)
    elif await ports.store.get(AGENTS, name.encode()) is not None:  # A run stores nothing before that row.
        await erase_family(ports.store, name, ports.hooks.on_erase, scrub=False)  # Scrubbing each would be slow.
