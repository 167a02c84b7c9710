"""Noticing an agent's turns in other processes, whose events never reach this one."""

from __future__ import annotations

from contextlib import suppress
from typing import NamedTuple

from greenroom.protocol.data import JsonObject
from greenroom.protocol.errors import AgentNotFound, Error
from greenroom.protocol.names import kind_of
from greenroom.protocol.replies import AgentState
from greenroom.server.feed import Reader
from greenroom.server.service import Caller

POLL_SECONDS = 0.5
_ADVICE = "another process runs this turn, so its events cannot be had here; a gap event follows when it stops"


class Sight(NamedTuple):
    state: AgentState
    message_count: int = 0
    is_elsewhere: bool = False
    is_here: bool = False


async def look(caller: Caller, name: str) -> Sight:
    """What an agent is doing, and where."""
    try:
        agent = await caller.existing(name)
    except AgentNotFound:
        if kind_of(name) not in caller.kinds():
            raise
        return Sight("idle")  # Its first message is yet to come.
    status, engine = await agent.aio.status(), caller.service.engine
    is_working, is_here = status.state == "thinking", engine.runs_here(agent)
    is_elsewhere = is_working and not is_here and await engine.runs_elsewhere(agent)
    return Sight(status.state, status.message_count, is_elsewhere, is_working and is_here)


class Lookout:
    """What one client must be told of the changes to its agent that no event here explains."""

    def __init__(self, caller: Caller, name: str, reader: Reader, seen: Sight) -> None:
        self._caller = caller
        self._name = name
        self._reader = reader
        self._seen = seen
        self._is_told = False
        """Whether the client is waiting for a turn elsewhere to stop."""
        self._had_events = False

    def opening(self) -> JsonObject | None:
        """The notice that a turn runs elsewhere, if one is due."""
        if self._is_told or not self._seen.is_elsewhere:
            return None
        self._is_told = True
        return {"type": "elsewhere", "agent": self._name, "message": _ADVICE}

    async def after_batch(self, *, had_events: bool) -> JsonObject | None:
        self._had_events |= had_events
        if self._reader.log.began is not None:  # A turn runs here, so there is nothing to poll for.
            return self._gap("thinking") if self._is_told else None
        with suppress(Error):  # The store is away, or the agent has gone. The next look may do better.
            return self._compare(await look(self._caller, self._name))
        return None

    def _compare(self, now: Sight) -> JsonObject | None:
        if self._reader.position < self._reader.log.last:
            return None  # Events came meanwhile, which may explain it.
        if now.state == "thinking" and not now.is_elsewhere:
            return None  # It is about to run here, or between owners.
        is_unexplained = now != self._seen and not self._had_events
        self._seen, self._had_events = now, False
        if now.is_elsewhere:
            return self.opening()
        return self._gap(now.state) if self._is_told or is_unexplained else None

    def _gap(self, state: AgentState) -> JsonObject:
        self._is_told = False
        return {"type": "gap", "reason": "elsewhere", "state": state}
