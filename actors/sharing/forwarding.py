"""How a caller reaches the runtime that owns its agent.

Only the owner writes the journal. Another runtime leaves a request or a cancel as a row of `INBOX`, which the owner
removes in the write that acts on it. The sender learns what became of it by reading the journal.
"""

from __future__ import annotations

import msgspec

from greenroom.actors.agent.messages import Cancel, Forwarded, Submit, Watch
from greenroom.actors.journal.journal import Journal
from greenroom.actors.journal.records import INBOX, SEPARATOR, pack, unpack
from greenroom.actors.journal.turn_log import Request
from greenroom.actors.sharing.leases import Leases
from greenroom.protocol.errors import StoreError
from greenroom.protocol.log import WARNING, log

_SERIAL_BYTES = 16


def forward(message: Submit | Watch | Cancel, journal: Journal, leases: Leases) -> None:
    """Leave a row for the owner, unless that has been done."""
    waiter, owner = message.waiter, journal.conversation.owner
    content: object
    if isinstance(message, Submit):
        if waiter.forwarded or waiter.is_stored:
            return
        content = msgspec.structs.asdict(message.target) | {"sender": leases.owner}
    elif waiter.forwarded and waiter.forwarded[1] == owner:
        return  # An owner may take a cancel and die before the turn ends, so each new owner is told again.
    else:
        content = waiter.turn_id
    row = journal.name.encode() + SEPARATOR + leases.next_serial() + journal.stream.to_bytes(8)
    leases.claim(journal)  # The request will wait for this runtime, which must be seen to be alive.
    journal.put(INBOX, row, pack(content))
    waiter.forwarded = row, owner


def is_meant_for(row: bytes, journal: Journal) -> bool:
    """A row may have been read just before its conversation was deleted, and must not enter a namesake."""
    stream = row.partition(SEPARATOR)[2][_SERIAL_BYTES:]
    return not stream or int.from_bytes(stream) == journal.stream  # A row of format 1 names no stream.


def read_forwarded(rows: list[tuple[bytes, bytes]]) -> Forwarded:
    return Forwarded({row: _read_row(row, value) for row, value in rows})


def _read_row(row: bytes, value: bytes) -> Request | str | None:
    """A damaged row is dropped. Its sender still has the request, and enters it once the agent is free."""
    try:
        fields = unpack(value)
        return fields if isinstance(fields, str) else msgspec.convert(fields, Request)
    except (StoreError, msgspec.ValidationError) as error:
        log(WARNING, "bad row skipped", table=INBOX, key=repr(row), error=str(error))
        return None
