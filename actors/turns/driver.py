"""Takes one agent's turns in order. It has a task only while there is something to do."""

from __future__ import annotations

import asyncio
from collections.abc import Awaitable, Callable
from contextvars import Context
from typing import Any, TypeVar

import msgspec

from greenroom.actors import delegation
from greenroom.actors.journal.conversation import Conversation
from greenroom.actors.journal.journal import Journal
from greenroom.actors.journal.records import BEGIN, DUE, NOTE, RELEASE, RESUME, SEED
from greenroom.actors.journal.turn_log import CANCELLED, TurnLog
from greenroom.actors.services import Services
from greenroom.actors.stores.base import Conflict
from greenroom.actors.supervisor import Supervisor
from greenroom.actors.turns import admission, ending, pauses
from greenroom.actors.turns.sharing import Sharing
from greenroom.actors.turns.tickets import Callers, Chore, Ticket
from greenroom.actors.turns.turn import Turn
from greenroom.handlers.concurrency.eager import start_now, start_soon
from greenroom.handlers.concurrency.outcome import Outcome
from greenroom.handlers.delivery.outlet import Outlet, Sink
from greenroom.handlers.delivery.subscribers import catch_up
from greenroom.handlers.delivery.subscriptions import Subscriptions
from greenroom.handlers.options import Options
from greenroom.protocol.errors import AgentStopped, Error, RecoveryError, StoreError
from greenroom.protocol.events import StatusEvent
from greenroom.protocol.limits import over
from greenroom.protocol.log import DEBUG, WARNING, log
from greenroom.protocol.replies import Decision, Question

T = TypeVar("T")
View = Callable[[Conversation], Any]


class Driver:
    """Use it on the runtime's loop only."""

    def __init__(self, name: str, services: Services, options: Options, on_give_up: Callable[[Error], object]) -> None:
        self.name = name
        self.services = services
        self.options = options
        self.on_give_up = on_give_up
        """Stops the actor, when restarting it does not help."""
        self.callers = Callers()
        self.journal: Journal | None = None
        self.turn: Turn | None = None
        self.seq = 0
        self.has_code = True
        """False for an agent that this process only found in the store. It never runs a turn."""
        self.subscribers: Subscriptions | None = None
        """Those that were added to the option's."""
        self.stopping: Error | None = None
        """Why the agent is stopping or has stopped."""
        self.unreported: Error | None = None
        """Why a turn that nobody waited for could not be recovered. The next message raises it."""
        self.deletion: Callable[[], Awaitable[None]] | None = None
        """Erases the agent once it has stopped, while it still has its name."""
        self.is_deleted = False
        self.discreet = False
        """Set by a discreet caller's answer, which unlike its request leaves no mark in the journal."""
        self.supervisor: Supervisor | None = None
        self.sharing: Sharing | None = None
        self._task: asyncio.Task[None] | None = None
        self._kicked = False
        self._stale = False
        """Whether another process may have written since the journal was last read."""
        self._readers: tuple[tuple[View, Outcome[Any]], ...] = ()
        self._due: dict[bytes, None] = {}
        """The rows that woke the agent. They stay until it has acted on them, in case the process dies first."""

    def submit(self, caller: Ticket | Chore, *, now: bool = False) -> None:
        """With `now`, the caller is about to wait anyway, so the turn may begin before this returns."""
        self.callers.arrivals.append(caller)
        if self.sharing is not None or type(caller) is not Ticket or caller.request is None:
            self._stale = True
        self._kick(now)

    def read(self, view: View) -> Any:
        """The view of the conversation as it is now, or an `Outcome` of it if the store must be asked first."""
        if self.journal is not None and (self.turn or not (self._task or self.services.store.durable)):
            return view(self.journal.conversation)
        outcome: Outcome[Any] = Outcome()
        self._readers += ((view, outcome),)
        self.wake()
        return outcome

    async def view(self, view: Callable[[Conversation], T]) -> T:
        """The same, for a coroutine."""
        found = self.read(view)
        seen: T = await found if isinstance(found, Outcome) else found
        return seen

    def wake(self, question_id: str | None = None, due: bytes | None = None) -> None:
        """Look at the store again: there may be an open turn to continue, or a settled question."""
        if self.turn is not None and question_id is not None:
            self.turn.nudge(question_id)
        if due is not None:
            self._due[due] = None
        self._stale = True
        self._kick()

    def share(self) -> None:
        """Another runtime uses this agent too."""
        self.sharing = self.sharing or Sharing(self)

    def sleep(self) -> None:
        """Give back what an idle agent can do without."""
        if self._task is None and self.journal is not None:
            self.journal.conversation.history.lent = None
            if self.services.store.durable:
                self.journal = None

    async def stop(self, reason: Error) -> None:
        """A durable store keeps unfinished turns for the next start. Without one, they fail."""
        self.stopping = self.stopping or reason
        if self.turn is not None:
            self._halt(self.turn, self.stopping)
        if self._task is not None:
            await asyncio.wait([self._task])
        self.fail_callers(reason)
        self.journal = None
        self.services.forget(self)
        if self.deletion is not None:
            await self.deletion()

    def _halt(self, turn: Turn, reason: Error) -> None:
        goes_on_later = self.services.store.durable and self.deletion is None
        turn.stop("suspended" if goes_on_later else "failed", reason)

    def fail_callers(self, error: BaseException) -> None:
        self.callers.fail_all(error)
        readers, self._readers = self._readers, ()
        for _, outcome in readers:
            outcome.fail(error)

    def own_outlets(self) -> tuple[Outlet, ...]:
        given = self.options.subscribers
        return given if self.subscribers is None else given + self.subscribers.outlets()

    def outlets(self) -> list[Outlet]:
        return [outlet for outlet in self.own_outlets() + self.services.subscribers.outlets() if not outlet.dead]

    def sinks(self, turn_id: str) -> list[Sink]:
        is_subscribed = self.options.subscribers or self.subscribers or self.services.subscribers.outlets()
        sinks: list[Sink] = [*self.outlets()] if is_subscribed else []
        for ticket in self.callers.of(turn_id):
            if ticket.stream is not None:
                sinks.append(ticket.stream)
        return sinks

    def _kick(self, now: bool = False) -> None:
        self._kicked = True
        if self.turn is not None:
            if self.turn.ending is None:
                admission.admit(self, self.turn.journal)
                self.turn.journal.flush_soon()
        elif self._task is None:
            self.services.busy.add(self)
            task = (start_now if now else start_soon)(self._work(), self.services.loop.asyncio, Context())
            self._task = None if task.done() else task

    async def _work(self) -> None:
        self._task = asyncio.current_task(self.services.loop.asyncio)
        try:
            while self._kicked:
                self._kicked = False
                try:
                    await self._advance()
                except Conflict:  # Another process wrote first. Read the journal again, and go on from there.
                    self.journal, self._kicked = None, not self.stopping
                    self.share()
                except StoreError as error:
                    log(WARNING, "store failed", agent=self.name, error=str(error))
                    self.journal = None
                    self.fail_callers(error)
                except Exception as error:
                    self.crash(error)
        except asyncio.CancelledError:
            self.journal = None
            self.fail_callers(AgentStopped("the runtime's event loop is shutting down"))
            raise
        finally:
            self._task = None
            self.services.rest(self)

    def crash(self, error: Exception) -> None:
        """Throw away everything that is not in the store, and rebuild from what is."""
        self.supervisor = self.supervisor or Supervisor(self)
        if self.turn is not None:
            self.turn.journal.fail(error)  # This ends the turn's run, and `_work` calls here again.
        elif self.supervisor.restart(error):
            self.journal = None
            self._kick()

    async def _advance(self) -> None:
        """Do the next thing, and set `_kicked` if there may be more."""
        due, journal = tuple(self._due) if self._due else (), self.journal
        if journal is None or journal.failure is not None or self._stale:
            journal = await self._current_journal()
        conversation = journal.conversation
        if conversation.owner and not self.sharing and await self.services.leases.is_another_alive(conversation.owner):
            self.share()
        if self.sharing is not None and not await self.sharing.take_turn(journal):
            return
        admission.admit(self, journal)
        open_turn, chores = conversation.turn, self.callers.chores
        if self.stopping:
            return await self._wind_down(journal, self.stopping)
        if due and open_turn is None:
            self._clear_due(journal, due)
        if open_turn is not None:
            await self._continue(journal, open_turn, due)
        elif chores and not (conversation.queue and next(iter(conversation.queue.values())).number <= chores[0].behind):
            await self._do_chore(journal, chores[0])
        elif conversation.queue and self.has_code:
            self._begin(journal)
            await self._run(journal)
        if conversation.turn is None and (chores or (conversation.queue and self.has_code)):
            self._kicked = True
        elif self._readers or journal.is_dirty():
            await journal.flush()
            self.serve_readers()

    async def _current_journal(self) -> Journal:
        """For a journal that is missing, has failed or may be stale."""
        journal, self._stale = self.journal, False
        if journal is None or journal.failure is not None:
            journal = Journal(self.services.store, self.name)
        elif not journal.durable:
            return journal
        self.journal = None
        await journal.flush()
        await journal.catch_up()
        self.journal = journal
        self.seq = max(self.seq, journal.conversation.seq)
        self.callers.arrive_again()
        if self.options.history and journal.is_blank:
            journal.add([SEED, [msgspec.structs.astuple(message) for message in self.options.history]])
        return journal

    def _clear_due(self, journal: Journal, due: tuple[bytes, ...]) -> None:
        for key in due:
            journal.put(DUE, key, None)
            self._due.pop(key, None)

    def serve_readers(self) -> None:
        if self.journal is not None and not (self._stale and self.turn is None and self.journal.durable):
            readers, self._readers = self._readers, ()
            for view, outcome in readers:
                try:
                    outcome.set(view(self.journal.conversation))
                except Error as error:
                    outcome.fail(error)

    async def _do_chore(self, journal: Journal, chore: Chore) -> None:
        try:
            result = await chore.work(journal)
            await journal.flush()
            chore.outcome.set(result)
        except StoreError:
            raise
        except Error as error:
            chore.outcome.fail(error)
        self.callers.chores.remove(chore)

    def _begin(self, journal: Journal) -> None:
        conversation, script = journal.conversation, self.options.program
        window, digest = conversation.queue[next(iter(conversation.queue))].window, None
        if script.digest != conversation.script:
            digest = script.digest
            self.services.scripts.keep(script, journal)
        owner = self.services.leases.claim(journal)
        journal.add((BEGIN, owner, digest, self.options.window if window is None else window))

    async def _continue(self, journal: Journal, open_turn: TurnLog, due: tuple[bytes, ...]) -> None:
        """Go on with a turn that paused or was cut off, if it can go on."""
        turn_id = open_turn.request.id
        cancelled = CANCELLED in open_turn.notes or any(ticket.cancels for ticket in self.callers.of(turn_id))
        asked: list[Question] = []
        decisions: list[Decision] = []
        if open_turn.questions is not None:
            await journal.flush()
            superseded = self.callers.chores or journal.conversation.has_new_message
            reason = "cancelled" if cancelled else "a new message came first" if superseded else None
            asked, decisions = await pauses.review(
                journal.store, self.name, open_turn, self.services.clock.now(), reason if self.has_code else None
            )
        self._clear_due(journal, due)
        # A turn that works for another agent waits for that one to ask again, so that its events reach it.
        unwanted = open_turn.request.root is not None and not self.callers
        if not self.has_code or unwanted or (asked and not decisions):
            reply = pauses.paused_reply(journal.conversation, asked, self.services.clock.now())
            for request in (open_turn.request, *open_turn.joined):
                admission.retell(self, request.id, reply)
            admission.share_pause(self, journal.conversation, asked)
            if self.callers and journal.durable:
                self.services.leases.watched[self] = None
            return
        journal.add([RESUME, self.services.leases.claim(journal)])
        self.seq = max(self.seq, journal.conversation.seq)
        error = self.supervisor.verdict_on(turn_id) if self.supervisor else None
        if error is None and over(open_turn.recoveries, self.options.limits.recoveries):
            error = RecoveryError(f"the turn was cut off {open_turn.recoveries} times, so it was given up")
        cancelled |= bool(decisions) and all(decision.verdict == "withdrawn" for decision in decisions)
        if cancelled:
            journal.add([NOTE, CANCELLED, CANCELLED, True])
        await self._run(journal, error, cancelled)

    async def _run(self, journal: Journal, error: Error | None = None, cancelled: bool = False) -> None:
        """Run the open turn until it stops. Nothing happens until the claim on it is stored."""
        if journal.durable:
            await journal.flush()
        assert journal.conversation.turn is not None and self._task is not None
        turn_id = journal.conversation.turn.request.id
        tickets = self.callers.of(turn_id)
        variables, parent = (tickets[0].variables, tickets[0].parent) if tickets else (None, None)
        turn = self.turn = Turn(self, journal, Context() if variables is None else variables, parent)
        journal.on_failure = turn.stop
        try:
            turn.emit(StatusEvent, "thinking")
            if error or cancelled:
                turn.stop("failed" if error else "cancelled", error)
            if self.stopping is not None:
                self._halt(turn, self.stopping)
            if self._kicked:
                admission.admit(self, journal)
            if self._readers:
                self.services.loop.soon(self.serve_readers)
            await self._conclude(turn, await turn.run(self._task))
        except Conflict:
            for ticket in self.callers.of(turn_id):
                ticket.was_stored = True
            raise
        finally:
            turn.stop()
            self.turn = turn.asking = journal.on_failure = None
            turn.sinks = []
        if self.stopping is not None:
            self._kicked = True

    async def _conclude(self, turn: Turn, value: Any) -> None:
        failure = turn.journal.failure or (turn.error if isinstance(turn.error, StoreError) else None)
        if turn.log.notes:
            may_go_on = turn.ending in ("paused", "suspended") and self.deletion is None
            await delegation.wind_up(turn, for_good=not (failure or may_go_on))
        if failure:
            raise failure
        if turn.ending == "suspended":
            return
        result = await (ending.pause(turn) if turn.ending == "paused" else ending.end(turn, value))
        if isinstance(result, Error):
            log(WARNING, "turn failed", agent=self.name, turn=turn.id, exc_info=result)
            if isinstance(result, RecoveryError) and not self.callers.of(turn.id):
                admission.report(self, turn.journal, result)
        else:
            log(DEBUG, "turn stopped", agent=self.name, turn=turn.id, status=result.status)
        if turn.sinks:
            await catch_up(self.outlets())
        self.callers.settle(turn.id, result)
        for request in turn.log.joined:
            self.callers.settle(request.id, result)
        if turn.ending == "paused":
            self._kicked = True

    async def _wind_down(self, journal: Journal, reason: Error) -> None:
        conversation = journal.conversation
        if not journal.durable:
            for request_id in list(conversation.queue):
                admission.drop(self, journal, request_id, reason)
        elif conversation.owner == self.services.leases.owner:
            journal.add([RELEASE, self.seq])
        await journal.flush()
        self.serve_readers()
