"""Forking a conversation, and changing which branch it goes on from."""

from __future__ import annotations

from functools import partial

from greenroom.actors.agent.address import AgentAddress
from greenroom.actors.features.branches import lines, tree
from greenroom.actors.journal import forks
from greenroom.actors.journal.journal import Journal
from greenroom.actors.journal.records import AGENTS, HEAD, Record
from greenroom.actors.runtime.registry import Registry
from greenroom.actors.stores.base import Conflict
from greenroom.actors.turn.view import flush
from greenroom.protocol.conversation.messages import Message
from greenroom.protocol.errors import AgentExists, AgentNotFound, UsageError
from greenroom.protocol.names import check_own_name, depth_of


async def fork(actor: AgentAddress, name: str, at: str | None) -> AgentAddress:
    registry, store = Registry.of(actor), actor.ports.store
    check_own_name(name)
    if depth_of(actor.name):
        raise UsageError(f"{actor} is a sub-agent, which is erased with its parent's turn, so it cannot be forked")
    journal, length = await actor.read_journal(partial(_locate, at))
    try:
        await flush(journal, actor.post)
    except Conflict:  # Another process wrote first, so the actor is reading the journal again.
        return await fork(actor, name, at)
    taken = AgentExists(f"there is an agent named {name!r} already; a fork needs a new name")
    if registry.running(name) is not None:
        raise taken
    try:
        await store.commit(forks.creation(name, actor.name, forks.Pointer(journal.stream, length, at)))
    except Conflict:
        if await store.get(AGENTS, name.encode()) is not None:
            raise taken from None
        raise AgentNotFound(f"{actor} was deleted") from None
    return registry.find(name) or (
        registry.spawn(name, actor.options) if actor.can_run else registry.without_code(name)
    )


def _locate(at: str | None, journal: Journal) -> tuple[Journal, int]:
    if at is not None:
        tree.check_finished(journal.conversation, at)
    return journal, journal.length


def rewind(message_id: str, journal: Journal) -> None:
    """An edit. The later messages stay in the store, as a branch."""
    tree.check_head(journal.conversation, message_id)
    journal.add([HEAD, message_id])


def import_history(items: list[Message | Record], journal: Journal) -> None:
    """An edit. The old messages stay in the store, as a branch."""
    journal.add([HEAD, None])
    for item in items:
        journal.add(lines.placed(item, journal.conversation))
