"""A server's view of the turns that other processes run."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from contextlib import suppress
from typing import NamedTuple, Protocol

from greenroom.actors.runtime.registry import Registry
from greenroom.actors.sharing.topics import changes_of, events_of, events_under
from greenroom.actors.sharing.watches import Recorder, Watcher
from greenroom.protocol.errors import Error
from greenroom.protocol.events import Event


class EventLog(Recorder, Protocol):
    def events_so_far(self, agent: str) -> Sequence[Event]: ...


class Scope(NamedTuple):
    """Whose events to watch."""

    agents: Sequence[str] = ()
    prefixes: Sequence[str] = ()


class RemoteTurnLog(Watcher):
    """The events themselves go to the log. With `on_change`, the agents' journals are watched too."""

    def __init__(self, scope: Scope, on_loss: Callable[[], None], on_change: Callable[[], None] | None) -> None:
        self._on_loss, self._on_change = on_loss, on_change
        self.topics = [*map(events_of, scope.agents), *map(events_under, scope.prefixes)]
        self.topics += map(changes_of, scope.agents if on_change else ())

    def changed(self) -> None:
        if self._on_change is not None:
            self._on_change()

    def missed(self) -> None:
        self._on_loss()


class RemoteTurns:
    """It does nothing where no other process can run a turn, or where their events come by another way."""

    def __init__(self, registry: Registry) -> None:
        self._ports = registry.ports
        self._is_shared = registry.ports.store.durable and registry.runs_turns

    @property
    def are_heard(self) -> bool:
        return self._is_shared and self._ports.channel.is_live

    def keep_in(self, log: EventLog) -> None:
        """The log gets the events that are watched, and gives a late watcher elsewhere the start of a turn here."""
        if self._is_shared:
            self._ports.watches.recorder, self._ports.audience.events_so_far = log, log.events_so_far

    async def start(self, watch: RemoteTurnLog) -> None:
        """Returns once the other processes have been told. Call it from anywhere."""
        if self._is_shared:
            await self._ports.loop.start(self._start(watch))

    def stop(self, watch: RemoteTurnLog) -> None:
        """Call it from anywhere, a finaliser included."""
        if self._is_shared:
            with suppress(Error):
                self._ports.loop.soon(self._ports.watches.unwatch, watch.topics, watch)

    async def _start(self, watch: RemoteTurnLog) -> None:
        self._ports.watches.watch(watch.topics, watch)
        await self._ports.channel.settle()
