"""A Pykka actor with no thread of its own. This is the only module that leans on Pykka's private methods."""

from __future__ import annotations

import inspect
import threading
from abc import abstractmethod
from collections.abc import Awaitable, Iterable
from typing import Any

import pykka
from pykka._envelope import Envelope
from pykka.messages import _ActorStop

from greenroom.handlers.concurrency.loop import Loop
from greenroom.handlers.concurrency.outcome import Outcome
from greenroom.protocol.errors import AgentStopped, Error, StoreError
from greenroom.protocol.log import WARNING, log

_lock = threading.RLock()


class Inbox:
    """Any thread may put. The loop takes everything that is waiting in one slice."""

    __slots__ = ("_actor", "envelopes")

    def __init__(self, actor: LoopActor) -> None:
        self._actor = actor
        self.envelopes: list[Envelope[Any]] = []

    def put(self, envelope: Envelope[Any], /) -> None:
        """The way in for Pykka's `tell` and `ask`."""
        if isinstance(envelope.reply_to, Outcome):
            envelope.reply_to.loop = self._actor._loop.asyncio
        if not isinstance(envelope.message, _ActorStop):
            envelope.message = self._actor._on_send(envelope.message, envelope.reply_to)
        try:
            self.enqueue(envelope)
        except AgentStopped as error:
            if envelope.reply_to is None:
                raise pykka.ActorDeadError(str(error)) from error
            envelope.reply_to.set_exception((pykka.ActorDeadError, pykka.ActorDeadError(str(error)), None))

    def enqueue(self, envelope: Envelope[Any]) -> None:
        actor = self._actor
        with _lock:
            if actor._stop_reason is not None:
                raise actor._stopped_error()
            if not self.envelopes:
                actor._loop.soon(actor._actor_loop_running)
            self.envelopes.append(envelope)

    def get(self) -> Envelope[Any]:
        with _lock:
            return self.envelopes.pop(0)

    def empty(self) -> bool:
        return not self.envelopes


class LoopActor(pykka.Actor):
    """Handles its messages on an asyncio loop, and never blocks it.

    A handler that cannot answer at once returns a coroutine or an `Outcome`, and the reply follows when it is done.
    Pykka's own set-up and registry cost more than the rest of an idle agent, so they wait until `actor_ref` is used.
    """

    _stop_reason: Error | None = None
    _stopped: Outcome[None] | None = None
    _has_ref = False

    def __init__(self, loop: Loop) -> None:
        self._loop = loop
        self._inbox = Inbox(self)

    @property
    def actor_ref(self) -> pykka.ActorRef[Any]:
        with _lock:
            if not self._has_ref:
                super().__init__()
                self._has_ref = True
                if self._stop_reason is None:
                    pykka.ActorRegistry.register(self._actor_ref)
                    self._on_ref()
                else:
                    self.actor_stopped.set()
        return self._actor_ref

    def _create_actor_inbox(self) -> Inbox:  # type: ignore[override]
        return self._inbox

    @staticmethod
    def _create_future() -> Outcome[Any]:
        return Outcome()

    def _start_actor_loop(self) -> None:
        """There is nothing to start: each message schedules its own handling."""

    def _post(self, message: object, reply_to: Outcome[Any] | None = None) -> None:
        """Our own way in, from any thread."""
        self._inbox.enqueue(Envelope(message, reply_to))

    def _is_free(self) -> bool:
        """Whether the caller is on the loop and no message is waiting, so that one may be handled on the spot."""
        return not self._inbox.envelopes and self._stop_reason is None and self._loop.is_current

    def _actor_loop_running(self) -> None:
        with _lock:
            envelopes, self._inbox.envelopes = self._inbox.envelopes, []
        for envelope in envelopes:
            reply_to: Any = envelope.reply_to
            try:
                response = self._handle_receive(envelope.message)
                if response is not None and inspect.iscoroutine(response):
                    response = self._loop.start(self._answer_later(response))
            except Exception as error:
                if reply_to is not None:
                    reply_to.fail(error)
                elif isinstance(error, Error):
                    log(WARNING, "message refused", actor=str(self), error=str(error))
                else:
                    self.on_failure(type(error), error, error.__traceback__)
            else:
                if isinstance(response, Outcome) and reply_to is not None:
                    response.pass_to(reply_to)
                elif reply_to is not None:
                    reply_to.set(response)

    async def _answer_later(self, answering: Awaitable[object]) -> object:
        try:
            return await answering
        except StoreError:
            if self._stop_reason is None:
                raise
        raise self._stopped_error()  # The store was closed under it.

    def _stop(self) -> Outcome[None]:  # type: ignore[override]
        return self._stop_because(AgentStopped(f"{self} was stopped"))

    def _stop_because(self, reason: Error) -> Outcome[None]:
        """Refuse new messages, deal with those that came before, and shut down. Call it on the loop."""
        with _lock:
            if self._stopped is None:
                self._refuse(reason)
                self._stopped = self._loop.start(self._shut_down(reason))
        return self._stopped

    def _refuse(self, reason: Error) -> None:
        with _lock:
            self._stop_reason = self._stop_reason or reason
            if self._has_ref:
                self.actor_stopped.set()

    def _stopped_error(self) -> Error:
        error = AgentStopped(str(self._stop_reason))
        error.__cause__ = self._stop_reason and self._stop_reason.__cause__
        return error

    # For the subclass

    def _on_send(self, message: object, reply_to: object) -> object:
        """Check or convert a message, on the sender's thread."""
        return message

    def _on_ref(self) -> None:
        """Somebody now holds the actor's ref."""

    @abstractmethod
    async def _shut_down(self, reason: Error) -> None:
        """Finish, and see to it that the actor is given to `unregister`."""


def unregister(actors: Iterable[LoopActor]) -> None:
    """Take actors out of Pykka's registry in one pass; its own way takes a pass for each."""
    refs = {actor._actor_ref for actor in actors if actor._has_ref}
    if refs:
        with pykka.ActorRegistry._actor_refs_lock:
            registered = pykka.ActorRegistry._actor_refs
            registered[:] = [ref for ref in registered if ref not in refs]
