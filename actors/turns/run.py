"""One script at work: feed it inputs, start the effects that it asks for, and record both."""

from __future__ import annotations

import asyncio
from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

from greenroom.actors.journal.records import ERROR, RESULT, STAGE, STEP
from greenroom.actors.turns import script_io
from greenroom.agent_scripts import Script
from greenroom.handlers.effect import Effect, Handler, current_effect
from greenroom.jsruntime import ContextLost, Session
from greenroom.protocol.data import Json, JsonObject, decode, encode
from greenroom.protocol.errors import Error, LimitExceeded, RecoveryError, ScriptError, StoreError, flatten
from greenroom.protocol.limits import over
from greenroom.protocol.messages import Message

if TYPE_CHECKING:
    from greenroom.actors.turns.turn import Turn

_FATAL = (LimitExceeded, RecoveryError, StoreError)
"""Errors that end the turn without the script seeing them."""


class Run:
    """A script always starts by replaying its recorded steps, of which a new one has none.

    So a pause, a crash and a lost context need no code of their own.
    """

    def __init__(
        self,
        turn: Turn,
        script: Script,
        handlers: Mapping[str, Handler],
        start: JsonObject,
        *,
        trusted: bool,
        within: Effect | None = None,
    ) -> None:
        """`within` is the effect whose handler runs this script, if it is not the turn's own."""
        self._turn = turn
        self._script = script
        self._handlers = handlers
        self._start = start
        self._trusted = trusted
        self._worker: object = within or turn
        self._scope = f"{within.key}." if within else ""
        self._ready: list[int | str] = []
        """Inputs that the script has not seen: effect numbers, and the ids of joining requests."""
        self._running: dict[int, tuple[Effect, asyncio.Task[None]]] = {}
        self._counts: dict[str, int] = {}
        self._errors: dict[int, Error] = {}
        self._fatal: BaseException | None = None
        self._wakeup: asyncio.Future[None] | None = None
        self._last: tuple[str, Json] | None = None

    async def result(self) -> Json:
        """What the script's function returns."""
        turn = self._turn
        try:
            while self._last is None:
                session = turn.services.engines.open(self._script, turn.limits, trusted=self._trusted)
                try:
                    await self._replay(session)
                    while self._last is None:
                        await self._step(session)
                except ContextLost:
                    continue
                finally:
                    session.close()
        finally:
            for effect, task in self._running.values():
                turn.dismiss(effect)
                task.cancel()
        kind, value = self._last
        if kind == "done":
            return value
        raise self._errors.get(value.get("effect")) or script_io.failure(turn, self._scope, value)

    def offer(self, given: int | str) -> None:
        """Queue an input for the script."""
        self._ready.append(given)
        self._wake()

    async def _replay(self, session: Session) -> None:
        """Feed the recorded steps. Their immediate effects are in the journal already; the rest may be unfinished."""
        log = self._turn.log
        steps = log.steps.get(self._scope)
        if not steps:
            return
        self._counts.clear()
        unanswered: dict[int | str, tuple[str, Json, int]] = {}
        seen: set[int | str] = set()
        for index, (at, inputs) in enumerate(steps):
            seen.update(inputs)
            for number, kind, payload in await self._feed(session, at, inputs, not index):
                if kind in ("done", "fail"):
                    self._last = kind, payload
                    return
                if kind not in script_io.IMMEDIATE:
                    unanswered[number] = kind, payload, self._count(kind)
        self._ready = [given for given in self._ready if given not in seen]
        seen.update(self._ready, self._running)
        for number, request in unanswered.items():
            if number in seen:
                continue
            if f"{self._scope}{number}" in log.results:
                self._ready.append(number)
            else:
                self._launch(int(number), *request)

    async def _step(self, session: Session) -> None:
        turn = self._turn
        first = self._scope not in turn.log.steps
        while not (first or self._ready or self._fatal):
            if not self._running:
                raise ScriptError("the script waits for a promise that can never settle")
            turn.journal.flush_soon()
            self._wakeup = turn.loop.asyncio.create_future()
            await turn.idle(self._worker, self._wakeup)
        if self._fatal is not None:
            raise self._fatal
        inputs, at = self._ready[:], turn.elapsed()
        effects = await self._feed(session, at, inputs, first)
        # Nothing below waits, so a step and its immediate effects are always stored together.
        del self._ready[: len(inputs)]
        turn.journal.add([STEP, self._scope, at, inputs])
        finishing = bool(effects) and effects[-1][1] == "done"
        for number, kind, payload in effects:
            if kind in ("done", "fail"):
                self._last = kind, payload
                return
            turn.effect_count += 1
            if over(turn.effect_count, turn.limits.effects):
                raise LimitExceeded(f"the script has reached Limits.effects={turn.limits.effects}")
            if immediate := script_io.IMMEDIATE.get(kind):
                immediate(turn, f"{self._scope}{number}", payload, finishing)
            else:
                self._launch(number, kind, payload, self._count(kind))

    async def _feed(self, session: Session, at: int, inputs: list[Any], first: bool) -> list[list[Any]]:
        log = self._turn.log
        batch = [script_io.to_input(self._turn, self._scope, given) for given in inputs]
        if first:
            batch.insert(0, ("start", self._start))
        effects: list[list[Any]] = decode(await session.feed(encode((log.request.time + at, batch)).decode()))
        return effects

    def _count(self, kind: str) -> int:
        count = self._counts[kind] = self._counts.get(kind, 0) + 1
        return count

    def _launch(self, number: int, kind: str, payload: Json, ordinal: int) -> None:
        handler = self._handlers.get(kind)
        if handler is None:
            raise ScriptError(f"the script asked for {kind!r:.40}, which this agent does not offer")
        turn = self._turn
        effect = turn.new_effect(f"{self._scope}{number}", ordinal)
        task = turn.loop.asyncio.create_task(
            self._serve(number, effect, handler, payload), context=turn.variables.copy()
        )
        self._running[number] = effect, task

    async def _serve(self, number: int, effect: Effect, handler: Handler, payload: Json) -> None:
        turn = self._turn
        if not effect.active:
            return
        current_effect.set(effect)
        try:
            value = await handler(effect, payload)
            if not effect.active:
                return
            if isinstance(value, Message):
                turn.journal.add([STAGE, effect.key, turn.elapsed(), value.body, value.marks])
            else:
                turn.journal.add([RESULT, effect.key, turn.elapsed(), value])
        except Exception as error:
            if not effect.active:
                return
            if isinstance(error, Error) and not isinstance(error, _FATAL):
                self._errors[number] = error
                turn.journal.add([ERROR, effect.key, turn.elapsed(), flatten(error)])
            else:
                self._fatal = self._fatal or error
        del self._running[number]
        self.offer(number)
        turn.dismiss(effect)

    def _wake(self) -> None:
        if self._wakeup is not None:
            self._turn.wake(self._worker, self._wakeup)
            self._wakeup = None
