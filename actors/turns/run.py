"""One script at work: feed it inputs, start the effects that it asks for, and record both."""

from __future__ import annotations

import asyncio
from collections.abc import Mapping
from contextvars import copy_context
from typing import TYPE_CHECKING, Any

from greenroom.actors.journal.records import CHECKPOINT, ERROR, HOLD, RESULT, STAGE, STEP
from greenroom.actors.turns import script_io
from greenroom.agent_scripts import Script
from greenroom.handlers.concurrency.eager import Start, start_now, start_soon
from greenroom.handlers.effect import Effect, Handler, Held, current_effect
from greenroom.jsruntime import ContextLost, Session
from greenroom.protocol.conversation.messages import Message
from greenroom.protocol.data import Json, JsonObject, decode, encode
from greenroom.protocol.errors import Error, LimitExceeded, RecoveryError, ScriptError, StoreError, flatten
from greenroom.protocol.limits import over

if TYPE_CHECKING:
    from greenroom.actors.guests.boundary import Guest
    from greenroom.actors.turns.turn import Turn

_FATAL = (LimitExceeded, RecoveryError, StoreError)
"""Errors that end the turn without the script seeing them."""
_EFFECTS_PER_TASK = 16
"""So that a chain of handlers that never suspend still lets the loop run."""

_Asked = tuple[int, Effect, Handler, Json]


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
        self._variables = copy_context() if within else turn.variables  # Nested calls see their handler's, as a span.
        self._ready: list[int | str] = []
        """Inputs that the script has not seen: effect numbers, and the ids of joining requests."""
        self._running: dict[int, Effect] = {}
        self._tasks: dict[int, asyncio.Task[None]] = {}
        """By the number of the first effect that each served."""
        self._counts: dict[str, int] = {}
        self._errors: dict[int, Error] = {}
        self._fatal: BaseException | None = None
        self._wakeup: asyncio.Future[None] | None = None
        self._last: tuple[str, Json] | None = None
        self._session: Session | None = None
        self._lost: Session | None = None
        self._is_stepping = False
        self._guest: Guest | None = None
        """What stands between the run and a script that is not Greenroom's own."""
        self._immediate: Mapping[str, script_io.Immediate] = script_io.IMMEDIATE
        if script.source is not None:
            from greenroom.actors.guests.boundary import admit

            guest = self._guest = admit(turn, script, handlers, start, self._scope)
            self._handlers, self._immediate = guest.handlers, guest.immediate

    async def result(self) -> Json:
        """What the script's function returns."""
        turn = self._turn
        try:
            while self._last is None and self._fatal is None:
                if not self._is_stepping and (self._ready or self._session is None):
                    asked = await self._advance(turn.elapsed())
                    self._spawn(asked, start_now if len(asked) == 1 else start_soon)
                    if turn.ending is not None:
                        await asyncio.sleep(0)  # An effect has stopped the turn, which cancels this task here.
                else:
                    self._wakeup = turn.loop.asyncio.create_future()
                    await turn.idle(self._worker, self._wakeup)
        except Error as error:
            self._last, self._fatal = None, error
        finally:
            if self._running or self._tasks:
                self._abandon()
            if self._session is not None:
                self._session.close()
        if self._guest is not None and self._running:
            await self._guest.withdraw(list(self._running.values()))
        if self._last is None:
            raise self._fatal or AssertionError
        kind, value = self._last
        if self._guest is not None:
            return self._guest.conclude(kind, value, self._errors)
        if kind == "done":
            return value
        raise self._errors.get(value.get("effect")) or script_io.failure(turn, self._scope, value)

    def offer(self, given: int | str) -> None:
        """Queue an input for the script."""
        self._ready.append(given)
        self._wake()

    def _abandon(self) -> None:
        for effect in self._running.values():
            self._turn.dismiss(effect)
        for task in self._tasks.values():
            task.cancel()

    async def _advance(self, at: int) -> list[_Asked]:
        """Take the script one step on. Returns the effects that now need serving."""
        turn, session = self._turn, self._session
        first = self._scope not in turn.log.steps
        self._is_stepping = True
        try:
            if session is None:
                engines = turn.services.engines
                session = self._session = engines.open(self._script, turn.limits, self._trusted, self._lost)
                if not first:
                    return await self._replay(session)
            inputs = self._ready.copy()
            if self._guest is None:
                effects, recorded = decode(await session.feed(self._inputs(inputs, first))), inputs
            else:
                effects, recorded = await self._guest.step(session, at, inputs, first)
            if turn.ending is not None:
                raise asyncio.CancelledError
            del self._ready[: len(inputs)]
            turn.journal.add((STEP, self._scope, at, recorded, effects[-1][0] if effects else 0))
            return self._take(effects)
        except ContextLost:
            if session is not None:
                session.close()
            self._session, self._lost = None, session
            return []
        finally:
            self._is_stepping = False

    def _take(self, effects: list[Any]) -> list[_Asked]:
        """Act on a new step's effects. This never waits, so a step and its immediate effects are stored together."""
        turn = self._turn
        turn.effect_count += len(effects)
        if over(turn.effect_count, turn.limits.effects):
            raise LimitExceeded(f"the script has reached Limits.effects={turn.limits.effects}")
        asked: list[_Asked] = []
        for number, kind, payload in effects:
            if kind in self._immediate:
                self._immediate[kind](turn, number, payload, effects[-1][1] == "done")
            elif kind == "done" or kind == "fail":
                self._last = kind, payload
                return asked
            elif kind == "checkpoint":
                if self._running or any(type(given) is int for given in self._ready):
                    raise ScriptError("host.checkpoint was called while an effect was outstanding")
                turn.journal.add((CHECKPOINT, self._scope, number, payload))
            else:
                ordinal = self._counts[kind] = self._counts.get(kind, 0) + 1
                asked.append(self._ask(number, kind, payload, ordinal))
        if not asked:
            self._check_progress()
        return asked

    async def _replay(self, session: Session) -> list[_Asked]:
        """Feed the recorded steps. Their immediate effects are in the journal already; the rest may be unfinished."""
        log = self._turn.log
        self._counts.clear()
        unanswered: dict[int | str, tuple[str, Json, int]] = {}
        seen: set[int | str] = set()
        for index, (at, inputs) in enumerate(log.steps[self._scope]):
            seen.update(inputs)
            if self._guest is None:
                effects = decode(await session.feed(self._inputs(inputs, not index), recorded=True))
            else:
                effects = await self._guest.replay(session, at, inputs, not index)
            for number, kind, payload in effects:
                if kind == "done" or kind == "fail":
                    self._last = kind, payload
                    return []
                if kind not in self._immediate and kind != "checkpoint":
                    self._counts[kind] = self._counts.get(kind, 0) + 1
                    unanswered[number] = kind, payload, self._counts[kind]
        self._ready = [given for given in self._ready if given not in seen]
        seen.update(self._ready, self._running)
        asked = []
        for number, request in unanswered.items():
            if number in seen:
                continue
            if f"{self._scope}{number}" in log.results:
                self._ready.append(number)
            else:
                asked.append(self._ask(int(number), *request))
        self._check_progress()
        return asked

    def _inputs(self, inputs: list[Any], first: bool) -> str:
        batch: list[Any] = []
        if first:
            checkpoint = self._turn.log.checkpoints.get(self._scope)
            batch.append(("start", self._start | checkpoint if checkpoint else self._start))
        for given in inputs:
            batch.append(script_io.to_input(self._turn, self._scope, given))
        return encode(batch).decode()

    def _check_progress(self) -> None:
        if not self._running and not self._ready:
            raise ScriptError("the script waits for a promise that can never settle")

    def _ask(self, number: int, kind: str, payload: Json, ordinal: int) -> _Asked:
        if kind not in self._handlers:
            raise ScriptError(f"the script asked for {kind!r:.40}, which this agent does not offer")
        effect = self._running[number] = self._turn.new_effect(f"{self._scope}{number}", ordinal)
        return number, effect, self._handlers[kind], payload

    def _spawn(self, asked: list[_Asked], start: Start) -> None:
        turn = self._turn
        for item in asked:
            task = start(self._serve(item), turn.loop.asyncio, self._variables.copy())
            if not task.done():
                self._tasks[item[0]] = task
        turn.journal.flush_soon()

    async def _serve(self, item: _Asked) -> None:
        """Serve an effect. If it was the only one, step the script and serve the next too, sparing two wake-ups."""
        turn, first, left = self._turn, item[0], _EFFECTS_PER_TASK
        try:
            while item[1].active:
                number, effect, handler, payload = item
                current_effect.set(effect)
                try:
                    value = await handler(effect, payload)
                except Exception as error:
                    value = error if self._guest is None else self._guest.blame(error)
                if not effect.active:
                    return
                del self._running[number]
                asked: list[_Asked] = []
                try:
                    self._record(number, effect.key, value, at := turn.elapsed())
                    if not self._running and not self._is_stepping:
                        asked = await self._advance(at)
                except Exception as error:
                    self._fatal = self._fatal or error
                if self._wakeup is not None and (self._ready or self._last or not asked):
                    self._wake()
                turn.dismiss(effect)
                if self._last is not None:
                    return
                if len(asked) != 1 or not left:
                    return self._spawn(asked, start_soon)
                item, left = asked[0], left - 1
                turn.journal.flush_soon()
        finally:
            self._tasks.pop(first, None)

    def _record(self, number: int, key: str, value: object, at: int) -> None:
        journal = self._turn.journal
        if type(value) is Message:
            journal.add((STAGE, key, at, value.body, value.marks))
        elif type(value) is Held:
            journal.add((HOLD, key, at, value.value, value.shown))
        elif not isinstance(value, Exception):
            journal.add((RESULT, key, at, value))
        elif isinstance(value, Error) and not isinstance(value, _FATAL):
            self._errors[number] = value
            journal.add((ERROR, key, at, flatten(value)))
        else:
            raise value
        self._ready.append(number)

    def _wake(self) -> None:
        if self._wakeup is not None:
            self._turn.wake(self._worker, self._wakeup)
            self._wakeup = None
