"""Reading a conversation's tree of messages: its branches, and the records that rebuild one of them."""

from __future__ import annotations

from greenroom.actors.journal.conversation import Conversation
from greenroom.actors.journal.paths import path_to
from greenroom.protocol.conversation.content import text_of
from greenroom.protocol.conversation.history import History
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
