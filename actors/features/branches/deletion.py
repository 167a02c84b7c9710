"""Deleting an agent: stopping it, and taking it and its children out of the store."""

from __future__ import annotations

from contextlib import suppress
from functools import partial
from weakref import WeakSet

from greenroom.actors.agent.actor import AgentActor
from greenroom.actors.agent.address import AgentAddress
from greenroom.actors.agent.messages import JournalFailed
from greenroom.actors.journal.erasure import erase, finish_erasing
from greenroom.actors.journal.journal import Journal
from greenroom.actors.journal.records import AGENTS, pack
from greenroom.actors.runtime.ports import Ports
from greenroom.actors.runtime.registry import Registry
from greenroom.actors.sharing.notices import Deleted
from greenroom.actors.stores.base import Change, Conflict
from greenroom.handlers.concurrency.outcome import Outcome
from greenroom.handlers.services import Memories, Tasks
from greenroom.protocol.errors import AgentStopped, StoreError
from greenroom.protocol.names import is_run

_deleted: WeakSet[AgentAddress] = WeakSet()


async def delete(handled: AgentAddress) -> None:
    """Delete the conversation of this actor's name, once, so that an old handle cannot delete a later namesake."""
    if handled not in _deleted:
        await start_deleting(handled)
        _deleted.add(handled)


def start_deleting(handled: AgentAddress) -> Outcome[None]:
    """Call it on the loop."""
    ports, name = handled.ports, handled.name
    erased: Outcome[None] = Outcome()
    deleted: Outcome[None] = Outcome()

    async def erase_and_tell() -> None:
        try:
            await _erase(ports, name)
            erased.set()
        except Exception as error:
            erased.fail(error)

    def finish(_stopped: object = None) -> None:
        """An actor that was stopping already has not erased anything."""
        (erased if erased.done else ports.loop.start(_erase(ports, name))).pass_to(deleted)

    if (actor := Registry.of(handled).running(name)) is None:
        finish()
    else:  # The agent keeps its name meanwhile, so that nothing starts it again half erased.
        actor.stop_because(AgentStopped(f"the agent {name!r} was deleted"), erase_and_tell).when_done(finish)
    return deleted


async def _erase(ports: Ports, name: str) -> None:
    if ports.has_service(Tasks):
        await ports.service(Tasks).stop(name)
    if is_run(name):  # Runs end all the time, so to scrub and announce each would be slow.
        await erase(ports.store, name, ports.hooks.on_erase)
        await ports.service(Memories).discard(name)  # The name is never used again.
    else:
        await erase(ports.store, name, ports.hooks.on_erase, scrub=True)
        if ports.channel.is_possible:
            with suppress(StoreError):
                await ports.store.commit(Change(notifications=ports.channel.to_everyone(Deleted(name))))


class Elsewhere:
    """What a runtime does about the deletions of other processes."""

    def __init__(self, ports: Ports) -> None:
        self._ports = ports
        self._names: set[str] = set()

    def remind(self, name: str, *_: object) -> None:
        """The sweeper has found a tombstone, whose process may have died. If this fails too, the reminder stays."""
        if name not in self._names:
            self._names.add(name)
            work = partial(finish_erasing, self._ports.store, name, self._ports.hooks.on_erase)
            self._ports.run(work, lambda _: self._names.discard(name))

    def on_deleted(self, _sender: bytes, notice: Deleted) -> None:
        """A turn would otherwise run, and show its history, until its next write."""
        if isinstance(actor := self._ports.directory.running(notice.agent), AgentActor) and actor.turn is not None:
            self._ports.channel.start_task(self._stop_if_deleted(actor, actor.turn.journal))

    async def _stop_if_deleted(self, actor: AgentActor, journal: Journal) -> None:
        """The notice may be late, and the turn a new agent's."""
        with suppress(StoreError):
            if await self._ports.store.get(AGENTS, actor.name.encode()) != pack([journal.stream]):
                actor.post(JournalFailed(journal, Conflict()))
