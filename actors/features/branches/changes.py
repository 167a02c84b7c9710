"""Forking a conversation, and changing which branch it goes on from."""

from __future__ import annotations

from greenroom.actors.agent import AgentActor
from greenroom.actors.features.branches import forks, lines, tree
from greenroom.actors.journal.conversation import Conversation
from greenroom.actors.journal.journal import Journal
from greenroom.actors.journal.records import AGENTS, HEAD, Record
from greenroom.actors.stores.base import Conflict
from greenroom.protocol.conversation.messages import Message
from greenroom.protocol.errors import AgentExists, AgentNotFound, UsageError
from greenroom.protocol.names import check_own_name, depth_of


async def fork(actor: AgentActor, name: str, at: str | None) -> AgentActor:
    driver, registry = actor.driver, actor.registry
    check_own_name(name)
    if depth_of(actor.name):
        raise UsageError(f"{actor} is a sub-agent, which is erased with its parent's turn, so it cannot be forked")

    def locate(conversation: Conversation) -> tuple[Journal, int]:
        if at is not None:
            tree.check_finished(conversation, at)
        assert driver.journal is not None
        return driver.journal, driver.journal.length

    journal, length = await driver.view(locate)
    try:
        await journal.flush()
    except Conflict:  # Another process wrote first, so the driver is reading the journal again.
        return await fork(actor, name, at)
    taken = AgentExists(f"there is an agent named {name!r} already; a fork needs a new name")
    if registry.running(name) is not None:
        raise taken
    try:
        await journal.store.commit(forks.creation(name, actor.name, forks.Pointer(journal.stream, length, at)))
    except Conflict:
        if await journal.store.get(AGENTS, name.encode()) is not None:
            raise taken from None
        raise AgentNotFound(f"{actor} was deleted") from None
    return registry.find(name) or (
        registry.spawn(name, driver.options) if driver.has_code else registry.without_code(name)
    )


async def rewind(message_id: str, journal: Journal) -> None:
    """A chore. The later messages stay in the store, as a branch."""
    tree.check_head(journal.conversation, message_id)
    journal.add([HEAD, message_id])


async def import_history(items: list[Message | Record], journal: Journal) -> None:
    """A chore. The old messages stay in the store, as a branch."""
    journal.add([HEAD, None])
    for item in items:
        journal.add(lines.placed(item, journal.conversation))
