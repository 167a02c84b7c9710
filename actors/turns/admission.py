"""Entering new callers in the journal, and joining each to the turn that it waits for."""

from __future__ import annotations

from functools import partial
from typing import TYPE_CHECKING

from greenroom.actors.journal.conversation import Conversation
from greenroom.actors.journal.journal import Journal
from greenroom.actors.journal.records import ACCEPT, DROP, Record
from greenroom.actors.journal.turn_log import Request
from greenroom.actors.turns.ending import final_event, result_of
from greenroom.actors.turns.tickets import Chore, Ticket
from greenroom.protocol.errors import AgentStopped, Error, flatten
from greenroom.protocol.replies import Question, Reply
from greenroom.protocol.usage import Usage

if TYPE_CHECKING:
    from greenroom.actors.turns.driver import Driver


def admit(driver: Driver, journal: Journal) -> None:
    """A ticket may be admitted more than once: its request is recorded only if the journal lacks it."""
    arrivals, driver.callers.arrivals = driver.callers.arrivals, []
    for caller in arrivals:
        if isinstance(caller, Chore):
            caller.behind = journal.conversation.accepted
            driver.callers.chores.append(caller)
        elif not caller.outcome.done:
            admit_ticket(driver, journal, caller)


def locate(conversation: Conversation, ticket: Ticket) -> None:
    """Name the ticket's turn, if it goes by a key or stands for whichever is first."""
    request = ticket.request
    if request is not None and request.key in conversation.keys:
        ticket.turn_id = conversation.keys[request.key]
    elif ticket.turn_id is None:
        ticket.turn_id = conversation.turn.request.id if conversation.turn else next(iter(conversation.queue), None)


def acceptance(request: Request) -> Record:
    return ACCEPT, request.id, request.time, request.input, request.settings()


def accept(driver: Driver, journal: Journal, request: Request) -> None:
    journal.add(acceptance(request))
    if driver.turn is not None and request.id in journal.conversation.joining:
        driver.turn.join(request.id)


def admit_ticket(driver: Driver, journal: Journal, ticket: Ticket) -> None:
    conversation, request = journal.conversation, ticket.request
    if request is None or not conversation.is_new(request):
        locate(conversation, ticket)
    elif ticket.was_stored:
        return ticket.settle(AgentStopped(f"the agent {driver.name!r} was deleted by another process"))
    elif driver.unreported is not None:
        error, driver.unreported = driver.unreported, None
        return ticket.settle(error)
    else:
        ticket.turn_id = request.id
        if journal.durable and (conversation.turn or conversation.queue):
            request.sender = driver.services.leases.owner
        accept(driver, journal, request)

    turn_id = ticket.turn_id
    if turn_id is None or (request is None and not conversation.knows(turn_id)):
        return ticket.settle(None)
    if ticket.cancels and conversation.turn is not None and turn_id in conversation.turn.staged:
        turn_id = conversation.turn.request.id  # The message has reached the script, so it is part of that turn.
    driver.callers.waiting.setdefault(turn_id, []).append(ticket)
    if ticket.accepted is not None:
        journal.after_flush(ticket.accepted.set)
    if turn_id in conversation.ended:
        journal.after_flush(partial(retell, driver, turn_id, result_of(conversation.ended[turn_id], driver.options)))
    elif (turn := driver.turn) is not None and (turn_id == turn.id or turn_id in conversation.joining):
        if ticket.cancels:
            turn.cancel()
        elif ticket.stream is not None:
            turn.sinks = driver.sinks(turn.id)
    elif ticket.cancels and turn_id in conversation.queue:
        drop(driver, journal, turn_id, None)


def drop(driver: Driver, journal: Journal, request_id: str, error: Error | None) -> None:
    """End a queued request without running it: as cancelled, or with an error."""
    driver.seq += 1
    journal.add([DROP, driver.seq, request_id, "failed" if error else "cancelled", error and flatten(error)])
    result = result_of(journal.conversation.ended[request_id], driver.options)
    for sink in driver.sinks(request_id):
        sink.put(final_event(driver.name, request_id, driver.seq, result))
    journal.after_flush(partial(driver.callers.settle, request_id, result))


def report(driver: Driver, journal: Journal, error: Error) -> None:
    """Give the error of a turn that nobody waited for to the next message: one that waits already, or one to come."""
    for request_id in journal.conversation.queue:
        if driver.callers.of(request_id):
            return drop(driver, journal, request_id, error)
    driver.unreported = error


def retell(driver: Driver, turn_id: str, result: Reply | Error) -> None:
    """Answer those who came after a turn had ended or paused. Their streams get its final event."""
    for ticket in driver.callers.of(turn_id):
        if ticket.stream is not None and ticket.parent is None:
            ticket.stream.put(final_event(driver.name, turn_id, driver.seq, result))
    driver.callers.settle(turn_id, result)


def share_pause(driver: Driver, conversation: Conversation, asked: list[Question]) -> None:
    """Tell some of the requests that wait behind a paused turn which questions hold them up. They stay queued.

    A user's message may have blocked the only person who could answer. A request on behalf of the agent that takes
    the answers would keep that agent busy for ever, so that it never paused to let its caller give them.
    """
    for request in conversation.queue.values():
        if asked and (request.mode is None or request.root == asked[0].agent) and driver.callers.of(request.id):
            retell(
                driver, request.id, Reply(request.id, "", "paused", request.time / 1000, Usage(), pending=tuple(asked))
            )
