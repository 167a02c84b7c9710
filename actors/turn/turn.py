"""A turn while it runs: it steps its scripts, gives each effect a task, and decides when to pause."""

from __future__ import annotations

import asyncio
from collections.abc import Awaitable, Callable, Coroutine, Iterable, Mapping, Sequence
from contextvars import Context, copy_context
from functools import partial
from types import MappingProxyType
from typing import Any

from msgspec import Struct

from greenroom.actors.agent import messages
from greenroom.actors.agent.messages import EffectDone, EffectResumes, EffectWaits, Post, StartScript, Stepped
from greenroom.actors.journal.journal import Journal
from greenroom.actors.runtime.answer_board import AnswerBoard
from greenroom.actors.runtime.ports import Ports
from greenroom.actors.turn import questions, tasks
from greenroom.actors.turn.codec import Codec, UntrustedCodecs, first_input
from greenroom.actors.turn.parking import Parking
from greenroom.actors.turn.script_run import ScriptRun
from greenroom.actors.turn.view import OpenTurn
from greenroom.agent_scripts import Script
from greenroom.handlers.concurrency.clock import Timer
from greenroom.handlers.effect import Effect, Ending, Handler
from greenroom.handlers.models.final_answer import unchecked_answer
from greenroom.handlers.options import Options
from greenroom.handlers.services import Playbacks
from greenroom.protocol.data import Json, JsonObject
from greenroom.protocol.errors import Error, LimitExceeded
from greenroom.protocol.events import StatusEvent
from greenroom.protocol.replies import Decision, Question, QuestionKind

_SCRIPT = "script"
"""The note that holds the digest of the script that an effect runs, so that it finishes on that one."""

WARM_QUESTIONS = 16
"""With this many open, a paused turn stays warm: see `warmth.py`."""


class Launch(Struct):
    """How a turn is to start."""

    options: Options
    """Those that its program and its turn middleware come from."""
    stored_script: Script | None = None
    """The script that it began on, if the options now have another."""
    open_questions: dict[str, Question] | None = None
    """A turn that goes on asks its open questions again, so they have been read together."""
    ending: Ending | None = None
    """Set if it is taken up only to be cancelled, or to fail with `error`."""
    error: Error | None = None
    settled: tuple[str, ...] = ()
    """If it may go on warm, the questions that have been decided."""


class RunningTurn(OpenTurn):
    """The open turn, from when it begins or resumes until it ends or pauses. Its actor calls the plain methods."""

    value: Json = None
    """What its script returned, once `ending` is `done`."""
    left_open: Mapping[str, Question] = MappingProxyType({})
    """The questions that its effects were waiting for when it stopped, by id."""
    has_left_effects = False
    """Whether a script has ended without waiting for all that it asked for."""
    value_task: asyncio.Task[None] | None = None
    """Runs its turn middleware or its conclusions, until they have returned or raised."""
    _is_started = False
    _taken: tuple[str, ...] = ()
    """The steering and follow-up messages that have been let in."""
    _unchecked: tuple[tuple[str, Context], ...] = ()
    _checking: asyncio.Task[None] | None = None
    """What the script's start waits for: the turn's preparation, or turn middleware that sees a joining message."""
    _deadline: Timer | None = None
    is_warm = False
    """Whether it has paused, and still has its scripts and handlers."""
    _parking: Parking | None = None

    def __init__(
        self,
        journal: Journal,
        ports: Ports,
        post: Post,
        next_seq: Callable[[], int],
        launch: Launch,
        caller: messages.Waiter | None,
    ) -> None:
        parent = caller.parent if caller else None
        super().__init__(journal, ports, post, next_seq, launch.options, parent)
        self.launch = launch
        self._variables = Context() if caller is None or caller.variables is None else caller.variables
        self._runs: dict[Effect | None, ScriptRun] = {}
        """By the effect that each runs within."""
        self._effects: dict[Effect, tuple[ScriptRun, int, asyncio.Task[None]]] = {}
        """For each whose handler runs: its script, its number there, and its task."""
        if self.log.request.again is not None or (parent is not None and parent.turn.playback is not None):
            self.playback = ports.service(Playbacks).of(self)

    # Starting and stopping

    def open(self) -> None:
        self.emit(StatusEvent, "thinking")
        if self.launch.open_questions is not None:
            self.parking()  # An answer may come before the script has asked its question again.
        if self.launch.ending is not None:
            return self.stop(self.launch.ending, self.launch.error)
        if (seconds := self.options.limits.turn_seconds) is not None:
            halt = messages.Halt(self, LimitExceeded(f"the turn took over Limits.turn_seconds={seconds}"))
            self._deadline = self.clock.call_at(self.clock.now() + seconds, partial(self.post, halt))
        if self.options.preparations or self.log.request.overrides:
            self._checking = self._start_task(tasks.run_preparations(self, self.launch.options), self._variables)

    def start(self) -> None:
        """Start the script, once the messages that wait to join have been checked."""
        self._is_started = True
        if self.ending is not None or self._checking is not None or self.value_task is not None or self._runs:
            return
        if self.launch.options.middleware.turn:
            self._await_value(tasks.run_middleware, self._own_script)
        else:
            self._start_script(self._own_script(self._variables))

    def stop(self, ending: Ending = "suspended", error: Error | None = None) -> None:
        """End the run now. Only the first reason counts."""
        if self.ending is None:
            self.ending, self.error = ending, error
            if self._parking is not None:
                self.left_open = self._parking.questions.copy()
            if None in self._runs:
                self._stop_run(self._runs[None])
            for task in (self.value_task, self._checking, self._deadline):
                if task is not None:
                    task.cancel()

    def receive(self, message: messages.TurnMessage) -> None:
        _TRANSITIONS[type(message)](self, message)
        if self._parking is not None and self._parking.effects and self.ending is None:
            self._pause_if_stuck(self._parking)

    def _pause_if_stuck(self, parking: Parking) -> None:
        """Pause when nothing can run and a question is open."""
        hosts = len(self._runs) - 1  # An effect that runs a script only waits for that script's effects.
        if len(parking.effects) + hosts != len(self._effects) or any(run.awaited for run in self._runs.values()):
            return
        options = self.launch.options
        # Turn middleware, preparations and an agent that asked this one all count on seeing each pause.
        is_watched = options.middleware.turn or options.preparations or self.overrides or self.log.request.root
        if len(parking.questions) < WARM_QUESTIONS or is_watched or self.launch.stored_script:
            return self.stop("paused")
        self.ending, self.is_warm, self.left_open = "paused", True, parking.questions
        if self._deadline is not None:
            self._deadline.cancel()

    def cool(self) -> None:
        if self.is_warm:
            self.ending, self.is_warm = None, False
            self.stop("paused")

    def resume(self, settled: Iterable[str]) -> None:
        """Go on from a warm pause."""
        self.ending, self.is_warm = None, False
        for question_id in settled:
            self.announce_answer(question_id)

    def _on_prepared(self, message: messages.Prepared) -> None:
        self._checking, self.launch.options = None, self.adjusted(self.launch.options)
        if message.error is not None:
            return self.stop("failed", message.error)
        self._check_next()
        self.start()

    def _await_value(self, work: Callable[..., Awaitable[Json]], given: object) -> None:
        self.value_task = self._start_task(tasks.report_value(self, work, self.launch.options, given), self._variables)

    def _on_concluded(self, message: messages.Concluded) -> None:
        self.value_task = None
        self._finish(message.result)

    def _finish(self, result: object) -> None:
        if not isinstance(result, Exception):
            self.value = result
            self.stop("done")
        elif isinstance(result, Error):
            self.stop("failed", result)
        else:
            raise result

    def _start_task(self, work: Coroutine[Any, Any, None], variables: Context) -> asyncio.Task[None]:
        return self.ports.start_task(work, variables.copy())

    # Scripts

    def _own_script(self, variables: Context, ended: asyncio.Future[Any] | None = None) -> StartScript:
        options, stored = self.launch.options, self.launch.stored_script
        script, trusted = (options.program, options.trusted) if stored is None else (stored, False)
        return StartScript(self, None, script, options.effects, first_input(self.log), trusted, variables, ended)

    def _start_script(self, started: StartScript) -> None:
        within = started.within
        if within is not None and not within.active:
            return
        make = Codec if started.script.source is None else self.ports.service(UntrustedCodecs).make
        run = self._runs[within] = ScriptRun(started, make(self, started, "" if within is None else f"{within.key}."))
        if self._taken and within is None:
            for request_id in self._taken:
                run.give(request_id)
        self._advance(run)

    def _advance(self, run: ScriptRun, answer: str | Exception | None = None) -> None:
        """Step a script until it waits, and start what it has asked for."""
        if (step := run.advance(answer)) is not None:
            run.awaited = self.ports.start_task(tasks.await_step(self, run.started, step), Context())
        elif run.has_ended:
            return self._end_run(run)
        for number, (kind, payload, ordinal) in run.take_requests().items():
            key = f"{run.codec.scope}{number}"
            options = self.options if self.options.options_for is None else self.options.options_for(self)
            effect = Effect(self, key, f"{self.id}.{key}", ordinal, self.log.notes.get(key) or {}, options)
            work = tasks.serve(self, effect, run.codec.handlers[kind], payload)
            self._effects[effect] = run, number, self.ports.start_task(work, run.started.variables.copy())

    def _end_run(self, run: ScriptRun) -> None:
        left_behind = self._stop_run(run)
        if (ended := run.started.ended) is not None:
            if not ended.done():
                ended.set_result((run.result, left_behind))
        elif isinstance(run.result, Exception) or not (
            self.launch.options.conclusions or unchecked_answer(self, run.result) is not None
        ):
            self._finish(run.result)
        else:
            self._await_value(tasks.conclude, run.result)

    def _stop_run(self, run: ScriptRun) -> list[Effect]:
        """Returns the effects that it leaves behind."""
        del self._runs[run.started.within]
        run.close()
        if not run.serving:
            return []
        self.has_left_effects = True
        dismissed = []
        for effect in [effect for effect, (asker, _, _) in self._effects.items() if asker is run]:
            self._effects.pop(effect)[2].cancel()
            dismissed += [effect, *self._dismiss(effect)]
        return dismissed

    def _dismiss(self, effect: Effect) -> Sequence[Effect]:
        """The effect has its result, or its script no longer wants one. Returns those that ran within it."""
        effect.active = False
        if self._parking is not None and effect in self._parking.effects:
            self._parking.unpark(effect)
        return self._stop_run(self._runs[effect]) if effect in self._runs else ()

    def _on_effect_done(self, message: EffectDone) -> None:
        effect = message.effect
        if effect.active:
            run, number, _ = self._effects.pop(effect)
            self._dismiss(effect)
            run.record(number, effect.key, message.result)
            if run.has_ended or not (run.serving or run.awaited):
                self._advance(run)
            elif not run.awaited:  # Other results may come in this pass of the loop, and one step can take them all.
                run.awaited = self.loop.asyncio.call_soon(self.post, Stepped(self, run.started, None))

    def _on_stepped(self, message: Stepped) -> None:
        if (run := self._runs.get(message.started.within)) is not None and run.started is message.started:
            run.awaited = None
            self._advance(run, message.answer)

    def _on_stop_script(self, message: messages.StopScript) -> None:
        if (run := self._runs.get(message.started.within)) is not None and run.started is message.started:
            self._stop_run(run)

    # Steering and follow-up messages

    def invite(self, request_id: str, variables: Context | None) -> None:
        """A message may join if it is on behalf of the same user and passes the turn middleware. Or it runs later."""
        context = self.journal.conversation.joining[request_id].context
        if self.ending is not None or request_id in self.log.staged or context not in (None, self.context):
            return
        if not self.launch.options.middleware.turn:
            return self._take(request_id)
        self._unchecked += ((request_id, Context() if variables is None else variables.copy()),)
        self._check_next()

    @property
    def is_checking(self) -> bool:
        """Whether middleware has yet to decide on a message that would join."""
        return bool(self._unchecked)

    def has_taken(self, request_id: str) -> bool:
        return request_id in self._taken or request_id in self.log.staged

    def _take(self, request_id: str) -> None:
        self._taken += (request_id,)
        if (run := self._runs.get(None)) is not None:
            run.give(request_id)
            if not run.awaited:
                self._advance(run)

    def _check_next(self) -> None:
        if self._checking is None and self._unchecked:
            request_id, variables = self._unchecked[0]
            self._checking = self._start_task(tasks.check_joining(self, request_id, self.launch.options), variables)

    def _on_checked(self, message: messages.Checked) -> None:
        self._checking, self._unchecked = None, self._unchecked[1:]
        if message.passed and message.request_id in self.journal.conversation.joining:
            self._take(message.request_id)
        self._check_next()
        if self._is_started:
            self.start()

    # Questions

    def announce_answer(self, question_id: str) -> None:
        self.parking().board.announce(question_id)

    def parking(self) -> Parking:
        """From its first use, the turn hears of answers."""
        if self._parking is None:
            board = self.ports.answer_boards.setdefault(self.root, AnswerBoard())
            self._parking = Parking(board, self.log.last_questions or ())
        return self._parking

    def _on_effect_waits(self, message: EffectWaits) -> None:
        effect = message.effect
        if effect.active and self.parking().park(message, partial(self._hear_answer, effect)):
            self._on_effect_resumes(message)

    def _hear_answer(self, effect: Effect) -> None:
        if not self.is_warm:  # Otherwise it is announced again, once the turn has been claimed.
            self.post(EffectResumes(self, effect))

    def _on_effect_resumes(self, message: EffectWaits | EffectResumes) -> None:
        parking = self.parking()
        if message.effect in parking.effects and not (resumed := parking.unpark(message.effect).resumed).done():
            resumed.set_result(None)

    # For handlers, in their own tasks

    async def ask(
        self, effect: Effect, name: str, kind: QuestionKind, payload: Json, seconds: float | None = None
    ) -> tuple[Question, Decision]:
        if not effect.active:
            raise asyncio.CancelledError
        if self.playback is not None and (decided := self.playback.decide(effect, name, kind, payload)):
            return decided
        self.parking()
        if name not in effect.notes:
            await questions.put(self, effect, name, kind, payload, seconds)
        elif known := (self.launch.open_questions or {}).pop(effect.notes[name], None):
            await self.park(effect, [known])
        return await questions.decision_on(self, effect, effect.notes[name])

    async def run_script(
        self, effect: Effect, script: Script, handlers: Mapping[str, Handler], start: JsonObject, *, trusted: bool
    ) -> Json:
        if _SCRIPT not in effect.notes:
            self.ports.scripts.keep(script, self.journal)
            effect.note(_SCRIPT, script.digest)
        elif effect.notes[_SCRIPT] != script.digest:
            script, trusted = await self.ports.scripts.load(effect.notes[_SCRIPT]), False
        ended = self.loop.asyncio.create_future()
        started = StartScript(self, effect, script, handlers, start, trusted, copy_context(), ended)
        return await tasks.await_script(self, started)


_TRANSITIONS: dict[type, Callable[[RunningTurn, Any], None]] = {
    EffectDone: RunningTurn._on_effect_done,
    EffectWaits: RunningTurn._on_effect_waits,
    EffectResumes: RunningTurn._on_effect_resumes,
    StartScript: RunningTurn._start_script,
    messages.StopScript: RunningTurn._on_stop_script,
    Stepped: RunningTurn._on_stepped,
    messages.Prepared: RunningTurn._on_prepared,
    messages.Checked: RunningTurn._on_checked,
    messages.Concluded: RunningTurn._on_concluded,
    messages.Cool: lambda _turn, _: None,
    messages.Halt: lambda turn, halt: turn.stop("failed" if halt.error else "cancelled", halt.error),
}
