"""The agent actor. It takes one message at a time, never awaits, and is always in one of the phases."""

from __future__ import annotations

from collections.abc import Awaitable, Callable
from contextlib import suppress
from functools import partial
from typing import Any

import msgspec

from greenroom.actors.agent import messages, phases, recall
from greenroom.actors.agent.address import AgentAddress
from greenroom.actors.agent.admission import Admission
from greenroom.actors.agent.delivery import deliver
from greenroom.actors.agent.lifetime import report_start
from greenroom.actors.agent.messages import Flush, PhaseDone, Submit, TurnMessage
from greenroom.actors.agent.replies import paused_reply
from greenroom.actors.agent.supervision import Supervision
from greenroom.actors.agent.waiters import Arrival, Waiters, next_work, refuse, serve
from greenroom.actors.journal.journal import Journal
from greenroom.actors.journal.records import BEGIN, DUE, HEAD, RELEASE, RESUME, SEED
from greenroom.actors.runtime.ports import Ports
from greenroom.actors.stores.base import Conflict
from greenroom.actors.turn import closing
from greenroom.actors.turn.preparing import Overrides
from greenroom.actors.turn.review import Review, plan_resumption, review
from greenroom.actors.turn.turn import Launch, RunningTurn
from greenroom.actors.turn.warmth import WarmTurn
from greenroom.handlers.options import Options
from greenroom.protocol.errors import AgentStopped, Error, QuestionNotFound, StoreError
from greenroom.protocol.log import WARNING, log


class AgentActor(AgentAddress):
    """`on_receive` is the transition function. What must wait runs as a task, and ends by posting a message."""

    _supervision: Supervision | None = None
    _dead_owner: bytes | None = None
    """The runtime that the journal names as its owner, if the last reading found that one dead."""

    _report_stop: Callable[[], None] | None = None

    def __init__(self, name: str, options: Options, ports: Ports, can_run: bool = True) -> None:
        super().__init__(name, options, ports, can_run)
        self._phase: phases.Loaded | phases.Unloaded = phases.ASLEEP
        self._waiters = Waiters()
        self._warm: WarmTurn | None = None
        self.is_busy = False
        if options.middleware.on_start:
            self._report_stop = report_start(self)

    # What the runtime may look at, on the loop

    def waiting(self) -> int:
        return self._waiters.count()

    @property
    def queued(self) -> int:
        """How many requests wait for their turn."""
        arrived = sum(type(message) is Submit for message in self._waiters.arrivals)
        return arrived + (len(self.journal.conversation.queue) if self.journal else 0)

    @property
    def restarts(self) -> int:
        return self._supervision.restarts if self._supervision else 0

    @property
    def journal(self) -> Journal | None:
        return self._phase.journal

    @property
    def turn(self) -> RunningTurn | None:
        return self._phase.turn if isinstance(self._phase, phases.WITH_TURN) else None

    # Messages

    def on_receive(self, message: Any) -> Any:
        _TRANSITIONS.get(type(message), AgentActor._on_turn_message)(self, message)
        self._carry_on()
        return message.waiter.outcome if type(message) is Submit else None

    def on_failure(self, exception_type: object, exception_value: BaseException | None, traceback: object) -> None:
        if isinstance(exception_value, Exception):
            self._fail(exception_value)
            self._carry_on()

    def _carry_on(self) -> None:
        """What follows any message: close a turn that has stopped, start the next write, and account for rest."""
        if type(self._phase) is phases.Running and self._phase.turn.ending is not None:
            self._close(self._phase.journal, self._phase.turn)
        phase = self._phase
        if self._warm is not None and not isinstance(phase, phases.KEEP_WARM):
            self._cool()
        is_busy, journal = phase.is_busy, phase.journal
        if journal is not None and (journal.durable or journal.is_wanted):
            self.ports.write(journal, self.post)
            is_busy = is_busy or (journal.durable and not journal.is_stored)
        if is_busy != self.is_busy:
            self.is_busy = is_busy
            self.ports.activity.update(self, is_busy)

    def _on_turn_message(self, message: TurnMessage) -> None:
        if type(self._phase) is phases.Running and self._phase.turn is message.turn:
            self._phase.turn.receive(message)
        elif self._warm is not None and self._warm.turn is message.turn:
            self._cool()

    def _on_read(self, message: messages.Read) -> None:
        if not isinstance(self._phase, phases.WITH_TURN):
            self._on_arrival(message)
        elif self._within(self._phase.journal, [message]):
            serve(message, self._phase.journal)

    def _on_arrival(self, message: Arrival) -> None:
        phase = self._phase
        if type(phase) in phases.ENDED:
            return refuse(message, self.stopped_error())
        self._waiters.arrivals.append(message)
        if type(phase) is phases.Running:
            arrivals = self._within(phase.journal, self._waiters.take_arrivals(True))
            self._admission(phase.journal, phase.turn).admit(arrivals)
        else:
            self._wake()

    def _on_stop(self, message: messages.Stop) -> None:
        self._waiters.ask_to_stop(message)
        if type(self._phase) is phases.Running:
            self._halt(self._phase.turn)
        else:
            self._wake()

    def _on_settings(self, message: messages.Configure | messages.Subscribe | messages.Unsubscribe) -> None:
        before, journal = self.options, self.journal
        may_reach_turn = journal and journal.failure is None and not isinstance(self._phase, phases.Resting)
        if type(message) is messages.Configure and journal and may_reach_turn and journal.conversation.history.first:
            return recall.defer(message, journal, self.ports, self.post)  # The new options may read the history.
        try:
            self._change_settings(message)
        except Exception as error:
            return message.outcome.fail(error)
        for hook in self.ports.hooks.on_options:
            hook(self.name, self.options, before)
        self._on_resubscribed()
        message.outcome.set()

    def _on_resubscribed(self, _message: object = None) -> None:
        if (turn := self.turn) is not None:
            turn.configure(self.options, self.publisher.sinks(self.options, self._waiters.of(turn.id)))

    def _on_perform(self, message: messages.Perform) -> None:
        def answer(result: object) -> None:
            if isinstance(result, StoreError) and self.refusal is not None:  # The store was closed under it.
                result = self.stopped_error()
            message.outcome.fail(result) if isinstance(result, Exception) else message.outcome.set(result)

        self.ports.run(partial(message.work, self, *message.arguments), answer)

    def _on_sleep(self, message: messages.Sleep) -> None:
        if self.is_busy or (journal := self.journal) is None:
            return
        is_quick = type(self._phase) is phases.Idle and journal.is_quick_to_load
        if message.is_early and not is_quick:
            return
        journal.conversation.history.lent = None
        if not journal.is_stored:  # Nothing may hold the actor from now on.
            journal.when_stored(lambda failure: None if failure else self.post(message))
        elif journal.durable or is_quick:
            self._phase = phases.ASLEEP

    def _on_flush(self, message: Flush) -> None:
        message.journal.when_stored(message.then)

    def _on_stored(self, message: messages.Stored) -> None:
        message.journal.confirm()
        if isinstance(self._phase, phases.Writing):
            self._await_write(self._phase)

    def _on_journal_failed(self, message: messages.JournalFailed) -> None:
        if message.journal is self.journal:
            self._fail(message.error)

    def _on_phase_done(self, message: PhaseDone) -> None:
        phase, result = self._phase, message.result
        if message.phase is not phase:
            return
        if isinstance(phase, phases.Erasing):
            self._stop_for_good()
        elif isinstance(phase, phases.Closing):
            self._closed(phase.journal, phase.turn, result)
        elif isinstance(result, Exception):
            self._fail(result)
        elif isinstance(phase, phases.Reviewing):
            self._reviewed(phase, result)
        else:
            self._loaded(*result)

    # Choosing the next work

    def _wake(self) -> None:
        """Something has arrived. Unless the agent is at rest, `_next` will see it when the present phase ends."""
        phase = self._phase
        if type(phase) is phases.Following and phase.timer is not None:
            phase.timer.cancel()
        if isinstance(phase, phases.Resting):
            self._next(phase.journal)
        elif isinstance(phase, phases.Asleep):
            self._load(None) if self._waiters.arrivals or self._waiters.stop is None else self._end()

    def _next(self, journal: Journal, is_fresh: bool = False) -> None:
        """`is_fresh` says that the store has just been read."""
        waiters, conversation = self._waiters, journal.conversation
        if journal.durable and not is_fresh and waiters.needs_reading():
            return self._load(journal)
        if conversation.earlier is not None and recall.needs_whole(conversation, waiters, self.options):
            return self._load(journal)
        if waiters.arrivals and self._may_write(journal):
            self._admission(journal).admit(waiters.take_arrivals(not journal.durable))
            if conversation.earlier is not None and recall.needs_whole(conversation, waiters, self.options):
                return self._load(journal)  # A cancel has brought another request to the front.
        if waiters.answers and conversation.turn is None:
            self._clear_answers(journal, tuple(waiters.answers))
        if self.ports.has_service(Overrides):
            self.ports.service(Overrides).release(self.name, conversation)
        work = next_work(conversation, waiters, self._may_write(journal), self.can_run)
        if work == "begin":
            self._begin(journal)
        elif work == "rest":
            self._rest(phases.Idle(journal))
        elif work == "review":
            self._review(journal)
        elif work == "edit":
            self._edit(journal)
        elif work == "stop":
            self._release(journal)
        elif is_fresh and journal.is_stored:
            self._follow(journal)
        else:
            self._load(journal)  # Only a reading shows whether the other owner lives.

    def _may_write(self, journal: Journal) -> bool:
        owner = journal.conversation.owner
        return owner is None or owner in (self.ports.leases.owner, self._dead_owner)

    def _admission(self, journal: Journal, turn: RunningTurn | None = None) -> Admission:
        return Admission(journal, self._waiters, self.publisher, self.options, self.ports, turn)

    def _start(self, phase: phases.Loaded | phases.Unloaded, work: Callable[[], Awaitable[object]]) -> None:
        self._phase = phase
        self.ports.run(work, lambda result: self.post(PhaseDone(phase, result)))

    def _await_write(self, phase: phases.Writing) -> None:
        self._phase = phase
        if phase.journal.has_stored(phase.mark):
            _AFTER_WRITE[type(phase)](self, phase)

    def _rest(self, phase: phases.Resting) -> None:
        self._phase = phase
        phase.journal.offer()
        if self._waiters.readers:
            self._waiters.serve_readers(phase.journal)
        if self._waiters.arrivals and self._waiters.has_news:
            self._wake()

    # Reading the store

    def _load(self, journal: Journal | None) -> None:
        if journal is not None and not journal.is_stored:
            return self._await_write(phases.Flushing(journal, journal.mark()))
        self._waiters.begin_reading()
        phase = self._phase = phases.Loading()
        if journal is None:
            journal = Journal(self.name, self.ports.store.durable, not recall.wants_whole(self._waiters, self.options))
        elif journal.conversation.earlier and recall.needs_whole(journal.conversation, self._waiters, self.options):
            journal = Journal(self.name, journal.durable)
        self.ports.load(journal, lambda result: self.post(PhaseDone(phase, result)))

    def _loaded(self, journal: Journal, dead_owner: bytes | None) -> None:
        if dead_owner != self._dead_owner:
            self._dead_owner = dead_owner
        self.publisher.skip_to(journal.conversation.seq)
        if self.options.history and journal.is_blank:
            journal.add([SEED, [msgspec.structs.astuple(message) for message in self.options.history]])
        self._next(journal, is_fresh=True)

    def _within(self, journal: Journal, arrivals: list[Arrival]) -> list[Arrival]:
        return recall.within(journal, arrivals, self.ports, self.post)

    def _on_recalled(self, recalled: messages.Recalled) -> None:
        journal, message, whole = recalled.journal, recalled.message, recalled.whole
        if isinstance(whole, Journal) and type(message) is messages.Read:
            return serve(message, whole)
        if isinstance(whole, Conflict):
            self._on_journal_failed(messages.JournalFailed(journal, whole))
        elif isinstance(whole, Exception) and whole is not journal.failure:
            return refuse(message, whole if self.refusal is None else self.stopped_error())
        elif isinstance(whole, Journal) and journal.failure is None:
            journal.conversation.recall(whole.conversation)
        self.post(message)

    def _follow(self, journal: Journal) -> None:
        self._admission(journal).follow(self._waiters.take_arrivals(False))
        timer = self.ports.follow(self.name, self.post, self._waiters.callers()) if self._waiters.has_callers else None
        self._rest(phases.Following(journal, timer))

    # Between turns

    def _edit(self, journal: Journal) -> None:
        edit, _ = self._waiters.edits[0]
        try:
            result = edit.work(journal)
        except Error as error:
            result = error
        self._await_write(phases.Editing(journal, journal.mark(), result))

    def _edited(self, phase: phases.Editing) -> None:
        outcome = self._waiters.take_edit().outcome
        outcome.fail(phase.result) if isinstance(phase.result, Error) else outcome.set(phase.result)
        self._next(phase.journal)

    def _review(self, journal: Journal) -> None:
        assert journal.conversation.turn is not None
        waiting = self._waiters.of(journal.conversation.turn.request.id)
        is_cancelled = any(type(message) is messages.Cancel for message in waiting)
        program = self.options.program if self.can_run else None
        work = partial(review, journal, self.ports, self.post, program, is_cancelled, bool(self._waiters.edits))
        answers, warm = tuple(self._waiters.answers or ()), self._warm
        if warm is not None and warm.is_current(journal, self.options) and not (is_cancelled or self._waiters.edits):
            work = partial(warm.review, answers, work)
        else:
            self._cool()
        self._start(phases.Reviewing(journal, answers), work)

    def _cool(self) -> None:
        if self._warm is not None:
            self._warm.cool()
            self._warm = None

    def _reviewed(self, phase: phases.Reviewing, found: Review) -> None:
        journal, open_turn = phase.journal, phase.journal.conversation.turn
        assert open_turn is not None
        if self._waiters.stop is not None:
            return self._next(journal)
        self._clear_answers(journal, phase.answers)
        # A turn that works for another agent waits for that one to ask again, so that its events reach it.
        is_unwanted = open_turn.request.root is not None and not self._waiters.has_callers
        if not self.can_run or is_unwanted or found.still_waits:
            self._admission(journal).tell_of_pause(
                paused_reply(journal.conversation, found.asked, self.ports.clock.now())
            )
            if journal.durable and self._waiters.has_callers:
                self.ports.watches.follow(self.name, self.post, self._waiters.callers())
                self.ports.activity.watch(self.post)
            return self._rest(phases.Paused(journal))
        journal.add([RESUME, self.ports.leases.claim(journal)])
        self.publisher.skip_to(journal.conversation.seq)
        verdict = self._supervision.verdict_on(open_turn.request.id) if self._supervision else None
        launch = plan_resumption(journal, found, self.options, verdict)
        self._await_write(phases.Claiming(journal, journal.fence(), launch))

    def _clear_answers(self, journal: Journal, question_ids: tuple[str, ...]) -> None:
        for row in self._waiters.take_answers(question_ids):
            journal.put(DUE, row, None)

    # A turn

    def _begin(self, journal: Journal) -> None:
        conversation, options, digest = journal.conversation, self.options, None
        request = next(iter(conversation.queue.values()))
        window = options.window if request.window is None else request.window
        if request.again is not None and "after" in request.again:
            if (head := request.again["after"]) is not None and head not in conversation.nodes:
                self._admission(journal).drop(request.id, AgentStopped(f"{self} was deleted by another process"))
                return self._next(journal)
            journal.add((HEAD, head))
        if options.program.digest != conversation.script:
            digest = options.program.digest
            self.ports.scripts.keep(options.program, journal)
        journal.add((BEGIN, self.ports.leases.claim(journal), digest, window))
        # A turn may have crashed before its beginning was stored, and must not run a second time.
        verdict = self._supervision.verdict_on(request.id) if self._supervision else None
        launch = Launch(options) if verdict is None else Launch(options, ending="failed", error=verdict)
        self._await_write(phases.Claiming(journal, journal.fence(), launch))

    def _run(self, phase: phases.Claiming) -> None:
        journal, waiters = phase.journal, self._waiters
        assert journal.conversation.turn is not None
        waiting = waiters.of(journal.conversation.turn.request.id)
        if self._warm is not None and phase.launch.settled:
            turn, self._warm = self._warm.resume(phase.launch.settled), None
        else:
            self._cool()
            caller = waiting[0].waiter if waiting else None
            turn = RunningTurn(journal, self.ports, self.post, self.publisher.next_seq, phase.launch, caller)
        turn.configure(self.options, self.publisher.sinks(self.options, waiting))
        self._phase = phases.Running(journal, turn)
        turn.open()
        for request_id in journal.conversation.joining:
            turn.invite(request_id, next((each.waiter.variables for each in waiters.of(request_id)), None))
        if waiters.stop is not None:
            self._halt(turn)
        if waiters.arrivals:
            self._admission(journal, turn).admit(self._within(journal, waiters.take_arrivals(True)))
        turn.start()
        if waiters.readers:
            waiters.serve_readers(journal)

    def _halt(self, turn: RunningTurn) -> None:
        stop = self._waiters.stop
        assert stop is not None
        turn.stop("suspended" if turn.journal.durable and stop.erase is None else "failed", stop.reason)

    def _close(self, journal: Journal, turn: RunningTurn) -> None:
        if turn.is_warm:
            self._warm = WarmTurn(turn)
        if isinstance(turn.error, StoreError):
            journal.fail(turn.error)
        is_erased = self._waiters.stop is not None and self._waiters.stop.erase is not None
        if (cleanup := closing.cleanup_for(turn, is_erased)) is None:
            self._closed(journal, turn, None)
        else:
            self._start(phases.Closing(journal, turn), cleanup)

    def _closed(self, journal: Journal, turn: RunningTurn, error: Exception | None) -> None:
        self._phase = phases.Idle(journal)
        if journal.failure or error or turn.ending == "suspended":
            turn.fall_silent()
            if journal.failure is not None:
                return self._recover(journal, journal.failure)
            return self._next(journal) if error is None else self._fail(error)
        if turn.ending == "paused":  # What was sent before the pause must not seem to have come after it.
            self._admission(journal).admit(self._within(journal, self._waiters.take_requests()))
        closing.record_outcome(turn, self.publisher)
        if self._warm is not None:
            self._warm.length = journal.length
        if journal.snapshots is not None and journal.snapshots.is_due:
            recall.offer_snapshot(journal, self.options)
        self._await_write(phases.Finishing(journal, journal.offer(), turn))

    def _finished(self, phase: phases.Finishing) -> None:
        if unheard := deliver(phase.turn, self._waiters, self.ports):
            self._admission(phase.journal).report(unheard)
        self._next(phase.journal)

    # Failing and stopping

    def _fail(self, error: Exception) -> None:
        """Throw away everything that is not in the store."""
        phase, journal = self._phase, self.journal
        if isinstance(phase, phases.ENDED):
            return
        if isinstance(error, QuestionNotFound):  # Another process has deleted the agent that it was put to.
            error = Conflict()
        if not isinstance(error, Conflict | StoreError | AgentStopped):
            self._supervise(error, journal)
            if journal is not None and not journal.durable:  # Its records were held back, as they had no other risk.
                with suppress(Exception):
                    journal.mark()
                    self.ports.write(journal, self.post)
        if type(phase) is phases.Running:
            phase.turn.stop()
        self._cool()
        if journal is not None:
            journal.fail(error)
        if not isinstance(phase, phases.Running | phases.Closing):  # Those first stop the turn's children.
            self._recover(journal, error)

    def _supervise(self, error: Exception, journal: Journal | None) -> None:
        self._supervision = self._supervision or Supervision(self.name)
        turn = journal and journal.conversation.turn
        turn_id = turn.request.id if turn and turn.questions is None else None
        if reason := self._supervision.judge(
            error, turn_id, self.ports.clock.monotonic(), self.options.limits.restarts
        ):
            self._waiters.ask_to_stop(messages.Stop(reason))
            self.stop_because(reason)
        else:
            self.ports.activity.count_restart()

    def _recover(self, journal: Journal | None, error: Exception) -> None:
        self._phase = phases.ASLEEP
        if is_lasting := isinstance(error, StoreError | AgentStopped):
            log(WARNING, "store failed", agent=self.name, error=str(error))
            self._waiters.fail_all(error)
        if self._waiters.stop is not None:
            self._end()
        elif not is_lasting:
            self._load(journal.take_back_claim() if journal and isinstance(error, Conflict) else None)

    def _release(self, journal: Journal) -> None:
        conversation, stop = journal.conversation, self._waiters.stop
        assert stop is not None
        if not journal.durable:
            for request_id in list(conversation.queue):
                self._admission(journal).drop(request_id, stop.reason)
        elif conversation.owner == self.ports.leases.owner and self.ports.directory.running(self.name) in (self, None):
            journal.add([RELEASE, self.publisher.seq])
        self._await_write(phases.Releasing(journal, journal.fence() if stop.erase else journal.mark()))

    def _released(self, phase: phases.Releasing) -> None:
        self._waiters.serve_readers(phase.journal)
        self._end()

    def _end(self) -> None:
        stop = self._waiters.stop
        assert stop is not None
        if (journal := self.journal) is not None:
            journal.fail(stop.reason)
        self._waiters.fail_all(stop.reason)
        if stop.erase is None:
            self._stop_for_good()
        else:
            self._start(phases.Erasing(), stop.erase)

    def _stop_for_good(self) -> None:
        self._phase, self.is_busy = phases.Stopped(), False
        self.ports.activity.forget(self)
        if self.can_run and self.ports.has_service(Overrides):
            self.ports.service(Overrides).release(self.name, None)
        if self._report_stop:
            self._report_stop()
        self._leave()


_TRANSITIONS: dict[type, Callable[[AgentActor, Any], None]] = {
    messages.Submit: AgentActor._on_arrival,
    messages.Watch: AgentActor._on_arrival,
    messages.Cancel: AgentActor._on_arrival,
    messages.Edit: AgentActor._on_arrival,
    messages.Read: AgentActor._on_read,
    messages.Answered: AgentActor._on_arrival,
    messages.Poke: AgentActor._on_arrival,
    messages.Forwarded: AgentActor._on_arrival,
    messages.Perform: AgentActor._on_perform,
    messages.Configure: AgentActor._on_settings,
    messages.Subscribe: AgentActor._on_settings,
    messages.Unsubscribe: AgentActor._on_settings,
    messages.Resubscribed: AgentActor._on_resubscribed,
    messages.Stop: AgentActor._on_stop,
    messages.Sleep: AgentActor._on_sleep,
    messages.Flush: AgentActor._on_flush,
    messages.Stored: AgentActor._on_stored,
    messages.JournalFailed: AgentActor._on_journal_failed,
    messages.Recalled: AgentActor._on_recalled,
    messages.PhaseDone: AgentActor._on_phase_done,
}

_AFTER_WRITE: dict[type, Callable[[AgentActor, Any], None]] = {
    phases.Flushing: lambda actor, phase: actor._load(phase.journal),
    phases.Claiming: AgentActor._run,
    phases.Finishing: AgentActor._finished,
    phases.Editing: AgentActor._edited,
    phases.Releasing: AgentActor._released,
}
