"""Running a scenario once for every point at which its process could die."""

from __future__ import annotations

import asyncio
import itertools
import os
import secrets
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Generic, TypeVar

from greenroom.actors.journal.records import OWNERS
from greenroom.actors.stores import Change, MemoryStore, Store, to_store
from greenroom.actors.stores.base import Row
from greenroom.handlers.concurrency.clock import Clock
from greenroom.protocol.errors import StoreError, UsageError
from greenroom.runtime import Runtime

T = TypeVar("T")


@dataclass(frozen=True)
class Crash(Generic[T]):
    """One crash, and what came of running the scenario again after it."""

    write: int
    """The write to the store that the runtime died in, from 0."""
    stored: bool
    """Whether that write reached the store."""
    result: T
    """What the scenario returned the second time."""


def crash_everywhere(
    scenario: Callable[[Runtime], T], *, store: str | os.PathLike[str] | None = None, clock: Clock | None = None
) -> Iterator[Crash[T]]:
    """Crash a scenario just before, and just after, each of its writes, and each time run it again to its end.

    Each trial starts with no conversations. The scenario gets a runtime whose store dies, and then a new runtime with
    what was stored. It should spawn its agents, and give its messages keys, as a program that may be restarted does.
    Results that arrive together share a write, so with parallel tools the writes can differ from trial to trial.

    Args:
        scenario: A function of a `Runtime`.
        store: The path or URL of a store for tests, in which the trials are left. The default is memory.
        clock: The runtimes' clock.
    """
    memory = None if store else MemoryStore()
    for write in itertools.count():
        for stored in (False, True):
            trial = secrets.token_hex(4)
            doomed = _MortalStore(memory or to_store(store), trial, (write, stored))
            try:
                with Runtime(doomed, clock=clock) as runtime:
                    scenario(runtime)
            except Exception:
                if not doomed.is_dead:
                    raise
            if not doomed.is_dead:
                if not write:
                    raise UsageError("the scenario stored nothing; it must use the runtime that it is given")
                return
            try:
                with Runtime(_MortalStore(memory or to_store(store), trial, None), clock=clock) as runtime:
                    result = scenario(runtime)
            except Exception as error:
                error.add_note(f"This followed a crash {'after' if stored else 'before'} write {write}.")
                raise
            yield Crash(write, stored, result)


class _MortalStore(Store):
    """One trial's own tables in another store. Once it has died, nothing more is read or written."""

    def __init__(self, inner: Store, trial: str, death: tuple[int, bool] | None) -> None:
        self._inner = inner
        self._trial = trial
        self._death = death
        self._writes = itertools.count()
        self._writing = asyncio.Lock()
        self.is_dead = False

    async def commit(self, change: Change) -> None:
        async with self._writing:
            self._check()
            if not change.append and change.rows and all(table == OWNERS for table, _ in change.rows):
                return
            write = next(self._writes)
            self._check(dies=self._death == (write, False))
            rows, expect = self._own(change.rows), self._own(change.expect)
            try:
                await self._inner.commit(Change(change.append, rows, expect, change.drop))
            finally:
                self._check(dies=self._death == (write, True))

    async def read(self, stream: int, start: int = 0) -> list[bytes]:
        self._check()
        return await self._inner.read(stream, start)

    async def get(self, table: str, key: bytes) -> bytes | None:
        self._check()
        # The dead runtime's process lives on. Hide its heartbeat, or the next would wait for it to fall silent.
        return None if table == OWNERS else await self._inner.get(self._table(table), key)

    async def scan(
        self, table: str, start: bytes = b"", stop: bytes | None = None, limit: int | None = None
    ) -> list[tuple[bytes, bytes]]:
        self._check()
        return await self._inner.scan(self._table(table), start, stop, limit)

    async def close(self) -> None:
        await self._inner.close()

    def _check(self, *, dies: bool = False) -> None:
        self.is_dead |= dies
        if self.is_dead:
            raise StoreError("simulated crash")

    def _table(self, table: str) -> str:
        return f"{table}_{self._trial}"

    def _own(self, rows: dict[Row, bytes | None] | None) -> dict[Row, bytes | None] | None:
        return rows and {(self._table(table), key): value for (table, key), value in rows.items()}
