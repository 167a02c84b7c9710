"""Whether a paused turn can go on, and what to tell those who ask meanwhile."""

from __future__ import annotations

from greenroom.actors.journal import questions
from greenroom.actors.journal.conversation import Conversation
from greenroom.actors.journal.turn_log import TurnLog
from greenroom.actors.stores.base import Store
from greenroom.handlers.tools.clipping import whole_text
from greenroom.protocol.errors import QuestionNotFound
from greenroom.protocol.replies import Decision, Question, Reply
from greenroom.protocol.usage import Usage


async def review(
    store: Store, agent: str, paused: TurnLog, now: float, withdraw_because: str | None
) -> tuple[list[Question], list[Decision]]:
    """The open questions of a paused turn, and the decisions on the rest. A reason withdraws the open ones."""
    asked, decisions, root = [], [], paused.request.root
    # A child's questions lie among those of all its siblings, so it does not list them.
    listed = {} if root else await questions.open_by_id(store, agent, now)
    for question_id in paused.questions or ():
        try:
            found = listed.get(question_id) or await questions.look_up(store, root or agent, question_id, now)
        except QuestionNotFound:
            found = Decision("withdrawn", reason="the agent that it was put to was deleted", timestamp=now)
        if isinstance(found, Question) and withdraw_because:
            found = await questions.decide(store, found, Decision("withdrawn", reason=withdraw_because, timestamp=now))
        if isinstance(found, Question):
            asked.append(found)
        else:
            decisions.append(found)
    return asked, decisions


def paused_reply(conversation: Conversation, asked: list[Question], now: float) -> Reply:
    """The open turn's reply so far: the last thing that its model said."""
    turn = conversation.turn
    assert turn is not None
    added = conversation.history.messages[turn.start_length :]
    said = next((message for message in reversed(added) if message.body["role"] == "assistant"), None)
    reply_id, content = (said.id, whole_text(said)) if said else (turn.request.id, "")
    return Reply(reply_id, content, "paused", now, Usage.of(turn.usage), pending=tuple(asked))
