"""A namespace's entries, ordered by time and indexed by word, in an SQLite database that is never on disk."""

from __future__ import annotations

import re
import sqlite3
import weakref
from collections import Counter
from collections.abc import Mapping, Sequence
from itertools import chain
from typing import Any

from greenroom.actors.features.memory.vectors import Vectors
from greenroom.actors.journal.records import unpack
from greenroom.handlers.features.memory.entries import Entry
from greenroom.protocol.data import decode

_SCHEMA = """
PRAGMA temp_store = MEMORY;
CREATE TABLE entries (id INTEGER PRIMARY KEY, digest BLOB UNIQUE, key TEXT, text TEXT, data BLOB, time REAL);
CREATE INDEX by_time ON entries (time);
CREATE VIRTUAL TABLE words USING fts5(text, content='', tokenize='porter unicode61 remove_diacritics 2');
"""
_FIELDS = "key, text, data, time"
_COUNT = "SELECT count(*) FROM (SELECT 1 FROM words WHERE words MATCH ? LIMIT ?)"
_RANK = """
SELECT id FROM (SELECT rowid AS id, bm25(words) AS score FROM words WHERE words MATCH ? ORDER BY rowid DESC LIMIT ?)
ORDER BY score, id DESC LIMIT ?
"""
_UNSPACED = re.compile("[\u0e00-\u0eff\u3040-\u30ff\u3400-\u9fff]")  # Thai, Lao, kana and Han.
_WORD = re.compile(r"[^\x00-/:-@\[-`{-\x7f\s]+")

_MAX_WORDS = 64
_MAX_RANKED = 4000
_COMMON = 20_000
"""A word that is in more entries than this says little, and is slow to weigh."""
_FUSED = 50
_FUSION_OFFSET = 60


class Index:
    """Its methods block. Call them on a thread, one at a time."""

    def __init__(self) -> None:
        self._db = sqlite3.connect(":memory:", check_same_thread=False, cached_statements=10)  # Some are large.
        weakref.finalize(self, self._db.close).atexit = False
        self._db.executescript(_SCHEMA)
        self._vectors = Vectors()

    def apply(self, writes: Mapping[int, bytes]) -> None:
        """Take in writes, by their numbers, which rise."""
        latest = {
            digest: (number, fields[:5]) for number, write in writes.items() for digest, *fields in [unpack(write)]
        }
        added: list[Any] = [(number, digest, *fields) for digest, (number, fields) in latest.items() if fields]
        execute = self._db.execute
        with self._db:
            replaced = execute(f"SELECT id, text FROM entries WHERE digest IN {_slots(len(latest))}", list(latest))
            for old, text in replaced.fetchall():
                execute("DELETE FROM entries WHERE id = ?", (old,))
                execute("INSERT INTO words (words, rowid, text) VALUES ('delete', ?, ?)", (old, _spaced(text)))
                self._vectors.remove(old)
            self._insert("entries", [entry[:-1] for entry in added])
            self._insert("words (rowid, text)", [(number, _spaced(text)) for number, _, _, text, *_ in added])
        for number, *_, vector in added:
            if vector:
                self._vectors.add(number, vector)

    def _insert(self, table: str, rows: Sequence[Sequence[object]]) -> None:
        """In one statement, since each one gives up the GIL, and must wait for it again beside a busy loop."""
        if rows:
            values = ",".join([_slots(len(rows[0]))] * len(rows))
            self._db.execute(f"INSERT INTO {table} VALUES {values}", list(chain.from_iterable(rows)))

    def recent(self, limit: int, since: float, until: float) -> list[Entry]:
        query = f"SELECT {_FIELDS} FROM entries WHERE time >= ? AND time < ? ORDER BY time DESC, id DESC LIMIT ?"
        return [to_entry(row) for row in self._db.execute(query, (since, until, limit))]

    def search(self, query: str, vector: bytes | None, limit: int) -> list[Entry]:
        if vector is None:
            best = self._by_words(query, limit)
        else:  # Reciprocal rank fusion, since the two kinds of score cannot be compared.
            depth, scores = max(limit, _FUSED), Counter[int]()
            for ranking in (self._vectors.nearest(vector, depth), self._by_words(query, depth)):
                scores.update({id_: 1 / (_FUSION_OFFSET + place) for place, id_ in enumerate(ranking)})
            best = [id_ for id_, _ in scores.most_common(limit)]
        select = f"SELECT {_FIELDS} FROM entries WHERE id = ?"
        return [to_entry(self._db.execute(select, (id_,)).fetchone()) for id_ in best]

    def _by_words(self, query: str, limit: int) -> list[int]:
        """By BM25. Where too many entries match to rank them all, those with the rarest words are ranked."""
        # In quotes, no word can be taken for an operator.
        words = [f'"{word}"' for word in dict.fromkeys(_WORD.findall(_spaced(query).lower()))][:_MAX_WORDS]
        counts = {word: self._db.execute(_COUNT, (word, _COMMON + 1)).fetchone()[0] for word in words}
        present = sorted(filter(counts.__getitem__, words), key=counts.__getitem__)
        weighed = [word for word in present if counts[word] <= _COMMON] or present[:2]
        found: dict[int, None] = {}
        while weighed and len(found) < limit:
            taken, total = 1, counts[weighed[0]]
            while taken < len(weighed) and (total := total + counts[weighed[taken]]) <= _MAX_RANKED:
                taken += 1
            match = " OR ".join(weighed[:taken])
            if taken < len(weighed):
                match = f"({match}) AND ({' OR '.join(weighed)})"
            found |= {id_: None for (id_,) in self._db.execute(_RANK, (match, _MAX_RANKED, limit))}
            weighed = weighed[taken:]
        return list(found)[:limit]


def to_entry(fields: Sequence[Any]) -> Entry:
    key, text, data, time = fields[:4]
    return Entry(key, text, decode(data), time)


def _slots(count: int) -> str:
    return f"({','.join('?' * count)})"


def _spaced(text: str) -> str:
    """In scripts that put no spaces between words, each character counts as one."""
    return text if text.isascii() else _UNSPACED.sub(r" \g<0> ", text)
