"""A turn while it runs: what its handlers can see and do, and when it pauses."""

from __future__ import annotations

import asyncio
from collections.abc import Awaitable, Callable, Mapping, Sequence
from contextvars import Context, copy_context
from typing import TYPE_CHECKING, Any, Literal

import msgspec

from greenroom.actors import delegation
from greenroom.actors.journal.journal import Journal
from greenroom.actors.journal.records import APPEND, NOTE, PATCH, STAGE, USAGE
from greenroom.actors.turns import script_io
from greenroom.actors.turns.asking import Asking
from greenroom.actors.turns.run import Run
from greenroom.agent_scripts import Script
from greenroom.handlers.effect import Effect, Ending, Handler, current_effect
from greenroom.handlers.hooks import Hook, wrap
from greenroom.handlers.models.draft import Draft
from greenroom.handlers.options import Options
from greenroom.handlers.working_state import WorkingState
from greenroom.protocol.conversation.messages import Message
from greenroom.protocol.conversation.state import Patch
from greenroom.protocol.data import Json, JsonObject, copy
from greenroom.protocol.errors import Error
from greenroom.protocol.events import Event, MessageEvent
from greenroom.protocol.replies import Decision, Question, Reply
from greenroom.protocol.usage import ModelCall

if TYPE_CHECKING:
    from greenroom.actors.turns.driver import Driver
    from greenroom.handlers.features.memory.entries import Namespace

_SCRIPT = "script"
"""The note that holds the digest of the script that an effect runs, so that it finishes on that one."""


class Turn:
    """The open turn, from when it begins or resumes until it ends or pauses. It implements `TurnView`."""

    def __init__(self, driver: Driver, journal: Journal, variables: Context, parent: Effect | None) -> None:
        # Python reads all of an object's attributes more slowly once it has 30, so the rarer ones are properties.
        conversation, services, log = journal.conversation, driver.services, journal.conversation.turn
        assert log is not None
        self.driver = driver
        self.services = services
        self.journal = journal
        self.log = log
        self.id = log.request.id
        self.agent = driver.name
        self.history = conversation.history
        self.state = conversation.state
        self.parent = parent
        self.loop = services.loop
        self.threads = services.threads
        self.clock = services.clock
        self.options = driver.options
        self.limits = driver.options.limits
        self.working_state = WorkingState()
        self.drafts: dict[str, Draft] = {}
        self.variables = variables
        self.sinks = driver.sinks(self.id)
        self.effect_count = len(log.results)
        self.ending: Ending | None = None
        self.error: Error | None = None
        self.awaiting: list[Driver] = []
        """The agents that this turn's functions wait for."""
        self.delegations: dict[str, delegation.Delegation] = {}
        self.asking: Asking | None = None
        self._effects: set[Effect] = set()
        self._idle: set[object] = set()
        """Those that wait, of the effects and the turn's own script. When all do, and one for a person, it pauses."""
        self._run: Run | None = None
        self._task: asyncio.Task[object] | None = None

    async def run(self, task: asyncio.Task[object]) -> Json:
        """Run the script, in this task, until it stops. `ending` then says why. If `done`, this gives its value."""
        if self.ending is not None:
            return None
        self._task = task
        try:
            if hooks := self.options.middleware.turn:
                value = await self.loop.asyncio.create_task(self._run_wrapped(hooks), context=self.variables)
            else:
                value = await self._run_script()
        except asyncio.CancelledError:
            if self.ending is None:  # Not by `stop`, so the loop is shutting down.
                raise
            return None
        except Error as error:
            self._task = None
            self.stop("failed", error)
            return None
        finally:
            if self._task is not None and self.ending is not None:
                task.uncancel()
            self._task = None
        self.stop("done")
        return value

    async def _run_wrapped(self, hooks: tuple[Hook, ...]) -> Json:
        return await wrap(hooks, self._run_script_in_context)(self)

    async def _run_script_in_context(self, _turn: object) -> Json:
        self.variables = copy_context()  # Middleware may have set some, such as a span.
        return await self._run_script()

    async def _run_script(self) -> Json:
        options = self.options
        script, trusted = options.program, options.trusted
        if script.digest != self.log.script:
            script, trusted = await self.services.scripts.load(self.log.script), False
        if len(self.log.notes) > 1 and self.log.request.root is None:  # It is going on, and may have many questions.
            await self._asking().recall()
        self._run = Run(self, script, options.effects, script_io.start(self), trusted=trusted)
        for request_id in self.journal.conversation.joining:
            self._run.offer(request_id)
        try:
            value = await self._run.result()
        finally:
            self._run = None  # With no cycles left, the turn's memory is reused at once, while it is still in cache.
        return value if options.conclude is None else await options.conclude(self, value)

    def stop(self, ending: Ending = "suspended", error: Error | None = None) -> None:
        """End the run now. Only the first reason counts."""
        if self.ending is None:
            self.ending, self.error = ending, error
            if self.asking is not None:
                self.asking.leave_open()
            for effect in self._effects:
                effect.active = False
            if self._task is not None:
                self._task.cancel()

    def cancel(self) -> None:
        self.stop("cancelled")

    def join(self, request_id: str) -> None:
        """Hand the script a steering or follow-up message."""
        if self._run is not None:
            self._run.offer(request_id)

    # What handlers see

    @property
    def root(self) -> str:
        """The agent that takes the answers to its questions."""
        return self.log.request.root or self.agent

    @property
    def context(self) -> Json:
        return self.log.request.context

    @property
    def discreet(self) -> bool:
        is_inherited = self.parent is not None and self.parent.turn.discreet
        return self.journal.conversation.discreet or self.driver.discreet or is_inherited

    @property
    def calls(self) -> dict[str, JsonObject]:
        return self.log.calls

    @property
    def results(self) -> dict[str, Any]:
        return self.log.results

    @property
    def usage(self) -> list[ModelCall]:
        return self.log.usage

    @property
    def function(self) -> str:
        return self.log.request.function

    @property
    def input(self) -> Json:
        return copy(self.log.request.input)

    @property
    def window(self) -> int | None:
        return self.log.window

    @property
    def listening(self) -> bool:
        return bool(self.sinks)

    @property
    def follow_ups(self) -> int:
        return sum(request.mode == "follow_up" for request in self.log.joined) if self.log.joined else 0

    def on_close(self, owner: object, close: Callable[[], Awaitable[None]]) -> None:
        self.services.closers.setdefault(owner, close)

    def count_marked(self, mark: str) -> int:
        return sum(message.mark(mark) is not None for message in self.log.staged.values())

    def elapsed(self) -> int:
        return int(self.clock.now() * 1000) - self.log.request.time

    def emit(self, kind: type[Event], *fields: object) -> None:
        if self.sinks:
            driver = self.driver
            driver.seq += 1
            event = kind(self.agent, self.id, driver.seq, *fields)
            for sink in self.sinks:
                sink.put(event)

    async def pace(self) -> None:
        await asyncio.sleep(0)
        for sink in self.sinks:
            await sink.room()

    def spend(self, call: ModelCall) -> None:
        if self.ending is None:
            effect = current_effect.get()
            key = effect.key if effect is not None and effect.turn is self else None
            self.journal.add([USAGE, *msgspec.structs.astuple(call), key])

    def patch(self, private: bool, patch: Patch) -> None:
        if self.ending is None:
            self.journal.add([PATCH, private, patch])

    def note(self, effect: Effect, name: str, value: Json) -> None:
        self.journal.add((NOTE, effect.key, name, value))
        effect.notes = self.log.notes[effect.key]

    def stage(self, key: str, body: JsonObject, marks: JsonObject | None = None) -> Message:
        self.journal.add([STAGE, key, self.elapsed(), body, marks])
        return self.log.staged[f"{self.id}.{key}"]

    def append(self, message: Message, announce: bool = True) -> None:
        self.journal.add((APPEND, self.log.key_of(message.id)))
        if announce and self.sinks:
            self.emit(MessageEvent, message.to_dict())

    def commit(self) -> Awaitable[None]:
        return self.journal.flush()

    async def run_script(
        self, effect: Effect, script: Script, handlers: Mapping[str, Handler], start: JsonObject, *, trusted: bool
    ) -> Json:
        if _SCRIPT not in effect.notes:
            self.services.scripts.keep(script, self.journal)
            effect.note(_SCRIPT, script.digest)
        elif effect.notes[_SCRIPT] != script.digest:
            script, trusted = await self.services.scripts.load(effect.notes[_SCRIPT]), False
        return await Run(self, script, handlers, start, trusted=trusted, within=effect).result()

    async def ask_agent(
        self,
        effect: Effect,
        name: str,
        given: Json,
        *,
        function: str = "chat",
        options: Options | None = None,
        timeout: float | None = None,
    ) -> Reply:
        return await delegation.ask_agent(self, effect, name, given, function, options, timeout)

    async def signal_agent(self, effect: Effect, agent: str, name: str, data: Json) -> None:
        from greenroom.actors.features.schedules.signals import signal_peer

        await signal_peer(self.services.registry, effect, agent, name, data)

    def memory(self, namespace: str) -> Namespace:
        return self.services.memory.open(namespace)

    # Working, waiting and pausing

    def new_effect(self, key: str, ordinal: int) -> Effect:
        options = self.options if self.options.for_effect is None else self.options.for_effect(self)
        effect = Effect(self, key, f"{self.id}.{key}", ordinal, self.log.notes.get(key) or {}, options)
        if self.ending is None:
            self._effects.add(effect)
        else:
            effect.active = False
        return effect

    def dismiss(self, effect: Effect) -> None:
        """The effect has its result, or its script no longer wants one."""
        effect.active = False
        self._effects.discard(effect)
        if self._idle:
            self._idle.discard(effect)
            self._pause_if_stuck()

    async def idle(self, worker: object, wakeup: asyncio.Future[None]) -> None:
        """Wait for `wake`, without counting as work."""
        if worker is self or worker in self._effects:
            self._idle.add(worker)
        self._pause_if_stuck()
        try:
            await wakeup
        finally:
            self._idle.discard(worker)

    def wake(self, worker: object, wakeup: asyncio.Future[None]) -> None:
        if not wakeup.done():
            self._idle.discard(worker)
            wakeup.set_result(None)

    def _pause_if_stuck(self) -> None:
        all_wait = len(self._idle) == len(self._effects) + 1  # Every effect, and the turn's own script.
        if all_wait and self.asking is not None and self.asking.parked:
            self.stop("paused")

    def ask(
        self, effect: Effect, name: str, kind: Literal["approval", "input"], payload: Json, seconds: float | None = None
    ) -> Awaitable[Decision]:
        return self._asking().ask(effect, name, kind, payload, seconds)

    def park(self, effect: Effect, asked: Sequence[Question]) -> Awaitable[None]:
        return self._asking().park(effect, asked)

    def nudge(self, question_id: str) -> None:
        """A question may have been settled."""
        self._asking().nudge(question_id)

    def _asking(self) -> Asking:
        self.asking = self.asking or Asking(self)
        return self.asking
