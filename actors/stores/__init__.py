"""Where journals are kept."""

from __future__ import annotations

import os

from greenroom.actors.stores.base import Change, Conflict, Store, Unavailable
from greenroom.actors.stores.memory import MemoryStore
from greenroom.protocol.errors import UsageError
from greenroom.protocol.extras import needs_extra

__all__ = ["Change", "Conflict", "MemoryStore", "Store", "Unavailable", "to_store"]


def to_store(store: object, key: object = None, *, create: bool = True) -> Store:
    """The store that `Runtime(store, key=key)` names. Nothing is opened until it is used.

    Args:
        store: `None`, a path, a URL or a `Store`.
        key: An encryption key, or a list of them with the current one first.
        create: Whether to make the store if it does not exist.
    """
    found = _find(store, create)
    if key is None:
        return found
    with needs_extra("encryption"):
        from greenroom.actors.stores.encrypted import EncryptedStore
    encrypted = EncryptedStore(found, key)
    return encrypted if found.durable else found  # Memory has nothing at rest to protect.


def _find(store: object, create: bool) -> Store:
    if store is None:
        return MemoryStore()
    if isinstance(store, Store):
        return store
    location = os.fsdecode(store) if isinstance(store, str | os.PathLike) else ""
    if location.startswith(("postgresql://", "postgres://")):
        with needs_extra("postgres"):
            from greenroom.actors.stores.backends.postgres import PostgresStore
        return PostgresStore(location, create)
    if location.startswith(("redis://", "rediss://")):
        with needs_extra("redis"):
            from greenroom.actors.stores.backends.redis import RedisStore
        return RedisStore(location, create)
    # None of these is meant as the name of a file. The location is not repeated, since it may hold a password.
    if location in ("", ":memory:") or any(sign in location for sign in ("://", "password=", "\0")):
        raise UsageError("store is None for memory, the path of an SQLite file, a postgresql:// or a redis:// URL")
    from greenroom.actors.stores.backends.sqlite import SQLiteStore

    return SQLiteStore(location, create)
