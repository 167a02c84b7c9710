"""Signals and schedules. Their code is imported on use."""

from __future__ import annotations

from typing import TYPE_CHECKING

from greenroom.agent.handle import Handle, checked
from greenroom.faces import blocking
from greenroom.handlers.concurrency.outcome import refuse_to_block
from greenroom.handlers.options import expect
from greenroom.protocol.names import check_name
from greenroom.turn import Turn

if TYPE_CHECKING:
    from greenroom.handlers.features.triggers import Schedule


class AsyncTriggers(Handle):
    async def signal(self, name: str, data: object = None, *, key: str | None = None, context: object = None) -> Turn:
        """Send one of the agent's `signals`, and return once it is stored. The `Turn` gives its handler's result.

        Data that does not match the signal's schema is refused. `key` and `context` are as for `chat`, and each
        signal has keys of its own.
        """
        from greenroom.actors.features.schedules.signals import new_signal

        refuse_to_block(self._actor.loop.asyncio)
        turn = self._send(Turn, new_signal(self._actor, name, data, **checked(key, context)))
        await turn.accepted
        return turn

    async def schedule(self, schedule: Schedule) -> None:
        """Store a schedule, in place of any that has its name. With the same timing, it keeps its next run."""
        from greenroom.actors.features.schedules.scheduler import add_schedule
        from greenroom.handlers.features.triggers import Schedule

        expect("schedule", schedule, Schedule, "a greenroom.Schedule")
        self._actor.require_code()
        await self._actor.perform(add_schedule, schedule)

    async def unschedule(self, name: str) -> bool:
        """Remove a schedule, and say whether there was one. A run that has begun goes on."""
        from greenroom.actors.features.schedules.scheduler import remove_schedule

        return await self._actor.perform(remove_schedule, check_name(name))

    async def schedules(self) -> list[tuple[Schedule, float | None]]:
        """Each schedule, by name, with the time of its next run in seconds since 1970, or `None` if it has none."""
        from greenroom.actors.features.schedules.scheduler import list_schedules

        return await self._actor.perform(list_schedules)


class Triggers(Handle):
    signal = blocking(AsyncTriggers.signal)
    schedule = blocking(AsyncTriggers.schedule)
    unschedule = blocking(AsyncTriggers.unschedule)
    schedules = blocking(AsyncTriggers.schedules)
