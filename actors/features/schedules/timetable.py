"""An agent's schedules as they are stored: one row, and a reminder in `DUE` for each next run."""

from __future__ import annotations

from collections.abc import Callable
from contextlib import suppress
from dataclasses import asdict

import msgspec

from greenroom.actors.journal.erasure import EraseHooks, family_rows, finish_erasing
from greenroom.actors.journal.questions import due_key
from greenroom.actors.journal.records import AGENTS, DUE, SCHEDULES, SEPARATOR, pack, unpack
from greenroom.actors.stores.base import Change, Conflict, Row, Store
from greenroom.handlers.features.triggers.schedule import MAX_SCHEDULES, Schedule
from greenroom.protocol.data import JsonObject, new_id
from greenroom.protocol.errors import LimitExceeded

_SUBJECT = "schedule "
"""In `DUE`, this and a schedule's name stand in place of a question's id."""
_RETRY_SECONDS = (60, 300, 900, 3600, 4 * 3600, 18 * 3600)
_TIMING = ("every", "cron", "at", "timezone")


class Slot(msgspec.Struct):
    """One schedule, and how far it has got."""

    id: str
    settings: JsonObject
    declared: bool
    """Whether it came from the option `schedules`."""
    due: float | None
    """It stays at a run's time until that run has ended or paused. `None` once no run is left."""
    began: float | None = None
    """When the run for `due` was taken up."""
    paused: str | None = None
    """The key of a run that was last seen waiting for a person."""
    retries: int = 0
    """How often a run that has no next time has been put off, because its model failed."""
    first_key: str | None = None
    """That of its first try, if it has been put off."""

    @property
    def schedule(self) -> Schedule:
        return Schedule(**self.settings)

    @property
    def key(self) -> str:
        """The same in every process, so that the journal admits the run once."""
        return f"schedule {self.id} {self.due!r}"

    def advance(self, paused: str | None) -> None:
        """Pass all the times that had come when the run began, so that missed runs collapse into that one."""
        assert self.due is not None and self.began is not None
        if (every := self.settings["every"]) is not None:
            self.due += every * max(1, (self.began - self.due) // every + 1)
        else:
            self.due = self.schedule.next_after(max(self.began, self.due))
        self.began, self.paused = None, paused

    def put_off(self, now: float) -> bool:
        """Have a one-time run tried again later, unless that has been done often enough."""
        if self.settings["at"] is None or self.retries >= len(_RETRY_SECONDS):
            return False
        self.first_key = self.first_key or self.key
        self.due, self.began = now + _RETRY_SECONDS[self.retries], None
        self.retries += 1
        return True


Timetable = dict[str, Slot]


def enter(timetable: Timetable, schedule: Schedule, declared: bool, now: float) -> None:
    """A schedule that is entered again keeps its next run, unless its timing has changed."""
    settings, old = asdict(schedule), timetable.get(schedule.name)
    if old is None and len(timetable) >= MAX_SCHEDULES:
        raise LimitExceeded(f"an agent has at most {MAX_SCHEDULES} schedules; unschedule one first")
    if old is not None and all(old.settings[field] == settings[field] for field in _TIMING):
        old.settings, old.declared = settings, declared
    else:
        due = settings["at"] or schedule.next_after(now)
        timetable[schedule.name] = Slot(new_id(), settings, declared, due, paused=old.paused if old else None)


async def update(store: Store, agent: str, edit: Callable[[Timetable], object] | None, hooks: EraseHooks) -> Timetable:
    """Read the timetable and store any edit, by compare-and-set. The edit runs again if another writer was first."""
    row = SCHEDULES, agent.encode() + SEPARATOR
    if edit is None:
        return _unpack(await store.get(*row))
    while True:
        # A deletion that is under way would take a new agent's schedules for the old one's.
        fence = {(AGENTS, agent.encode()): await finish_erasing(store, agent, hooks)}
        stored = await store.get(*row)
        timetable = _unpack(stored)
        before = _reminders(agent, timetable)
        edit(timetable)
        packed = pack([agent, [msgspec.structs.astuple(slot) for slot in timetable.values()]]) if timetable else None
        if packed == stored:
            return timetable
        after = _reminders(agent, timetable)
        rows: dict[Row, bytes | None] = dict.fromkeys(before.keys() - after.keys())
        rows |= dict(after.items() - before.items()) | {row: packed}
        with suppress(Conflict):
            await store.commit(Change(rows=rows, expect=fence | {row: stored}))
            return timetable


async def erase_timetable(store: Store, agent: str) -> None:
    for key, stored in await family_rows(store, SCHEDULES, agent):
        reminders = _reminders(unpack(stored)[0], _unpack(stored))
        await store.commit(Change(rows=dict.fromkeys([(SCHEDULES, key), *reminders])))


def _unpack(stored: bytes | None) -> Timetable:
    slots = [Slot(*fields) for fields in unpack(stored)[1]] if stored else []
    return {slot.settings["name"]: slot for slot in slots}


def _reminders(agent: str, timetable: Timetable) -> dict[Row, bytes]:
    return {
        (DUE, due_key(slot.due, agent, _SUBJECT + name)): pack(slot.declared)
        for name, slot in timetable.items()
        if slot.due is not None
    }
