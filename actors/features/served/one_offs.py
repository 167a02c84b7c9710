"""The runs that front ends start. One that pauses waits a while for its client, and is then erased."""

from __future__ import annotations

import hashlib
import re
from collections.abc import Sequence
from contextlib import suppress
from functools import partial

from greenroom.actors.agent.address import AgentAddress
from greenroom.actors.features.branches.deletion import delete
from greenroom.actors.features.runs import Runs
from greenroom.actors.journal import questions
from greenroom.actors.journal.erasure import is_tombstone
from greenroom.actors.journal.records import AGENTS, PENDING, SEPARATOR
from greenroom.actors.runtime.registry import Registry
from greenroom.handlers.concurrency.clock import Timer
from greenroom.handlers.options import Options
from greenroom.protocol.conversation.messages import Message
from greenroom.protocol.data import encode, new_id
from greenroom.protocol.errors import AgentExists, AgentNotFound
from greenroom.protocol.names import RUN_PREFIX, run_name

_MARK = "served-"
"""It tells them from the application's own runs, which wait for as long as it takes."""
_TURN = re.compile(r"[0-9a-f]{28}")
_SWEEP_SECONDS = 600


def turn_in(id: str) -> str | None:
    """The one-off's turn that the id of a call or a question comes from."""
    found = _TURN.search(id)
    return found[0] if found else None


def _name(client: str, model: str, is_kind: bool, turn: str) -> str:
    """Any process can work it out from what the client sends back, and with another caller it names nothing."""
    unique = hashlib.sha256(encode([client, model, turn])).hexdigest()[:24]
    return run_name(int(turn[:8], 16), _MARK + unique, model if is_kind else "")


class OneOffs:
    """`model` is the kind or the agent whose options a run has, and `client` is who started it."""

    def __init__(self, registry: Registry, seconds: float) -> None:
        self._registry = registry
        self._ports = registry.ports
        self._seconds = seconds
        self._timers: dict[str, Timer] = {}
        """By the name of the run to look at. That of the next sweep has none."""

    def start(self, client: str, model: str, is_kind: bool, history: Sequence[Message]) -> tuple[AgentAddress, str]:
        """A new run's agent, and the id to give its turn."""
        options, turn = self._options(model, is_kind), f"{int(self._ports.clock.now()):08x}{new_id()}"
        options = options.replace(history=(*options.history, *history))
        return self._registry.spawn(_name(client, model, is_kind, turn), options), turn

    async def find(self, client: str, model: str, is_kind: bool, turn: str) -> AgentAddress | None:
        registry, name = self._registry, _name(client, model, is_kind, turn)
        if registry.running(name) is None and self._ports.store.durable:
            if not await self._ports.loop.start(self._still_waits(name)):
                return None
            with suppress(AgentExists):  # Another process started it, or this one before a restart.
                registry.spawn(name, self._options(model, is_kind))
        return registry.running(name)

    def keep(self, name: str) -> None:
        """Let a paused run wait for its client."""
        self._ports.loop.call(self._look_at, name, self._ports.clock.now() + self._seconds)

    async def erase(self, name: str) -> None:
        await self._ports.loop.start(self._erase(name))

    def keep_sweeping(self) -> None:
        """Find the paused runs that other processes have left. Call it on the loop."""
        self._ports.closers[self] = self._close
        if self._ports.store.durable and not self._registry.is_closed:
            self._timers[""] = self._ports.clock.call_at(self._ports.clock.now() + _SWEEP_SECONDS, self.keep_sweeping)
            self._ports.service(Runs).in_background(self._sweep())

    def _options(self, model: str, is_kind: bool) -> Options:
        if is_kind:
            return self._registry.kinds[model]
        if (source := self._registry.running(model)) is None:
            raise AgentNotFound(f"there is no agent named {model!r:.200}")
        return source.options

    def _look_at(self, name: str, when: float) -> None:
        if earlier := self._timers.pop(name, None):
            earlier.cancel()
        if not self._registry.is_closed:
            self._timers[name] = self._ports.clock.call_at(when, partial(self._ring, name))

    def _ring(self, name: str) -> None:
        del self._timers[name]
        self._ports.service(Runs).in_background(self._erase_if_abandoned(name))

    async def _sweep(self) -> None:
        rows = await self._ports.store.scan_prefix(PENDING, RUN_PREFIX.encode())
        for name in {key.partition(SEPARATOR)[0].decode() for key, _ in rows} - self._timers.keys():
            if name.partition(".")[2].startswith(_MARK):
                self._look_at(name, 0)

    async def _still_waits(self, name: str) -> bool:
        """Its time may have run out while no process watched it."""
        await self._erase_if_abandoned(name)
        row = await self._ports.store.get(AGENTS, name.encode())
        return row is not None and not is_tombstone(row)

    async def _erase_if_abandoned(self, name: str) -> None:
        """Its time runs from the last question or answer, which may have gone through another process."""
        store, now = self._ports.store, self._ports.clock.now()
        settled, waiting = await questions.settled(store, name, now), await questions.pending(store, name, 0)
        if not (settled or waiting):  # It has been erased.
            return
        waiting += [each for each, decision in settled if each.kind == "client_tool" and decision.verdict == "expired"]
        answered = [decision.timestamp for _, decision in settled if decision.verdict != "expired"]
        deadline = max([*answered, *(each.timestamp for each in waiting)] if waiting else [now]) + self._seconds
        if deadline > now:
            self._look_at(name, deadline)
        else:
            await self._erase(name)

    async def _erase(self, name: str) -> None:
        await delete(self._registry.running(name) or self._registry.without_code(name))

    async def _close(self) -> None:
        for timer in self._timers.values():
            timer.cancel()
