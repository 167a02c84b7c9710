"""A namespace's entries, indexed by time, word and vector. None of it is ever on disk."""

from __future__ import annotations

import sqlite3
import weakref
from collections import Counter
from collections.abc import Mapping, Sequence
from itertools import chain
from typing import Any

from greenroom.actors.features.memory.rows import Write
from greenroom.actors.features.memory.vectors import Vectors
from greenroom.actors.journal.records import unpack
from greenroom.handlers.features.memory.entries import Entry
from greenroom.handlers.search.text_index import TextIndex
from greenroom.protocol.data import decode

_SCHEMA = """
PRAGMA temp_store = MEMORY;
CREATE TABLE entries (id INTEGER PRIMARY KEY, digest BLOB UNIQUE, key TEXT, text TEXT, data BLOB, time REAL);
CREATE INDEX by_time ON entries (time);
"""
_FIELDS = "key, text, data, time"

_FUSED = 50
_FUSION_OFFSET = 60


class Index:
    """Its methods block. Call them on a thread, one at a time."""

    def __init__(self) -> None:
        self._db = sqlite3.connect(":memory:", check_same_thread=False, cached_statements=10)  # Some are large.
        weakref.finalize(self, self._db.close).atexit = False
        self._db.executescript(_SCHEMA)
        self._words = TextIndex()
        self._vectors = Vectors()

    def apply(self, writes: Mapping[int, bytes]) -> None:
        """Take in writes, by their numbers, which rise."""
        read = {number: Write(*unpack(packed)) for number, packed in writes.items()}
        latest = {write.digest: number for number, write in read.items()}
        added = {number: read[number] for number in latest.values() if read[number].key is not None}
        rows = [(number, new.digest, new.key, new.text, new.data, new.time) for number, new in added.items()]
        execute, same_keys = self._db.execute, f"FROM entries WHERE digest IN {_slots(len(latest))}"
        with self._db:
            replaced = [number for (number,) in execute(f"SELECT id {same_keys}", list(latest))]
            execute(f"DELETE {same_keys}", list(latest))
            if rows:  # In one statement, since each gives up the GIL, and must wait for it again beside a busy loop.
                values = ",".join([_slots(len(rows[0]))] * len(rows))
                execute(f"INSERT INTO entries VALUES {values}", list(chain.from_iterable(rows)))
            self._words.update({number: write.text for number, write in added.items()}, replaced)
        for number in replaced:
            self._vectors.remove(number)
        for number, write in added.items():
            if write.vector:
                self._vectors.add(number, write.vector)

    def recent(self, limit: int, since: float, until: float) -> list[Entry]:
        query = f"SELECT {_FIELDS} FROM entries WHERE time >= ? AND time < ? ORDER BY time DESC, id DESC LIMIT ?"
        return [to_entry(row) for row in self._db.execute(query, (since, until, limit))]

    def search(self, query: str, vector: bytes | None, limit: int) -> list[Entry]:
        if vector is None:
            best = self._words.search(query, limit)
        else:  # Reciprocal rank fusion, since the two kinds of score cannot be compared.
            depth, scores = max(limit, _FUSED), Counter[int]()
            for ranking in (self._vectors.nearest(vector, depth), self._words.search(query, depth)):
                scores.update({id_: 1 / (_FUSION_OFFSET + place) for place, id_ in enumerate(ranking)})
            best = [id_ for id_, _ in scores.most_common(limit)]
        select = f"SELECT {_FIELDS} FROM entries WHERE id = ?"
        return [to_entry(self._db.execute(select, (id_,)).fetchone()) for id_ in best]


def to_entry(fields: Sequence[Any]) -> Entry:
    key, text, data, time = fields[:4]
    return Entry(key, text, decode(data), time)


def _slots(count: int) -> str:
    return f"({','.join('?' * count)})"
