"""The messages that best match a query. The index is made on first use, and is never on disk."""

from __future__ import annotations

import threading
from weakref import WeakKeyDictionary

from greenroom.actors.agent.address import AgentAddress
from greenroom.handlers.concurrency.calling import on_thread
from greenroom.handlers.options import expect
from greenroom.handlers.search.bounds import check_limit
from greenroom.handlers.tools.clipping import whole_text
from greenroom.protocol.conversation.history import History
from greenroom.protocol.data import JsonObject, clean_text
from greenroom.protocol.errors import UsageError

_MAX_LIMIT = 10_000
_MAX_QUERY_CHARS = 100_000
_KEPT_INDEXES = 16


async def search(actor: AgentAddress, query: str, limit: int) -> list[JsonObject]:
    """Give this to `perform`."""
    check_limit(limit, _MAX_LIMIT)
    if len(expect("the query", query, str, "text")) > _MAX_QUERY_CHARS:
        raise UsageError(f"the query is over {_MAX_QUERY_CHARS} characters")
    history, length = await actor.read(lambda each: (each.history, len(each.history.messages)))
    best = await on_thread(lambda: _index_of(history).search(history, length, clean_text(query), limit))
    return [history.messages[position].to_dict() for position in best]


class _Index:
    """A history only grows, so each search adds just the messages that have come since the last."""

    def __init__(self) -> None:
        from greenroom.handlers.search.text_index import TextIndex  # Slow to import, so it happens off the loop.

        self._words = TextIndex()
        self._length = 0
        self._lock = threading.Lock()

    def search(self, history: History, length: int, query: str, limit: int) -> list[int]:
        with self._lock:
            self._words.update({at: whole_text(history.messages[at]) for at in range(self._length, length)})
            self._length = max(self._length, length)
            return self._words.search(query, limit)


_indexes: WeakKeyDictionary[History, _Index] = WeakKeyDictionary()
"""Those that were used last, oldest first."""
_indexes_lock = threading.Lock()


def _index_of(history: History) -> _Index:
    with _indexes_lock:
        index = _indexes[history] = _indexes.pop(history) if history in _indexes else _Index()
        for old in list(_indexes)[:-_KEPT_INDEXES]:
            del _indexes[old]
        return index
