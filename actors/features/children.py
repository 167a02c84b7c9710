"""One turn waiting for another agent's: a child that exists for this one request, or a peer.

The asker's journal notes whom each effect asked, so a pause or a crash only means asking again. A child is an actor
only while it works. While it is paused it is just its journal, and that is erased when the asker's turn ends.
"""

from __future__ import annotations

import asyncio
from contextlib import suppress
from contextvars import copy_context
from functools import partial
from typing import cast
from weakref import WeakKeyDictionary

from greenroom.actors.agent.actor import AgentActor
from greenroom.actors.agent.address import AgentAddress
from greenroom.actors.agent.messages import Cancel, Submit, Waiter, Watch
from greenroom.actors.journal.conversation import Conversation
from greenroom.actors.journal.erasure import erase
from greenroom.actors.journal.reading import stored_records
from greenroom.actors.journal.records import OPEN, Record, pack
from greenroom.actors.journal.turn_log import CANCELLED
from greenroom.actors.runtime.registry import Registry
from greenroom.actors.turn.view import OpenTurn
from greenroom.handlers.concurrency.outcome import Outcome
from greenroom.handlers.configuring import fold
from greenroom.handlers.effect import Effect
from greenroom.handlers.features.guard import guard_peers_answer
from greenroom.handlers.inheritance import with_inherited_middleware
from greenroom.handlers.options import Options
from greenroom.handlers.playback import call_outside
from greenroom.protocol.conversation.messages import to_input
from greenroom.protocol.data import Json, JsonObject, new_id, to_plain
from greenroom.protocol.errors import (
    AgentNotFound,
    AgentStopped,
    Error,
    RecoveryError,
    StoreError,
    Timeout,
    TooDeep,
    ToolError,
    UsageError,
    to_stored,
)
from greenroom.protocol.events import Event
from greenroom.protocol.feature_events import ChildEvent
from greenroom.protocol.limits import over
from greenroom.protocol.names import child_name, depth_of
from greenroom.protocol.replies import Reply
from greenroom.protocol.usage import Usage

# An effect's notes
ASKED = "asked"  # the agent's name, the request's id, and whether the agent is a child
ANSWER = "answer"  # its reply's content, output and stop, or its error
JOURNAL = "journal"  # a child's records, which outlast the child so that its calls can be looked at and replayed
_SEEN = "seen"  # how many of its model calls have been counted, and whether its turn has ended

_PEER_CANCEL_SECONDS = 5
"""A peer that another process is running cannot be hurried, and must not hold up the asker's own end."""

_held: WeakKeyDictionary[OpenTurn, dict[str, Delegation]] = WeakKeyDictionary()
"""For each turn, by its effects' keys, the requests that hold another agent's actor."""


class OtherAgents:
    """It implements `Agents`."""

    def __init__(self, registry: Registry) -> None:
        self._registry = registry

    async def ask(
        self,
        effect: Effect,
        name: str,
        given: Json,
        *,
        function: str = "chat",
        options: Options | None = None,
        timeout: float | None = None,
    ) -> Reply:
        if not effect.active:
            raise asyncio.CancelledError
        given = to_input(given) if function == "chat" else given
        run = partial(self._ask, effect, name, given, function, options, timeout)
        try:
            reply: Reply = await call_outside(effect, "agent", name, [function, given], run, options is not None)
        except Error as error:
            effect.note(ANSWER, to_stored(error))
            raise
        with suppress(UsageError):  # The asker reports an output that is not JSON.
            effect.note(ANSWER, {"content": reply.content, "output": to_plain(reply.output, ""), "stop": reply.stop})
        return reply

    async def _ask(
        self, effect: Effect, name: str, given: Json, function: str, options: Options | None, timeout: float | None
    ) -> Reply:
        turn = cast(OpenTurn, effect.turn)
        if ASKED not in effect.notes:
            request_id, depth = new_id(), effect.options.limits.depth
            if options is None:
                _find_peer(self._registry, name).check_wait()
            elif over(depth_of(turn.agent) + 1, depth):
                raise TooDeep(f"starting {name!r} would nest sub-agents deeper than Limits.depth={depth}")
            else:
                name = child_name(turn.agent, name, request_id)
            effect.note(ASKED, [name, request_id, options is not None])
        await turn.commit()
        delegation = Delegation(turn, effect.key, options and with_inherited_middleware(effect.options, options))
        try:
            while (reply := await delegation.next_reply(effect, given, function, timeout)).status == "paused":
                await turn.park(effect, reply.pending)
        except (Error, asyncio.CancelledError) as error:
            # Once the turn has stopped, `stop_children` decides, since a pause must not cancel anything.
            if turn.ending is None and not isinstance(error, StoreError):
                await delegation.abandon()
            raise
        if reply.status == "cancelled":
            raise ToolError(f"the turn of {delegation.name!r} was cancelled before it had an answer")
        return await guard_peers_answer(effect, reply) if options is None and function == "chat" else reply

    async def signal(self, effect: Effect, agent: str, name: str, data: Json) -> None:
        from greenroom.actors.features.schedules.signals import signal_peer

        await signal_peer(self._registry, effect, agent, name, data)


class Delegation:
    """One effect's request to another agent."""

    def __init__(self, turn: OpenTurn, key: str, options: Options | None = None) -> None:
        self._turn = turn
        self.key = key
        self._options = options
        self.name, self._request_id, self.is_child = turn.log.notes[key][ASKED]
        self._actor: AgentAddress | None = None
        self._abandoned: Outcome[None] | None = None

    @property
    def _notes(self) -> JsonObject:
        return self._turn.log.notes[self.key]

    @property
    def has_ended(self) -> bool:
        return _SEEN in self._notes and self._notes[_SEEN][1]

    async def next_reply(self, effect: Effect, given: Json, function: str, timeout: float | None) -> Reply:
        """Send the request, or look for its turn again, and wait until that ends or pauses."""
        turn, actor = self._turn, self._hold()
        message: Submit | Watch
        if _SEEN in self._notes:
            message = Watch(self._request_id, Waiter(actor.new_outcome(), variables=copy_context()))
        else:
            # With `wait`, an agent's message never withdraws a question that a peer has put to a person.
            settings = {} if function == "chat" else {"function": function}
            message = actor.new_submit(
                given, self._request_id, mode="wait", context=turn.context, root=turn.root, **settings
            )
        message.waiter.parent, outcome, timer = effect, message.waiter.outcome, None
        if timeout is not None:
            overdue = Timeout(f"there was no answer within {timeout} s")
            timer = turn.clock.call_at(turn.clock.now() + timeout, partial(outcome.fail, overdue))
        try:
            with actor.guard():
                self._send(actor, message, effect.options)
                reply: Reply | None = await outcome
        finally:
            if timer is not None:
                timer.cancel()
        if reply is None:
            raise RecoveryError(f"{self.name!r} was working for this turn, but its conversation is gone")
        self._count(reply.usage, reply.status != "paused")
        await self._release()
        return reply

    def abandon(self) -> Outcome[None]:
        """Cancel the request unless it has ended, and count what it used. It goes on if the caller is cancelled."""
        if self._abandoned is None:
            _held.setdefault(self._turn, {})[self.key] = self
            self._abandoned = self._turn.loop.start(self._cancel())
        return self._abandoned

    async def stop(self, for_good: bool) -> None:
        await (self.abandon() if for_good or self._abandoned is not None else self._release())

    async def _release(self) -> None:
        await self._let_go()
        _held.get(self._turn, {}).pop(self.key, None)

    async def _let_go(self) -> None:
        """A child stops, which with a durable store leaves its turn open."""
        if self._actor is not None and self.is_child:
            await self._actor.stop_because(AgentStopped(f"{self._actor} was stopped with its parent"))
        self._actor = None

    async def _cancel(self) -> None:
        try:
            if self._actor is not None and self._actor.refusal is not None:
                await self._let_go()  # Somebody stopped it, which left its turn open, and its own children.
            if not self.has_ended:
                with suppress(AgentNotFound, AgentStopped, Timeout):
                    await self._cancel_turn(self._hold())
        finally:
            await self._release()

    async def _cancel_turn(self, actor: AgentAddress) -> None:
        message = Cancel(self._request_id, Waiter(Outcome()))
        # A turn that is running already sends its events to the request's own stream.
        self._send(actor, message, self._turn.options, relay=cast(AgentActor, actor).turn is None)
        try:
            await message.waiter.outcome.wait(None if self.is_child else _PEER_CANCEL_SECONDS)
        except (StoreError, Timeout):
            raise
        except Error:
            pass  # It had failed, which its asker has been told or no longer needs to know.
        self._count(await actor.read(partial(_usage_of, self._request_id)), True)

    def _hold(self) -> AgentAddress:
        registry = cast(Registry, self._turn.ports.directory)
        if self._actor is None and self.is_child:
            # A turn that is being cancelled runs none of its code, so any options will do for that.
            options = self._options or fold({})
            fence = {(OPEN, self._turn.agent.encode()): registry.ports.leases.owner}
            self._actor = registry.child(self.name, options, fence)
        elif self._actor is None:
            self._actor = _find_peer(registry, self.name)
        _held.setdefault(self._turn, {})[self.key] = self
        return self._actor

    def _send(
        self, actor: AgentAddress, message: Submit | Watch | Cancel, asker: Options, *, relay: bool = True
    ) -> None:
        # A peer inherits no middleware, so its events would go round any that holds the asker's replies back.
        if relay and self._turn.listening and (self.is_child or not asker.middleware.holds_replies):
            message.waiter.stream = _Relay(self._turn, f"{self._turn.id}.{self.key}")
        actor.send(message)

    def _count(self, usage: Usage, ended: bool) -> None:
        """These records are stored together, so each model call counts once however often the agent is asked."""
        counted = self._notes.get(_SEEN, [0])[0]
        for call in usage.calls[counted:]:
            self._turn.count(call, self.key)
        self._turn.note(self.key, _SEEN, [max(counted, len(usage.calls)), ended])


class _Relay:
    """Passes another agent's events into the asker's stream, at the pace of its readers."""

    def __init__(self, turn: OpenTurn, call_id: str) -> None:
        self._turn = turn
        self._call_id = call_id

    def put(self, event: Event) -> None:
        self._turn.emit(ChildEvent, self._call_id, event.event if isinstance(event, ChildEvent) else event)

    async def room(self) -> None:
        await self._turn.pace()

    def close(self, error: BaseException | None = None) -> None:
        """The asker's stream goes on."""


async def stop_children(turn: OpenTurn, for_good: bool) -> None:
    """A turn has stopped running. Stop its children too, and if it will not go on, cancel and erase them."""
    noted = [Delegation(turn, key) for key, notes in turn.log.notes.items() if ASKED in notes] if for_good else []
    unfinished = {delegation.key: delegation for delegation in noted if not delegation.has_ended} | _held.get(turn, {})
    if unfinished:
        if for_good and turn.ending == "cancelled":
            turn.note(CANCELLED, CANCELLED, True)
            with suppress(Exception):  # The children must stop all the same, and the journal keeps its failure.
                await turn.commit()
        await asyncio.gather(*(delegation.stop(for_good) for delegation in unfinished.values()))
    if children := {delegation.key: delegation.name for delegation in noted if delegation.is_child}:
        journals = await asyncio.gather(*(_journal_of(turn, name) for name in children.values()))
        for key, records in zip(children, journals, strict=True):
            if records and JOURNAL not in turn.log.notes[key]:
                turn.note(key, JOURNAL, pack(records))
        await turn.commit()  # If the process dies now, the notes keep an erased child from being started afresh.
        await asyncio.gather(*(erase(turn.ports.store, name) for name in children.values()))


async def _journal_of(turn: OpenTurn, name: str) -> list[Record]:
    return list(await stored_records(turn.ports.store, name))


def _find_peer(registry: Registry, name: str) -> AgentAddress:
    actor = registry.find(name)
    if actor is None:
        raise AgentNotFound(f"no agent named {name!r:.200} is running")
    return actor


def _usage_of(request_id: str, conversation: Conversation) -> Usage:
    ended = conversation.ended.get(request_id)
    return Usage.of(ended.usage if ended else ())
