"""Finding work in a durable store: turns whose owner has gone, letters, settled questions, and scheduled runs."""

from __future__ import annotations

import asyncio
from collections.abc import Awaitable, Callable
from itertools import islice
from typing import TYPE_CHECKING

from greenroom.actors import commands
from greenroom.actors.agent import Command
from greenroom.actors.journal.questions import due_before, read_due_key
from greenroom.actors.journal.records import DUE, INBOX, OPEN, SCHEDULE_SUBJECT, SEPARATOR
from greenroom.actors.sharing.leases import BEAT_SECONDS
from greenroom.actors.turns.sharing import deliver
from greenroom.protocol.errors import StoreError
from greenroom.protocol.log import WARNING, log

if TYPE_CHECKING:
    from greenroom.actors.registry import Registry

_PAGE = 1000
_WATCHED_PER_SWEEP = 25
_RECENT_SECONDS = 2

Visit = Callable[[bytes, bytes], Awaitable[bool]]
"""Acts on a row, and says whether it was for this runtime."""


async def sweep(registry: Registry) -> None:
    """Each job has a loop of its own, so that a long scan cannot silence the heartbeat."""
    sweeper = _Sweeper(registry)
    await asyncio.gather(*map(_repeat, (sweeper.beat, sweeper.find_work, sweeper.find_due, sweeper.watch)))


async def _repeat(job: Callable[[], Awaitable[None]]) -> None:
    while True:
        try:
            await job()
        except StoreError as error:
            log(WARNING, "store failed", error=str(error))
        except Exception as error:
            log(WARNING, "sweep failed", exc_info=error)
        await asyncio.sleep(BEAT_SECONDS)


class _Sweeper:
    def __init__(self, registry: Registry) -> None:
        self._registry = registry
        self._services = services = registry.services
        self._store, self._leases = services.store, services.leases
        self._cursors: dict[str, bytes] = {}
        self._reported: set[tuple[str, bytes]] = set()
        self._alive: dict[bytes, bool] = {}
        """What this sweep has found out about owners."""

    async def beat(self) -> None:
        if any(driver.turn or driver.sharing for driver in self._services.busy):
            await self._leases.beat()

    async def find_work(self) -> None:
        self._alive = {}
        await self._walk(INBOX, self._visit_letter)
        await self._walk(OPEN, self._visit_open)

    async def find_due(self) -> None:
        now = self._services.clock.now()
        await self._walk(DUE, self._visit_due, due_before(now))
        if self._cursors[DUE]:  # What falls due now does not wait behind a backlog of others' rows.
            recent = due_before(max(now - _RECENT_SECONDS, 0))
            await self._visit_all(DUE, await self._store.scan(DUE, recent, due_before(now), _PAGE), self._visit_due)

    async def watch(self) -> None:
        """Callers behind a paused turn have to hear if another runtime goes on with it."""
        watched = self._leases.watched
        for driver in list(islice(watched, _WATCHED_PER_SWEEP)):
            del watched[driver]
            if driver.callers:
                driver.wake()

    async def _walk(self, table: str, visit: Visit, stop: bytes | None = None) -> None:
        """A whole page of others' rows ends this sweep's walk, and the next one goes on from there."""
        while True:
            rows = await self._store.scan(table, self._cursors.get(table, b""), stop, _PAGE)
            self._cursors[table] = rows[-1][0] + b"\0" if len(rows) == _PAGE else b""
            if not (await self._visit_all(table, rows, visit) and self._cursors[table]):
                return

    async def _visit_all(self, table: str, rows: list[tuple[bytes, bytes]], visit: Visit) -> bool:
        found = False
        for key, value in rows:
            try:
                found |= await visit(key, value)
            except Exception as error:
                if (table, key) not in self._reported:
                    self._reported.add((table, key))
                    log(WARNING, "bad row skipped", table=table, key=repr(key), error=repr(error))
        return found

    def _has_code(self, name: str) -> bool:
        return self._registry.options_of(name) is not None

    async def _is_anothers(self, owner: bytes) -> bool:
        if owner not in self._alive:
            self._alive[owner] = await self._leases.is_another_alive(owner)
        return self._alive[owner]

    async def _visit_open(self, key: bytes, owner: bytes) -> bool:
        name = key.decode()
        if not self._has_code(name):
            if owner == self._leases.owner:  # Its agent was stopped here, and other runtimes wait for it.
                stand_in = self._registry.without_code(name)
                stand_in.driver.share()
                stand_in._post(Command(commands.wake, ()))
            return False
        actor = self._registry.running(name)
        if not (actor and actor.driver in self._services.busy) and not await self._is_anothers(owner):
            self._registry.nudge(name)
        return True

    async def _visit_letter(self, key: bytes, value: bytes) -> bool:
        agent = key.partition(SEPARATOR)[0]
        if not self._has_code(name := agent.decode()):
            return False
        actor = self._registry.running(name)
        if actor and (turn := actor.driver.turn):
            actor.driver.share()
            if turn.ending is None:
                deliver(actor.driver, turn.journal, [(key, value)])
        elif not await self._is_anothers(await self._store.get(OPEN, agent) or b"") and (
            actor := self._registry.find(name)
        ):
            actor.driver.share()
            self._registry.nudge(name)
        return True

    async def _visit_due(self, key: bytes, value: bytes) -> bool:
        agent, subject = read_due_key(key)
        if not self._has_code(agent):
            return False
        if subject.startswith(SCHEDULE_SUBJECT):
            self._registry.scheduler.remind(agent, subject.removeprefix(SCHEDULE_SUBJECT), value)
        else:
            self._registry.nudge(agent, subject, key)
        return True
