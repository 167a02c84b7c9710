"""Finding a conversation's last turn, and the edits that it made."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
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


def last_turn(conversation: ConversationView, answers: Sequence[Version] = ()) -> LastTurn:
    """`answers` are the states that the turn and its regenerations left. The edits of them all are on disk."""
    if conversation.turn is not None:
        raise UsageError("the agent has begun another turn, so there is no last one to undo")
    messages = conversation.history.messages
    for message in reversed(messages):
        # A steering message ends with the turn that it joined. An imported message has no turn at all.
        ended = conversation.ended.get(message.id)
        is_added = message.id.partition(".")[0] in conversation.ended
        if ended.turn == message.id if ended else message.body["role"] == "user" and not is_added:
            node = conversation.nodes[message.id]
            records = _records_between(node.state, conversation.state.version)
            return LastTurn(messages[-1].id, node.parent, _records_of(answers, node.state) if answers[1:] else records)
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


def _records_of(branches: Sequence[Version], start: Version) -> list[bytes]:
    """The records that the branches hold and `start` does not, each once."""
    seen: set[int] = set()

    def take_unseen(version: Version) -> list[bytes]:
        earlier = version
        while earlier is not None and id(earlier) not in seen:
            seen.add(id(earlier))
            earlier = earlier[0]
        return _records_between(earlier, version)

    take_unseen(start)
    return [record for branch in branches for record in take_unseen(branch)]
