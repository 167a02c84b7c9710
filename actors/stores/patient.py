"""Waiting for a store that is away, so that an outage is only a slow answer to everything above."""

from __future__ import annotations

import asyncio
from collections.abc import AsyncGenerator, Awaitable, Callable
from contextlib import suppress
from contextvars import Context
from functools import partial
from typing import TypeVar

from greenroom.actors.stores.base import Change, Conflict, Store, Tail, Unavailable
from greenroom.protocol.errors import StoreError
from greenroom.protocol.log import WARNING, log

T = TypeVar("T")

OUTAGE_SECONDS = 120
_CLOSING_SECONDS = 3
_FIRST_PAUSE_SECONDS = 0.02
_LONGEST_PAUSE_SECONDS = 0.25
_PROBE = ("probe", b"")


class PatientStore(Store):
    """Repeats what met `Unavailable`, in order, for up to `OUTAGE_SECONDS`. Any other error is raised at once.

    So is `Unavailable` from a store that has never answered, which is more likely a wrong address than an outage.
    """

    def __init__(self, inner: Store) -> None:
        self._inner = inner
        self._answers = 0
        self._away_since: float | None = None
        self._waiting: list[asyncio.Future[None]] = []
        self._probing: asyncio.Task[None] | None = None
        self._calls: dict[asyncio.Timeout, None] = {}
        """For each call under way, the means to cut it off."""
        self._hurrying: asyncio.Task[None] | None = None
        self._is_given_up = False

    @property
    def salt(self) -> bytes:
        return self._inner.salt

    async def commit(self, change: Change) -> None:
        attempts = 0

        async def attempt() -> None:
            nonlocal attempts
            attempts += 1
            try:
                await self._inner.commit(change)
            except Conflict:  # It may have met itself, if only the answer to an earlier attempt was lost.
                if attempts == 1 or not await self._holds(change):
                    raise

        await self._persist(attempt)

    async def read(self, stream: int, start: int = 0) -> list[bytes]:
        return await self._persist(partial(self._inner.read, stream, start))

    async def read_tail(self, stream: int, start: int = 0, snapshots: str | None = None) -> Tail:
        return await self._persist(partial(self._inner.read_tail, stream, start, snapshots))

    async def read_named(
        self, table: str, key: bytes, start: int = 0, snapshots: str | None = None
    ) -> tuple[int, Tail] | None:
        return await self._persist(partial(self._inner.read_named, table, key, start, snapshots))

    async def get(self, table: str, key: bytes) -> bytes | None:
        return await self._persist(partial(self._inner.get, table, key))

    async def scan(
        self, table: str, start: bytes = b"", stop: bytes | None = None, limit: int | None = None
    ) -> list[tuple[bytes, bytes]]:
        return await self._persist(partial(self._inner.scan, table, start, stop, limit))

    def listen(self, address: bytes) -> AsyncGenerator[bytes, None]:
        return self._inner.listen(address)

    async def is_listening(self, address: bytes) -> bool:
        return await self._persist(partial(self._inner.is_listening, address))

    async def keep_beating(self, heartbeat: Callable[[], Change | None], seconds: float) -> None:
        await self._inner.keep_beating(heartbeat, seconds)

    def hurry(self, after: float = 0) -> None:
        """The runtime is closing. From `after` seconds on, a few without any answer make every call fail."""
        self._hurrying = self._hurrying or asyncio.create_task(self._give_up_on_silence(after), context=Context())

    async def close(self) -> None:
        try:
            with suppress(TimeoutError):
                async with asyncio.timeout(_LONGEST_PAUSE_SECONDS if self._is_given_up else None):
                    await self._inner.close()
        finally:
            self._give_up()
            for task in self._probing, self._hurrying:
                if task is not None:
                    task.cancel()

    async def _holds(self, change: Change) -> bool:
        """Whether the store has what a change writes. An entry never changes, and is written only with its rows."""
        if change.append:
            stream, position, entry = change.append
            return (await self._inner.read(stream, position))[:1] == [entry]
        rows = change.rows or {}
        return bool(rows) and await asyncio.gather(*(self._inner.get(*row) for row in rows)) == list(rows.values())

    async def _persist(self, attempt: Callable[[], Awaitable[T]]) -> T:
        if self._is_given_up:
            raise _closed()
        call = asyncio.timeout(None)
        try:
            async with call:
                self._calls[call] = None
                return await self._repeat(attempt)
        except TimeoutError:
            if not call.expired():
                raise
        finally:
            self._calls.pop(call, None)
        raise _closed()

    async def _repeat(self, attempt: Callable[[], Awaitable[T]]) -> T:
        loop, since = asyncio.get_running_loop(), None
        while True:
            try:
                result = await attempt()
            except Unavailable as error:
                reason = str(error)
            else:
                self._note_answer()
                return result
            if not self._answers:
                raise StoreError(reason)
            if self._away_since is None:
                self._away_since = loop.time()
                log(WARNING, "store away", error=reason)
            since = self._away_since if since is None else since
            if loop.time() - since >= OUTAGE_SECONDS:
                raise StoreError(f"{reason}. It has been away for {OUTAGE_SECONDS} seconds")
            self._waiting.append(turn := loop.create_future())
            self._probing = self._probing or asyncio.create_task(self._probe(since), context=Context())
            await turn

    def _note_answer(self) -> None:
        self._answers += 1
        self._away_since = None

    async def _probe(self, since: float) -> None:
        """One small read tries the store for all who wait. They go on when it answers, refuses, or is out of time."""
        loop = asyncio.get_running_loop()
        try:
            while loop.time() - since < OUTAGE_SECONDS:
                await asyncio.sleep(min(_FIRST_PAUSE_SECONDS + (loop.time() - since) / 2, _LONGEST_PAUSE_SECONDS))
                with suppress(Unavailable):
                    await self._inner.get(*_PROBE)
                    return
        except Exception:  # Those who wait are about to meet it for themselves.
            return
        finally:
            waiting, self._waiting, self._probing = self._waiting, [], None
            for turn in waiting:
                if not turn.done():
                    turn.set_result(None)

    async def _give_up_on_silence(self, after: float) -> None:
        """It counts pauses, so that a stall of the loop is not taken for the store's silence."""
        await asyncio.sleep(after)
        pauses = 0
        while pauses * _LONGEST_PAUSE_SECONDS < _CLOSING_SECONDS:
            answers = self._answers
            await asyncio.sleep(_LONGEST_PAUSE_SECONDS)
            pauses = pauses + 1 if self._calls and answers == self._answers else 0
        self._give_up()

    def _give_up(self) -> None:
        self._is_given_up = True
        for call in self._calls:
            if not call.expired():
                call.reschedule(asyncio.get_running_loop().time())


def _closed() -> StoreError:
    return StoreError("the store is closed, or did not answer while the runtime was closing")
