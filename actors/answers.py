"""Listing an agent's open questions, and answering them."""

from __future__ import annotations

from greenroom.actors.agent import AgentActor
from greenroom.actors.journal import questions
from greenroom.handlers.concurrency.outcome import Outcome
from greenroom.protocol.errors import AlreadyDecided, UsageError
from greenroom.protocol.replies import Decision, Question, Reply


async def pending(actor: AgentActor) -> list[Question]:
    services = actor.driver.services
    return await questions.pending(services.store, actor.name, services.clock.now())


async def answer(actor: AgentActor, question_id: str, decision: Decision) -> Reply:
    """Record a decision, and wait for the turn's next reply."""
    driver = actor.driver
    store = driver.services.store
    found = await questions.look_up(store, actor.name, question_id, decision.timestamp)
    if isinstance(found, Question):
        if found.kind == "approval" and decision.verdict == "answered":
            raise UsageError("this question asks for approval, so answer it with approve() or deny()")
        turn_id = found.turn if found.asker == actor.name else None
        found = await questions.decide(store, found, decision)
    if found is not decision:
        raise AlreadyDecided(f"the question was already {found.verdict}" + (f" by {found.by}" if found.by else ""))
    ticket = actor.watch(turn_id)
    if driver.stopping is not None:
        raise driver.stopping
    driver.submit(ticket)
    driver.wake(question_id, questions.due_key(0, actor.name, question_id) if store.durable else None)
    outcome: Outcome[Reply] = ticket.outcome
    return await outcome
