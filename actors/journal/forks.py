"""A fork shares its start with its parent: a row points into the parent's stream, until that is deleted."""

from __future__ import annotations

from collections.abc import Iterable
from itertools import chain

import msgspec

from greenroom.actors.journal import snapshots
from greenroom.actors.journal.conversation import Conversation
from greenroom.actors.journal.folding import fold
from greenroom.actors.journal.paths import records_to
from greenroom.actors.journal.records import (
    AGENTS,
    BASES,
    FORK,
    FORKS,
    SNAPSHOT,
    Record,
    new_stream,
    pack,
    records_in,
    seal,
    unpack,
    unseal,
)
from greenroom.actors.journal.snapshots import RowChanges
from greenroom.actors.stores.base import Change, Store
from greenroom.protocol.errors import StoreError


class Pointer(msgspec.Struct, frozen=True):
    """A place in a conversation: a message, or else the last finished turn, as of so many entries of its stream."""

    stream: int
    length: int
    at: str | None


def creation(name: str, parent: str, pointer: Pointer, snapshot: bytes | None = None) -> Change:
    """The change that makes a fork. It conflicts if the name is taken, or the parent has been deleted."""
    stream = new_stream()
    rows: RowChanges = {(AGENTS, name.encode()): pack([stream])}
    expect: RowChanges = {(AGENTS, name.encode()): None}
    if pointer.length:
        expect[AGENTS, parent.encode()] = pack([pointer.stream])
        rows[BASES, _key(stream)] = pack(msgspec.structs.asdict(pointer))
        rows[FORKS, _key(pointer.stream, stream)] = b""
        rows[FORKS, _key(pointer.stream)] = _key(stream)
    else:
        rows[BASES, _key(stream)] = pack([])
    first: list[Record] = [[FORK]]
    if snapshot is not None:
        first.append([SNAPSHOT])
        rows |= snapshots.rows_of(stream, 1, snapshot)
    return Change(append=(stream, 0, seal(first, 0)), rows=rows, expect=expect)


async def inheritance(store: Store, stream: int, name: str) -> Iterable[Record]:
    """The records that come before a fork's own."""
    missing = None
    while True:
        found = await _ancestors(store, stream, name)
        if not isinstance(found, int):
            break
        if found == missing:
            raise StoreError(f"the conversation that {name!r} was forked from is missing")
        missing = found  # It may have been deleted just now, and then has left a copy.
    inherited, ancestors = found
    for own, at in reversed(ancestors):
        await fold(
            conversation := Conversation(), chain(inherited, records_in(own, name, store.durable)), store.durable
        )
        inherited = records_to(conversation, at)
    return inherited


async def detachment(store: Store, stream: int, name: str) -> tuple[RowChanges, RowChanges]:
    """The rows to write and to expect when a stream is erased. Each fork gets a copy of its own path, and no more."""
    found = dict(await store.scan_prefix(FORKS, _key(stream)))
    rows: RowChanges = dict.fromkeys([(BASES, _key(stream)), *((FORKS, key) for key in found)])
    # Every fork rewrites this row, so the deletion conflicts with any fork that it has not seen.
    expect: RowChanges = {(FORKS, _key(stream)): found.pop(_key(stream), None)}
    if isinstance(own_base := _read_base(await store.get(BASES, _key(stream))), Pointer):
        rows[FORKS, _key(own_base.stream, stream)] = None
    copies: dict[Pointer, bytes] = {}
    for fork in (key.removeprefix(_key(stream)) for key in found):
        base = expect[BASES, fork] = await store.get(BASES, fork)
        if isinstance(pointer := _read_base(base), Pointer):
            if pointer not in copies:
                copies[pointer] = pack(list(await inheritance(store, int.from_bytes(fork), name)))
            rows[BASES, fork] = copies[pointer]
    return rows, expect


async def _ancestors(
    store: Store, stream: int, name: str
) -> tuple[Iterable[Record], list[tuple[list[bytes], str | None]]] | int:
    """The copy that the line starts from, and each ancestor's entries, nearest first. Or a stream that is gone."""
    ancestors: list[tuple[list[bytes], str | None]] = []
    while isinstance(base := _read_base(await store.get(BASES, _key(stream))), Pointer):
        stream = base.stream
        entries = (await store.read(stream))[: base.length]
        if len(entries) < base.length:
            return stream
        ancestors.append((entries, base.at))
        if unseal(entries[0], 0, name, store.durable)[0][0] != FORK:
            return [], ancestors
    return stream if base is None else (base, ancestors)


def _read_base(row: bytes | None) -> Pointer | list[Record] | None:
    base = None if row is None else unpack(row)
    return Pointer(**base) if isinstance(base, dict) else base


def _key(*streams: int) -> bytes:
    return b"".join(stream.to_bytes(8) for stream in streams)
