"""Going through every turn on the loop without holding them all, which would cost as much again to collect."""

from __future__ import annotations

import asyncio
from collections.abc import AsyncIterator, Iterable

from greenroom.actors.journal.conversation import Conversation
from greenroom.actors.journal.reading import PastTurn, turns_in
from greenroom.actors.journal.records import Record

_TURNS_AT_ONCE = 100


async def each_turn(records: Iterable[Record], conversation: Conversation) -> AsyncIterator[PastTurn]:
    """The records are folded into `conversation`. Other work gets the loop between slices."""
    for count, turn in enumerate(turns_in(records, conversation), 1):
        yield turn
        if not count % _TURNS_AT_ONCE:
            await asyncio.sleep(0)
