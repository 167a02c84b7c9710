"""Joining the features to a runtime. Each is imported when it is first needed, so a program pays only for its own."""

from __future__ import annotations

from functools import partial
from typing import Any, TypeVar

import greenroom.handlers.features
import greenroom.handlers.providers  # noqa: F401  These two register what options and model strings call for.
from greenroom.actors.features.branches.deletion import Elsewhere
from greenroom.actors.features.runs import Runs
from greenroom.actors.journal import erasure, prompts
from greenroom.actors.runtime.registry import Registry
from greenroom.actors.sharing.notices import Deleted
from greenroom.actors.stores.base import Store
from greenroom.actors.turn.codec import UntrustedCodecs
from greenroom.actors.turn.preparing import Overrides
from greenroom.handlers.options import Options
from greenroom.handlers.services import Agents, Memories, Playbacks, Schedules, Tasks
from greenroom.protocol.names import is_run

R = TypeVar("R", bound=Registry)


def with_features(registry: R) -> R:
    ports, hooks = registry.ports, registry.ports.hooks

    def agents() -> Agents:
        from greenroom.actors.features.children import OtherAgents

        return OtherAgents(registry)

    def memories() -> Memories:
        from greenroom.actors.features.memory.namespaces import Namespaces

        return Namespaces(ports.store, ports.loop, ports.clock, ports.threads)

    def schedules() -> Schedules:
        from greenroom.actors.features.schedules.scheduler import Scheduler

        return Scheduler(registry)

    def tasks() -> Tasks:
        from greenroom.actors.features.tasks.service import TaskService

        return TaskService(registry)

    def playbacks() -> Playbacks:
        from greenroom.actors.features.regeneration.playback import Regenerations

        return Regenerations()

    def codecs() -> UntrustedCodecs:
        from greenroom.actors.features.scripts.codecs import Codecs

        return Codecs()

    hooks.services = {Agents: agents, Memories: memories, Schedules: schedules, Tasks: tasks, UntrustedCodecs: codecs}
    hooks.services |= {Overrides: _attachments, Playbacks: playbacks, Runs: partial(Runs, registry)}
    hooks.on_options.append(partial(_sweep_runs, registry))
    hooks.on_turn_stop["asked"] = _stop_children
    hooks.on_erase += [_erase_tasks, _erase_memory, _erase_schedules, prompts.release]
    deletions = Elsewhere(ports)
    hooks.on_due[erasure.SUBJECT] = deletions.remind
    ports.channel.on(Deleted, deletions.on_deleted)
    hooks.on_options.append(partial(_declare_schedules, registry))
    hooks.on_due["schedule "] = lambda *due: ports.service(Schedules).remind(*due)
    hooks.on_due["task "] = lambda *due: ports.service(Tasks).remind(*due)
    return registry


def _attachments() -> Overrides:
    from greenroom.actors.features.overrides import Attachments

    return Attachments()


def _sweep_runs(registry: Registry, name: str, _options: Options, _before: Options | None) -> None:
    """A run that goes on after a restart may end with nobody waiting for it."""
    ports = registry.ports
    if is_run(name) and not ports.has_service(Runs):
        ports.loop.call(lambda: ports.service(Runs).keep_sweeping())


async def _stop_children(turn: Any, for_good: bool) -> None:
    from greenroom.actors.features.children import stop_children

    await stop_children(turn, for_good)


async def _erase_tasks(store: Store, name: str) -> None:
    from greenroom.actors.features.tasks.rows import erase_tasks

    await erase_tasks(store, name)


async def _erase_memory(store: Store, name: str) -> None:
    from greenroom.actors.features.memory.rows import erase_memory

    await erase_memory(store, name)


async def _erase_schedules(store: Store, name: str) -> None:
    from greenroom.actors.features.schedules.timetable import erase_timetable

    await erase_timetable(store, name)


def _declare_schedules(registry: Registry, name: str, options: Options, before: Options | None) -> None:
    ports, schedules = registry.ports, options.given.get("schedules")
    if before is None:
        # With no sweeper, this is also how a name that was stopped gets the timers of its schedules back.
        is_due = schedules is not None or (not ports.store.durable and ports.has_service(Schedules))
    else:
        is_due = schedules != before.given.get("schedules")
    if is_due and not is_run(name):
        now = ports.clock.now()
        ports.loop.call(lambda: ports.service(Schedules).declare(name, options, now))
