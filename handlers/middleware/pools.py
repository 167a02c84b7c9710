"""The count of a budget that an agent shares with its background tasks, while it has any.

Each task stores its own copy of the count, which is added to the agent's when the task has ended. Until then, all of
them check their calls against a total in memory. Private state names that total, and a task is given the name with its
copy.
"""

from __future__ import annotations

from contextvars import ContextVar
from weakref import WeakKeyDictionary, WeakValueDictionary

from greenroom.handlers.effect import TurnView
from greenroom.protocol.data import JsonObject
from greenroom.protocol.names import lasting_name

_POOL = " pool"
"""Follows a count's key, to give the key that names its pool."""


class Pool:
    def __init__(self) -> None:
        self.spent: dict[str, float] = {}


_pools: WeakValueDictionary[tuple[object, ...], Pool] = WeakValueDictionary()
# A pool lasts while a turn uses it, or while a task has it among its context variables.
_used_by: WeakKeyDictionary[TurnView, dict[str, Pool]] = WeakKeyDictionary()
_handed_on: ContextVar[list[Pool]] = ContextVar("greenroom.budget_pools")


def find_pool(turn: TurnView, key: str, own: JsonObject) -> Pool | None:
    """The pool that the count `own` belongs to. One that a restart has lost goes on from its members' highest count."""
    named = turn.state.private.get(key + _POOL)
    return _join(turn, key, own, named["id"]) if named and named["turn"] == own["turn"] else None


def create_pool(turn: TurnView, key: str, own: JsonObject, pool_id: str) -> Pool:
    turn.patch(True, {key + _POOL: {"turn": own["turn"], "id": pool_id}})
    return _join(turn, key, own, pool_id)


def hand_on(pools: list[Pool]) -> None:
    _handed_on.set(pools)


def pool_keys(turn: TurnView) -> list[str]:
    """The keys of private state that name a pool. Removing them leaves each count on its own again."""
    return [key for key in turn.state.private if key.startswith("budget ") and key.endswith(_POOL)]


def _join(turn: TurnView, key: str, own: JsonObject, pool_id: str) -> Pool:
    pool = _pools.setdefault((id(turn.loop), lasting_name(turn.agent), key, pool_id), Pool())
    used = _used_by.setdefault(turn, {})
    if used.get(key) is not pool:
        used[key] = pool
        pool.spent |= {name: max(own[name], pool.spent.get(name, 0)) for name in own.keys() - {"turn"}}
    return pool
