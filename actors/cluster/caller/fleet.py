"""All of a cluster's shards, and the options that each of them must know."""

from __future__ import annotations

import asyncio
from collections.abc import Iterator
from contextlib import suppress
from typing import Any

from greenroom.actors.cluster.caller.calls import ShardCall
from greenroom.actors.cluster.caller.link import CLOSE_SECONDS, ShardLink
from greenroom.actors.cluster.caller.subscribers import Subscribers
from greenroom.actors.cluster.circles import ShardWait, wait_to_refuse
from greenroom.actors.cluster.packing import PackedDefinition, Packer
from greenroom.actors.cluster.placement import shard_of
from greenroom.actors.cluster.shard.actor import ShardSettings
from greenroom.actors.runtime.registry import Registry
from greenroom.handlers.concurrency.outcome import Outcome
from greenroom.protocol.errors import AgentStopped, Error

_CIRCLE_SECONDS = 1


class Fleet:
    """Use it on the cluster's loop only."""

    def __init__(self, registry: Registry, settings: ShardSettings, size: int) -> None:
        self.ports = registry.ports
        self.packer = Packer(registry)
        self.subscribers = Subscribers(self.packer)
        self.settings = settings
        self.size = size
        self.is_closed = False
        self._links: list[ShardLink] = []
        """Past `size`, those that are being removed."""
        self._kinds: dict[str, bytes] = {}
        self._definitions: dict[str, PackedDefinition] = {}
        self._open: dict[str, tuple[ShardLink, set[int]]] = {}
        """An agent stays on a shard while it has calls open there, so that a resize cannot reorder them."""
        self._resizing = asyncio.Lock()
        self._watching: asyncio.Task[None] | None = None

    def start(self) -> None:
        self._watching = self._watching or asyncio.create_task(self._break_circles())
        self._links += [ShardLink(self, index) for index in range(len(self._links), self.size)]

    def greeting(self) -> Iterator[tuple[Any, ...]]:
        """What a new or restarted shard is told. The size comes last, since that starts its agents."""
        yield from (("declare_kind", *item) for item in self._kinds.items())
        yield from (("declare", *item) for item in self._definitions.items())
        yield "resize", self.size

    def declare_kind(self, kind: str, packed: bytes) -> None:
        self._kinds[kind] = packed
        self._tell_all("declare_kind", kind, packed)

    def declare(self, name: str, definition: PackedDefinition) -> None:
        self._definitions[name] = definition
        self._tell_all("declare", name, definition)

    def ask(self, name: str, call: ShardCall) -> Outcome[Any]:
        """Send a call to an agent's shard."""
        if name not in self._open:
            self._open[name] = self._links[shard_of(name, self.size)], set()
        link, numbers = self._open[name]
        numbers.add(call.number)

        def answered(_: object) -> None:
            numbers.remove(call.number)
            if not numbers:
                del self._open[name]

        call.outcome.when_done(answered)
        return link.ask(call).outcome

    async def ask_all(self, method: str, *arguments: object) -> list[Any]:
        """The answers that are not `None`."""
        answers = await asyncio.gather(
            *(link.ask(ShardCall(method, *arguments)).outcome.wait() for link in self._links)
        )
        return [answer for answer in answers if answer is not None]

    async def stop(self, name: str, reason: Error, deletes: bool) -> None:
        self._definitions.pop(name, None)
        await self.ask_all("stop", name, reason, deletes)
        self.subscribers.forget(name)

    async def resize(self, size: int, drain: float) -> None:
        async with self._resizing:
            if self.is_closed:
                raise AgentStopped("the runtime is closed")
            self.size = size
            self._tell_all("resize", size)
            self.start()
            await asyncio.gather(*(self._remove(link, drain) for link in self._links[size:]))

    async def close(self, drain: float) -> None:
        async def close(link: ShardLink) -> None:
            for call in await _end_after(link, "close", drain):
                call.settle(None, AgentStopped("the runtime is closed"))

        async with self._resizing:
            await asyncio.gather(*map(close, self._links))
            self.is_closed = True
        if self._watching is not None:
            self._watching.cancel()

    async def _break_circles(self) -> None:
        """Shards answer at different moments, so a wait counts only if the same turn had it last time too."""
        before: set[ShardWait] = set()
        while True:
            await asyncio.sleep(_CIRCLE_SECONDS)
            with suppress(Error):
                now = set[ShardWait]().union(*await self.ask_all("waits")) if len(self._links) > 1 else set()
                found, before = wait_to_refuse(now & before), now
                if found:
                    self._tell_all("refuse", *found)
                    before = set()

    async def _remove(self, link: ShardLink, drain: float) -> None:
        calls = {call.number: call for call in await _end_after(link, "leave", drain)}
        self._links.remove(link)
        for name, (held, numbers) in list(self._open.items()):
            if held is link:
                self._open[name] = (heir := self._links[shard_of(name, self.size)]), numbers
                for number in sorted(numbers):
                    heir.ask(calls.pop(number))
        for call in calls.values():  # These were for every shard, and this one no longer counts.
            call.settle(None, None)

    def _tell_all(self, method: str, *arguments: object) -> None:
        for link in self._links:
            link.tell(method, *arguments)


async def _end_after(link: ShardLink, method: str, drain: float) -> list[ShardCall]:
    with suppress(Error):  # A shard that is down has nothing to finish.
        await link.ask(ShardCall(method, drain)).outcome.wait(drain + CLOSE_SECONDS)
    return await link.end()
