"""The caller's end of one shard: messages out and news in, both in batches, through the shard's restarts."""

from __future__ import annotations

import asyncio
import pickle
from contextlib import suppress
from typing import TYPE_CHECKING, Any

import ray
from ray.exceptions import RayError, RayTaskError

from greenroom.actors.cluster.caller.calls import Call, TicketCall
from greenroom.actors.cluster.packing import unpack_error
from greenroom.actors.cluster.shard.actor import Message, Shard
from greenroom.actors.cluster.shard.outbox import News
from greenroom.handlers.delivery.outlet import Outlet
from greenroom.handlers.delivery.subscribers import catch_up
from greenroom.protocol.errors import AgentCrashed, AgentStopped, Error, UsageError, describe
from greenroom.protocol.events import Chunk, Done, Event, Failed, MessageEvent, Retry, Thinking
from greenroom.protocol.log import WARNING, log

if TYPE_CHECKING:
    from greenroom.actors.cluster.caller.fleet import Fleet

CLOSE_SECONDS = 30
_SUBSCRIBER_GRACE_SECONDS = 0.025

# A shard reserves no core, so that those of a lost node always find room on the others.
_RayShard: Any = ray.remote(num_cpus=0, max_restarts=-1, scheduling_strategy="SPREAD")(Shard)


class _Restarted(Exception):
    """The shard's process is not the one that was opened."""


class Link:
    """Use it on the cluster's loop only."""

    def __init__(self, fleet: Fleet, index: int) -> None:
        self._fleet = fleet
        self._index = index
        self._actor: Any = None
        self._session = 0
        self._calls: dict[int, Call] = {}
        self._queue: list[Message] = []
        self._queued = asyncio.Event()
        self._failure: Error | None = None
        self._subscribers: tuple[Outlet, ...] = ()
        self._drafts: dict[tuple[int, str], Chunk | Thinking] = {}
        """The last piece of a message that a subscriber has had only part of, by subscriber and agent."""
        self._task = asyncio.create_task(self._run())

    def tell(self, method: str, *arguments: object) -> None:
        """Send what needs no answer. A restarted shard learns the same from the fleet's greeting."""
        self._put((method, None, arguments))

    def ask(self, call: Call) -> Call:
        if self._failure is not None:
            call.settle(None, self._failure)
        else:
            self._calls[call.number] = call
            self._put(call.message)
        return call

    async def end(self) -> list[Call]:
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

    def _put(self, message: Message) -> None:
        if self._failure is None:
            self._share_subscribers()
            self._queue.append(message)
            self._queued.set()

    def _share_subscribers(self) -> None:
        if self._subscribers != (subscribers := self._fleet.services.subscribers):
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
        tasks = [asyncio.create_task(self._keep_sending()), asyncio.create_task(self._keep_fetching())]
        try:
            await asyncio.gather(*tasks)
        except RayTaskError:
            raise
        except (RayError, _Restarted):
            return
        finally:
            for task in tasks:
                task.cancel()

    async def _keep_sending(self) -> None:
        """One batch at a time, which keeps the order. The next one grows meanwhile."""
        while True:
            await self._queued.wait()
            self._queued.clear()
            batch, self._queue = self._queue, []
            for _, number, _ in batch:
                if number in self._calls:
                    self._calls[number].was_sent = True
            if not await self._actor.send.remote(self._session, batch):
                raise _Restarted

    async def _keep_fetching(self) -> None:
        while (batch := await self._actor.fetch.remote(self._session)) is not None:
            self._share_subscribers()
            outlets = [
                outlet for news in batch if news[0] == "subscriber" and (outlet := self._publish(news[1], news[2]))
            ]
            if outlets and any(subject in ("result", "error") for subject, _, _ in batch):
                await catch_up(outlets, _SUBSCRIBER_GRACE_SECONDS)
            for news in batch:
                if news[0] != "subscriber":
                    self._take(news)
            for outlet in outlets:
                await outlet.room()
        raise _Restarted

    def _publish(self, number: int, packed: bytes) -> Outlet | None:
        outlet: Outlet | None = self._fleet.packer.numbered.get(number)
        if outlet is not None:
            events: list[Event] = pickle.loads(packed)
            for event in events:
                outlet.put(event)
                if isinstance(event, Chunk | Thinking):
                    self._drafts[number, event.agent] = event
                elif isinstance(event, MessageEvent | Retry | Done | Failed):
                    self._drafts.pop((number, event.agent), None)
        return outlet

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
        elif isinstance(call, TicketCall):
            call.accept(content) if subject == "accepted" else call.stream(content, self.tell)

    def _interrupt(self) -> None:
        for (number, _), last in self._drafts.items():
            if outlet := self._fleet.packer.numbered.get(number):
                outlet.put(Retry(last.agent, last.turn, last.seq + 1, last.id, "the agent's shard was restarted"))
        self._drafts = {}
        for call in [call for call in self._calls.values() if call.was_sent]:
            if call.repeatable:
                call.interrupt()
            else:
                unknown = AgentCrashed("the agent's shard died during this call, which may or may not have had effect")
                self._calls.pop(call.number).settle(None, unknown)
