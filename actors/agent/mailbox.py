"""A Pykka actor with no thread of its own. This is the only module that leans on Pykka's private methods."""

from __future__ import annotations

import threading
from abc import abstractmethod
from collections.abc import Iterable
from contextvars import Context
from typing import Any

import pykka
from pykka._envelope import Envelope
from pykka.messages import _ActorStop

from greenroom.handlers.concurrency.loop import Loop
from greenroom.handlers.concurrency.outcome import Outcome
from greenroom.protocol.errors import AgentStopped, Error

_lock = threading.RLock()


class _Inbox:
    """What Pykka's `tell` and `ask` put their envelopes in."""

    def __init__(self, actor: LoopActor) -> None:
        self._actor = actor

    def put(self, envelope: Envelope[Any], /) -> None:
        actor, reply_to = self._actor, envelope.reply_to
        if isinstance(reply_to, Outcome):
            reply_to.loop = actor.loop.asyncio
        if not isinstance(envelope.message, _ActorStop):
            envelope.message = actor._on_send(envelope.message, reply_to)
        try:
            actor.send(envelope)
        except AgentStopped as error:
            if reply_to is None:
                raise pykka.ActorDeadError(str(error)) from error
            reply_to.set_exception((pykka.ActorDeadError, pykka.ActorDeadError(str(error)), None))

    def empty(self) -> bool:
        return not self._actor.messages


class LoopActor(pykka.Actor):
    """Handles one message at a time on an asyncio loop, and never blocks it.

    A message from the loop is handled at once, unless another is being handled. Then it waits its turn, so no
    transition sees half of another. To answer an `ask` later, `on_receive` returns an `Outcome`.

    Pykka's own set-up and registry cost more than the rest of an idle agent, so they wait until `actor_ref` is used.
    """

    refusal: Error | None = None
    """Why it takes no more messages from callers."""
    _has_ref = False

    def __init__(self, loop: Loop) -> None:
        self.loop = loop
        self.messages: list[object] = []
        """Those that wait in the mailbox."""
        self._is_handling = False

    @property
    def actor_ref(self) -> pykka.ActorRef[Any]:
        with _lock:
            if not self._has_ref:
                super().__init__()
                self._has_ref = True
                if self.refusal is None:
                    pykka.ActorRegistry.register(self._actor_ref)
                    self._on_ref()
                else:
                    self.actor_stopped.set()
        return self._actor_ref

    def post(self, message: object) -> None:
        """The way in for the runtime and the actor's own tasks, on the loop."""
        self.messages.append(message)
        if not self._is_handling:
            Context().run(self._actor_loop_running)  # The sender's context variables are not the actor's.

    def refuse(self, reason: Error) -> None:
        """Take no more messages from callers."""
        with _lock:
            self.refusal = self.refusal or reason
            if self._has_ref:
                self.actor_stopped.set()

    def stopped_error(self) -> Error:
        error = AgentStopped(str(self.refusal))
        error.__cause__ = self.refusal and self.refusal.__cause__
        return error

    def send(self, message: object) -> None:
        """The way in for callers, from any thread. It raises `AgentStopped` once the actor is stopping."""
        is_on_loop = self.loop.is_current
        with _lock:
            if self.refusal is not None:
                raise self.stopped_error()
            self.messages.append(message)
            if not is_on_loop and len(self.messages) == 1:
                try:
                    self.loop.soon(self._actor_loop_running)
                except Error:
                    self.messages.clear()
                    raise
        if is_on_loop and not self._is_handling:
            Context().run(self._actor_loop_running)

    def _actor_loop_running(self) -> None:
        messages, self._is_handling = self.messages, True
        try:
            while messages:
                message = messages.pop(0)
                try:
                    self._open(message) if type(message) is Envelope else self.on_receive(message)
                except Exception as error:
                    self.on_failure(type(error), error, error.__traceback__)
        finally:
            self._is_handling = False

    def _open(self, envelope: Envelope[Any]) -> None:
        """What comes through the ref may be for Pykka itself, and may want a reply."""
        reply_to: Any = envelope.reply_to
        try:
            response = self._handle_receive(envelope.message)
        except Exception as error:
            if reply_to is None:
                raise
            reply_to.fail(error)
        else:
            if reply_to is not None:
                response.pass_to(reply_to) if isinstance(response, Outcome) else reply_to.set(response)

    def _create_actor_inbox(self) -> _Inbox:  # type: ignore[override]
        return _Inbox(self)

    @staticmethod
    def _create_future() -> Outcome[Any]:
        return Outcome()

    def _start_actor_loop(self) -> None:
        """There is nothing to start: each message schedules its own handling."""

    def _stop(self) -> Outcome[None]:  # type: ignore[override]
        return self.stop_because(AgentStopped(f"{self} was stopped"))

    # For the subclass

    @abstractmethod
    def stop_because(self, reason: Error) -> Outcome[None]:
        """Refuse new messages, deal with those that came before, and see to it that `unregister` is called."""

    @abstractmethod
    def _on_send(self, message: object, reply_to: object) -> object:
        """Check or convert a message that comes through the ref, on the sender's thread."""

    @abstractmethod
    def _on_ref(self) -> None:
        """Somebody now holds the actor's ref."""


def unregister(actors: Iterable[LoopActor]) -> None:
    """Take actors out of Pykka's registry in one pass; its own way takes a pass for each."""
    refs = {actor._actor_ref for actor in actors if actor._has_ref}
    if refs:
        with pykka.ActorRegistry._actor_refs_lock:
            registered = pykka.ActorRegistry._actor_refs
            registered[:] = [ref for ref in registered if ref not in refs]
