"""Runs: conversations that last for one turn, and are then erased.

Whoever waits for a run's last reply erases it, just before taking that reply. If the process that ran the turn did
so, a caller in another process could find its reply gone. What nobody waits for is found by a sweep.
"""

from __future__ import annotations

import asyncio
from collections.abc import Coroutine, Sequence
from typing import Any

from greenroom.actors.agent.address import AgentAddress
from greenroom.actors.agent.messages import Waiter
from greenroom.actors.features.branches.deletion import delete, start_deleting
from greenroom.actors.journal import questions
from greenroom.actors.journal.conversation import Conversation
from greenroom.actors.journal.records import AGENTS, OPEN
from greenroom.actors.runtime.registry import Registry
from greenroom.handlers.concurrency.clock import Timer
from greenroom.handlers.concurrency.outcome import Outcome
from greenroom.handlers.options import Options
from greenroom.protocol.conversation.messages import Message
from greenroom.protocol.data import new_id
from greenroom.protocol.errors import AgentStopped
from greenroom.protocol.log import WARNING, log
from greenroom.protocol.names import RUN_PREFIX, depth_of, is_run, kind_of, run_name
from greenroom.protocol.replies import Reply

_SWEEP_SECONDS = 600


def start_run(registry: Registry, options: Options | str, history: Sequence[Message] = ()) -> AgentAddress:
    """An agent for one turn, with a kind's options or these. Only a kind's can go on after a restart."""
    kind = options if isinstance(options, str) else ""
    name = run_name(registry.ports.clock.now(), new_id(), kind)
    if kind and not history:
        actor = registry.find(name)
        assert actor is not None
        return actor
    options = registry.kinds[options] if isinstance(options, str) else options
    return registry.spawn(name, options.replace(history=(*options.history, *history)) if history else options)


def discard(actor: AgentAddress) -> None:
    """Erase a run whose request was refused. The store may have its `history` already."""
    actor.loop.call_if_open(lambda: actor.ports.service(Runs).follow(start_deleting(actor)))


def erase_after(actor: AgentAddress, waiter: Waiter) -> None:
    """Have the run's own caller erase it, unless its turn pauses."""

    def erase(result: object) -> Outcome[None] | None:
        runs = actor.ports.service(Runs)
        runs.keep_sweeping()
        is_paused = isinstance(result, Reply) and result.status == "paused"
        return None if is_paused else runs.follow(start_deleting(actor))

    waiter.before_settling = erase


def erase_after_answer(actor: AgentAddress, waiter: Waiter) -> None:
    """The same for one who answers a question, and whose error may say nothing of the turn."""
    if is_run(actor.name):
        waiter.before_settling = lambda _: actor.ports.service(Runs).in_background(erase_if_over(actor))


async def erase_if_over(actor: AgentAddress) -> None:
    """Call it on the loop."""
    if actor.refusal is None and await actor.read(_has_ended):
        await delete(actor)


def _has_ended(conversation: Conversation) -> bool:
    return conversation.current is None


class Runs:
    """One for each runtime. Use it on the loop."""

    def __init__(self, registry: Registry) -> None:
        self._registry = registry
        self._erasing: set[Outcome[None]] = set()
        self._timer: Timer | None = None
        registry.ports.closers[self] = self._close

    def keep_sweeping(self) -> None:
        if self._timer is None:
            self._sweep()

    def in_background(self, work: Coroutine[Any, Any, None]) -> Outcome[None] | None:
        try:
            return self.follow(self._registry.ports.loop.start(work))
        except AgentStopped:
            return None

    def follow(self, erasing: Outcome[None]) -> Outcome[None]:
        """Have the runtime wait for it on closing."""
        self._erasing.add(erasing)
        erasing.when_done(self._on_ended)
        return erasing

    def _on_ended(self, erasing: Outcome[None]) -> None:
        """A failure costs the caller nothing, since a later sweep tries again."""
        self._erasing.discard(erasing)
        if erasing.error is not None:
            log(WARNING, "a run was not erased", error=str(erasing.error))

    def _sweep(self) -> None:
        clock = self._registry.ports.clock
        if not self._registry.is_closed:
            self._timer = clock.call_at(clock.now() + _SWEEP_SECONDS, self._sweep)
            self.in_background(self._erase_abandoned(clock.now() - _SWEEP_SECONDS))

    async def _erase_abandoned(self, begun_before: float) -> None:
        registry = self._registry
        stop = run_name(begun_before, "", "").encode()
        for key, _ in await registry.ports.store.scan(AGENTS, RUN_PREFIX.encode(), stop):
            if registry.is_closed:
                return
            if not depth_of(name := key.decode()) and await self._is_abandoned(name):
                await delete(registry.running(name) or registry.without_code(name))

    async def _is_abandoned(self, name: str) -> bool:
        """Whether it has ended, or was cut off and has no kind to go on with."""
        registry, ports = self._registry, self._registry.ports
        owner = await ports.store.get(OPEN, name.encode())
        if owner and await ports.leases.is_another_alive(owner):
            return False
        if await questions.pending(ports.store, name, ports.clock.now()):
            return False
        if (actor := registry.running(name)) is not None:
            return await actor.read(_has_ended)
        if not kind_of(name):
            return True
        reader = registry.without_code(name)
        try:
            return await reader.read(_has_ended)
        finally:
            await reader.stop_because(AgentStopped(f"{reader} was stopped"))

    async def _close(self) -> None:
        if self._timer is not None:
            self._timer.cancel()
        await asyncio.gather(*(outcome.wait() for outcome in list(self._erasing)), return_exceptions=True)
