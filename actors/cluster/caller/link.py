"""The caller's end of one shard: messages out and news in, both in batches, through the shard's restarts."""

from __future__ import annotations

import asyncio
import itertools
import pickle
from collections import deque
from collections.abc import Iterator
from contextlib import suppress
from typing import Any, Protocol

import ray
from ray.exceptions import RayError, RayTaskError

from greenroom.actors.cluster.caller.calls import ShardCall, TurnCall
from greenroom.actors.cluster.caller.subscribers import Subscribers
from greenroom.actors.cluster.packing import Packer, pack_plain, unpack_error
from greenroom.actors.cluster.shard.actor import Shard, ShardMessage, ShardSettings
from greenroom.actors.cluster.shard.outbox import News
from greenroom.actors.runtime.ports import Ports
from greenroom.handlers.delivery.outlet import Outlet
from greenroom.handlers.delivery.subscribers import catch_up
from greenroom.protocol.errors import AgentCrashed, AgentStopped, Error, UsageError, describe
from greenroom.protocol.log import WARNING, log

CLOSE_SECONDS = 30
_LINGER_SECONDS = 0.002
"""How long to wait for a message before asking for news with none. An answer often brings the next message."""

_ACTOR_OPTIONS: dict[str, Any] = {
    "num_cpus": 0,  # So that the shards of a lost node always find room on the others.
    "max_restarts": -1,
    "scheduling_strategy": "SPREAD",
    "enable_task_events": False,  # Or Ray reports each exchange to its head node.
}
_RayShard: Any = ray.remote(**_ACTOR_OPTIONS)(Shard)


class _Owner(Protocol):
    """What a link needs of its fleet."""

    ports: Ports
    packer: Packer
    subscribers: Subscribers
    settings: ShardSettings

    def greeting(self) -> Iterator[tuple[Any, ...]]: ...


class ShardLink:
    """Use it on the cluster's loop only."""

    def __init__(self, fleet: _Owner, index: int) -> None:
        self._fleet = fleet
        self._index = index
        self._actor: Any = None
        self._session = 0
        self._calls: dict[int, ShardCall] = {}
        self._queue: list[ShardMessage] = []
        self._stirred = asyncio.Event()
        """Set when a message is queued or an exchange ends."""
        self._failure: Error | None = None
        self._subscribers: tuple[Outlet, ...] = ()
        self._task = asyncio.create_task(self._run())

    def tell(self, method: str, *arguments: object) -> None:
        """Send what needs no answer. A restarted shard learns the same from the fleet's greeting."""
        self._put((method, None, arguments))

    def ask(self, call: ShardCall) -> ShardCall:
        if self._failure is not None:
            call.settle(None, self._failure)
        else:
            self._calls[call.number] = call
            self._put(call.message)
        return call

    async def end(self) -> list[ShardCall]:
        """End the shard, and give back the calls that another may take."""
        self._task.cancel()
        await asyncio.wait([self._task])
        if self._actor is not None:
            with suppress(RayError, TimeoutError):
                await asyncio.wait_for(self._actor.close.remote(), CLOSE_SECONDS)
            await asyncio.to_thread(ray.kill, self._actor)
        self._interrupt()
        calls, self._calls = list(self._calls.values()), {}
        self._failure = AgentStopped("the runtime is closed")
        return calls

    def _put(self, message: ShardMessage) -> None:
        if self._failure is None:
            self._share_subscribers()
            self._queue.append(message)
            self._stirred.set()

    def _share_subscribers(self) -> None:
        if self._subscribers != (subscribers := self._fleet.ports.subscribers.outlets()):
            self._subscribers = subscribers
            self.tell("subscribe_to_all", self._fleet.packer.pack(subscribers))

    async def _run(self) -> None:
        try:
            self._actor = await asyncio.to_thread(_RayShard.remote)
            while True:
                self._session += 1
                # Ray holds this call until the shard is up, here or on another node.
                await self._actor.open.options(max_task_retries=-1).remote(
                    self._session, self._index, self._fleet.settings
                )
                await self._fleet.subscribers.make_up_for(self._index, self._calls)
                await self._converse()
                log(WARNING, "shard lost", shard=self._index)
                self._interrupt()
        except Exception as error:
            self._failure = AgentStopped(f"shard {self._index} has gone for good. {describe(error)}")
            calls, self._calls, self._queue = self._calls, {}, []
            for call in calls.values():
                call.settle(None, self._failure)

    async def _converse(self) -> None:
        """Until the connection breaks."""
        self._queue, self._subscribers = [], ()
        for method, *arguments in self._fleet.greeting():
            self.tell(method, *arguments)
        self._queue += [call.message for call in self._calls.values()]
        batches = itertools.count()
        exchanges: deque[asyncio.Future[bytes | None]] = deque()
        try:
            while True:
                if not exchanges and not self._queue:
                    timer = asyncio.get_running_loop().call_later(_LINGER_SECONDS, self._stirred.set)
                    await self._until_stirred()
                    timer.cancel()
                # A second exchange ends the first, which waits at the shard. The next batch grows meanwhile.
                if not exchanges or (self._queue and len(exchanges) < 2):
                    exchanges.append(self._exchange(next(batches)))
                if not exchanges[0].done():
                    await self._until_stirred()
                elif (packed := exchanges.popleft().result()) is None:
                    return
                else:
                    await self._receive(pickle.loads(packed))
        except RayTaskError:
            raise
        except RayError:
            return
        finally:
            for exchange in exchanges:
                if not exchange.cancel():
                    exchange.exception()  # Or asyncio reports it.

    async def _until_stirred(self) -> None:
        self._stirred.clear()
        await self._stirred.wait()

    def _exchange(self, batch: int) -> asyncio.Future[bytes | None]:
        """One call of Ray's takes the messages there and brings the news back."""
        messages, self._queue = self._queue, []
        for _, number, _ in messages:
            if number in self._calls:
                self._calls[number].was_sent = True
        exchange = asyncio.wrap_future(
            self._actor.exchange.remote(pack_plain((self._session, batch, messages))).future()
        )
        exchange.add_done_callback(lambda _: self._stirred.set())
        return exchange

    async def _receive(self, batch: list[News]) -> None:
        self._share_subscribers()
        outlets: list[Outlet] = []
        if batch and batch[0][0] == "subscribers":
            try:
                outlets = self._fleet.subscribers.publish(self._index, pickle.loads(batch.pop(0)[2]))
            except Exception as error:
                log(WARNING, "a shard's events could not be loaded", shard=self._index, exc_info=error)
        if outlets and any(subject in ("result", "error") for subject, _, _ in batch):
            await catch_up(outlets)
        for news in batch:
            self._take(news)
        for outlet in outlets:
            await outlet.room()

    def _take(self, news: News) -> None:
        subject, number, packed = news
        if (call := self._calls.get(number)) is None:
            return
        content: Any
        try:
            content = unpack_error(packed) if subject == "error" else pickle.loads(packed)
        except Exception as error:
            subject, content = "error", UsageError(f"a shard's answer could not be loaded. {describe(error)}")
        if subject == "error":
            self._calls.pop(number).settle(None, content)
        elif subject == "result":
            self._calls.pop(number).settle(content, None)
        elif isinstance(call, TurnCall):
            call.accept(content) if subject == "accepted" else call.stream(content, self.tell)

    def _interrupt(self) -> None:
        for call in [call for call in self._calls.values() if call.was_sent]:
            if call.repeatable:
                call.interrupt()
            else:
                unknown = AgentCrashed("the agent's shard died during this call, which may or may not have had effect")
                self._calls.pop(call.number).settle(None, unknown)
