"""Finding a conversation's last turn, and the edits that it made."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any, NamedTuple, Protocol

from greenroom.handlers.features.workspace.changes import UNDO
from greenroom.protocol.conversation.history import History
from greenroom.protocol.conversation.state import State, Version
from greenroom.protocol.errors import UsageError


class ConversationView(Protocol):
    """What this needs of the conversation that an agent's address lets a caller read."""

    history: History
    state: State

    @property
    def nodes(self) -> Mapping[str, Any]: ...

    @property
    def ended(self) -> Mapping[str, Any]: ...

    @property
    def turn(self) -> object: ...


class LastTurn(NamedTuple):
    head: str
    """The id of its last message."""
    parent: str | None
    """That of the message before it."""
    records: list[bytes]
    """Its undo records, oldest first."""


def last_turn(conversation: ConversationView) -> LastTurn:
    if conversation.turn is not None:
        raise UsageError("the agent has begun another turn, so there is no last one to undo")
    messages = conversation.history.messages
    for message in reversed(messages):
        # A steering message ends with the turn that it joined. An imported message has no turn at all.
        ended = conversation.ended.get(message.id)
        is_added = message.id.partition(".")[0] in conversation.ended
        if ended.turn == message.id if ended else message.body["role"] == "user" and not is_added:
            node = conversation.nodes[message.id]
            return LastTurn(messages[-1].id, node.parent, _records_between(node.state, conversation.state.version))
    raise UsageError("there is no turn to undo")


def _records_between(earlier: Version, version: Version) -> list[bytes]:
    records = []
    while version is not earlier:
        if version is None:
            raise UsageError("the last turn cannot be undone, because the conversation has changed branch within it")
        version, private, patch = version
        if private and type(patch.get(UNDO)) is bytes:
            records.append(patch[UNDO])
    return records[::-1]
