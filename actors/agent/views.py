"""The usual ways to read a conversation, and to replace its history."""

from __future__ import annotations

from typing import cast

import msgspec

from greenroom.actors.agent.actor import AgentActor
from greenroom.actors.agent.address import AgentAddress
from greenroom.actors.journal import paths
from greenroom.actors.journal.conversation import Conversation
from greenroom.actors.journal.journal import Journal
from greenroom.actors.journal.records import HEAD, SEED, Record
from greenroom.protocol.conversation.messages import Message
from greenroom.protocol.data import JsonObject, decode
from greenroom.protocol.replies import AgentState, Status
from greenroom.protocol.usage import Usage


def records_to(at: str | None, conversation: Conversation) -> list[Record]:
    return list(paths.records_to(conversation, at))


def state(conversation: Conversation) -> JsonObject:
    return {key: decode(text) for key, text in conversation.state.values.items()}


def usage(conversation: Conversation) -> Usage:
    return Usage.of(conversation.usage)


async def status(actor: AgentAddress) -> Status:
    """Give this to `perform`, since only the actor knows of its restarts."""
    seen = await actor.read(lambda each: (state_of(each), len(each.history.messages), len(each.queue)), whole=False)
    return Status(*seen, cast(AgentActor, actor).restarts)


def state_of(conversation: Conversation) -> AgentState:
    if conversation.has_work:
        return "thinking"
    if conversation.turn is not None:
        return "paused"
    return "error" if conversation.last and conversation.last.status == "failed" else "idle"


def replace_history(messages: list[Message], journal: Journal) -> None:
    """An edit. The old messages stay in the store, as a branch."""
    journal.add([HEAD, None])
    if messages:
        journal.add([SEED, [msgspec.structs.astuple(message) for message in messages]])
