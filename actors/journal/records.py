"""The journal's format.

A record is an array whose first item is one of the numbers below. The records of one commit make one entry.
`at` is milliseconds since the turn's request was accepted. A `key` names an effect within its turn.
"""

from __future__ import annotations

import os
import struct
import threading
import zlib
from collections.abc import Iterable, Iterator, Sequence
from typing import Any

import msgpack

from greenroom.protocol.errors import StoreError

FORMAT = 2

Record = Sequence[Any]

ACCEPT = 0  # id, time in ms, input, the other fields of Request that are set or None
BEGIN = 1  # owner, the script's digest if it has changed, window: the first queued request becomes the open turn
RESUME = 2  # owner: the open turn goes on, after a pause or in place of an owner that died
RELEASE = 3  # seq: the owner leaves the rest of the work to whoever comes next
STEP = 4  # scope, at, inputs (effect numbers and the ids of joining requests), the last effect that it asked for
RESULT = 5  # key, at, value
STAGE = 6  # key, at, body, marks: a result that is a message
ERROR = 7  # key, at, [kind, message]
NOTE = 8  # key, name, value
APPEND = 9  # the key of a staged message, the id of a joining request, or "" for the turn's own input
PATCH = 10  # private, patch, and perhaps the key of the effect whose function made it
USAGE = 11  # ModelCall.to_fields, with the key of the effect that made the call, or None
PAUSE = 12  # seq, question ids. Or seq, the ids added since the turn's last pause, and those removed.
END = 13  # seq, at, status, the key of the reply's message, output or [kind, message], whether to exclude the input
DROP = 14  # seq, request id, status, [kind, message]: a queued request ends without running
SEED = 15  # [[id, timestamp, body, marks], ...]: messages added outside a turn
HEAD = 16  # message id or None: the conversation goes on from there
HOLD = 17  # key, at, value, shown: a result of which the script sees only a part
CHECKPOINT = 18  # scope, effect number, value: the script can start again from here
FORK = 19  # the first record of a fork: its row in BASES says what comes before
REVISE = 20  # call id, arguments: a person has edited the arguments of a call of the open turn
PROMPT = 21  # key, pieces or None if nothing was sent, the frame if it has changed: see prompts.py
REPLY = 22  # key, reply or [kind, message, status]: what came of the last prompt, unless the effect's result says it
TEXT = 23  # digest, a message or a list of pieces: what prompts hold that the history does not
ADMIT = 24  # id, input or None: a request has got past turn middleware, or an earlier message has new content
SNAPSHOT = 25  # the last record of an entry that was written together with a snapshot

_BIG_INTEGER = 1
_KEPT_BUFFER_BYTES = 1 << 20
_HEADER = struct.Struct(">BI")

# Tables
AGENTS = "agents"  # name: [stream], or a tombstone: see erasure.py
SCRIPTS = "scripts"  # digest: the script
OPEN = "open"  # name: the owner of work that is under way, or nothing if it has none
OWNERS = "owners"  # owner: [machine, process id, heartbeat]
DUE = "due"  # time + name + question id: nothing. The agent has something to look at from that time.
INBOX = "inbox"  # name + sender + number: a request or a cancel, for the runtime that owns the agent
PENDING = "pending"  # name + question id: the question
DECISIONS = "decisions"  # name + question id: [question, decision]
BASES = "bases"  # a fork's stream: {stream, length, at} in its parent, or records, once the parent is deleted
FORKS = "forks"  # stream + a fork's stream: nothing. The stream alone: its latest fork's stream.
SNAPSHOTS = "snapshots"  # stream + position: see snapshots.py. Stream + 0: the key of that row.
SCHEDULES = "schedules"  # name + nothing: [name, its schedules]
TASKS = "tasks"  # See actors/features/tasks/rows.py.
PROMPTS = "prompts"  # digest: a stamp, then a system prompt or a list of tools
PROMPT_USERS = "prompt_users"  # digest + name: nothing
USED_PROMPTS = "used_prompts"  # name + digest: nothing
MEMORY = "memory"  # See actors/features/memory/rows.py.

SEPARATOR = b"\xff"
"""Ends a name inside a key. UTF-8 never holds this byte."""


def new_stream() -> int:
    """A stream is not named after its agent, so a writer from before a delete cannot add to a namesake."""
    return int.from_bytes(os.urandom(8)) >> 1 or 1


class _Packers(threading.local):
    """Making a packer costs more than using it, so each thread keeps one. Its buffer never shrinks."""

    def __init__(self) -> None:
        self.renew()

    def renew(self) -> None:
        self.packer = msgpack.Packer(default=lambda value: _pack_big_integer(value))


_packers = _Packers()


def pack(value: object) -> bytes:
    packed: bytes = _packers.packer.pack(value)
    if len(packed) > _KEPT_BUFFER_BYTES:
        _packers.renew()
    return packed


def unpack(packed: bytes | memoryview) -> Any:
    try:
        return msgpack.unpackb(packed, ext_hook=_unpack_big_integer)
    except ValueError as error:
        raise StoreError(f"a stored value is damaged: {error!r}") from error


def seal(records: list[Record], position: int, durable: bool = True) -> bytes:
    """An entry: the format, a checksum, then the records. The checksum covers the position, so a gap shows too.

    An entry that never leaves the process's memory needs none.
    """
    packed = pack(records)
    return _HEADER.pack(FORMAT, zlib.crc32(packed, position) if durable else 0) + packed


def unseal(entry: bytes, position: int, agent: str, durable: bool = True) -> list[Record]:
    packed = memoryview(entry)[_HEADER.size :]
    if entry and entry[0] > FORMAT:
        raise StoreError(
            f"{agent!r} is stored in format {entry[0]}; this release reads up to {FORMAT}. Upgrade greenroom"
        )
    if durable and (not packed or not entry[0] or _HEADER.unpack_from(entry)[1] != zlib.crc32(packed, position)):
        raise StoreError(f"the journal of {agent!r} is damaged at entry {position}")
    records: list[Record] = unpack(packed)
    return records


def records_in(entries: Iterable[bytes], agent: str, durable: bool) -> Iterator[Record]:
    """The records of a stream's entries, from its first."""
    for position, entry in enumerate(entries):
        yield from unseal(entry, position, agent, durable)


def _pack_big_integer(value: object) -> object:
    """msgpack's own integers stop at 64 bits."""
    if not isinstance(value, int):
        raise TypeError(f"the journal holds only JSON data and bytes; got {type(value).__name__}")
    return msgpack.ExtType(_BIG_INTEGER, value.to_bytes(value.bit_length() // 8 + 1, signed=True))


def _unpack_big_integer(code: int, data: bytes) -> int:
    if code != _BIG_INTEGER:
        raise ValueError(f"unknown extension {code}")
    return int.from_bytes(data, signed=True)
