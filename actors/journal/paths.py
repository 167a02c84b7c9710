"""One way through a conversation's tree of messages, and the records that rebuild it."""

from __future__ import annotations

from collections.abc import Iterator

import msgspec

from greenroom.actors.journal import records
from greenroom.actors.journal.conversation import Conversation, TreeEntry
from greenroom.protocol.conversation.state import State, Version
from greenroom.protocol.errors import UsageError


def path_to(conversation: Conversation, message_id: str) -> list[TreeEntry]:
    if message_id not in conversation.nodes:
        raise UsageError(f"the conversation has no message {message_id!r:.80}")
    return conversation.path_to(message_id)


def records_to(conversation: Conversation, at: str | None) -> Iterator[records.Record]:
    """Records that rebuild the path to a message, with the state at each. `None` is the last finished turn."""
    turn, messages = conversation.turn, conversation.history.messages
    if at is not None:
        path = path_to(conversation, at)
        last = path[-1].state
    else:
        length, last = (turn.start_length, turn.start_state) if turn else (len(messages), conversation.state.version)
        path = [conversation.nodes[message.id] for message in messages[:length]]
    version = None
    for node in path:
        yield from patches_between(version, version := node.state)
        yield [records.SEED, [msgspec.structs.astuple(node.message)]]
    yield from patches_between(version, last)


def patches_between(old: Version, new: Version) -> list[records.Record]:
    """The records that lead from one version of the state to another."""
    patches: list[records.Record] = []
    while new is not old and new is not None:
        new, private, patch = new
        patches.append([records.PATCH, private, patch])
    if new is not old:  # After a rewind, the old version may be on a side line, so start from nothing.
        state = State(old)
        sides = (False, state.values), (True, state.private)
        patches += [[records.PATCH, private, dict.fromkeys(values)] for private, values in sides if values]
    return patches[::-1]
