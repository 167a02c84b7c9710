"""Finding work in a durable store: turns whose owner has gone, forwarded requests, and whatever has fallen due."""

from __future__ import annotations

import asyncio
from collections.abc import Awaitable, Callable
from contextlib import suppress
from functools import partial
from typing import Protocol

from greenroom.actors.agent.actor import AgentActor
from greenroom.actors.agent.messages import Answered, Poke
from greenroom.actors.journal import erasure
from greenroom.actors.journal.questions import due_before, due_key, read_due_key
from greenroom.actors.journal.records import DUE, INBOX, OPEN, SEPARATOR
from greenroom.actors.runtime.ports import Directory, Ports
from greenroom.actors.sharing.forwarding import read_forwarded
from greenroom.actors.sharing.leases import BEAT_SECONDS
from greenroom.actors.sharing.notices import Decided, Left, Posted
from greenroom.protocol.errors import AgentStopped, StoreError
from greenroom.protocol.log import WARNING, log

_PAGE = 1000
_WATCHED_PER_SWEEP = 25
_RECENT_SECONDS = 2
_SWEEPS_PER_TIDYING = 4

OnRow = Callable[[bytes, bytes], Awaitable[bool]]
"""Acts on a row, and says whether it was for this runtime."""


class SweptAgents(Directory, Protocol):
    """What the sweeper needs of the registry."""

    def options_of(self, name: str) -> object: ...

    def without_code(self, name: str) -> AgentActor: ...

    def busy(self) -> list[AgentActor]: ...


async def sweep(agents: SweptAgents, ports: Ports) -> None:
    """Each job has a loop of its own. Notices bring most work sooner, and the loops find whatever those miss."""
    sweeper, channel = _Sweeper(agents, ports), ports.channel
    channel.on(Posted, sweeper.on_posted)
    channel.on(Decided, sweeper.on_decided)
    channel.on(Left, sweeper.on_left)
    channel.start()
    jobs = map(_repeat, (sweeper.find_work, sweeper.find_forwarded, sweeper.find_due, sweeper.watch))
    await asyncio.gather(*jobs, _repeat(ports.leases.remove_dead, _SWEEPS_PER_TIDYING))


async def _repeat(job: Callable[[], Awaitable[None]], beats: int = 1) -> None:
    while True:
        try:
            await job()
        except StoreError as error:
            log(WARNING, "store failed", error=str(error))
        except Exception as error:
            log(WARNING, "sweep failed", exc_info=error)
        await asyncio.sleep(beats * BEAT_SECONDS)


class _Sweeper:
    def __init__(self, agents: SweptAgents, ports: Ports) -> None:
        self._agents = agents
        self._ports = ports
        self._store, self._leases = ports.store, ports.leases
        self._cursors: dict[str, bytes] = {}
        self._reported: set[tuple[str, bytes]] = set()
        self._alive: dict[bytes, bool] = {}
        """What this sweep has found out about owners."""

    def on_posted(self, _sender: bytes, notice: Posted) -> None:
        if self._is_busy(notice.agent):
            self._ports.channel.start_task(self._read_inbox(notice.agent))

    def on_decided(self, _sender: bytes, notice: Decided) -> None:
        """A paused turn is left to the runtime that answered, if that can run it, since its caller is there."""
        agent, question_id = notice.agent, notice.question_id
        is_awaited = self._is_busy(agent) or agent in self._ports.answer_boards
        if self._has_code(agent) and (notice.needs_runner or is_awaited):
            self._agents.tell(agent, Answered(question_id, due_key(0, agent, question_id)))

    def on_left(self, sender: bytes, _notice: Left) -> None:
        self._leases.forget(sender)
        self._ports.channel.start_task(self._find_what_is_left())

    async def _find_what_is_left(self) -> None:
        with suppress(StoreError):
            await self.find_work()

    async def _read_inbox(self, agent: str) -> None:
        """The rows are read, and not sent, so that a lost notice cannot change the order of messages."""
        with suppress(StoreError):
            if rows := await self._store.scan_prefix(INBOX, agent.encode() + SEPARATOR):
                self._agents.tell(agent, read_forwarded(rows))

    async def find_work(self) -> None:
        self._alive = {}
        await self._walk(OPEN, self._visit_open)

    async def find_forwarded(self) -> None:
        await self._walk(INBOX, partial(self._visit_forwarded, set()))

    async def find_due(self) -> None:
        now = self._ports.clock.now()
        await self._walk(DUE, self._visit_due, due_before(now))
        if self._cursors[DUE]:  # What falls due now does not wait behind a backlog of others' rows.
            recent = due_before(max(now - _RECENT_SECONDS, 0))
            await self._visit_all(DUE, await self._store.scan(DUE, recent, due_before(now), _PAGE), self._visit_due)

    async def watch(self) -> None:
        self._ports.activity.poke_watched(_WATCHED_PER_SWEEP)

    async def _walk(self, table: str, visit: OnRow, stop: bytes | None = None) -> None:
        """A whole page of others' rows ends this sweep's walk, and the next one goes on from there."""
        while True:
            rows = await self._store.scan(table, self._cursors.get(table, b""), stop, _PAGE)
            self._cursors[table] = rows[-1][0] + b"\0" if len(rows) == _PAGE else b""
            if not (await self._visit_all(table, rows, visit) and self._cursors[table]):
                return

    async def _visit_all(self, table: str, rows: list[tuple[bytes, bytes]], visit: OnRow) -> bool:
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
        return self._agents.options_of(name) is not None

    def _is_busy(self, name: str) -> bool:
        return self._agents.running(name) in self._ports.activity.busy

    async def _is_anothers(self, owner: bytes) -> bool:
        if (is_alive := self._alive.get(owner)) is None:
            is_alive = self._alive[owner] = await self._leases.is_another_alive(owner)
        return is_alive

    async def _visit_open(self, key: bytes, owner: bytes) -> bool:
        name = key.decode()
        if not self._has_code(name):
            if owner == self._leases.owner:  # Its agent was stopped here, and other runtimes wait for it.
                stand_in = self._agents.without_code(name)
                stand_in.send(Poke())
                stand_in.stop_because(AgentStopped(f"{stand_in} was stopped"))
            return False
        if not self._is_busy(name) and not await self._is_anothers(owner):
            self._agents.tell(name, Poke())
        return True

    async def _visit_forwarded(self, visited: set[str], key: bytes, _value: bytes) -> bool:
        agent = key.partition(SEPARATOR)[0]
        if not self._has_code(name := agent.decode()):
            return False
        if name not in visited:
            visited.add(name)
            if self._is_busy(name) or not await self._leases.is_another_alive(await self._store.get(OPEN, agent)):
                await self._read_inbox(name)
        return True

    async def _visit_due(self, key: bytes, value: bytes) -> bool:
        agent, subject = read_due_key(key)
        if not (self._has_code(agent) or subject == erasure.SUBJECT):
            return False
        for start, hook in self._ports.hooks.on_due.items():
            if subject.startswith(start):
                hook(agent, subject.removeprefix(start), value)
                return True
        self._agents.tell(agent, Answered(subject, key))
        return True
