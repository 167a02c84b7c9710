"""Going through a stored conversation turn by turn, apart from its actor."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from itertools import chain

from greenroom.actors.journal.conversation import FOLD, Conversation
from greenroom.actors.journal.forks import inheritance
from greenroom.actors.journal.records import AGENTS, FORK, Record, records_in, unpack, unseal
from greenroom.actors.journal.turn_log import Ended, TurnLog
from greenroom.actors.stores.base import Store


async def stored_records(store: Store, name: str) -> Iterable[Record]:
    """All of an agent's records, inherited ones first. They are unpacked as they are read."""
    row = await store.get(AGENTS, name.encode())
    stream = 0 if row is None else unpack(row)[0]
    entries = await store.read(stream) if stream else []
    is_fork = bool(entries) and unseal(entries[0], 0, name, store.durable)[0][0] == FORK
    return chain(await inheritance(store, stream, name) if is_fork else (), records_in(entries, name, store.durable))


def turns_in(records: Iterable[Record]) -> Iterator[tuple[TurnLog, Ended | None]]:
    """Each turn's log, and how it ended unless it is open."""
    conversation = Conversation()
    for record in records:
        turn = conversation.turn
        FOLD[record[0]](conversation, record)
        if turn is not None and conversation.turn is None:
            yield turn, conversation.last
    if conversation.turn is not None:
        yield conversation.turn, None
