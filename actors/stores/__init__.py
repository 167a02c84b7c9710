"""Where journals are kept."""

from __future__ import annotations

import os

from greenroom.actors.stores.base import Change, Conflict, Store
from greenroom.actors.stores.memory import MemoryStore
from greenroom.protocol.errors import UsageError

__all__ = ["Change", "Conflict", "MemoryStore", "Store", "to_store"]


def to_store(store: object) -> Store:
    """The store that `Runtime(store)` names. Nothing is opened until it is used."""
    if store is None:
        return MemoryStore()
    if isinstance(store, Store):
        return store
    if isinstance(store, os.PathLike) or (isinstance(store, str) and store and "://" not in store):
        from greenroom.actors.stores.sqlite import SQLiteStore

        return SQLiteStore(os.fspath(store))
    raise UsageError("store is None, the path of an SQLite file, or a Store")
