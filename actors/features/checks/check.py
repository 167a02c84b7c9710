"""Before a deploy: which of a store's open turns, questions, schedules and tasks could this code not continue?"""

from __future__ import annotations

from collections.abc import AsyncIterator
from functools import partial

from greenroom.actors.features.checks.turns import obstacles_in
from greenroom.actors.features.schedules.timetable import Slot
from greenroom.actors.features.tasks.checking import stranded_tasks
from greenroom.actors.journal.questions import due_key, read_due_key
from greenroom.actors.journal.records import DUE, OPEN, PENDING, SCHEDULES, SEPARATOR, unpack
from greenroom.actors.runtime.registry import Registry
from greenroom.actors.stores.base import Store
from greenroom.handlers.options import Options
from greenroom.protocol.data import Record
from greenroom.protocol.errors import UsageError
from greenroom.protocol.names import depth_of

_PAGE = 1000


class Obstacle(Record, frozen=True):
    """Stored work that the runtime's definitions could not continue."""

    agent: str
    reason: str


async def check(registry: Registry) -> list[Obstacle]:
    """It reads only the conversations that have something open."""
    store, found = registry.ports.store, list[tuple[str, str]]()
    names = {key.decode() async for key, _ in _rows(store, OPEN)}
    names |= {key.partition(SEPARATOR)[0].decode() async for key, _ in _rows(store, PENDING)}
    names |= {read_due_key(key)[0] async for key, _ in _rows(store, DUE, due_key(0.001, "", ""))}  # Answered.
    if not store.durable:
        names.update(registry.names())
    for name in sorted(names):
        if not depth_of(name):  # A child is checked with the turn that it works for.
            found += [(name, reason) for reason in await obstacles_in(registry, name, registry.options_of(name))]
    async for _, row in _rows(store, SCHEDULES):
        name, slots = unpack(row)
        reasons = (_of_schedule(Slot(*fields), registry.options_of(name)) for fields in slots)
        found += [(name, reason) for reason in reasons if reason]
    found += await stranded_tasks(store, registry.options_of, partial(obstacles_in, registry))
    return [Obstacle(*each) for each in sorted(dict.fromkeys(found), key=lambda each: each[0])]


def _of_schedule(slot: Slot, options: Options | None) -> str | None:
    """One that came from the option `schedules` goes or changes with that option."""
    if slot.due is None:
        return None
    if options is None:
        return f"its schedule {slot.settings['name']!r} cannot run: no agent or kind of that name is defined"
    try:
        if not slot.declared:
            slot.schedule.check_against(options)
    except UsageError as error:
        return str(error)
    return None


async def _rows(store: Store, table: str, stop: bytes | None = None) -> AsyncIterator[tuple[bytes, bytes]]:
    start = b""
    while page := await store.scan(table, start, stop, _PAGE):
        for row in page:
            yield row
        start = page[-1][0] + b"\0"
