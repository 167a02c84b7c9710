"""The Ray actor. It does what its caller's messages say, in order, and puts the answers in an outbox."""

from __future__ import annotations

import asyncio
import pickle
import time
from dataclasses import dataclass
from functools import partial
from typing import Any

from greenroom.actors.agent import answers
from greenroom.actors.agent.address import AgentAddress
from greenroom.actors.agent.messages import Cancel, Submit, Waiter, Watch
from greenroom.actors.cluster import circles
from greenroom.actors.cluster.packing import PackedDefinition
from greenroom.actors.cluster.shard.hosting import ShardRegistry
from greenroom.actors.cluster.shard.outbox import FarStream, News, Outbox
from greenroom.actors.features.branches import deletion
from greenroom.actors.features.wiring import with_features
from greenroom.actors.journal.conversation import Conversation
from greenroom.actors.journal.turn_log import Request
from greenroom.actors.runtime.stats import measure
from greenroom.actors.stores import to_store
from greenroom.handlers.concurrency.clock import Clock
from greenroom.handlers.concurrency.loop import Loop
from greenroom.handlers.concurrency.outcome import Outcome
from greenroom.protocol.errors import AgentStopped, AlreadyDecided, Error
from greenroom.protocol.log import WARNING, log
from greenroom.protocol.replies import Decision, Reply

ShardMessage = tuple[str, int | None, tuple[Any, ...]]
"""A method of `ShardSession`, the number of the call if an answer is wanted, and the arguments."""


@dataclass(eq=False, repr=False)
class ShardSettings:
    """One cluster's. It has no `repr`, since it holds a key and perhaps a password."""

    store: str
    key: Any
    threads: int


class Shard:
    """Everything reaches it by a call. Ray would keep a constructor's arguments, keys included, in its own tables."""

    _session: ShardSession | None = None
    _number = -1

    async def open(self, number: int, index: int, settings: ShardSettings) -> None:
        """Start afresh. After a broken connection the process may be the old one, so end what it was doing."""
        await self.close()
        self._number, self._session = number, ShardSession(index, settings)

    async def exchange(self, packed: bytes) -> bytes | None:
        """Messages for news, or `None` if the process has been restarted since `open`. Ray is quickest with bytes."""
        session, batch, messages = pickle.loads(packed)
        if self._session is None or session != self._number:
            return None
        return pickle.dumps(await self._session.exchange(batch, messages))

    async def close(self) -> None:
        session, self._session = self._session, None
        if session is not None:
            await session.registry.close(0)


class ShardSession:
    """One runtime, on the Ray actor's own loop."""

    def __init__(self, index: int, settings: ShardSettings) -> None:
        self.outbox = Outbox()
        self._loop = Loop(asyncio.get_running_loop())
        store = to_store(settings.store, settings.key)
        self.registry = with_features(ShardRegistry(index, self.outbox, self._loop, store, Clock(), settings.threads))
        self._streams: dict[int, FarStream] = {}
        self._next_batch = 0
        self._early: dict[int, list[ShardMessage]] = {}
        self._is_leaving = False

    async def exchange(self, batch: int, messages: list[ShardMessage]) -> list[News]:
        """Ray may start calls out of order. Batches are acted on by their numbers, and the latest gets the news."""
        self._early[batch] = messages
        is_latest = batch == max(self._early)
        while self._next_batch in self._early:
            for message in self._early.pop(self._next_batch):
                self._receive(*message)
            self._next_batch += 1
        return await self.outbox.take() if is_latest else []

    def _receive(self, method: str, number: int | None, arguments: tuple[Any, ...]) -> None:
        try:
            result = getattr(self, method)(*arguments)
        except Exception as error:
            if number is None:
                log(WARNING, "message refused", method=method, exc_info=error)
            else:
                self._fail(number, error)
            return
        if not isinstance(result, Outcome) and asyncio.iscoroutine(result):
            result = self._loop.start(result)
        if number is not None and isinstance(result, Outcome):
            result.when_done(partial(self._answer, number))
        elif number is not None:
            self.outbox.answer("result", number, result)

    def _answer(self, number: int, outcome: Outcome[Any]) -> None:
        self._streams.pop(number, None)
        if outcome.error is not None:
            return self._fail(number, outcome.error)
        value = outcome.result()
        self.outbox.answer("result", number, value.name if isinstance(value, AgentAddress) else value)

    def _fail(self, number: int, error: BaseException) -> None:
        if not (self._is_leaving and isinstance(error, AgentStopped)):
            self.outbox.answer("error", number, error)

    def _actor(self, name: str) -> AgentAddress:
        actor = self.registry.find(name)
        if actor is None:
            raise AgentStopped(f"the agent {name!r} was stopped")
        return actor

    # About the whole shard

    def resize(self, shards: int) -> None:
        self.registry.resize(shards)

    def declare_kind(self, kind: str, packed: bytes) -> None:
        self.registry.declare_kind(kind, packed)

    def subscribe_to_all(self, packed: bytes) -> None:
        self.registry.ports.subscribers.replace(self.registry.unpack(packed))
        self.registry.resubscribe()

    def stats(self) -> object:
        return measure(self.registry, time.perf_counter())

    def waits(self) -> set[circles.ShardWait]:
        return circles.waits(self.registry)

    def refuse(self, wait: circles.ShardWait, circle: list[str]) -> None:
        circles.refuse(self.registry, wait, circle)

    async def leave(self, drain: float) -> None:
        """Close, and leave the calls that this cuts off unanswered, for other shards to take."""
        await self.registry.ports.activity.drain(drain)  # `close` would start no peer for a turn meanwhile.
        self._is_leaving = True
        await self.close(0)

    def close(self, drain: float) -> Outcome[None]:
        return self.registry.close(drain)

    # About one agent

    def declare(self, name: str, definition: PackedDefinition) -> None:
        self.registry.declare(name, definition)

    def stop(self, name: str, reason: Error, deletes: bool) -> object:
        self.registry.forget(name)
        actor = self.registry.running(name)
        return actor and (deletion.delete(actor) if deletes else actor.stop_because(reason))

    def wait_for_turn(
        self,
        name: str,
        number: int,
        kind: str,
        target: tuple[Any, ...] | str | None,
        acceptance: bool,
        events: bool,
        attachment: bytes | None,
        answer: tuple[str, Decision] | None,
    ) -> Outcome[Reply]:
        """Safe to repeat, since the journal takes a request only if it lacks that request's id."""
        actor = self._actor(name)
        waiter = Waiter(actor.new_outcome(), attachment=attachment and self.registry.unpack(attachment))

        def tell_acceptance(accepted: Outcome[None]) -> None:
            if accepted.error is None:
                self.outbox.answer("accepted", number, waiter.turn_id)

        if acceptance:
            waiter.accepted = Outcome()
            waiter.accepted.when_done(tell_acceptance)
        if events:
            waiter.stream = self._streams[number] = FarStream(self.outbox, number)
        if answer is not None:
            answers.give(actor, *answer, waiter, _answer_once)
            return waiter.outcome
        message: Any = {each.__name__: each for each in (Submit, Watch, Cancel)}[kind]
        actor.send(message(Request(*target) if isinstance(target, tuple) else target, waiter))
        return waiter.outcome

    def grant(self, number: int, events: int | None) -> None:
        """A stream's reader has taken this many more events or, with `None`, has left."""
        if stream := self._streams.get(number):
            stream.close() if events is None else stream.grant(events)

    def ask(self, name: str, packed: bytes) -> Outcome[Any]:
        """Send an agent a message whose last field is its outcome."""
        kind, fields = self.registry.unpack(packed)
        outcome: Outcome[Any] = Outcome()
        self._actor(name).send(kind(*fields, outcome))
        return outcome


async def _answer_once(actor: AgentAddress, question_id: str, decision: Decision, waiter: Waiter) -> Reply:
    """A decision holds the time at which its caller made it, so an equal one in the store is this very call's."""
    try:
        return await answers.answer(actor, question_id, decision, waiter)
    except AlreadyDecided:
        settled = await answers.decisions(actor)
        question = next((asked for asked, held in settled if asked.id == question_id and held == decision), None)
        if question is None:
            raise

    def turn_of(conversation: Conversation) -> str | None:
        """A sub-agent's question names that agent's turn, so look for the one that was open at the decision."""
        if question.asker == actor.name:
            return question.turn
        later = (ended.turn for ended in conversation.ended.values() if ended.timestamp >= question.timestamp)
        return next(later, conversation.turn.request.id if conversation.turn else None)

    return await answers.next_reply(actor, await actor.read(turn_of), waiter)
