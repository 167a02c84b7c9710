"""Going through a stored conversation turn by turn, apart from its actor."""

from __future__ import annotations

import asyncio
from collections.abc import Iterable, Iterator
from itertools import chain
from typing import NamedTuple

from greenroom.actors.journal.conversation import FOLD, Conversation
from greenroom.actors.journal.forks import inheritance
from greenroom.actors.journal.records import AGENTS, FORK, Record, records_in, unseal
from greenroom.actors.journal.turn_log import Ended, TurnLog
from greenroom.actors.stores.base import Store
from greenroom.protocol.conversation.history import History
from greenroom.protocol.conversation.state import Version

_TURNS_AT_ONCE = 100


class PastTurn(NamedTuple):
    log: TurnLog
    ended: Ended | None
    """`None` if the turn is open."""
    history: History
    """The history that its prompts were cut from. Later turns may have added to it."""
    length: int
    """How many messages that had when the turn ended."""
    state: Version
    """The state that it left."""


async def stored_records(store: Store, name: str) -> Iterable[Record]:
    """All of an agent's records, inherited ones first. They are unpacked as they are read."""
    if (found := await store.read_named(AGENTS, name.encode())) is None:
        return ()
    stream, entries = found[0], found[1].entries
    is_fork = bool(entries) and unseal(entries[0], 0, name, store.durable)[0][0] == FORK
    return chain(await inheritance(store, stream, name) if is_fork else (), records_in(entries, name, store.durable))


def turns_in(records: Iterable[Record], conversation: Conversation | None = None) -> Iterator[PastTurn]:
    """Each turn, oldest first. The records are folded into `conversation`, if one is given."""
    conversation = conversation or Conversation()
    for record in records:
        turn, history = conversation.turn, conversation.history
        FOLD[record[0]](conversation, record)
        if turn is not None and conversation.turn is None:
            yield PastTurn(turn, conversation.last, history, len(history.messages), conversation.state.version)
    if conversation.turn is not None:
        history = conversation.history
        yield PastTurn(conversation.turn, None, history, len(history.messages), conversation.state.version)


async def read_turns(records: Iterable[Record], conversation: Conversation) -> list[PastTurn]:
    """The same, on the loop, which other work gets between slices."""
    turns = []
    for turn in turns_in(records, conversation):
        turns.append(turn)
        if not len(turns) % _TURNS_AT_ONCE:
            await asyncio.sleep(0)
    return turns
