"""Finding work in a durable store: turns whose owner has gone, questions settled elsewhere, and scheduled runs."""

from __future__ import annotations

import asyncio
from typing import TYPE_CHECKING

from greenroom.actors.journal.questions import due_before, read_due_key
from greenroom.actors.journal.records import DUE, OPEN, SCHEDULE_SUBJECT
from greenroom.actors.leases import BEAT_SECONDS
from greenroom.protocol.errors import StoreError
from greenroom.protocol.log import WARNING, log

if TYPE_CHECKING:
    from greenroom.actors.registry import Registry


async def sweep(registry: Registry) -> None:
    while True:
        try:
            await _sweep_once(registry)
        except StoreError as error:
            log(WARNING, "store failed", error=str(error))
        await asyncio.sleep(BEAT_SECONDS)


async def _sweep_once(registry: Registry) -> None:
    services = registry.services
    store, leases = services.store, services.leases
    if any(driver.turn for driver in services.busy):
        await leases.beat()
    rows = await store.scan(OPEN)
    alive = {owner: await leases.is_another_alive(owner) for owner in {owner for _, owner in rows}}
    busy = {driver.name for driver in services.busy}
    for key, owner in rows:
        if not alive[owner] and key.decode() not in busy:
            registry.nudge(key.decode())
    for key, value in await store.scan(DUE, stop=due_before(services.clock.now())):
        agent, subject = read_due_key(key)
        if subject.startswith(SCHEDULE_SUBJECT):
            registry.scheduler.remind(agent, subject.removeprefix(SCHEDULE_SUBJECT), value)
        else:
            registry.nudge(agent, subject, key)
