"""Listing an agent's questions, and answering them."""

from __future__ import annotations

from greenroom.actors.agent import AgentActor
from greenroom.actors.journal import questions
from greenroom.actors.journal.conversation import Conversation
from greenroom.actors.turns.ending import result_of
from greenroom.actors.turns.pauses import paused_reply
from greenroom.handlers.schema import Invalid
from greenroom.protocol.data import copy
from greenroom.protocol.errors import AgentStopped, AlreadyDecided, Error, UsageError
from greenroom.protocol.replies import Decision, Question, Reply


async def pending(actor: AgentActor) -> list[Question]:
    services = actor.driver.services
    return await questions.pending(services.store, actor.name, services.clock.now())


async def decisions(actor: AgentActor) -> list[tuple[Question, Decision]]:
    services = actor.driver.services
    return await questions.settled(services.store, actor.name, services.clock.now())


async def answer(actor: AgentActor, question_id: str, decision: Decision) -> Reply:
    """Record a decision, and wait for the turn's next reply."""
    driver = actor.driver
    store = driver.services.store
    found = await questions.look_up(store, actor.name, question_id, decision.timestamp)
    if isinstance(found, Question):
        _check(actor, found, decision)
        turn_id = found.turn if found.asker == actor.name else await driver.view(_open_turn_id)
        found = await questions.decide(store, found, decision)
    if found is not decision:
        raise AlreadyDecided(f"the question was already {found.verdict}" + (f" by {found.by}" if found.by else ""))
    if driver.stopping is not None:
        raise driver.stopping
    reply: Reply | None
    if driver.has_code:
        driver.submit(ticket := actor.watch(turn_id))
        driver.wake(question_id, questions.due_key(0, actor.name, question_id) if store.durable else None)
        reply = await ticket.outcome
    else:
        reply = await _reply_so_far(actor, turn_id)
    if reply is None:
        raise AgentStopped(f"{actor} was deleted")
    return reply


def _check(actor: AgentActor, question: Question, decision: Decision) -> None:
    """Refuse an answer that cannot be meant, while the question can still get another."""
    if question.kind == "approval" and decision.verdict == "answered":
        raise UsageError("this question asks for approval, so answer it with approve() or deny()")
    if decision.verdict != "approved" or decision.value is None:
        return
    if question.kind != "approval":
        raise UsageError("this question is not about a tool call, so it takes no arguments; answer it with resume()")
    asker = actor if question.asker == actor.name else actor.registry.running(question.asker)
    if asker and (tool := asker.driver.options.tools.own.by_name.get(question.payload["tool"])):
        try:
            tool.schema.validate(copy(decision.value))
        except Invalid as error:
            raise UsageError(f"the arguments do not suit {tool.name!r}, so the question stays open. {error}") from None


def _open_turn_id(conversation: Conversation) -> str | None:
    return conversation.turn.request.id if conversation.turn else None


async def _reply_so_far(actor: AgentActor, turn_id: str | None) -> Reply | None:
    """A process without the agent's code does not wait for one that has it."""
    driver, asked = actor.driver, await pending(actor)

    def view(conversation: Conversation) -> Reply | Error | None:
        if turn_id in conversation.ended:
            return result_of(conversation.ended[turn_id], driver.options)
        return paused_reply(conversation, asked, driver.services.clock.now()) if conversation.turn else None

    result = await driver.view(view)
    if isinstance(result, Error):
        raise result
    return result
