"""A snapshot stands for the start of a long stream, so that waking costs what the next prompt needs.

It is only a cache, taken when no turn is open or queued. The conversation that it gives is partial: it has the
state, the counters and the last messages, but of the older turns only the digests of their ids and keys.
"""

from __future__ import annotations

from collections.abc import Mapping
from itertools import islice

from msgspec.structs import astuple

from greenroom.actors.journal import records
from greenroom.actors.journal.conversation import Conversation, Earlier, TreeEntry
from greenroom.actors.journal.records import SNAPSHOTS, seal, unseal
from greenroom.actors.journal.turn_log import Ended
from greenroom.actors.stores.base import Row, Store, position_in, snapshot_key
from greenroom.protocol.conversation.history import History
from greenroom.protocol.conversation.messages import Message
from greenroom.protocol.conversation.partial import LastIds, digest

RowChanges = dict[Row, bytes | None]

LEAST_GROWTH = 32 * 1024
"""The bytes that a stream gains between snapshots, at the least. Applying this many takes a few milliseconds."""
_FIRST = 4
"""The first waits for this many times as much, so that a conversation of a few hundred messages takes no more room."""
GROWTH_FACTOR = 4
"""It also gains this many times the snapshot's size, so that snapshots add little to what is written."""
_DIGEST_WEIGHT = 1 / 16
"""Digests count for less of that size. They are read at almost no cost, so they must not make the rest wait long."""

FOLDS_ON_PART = frozenset(
    {
        *(records.ACCEPT, records.BEGIN, records.RESUME, records.RELEASE, records.PAUSE, records.END, records.DROP),
        *(records.STEP, records.RESULT, records.STAGE, records.ERROR, records.NOTE, records.HOLD, records.CHECKPOINT),
        *(records.APPEND, records.REVISE, records.PATCH, records.USAGE, records.SNAPSHOT),
        *(records.PROMPT, records.REPLY, records.TEXT, records.ADMIT),
    }
)
"""The records that need nothing of what a snapshot leaves out. With any other after it, the whole stream is read."""


class _Digests:
    """The digests of a dict's keys. While it stays the same dict, each is computed once."""

    _names: Mapping[str, object] | None = None

    def of(self, names: Mapping[str, object], earlier: bytes) -> bytes:
        if names is not self._names:
            self._names, self._count, self._joined = names, 0, earlier
        self._joined += b"".join(map(digest, islice(names, self._count, None)))
        self._count = len(names)
        return self._joined


class Snapshots:
    """When one stream is due its next snapshot, and the rows that replace the last."""

    __slots__ = ("_digests", "_due", "_position", "growth")

    def __init__(self) -> None:
        self.growth = 0
        """The bytes of the entries that no snapshot stands for."""
        self._position = 0
        self._due = _FIRST * LEAST_GROWTH
        self._digests: tuple[_Digests, _Digests, _Digests] | None = None

    @property
    def is_due(self) -> bool:
        return self.growth >= self._due

    @property
    def is_long(self) -> bool:
        """Whether the stream is long enough to have a snapshot."""
        return bool(self._position) or self.growth >= _FIRST * LEAST_GROWTH

    def found(self, position: int) -> None:
        """The stream's snapshot stands for the entries before this position."""
        self._position, self._due, self.growth = position, LEAST_GROWTH, 0

    def take(self, conversation: Conversation, first: int, stream: int, position: int) -> RowChanges | None:
        """The rows of a snapshot with the messages from `first` on, unless it would save too little."""
        history, earlier = conversation.history, conversation.earlier
        if conversation.turn is not None or conversation.queue:
            return None
        if not first and earlier is None and len(conversation.nodes) == len(history.messages):
            self._due = self.growth + LEAST_GROWTH
            return None
        ids, keys, calls = self._digests = self._digests or (_Digests(), _Digests(), _Digests())
        digests = (
            ids.of(conversation.ended, earlier.ids if earlier else b""),
            keys.of(conversation.keys, earlier.keys if earlier else b""),
            calls.of(history.calls, _earlier_calls(history)),
        )
        last = conversation.last and (conversation.last.turn, conversation.last.status, conversation.last.timestamp)
        turns = conversation.accepted, conversation.seq, conversation.script, conversation.frame, last, *digests[:2]
        value = seal([_branch(conversation, first, digests[2]), turns], position)
        size = len(value) - sum(map(len, digests)) * (1 - _DIGEST_WEIGHT)
        self._due = max(LEAST_GROWTH, int(GROWTH_FACTOR * size))
        if not self.is_due:
            return None
        replaced: RowChanges = {(SNAPSHOTS, snapshot_key(stream, self._position)): None} if self._position else {}
        self._position, self.growth = position, 0
        return replaced | rows_of(stream, position, value)


def rows_of(stream: int, position: int, value: bytes) -> RowChanges:
    """The row at position 0 names the other, so that a deletion conflicts with a snapshot that it has not seen."""
    key = snapshot_key(stream, position)
    return {(SNAPSHOTS, key): value, (SNAPSHOTS, snapshot_key(stream, 0)): key}


def of_fork(conversation: Conversation, first: int) -> bytes:
    """A snapshot for after the first entry of a fork, which has its parent's messages and state but no turns."""
    calls = _Digests().of(conversation.history.calls, _earlier_calls(conversation.history))
    return seal([_branch(conversation, first, calls), (0, 0, b"", None, None, b"", b"")], 1)


def restore(value: bytes, position: int, name: str) -> Conversation:
    (first, size, system, calls, has_clipped, messages, values, private), turns = unseal(value, position, name)
    conversation = Conversation()
    conversation.accepted, conversation.seq, conversation.script, conversation.frame, last, ids, keys = turns
    conversation.last, conversation.earlier = last and Ended(*last), Earlier(ids, keys)
    if first:
        conversation.history = History.starting_at(first, size, system, calls, has_clipped)
    conversation.state.apply(False, values)
    conversation.state.apply(True, private)
    for fields in messages:
        conversation.history.append(message := Message(*fields))
        conversation.nodes[message.id] = TreeEntry(message, None, None)  # Only whole conversations are asked for paths.
    return conversation


async def erasure(store: Store, stream: int) -> tuple[RowChanges, RowChanges]:
    """The rows to write and to expect when a stream is erased."""
    naming = SNAPSHOTS, snapshot_key(stream, 0)
    key = await store.get(*naming)
    rows: RowChanges = {} if key is None else {naming: None, (SNAPSHOTS, snapshot_key(stream, position_in(key))): None}
    return rows, {naming: key}


def _branch(conversation: Conversation, first: int, calls: bytes) -> tuple[object, ...]:
    """The messages that it keeps include the last, and do not start with a result."""
    history, state = conversation.history, conversation.state
    first = max(history.first, min(first, len(history.messages) - 1))
    while first and "tool_call_id" in history.messages[first].body:
        first -= 1
    before = history.offsets[first], history.system_before(first), calls, history.has_clipped
    return first, *before, [astuple(message) for message in history.messages[first:]], state.values, state.private


def _earlier_calls(history: History) -> bytes:
    return history.calls.earlier if isinstance(history.calls, LastIds) else b""
