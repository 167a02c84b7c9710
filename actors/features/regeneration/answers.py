"""The answers that one message has had. What their tools did outside the conversation is still there."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterable

from greenroom.actors.agent.address import AgentAddress
from greenroom.actors.features.timeline.timeline import records_so_far
from greenroom.actors.journal.conversation import Conversation
from greenroom.actors.journal.reading import turns_in
from greenroom.actors.journal.records import Record
from greenroom.handlers.concurrency.calling import on_thread
from greenroom.protocol.conversation.state import Version


async def last_answers(address: AgentAddress) -> tuple[Conversation, list[Version]]:
    """A copy of the conversation, and the state that each answer to its last turn left, oldest first."""
    return await on_thread(_last_answers, await records_so_far(address))


def _last_answers(records: Iterable[Record]) -> tuple[Conversation, list[Version]]:
    conversation, originals = Conversation(), dict[str, str]()
    states: defaultdict[str | None, list[Version]] = defaultdict(list)
    for turn in turns_in(records, conversation):
        original = (turn.log.request.again or {}).get("of", turn.log.request.id)
        states[original].append(turn.state)
        originals.update((each.id, original) for each in turn.history.messages[turn.log.start_length : turn.length])
    messages = conversation.history.messages
    return conversation, states[originals.get(messages[-1].id)] if messages else []
