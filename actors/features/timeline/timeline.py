"""An agent's recent turns, read back from its stream."""

from __future__ import annotations

from collections import deque
from collections.abc import Iterable
from contextlib import suppress
from functools import partial
from typing import cast

from greenroom.actors.agent.actor import AgentActor
from greenroom.actors.agent.address import AgentAddress
from greenroom.actors.features.timeline.spans import TimedTurn, timed
from greenroom.actors.journal.reading import stored_records, turns_in
from greenroom.actors.journal.records import Record
from greenroom.actors.stores.base import Conflict
from greenroom.actors.turn.view import flush
from greenroom.handlers.concurrency.calling import call


async def timeline(address: AgentAddress, limit: int) -> list[TimedTurn]:
    actor, ports = cast(AgentActor, address), address.ports
    drafts = list(actor.turn.drafts) if actor.turn else []
    if actor.journal is not None:
        with suppress(Conflict):  # Another process has the conversation now, so the store is ahead anyway.
            await flush(actor.journal, actor.post)
    records = await stored_records(ports.store, actor.name)
    # On a thread, since a stream may be long, and the table of prices is slow to load.
    turns: list[TimedTurn] = await call(partial(_read, records, limit, drafts, ports.clock.now()), ports.threads)
    return turns


def _read(records: Iterable[Record], limit: int, drafts: list[str], now: float) -> list[TimedTurn]:
    return [timed(log, ended, drafts, now) for log, ended in deque(turns_in(records), limit)]
