"""Running schedules when they fall due. Timers serve those that this runtime has touched, and the sweeper the rest."""

from __future__ import annotations

import asyncio
from collections.abc import Callable, Coroutine
from contextvars import Context
from functools import partial
from typing import Any, cast
from weakref import WeakValueDictionary

from greenroom.actors.agent.address import AgentAddress, cancel_quietly
from greenroom.actors.features.schedules.timetable import Slot, Timetable, enter, update
from greenroom.actors.journal.conversation import Conversation
from greenroom.actors.journal.records import unpack
from greenroom.actors.runtime.registry import Registry
from greenroom.actors.sharing.leases import BEAT_SECONDS
from greenroom.handlers.concurrency.clock import Timer
from greenroom.handlers.features.triggers.schedule import Schedule
from greenroom.handlers.options import Options
from greenroom.handlers.services import Schedules
from greenroom.protocol.errors import (
    AgentStopped,
    Error,
    InvalidRequest,
    ModelError,
    OutputError,
    StoreError,
    UsageError,
)
from greenroom.protocol.log import INFO, WARNING, log

_TRY_AGAIN = object()

_Name = tuple[str, str]
"""An agent's name, and a schedule's."""


class Scheduler:
    """Use it on the runtime's loop only."""

    def __init__(self, registry: Registry) -> None:
        self._registry = registry
        self._store, self._clock = registry.ports.store, registry.ports.clock
        self._timers: dict[_Name, Timer] = {}
        self._running: set[_Name] = set()
        self._declaring: dict[str, asyncio.Task[None]] = {}
        self._locks: WeakValueDictionary[str, asyncio.Lock] = WeakValueDictionary()
        self._tasks: set[asyncio.Task[None]] = set()
        registry.ports.hooks.before_close.append(self.close)

    @property
    def _closed(self) -> bool:
        return self._registry.is_closed

    def declare(self, agent: str, options: Options, now: float) -> None:
        """Make the store agree with the option `schedules`."""
        self._declaring[agent] = self._start(self._declare(agent, options, now, self._declaring.get(agent)))

    async def add(self, actor: AgentAddress, schedule: Schedule) -> None:
        _refuse_declared(actor, schedule.name)
        schedule.check_against(actor.options)
        await self._edit(actor, partial(enter, schedule=schedule, declared=False, now=self._clock.now()))

    async def remove(self, actor: AgentAddress, name: str) -> bool:
        _refuse_declared(actor, name)
        removed: list[Slot | None] = []
        await self._edit(actor, lambda timetable: removed.append(timetable.pop(name, None)))
        self._arm((actor.name, name), None)
        return removed[-1] is not None

    async def slots(self, actor: AgentAddress) -> list[Slot]:
        timetable = await self._edit(actor, None)
        return [
            slot
            for name, slot in sorted(timetable.items())
            if not (slot.declared and actor.can_run) or _declares(actor.options, name)
        ]

    def remind(self, agent: str, name: str, reminder: bytes) -> None:
        """The sweeper has found a run that is due."""
        if self._may_run((agent, name), unpack(reminder)):
            self._attend((agent, name))

    async def close(self) -> None:
        """Start no more runs. One that is under way is taken up again, by its key, at the next start."""
        await asyncio.gather(*self._declaring.values(), return_exceptions=True)
        for timer in self._timers.values():
            timer.cancel()
        for task in self._tasks:
            task.cancel()
        await asyncio.gather(*self._tasks, return_exceptions=True)

    def _start(self, work: Coroutine[Any, Any, None]) -> asyncio.Task[None]:
        task = asyncio.create_task(work, context=Context())
        self._tasks.add(task)
        task.add_done_callback(self._tasks.discard)
        return task

    async def _declare(self, agent: str, options: Options, now: float, earlier: asyncio.Task[None] | None) -> None:
        def edit(timetable: Timetable) -> None:
            for name in [name for name, slot in timetable.items() if slot.declared and not _declares(options, name)]:
                del timetable[name]
            for schedule in options.given.get("schedules", ()):
                enter(timetable, schedule, True, now)

        def again() -> None:
            if not self._closed and (current := self._registry.options_of(agent)) is not None:
                self.declare(agent, current, now)

        try:
            if earlier is not None:
                await earlier
            self._arm_all(agent, await self._update(agent, edit))
        except Error as error:
            log(WARNING, "schedules were not stored", agent=agent, error=str(error))
            if isinstance(error, StoreError):
                asyncio.get_running_loop().call_later(BEAT_SECONDS, again)
        finally:
            if self._declaring.get(agent) is asyncio.current_task():
                del self._declaring[agent]

    async def _edit(self, actor: AgentAddress, edit: Callable[[Timetable], object] | None) -> Timetable:
        await self._declared(actor.name)
        if actor.refusal is not None:
            raise actor.stopped_error()
        timetable = await self._update(actor.name, edit)
        self._arm_all(actor.name, timetable)
        return timetable

    async def _update(self, agent: str, edit: Callable[[Timetable], object] | None) -> Timetable:
        """One at a time, or an agent's schedules that fall due together would keep undoing each other's writes."""
        async with self._locks.setdefault(agent, asyncio.Lock()):
            return await update(self._store, agent, edit, self._registry.ports.hooks.on_erase)

    async def _declared(self, agent: str) -> None:
        if declaring := self._declaring.get(agent):
            await asyncio.wait([declaring])

    def _arm_all(self, agent: str, timetable: Timetable) -> None:
        for name, slot in timetable.items():
            self._arm((agent, name), slot.due)

    def _arm(self, name: _Name, due: float | None) -> None:
        if timer := self._timers.pop(name, None):
            timer.cancel()
        if due is not None and not self._closed:
            self._timers[name] = self._clock.call_at(due, partial(self._attend, name))

    def _may_run(self, name: _Name, declared: bool) -> bool:
        """What this runtime has no code for, or no longer declares, is left for one that does."""
        options = self._registry.options_of(name[0])
        return options is not None and (not declared or _declares(options, name[1]))

    def _attend(self, name: _Name) -> None:
        if name not in self._running and not self._closed:
            self._arm(name, None)
            self._running.add(name)
            self._start(self._take_up(name))

    async def _take_up(self, name: _Name) -> None:
        try:
            await self._declared(name[0])
            self._arm(name, await self._run_if_due(name))
        except (AgentStopped, StoreError) as error:  # The run stays due.
            log(INFO, "scheduled run put off", agent=name[0], schedule=name[1], error=str(error))
        finally:
            self._running.discard(name)

    async def _run_if_due(self, name: _Name) -> float | None:
        """Returns when to look again."""
        agent, now = name[0], self._clock.now()

        def begin(timetable: Timetable) -> None:
            slot = timetable.get(name[1])
            if slot and slot.due is not None and slot.due <= now and self._may_run(name, slot.declared):
                slot.began = slot.began or now

        slot = (await self._update(agent, begin)).get(name[1])
        if slot is None or not self._may_run(name, slot.declared):
            return None
        if slot.began is None:
            return slot.due
        actor = self._registry.find(agent)
        if actor is None:
            return None
        key, result = slot.key, await self._run(actor, slot)

        def advance(timetable: Timetable) -> None:
            current = timetable.get(name[1])
            if current and current.key == key and not (result is _TRY_AGAIN and current.put_off(self._clock.now())):
                current.advance(result if isinstance(result, str) else None)

        slot = (await self._update(agent, advance)).get(name[1])
        return slot.due if slot else None

    async def _run(self, actor: AgentAddress, slot: Slot) -> object:
        """Wait until the run ends or pauses. Returns the key of a run that is still open, or `_TRY_AGAIN`."""
        report = partial(log, agent=actor.name, schedule=slot.settings["name"])
        timer = None
        try:
            if slot.paused is not None and await actor.read(partial(_is_open, slot.paused)):
                report(INFO, "scheduled run skipped, because the last one is still open")
                return slot.paused
            schedule = slot.schedule
            function, given = schedule.to_request()
            message = actor.new_submit(given, function=function, mode="wait", key=slot.key, context=schedule.context)
            request = message.target
            if slot.first_key is not None:  # As in a regenerated turn, a call that an earlier try made does not run.
                request.again = await actor.read(partial(_as_repeat, slot.first_key))

            def time_out() -> None:
                report(WARNING, "scheduled run timed out", timeout=schedule.timeout)
                cancel_quietly(actor, request)  # This finds the run by its key, whichever process sent that.

            if schedule.timeout is not None:
                timer = self._clock.call_at(self._clock.now() + schedule.timeout, time_out)
            actor.send(message)
            return request.key if (await message.waiter.outcome).status == "paused" else None
        except Error as error:
            if isinstance(error, StoreError):
                raise
            if actor.refusal is not None:
                raise AgentStopped(str(error)) from error
            report(WARNING, "scheduled run failed", exc_info=error)
            is_passing = isinstance(error, ModelError) and not isinstance(error, InvalidRequest | OutputError)
            return _TRY_AGAIN if is_passing else None
        finally:
            if timer is not None:
                timer.cancel()


# Give these to an actor's `perform`, so that they reach the scheduler of the runtime that has the agent.


async def add_schedule(actor: AgentAddress, schedule: Schedule) -> None:
    await _scheduler_of(actor).add(actor, schedule)


async def remove_schedule(actor: AgentAddress, name: str) -> bool:
    return await _scheduler_of(actor).remove(actor, name)


async def list_schedules(actor: AgentAddress) -> list[tuple[Schedule, float | None]]:
    return [(slot.schedule, slot.due) for slot in await _scheduler_of(actor).slots(actor)]


def _scheduler_of(actor: AgentAddress) -> Scheduler:
    return cast(Scheduler, actor.ports.service(Schedules))


def _is_open(key: str, conversation: Conversation) -> bool:
    return key in conversation.keys and conversation.keys[key].id not in conversation.ended


def _as_repeat(key: str, conversation: Conversation) -> dict[str, object] | None:
    return {"of": conversation.keys[key].id, "is_retry": True} if key in conversation.keys else None


def _declares(options: Options, name: str) -> bool:
    return any(schedule.name == name for schedule in options.given.get("schedules", ()))


def _refuse_declared(actor: AgentAddress, name: str) -> None:
    if _declares(actor.options, name):
        raise UsageError(f"the schedule {name!r} comes from the option `schedules`, so change it there")
