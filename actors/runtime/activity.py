"""Which of a runtime's agents are at work, and which of the rest keep their conversations in memory."""

from __future__ import annotations

import asyncio
from contextlib import suppress
from itertools import islice
from typing import Any

from greenroom.actors.agent.messages import Poke, Post, Sleep
from greenroom.protocol.recency import Recency

_MAX_AWAKE = 1024
_MAX_RECENT = 64


class Activity:
    def __init__(self) -> None:
        self.busy: dict[Any, None] = {}
        """The actors that are at work."""
        self.restarts = 0
        self._awake: Recency[Any] = Recency(_MAX_AWAKE, lambda actor: actor.post(Sleep()))
        self._recent: Recency[Any] = Recency(_MAX_RECENT, lambda actor: actor.post(Sleep(is_early=True)))
        self._watched: dict[Post, None] = {}

    def update(self, actor: object, is_busy: bool) -> None:
        if is_busy:
            self.busy[actor] = None
        else:
            del self.busy[actor]
            self._awake.use(actor)
            self._recent.use(actor)

    def forget(self, actor: object) -> None:
        self.busy.pop(actor, None)
        self._awake.discard(actor)
        self._recent.discard(actor)

    def count_restart(self) -> None:
        self.restarts += 1

    def watch(self, post: Post) -> None:
        """Callers behind a paused turn, which has no owner, have to hear if another runtime goes on with it."""
        self._watched[post] = None

    def poke_watched(self, count: int) -> None:
        """Have those that have waited longest look at the store."""
        for post in list(islice(self._watched, count)):
            del self._watched[post]
            post(Poke())

    async def drain(self, seconds: float) -> None:
        """Wait, for at most this long, until no agent is at work."""
        with suppress(TimeoutError):
            async with asyncio.timeout(seconds):
                while seconds and self.busy:
                    await asyncio.sleep(0.01)
