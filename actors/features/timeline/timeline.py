"""An agent's recent turns, read back from its stream."""

from __future__ import annotations

from collections import OrderedDict, deque
from collections.abc import Iterable
from contextlib import suppress
from functools import partial

from greenroom.actors.agent import AgentActor
from greenroom.actors.features.timeline.spans import TimedTurn, TurnReader
from greenroom.actors.journal.records import ACCEPT, AGENTS, APPEND, BEGIN, DROP, END, Record, records_in, unpack
from greenroom.actors.journal.turn_log import Request
from greenroom.actors.stores.base import Conflict
from greenroom.actors.turns.driver import Driver
from greenroom.handlers.concurrency.calling import call
from greenroom.handlers.concurrency.outcome import Outcome


def timeline(actor: AgentActor, limit: int) -> Outcome[list[TimedTurn]]:
    return actor.driver.services.loop.start(_load(actor.driver, limit))


async def _load(driver: Driver, limit: int) -> list[TimedTurn]:
    services = driver.services
    drafts = list(driver.turn.drafts) if driver.turn else []
    if driver.journal is not None:
        with suppress(Conflict):  # Another process has the conversation now, so the store is ahead anyway.
            await driver.journal.flush()
    row = await services.store.get(AGENTS, driver.name.encode())
    entries = [] if row is None else await services.store.read(unpack(row)[0])
    # On a thread, since a stream may be long, and the table of prices is slow to load.
    stream = records_in(entries, driver.name, services.store.durable)
    turns: list[TimedTurn] = await call(partial(_read, stream, limit, drafts, services.clock.now()), services.threads)
    return turns


def _read(stream: Iterable[Record], limit: int, drafts: list[str], now: float) -> list[TimedTurn]:
    return [TurnReader(request).read(own, drafts, now) for request, own in _last_turns(stream, limit)]


def _last_turns(stream: Iterable[Record], limit: int) -> deque[tuple[Request, list[Record]]]:
    """Each turn's request and records. `BEGIN` does not name its request, so this follows the queue."""
    queue: OrderedDict[str, Request] = OrderedDict()
    turns: deque[tuple[Request, list[Record]]] = deque(maxlen=limit)
    own: list[Record] | None = None
    for record in stream:
        kind = record[0]
        if kind == ACCEPT:
            queue[record[1]] = Request(*record[1:4], **(record[4] or {}))
        elif kind == BEGIN:
            turns.append((queue.popitem(last=False)[1], own := []))
        elif kind in (APPEND, DROP):
            queue.pop(record[1] if kind == APPEND else record[2], None)
        elif own is not None:
            own.append(record)
            if kind == END:
                own = None
    return turns
