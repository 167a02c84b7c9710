"""Sharing out a number of places, such as threads, so that no agent, tenant or kind can take them all.

One rule does it: a party gets another place only while it holds fewer than some multiple of those that are free.
Alone, an agent reaches 2/3 of the places, a tenant 3/4 and a kind 7/8. Several that want more settle at equal shares.
"""

from __future__ import annotations

import asyncio
import weakref
from collections import Counter, OrderedDict
from collections.abc import AsyncIterator, Iterable, Iterator
from contextlib import asynccontextmanager
from operator import itemgetter
from typing import Any, Generic, NamedTuple, TypeVar
from urllib.parse import unquote

from greenroom.protocol.names import TASK, definition_of, is_run, lasting_name

T = TypeVar("T")

_MULTIPLES = (7, 3, 2)
"""For each field of `Owner`. An agent stops before its tenant does, and a tenant before its kind."""


class Owner(NamedTuple):
    """The parties that a place counts against. An empty one is no party, and has no bound of its own."""

    kind: str = ""
    tenant: str = ""
    agent: str = ""


_stand_ins: dict[str, Owner] = {}


def owner_of(name: str) -> Owner:
    """Children count as their topmost ancestor. Background tasks count apart, so that they leave turns their room."""
    root = lasting_name(name)
    kind, _, key = (definition_of(root) if is_run(root) else root).partition("/")
    tenant, colon, _ = key.partition(":")
    owner = _stand_ins.get(root) or Owner(unquote(kind), unquote(tenant) if colon else "", root)
    return Owner(owner.kind + TASK, owner.tenant, root + TASK) if TASK in name else owner


def count_as(name: str, owner: Owner, holder: object) -> None:
    """For a name that is used once and tells no kind or tenant. It lasts as long as `holder` does."""
    _stand_ins[name] = owner
    weakref.finalize(holder, _stand_ins.pop, name, None)


class Shares:
    """Who holds how many places. It has no lock."""

    def __init__(self, places: float) -> None:
        self.free = places
        self._held: tuple[Counter[str], ...] = (Counter(), Counter(), Counter())

    @staticmethod
    def allow_anyone(places: float, taken: int) -> bool:
        """Whether so few are taken that it does not matter who holds them."""
        return taken < min(_MULTIPLES) * (places - taken)

    @classmethod
    def among(cls, places: float, owners: Iterable[Owner]) -> Shares:
        """With one place taken for each of these."""
        shares, taken = cls(places), list(owners)
        shares.free -= len(taken)
        for level, held in enumerate(shares._held):
            held.update(filter(None, map(itemgetter(level), taken)))
        return shares

    def allows(self, owner: Owner) -> bool:
        return all(self.allows_party(level, party) for level, party in enumerate(owner))

    def allows_party(self, level: int, party: str) -> bool:
        return self._held[level][party] < _MULTIPLES[level] * self.free

    def add(self, owner: Owner, count: int) -> None:
        """Take places, whether or not that is allowed, or with a negative count give them back."""
        self.free -= count
        for held, party in zip(self._held, owner, strict=True):
            if party:
                held[party] += count
                if not held[party]:
                    del held[party]


class Line(Generic[T]):
    """Those who wait for a place. Kinds take turns, as do each kind's tenants and each tenant's agents."""

    def __init__(self, shares: Shares) -> None:
        self._shares = shares
        self._tree: OrderedDict[Any, Any] = OrderedDict()

    def join(self, owner: Owner, waiter: T) -> None:
        branch = self._tree
        for key in (*owner, waiter):
            branch = branch.setdefault(key, OrderedDict())

    def leave(self, owner: Owner, waiter: T) -> None:
        """The others of its parties go to the back."""
        keys, branches = (*owner, waiter), [self._tree]
        for party in owner:
            branches.append(branches[-1][party])
        for key, branch in zip(reversed(keys), reversed(branches), strict=True):
            branch.move_to_end(key) if branch[key] else branch.pop(key)

    def admit(self) -> Iterator[T]:
        """Give a place to each waiter that may have one."""
        while self._tree and self._shares.free > 0 and (path := self._first(self._tree, 0)):
            owner, waiter = Owner(*path[:-1]), path[-1]
            self.leave(owner, waiter)
            self._shares.add(owner, 1)
            yield waiter

    def _first(self, branch: OrderedDict[Any, Any], level: int) -> tuple[Any, ...] | None:
        if level == len(_MULTIPLES):
            return (next(iter(branch)),)
        for party, below in branch.items():
            if self._shares.allows_party(level, party) and (rest := self._first(below, level + 1)):
                return party, *rest
        return None


class FairSemaphore:
    """Shares for the tasks of one loop."""

    def __init__(self, places: int) -> None:
        self._shares = Shares(places)
        self._line: Line[asyncio.Event] = Line(self._shares)

    @asynccontextmanager
    async def place(self, owner: Owner) -> AsyncIterator[None]:
        placed = asyncio.Event()
        if self._shares.allows(owner):  # Whoever waits is not allowed one, so this passes nobody over.
            self._shares.add(owner, 1)
            placed.set()
        else:
            self._line.join(owner, placed)
        try:
            await placed.wait()
            yield
        finally:
            self._shares.add(owner, -1) if placed.is_set() else self._line.leave(owner, placed)
            for waiter in self._line.admit():
                waiter.set()
