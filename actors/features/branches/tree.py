"""Reading a conversation's tree of messages: its branches, and the records that rebuild one of them."""

from __future__ import annotations

import msgspec

from greenroom.actors.journal import records
from greenroom.actors.journal.conversation import Conversation, Node
from greenroom.protocol.conversation.content import text_of
from greenroom.protocol.conversation.history import History
from greenroom.protocol.conversation.state import State, Version
from greenroom.protocol.data import Record
from greenroom.protocol.errors import UsageError

_PREVIEW_CHARS = 80


class Branch(Record, frozen=True):
    """One way through a conversation, named by its last message."""

    id: str
    message_count: int
    timestamp: float
    preview: str
    """The start of the last message's text."""
    current: bool


def branches(conversation: Conversation) -> list[Branch]:
    """One for each message that nothing follows, and for the current one, in the order that they were added."""
    messages = conversation.history.messages
    current = messages[-1].id if messages else None
    followed = {node.parent for node in conversation.nodes.values()}
    depths: dict[str | None, int] = {None: 0}
    found = []
    for message_id, node in conversation.nodes.items():
        depth = depths[message_id] = depths[node.parent] + 1
        if message_id == current or message_id not in followed:
            preview = text_of(node.message.body["content"])[:_PREVIEW_CHARS]
            found.append(Branch(message_id, depth, node.message.timestamp, preview, message_id == current))
    return found


def path_to(conversation: Conversation, message_id: str) -> list[Node]:
    if message_id not in conversation.nodes:
        raise UsageError(f"the conversation has no message {message_id!r:.80}")
    return conversation.path_to(message_id)


def check_head(conversation: Conversation, message_id: str) -> None:
    """Raise unless a conversation can go on from this message."""
    if waiting := History(node.message for node in path_to(conversation, message_id)).unanswered:
        raise UsageError(
            f"at the message {message_id!r}, the tool call {next(iter(waiting))!r} has no result yet; "
            "choose a message before the call or after its results"
        )


def check_finished(conversation: Conversation, message_id: str) -> None:
    """The same, and raise if the message's turn is still open."""
    if conversation.turn is not None and message_id in conversation.turn.staged:
        raise UsageError(f"the turn of the message {message_id!r} has not finished")
    check_head(conversation, message_id)


def snapshot(conversation: Conversation, at: str | None) -> list[records.Record]:
    """Records that rebuild the path to a message, with the state at each. `None` is the last finished turn."""
    turn, messages = conversation.turn, conversation.history.messages
    if at is not None:
        path = path_to(conversation, at)
        last = path[-1].state
    else:
        length, last = (turn.start_length, turn.start_state) if turn else (len(messages), conversation.state.version)
        path = [conversation.nodes[message.id] for message in messages[:length]]
    rebuilt: list[records.Record] = []
    version = None
    for node in path:
        rebuilt += _patches(version, version := node.state)
        rebuilt.append([records.SEED, [msgspec.structs.astuple(node.message)]])
    return rebuilt + _patches(version, last)


def _patches(old: Version, new: Version) -> list[records.Record]:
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
