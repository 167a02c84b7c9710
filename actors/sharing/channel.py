"""A runtime's line to the others on its store."""

from __future__ import annotations

import asyncio
from collections.abc import Callable, Coroutine
from contextlib import aclosing, suppress
from contextvars import Context
from typing import Any

from greenroom.actors.sharing.notices import Notice, Relayed, from_payload, to_payload
from greenroom.actors.stores.base import EVERYONE, Change, Notification, Store
from greenroom.protocol.errors import StoreError
from greenroom.protocol.log import WARNING, log

_FIRST_PAUSE_SECONDS = 0.05
_LONGEST_PAUSE_SECONDS = 1
_MAX_WAITING_BYTES = 16 * 2**20
_NOTICE_BYTES = 100


class NoticeChannel:
    """It listens from its first use on. Notices go with the next write, or else in one of their own."""

    def __init__(self, store: Store, address: bytes) -> None:
        self.is_live = False
        """Whether it hears the others now."""
        self.is_possible = store.durable
        """False once the store has shown that it cannot notify."""
        self.on_live: list[Callable[[], None]] = []
        """Called when it starts or stops hearing. Notices may have been missed then."""
        self._store = store
        self._address = address
        self._handlers: dict[type, list[Callable[[bytes, Any], object]]] = {}
        self._waiting: dict[bytes, list[Notice]] = {}
        self._waiting_bytes = 0
        self._listening: asyncio.Task[None] | None = None
        self._sending: asyncio.Task[None] | None = None
        self._tasks: dict[asyncio.Task[None], None] = {}
        self._has_tried = asyncio.Event()

    def on(self, kind: type, handler: Callable[[bytes, Any], object]) -> None:
        """The handler gets the sender's address and the notice."""
        self._handlers.setdefault(kind, []).append(handler)

    def start(self) -> None:
        if self._listening is None and self.is_possible:
            self._listening = self.start_task(self._listen())

    def start_task(self, coroutine: Coroutine[Any, Any, None]) -> asyncio.Task[None]:
        """A task that ends when the channel closes."""
        task = asyncio.create_task(coroutine, context=Context())
        self._tasks[task] = None
        task.add_done_callback(self._tasks.pop)
        return task

    def send(self, notice: Notice, to: bytes = EVERYONE) -> None:
        """While the store is slow or away, only so much is kept."""
        if self.is_possible and self._waiting_bytes < _MAX_WAITING_BYTES:
            self._waiting.setdefault(to, []).append(notice)
            self._waiting_bytes += _NOTICE_BYTES + (len(notice.json) if type(notice) is Relayed else 0)
            self._sending = self._sending or self.start_task(self._send_waiting())

    def take(self) -> list[Notification] | None:
        """What waits to be sent, for a change that is about to be committed."""
        if not self._waiting:
            return None
        waiting, self._waiting, self._waiting_bytes = self._waiting, {}, 0
        return [(to, to_payload(self._address, notices)) for to, notices in waiting.items()]

    def to_everyone(self, notice: Notice) -> list[Notification]:
        """A notice that must not arrive before the change that carries it."""
        return [(EVERYONE, to_payload(self._address, [notice]))]

    async def settle(self) -> None:
        """Wait until it has tried to listen, and has sent what waited."""
        self.start()
        if self.is_possible:
            await self._has_tried.wait()
        if self.is_live:
            with suppress(StoreError):
                await self._store.commit(Change(notifications=self.take()))

    def close(self) -> None:
        self.is_live = self.is_possible = False
        self._has_tried.set()
        for task in self._tasks:
            task.cancel()

    async def _send_waiting(self) -> None:
        try:
            while notifications := self.take():
                with suppress(StoreError):
                    await self._store.commit(Change(notifications=notifications))
        finally:
            self._sending = None

    async def _listen(self) -> None:
        pause = _FIRST_PAUSE_SECONDS
        while True:
            with suppress(StoreError):  # Whoever uses the store hears of it.
                async with aclosing(self._store.listen(self._address)) as payloads:
                    async for payload in payloads:
                        pause = _FIRST_PAUSE_SECONDS
                        self._receive(payload) if payload else self._set_live(True)
                self.is_possible = False
            self._set_live(False)
            if not self.is_possible:
                return
            await asyncio.sleep(pause)
            pause = min(2 * pause, _LONGEST_PAUSE_SECONDS)

    def _set_live(self, is_live: bool) -> None:
        self._has_tried.set()
        if is_live != self.is_live:
            self.is_live = is_live
            for callback in self.on_live:
                callback()

    def _receive(self, payload: bytes) -> None:
        sender, notices = from_payload(payload)
        for notice in notices if sender != self._address else ():
            for handler in self._handlers.get(type(notice), ()):
                try:
                    handler(sender, notice)
                except Exception as error:
                    log(WARNING, "bad notice skipped", notice=type(notice).__name__, error=type(error).__name__)
