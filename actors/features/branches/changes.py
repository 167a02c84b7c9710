"""Forking a conversation, and changing which branch it goes on from."""

from __future__ import annotations

from functools import partial

from greenroom.actors.agent.address import AgentAddress
from greenroom.actors.agent.recall import first_needed
from greenroom.actors.features.branches import lines, tree
from greenroom.actors.journal import forks, snapshots
from greenroom.actors.journal.journal import Journal
from greenroom.actors.journal.records import AGENTS, HEAD, Record
from greenroom.actors.runtime.registry import Registry
from greenroom.actors.stores.base import Conflict
from greenroom.actors.turn.view import flush
from greenroom.handlers.options import Options
from greenroom.protocol.conversation.messages import Message
from greenroom.protocol.errors import AgentExists, AgentNotFound, UsageError
from greenroom.protocol.names import check_own_name, depth_of


async def fork(actor: AgentAddress, name: str, at: str | None) -> AgentAddress:
    registry, store = Registry.of(actor), actor.ports.store
    check_own_name(name)
    if depth_of(actor.name):
        raise UsageError(f"{actor} is a sub-agent, which is erased with its parent's turn, so it cannot be forked")
    journal, length, snapshot = await actor.read_journal(partial(_locate, at, actor.options), whole=at is not None)
    try:
        await flush(journal, actor.post)
    except Conflict:  # Another process wrote first, so the actor is reading the journal again.
        return await fork(actor, name, at)
    taken = AgentExists(f"there is an agent named {name!r} already; a fork needs a new name")
    if registry.running(name) is not None:
        raise taken
    try:
        await store.commit(forks.creation(name, actor.name, forks.Pointer(journal.stream, length, at), snapshot))
    except Conflict:
        if await store.get(AGENTS, name.encode()) is not None:
            raise taken from None
        raise AgentNotFound(f"{actor} was deleted") from None
    return registry.find(name) or (
        registry.spawn(name, actor.options) if actor.can_run else registry.without_code(name)
    )


def _locate(at: str | None, options: Options, journal: Journal) -> tuple[Journal, int, bytes | None]:
    """A fork of a long conversation as it stands starts with a snapshot. Another gets one after its first turn."""
    conversation, snapshot = journal.conversation, None
    if at is not None:
        tree.check_finished(conversation, at)
    elif conversation.turn is None and journal.snapshots and journal.snapshots.is_long and not options.needs_history:
        first = first_needed(options, conversation, len(conversation.history.messages), options.window)
        snapshot = snapshots.of_fork(conversation, first) if first else None
    return journal, journal.length, snapshot


def rewind(message_id: str, journal: Journal) -> None:
    """An edit. The later messages stay in the store, as a branch."""
    tree.check_head(journal.conversation, message_id)
    journal.add([HEAD, message_id])


def import_history(items: list[Message | Record], journal: Journal) -> None:
    """An edit. The old messages stay in the store, as a branch."""
    journal.add([HEAD, None])
    for item in items:
        journal.add(lines.placed(item, journal.conversation))
