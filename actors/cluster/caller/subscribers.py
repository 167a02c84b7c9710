"""Handing the shards' events to the subscribers, who stay with the caller."""

from __future__ import annotations

from collections.abc import Mapping
from typing import NamedTuple

from greenroom.actors.agent.address import AgentAddress
from greenroom.actors.agent.replies import final_event, paused_reply, stored_result
from greenroom.actors.cluster.caller.calls import ShardCall
from greenroom.actors.cluster.caller.drafts import Drafts
from greenroom.actors.cluster.packing import Packer
from greenroom.actors.cluster.shard.outbox import Broadcast
from greenroom.actors.journal import questions
from greenroom.actors.journal.journal import Journal
from greenroom.actors.stores.base import Conflict
from greenroom.handlers.delivery.outlet import Outlet
from greenroom.protocol.errors import Error, describe
from greenroom.protocol.events import Done, Event, Failed, Lagged, StatusEvent
from greenroom.protocol.log import WARNING, log
from greenroom.protocol.replies import Reply


class _Unfinished(NamedTuple):
    """A turn that subscribers have heard of, and have had no final event for."""

    turn: str
    shard: int
    drafts: Drafts


class Subscribers:
    """It follows what they hear, to put that right when a turn loses its shard."""

    def __init__(self, packer: Packer) -> None:
        self._packer = packer
        self._unfinished: dict[str, _Unfinished] = {}
        """By agent."""

    def publish(self, shard: int, broadcast: Broadcast) -> list[Outlet]:
        """Returns those who got something."""
        numbers = set[int]().union(*(audience for _, audience in broadcast))
        outlets = {number: outlet for number in numbers if (outlet := self._packer.numbered.get(number))}
        for sent, audience in broadcast:
            for event in self._follow(shard, sent):
                for number in audience:
                    if outlet := outlets.get(number):
                        outlet.put(event)
        return list(outlets.values())

    def forget(self, name: str) -> None:
        self._unfinished.pop(name, None)

    async def make_up_for(self, shard: int, calls: Mapping[int, ShardCall]) -> None:
        """Send the final events that a dead shard stored and did not send, before its agents start again.

        The turns to look for are those that it had told of, and those of the calls that it had not answered.
        """
        awaited = {call.request: call for call in calls.values() if call.was_sent and call.request}
        turns = {name: {heard.turn} for name, heard in self._unfinished.items() if heard.shard == shard}
        for name, turn in awaited:
            turns.setdefault(name, set()).add(turn)
        registry = self._packer.registry
        for name, ids in turns.items():
            try:
                actor = registry.find(name) or registry.without_code(name)
                outlets = actor.publisher.outlets(actor.options)
                events = await _final_events(actor, ids) if outlets else []
            except (Error, Conflict) as error:
                log(WARNING, "final events may be lost", agent=name, error=describe(error))
                continue
            for event in events:
                self._follow(shard, event)
                if call := awaited.get((name, event.turn)):
                    call.request = None
                for outlet in outlets:
                    outlet.put(event)

    def _follow(self, shard: int, event: Event) -> list[Event]:
        """What subscribers get for an event."""
        heard = self._unfinished.get(event.agent)
        if heard is not None and heard.turn != event.turn:
            heard = None
        if isinstance(event, Done | Failed):
            if heard is not None:
                del self._unfinished[event.agent]
        elif isinstance(event, StatusEvent):
            if event.state == "thinking":
                self._unfinished[event.agent] = _Unfinished(event.turn, shard, Drafts())
                # A turn that starts again says so with `retry`. That takes the number of the repeated status.
                if heard is not None and (retries := heard.drafts.interrupt()):
                    return retries
        elif not isinstance(event, Lagged):
            if heard is None:  # The first subscriber came in the middle of the turn.
                heard = self._unfinished[event.agent] = _Unfinished(event.turn, shard, Drafts())
            heard.drafts.note(event)
        return [event]


async def _final_events(actor: AgentAddress, turns: set[str]) -> list[Event]:
    """For those of the turns that have ended or paused, in order, with the last numbers that the agent has used."""
    name, ports, now = actor.name, actor.ports, actor.ports.clock.now()
    journal = Journal(name, durable=True)
    await journal.catch_up(ports.store)
    conversation = journal.conversation
    results: dict[str, Reply | Error] = {
        ended.turn: await stored_result(ended, actor.options, ports.threads)
        for request, ended in conversation.ended.items()
        if request in turns and request == ended.turn  # A message that joined a turn has no event of its own.
    }
    if (last := conversation.turn) and last.request.id in turns and last.questions is not None:
        asked, _ = await questions.of_pause(ports.store, name, last, now)
        results[last.request.id] = paused_reply(conversation, asked, now)
    return [
        final_event(name, turn, seq, result)
        for seq, (turn, result) in enumerate(results.items(), conversation.seq - len(results) + 1)
    ]
