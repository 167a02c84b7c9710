"""A runtime that never writes or runs. Its agents only answer what can be read from the store."""

from __future__ import annotations

from collections.abc import Awaitable, Callable
from functools import partial
from typing import Any, NoReturn

from greenroom.actors.agent.address import AgentAddress
from greenroom.actors.agent.messages import Configure, Flush, Perform, Read, Stop, Subscribe, Unsubscribe
from greenroom.actors.agent.waiters import refuse
from greenroom.actors.journal.journal import Journal
from greenroom.actors.journal.records import DECISIONS, unpack
from greenroom.actors.runtime.registry import Registry
from greenroom.actors.stores import to_store
from greenroom.actors.stores.backends.connection import KEYRING
from greenroom.actors.stores.backends.threaded import ThreadedStore
from greenroom.actors.stores.base import Change, Store, Tail
from greenroom.handlers.concurrency.outcome import Outcome
from greenroom.handlers.configuring import fold
from greenroom.handlers.options import Options
from greenroom.protocol.errors import Error, UsageError
from greenroom.protocol.replies import Decision

_REFUSAL = "the runtime is read-only, so it stores nothing and runs no turn"


class ReadOnlyStore(Store):
    def __init__(self, inner: Store) -> None:
        self._inner = inner
        self.durable = inner.durable

    @staticmethod
    def of(store: object, key: object) -> Store:
        """There is another inside the encryption, so that not even a new key is stored."""
        found = to_store(store, create=False)
        if key is not None and isinstance(found, ThreadedStore):
            found.has_key = True
        return ReadOnlyStore(found if key is None else to_store(ReadOnlyStore(found), key))

    async def commit(self, change: Change) -> None:
        """A reader stores a new key, or that a question has expired, only in passing. So those are just left out."""
        rows = change.rows or {}
        verdicts = [
            Decision(*unpack(value)[1]).verdict for (table, _), value in rows.items() if table == DECISIONS and value
        ]
        if [*rows] != [KEYRING] and verdicts != ["expired"]:
            raise UsageError(_REFUSAL)

    async def read(self, stream: int, start: int = 0) -> list[bytes]:
        return await self._inner.read(stream, start)

    async def read_tail(self, stream: int, start: int = 0, snapshots: str | None = None) -> Tail:
        return await self._inner.read_tail(stream, start, snapshots)

    async def get(self, table: str, key: bytes) -> bytes | None:
        return await self._inner.get(table, key)

    async def scan(
        self, table: str, start: bytes = b"", stop: bytes | None = None, limit: int | None = None
    ) -> list[tuple[bytes, bytes]]:
        return await self._inner.scan(table, start, stop, limit)

    async def close(self) -> None:
        await self._inner.close()


class ReadOnlyAgent(AgentAddress):
    """Stands where an agent's actor would. It reads the journal afresh for each question."""

    restarts = 0

    def waiting(self) -> int:
        return 0

    def require_code(self) -> NoReturn:
        raise UsageError(_REFUSAL)

    def configure(self, change: Callable[[Options], Options]) -> Outcome[None]:
        """Options are not stored, and an application may go on setting them up after `spawn`."""
        return self._ask(Configure, change)

    def stop_because(self, reason: Error, erase: Callable[[], Awaitable[None]] | None = None) -> Outcome[None]:
        if erase is not None:
            raise UsageError(_REFUSAL)
        return super().stop_because(reason)

    def on_receive(self, message: Any) -> None:
        if isinstance(message, Read | Perform):
            work = (
                partial(self._read, message)
                if isinstance(message, Read)
                else partial(message.work, self, *message.arguments)
            )
            outcome = message.outcome
            self.ports.run(work, lambda got: outcome.fail(got) if isinstance(got, Exception) else outcome.set(got))
        elif isinstance(message, Configure | Subscribe | Unsubscribe):
            try:
                self._change_settings(message)
            except Exception as error:
                return message.outcome.fail(error)
            message.outcome.set()
        elif isinstance(message, Flush):
            message.then(None)
        elif isinstance(message, Stop):
            self._leave()
        else:
            refuse(message, UsageError(_REFUSAL))

    async def _read(self, message: Read) -> object:
        journal = Journal(self.name, self.ports.store.durable)
        await journal.catch_up(self.ports.store)
        return message.view(journal)


class ReadOnlyRegistry(Registry):
    def without_code(self, name: str) -> Any:
        return ReadOnlyAgent(name, fold({}), self.ports, can_run=False)

    def _start(self, name: str, options: Options, wakes: bool = True) -> AgentAddress:
        self.check_open()
        return ReadOnlyAgent(name, options, self.ports)

    def _keep_sweeping(self) -> None:
        """Whatever is due is left for the runtimes that run."""
