"""Entering arrivals in the journal, joining each caller to its turn, and telling those who need not wait."""

from __future__ import annotations

from collections.abc import Iterable
from functools import partial

from msgspec import Struct

from greenroom.actors.agent.messages import Answered, Cancel, Edit, Forwarded, Read, Submit, Waiter, Watch
from greenroom.actors.agent.publisher import Publisher
from greenroom.actors.agent.replies import final_event, needs_validating, result_of, stored_result
from greenroom.actors.agent.waiters import Arrival, Interest, Waiters
from greenroom.actors.journal.journal import Journal
from greenroom.actors.journal.records import ACCEPT, DROP, INBOX
from greenroom.actors.journal.turn_log import Request
from greenroom.actors.runtime.ports import Ports
from greenroom.actors.sharing.forwarding import forward, is_meant_for
from greenroom.actors.turn.preparing import Overrides
from greenroom.actors.turn.turn import RunningTurn
from greenroom.agent_scripts import builtin
from greenroom.handlers.concurrency.outcome import Outcome
from greenroom.handlers.models.echo import echo_refusal
from greenroom.handlers.options import Options
from greenroom.protocol.errors import AgentStopped, Error, UsageError, to_stored
from greenroom.protocol.replies import Question, Reply
from greenroom.protocol.usage import Usage


class Admission(Struct):
    """The parts of an actor that arrivals act on. The actor makes one for each use."""

    journal: Journal
    waiters: Waiters
    publisher: Publisher
    options: Options
    ports: Ports
    turn: RunningTurn | None = None

    def admit(self, arrivals: Iterable[Arrival]) -> None:
        """A message may be admitted more than once: its request is recorded only if the journal lacks it."""
        for message in arrivals:
            if type(message) is Submit:
                self._submit(message)
            elif isinstance(message, Watch | Cancel):
                self._join(message)
                if isinstance(message, Watch) and message.news is not None:
                    self._take_answer(message.news)
            elif isinstance(message, Edit):
                self.waiters.add_edit(message, self.journal.conversation.accepted)
            elif isinstance(message, Read):
                self.waiters.add_reader(message)
            elif isinstance(message, Forwarded):
                self._take_forwarded(message)
            elif isinstance(message, Answered):
                self._take_answer(message)

    def follow(self, arrivals: Iterable[Arrival]) -> None:
        """While another runtime owns the agent, tell callers what it has stored, and pass it what it lacks."""
        conversation, waiting = self.journal.conversation, list[Arrival]()
        is_behind_edit = False
        for message in arrivals:
            if isinstance(message, Read):
                self.waiters.add_reader(message)
            elif isinstance(message, Edit):
                is_behind_edit = True
                waiting.append(message)
            elif isinstance(message, Interest) and not message.waiter.outcome.done:
                turn_id = self.waiters.resolve(message, conversation)
                is_known = turn_id is not None and conversation.knows(turn_id)
                if turn_id in conversation.ended or (type(message) is Submit and self._is_refused(message)):
                    self._join(message)
                    continue
                if is_known:
                    message.waiter.confirm()
                if (
                    is_known
                    if type(message) is Cancel
                    else type(message) is Submit and not (is_known or is_behind_edit)
                ):
                    forward(message, self.journal, self.ports.leases)
                waiting.append(message)
        self.waiters.put_back(waiting)

    def drop(self, request_id: str, error: Error | None) -> None:
        """End a queued request without running it: as cancelled, or with an error."""
        journal, seq = self.journal, self.publisher.next_seq()
        journal.add([DROP, seq, request_id, "failed" if error else "cancelled", error and to_stored(error)])
        result = result_of(journal.conversation.ended[request_id])
        for sink in self.publisher.sinks(self.options, self.waiters.of(request_id)):
            sink.put(final_event(journal.name, request_id, seq, result))
        journal.when_stored(partial(self._settle, request_id, result))

    def report(self, error: Error) -> None:
        """Give the error of a turn that nobody waited for to the next message: one that waits, or one to come."""
        for request_id in self.journal.conversation.queue:
            if self.waiters.of(request_id):
                return self.drop(request_id, error)
        self.waiters.report(error)

    def tell_of_pause(self, reply: Reply) -> None:
        """Answer those who wait for the paused turn, and tell some who wait behind it which questions hold them up.

        Their requests stay queued. A user's message may have blocked the only person who could answer. A request on
        behalf of the agent that takes the answers would keep that agent busy, so that it never paused to get them.
        """
        conversation, asked = self.journal.conversation, reply.pending
        assert conversation.turn is not None
        for request in (conversation.turn.request, *conversation.turn.joined):
            self._retell(request.id, self.waiters.take(request.id), reply)
        for request in conversation.queue.values():
            if asked and (request.mode is None or request.root == asked[0].agent) and self.waiters.of(request.id):
                self._retell(request.id, self.waiters.take(request.id), _held_up(request, asked))

    def _submit(self, message: Submit) -> None:
        request, waiter, conversation = message.target, message.waiter, self.journal.conversation
        if waiter.outcome.done:
            return
        if is_new := conversation.is_new(request):
            if waiter.is_stored or self._is_for_another(message):
                return waiter.settle(self._deleted())
            if self.waiters.unreported is not None:
                return waiter.settle(self.waiters.report(None))
            if self.options.llm.is_echo and (refusal := self._echo_refusal(request)):
                return waiter.settle(refusal)
            stands_behind = self.journal.durable and (conversation.turn or conversation.queue)
            self._accept(request, self.ports.leases.owner if stands_behind else None, waiter)
        elif self._is_refused(message):
            return
        turn_id = waiter.turn_id = request.id if is_new else conversation.find(request) or request.id
        if waiter.attachment is not None:
            self.ports.service(Overrides).keep(self.journal.name, turn_id, waiter.attachment)
        if waiter.forwarded is not None:
            self.journal.put(INBOX, waiter.forwarded[0], None)
        if is_new:
            self._wait(turn_id, message)
        else:
            self._join(message)

    def _echo_refusal(self, request: Request) -> UsageError | None:
        """A message that is sure to reach the echo model is refused before it is stored, or ends a paused turn."""
        journal, options = self.journal, self.options
        may_choose_model = options.middleware.items or "llm" in (request.overrides or ())
        if not journal.durable or may_choose_model or options.program != builtin("chat"):
            return None
        return echo_refusal(journal.name, journal.conversation.history, options.program)

    def _is_refused(self, message: Submit) -> bool:
        if self._is_for_another(message):
            message.waiter.settle(self._deleted())
        elif self.journal.conversation.misuses_key(message.target):
            key = str(message.target.key).rpartition("\0")[2]
            message.waiter.settle(
                UsageError(f"the key {key!r:.80} was used for a different message; give each its own")
            )
        return message.waiter.outcome.done

    def _is_for_another(self, message: Submit) -> bool:
        return message.only_in not in (0, self.journal.stream)

    def _deleted(self) -> AgentStopped:
        return AgentStopped(f"the agent {self.journal.name!r} was deleted by another process")

    def _accept(self, request: Request, sender: bytes | None, waiter: Waiter | None = None) -> None:
        settings = request.settings()
        if sender is not None:
            settings = (settings or {}) | {"sender": sender}
            if waiter is None or waiter.forwarded is not None:
                settings["is_late"] = True
        self.journal.add((ACCEPT, request.id, request.time, request.input, settings))
        if self.turn is not None and request.id in self.journal.conversation.joining:
            self.turn.invite(request.id, waiter.variables if waiter else None)

    def _take_answer(self, message: Answered) -> None:
        self.waiters.add_answer(message)
        if self.turn is not None:
            self.turn.announce_answer(message.question_id)
        elif board := self.ports.answer_boards.get(self.journal.name):  # Some work for it between its turns.
            board.announce(message.question_id)

    def _take_forwarded(self, message: Forwarded) -> None:
        """A row that comes twice has no effect the second time."""
        for row, content in message.rows.items():
            self.journal.put(INBOX, row, None)
            if content is None or not is_meant_for(row, self.journal):
                continue
            if isinstance(content, str):
                self._join(Cancel(content, Waiter(Outcome())))
            elif self.journal.conversation.is_new(content):
                self._accept(content, content.sender)
        self.journal.mark()

    def _join(self, message: Interest) -> None:
        journal, conversation, waiter, turn = self.journal, self.journal.conversation, message.waiter, self.turn
        turn_id, cancels = self.waiters.resolve(message, conversation), type(message) is Cancel
        if turn_id is None or waiter.outcome.done or not conversation.knows(turn_id):
            return waiter.settle(None)
        log = conversation.turn
        if cancels and log is not None and (turn.has_taken(turn_id) if turn else turn_id in log.staged):
            turn_id = log.request.id  # A message that has reached the script is part of that script's turn.
        self._wait(turn_id, message)
        if turn_id in conversation.ended:
            journal.when_stored(partial(self._retell_end, turn_id))
        elif turn is not None and turn_id == turn.id:
            if cancels:
                turn.stop("cancelled")
            elif waiter.stream is not None:
                turn.configure(self.options, self.publisher.sinks(self.options, self.waiters.of(turn_id)))
        elif cancels and turn_id in conversation.queue:
            self.drop(turn_id, None)

    def _wait(self, turn_id: str, message: Interest) -> None:
        self.waiters.wait(turn_id, message)
        if type(message) is Submit:
            self.journal.when_stored(message.waiter.confirm) if self.journal.durable else message.waiter.confirm()

    def _settle(self, turn_id: str, result: Reply | Error, failure: Exception | None) -> None:
        for message in () if failure else self.waiters.take(turn_id):
            message.waiter.settle(result)

    def _retell_end(self, turn_id: str, failure: Exception | None) -> None:
        if failure is None and (waiting := self.waiters.take(turn_id)):
            ended, tell = self.journal.conversation.ended[turn_id], partial(self._retell, turn_id, waiting)
            options, first = self.options, waiting[0].waiter
            if ended.overrides:
                overrides = self.ports.service(Overrides)
                options = overrides.applied(self.journal.name, ended.turn, ended.overrides, first.attachment, options)
            if needs_validating(ended, options):
                self.ports.run(partial(stored_result, ended, options, self.ports.threads), tell, first.variables)
            else:
                tell(result_of(ended, ended.validated))

    def _retell(self, turn_id: str, waiting: Iterable[Interest], result: Reply | Error) -> None:
        """Answer those who came after a turn had ended or paused. Their streams get its final event."""
        if events := self.ports.watches.events_to_come(self.journal.name, turn_id):
            self.ports.run(events, lambda _: self._tell(turn_id, waiting, result))
        else:
            self._tell(turn_id, waiting, result)

    def _tell(self, turn_id: str, waiting: Iterable[Interest], result: Reply | Error) -> None:
        for message in waiting:
            if message.waiter.stream is not None and message.waiter.parent is None:
                message.waiter.stream.put(final_event(self.journal.name, turn_id, self.publisher.seq, result))
            message.waiter.settle(result)


def _held_up(request: Request, asked: tuple[Question, ...]) -> Reply:
    return Reply(request.id, "", "paused", request.time / 1000, Usage(), pending=asked)
