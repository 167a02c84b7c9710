"""Putting a question to a person, waiting for the decision, and taking questions back."""

from __future__ import annotations

import asyncio
from collections.abc import Iterable
from functools import partial

from greenroom.actors.agent.messages import Answered, JournalFailed
from greenroom.actors.journal import questions
from greenroom.actors.runtime.ports import Ports
from greenroom.actors.turn.view import OpenTurn
from greenroom.handlers.effect import Effect
from greenroom.protocol.data import Json, encode, new_id
from greenroom.protocol.errors import LimitExceeded, StoreError
from greenroom.protocol.limits import MB, over
from greenroom.protocol.names import TASK
from greenroom.protocol.replies import Decision, Question, QuestionKind


async def put(
    turn: OpenTurn, effect: Effect, name: str, kind: QuestionKind, payload: Json, seconds: float | None
) -> None:
    """Store a new question, and note its id under `name`."""
    if over(len(encode(payload)), turn.limits.message_mb, MB):
        raise LimitExceeded(f"the question is over Limits.message_mb={turn.limits.message_mb}")
    now = turn.clock.now()
    expires = None if seconds is None else now + seconds
    question = Question(new_id(), turn.root, turn.agent, turn.id, kind, payload, now, expires)
    effect.note(name, question.id)
    questions.open_question(turn.journal, question)
    if expires is not None:
        turn.ports.deadlines[question.id] = turn.clock.call_at(
            expires, partial(_expire, turn.ports, turn.root, question.id)
        )
    await turn.commit()


async def decision_on(turn: OpenTurn, effect: Effect, question_id: str) -> tuple[Question, Decision]:
    while True:
        try:
            question, decision = await questions.look_up(turn.ports.store, turn.root, question_id, turn.clock.now())
        except StoreError as error:  # The handler must not take this for its tool's failure.
            turn.post(JournalFailed(turn.journal, error))
            raise
        if (
            not effect.active or turn.ending
        ):  # An answer can wake it just after the turn has paused, and before it is cancelled.
            raise asyncio.CancelledError
        if decision is not None:
            _forget_deadline(turn.ports, question_id)
            return question, decision
        await turn.park(effect, [question])


async def withdraw(turn: OpenTurn, question_ids: Iterable[str] | None, reason: str) -> None:
    """Take back those of some questions that are still open or, with `None`, all of the agent's but its tasks'."""
    store = turn.ports.store
    await turn.commit()
    if question_ids is None:
        asked = [each for each in await questions.pending(store, turn.root, 0) if TASK not in each.asker]
    else:
        asked = await questions.open_among(store, turn.root, question_ids)
    for question in asked:
        _forget_deadline(turn.ports, question.id)
    await questions.withdraw(store, asked, reason, turn.clock.now())


def _expire(ports: Ports, agent: str, question_id: str) -> None:
    ports.deadlines.pop(question_id, None)
    ports.directory.tell(agent, Answered(question_id))


def _forget_deadline(ports: Ports, question_id: str) -> None:
    if timer := ports.deadlines.pop(question_id, None):
        timer.cancel()
