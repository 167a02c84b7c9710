"""Starting, listing, cancelling and waiting for a runtime's background tasks."""

from __future__ import annotations

import asyncio
from collections.abc import Awaitable, Sequence
from contextvars import Context, copy_context
from functools import partial
from typing import cast
from weakref import WeakValueDictionary

from greenroom.actors.agent.address import AgentAddress
from greenroom.actors.features.tasks import accounts, rows
from greenroom.actors.features.tasks.monitor import Monitor
from greenroom.actors.features.tasks.rows import ACCOUNT, COLLECTED, DATA, ENTRY, TASK, TaskEntry
from greenroom.actors.features.tasks.work import Origin
from greenroom.actors.journal.conversation import Conversation
from greenroom.actors.journal.records import AGENTS, OPEN, TASKS, pack, unpack
from greenroom.actors.runtime.registry import Registry
from greenroom.actors.turn.turn import RunningTurn
from greenroom.handlers.effect import Effect, current_effect
from greenroom.handlers.invocation import RUNNING
from greenroom.handlers.services import Tasks
from greenroom.handlers.tools.tool import Tool
from greenroom.protocol.data import JsonObject, new_id, to_plain
from greenroom.protocol.errors import StoreError, ToolError
from greenroom.protocol.limits import over
from greenroom.protocol.log import INFO, log
from greenroom.protocol.tasks import Task

_CHECK_SECONDS = 0.005


class TaskService:
    """It implements `Tasks`. Use it on the runtime's loop only."""

    def __init__(self, registry: Registry) -> None:
        self._registry, self._ports, self._store = registry, registry.ports, registry.ports.store
        self._monitors: dict[str, dict[str, tuple[Monitor, asyncio.Task[None]]]] = {}
        """By the agent's name, and then the task's id."""
        self._locks: WeakValueDictionary[str, asyncio.Lock] = WeakValueDictionary()
        self._changes: WeakValueDictionary[str, asyncio.Event] = WeakValueDictionary()
        self._adopting: set[str] = set()
        self._ports.closers[self] = self._close

    async def start(self, effect: Effect, tool: Tool, arguments: JsonObject) -> str:
        turn = cast(RunningTurn, effect.turn)
        async with self._locks.setdefault(turn.agent, asyncio.Lock()):  # Calls of one reply must see each other.
            if TASK not in effect.notes:
                running = sum(entry.status == "running" for entry in await rows.entries(self._store, turn.agent))
                if over(running + 1, most := effect.options.limits.tasks):
                    raise ToolError(f"The tool did not run: {most} tasks are running, which is Limits.tasks.")
                if not effect.active:
                    raise asyncio.CancelledError
                self._record(turn, effect, tool, to_plain(arguments, "the arguments"))
            await turn.commit()
        return str(effect.notes[TASK])

    def _record(self, turn: RunningTurn, effect: Effect, tool: Tool, arguments: JsonObject) -> None:
        now, stream = turn.clock.now(), turn.journal.stream
        entry = TaskEntry(new_id(), turn.agent, tool.name, tool.fingerprint, now, turn.id, effect.id, stream=stream)
        effect.note(TASK, entry.id)
        effect.note(RUNNING, True)
        turn.journal.put(*entry.row(ENTRY), entry.packed())
        turn.journal.put(*entry.row(DATA), pack(accounts.new_call(turn, entry.id, arguments)))
        if self._store.durable:
            turn.journal.put(*entry.reminder, self._ports.leases.owner)
        variables = copy_context()
        variables.run(current_effect.set, None)  # The turn does not wait for the task, so the task may wait for it.
        self._attend(entry, Origin(effect.options, effect.turn.deps, effect.gate, variables), turn.commit())

    async def list(self, agent: str) -> Sequence[Task]:
        """One whose result has not reached the agent yet still counts."""
        found = await rows.entries(self._store, agent)
        if any(entry.status == "ended" for entry in found):
            actor = self._registry.running(agent)
            told = await actor.read(partial(_told, found)) if actor else ()
            found = [entry for entry in found if entry.id not in told]
        return [Task(each.id, each.tool, each.started, each.call_id) for each in found if each.status != "cancelling"]

    async def cancel(self, agent: str, task_id: str) -> bool:
        entry = await rows.find(self._store, agent, task_id)
        if entry is None or entry.status != "running" or not await rows.advance(self._store, entry, "cancelling"):
            return False
        if self._registry.options_of(agent) is not None:
            monitor, running = self._attend(entry)
            if not running.done():
                await monitor.hurry()
        return True

    async def collect(self, effect: Effect) -> None:
        turn = cast(RunningTurn, effect.turn)
        prefix = rows.prefix(turn.agent, ACCOUNT)
        for key, value in await self._store.scan_prefix(TASKS, prefix):
            note = COLLECTED + key.removeprefix(prefix).decode()
            if effect.active and not any(note in notes for notes in turn.log.notes.values()):
                account = accounts.Account(*unpack(value))
                effect.note(note, [*account.state])
                turn.journal.put(TASKS, key, None)
                accounts.take_over(turn, account)

    async def wait(self, effect: Effect) -> None:
        turn = cast(RunningTurn, effect.turn)
        changed = self._changes.setdefault(turn.agent, asyncio.Event())
        while True:
            changed.clear()
            found = await rows.entries(self._store, turn.agent)
            while turn.is_checking:
                await asyncio.sleep(_CHECK_SECONDS)
            if any(map(turn.has_taken, turn.journal.conversation.joining)):
                return
            if not found:
                return await self.collect(effect)
            if changed.is_set():
                continue
            asked = [self._attend(entry)[0].asked for entry in found]
            if all(asked):
                await turn.park(effect, [question for each in asked for question in each])
            else:
                await changed.wait()

    def remind(self, agent: str, task_id: str, starter: bytes) -> None:
        if attended := self._monitors.get(agent, {}).get(task_id):
            if not starter:
                attended[0].wake()
        elif task_id not in self._adopting:
            self._adopting.add(task_id)
            self._ports.run(partial(self._adopt, agent, task_id, starter), lambda _: self._adopting.discard(task_id))

    async def _adopt(self, agent: str, task_id: str, starter: bytes) -> None:
        """Leave it to a living process that runs it, or is about to."""
        try:
            if (entry := await rows.find(self._store, agent, task_id)) is None:
                return
            owner = await self._store.get(OPEN, entry.name.encode())
            if owner is None and await self._store.get(AGENTS, entry.name.encode()) is None:
                owner = starter
            if entry.status == "cancelling" or not await self._ports.leases.is_another_alive(owner):
                self._attend(entry)
        except StoreError as error:  # The reminder stays.
            log(INFO, "task put off", agent=agent, task=task_id, error=str(error))

    def _attend(
        self, entry: TaskEntry, origin: Origin | None = None, stored: Awaitable[None] | None = None
    ) -> tuple[Monitor, asyncio.Task[None]]:
        monitors = self._monitors.setdefault(entry.agent, {})
        if entry.id not in monitors:
            monitor = Monitor(self._registry, entry, origin, partial(self._announce, entry.agent))
            task = self._ports.start_task(monitor.run(stored), Context())
            task.add_done_callback(partial(self._forget, entry))
            monitors[entry.id] = monitor, task
        return monitors[entry.id]

    def _forget(self, entry: TaskEntry, _task: object) -> None:
        del self._monitors[entry.agent][entry.id]
        if not self._monitors[entry.agent]:
            del self._monitors[entry.agent]
        self._announce(entry.agent)

    def _announce(self, agent: str) -> None:
        if changed := self._changes.get(agent):
            changed.set()

    async def stop(self, agent: str) -> None:
        tasks = [task for _, task in self._monitors.get(agent, {}).values()]
        for task in tasks:
            task.cancel()
        await asyncio.gather(*tasks, return_exceptions=True)

    async def _close(self) -> None:
        await asyncio.gather(*map(self.stop, [*self._monitors]))


def _told(found: Sequence[TaskEntry], conversation: Conversation) -> set[str]:
    return {entry.id for entry in found if conversation.knows(entry.message_id)}


# Give these to an actor's `perform`, so that they reach the runtime that has the agent.


async def list_tasks(actor: AgentAddress) -> list[Task]:
    return [*await actor.ports.service(Tasks).list(actor.name)]


async def cancel_task(actor: AgentAddress, task_id: str) -> bool:
    return await actor.ports.service(Tasks).cancel(actor.name, task_id)
