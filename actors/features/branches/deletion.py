"""Deleting an agent: stopping it, and taking it and its children out of the store."""

from __future__ import annotations

from contextlib import suppress
from itertools import product
from typing import TYPE_CHECKING

from greenroom.actors.features.branches import forks
from greenroom.actors.features.memory.rows import erase_memory
from greenroom.actors.journal import questions
from greenroom.actors.journal.records import AGENT_TABLES, AGENTS, OPEN, SEPARATOR, unpack
from greenroom.actors.stores.base import Change, Conflict, Row, Store
from greenroom.handlers.concurrency.outcome import Outcome
from greenroom.protocol.errors import AgentStopped
from greenroom.protocol.names import children_prefix

if TYPE_CHECKING:
    from greenroom.actors.agent import AgentActor
    from greenroom.actors.registry import Registry


async def delete(actor: AgentActor, *, scrub: bool = True) -> None:
    """Delete the conversation of this actor's name, once, so that an old handle cannot delete a later namesake."""
    if not actor.driver.is_deleted:
        await _stop_and_erase(actor.registry, actor.name, scrub)
        actor.driver.is_deleted = True


async def _stop_and_erase(registry: Registry, name: str, scrub: bool) -> None:
    """The agent keeps its name meanwhile, so that nothing starts it again half erased."""
    actor = registry.running(name)
    reason = AgentStopped(f"the agent {name!r} was deleted")
    if actor is None or actor.driver.stopping is not None:
        if actor is not None:
            await actor._stop_because(reason)
        return await _erase_family(registry, name, scrub)
    erased: Outcome[None] = Outcome(registry.services.loop.asyncio)

    async def erase_family() -> None:
        try:
            await _erase_family(registry, name, scrub)
            erased.set()
        except Exception as error:
            erased.fail(error)

    actor.driver.stopping, actor.driver.deletion = reason, erase_family
    await actor._stop_because(reason)
    await erased


async def _erase_family(registry: Registry, name: str, scrub: bool) -> None:
    """The memory and the children go first, so that a deletion which is cut off can be repeated."""
    store = registry.services.store
    await erase_memory(store, name, scrub=scrub)
    for key, _ in await store.scan_prefix(AGENTS, children_prefix(name).encode()):
        await erase(store, key.decode())
    await erase(store, name, scrub=scrub)
    await erase_memory(store, name, scrub=scrub)  # Another process could add to it until the agent's row was gone.


async def erase(store: Store, name: str, *, scrub: bool = False) -> None:
    """Erase an agent's stream and rows in one change. Only its forks need its records, so a damaged one can go too."""
    key = name.encode()
    while (row := await store.get(AGENTS, key)) is not None:
        stream = unpack(row)[0]
        rows, expect = await forks.detachment(store, stream, name)
        rows |= await _own_rows(store, name) | {(AGENTS, key): None, (OPEN, key): None}
        with suppress(Conflict):
            await store.commit(Change(rows=rows, expect=expect | {(AGENTS, key): row}, drop=stream, scrub=scrub))
            break
    if late := await _own_rows(store, name):  # Another process may have added some before it lost the stream.
        with suppress(Conflict):
            await store.commit(Change(rows=late, expect={(AGENTS, key): None}, scrub=scrub))


async def _own_rows(store: Store, name: str) -> dict[Row, bytes | None]:
    rows: list[Row] = []
    for table, prefix in product(AGENT_TABLES, (name.encode() + SEPARATOR, children_prefix(name).encode())):
        for key, value in await store.scan_prefix(table, prefix):
            rows += [(table, key), *questions.reminders(table, value)]
    return dict.fromkeys(rows)
