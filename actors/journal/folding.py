"""Applying many records without holding the loop."""

from __future__ import annotations

import asyncio
from collections.abc import Iterable

from greenroom.actors.journal.conversation import FOLD, Conversation
from greenroom.actors.journal.records import Record

SLICE = 1000
"""How many records are applied before other work gets a turn."""


async def fold(conversation: Conversation, records: Iterable[Record], durable: bool) -> int:
    """Returns how many there were. A reading of the store in memory must not suspend, so it has no slices."""
    count = 0
    for count, record in enumerate(records, 1):
        FOLD[record[0]](conversation, record)
        if durable and not count % SLICE:
            await asyncio.sleep(0)
    return count
