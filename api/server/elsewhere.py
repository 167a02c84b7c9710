"""Showing a client what other processes do: by their events where the store carries those, and else by looking."""

from __future__ import annotations

from contextlib import suppress
from time import monotonic
from typing import NamedTuple

from greenroom.actors.runtime.remote_turns import Scope
from greenroom.protocol.data import JsonObject
from greenroom.protocol.errors import AgentNotFound, Error
from greenroom.protocol.names import children_prefix, kind_of
from greenroom.protocol.replies import AgentState
from greenroom.server.feed import FeedReader
from greenroom.server.service import HttpCaller

_POLL_SECONDS = 1
_SETTLE_SECONDS = 0.1
"""Time for the events that explain a change to arrive."""
_QUIET_SECONDS = 10
_ADVICE = "another process runs this turn, so its events cannot be had here; a gap event follows when it stops"


class Sight(NamedTuple):
    state: AgentState
    message_count: int = 0
    is_elsewhere: bool = False
    is_here: bool = False


async def look(caller: HttpCaller, name: str) -> Sight:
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


def scope_of(caller: HttpCaller, name: str) -> Scope:
    """One agent, or all the caller's."""
    access = caller.access
    if name:
        return Scope([name])
    if access.everything:
        return Scope(prefixes=[""])
    return Scope(sorted(access.agents), [*map(access.prefix_in, caller.kinds()), *map(children_prefix, access.agents)])


class Lookout:
    """What one client must be told of the changes to its agent that no event here explains."""

    def __init__(self, caller: HttpCaller, name: str, reader: FeedReader) -> None:
        self._caller = caller
        self._remote = caller.service.engine.remote_turns
        self._name = name
        self._reader = reader
        self._seen = Sight("idle")
        self._has_changed = False
        self._last_event_at = monotonic()
        self._is_told = False
        """Whether the client is waiting for a turn elsewhere to stop."""
        self._had_events = False

    def start_from(self, seen: Sight) -> None:
        self._seen = seen
        if not self._remote.are_heard:
            self._reader.pause_within(_POLL_SECONDS)

    def changed(self) -> None:
        """The agent has changed. Call it from anywhere."""
        self._has_changed = True
        self._reader.pause_within(_SETTLE_SECONDS)

    def opening(self) -> JsonObject | None:
        """The notice that a turn runs elsewhere and out of hearing, if one is due."""
        if self._is_told or not self._seen.is_elsewhere or self._remote.are_heard:
            return None
        self._is_told = True
        return {"type": "elsewhere", "agent": self._name, "message": _ADVICE}

    async def after_batch(self, *, had_events: bool) -> JsonObject | None:
        """It looks at the agent only after an empty batch, and so holds up no events."""
        log = self._reader.log
        if not self._remote.are_heard:
            self._reader.pause_within(_POLL_SECONDS)
        if log.began is not None and self._is_told:
            return self._gap("thinking")
        if had_events:
            self._had_events, self._last_event_at = True, monotonic()
            if log.began is None:
                self.changed()
            return None
        has_changed, self._has_changed = self._has_changed, False
        if log.began is not None:  # A turn that has long been quiet elsewhere may have ended unheard.
            is_due = log.is_remote and monotonic() - self._last_event_at > _QUIET_SECONDS
        else:
            is_due = has_changed or not self._remote.are_heard or self._seen.state == "thinking"
        with suppress(Error):  # The store is away, or the agent has gone. The next look may do better.
            return self._compare(await look(self._caller, self._name)) if is_due else None
        return None

    def _compare(self, now: Sight) -> JsonObject | None:
        log = self._reader.log
        if self._reader.position < log.last:
            return None  # Events came meanwhile, which may explain it.
        if now.state == "thinking" and not now.is_elsewhere:
            return None  # It is about to run here, or between owners.
        is_unexplained = now != self._seen and not self._had_events
        self._seen, self._had_events = now, False
        if now.is_elsewhere:
            return self.opening()
        if log.is_remote:
            self._reader.feed.forget_remote(self._name)
            return None  # The feed tells each of its readers.
        return self._gap(now.state) if self._is_told or is_unexplained else None

    def _gap(self, state: AgentState) -> JsonObject:
        self._is_told = False
        return {"type": "gap", "reason": "elsewhere", "state": state}
